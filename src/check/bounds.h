// How far rounding may move each element of a graph's results.
#pragma once

#include "graph/graph.h"

// Adds two outputs for each result, in order: the least and the greatest value that each element
// may take when sums are reordered, products are fused and maths functions are a few ULP off.
void graph_add_bounds(Graph *graph);
