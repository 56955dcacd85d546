// The oracle's reductions and contractions. The arrays hold Bounds.
#pragma once

#include "check/interval.h"
#include "graph/numbers.h"

static inline Bound *bounds_of(const Array *array) { return (Bound *)array->data; }

// roundings.c: how often a node may be rounded to a narrower dtype than its own.
typedef struct {
    kf_dtype dtype;
    int roundings;
} Steps;

Steps narrow_steps(Tensor node);
void allow_roundings(const Array *array, kf_dtype dtype, double roundings);

void bound_reduction(Tensor node, const Array *arrays, Leeway leeway);
void bound_contraction(Arena *scratch, Tensor node, const Array *arrays, Leeway leeway);
void bound_scan(Tensor node, const Array *arrays, Leeway leeway);
// As Numbers.join.
void bound_joins(Arena *scratch, Tensor node, const Array *arrays, const int64_t *places,
                 Leeway leeway);
// order.c
void bound_sort(Arena *scratch, Tensor node, const Array *arrays, const int64_t *sizes);
void bound_log_sums(Tensor node, const Array *arrays);
// opaque.c: fills the arrays of the call's results.
void bound_call(Arena *scratch, const struct Opaque *call, const Array *arrays,
                const kf_tensor *args, const int64_t *sizes);
