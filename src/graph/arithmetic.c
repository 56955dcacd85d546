// Arithmetic, comparison and logic.
#include "graph/elementwise.h"

#include <math.h>
#include <string.h>

static Op row_op(const Call *call) { return (Op)call->function->variant; }
static Tensor logical_not(Tensor x) { return op2(OP_XOR, x, lit(x, 1)); }
static Tensor nonzero(Tensor x) { return node_cast(x, KF_BOOL); }
static Tensor is_nan(Tensor x) { return op2(OP_NE, x, x); }

FORMULA(plain) { return node_op(row_op(call), x[0], x[1], NULL); }
FORMULA(swapped) { return op2(row_op(call), x[1], x[0]); }
FORMULA(with_alpha) { return op2(row_op(call), x[0], scaled(x[1], x[2])); }
FORMULA(reverse_sub) { return sub(x[1], scaled(x[0], x[2])); }
FORMULA(rounding) { return is_float(x[0]->dtype) ? op1(row_op(call), x[0]) : x[0]; }
FORMULA(fraction) { return sub(x[0], op1(OP_TRUNC, x[0])); }
FORMULA(inverse) { return reciprocal(x[0]); }
FORMULA(inverse_root) { return reciprocal(op1(OP_SQRT, x[0])); }
FORMULA(logical) { return op2(row_op(call), nonzero(x[0]), nonzero(x[1])); }
FORMULA(negation) { return logical_not(nonzero(x[0])); }
FORMULA(complement) { return op2(OP_XOR, x[0], lit(x[0], -1)); }
FORMULA(nan_test) { return is_nan(x[0]); }
FORMULA(add_product) { return add(x[0], op2(row_op(call), scaled(x[1], x[3]), x[2])); }

FORMULA(infinity_test) {
    if (!is_float(x[0]->dtype)) return node_const(call->graph, KF_BOOL, row_op(call) == OP_LT);
    return op2(row_op(call), op1(OP_ABS, x[0]), lit(x[0], INFINITY));
}

FORMULA(signed_infinity_test) {
    if (!is_float(x[0]->dtype)) return node_const(call->graph, KF_BOOL, false);
    return equal(x[0], lit(x[0], (double)INFINITY * call->function->variant));
}

FORMULA(round_to_decimals) {
    int64_t decimals = int_arg(call, 1);
    if (!is_float(x[0]->dtype) && decimals) fail(KF_BAD_INPUT, "an integer has no decimals");
    if (!decimals) return rounding(call, x);
    Tensor scale = lit(x[0], pow(10, fabs((double)decimals)));
    if (decimals < 0) return mul(op1(OP_ROUND, divide(x[0], scale)), scale);
    return divide(op1(OP_ROUND, mul(x[0], scale)), scale);
}

// Scaled by the longer side, so that no square overflows. An infinity outweighs a NaN.
FORMULA(hypotenuse) {
    Tensor a = op1(OP_ABS, x[0]), b = op1(OP_ABS, x[1]), infinity = lit(a, INFINITY);
    Tensor longer = op2(OP_MAX, a, b), ratio = divide(op2(OP_MIN, a, b), longer);
    Tensor length = mul(longer, op1(OP_SQRT, add(lit(a, 1), mul(ratio, ratio))));
    length = where(equal(longer, lit(a, 0)), longer, length);
    return where(op2(OP_OR, equal(a, infinity), equal(b, infinity)), infinity, length);
}

FORMULA(times_log) {
    Tensor vanishes = op2(OP_AND, equal(x[0], lit(x[0], 0)), logical_not(is_nan(x[1])));
    return where(vanishes, lit(x[0], 0), mul(x[0], op1(OP_LOG, x[1])));
}

FORMULA(log_odds) {
    Tensor one = lit(x[0], 1), p = x[0];
    if (x[1]) {
        Tensor lo = rounded_step(call, x[1]), hi = rounded_step(call, sub(one, lo));
        p = where(less(p, lo), lo, op2(OP_MIN, p, hi));
    }
    return op1(OP_LOG, rounded_step(call, divide(p, rounded_step(call, sub(one, p)))));
}

FORMULA(sign_bit) {
    Tensor bits = x[0];
    if (is_float(bits->dtype))
        bits = node_bitcast(bits, integer_dtype(dtype_size(bits->dtype), true));
    return less(bits, lit(bits, 0));
}

FORMULA(sign) {
    Tensor zero = lit(x[0], 0);
    return sub(node_cast(less(zero, x[0]), zero->dtype), node_cast(less(x[0], zero), zero->dtype));
}

FORMULA(clamp) {
    if (!x[1] && !x[2]) fail(KF_BAD_INPUT, "at least one of 'min' and 'max' must be given");
    return clamped(x[0], x[1], x[2]);
}

FORMULA(ignoring_nan) {
    return where(is_nan(x[0]), x[1], where(is_nan(x[1]), x[0], op2(row_op(call), x[0], x[1])));
}

FORMULA(interpolate) {
    Tensor weight = x[2], span = sub(x[1], x[0]);
    if (call->args[2].kind != VALUE_TENSOR) weight = number_arg(call, 2, span->dtype);
    Tensor near_start = less(op1(OP_ABS, weight), lit(weight, 0.5));
    return add(mul(where(near_start, weight, sub(weight, lit(weight, 1))), span),
               where(near_start, x[0], x[1]));
}

FORMULA(log_add_exp) {
    Tensor gap = op1(OP_NEG, op1(OP_ABS, sub(x[0], x[1])));
    Tensor same_infinity = op2(OP_AND, equal(x[0], x[1]), is_nan(gap));
    return where(same_infinity, x[0], add(op2(OP_MAX, x[0], x[1]), op1(OP_SOFTPLUS, gap)));
}

FORMULA(replace_special) {
    kf_dtype dtype = result_dtype(call->graph, 1, call->args);
    if (!is_float(dtype)) return x[0];
    Tensor largest = lit(x[0], bits_to_double(dtype, bits_highest(dtype) - 1));
    Tensor y = where(equal(x[0], lit(x[0], INFINITY)), x[2] ? x[2] : largest, x[0]);
    y = where(equal(x[0], lit(y, -INFINITY)), x[3] ? x[3] : op1(OP_NEG, largest), y);
    return where(is_nan(x[0]), x[1] ? x[1] : lit(y, 0), y);
}

// A count that is negative, or the width or more, shifts every bit out.
FORMULA(shift) {
    Tensor last = lit(x[1], dtype_bits(x[1]->dtype) - 1), count = op2(OP_AND, x[1], last);
    bool fills = row_op(call) == OP_SHR && is_signed(x[0]->dtype);
    return where(equal(count, x[1]), op2(row_op(call), x[0], count),
                 fills ? op2(OP_SHR, x[0], last) : lit(x[0], 0));
}

// ---- Division ----

// OP_REM, or OP_DIV of integers, toward zero and for any divisor.
static Tensor truncating(Op op, Tensor a, Tensor b) {
    if (is_float(a->dtype)) return op2(op, a, b);
    Tensor zero = equal(b, lit(b, 0));
    Tensor minus_one = is_signed(b->dtype) ? equal(b, lit(b, -1)) : zero;
    Tensor result = op2(op, a, where(op2(OP_OR, zero, minus_one), lit(b, 1), b));
    if (op == OP_DIV) result = where(minus_one, op1(OP_NEG, a), result);
    return node_check(result, logical_not(zero));
}

// Whether rounding down differs from rounding toward zero.
static Tensor rounds_away(Tensor rest, Tensor b) {
    Tensor zero = lit(b, 0);
    return op2(OP_AND, op2(OP_NE, rest, zero), op2(OP_XOR, less(rest, zero), less(b, zero)));
}

FORMULA(truncating_formula) {
    if (row_op(call) == OP_REM || !is_float(x[0]->dtype))
        return truncating(row_op(call), x[0], x[1]);
    return op1(OP_TRUNC, rounded_step(call, divide(x[0], x[1])));
}

FORMULA(floored_remainder) {
    Tensor rest = truncating(OP_REM, x[0], x[1]);
    return where(rounds_away(rest, x[1]), add(rest, x[1]), rest);
}

FORMULA(floored_quotient) {
    Tensor a = x[0], b = x[1], rest = truncating(OP_REM, a, b);
    Tensor borrow = node_cast(rounds_away(rest, b), a->dtype);
    if (!is_float(a->dtype)) return sub(truncating(OP_DIV, a, b), borrow);
    // Python's rule: the quotient goes with the exact remainder, so it may differ from
    // floor(a / b).
    Tensor near = rounded_step(call, divide(rounded_step(call, sub(a, rest)), b));
    near = rounded_step(call, sub(near, borrow));
    Tensor whole = op1(OP_FLOOR, near);
    whole = where(less(lit(a, 0.5), sub(near, whole)), add(whole, lit(a, 1)), whole);
    whole = where(equal(near, lit(a, 0)), op2(OP_COPYSIGN, lit(a, 0), divide(a, b)), whole);
    return where(equal(b, lit(b, 0)), divide(a, b), whole);
}

static Value build_div(Call *call) {
    const char *mode = call->args[2].string;
    if (!is_given(call, 2)) return build_elementwise(call);
    if (!mode || (strcmp(mode, "floor") != 0 && strcmp(mode, "trunc") != 0))
        fail(KF_BAD_INPUT, "'rounding_mode' must be 'floor', 'trunc' or none");
    return graph_call(call->graph, *mode == 'f' ? "floor_divide" : "trunc_divide", 2, call->args);
}

// ---- Powers ----

static Tensor integer_power(Tensor base, Tensor exponent) {
    Tensor one = lit(base, 1), result = one, factor = base;
    for (int bit = 0; bit < dtype_bits(base->dtype) - is_signed(base->dtype); bit++) {
        Tensor set = nonzero(op2(OP_AND, op2(OP_SHR, exponent, lit(base, bit)), one));
        result = where(set, mul(result, factor), result);
        factor = mul(factor, factor);
    }
    Tensor vanishes = op2(OP_AND, less(exponent, lit(base, 0)), op2(OP_NE, op1(OP_ABS, base), one));
    return where(vanishes, lit(base, 0), result);
}

FORMULA(power) {
    double exponent;
    bool literal = literal_arg(call, 1, &exponent);
    if (!is_float(x[0]->dtype)) {
        if (literal && exponent < 0)
            fail(KF_BAD_INPUT, "an integer cannot be raised to a negative integer power");
        return integer_power(x[0], x[1]);
    }
    if (!literal) return op2(OP_POW, x[0], x[1]);
    return power_of_literal(x[0], exponent, result_dtype(call->graph, 2, call->args));
}

static Value build_square(Call *call) {
    return CALL(call->graph, "pow", call->args[0], value_int(call->graph, 2));
}

// ---- Sizes stay expressions, so that shapes can be computed from them ----

static bool on_sizes(const Call *call) {
    return call->args[0].integer && (call->count == 1 || call->args[1].integer) &&
           (call->count < 3 || (call->args[2].integer && expr_is(call->args[2].integer, 1)));
}

static Value build_ring(Call *call) {
    Op op = row_op(call);
    if (op == OP_MUL && call->args[0].kind != VALUE_TENSOR) { // 2 * x is x * 2
        Value number = call->args[0];
        call->args[0] = call->args[1];
        call->args[1] = number;
    }
    if (!on_sizes(call)) return build_elementwise(call);
    ExprPool *pool = &call->graph->pool;
    const Expr *a = call->args[0].integer, *b = call->args[1].integer;
    switch (op) {
    case OP_NEG: return value_size(expr_scale(pool, a, -1));
    case OP_ADD: return value_size(expr_add(pool, a, b));
    case OP_SUB: return value_size(expr_sub(pool, a, b));
    case OP_MUL: return value_size(expr_mul(pool, a, b));
    case OP_MIN: return value_size(expr_min(pool, a, b));
    case OP_MAX: return value_size(expr_max(pool, a, b));
    default: break;
    }
    if (b->hi < 0) return build_elementwise(call);
    // Expressions divide by positive numbers only, and a // b is -a // -b.
    const Expr *one = expr_const(pool, 1), *sign = one;
    if (b->lo < 0) {
        const Expr *positive = expr_min(pool, expr_max(pool, b, expr_const(pool, 0)), one);
        sign = expr_offset(pool, expr_scale(pool, positive, 2), -1);
    }
    const Expr *magnitude = expr_max(pool, b, expr_scale(pool, b, -1));
    graph_require(call->graph, expr_sub(pool, magnitude, one), "a size's divisor must not be 0");
    const Expr *quotient = expr_div(pool, expr_mul(pool, a, sign), magnitude);
    return value_size(op == OP_DIV ? quotient : expr_sub(pool, a, expr_mul(pool, quotient, b)));
}

// ---- Selection, which never computes and so takes every dtype ----

static Value build_where(Call *call) {
    Graph *graph = call->graph;
    Tensor condition = value_node(graph, &call->args[0]);
    Tensor a = value_node(graph, &call->args[1]), b = value_node(graph, &call->args[2]);
    if (condition->dtype != KF_BOOL)
        fail(KF_BAD_INPUT, "the condition must be bool, not %s", dtype_name(condition->dtype));
    kf_dtype dtype = result_dtype(graph, 2, &call->args[1]);
    if (call->args[1].kind != VALUE_TENSOR && call->args[2].kind != VALUE_TENSOR && is_float(dtype))
        dtype = KF_F32;
    return value_tensor(where(condition, node_cast(a, dtype), node_cast(b, dtype)));
}

static Value build_masked_fill(Call *call) {
    Value fill = value_tensor(number_arg(call, 2, tensor_arg(call, 0)->dtype));
    return CALL(call->graph, "where", call->args[1], fill, call->args[0]);
}

#define ONE "input"
#define TWO "input, other"
#define ALPHA "input, other, alpha=1"
#define EW build_elementwise
enum {
    UNARY = OPERANDS(1),
    BINARY = OPERANDS(2),
    TERNARY = OPERANDS(3),
    TEST = EW_PREDICATE,
    BITS = EW_KEEP_BOOL,
    SCALE = OPERANDS(2) | EW_EXACT_SCALE,
};

const Function arithmetic_functions[] = {
    {"add", ALPHA, build_ring, BINARY, OP_ADD, with_alpha},
    {"sub subtract", ALPHA, build_ring, BINARY | EW_NO_BOOL, OP_SUB, with_alpha},
    {"rsub", ALPHA, EW, BINARY | EW_NO_BOOL, 0, reverse_sub},
    {"mul multiply", TWO, build_ring, SCALE, OP_MUL, plain},
    {"div divide true_divide", "input, other, rounding_mode=none", build_div, SCALE | EW_TO_FLOAT,
     OP_DIV, plain},
    {"floor_divide", TWO, build_ring, SCALE | EW_NO_BOOL, OP_DIV, floored_quotient},
    {"trunc_divide", TWO, EW, SCALE | EW_NO_BOOL, OP_DIV, truncating_formula},
    {"remainder", TWO, build_ring, BINARY | EW_NO_BOOL, OP_REM, floored_remainder},
    {"fmod", TWO, EW, BINARY | EW_NO_BOOL, OP_REM, truncating_formula},
    {"pow", "input, exponent", EW, BINARY, 0, power},
    {"neg negative", ONE, build_ring, UNARY | EW_NO_BOOL, OP_NEG, plain},
    {"abs absolute", ONE, EW, UNARY, OP_ABS, plain},
    {"sign sgn", ONE, EW, UNARY, 0, sign},
    {"square", ONE, build_square},
    {"reciprocal", ONE, EW, UNARY | EW_TO_FLOAT, 0, inverse},
    {"rsqrt", ONE, EW, UNARY | EW_TO_FLOAT, 0, inverse_root},
    {"floor", ONE, EW, UNARY, OP_FLOOR, rounding},
    {"ceil", ONE, EW, UNARY, OP_CEIL, rounding},
    {"trunc", ONE, EW, UNARY, OP_TRUNC, rounding},
    {"round", "input, decimals=0", EW, UNARY, OP_ROUND, round_to_decimals},
    {"frac", ONE, EW, UNARY | EW_FLOAT_ONLY, 0, fraction},
    {"minimum", TWO, build_ring, BINARY, OP_MIN, plain},
    {"maximum", TWO, build_ring, BINARY, OP_MAX, plain},
    {"fmin", TWO, EW, BINARY, OP_MIN, ignoring_nan},
    {"fmax", TWO, EW, BINARY, OP_MAX, ignoring_nan},
    {"clamp clip", "input, min=none, max=none", EW, TERNARY | EW_BOUNDS, 0, clamp},
    {"clamp_min", "input, min", EW, BINARY | EW_BOUNDS, OP_MAX, plain},
    {"clamp_max", "input, max", EW, BINARY | EW_BOUNDS, OP_MIN, plain},
    {"lerp", "input, end, weight", EW, TERNARY | EW_FLOAT_ONLY, 0, interpolate},
    {"logaddexp", TWO, EW, BINARY | EW_FLOAT_ONLY, 0, log_add_exp},
    {"hypot", TWO, EW, BINARY | EW_FLOAT_ONLY, 0, hypotenuse},
    {"xlogy", TWO, EW, BINARY | EW_TO_FLOAT, 0, times_log},
    {"logit", "input, eps=none", EW, UNARY | EW_TO_FLOAT, 0, log_odds},
    {"nan_to_num", "input, nan=none, posinf=none, neginf=none", EW, UNARY, 0, replace_special},
    {"addcmul", "input, tensor1, tensor2, value=1", EW, TERNARY, OP_MUL, add_product},
    {"addcdiv", "input, tensor1, tensor2, value=1", EW, TERNARY | EW_FLOAT_ONLY, OP_DIV,
     add_product},
    {"eq", TWO, EW, BINARY | TEST | BITS, OP_EQ, plain},
    {"ne", TWO, EW, BINARY | TEST | BITS, OP_NE, plain},
    {"lt", TWO, EW, BINARY | TEST, OP_LT, plain},
    {"le", TWO, EW, BINARY | TEST, OP_LE, plain},
    {"gt", TWO, EW, BINARY | TEST, OP_LT, swapped},
    {"ge", TWO, EW, BINARY | TEST, OP_LE, swapped},
    {"isnan", ONE, EW, UNARY | TEST, 0, nan_test},
    {"isinf", ONE, EW, UNARY | TEST, OP_EQ, infinity_test},
    {"isposinf", ONE, EW, UNARY | TEST, 1, signed_infinity_test},
    {"isneginf", ONE, EW, UNARY | TEST, -1, signed_infinity_test},
    {"isfinite", ONE, EW, UNARY | TEST, OP_LT, infinity_test},
    {"signbit", ONE, EW, UNARY | TEST, 0, sign_bit},
    {"logical_and", TWO, EW, BINARY | TEST | BITS, OP_AND, logical},
    {"logical_or", TWO, EW, BINARY | TEST | BITS, OP_OR, logical},
    {"logical_xor", TWO, EW, BINARY | TEST | BITS, OP_XOR, logical},
    {"logical_not", ONE, EW, UNARY | TEST | BITS, 0, negation},
    {"bitwise_and", TWO, EW, BINARY | BITS, OP_AND, plain},
    {"bitwise_or", TWO, EW, BINARY | BITS, OP_OR, plain},
    {"bitwise_xor", TWO, EW, BINARY | BITS, OP_XOR, plain},
    {"bitwise_not", ONE, EW, UNARY | BITS, 0, complement},
    {"bitwise_left_shift", TWO, EW, BINARY | EW_NO_BOOL, OP_SHL, shift},
    {"bitwise_right_shift", TWO, EW, BINARY | EW_NO_BOOL, OP_SHR, shift},
    {"where", "condition, input, other", build_where},
    {"masked_fill", "input, mask, value", build_masked_fill},
    {0},
};
