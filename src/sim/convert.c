// cvt, and rounding to the narrow floating-point formats.
#include "sim/lanewise.h"
#include "sim/real.h"

INLINE uint64_t narrow(Type type, double value, Rounding round, bool finite) {
    int padding = type == T_TF32 ? 13 : 0, fraction = fraction_bits(type) - padding;
    int width = type_bits(type) - padding, bias = (1 << (width - 2 - fraction)) - 1;
    uint64_t nan = low_bits(width - 1), infinity = nan >> fraction << fraction;
    uint64_t largest = type == T_E4M3 ? nan - 1 : infinity - 1;
    if (isnan(value)) return nan << padding;

    uint64_t bits = f64_bits(value), negative = bits >> 63;
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023, floor = MAX(exponent, 1 - bias);
    uint64_t significand = (bits & low_bits(52)) | (uint64_t)(exponent > -1023) << 52;
    int dropped = MIN(52 - fraction + floor - exponent, 60);
    uint64_t half = 1ULL << (dropped - 1);
    bool outwards = round == (negative ? ROUND_DOWN : ROUND_UP);
    bool nearest = round == ROUND_NEAREST || round == ROUND_AWAY;
    if (outwards) significand += 2 * half - 1;
    if (nearest) significand += half - (round == ROUND_NEAREST && !(significand >> dropped & 1));
    // The significand includes the hidden bit, so rounding up carries into the exponent.
    uint64_t magnitude = ((uint64_t)(floor + bias - 1) << fraction) + (significand >> dropped);
    if (magnitude > largest)
        magnitude = !finite && (nearest || outwards || isinf(value)) ? largest + 1 : largest;
    return (negative << (width - 1) | magnitude) << padding;
}

uint64_t sim_narrow(Type type, double value, Rounding round, bool finite) {
    if (round == ROUND_NEAREST && type == T_F16) return narrow(T_F16, value, ROUND_NEAREST, finite);
    if (round == ROUND_NEAREST && type == T_BF16)
        return narrow(T_BF16, value, ROUND_NEAREST, finite);
    return narrow(type, value, round, finite);
}

INLINE double whole(double value, Rounding round) {
    switch (round) {
    case ROUND_ZERO: return trunc(value);
    case ROUND_DOWN: return floor(value);
    case ROUND_UP: return ceil(value);
    default: return rint(value);
    }
}

// .ftz touches only f32.
INLINE double source_value(Form f, uint64_t a) {
    double value = to_real(f.from, f.from == T_F32 ? real_input(f, T_F32, a) : a);
    return f.flags & INTEGRAL ? whole(value, f.round) : value;
}

INLINE uint64_t finished(Form f, uint64_t bits) {
    if (f.type != T_F32) f.flags &= ~FTZ;
    return real_result(f, bits);
}

INLINE uint64_t highest(Type type) { return low_bits(type_bits(type) - has_sign(type)); }
INLINE int64_t lowest(Type type) { return has_sign(type) ? -(int64_t)highest(type) - 1 : 0; }

SCALAR(integer_to_integer) {
    a = extend(f.from, a);
    if (!(f.flags & SAT)) return extend(f.type, a);
    if (has_sign(f.from) && (int64_t)a < 0) return (uint64_t)MAX((int64_t)a, lowest(f.type));
    return MIN(a, highest(f.type));
}

SCALAR(real_to_integer) {
    double value = source_value(f, a);
    if (isnan(value))
        return f.from == T_F64 || type_size(f.type) == 8 ? extend(f.type, sign_bit(f.type)) : 0;
    if (value <= (double)lowest(f.type)) return (uint64_t)lowest(f.type);
    if (value >= (double)highest(f.type)) return highest(f.type);
    return has_sign(f.type) ? (uint64_t)(int64_t)value : (uint64_t)value;
}

SCALAR(integer_to_real) {
    a = extend(f.from, a);
    bool fits = has_sign(f.from) || (int64_t)a >= 0;
    if (f.type == T_F32 && f.from == T_S32) return finished(f, f32_bits((float)(int32_t)a));
    if (f.type == T_F32) return finished(f, f32_bits(fits ? (float)(int64_t)a : (float)a));
    if (f.type == T_F64) return finished(f, f64_bits(fits ? (double)(int64_t)a : (double)a));
    bool negative = has_sign(f.from) && (int64_t)a < 0;
    uint64_t size = negative ? -a : a;
    if (size >> 53) size = (size >> 11 | ((size & 0x7ff) != 0)) << 11; // Exact, and rounded to odd.
    return finished(f, sim_narrow(f.type, negative ? -(double)size : (double)size, f.round, false));
}

// The commonest narrowing, to the nearest f16 or bf16, with no branch so that lanes vectorise.
INLINE uint32_t nearest_half(Type type, uint32_t bits) {
    uint32_t size = bits & 0x7fffffff, rounded = (size + 0x7fff + (size >> 16 & 1)) >> 16;
    if (type == T_F16) {
        // Beside 0.5, an f32's last bit is worth as much as a subnormal f16's.
        uint32_t subnormal = (Single){.value = as_f32(size) + 0.5F}.bits - 0x3f000000;
        uint32_t normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
        rounded = blend(all_if((int32_t)size < 0x38800000), subnormal, MIN(normal, 0x7c00));
    }
    return blend(all_if((int32_t)size > 0x7f800000), 0x7fff, (bits >> 16 & 0x8000) | rounded);
}

SCALAR(real_to_real) {
    if (f.from == T_F32 && (f.type == T_F16 || f.type == T_BF16) && f.round == ROUND_NEAREST &&
        !f.flags)
        return nearest_half(f.type, (uint32_t)a);
    if (f.type == T_F32 && f.from != T_F64 && !(f.flags & INTEGRAL))
        return finished(f, f32_bits(to_single(f.from, a)));
    return finished(f, from_real(f.type, source_value(f, a), f.round, f.flags & SATFINITE));
}

// From two numbers, the first going to the upper half, or from another pair.
SCALAR(to_pair) {
    if (is_packed(f.from)) b = a, a >>= type_bits(f.from) / 2;
    f.type = (uint8_t)type_info[f.type].element;
    f.from = (uint8_t)type_info[f.from].element;
    return real_to_real(f, a, 0, 0, 0) << type_bits(f.type) | real_to_real(f, b, 0, 0, 0);
}

static void decode_cvt(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    uint32_t types = ~(TYPE(B8) | BIT_TYPES | TYPE(PRED) | TYPE(U16X2) | TYPE(S16X2) | TYPE(F32X2) |
                       TYPE(E4M3) | TYPE(E5M2));
    Type to = ptx_type(decoder, types), from = ptx_type(decoder, types);
    if (is_packed(from) ? !is_packed(to) : is_packed(to) && from != T_F32)
        ptx_lacking(decoder, NULL);
    *form = (Form){to, from};
    ptx_flags(decoder, FTZ | SAT | RELU | SATFINITE);
    int round = ptx_choose(decoder, "rn rz rm rp rna"),
        integral = ptx_choose(decoder, "rni rzi rmi rpi");
    if (is_real(from) && !is_real(to) && integral < 0) ptx_require(decoder, "rni rzi rmi rpi");
    if (round == ROUND_AWAY && to != T_TF32) ptx_lacking(decoder, "`.rna`");
    if (integral >= 0) form->flags |= INTEGRAL;
    form->round = (uint8_t)(integral >= 0 ? integral : MAX(round, 0));

    ptx_dst(decoder, ptx_next(decoder), to, true);
    ptx_src(decoder, ptx_next(decoder), from, true);
    if (is_packed(to) && !is_packed(from)) ptx_src(decoder, ptx_next(decoder), from, false);
    if (is_packed(to))
        ptx_use_scalar(decoder, to_pair, FLOW_HALVES);
    else if (is_real(from))
        ptx_use_scalar(decoder, is_real(to) ? real_to_real : real_to_integer, FLOW_ALL);
    else
        ptx_use_scalar(decoder, is_real(to) ? integer_to_real : integer_to_integer,
                       is_real(to) || form->flags & SAT ? FLOW_ALL : FLOW_BITS);
    if ((to == T_F32 || to == T_F64) && integral < 0) ptx_round_on_host(decoder, form->round);
}

// Two integers, saturated, under what is left of c.
SCALAR(pack) {
    int bits = type_bits(f.type);
    uint64_t upper = integer_to_integer(f, a, 0, 0, 0), lower = integer_to_integer(f, b, 0, 0, 0);
    return c << 2 * bits | (upper & low_bits(bits)) << bits | (lower & low_bits(bits));
}

static void decode_pack(Decoder *decoder) {
    Type to = ptx_type(decoder, 0), from = ptx_type(decoder, TYPE(S32));
    decoder->inst->form = (Form){to, from, .flags = SAT};
    ptx_dst(decoder, ptx_next(decoder), T_U32, false);
    for (int i = 0; i < 2; i++) ptx_src(decoder, ptx_next(decoder), from, false);
    if (type_size(to) == 1)
        ptx_src(decoder, ptx_next(decoder), ptx_type(decoder, TYPE(B32)), false);
    ptx_use_scalar(decoder, pack, FLOW_BITS);
}

const Row ptx_convert_rows[] = {
    {"cvt.pack.sat", TYPE(U8) | TYPE(S8) | TYPE(U16) | TYPE(S16), SIM_CLASS_CONVERT, decode_pack},
    {"cvt", 0, SIM_CLASS_CONVERT, decode_cvt},
    {0}};

#define FAST_FORMS(X)                                                                              \
    X(s64_s32, integer_to_integer, WD, T_S64, T_S32)                                               \
    X(u64_u32, integer_to_integer, WD, T_U64, T_U32)                                               \
    X(u32_u64, integer_to_integer, WA, T_U32, T_U64)                                               \
    X(u32_u16, integer_to_integer, 0, T_U32, T_U16)                                                \
    X(u16_u32, integer_to_integer, 0, T_U16, T_U32)                                                \
    X(f32_s32, integer_to_real, 0, T_F32, T_S32)                                                   \
    X(s32_f32, real_to_integer, 0, T_S32, T_F32, ROUND_ZERO, .flags = INTEGRAL)                    \
    X(rint_f32, real_to_real, 0, T_F32, T_F32, .flags = INTEGRAL)                                  \
    X(sat_f32, real_to_real, 0, T_F32, T_F32, .flags = SAT)                                        \
    X(f32_f16, real_to_real, 0, T_F32, T_F16)                                                      \
    X(f32_bf16, real_to_real, 0, T_F32, T_BF16)                                                    \
    X(f16_f32, real_to_real, 0, T_F16, T_F32)                                                      \
    X(bf16_f32, real_to_real, 0, T_BF16, T_F32)                                                    \
    X(f16x2_f32, to_pair, 0, T_F16X2, T_F32)                                                       \
    X(bf16x2_f32, to_pair, 0, T_BF16X2, T_F32)                                                     \
    X(rint_f64, real_to_real, WD | WA, T_F64, T_F64, .flags = INTEGRAL)                            \
    X(f64_f32, real_to_real, WD, T_F64, T_F32)                                                     \
    X(f32_f64, real_to_real, WA, T_F32, T_F64)

DEFINE_FAST(sim_convert_fast, FAST_FORMS);
