// Reductions and statistics.
#include "graph/reduction.h"

#include "graph/elementwise.h"

#include <math.h>
#include <string.h>

// No dimensions listed means all of them.
static uint32_t reduced_dims(const Call *call, int at, Tensor x) {
    uint32_t all = (1U << x->shape.rank) - 1, listed = dims_arg(call, at, x->shape.rank);
    return listed ? listed & all : all;
}

const Expr *reduced_count(Tensor x, uint32_t dims) {
    Dims part = dims_picked(&x->shape, dims);
    return shape_count(&x->graph->pool, &part);
}

static Value finished(const Call *call, int keepdim_at, Tensor result, uint32_t dims,
                      kf_dtype dtype) {
    result = node_cast(result, dtype);
    return value_tensor(flag_arg(call, keepdim_at) ? result : squeezed(result, dims));
}

static Value pair(Graph *graph, Value first, Value second) {
    return value_list(graph, 2, (Value[]){first, second});
}

// The input in the dtype that reductions compute in.
static Tensor reducible(Tensor x) {
    check_computable(x->dtype);
    return x->dtype == KF_BOOL ? node_cast(x, KF_U8) : widened(x);
}

Tensor mean_over(Tensor x, uint32_t dims) {
    return divide(sum_over(x, dims), size_tensor(x, reduced_count(x, dims)));
}

static Value build_total(Call *call) {
    Tensor x = tensor_arg(call, 0);
    kf_dtype dtype = dtype_arg(call, 3, is_float(x->dtype) ? x->dtype : KF_I64);
    uint32_t dims = reduced_dims(call, 1, x);
    Op op = (Op)call->function->variant;
    if (dtype == KF_BOOL) op = op == OP_ADD ? OP_MAX : OP_MIN;
    Tensor total = node_reduce(op, reducible(node_cast(x, dtype)), dims, NULL);
    return finished(call, 2, total, dims, dtype);
}

static Value build_nansum(Call *call) {
    Tensor x = tensor_arg(call, 0), wide = widened(x);
    call->args[0] = value_tensor(where(equal(wide, wide), x, lit(x, 0)));
    return build_total(call);
}

static Value build_count(Call *call) {
    Value nonzero = value_tensor(node_cast(tensor_arg(call, 0), KF_BOOL));
    return CALL(call->graph, "sum", nonzero, call->args[1]);
}

static Value build_mean(Call *call) {
    Tensor x = tensor_arg(call, 0);
    kf_dtype dtype = dtype_arg(call, 3, x->dtype);
    if (!is_float(dtype))
        fail(KF_BAD_INPUT, "not defined for %s: cast to a float", dtype_name(dtype));
    check_computable(dtype);
    uint32_t dims = reduced_dims(call, 1, x);
    return finished(call, 2, mean_over(node_cast(x, compute_dtype(dtype)), dims), dims, dtype);
}

static Value build_logical(Call *call) {
    Tensor x = tensor_arg(call, 0);
    bool none_listed = call->args[1].kind == VALUE_LIST && !call->args[1].count;
    uint32_t dims = none_listed ? 0 : reduced_dims(call, 1, x);
    Tensor result = node_reduce((Op)call->function->variant, node_cast(x, KF_BOOL), dims, NULL);
    return finished(call, 2, result, dims, x->dtype == KF_U8 ? KF_U8 : KF_BOOL);
}

// ---- Extremes ----

static Tensor extreme(Op op, Tensor x, uint32_t dims, bool position) {
    Graph *graph = x->graph;
    graph_require(graph, expr_offset(&graph->pool, reduced_count(x, dims), -1),
                  "there is no extreme of an empty dimension");
    Dims place = node_position(graph, &x->shape);
    Dims sizes = dims_picked(&x->shape, dims), coords = dims_picked(&place, dims);
    const Expr *flat = shape_flatten(&graph->pool, &sizes, &coords);
    if (expr_is(reduced_count(x, dims), 1)) flat = expr_const(&graph->pool, 0);
    return node_reduce(op, reducible(x), dims,
                       position ? node_index(graph, &x->shape, flat) : NULL);
}

static Value extreme_value(const Call *call, bool position) {
    Tensor x = tensor_arg(call, 0);
    uint32_t dims = reduced_dims(call, 1, x);
    Tensor result = extreme((Op)call->function->variant, x, dims, position);
    return finished(call, 2, result, dims, position ? KF_I64 : x->dtype);
}

static Value build_extreme(Call *call) { return extreme_value(call, false); }

static Value build_position(Call *call) {
    if (is_given(call, 1)) size_arg(call, 1);
    return extreme_value(call, true);
}

// One of three functions, by its second argument.
static Value build_min_max(Call *call) {
    bool of_two = call->args[1].node || (call->args[0].kind != VALUE_TENSOR && is_given(call, 1));
    if (of_two)
        return graph_call(call->graph, call->function->variant == OP_MIN ? "minimum" : "maximum", 2,
                          call->args);
    Value values = build_extreme(call);
    return is_given(call, 1) ? pair(call->graph, values, build_position(call)) : values;
}

static Value build_both_extremes(Call *call) {
    Graph *graph = call->graph;
    Value least = graph_call(graph, "amin", 3, call->args);
    return pair(graph, least, graph_call(graph, "amax", 3, call->args));
}

// ---- Statistics ----

enum { WANTS_ROOT = 1, WANTS_MEAN = 2 };

// Two passes, so that a large mean costs no accuracy.
static Value build_variance(Call *call) {
    Tensor input = float_arg(call, 0), x = widened(input);
    uint32_t dims = reduced_dims(call, 1, x);
    Tensor mean = mean_over(x, dims), deviation = sub(x, mean);
    Tensor correction = is_given(call, 2) ? number_arg(call, 2, x->dtype) : lit(x, 1);
    if (is_given(call, 4)) correction = lit(x, flag_arg(call, 4));
    Tensor freedom =
        op2(OP_MAX, sub(size_tensor(x, reduced_count(x, dims)), correction), lit(x, 0));
    Tensor spread = divide(sum_over(mul(deviation, deviation), dims), freedom);
    if (call->function->variant & WANTS_ROOT) spread = op1(OP_SQRT, spread);
    Value result = finished(call, 3, spread, dims, input->dtype);
    if (!(call->function->variant & WANTS_MEAN)) return result;
    return pair(call->graph, result, finished(call, 3, mean, dims, input->dtype));
}

Tensor vector_norm(const Call *call, int at, Tensor x, uint32_t dims) {
    double order = 2;
    const char *name = call->args[at].string;
    if (is_given(call, at) && !(name && !strcmp(name, "fro")) && !literal_arg(call, at, &order))
        fail(KF_UNSUPPORTED, "'%s' must be a literal number", call->names[at]);
    if (order == 2) return op1(OP_SQRT, sum_over(mul(x, x), dims));
    if (order == 0) return sum_over(node_cast(node_cast(x, KF_BOOL), x->dtype), dims);
    x = op1(OP_ABS, x);
    if (isinf(order)) return extreme(order > 0 ? OP_MAX : OP_MIN, x, dims, false);
    return power_of_literal(sum_over(power_of_literal(x, order, x->dtype), dims), 1 / order,
                            x->dtype);
}

static Value build_norm(Call *call) {
    Tensor x = float_arg(call, 0);
    kf_dtype dtype = dtype_arg(call, 4, x->dtype);
    if (!is_float(dtype)) fail(KF_BAD_INPUT, "'dtype' must be a floating-point dtype");
    uint32_t dims = reduced_dims(call, 2, x);
    return finished(call, 3, vector_norm(call, 1, reducible(node_cast(x, dtype)), dims), dims,
                    dtype);
}

static Value build_logsumexp(Call *call) {
    Tensor input = tensor_arg(call, 0);
    kf_dtype dtype = is_float(input->dtype) ? input->dtype : KF_F32;
    Tensor x = reducible(node_cast(input, dtype));
    uint32_t dims = reduced_dims(call, 1, x);
    Tensor shift = node_reduce(OP_MAX, x, dims, NULL);
    shift = where(equal(op1(OP_ABS, shift), lit(x, INFINITY)), lit(x, 0), shift);
    Tensor total = sum_over(op1(OP_EXP, sub(x, shift)), dims);
    return finished(call, 2, add(op1(OP_LOG, total), shift), dims, dtype);
}

#define PLAIN "input, dim=none, keepdim=false"
#define TYPED PLAIN ", dtype=none"
#define SPREAD "input, dim=none, correction=none, keepdim=false, unbiased=none"

const Function reduction_functions[] = {
    {"sum", TYPED, build_total, 0, OP_ADD},
    {"nansum", TYPED, build_nansum, 0, OP_ADD},
    {"count_nonzero", "input, dim=none", build_count},
    {"prod", TYPED, build_total, 0, OP_MUL},
    {"mean", TYPED, build_mean},
    {"any", PLAIN, build_logical, 0, OP_OR},
    {"all", PLAIN, build_logical, 0, OP_AND},
    {"amin", PLAIN, build_extreme, 0, OP_MIN},
    {"amax", PLAIN, build_extreme, 0, OP_MAX},
    {"aminmax", PLAIN, build_both_extremes},
    {"argmin", PLAIN, build_position, 0, OP_MIN},
    {"argmax", PLAIN, build_position, 0, OP_MAX},
    {"min", PLAIN, build_min_max, 0, OP_MIN},
    {"max", PLAIN, build_min_max, 0, OP_MAX},
    {"var", SPREAD, build_variance},
    {"std", SPREAD, build_variance, 0, WANTS_ROOT},
    {"var_mean", SPREAD, build_variance, 0, WANTS_MEAN},
    {"std_mean", SPREAD, build_variance, 0, WANTS_ROOT | WANTS_MEAN},
    {"norm", "input, p=2, dim=none, keepdim=false, dtype=none", build_norm},
    {"vector_norm", "input, ord=2, dim=none, keepdim=false, dtype=none", build_norm},
    {"logsumexp", "input, dim, keepdim=false", build_logsumexp},
    {0},
};
