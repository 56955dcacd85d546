#include "runtime/rehearsal.h"

#include "runtime/observer.h"

#include <omp.h>
#include <string.h>
#include <time.h>

enum { KEPT_ALIGNMENT = 256 };

_Thread_local const Observer *observer;

bool can_be_timed(const Device *device) {
    return device->printer && device->kind != &sim_kind && device->kind != &fibers_kind;
}

static Extent extent_in(const Rehearsal *r, const kf_tensor *args, int a) {
    return extent_of(&r->program->graph->args.items[a], &args[a]);
}

void rehearsal_open(Rehearsal *r, const Program *program, const kf_tensor *args, void *stream) {
    const Graph *graph = program->graph;
    const Device *device = &program->device;
    int count = graph->args.count;
    *r = (Rehearsal){program, args};
    int64_t *sizes = NEW_ARRAY(&r->arena, int64_t, graph->symbols.count);
    graph_bind(graph, args, (size_t)count, sizes);
    check_memory(graph, args);
    program_synchronize(program, stream);
    r->sizes = sizes;
    r->args = arena_copy(&r->arena, args, (size_t)count * sizeof *args);
    r->blocks = NEW_ARRAY(&r->arena, char *, count);
    for (int a = 0; a < count; a++) {
        Extent extent = extent_in(r, args, a);
        if (!extent.bytes || !arg_is_written(&graph->args.items[a])) continue;
        size_t bytes = extent.bytes + KEPT_ALIGNMENT;
        r->blocks[a] = device->kind->allocate ? device->kind->allocate(device, bytes)
                                              : arena_alloc(&r->arena, bytes, 1);
        size_t lead = ((uintptr_t)extent.first - (uintptr_t)r->blocks[a]) % KEPT_ALIGNMENT;
        r->args[a].data = r->blocks[a] + lead + ((char *)args[a].data - extent.first);
    }
}

typedef struct {
    const Rehearsal *rehearsal;
    const Variant *variant;
    double *seconds;
} Timing;

// Work on this thread alone is timed by its own clock, which other processes disturb less.
static double clock_for(const Variant *variant) {
    if (variant->threads > 1 || variant->plan->target.subgroup) return omp_get_wtime();
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void note_time(void *context, const Variant *variant, int stage, bool ended) {
    double *seconds = &((Timing *)context)->seconds[stage];
    *seconds += ended ? clock_for(variant) : -clock_for(variant); // A nest's stages run again.
}

static void run_once(void *context) {
    const Timing *timing = context;
    const Rehearsal *r = timing->rehearsal;
    ENSURE(variant_run(&r->program->device, timing->variant, r->args, r->sizes, NULL));
    program_synchronize(r->program, NULL);
}

void rehearse(Rehearsal *r, const Variant *variant, double *seconds) {
    const Device *device = &r->program->device;
    for (int a = 0; a < r->program->graph->param_count; a++) {
        if (!r->blocks[a]) continue;
        Extent to = extent_in(r, r->args, a), from = extent_in(r, r->given, a);
        if (device->kind->copy)
            device->kind->copy(device, to.first, from.first, to.bytes);
        else
            memcpy(to.first, from.first, to.bytes);
    }
    for (int i = 0; i < variant->plan->stages.count; i++) seconds[i] = 0;
    Timing timing = {r, variant, seconds};
    const Observer *callers = observer;
    observer = &(Observer){note_time, &timing, .waits = true};
    kf_status status = attempt(run_once, &timing);
    observer = callers;
    propagate(status);
}

void rehearsal_spoil(Rehearsal *r, Arena *scratch) {
    const Device *device = &r->program->device;
    for (int a = r->program->graph->param_count; a < r->program->graph->args.count; a++) {
        if (!r->blocks[a]) continue;
        Extent extent = extent_in(r, r->args, a);
        char *bytes = device->kind->upload ? arena_alloc(scratch, extent.bytes, 1) : extent.first;
        memset(bytes, 0xFF, extent.bytes);
        if (device->kind->upload) device->kind->upload(device, extent.first, bytes, extent.bytes);
    }
}

Extent rehearsal_result(const Rehearsal *r, Arena *arena, int arg) {
    const Device *device = &r->program->device;
    Extent extent = extent_in(r, r->args, arg);
    if (!device->kind->download) return extent;
    char *bytes = arena_alloc(arena, extent.bytes, 1);
    device->kind->download(device, bytes, extent.first, extent.bytes);
    return (Extent){bytes, extent.bytes};
}

void rehearsal_close(Rehearsal *r) {
    const Device *device = r->blocks ? &r->program->device : NULL;
    for (int a = 0; device && device->kind->release && a < r->program->graph->args.count; a++)
        if (r->blocks[a]) device->kind->release(device, r->blocks[a]);
    arena_free(&r->arena);
    *r = (Rehearsal){0};
}
