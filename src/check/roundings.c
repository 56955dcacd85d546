// Functions that we compute in f32 and round once, and that PyTorch computes in 16-bit steps. Both
// are honest, so these steps get the slack of a rounding that the graph does not have.
#include "check/sums.h"

#include "base/spelling.h"

static const struct {
    const char *functions;
    Op op; // OP_COUNT for every step
    int roundings;
} steps[] = {
    {"add sub subtract rsub", OP_MUL, 2}, // alpha, and its product
    {"xlogy", OP_LOG, 1},
    {"softmax", OP_EXP, 1}, // but not along the last dimension
    {"log_softmax logsumexp prod", OP_COUNT, 1},
};

// The 16-bit dtype that the node's function was given, or else the node's own.
static kf_dtype source_dtype(Tensor node, int depth) {
    if (is_narrow(node->dtype) || !depth) return node->dtype;
    for (int i = 0; i < COUNT_OF(node->args) && node->args[i]; i++) {
        Tensor x = node->args[i];
        bool inside = x->label == node->label || (x->label && word_among(x->label, "softmax")) ||
                      x->kind == NODE_VIEW || is_narrow(x->dtype) ||
                      (x->kind == NODE_OP && x->op == OP_CAST && is_narrow(x->args[0]->dtype));
        kf_dtype found = inside ? source_dtype(x, depth - 1) : node->dtype;
        if (is_narrow(found)) return found;
    }
    return node->dtype;
}

// Softmax takes the exponential of x less a view of its maximum.
static bool is_along_last(Tensor weights) {
    Tensor shift = weights->args[0]->args[1];
    return !shift || shift->kind != NODE_VIEW || shift->args[0]->reduced >> (shift->shape.rank - 1);
}

// Equal nodes are made once, so a softmax may hold the first steps of a logarithmic one.
static const char *function_of(Tensor node) {
    if (!word_among(node->label, "softmax")) return node->label;
    EACH (other, node->graph->nodes)
        if ((*other)->label && word_among((*other)->label, "log_softmax logsumexp"))
            return (*other)->label;
    return node->label;
}

Steps narrow_steps(Tensor node) {
    enum { DEPTH = 8 };
    bool rounds = node->kind == NODE_REDUCE ? node->op == OP_ADD || node->op == OP_MUL
                                            : node->kind == NODE_OP && node->op != OP_CAST;
    for (int i = 0; rounds && node->dtype == KF_F32 && node->label && i < COUNT_OF(steps); i++) {
        if (!word_among(function_of(node), steps[i].functions)) continue;
        if (steps[i].op != OP_COUNT && steps[i].op != node->op) continue;
        if (steps[i].op == OP_EXP && is_along_last(node)) continue;
        kf_dtype dtype = source_dtype(node, DEPTH);
        return (Steps){dtype, is_narrow(dtype) ? steps[i].roundings : 0};
    }
    return (Steps){node->dtype};
}

void allow_roundings(const Array *array, kf_dtype dtype, double roundings) {
    Precision precision = precision_of(dtype);
    double growth = pow(1 + precision.unit, roundings), decay = pow(1 - precision.unit, roundings);
    double step = bits_to_double(dtype, 1);
    for (int64_t at = 0; at < array->count; at++) {
        Bound *bound = bounds_of(array) + at;
        const double ends[] = {bound->lo.real, bound->hi.real};
        for (int side = 0; side < 2; side++) {
            double x = ends[side], outer = fabs(x) * growth + step;
            if (x == 0 || !isfinite(x)) continue;
            bound_include(bound, copysign(outer > precision.largest ? INFINITY : outer, x));
            bound_include(bound, copysign(fmax(fabs(x) * decay - step, 0), x));
        }
    }
}
