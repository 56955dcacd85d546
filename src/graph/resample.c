// Resizing, one dimension after another. Positions are computed in floats as eager computes them.
#include "graph/elementwise.h"
#include "graph/reduction.h"

#include <math.h>
#include <string.h>

typedef enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC } Filter;

typedef struct {
    int dim;
    const Expr *size, *result;
    double factor; // 0 unless the caller gave one
    Filter filter;
    bool aligned;        // the corners' centres stay where they are
    const Expr *outline; // the height plus the width of the result, where it is a plane
} Resizing;

static Filter filter_arg(const Call *call, int rank) {
    static const struct {
        const char *name;
        Filter filter;
        int rank;
    } modes[] = {{"nearest", NEAREST},    {"nearest-exact", NEAREST_EXACT}, {"linear", LINEAR, 1},
                 {"bilinear", LINEAR, 2}, {"trilinear", LINEAR, 3},         {"bicubic", CUBIC, 2}};
    const char *name = call->args[3].string;
    for (int i = 0; name && i < COUNT_OF(modes); i++) {
        if (strcmp(name, modes[i].name) != 0) continue;
        if (modes[i].rank && modes[i].rank != rank)
            fail(KF_BAD_INPUT, "'%s' needs an input of %d dimensions", name, modes[i].rank + 2);
        return modes[i].filter;
    }
    fail(KF_BAD_INPUT, "'mode' must be 'nearest', 'nearest-exact', 'linear', 'bilinear', "
                       "'trilinear' or 'bicubic'");
}

static double factor_arg(const Call *call, int d, int rank) {
    const Value *given = &call->args[2];
    if (given->kind == VALUE_LIST && given->count != rank)
        fail(KF_BAD_INPUT, "'scale_factor' must be one number or %d, not %d", rank, given->count);
    if (given->kind == VALUE_LIST) given = &given->items[d];
    if (given->kind == VALUE_NONE) return 0;
    Tensor factor = node_cast(value_node(call->graph, given), KF_F64);
    if (factor->kind != NODE_CONST)
        fail(KF_UNSUPPORTED, "'scale_factor' must be known at compile time");
    double value = bits_to_double(KF_F64, factor->bits);
    if (!(value > 0 && value < 0x1p31)) fail(KF_BAD_INPUT, "'scale_factor' must be positive");
    return value;
}

static const Expr *scaled_size(ExprPool *pool, const Expr *size, double factor) {
    enum { FINEST = 1 << 12 };
    int64_t fixed;
    if (!factor) fail(KF_BAD_INPUT, "one of 'size' and 'scale_factor' must be given");
    if (expr_is_const(size, &fixed))
        return expr_const(pool, (int64_t)fmin((double)fixed * factor, 0x1p62));
    int64_t parts = 1;
    while (parts <= FINEST && fmod(factor * (double)parts, 1) != 0) parts *= 2;
    if (parts > FINEST)
        fail(KF_UNSUPPORTED, "a size given at run time needs a 'scale_factor' that is a multiple "
                             "of 1/4096: give 'size' instead");
    return expr_div(pool, expr_scale(pool, size, (int64_t)(factor * (double)parts)),
                    expr_const(pool, parts));
}

// A vector with one element for each position of the result, laid along the resized dimension.
static Tensor along(const Resizing *r, Tensor x, Tensor vector) {
    Dims shape = x->shape;
    shape.at[r->dim] = r->result;
    return node_view(vector, &shape, &(Dims){1, {node_position(x->graph, &shape).at[r->dim]}});
}

// `places` holds whole numbers, and those past an edge mean the edge.
static Tensor sampled(const Resizing *r, Tensor x, Tensor places) {
    places = node_cast(places, KF_I64);
    Tensor last = size_tensor(places, expr_offset(&x->graph->pool, r->size, -1));
    places = along(r, x, clamped(places, lit(places, 0), last));
    Dims at = node_position(x->graph, &places->shape);
    return node_gather(x, places, r->dim, &at);
}

// How far the input moves for each position of the result, in the dtype of `like`.
static Tensor step_of(const Resizing *r, Tensor like) {
    Tensor from = size_tensor(like, r->size), to = size_tensor(like, r->result), one = lit(like, 1);
    if (r->aligned) return where(less(one, to), divide(sub(from, one), sub(to, one)), lit(like, 0));
    if (!r->factor) return divide(from, to);
    if (r->filter != NEAREST || !r->outline) return lit(like, 1 / r->factor);
    // For a small plane, eager ignores a factor that leaves a size as it is, or doubles it.
    Tensor whole = op2(OP_OR, equal(to, from), equal(to, add(from, from)));
    Tensor small = op2(OP_LE, size_tensor(like, r->outline), lit(like, 128));
    return where(op2(OP_AND, whole, small), divide(from, to), lit(like, 1 / r->factor));
}

static Tensor position_along(Graph *graph, const Dims *shape, int dim, kf_dtype dtype) {
    return node_cast(node_index(graph, shape, node_position(graph, shape).at[dim]), dtype);
}

// Where each position of the result lies in the input.
static Tensor source_places(const Resizing *r, Graph *graph, kf_dtype dtype) {
    Tensor own = position_along(graph, &(Dims){1, {r->result}}, 0, dtype), half = lit(own, 0.5);
    if (r->aligned || r->filter == NEAREST) return mul(own, step_of(r, own));
    Tensor centre = mul(add(own, half), step_of(r, own));
    return r->filter == NEAREST_EXACT ? centre : sub(centre, half);
}

// Keys' kernel, at a distance t of at most 1, or else from 1 to 2.
static Tensor cubic_weight(Tensor t, double a, bool near) {
    if (near) return add(mul(mul(sub(mul(lit(t, a + 2), t), lit(t, a + 3)), t), t), lit(t, 1));
    Tensor inner = add(mul(sub(mul(lit(t, a), t), lit(t, 5 * a)), t), lit(t, 8 * a));
    return sub(mul(inner, t), lit(t, 4 * a));
}

// When shrinking, the filter widens by the step. Its part within the input is scaled to sum to 1.
static Tensor smoothed(const Resizing *r, Tensor x) {
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    int half = r->filter == LINEAR ? 1 : 2;
    const Expr *one = expr_const(pool, 1);
    const Expr *steps = expr_max(pool, expr_offset(pool, r->result, -r->aligned), one);
    const Expr *longest = r->factor && !r->aligned
                              ? expr_const(pool, (int64_t)fmin(ceil(1 / r->factor), 0x1p31))
                              : expr_ceil_div(pool, r->size, steps);
    Dims table = {2, {r->result, expr_offset(pool, expr_scale(pool, longest, 2L * half), 1)}};
    Tensor step = step_of(r, x), width = op2(OP_MAX, step, lit(x, 1)), middle = lit(x, 0.5);
    Tensor centre = mul(add(position_along(graph, &table, 0, x->dtype), middle), step);
    Tensor support = mul(width, lit(x, half));
    Tensor first = op2(OP_MAX, op1(OP_FLOOR, add(sub(centre, support), middle)), lit(x, 0));
    Tensor end =
        op2(OP_MIN, op1(OP_FLOOR, add(add(centre, support), middle)), size_tensor(x, r->size));
    Tensor places = add(first, position_along(graph, &table, 1, x->dtype));
    Tensor gap = op1(OP_ABS, divide(add(sub(places, centre), middle), width));
    Tensor weights = r->filter == LINEAR
                         ? sub(lit(x, 1), gap)
                         : where(less(gap, lit(x, 1)), cubic_weight(gap, -0.5, true),
                                 cubic_weight(gap, -0.5, false));
    weights = where(op2(OP_AND, less(places, end), less(gap, lit(x, half))), weights, lit(x, 0));
    weights = divide(weights, sum_over(weights, 2));

    Dims shape = x->shape;
    shape.at[r->dim] = r->result;
    dims_append(&shape, table.at[1]);
    Dims at = node_position(graph, &shape);
    Dims own = {2, {at.at[r->dim], at.at[x->shape.rank]}};
    at.rank--;
    Tensor within = node_view(less(places, end), &shape, &own);
    places = node_cast(where(less(places, end), places, lit(x, 0)), KF_I64);
    Tensor terms = mul(node_gather(x, node_view(places, &shape, &own), r->dim, &at),
                       node_view(weights, &shape, &own));
    return squeezed(sum_over(where(within, terms, lit(x, 0)), 1U << at.rank), 1U << at.rank);
}

static Tensor resized(const Resizing *r, Tensor x) {
    ExprPool *pool = &x->graph->pool;
    const Expr *times = expr_quotient(pool, r->result, r->size);
    int64_t whole;
    bool repeats = times && expr_is_const(times, &whole) && whole > 0 &&
                   (!r->factor || r->factor == (double)whole);
    if (r->filter == LINEAR && r->result == r->size) return x;
    // A power of two makes the floats' arithmetic exact, so this is a view.
    if (r->filter <= NEAREST_EXACT && repeats && !(whole & (whole - 1))) {
        Dims shape = x->shape;
        shape.at[r->dim] = r->result;
        Dims at = node_position(x->graph, &shape);
        at.at[r->dim] = expr_div(pool, at.at[r->dim], times);
        return node_view(x, &shape, &at);
    }
    if (r->filter <= NEAREST_EXACT) return sampled(r, x, source_places(r, x->graph, KF_F32));

    Tensor places = source_places(r, x->graph, x->dtype), one = lit(x, 1);
    if (r->filter == LINEAR) places = op2(OP_MAX, places, lit(x, 0));
    Tensor before = op1(OP_FLOOR, places), past = sub(places, before), total = NULL;
    int half = r->filter == LINEAR ? 1 : 2;
    for (int tap = 1 - half; tap <= half; tap++) {
        Tensor gap = tap > 0 ? sub(lit(x, tap), past) : sub(past, lit(x, tap));
        Tensor weight = r->filter == CUBIC ? cubic_weight(gap, -0.75, tap == 0 || tap == 1)
                        : tap              ? past
                                           : sub(one, past);
        Tensor term = mul(sampled(r, x, add(before, lit(x, tap))), along(r, x, weight));
        total = total ? add(total, term) : term;
    }
    return total;
}

static const Expr *result_size(const Call *call, int d, int rank) {
    if (is_given(call, 1)) return setting_arg(call, "size", d, rank, 1);
    const Expr *size = tensor_arg(call, 0)->shape.at[d + 2];
    return scaled_size(&call->graph->pool, size, factor_arg(call, d, rank));
}

static Value build_interpolate(Call *call) {
    Graph *graph = call->graph;
    Tensor x = tensor_arg(call, 0);
    kf_dtype dtype = x->dtype;
    int rank = x->shape.rank - 2;
    if (rank < 1 || rank > 3)
        fail(KF_BAD_INPUT, "the input must have 3, 4 or 5 dimensions, not %d", rank + 2);
    Resizing r = {.filter = filter_arg(call, rank),
                  .aligned = is_given(call, 4) && flag_arg(call, 4)};
    if (r.filter >= LINEAR) x = widened(float_arg(call, 0));
    if (r.filter < LINEAR && is_given(call, 4))
        fail(KF_BAD_INPUT, "'align_corners' is only for the modes that interpolate");
    bool smooths = flag_arg(call, 5);
    if (smooths && r.filter < LINEAR)
        fail(KF_BAD_INPUT, "'antialias' is only for the modes that interpolate");
    if (rank == 2)
        r.outline = expr_add(&graph->pool, result_size(call, 0, 2), result_size(call, 1, 2));
    for (int d = rank - 1; d >= 0; d--) {
        r.dim = d + 2;
        r.size = x->shape.at[r.dim];
        r.factor = factor_arg(call, d, rank);
        r.result = result_size(call, d, rank);
        graph_require(graph,
                      expr_offset(&graph->pool, expr_min(&graph->pool, r.size, r.result), -1),
                      "a resized dimension is empty");
        x = !smooths ? resized(&r, x) : r.result == r.size ? x : smoothed(&r, x);
    }
    return value_tensor(node_cast(x, dtype));
}

const Function resample_functions[] = {
    {"interpolate",
     "input, size=none, scale_factor=none, mode='nearest', align_corners=none, antialias=false",
     build_interpolate},
    {0},
};
