#include "kernel/range.h"

enum { DEEPEST = 48, ALL_ZEROS = 64 };

static Wide widened(kf_dtype dtype, Bits bits) {
    return dtype == KF_U64 ? (Wide)bits : bits_to_int(dtype, bits);
}

static Bounds anything(kf_dtype dtype) {
    if (is_float(dtype)) return (Bounds){0, 0, 0, true};
    return (Bounds){widened(dtype, bits_lowest(dtype)), widened(dtype, bits_highest(dtype)), 0,
                    true};
}

static Bounds either(Bounds a, Bounds b) {
    return (Bounds){MIN(a.lo, b.lo), MAX(a.hi, b.hi), MIN(a.zeros, b.zeros)};
}

static Bounds product(Bounds a, Bounds b, Bounds any) {
    Bounds result = {a.lo, a.lo, MIN(a.zeros + b.zeros, ALL_ZEROS)};
    for (int corner = 0; corner < 4; corner++) {
        Wide value;
        if (__builtin_mul_overflow(corner & 1 ? a.lo : a.hi, corner & 2 ? b.lo : b.hi, &value))
            return any;
        result.lo = corner ? MIN(result.lo, value) : value;
        result.hi = corner ? MAX(result.hi, value) : value;
    }
    return result;
}

// As if nothing wrapped.
static Bounds of_op(Val inst, const Bounds *x, Bounds any) {
    Bounds a = x[0], b = x[1];
    int zeros = MIN(a.zeros, b.zeros);
    bool natural = a.lo >= 0 && b.lo >= 0, shifts = b.lo == b.hi && b.lo >= 0 && b.lo < 63;
    Val test = inst->args[0];
    switch (inst->op) {
    case OP_ADD: return (Bounds){a.lo + b.lo, a.hi + b.hi, zeros};
    case OP_SUB: return (Bounds){a.lo - b.hi, a.hi - b.lo, zeros};
    case OP_NEG: return (Bounds){-a.hi, -a.lo, a.zeros};
    case OP_MUL: return product(a, b, any);
    case OP_DIV: return natural && b.lo ? (Bounds){a.lo / b.hi, a.hi / b.lo} : any;
    case OP_REM: return natural && b.lo ? (Bounds){0, MIN(a.hi, b.hi - 1)} : any;
    case OP_SHL:
        return shifts ? product(a, (Bounds){(Wide)1 << b.lo, (Wide)1 << b.lo, (int)b.lo}, any)
                      : any;
    case OP_SHR: return shifts ? (Bounds){a.lo >> b.lo, a.hi >> b.lo} : any;
    case OP_AND:
        if (a.lo < 0 && b.lo < 0) return any;
        return (Bounds){0, MIN(a.lo < 0 ? b.hi : a.hi, b.lo < 0 ? a.hi : b.hi),
                        MAX(a.zeros, b.zeros)};
    case OP_OR:
    case OP_XOR: return natural ? (Bounds){0, a.hi + b.hi, zeros} : any;
    case OP_CAST:
    case OP_BITCAST: return is_float(test->type.dtype) ? any : a;
    case OP_SELECT: {
        Bounds both = either(b, x[2]);
        if (test->kind != I_OP || test->op != OP_LT) return both;
        if (test->args[0] == inst->args[1] && test->args[1] == inst->args[2])
            both.hi = MIN(b.hi, x[2].hi); // the lesser
        if (test->args[1] == inst->args[1] && test->args[0] == inst->args[2])
            both.lo = MAX(b.lo, x[2].lo);
        return both;
    }
    default: return any;
    }
}

static Bounds find(Ranges *ranges, Val value, int depth) {
    const Bounds *known = table_find(&ranges->known, &value, sizeof(Val));
    if (known) return *known;
    kf_dtype dtype = value->type.dtype;
    Bounds any = anything(dtype), x[3] = {0}, found;
    bool derived = value->kind == I_OP || value->kind == I_SPLAT || value->kind == I_LOOP;
    if (is_float(dtype) || depth > DEEPEST || !(derived || value->kind == I_CONST)) return any;
    for (int i = 0; i < 3 && value->args[i]; i++) x[i] = find(ranges, value->args[i], depth + 1);
    if (value->kind == I_CONST)
        found = (Bounds){widened(dtype, value->imm), widened(dtype, value->imm),
                         value->imm ? __builtin_ctzll(value->imm) : ALL_ZEROS};
    else if (value->kind == I_LOOP)
        found = (Bounds){x[0].lo, MAX(x[0].lo, x[1].hi - 1), MIN(x[0].zeros, x[2].zeros)};
    else
        found = value->kind == I_OP ? of_op(value, x, any) : x[0];
    if (found.lo < any.lo || found.hi > any.hi) found = (Bounds){any.lo, any.hi, found.zeros};
    found.from_memory = x[0].from_memory || x[1].from_memory || x[2].from_memory;
    range_set(ranges, value, found);
    return found;
}

Bounds range_of(Ranges *ranges, Val value) { return find(ranges, value, 0); }

void range_set(Ranges *ranges, Val value, Bounds bounds) {
    Arena *arena = value->kernel->arena;
    *table_slot(&ranges->known, arena, &value, sizeof(Val)) =
        arena_copy(arena, &bounds, sizeof bounds);
}

// A CPU lets one thread decide a branch with a barrier in it for all. Were they to race for what
// the condition reads, it would not hold for the others, so such a condition proves nothing.
void range_assume(Ranges *ranges, Val condition, bool holds) {
    if (condition->kind != I_OP || range_of(ranges, condition).from_memory) return;
    Val a = condition->args[0], b = condition->args[1];
    if (condition->op == (holds ? OP_AND : OP_OR)) {
        if (ranges->truths.count > DEEPEST) return;
        PUSH(a->kernel->arena, ranges->truths, condition); // It counts against the limit.
        range_assume(ranges, a, holds);
        range_assume(ranges, b, holds);
    } else if (condition->op == OP_LT || condition->op == OP_LE) {
        if (!holds) condition = k_op2(condition->op == OP_LT ? OP_LE : OP_LT, b, a);
        PUSH(a->kernel->arena, ranges->truths, condition);
    }
}

// 1, 0, or -1 if it depends.
static int decided(Op op, Bounds a, Bounds b) {
    bool apart = a.hi < b.lo || b.hi < a.lo;
    switch (op) {
    case OP_LT: return a.hi < b.lo ? 1 : a.lo >= b.hi ? 0 : -1;
    case OP_LE: return a.hi <= b.lo ? 1 : a.lo > b.hi ? 0 : -1;
    case OP_EQ: return apart ? 0 : -1;
    case OP_NE: return apart ? 1 : -1;
    default: return -1;
    }
}

Val range_op(Ranges *ranges, Op op, Val a, Val b, Val c) {
    if (!b || c || !is_integer(a->type.dtype)) return k_op(op, a, b, c);
    Bounds x = range_of(ranges, a), y = range_of(ranges, b);
    int lanes = MAX(a->type.lanes, b->type.lanes), answer = decided(op, x, y);
    if (answer >= 0) return k_splat(k_const(a->kernel, KF_BOOL, (Bits)answer), lanes);
    if ((op != OP_DIV && op != OP_REM) || x.lo < 0 || y.lo < 1) return k_op(op, a, b, c);
    if (x.hi < y.lo) return k_splat(op == OP_DIV ? k_whole(a, 0) : a, lanes);
    if (b->kind == I_CONST && __builtin_popcountll(b->imm) == 1)
        return k_splat(op == OP_DIV ? k_shr(a, __builtin_ctzll(b->imm)) : k_and(a, k_offset(b, -1)),
                       lanes);
    if (dtype_size(a->type.dtype) < 8 || MAX(x.hi, y.hi) > UINT32_MAX) return k_op(op, a, b, c);
    return k_convert(k_op2(op, k_convert(a, KF_U32), k_convert(b, KF_U32)), a->type.dtype);
}

Val range_test(Ranges *ranges, Op op, Val a, Val b) {
    Val test = range_op(ranges, op, a, b, NULL);
    EACH (truth, ranges->truths)
        if (*truth == test) return k_const(a->kernel, KF_BOOL, true);
    return test;
}

// ---- Differences ----

enum { DEEPEST_SUM = 5 };

typedef struct {
    int count;
    Val terms[2 << DEEPEST_SUM];
    Bits times[2 << DEEPEST_SUM], constant;
} Sum;

static void add_terms(Sum *sum, Val value, Bits times, int depth) {
    Op op = value->kind == I_OP && depth < DEEPEST_SUM ? value->op : OP_COUNT;
    if (value->kind == I_CONST) {
        sum->constant += times * value->imm;
    } else if (op == OP_ADD || op == OP_SUB) {
        add_terms(sum, value->args[0], times, depth + 1);
        add_terms(sum, value->args[1], op == OP_ADD ? times : -times, depth + 1);
    } else if (op == OP_MUL && value->args[1]->kind == I_CONST) {
        add_terms(sum, value->args[0], times * value->args[1]->imm, depth + 1);
    } else {
        int at = 0;
        while (at < sum->count && sum->terms[at] != value) at++;
        sum->count = MAX(sum->count, at + 1);
        sum->terms[at] = value;
        sum->times[at] += times;
    }
}

Val range_difference(Val a, Val b) {
    if (a->kind == I_OP && a->op == OP_ADD && a->args[0] == b) return a->args[1];
    Sum sum = {0};
    add_terms(&sum, a, 1, 0);
    add_terms(&sum, b, (Bits)-1, 0);
    for (int i = 0; i < sum.count; i++)
        if (sum.times[i]) return k_sub(a, b);
    return k_const(a->kernel, KF_I64, sum.constant);
}
