// Sorts on a CPU, a row to a task. A row becomes integer keys in scratch. A few keys are ranked by
// counting, in vectors, those that come before each; more go through a radix sort. Where only the
// first few are wanted, or one in the middle, nearly all the others are left out beforehand.
#include "schedule/cpu.h"
#include "schedule/order.h"

enum { RANKED_VECTORS = 36, MOST_WANTED = 4096, PREFETCH_FROM = 1 << 14 };

// Keys, and the places in the row that they came from. Each array has two halves.
typedef struct {
    Walker *w;
    const RValue *sort;
    const Array *keys, *places;
    const Array *minima; // of every `groups`th key, if there is to be a threshold
    const Array *counts; // of each digit, for each round
    int lanes, groups, digit_bits, rounds;
    bool prefetches;
    Val zero, half, count;
    Val first; // the rank, among these keys, of the first that is wanted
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

// With no branch. `kept` is a carry that counts them.
static void keep_if(const Row *r, Val kept, Val key, Val place, Val condition) {
    put(r->keys, kept, key);
    put(r->places, kept, place);
    k_yield(kept, k_add(kept, k_convert(condition, KF_I64)));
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
    keep_if(r, more, key, at, k_le(key, limit));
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
    Val digit = k_and(k_op2(OP_SHR, bits, k_convert(k_scale(round, r->digit_bits), word)),
                      k_whole(bits, (1 << r->digit_bits) - 1));
    return k_add(k_shl(round, r->digit_bits), k_convert(digit, KF_I64));
}

static Val count_up(const Array *counts, Val at) {
    Val count = get(counts, at);
    put(counts, at, k_offset(count, 1));
    return k_convert(count, KF_I64);
}

static void clear_counts(const Row *r) {
    Val at = k_loop(r->zero, k_whole(r->zero, r->rounds << r->digit_bits), r->lanes);
    put(r->counts, at, k_splat(r->zero, r->lanes));
    k_end(at);
}

static Val each_bucket(const Row *r, Val round) {
    return k_loop(k_shl(round, r->digit_bits), k_shl(k_offset(round, 1), r->digit_bits), 1);
}

static Val are_few(const Row *r, Val count) {
    int lanes = count->kernel->target->vector_bytes / dtype_size(r->keys->dtype);
    return k_le(count, k_whole(count, (int64_t)RANKED_VECTORS * lanes));
}

// From the highest digit down, keeps only the keys that have the wanted one's digit.
static void select_by_digits(Row *r) {
    clear_counts(r);
    Val step = k_loop(r->zero, k_whole(r->zero, r->rounds), 1);
    Val count = k_carry(step, r->count), first = k_carry(step, r->first);
    Val round = k_sub(k_whole(step, r->rounds - 1), step), at = k_loop(r->zero, count, 1);
    count_up(r->counts, bucket(r, get(r->keys, at), round));
    k_end(at);

    at = each_bucket(r, round);
    Val rank = k_carry(at, first), chosen = k_carry(at, r->zero);
    Val size = k_convert(get(r->counts, at), KF_I64), lies_beyond = k_le(size, rank);
    k_yield(rank, k_select(lies_beyond, k_sub(rank, size), rank));
    k_yield(chosen, at);
    k_proceed(at, lies_beyond);
    k_end(at);

    at = k_loop(r->zero, count, 1);
    Val kept = k_carry(at, r->zero), key = get(r->keys, at);
    keep_if(r, kept, key, get(r->places, at), k_eq(bucket(r, key, round), k_result(chosen)));
    k_end(at);
    k_yield(count, k_result(kept));
    k_yield(first, k_result(rank));
    k_proceed(step, k_not(are_few(r, k_result(kept))));
    k_end(step);
    r->count = k_result(count);
    r->first = k_result(first);
}

// A round in which all keys have one digit is left out.
static Val sort_by_digits(const Row *r) {
    Kernel *kernel = r->zero->kernel;
    const Array *counts = r->counts;
    clear_counts(r);
    Val at = k_loop(r->zero, r->count, 1);
    Val key = get(r->keys, at);
    for (int round = 0; round < r->rounds; round++)
        count_up(counts, bucket(r, key, k_int(kernel, round)));
    k_end(at);

    Val round = k_loop(r->zero, k_int(kernel, r->rounds), 1), from = k_carry(round, r->zero);
    Val alike = k_convert(get(counts, bucket(r, get(r->keys, from), round)), KF_I64);
    Val to = k_sub(r->half, from), branch = k_if(k_ne(alike, r->count));
    at = each_bucket(r, round);
    Val sum = k_carry(at, k_const(kernel, counts->dtype, 0));
    k_yield(sum, k_add(sum, get(counts, at)));
    put(counts, at, sum);
    k_end(at);
    at = k_loop(from, k_add(from, r->count), 1);
    key = get(r->keys, at);
    Val place = get(r->places, at), next = k_add(to, count_up(counts, bucket(r, key, round)));
    put(r->keys, next, key);
    put(r->places, next, place);
    for (int i = 0; i < 2 && r->prefetches; i++) {
        const Array *array = i ? r->places : r->keys;
        k_prefetch(array, k_offset(next, LINE_BYTES / dtype_size(array->dtype)), 1);
    }
    k_end(at);
    k_end(branch);
    k_yield(from, k_merge(branch, to, from));
    k_end(round);
    return k_result(from);
}

static Row start_row(Walker *w, const Expr *length, const Expr *count) {
    Body *body = &w->body;
    const Chooser *c = &w->chooser;
    ExprPool *pool = body->region->pool;
    Row r = {w, w->values.items[0], .lanes = body->kernel->target->vector_bytes / 4,
             .zero = k_int(body->kernel, 0)};
    const Expr *half = expr_offset(pool, length, MAX_LANES),
               *wanted = expr_add(pool, r.sort->index, count);
    kf_dtype dtype = sort_key_dtype(r.sort), place = place_dtype(c, length);
    r.keys = body_workspace(body, SLOT_SCRATCH, dtype, expr_scale(pool, half, 2));
    r.places = body_workspace(body, SLOT_SCRATCH, place, expr_scale(pool, half, 2));
    r.half = body_index(body, half);
    r.count = body_index(body, length);
    r.first = body_index(body, r.sort->index);
    if (wanted != length && !may_reach(c, wanted, MOST_WANTED + 1)) {
        r.groups = MAX(cover(c, wanted, MOST_WANTED), r.lanes);
        if (may_reach(c, length, 8L * r.groups))
            r.minima = body_workspace(body, SLOT_SCRATCH, dtype, expr_const(pool, r.groups));
    }
    // Moving keys to more than 256 places at once is slow, but selecting only counts them.
    r.digit_bits = !r.minima && expr_is(count, 1) && must_reach(c, length, 1024) ? 11 : 8;
    r.prefetches = !r.minima && must_reach(c, length, PREFETCH_FROM);
    r.rounds = (dtype_bits(dtype) + r.digit_bits - 1) / r.digit_bits;
    r.counts =
        body_workspace(body, SLOT_SCRATCH, place, expr_const(pool, r.rounds << r.digit_bits));
    return r;
}

static Val sort_keys(const Row *r) {
    Val few = are_few(r, r->count);
    if (few->kind == I_CONST) return few->imm ? sort_by_rank(r) : sort_by_digits(r);
    Val branch = k_if(few), ranked = sort_by_rank(r);
    k_else(branch);
    Val from = sort_by_digits(r);
    k_end(branch);
    return k_merge(branch, ranked, from);
}

const char *sort_on_cpu(Walker *w) {
    Body *body = &w->body;
    const Region *region = body->region;
    const Expr *length = extent(&w->chooser, body->lane_axis),
               *count = region_extent(region, region_ordered(region));
    Row r = start_row(w, length, count);
    bool selects = !r.minima && expr_is(count, 1) && may_reach(&w->chooser, length, 16L * r.lanes);
    open_tasks(w);
    if (r.minima) {
        Val at = k_loop(r.zero, k_whole(r.zero, r.groups), r.lanes);
        put(r.minima, at, k_splat(highest(&r), r.lanes));
        k_end(at);
    }
    walk_lanes(w, r.zero, r.count, r.lanes, 0, NULL, step_keys, &r);
    if (r.minima) r.count = filter(&r);
    if (selects) select_by_digits(&r);
    Val from = k_add(sort_keys(&r), r.first), at = k_loop(r.zero, body_index(body, count), 1);
    bind_flat(body, region_ordered(region), at);
    body_define(body, r.sort, k_convert(get(r.places, k_add(from, at)), KF_I64));
    store_all(body, false);
    k_end(at);
    return formatted(region->pool->arena, "%d-bit keys%s", dtype_bits(r.keys->dtype),
                     r.minima  ? ", after a threshold"
                     : selects ? ", selected by digits"
                               : "");
}
