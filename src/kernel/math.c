// The table of maths functions, and the arithmetic that they share.
#include "kernel/math.h"

#include "kernel/math_parts.h"

static const struct {
    Val (*unary)(Val);
    Val (*binary)(Val, Val);
} functions[OP_COUNT] = {
    [OP_EXP] = {math_exp},           [OP_EXP2] = {math_exp2},
    [OP_EXPM1] = {math_expm1},       [OP_SOFTPLUS] = {math_softplus},
    [OP_SINH] = {math_sinh},         [OP_COSH] = {math_cosh},
    [OP_TANH] = {math_tanh},         [OP_ERF] = {math_erf},
    [OP_ERFC] = {math_erfc},         [OP_LOG] = {math_log},
    [OP_LOG2] = {math_log2},         [OP_LOG10] = {math_log10},
    [OP_LOG1P] = {math_log1p},       [OP_ASINH] = {math_asinh},
    [OP_ACOSH] = {math_acosh},       [OP_ATANH] = {math_atanh},
    [OP_SIN] = {math_sin},           [OP_COS] = {math_cos},
    [OP_TAN] = {math_tan},           [OP_ASIN] = {math_asin},
    [OP_ACOS] = {math_acos},         [OP_ATAN] = {math_atan},
    [OP_ATAN2] = {NULL, math_atan2}, [OP_POW] = {NULL, math_pow},
    [OP_REM] = {NULL, math_rem},     [OP_SIGMOID_DIVISOR] = {math_sigmoid_divisor},
};

Val math_expand(Op op, Val a, Val b) {
    if (!functions[op].unary && !functions[op].binary) return NULL;
    // The f32 series leave no room for the roundings that fused multiply-adds save.
    if (!is_f64(a) && !a->kernel->target->has_fma)
        return k_convert(math_expand(op, k_convert(a, KF_F64), b ? k_convert(b, KF_F64) : NULL),
                         KF_F32);
    return functions[op].unary ? functions[op].unary(a) : functions[op].binary(a, b);
}

// An integer maximum leaves the multipliers free, but AVX2 has none for 64 bits.
Val greater_by_bits(Val a, Val b) {
    if (is_f64(a)) return k_greater(a, b);
    return real_of(k_greater(k_bitcast(a, KF_I32), k_bitcast(b, KF_I32)));
}

Val mad(Val a, Val b, Val c) {
    return a->kernel->target->has_fma ? k_fma(a, b, c) : k_add(k_mul(a, b), c);
}

Pair exact_sum(Val a, Val b) {
    Val sum = k_add(a, b), from_b = k_sub(sum, a);
    return (Pair){sum, k_add(k_sub(a, k_sub(sum, from_b)), k_sub(b, from_b))};
}

Pair exact_product(Val a, Val b) {
    Val product = k_mul(a, b);
    return (Pair){product, k_fma(a, b, negated(product))};
}

Pair pair_sum(Pair a, Pair b) {
    Pair sum = exact_sum(a.high, b.high);
    return (Pair){sum.high, k_add(sum.low, k_add(a.low, b.low))};
}

Pair pair_product(Pair a, Pair b) {
    Pair product = exact_product(a.high, b.high);
    return (Pair){product.high, mad(a.high, b.low, mad(a.low, b.high, product.low))};
}

Val series_square(Val x) { return mad(x, x, k_real(x, 0x1p-80)); }

Val polynomial_at(const Polynomial *polynomial, Val x) {
    const double *c = polynomial->coefficients;
    int i = polynomial->count - 1;
    Val sum = c[i] == 1 ? plus(x, c[i - 1]) : mad(x, k_real(x, c[i]), k_real(x, c[i - 1]));
    for (i -= 2; i >= 0; i--) sum = mad(sum, x, k_real(x, c[i]));
    return sum;
}

Val fit_at(const Fit fit[2], Val x) {
    fit += is_f64(x);
    Val above = polynomial_at(&fit->above, x);
    return fit->below.count ? k_div(above, polynomial_at(&fit->below, x)) : above;
}

Val odd_series(const Fit fit[2], Val x, Val z) { return mad(k_mul(fit_at(fit, z), z), x, x); }
