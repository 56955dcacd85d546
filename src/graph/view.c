// Functions that only rearrange: each is one index expression per dimension.
#include "graph/view.h"

#include "graph/formula.h"

int existing_dim(const Call *call, int at, Tensor x) {
    if (!x->shape.rank) fail(KF_BAD_INPUT, "the tensor has no dimensions");
    return dim_arg(call, at, x->shape.rank);
}

Tensor strided(Tensor x, int dim, const Expr *start, const Expr *length, const Expr *step) {
    ExprPool *pool = &x->graph->pool;
    Dims shape = x->shape;
    shape.at[dim] = length;
    Dims coords = node_position(x->graph, &shape);
    coords.at[dim] = expr_add(pool, start, expr_mul(pool, coords.at[dim], step));
    return node_view(x, &shape, &coords);
}

Tensor narrowed(Tensor x, int dim, const Expr *start, const Expr *length) {
    return strided(x, dim, start, length, expr_const(&x->graph->pool, 1));
}

Tensor squeezed(Tensor x, uint32_t dims) {
    Dims shape = x->shape;
    for (int d = shape.rank - 1; d >= 0; d--)
        if (dims >> d & 1) dims_remove(&shape, d);
    Dims coords = node_position(x->graph, &shape);
    for (int d = 0; d < x->shape.rank; d++)
        if (dims >> d & 1) dims_insert(&coords, d, expr_const(&x->graph->pool, 0));
    return node_view(x, &shape, &coords);
}

Tensor unsqueezed(Tensor x, int dim) {
    Dims shape = x->shape;
    dims_insert(&shape, dim, expr_const(&x->graph->pool, 1));
    Dims coords = node_position(x->graph, &shape);
    dims_remove(&coords, dim);
    return node_view(x, &shape, &coords);
}

// ---- Shapes ----

// Fills in a -1 so that `shape` has as many elements as `source`.
static void complete_shape(Graph *graph, Dims *shape, const Dims *source) {
    ExprPool *pool = &graph->pool;
    const char *message =
        formatted(&graph->arena, "shape %s cannot become %s", dims_string(&graph->arena, source),
                  dims_string(&graph->arena, shape));
    int open = -1;
    for (int d = 0; d < shape->rank; d++) {
        if (open < 0 && expr_is(shape->at[d], -1)) {
            open = d;
            shape->at[d] = expr_const(pool, 1);
        }
        graph_require(graph, shape->at[d], message);
    }
    const Expr *count = shape_count(pool, source), *known = shape_count(pool, shape);
    if (open >= 0) {
        const Expr *exact = expr_quotient(pool, count, known);
        if (!exact)
            exact = expr_quotient(pool, shape_extent(pool, source), shape_extent(pool, shape));
        if (!exact) graph_require(graph, expr_offset(pool, known, -1), message);
        shape->at[open] = exact ? exact : expr_div(pool, count, known);
    }
    graph_require_equal(graph, shape_count(pool, shape), count, message);
}

static Value build_reshape(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Dims shape = value_dims(&call->args[1], "a shape");
    complete_shape(call->graph, &shape, &x->shape);
    return value_tensor(node_reshape(x, &shape));
}

// Bits are regrouped along the last dimension, least significant part first.
static Tensor reinterpreted(Tensor x, kf_dtype dtype) {
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    int from = dtype_size(x->dtype), to = dtype_size(dtype), last = x->shape.rank - 1;
    if (x->dtype == dtype) return x;
    if (x->dtype == KF_BOOL) return reinterpreted(node_cast(x, KF_U8), dtype);
    if (dtype == KF_BOOL) return node_cast(reinterpreted(x, KF_U8), KF_BOOL);
    if (from == to) return node_bitcast(x, dtype);
    if (last < 0) fail(KF_BAD_INPUT, "a tensor of rank 0 keeps the size of its element");
    kf_dtype word = integer_dtype(to, false);
    x = node_bitcast(x, integer_dtype(from, false));
    const Expr *parts = expr_const(pool, MAX(from, to) / MIN(from, to)), *size = x->shape.at[last];
    if (from < to) {
        const Expr *length = expr_div(pool, size, parts);
        graph_require_equal(graph, expr_mul(pool, length, parts), size,
                            "the last dimension is not a whole number of the new elements");
        Tensor whole = NULL;
        for (int i = 0; i < to / from; i++) {
            Tensor part = node_cast(strided(x, last, expr_const(pool, i), length, parts), word);
            whole = i ? op2(OP_OR, whole, op2(OP_SHL, part, lit(part, 8 * from * i))) : part;
        }
        ENSURE(whole);
        return node_bitcast(whole, dtype);
    }
    Dims shape = x->shape;
    shape.at[last] = expr_mul(pool, size, parts);
    Dims coords = node_position(graph, &shape);
    const Expr *low_bit = expr_scale(pool, expr_mod(pool, coords.at[last], parts), 8L * to);
    coords.at[last] = expr_div(pool, coords.at[last], parts);
    Tensor shift = node_cast(node_index(graph, &shape, low_bit), x->dtype);
    return node_bitcast(node_cast(op2(OP_SHR, node_view(x, &shape, &coords), shift), word), dtype);
}

static Value build_view(Call *call) {
    if (call->args[1].kind != VALUE_DTYPE) return build_reshape(call);
    return value_tensor(reinterpreted(tensor_arg(call, 0), call->args[1].dtype));
}

// Replaces the dimensions from `first` to `last` by `middle`.
static Value regrouped(Tensor x, int first, int last, const Dims *middle) {
    Dims shape = x->shape;
    for (int d = first; d <= last; d++) dims_remove(&shape, first);
    for (int d = 0; d < middle->rank; d++) dims_insert(&shape, first + d, middle->at[d]);
    return value_tensor(node_reshape(x, &shape));
}

static Value build_flatten(Call *call) {
    Tensor x = tensor_arg(call, 0);
    int first = dim_arg(call, 1, x->shape.rank), last = dim_arg(call, 2, x->shape.rank);
    if (first > last) fail(KF_BAD_INPUT, "'start_dim' comes after 'end_dim'");
    last = MIN(last, x->shape.rank - 1);
    Dims merged = {0};
    for (int d = first; d <= last; d++) dims_append(&merged, x->shape.at[d]);
    return regrouped(x, first, last, &(Dims){1, {shape_count(&call->graph->pool, &merged)}});
}

static Value build_unflatten(Call *call) {
    Tensor x = tensor_arg(call, 0);
    int dim = existing_dim(call, 1, x);
    Dims sizes = value_dims(&call->args[2], "'sizes'");
    complete_shape(call->graph, &sizes, &(Dims){1, {x->shape.at[dim]}});
    return regrouped(x, dim, dim, &sizes);
}

static Value build_squeeze(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    uint32_t dims = is_given(call, 1) ? dims_arg(call, 1, x->shape.rank) : ~0U, ones = 0;
    for (int d = 0; d < x->shape.rank; d++) {
        if (!(dims >> d & 1)) continue;
        const Expr *size = x->shape.at[d], *one = expr_const(pool, 1);
        if (size == one) ones |= 1U << d;
        // The rank is fixed, so a size that stays must not turn out to be 1.
        const Expr *distance = expr_sub(pool, expr_max(pool, size, one), expr_min(pool, size, one));
        if (size != one)
            graph_require(call->graph, expr_offset(pool, distance, -1),
                          "a size given at run time cannot be squeezed away");
    }
    return value_tensor(squeezed(x, ones));
}

static Value build_unsqueeze(Call *call) {
    Tensor x = tensor_arg(call, 0);
    return value_tensor(unsqueezed(x, dim_arg(call, 1, x->shape.rank + 1)));
}

static Value build_expand(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Dims shape = value_dims(&call->args[1], "a shape");
    for (int d = 0; d < shape.rank; d++) {
        int own = d - (shape.rank - x->shape.rank);
        if (own >= 0 && expr_is(shape.at[d], -1)) shape.at[d] = x->shape.at[own];
        graph_require(call->graph, shape.at[d], "a size is negative");
    }
    return value_tensor(node_broadcast(x, &shape));
}

static Value build_size(Call *call) {
    Tensor x = tensor_arg(call, 0);
    if (!is_given(call, 1)) return value_shape(call->graph, &x->shape);
    return value_size(x->shape.at[existing_dim(call, 1, x)]);
}

static Value build_numel(Call *call) {
    return value_size(shape_count(&call->graph->pool, &tensor_arg(call, 0)->shape));
}

// ---- Order ----

static Value permuted(Tensor x, const int *order) {
    Dims shape = x->shape, coords = {shape.rank};
    for (int d = 0; d < shape.rank; d++) shape.at[d] = x->shape.at[order[d]];
    Dims position = node_position(x->graph, &shape);
    for (int d = 0; d < shape.rank; d++) coords.at[order[d]] = position.at[d];
    return value_tensor(node_view(x, &shape, &coords));
}

static Value transposed(Tensor x, int a, int b) {
    int order[KF_MAX_RANK];
    for (int d = 0; d < KF_MAX_RANK; d++) order[d] = d == a ? b : d == b ? a : d;
    return permuted(x, order);
}

static Value build_permute(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Dims dims = value_dims(&call->args[1], "'dims'");
    dims_arg(call, 1, x->shape.rank); // Refuses repeats.
    if (dims.rank != x->shape.rank)
        fail(KF_BAD_INPUT, "%d dimensions are listed for a tensor of %d", dims.rank, x->shape.rank);
    int order[KF_MAX_RANK] = {0};
    for (int d = 0; d < dims.rank; d++) order[d] = resolve_dim(dims.at[d], dims.rank);
    return permuted(x, order);
}

static Value build_transpose(Call *call) {
    Tensor x = tensor_arg(call, 0);
    return transposed(x, dim_arg(call, 1, x->shape.rank), dim_arg(call, 2, x->shape.rank));
}

static Value build_t(Call *call) {
    Tensor x = tensor_arg(call, 0);
    if (x->shape.rank > 2) fail(KF_BAD_INPUT, "the tensor has %d dimensions, not 2", x->shape.rank);
    return transposed(x, 0, x->shape.rank == 2);
}

static Value build_flip(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    uint32_t dims = dims_arg(call, 1, x->shape.rank);
    for (int d = 0; d < x->shape.rank; d++) {
        const Expr *size = x->shape.at[d];
        if (dims >> d & 1)
            x = strided(x, d, expr_offset(pool, size, -1), size, expr_const(pool, -1));
    }
    return value_tensor(x);
}

// ---- Parts ----

// A negative position counts from the end.
static const Expr *wrapped(ExprPool *pool, const Expr *position, const Expr *size) {
    const Expr *zero = expr_const(pool, 0);
    const Expr *negative = expr_sub(pool, expr_min(pool, expr_offset(pool, position, 1), zero),
                                    expr_min(pool, position, zero));
    return expr_add(pool, position, expr_mul(pool, negative, size));
}

static const Expr *slice_end(const Call *call, int at, const Expr *size, const Expr *fallback) {
    enum { PAST_ANY_SIZE = 62 }; // PyTorch writes an open end as the largest integer.
    ExprPool *pool = &call->graph->pool;
    if (!is_given(call, at)) return fallback;
    const Expr *end = size_arg(call, at), *zero = expr_const(pool, 0);
    int64_t fixed;
    if (expr_is_const(end, &fixed) && fixed / (1L << PAST_ANY_SIZE)) return fixed > 0 ? size : zero;
    if (end->hi < 0) return expr_max(pool, expr_add(pool, size, end), zero);
    return expr_min(pool, expr_max(pool, wrapped(pool, end, size), zero), size);
}

Slice slice_args(const Call *call, int at, Tensor x) {
    ExprPool *pool = &call->graph->pool;
    int dim = existing_dim(call, at, x);
    const Expr *size = x->shape.at[dim], *step = size_arg(call, at + 3);
    const Expr *zero = expr_const(pool, 0);
    graph_require(call->graph, expr_offset(pool, step, -1), "the step must be positive");
    const Expr *start = slice_end(call, at + 1, size, zero);
    const Expr *end = slice_end(call, at + 2, size, size);
    const Expr *span = expr_sub(pool, end, start), *first = call->args[at + 1].integer;
    if (first && first->lo >= 0 && start != size) { // A start past the end is never read.
        start = first;
        span = expr_max(pool, expr_sub(pool, end, start), zero);
    } else if (start != zero && end != size) {
        span = expr_max(pool, span, zero);
    }
    if (start == zero) span = end;
    return (Slice){dim, start, expr_ceil_div(pool, span, step), step};
}

static Value build_slice(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Slice slice = slice_args(call, 1, x);
    return value_tensor(strided(x, slice.dim, slice.start, slice.length, slice.step));
}

const Expr *checked_start(Tensor x, int dim, const Expr *start, const Expr *length) {
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    const Expr *size = x->shape.at[dim], *first = wrapped(pool, start, size);
    const char *message =
        formatted(&graph->arena, "index %s is out of range for dimension %d, of size %s",
                  expr_string(&graph->arena, start), dim, expr_string(&graph->arena, size));
    graph_require(graph, length, "the length is negative");
    graph_require(graph, first, message);
    graph_require(graph, expr_sub(pool, size, expr_add(pool, first, length)), message);
    return first;
}

static Tensor checked_narrow(const Call *call, int dim, const Expr *start, const Expr *length) {
    Tensor x = tensor_arg(call, 0);
    return narrowed(x, dim, checked_start(x, dim, start, length), length);
}

static Value build_narrow(Call *call) {
    int dim = existing_dim(call, 1, tensor_arg(call, 0));
    return value_tensor(checked_narrow(call, dim, size_arg(call, 2), size_arg(call, 3)));
}

static Value build_select(Call *call) {
    int dim = existing_dim(call, 1, tensor_arg(call, 0));
    Tensor part = checked_narrow(call, dim, size_arg(call, 2), expr_const(&call->graph->pool, 1));
    return value_tensor(squeezed(part, 1U << dim));
}

// ---- Positions that are data ----

static Tensor as_positions(Tensor positions) {
    if (positions->dtype == KF_BOOL)
        fail(KF_UNSUPPORTED, "a mask as an index gives a size that depends on data: use where");
    if (!is_integer(positions->dtype))
        fail(KF_BAD_INPUT, "an index must hold integers, not %s", dtype_name(positions->dtype));
    return node_cast(positions, KF_I64);
}

Tensor positions_arg(const Call *call, int at) { return as_positions(tensor_arg(call, at)); }

Tensor positions_from_start(Tensor given, const Expr *size) {
    Tensor positions = as_positions(given);
    if (given->dtype == KF_U64) return positions; // Its upper half only looks negative.
    return where(less(positions, lit(positions, 0)), add(positions, size_tensor(positions, size)),
                 positions);
}

Tensor looked_up(Tensor x, int dim, Tensor positions) {
    Dims shape = x->shape, own = {0};
    dims_remove(&shape, dim);
    int rank = positions->shape.rank;
    for (int d = 0; d < rank; d++) dims_insert(&shape, dim + d, positions->shape.at[d]);
    Dims coords = node_position(x->graph, &shape);
    for (int d = 0; d < rank; d++) {
        dims_append(&own, coords.at[dim]);
        dims_remove(&coords, dim);
    }
    dims_insert(&coords, dim, NULL);
    return node_gather(x, node_view(positions, &shape, &own), dim, &coords);
}

static Value build_index(Call *call) {
    Tensor x = tensor_arg(call, 0);
    int dim = existing_dim(call, 1, x);
    Tensor positions = positions_from_start(tensor_arg(call, 2), x->shape.at[dim]);
    Value result = value_tensor(looked_up(x, dim, positions));
    // One position gives a view. Several give a copy, unless the result is about to be assigned to.
    if (!positions->shape.rank || call->function->variant) result.storage = call->args[0].storage;
    return result;
}

static Value build_index_select(Call *call) {
    Tensor x = tensor_arg(call, 0), positions = positions_arg(call, 2);
    if (positions->shape.rank > 1) fail(KF_BAD_INPUT, "'index' must have at most one dimension");
    if (!positions->shape.rank) positions = unsqueezed(positions, 0);
    if (!x->shape.rank)
        return value_tensor(
            node_reshape(looked_up(unsqueezed(x, 0), dim_arg(call, 1, 0), positions), &x->shape));
    return value_tensor(looked_up(x, existing_dim(call, 1, x), positions));
}

static Value build_embedding(Call *call) {
    Tensor table = tensor_arg(call, 1);
    if (table->shape.rank != 2) fail(KF_BAD_INPUT, "'weight' must have two dimensions");
    return value_tensor(looked_up(table, 0, positions_arg(call, 0)));
}

Tensor gathered(Tensor x, int dim, Tensor positions) {
    if (positions->shape.rank != x->shape.rank)
        fail(KF_BAD_INPUT, "'index' must have as many dimensions as the input");
    for (int d = 0; d < x->shape.rank; d++)
        if (d != dim)
            graph_require(x->graph,
                          expr_sub(&x->graph->pool, x->shape.at[d], positions->shape.at[d]),
                          "'index' is larger than the input in another dimension than 'dim'");
    Dims coords = node_position(x->graph, &positions->shape);
    return node_gather(x, positions, dim, &coords);
}

static Value build_gather(Call *call) {
    Tensor x = tensor_arg(call, 0), positions = positions_arg(call, 2);
    const Dims *shape = &positions->shape;
    int dim = dim_arg(call, 1, x->shape.rank);
    if (expr_is(shape_count(&call->graph->pool, shape), 0))
        return value_tensor(node_broadcast(lit(x, 0), shape));
    return value_tensor(node_reshape(gathered(at_least_1d(x), dim, at_least_1d(positions)), shape));
}

static Value build_copy_into(Call *call) {
    tensor_arg(call, 0);
    graph_assign(call->graph, &call->args[0], value_node(call->graph, &call->args[1]));
    return value_refreshed(call->graph, call->args[0]);
}

const Function view_functions[] = {
    {"reshape", "input, *shape", build_reshape, FN_RESHAPE},
    {"view", "input, *size", build_view, FN_VIEW},
    {"flatten", "input, start_dim=0, end_dim=-1", build_flatten, FN_RESHAPE},
    {"unflatten", "input, dim, sizes", build_unflatten, FN_VIEW},
    {"squeeze", "input, *dim=none", build_squeeze, FN_VIEW},
    {"unsqueeze", "input, dim", build_unsqueeze, FN_VIEW},
    {"expand broadcast_to", "input, *size", build_expand, FN_VIEW},
    {"size", "input, dim=none", build_size},
    {"numel", "input", build_numel},
    {"permute", "input, *dims", build_permute, FN_VIEW},
    {"transpose swapaxes", "input, dim0, dim1", build_transpose, FN_VIEW},
    {"t", "input", build_t, FN_VIEW},
    {"flip", "input, *dims", build_flip},
    {"slice", "input, dim=0, start=none, end=none, step=1", build_slice, FN_VIEW},
    {"narrow", "input, dim, start, length", build_narrow, FN_VIEW},
    {"select", "input, dim, index", build_select, FN_VIEW},
    {"index", "input, dim, index", build_index},
    {"index_target", "input, dim, index", build_index, 0, true},
    {"index_select", "input, dim, index", build_index_select},
    {"embedding", "input, weight", build_embedding},
    {"gather", "input, dim, index", build_gather},
    {"copy_", "input, src", build_copy_into},
    {0},
};
