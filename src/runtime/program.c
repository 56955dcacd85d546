#include "runtime/program.h"

#include "runtime/host.h"
#include "runtime/records.h"
#include "runtime/tune.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

// A GPU's kernels are the same whatever threads the host has.
static int threads_for(const Device *device) {
    return device->target.subgroup ? 1 : host_threads();
}

void variant_free(const Device *device, Variant *variant) {
    for (int i = 0; variant->kernels && i < variant->plan->stages.count; i++)
        if (variant->kernels[i].code) device->kind->unload(device, variant->kernels[i].code);
    arena_free(&variant->arena);
    free(variant);
}

typedef struct {
    const Program *program;
    const kf_tensor *args;
    const int64_t *sizes;
    const Tuning *tuning;
    Variant *variant;
    Arena scratch;
} Build;

static const kf_tensor *copy_example(Arena *arena, const Graph *graph, const kf_tensor *args) {
    kf_tensor *copies = NEW_ARRAY(arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        int rank = graph->args.items[a].shape.rank;
        size_t bytes = (size_t)rank * sizeof(int64_t);
        copies[a].data = args[a].data;
        if (!rank) continue;
        copies[a] =
            (kf_tensor){args[a].data, args[a].dtype, rank, arena_copy(arena, args[a].shape, bytes),
                        args[a].strides ? arena_copy(arena, args[a].strides, bytes) : NULL};
    }
    return copies;
}

static void compile_variant(void *context) {
    Build *build = context;
    const Program *program = build->program;
    const Device *device = &program->device;
    Variant *variant = build->variant;
    double start = omp_get_wtime();
    static _Atomic uint64_t serials;
    variant->serial = ++serials;
    variant->threads = threads_for(device);
    variant->example = copy_example(&variant->arena, program->graph, build->args);
    Target target = device->target;
    if (build->tuning) target.tuning = build->tuning;
    variant->plan = plan_with_records(&variant->arena, program->graph, variant->example,
                                      build->sizes, target, variant->threads);
    int count = variant->plan->stages.count;
    variant->kernels = NEW_ARRAY(&variant->arena, Loaded, count);
    double planning = omp_get_wtime() - start;
    for (int i = 0; i < count; i++) variant->kernels[i].compile_ms = 1e3 * planning / count;
    load_kernels(device, variant, &build->scratch);
    variant->compile_ms = 1e3 * (omp_get_wtime() - start);
}

Variant *variant_build(const Program *program, const kf_tensor *args, const int64_t *sizes,
                       const Tuning *tuning) {
    Build build = {program, args, sizes, tuning, calloc(1, sizeof(Variant))};
    if (!build.variant) fail(KF_NO_RESOURCES, "out of memory");
    kf_status status = attempt(compile_variant, &build);
    arena_free(&build.scratch);
    if (status != KF_OK) variant_free(&program->device, build.variant);
    propagate(status);
    return build.variant;
}

static void list_variant(Program *program, Variant *variant) {
    variant->tuned = program->tunes;
    variant->older = program->newest;
    program->newest = variant;
}

static void add_variant(Program *program, const kf_tensor *args, const int64_t *sizes) {
    list_variant(program, variant_build(program, args, sizes, NULL));
}

// ---- Running ----

bool variant_run(const Device *device, const Variant *variant, const kf_tensor *args,
                 const int64_t *graph_sizes, void *stream) {
    const Plan *plan = variant->plan;

    int64_t sizes[plan->pool.symbol_count + 1];
    memcpy(sizes, graph_sizes, (size_t)plan->graph->symbols.count * sizeof sizes[0]);
    if (!plan_accepts(plan, args, sizes)) return false;
    device->kind->run(device, variant, args, sizes, stream);
    return true;
}

typedef struct {
    Program *program;
    const kf_tensor *args;
    const int64_t *sizes;
    void *stream;
    const Variant *seen;
    bool added;
} Growth;

// If another thread has added a variant meanwhile, that one is tried first.
static void grow(void *context) {
    Growth *growth = context;
    growth->added = growth->program->newest == growth->seen;
    Program *program = growth->program;
    if (growth->added && program->tunes)
        list_variant(program, tuned_variant(program, growth->args, growth->stream));
    else if (growth->added)
        add_variant(program, growth->args, growth->sizes);
}

static void check_stream(const Device *device, const void *stream) {
    if (stream && !device->kind->synchronize)
        fail(KF_BAD_INPUT, "a program on '%s' takes no stream", device->name);
}

void program_synchronize(const Program *program, void *stream) {
    const Device *device = &program->device;
    check_stream(device, stream);
    if (device->kind->synchronize) device->kind->synchronize(device, stream);
}

static bool is_current(const Program *program, const Variant *variant) {
    return variant->threads == threads_for(&program->device) && variant->tuned == program->tunes;
}

const Variant *program_run(Program *program, const kf_tensor *args, void *stream) {
    const Device *device = &program->device;
    check_stream(device, stream);
    const Graph *graph = program->graph;
    int64_t sizes[graph->symbols.count + 1];
    graph_bind(graph, args, (size_t)graph->args.count, sizes);
    check_memory(graph, args);
    if (!device->printer) {
        reference_run(graph, args, sizes);
        return NULL;
    }
    for (Growth growth = {program, args, sizes, stream};;) {
        growth.seen = program->newest;
        for (const Variant *variant = growth.seen; variant; variant = variant->older)
            if (is_current(program, variant) && variant_run(device, variant, args, sizes, stream))
                return variant;
        ENSURE(!growth.added);
        pthread_mutex_lock(&program->compiling);
        kf_status status = attempt(grow, &growth);
        pthread_mutex_unlock(&program->compiling);
        propagate(status);
    }
}

void program_run_again(Program *program, const kf_tensor *args, Repeat *repeat) {
    const Device *device = &program->device;
    const Variant *variant = repeat->variant;
    for (int a = 0; a < program->graph->args.count; a++)
        if (!args[a].data) variant = NULL;
    if (variant && is_current(program, variant)) {
        device->kind->run(device, variant, args, NULL, NULL);
        return;
    }
    variant = program_run(program, args, NULL);
    // A GPU's variant depends on addresses too.
    if (variant && !variant->plan->pool.symbol_count && !device->target.subgroup)
        repeat->variant = variant;
}

// ---- Creating ----

// Row-major arguments with a typical value for each size, if those meet the graph's requirements.
static void add_typical_variant(Program *program, Arena *arena) {
    const Graph *graph = program->graph;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, graph->symbols.count);
    int count = graph->size_sources.count;
    EACH (source, graph->size_sources)
        sizes[source->symbol->slot] = count <= 2 ? 1024 : count <= 4 ? 64 : 8;
    EACH (arg, graph->args)
        if (arg->symbol)
            sizes[arg->symbol->slot] =
                arg->has_default ? MAX(bits_to_int(arg->dtype, arg->fallback), arg->symbol->lo) : 1;
    EACH (requirement, graph->requirements)
        if (expr_evaluate(requirement->margin, sizes) < 0) return;
    kf_tensor *args = NEW_ARRAY(arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        int64_t *shape = NEW_ARRAY(arena, int64_t, arg->shape.rank);
        for (int d = 0; d < arg->shape.rank; d++) {
            shape[d] = expr_evaluate(arg->shape.at[d], sizes);
            if (shape[d] < 0) return;
        }
        args[a] = (kf_tensor){NULL, arg->dtype, arg->shape.rank, shape};
    }
    add_variant(program, args, sizes);
}

typedef struct {
    Program *program;
    const kf_tensor *like;
    Arena scratch;
} Start;

static void add_first_variant(void *context) {
    Start *start = context;
    const Graph *graph = start->program->graph;
    if (!start->like) {
        add_typical_variant(start->program, &start->scratch);
        return;
    }
    int64_t *sizes = NEW_ARRAY(&start->scratch, int64_t, graph->symbols.count);
    graph_bind(graph, start->like, (size_t)graph->args.count, sizes);
    add_variant(start->program, start->like, sizes);
}

void program_create(Graph *graph, const Device *device, const kf_tensor *like, Program **created) {
    Program fields = {graph, *device, .compiling = PTHREAD_MUTEX_INITIALIZER};
    graph_check_sizes_known(graph);
    Start start = {malloc(sizeof fields), like};
    if (!start.program) fail(KF_NO_RESOURCES, "out of memory");
    *start.program = fields;
    __atomic_store_n(&graph->frozen, true, __ATOMIC_RELAXED); // Threads may compile one graph.
    graph->references++;
    kf_status status = device->printer ? attempt(add_first_variant, &start) : KF_OK;
    arena_free(&start.scratch);
    if (status != KF_OK) program_free(start.program);
    propagate(status);
    *created = start.program;
}

void program_free(Program *program) {
    if (!program) return;
    for (Variant *variant = program->newest, *older; variant; variant = older) {
        older = variant->older;
        variant_free(&program->device, variant);
    }
    json_decref(program->profile);
    graph_release(program->graph);
    free(program);
}
