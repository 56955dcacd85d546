// Sizes and values for the inputs that nobody gave.
#pragma once

#include "data/tensor.h"
#include "graph/graph.h"

typedef struct {
    int64_t values[MAX_SYMBOLS]; // by slot
    bool known[MAX_SYMBOLS];
} Sizes;

// Reads what it can from the shapes of the parameters in `args` that have data.
void sizes_infer(const Graph *graph, const kf_tensor *args, Sizes *sizes);
// Chooses values for the sizes that are not known, and leaves them marked so. It aims to meet the
// graph's requirements, with about `elements` in its largest tensor.
void sizes_choose(const Graph *graph, int64_t elements, Sizes *sizes);

// The dtype and shape of `arg` at these sizes, with no data.
kf_tensor tensor_for(Arena *arena, const Arg *arg, const int64_t *sizes);
// Fills parameter `arg` with values that depend only on the graph, the sizes and the seed. Floats
// are roughly normal; integers that serve as indices are in range, and divisors are not zero.
void fill_random(Arena *scratch, const Graph *graph, const int64_t *sizes, uint64_t seed, int arg,
                 const kf_tensor *tensor);
