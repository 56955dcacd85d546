// The reference evaluator's walk over other numbers, such as the checker's intervals.
#pragma once

#include "graph/graph.h"

// A node's elements, row-major, of `size` bytes each.
typedef struct {
    char *data;
    int64_t shape[KF_MAX_RANK], count;
    int rank, size, last_use;
    kf_dtype dtype;
} Array;

void array_unflatten(const Array *array, int64_t flat, int64_t *coords);
void array_advance(const Array *array, int64_t *coords);
// Where the row of a contraction's operand that meets `coords` starts.
int64_t array_row_start(const Array *operand, const int64_t *coords);

// The elements along one dimension: number `i` is at first + i * step.
typedef struct {
    int64_t first, step, length;
} Line;

// Lines are numbered row-major by the other dimensions. The array is not empty.
Line array_line(const Array *array, int dim, int64_t number);
// Fills `order` with the positions along a line of `source`, as NODE_SORT has them.
void array_sort_line(const Array *source, Line line, Op op, int64_t *order);
// The meaning of a NODE_SCAN's op, and of a join's.
Bits join_bits(Op op, kf_dtype dtype, Bits a, Bits b);
// Fills the array of a NODE_SCAN or NODE_SORT.
void evaluate_lines(Tensor node, const Array *source, const Array *result, const int64_t *sizes);

// An element of an integer dtype must begin with its Bits. `arrays` goes by node id.
typedef struct {
    int size;
    void *context;
    void (*lift)(kf_dtype dtype, Bits bits, void *element); // of a node without operands
    void (*compute)(void *context, Tensor node, const Array *arrays);
    void (*moved)(Tensor node, const Array *arrays); // after a node that only moves elements
    // Joins each of a store's values to the element at its place, unless that is -1.
    void (*join)(void *context, Tensor node, const Array *arrays, const int64_t *places);
    void (*take)(void *context, int arg, const Array *result);
} Numbers;

// Writes to none of `args`.
void reference_run_on(const Numbers *numbers, const Graph *graph, const kf_tensor *args,
                      const int64_t *sizes);
