// Views that may repeat elements or cut across dimensions, and indexing by several tensors.
#include "graph/formula.h"
#include "graph/spot.h"

static Value build_unfold(Call *call) {
    ExprPool *pool = &call->graph->pool;
    Tensor x = tensor_arg(call, 0);
    int dim = dim_arg(call, 1, x->shape.rank);
    const Expr *length = size_arg(call, 2), *step = size_arg(call, 3);
    const Expr *room =
        expr_sub(pool, x->shape.rank ? x->shape.at[dim] : expr_const(pool, 1), length);
    graph_require(call->graph, length, "'size' is negative");
    graph_require(call->graph, room, "'size' is larger than the dimension");
    graph_require(call->graph, expr_offset(pool, step, -1), "the step must be positive");
    if (!x->shape.rank) return value_tensor(node_broadcast(x, &(Dims){1, {length}}));
    Dims shape = x->shape;
    shape.at[dim] = expr_offset(pool, expr_div(pool, room, step), 1);
    dims_append(&shape, length);
    Dims at = node_position(call->graph, &shape);
    at.rank--;
    at.at[dim] = expr_add(pool, expr_mul(pool, at.at[dim], step), at.at[at.rank]);
    return value_tensor(node_view(x, &shape, &at));
}

static Value build_as_strided(Call *call) {
    Graph *graph = call->graph;
    ExprPool *pool = &graph->pool;
    Tensor x = tensor_arg(call, 0);
    Dims shape = value_dims(&call->args[1], "'size'"), last = shape;
    Dims strides = value_dims(&call->args[2], "'stride'");
    if (strides.rank != shape.rank) fail(KF_BAD_INPUT, "'size' and 'stride' differ in length");
    const Expr *offset = size_arg(call, 3), *one = expr_const(pool, 1);
    graph_require(graph, offset, "'storage_offset' is negative");
    for (int d = 0; d < shape.rank; d++) {
        graph_require(graph, expr_min(pool, shape.at[d], strides.at[d]),
                      "a size or a stride is negative");
        last.at[d] = expr_offset(pool, shape.at[d], -1);
    }
    const Expr *end = expr_add(pool, expr_add(pool, offset, one), dims_dot(pool, &last, &strides));
    const Expr *any = expr_min(pool, shape_count(pool, &shape), one);
    graph_require(graph, expr_mul(pool, any, expr_sub(pool, shape_count(pool, &x->shape), end)),
                  "the view reaches past the end of the input");
    Dims at = node_position(graph, &shape);
    Dims coords =
        shape_unflatten(pool, &x->shape, expr_add(pool, offset, dims_dot(pool, &at, &strides)));
    return value_tensor(node_view(x, &shape, &coords));
}

// ---- Diagonals ----

typedef struct {
    int dims[2];
    const Expr *starts[2];
} Diagonal;

// From the three arguments at `at`: offset, dim1 and dim2.
static Diagonal diagonal_args(const Call *call, int at, int rank) {
    ExprPool *pool = &call->graph->pool;
    const Expr *offset = size_arg(call, at), *zero = expr_const(pool, 0);
    if (rank < 2) fail(KF_BAD_INPUT, "a diagonal needs two dimensions");
    Diagonal diagonal = {
        {dim_arg(call, at + 1, rank), dim_arg(call, at + 2, rank)},
        {expr_max(pool, expr_scale(pool, offset, -1), zero), expr_max(pool, offset, zero)}};
    if (diagonal.dims[0] == diagonal.dims[1]) fail(KF_BAD_INPUT, "'dim1' and 'dim2' are the same");
    return diagonal;
}

static Dims without_both(const Diagonal *diagonal, Dims dims) {
    dims_remove(&dims, MAX(diagonal->dims[0], diagonal->dims[1]));
    dims_remove(&dims, MIN(diagonal->dims[0], diagonal->dims[1]));
    return dims;
}

// `dims` ends with a place or a length on the diagonal, which goes to both dimensions.
static Dims with_both(const Diagonal *diagonal, ExprPool *pool, Dims dims,
                      const Expr *const *plus) {
    const Expr *own = dims.at[--dims.rank];
    int first = diagonal->dims[1] < diagonal->dims[0];
    for (int i = 0; i < 2; i++)
        dims_insert(&dims, diagonal->dims[first ^ i], expr_add(pool, own, plus[first ^ i]));
    return dims;
}

static Dims diagonal_shape(const Diagonal *diagonal, Tensor x) {
    ExprPool *pool = &x->graph->pool;
    const Expr *rest[2];
    for (int i = 0; i < 2; i++)
        rest[i] = expr_sub(pool, x->shape.at[diagonal->dims[i]], diagonal->starts[i]);
    Dims shape = without_both(diagonal, x->shape);
    dims_append(&shape, expr_max(pool, expr_min(pool, rest[0], rest[1]), expr_const(pool, 0)));
    return shape;
}

static Value build_diagonal(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Diagonal diagonal = diagonal_args(call, 1, x->shape.rank);
    Dims shape = diagonal_shape(&diagonal, x);
    Dims coords = with_both(&diagonal, &call->graph->pool, node_position(call->graph, &shape),
                            diagonal.starts);
    return value_tensor(node_view(x, &shape, &coords));
}

static Value with_diagonal(const Diagonal *diagonal, Tensor x, Tensor part) {
    ExprPool *pool = &x->graph->pool;
    Dims at = node_position(x->graph, &x->shape), coords = without_both(diagonal, at);
    const Expr *places[2];
    for (int i = 0; i < 2; i++)
        places[i] = expr_sub(pool, at.at[diagonal->dims[i]], diagonal->starts[i]);
    dims_append(&coords, places[0]);
    Tensor result = node_view(node_cast(part, x->dtype), &x->shape, &coords);
    for (int i = 0; i < 2; i++)
        result = node_choose(expr_sub(pool, places[i], places[!i]), result, x);
    return value_tensor(result);
}

static Value build_diagonal_scatter(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Diagonal diagonal = diagonal_args(call, 2, x->shape.rank);
    Dims shape = diagonal_shape(&diagonal, x);
    require_shape(call, 1, &shape);
    return with_diagonal(&diagonal, x, tensor_arg(call, 1));
}

static Value build_diag_embed(Call *call) {
    ExprPool *pool = &call->graph->pool;
    Tensor part = tensor_arg(call, 0);
    Diagonal diagonal = diagonal_args(call, 1, part->shape.rank + 1);
    const Expr *growth = expr_add(pool, diagonal.starts[0], diagonal.starts[1]);
    Dims shape = with_both(&diagonal, pool, part->shape, (const Expr *[]){growth, growth});
    return with_diagonal(&diagonal, node_broadcast(lit(part, 0), &shape), part);
}

// ---- Several tensors of positions ----

// ---- Positions that are data ----

Tensor merged(Tensor x, uint32_t dims, int at) {
    ExprPool *pool = &x->graph->pool;
    Dims inner = dims_picked(&x->shape, dims), shape = dims_picked(&x->shape, ~dims);
    dims_insert(&shape, at, shape_count(pool, &inner));
    Dims coords = node_position(x->graph, &shape),
         within = shape_unflatten(pool, &inner, coords.at[at]);
    dims_remove(&coords, at);
    for (int d = 0, next = 0; next < inner.rank; d++)
        if (dims >> d & 1) dims_insert(&coords, d, within.at[next++]);
    return node_view(x, &shape, &coords);
}

Tensor located(Tensor x, Spot spot) {
    return (spot.aligned ? gathered : looked_up)(merged(at_least_1d(x), spot.dims, spot.at),
                                                 spot.at, spot.positions);
}

Spot flat_spot(const Call *call) {
    Tensor x = at_least_1d(tensor_arg(call, 0));
    const Expr *count = shape_count(&call->graph->pool, &x->shape);
    return (Spot){positions_from_start(positions_arg(call, 1), count), (1U << x->shape.rank) - 1};
}

static Value build_take(Call *call) {
    return value_tensor(located(tensor_arg(call, 0), flat_spot(call)));
}

// Several indices become one position, which is -1 if any is out of range.
Spot listed_spot(Tensor x, const Value *list) {
    Tensor valid = NULL;
    if (list->count > x->shape.rank)
        fail(KF_BAD_INPUT, "%d indices are too many for a tensor of %d dimensions", list->count,
             x->shape.rank);
    Spot spot = {0};
    for (int d = 0, last = 0; d < list->count; d++) {
        if (list->items[d].kind == VALUE_NONE) continue;
        Tensor places = positions_from_start(value_node(x->graph, &list->items[d]), x->shape.at[d]);
        Tensor size = size_tensor(places, x->shape.at[d]);
        Tensor within = less(node_bitcast(places, KF_U64), node_bitcast(size, KF_U64));
        spot.positions = valid ? add(mul(spot.positions, size), places) : places;
        spot.at = !valid ? d : d == last + 1 ? spot.at : 0; // Those that lie apart go in front.
        valid = valid ? op2(OP_AND, valid, within) : within;
        spot.dims |= 1U << (last = d);
    }
    if (spot.dims & (spot.dims - 1))
        spot.positions = where(valid, spot.positions, lit(spot.positions, -1));
    return spot;
}

static Value build_advanced_index(Call *call) {
    if (call->args[1].kind != VALUE_LIST) bad_argument(call, 1, "a list of tensors and nones");
    Spot spot = listed_spot(tensor_arg(call, 0), &call->args[1]);
    return value_tensor(spot.dims ? located(tensor_arg(call, 0), spot) : tensor_arg(call, 0));
}

const Function selection_functions[] = {
    {"unfold", "input, dimension, size, step", build_unfold},
    {"as_strided", "input, size, stride, storage_offset=0", build_as_strided},
    {"diagonal", "input, offset=0, dim1=0, dim2=1", build_diagonal, FN_VIEW},
    {"diagonal_scatter", "input, src, offset=0, dim1=0, dim2=1", build_diagonal_scatter},
    {"diag_embed", "input, offset=0, dim1=-2, dim2=-1", build_diag_embed},
    {"advanced_index", "input, indices", build_advanced_index},
    {"take", "input, index", build_take},
    {0},
};
