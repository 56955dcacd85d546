// Walks over expressions: substitution, searches, evaluation and printing.
#include "index/atoms.h"

#include <inttypes.h>

static bool is_leaf(const Atom *atom) {
    return atom->kind == ATOM_SYMBOL || atom->kind == ATOM_AXIS;
}

typedef struct {
    ExprPool *pool;
    int count;
    const Atom *const *from;
    const Expr *const *to;
    bool only_axes;
} Substitution;

static const Expr *substitute(const Substitution *s, const Expr *expr);

static const Expr *substitute_atom(const Substitution *s, const Atom *atom) {
    for (int i = 0; i < s->count; i++)
        if (s->from[i] == atom) return s->to[i];
    if (is_leaf(atom)) return atom->self;
    const Expr *a = substitute(s, atom->a), *b = atom->b ? substitute(s, atom->b) : NULL;
    if (a == atom->a && b == atom->b) return atom->self;
    if (b) return expr_div(s->pool, a, b);
    return atom->kind == ATOM_SIZE ? expr_sealed(s->pool, a)
                                   : expr_max(s->pool, a, expr_const(s->pool, 0));
}

static const Expr *substitute(const Substitution *s, const Expr *expr) {
    if (s->only_axes && !expr->varies) return expr;
    const Expr *sum = expr_const(s->pool, 0);
    for (int i = 0; i < expr->count; i++) {
        const Product *product = expr->terms[i].product;
        const Expr *term = expr_const(s->pool, expr->terms[i].coef);
        for (int j = 0; j < product->count; j++)
            term = expr_mul(s->pool, term, substitute_atom(s, product->atoms[j]));
        sum = expr_add(s->pool, sum, term);
    }
    return sum;
}

const Expr *expr_substitute(ExprPool *pool, const Expr *expr, int count, const Atom *const *from,
                            const Expr *const *to) {
    Substitution s = {pool, count, from, to, true};
    for (int i = 0; i < count; i++) s.only_axes &= from[i]->varies;
    return substitute(&s, expr);
}

bool expr_visit(const Expr *expr, bool (*visit)(const Atom *atom, void *context), void *context) {
    for (int i = 0; i < expr->count; i++) {
        const Product *product = expr->terms[i].product;
        for (int j = 0; j < product->count; j++) {
            const Atom *atom = product->atoms[j];
            if (!is_leaf(atom) && expr_visit(atom->a, visit, context)) return true;
            if (atom->b && expr_visit(atom->b, visit, context)) return true;
            if (visit(atom, context)) return true;
        }
    }
    return false;
}

static bool is_same(const Atom *atom, void *wanted) { return atom == wanted; }

bool expr_uses(const Expr *expr, const Atom *atom) {
    return (expr->varies || !atom->varies) && expr_visit(expr, is_same, (void *)atom);
}

const Expr *expr_stride(ExprPool *pool, const Expr *expr, const Atom *axis) {
    const Expr *stride = expr_const(pool, 0);
    for (int i = 0; i < expr->count; i++) {
        Term term = expr->terms[i];
        const Product *rest = product_quotient(pool, term.product, axis->self->terms[0].product);
        const Expr *factor = expr_term(pool, (Term){term.coef, rest ? rest : term.product});
        if (expr_uses(factor, axis)) return NULL;
        if (rest) stride = expr_add(pool, stride, factor);
    }
    return stride;
}

static int64_t evaluate_atom(const Atom *atom, const int64_t *slots) {
    if (is_leaf(atom)) return slots[atom->slot];
    int64_t a = expr_evaluate(atom->a, slots);
    return atom->b ? floor_div(a, expr_evaluate(atom->b, slots)) : MAX(a, 0);
}

int64_t expr_evaluate(const Expr *expr, const int64_t *slots) {
    int64_t sum = 0;
    bool overflow = false;
    for (int i = 0; i < expr->count; i++) {
        const Product *product = expr->terms[i].product;
        int64_t term = expr->terms[i].coef;
        for (int j = 0; j < product->count; j++)
            overflow |=
                __builtin_mul_overflow(term, evaluate_atom(product->atoms[j], slots), &term);
        overflow |= __builtin_add_overflow(sum, term, &sum);
    }
    if (overflow) size_overflow();
    return sum;
}

static const char *operand_string(Arena *arena, const Expr *expr) {
    int64_t value;
    const Term *first = expr->terms;
    bool plain = expr_is_const(expr, &value) ||
                 (expr->count == 1 && first->coef == 1 && first->product->count == 1);
    return formatted(arena, plain ? "%s" : "(%s)", expr_string(arena, expr));
}

static const char *atom_string(Arena *arena, const Atom *atom) {
    switch (atom->kind) {
    case ATOM_SYMBOL: return atom->name;
    case ATOM_AXIS: return formatted(arena, "i%d", atom->id);
    case ATOM_DIV:
        return formatted(arena, "(%s / %s)", operand_string(arena, atom->a),
                         operand_string(arena, atom->b));
    case ATOM_POS: return formatted(arena, "max(%s, 0)", expr_string(arena, atom->a));
    default: return operand_string(arena, atom->a);
    }
}

const char *expr_string(Arena *arena, const Expr *expr) {
    Text text = {arena};
    for (int i = 0; i < expr->count; i++) {
        Term term = expr->terms[i];
        uint64_t magnitude = term.coef < 0 ? -(uint64_t)term.coef : (uint64_t)term.coef;
        text_printf(&text, "%s", term.coef < 0 ? (i ? " - " : "-") : (i ? " + " : ""));
        bool with_number = magnitude != 1 || !term.product->count;
        if (with_number) text_printf(&text, "%" PRIu64, magnitude);
        for (int j = 0; j < term.product->count; j++)
            text_printf(&text, "%s%s", j || with_number ? " * " : "",
                        atom_string(arena, term.product->atoms[j]));
    }
    return expr->count ? text_string(&text) : "0";
}
