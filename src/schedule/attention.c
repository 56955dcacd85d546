#include "schedule/attention.h"

#include <float.h>
#include <math.h>

// ---- Which keys can be skipped ----

typedef struct {
    bool known;
    Bits bits;
} Fact;

static bool is_number(const RValue *value, const Fact *facts, double number) {
    return facts[value->id].known && bits_to_double(value->dtype, facts[value->id].bits) == number;
}

// Adding -inf masks a score, whatever it was, and then its weight hides what it multiplies.
static Fact deduce(const RValue *value, const Fact *facts) {
    if (value->kind == R_CONST) return (Fact){true, value->bits};
    if (value->kind != R_OP && value->kind != R_CHOOSE) return (Fact){0};
    Fact args[3] = {0};
    int count = 0, known = 0;
    for (; count < 3 && value->args[count]; count++) {
        args[count] = facts[value->args[count]->id];
        known += args[count].known;
    }
    if (value->kind == R_CHOOSE || value->op == OP_SELECT) {
        if (args[0].known) return args[args[0].bits ? 1 : 2];
        return known == 2 && args[1].bits == args[2].bits ? args[1] : (Fact){0};
    }
    if (known == count)
        return (Fact){true, op_evaluate(value->op, value->dtype, value->args[count - 1]->dtype,
                                        (Bits[]){args[0].bits, args[1].bits, args[2].bits})};
    for (int i = 0; i < count; i++) {
        bool added =
            value->op == OP_ADD || (value->op == OP_FMA && i == 2) || (value->op == OP_SUB && !i);
        bool weighs = value->op == OP_MUL && value->args[i]->op == OP_EXP;
        if ((weighs && is_number(value->args[i], facts, 0)) ||
            (added && is_number(value->args[i], facts, -INFINITY)) ||
            (value->op == OP_AND && is_number(value->args[i], facts, 0)) ||
            (value->op == OP_OR && value->dtype == KF_BOOL && is_number(value->args[i], facts, 1)))
            return args[i];
    }
    return (Fact){0};
}

static int last_score(const Attention *a) {
    return MAX(a->mixings[0].score->id, a->mixings[a->mixing_count - 1].score->id);
}

static bool masks(const Region *region, const Attention *a, const RValue *test, bool outcome) {
    Fact *facts = NEW_ARRAY(region->pool->arena, Fact, last_score(a) + 1);
    for (int id = 0; id <= last_score(a); id++)
        facts[id] =
            id == test->id ? (Fact){true, outcome} : deduce(region->values.items[id], facts);
    for (int i = 0; i < a->mixing_count; i++)
        if (!is_number(a->mixings[i].score, facts, a->peak ? -INFINITY : 0)) return false;
    return true;
}

// Beyond any number of keys, and far from overflow.
#define FAR ((int64_t)1 << 48)

// The value as an index, or NULL. `budget` bounds the search.
static const Expr *as_index(ExprPool *pool, const RValue *value, int budget) {
    if (value->dtype != KF_I64 || !budget) return NULL;
    if (value->kind == R_INDEX) return value->index;
    if (value->kind == R_CONST)
        return (int64_t)value->bits / FAR ? NULL : expr_const(pool, (int64_t)value->bits);
    if (value->kind != R_OP || (value->op != OP_ADD && value->op != OP_SUB)) return NULL;
    const Expr *a = as_index(pool, value->args[0], budget - 1),
               *b = as_index(pool, value->args[1], budget - 1);
    return a && b ? (value->op == OP_ADD ? expr_add : expr_sub)(pool, a, b) : NULL;
}

// index + sign * data >= 0, where the data, if any, is the same for all keys.
typedef struct {
    const Expr *index;
    RValue *data;
    int sign;
} Margin;

static Margin margin_of(const Region *region, const RValue *test, int keys) {
    enum { BUDGET = 6 };
    ExprPool *pool = region->pool;
    if (test->kind == R_TEST) return (Margin){test->index};
    if (test->kind != R_OP || (test->op != OP_LT && test->op != OP_LE)) return (Margin){0};
    Margin margin = {expr_const(pool, -(test->op == OP_LT))};
    for (int side = 0; side < 2; side++) {
        RValue *operand = test->args[side];
        const Expr *index = as_index(pool, operand, BUDGET);
        if (index && (operand->axes >> keys & 1 || (index->lo > -FAR && index->hi < FAR))) {
            margin.index = (side ? expr_add : expr_sub)(pool, margin.index, index);
            continue;
        }
        if (operand->dtype != KF_I64 || operand->axes >> keys & 1 || operand->pass)
            return (Margin){0};
        margin.data = operand;
        margin.sign = side ? 1 : -1;
    }
    return margin;
}

static RValue *index_value(Region *region, const Expr *index) {
    return region_value(region, (RValue){R_INDEX, .dtype = KF_I64, .index = index});
}

static RValue *apply(Region *region, Op op, const RValue *a, const RValue *b) {
    return region_value(region, (RValue){R_OP, op, KF_I64, .args = {(RValue *)a, (RValue *)b}});
}

static RValue *clamped(Region *region, const RValue *value, const RValue *lo, const RValue *hi) {
    return apply(region, OP_MIN, apply(region, OP_MAX, value, lo), hi);
}

static RValue *constant(Region *region, int64_t value) {
    return region_value(region, (RValue){R_CONST, .dtype = KF_I64, .bits = (Bits)value});
}

static bool rises(const Region *region, const Attention *a, const Expr *index, int sign) {
    for (int axis = 0; index && axis < region->axis_count; axis++) {
        const Expr *step = a->queries >> axis & 1 ? region_stride(region, index, axis) : index;
        if (a->queries >> axis & 1 && (!step || expr_scale(region->pool, step, sign)->lo < 0))
            return false;
    }
    return index != NULL;
}

// Only keys within the margin count.
static void limit_keys(Region *region, Attention *a, Margin margin) {
    ExprPool *pool = region->pool;
    const Atom *key = region->axes[a->keys].atom;
    const Expr *step = region_stride(region, margin.index, a->keys);
    if (!step || (!expr_is(step, 1) && !expr_is(step, -1))) return;
    bool ends = expr_is(step, -1);
    const Expr *rest = expr_sub(pool, margin.index, expr_mul(pool, step, key->self));
    const Expr *edge = ends ? expr_offset(pool, rest, 1) : expr_scale(pool, rest, -1);
    RValue *limit = index_value(region, edge);
    a->rising &= rises(region, a, edge, 1);
    if (margin.data) {
        bool adds = (margin.sign > 0) == ends;
        RValue *data = clamped(region, margin.data, constant(region, -FAR), constant(region, FAR));
        limit = apply(region, adds ? OP_ADD : OP_SUB, limit, data);
        a->rising &= !(margin.data->axes & a->queries) ||
                     rises(region, a, margin.data->kind == R_INDEX ? margin.data->index : NULL,
                           adds ? 1 : -1);
    }
    limit = clamped(region, limit, constant(region, 0), index_value(region, key->a));
    const RValue **known = ends ? &a->end_key : &a->first_key;
    *known = *known ? apply(region, ends ? OP_MIN : OP_MAX, *known, limit) : limit;
}

static void find_key_limits(Region *region, Attention *a) {
    ExprPool *pool = region->pool;
    for (int id = 0; id < last_score(a); id++) {
        const RValue *test = region->values.items[id];
        if (test->dtype != KF_BOOL || !(test->axes >> a->keys & 1)) continue;
        Margin margin = margin_of(region, test, a->keys);
        if (margin.index && masks(region, a, test, false)) limit_keys(region, a, margin);
        if (margin.index && masks(region, a, test, true))
            limit_keys(region, a,
                       (Margin){expr_sub(pool, expr_const(pool, -1), margin.index), margin.data,
                                -margin.sign});
    }
    region_analyse(region);
}

// ---- The reading ----

Attention find_attention(Region *region) {
    const Attending *parts = region->attends;
    AxisSet depth = region_inner(region), reduced = region_reduced(region);
    AxisSet shared = attention_shared(parts), scored = parts->mixings[0].score->axes & ~reduced;
    AxisSet width = (((AxisSet)2 << (region->axis_count - 1)) - 1) & ~reduced & ~scored;
    Attention a = {scored & shared,
                   scored & ~shared,
                   __builtin_ctz(reduced & ~depth),
                   __builtin_ctz(depth),
                   width ? __builtin_ctz(width) : NO_AXIS,
                   {parts->scorings[0], parts->scorings[1]},
                   {parts->mixings[0], parts->mixings[1]},
                   parts->scoring_count,
                   parts->mixing_count,
                   parts->peak,
                   parts->total,
                   parts->weights,
                   parts->safe,
                   .rising = true};
    EACH (store, region->stores) {
        if (store->axes & width)
            PUSH(region->pool->arena, a.stores, store);
        else
            PUSH(region->pool->arena, a.row_stores, store);
    }
    find_key_limits(region, &a);
    return a;
}

Val attention_least_peak(Body *body, const Attention *attention) {
    kf_dtype dtype = attention->mixings[0].score->dtype;
    return k_const(body->kernel, dtype,
                   bits_from_double(dtype, dtype == KF_F64 ? -DBL_MAX : -FLT_MAX));
}

Val attention_scale(const Attention *attention, Val total) {
    Val one = k_real(total, 1);
    return k_div(one,
                 attention->safe ? k_select(k_eq(total, k_real(total, 0)), one, total) : total);
}
