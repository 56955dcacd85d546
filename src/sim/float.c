// Floating-point arithmetic. f32 and f64 use the host's, in the instruction's rounding mode.
// Approximate instructions give the host library's result, which is within their documented error.
#include "sim/lanewise.h"
#include "sim/real.h"

// Rounded to odd, so that a second rounding to a narrow type is as good as one. The product is
// exact.
static double narrow_fma(double a, double b, double c) {
    double product = a * b, sum = product + c;
    double part = sum - product, error = (product - (sum - part)) + (c - part);
    if (!isfinite(sum) || error == 0 || f64_bits(sum) & 1) return sum;
    return nextafter(sum, copysign(INFINITY, error));
}

// One operation as it is written for f32 and for the rest, on x, y and z. A double holds a sum,
// product or quotient of narrower numbers closely enough to round it again.
#define ARITHMETIC(name, single, other)                                                            \
    SCALAR(name) {                                                                                 \
        a = real_input(f, f.type, a), b = real_input(f, f.type, b), c = real_input(f, f.type, c);  \
        if (f.type == T_F32) {                                                                     \
            UNUSED float x = as_f32(a), y = as_f32(b), z = as_f32(c);                              \
            return real_result(f, f32_bits(single));                                               \
        }                                                                                          \
        UNUSED double x = to_real(f.type, a), y = to_real(f.type, b), z = to_real(f.type, c);      \
        return real_result(f, from_real(f.type, other, ROUND_NEAREST, false));                     \
    }

ARITHMETIC(add, x + y, x + y)
ARITHMETIC(sub, x - y, x - y)
ARITHMETIC(mul, (x * y), (x * y))
ARITHMETIC(fused, fmaf(x, y, z), f.type == T_F64 ? fma(x, y, z) : narrow_fma(x, y, z))
ARITHMETIC(divide, x / y, x / y)
ARITHMETIC(reciprocal, 1 / x, 1 / x)
ARITHMETIC(root, sqrtf(x), sqrt(x))
ARITHMETIC(rsqrt, (float)(1 / sqrt((double)x)), 1 / sqrt(x))
ARITHMETIC(sine, sinf(x), sin(x))
ARITHMETIC(cosine, cosf(x), cos(x))
ARITHMETIC(lg2, log2f(x), log2(x))
ARITHMETIC(ex2, exp2f(x), exp2(x))
ARITHMETIC(tangent, tanhf(x), tanh(x))
// The hardware multiplies by a reciprocal, which is zero past 2^126.
ARITHMETIC(divide_fast, fabsf(y) > 0x1p126F ? x * copysignf(0, y) : x / y, x / y)

// With .approx.ftz on f64 only the upper words of the operand and the result count.
INLINE uint64_t upper_word(uint64_t bits) {
    return isnan(as_f64(bits)) ? (uint64_t)F32_NAN << 32 : bits >> 32 << 32;
}

SCALAR(coarse_reciprocal) { return upper_word(reciprocal(f, upper_word(a), 0, 0, 0)); }
SCALAR(coarse_rsqrt) { return upper_word(rsqrt(f, flushed(T_F64, upper_word(a)), 0, 0, 0)); }

SCALAR(negate) { return real_input(f, f.type, a) ^ sign_bit(f.type); }
SCALAR(absolute) { return real_input(f, f.type, a) & (sign_bit(f.type) - 1); }
SCALAR(with_sign) { return (a & sign_bit(f.type)) | (b & (sign_bit(f.type) - 1)); }

// Compares bits, as integers that rise with the number, so that -0 is less than +0.
#define DEFINE_PICK(name, Unsigned, Signed)                                                        \
    INLINE Unsigned name(Form f, Unsigned a, Unsigned b, bool larger) {                            \
        Unsigned sign = (Unsigned)sign_bit(f.type), nan = sign - 1, flip = (a ^ b) & sign;         \
        Signed infinity = (Signed)(nan >> fraction_bits(f.type) << fraction_bits(f.type));         \
        Signed x = (Signed)(a & nan), y = (Signed)(b & nan);                                       \
        Unsigned a_is_nan = -(Unsigned)(x > infinity), b_is_nan = -(Unsigned)(y > infinity);       \
        if (f.flags & ABSOLUTE) a &= nan, b &= nan;                                                \
        x ^= -(Signed)((a & sign) != 0), y ^= -(Signed)((b & sign) != 0);                          \
        Unsigned take_a = (-(Unsigned)(larger ? x > y : x < y) | b_is_nan) & ~a_is_nan;            \
        Unsigned result = (a & take_a) | (b & ~take_a);                                            \
        if (f.flags & XORSIGN) result = (result & nan) | flip;                                     \
        Unsigned is_nan = f.flags & KEEP_NAN ? a_is_nan | b_is_nan : a_is_nan & b_is_nan;          \
        return (nan & is_nan) | (result & ~is_nan);                                                \
    }

DEFINE_PICK(pick_32, uint32_t, int32_t)
DEFINE_PICK(pick_64, uint64_t, int64_t)

INLINE uint64_t pick(Form f, uint64_t a, uint64_t b, bool larger) {
    a = real_input(f, f.type, a), b = real_input(f, f.type, b);
    return f.type == T_F64 ? pick_64(f, a, b, larger)
                           : pick_32(f, (uint32_t)a, (uint32_t)b, larger);
}

SCALAR(minimum) { return pick(f, a, b, false); }
SCALAR(maximum) { return pick(f, a, b, true); }
SCALAR(minimum_3) { return pick(f, pick(f, a, b, false), c, false); }
SCALAR(maximum_3) { return pick(f, pick(f, a, b, true), c, true); }

static void decode_pick(Decoder *decoder) {
    ptx_lanewise(decoder);
    if (!ptx_peek(decoder) || decoder->inst->form.type != T_F32) return;
    if (decoder->parser->generation < 100)
        ptx_malformed(decoder, "needs sm_100 or later for a third operand");
    ptx_src(decoder, ptx_next(decoder), T_F32, false);
    ptx_use_scalar(decoder, decoder->row->scalar == minimum ? minimum_3 : maximum_3, FLOW_ALL);
}

SCALAR(testp) {
    int class = f.type == T_F32 ? fpclassify(as_f32(a)) : fpclassify(as_f64(a));
    bool answers[] = {class != FP_NAN && class != FP_INFINITE,
                      class == FP_INFINITE,
                      class != FP_NAN,
                      class == FP_NAN,
                      class == FP_NORMAL || class == FP_ZERO,
                      class == FP_SUBNORMAL};
    return all_if(answers[f.op]);
}

static void decode_testp(Decoder *decoder) {
    decoder->inst->form.op =
        (uint8_t)ptx_require(decoder, "finite infinite number notanumber normal subnormal");
    ptx_lanewise(decoder);
}

Scalar *const sim_float_add = add, *const sim_float_min = minimum, *const sim_float_max = maximum;

#define ANY (REAL_TYPES | HALF_TYPES)
#define PLAIN SIM_CLASS_F32, ptx_lanewise // which files it under its own type
#define SPECIAL SIM_CLASS_SPECIAL, ptx_lanewise
enum { USUAL = ROUNDS | FTZ | SAT, PICKING = FTZ | KEEP_NAN | XORSIGN | ABSOLUTE };

const Row ptx_float_rows[] = {{"add", ANY | TYPE(F32X2), PLAIN, add, "ttt", USUAL},
                              {"sub", ANY | TYPE(F32X2), PLAIN, sub, "ttt", USUAL},
                              {"mul", ANY | TYPE(F32X2), PLAIN, mul, "ttt", USUAL},
                              {"fma", ANY | TYPE(F32X2), PLAIN, fused, "tttt", USUAL | RELU},
                              {"mad", REAL_TYPES, PLAIN, fused, "tttt", USUAL},
                              {"neg", ANY, PLAIN, negate, "tt", FTZ},
                              {"abs", ANY, PLAIN, absolute, "tt", FTZ},
                              {"copysign", REAL_TYPES, PLAIN, with_sign, "ttt", 0, FLOW_BITS},
                              {"min", ANY, SIM_CLASS_F32, decode_pick, minimum, "ttt", PICKING},
                              {"max", ANY, SIM_CLASS_F32, decode_pick, maximum, "ttt", PICKING},
                              {"testp", REAL_TYPES, SIM_CLASS_F32, decode_testp, testp, "pt"},
                              {"div.approx", TYPE(F32), SPECIAL, divide_fast, "ttt", FTZ},
                              {"div.full", TYPE(F32), SPECIAL, divide, "ttt", FTZ},
                              {"div", REAL_TYPES, SPECIAL, divide, "ttt", ROUNDS | FTZ},
                              {"rcp.approx", TYPE(F32), SPECIAL, reciprocal, "tt", FTZ},
                              {"rcp.approx", TYPE(F64), SPECIAL, coarse_reciprocal, "tt", FTZ},
                              {"rcp", REAL_TYPES, SPECIAL, reciprocal, "tt", ROUNDS | FTZ},
                              {"sqrt.approx", TYPE(F32), SPECIAL, root, "tt", FTZ},
                              {"sqrt", REAL_TYPES, SPECIAL, root, "tt", ROUNDS | FTZ},
                              {"rsqrt.approx", TYPE(F32), SPECIAL, rsqrt, "tt", FTZ},
                              {"rsqrt.approx.ftz", TYPE(F64), SPECIAL, coarse_rsqrt, "tt"},
                              {"rsqrt.approx", TYPE(F64), SPECIAL, rsqrt, "tt"},
                              {"sin.approx", TYPE(F32), SPECIAL, sine, "tt", FTZ},
                              {"cos.approx", TYPE(F32), SPECIAL, cosine, "tt", FTZ},
                              {"lg2.approx", TYPE(F32), SPECIAL, lg2, "tt", FTZ},
                              {"ex2.approx", TYPE(F32) | HALF_TYPES, SPECIAL, ex2, "tt", FTZ},
                              {"tanh.approx", TYPE(F32) | HALF_TYPES, SPECIAL, tangent, "tt"},
                              {0}};

#define FAST_F32(X, op) X(op##_f32, op, 0, T_F32) X(op##_ftz, op, 0, T_F32, .flags = FTZ)
#define FAST_FORMS(X)                                                                              \
    FAST_F32(X, add)                                                                               \
    FAST_F32(X, sub)                                                                               \
    FAST_F32(X, mul)                                                                               \
    FAST_F32(X, fused)                                                                             \
    FAST_F32(X, divide)                                                                            \
    FAST_F32(X, reciprocal)                                                                        \
    FAST_F32(X, negate)                                                                            \
    FAST_F32(X, absolute)                                                                          \
    FAST_F32(X, minimum)                                                                           \
    FAST_F32(X, maximum)                                                                           \
    FAST_F32(X, ex2)                                                                               \
    X(min_nan, minimum, 0, T_F32, .flags = KEEP_NAN)                                               \
    X(max_nan, maximum, 0, T_F32, .flags = KEEP_NAN)                                               \
    X(sub_f64, sub, WIDE, T_F64)                                                                   \
    X(add_f64, add, WIDE, T_F64)                                                                   \
    X(mul_f64, mul, WIDE, T_F64)                                                                   \
    X(fused_f64, fused, WIDE | WC, T_F64)

DEFINE_FAST(sim_float_fast, FAST_FORMS);
