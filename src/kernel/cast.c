// Casts with PyTorch's meaning. Narrow floats are converted in integers, unless the target can.
#include "kernel/build.h"

enum { F32_MANTISSA = 23, F32_BIAS = 127, F32_INFINITY = 0x7f800000 };

typedef struct {
    int dropped; // fraction bits that f32 has and this lacks
    int rebias;  // f32's exponent bias less this one's
    int sign_shift;
    int64_t magnitude_mask, largest;
} Format;

static Format format_of(kf_dtype dtype) {
    int bits = dtype_bits(dtype), mantissa = dtype_info[dtype].mantissa;
    int bias = (1 << (bits - 2 - mantissa)) - 1;
    return (Format){F32_MANTISSA - mantissa, F32_BIAS - bias, 32 - bits, (1 << (bits - 1)) - 1,
                    (int64_t)bits_highest(dtype)};
}

static kf_dtype storage_word(kf_dtype dtype) { return integer_dtype(dtype_size(dtype), false); }

// The power of two whose last place is this format's smallest step. Adding it to a subnormal
// value rounds that value, and leaves its bits at the bottom of the sum.
static Val subnormal_anchor(Val like, Format format) {
    int64_t exponent = format.rebias + 1 + format.dropped;
    return k_const(like->kernel, KF_F32, (Bits)exponent << F32_MANTISSA);
}

static Val to_bf16(Val value, bool tame) {
    if (value->kernel->target->has_bf16) return k_convert(value, KF_BF16);
    Val word = k_bitcast(value, KF_U32);
    Val rounded = k_add(k_offset(word, 0x7fff), k_and(k_shr(word, 16), k_whole(word, 1)));
    if (!tame) rounded = k_select(k_ne(value, value), k_whole(word, 0x7fc00000), rounded);
    return k_bitcast(k_convert(k_shr(rounded, 16), KF_U16), KF_BF16);
}

// On a GPU no value is tame: NVIDIA's arithmetic sets every bit of a NaN's payload.
Val k_cast_tame(Val value) { return to_bf16(value, !value->kernel->target->subgroup); }

// An f8e5m2 is the top half of an f16. An f8e4m3 is 256 times one whose first exponent bit is
// clear, which only its NaN, with all other bits set, carries into.
static Val widen_through_f16(Val value) {
    Val word = k_convert(k_bitcast(value, KF_I8), KF_I16);
    if (value->type.dtype == KF_F8E5M2) return k_convert(k_bitcast(k_shl(word, 8), KF_F16), KF_F32);
    word = k_shl(word, 7);
    word = k_xor(word, k_and(k_offset(word, 0x80), k_whole(word, 0x4000)));
    Val small = k_convert(k_bitcast(word, KF_F16), KF_F32);
    return k_mul(small, k_real(small, 256));
}

static Val widen(Val value) {
    kf_dtype dtype = value->type.dtype;
    const Target *target = value->kernel->target;
    if (dtype_size(dtype) == 1 && target->has_f16 && !target->subgroup)
        return widen_through_f16(value);
    bool whole_load = value->kind == I_LOAD && value->type.lanes * 4 >= target->vector_bytes;
    if (dtype == KF_BF16 ? target->has_bf16 || (target->has_bf16_load && whole_load)
                         : dtype == KF_F16 && target->has_f16)
        return k_convert(value, KF_F32);
    Format format = format_of(dtype);
    Val word = k_convert(k_bitcast(value, storage_word(dtype)), KF_I32);
    if (dtype == KF_BF16) return k_bitcast(k_shl(word, 16), KF_F32);
    Val magnitude = k_and(word, k_whole(word, format.magnitude_mask));
    Val moved = k_shl(magnitude, format.dropped), anchor = subnormal_anchor(value, format);
    Val result = k_offset(moved, (int64_t)format.rebias << F32_MANTISSA);
    Val tiny = k_sub(k_bitcast(k_or(magnitude, k_bitcast(anchor, KF_I32)), KF_F32), anchor);
    result =
        k_select(k_lt(moved, k_whole(word, 1 << F32_MANTISSA)), k_bitcast(tiny, KF_I32), result);
    Val special = k_le(k_whole(word, format.largest + dtype_info[dtype].finite_only), magnitude);
    result = k_select(special, k_or(moved, k_whole(word, F32_INFINITY)), result);
    return k_bitcast(k_or(result, k_shl(k_xor(word, magnitude), format.sign_shift)), KF_F32);
}

static Val narrow(Val value, kf_dtype dtype) {
    if (dtype == KF_F16 && value->kernel->target->has_f16) return k_convert(value, KF_F16);
    if (dtype == KF_BF16) return to_bf16(value, false);
    Format format = format_of(dtype);
    Val size = k_op1(OP_ABS, value), word = k_bitcast(size, KF_I32),
        anchor = subnormal_anchor(value, format);
    Val odd = k_and(k_shr(word, format.dropped), k_whole(word, 1));
    int64_t adjustment = (1 << (format.dropped - 1)) - 1 - ((int64_t)format.rebias << F32_MANTISSA);
    Val result = k_shr(k_add(k_offset(word, adjustment), odd), format.dropped);
    result = k_lesser(result, k_whole(word, format.largest));
    Val tiny = k_sub(k_bitcast(k_add(size, anchor), KF_I32), k_bitcast(anchor, KF_I32));
    result = k_select(k_lt(word, k_whole(word, (int64_t)(format.rebias + 1) << F32_MANTISSA)), tiny,
                      result);
    result = k_select(k_ne(value, value), k_whole(word, format.magnitude_mask), result);
    Val sign = k_shr(k_bitcast(k_xor(k_bitcast(value, KF_I32), word), KF_U32), format.sign_shift);
    return k_bitcast(k_convert(k_or(k_bitcast(result, KF_U32), sign), storage_word(dtype)), dtype);
}

static Val truncate(Val value, kf_dtype dtype) {
    kf_dtype through = truncation_dtype(dtype, value->type.dtype);
    Val limit = k_real(value, through == KF_I64 ? 0x1p63 : 0x1p31);
    Val least = k_const(value->kernel, through, bits_lowest(through));
    Val large = k_le(limit, value);
    if (dtype == KF_U64) value = k_select(large, k_sub(value, limit), value);
    Val whole = k_convert(k_select(k_lt(k_op1(OP_ABS, value), limit), value, k_op1(OP_NEG, limit)),
                          through);
    if (dtype == KF_U64) whole = k_select(large, k_xor(whole, least), whole);
    return k_convert(whole, dtype);
}

Val k_cast(Val value, kf_dtype dtype) {
    kf_dtype from = value->type.dtype;
    if (from == dtype) return value;
    if (is_narrow(from)) return k_cast(widen(value), dtype);
    if (is_narrow(dtype)) return narrow(k_convert(value, KF_F32), dtype);
    return is_float(from) && is_integer(dtype) ? truncate(value, dtype) : k_convert(value, dtype);
}
