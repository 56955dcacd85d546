// Loss functions. Each element's loss is rounded to the input's dtype before it is reduced.
#include "graph/elementwise.h"
#include "graph/reduction.h"

#include <string.h>

typedef enum { KEEP, MEAN, SUM, BATCH_MEAN } Reduction;

// 'batchmean' is only for kl_div.
static Reduction reduction_arg(const Call *call, bool by_batch) {
    static const char *const names[] = {"none", "mean", "sum", "batchmean"};
    const char *name = call->args[argument_named(call, "reduction")].string;
    for (int i = 0; name && i < COUNT_OF(names) - !by_batch; i++)
        if (!strcmp(name, names[i])) return (Reduction)i;
    fail(KF_BAD_INPUT, "'reduction' must be 'none', 'mean'%s or 'sum'",
         by_batch ? ", 'batchmean'" : "");
}

static uint32_t all_dims(Tensor x) { return (1U << x->shape.rank) - 1; }
static Tensor total_of(Tensor x) { return squeezed(sum_over(x, all_dims(x)), all_dims(x)); }

static Tensor reduced(Tensor losses, Reduction reduction) {
    if (reduction == KEEP) return losses;
    Tensor total = total_of(widened(losses));
    if (reduction == MEAN)
        total = divide(total, size_tensor(total, shape_count(&total->graph->pool, &losses->shape)));
    if (reduction == BATCH_MEAN && losses->shape.rank)
        total = divide(total, size_tensor(total, losses->shape.at[0]));
    return node_cast(total, losses->dtype);
}

// ---- Element by element ----

// The tensor argument of this name in the dtype of `like`, or NULL.
static Tensor optional_tensor(const Call *call, const char *name, Tensor like) {
    int at = argument_named(call, name);
    return at >= 0 && is_given(call, at) ? node_cast(float_arg(call, at), like->dtype) : NULL;
}

static Tensor distance(const Tensor *x) { return op1(OP_ABS, sub(x[0], x[1])); }

FORMULA(absolute_error) { return distance(x); }
FORMULA(squared_error) { return mul(sub(x[0], x[1]), sub(x[0], x[1])); }
FORMULA(soft_margin) { return op1(OP_SOFTPLUS, op1(OP_NEG, mul(x[0], x[1]))); }

FORMULA(smoothed_error) {
    Tensor gap = distance(x), limit = number_arg(call, 3, gap->dtype), half = lit(gap, 0.5);
    Tensor near = mul(mul(half, gap), gap), far = sub(gap, mul(half, limit));
    bool huber = !strcmp(call->names[3], "delta");
    return where(less(gap, limit), huber ? near : divide(near, limit),
                 huber ? mul(limit, far) : far);
}

FORMULA(binary_entropy) {
    Tensor least = lit(x[0], -100);
    Tensor of_false = op2(OP_MAX, op1(OP_LOG1P, op1(OP_NEG, x[0])), least);
    return sub(mul(sub(x[1], lit(least, 1)), of_false),
               mul(x[1], op2(OP_MAX, op1(OP_LOG, x[0]), least)));
}

FORMULA(binary_entropy_of_logits) {
    Tensor one = lit(x[0], 1), surprise = op1(OP_SOFTPLUS, op1(OP_NEG, x[0]));
    Tensor weight = optional_tensor(call, "pos_weight", one);
    if (weight) surprise = mul(surprise, add(mul(sub(weight, one), x[1]), one));
    return add(mul(sub(one, x[1]), x[0]), surprise);
}

FORMULA(divergence) {
    if (flag_arg(call, 3)) return mul(op1(OP_EXP, x[1]), sub(x[1], x[0]));
    Value target = value_tensor(x[1]);
    return sub(CALL(call->graph, "xlogy", target, target).node, mul(x[1], x[0]));
}

// The rows' variants, since a row with a formula of its own would count as elementwise.
enum { L1, MSE, SMOOTHED, SOFT_MARGIN, BINARY, LOGITS, DIVERGENCE };

static Value build_pointwise(Call *call) {
    static Tensor (*const formulas[])(const Call *, const Tensor *) = {
        absolute_error,           squared_error, smoothed_error, soft_margin, binary_entropy,
        binary_entropy_of_logits, divergence};
    int variant = call->function->variant;
    Tensor x[] = {float_arg(call, 0), tensor_arg(call, 1)};
    kf_dtype dtype = result_dtype(call->graph, 2, call->args);
    for (int i = 0; i < 2; i++) x[i] = widened(node_cast(x[i], dtype));
    Tensor losses = formulas[variant](call, x), weight = optional_tensor(call, "weight", losses);
    if (weight) losses = mul(losses, node_broadcast(weight, &losses->shape));
    return value_tensor(
        reduced(node_cast(losses, dtype), reduction_arg(call, variant == DIVERGENCE)));
}

// ---- Over classes, which lie along the second dimension, or the only one ----

typedef struct {
    int dim;
    Tensor scores, weight; // widened. `weight` is laid along `dim`, or NULL
    Tensor counted;        // whether a target is not ignored. These keep `dim`, of size 1
    Tensor classes, shares;
} Labels;

static Labels read_classes(const Call *call) {
    Labels labels = {.scores = widened(float_arg(call, 0))};
    Dims shape = labels.scores->shape;
    if (!shape.rank) fail(KF_BAD_INPUT, "the input must have a dimension of classes");
    labels.dim = shape.rank > 1;
    if (!is_given(call, 2)) return labels;
    require_shape(call, 2, &(Dims){1, {shape.at[labels.dim]}});
    Dims at = node_position(call->graph, &shape);
    labels.weight = node_view(optional_tensor(call, "weight", labels.scores), &shape,
                              &(Dims){1, {at.at[labels.dim]}});
    return labels;
}

static Tensor at_class(const Labels *labels, Tensor x) {
    Dims at = node_position(x->graph, &labels->classes->shape);
    return node_gather(x, labels->classes, labels->dim, &at);
}

static Tensor if_counted(const Labels *labels, Tensor x) {
    return where(labels->counted, x, lit(x, 0));
}

static void read_targets(const Call *call, Labels *labels) {
    Tensor target = tensor_arg(call, 1);
    if (!is_integer(target->dtype))
        fail(KF_BAD_INPUT, "'target' must hold integers, not %s", dtype_name(target->dtype));
    Dims shape = labels->scores->shape;
    dims_remove(&shape, labels->dim);
    if (!shape.rank && target->shape.rank == 1) {
        require_shape(call, 1, &(Dims){1, {expr_const(&call->graph->pool, 1)}});
        target = squeezed(target, 1);
    } else {
        require_shape(call, 1, &shape);
    }
    target = unsqueezed(node_broadcast(node_cast(target, KF_I64), &shape), labels->dim);
    labels->counted = op2(OP_NE, target, size_tensor(target, size_arg(call, 3)));
    labels->classes = if_counted(labels, target);
    labels->shares = if_counted(labels, labels->weight ? at_class(labels, labels->weight)
                                                       : lit(labels->scores, 1));
}

static Tensor picked_losses(const Labels *labels) {
    Tensor losses = op1(OP_NEG, at_class(labels, labels->scores));
    return if_counted(labels, labels->weight ? mul(losses, labels->shares) : losses);
}

// A mean is weighted by the targets' shares.
static Value reduced_by_share(const Call *call, const Labels *labels, Tensor losses) {
    Reduction reduction = reduction_arg(call, false);
    Tensor result = reduction == KEEP ? squeezed(losses, 1U << labels->dim) : total_of(losses);
    if (reduction == MEAN) result = divide(result, total_of(labels->shares));
    return value_tensor(node_cast(result, tensor_arg(call, 0)->dtype));
}

static Value build_nll(Call *call) {
    Labels labels = read_classes(call);
    read_targets(call, &labels);
    Value loss = reduced_by_share(call, &labels, picked_losses(&labels));
    if (!call->function->variant) return loss;
    bool unused = labels.dim && reduction_arg(call, false) == KEEP;
    Tensor total = unused ? lit(labels.shares, 0) : total_of(labels.shares);
    return value_list(call->graph, 2,
                      (Value[]){loss, value_tensor(node_cast(total, loss.node->dtype))});
}

static Value build_cross_entropy(Call *call) {
    Labels labels = read_classes(call);
    uint32_t dims = 1U << labels.dim;
    Tensor input = tensor_arg(call, 0);
    Tensor scores = labels.scores = widened(
        CALL(call->graph, "log_softmax", call->args[0], value_int(call->graph, labels.dim)).node);
    Tensor weighted = op1(OP_NEG, labels.weight ? mul(scores, labels.weight) : scores);
    Tensor smoothing = number_arg(call, 5, scores->dtype), kept = sub(lit(scores, 1), smoothing);
    Tensor even = divide(smoothing, size_tensor(scores, scores->shape.at[labels.dim]));
    if (is_float(tensor_arg(call, 1)->dtype)) {
        require_shape(call, 1, &scores->shape);
        Tensor wanted = add(mul(node_cast(float_arg(call, 1), scores->dtype), kept), even);
        Tensor losses = squeezed(sum_over(mul(weighted, wanted), dims), dims);
        return value_tensor(node_cast(reduced(losses, reduction_arg(call, false)), input->dtype));
    }
    read_targets(call, &labels);
    Tensor losses = picked_losses(&labels);
    if (smoothing != lit(scores, 0))
        losses = add(mul(losses, kept), mul(if_counted(&labels, sum_over(weighted, dims)), even));
    return reduced_by_share(call, &labels, losses);
}

#define PAIR "input, target, reduction='mean'"
#define WEIGHTED "input, target, weight=none, reduction='mean'"
#define CLASSES "input, target, weight=none, ignore_index=-100, reduction='mean'"

const Function loss_functions[] = {
    {"l1_loss", PAIR, build_pointwise, 0, L1},
    {"mse_loss", PAIR, build_pointwise, 0, MSE},
    {"soft_margin_loss", PAIR, build_pointwise, 0, SOFT_MARGIN},
    {"smooth_l1_loss", PAIR ", beta=1", build_pointwise, 0, SMOOTHED},
    {"huber_loss", PAIR ", delta=1", build_pointwise, 0, SMOOTHED},
    {"kl_div", PAIR ", log_target=false", build_pointwise, 0, DIVERGENCE},
    {"binary_cross_entropy", WEIGHTED, build_pointwise, 0, BINARY},
    {"binary_cross_entropy_with_logits", WEIGHTED ", pos_weight=none", build_pointwise, 0, LOGITS},
    {"nll_loss", CLASSES, build_nll},
    {"nll_loss_forward", CLASSES, build_nll, 0, true},
    {"cross_entropy", CLASSES ", label_smoothing=0", build_cross_entropy},
    {0},
};
