// What the files of this folder share.
#pragma once

#include "index/expr.h"

// The interned atom with no simplification, as an expression.
const Expr *expr_atom(ExprPool *pool, AtomKind kind, const Expr *a, const Expr *b);
const Product *product_of(ExprPool *pool, int count, const Atom *const *atoms);
// a / b, or NULL if b has an atom that a lacks.
const Product *product_quotient(ExprPool *pool, const Product *a, const Product *b);
// The greatest term that divides both, leaving out atoms that vary.
Term term_gcd(ExprPool *pool, Term a, Term b);
// A bound with no axis in it, or NULL if none is found.
const Expr *expr_bound(ExprPool *pool, const Expr *expr, bool upper);

_Noreturn void size_overflow(void);

static inline int64_t floor_div(int64_t a, int64_t b) { return b < 1 ? 0 : a / b - (a % b < 0); }
