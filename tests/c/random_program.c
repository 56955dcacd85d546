#include "random_program.h"

#include <math.h>

enum { EXACT_BELOW = 1 << 22, MOST_ELEMENTS = 400000 };

typedef RandomProgram Program;

static int64_t pick(Program *p, int64_t count) { return random_between(&p->random, 0, count - 1); }
#define ONE_OF(p, type, ...) ((type[]){__VA_ARGS__})[pick(p, COUNT_OF(((type[]){__VA_ARGS__})))]
#define NAME(p, ...) ONE_OF(p, const char *, __VA_ARGS__)

static Value number(Program *p, int64_t value) { return value_int(p->graph, value); }
static Value between(Program *p, int64_t lo, int64_t hi) {
    return number(p, random_between(&p->random, lo, hi));
}
static const Dims *shape_of(const Tracked *t) { return &t->value.node->shape; }
static int any_dim(Program *p, const Tracked *t) { return (int)pick(p, MAX(shape_of(t)->rank, 1)); }
static Value size_at(Program *p, const Tracked *t, int dim) {
    return CALL(p->graph, "size", t->value, number(p, dim));
}
static double count_of(Program *p, const Tracked *t) {
    return (double)expr_evaluate(shape_count(&p->graph->pool, shape_of(t)), p->sizes);
}

static kf_dtype any_dtype(Program *p) {
    return pick(p, 2)   ? KF_F32
           : pick(p, 3) ? ONE_OF(p, kf_dtype, KF_BF16, KF_F16, KF_F64, KF_I32, KF_I64)
                        : (kf_dtype)pick(p, DTYPE_COUNT);
}

// Recent values are likelier, which makes chains.
static Tracked operand(Program *p) {
    int count = p->values.count;
    return p->values.items[count - 1 - pick(p, pick(p, 3) ? MIN(count, 2) : count)];
}

static Tracked exact_operand(Program *p) {
    Tracked t = operand(p);
    while (t.error) t = p->values.items[pick(p, p->values.count)];
    return t;
}

static Tracked with_value(Tracked t, Value value) {
    t.value = value;
    return t;
}

static Tracked tamed(Program *p, Tracked t) {
    if (t.bound <= INPUT_BOUND || !is_float(t.value.node->dtype)) return t;
    t.bound = INPUT_BOUND;
    return with_value(
        t, CALL(p->graph, "clamp", t.value, number(p, -INPUT_BOUND), number(p, INPUT_BOUND)));
}

static Tracked real(Program *p, Tracked t) {
    if (t.value.node->dtype == KF_F64) return tamed(p, t);
    if (!is_float(t.value.node->dtype)) t.bound = INFINITY;
    return tamed(p, with_value(t, CALL(p->graph, "f32", t.value)));
}

static Value some_dims(Program *p, const Tracked *t) {
    Value dims[KF_MAX_RANK];
    int count = 0, rank = shape_of(t)->rank;
    if (pick(p, 2)) return number(p, pick(p, 2) ? -1 : any_dim(p, t));
    for (int d = 0; d < rank; d++)
        if (pick(p, 2)) dims[count++] = number(p, d);
    return value_list(p->graph, count, dims);
}

// ---- Steps. One that does not fit its operands fails, and another is tried. ----

static Tracked arithmetic(Program *p) {
    Graph *g = p->graph;
    Tracked a = exact_operand(p),
            b = pick(p, 4) ? exact_operand(p) : (Tracked){between(p, -3, 3), 3};
    if (b.value.node && is_float(a.value.node->dtype) != is_float(b.value.node->dtype)) {
        a = real(p, a);
        b = real(p, b);
    }
    if ((a.bound + 1) * (b.bound + 1) > EXACT_BELOW) {
        a = tamed(p, a);
        if (b.value.node) b = tamed(p, b);
    }
    Tracked result = {.bound = (a.bound + 1) * (b.bound + 1)};
    const char *name = pick(p, 3) ? NAME(p, "add", "sub", "mul", "maximum", "minimum")
                                  : NAME(p, "lt", "ge", "eq", "logical_xor", "bitwise_and",
                                         "bitwise_right_shift", "remainder", "fmod");
    if (!pick(p, 12) && !is_float(a.value.node->dtype)) name = "floor_divide";
    if (name[0] == 'r' || name[0] == 'f')
        b.value =
            CALL(g, "masked_fill", b.value, CALL(g, "eq", b.value, number(p, 0)), number(p, 3));
    if (!pick(p, 8))
        return with_value(result,
                          CALL(g, "where", CALL(g, "gt", exact_operand(p).value, number(p, 0)),
                               a.value, b.value));
    return with_value(result, CALL(g, name, a.value, b.value));
}

static Tracked multiply_add(Program *p) {
    Tracked factor = real(p, exact_operand(p));
    Value product = CALL(p->graph, "mul", factor.value, real(p, exact_operand(p)).value);
    Value terms[] = {product, real(p, exact_operand(p)).value, product};
    return (Tracked){graph_call(p->graph, NAME(p, "add", "sub"), 2, terms + pick(p, 2)), 100};
}

static Tracked cast(Program *p) {
    Tracked t = exact_operand(p);
    if (!pick(p, 3))
        return with_value(t,
                          CALL(p->graph, NAME(p, "neg", "abs", "relu", "sign", "clone"), t.value));
    kf_dtype dtype = any_dtype(p);
    if (is_float(dtype) && !is_float(t.value.node->dtype)) t = real(p, t);
    t.bound *= 1.25;
    return with_value(t, CALL(p->graph, dtype_name(dtype), t.value));
}

static Value reshaped(Program *p, Tracked t) {
    Graph *g = p->graph;
    int dim = any_dim(p, &t);
    if (!pick(p, 3))
        return CALL(g, "reshape", t.value, value_shape(g, shape_of((Tracked[]){operand(p)})));
    if (pick(p, 2))
        return CALL(g, "flatten", t.value, number(p, dim),
                    between(p, dim, MAX(shape_of(&t)->rank - 1, dim)));
    Value part = between(p, 1, 4), sizes[] = {part, number(p, -1), part};
    int64_t size = expr_evaluate(size_at(p, &t, dim).integer, p->sizes);
    if (size % part.integer->lo) fail(KF_BAD_INPUT, "uneven");
    return CALL(g, "unflatten", t.value, number(p, dim), value_list(g, 2, sizes + pick(p, 2)));
}

static Value sliced(Program *p, Tracked t) {
    Graph *g = p->graph;
    Value dim = number(p, any_dim(p, &t)), none = {0};
    switch (pick(p, 5)) {
    case 0: return CALL(g, "select", t.value, dim, between(p, -1, 0));
    case 1: return CALL(g, "transpose", t.value, dim, number(p, any_dim(p, &t)));
    case 2: return CALL(g, "unsqueeze", t.value, dim);
    default:
        return CALL(g, "slice", t.value, dim, pick(p, 2) ? none : between(p, -4, 3),
                    pick(p, 2) ? none : between(p, -3, 20), between(p, 1, 1 + pick(p, 3)));
    }
}

static Tracked view(Program *p) {
    Graph *g = p->graph;
    Tracked t = operand(p);
    Value dim = number(p, any_dim(p, &t));
    switch (pick(p, 10)) {
    case 0: return with_value(t, CALL(g, "flip", t.value, dim));
    case 1:
        return with_value(
            t, CALL(g, "expand", t.value, value_shape(g, shape_of((Tracked[]){operand(p)}))));
    case 2: return with_value(t, CALL(g, "transpose", t.value, dim, number(p, -1)));
    case 3:
    case 4:
    case 5: return with_value(t, reshaped(p, t));
    default: return with_value(t, sliced(p, t));
    }
}

static Tracked join(Program *p) {
    Graph *g = p->graph;
    Tracked a = operand(p), b = operand(p);
    Value dim = number(p, any_dim(p, &a));
    a.bound = fmax(a.bound, 3);
    switch (pick(p, 4)) {
    case 0: return with_value(a, CALL(g, "roll", a.value, between(p, -5, 5), dim));
    case 1: {
        Value widths[] = {between(p, -1, 3), between(p, 0, 9), between(p, 0, 1), between(p, 0, 1)};
        Value mode =
            value_string(g, NAME(p, "constant", "constant", "reflect", "replicate", "circular"));
        return with_value(a, CALL(g, "pad", a.value, value_list(g, pick(p, 2) ? 2 : 4, widths),
                                  mode, number(p, 3)));
    }
    default:
        if (a.value.node->dtype != b.value.node->dtype) b = a;
        Value pieces = value_list(g, 2 + (int)pick(p, 2), (Value[]){a.value, b.value, a.value});
        return (Tracked){CALL(g, NAME(p, "cat", "cat", "stack"), pieces, dim),
                         fmax(a.bound, b.bound), fmax(a.error, b.error)};
    }
}

static Tracked reduce(Program *p) {
    Graph *g = p->graph;
    Tracked t = exact_operand(p);
    Value keep = value_bool(g, pick(p, 3));
    switch (pick(p, 8)) {
    case 0:
        return (Tracked){CALL(g, NAME(p, "argmax", "argmin"), t.value,
                              pick(p, 4) ? number(p, any_dim(p, &t)) : (Value){0}, keep),
                         INFINITY};
    case 1: return (Tracked){CALL(g, NAME(p, "any", "all"), t.value, some_dims(p, &t), keep), 1};
    case 2: return (Tracked){CALL(g, "prod", CALL(g, "sign", t.value), some_dims(p, &t), keep), 1};
    case 3:
    case 4: return with_value(t, CALL(g, NAME(p, "amax", "amin"), t.value, some_dims(p, &t), keep));
    default:
        t = tamed(p, t);
        return (Tracked){CALL(g, "sum", t.value, some_dims(p, &t), keep), t.bound * MOST_ELEMENTS};
    }
}

static Tracked smooth(Program *p) {
    Graph *g = p->graph;
    Tracked t = real(p, operand(p));
    Value dim = number(p, pick(p, 2) ? -1 : any_dim(p, &t)), none = {0};
    double error = 8 * t.error + 1e-4;
    switch (pick(p, 7)) {
    case 0:
        return (Tracked){CALL(g, NAME(p, "tanh", "sigmoid", "gelu", "softplus", "sin"), t.value),
                         10, error};
    case 1:
        return (Tracked){
            CALL(g, NAME(p, "mean", "logsumexp"), t.value, some_dims(p, &t), value_bool(g, true)),
            25, error};
    case 2:
        return (Tracked){
            CALL(g, "var", t.value, some_dims(p, &t), number(p, 0), value_bool(g, true)), 100,
            5 * error};
    case 3:
        return (Tracked){CALL(g, NAME(p, "softmax", "log_softmax"), t.value, dim), 35, error / 4};
    case 4:
        return (Tracked){
            CALL(g, "layer_norm", t.value, size_at(p, &t, -1), none, none, number(p, 1)), 20,
            error};
    case 5:
        return (Tracked){CALL(g, "group_norm", t.value, between(p, 1, 2), none, none, number(p, 1)),
                         20, error};
    default: {
        Tracked other = real(p, operand(p));
        return (Tracked){CALL(g, NAME(p, "add", "sub"), t.value, other.value), 2 * INPUT_BOUND,
                         t.error + other.error};
    }
    }
}

static Tracked lookup(Program *p) {
    Graph *g = p->graph;
    Tracked t = operand(p), positions = exact_operand(p);
    int dim = any_dim(p, &t);
    bool gather = pick(p, 2);
    if (!gather && shape_of(&positions)->rank > 1)
        positions.value = CALL(g, "select", positions.value, number(p, 0), number(p, 0));
    Value within = CALL(g, "remainder", CALL(g, "i64", positions.value),
                        CALL(g, "maximum", size_at(p, &t, dim), number(p, 1)));
    return with_value(t, CALL(g, gather ? "gather" : "index", t.value, number(p, dim), within));
}

// Only whole numbers within the inputs' bound are stored, so what is known of views stays true.
static Tracked update(Program *p) {
    Graph *g = p->graph;
    Tracked target = p->values.items[pick(p, p->values.count)], source = real(p, exact_operand(p));
    if (pick(p, 2)) target.value = sliced(p, target);
    if (!pick(p, 4)) {
        int dim = any_dim(p, &target);
        Value backwards =
            CALL(g, "flip", CALL(g, "arange", size_at(p, &target, dim)), number(p, 0));
        target.value = CALL(g, "index_target", target.value, number(p, dim), backwards);
    }
    if (pick(p, 2))
        source = real(
            p, (Tracked){CALL(g, "add", CALL(g, "f32", target.value), source.value), INFINITY});
    return with_value(target, CALL(g, "clone", CALL(g, "copy_", target.value, source.value)));
}

// Positions repeat. Whole numbers add up alike in any order.
static Tracked scatter(Program *p) {
    Graph *g = p->graph;
    Tracked t = pick(p, 2) ? exact_operand(p) : p->values.items[0], source = exact_operand(p);
    bool in_place = t.value.storage && pick(p, 2), aligned = pick(p, 2);
    int dim = any_dim(p, &t);
    if (!in_place) t = real(p, t);
    Value positions = CALL(g, "i64", exact_operand(p).value), along = number(p, dim);
    while (!aligned && positions.node->shape.rank > 1)
        positions = CALL(g, "select", positions, number(p, 0), number(p, 0));
    positions = CALL(g, "remainder", CALL(g, "mul", positions, between(p, 1, 9)),
                     CALL(g, "maximum", size_at(p, &t, dim), number(p, 1)));
    Value like = CALL(g, aligned ? "gather" : "index_select", t.value, along, positions);
    if (count_of(p, &(Tracked){like}) > MOST_ELEMENTS) fail(KF_BAD_INPUT, "too much");
    Value values =
        CALL(g, "to", CALL(g, "expand", real(p, source).value, CALL(g, "size", like)), like);
    bool replaces = !pick(p, 3), sums = !replaces && !in_place && pick(p, 2);
    const char *name = aligned    ? replaces ? "scatter" : "scatter_reduce"
                       : replaces ? "index_copy"
                                  : "index_reduce";
    Value args[] = {t.value,
                    along,
                    positions,
                    values,
                    value_string(g, sums ? "sum" : NAME(p, "amax", "amin")),
                    value_bool(g, pick(p, 3))};
    Value result = graph_call(g, formatted(&g->arena, "%s%s", name, in_place ? "_" : ""),
                              replaces ? 4 : 6, args);
    return (Tracked){CALL(g, "clone", result),
                     sums ? INPUT_BOUND * MOST_ELEMENTS : fmax(t.bound, INPUT_BOUND)};
}

static Tracked scan(Program *p) {
    Graph *g = p->graph;
    Tracked t = exact_operand(p);
    Value dim = number(p, pick(p, 2) ? -1 : any_dim(p, &t));
    switch (pick(p, 6)) {
    case 0: return (Tracked){CALL(g, "cumprod", CALL(g, "sign", t.value), dim), 1};
    case 1: return with_value(t, CALL(g, NAME(p, "cummax", "cummin"), t.value, dim).items[0]);
    case 2: return (Tracked){CALL(g, NAME(p, "cummax", "cummin"), t.value, dim).items[1], INFINITY};
    case 3: return (Tracked){CALL(g, "logcumsumexp", real(p, t).value, dim), 25, 2e-2};
    default:
        t = tamed(p, t);
        return (Tracked){CALL(g, "cumsum", t.value, dim), t.bound * MOST_ELEMENTS};
    }
}

static Tracked sort(Program *p) {
    Graph *g = p->graph;
    Tracked t = exact_operand(p);
    Value dim = number(p, pick(p, 2) ? -1 : any_dim(p, &t)), flag = value_bool(g, pick(p, 2));
    Value both =
        pick(p, 2) ? CALL(g, "topk", t.value, between(p, 1, pick(p, 2) ? 3 : 40), dim, flag)
        : pick(p, 3)
            ? CALL(g, "sort", t.value, dim, flag)
            : CALL(g, NAME(p, "median", "median", "nanmedian", "mode"), t.value, dim, flag);
    return pick(p, 2) ? with_value(t, both.items[0]) : (Tracked){both.items[1], INFINITY};
}

static Tracked draw(Program *p) {
    Graph *g = p->graph;
    return (Tracked){CALL(g, "randint_like", operand(p).value, number(p, -3), number(p, 4),
                          value_dtype(KF_F32), between(p, 0, 99)),
                     3};
}

static void try_step(void *context) {
    Program *p = context;
    typedef Tracked (*Step)(Program *);
    Tracked t = p->ordered && !pick(p, 3)
                    ? ONE_OF(p, Step, scatter, scatter, scatter, scan, scan, sort, sort, draw)(p)
                    : ONE_OF(p, Step, arithmetic, arithmetic, multiply_add, cast, view, view, view,
                             join, reduce, reduce, smooth, smooth, lookup, update, update)(p);
    EACH (requirement, p->graph->requirements)
        if (expr_evaluate(requirement->margin, p->sizes) < 0) fail(KF_BAD_INPUT, "unfit sizes");
    if (count_of(p, &t) > MOST_ELEMENTS || shape_of(&t)->rank > 6 || t.error > 0.05)
        fail(KF_BAD_INPUT, "too much");
    if (!is_float(t.value.node->dtype)) t.bound = fmax(t.bound, INPUT_BOUND);
    PUSH(&p->graph->arena, p->values, t);
}

// ---- Whole programs ----

static Dims random_shape(Program *p) {
    Dims shape = {0};
    int rank = ONE_OF(p, int, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4);
    bool large = !pick(p, 6); // enough to be split among threads
    int64_t room = large ? MOST_ELEMENTS / 3 : 6000;
    for (int d = 0; d < rank; d++) {
        int64_t size = pick(p, 2) ? ONE_OF(p, int, 1, 2, 3, 4, 6, 8, 12, 16, 32, 33, 64, 96, 640)
                                  : 1 + pick(p, pick(p, 4) ? 70 : room);
        if (large && d == rank - 1) size = room - pick(p, MIN(room, 9));
        size = pick(p, 60) ? MIN(size, room) : 0;
        room /= MAX(size, 1);
        int slot = p->graph->symbols.count, at = (int)pick(p, shape.rank + 1);
        bool named = slot < RANDOM_SYMBOLS && !pick(p, 3);
        if (named) p->sizes[slot] = size;
        dims_insert(&shape, at,
                    named ? graph_size(p->graph, (const char *[]){"n", "m", "k"}[slot])
                          : expr_const(&p->graph->pool, size));
    }
    return shape;
}

static void add_inputs(Program *p) {
    Graph *g = p->graph;
    Dims full = random_shape(p);
    for (int i = 0, count = 1 + (int)pick(p, 3); i < count; i++) {
        Dims shape = full;
        for (int d = 0; i && d < shape.rank; d++)
            if (!pick(p, 5)) shape.at[d] = expr_const(&g->pool, 1);
        if (i && shape.rank && !pick(p, 4)) dims_remove(&shape, 0);
        Value input = graph_input(g, formatted(&g->arena, "x%d", i), any_dtype(p), &shape,
                                  pick(p, 3) ? KF_INPUT : KF_MUT);
        PUSH(&g->arena, p->values, (Tracked){input, 1.25 * INPUT_BOUND});
    }
    if (pick(p, 4)) return;
    Value scale = graph_scalar(g, "scale", KF_F32, &(Value){0});
    PUSH(&g->arena, p->values,
         (Tracked){CALL(g, "mul", real(p, operand(p)).value, scale), INPUT_BOUND * INPUT_BOUND});
}

void random_program(RandomProgram *p, uint64_t seed) {
    *p = (Program){graph_new("random"), {seed}};
    Graph *g = p->graph;
    p->ordered = seed >= FIRST_ORDER_SEED;
    bool multiplies = seed >= FIRST_PRODUCT_SEED && !p->ordered;
    (multiplies ? add_random_product : add_inputs)(p);
    int wanted = p->values.count + 1 + (int)pick(p, multiplies ? 2 : pick(p, 20) ? 10 : 60);
    for (int tries = 0; p->values.count < wanted && tries < 200; tries++) {
        int requirements = g->requirements.count;
        Arg *before = arena_copy(&g->arena, g->args.items, (size_t)g->args.count * sizeof(Arg));
        kf_status status = attempt(try_step, p);
        if (status == KF_INTERNAL) propagate(status);
        if (status == KF_OK) continue;
        g->requirements.count = requirements;
        g->args.items = before;
        g->args.capacity = g->args.count;
    }
    for (int i = 0, count = 1 + (int)pick(p, 4); i < count; i++) {
        Tracked t =
            i ? p->values.items[pick(p, p->values.count)] : p->values.items[p->values.count - 1];
        graph_output(g, formatted(&g->arena, "y%d", i), t.value);
        PUSH(&g->arena, p->errors, t.error);
    }
}
