// Exponentials, hyperbolic functions and softplus.
//
// A float instruction that meets a subnormal takes over a hundred cycles on Intel CPUs, so exp,
// expm1, tanh and softplus let none do so for a normal input.
#include "kernel/math.h"
#include "kernel/math_fits.h"

// The low bits of a sum with rounder(), moved into the exponent field.
static Val as_exponent(Val sum) { return real_of(k_shl(word_of(sum), mantissa_bits(sum))); }

static Val less_ln2_times(Val x, Val n, int pieces) {
    if (pieces == 1) return mad(n, k_real(x, -M_LN2), x);
    for (int i = 0; i < 2; i++) x = mad(n, k_real(x, -ln2_pieces[is_f64(x)][i]), x);
    return x;
}

Reduced reduce_by_ln2(Val x, int shift, int pieces) {
    Val anchor = k_real(x, rounder(x) + exponent_bias(x) + shift);
    Val sum = mad(x, k_real(x, M_LOG2E), anchor);
    return (Reduced){less_ln2_times(x, k_sub(sum, anchor), pieces), as_exponent(sum)};
}

// The floor's exponent field is 1 - n. Where that is negative, so is the floor.
Reduced reduce_to_floor(Val x) {
    Val anchor = k_real(x, rounder(x) + 1), sum = mad(x, k_real(x, -M_LOG2E), anchor);
    return (Reduced){less_ln2_times(x, k_sub(anchor, sum), 2), as_exponent(sum)};
}

// Below the floor, p + floor rounds p as a subnormal and holds it in its fraction. Above, p + p
// raises the exponent by one. Either way, taking the floor's bits off leaves the result's.
Val scale_to_floor(Val p, Val floor) {
    return real_of(k_sub(word_of(k_add(p, greater_by_bits(p, floor))), word_of(floor)));
}

// 1 + x fit(x)
static Val one_plus(const Fit fit[2], Val x) { return mad(fit_at(fit, x), x, k_real(x, 1)); }

Val expm1_ratio(Val rest) { return one_plus(expm1_fit, rest); }

// Past the largest float, scaling leaves the bits of a NaN, which the minimum turns to infinity.
Val scale_or_overflow(Val p, Val floor) {
    return k_lesser(scale_to_floor(p, floor), plus(p, INFINITY));
}

// 2^n from bits, times the instruction's 2^rest. Past the normal range n stops, and the rest grows.
static Val exp_by_instruction(Val x) {
    Val anchor = k_real(x, rounder(x) + exponent_bias(x));
    Val sum = clamped(k_fma(x, k_real(x, M_LOG2E), anchor), plus(anchor, -126), plus(anchor, 127));
    Val rest = k_fma(x, k_real(x, M_LOG2E), k_sub(anchor, sum));
    rest = k_fma(x, k_real(x, M_LOG2E - (float)M_LOG2E), rest);
    return k_mul(k_primitive(OP_EXP2, KF_F32, rest, NULL, NULL), as_exponent(sum));
}

Val math_exp(Val x) {
    if (has_exp2(x)) return exp_by_instruction(x);
    Reduced reduced = reduce_to_floor(clamped(x, exp_underflow(x), exp_overflow(x)));
    return scale_or_overflow(one_plus(exp_fit, reduced.rest), reduced.power);
}

// The result is at least x, so taking the greater only matters for NaN.
Val math_exp_nonpositive(Val x) {
    if (!x->kernel->target->has_fma || has_exp2(x)) return k_op1(OP_EXP, x);
    Val bounded = k_greater(exp_underflow(x), x);
    Reduced reduced = reduce_to_floor(bounded);
    return k_greater(scale_to_floor(one_plus(exp_fit, reduced.rest), reduced.power), bounded);
}

// At the bound, the power's exponent field is 0.
Val math_exp_flushed(Val x) {
    Reduced reduced = reduce_by_ln2(k_greater(k_real(x, -exponent_bias(x) * M_LN2), x), 0, 2);
    return k_mul(one_plus(exp_fit, reduced.rest), reduced.power);
}

// 1 + e^-x. The 1 hides all that would be subnormal, and half of 2^n cannot overflow. The signs and
// the factor 2 go into the constants.
Val math_sigmoid_divisor(Val x) {
    if (has_exp2(x)) return plus(exp_by_instruction(negated(x)), 1);
    Val rest = clamped(x, negated(exp_overflow(x)), k_real(x, 40));
    Val anchor = k_real(x, rounder(x) + exponent_bias(x) - 1),
        sum = mad(rest, k_real(x, -M_LOG2E), anchor);
    for (int i = 0; i < 2; i++)
        rest = mad(k_sub(sum, anchor), k_real(x, ln2_pieces[is_f64(x)][i]), rest);
    Polynomial doubled = exp_fit[is_f64(x)].above;
    for (int i = 0; i < doubled.count; i++) doubled.coefficients[i] *= i % 2 ? 2 : -2;
    return mad(mad(polynomial_at(&doubled, rest), rest, k_real(x, 2)), as_exponent(sum),
               k_real(x, 1));
}

Val math_exp2(Val x) {
    Val bounded = clamped(x, real_by_type(x, -151, -1076), k_real(x, exponent_bias(x) + 1));
    Val anchor = k_real(x, rounder(x) + 1), sum = k_sub(anchor, bounded);
    return scale_or_overflow(one_plus(exp2_fit, k_sub(bounded, k_sub(anchor, sum))),
                             as_exponent(sum));
}

// x - value, but -0 where they are equal, so that adding it keeps the sign of a zero.
static Val minus(Val x, double value) { return negated(subtracted_from(value, x)); }

// 2^n (e^rest - 1) + (2^n - 1), from half of 2^n, which itself may overflow.
Val math_expm1(Val x) {
    Val bounded = clamped(x, real_by_type(x, -20, -40), exp_overflow(x));
    Reduced reduced = reduce_by_ln2(bounded, -1, 2);
    Val rest = reduced.rest, half = reduced.power;
    Val part = k_mul(k_mul(k_add(rest, rest), expm1_ratio(rest)), half), base = minus(half, 0.5);
    return x->kernel->target->has_fma ? k_fma(base, k_real(x, 2), part)
                                      : k_add(k_add(part, base), base);
}

// The addition formula, with x = n ln(2) / 2 + rest and tanh(n ln(2) / 2) = (2^n - 1) / (2^n + 1).
// Once 2^n absorbs the 1, the quotient is exactly 1.
Val math_tanh(Val x) {
    Val bounded = clamped(x, real_by_type(x, -10, -20), real_by_type(x, 10, 20));
    Val anchor = k_real(x, rounder(x) + exponent_bias(x));
    Val sum = mad(bounded, k_real(x, 2 * M_LOG2E), anchor), power = as_exponent(sum);
    Val rest = mad(k_sub(sum, anchor), k_real(x, -M_LN2 / 2), bounded);
    Val t = k_mul(rest, one_plus(tanh_fit, series_square(rest)));
    Val below = minus(power, 1), above = plus(power, 1);
    return k_div(mad(above, t, below), mad(below, t, above));
}

// e^size / 2, which is finite a little longer than e^size.
static Val half_exp(Val size) {
    Reduced reduced = reduce_by_ln2(k_lesser(real_by_type(size, 89.5, 710.6), size), -2, 2);
    Val p = mad(expm1_ratio(reduced.rest), reduced.rest, k_real(size, 1));
    return k_mul(k_add(p, p), reduced.power);
}

// Where it no longer counts, it is kept from becoming subnormal.
static Val half_exp_of_negated(Val half) {
    return k_div(k_real(half, 0.25), k_lesser(half, k_real(half, 0x1p60)));
}

Val math_cosh(Val x) {
    Val half = half_exp(magnitude(x));
    return k_add(half, half_exp_of_negated(half));
}

Val math_sinh(Val x) {
    Val size = magnitude(x), half = half_exp(size);
    Val large = k_sub(half, half_exp_of_negated(half));
    Val small = odd_series(sinh_fit, size, series_square(size));
    return flip_sign(k_select(is_below(size, 1), small, large), sign_bit(x));
}

// The polynomial times 2^scale, for an argument that is 2^shift times too large.
static Polynomial rescaled(Polynomial polynomial, int shift, int scale) {
    for (int i = 0; i < polynomial.count; i++)
        polynomial.coefficients[i] = ldexp(polynomial.coefficients[i], scale - i * shift);
    return polynomial;
}

// Of two negative floats, as greater_by_bits does it. NaN loses.
static Val nearer_zero(Val a, Val b) {
    return is_f64(a) ? k_greater(a, b) : real_of(k_lesser(word_of(a), word_of(b)));
}

// max(x, 0) + log(1 + e) with e = e^-|x|, all times 2^shift so that e stays normal. Where that
// overflows or is NaN, x itself is the result.
Val math_softplus(Val x) {
    int shift = mantissa_bits(x) + 4;
    Val low = real_of(k_or(word_of(x), word_of(k_real(x, -0.0))));
    Reduced reduced =
        reduce_by_ln2(nearer_zero(low, exp_underflow(x)), shift - exponent_bias(x), 2);
    Val e = real_of(k_add(word_of(one_plus(exp_fit, reduced.rest)), word_of(reduced.power)));
    const Fit *fit = &softplus_fit[is_f64(x)];
    int scale = shift * (fit->below.count - 1);
    Polynomial above = rescaled(fit->above, shift, scale - shift);
    Polynomial below = rescaled(fit->below, shift, scale);
    Val ratio = mad(k_div(polynomial_at(&above, e), polynomial_at(&below, e)), e, k_real(x, 1));
    Val sum = mad(e, ratio, times(greater_by_bits(x, k_real(x, 0)), ldexp(1, shift)));
    return k_greater(scale_to_floor(sum, k_real(x, ldexp(1, shift + 1 - exponent_bias(x)))), x);
}
