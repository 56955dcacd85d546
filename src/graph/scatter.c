// Stores at positions that are data: into a copy, or in place if the name ends in an underscore.
#include "graph/contraction.h"
#include "graph/reduction.h"
#include "graph/spot.h"

#include <string.h>

enum { IN_PLACE = FN_FIRST_FREE };

typedef struct {
    Join join;
    Op op;
    bool mean, without_self;
    bool wide; // 16-bit floats round once, at the end
} Meeting;

static const Meeting replacing = {JOIN_NONE};

static Tensor scattered(Tensor x, Spot spot, Tensor values, Join join, Op op) {
    Tensor base = node_copy(x), target = located(base, spot);
    return node_scatter(base, target, node_broadcast(node_cast(values, x->dtype), &target->shape),
                        join, op);
}

static Tensor identity(Tensor like, Op op) {
    return node_const(like->graph, like->dtype, reduction_identity(op, like->dtype));
}

static Tensor met(Tensor input, Spot spot, Tensor values, Meeting m) {
    Graph *graph = input->graph;
    Tensor x = m.wide ? widened(input) : input;
    if (m.without_self) x = scattered(x, spot, identity(x, m.op), JOIN_NONE, OP_ADD);
    x = node_cast(scattered(x, spot, values, m.join, m.op), input->dtype);
    if (!m.mean) return x;
    Tensor one = node_const(graph, KF_I32, 1);
    Tensor counts = node_broadcast(lit(one, !m.without_self), &x->shape);
    counts = op2(OP_MAX, scattered(counts, spot, one, JOIN_ANY_ORDER, OP_ADD), one);
    Value quotient = CALL(graph, is_float(x->dtype) ? "div" : "floor_divide", value_tensor(x),
                          value_tensor(counts));
    return node_cast(quotient.node, x->dtype);
}

// The call's result, given what its first argument becomes.
static Value delivered(const Call *call, Tensor result) {
    if (!(call->function->flags & IN_PLACE)) return value_tensor(result);
    graph_assign(call->graph, &call->args[0], result);
    return value_refreshed(call->graph, call->args[0]);
}

static Value stored(const Call *call, Spot spot, Tensor values, Meeting m) {
    Graph *graph = call->graph;
    Tensor x = tensor_arg(call, 0);
    if (m.join) check_computable(x->dtype);
    if (m.join && x->dtype == KF_BOOL) m.op = m.op == OP_ADD || m.op == OP_MAX ? OP_OR : OP_AND;
    m.wide &= is_narrow(x->dtype) && (m.op == OP_ADD || m.op == OP_MUL);
    values = node_cast(values, x->dtype);
    if (expr_is(shape_count(&graph->pool, &spot.positions->shape), 0)) return delivered(call, x);
    if (!(call->function->flags & IN_PLACE) || m.mean || m.wide)
        return delivered(call, met(x, spot, values, m));
    for (int step = !m.without_self; step < 2; step++) {
        Value target = value_refreshed(graph, call->args[0]);
        target.node = located(target.node, spot);
        graph_join(graph, &target, step ? values : identity(x, m.op), step ? m.join : JOIN_NONE,
                   m.op);
    }
    return value_refreshed(graph, call->args[0]);
}

// ---- Arguments ----

// A number, or a tensor of the input's dtype.
static Tensor source_arg(const Call *call, int at) {
    kf_dtype dtype = tensor_arg(call, 0)->dtype;
    if (call->args[at].kind != VALUE_TENSOR) return number_arg(call, at, dtype);
    Tensor source = call->args[at].node;
    if (source->dtype != dtype && source->shape.rank)
        fail(KF_BAD_INPUT, "'%s' must be %s as the input is, not %s", call->names[at],
             dtype_name(dtype), dtype_name(source->dtype));
    return node_cast(source, dtype);
}

// Eager's CUDA kernels use atomics for all of these.
static Meeting reduce_arg(const Call *call, int at) {
    static const struct {
        const char *name;
        Op op;
    } rows[] = {{"mean", OP_ADD}, {"sum", OP_ADD},      {"add", OP_ADD}, {"prod", OP_MUL},
                {"amax", OP_MAX}, {"multiply", OP_MUL}, {"amin", OP_MIN}};
    const char *name = call->args[at].string;
    bool without_self = at + 1 < call->count && !flag_arg(call, at + 1);
    for (int i = 0; name && i < COUNT_OF(rows); i++)
        if (!strcmp(name, rows[i].name))
            return (Meeting){JOIN_ANY_ORDER, rows[i].op, i == 0, without_self};
    fail(KF_BAD_INPUT, "'reduce' must be 'sum', 'prod', 'mean', 'amax' or 'amin'");
}

// ---- Along one dimension ----

enum { REPLACES, ADDS, REDUCES, FILLS };

static Meeting meeting_of(const Call *call) {
    int kind = call->function->variant;
    if (kind == ADDS) return (Meeting){JOIN_ANY_ORDER, OP_ADD};
    return kind == REDUCES || is_given(call, 4) ? reduce_arg(call, 4) : replacing;
}

static Value build_scatter(Call *call) {
    Graph *graph = call->graph;
    int dim = dim_arg(call, 1, tensor_arg(call, 0)->shape.rank);
    Tensor positions = at_least_1d(positions_arg(call, 2)), source = source_arg(call, 3);
    bool empty = expr_is(shape_count(&graph->pool, &positions->shape), 0);
    if (source->shape.rank && !empty) {
        if (source->shape.rank != positions->shape.rank)
            fail(KF_BAD_INPUT, "'index' must have as many dimensions as 'src'");
        for (int d = 0; d < source->shape.rank; d++)
            graph_require(graph,
                          expr_sub(&graph->pool, source->shape.at[d], positions->shape.at[d]),
                          "'index' is larger than 'src'");
        Dims coords = node_own_position(positions);
        source = node_view(source, &positions->shape, &coords);
    }
    Meeting m = meeting_of(call);
    m.wide = m.join != JOIN_NONE;
    return stored(call, (Spot){positions, 1U << dim, dim, true}, source, m);
}

static Value build_index_store(Call *call) {
    Tensor x = at_least_1d(tensor_arg(call, 0)), positions = at_least_1d(positions_arg(call, 2));
    int dim = dim_arg(call, 1, x->shape.rank), kind = call->function->variant;
    if (positions->shape.rank > 1) fail(KF_BAD_INPUT, "'index' must have at most one dimension");
    Tensor source = kind == FILLS ? number_arg(call, 3, x->dtype) : source_arg(call, 3);
    if (kind == FILLS) positions = positions_from_start(positions, x->shape.at[dim]);
    if (source->shape.rank && source->shape.rank != x->shape.rank)
        fail(KF_BAD_INPUT, "'source' must have as many dimensions as the input");
    double alpha;
    if (kind == ADDS && !(literal_arg(call, 4, &alpha) && alpha == 1))
        source = CALL(call->graph, "mul", value_tensor(source), call->args[4]).node;
    return stored(call, (Spot){positions, 1U << dim, dim}, source, meeting_of(call));
}

// ---- In a tensor read as flat ----

static Value build_put(Call *call) {
    Graph *graph = call->graph;
    Spot spot = flat_spot(call);
    Value source = CALL(graph, "reshape", value_tensor(source_arg(call, 2)),
                        value_shape(graph, &spot.positions->shape));
    return stored(call, spot, source.node,
                  flag_arg(call, 3) ? (Meeting){JOIN_ANY_ORDER, OP_ADD} : replacing);
}

// For each element of a mask, how many are set before it; 0 where it is not set itself.
static Tensor ranks_in(Tensor mask) {
    Tensor ones = node_cast(flattened(mask), KF_I64);
    return node_reshape(mul(sub(node_scan(OP_ADD, ones, 0), ones), ones), &mask->shape);
}

// Positions that the mask leaves out look up element 0, so one is added where there may be none.
static Tensor never_empty(Tensor x, int dim) {
    Graph *graph = x->graph;
    if (x->shape.at[dim]->lo > 0) return x;
    Dims shape = x->shape;
    shape.at[dim] = expr_const(&graph->pool, 1);
    return joined(2, (Tensor[]){x, node_broadcast(lit(x, 0), &shape)}, dim);
}

static Value build_masked_scatter(Call *call) {
    Tensor x = tensor_arg(call, 0), mask = node_cast(tensor_arg(call, 1), KF_BOOL);
    Tensor source = flattened(source_arg(call, 2));
    Dims shape = broadcast_shapes(call->graph, &x->shape, &mask->shape);
    Tensor ranks = ranks_in(node_broadcast(mask, &shape));
    Tensor lacking = op2(OP_AND, mask, op2(OP_LE, size_tensor(ranks, source->shape.at[0]), ranks));
    ranks = where(lacking, lit(ranks, -1), ranks);
    return delivered(call, where(mask, looked_up(never_empty(source, 0), 0, ranks), x));
}

// ---- By a list of indices, as in x[i, :, j] ----

static bool is_mask(const Value *index) {
    return index->node && (index->node->dtype == KF_BOOL || index->node->dtype == KF_U8);
}

// The mask, which begins at dimension `dim` of x, as bool.
static Tensor mask_at(Tensor x, int dim, Tensor mask) {
    if (dim + mask->shape.rank > x->shape.rank)
        fail(KF_BAD_INPUT, "too many indices for a tensor of %d dimensions", x->shape.rank);
    for (int d = 0; d < mask->shape.rank; d++)
        graph_require_equal(x->graph, mask->shape.at[d], x->shape.at[dim + d],
                            "the mask must have the sizes of the dimensions that it indexes");
    return node_cast(mask, KF_BOOL);
}

static Tensor count_of(Tensor mask) {
    return squeezed(sum_over(node_cast(flattened(mask), KF_I64), 1), 1);
}

// Which of `size` things goes with each of `ranks` among `count`. There is one for all, or one for
// each; another number leads out of range.
static Tensor paired(Tensor size, Tensor count, Tensor ranks) {
    return where(equal(size, lit(size, 1)), node_broadcast(lit(ranks, 0), &ranks->shape),
                 where(equal(count, size), ranks, lit(ranks, -1)));
}

static Tensor values_by_rank(Tensor values, int dim, Tensor count, Tensor ranks) {
    Tensor size = size_tensor(ranks, values->shape.at[dim]);
    return looked_up(never_empty(values, dim), dim, paired(size, count, ranks));
}

// x[..., mask] = values, where the mask begins at dimension `dim`.
static Tensor put_by_mask(Tensor x, int dim, Tensor mask, Tensor values, bool adds) {
    Graph *graph = x->graph;
    int after = x->shape.rank - dim - mask->shape.rank, own = values->shape.rank - 1 - after;
    if (own >= 0 && expr_is(values->shape.at[own], 1)) {
        values = squeezed(values, 1U << own);
        for (int d = 0; d < mask->shape.rank; d++) values = unsqueezed(values, own);
    } else if (own >= 0) {
        values = values_by_rank(values, own, count_of(mask), ranks_in(mask));
    }
    for (int d = 0; d < after; d++) mask = unsqueezed(mask, mask->shape.rank);
    values = node_broadcast(values, &x->shape);
    if (adds) values = CALL(graph, "add", value_tensor(x), value_tensor(values)).node;
    return where(node_broadcast(mask, &x->shape), values, x);
}

// The flat positions that the mask sets, in order, and then zeros.
static Tensor places_set(Tensor mask) {
    Tensor flat = flattened(mask), own = coordinates(flat, 0);
    const Expr *spare = flat->shape.at[0];
    Dims room = {1, {expr_offset(&mask->graph->pool, spare, 1)}};
    Spot spot = {where(flat, ranks_in(flat), size_tensor(own, spare)), 1};
    return scattered(node_broadcast(lit(own, 0), &room), spot, where(flat, own, lit(own, 0)),
                     JOIN_NONE, OP_ADD);
}

// A mask beside other indices stands for the positions that it sets. Their count is data, so the
// stores are as many as it can be, and those past the count change nothing.
static Value put_beside_masks(const Call *call, Tensor values, Meeting m) {
    Graph *graph = call->graph;
    const Value *list = &call->args[1];
    Tensor x = tensor_arg(call, 0), one = node_const(graph, KF_I64, 1), count = one;
    const Expr *most = expr_const(&graph->pool, 1), *listed = NULL;
    for (const Value *index = list->items; index < list->items + list->count; index++) {
        if (!index->node || !index->node->shape.rank) continue;
        if (is_mask(index)) {
            most = expr_max(&graph->pool, most, shape_count(&graph->pool, &index->node->shape));
            count = where(equal(count, one), count_of(node_cast(index->node, KF_BOOL)), count);
        } else if (!expr_is(from_end(index->node, 1), 1)) {
            listed = from_end(index->node, 1);
        }
    }
    if (listed) count = size_tensor(one, most = listed);
    Tensor steps = coordinates(node_broadcast(one, &(Dims){1, {most}}), 0);
    Tensor ranks = op2(OP_MIN, steps, sub(op2(OP_MAX, count, one), one));

    Value indices[2 * KF_MAX_RANK];
    int rank = 0;
    for (int at = 0; at < list->count && rank <= x->shape.rank; at++) {
        if (!is_mask(&list->items[at])) {
            indices[rank++] = list->items[at];
            continue;
        }
        Tensor mask = mask_at(x, rank, list->items[at].node);
        if (!mask->shape.rank) fail(KF_UNSUPPORTED, "a mask beside other indices has no dimension");
        Tensor place = looked_up(places_set(mask), 0, paired(count_of(mask), count, ranks));
        for (int d = mask->shape.rank - 1; d >= 0; d--) {
            Tensor size = op2(OP_MAX, size_tensor(one, mask->shape.at[d]), one);
            indices[rank + d] = value_tensor(d ? op2(OP_REM, place, size) : place);
            place = divide(place, size);
        }
        rank += mask->shape.rank;
    }
    Value expanded = value_list(graph, rank, indices);
    Spot spot = listed_spot(x, &expanded);
    if (listed) return stored(call, spot, values, m);
    if (expr_is(shape_count(&graph->pool, &x->shape), 0)) return delivered(call, x);

    int after = x->shape.rank - __builtin_popcount(spot.dims) - spot.at;
    int own = values->shape.rank - 1 - after;
    if (own >= 0) values = values_by_rank(values, own, count, ranks);
    Tensor any = less(lit(one, 0), count), counted = m.join ? less(steps, count) : any;
    for (int d = 0; d < after && m.join; d++) counted = unsqueezed(counted, 1);
    spot.positions = where(any, spot.positions, lit(one, 0));
    return stored(call, spot, where(counted, values, m.join ? lit(x, -0.0) : located(x, spot)), m);
}

static Value build_index_put(Call *call) {
    const Value *list = &call->args[1];
    if (list->kind != VALUE_LIST) bad_argument(call, 1, "a list of tensors and nones");
    Tensor x = tensor_arg(call, 0), values = source_arg(call, 2);
    bool adds = flag_arg(call, 3);
    while (values->shape.rank && expr_is(values->shape.at[0], 1)) values = squeezed(values, 1);
    int given = 0, last = 0;
    for (int d = 0; d < list->count; d++)
        if (list->items[d].node) given++, last = d;
    if (!given) fail(KF_BAD_INPUT, "'indices' must hold a tensor");
    Meeting m = adds ? (Meeting){JOIN_IN_ORDER, OP_ADD} : replacing;
    for (int d = 0; d < list->count && given > 1; d++)
        if (is_mask(&list->items[d])) return put_beside_masks(call, values, m);
    if (!is_mask(&list->items[last])) return stored(call, listed_spot(x, list), values, m);
    Tensor mask = mask_at(x, last, list->items[last].node);
    return delivered(call, put_by_mask(x, last, mask, values, adds));
}

// ---- Gradients, and the inverse of pooling ----

static Tensor zeros(Tensor like, const Dims *shape) {
    for (int d = 0; d < shape->rank; d++)
        graph_require(like->graph, shape->at[d], "a size is negative");
    return node_broadcast(lit(like, 0), shape);
}

static Value build_embedding_backward(Call *call) {
    Tensor given = float_arg(call, 0), grad = widened(given), positions = positions_arg(call, 1);
    int last = grad->shape.rank - 1;
    if (last != positions->shape.rank)
        fail(KF_BAD_INPUT, "'grad_output' must have one dimension more than 'indices'");
    Dims shape = {2, {size_arg(call, 2), grad->shape.at[last]}};
    Spot spot = {positions, 1};
    if (flag_arg(call, 4)) {
        Tensor counts = scattered(zeros(positions, &(Dims){1, {shape.at[0]}}), spot,
                                  lit(positions, 1), JOIN_ANY_ORDER, OP_ADD);
        grad =
            mul(grad, unsqueezed(reciprocal(node_cast(located(counts, spot), grad->dtype)), last));
    }
    if (size_arg(call, 3)->hi >= 0)
        grad = where(unsqueezed(equal(positions, number_arg(call, 3, KF_I64)), last), lit(grad, 0),
                     grad);
    return value_tensor(
        node_cast(scattered(zeros(grad, &shape), spot, grad, JOIN_IN_ORDER, OP_ADD), given->dtype));
}

// Each value goes to its position within the last dimensions, whose sizes are given.
static Value build_unpool(Call *call) {
    Tensor x = tensor_arg(call, 0), positions = node_broadcast(positions_arg(call, 1), &x->shape);
    Dims plane = value_dims(&call->args[2], call->names[2]), shape = x->shape;
    int lead = shape.rank - plane.rank;
    if (lead < 0 || !plane.rank)
        fail(KF_BAD_INPUT, "'%s' must list some of the last dimensions", call->names[2]);
    memcpy(shape.at + lead, plane.at, (size_t)plane.rank * sizeof(Expr *));
    uint32_t dims = (1U << shape.rank) - (1U << lead);
    Spot spot = {merged(positions, dims, lead), dims, lead, true};
    return value_tensor(scattered(zeros(x, &shape), spot, merged(x, dims, lead),
                                  flag_arg(call, 3) ? JOIN_IN_ORDER : JOIN_NONE, OP_ADD));
}

#define BOTH(name, signature, build, variant)                                                      \
    {name, signature, build, 0, variant}, { name "_", signature, build, IN_PLACE, variant }

const Function scatter_functions[] = {
    BOTH("scatter", "input, dim, index, src, reduce=none", build_scatter, REPLACES),
    BOTH("scatter_add", "input, dim, index, src", build_scatter, ADDS),
    BOTH("scatter_reduce", "input, dim, index, src, reduce, include_self=true", build_scatter,
         REDUCES),
    BOTH("index_copy", "input, dim, index, source", build_index_store, REPLACES),
    BOTH("index_fill", "input, dim, index, value", build_index_store, FILLS),
    BOTH("index_add", "input, dim, index, source, alpha=1", build_index_store, ADDS),
    BOTH("index_reduce", "input, dim, index, source, reduce, include_self=true", build_index_store,
         REDUCES),
    BOTH("index_put", "input, indices, values, accumulate=false", build_index_put, 0),
    BOTH("put", "input, index, source, accumulate=false", build_put, 0),
    BOTH("masked_scatter", "input, mask, source", build_masked_scatter, 0),
    {"embedding_dense_backward",
     "grad_output, indices, num_weights, padding_idx=-1, scale_grad_by_freq=false",
     build_embedding_backward},
    {"max_unpool", "input, indices, output_size, accumulate=false", build_unpool},
    {0},
};
