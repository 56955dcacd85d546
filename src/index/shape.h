// Shapes, and positions within them.
#pragma once

#include "index/expr.h"

// Sizes, strides or coordinates: one expression per dimension.
typedef struct {
    int rank;
    const Expr *at[KF_MAX_RANK];
} Dims;

// Fails past KF_MAX_RANK.
void dims_append(Dims *dims, const Expr *expr);
void dims_insert(Dims *dims, int position, const Expr *expr);
void dims_remove(Dims *dims, int position);
// Those whose bits are set.
Dims dims_picked(const Dims *from, uint32_t dims);
bool dims_equal(const Dims *a, const Dims *b);
const char *dims_string(Arena *arena, const Dims *dims);
const Expr *dims_dot(ExprPool *pool, const Dims *a, const Dims *b);

// The number of elements: as a plain product, and as one sealed term.
const Expr *shape_count(ExprPool *pool, const Dims *shape);
const Expr *shape_extent(ExprPool *pool, const Dims *shape);
// Row-major.
Dims shape_strides(ExprPool *pool, const Dims *shape);
const Expr *shape_flatten(ExprPool *pool, const Dims *shape, const Dims *coords);
Dims shape_unflatten(ExprPool *pool, const Dims *shape, const Expr *flat);

// The sizes of one call, and the facts about them that compiled code has come to rely on. Code
// made with `assume` is right for every call that meets the guards.
typedef struct {
    ExprPool *pool;
    const int64_t *sizes;     // by symbol slot
    VEC(const Expr *) guards; // each must not be negative
    bool any_size;            // choices are made so as to need no guard, where there is a way
} Assumptions;

// Whether a >= b for the sizes at hand. The answer becomes a guard unless it always holds.
bool assume_at_least(Assumptions *assumptions, const Expr *a, int64_t b);
// The same, for a choice where one answer suits every size: true for the first, and false for the
// second. With `any_size` they give that answer unless the other always holds, and add no guard.
bool assume_may_reach(Assumptions *assumptions, const Expr *a, int64_t b);
bool assume_must_reach(Assumptions *assumptions, const Expr *a, int64_t b);
// Whether `index` is a multiple of `factor` wherever its axes are. This too becomes guards.
bool assume_multiple(Assumptions *assumptions, const Expr *index, int64_t factor);
// Whether `index`, and all that it divides or clamps on the way, stays nearer zero than `limit`.
bool assume_within(Assumptions *assumptions, const Expr *index, int64_t limit);
// A value that stands for all sizes of the same rough magnitude, which becomes a guard. Choices
// that affect the order of a sum go by it, so that results do not depend on which call came first.
int64_t size_class(Assumptions *assumptions, const Expr *size);
// The value for the sizes at hand, with no guard: for choices that only affect speed.
int64_t size_hint(const Assumptions *assumptions, const Expr *size);
