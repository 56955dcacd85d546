// The index algebra against brute force.
#include "testing.h"

#include "base/random.h"
#include "index/shape.h"

enum { SYMBOLS = 3, AXES = 3, SLOTS = SYMBOLS + AXES, POINTS = 40 };

// An expression, beside the values that plain arithmetic gives at each sample point.
typedef struct {
    const Expr *expr;
    int64_t values[POINTS];
} Sampled;

typedef struct {
    ExprPool pool;
    Random random;
    const Atom *atoms[SLOTS];
    int64_t points[POINTS][SLOTS];
} World;

static int64_t pick(World *w, int64_t count) { return random_between(&w->random, 0, count - 1); }
static int64_t rounded_down(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

static Sampled leaf(World *w, const Expr *expr) {
    Sampled s = {expr};
    for (int p = 0; p < POINTS; p++) s.values[p] = expr_evaluate(expr, w->points[p]);
    return s;
}

// The first two symbols are sizes, sampled from 1; the third has either sign.
static const Expr *random_extent(World *w) {
    const Expr *extent = expr_const(&w->pool, 1 + pick(w, 6));
    for (int i = 0; i < 2; i++)
        if (!pick(w, 3)) extent = expr_mul(&w->pool, extent, w->atoms[i]->self);
    return pick(w, 6) ? extent : expr_sealed(&w->pool, expr_offset(&w->pool, extent, 1));
}

static void populate(World *w) {
    for (int i = 0; i < SYMBOLS; i++)
        w->atoms[i] = expr_symbol(&w->pool, (const char *[]){"n", "m", "s"}[i],
                                  i < 2 ? 0 : INT64_MIN, INT64_MAX);
    for (int i = SYMBOLS; i < SLOTS; i++) w->atoms[i] = expr_axis(&w->pool, random_extent(w), i);
    for (int p = 0; p < POINTS; p++) {
        int64_t *point = w->points[p];
        for (int i = 0; i < SYMBOLS; i++) point[i] = i < 2 ? 1 + pick(w, 5) : pick(w, 13) - 6;
        for (int i = SYMBOLS; i < SLOTS; i++) {
            int64_t extent = expr_evaluate(w->atoms[i]->a, point);
            point[i] = pick(w, 3) ? pick(w, extent) : pick(w, 2) * (extent - 1);
        }
    }
}

static Sampled random_expr(World *w, int depth) {
    static const Expr *(*const build[])(ExprPool *, const Expr *, const Expr *) = {
        expr_add, expr_sub, expr_min, expr_max, expr_mul, expr_div, expr_mod, expr_ceil_div};
    if (!depth)
        return leaf(w, pick(w, 5) ? w->atoms[pick(w, SLOTS)]->self
                                  : expr_const(&w->pool, pick(w, 9) - 4));
    int op = pick(w, 4) ? (int)pick(w, COUNT_OF(build)) : 0;
    Sampled a = random_expr(w, depth - 1);
    Sampled b = op >= 4 ? leaf(w, random_extent(w)) : random_expr(w, (int)pick(w, depth));
    Sampled s = {build[op](&w->pool, a.expr, b.expr)};
    for (int p = 0; p < POINTS; p++) {
        int64_t x = a.values[p], y = b.values[p], down = op >= 4 ? rounded_down(x, y) : 0;
        int64_t up = op >= 4 ? -rounded_down(-x, y) : 0;
        s.values[p] =
            (int64_t[]){x + y, x - y, MIN(x, y), MAX(x, y), x * y, down, x - down * y, up}[op];
    }
    return s;
}

static void check_sampled(World *w, const Sampled *s) {
    ExprPool *pool = &w->pool;
    const Atom *axis = w->atoms[SYMBOLS];
    bool nonnegative = expr_nonnegative(pool, s->expr);
    const Expr *stride = expr_stride(pool, s->expr, axis);
    const Expr *first =
        expr_substitute(pool, s->expr, 1, &axis, (const Expr *[]){expr_const(pool, 0)});
    for (int p = 0; p < POINTS; p++) {
        int64_t value = s->values[p], *point = w->points[p];
        if (expr_evaluate(s->expr, point) != value)
            fail_msg("%s is wrong", expr_string(pool->arena, s->expr));
        assert_true(s->expr->lo <= value && value <= s->expr->hi);
        assert_true(!nonnegative || value >= 0);
        if (stride)
            assert_int_equal(value, expr_evaluate(first, point) +
                                        point[axis->slot] * expr_evaluate(stride, point));
    }
}

GUARDED_TEST(simplification_keeps_values_and_bounds) {
    for (uint64_t seed = 0; seed < 4000; seed++) {
        Arena arena = {0};
        World w = {expr_pool(&arena, NULL), {seed}};
        populate(&w);
        for (int i = 0; i < 5; i++) {
            Sampled s = random_expr(&w, 1 + i);
            check_sampled(&w, &s);
        }
        arena_free(&arena);
    }
}

GUARDED_TEST(flattening_and_unflattening_cancel) {
    for (uint64_t seed = 0; seed < 2000; seed++) {
        Arena arena = {0};
        World w = {expr_pool(&arena, NULL), {seed}};
        populate(&w);
        Dims shape = {0}, coords = {0};
        for (int64_t d = pick(&w, 4); d >= 0; d--) {
            dims_append(&shape, random_extent(&w));
            dims_append(&coords, expr_axis(&w.pool, shape.at[shape.rank - 1], 0)->self);
            if (expr_is(shape.at[shape.rank - 1], 1))
                coords.at[shape.rank - 1] = expr_const(&w.pool, 0);
        }
        Dims again = shape_unflatten(&w.pool, &shape, shape_flatten(&w.pool, &shape, &coords));
        if (!dims_equal(&again, &coords))
            fail_msg("%s gives %s", dims_string(&arena, &shape), dims_string(&arena, &again));
        const Expr *count = shape_extent(&w.pool, &shape),
                   *flat = expr_axis(&w.pool, count, 0)->self;
        again = shape_unflatten(&w.pool, &shape, flat);
        if (!expr_is(count, 1)) assert_ptr_equal(shape_flatten(&w.pool, &shape, &again), flat);
        arena_free(&arena);
    }
}

static void square_a_huge_size(void *pool) {
    const Expr *huge = expr_const(pool, 1L << 40);
    expr_mul(pool, huge, huge);
}

TEST(overflow_is_refused) {
    Arena arena = {0};
    ExprPool pool = expr_pool(&arena, NULL);
    assert_int_equal(attempt(square_a_huge_size, &pool), KF_BAD_INPUT);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simplification_keeps_values_and_bounds),
        cmocka_unit_test(flattening_and_unflattening_cancel),
        cmocka_unit_test(overflow_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
