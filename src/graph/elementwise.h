// What all elementwise functions share: promote, widen, apply the formula, round once.
#pragma once

#include "graph/formula.h"
#include "graph/function.h"

// The first OPERANDS(n) arguments promote together. Later numbers are parameters, which the
// formula gets in the dtype it computes in, never rounded to 16 bits.
#define OPERANDS(n) ((n) * FN_FIRST_FREE)
enum {
    EW_OPERANDS = 3 * FN_FIRST_FREE,
    EW_TO_FLOAT = 4 * FN_FIRST_FREE,      // integers become f32
    EW_FLOAT_ONLY = 8 * FN_FIRST_FREE,    // integers are refused
    EW_NO_BOOL = 16 * FN_FIRST_FREE,      // bool is refused
    EW_KEEP_BOOL = 32 * FN_FIRST_FREE,    // the formula takes bool, which otherwise becomes u8
    EW_PREDICATE = 64 * FN_FIRST_FREE,    // the result is bool
    EW_EXACT_SCALE = 128 * FN_FIRST_FREE, // a second operand of one element is not rounded first
    EW_BOUNDS = 256 * FN_FIRST_FREE,      // an integer beyond an integer dtype saturates
};

#define FORMULA(name) static Tensor name(const Call *call __attribute__((unused)), const Tensor *x)

Value build_elementwise(Call *call);
// For a step after which eager rounds: x, as it would be after being stored in the result's dtype.
Tensor rounded_step(const Call *call, Tensor x);
// `dtype` is the result's, before x was widened.
Tensor power_of_literal(Tensor x, double exponent, kf_dtype dtype);
Tensor clamped(Tensor x, Tensor lo, Tensor hi);

// The rows for an op of the op table, and for `f32(x)` and its kin.
Function math_function(Op op);
Function cast_function(kf_dtype dtype);
