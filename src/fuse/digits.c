#include "fuse/digits.h"

#include "fuse/region.h"

#include <string.h>

typedef struct {
    ExprPool *pool;
    const Atom *axis;
    const Expr *factor;
} Search;

static bool divides_axis(const Atom *atom, void *context) {
    Search *search = context;
    ExprPool *pool = search->pool;
    if (atom->kind != ATOM_DIV || atom->b->varies) return false;
    const Expr *stride = expr_stride(pool, atom->a, search->axis);
    if (!stride || stride->count != 1 || stride->varies) return false;
    if (stride->terms[0].coef < 0) stride = expr_scale(pool, stride, -1);
    // The quotient steps once in every `factor` steps of the axis.
    const Expr *factor = expr_quotient(pool, atom->b, stride), *extent = search->axis->a;
    if (!factor || factor->count != 1 || factor->lo < 0 || expr_is(factor, 1) || factor == extent)
        return false;
    search->factor = factor;
    return expr_quotient(pool, extent, factor) != NULL;
}

bool find_split(ExprPool *pool, const Expr *index, const Atom *axis, Split *split) {
    Search search = {pool, axis};
    if (!index->depth || !expr_visit(index, divides_axis, &search)) return false;
    split->high = expr_axis(pool, expr_quotient(pool, axis->a, search.factor), LOOP_SLOT);
    split->low = expr_axis(pool, search.factor, LOOP_SLOT);
    split->whole =
        expr_add(pool, expr_mul(pool, split->high->self, search.factor), split->low->self);
    return true;
}

typedef struct {
    const Atom *atoms[MAX_AXES]; // most significant first
    int count;
} Digits;

// Rewrites `index`, and the `count` expressions in `axes`, in digits.
static const Expr *split_digits(ExprPool *pool, const Expr *index, Digits *digits, int count,
                                const Expr **axes) {
    for (int d = 0; d < digits->count && digits->count < MAX_AXES; d++) {
        Split split;
        const Atom *whole = digits->atoms[d];
        if (!find_split(pool, index, whole, &split)) continue;
        memmove(&digits->atoms[d + 1], &digits->atoms[d],
                (size_t)(digits->count++ - d) * sizeof(Atom *));
        digits->atoms[d] = split.high;
        digits->atoms[d + 1] = split.low;
        index = expr_substitute(pool, index, 1, &whole, &split.whole);
        for (int i = 0; i < count; i++)
            axes[i] = expr_substitute(pool, axes[i], 1, &whole, &split.whole);
        d = -1;
    }
    return index;
}

// The digit of `number` at `place`, which then moves on to the next.
static const Expr *take_digit(ExprPool *pool, const Expr *number, const Expr **place,
                              const Expr *extent) {
    const Expr *digit = expr_mod(pool, expr_div(pool, number, *place), extent);
    *place = expr_mul(pool, *place, extent);
    return digit;
}

const Expr *solve_index(ExprPool *pool, const Expr *index, const Expr *extent, int count,
                        const Atom *const *axes, const Expr *at, const Expr *spare,
                        const Expr **solution) {
    Digits digits = {.count = count};
    for (int i = 0; i < count; i++) {
        digits.atoms[i] = axes[i];
        solution[i] = axes[i]->self;
    }
    index = split_digits(pool, index, &digits, count, solution);

    const Expr *values[MAX_AXES] = {0}, *place = expr_const(pool, 1), *unused = place;
    for (int d = 0; d < digits.count; d++) {
        const Atom *digit = digits.atoms[d];
        const Expr *stride = values[d] ? NULL : expr_stride(pool, index, digit);
        bool flipped = stride && stride != place;
        if (!stride || (flipped && stride != expr_scale(pool, place, -1))) continue;
        const Expr *last = expr_offset(pool, digit->a, -1);
        index = expr_sub(
            pool, index,
            expr_mul(pool, place, flipped ? expr_sub(pool, last, digit->self) : digit->self));
        values[d] = take_digit(pool, at, &place, digit->a);
        if (flipped) values[d] = expr_sub(pool, last, values[d]);
        d = -1;
    }
    if (index->count || place != extent) return NULL;
    for (int d = digits.count - 1; d >= 0; d--)
        if (!values[d]) values[d] = take_digit(pool, spare, &unused, digits.atoms[d]->a);
    for (int i = 0; i < count; i++)
        solution[i] = expr_substitute(pool, solution[i], digits.count, digits.atoms, values);
    return unused;
}
