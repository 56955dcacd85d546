// Activations, each with eager's formula so that special values come out alike.
#include "graph/elementwise.h"

#include <math.h>
#include <string.h>

static Tensor positive(Tensor x) { return less(lit(x, 0), x); }
static Tensor ramp(Tensor x) { return clamped(add(x, lit(x, 3)), lit(x, 0), lit(x, 6)); }

static Tensor exponential_unit(Tensor x, Tensor alpha, Tensor scale, Tensor input_scale) {
    return where(positive(x), scaled(x, scale),
                 scaled(op1(OP_EXPM1, scaled(x, input_scale)), scaled(alpha, scale)));
}

FORMULA(relu) { return op2(OP_MAX, x[0], lit(x[0], 0)); }
FORMULA(relu6) { return clamped(x[0], lit(x[0], 0), lit(x[0], 6)); }
FORMULA(hardtanh) { return clamped(x[0], x[1], x[2]); }
FORMULA(leaky_relu) { return where(positive(x[0]), x[0], mul(x[0], x[1])); }
FORMULA(threshold) { return where(op2(OP_LE, x[0], x[1]), x[2], x[0]); }
FORMULA(sigmoid) { return reciprocal(op1(OP_SIGMOID_DIVISOR, x[0])); }
FORMULA(silu) { return divide(x[0], op1(OP_SIGMOID_DIVISOR, x[0])); }
FORMULA(log_sigmoid) { return op1(OP_NEG, op1(OP_SOFTPLUS, op1(OP_NEG, x[0]))); }
FORMULA(mish) { return mul(x[0], op1(OP_TANH, op1(OP_SOFTPLUS, x[0]))); }
FORMULA(hardsigmoid) { return divide(ramp(x[0]), lit(x[0], 6)); }
FORMULA(hardswish) { return divide(mul(x[0], ramp(x[0])), lit(x[0], 6)); }
FORMULA(elu) { return exponential_unit(x[0], x[1], x[2], x[3]); }
FORMULA(celu) { return exponential_unit(x[0], x[1], lit(x[0], 1), reciprocal(x[1])); }

FORMULA(selu) {
    return exponential_unit(x[0], lit(x[0], 1.6732632423543772848),
                            lit(x[0], 1.0507009873554804934), lit(x[0], 1));
}

FORMULA(shrink) {
    bool soft = call->function->variant;
    Tensor limit = rounded_step(call, x[1]);
    return where(op2(OP_LE, op1(OP_ABS, x[0]), limit), lit(x[0], 0),
                 soft ? sub(x[0], op2(OP_COPYSIGN, limit, x[0])) : x[0]);
}

FORMULA(softplus) {
    Tensor inner = scaled(x[0], x[1]), smooth = op1(OP_SOFTPLUS, inner);
    double limit; // In f32 the smooth form is already x from 18 on.
    if (inner == x[0] && inner->dtype == KF_F32 && literal_arg(call, 2, &limit) && limit >= 18)
        return smooth;
    return where(less(x[2], inner), x[0], inner == x[0] ? smooth : divide(smooth, x[1]));
}

FORMULA(gelu) {
    const char *mode = call->args[1].string;
    Tensor v = x[0], gate;
    if (mode && !strcmp(mode, "none")) {
        gate = op1(OP_ERF, mul(v, lit(v, M_SQRT1_2)));
    } else if (mode && !strcmp(mode, "tanh")) {
        Tensor inner = add(v, mul(lit(v, 0.044715), mul(mul(v, v), v)));
        gate = op1(OP_TANH, mul(lit(v, M_SQRT2 * M_2_SQRTPI / 2), inner));
    } else {
        fail(KF_BAD_INPUT, "'approximate' must be 'none' or 'tanh'");
    }
    return mul(mul(v, lit(v, 0.5)), add(gate, lit(v, 1)));
}

// Eager makes these two of separate ops, and so rounds after each.
static Value build_softsign(Call *call) {
    Graph *graph = call->graph;
    Value magnitude = CALL(graph, "abs", call->args[0]);
    return CALL(graph, "div", call->args[0], CALL(graph, "add", magnitude, value_int(graph, 1)));
}

static Value build_tanhshrink(Call *call) {
    return CALL(call->graph, "sub", call->args[0], CALL(call->graph, "tanh", call->args[0]));
}

static Value build_glu(Call *call) {
    Graph *graph = call->graph;
    Tensor x = float_arg(call, 0);
    if (!x->shape.rank) fail(KF_BAD_INPUT, "the input must have a dimension to halve");
    const Expr *size = x->shape.at[dim_arg(call, 1, x->shape.rank)];
    Value half = value_size(expr_div(&graph->pool, size, expr_const(&graph->pool, 2)));
    graph_require_equal(graph, expr_scale(&graph->pool, half.integer, 2), size,
                        "the halved dimension must have an even size");
    Value wide = value_tensor(widened(x));
    Tensor value = CALL(graph, "narrow", wide, call->args[1], value_int(graph, 0), half).node;
    Tensor gate = CALL(graph, "narrow", wide, call->args[1], half, half).node;
    return value_tensor(node_cast(divide(value, op1(OP_SIGMOID_DIVISOR, gate)), x->dtype));
}

#define EW build_elementwise
enum { ANY = OPERANDS(1) | EW_NO_BOOL, FLOATS = OPERANDS(1) | EW_FLOAT_ONLY };

const Function activation_functions[] = {
    {"relu", "input", EW, ANY, 0, relu},
    {"relu6", "input", EW, ANY, 0, relu6},
    {"hardtanh", "input, min_val=-1, max_val=1", EW, ANY | EW_BOUNDS, 0, hardtanh},
    {"threshold", "input, threshold, value", EW, ANY, 0, threshold},
    {"leaky_relu", "input, negative_slope=0.01", EW, FLOATS, 0, leaky_relu},
    {"sigmoid", "input", EW, OPERANDS(1) | EW_TO_FLOAT, 0, sigmoid},
    {"silu", "input", EW, FLOATS, 0, silu},
    {"logsigmoid", "input", EW, FLOATS, 0, log_sigmoid},
    {"mish", "input", EW, FLOATS, 0, mish},
    {"hardsigmoid", "input", EW, FLOATS, 0, hardsigmoid},
    {"hardswish", "input", EW, FLOATS, 0, hardswish},
    {"elu", "input, alpha=1, scale=1, input_scale=1", EW, FLOATS, 0, elu},
    {"celu", "input, alpha=1", EW, FLOATS, 0, celu},
    {"selu", "input", EW, FLOATS, 0, selu},
    {"hardshrink", "input, lambd=0.5", EW, FLOATS, false, shrink},
    {"softshrink", "input, lambd=0.5", EW, FLOATS, true, shrink},
    {"softplus", "input, beta=1, threshold=20", EW, FLOATS, 0, softplus},
    {"gelu", "input, approximate='none'", EW, FLOATS, 0, gelu},
    {"softsign", "input", build_softsign},
    {"tanhshrink", "input", build_tanhshrink},
    {"glu", "input, dim=-1", build_glu},
    {0},
};
