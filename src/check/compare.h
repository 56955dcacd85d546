// Whether a device's results are the reference evaluator's, but for rounding.
// docs/command.md states the rule.
#pragma once

#include "data/tensor.h"
#include "graph/graph.h"

typedef struct {
    int64_t wrong, inexact; // elements: out of tolerance, and not equal to the reference's
    int64_t worst;          // the element farthest out of its tolerance; -1 if all are equal
    Bits got, wanted;       // there
    int64_t judged;         // how many elements were compared
} Comparison;

// `before` holds the parameters as they were before the run, and `after` all of its arguments.
// Returns a comparison for each argument, zeroed for those that are only read.
const Comparison *verify(Arena *arena, const Graph *graph, const kf_tensor *before,
                         const kf_tensor *after);
// The same, for only those elements whose byte in their argument's mask is set.
const Comparison *verify_part(Arena *arena, const Graph *graph, const kf_tensor *before,
                              const kf_tensor *after, const uint8_t *const *masks);
