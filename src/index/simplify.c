// Division, minimum and maximum, and the symbolic bounds that simplify them.
#include "index/atoms.h"

static const Expr *atom_bound(ExprPool *pool, const Atom *atom, bool upper) {
    if (atom->kind == ATOM_AXIS)
        return upper ? expr_offset(pool, atom->a, -1) : expr_const(pool, 0);
    const Expr *inner = atom->b && atom->b->varies ? NULL : expr_bound(pool, atom->a, upper);
    if (!inner) return NULL;
    if (atom->kind == ATOM_DIV) return expr_div(pool, inner, atom->b);
    return expr_max(pool, inner, expr_const(pool, 0));
}

// Each term may hold one atom that varies, times sizes that are not negative.
const Expr *expr_bound(ExprPool *pool, const Expr *expr, bool upper) {
    if (!expr->varies) return expr;
    const Expr *sum = expr_const(pool, 0);
    for (int i = 0; i < expr->count; i++) {
        Term term = expr->terms[i];
        const Expr *bound = expr_const(pool, term.coef);
        int varying = 0;
        bool signs_known = true;
        for (int j = 0; j < term.product->count; j++) {
            const Atom *atom = term.product->atoms[j];
            const Expr *factor =
                atom->varies ? atom_bound(pool, atom, upper == (term.coef > 0)) : atom->self;
            if (!factor) return NULL;
            varying += atom->varies;
            signs_known &= atom->varies || atom->lo >= 0;
            bound = expr_mul(pool, bound, factor);
        }
        if (varying > 1 || (varying && !signs_known)) return NULL;
        sum = expr_add(pool, sum, bound);
    }
    return sum;
}

bool expr_nonnegative(ExprPool *pool, const Expr *expr) {
    if (expr->lo >= 0) return true;
    const Expr *least = expr_bound(pool, expr, false);
    return least && least->lo >= 0;
}

// Splits a into quotient * b + rest, term by term.
static const Expr *divide_terms(ExprPool *pool, const Expr *a, Term b, const Expr **rest) {
    const Expr *quotient = expr_const(pool, 0);
    *rest = quotient;
    for (int i = 0; i < a->count; i++) {
        Term term = a->terms[i];
        const Product *product = product_quotient(pool, term.product, b.product);
        if (product && b.coef > 0 && term.coef % b.coef == 0)
            quotient =
                expr_add(pool, quotient, expr_term(pool, (Term){term.coef / b.coef, product}));
        else
            *rest = expr_add(pool, *rest, expr_term(pool, term));
    }
    return quotient;
}

const Expr *expr_quotient(ExprPool *pool, const Expr *a, const Expr *b) {
    if (a == b && b->count) return expr_const(pool, 1);
    if (b->count != 1) return NULL;
    const Expr *rest, *quotient = divide_terms(pool, a, b->terms[0], &rest);
    return rest->count ? NULL : quotient;
}

// floor(a / b) if bounds show that it is one number whatever a is, else NULL.
static const Expr *constant_quotient(ExprPool *pool, const Expr *a, const Expr *b) {
    int64_t divisor;
    if (expr_is_const(b, &divisor) && a->lo > INT64_MIN && a->hi < INT64_MAX &&
        floor_div(a->lo, divisor) == floor_div(a->hi, divisor))
        return expr_const(pool, floor_div(a->lo, divisor));
    if (a->lo >= -1 && a->hi < 0) return expr_const(pool, -1);
    if (!expr_nonnegative(pool, a)) return NULL;
    const Expr *most = expr_bound(pool, a, true);
    if (!most || most->hi == INT64_MAX - 1) return NULL;
    const Expr *limit = expr_offset(pool, most, 1);
    // A positive number that divides b, which is positive, is at most b.
    bool below = expr_sub(pool, b, limit)->lo >= 0 || expr_quotient(pool, b, limit);
    return below ? expr_const(pool, 0) : NULL;
}

// floor(a / b) for an `a` with no term that b divides.
static const Expr *divide_rest(ExprPool *pool, const Expr *a, const Expr *b) {
    const Expr *known = constant_quotient(pool, a, b);
    if (known) return known;
    for (int i = 0; i < a->count; i++) {
        Term term = a->terms[i];
        // (x / d + y) / b is (x + y * d) / (d * b).
        const Atom *atom = term.product->count == 1 ? term.product->atoms[0] : NULL;
        if (atom && atom->kind == ATOM_DIV && term.coef == 1 &&
            (atom->varies || (!a->varies && atom->b->lo >= 1))) {
            const Expr *others = expr_mul(pool, expr_sub(pool, a, atom->self), atom->b);
            return expr_div(pool, expr_add(pool, atom->a, others), expr_mul(pool, atom->b, b));
        }
        // (x * f + y) / (f * g) is (x + y / f) / g: worth it when y / f is a number.
        if (b->count != 1) continue;
        Term factor = term_gcd(pool, term, b->terms[0]);
        const Expr *f = expr_term(pool, factor), *y;
        if (expr_is(f, 1) || f->lo < 0) continue;
        const Expr *x = divide_terms(pool, a, factor, &y);
        const Expr *carry = constant_quotient(pool, y, f);
        if (carry) return expr_div(pool, expr_add(pool, x, carry), expr_quotient(pool, b, f));
    }
    // A size has one spelling: (n - 1) / 2 + 1 is (n + 1) / 2.
    Term last = a->terms[a->count - 1];
    int64_t divisor, whole = 0;
    if (!a->varies && !last.product->count && expr_is_const(b, &divisor))
        whole = floor_div(last.coef, divisor);
    if (whole) a = expr_sub(pool, a, expr_scale(pool, b, whole));
    return expr_offset(pool, expr_atom(pool, ATOM_DIV, a, b), whole);
}

const Expr *expr_div(ExprPool *pool, const Expr *a, const Expr *b) {
    int64_t dividend, divisor;
    if (b->hi < 1 || !a->count) return expr_const(pool, 0);
    if (expr_is_const(a, &dividend) && expr_is_const(b, &divisor))
        return expr_const(pool, floor_div(dividend, divisor));
    if (a == b) return expr_const(pool, 1);
    if (b->count != 1) return divide_rest(pool, a, b);
    const Expr *rest, *quotient = divide_terms(pool, a, b->terms[0], &rest);
    return rest->count ? expr_add(pool, quotient, divide_rest(pool, rest, b)) : quotient;
}

const Expr *expr_mod(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_sub(pool, a, expr_mul(pool, expr_div(pool, a, b), b));
}

const Expr *expr_ceil_div(ExprPool *pool, const Expr *a, const Expr *b) {
    const Expr *exact = expr_quotient(pool, a, b);
    return exact ? exact : expr_div(pool, expr_offset(pool, expr_add(pool, a, b), -1), b);
}

// max(max(a, 0) - c, 0) is max(a - c, 0), which keeps the size of a slice of a slice flat.
static const Expr *positive_part(ExprPool *pool, const Expr *expr) {
    Term first = expr->terms[0];
    const Atom *atom =
        first.coef == 1 && first.product->count == 1 ? first.product->atoms[0] : NULL;
    const Expr *rest = atom && atom->kind == ATOM_POS ? expr_sub(pool, expr, atom->self) : NULL;
    if (rest && rest->hi <= 0)
        return expr_max(pool, expr_add(pool, atom->a, rest), expr_const(pool, 0));
    return expr_atom(pool, ATOM_POS, expr, NULL);
}

const Expr *expr_max(ExprPool *pool, const Expr *a, const Expr *b) {
    const Expr *excess = expr_sub(pool, a, b), *deficit = expr_sub(pool, b, a);
    if (expr_nonnegative(pool, excess)) return a;
    if (expr_nonnegative(pool, deficit)) return b;
    // One of the two spellings is chosen, so that max(a, b) and max(b, a) are the same.
    if (excess->terms[0].coef < 0) return expr_add(pool, a, positive_part(pool, deficit));
    return expr_add(pool, b, positive_part(pool, excess));
}

const Expr *expr_min(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_sub(pool, expr_add(pool, a, b), expr_max(pool, a, b));
}

const Expr *expr_sealed(ExprPool *pool, const Expr *size) {
    if (!size->count || (size->count == 1 && size->lo >= 0)) return size;
    Term common = size->terms[0];
    for (int i = 0; i < size->count; i++) common = term_gcd(pool, common, size->terms[i]);
    const Expr *factor = expr_term(pool, common);
    if (factor->lo < 0) return expr_atom(pool, ATOM_SIZE, size, NULL);
    return expr_mul(pool, factor,
                    expr_atom(pool, ATOM_SIZE, expr_quotient(pool, size, factor), NULL));
}
