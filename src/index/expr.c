// Canonical polynomials: interning, ring arithmetic and constant bounds.
#include "index/atoms.h"

#include <string.h>

enum { MAX_DEGREE = 64, MAX_TERMS = 128, MAX_DEPTH = 64, MAX_WEIGHT = 50000 };

ExprPool expr_pool(Arena *arena, const ExprPool *parent) {
    return (ExprPool){.arena = arena,
                      .parent = parent,
                      .atom_count = parent ? parent->atom_count : 0,
                      .symbol_count = parent ? parent->symbol_count : 0};
}

void size_overflow(void) { fail(KF_BAD_INPUT, "a size does not fit in 64 bits"); }

static void check_limit(bool within) {
    if (!within)
        fail(KF_UNSUPPORTED,
             "a size or index is too involved: the limits are %d terms, degree %d, "
             "and %d parts nested %d deep",
             MAX_TERMS, MAX_DEGREE, MAX_WEIGHT, MAX_DEPTH);
}

// ---- Constant bounds, which saturate at the two infinities ----

static bool is_infinite(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

static int64_t bound_add(int64_t a, int64_t b, int64_t unbounded) {
    int64_t sum;
    return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

static int64_t bound_mul(int64_t a, int64_t b) {
    int64_t product;
    if (a == 0 || b == 0) return 0;
    if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &product))
        return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    return product;
}

static void add_term_bounds(Expr *expr, Term term) {
    int64_t lo = term.coef, hi = term.coef;
    for (int i = 0; i < term.product->count; i++) {
        const Atom *atom = term.product->atoms[i];
        int64_t a = bound_mul(lo, atom->lo), b = bound_mul(lo, atom->hi);
        int64_t c = bound_mul(hi, atom->lo), d = bound_mul(hi, atom->hi);
        lo = MIN(MIN(a, b), MIN(c, d));
        hi = MAX(MAX(a, b), MAX(c, d));
        expr->varies |= atom->varies;
        expr->weight++;
        if (atom->kind == ATOM_SYMBOL || atom->kind == ATOM_AXIS) continue;
        expr->depth = MAX(expr->depth, 1 + MAX(atom->a->depth, atom->b ? atom->b->depth : 0));
        expr->weight += atom->a->weight + (atom->b ? atom->b->weight : 0);
    }
    expr->lo = bound_add(expr->lo, lo, INT64_MIN);
    expr->hi = bound_add(expr->hi, hi, INT64_MAX);
}

// ---- Interning ----

static void **interned(ExprPool *pool, size_t table_at, const void *key, size_t size) {
    Table *own = (Table *)((char *)pool + table_at);
    void **slot = table_slot(own, pool->arena, key, size);
    for (const ExprPool *outer = pool->parent; outer && !*slot; outer = outer->parent)
        *slot = table_find((const Table *)((const char *)outer + table_at), key, size);
    return slot;
}

const Product *product_of(ExprPool *pool, int count, const Atom *const *atoms) {
    size_t size = (size_t)count * sizeof(Atom *);
    void **slot = interned(pool, offsetof(ExprPool, products), atoms, size);
    if (*slot) return *slot;
    Product *product = arena_alloc(pool->arena, 1, sizeof *product + size);
    product->count = count;
    memcpy(product->atoms, atoms, size);
    return *slot = product;
}

static const Expr *from_terms(ExprPool *pool, int count, const Term *terms) {
    check_limit(count <= MAX_TERMS);
    size_t size = (size_t)count * sizeof(Term);
    void **slot = interned(pool, offsetof(ExprPool, exprs), terms, size);
    if (*slot) return *slot;
    Expr *expr = arena_alloc(pool->arena, 1, sizeof *expr + size);
    expr->count = count;
    memcpy(expr->terms, terms, size);
    for (int i = 0; i < count; i++) add_term_bounds(expr, terms[i]);
    check_limit(expr->depth <= MAX_DEPTH && expr->weight <= MAX_WEIGHT);
    return *slot = expr;
}

const Expr *expr_term(ExprPool *pool, Term term) { return from_terms(pool, term.coef != 0, &term); }

const Expr *expr_const(ExprPool *pool, int64_t value) {
    const Atom *none = NULL;
    return expr_term(pool, (Term){value, product_of(pool, 0, &none)});
}

static const Atom *new_atom(ExprPool *pool, Atom fields) {
    Atom *atom = arena_copy(pool->arena, &fields, sizeof fields);
    atom->id = pool->atom_count++;
    atom->self = expr_term(pool, (Term){1, product_of(pool, 1, (const Atom *[]){atom})});
    return atom;
}

const Atom *expr_symbol(ExprPool *pool, const char *name, int64_t lo, int64_t hi) {
    name = arena_string(pool->arena, name, strlen(name));
    return new_atom(
        pool, (Atom){ATOM_SYMBOL, .name = name, .slot = pool->symbol_count++, .lo = lo, .hi = hi});
}

const Atom *expr_axis(ExprPool *pool, const Expr *extent, int slot) {
    int64_t hi = extent->hi == INT64_MAX ? INT64_MAX : MAX(extent->hi, 1) - 1;
    return new_atom(pool, (Atom){ATOM_AXIS, .a = extent, .slot = slot, .hi = hi, .varies = true});
}

static void set_quotient_bounds(Atom *atom) {
    const Expr *a = atom->a, *b = atom->b;
    int64_t least = MAX(b->lo, 1);
    atom->lo = a->lo == INT64_MIN ? a->lo : floor_div(a->lo, a->lo < 0 ? least : b->hi);
    atom->hi = a->hi == INT64_MAX ? a->hi : floor_div(a->hi, a->hi < 0 ? b->hi : least);
    if (b->lo < 1) {
        atom->lo = MIN(atom->lo, 0);
        atom->hi = MAX(atom->hi, 0);
    }
}

const Expr *expr_atom(ExprPool *pool, AtomKind kind, const Expr *a, const Expr *b) {
    uintptr_t key[] = {kind, (uintptr_t)a, (uintptr_t)b};
    void **slot = interned(pool, offsetof(ExprPool, atoms), key, sizeof key);
    if (!*slot) {
        Atom atom = {kind, .a = a, .b = b, .lo = MAX(a->lo, 0), .hi = MAX(a->hi, 0)};
        atom.varies = a->varies || (b && b->varies);
        if (b) set_quotient_bounds(&atom);
        *slot = (void *)new_atom(pool, atom);
    }
    return ((const Atom *)*slot)->self;
}

// ---- Products ----

static int product_order(const Product *a, const Product *b) {
    if (a->count != b->count) return b->count - a->count;
    for (int i = 0; i < a->count; i++)
        if (a->atoms[i] != b->atoms[i]) return a->atoms[i]->id - b->atoms[i]->id;
    return 0;
}

static const Product *product_mul(ExprPool *pool, const Product *a, const Product *b) {
    if (!a->count || !b->count) return a->count ? a : b;
    check_limit(a->count + b->count <= MAX_DEGREE);
    const Atom *atoms[MAX_DEGREE];
    int count = 0;
    for (int i = 0, j = 0; i < a->count || j < b->count;) {
        bool first = j == b->count || (i < a->count && a->atoms[i]->id < b->atoms[j]->id);
        atoms[count++] = first ? a->atoms[i++] : b->atoms[j++];
    }
    return product_of(pool, count, atoms);
}

const Product *product_quotient(ExprPool *pool, const Product *a, const Product *b) {
    const Atom *atoms[MAX_DEGREE] = {0};
    int count = 0, matched = 0;
    for (int i = 0; i < a->count; i++) {
        if (matched < b->count && a->atoms[i] == b->atoms[matched])
            matched++;
        else
            atoms[count++] = a->atoms[i];
    }
    return matched == b->count ? product_of(pool, count, atoms) : NULL;
}

Term term_gcd(ExprPool *pool, Term a, Term b) {
    const Atom *atoms[MAX_DEGREE] = {0};
    int count = 0;
    for (int i = 0, j = 0; i < a.product->count && j < b.product->count;) {
        const Atom *left = a.product->atoms[i], *right = b.product->atoms[j];
        if (left == right && !left->varies) atoms[count++] = left;
        i += left->id <= right->id;
        j += right->id <= left->id;
    }
    if (a.coef == INT64_MIN || b.coef == INT64_MIN) a.coef = b.coef = 1;
    while (b.coef) {
        int64_t rest = a.coef % b.coef;
        a.coef = b.coef;
        b.coef = rest;
    }
    return (Term){a.coef < 0 ? -a.coef : a.coef, product_of(pool, count, atoms)};
}

// ---- Ring arithmetic ----

// a + b * factor. Multiplying by one term keeps terms in order, so this is a merge.
static const Expr *add_multiple(ExprPool *pool, const Expr *a, const Expr *b, Term factor) {
    Term terms[2 * MAX_TERMS];
    terms[0] = (Term){0};
    int count = 0, i = 0;
    for (int j = 0; j < b->count; j++) {
        Term term = {0, product_mul(pool, b->terms[j].product, factor.product)};
        if (__builtin_mul_overflow(b->terms[j].coef, factor.coef, &term.coef)) size_overflow();
        while (i < a->count && product_order(a->terms[i].product, term.product) < 0)
            terms[count++] = a->terms[i++];
        int64_t own = i < a->count && a->terms[i].product == term.product ? a->terms[i++].coef : 0;
        if (__builtin_add_overflow(term.coef, own, &term.coef)) size_overflow();
        if (term.coef) terms[count++] = term;
    }
    while (i < a->count) terms[count++] = a->terms[i++];
    return from_terms(pool, count, terms);
}

const Expr *expr_add(ExprPool *pool, const Expr *a, const Expr *b) {
    if (!a->count || !b->count) return a->count ? a : b;
    return add_multiple(pool, a, b, expr_const(pool, 1)->terms[0]);
}

const Expr *expr_sub(ExprPool *pool, const Expr *a, const Expr *b) {
    return add_multiple(pool, a, b, expr_const(pool, -1)->terms[0]);
}

const Expr *expr_mul(ExprPool *pool, const Expr *a, const Expr *b) {
    if (expr_is(a, 1) || expr_is(b, 1)) return expr_is(a, 1) ? b : a;
    const Expr *sum = expr_const(pool, 0);
    for (int i = 0; i < b->count; i++) sum = add_multiple(pool, sum, a, b->terms[i]);
    return sum;
}

const Expr *expr_offset(ExprPool *pool, const Expr *a, int64_t constant) {
    return expr_add(pool, a, expr_const(pool, constant));
}

const Expr *expr_scale(ExprPool *pool, const Expr *a, int64_t constant) {
    return expr_mul(pool, a, expr_const(pool, constant));
}

bool expr_is_const(const Expr *expr, int64_t *value) {
    if (expr->count && expr->terms[0].product->count) return false;
    *value = expr->count ? expr->terms[0].coef : 0;
    return true;
}

bool expr_is(const Expr *expr, int64_t value) {
    int64_t actual;
    return expr_is_const(expr, &actual) && actual == value;
}
