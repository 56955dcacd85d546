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
// Changes sizes that are not known until the graph's requirements are met. Returns whether they
// are.
bool sizes_repair(const Graph *graph, Sizes *sizes);
bool sizes_are_met(const Graph *graph, const int64_t *sizes);
// A value that overflows counts as the largest.
int64_t size_value(const Expr *expr, const int64_t *sizes);

// What the graph needs of an integer tensor.
typedef struct {
    int64_t below; // it is an index into a dimension of this size; 0 if it is none
    bool distinct; // it says where to store, and repeats would make the result depend on order
    bool nonzero;
} IntegerUse;

IntegerUse integer_use(Arena *scratch, const Graph *graph, const int64_t *sizes, int arg);
// The sum of four uniform numbers, scaled to a variance of 1.
double roughly_normal(uint64_t bits);

// The dtype and shape of `arg` at these sizes, with no data.
kf_tensor tensor_for(Arena *arena, const Arg *arg, const int64_t *sizes);
// Fills parameter `arg` with values that depend only on the graph, the sizes and the seed. Floats
// are roughly normal; integers that serve as indices are in range, and divisors are not zero.
void fill_random(Arena *scratch, const Graph *graph, const int64_t *sizes, uint64_t seed, int arg,
                 const kf_tensor *tensor);
