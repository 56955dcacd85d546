// PTX's floating-point formats. Unlike PyTorch's casts, these round once, in any direction, and
// make the hardware's NaN.
#pragma once

#include "base/dtype.h"
#include "sim/code.h"

#include <math.h>

enum { F32_NAN = 0x7fffffff };

typedef union {
    uint32_t bits;
    float value;
} Single;

typedef union {
    uint64_t bits;
    double value;
} Double;

INLINE float as_f32(uint64_t bits) { return (Single){(uint32_t)bits}.value; }
INLINE double as_f64(uint64_t bits) { return (Double){bits}.value; }
INLINE uint64_t f64_bits(double value) { return (Double){.value = value}.bits; }

// Without branches, so that loops over lanes vectorise.
INLINE uint32_t f32_bits(float value) {
    uint32_t bits = (Single){.value = value}.bits;
    return (int32_t)(bits & 0x7fffffff) > 0x7f800000 ? F32_NAN : bits;
}

INLINE uint64_t sign_bit(Type type) { return 1ULL << (type_bits(type) - 1); }

INLINE int fraction_bits(Type type) {
    switch (type) {
    case T_E5M2: return 2;
    case T_E4M3: return 3;
    case T_BF16: return 7;
    case T_F16: return 10;
    case T_F64: return 52;
    default: return 23;
    }
}

// A subnormal becomes a zero of its sign.
INLINE uint64_t flushed(Type type, uint64_t bits) {
    if (type == T_F32) return (uint32_t)bits & ((uint32_t)bits & 0x7f800000 ? ~0U : 0x80000000);
    return (bits & (sign_bit(type) - 1)) >> fraction_bits(type) ? bits : bits & sign_bit(type);
}

// Exact, for every type but f64.
INLINE float to_single(Type type, uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    if (type == T_F32) return as_f32(word);
    if (type == T_TF32) return as_f32(word & ~0x1fffU);
    if (type == T_BF16) return as_f32(word << 16);
    if (type == T_E4M3) return (float)bits_to_double(KF_F8E4M3, word & 0xff);
    if (type == T_E5M2) word <<= 8;
    uint32_t magnitude = word & 0x7fff, tiny = -(uint32_t)(magnitude < 0x400);
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    uint32_t subnormal = (Single){.value = (float)(int32_t)magnitude * 0x1p-24F}.bits;
    return as_f32((word & 0x8000) << 16 | (subnormal & tiny) | (normal & ~tiny));
}

INLINE double to_real(Type type, uint64_t bits) {
    return type == T_F64 ? as_f64(bits) : to_single(type, bits);
}

// To a type narrower than f32. With `finite`, what is too large becomes the largest number.
uint64_t sim_narrow(Type type, double value, Rounding round, bool finite);

// f32 is rounded as the host is set to.
INLINE uint64_t from_real(Type type, double value, Rounding round, bool finite) {
    if (type == T_F64) return f64_bits(value);
    return type == T_F32 ? f32_bits((float)value) : sim_narrow(type, value, round, finite);
}

INLINE uint64_t real_input(Form form, Type type, uint64_t bits) {
    return form.flags & FTZ ? flushed(type, bits) : bits;
}

// Applies .ftz, .sat and .relu to a result.
INLINE uint64_t real_result(Form form, uint64_t bits) {
    bits = real_input(form, form.type, bits);
    if (form.type == T_F32 && form.flags & SAT) {
        int32_t word = (int32_t)bits;
        return word < 0 || word > 0x7f800000 ? 0 : (uint32_t)MIN(word, 0x3f800000);
    }
    if (!(form.flags & (SAT | RELU))) return bits;
    double value = to_real(form.type, bits);
    if (form.flags & RELU) return bits & sign_bit(form.type) && !isnan(value) ? 0 : bits;
    return value > 1 ? from_real(form.type, 1, ROUND_NEAREST, false) : value > 0 ? bits : 0;
}
