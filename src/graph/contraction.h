// Parts of matrix products that convolutions and attention are built from.
#pragma once

#include "graph/formula.h"
#include "graph/view.h"

static inline const Expr *from_end(Tensor x, int back) { return x->shape.at[x->shape.rank - back]; }

// The dtype that both operands must have.
kf_dtype product_dtype(Tensor a, Tensor b);
// Refuses a tensor argument of another rank.
Tensor ranked_arg(const Call *call, int at, int rank);
// Every function that multiplies takes `allow_tf32` last.
static inline bool allows_tf32(const Call *call) { return flag_arg(call, call->count - 1); }

// a @ b, or with `by_rows` a @ b.mT, in the dtype that it accumulates in.
Tensor matrix_product(Tensor a, Tensor b, bool by_rows, bool tf32);
