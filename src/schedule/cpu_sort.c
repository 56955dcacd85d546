// Sorts on a CPU, a row to a task. A row becomes integer keys in scratch. A few keys are ranked by
// counting, in vectors, those that come before each; more go through a radix sort. Where only the
// first few are wanted, a threshold first leaves out nearly all the others.
#include "schedule/order.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, RANKED_VECTORS = 24, MOST_WANTED = 4096 };

// Keys, and the places in the row that they came from. Each array has two halves.
typedef struct {
    Walker *w;
    const RValue *sort;
    const Array *keys, *places;
    const Array *minima; // of every `groups`th key, if there is to be a threshold
    int lanes, groups;
    Val zero, half, count;
} Row;

static Val get(const Array *array, Val at) { return k_load(array, at, 1, NULL); }
static void put(const Array *array, Val at, Val value) {
    k_store(array, at, k_convert(value, array->dtype), NULL);
}
static Val highest(const Row *r) {
    return k_const(r->zero->kernel, r->keys->dtype, bits_highest(r->keys->dtype));
}

static void step_keys(Walker *w, State *states, void *context) {
    (void)states;
    const Row *r = context;
    Body *body = &w->body;
    Val at = body->axes[body->lane_axis], key = sort_key(body, r->sort);
    if (body->live) key = k_select(body->live, key, highest(r));
    put(r->keys, at, key);
    if (!r->minima) {
        put(r->places, at,
            k_add(k_convert(at, r->places->dtype),
                  k_lanes(body->kernel, r->places->dtype, r->lanes)));
        return;
    }
    Val group = k_and(at, k_whole(at, r->groups - 1));
    put(r->minima, group, k_lesser(k_load(r->minima, group, r->lanes, NULL), key));
}

// Each group has a key that is no greater than the greatest of their minima, so all that are wanted
// are among such keys. Moves those to the front, and returns their number.
static Val filter(const Row *r) {
    Val group = k_loop(r->zero, k_whole(r->zero, r->groups), 1),
        limit = k_carry(group, k_not(highest(r)));
    k_yield(limit, k_greater(limit, get(r->minima, group)));
    k_end(group);
    limit = k_result(limit);

    Val first = k_loop(r->zero, r->count, r->lanes), found = k_carry(first, r->zero);
    Val branch = k_if(k_any(k_le(k_load(r->keys, first, r->lanes, NULL), limit)));
    Val at = k_loop(first, k_lesser(k_offset(first, r->lanes), r->count), 1),
        more = k_carry(at, found);
    Val key = get(r->keys, at);
    put(r->keys, more, key);
    put(r->places, more, at);
    k_yield(more, k_add(more, k_convert(k_le(key, limit), KF_I64)));
    k_end(at);
    more = k_result(more);
    k_end(branch);
    k_yield(found, k_merge(branch, more, found));
    k_end(first);
    return k_result(found);
}

// Both ways return where the sorted places begin.
static Val sort_by_rank(const Row *r) {
    Kernel *kernel = r->zero->kernel;
    kf_dtype dtype = r->keys->dtype;
    int lanes = kernel->target->vector_bytes / dtype_size(dtype);
    Val first = k_loop(r->zero, r->count, lanes), own = k_load(r->keys, first, lanes, NULL);
    Val rank = k_splat(k_whole(own, 0), lanes);
    // Of equal keys the earlier come first: those before the vector, and some within it.
    Val edges[] = {r->zero, first, k_lesser(k_offset(first, lanes), r->count), r->count};
    for (int part = 0; part < 3; part++) {
        Val at = k_loop(edges[part], edges[part + 1], 1), sum = k_carry(at, rank),
            other = get(r->keys, at);
        Val before = part ? k_lt(other, own) : k_le(other, own);
        if (part == 1)
            before = k_or(before, k_and(k_eq(other, own), k_lt(k_convert(k_sub(at, first), dtype),
                                                               k_lanes(kernel, dtype, lanes))));
        k_yield(sum, k_sub(sum, k_select(before, k_whole(own, -1), k_whole(own, 0))));
        k_end(at);
        rank = k_result(sum);
    }
    put(r->keys, k_add(r->half, first), rank);
    k_end(first);
    Val at = k_loop(r->zero, r->count, 1);
    put(r->places, k_add(r->half, k_convert(get(r->keys, k_add(r->half, at)), KF_I64)),
        get(r->places, at));
    k_end(at);
    return r->half;
}

// Where the count of a key's digit lies, among those of all rounds.
static Val bucket(const Row *r, Val key, Val round) {
    kf_dtype word = integer_dtype(dtype_size(key->type.dtype), false);
    Val bits = k_bitcast(k_xor(key, k_not(highest(r))), word);
    Val digit = k_and(k_op2(OP_SHR, bits, k_convert(k_scale(round, DIGIT_BITS), word)),
                      k_whole(bits, DIGITS - 1));
    return k_add(k_scale(round, DIGITS), k_convert(digit, KF_I64));
}

static Val count_up(const Array *counts, Val at) {
    Val count = get(counts, at);
    put(counts, at, k_offset(count, 1));
    return k_convert(count, KF_I64);
}

// A round in which all keys have one digit is left out.
static Val sort_by_digits(const Row *r) {
    Kernel *kernel = r->zero->kernel;
    int rounds = dtype_bits(r->keys->dtype) / DIGIT_BITS;
    const Array *counts =
        k_array(kernel, SPACE_LOCAL, r->places->dtype, (int64_t)rounds * DIGITS, NULL);
    Val none = k_const(kernel, counts->dtype, 0),
        at = k_loop(r->zero, k_int(kernel, counts->length), r->lanes);
    put(counts, at, k_splat(none, r->lanes));
    k_end(at);
    at = k_loop(r->zero, r->count, 1);
    Val key = get(r->keys, at);
    for (int round = 0; round < rounds; round++)
        count_up(counts, bucket(r, key, k_int(kernel, round)));
    k_end(at);

    Val round = k_loop(r->zero, k_int(kernel, rounds), 1), from = k_carry(round, r->zero);
    Val alike = k_convert(get(counts, bucket(r, get(r->keys, from), round)), KF_I64);
    Val to = k_sub(r->half, from), branch = k_if(k_ne(alike, r->count));
    at = k_loop(k_scale(round, DIGITS), k_scale(k_offset(round, 1), DIGITS), 1);
    Val sum = k_carry(at, none);
    k_yield(sum, k_add(sum, get(counts, at)));
    put(counts, at, sum);
    k_end(at);
    at = k_loop(from, k_add(from, r->count), 1);
    key = get(r->keys, at);
    Val place = get(r->places, at), next = k_add(to, count_up(counts, bucket(r, key, round)));
    put(r->keys, next, key);
    put(r->places, next, place);
    k_end(at);
    k_end(branch);
    k_yield(from, k_merge(branch, to, from));
    k_end(round);
    return k_result(from);
}

const char *sort_on_cpu(Walker *w) {
    Body *body = &w->body;
    const Chooser *c = &w->chooser;
    const Region *region = body->region;
    ExprPool *pool = region->pool;
    Kernel *kernel = body->kernel;
    const Expr *length = extent(c, body->lane_axis),
               *wanted = region_extent(region, region_ordered(region));
    const Expr *half = expr_offset(pool, length, MAX_LANES);
    Row r = {w, w->values.items[0], .lanes = kernel->target->vector_bytes / 4,
             .zero = k_int(kernel, 0)};
    kf_dtype dtype = sort_key_dtype(r.sort);
    r.keys = body_workspace(body, SLOT_SCRATCH, dtype, expr_scale(pool, half, 2));
    r.places =
        body_workspace(body, SLOT_SCRATCH, place_dtype(c, length), expr_scale(pool, half, 2));
    r.half = body_index(body, half);
    r.count = body_index(body, length);
    open_tasks(w);
    if (wanted != length && !may_reach(c, wanted, MOST_WANTED + 1)) {
        r.groups = MAX(cover(c, wanted, MOST_WANTED), r.lanes);
        if (may_reach(c, length, 8L * r.groups))
            r.minima = body_workspace(body, SLOT_SCRATCH, dtype, expr_const(pool, r.groups));
    }
    if (r.minima) {
        Val at = k_loop(r.zero, k_int(kernel, r.groups), r.lanes);
        put(r.minima, at, k_splat(highest(&r), r.lanes));
        k_end(at);
    }
    walk_lanes(w, r.zero, r.count, r.lanes, 0, NULL, step_keys, &r);
    if (r.minima) r.count = filter(&r);

    Val few = k_le(r.count, k_int(kernel, RANKED_VECTORS * kernel->target->vector_bytes /
                                              dtype_size(dtype))),
        from;
    if (few->kind == I_CONST) {
        from = few->imm ? sort_by_rank(&r) : sort_by_digits(&r);
    } else {
        Val branch = k_if(few), ranked = sort_by_rank(&r);
        k_else(branch);
        from = sort_by_digits(&r);
        k_end(branch);
        from = k_merge(branch, ranked, from);
    }
    Val at = k_loop(r.zero, body_index(body, wanted), 1);
    bind_flat(body, region_ordered(region), at);
    body_define(body, r.sort, k_convert(get(r.places, k_add(from, at)), KF_I64));
    store_all(body, false);
    k_end(at);
    return formatted(pool->arena, "%d-bit keys%s", dtype_bits(dtype),
                     r.minima ? ", after a threshold" : "");
}
