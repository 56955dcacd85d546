// Describes a call's strides by expressions, so that one plan serves all calls laid out alike.
#include "plan/plan.h"

#include <stdlib.h>

typedef struct {
    ExprPool *pool;
    Layouts layouts;
    VEC(int64_t) sizes;
} Classifier;

static const Expr *free_stride(Classifier *c, const Graph *graph, int arg, int dim, int64_t value) {
    Arena *arena = c->pool->arena;
    PUSH(arena, c->layouts.free, (FreeStride){arg, dim});
    PUSH(arena, c->sizes, value);
    const char *name = formatted(arena, "%s.stride(%d)", graph->args.items[arg].name, dim);
    return expr_symbol(c->pool, name, INT64_MIN, INT64_MAX)->self;
}

static uint64_t magnitude(int64_t stride) {
    return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

static Dims classify(Classifier *c, const Graph *graph, int arg, const kf_tensor *tensor) {
    const Dims *shape = &graph->args.items[arg].shape;
    ExprPool *pool = c->pool;
    if (!shape->rank || tensor_is_row_major(tensor)) return shape_strides(pool, shape);
    const int64_t *given = tensor->strides;
    Dims strides = {shape->rank};
    // From the shortest stride up; `dense` is the next one if nothing lies in between.
    const Expr *dense = expr_const(pool, 1);
    for (int step = 0; step < shape->rank; step++) {
        int dim = -1;
        for (int d = shape->rank - 1; d >= 0; d--)
            if (!strides.at[d] && (dim < 0 || magnitude(given[d]) < magnitude(given[dim]))) dim = d;
        int64_t expected = expr_evaluate(dense, c->sizes.items);
        if (!given[dim] || expr_is(shape->at[dim], 1)) {
            // Schedules order stores by the axes that they vary with, so a written tensor steps
            // along every dimension. Its stride is 0 only where its size is now 1.
            strides.at[dim] = expr_const(pool, arg_is_written(&graph->args.items[arg]));
            continue;
        }
        if (given[dim] == expected || given[dim] == -expected)
            strides.at[dim] = expr_scale(pool, dense, given[dim] / expected);
        else
            strides.at[dim] = free_stride(c, graph, arg, dim, given[dim]);
        if (tensor->shape[dim] > 1)
            dense = expr_mul(pool, strides.at[dim], expr_sealed(pool, shape->at[dim]));
    }
    return strides;
}

Layouts classify_layouts(const Graph *graph, const kf_tensor *args, ExprPool *pool,
                         const int64_t **sizes) {
    Classifier c = {pool, {NEW_ARRAY(pool->arena, Dims, graph->args.count)}};
    for (int slot = 0; slot < graph->symbols.count; slot++)
        PUSH(pool->arena, c.sizes, (*sizes)[slot]);
    for (int a = 0; a < graph->args.count; a++)
        c.layouts.strides[a] = classify(&c, graph, a, &args[a]);
    *sizes = c.sizes.items;
    return c.layouts;
}

// A stride does not matter along a dimension of size 1, or in an empty tensor.
static bool has_layout(const kf_tensor *tensor, const Dims *strides, const int64_t *sizes) {
    bool same = true;
    int64_t dense = 1;
    for (int d = strides->rank - 1; d >= 0; d--) {
        if (!tensor->shape[d]) return true;
        same &= tensor->shape[d] == 1 || expr_evaluate(strides->at[d], sizes) ==
                                             (tensor->strides ? tensor->strides[d] : dense);
        dense *= tensor->shape[d];
    }
    return same;
}

bool is_misaligned(const Plan *plan, int arg, const kf_tensor *tensor) {
    return plan->target.subgroup && plan->graph->args.items[arg].role != KF_SCALAR &&
           (uintptr_t)tensor->data & (uintptr_t)(plan->target.vector_bytes - 1);
}

bool plan_accepts(const Plan *plan, const kf_tensor *args, int64_t *sizes) {
    int slot = plan->graph->symbols.count;
    EACH (free, plan->layouts.free) {
        int64_t strides[KF_MAX_RANK];
        tensor_strides(&args[free->arg], strides);
        // Code for any stride would do for a step of one, but slowly.
        if (strides[free->dim] == 1 && args[free->arg].shape[free->dim] > 1 &&
            plan->assumptions.sizes[slot] != 1)
            return false;
        sizes[slot++] = strides[free->dim];
    }
    for (int a = 0; a < plan->graph->args.count; a++)
        if (!has_layout(&args[a], &plan->layouts.strides[a], sizes) ||
            is_misaligned(plan, a, &args[a]) != plan->fusion.buffers.items[a].misaligned)
            return false;
    EACH (guard, plan->assumptions.guards)
        if (expr_evaluate(*guard, sizes) < 0) return false;
    return true;
}
