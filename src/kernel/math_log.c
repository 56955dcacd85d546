// Logarithms and inverse hyperbolic functions.
#include "kernel/math_fits.h"

// For a normal x, which stands for x / 2^excess.
static Split split_normal(Val x, Val excess) {
    Val least = word_of(k_real(x, M_SQRT1_2)), unit = k_real(x, ldexp(1, mantissa_bits(x)));
    Val word = k_add(word_of(x), k_sub(word_of(k_real(x, 1)), least));
    Val biased = real_of(k_or(k_shr(word, mantissa_bits(x)), word_of(unit)));
    return (Split){k_sub(biased, k_add(excess, plus(unit, exponent_bias(x)))),
                   plus(real_of(k_add(k_and(word, fraction_mask(x)), least)), -1)};
}

Split split_exponent(Val x) {
    Val subnormal = is_below(x, ldexp(1, 1 - exponent_bias(x)));
    return split_normal(k_select(subnormal, times(x, ldexp(1, mantissa_bits(x))), x),
                        k_select(subnormal, k_real(x, mantissa_bits(x)), k_real(x, 0)));
}

// log(1 + f) = 2 atanh(s) with s = f / (2 + f). As 2 s = f - s f, the leading term is exact.
static Val log_near_one(Val f) {
    Val s = k_div(f, plus(f, 2)), z = k_mul(s, s);
    return mad(s, mad(z, fit_at(log_fit, z), negated(f)), f);
}

// `result` where x is positive and finite, and elsewhere the logarithm of x.
static Val with_log_edges(Val x, Val result) {
    Val edge = k_select(is_exactly(x, 0), k_real(x, -INFINITY), k_real(x, NAN));
    return k_select(is_above(x, 0), k_select(is_below(x, INFINITY), result, x), edge);
}

Val math_log(Val x) {
    Split split = split_exponent(x);
    return with_log_edges(x, mad(split.exponent, k_real(x, M_LN2), log_near_one(split.fraction)));
}

Val math_log2(Val x) {
    Split split = split_exponent(x);
    return with_log_edges(x, mad(log_near_one(split.fraction), k_real(x, M_LOG2E), split.exponent));
}

// log10(2) is in two pieces, so that powers of ten give whole numbers.
Val math_log10(Val x) {
    Split split = split_exponent(x);
    Val small = mad(log_near_one(split.fraction), k_real(x, M_LOG10E),
                    times(split.exponent, 4.605038981195213739e-6));
    return with_log_edges(x, mad(split.exponent, k_real(x, 1233.0 / 4096), small));
}

// log(1 + x) - excess ln 2. What rounding takes from 1 + x comes back through the derivative.
static Val shifted_log1p(Val x, Val excess) {
    Val sum = plus(x, 1), lost = k_div(k_sub(x, plus(sum, -1)), sum);
    Split split = split_normal(sum, excess);
    Val small = k_add(log_near_one(split.fraction), lost);
    return with_log_edges(sum, mad(split.exponent, k_real(x, M_LN2), small));
}

Val math_log1p(Val x) { return k_select(is_exactly(x, 0), x, shifted_log1p(x, k_real(x, 0))); }

// log(1 + usual), or log(2 x) where x is so large that its square may overflow.
static Val log1p_or_doubled(Val usual, Val x) {
    Val large = is_above(x, 0x1p60);
    return shifted_log1p(k_select(large, x, usual), k_select(large, k_real(x, -1), k_real(x, 0)));
}

Val math_asinh(Val x) {
    Val size = magnitude(x), root = k_op1(OP_SQRT, mad(size, size, k_real(x, 1)));
    Val usual = mad(size, k_div(size, plus(root, 1)), size);
    return flip_sign(log1p_or_doubled(usual, size), sign_bit(x));
}

Val math_acosh(Val x) {
    Val t = plus(x, -1), usual = k_add(t, k_op1(OP_SQRT, mad(t, t, k_add(t, t))));
    return k_select(is_below(x, 1), k_real(x, NAN), log1p_or_doubled(usual, x));
}

// The argument 2 x / (1 - x) is written so that its leading term is exact.
Val math_atanh(Val x) {
    Val size = magnitude(x), twice = k_add(size, size);
    Val ratio = mad(twice, k_div(size, subtracted_from(1, size)), twice);
    Val result = flip_sign(times(shifted_log1p(ratio, k_real(x, 0)), 0.5), sign_bit(x));
    return k_select(is_above(size, 1), k_real(x, NAN), result);
}
