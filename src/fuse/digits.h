// An axis read as digits. Reshapes, permutations and flips only regroup, reorder and reflect
// digits, so an index that is one-to-one can be inverted digit by digit.
#pragma once

#include "index/expr.h"

typedef struct {
    const Atom *high, *low;
    const Expr *whole; // the split axis, in these two
} Split;

// Finds where `index` divides `axis` by a factor of its extent.
bool find_split(ExprPool *pool, const Expr *index, const Atom *axis, Split *split);

// Solves `index == at` for up to two axes, if `index` reaches each of `extent` elements and every
// digit that it uses counts. The digits that it leaves unused, read as one number, become
// `spare`. Returns how many values that number has, or NULL if there is no such solution.
const Expr *solve_index(ExprPool *pool, const Expr *index, const Expr *extent, int count,
                        const Atom *const *axes, const Expr *at, const Expr *spare,
                        const Expr **solution);
