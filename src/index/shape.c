#include "index/shape.h"

#include <string.h>

void dims_insert(Dims *dims, int position, const Expr *expr) {
    if (dims->rank == KF_MAX_RANK)
        fail(KF_UNSUPPORTED, "a tensor may have at most %d dimensions", KF_MAX_RANK);
    for (int d = dims->rank++; d > position; d--) dims->at[d] = dims->at[d - 1];
    dims->at[position] = expr;
}

void dims_append(Dims *dims, const Expr *expr) { dims_insert(dims, dims->rank, expr); }

void dims_remove(Dims *dims, int position) {
    for (int d = position + 1; d < dims->rank; d++) dims->at[d - 1] = dims->at[d];
    dims->at[--dims->rank] = NULL;
}

Dims dims_picked(const Dims *from, uint32_t dims) {
    Dims part = {0};
    for (int d = 0; d < from->rank; d++)
        if (dims >> d & 1) dims_append(&part, from->at[d]);
    return part;
}

bool dims_equal(const Dims *a, const Dims *b) {
    return a->rank == b->rank && !memcmp(a->at, b->at, (size_t)a->rank * sizeof(Expr *));
}

const char *dims_string(Arena *arena, const Dims *dims) {
    Text text = {arena};
    for (int d = 0; d < dims->rank; d++)
        text_printf(&text, "%s%s", d ? ", " : "", expr_string(arena, dims->at[d]));
    return formatted(arena, "[%s]", text_string(&text));
}

const Expr *dims_dot(ExprPool *pool, const Dims *a, const Dims *b) {
    const Expr *sum = expr_const(pool, 0);
    for (int d = 0; d < a->rank; d++) sum = expr_add(pool, sum, expr_mul(pool, a->at[d], b->at[d]));
    return sum;
}

const Expr *shape_count(ExprPool *pool, const Dims *shape) {
    const Expr *count = expr_const(pool, 1);
    for (int d = 0; d < shape->rank; d++) count = expr_mul(pool, count, shape->at[d]);
    return count;
}

const Expr *shape_extent(ExprPool *pool, const Dims *shape) {
    Dims sealed = *shape;
    for (int d = 0; d < shape->rank; d++) sealed.at[d] = expr_sealed(pool, shape->at[d]);
    return shape_count(pool, &sealed);
}

Dims shape_strides(ExprPool *pool, const Dims *shape) {
    Dims strides = {shape->rank};
    const Expr *stride = expr_const(pool, 1);
    for (int d = shape->rank - 1; d >= 0; d--) {
        strides.at[d] = stride;
        stride = expr_mul(pool, stride, expr_sealed(pool, shape->at[d]));
    }
    return strides;
}

const Expr *shape_flatten(ExprPool *pool, const Dims *shape, const Dims *coords) {
    Dims strides = shape_strides(pool, shape);
    return dims_dot(pool, coords, &strides);
}

Dims shape_unflatten(ExprPool *pool, const Dims *shape, const Expr *flat) {
    Dims coords = shape_strides(pool, shape);
    const Expr *outer = expr_const(pool, 0); // the flat position among the dimensions before d
    for (int d = 0; d < shape->rank; d++) {
        if (expr_is(shape->at[d], 1)) {
            coords.at[d] = expr_const(pool, 0);
            continue;
        }
        const Expr *through = expr_div(pool, flat, coords.at[d]);
        coords.at[d] =
            expr_sub(pool, through, expr_mul(pool, outer, expr_sealed(pool, shape->at[d])));
        outer = through;
    }
    return coords;
}

int64_t size_hint(const Assumptions *assumptions, const Expr *size) {
    return expr_evaluate(size, assumptions->sizes);
}

bool assume_at_least(Assumptions *assumptions, const Expr *a, int64_t b) {
    ExprPool *pool = assumptions->pool;
    bool holds = size_hint(assumptions, a) >= b;
    const Expr *guard =
        holds ? expr_offset(pool, a, -b) : expr_sub(pool, expr_const(pool, b - 1), a);
    if (guard->lo >= 0) return holds;
    EACH (known, assumptions->guards) {
        if (expr_sub(pool, guard, *known)->lo >= 0) return holds;
        if (expr_sub(pool, *known, guard)->lo < 0) continue;
        *known = guard; // It implies the one that it replaces.
        return holds;
    }
    PUSH(pool->arena, assumptions->guards, guard);
    return holds;
}

bool assume_may_reach(Assumptions *assumptions, const Expr *a, int64_t b) {
    return assumptions->any_size ? a->hi >= b : assume_at_least(assumptions, a, b);
}

bool assume_must_reach(Assumptions *assumptions, const Expr *a, int64_t b) {
    return assumptions->any_size ? a->lo >= b : assume_at_least(assumptions, a, b);
}

// The part of a term that varies, or the rest of it.
static const Expr *part_of(ExprPool *pool, Term term, bool varying) {
    const Expr *part = expr_const(pool, varying ? 1 : term.coef);
    for (int i = 0; i < term.product->count; i++)
        if (term.product->atoms[i]->varies == varying)
            part = expr_mul(pool, part, term.product->atoms[i]->self);
    return part;
}

bool assume_multiple(Assumptions *assumptions, const Expr *index, int64_t factor) {
    ExprPool *pool = assumptions->pool;
    const Expr *divisor = expr_const(pool, factor);
    for (int i = 0; i < index->count; i++) {
        if (index->terms[i].coef % factor == 0) continue;
        const Expr *varying = part_of(pool, index->terms[i], true), *step = expr_const(pool, 0);
        for (int j = 0; j < index->count; j++)
            if (part_of(pool, index->terms[j], true) == varying)
                step = expr_add(pool, step, part_of(pool, index->terms[j], false));
        if (assume_may_reach(assumptions, expr_mod(pool, step, divisor), 1)) return false;
    }
    return true;
}

static const Expr *reach(Assumptions *assumptions, const Expr *index, int64_t limit);

static const Expr *atom_reach(Assumptions *assumptions, const Atom *atom, int64_t limit) {
    ExprPool *pool = assumptions->pool;
    if (!atom->varies)
        return expr_scale(pool, atom->self, assume_at_least(assumptions, atom->self, 0) ? 1 : -1);
    if (atom->kind == ATOM_AXIS) return expr_offset(pool, atom->a, -1);
    const Expr *inner = reach(assumptions, atom->a, limit);
    if (!inner || !atom->b) return inner;
    if (!reach(assumptions, atom->b, limit)) return NULL;
    return atom->b->varies ? inner : expr_offset(pool, expr_div(pool, inner, atom->b), 1);
}

// A bound on the magnitude of `index`, or NULL if it may pass the limit.
static const Expr *reach(Assumptions *assumptions, const Expr *index, int64_t limit) {
    ExprPool *pool = assumptions->pool;
    const Expr *sum = expr_const(pool, 0);
    for (int i = 0; i < index->count; i++) {
        Term term = index->terms[i];
        if (term.coef >= limit || term.coef <= -limit) return NULL;
        const Expr *product = expr_const(pool, MAX(term.coef, -term.coef));
        for (int j = 0; j < term.product->count; j++) {
            const Expr *factor = atom_reach(assumptions, term.product->atoms[j], limit);
            if (!factor) return NULL;
            product = expr_mul(pool, product, factor);
        }
        sum = expr_add(pool, sum, product);
    }
    return assume_at_least(assumptions, sum, limit) ? NULL : sum;
}

static bool is_open(const Atom *atom, void *context) {
    (void)context;
    return atom->kind == ATOM_SYMBOL || (atom->kind == ATOM_AXIS && atom->a->lo < atom->a->hi);
}

bool assume_within(Assumptions *assumptions, const Expr *index, int64_t limit) {
    if (assumptions->any_size && expr_visit(index, is_open, NULL)) return false;
    return reach(assumptions, index, limit) != NULL;
}

static int64_t atom_class(Assumptions *assumptions, const Atom *atom) {
    static const int64_t classes[][2] = {
        {4096, 16384}, {256, 1024}, {16, 64}, {2, 6}}; // from, typical
    Assumptions unguarded = {assumptions->pool, assumptions->sizes};
    if (assumptions->any_size) assumptions = &unguarded;
    int sign = assume_at_least(assumptions, atom->self, 0) ? 1 : -1;
    const Expr *magnitude = expr_scale(assumptions->pool, atom->self, sign);
    for (int i = 0; i < COUNT_OF(classes); i++)
        if (assume_at_least(assumptions, magnitude, classes[i][0])) return sign * classes[i][1];
    return sign;
}

int64_t size_class(Assumptions *assumptions, const Expr *size) {
    double sum = 0;
    for (int i = 0; i < size->count; i++) {
        const Product *product = size->terms[i].product;
        double term = (double)size->terms[i].coef;
        for (int j = 0; j < product->count; j++)
            term *= (double)atom_class(assumptions, product->atoms[j]);
        sum += term;
    }
    return (int64_t)MAX(MIN(sum, 0x1p50), -0x1p50);
}
