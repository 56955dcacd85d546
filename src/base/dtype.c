#include "base/dtype.h"

#include "base/arena.h"

#include <math.h>
#include <string.h>

const DtypeInfo dtype_info[DTYPE_COUNT] = {
    [KF_BOOL] = {"bool", CLASS_BOOL, 1},         [KF_I8] = {"i8", CLASS_SIGNED, 1},
    [KF_I16] = {"i16", CLASS_SIGNED, 2},         [KF_I32] = {"i32", CLASS_SIGNED, 4},
    [KF_I64] = {"i64", CLASS_SIGNED, 8},         [KF_U8] = {"u8", CLASS_UNSIGNED, 1},
    [KF_U16] = {"u16", CLASS_UNSIGNED, 2},       [KF_U32] = {"u32", CLASS_UNSIGNED, 4},
    [KF_U64] = {"u64", CLASS_UNSIGNED, 8},       [KF_F8E4M3] = {"f8e4m3", CLASS_FLOAT, 1, 3, true},
    [KF_F8E5M2] = {"f8e5m2", CLASS_FLOAT, 1, 2}, [KF_F16] = {"f16", CLASS_FLOAT, 2, 10},
    [KF_BF16] = {"bf16", CLASS_FLOAT, 2, 7},     [KF_F32] = {"f32", CLASS_FLOAT, 4, 23},
    [KF_F64] = {"f64", CLASS_FLOAT, 8, 52},
};

typedef union {
    uint64_t bits;
    double value;
} Double;

typedef union {
    uint32_t bits;
    float value;
} Float;

bool dtype_parse(const char *name, kf_dtype *dtype) {
    for (int i = 0; i < DTYPE_COUNT; i++) {
        if (strcmp(name, dtype_info[i].name) != 0) continue;
        *dtype = (kf_dtype)i;
        return true;
    }
    return false;
}

kf_dtype integer_dtype(int size, bool has_sign) {
    return (kf_dtype)((has_sign ? KF_I8 : KF_U8) + __builtin_ctz((unsigned)size));
}

static Bits all_ones(kf_dtype dtype) { return ~(Bits)0 >> (64 - dtype_bits(dtype)); }

Bits bits_load(kf_dtype dtype, const void *element) {
    Bits bits = 0;
    switch (dtype_size(dtype)) { // Constant sizes, so that each copy is one instruction.
    case 1: memcpy(&bits, element, 1); break;
    case 2: memcpy(&bits, element, 2); break;
    case 4: memcpy(&bits, element, 4); break;
    default: memcpy(&bits, element, 8);
    }
    return dtype == KF_BOOL ? bits != 0 : bits;
}

void bits_store(kf_dtype dtype, void *element, Bits bits) {
    switch (dtype_size(dtype)) {
    case 1: memcpy(element, &bits, 1); break;
    case 2: memcpy(element, &bits, 2); break;
    case 4: memcpy(element, &bits, 4); break;
    default: memcpy(element, &bits, 8);
    }
}

static int exponent_bias(kf_dtype dtype) {
    return (1 << (dtype_bits(dtype) - 2 - dtype_info[dtype].mantissa)) - 1;
}

static Bits largest_magnitude(kf_dtype dtype) {
    Bits nan = all_ones(dtype) >> 1;
    int mantissa = dtype_info[dtype].mantissa;
    return dtype_info[dtype].finite_only ? nan - 1 : nan >> mantissa << mantissa;
}

static double power_of_two(int exponent) {
    return (Double){.bits = (uint64_t)(exponent + 1023) << 52}.value;
}

static double widen(kf_dtype dtype, Bits bits) {
    int mantissa = dtype_info[dtype].mantissa;
    Bits magnitude = bits & all_ones(dtype) >> 1;
    int exponent = MAX((int)(magnitude >> mantissa), 1);
    double value = (double)(magnitude - ((Bits)(exponent - 1) << mantissa)) *
                   power_of_two(exponent - exponent_bias(dtype) - mantissa);
    if (magnitude > largest_magnitude(dtype)) value = NAN;
    if (magnitude == largest_magnitude(dtype) && !dtype_info[dtype].finite_only) value = INFINITY;
    return magnitude == bits ? value : -value;
}

static Bits narrow(kf_dtype dtype, float value) {
    Bits sign = signbit(value) ? all_ones(dtype) ^ all_ones(dtype) >> 1 : 0;
    if (isnan(value)) return sign | all_ones(dtype) >> 1;
    if (isinf(value)) return sign | largest_magnitude(dtype);
    int mantissa = dtype_info[dtype].mantissa, bias = exponent_bias(dtype);
    int exponent = MAX((int)((Float){.value = value}.bits >> 23 & 0xff) - 127, 1 - bias);
    // The count of steps includes the hidden bit, so rounding up carries into the exponent.
    Bits steps = (Bits)rint(fabsf(value) * power_of_two(mantissa - exponent));
    Bits magnitude = ((Bits)(exponent + bias - 1) << mantissa) + steps;
    return sign | MIN(magnitude, largest_magnitude(dtype));
}

int64_t bits_to_int(kf_dtype dtype, Bits bits) {
    int spare = is_signed(dtype) ? 64 - dtype_bits(dtype) : 0;
    return (int64_t)(bits << spare) >> spare;
}

double bits_to_double(kf_dtype dtype, Bits bits) {
    if (dtype == KF_F32) return (Float){.bits = (uint32_t)bits}.value;
    if (dtype == KF_F64) return (Double){.bits = bits}.value;
    if (is_float(dtype)) return widen(dtype, bits);
    return is_signed(dtype) ? (double)bits_to_int(dtype, bits) : (double)bits;
}

kf_dtype truncation_dtype(kf_dtype to, kf_dtype from) {
    bool wide = dtype_size(to) == 8 || to == KF_U32 || (to == KF_U8 && from == KF_F64);
    return wide ? KF_I64 : KF_I32;
}

static Bits from_float(kf_dtype to, kf_dtype from, double value) {
    if (to == KF_F32) return (Float){.value = (float)value}.bits;
    if (to == KF_F64) return (Double){.value = value}.bits;
    if (is_float(to)) return narrow(to, (float)value);
    if (to == KF_BOOL) return value != 0;
    if (to == KF_U64 && value >= 0x1p63) return value < 0x1p64 ? (Bits)value : 0;
    double limit = truncation_dtype(to, from) == KF_I64 ? 0x1p63 : 0x1p31;
    return (Bits)(int64_t)(fabs(value) < limit ? value : -limit) & all_ones(to);
}

Bits bits_cast(kf_dtype to, kf_dtype from, Bits bits) {
    if (to == from) return bits;
    if (is_float(from) || to == KF_F64) return from_float(to, from, bits_to_double(from, bits));
    int64_t value = bits_to_int(from, bits);
    if (is_float(to)) return from_float(to, KF_F32, is_signed(from) ? (float)value : (float)bits);
    return to == KF_BOOL ? value != 0 : (Bits)value & all_ones(to);
}

Bits bits_from_double(kf_dtype dtype, double value) { return from_float(dtype, KF_F64, value); }
Bits bits_from_int(kf_dtype dtype, int64_t value) { return bits_cast(dtype, KF_I64, (Bits)value); }

Bits bits_highest(kf_dtype dtype) {
    if (is_float(dtype)) return largest_magnitude(dtype);
    return dtype == KF_BOOL ? 1 : all_ones(dtype) >> is_signed(dtype);
}

Bits bits_lowest(kf_dtype dtype) {
    if (is_float(dtype)) return bits_from_double(dtype, -INFINITY);
    return is_signed(dtype) ? bits_highest(dtype) + 1 : 0;
}
