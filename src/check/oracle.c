#include "check/oracle.h"

#include "check/sums.h"

enum { PARALLEL_FROM = 1 << 14 };

typedef struct {
    Arena *arena;
    Arena scratch;
    const Graph *graph;
    const kf_tensor *args;
    const int64_t *sizes;
    Leeway leeway;
    const Bound **results;
} Oracle;

static void lift(kf_dtype dtype, Bits bits, void *element) {
    *(Bound *)element = bound_exact(dtype, bits);
}

static void bound_elements(Tensor node, const Array *arrays, Leeway leeway) {
    const Array *result = &arrays[node->id];
    int arity = op_info[node->op].arity;
#pragma omp parallel for if (result->count >= PARALLEL_FROM)
    for (int64_t at = 0; at < result->count; at++) {
        const Bound *args[3] = {0};
        for (int i = 0; i < arity; i++) args[i] = bounds_of(&arrays[node->args[i]->id]) + at;
        bounds_of(result)[at] =
            bound_op(node->op, node->dtype, node->args[arity - 1]->dtype, args, leeway);
    }
}

static void compute(void *context, Tensor node, const Array *arrays) {
    Oracle *oracle = context;
    switch (node->kind) {
    case NODE_OP: bound_elements(node, arrays, oracle->leeway); break;
    case NODE_REDUCE: bound_reduction(node, arrays, oracle->leeway); break;
    case NODE_CONTRACT: bound_contraction(&oracle->scratch, node, arrays, oracle->leeway); break;
    case NODE_SCAN: bound_scan(node, arrays, oracle->leeway); break;
    case NODE_SORT: bound_sort(&oracle->scratch, node, arrays, oracle->sizes); break;
    case NODE_CALL:
        bound_call(&oracle->scratch, node->call, arrays, oracle->args, oracle->sizes);
        break;
    default: fail(KF_UNSUPPORTED, "the oracle cannot bound '%s'", node->label);
    }
    arena_free(&oracle->scratch);
    Steps steps = narrow_steps(node);
    const Array *result = &arrays[node->id];
    if (!steps.roundings || oracle->leeway == LEEWAY_OURS || !result->count) return;
    int64_t factors =
        node->reduced && node->op == OP_MUL ? arrays[node->args[0]->id].count / result->count : 1;
    allow_roundings(result, steps.dtype, (double)(steps.roundings * factors));
}

// Where an index is in doubt, so is what it reads, and all of what it writes to.
static void doubt_positions(Tensor node, const Array *arrays) {
    const Array *result = &arrays[node->id];
    bool stores = node_stores(node), anywhere = false;
    if (!stores && node->kind != NODE_VIEW) return;
    for (Tensor view = stores ? node->args[2] : node; view != node->args[0]; view = view->args[0]) {
        const Array *positions = view->args[1] ? &arrays[view->args[1]->id] : NULL;
        for (int64_t at = 0; positions && at < positions->count; at++) {
            const Bound *position = bounds_of(positions) + at;
            if (bound_is_exact(position) && !position->from_nan) continue;
            anywhere = stores;
            if (!stores)
                bounds_of(result)[at] = bound_anything(node->dtype, bounds_of(result)[at].value);
        }
    }
    for (int64_t at = 0; anywhere && at < result->count; at++)
        bounds_of(result)[at] = bound_anything(node->dtype, bounds_of(result)[at].value);
}

static void join(void *context, Tensor node, const Array *arrays, const int64_t *places) {
    Oracle *oracle = context;
    bound_joins(&oracle->scratch, node, arrays, places, oracle->leeway);
    arena_free(&oracle->scratch);
}

static void take(void *context, int arg, const Array *result) {
    Oracle *oracle = context;
    oracle->results[arg] =
        arena_copy(oracle->arena, result->data, (size_t)result->count * sizeof(Bound));
}

static void evaluate(void *context) {
    Oracle *oracle = context;
    Numbers numbers = {sizeof(Bound), oracle, lift, compute, doubt_positions, join, take};
    reference_run_on(&numbers, oracle->graph, oracle->args, oracle->sizes);
}

const Bound **oracle_run(Arena *arena, const Graph *graph, const kf_tensor *args,
                         const int64_t *sizes, Leeway leeway) {
    Oracle oracle = {arena, {0}, graph, args, sizes, leeway};
    oracle.results = NEW_ARRAY(arena, const Bound *, graph->args.count);
    kf_status status = attempt(evaluate, &oracle);
    arena_free(&oracle.scratch);
    propagate(status);
    return oracle.results;
}
