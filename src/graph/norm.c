// Softmax and the normalisation layers. Each computes in f32 or f64 and rounds once, at its end.
#include "graph/reduction.h"

#include <float.h>

Softmax softmax_over(Tensor x, uint32_t dims, bool safe) {
    // A NaN reaches the whole row through the total.
    Tensor peak = node_loose_max(x, dims);
    if (safe) peak = op2(OP_MAX, peak, lit(x, x->dtype == KF_F64 ? -DBL_MAX : -FLT_MAX));
    Tensor weights = op1(OP_EXP, sub(x, peak)), total = sum_over(weights, dims);
    // Any other row has a weight of 1.
    Tensor divisor = safe ? op2(OP_MAX, total, lit(x, 1)) : total;
    return (Softmax){mul(weights, reciprocal(divisor)), peak, total};
}

enum { PLAIN, LOGARITHM, SAFE };

static Value build_softmax(Call *call) {
    Tensor input = tensor_arg(call, 0);
    call->args[0].node = node_cast(input, dtype_arg(call, 2, input->dtype));
    input = float_arg(call, 0);
    Tensor x = widened(input);
    uint32_t dims = 1U << dim_arg(call, 1, x->shape.rank);
    int variant = call->function->variant;
    Softmax parts = softmax_over(x, dims, variant == SAFE);
    Tensor result =
        variant == LOGARITHM ? sub(sub(x, parts.peak), op1(OP_LOG, parts.total)) : parts.result;
    return value_tensor(node_cast(result, input->dtype));
}

// Applies the weight or bias in argument `at`, if there is one. It has `shape`, and is laid
// against x as `placed`.
static Tensor with_parameter(const Call *call, int at, Op op, Tensor x, const Dims *shape,
                             const Dims *placed) {
    if (!is_given(call, at)) return x;
    Tensor parameter = float_arg(call, at);
    require_shape(call, at, shape);
    parameter = node_reshape(node_broadcast(node_cast(parameter, x->dtype), shape), placed);
    return op2(op, x, node_broadcast(parameter, &x->shape));
}

// The trailing dimensions that argument 1 gives the sizes of.
static uint32_t normalised_dims(const Call *call, Tensor x, Dims *shape) {
    Dims given = value_dims(&call->args[1], "'normalized_shape'");
    if (!given.rank) fail(KF_BAD_INPUT, "'normalized_shape' is empty");
    *shape = x->shape;
    while (shape->rank > given.rank) dims_remove(shape, 0);
    require_dims(call->graph, "'normalized_shape'", &given, shape);
    return ((1U << shape->rank) - 1) << (x->shape.rank - shape->rank);
}

static Tensor inverse_spread(Tensor x, uint32_t dims, Tensor eps) {
    return reciprocal(op1(OP_SQRT, add(mean_over(mul(x, x), dims), eps)));
}

typedef struct {
    Tensor result, mean, scale;
} Standardised;

static Standardised standardised(Tensor x, uint32_t dims, Tensor eps) {
    Tensor mean = mean_over(x, dims), centred = sub(x, mean);
    Tensor scale = inverse_spread(centred, dims, eps);
    return (Standardised){mul(centred, scale), mean, scale};
}

// The `native_` forms return the statistics too, which backward passes need.
static Value with_statistics(const Call *call, Standardised parts, kf_dtype dtype) {
    Value result = value_tensor(node_cast(parts.result, dtype));
    if (!call->function->variant) return result;
    for (int at = 2; at <= 3; at++)
        if (is_given(call, at)) dtype = promote_dtypes(dtype, tensor_arg(call, at)->dtype);
    return value_list(call->graph, 3,
                      (Value[]){result, value_tensor(node_cast(parts.mean, dtype)),
                                value_tensor(node_cast(parts.scale, dtype))});
}

static Value build_layer_norm(Call *call) {
    Tensor input = float_arg(call, 0), x = widened(input);
    Dims shape;
    Standardised parts =
        standardised(x, normalised_dims(call, x, &shape), number_arg(call, 4, x->dtype));
    parts.result = with_parameter(call, 2, OP_MUL, parts.result, &shape, &shape);
    parts.result = with_parameter(call, 3, OP_ADD, parts.result, &shape, &shape);
    return with_statistics(call, parts, input->dtype);
}

static Value build_rms_norm(Call *call) {
    Tensor input = float_arg(call, 0), x = widened(input);
    Dims shape;
    Tensor eps = is_given(call, 3) ? number_arg(call, 3, x->dtype)
                                   : lit(x, x->dtype == KF_F64 ? DBL_EPSILON : FLT_EPSILON);
    Tensor result = mul(x, inverse_spread(x, normalised_dims(call, x, &shape), eps));
    return value_tensor(
        node_cast(with_parameter(call, 2, OP_MUL, result, &shape, &shape), input->dtype));
}

static Value build_group_norm(Call *call) {
    Graph *graph = call->graph;
    ExprPool *pool = &graph->pool;
    Tensor input = float_arg(call, 0), x = widened(input);
    if (x->shape.rank < 2)
        fail(KF_BAD_INPUT, "the input must have a batch and a channel dimension");
    const Expr *groups = size_arg(call, 1), *channels = x->shape.at[1];
    const char *uneven = "'num_groups' must divide the number of channels";
    graph_require(graph, expr_offset(pool, groups, -1), uneven);
    Dims grouped = x->shape;
    grouped.at[1] = expr_div(pool, channels, groups);
    graph_require_equal(graph, expr_mul(pool, grouped.at[1], groups), channels, uneven);
    dims_insert(&grouped, 1, groups);
    uint32_t dims = (1U << grouped.rank) - 4;
    Standardised parts =
        standardised(node_reshape(x, &grouped), dims, number_arg(call, 4, x->dtype));

    Dims shape = {1, {channels}}, placed = shape;
    while (placed.rank < x->shape.rank - 1) dims_append(&placed, expr_const(pool, 1));
    parts.result =
        with_parameter(call, 2, OP_MUL, node_reshape(parts.result, &x->shape), &shape, &placed);
    parts.result = with_parameter(call, 3, OP_ADD, parts.result, &shape, &placed);
    parts.mean = squeezed(parts.mean, dims);
    parts.scale = squeezed(parts.scale, dims);
    return with_statistics(call, parts, input->dtype);
}

// ---- Batch and instance norm ----

enum { RUNNING_MEAN = 1, RUNNING_VARIANCE, WEIGHT, BIAS, MEASURES, MOMENTUM, EPS };
enum { BY_BATCH, BY_INSTANCE, FUNCTIONAL };

// The argument at `at`, which has one element for each channel, laid against x. Else `fallback`.
static Tensor by_channel(const Call *call, int at, Tensor x, Tensor fallback) {
    if (!is_given(call, at) && fallback) return fallback;
    Tensor given = node_cast(float_arg(call, at), x->dtype);
    require_shape(call, at, &(Dims){1, {x->shape.at[1]}});
    Dims shape = x->shape;
    for (int d = 0; d < shape.rank; d++)
        if (d != 1) shape.at[d] = expr_const(&call->graph->pool, 1);
    return node_view(given, &shape, &(Dims){1, {node_position(call->graph, &shape).at[1]}});
}

static Tensor channel_vector(Tensor x, kf_dtype dtype) {
    return node_cast(squeezed(x, ~2U), dtype);
}

// The running statistic at `at` after one more step, or none.
static Value stepped(const Call *call, int at, Tensor x, Tensor measured) {
    if (!is_given(call, at) || !measured) return call->args[at];
    Tensor momentum = number_arg(call, MOMENTUM, x->dtype);
    Tensor old = mul(sub(lit(x, 1), momentum), by_channel(call, at, x, NULL));
    if (call->function->variant == BY_INSTANCE) measured = mean_over(measured, 1);
    return value_tensor(
        channel_vector(add(mul(momentum, measured), old), tensor_arg(call, at)->dtype));
}

static Value build_batch_norm(Call *call) {
    Graph *graph = call->graph;
    int variant = call->function->variant, rank = tensor_arg(call, 0)->shape.rank;
    Tensor input = float_arg(call, 0), x = widened(input), one = lit(x, 1);
    if (rank < 2) fail(KF_BAD_INPUT, "the input must have a batch and a channel dimension");
    uint32_t dims = ((1U << rank) - 1) & (variant == BY_INSTANCE ? ~3U : ~2U);
    bool measures = flag_arg(call, MEASURES);
    Tensor mean = measures ? mean_over(x, dims) : by_channel(call, RUNNING_MEAN, x, NULL);
    Tensor centred = sub(x, mean), squares = sum_over(mul(centred, centred), dims);
    Tensor count = size_tensor(x, reduced_count(x, dims));
    Tensor variance =
        measures ? divide(squares, count) : by_channel(call, RUNNING_VARIANCE, x, NULL);
    Tensor scale = reciprocal(op1(OP_SQRT, add(variance, number_arg(call, EPS, x->dtype))));
    Tensor gain = scaled(scale, by_channel(call, WEIGHT, x, one));
    Tensor bias = by_channel(call, BIAS, x, lit(x, 0));
    Tensor result =
        measures ? add(mul(centred, gain), bias) : add(mul(x, gain), sub(bias, mul(mean, gain)));

    kf_dtype dtype = input->dtype;
    for (int at = RUNNING_MEAN; at <= BIAS; at++)
        if (is_given(call, at)) dtype = promote_dtypes(dtype, tensor_arg(call, at)->dtype);
    Value results[] = {
        value_tensor(node_cast(result, input->dtype)),
        {0},
        {0},
        stepped(call, RUNNING_MEAN, x, measures ? mean : NULL),
        stepped(call, RUNNING_VARIANCE, x, measures ? divide(squares, sub(count, one)) : NULL)};
    if (variant == FUNCTIONAL) {
        results[1] = value_tensor(channel_vector(mean, dtype));
        results[2] = value_tensor(channel_vector(scale, dtype));
        return value_list(graph, COUNT_OF(results), results);
    }
    for (int at = RUNNING_MEAN; at <= RUNNING_VARIANCE && measures; at++)
        if (is_given(call, at)) graph_assign(graph, &call->args[at], results[at + 2].node);
    return results[0];
}

// Eager makes this of separate ops, and so rounds after each.
static Value build_normalize(Call *call) {
    Graph *graph = call->graph;
    Value length =
        CALL(graph, "norm", call->args[0], call->args[1], call->args[2], value_bool(graph, true));
    return CALL(graph, "div", call->args[0], CALL(graph, "clamp_min", length, call->args[3]));
}

#define LAYER "input, normalized_shape, weight=none, bias=none, eps=1e-5"
#define GROUP "input, num_groups, weight=none, bias=none, eps=1e-5"
#define CHANNELS(measures)                                                                         \
    "input, running_mean=none, running_var=none, weight=none, bias=none, " measures                \
    ", momentum=0.1, eps=1e-5"

const Function norm_functions[] = {
    {"softmax", "input, dim, dtype=none", build_softmax},
    {"log_softmax", "input, dim, dtype=none", build_softmax, 0, LOGARITHM},
    {"_safe_softmax", "input, dim, dtype=none", build_softmax, 0, SAFE},
    {"layer_norm", LAYER, build_layer_norm},
    {"native_layer_norm", LAYER, build_layer_norm, 0, true},
    {"rms_norm", "input, normalized_shape, weight=none, eps=none", build_rms_norm},
    {"group_norm", GROUP, build_group_norm},
    {"native_group_norm", GROUP, build_group_norm, 0, true},
    {"batch_norm", CHANNELS("training=false"), build_batch_norm},
    {"native_batch_norm", CHANNELS("training=false"), build_batch_norm, 0, FUNCTIONAL},
    {"instance_norm", CHANNELS("use_input_stats=true"), build_batch_norm, 0, BY_INSTANCE},
    {"normalize", "input, p=2, dim=1, eps=1e-12", build_normalize},
    {0},
};
