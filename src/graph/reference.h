// The plain evaluator: one whole tensor per node, no fusion, no vectors. It defines what a graph
// means, and compiled code is tested against it. Sums and products run in f64.
#pragma once

#include "graph/graph.h"

typedef enum { FAULT_NONE, FAULT_INDEX, FAULT_DIVISION } Fault;

// A fault that also names a place in the user's text. It is positive, and greater for an earlier
// place.
Fault fault_at(Fault kind, int line, int column);
// Fails with KF_FAULT unless `fault` is FAULT_NONE.
void report_fault(Fault fault);

// `args` and `sizes` have been through graph_bind.
void reference_run(const Graph *graph, const kf_tensor *args, const int64_t *sizes);
