// Transcendental functions and the float remainder, expanded into plain arithmetic.
#pragma once

#include "kernel/build.h"

// For f32 and f64, of any number of lanes. NULL for an op that printers have.
Val math_expand(Op op, Val a, Val b);
// A shorter OP_EXP for x <= 0 or NaN. Both pass a NaN on with its payload.
Val math_exp_nonpositive(Val x);
// The same, shorter still, but 0 where the result would be subnormal or nearly so.
Val math_exp_flushed(Val x);
// 1 + erf(x). The sum hides erf's relative error near 0, so it may take a shorter way.
Val math_one_plus_erf(Val x);
