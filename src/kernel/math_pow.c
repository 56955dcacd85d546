// Powers. The exponent magnifies the logarithm's error, so f32 works in f64, and f64 in pairs.
// So does f32 where the target has no f64.
// Each is within half a unit before their last rounding, so exact results come out exact.
#include "kernel/math_fits.h"

// The logarithm of a zero, an infinity or NaN, and `usual` for other sizes.
static Val or_log_of_edge(Val size, Val usual) {
    return k_select(is_exactly(size, 0), k_real(size, -INFINITY),
                    k_select(is_below(size, INFINITY), usual, size));
}

static Val power_f32(Val size, Val y) {
    Split split = split_exponent(size);
    Val f = k_convert(split.fraction, KF_F64), one = k_real(f, 1);
    Val s = k_div(f, plus(f, 2)), z = k_mul(s, s);
    Val series = mad(mad(polynomial_at(&pow_log_fit[0].above, z), z, k_real(f, 1.0 / 3)), z, one);
    Val exponent = k_convert(or_log_of_edge(size, split.exponent), KF_F64);
    Val logarithm = mad(k_add(s, s), series, times(exponent, M_LN2));
    Val product = k_mul(logarithm, k_convert(y, KF_F64));
    Reduced reduced = reduce_by_ln2(clamped(product, k_real(f, -110), k_real(f, 110)), 0, 1);
    Val r = reduced.rest, p = mad(mad(polynomial_at(&expm1_fit[0].above, r), r, one), r, one);
    return k_convert(k_mul(p, reduced.power), KF_F32);
}

// n ln 2 + 2 s + s^3 (2 / 3 + 2 z fit(z)), where s = f / (2 + f) and z = s^2.
static Pair precise_log(Val x) {
    Split split = split_exponent(x);
    Val f = split.fraction, divisor = plus(f, 2), divisor_low = k_sub(f, plus(divisor, -2));
    Pair s = {k_div(f, divisor)};
    Val residue = mad(negated(s.high), divisor_low, k_fma(negated(s.high), divisor, f));
    s.low = k_div(residue, divisor);
    Pair z = pair_product(s, s);
    Pair factor = exact_sum(k_real(x, 1.0 / 3), k_mul(z.high, fit_at(pow_log_fit, z.high)));
    factor.low =
        k_add(factor.low, real_by_type(x, -0x1p-25 / 3, 0x1p-54 / 3)); // what a third lacks
    const double *ln2 = ln2_pieces[is_f64(x)];
    Pair half = pair_sum(s, pair_product(pair_product(z, s), factor));
    Pair whole = {times(split.exponent, ln2[0]), times(split.exponent, ln2[1])};
    Pair sum = pair_sum(whole, (Pair){times(half.high, 2), times(half.low, 2)});
    return exact_sum(sum.high, sum.low);
}

static Val power_in_pairs(Val size, Val y) {
    const double *ln2 = ln2_pieces[is_f64(y)];
    Pair logarithm = precise_log(size);
    Pair product = exact_product(or_log_of_edge(size, logarithm.high), y);
    Val anchor = k_real(y, rounder(y)), t = product.high;
    Val n = k_sub(mad(t, k_real(y, M_LOG2E), anchor), anchor);
    Val low = mad(n, k_real(y, -ln2[1]), mad(logarithm.low, y, product.low));
    Pair r = exact_sum(mad(n, k_real(y, -ln2[0]), t), low);
    Pair head = exact_sum(k_real(y, 1), r.high);
    Val tail =
        mad(k_mul(r.high, r.high), fit_at(expm1_fit, r.high), mad(r.low, head.high, head.low));
    Val floor = real_of(k_shl(word_of(k_sub(plus(anchor, 1), n)), mantissa_bits(y)));
    Val result = scale_or_overflow(k_add(head.high, tail), floor);
    return k_select(k_lt(t, exp_underflow(t)), k_real(y, 0),
                    k_select(k_lt(exp_overflow(t), t), k_real(y, INFINITY), result));
}

static Val is_whole(Val x) { return k_eq(k_op1(OP_TRUNC, x), x); }

Val math_pow(Val x, Val y) {
    Val size = magnitude(x),
        result = is_f64(x) || lacks_f64(x) ? power_in_pairs(size, y) : power_f32(size, y);
    Val one = k_or(k_or(is_exactly(y, 0), is_exactly(x, 1)), k_and(is_exactly(x, -1), is_whole(y)));
    result = k_select(one, k_real(x, 1), result);
    Val negative = k_and(is_below(x, 0), is_above(x, -INFINITY));
    Val of_whole = k_select(is_whole(times(y, 0.5)), result, flip_sign(result, sign_bit(x)));
    return k_select(is_whole(y), of_whole, k_select(negative, k_real(x, NAN), result));
}
