#include "profile/limits.h"

#include "data/median.h"
#include "data/tensor.h"
#include "runtime/host.h"
#include "runtime/rehearsal.h"

#include <math.h>
#include <omp.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { CACHES_PER_COPY = 4, LINE = 64, ROUNDS = 5, MOST_KNOWN = 16 };

static const double long_enough = 0.05; // seconds

// ---- Copies on the host ----

// A plain store first reads its line from memory, so on most machines this is the faster copy.
static void copy_streaming(char *to, const char *from, size_t bytes) {
#ifdef __SSE2__
    for (size_t at = 0; at < bytes; at += LINE)
        for (size_t part = at; part < at + LINE; part += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + part),
                             _mm_load_si128((const __m128i *)(from + part)));
    _mm_sfence();
#else
    memcpy(to, from, bytes);
#endif
}

double time_copy(const Copy *copy, bool streaming) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        size_t threads = (size_t)omp_get_num_threads(), thread = (size_t)omp_get_thread_num();
        size_t lines = copy->bytes / LINE, begin = lines * thread / threads * LINE;
        size_t bytes = lines * (thread + 1) / threads * LINE - begin;
        if (streaming)
            copy_streaming(copy->to + begin, copy->from + begin, bytes);
        else
            memcpy(copy->to + begin, copy->from + begin, bytes);
    }
    return omp_get_wtime() - start;
}

Copy new_copy(Arena *arena) {
    int64_t bytes = CACHES_PER_COPY * host_target().shared_cache;
    kf_tensor from = tensor_shaped(arena, KF_U8, 1, &bytes), to = from;
    tensor_allocate(arena, &from);
    tensor_allocate(arena, &to);
    // Pages that were never written would all be one page of zeros, which stays in the cache.
#pragma omp parallel for
    for (int64_t at = 0; at < bytes; at += 1024) ((char *)from.data)[at] = 1;
    return (Copy){from.data, to.data, (size_t)bytes};
}

static double host_copy_rate(Arena *arena) {
    Copy copy = new_copy(arena);
    double seconds[2][ROUNDS];
    for (int round = 0; round < 2 * ROUNDS; round++)
        seconds[round % 2][round / 2] = time_copy(&copy, round % 2);
    return 2 * (double)copy.bytes / fmin(median(seconds[0], ROUNDS), median(seconds[1], ROUNDS));
}

// ---- Our own kernels, on any device ----

typedef struct {
    const Device *device;
    const char *text; // a function whose tensors are all square
    int64_t shape[2];
    Arena arena;
    Graph *graph;
    Program *program;
    Staging staging;
    Rehearsal rehearsal;
    double seconds;
} Probe;

static void run_probe(void *context) {
    Probe *p = context;
    propagate(kf_parse(p->text, strlen(p->text), "limits", NULL, &p->graph));
    kf_tensor *args = NEW_ARRAY(&p->arena, kf_tensor, p->graph->args.count);
    for (int a = 0; a < p->graph->args.count; a++) {
        args[a] = tensor_shaped(&p->arena, p->graph->args.items[a].dtype, 2, p->shape);
        tensor_allocate(&p->arena, &args[a]);
        memset(args[a].data, 0x3C, tensor_bytes(&args[a])); // about 0.01 in either dtype
    }
    program_create(p->graph, p->device, args, &p->program);
    stage_tensors(&p->staging, &p->arena, p->program, args);
    rehearsal_open(&p->rehearsal, p->program, p->staging.args, NULL);
    const Variant *variant = p->program->newest;
    ENSURE(variant->plan->stages.count == 1);
    double seconds[ROUNDS];
    int rounds = 0;
    do rehearse(&p->rehearsal, variant, &seconds[rounds++]);
    while (rounds < ROUNDS && seconds[rounds - 1] < 10 * long_enough);
    p->seconds = median(seconds, rounds);
}

static double probe_seconds(const Device *device, const char *text, int64_t size) {
    Probe probe = {device, text, {size, size}};
    kf_status status = attempt(run_probe, &probe);
    rehearsal_close(&probe.rehearsal);
    staging_free(&probe.staging);
    program_free(probe.program);
    kf_graph_free(probe.graph);
    arena_free(&probe.arena);
    propagate(status);
    return probe.seconds;
}

// Of size^power. An OpenCL device may be an interpreter, so there the size grows from a small one.
static double probe_rate(const Device *device, const char *text, int64_t most, int power) {
    for (int64_t size = device->kind == &opencl_kind ? 32 : most;; size = MIN(4 * size, most)) {
        double seconds = probe_seconds(device, text, size);
        if (size == most || seconds > long_enough) return pow((double)size, power) / seconds;
    }
}

// Sizes follow the device, so that a measurement takes a fraction of a second on any.
double product_rate(const Device *device) {
    const Target *target = &device->target;
    int64_t size = 512;
    double enough = target->subgroup ? 64.0 * target->multiprocessors : 1024 * sqrt(host_threads());
    while (size < 4096 && (double)size < enough) size *= 2;
    const char *text = target->has_products ? "fn f(a: bf16[n, n], b: bf16[n, n]) { return a @ b }"
                                            : "fn f(a: f32[n, n], b: f32[n, n]) { return a @ b }";
    return 2 * probe_rate(device, text, size, 3);
}

static double device_copy_rate(const Device *device) {
    int64_t size = 256;
    while (4 * size * size < CACHES_PER_COPY * device->target.shared_cache) size *= 2;
    return 8 * probe_rate(device, "fn f(x: f32[n, n]) { return -x }", size, 2);
}

// ---- Once for each device ----

typedef struct {
    Device device;
    int threads;
    Limits limits;
    Arena arena;
} Known;

static void measure(void *context) {
    Known *known = context;
    const Device *device = &known->device;
    known->limits =
        (Limits){device->target.subgroup ? device_copy_rate(device) : host_copy_rate(&known->arena),
                 product_rate(device)};
}

Limits device_limits(const Device *device) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Known all[MOST_KNOWN];
    pthread_mutex_lock(&lock);
    Known *known = all;
    while (known < &all[MOST_KNOWN - 1] && known->threads &&
           (known->threads != host_threads() || strcmp(known->device.name, device->name) != 0))
        known++;
    kf_status status = KF_OK;
    if (!known->threads || known == &all[MOST_KNOWN - 1]) {
        known->device = *device;
        status = attempt(measure, known);
        arena_free(&known->arena);
        known->threads = status == KF_OK ? host_threads() : 0;
    }
    Limits limits = known->limits;
    pthread_mutex_unlock(&lock);
    propagate(status);
    return limits;
}
