// Views that other functions are built from.
#pragma once

#include "graph/function.h"

// `length` positions along `dim`, from `start` by `step`. Nothing is checked.
Tensor strided(Tensor x, int dim, const Expr *start, const Expr *length, const Expr *step);
Tensor narrowed(Tensor x, int dim, const Expr *start, const Expr *length);
// Drops these dimensions, each of size 1.
Tensor squeezed(Tensor x, uint32_t dims);
Tensor unsqueezed(Tensor x, int dim);
static inline Tensor at_least_1d(Tensor x) { return x->shape.rank ? x : unsqueezed(x, 0); }
static inline Tensor flattened(Tensor x) {
    return node_reshape(x, &(Dims){1, {shape_count(&x->graph->pool, &x->shape)}});
}
// Each element's coordinate along `dim`.
static inline Tensor coordinates(Tensor like, int dim) {
    return node_index(like->graph, &like->shape, node_own_position(like).at[dim]);
}
Tensor joined(int count, const Tensor *parts, int dim);
// `head` and then `rest` as one scan, if `rest` is a scan along `dim` and `head` is what that
// starts from, as in an exclusive sum. Else NULL.
Tensor scan_after(Tensor head, Tensor rest, int dim);

// A tensor of integers, as i64.
Tensor positions_arg(const Call *call, int at);
// As i64, with those that are negative counted from the end.
Tensor positions_from_start(Tensor given, const Expr *size);
// Dimension `dim` gives way to the dimensions of `positions`.
Tensor looked_up(Tensor x, int dim, Tensor positions);
// As torch.gather.
Tensor gathered(Tensor x, int dim, Tensor positions);
// As dim_arg, but a tensor of rank 0 is refused.
int existing_dim(const Call *call, int at, Tensor x);

typedef struct {
    int dim;
    const Expr *start, *length, *step;
} Slice;

// The part of x that the four arguments from `at` name: dim, start, end and step.
Slice slice_args(const Call *call, int at, Tensor x);
// `start` counted from the front. Requires that `length` positions from there exist.
const Expr *checked_start(Tensor x, int dim, const Expr *start, const Expr *length);
