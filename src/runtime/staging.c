// Brings tensors in host memory to a device that has memory of its own, and back.
#include "runtime/program.h"

enum { KEPT_ALIGNMENT = 256 };

void stage_tensors(Staging *staging, Arena *arena, const Program *program, const kf_tensor *args) {
    const Graph *graph = program->graph;
    const Device *device = &program->device;
    int count = graph->args.count;
    *staging = (Staging){program, args, arena_copy(arena, args, (size_t)count * sizeof *args),
                         NEW_ARRAY(arena, char *, count)};
    if (!device->kind->allocate) return;
    graph_bind(graph, args, (size_t)count, NEW_ARRAY(arena, int64_t, graph->symbols.count));
    check_memory(graph, args);
    for (int a = 0; a < count; a++) {
        Extent extent = extent_of(&graph->args.items[a], &args[a]);
        if (!extent.bytes) continue;
        size_t lead = (uintptr_t)extent.first % KEPT_ALIGNMENT;
        staging->blocks[a] = device->kind->allocate(device, lead + extent.bytes);
        staging->args[a].data = staging->blocks[a] + lead + ((char *)args[a].data - extent.first);
        device->kind->upload(device, staging->blocks[a] + lead, extent.first, extent.bytes);
    }
}

// Results may lie in each other's gaps, so one that has gaps comes back element by element.
static void copy_elements(const kf_tensor *tensor, int dim, char *to, const char *from) {
    int64_t size = dtype_size(tensor->dtype);
    if (dim == tensor->rank) {
        bits_store(tensor->dtype, to, bits_load(tensor->dtype, from));
        return;
    }
    for (int64_t i = 0, step = tensor->strides[dim] * size; i < tensor->shape[dim]; i++)
        copy_elements(tensor, dim + 1, to + i * step, from + i * step);
}

char *result_landing(Arena *arena, const kf_tensor *tensor, Extent extent) {
    return tensor_is_row_major(tensor) ? extent.first : arena_alloc(arena, extent.bytes, 1);
}

void result_landed(const kf_tensor *tensor, Extent extent, const char *landing) {
    if (landing != extent.first)
        copy_elements(tensor, 0, tensor->data, landing + ((char *)tensor->data - extent.first));
}

void fetch_results(const Staging *staging, Arena *arena) {
    const Graph *graph = staging->program->graph;
    const Device *device = &staging->program->device;
    program_synchronize(staging->program, NULL);
    for (int a = 0; a < graph->args.count; a++) {
        const kf_tensor *tensor = &staging->host[a];
        if (!staging->blocks[a] || !arg_is_written(&graph->args.items[a])) continue;
        Extent extent = extent_of(&graph->args.items[a], tensor);
        char *to = result_landing(arena, tensor, extent);
        device->kind->download(device, to,
                               staging->blocks[a] + (uintptr_t)extent.first % KEPT_ALIGNMENT,
                               extent.bytes);
        result_landed(tensor, extent, to);
    }
}

void staging_free(Staging *staging) {
    const Program *program = staging->program;
    for (int a = 0; program && a < program->graph->args.count; a++)
        if (staging->blocks[a]) program->device.kind->release(&program->device, staging->blocks[a]);
    *staging = (Staging){0};
}

typedef struct {
    Program *program;
    const kf_tensor *args;
    Staging staging;
    Arena arena;
} Trip;

static void round_trip(void *context) {
    Trip *trip = context;
    stage_tensors(&trip->staging, &trip->arena, trip->program, trip->args);
    program_run(trip->program, trip->staging.args, NULL);
    fetch_results(&trip->staging, &trip->arena);
}

void program_run_from_host(Program *program, const kf_tensor *args) {
    Trip trip = {program, args};
    kf_status status = attempt(round_trip, &trip);
    staging_free(&trip.staging);
    arena_free(&trip.arena);
    propagate(status);
}
