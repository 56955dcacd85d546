// Random kernel IR, for the printers' folding of expressions, lane loops and carried values.
#include "by_hand.h"

#include "base/random.h"

enum { WIDEST = 16, STEPS = 150, KINDS = 4, KEPT = 5, LOCAL_PIECES = 2 };

typedef struct {
    Kernel *kernel;
    Random random, naming;
    const char *const *hints;
    int hint_count;
    kf_dtype dtypes[KINDS];
    int lanes[3];
    const Array *inputs[KINDS], *locals[KINDS], *tables[KINDS];
    Val thread;
    VEC(Val) values;
} Maker;

static int pick(Maker *m, int count) { return (int)random_between(&m->random, 0, count - 1); }

static const char *hint(Maker *m) {
    int at = (int)random_between(&m->naming, 0, 3L * m->hint_count);
    return at < m->hint_count ? m->hints[at] : NULL;
}

static Bits random_value(Maker *m, kf_dtype dtype) {
    Bits bits = random_bits(&m->random) >> (64 - dtype_bits(dtype));
    switch (pick(m, 8)) {
    case 0: return pick(m, 2) ? bits_lowest(dtype) : bits_highest(dtype);
    case 1:
    case 2: return dtype == KF_BOOL ? bits & 1 : bits;
    default: return bits_from_int(dtype, pick(m, 19) - 9);
    }
}

static int kind_of(Maker *m, kf_dtype dtype) {
    for (int kind = 0; kind < KINDS; kind++)
        if (m->dtypes[kind] == dtype) return kind;
    return -1;
}

static Val loaded(Maker *m, int kind, int lanes, Val mask) {
    Val at = k_offset(k_scale(m->thread, WIDEST), (int64_t)lanes * pick(m, WIDEST / lanes));
    Val value = k_load(m->inputs[kind], at, lanes, mask);
    return mask ? k_select(mask, value, k_whole(value, 1)) : value;
}

// Recent values are likelier, which makes chains.
static Val value_of(Maker *m, kf_dtype dtype, int lanes) {
    for (int i = m->values.count; i-- > 0;) {
        Val value = m->values.items[i];
        if (value->type.dtype == dtype && value->type.lanes == lanes && pick(m, 3)) return value;
    }
    if (dtype == KF_BOOL) {
        Val a = loaded(m, pick(m, KINDS), lanes, NULL);
        a = k_cast(a, compute_dtype(a->type.dtype));
        return k_lt(a, k_whole(a, 2));
    }
    if (!pick(m, 4)) return k_splat(k_const(m->kernel, dtype, random_value(m, dtype)), lanes);
    int kind = kind_of(m, dtype);
    return k_cast(loaded(m, kind < 0 ? pick(m, KINDS) : kind, lanes, NULL), dtype);
}

static Val like(Maker *m, Val value) { return value_of(m, value->type.dtype, value->type.lanes); }

static Val any_value(Maker *m) {
    if (m->values.count && pick(m, 3))
        return m->values.items[m->values.count - 1 - pick(m, MIN(m->values.count, 2))];
    return value_of(m, m->dtypes[pick(m, KINDS)], m->lanes[pick(m, 3)]);
}

static Val arithmetic(Maker *m, Val a) {
    static const Op ops[] = {OP_ADD, OP_ADD, OP_SUB, OP_SUB, OP_MUL,  OP_MUL,   OP_DIV,   OP_REM,
                             OP_FMA, OP_NEG, OP_ABS, OP_AND, OP_OR,   OP_XOR,   OP_SHL,   OP_SHR,
                             OP_EQ,  OP_NE,  OP_LT,  OP_LE,  OP_SQRT, OP_FLOOR, OP_ROUND, OP_CEIL};
    a = k_cast(a, compute_dtype(a->type.dtype));
    kf_dtype dtype = a->type.dtype;
    Op op;
    do op = ops[pick(m, COUNT_OF(ops))];
    while (!op_accepts(op, op_result(op, dtype), (kf_dtype[]){dtype, dtype, dtype}));
    int arity = op_info[op].arity;
    Val b = arity < 2    ? NULL
            : pick(m, 4) ? like(m, a)
                         : k_const(m->kernel, dtype, random_value(m, dtype));
    if (b && pick(m, 2)) {
        Val first = b;
        b = a, a = first;
    }
    if (op == OP_SHL || op == OP_SHR) b = k_and(b, k_whole(b, dtype_bits(dtype) - 1));
    if ((op == OP_DIV || op == OP_REM) && is_integer(dtype))
        b = k_or(k_and(b, k_whole(b, -6)), k_whole(b, 2));
    return k_op(op, a, b, arity == 3 ? like(m, a) : NULL);
}

static Val some_lane(Maker *m, int lanes) {
    if (pick(m, 2)) return k_int(m->kernel, pick(m, lanes));
    Val lane = value_of(m, KF_I32, 1);
    return k_and(lane, k_whole(lane, lanes - 1));
}

static Val rearranged(Maker *m, Val a) {
    int lanes = a->type.lanes, wanted = m->lanes[1 + pick(m, 2)];
    if (lanes == 1) return k_splat(a, wanted);
    uint8_t picks[WIDEST];
    for (int i = 0; i < wanted; i++) picks[i] = (uint8_t)pick(m, 2 * lanes);
    int how = pick(m, 3);
    if (how == 0) return k_shuffle(a, like(m, a), wanted, picks);
    Val lane = some_lane(m, lanes);
    return how == 1 ? k_extract(a, lane) : k_insert(a, lane, value_of(m, a->type.dtype, 1));
}

// Stores and loads overlap at unequal offsets.
static Val through_memory(Maker *m, Val a) {
    int kind = kind_of(m, a->type.dtype), lanes = a->type.lanes;
    if (kind < 0) return loaded(m, pick(m, KINDS), lanes, value_of(m, KF_BOOL, 1));
    if (!pick(m, 5)) return k_load(m->tables[kind], some_lane(m, WIDEST), 1, NULL);
    Val before = k_load(m->locals[kind], k_int(m->kernel, pick(m, 3)), lanes, NULL);
    k_store(m->locals[kind], k_int(m->kernel, pick(m, 3)), a, NULL);
    return pick(m, 2) ? before : k_load(m->locals[kind], k_int(m->kernel, pick(m, 3)), lanes, NULL);
}

static void add_steps(Maker *m, int count, int depth);

static void keep(Maker *m, Val value) {
    PUSH(m->kernel->arena, m->values, k_named(value, hint(m)));
}

// The second carry takes the first one's old value.
static Val looped(Maker *m, Val a, int depth) {
    int outside = m->values.count;
    Val b = like(m, a), zero = k_whole(m->thread, 0);
    Val loop =
        pick(m, 2) ? k_unrolled(m->kernel, 2) : k_loop(zero, k_and(m->thread, k_whole(zero, 3)), 1);
    Val first = k_carry(loop, a), second = k_carry(loop, b);
    keep(m, loop), keep(m, second), keep(m, first);
    add_steps(m, 6, depth + 1);
    k_yield(first, k_select(value_of(m, KF_BOOL, 1), like(m, a), second));
    k_yield(second, pick(m, 2) ? first : like(m, a));
    k_end(loop);
    m->values.count = outside;
    keep(m, k_result(second));
    return k_result(first);
}

static Val branched(Maker *m, Val a, int depth) {
    int outside = m->values.count;
    Val branch = k_if(k_any(value_of(m, KF_BOOL, a->type.lanes))), sides[2] = {a, a};
    for (int side = 0, count = 1 + pick(m, 2); side < count; side++) {
        if (side) k_else(branch);
        add_steps(m, 4, depth + 1);
        sides[side] = like(m, a);
        m->values.count = outside;
    }
    k_end(branch);
    return k_merge(branch, sides[0], sides[1]);
}

static Val step(Maker *m, int depth) {
    Val a = any_value(m);
    kf_dtype dtype = a->type.dtype, other = m->dtypes[pick(m, KINDS)];
    switch (pick(m, depth < 2 ? 24 : 22)) {
    case 0:
    case 1: return k_cast(a, other);
    case 2: // The bits of a NaN that arithmetic made are the hardware's own.
        return is_integer(dtype) && dtype_size(dtype) == dtype_size(other) ? k_bitcast(a, other)
                                                                           : a;
    case 3:
    case 4: {
        Val condition = value_of(m, KF_BOOL, a->type.lanes);
        return k_select(condition, a, like(m, a));
    }
    case 5:
    case 6:
    case 7: return rearranged(m, a);
    case 8:
    case 9: return through_memory(m, a);
    case 22: return looped(m, a, depth);
    case 23: return branched(m, a, depth);
    default: return arithmetic(m, a);
    }
}

static void add_steps(Maker *m, int count, int depth) {
    for (int i = 0; i < count; i++) keep(m, step(m, depth));
}

static void add_arrays(Maker *m, Hand *hand, int kind) {
    kf_dtype dtype = m->dtypes[kind];
    Bits table[WIDEST];
    m->inputs[kind] =
        k_named_array(hand_binding(hand, KF_INPUT, dtype, (int64_t)HAND_THREADS * WIDEST), hint(m));
    for (int i = 0; i < HAND_THREADS * WIDEST; i++)
        bits_store(dtype, hand_element(hand, m->inputs[kind], i), random_value(m, dtype));
    for (int i = 0; i < WIDEST; i++) table[i] = random_value(m, dtype);
    m->tables[kind] =
        k_named_array(k_array(m->kernel, SPACE_CONSTANT, dtype, WIDEST, table), hint(m));
    m->locals[kind] = k_named_array(
        k_array(m->kernel, SPACE_LOCAL, dtype, (int64_t)LOCAL_PIECES * WIDEST, NULL), hint(m));
    for (int piece = 0; piece < LOCAL_PIECES; piece++)
        k_store(m->locals[kind], k_int(m->kernel, (int64_t)piece * WIDEST),
                loaded(m, kind, WIDEST, NULL), NULL);
    keep(m, hand_scalar(hand, dtype, random_value(m, dtype)));
}

void random_kernel(Hand *hand, uint64_t seed, const char *const *hints) {
    Maker m = {hand->kernel, {seed}, {seed}, hints};
    while (hints[m.hint_count]) m.hint_count++;
    m.thread = k_position(m.kernel, POSITION_THREAD);
    for (int i = 0; i < 3; i++) m.lanes[i] = i ? 2 << pick(&m, 4) : 1;
    // Only every fourth has f64, which some targets refuse.
    for (int kind = 0; kind < KINDS; kind++) {
        m.dtypes[kind] = (kf_dtype)(1 + pick(&m, DTYPE_COUNT - 2));
        if (!kind) m.dtypes[kind] = seed % 4 == 3 ? KF_F64 : KF_F32;
        add_arrays(&m, hand, kind);
    }
    for (int round = 0; round < STEPS / KEPT; round++) {
        add_steps(&m, KEPT, 0);
        Val last = m.values.items[m.values.count - 1];
        int lanes = last->type.lanes;
        const Array *output =
            hand_binding(hand, KF_OUTPUT, last->type.dtype, (int64_t)HAND_THREADS * lanes);
        k_store(k_named_array(output, hint(&m)), k_scale(m.thread, lanes),
                k_convert(last, output->dtype), NULL);
    }
}
