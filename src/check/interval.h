// One element as the oracle knows it: its value in f64, and every value that an honest kernel
// could have in its place.
#pragma once

#include "base/op.h"

#include <math.h>

typedef union {
    double real;
    Bits bits; // integers and bool
} Number;

typedef struct Bound {
    Number value, lo, hi; // both ends are NaN if only NaN will do; -0 lies below +0
    bool may_be_nan;
    bool from_nan; // a NaN went into it, which kernels treat in many ways
} Bound;

typedef enum {
    LEEWAY_ANY,     // sums in any order; a narrowing may be skipped, and a subnormal result flushed
    LEEWAY_GRADUAL, // the same, but arithmetic keeps subnormal numbers
    LEEWAY_OURS     // sums in blocks, and every rounding kept, as docs/numerics.md promises
} Leeway;

Bound bound_exact(kf_dtype dtype, Bits bits);
Bound bound_anything(kf_dtype dtype, Number value);
bool bound_is_exact(const Bound *bound);
bool bound_holds(kf_dtype dtype, const Bound *bound, Bits bits);
Bits number_bits(kf_dtype dtype, Number number);
// Whether a < b.
bool number_below(kf_dtype dtype, Number a, Number b);
void bound_join(kf_dtype dtype, Bound *bound, const Bound *other);

// `operand` is the dtype of the last of `args`. Equal pointers are one and the same number.
Bound bound_op(Op op, kf_dtype result, kf_dtype operand, const Bound *const *args, Leeway leeway);

// What arithmetic in a float dtype is like.
typedef struct {
    double unit;           // the relative error of one rounding, the oracle's own included
    double least, largest; // normal magnitudes
} Precision;

static inline Precision precision_of(kf_dtype dtype) {
    if (dtype == KF_F16) return (Precision){0x1p-11, 0x1p-14, 65504};
    if (dtype == KF_BF16) return (Precision){0x1p-8, 0x1p-126, 0x1.fep127};
    return dtype == KF_F64 ? (Precision){0x1p-52, 0x1p-1022, 0x1.fffffffffffffp1023}
                           : (Precision){0x1p-24, 0x1p-126, 0x1.fffffep127};
}

// Even where nothing is flushed, regrouped factors magnify a subnormal one's rounding.
static inline double underflow_error(Precision precision, Leeway leeway) {
    return leeway == LEEWAY_GRADUAL ? 0x1p-8 * precision.least : precision.least;
}

// For floats: a bound that holds nothing yet, and one more value for it to hold.
static inline Bound bound_empty(double value) { return (Bound){{value}, {NAN}, {NAN}}; }

static inline void bound_include(Bound *bound, double x) {
    if (isnan(x)) {
        bound->may_be_nan = true;
        return;
    }
    if (!(x >= bound->lo.real) || (x == bound->lo.real && signbit(x))) bound->lo.real = x;
    if (!(x <= bound->hi.real) || (x == bound->hi.real && !signbit(x))) bound->hi.real = x;
}

// interval_real.c: an op whose operands and result are all floats.
Bound bound_real_op(Op op, kf_dtype dtype, const Bound *const *args, Leeway leeway);
