// Reads a region as matrix products. A convolution is one too: its windows are in the indices.
#pragma once

#include "fuse/region.h"

// The sum, over the depth, of operands[0] * operands[1]. What makes an operand is its prologue.
typedef struct {
    const RValue *sum, *operands[2];
} SumOfProducts;

// Only first operands vary with sides[0], and only second ones with sides[1]. The stores, and all
// between them and the sums, are the epilogue, which never varies with the depth.
typedef struct {
    AxisSet sides[2], batch, depth;
    VEC(SumOfProducts) products;
} Contraction;

// False unless all reductions are such sums. Either side may be empty, as for a matrix times a
// vector. Call it again after any change of axes.
bool find_contraction(const Region *region, Contraction *found);
// Exchanges the roles of the operands.
void swap_sides(Contraction *contraction);
// The narrow float that `operand` was widened from, or else `operand`.
const RValue *before_widening(const RValue *operand);
