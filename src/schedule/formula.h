// Arithmetic on numbers is in f64, as in Python. Where the target has no f64, the host does it
// before the launch, and passes each result as a SLOT_FORMULA.
#pragma once

#include "schedule/body.h"

// By value id: whether the host is to compute it.
bool *find_formulas(const Region *region);
Bits formula_bits(const RValue *formula, const Graph *graph, const kf_tensor *args,
                  const int64_t *sizes);
// A range with a fractional step is f64 arithmetic on a position, which is then rounded. This
// builds such a value in pairs of f32, and returns NULL for any other.
Val range_in_pairs(Body *body, const RValue *value);
// Calls of ops and casts, over scalar arguments and sizes.
const char *formula_text(Arena *arena, const RValue *formula, const Graph *graph);
