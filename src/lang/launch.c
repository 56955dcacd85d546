// A kernel's heading, and its call as a node of the graph.
#include "lang/kernel.h"

#include <string.h>

// What a kernel is first checked for, and what the reference evaluator runs it as.
static const Target plain_gpu = {
    "reference",         .vector_bytes = 1,       .has_fma = true,
    .has_f16 = true,     .has_bf16 = true,        .subgroup = 32,
    .max_threads = 1024, .max_blocks = INT32_MAX, .shared_bytes = 1 << 20};

// ---- What the graph asks of the call ----

typedef struct {
    const KernelCall *launch;
    Source source;
    const Target *target;
    const Location *locations;
    const Grid *grid;
    int steps;
    bool computes_in_f32;
    // To run it:
    char *const *data;
    const kf_tensor *args;
    const int64_t *sizes;
} Job;

static void note_f32(Val inst, void *context) {
    bool computes = inst->kind != I_LOAD && inst->kind != I_PARAM && inst->kind != I_CONST;
    *(bool *)context |= computes && inst->type.lanes && inst->type.dtype == KF_F32;
}

static void lower(void *context) {
    Job *job = context;
    job->grid =
        lower_kernel(job->launch, &job->source, job->source.arena, job->target, job->locations);
    job->steps = job->grid->kernel->value_count / 4;
    kernel_walk(job->grid->kernel->root, note_f32, &job->computes_in_f32);
}

static const Grid *build(const Opaque *call, Arena *arena, const Target *target,
                         const Location *locations) {
    const KernelCall *launch = (const KernelCall *)call;
    Job job = {launch, launch->source, target, locations};
    job.source.arena = arena;
    kf_status status = attempt(lower, &job);
    if (status != KF_OK) fail(status, "%s", source_complaint(&job.source, failure_message()));
    return job.grid;
}

static void interpret(void *context) {
    Job *job = context;
    Arena *arena = job->source.arena;
    const Graph *graph = job->launch->call.graph;
    const Grid *grid = build(&job->launch->call, arena, &plain_gpu, NULL);
    uint64_t *slots = NEW_ARRAY(arena, uint64_t, grid->feeds.count), *slot = slots;
    int32_t fault = FAULT_NONE;
    EACH (feed, grid->feeds) {
        int source = feed->source;
        *slot++ = feed->kind == FEED_PORT   ? (uintptr_t)job->data[source]
                  : feed->kind == FEED_SIZE ? (uint64_t)expr_evaluate(feed->size, job->sizes)
                  : feed->kind == FEED_SCALAR
                      ? scalar_bits(&graph->args.items[source], &job->args[source])
                      : (uintptr_t)&fault;
    }
    int64_t blocks = expr_evaluate(grid->blocks, job->sizes);
    check_block_count(job->launch->call.name, blocks, &plain_gpu);
    kernel_interpret(arena, grid->kernel, slots, blocks);
    report_fault((Fault)fault);
}

// Runs `body` with an arena of its own.
static kf_status attempt_job(void (*body)(void *), Job *job) {
    Arena arena = {0};
    job->source.arena = &arena;
    kf_status status = attempt(body, job);
    arena_free(&arena);
    job->source.arena = NULL;
    return status;
}

static void evaluate_launch(const Opaque *call, char *const *data, const kf_tensor *args,
                            const int64_t *sizes) {
    propagate(attempt_job(
        interpret, &(Job){(const KernelCall *)call, .data = data, .args = args, .sizes = sizes}));
}

// ---- The heading ----

static const Parameter *parameter_named(const Definition *definition, const char *name) {
    EACH (parameter, definition->parameters)
        if (!strcmp(parameter->name, name)) return parameter;
    return NULL;
}

// A graph holds its floats as f64. Going there and back changes nothing.
static Tensor narrowed_to(kf_dtype dtype, Tensor node) {
    while (node->kind == NODE_OP && node->op == OP_CAST && is_float(dtype) &&
           (node->dtype == KF_F64 ? node->args[0]->dtype == dtype
                                  : node->dtype == dtype && node->args[0]->dtype == KF_F64))
        node = node->args[0];
    return node_cast(node, dtype);
}

static void capture_numbers(Lowering *lowering, KernelCall *launch) {
    Graph *graph = lowering->graph;
    if (lowering->scope->variables.count > MAX_VARIABLES)
        fail(KF_UNSUPPORTED, "a kernel may have at most %d names at once", MAX_VARIABLES);
    EACH (next, lowering->scope->variables) {
        const Variable *variable = *next;
        if (variable->value.kind == VALUE_TENSOR) continue;
        const Parameter *parameter = parameter_named(launch->definition, variable->name);
        kf_dtype dtype = parameter ? parameter->dtype : KF_I64;
        Tensor node = value_node(graph, &variable->value);
        Captured captured = {variable->name, dtype,
                             is_float(dtype) ? narrowed_to(dtype, node) : node};
        PUSH(&graph->arena, launch->captured, captured);
    }
}

static void add_port(Lowering *lowering, KernelCall *launch, Port port, bool is_flat) {
    Graph *graph = lowering->graph;
    Dims seen = is_flat ? (Dims){1, {shape_count(&graph->pool, &port.shape)}} : port.shape;
    for (int d = 0; d < seen.rank; d++) {
        graph_require(graph, seen.at[d], "a size must not be negative");
        graph_require(graph,
                      expr_sub(&graph->pool, expr_const(&graph->pool, MAX_EXTENT), seen.at[d]),
                      "a size may be at most 2^48 in a kernel");
    }
    PUSH(&graph->arena, launch->shapes, seen);
    PUSH(&graph->arena, launch->call.ports, port);
}

static Port output_port(Lowering *lowering, const Parameter *output) {
    Port port = {output->name, output->dtype, .written = true};
    EACH (size, output->shape->parts) dims_append(&port.shape, evaluate_size(lowering, *size));
    if (output->fallback) {
        Value first = value_refreshed(lowering->graph, evaluate(lowering, output->fallback));
        move_to(lowering, output->fallback->place);
        Tensor node = node_cast(value_node(lowering->graph, &first), port.dtype);
        port.value = node_broadcast(node, &port.shape);
    }
    move_to(lowering, output->place);
    return port;
}

static void evaluate_grid(Lowering *lowering, KernelCall *launch) {
    Graph *graph = lowering->graph;
    const Syntax *blocks = launch->definition->blocks, *threads = launch->definition->threads;
    const Expr *one = launch->block_count = expr_const(&graph->pool, 1);
    int64_t total = 1;
    for (int d = 0; d < 3; d++) {
        const Expr *count =
            d < blocks->parts.count ? evaluate_size(lowering, blocks->parts.items[d]) : one;
        move_to(lowering, blocks->place);
        graph_require(graph, count, "the number of blocks must not be negative");
        launch->blocks[d] = count;
        launch->block_count = expr_mul(&graph->pool, launch->block_count, count);

        int64_t size = 1;
        if (d < threads->parts.count &&
            !expr_is_const(evaluate_size(lowering, threads->parts.items[d]), &size))
            FAIL_AT(lowering->source, threads->parts.items[d]->place,
                    "the number of threads must be known at compile time");
        if (size < 1 || size > plain_gpu.max_threads / total)
            FAIL_AT(lowering->source, threads->place, "a block has from 1 to %d threads",
                    plain_gpu.max_threads);
        launch->threads[d] = (int)size;
        total *= size;
    }
}

// So that a mistake in the body shows when the file is read, whatever device it is for.
static void check_body(Lowering *lowering, KernelCall *launch) {
    Job job = {launch, launch->source, &plain_gpu};
    kf_status status = attempt_job(lower, &job);
    lowering->source->at = job.source.at;
    propagate(status);
    move_to(lowering, launch->definition->place);
    spend(lowering, job.steps);
    launch->call.computes_in_f32 = job.computes_in_f32;
}

Value launch_kernel(Lowering *lowering) {
    Graph *graph = lowering->graph;
    const Definition *definition = lowering->scope->definition;
    KernelCall *launch = NEW(&graph->arena, KernelCall);
    *launch = (KernelCall){{definition->name, graph, .evaluate = evaluate_launch, .build = build},
                           definition,
                           *lowering->source};
    launch->source.arena = NULL;
    lowering->launches = true;
    int outputs = definition->outputs.count;
    Value *targets = NEW_ARRAY(&graph->arena, Value, definition->parameters.count + outputs);
    capture_numbers(lowering, launch);
    bool writes = outputs;
    EACH (parameter, definition->parameters) {
        if (!parameter->shape) continue;
        Value given = value_refreshed(graph, find_variable(lowering, parameter->name)->value);
        bool written = parameter->role == KF_MUT;
        if (written) targets[launch->call.ports.count] = given;
        writes |= written;
        move_to(lowering, parameter->place);
        add_port(lowering, launch,
                 (Port){parameter->name, parameter->dtype, given.node->shape, given.node, written},
                 parameter->is_flat);
    }
    if (!writes)
        FAIL_AT(lowering->source, definition->place, "'%s' has no output and no `mut` parameter",
                definition->name);
    EACH (output, definition->outputs)
        add_port(lowering, launch, output_port(lowering, output), false);
    evaluate_grid(lowering, launch);
    check_body(lowering, launch);
    if (lowering->scope->caller) move_to(lowering, lowering->scope->called_at);
    graph_add_call(graph, &launch->call, targets);

    Value *results = NEW_ARRAY(&graph->arena, Value, outputs);
    for (int i = 0; i < outputs; i++)
        results[i] =
            value_tensor(launch->call.ports.items[launch->call.ports.count - outputs + i].result);
    return outputs > 1 ? (Value){VALUE_LIST, .items = results, .count = outputs}
           : outputs   ? results[0]
                       : (Value){0};
}
