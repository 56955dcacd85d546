// Reductions that the norms are built from. Results keep their dimensions.
#pragma once

#include "graph/formula.h"
#include "graph/view.h"

// In a dtype of 4 or 8 bytes, for a scan or a sort.
static inline Tensor comparable(Tensor x) {
    check_computable(x->dtype);
    return dtype_size(x->dtype) < 4 && !is_float(x->dtype) ? node_cast(x, KF_I32) : widened(x);
}

static inline Tensor sum_over(Tensor x, uint32_t dims) {
    return node_reduce(OP_ADD, x, dims, NULL);
}
const Expr *reduced_count(Tensor x, uint32_t dims);
Tensor mean_over(Tensor x, uint32_t dims);
// (sum of |x|^order)^(1/order), with the order in argument `at`.
Tensor vector_norm(const Call *call, int at, Tensor x, uint32_t dims);

typedef struct {
    Tensor result, peak, total; // the total is of e^(x - peak)
} Softmax;

// With `safe`, a row that is all -inf gives zeros and a total of 0, rather than NaN.
Softmax softmax_over(Tensor x, uint32_t dims, bool safe);
