// Shorthand for writing formulas over tensors that already have one dtype.
#pragma once

#include "graph/graph.h"

static inline Tensor op1(Op op, Tensor a) { return node_op(op, a, NULL, NULL); }
static inline Tensor op2(Op op, Tensor a, Tensor b) { return node_op(op, a, b, NULL); }
static inline Tensor add(Tensor a, Tensor b) { return op2(OP_ADD, a, b); }
static inline Tensor sub(Tensor a, Tensor b) { return op2(OP_SUB, a, b); }
static inline Tensor mul(Tensor a, Tensor b) { return op2(OP_MUL, a, b); }
static inline Tensor divide(Tensor a, Tensor b) { return op2(OP_DIV, a, b); }
static inline Tensor less(Tensor a, Tensor b) { return op2(OP_LT, a, b); }
static inline Tensor equal(Tensor a, Tensor b) { return op2(OP_EQ, a, b); }
static inline Tensor where(Tensor c, Tensor a, Tensor b) { return node_op(OP_SELECT, c, a, b); }

// A constant of the dtype of `like`.
static inline Tensor lit(Tensor like, double value) {
    return node_const(like->graph, like->dtype, bits_from_double(like->dtype, value));
}

static inline Tensor widened(Tensor x) { return node_cast(x, compute_dtype(x->dtype)); }
static inline Tensor reciprocal(Tensor x) { return divide(lit(x, 1), x); }

// a * factor, with no node where the factor is the literal 1.
static inline Tensor scaled(Tensor a, Tensor factor) {
    bool one = factor->kind == NODE_CONST && factor->bits == bits_from_int(factor->dtype, 1);
    return one ? a : mul(a, factor);
}

// A size as a tensor of rank 0.
static inline Tensor size_tensor(Tensor like, const Expr *size) {
    return node_cast(node_index(like->graph, &(Dims){0}, size), like->dtype);
}
