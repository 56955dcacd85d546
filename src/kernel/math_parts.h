// What the families of maths functions share. Each function serves both f32 and f64.
#pragma once

#include "kernel/build.h"

#include <math.h>

typedef struct {
    int count;
    double coefficients[12]; // from the constant term up
} Polynomial;

// A polynomial, or a ratio of two.
typedef struct {
    Polynomial above, below;
} Fit;

// An unevaluated sum, with about twice the precision.
typedef struct {
    Val high, low;
} Pair;

// ---- The format ----

// The index into a pair of tables.
static inline int is_f64(Val x) { return x->type.dtype == KF_F64; }
static inline bool lacks_f64(Val x) { return !is_f64(x) && x->kernel->target->lacks_f64; }
static inline bool has_exp2(Val x) { return !is_f64(x) && x->kernel->target->has_exp2; }
static inline int mantissa_bits(Val x) { return dtype_info[x->type.dtype].mantissa; }
static inline int exponent_bias(Val x) { return is_f64(x) ? 1023 : 127; }
static inline Val real_by_type(Val x, double f32, double f64) {
    return k_real(x, is_f64(x) ? f64 : f32);
}
// Adding this rounds to an integer, and leaves that in the low bits of the sum.
static inline double rounder(Val x) { return ldexp(1.5, mantissa_bits(x)); }

static inline Val word_of(Val x) { return k_bitcast(x, is_f64(x) ? KF_U64 : KF_U32); }
static inline Val real_of(Val word) {
    return k_bitcast(word, dtype_size(word->type.dtype) == 8 ? KF_F64 : KF_F32);
}
static inline Val sign_bit(Val x) { return k_and(word_of(x), word_of(k_real(x, -0.0))); }
static inline Val flip_sign(Val x, Val bit) { return real_of(k_xor(word_of(x), bit)); }
static inline Val fraction_mask(Val x) {
    return k_whole(word_of(x), ((int64_t)1 << mantissa_bits(x)) - 1);
}

// ---- Arithmetic ----

static inline Val negated(Val x) { return k_op1(OP_NEG, x); }
static inline Val magnitude(Val x) { return k_op1(OP_ABS, x); }
static inline Val plus(Val x, double value) { return k_add(x, k_real(x, value)); }
static inline Val times(Val x, double value) { return k_mul(x, k_real(x, value)); }
static inline Val subtracted_from(double value, Val x) { return k_sub(k_real(x, value), x); }
static inline Val is_below(Val x, double value) { return k_lt(x, k_real(x, value)); }
static inline Val is_above(Val x, double value) { return k_lt(k_real(x, value), x); }
static inline Val is_exactly(Val x, double value) { return k_eq(x, k_real(x, value)); }
// NaN passes through.
static inline Val clamped(Val x, Val low, Val high) {
    if (!k_has_extremes(x)) return k_lesser(high, k_greater(low, x));
    return k_primitive(OP_MIN, KF_F32, k_primitive(OP_MAX, KF_F32, x, low, NULL), high, NULL);
}
// The greater of two floats of which one is positive, and neither NaN.
Val greater_by_bits(Val a, Val b);

// a * b + c, fused where that is fast. k_fma is for where it has to be.
Val mad(Val a, Val b, Val c);
Pair exact_sum(Val a, Val b);
Pair exact_product(Val a, Val b);
Pair pair_sum(Pair a, Pair b);
Pair pair_product(Pair a, Pair b);
// x^2 for a series that starts with 1: never subnormal, which is slow on some CPUs.
Val series_square(Val x);
Val polynomial_at(const Polynomial *polynomial, Val x);
Val fit_at(const Fit fit[2], Val x);
// x + x z fit(z), where z is x^2. It loses the sign of a zero.
Val odd_series(const Fit fit[2], Val x, Val z);

// ---- Pieces of one family that another builds on ----

// x = n ln 2 + rest.
typedef struct {
    Val rest, power;
} Reduced;

// `power` is 2^(n + shift). `pieces` of ln 2 are used: one is enough while n is small.
Reduced reduce_by_ln2(Val x, int shift, int pieces);
// `power` is the floor for scale_to_floor.
Reduced reduce_to_floor(Val x);
// p 2^n for p > 0, where `floor` has the bits of 2^(1 - bias - n), the p that would give the least
// normal result. The result may be subnormal, but must not overflow.
Val scale_to_floor(Val p, Val floor);
// The same for a result up to twice the largest float, and for a p that is NaN.
Val scale_or_overflow(Val p, Val floor);
// Here e^x has rounded to zero, or to infinity.
static inline Val exp_underflow(Val x) { return real_by_type(x, -104, -746); }
static inline Val exp_overflow(Val x) { return real_by_type(x, 89, 710); }
// (e^x - 1) / x, for what reduce_by_ln2 leaves.
Val expm1_ratio(Val rest);

// x = 2^exponent (1 + fraction), with 1 + fraction between sqrt(1/2) and sqrt(2).
typedef struct {
    Val exponent, fraction;
} Split;

// For finite x > 0.
Split split_exponent(Val x);

// ---- The functions ----

Val math_exp(Val x), math_exp2(Val x), math_expm1(Val x), math_softplus(Val x);
Val math_sigmoid_divisor(Val x);
Val math_sinh(Val x), math_cosh(Val x), math_tanh(Val x), math_erf(Val x), math_erfc(Val x);
Val math_log(Val x), math_log2(Val x), math_log10(Val x), math_log1p(Val x);
Val math_asinh(Val x), math_acosh(Val x), math_atanh(Val x);
Val math_sin(Val x), math_cos(Val x), math_tan(Val x);
Val math_asin(Val x), math_acos(Val x), math_atan(Val x), math_atan2(Val y, Val x);
Val math_pow(Val x, Val y), math_rem(Val x, Val y);
