// Element types, and exact conversions of one element between them.
#pragma once

#include "base/fail.h"

enum { DTYPE_COUNT = KF_F64 + 1 };

typedef enum { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } DtypeClass;

typedef struct {
    const char *name;
    DtypeClass kind;
    int size;
    int mantissa;     // floats: stored fraction bits
    bool finite_only; // floats: no infinities; overflow saturates, and all ones is the one NaN
} DtypeInfo;

extern const DtypeInfo dtype_info[DTYPE_COUNT];

static inline const char *dtype_name(kf_dtype dtype) { return dtype_info[dtype].name; }
static inline int dtype_size(kf_dtype dtype) { return dtype_info[dtype].size; }
static inline int dtype_bits(kf_dtype dtype) { return 8 * dtype_size(dtype); }
static inline bool is_float(kf_dtype dtype) { return dtype_info[dtype].kind == CLASS_FLOAT; }
static inline bool is_signed(kf_dtype dtype) { return dtype_info[dtype].kind == CLASS_SIGNED; }
static inline bool is_integer(kf_dtype dtype) { return dtype != KF_BOOL && !is_float(dtype); }
// Narrow floats are only stored, cast and selected. Arithmetic on them happens in f32.
static inline bool is_narrow(kf_dtype dtype) { return is_float(dtype) && dtype_size(dtype) < 4; }
static inline kf_dtype compute_dtype(kf_dtype dtype) { return is_narrow(dtype) ? KF_F32 : dtype; }

bool dtype_parse(const char *name, kf_dtype *dtype);
kf_dtype integer_dtype(int size, bool has_sign);

// One element as it lies in memory, zero-extended.
typedef uint64_t Bits;

Bits bits_load(kf_dtype dtype, const void *element);
void bits_store(kf_dtype dtype, void *element, Bits bits);

double bits_to_double(kf_dtype dtype, Bits bits);
// For integers and bool. A u64 past 2^63 comes back negative.
int64_t bits_to_int(kf_dtype dtype, Bits bits);
// As PyTorch casts: to nearest even, through f32 for narrow floats, wrapping for integers. A float
// that does not fit the i32 or i64 it passes through becomes that type's least value, as on x86.
Bits bits_cast(kf_dtype to, kf_dtype from, Bits bits);
Bits bits_from_double(kf_dtype dtype, double value);
Bits bits_from_int(kf_dtype dtype, int64_t value);
// The signed type that a float passes through on its way to the integer type `to`.
kf_dtype truncation_dtype(kf_dtype to, kf_dtype from);

// The ends of a type's range: infinities where it has them.
Bits bits_lowest(kf_dtype dtype);
Bits bits_highest(kf_dtype dtype);
