// Sorts on a GPU. A block sorts a run of one row, or several short rows, with a bitonic network in
// shared memory. Each later phase merges runs four at a time: an element finds its rank by
// bisecting the other three. Only as much of a run is kept as is wanted.
#include "schedule/order.h"

// So many phases merge a longer row than any memory holds.
enum { MOST_PHASES = 16 };
enum { LONGEST_RUN = 2048, MERGED_BITS = 2, MERGED = 1 << MERGED_BITS };

// No two are equal, so any network is stable.
typedef struct {
    Val key, place;
} Entry;

typedef struct {
    const Array *keys, *places;
} Entries;

typedef struct {
    Gpu *gpu;
    const RValue *sort;
    int run, held;    // elements of a run, and of a block
    Val block, first; // the block's number among those of its run, and where that begins
    Val length, wanted, rows;
    Entries shared, global; // the latter has two halves
} Sorter;

static Entry get(Entries from, Val at) {
    return (Entry){k_load(from.keys, at, 1, NULL), k_load(from.places, at, 1, NULL)};
}

static void put(Entries to, Val at, Entry entry, Val mask) {
    k_store(to.keys, at, entry.key, mask);
    k_store(to.places, at, entry.place, mask);
}

static Val precedes(Entry a, Entry b) {
    return k_or(k_lt(a.key, b.key), k_and(k_eq(a.key, b.key), k_lt(a.place, b.place)));
}

// A loop over this thread's share of the block's elements.
typedef struct {
    Val slot, row, at; // `at` is within the row
} Element;

static Element each_element(const Sorter *s) {
    Body *body = &s->gpu->body;
    Val thread = s->gpu->thread,
        slot = k_loop(thread, k_whole(thread, s->held), s->gpu->schedule.threads);
    Val rest = k_convert(slot, body->index_dtype);
    Val at = k_add(s->first, take_digit(body, &rest, expr_const(body->region->pool, s->run)));
    Val row = k_add(k_scale(s->block, s->held / s->run), rest);
    bind_flat(body, kept_axes(body->region), row);
    return (Element){slot, row, at};
}

static Val exists(const Sorter *s, Element e) {
    return k_and(k_lt(e.row, s->rows), k_lt(e.at, s->length));
}

static void load_runs(const Sorter *s) {
    Body *body = &s->gpu->body;
    Element e = each_element(s);
    kf_dtype dtype = s->shared.keys->dtype;
    Val last = k_const(body->kernel, dtype, bits_highest(dtype)), branch = k_if(exists(s, e));
    bind_flat(body, region_inner(body->region), e.at);
    Val key = sort_key(body, s->sort);
    k_end(branch);
    put(s->shared, e.slot,
        (Entry){k_merge(branch, key, last), k_convert(e.at, s->shared.places->dtype)}, NULL);
    k_end(e.slot);
    k_barrier(body->kernel, BARRIER_BLOCK);
}

// The first step of a stage compares mirrored positions, so all comparisons point one way.
static void sort_runs(const Sorter *s) {
    Val thread = s->gpu->thread, zero = k_whole(thread, 0), one = k_whole(thread, 1);
    Val stage = k_loop(zero, k_whole(zero, __builtin_ctz((unsigned)s->run)), 1);
    Val step = k_loop(zero, k_offset(stage, 1), 1),
        distance = k_op2(OP_SHL, one, k_sub(stage, step));
    Val flip = k_select(k_eq(step, zero), k_offset(k_shl(distance, 1), -1), distance);
    Val pair = k_loop(thread, k_whole(zero, s->held / 2), s->gpu->schedule.threads);
    Val low = k_add(pair, k_and(pair, k_op1(OP_NEG, distance))), high = k_xor(low, flip);
    Entry a = get(s->shared, low), b = get(s->shared, high);
    Val swaps = precedes(b, a);
    put(s->shared, low, b, swaps);
    put(s->shared, high, a, swaps);
    k_end(pair);
    k_barrier(thread->kernel, BARRIER_BLOCK);
    k_end(step);
    k_end(stage);
}

static void deliver(const Sorter *s, Val rank, Entry entry) {
    Body *body = &s->gpu->body;
    Val first = body_index(body, s->sort->index),
        branch = k_is(first, 0) ? NULL : k_if(k_le(first, rank));
    bind_flat(body, region_ordered(body->region), k_sub(rank, first));
    body_define(body, s->sort, k_convert(entry.place, KF_I64));
    store_all(body, false);
    if (branch) k_end(branch);
}

// Where the row lies in the half that this phase writes.
static Val row_start(const Sorter *s, Val row, Val phase) {
    Val half = k_convert(k_and(phase, k_whole(phase, 1)), KF_I64);
    return k_mul(k_add(k_shl(k_convert(row, KF_I64), 1), half), k_convert(s->length, KF_I64));
}

static Val in_row(Val start, Val at) { return k_add(start, k_convert(at, KF_I64)); }

static void leave_runs(const Sorter *s) {
    Element e = each_element(s);
    Val branch = k_if(k_and(exists(s, e), k_lt(k_sub(e.at, s->first), s->wanted)));
    Entry entry = get(s->shared, e.slot);
    if (s->global.keys)
        put(s->global, in_row(row_start(s, e.row, k_whole(e.slot, 0)), e.at), entry, NULL);
    else
        deliver(s, e.at, entry);
    k_end(branch);
    k_end(e.slot);
}

// How many of `count` sorted entries precede this one.
static Val bisect(const Sorter *s, Val start, Val count, Entry entry) {
    Val zero = k_whole(count, 0), round = k_loop(zero, count, 1);
    Val low = k_carry(round, zero), high = k_carry(round, count),
        middle = k_shr(k_add(low, high), 1);
    Val goes_on = precedes(get(s->global, in_row(start, middle)), entry);
    Val next[] = {k_select(goes_on, k_offset(middle, 1), low), k_select(goes_on, high, middle)};
    k_yield(low, next[0]);
    k_yield(high, next[1]);
    k_proceed(round, k_lt(next[0], next[1]));
    k_end(round);
    return k_result(low);
}

static void merge_runs(const Sorter *s, Val phase, int phases) {
    Element e = each_element(s);
    Val before = k_greater(k_offset(phase, -1), k_whole(phase, 0)), zero = k_whole(e.at, 0);
    Val span = k_op2(OP_SHL, k_whole(zero, s->run),
                     k_convert(k_scale(before, MERGED_BITS), zero->type.dtype));
    Val own = k_and(e.at, k_op1(OP_NEG, span)), within = k_sub(e.at, own);
    Val branch = k_if(k_and(exists(s, e), k_lt(within, s->wanted)));
    Val start = row_start(s, e.row, before), group = k_and(own, k_not(k_scale(span, MERGED - 1)));
    Entry entry = get(s->global, in_row(start, e.at));
    Val sibling = k_loop(k_whole(zero, 1), k_whole(zero, MERGED), 1),
        rank = k_carry(sibling, within);
    Val other = k_xor(own, k_mul(sibling, span));
    Val count = k_lesser(k_lesser(span, s->wanted), k_sub(s->length, other));
    k_yield(rank, k_add(rank, bisect(s, in_row(start, other), count, entry)));
    k_end(sibling);
    rank = k_result(rank);
    Val kept = k_if(k_lt(rank, s->wanted)), last = k_if(k_eq(phase, k_whole(phase, phases - 1)));
    deliver(s, rank, entry);
    k_else(last);
    put(s->global, in_row(row_start(s, e.row, phase), k_add(group, rank)), entry, NULL);
    k_end(last);
    k_end(kept);
    k_end(branch);
    k_end(e.slot);
}

const char *sort_on_gpu(Gpu *gpu, const Chooser *c) {
    Body *body = &gpu->body;
    Kernel *kernel = body->kernel;
    const Region *region = c->region;
    ExprPool *pool = region->pool;
    const Expr *length = region_extent(region, region_inner(region)),
               *rows = region_extent(region, kept_axes(region));
    Sorter s = {gpu, ordered_values(region).items[0]};
    kf_dtype keys = sort_key_dtype(s.sort), places = place_dtype(c, length);
    if (may_reach(c, length, 1 << 28)) body->index_dtype = gpu->schedule.index_dtype = KF_I64;
    s.run = cover(c, length, MIN(8 * gpu->schedule.threads, LONGEST_RUN));
    s.held = MAX(s.run, 2 * gpu->schedule.threads);
    int phases = 1;
    while (phases < MOST_PHASES &&
           may_reach(c, length, ((int64_t)s.run << MERGED_BITS * (phases - 1)) + 1))
        phases++;
    s.shared =
        (Entries){k_named_array(k_array(kernel, SPACE_SHARED, keys, s.held, NULL), "keys"),
                  k_named_array(k_array(kernel, SPACE_SHARED, places, s.held, NULL), "places")};
    const Expr *runs = expr_const(pool, 1),
               *room = expr_scale(pool, expr_mul(pool, rows, length), 2);
    if (phases > 1) {
        runs = expr_sealed(pool, expr_ceil_div(pool, length, expr_const(pool, s.run)));
        s.global.keys = body_workspace(body, SLOT_SHARED, keys, room);
        s.global.places = body_workspace(body, SLOT_SHARED, places, room);
    }
    s.length = body_index(body, length);
    s.wanted = body_index(
        body, expr_add(pool, s.sort->index, region_extent(region, region_ordered(region))));
    s.rows = body_index(body, rows);
    s.block = begin_tasks(
        gpu, expr_mul(pool, expr_ceil_div(pool, rows, expr_const(pool, s.held / s.run)), runs));
    s.first = k_scale(take_digit(body, &s.block, runs), s.run);
    Val phase = phases > 1 ? k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase") : NULL;
    Val branch = phase ? k_if(k_eq(phase, k_whole(phase, 0))) : NULL;
    load_runs(&s);
    sort_runs(&s);
    leave_runs(&s);
    if (branch) {
        k_else(branch);
        merge_runs(&s, phase, phases);
        k_end(branch);
    }
    end_tasks(gpu);
    body->launch.phases = phases;
    return formatted(pool->arena, "runs of %d, %d-bit keys", s.run, dtype_bits(keys));
}
