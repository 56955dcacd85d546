// Runs a random program on both devices, on tensors that touch inaccessible pages.
#include "random_program.h"

#include "runtime/host.h"
#include "runtime/variant.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 1 << 16, MOST_ARGS = 12 };

// One argument, laid out alike for the reference and for the compiled program.
typedef struct {
    int64_t shape[KF_MAX_RANK], strides[KF_MAX_RANK];
    int64_t first, length; // in elements: where element 0 lies, and the whole stretch
    char *maps[2], *starts[2];
    size_t mapped;
} Memory;

typedef struct {
    RandomProgram source;
    Program *programs[2];
    Memory memory[MOST_ARGS];
    kf_tensor args[2][MOST_ARGS];
    const char *device, *codegen;
    bool any_size;
    Tuning tuning;
    int compared;
} Trial;

static int64_t pick(Trial *t, int64_t count) {
    return random_between(&t->source.random, 0, count - 1);
}

static void choose_layout(Trial *t, Memory *m, int rank, bool written) {
    int order[KF_MAX_RANK] = {0};
    bool odd = !pick(t, 3), shuffled = !pick(t, 3);
    for (int d = 0; d < rank; d++) {
        int other = shuffled ? (int)pick(t, d + 1) : d;
        order[d] = order[other];
        order[other] = d;
    }
    int64_t step = 1;
    bool empty = false;
    m->first = 0;
    m->length = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int d = order[i];
        int64_t reach = MAX(m->shape[d] - 1, 0);
        empty |= !m->shape[d];
        if (odd && !pick(t, 3)) step += 1 + pick(t, 2);
        m->strides[d] = !odd || pick(t, 4) ? step : written || pick(t, 2) ? -step : 0;
        if (!m->strides[d]) continue;
        if (m->strides[d] < 0) m->first += step * reach;
        m->length += step * reach;
        step *= reach + 1;
    }
    if (empty && m->length > PAGE) m->first = 0, m->length = 1; // Its other sizes may be huge.
}

static Bits random_element(Trial *t, kf_dtype dtype, bool special) {
    if (special && is_float(dtype) && !pick(t, 200))
        return bits_from_double(dtype, (double[]){NAN, INFINITY, -INFINITY}[pick(t, 3)]);
    return bits_from_int(dtype, pick(t, 2 * INPUT_BOUND + 1) - INPUT_BOUND);
}

static void release(Memory *m) {
    for (int side = 0; side < 2; side++)
        if (m->maps[side]) munmap(m->maps[side], m->mapped);
    *m = (Memory){0};
}

static void make_argument(Trial *t, int a, const int64_t *sizes) {
    const Arg *arg = &t->source.graph->args.items[a];
    Memory *m = &t->memory[a];
    release(m);
    for (int d = 0; d < arg->shape.rank; d++) m->shape[d] = expr_evaluate(arg->shape.at[d], sizes);
    choose_layout(t, m, arg->shape.rank, arg->role != KF_INPUT);
    size_t size = (size_t)dtype_size(arg->dtype), bytes = (size_t)m->length * size,
           inner = (bytes / PAGE + 2) * PAGE;
    size_t offset = pick(t, 2) ? inner - bytes : pick(t, 2) ? 0 : (size_t)pick(t, 70);
    if (t->programs[1]->device.target.subgroup) offset -= offset % (pick(t, 2) ? size : 16);
    bool special = arg->role == KF_INPUT && !pick(t, 6);
    m->mapped = inner + 2L * PAGE;
    for (int side = 0; side < 2; side++) {
        m->maps[side] = mmap(NULL, m->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ENSURE(m->maps[side] != MAP_FAILED &&
               !mprotect(m->maps[side] + PAGE, inner, PROT_READ | PROT_WRITE));
        m->starts[side] = m->maps[side] + PAGE + offset;
        t->args[side][a] = (kf_tensor){m->starts[side] + (size_t)m->first * size, arg->dtype,
                                       arg->shape.rank, m->shape, m->strides};
    }
    for (size_t at = 0; at < bytes; at += size)
        bits_store(arg->dtype, m->starts[0] + at, random_element(t, arg->dtype, special));
    memcpy(m->starts[1], m->starts[0], bytes);
}

// Gaps between elements are compared too, so a stray store shows.
static void compare_argument(const Trial *t, int a) {
    const Graph *graph = t->source.graph;
    const Arg *arg = &graph->args.items[a];
    const Memory *m = &t->memory[a];
    double error = a < graph->param_count ? 0 : t->source.errors.items[a - graph->param_count];
    for (int64_t i = 0; i < m->length; i++) {
        int64_t at = i * dtype_size(arg->dtype);
        Bits wanted = bits_load(arg->dtype, m->starts[0] + at),
             got = bits_load(arg->dtype, m->starts[1] + at);
        double x = bits_to_double(arg->dtype, wanted), y = bits_to_double(arg->dtype, got);
        if (wanted == got ||
            (is_float(arg->dtype) && (fabs(x - y) <= error || (isnan(x) && isnan(y)))))
            continue;
        fail(KF_FAULT, "'%s' has %.9g at offset %ld, not %.9g", arg->name, y, i - m->first, x);
    }
}

static void compare_call(Trial *t, const int64_t *sizes) {
    const Graph *graph = t->source.graph;
    EACH (requirement, graph->requirements)
        if (expr_evaluate(requirement->margin, sizes) < 0) return;
    for (int a = 0; a < graph->args.count; a++) make_argument(t, a, sizes);
    for (int side = 0; side < 2; side++) program_run_from_host(t->programs[side], t->args[side]);
    for (int a = 0; a < graph->args.count; a++) compare_argument(t, a);
    t->compared++;
}

// A small cache and odd numbers of threads bring out the schedules for large tensors.
static void vary_cpu(Trial *t, Device *device) {
    // Kernels for 512-bit vectors with masks run anywhere, in narrower parts.
    if (!pick(t, 4)) {
        device->target.vector_bytes = 64;
        device->target.registers = 32;
        device->target.has_bf16_load = false;
        device->target.least_masked_size = 1;
    }
    device->printer->restrict_target(&device->target);
    if (pick(t, 2)) device->target.own_cache = device->target.shared_cache = 4096;
    omp_set_num_threads(pick(t, 8) ? 2 : 1 + 2 * (int)pick(t, 2));
}

// So does a small GPU.
static void vary_gpu(Trial *t, Target *target) {
    if (pick(t, 2)) target->max_threads = MAX(target->subgroup, 32) << pick(t, 2);
    if (target->max_threads < 256) target->widest_attention = 0;
    if (pick(t, 2)) target->multiprocessors = 1;
    if (pick(t, 2)) target->max_cluster = MIN(target->max_cluster, 1 + (int)pick(t, 2));
    if (!pick(t, 3)) target->shared_bytes = MIN(target->shared_bytes, 32 << 10);
    if (!pick(t, 4)) target->max_blocks = 9;
    if (!pick(t, 4)) target->wide_indices = true;
}

static void run_trial(void *context) {
    Trial *t = context;
    Device reference = device_open("reference", NULL);
    for (int side = 0; side < 2; side++)
        program_create(t->source.graph, &reference, NULL, &t->programs[side]);
    Device *compiled = &t->programs[1]->device;
    *compiled = device_open(t->device, t->codegen);
    if (compiled->target.subgroup)
        vary_gpu(t, &compiled->target);
    else
        vary_cpu(t, compiled);
    compiled->target.any_size = t->any_size;
    compiled->target.tuning = &t->tuning;
    int64_t sizes[RANDOM_SYMBOLS];
    memcpy(sizes, t->source.sizes, sizeof sizes);
    compare_call(t, sizes);
    int64_t multiple = compiled->target.subgroup ? 8 : 2;
    for (int i = 0; i < RANDOM_SYMBOLS; i++)
        sizes[i] = pick(t, 2) ? pick(t, sizes[i] + 1)
                              : sizes[i] - sizes[i] % (sizes[i] < multiple ? 2 : multiple);
    compare_call(t, sizes);
}

// Numbers are f64 too, but a target without it must cope with those.
static bool holds_f64(const Graph *graph) {
    EACH (node, graph->nodes)
        if ((*node)->dtype == KF_F64 && (*node)->shape.rank) return true;
    EACH (arg, graph->args)
        if (arg->dtype == KF_F64 && arg->role != KF_SCALAR) return true;
    return false;
}

int compare_random_program(uint64_t seed, const char *device, const char *codegen) {
    Trial trial = {.device = device,
                   .codegen = codegen,
                   .any_size = seed % 5 == 4,
                   .tuning = {.seed = seed % 3 == 1 ? seed << 20 : 0}};
    random_program(&trial.source, seed);
    kf_status status = attempt(run_trial, &trial);
    if (status == KF_UNSUPPORTED && strstr(failure_message(), "has no f64") &&
        holds_f64(trial.source.graph))
        status = KF_OK;
    if (status != KF_OK) {
        Text text = {&trial.source.graph->arena};
        const Variant *variant = trial.programs[1] ? trial.programs[1]->newest : NULL;
        if (variant) plan_print(&text, variant->plan);
        if (!variant) graph_print(&text, trial.source.graph);
        fprintf(stderr, "%s", text_string(&text));
    }
    for (int a = 0; a < MOST_ARGS; a++) release(&trial.memory[a]);
    for (int side = 0; side < 2; side++) program_free(trial.programs[side]);
    graph_release(trial.source.graph);
    if (status != KF_OK) fail(status, "seed %lu: %s", seed, failure_message());
    return trial.compared;
}
