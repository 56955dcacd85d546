// Integer expressions for sizes, views and masks.
//
// An expression is a polynomial over atoms, kept in one canonical form and interned, so equal
// pointers mean equal values. A remainder is written a - a / b * b: the quotients of a reshape and
// of its inverse then cancel by plain arithmetic, with no rule for them.
#pragma once

#include "base/table.h"
#include "base/text.h"

typedef struct Expr Expr;

typedef enum {
    ATOM_SYMBOL, // an integer known when the program runs
    ATOM_AXIS,   // a position: 0 <= axis < a
    ATOM_DIV,    // floor(a / b), where b >= 1 (and 0 where b is not, as in an empty tensor)
    ATOM_POS,    // max(a, 0)
    ATOM_SIZE,   // a sum known not to be negative, sealed so that every extent is one term
} AtomKind;

typedef struct {
    AtomKind kind;
    int id;
    const Expr *a, *b;
    const Expr *self; // this atom as an expression
    const char *name; // symbols
    int slot;         // symbols and axes: its place in the array given to expr_evaluate
    int64_t lo, hi;   // INT64_MIN and INT64_MAX mean unbounded
    bool varies;      // depends on an axis
} Atom;

// A product of atoms, in order of id, with repeats for powers.
typedef struct {
    int count;
    const Atom *atoms[];
} Product;

typedef struct {
    int64_t coef;
    const Product *product;
} Term;

struct Expr {
    int64_t lo, hi;
    bool varies;
    int depth;  // of atoms within atoms
    int weight; // atoms, counted as a walk meets them
    int count;
    Term terms[]; // highest degree first, so a constant comes last
};

// Owns expressions. A pool may extend a parent that no longer changes, from any thread.
typedef struct ExprPool {
    Arena *arena;
    const struct ExprPool *parent;
    Table products, exprs, atoms;
    int atom_count, symbol_count;
} ExprPool;

ExprPool expr_pool(Arena *arena, const ExprPool *parent);

const Expr *expr_const(ExprPool *pool, int64_t value);
// Symbols take slots 0, 1, 2... in order of creation.
const Atom *expr_symbol(ExprPool *pool, const char *name, int64_t lo, int64_t hi);
// A fresh axis. Its slot is the caller's to choose.
const Atom *expr_axis(ExprPool *pool, const Expr *extent, int slot);

const Expr *expr_add(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_sub(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_mul(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_offset(ExprPool *pool, const Expr *a, int64_t constant);
const Expr *expr_scale(ExprPool *pool, const Expr *a, int64_t constant);
const Expr *expr_term(ExprPool *pool, Term term);
// These round down, and need b >= 1.
const Expr *expr_div(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_mod(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_ceil_div(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_min(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_max(ExprPool *pool, const Expr *a, const Expr *b);
// `size`, which is not negative, as one term. Extents in this form divide each other visibly.
const Expr *expr_sealed(ExprPool *pool, const Expr *size);
// a / b if b is one term that divides every term of a, else NULL.
const Expr *expr_quotient(ExprPool *pool, const Expr *a, const Expr *b);

// Replaces each `from[i]` by `to[i]`, all at once, and simplifies.
const Expr *expr_substitute(ExprPool *pool, const Expr *expr, int count, const Atom *const *from,
                            const Expr *const *to);
// How far `expr` moves per step of `axis`, or NULL if that is not the same for all steps.
const Expr *expr_stride(ExprPool *pool, const Expr *expr, const Atom *axis);

bool expr_is_const(const Expr *expr, int64_t *value);
bool expr_is(const Expr *expr, int64_t value);
// True only where it can be proved.
bool expr_nonnegative(ExprPool *pool, const Expr *expr);
bool expr_uses(const Expr *expr, const Atom *atom);
// Calls `visit` on every atom, inner ones first, until it returns true.
bool expr_visit(const Expr *expr, bool (*visit)(const Atom *atom, void *context), void *context);

// Fails if the value does not fit in 64 bits.
int64_t expr_evaluate(const Expr *expr, const int64_t *slots);
const char *expr_string(Arena *arena, const Expr *expr);
