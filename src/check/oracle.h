// A graph evaluated in f64, with a running bound on the error of each element.
#pragma once

#include "check/interval.h"
#include "graph/graph.h"

// For each argument that is a result, its elements, row-major; NULL for the others. `args` holds
// the parameters, which stay as they are. Fails with KF_FAULT where the reference would.
const Bound **oracle_run(Arena *arena, const Graph *graph, const kf_tensor *args,
                         const int64_t *sizes, Leeway leeway);
