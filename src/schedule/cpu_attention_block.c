// One block of keys: scores, then weights, then the mixing of values, for one tile after another.
#include "kernel/math.h"
#include "schedule/cpu.h"
#include "schedule/cpu_attention.h"

#include <math.h>

enum { MOST_SUMS = 32, KEYS_AHEAD = 16 };

typedef struct {
    CpuAttention *c;
    Span block;
    Panels keys[MOST_PARTS], values[MOST_PARTS];
    const Array *scores;       // the tile's products, then its scores, then its weights
    const Array *decays;       // by row: what its state shrinks by, as its peak rises
    int64_t pitch, part_pitch; // of rows, and from one product or mixing to the next
    // Of the tile at hand:
    Val row, row_count;
    Span span; // of keys
    Val queries[MOST_TILE_ROWS];
    Val start; // of the row at hand in `scores`, less the block's first key
    Val dotted[MOST_SUMS];
} KeyBlock;

Span keys_of_rows(CpuAttention *c, Val row, Val count, Span all) {
    if (!c->limits) return all;
    Val end = k_add(all.begin, all.length);
    Val loop = k_loop(row, k_add(row, count), 1);
    Val least = k_carry(loop, end), most = k_carry(loop, all.begin), at = k_scale(loop, 2);
    k_yield(least, k_lesser(least, k_load(c->limits, at, 1, NULL)));
    k_yield(most, k_greater(most, k_load(c->limits, k_offset(at, 1), 1, NULL)));
    k_end(loop);
    Val first = c->attention.first_key ? k_greater(k_result(least), all.begin) : all.begin;
    if (c->attention.end_key) end = k_lesser(k_result(most), end);
    return (Span){first, k_sub(end, first), all.most};
}

static void zero_sums(const CpuAttention *c, Val *sums, int count, int lanes) {
    for (int i = 0; i < count; i++) sums[i] = k_splat(k_const(c->body.kernel, c->dtype, 0), lanes);
}

static Val within_block(const KeyBlock *b, Val key) { return k_sub(key, b->block.begin); }

// ---- Products ----

static void score_panels(KeyBlock *b, int part) {
    CpuAttention *c = b->c;
    TileShape shape = c->scoring;
    Val first = within_block(b, b->span.begin), sums[MOST_TILE_ROWS];
    Val column = k_loop(k_and(first, k_whole(first, -shape.lanes)), k_add(first, b->span.length),
                        shape.lanes);
    TileRows rows = {c->staged_queries[part].array, .pitch = k_whole(first, 1)};
    for (int r = 0; r < shape.rows; r++) rows.starts[r] = b->queries[r];
    TileColumns columns = {b->keys[part].array, column_offset(b->keys[part], column),
                           k_whole(first, shape.lanes)};
    zero_sums(c, sums, shape.rows, shape.lanes);
    multiply_tile(shape, &rows, &columns, c->box.along[c->attention.depth].length, sums);
    for (int r = 0; r < shape.rows; r++)
        k_store(b->scores, k_offset(column, part * b->part_pitch + r * b->pitch), sums[r], NULL);
    k_end(column);
}

static void add_dots(const Walk *walk) {
    const KeyBlock *b = walk->context;
    const Attention *a = &b->c->attention;
    Body *body = walk->body;
    TileShape shape = b->c->scoring;
    for (int column = 0; column < shape.lanes; column++) {
        body_bind(body, a->keys, b->dotted[column]);
        prefetch_under(body, a->scorings[0].key, a->keys, KEYS_AHEAD, PREFETCH_LEVEL);
        Val key = body_value(body, a->scorings[0].key);
        for (int r = 0; r < shape.rows; r++) {
            Val at = k_add(b->queries[r], body->axes[a->depth]);
            Val *sum = &walk->values[r * shape.lanes + column];
            Val next = multiply_add(k_load(b->c->staged_queries[0].array, at, body->lanes, NULL),
                                    key, *sum);
            *sum = body->live ? k_select(body->live, next, *sum) : next;
        }
    }
}

// The keys are read where they lie, along the depth. The shape's lanes count keys.
static void score_in_place(KeyBlock *b) {
    CpuAttention *c = b->c;
    TileShape shape = c->scoring;
    Val sums[MOST_SUMS], column = open_group(b->span, shape.lanes, b->dotted);
    zero_sums(c, sums, shape.rows * shape.lanes, c->lanes);
    walk_box(&(Walk){&c->body, &c->box, order_of(c->attention.depth), add_dots, b, c->lanes,
                     .unroll = 1, .carried = shape.rows * shape.lanes, sums});
    for (int r = 0; r < shape.rows; r++)
        k_store(b->scores, k_offset(within_block(b, b->dotted[0]), r * b->pitch),
                summed_across(&sums[(ptrdiff_t)r * shape.lanes], shape.lanes), NULL);
    k_end(column);
}

// ---- Weights ----

// A NaN is passed over here, and reaches the row through its weight.
static void score_vector(const Walk *walk) {
    const KeyBlock *b = walk->context;
    const Attention *a = &b->c->attention;
    Body *body = walk->body;
    Val at = k_add(b->start, body->axes[a->keys]);
    body_define(body, a->scorings[0].product, k_load(b->scores, at, body->lanes, NULL));
    Val score = k_splat(body_value(body, a->mixings[0].score), body->lanes);
    if (body->live) score = k_select(body->live, score, k_real(score, -INFINITY));
    k_store(b->scores, at, score, NULL);
    for (int first = 0, i = 0; first < body->lanes; first += b->c->lanes, i++) {
        Val part = k_slice(score, first, MIN(b->c->lanes, body->lanes));
        walk->values[i] = k_greater(part, walk->values[i]);
    }
}

static Val open_rows(KeyBlock *b, Val *state) {
    Val r = k_loop(k_whole(b->row, 0), b->row_count, 1);
    b->start = within_block(b, k_scale(r, b->pitch));
    *state = state_of(b->c, k_add(b->row, r));
    return r;
}

// Rows take each step in turn, so that one row's long chain of results overlaps the next row's
// work.
static void find_peaks(KeyBlock *b) {
    enum { VECTORS = 2 };
    CpuAttention *c = b->c;
    Box box = c->box;
    box.along[c->attention.keys] = b->span;
    Val state, r = open_rows(b, &state), peaks[VECTORS];
    bind_point(&c->body, &box, c->queries, k_add(b->row, r));
    Val before = k_load(c->states, k_offset(state, c->peak_at), 1, NULL);
    for (int i = 0; i < VECTORS; i++) peaks[i] = k_splat(before, c->lanes);
    walk_box(&(Walk){&c->body, &box, order_of(c->attention.keys), score_vector, b,
                     VECTORS * c->lanes, .carried = VECTORS, peaks});
    Val end = k_add(b->start, k_add(b->span.begin, b->span.length));
    k_store(b->scores, end, k_splat(k_real(before, -INFINITY), VECTORS * c->lanes), NULL);
    Val peak = folded(k_greater(peaks[0], peaks[1]), 1, k_greater);
    k_store(c->states, k_offset(state, c->peak_at), peak, NULL);
    k_store(b->decays, r, math_exp_flushed(k_sub(before, peak)), NULL);
    k_end(r);
}

static void find_weights(KeyBlock *b) {
    enum { VECTORS = 2 };
    CpuAttention *c = b->c;
    Val state, r = open_rows(b, &state), first = k_add(b->start, b->span.begin);
    Val peak = k_load(c->states, k_offset(state, c->peak_at), 1, NULL);
    Val none = k_splat(k_real(peak, 0), VECTORS * c->lanes);
    Val at = k_loop(first, k_add(first, b->span.length), none->type.lanes), sum = k_carry(at, none);
    Val weights = math_exp_flushed(k_sub(k_load(b->scores, at, VECTORS * c->lanes, NULL), peak));
    k_store(b->scores, at, weights, NULL);
    k_yield(sum, k_add(sum, weights));
    k_end(at);
    Val totals = k_offset(state, c->totals_at);
    k_store(c->states, totals,
            multiply_add(k_load(c->states, totals, c->lanes, NULL), k_load(b->decays, r, 1, NULL),
                         folded(k_result(sum), c->lanes, k_add)),
            NULL);
    k_end(r);
}

static void weigh_vector(const Walk *walk) {
    const KeyBlock *b = walk->context;
    const Attention *a = &b->c->attention;
    Body *body = walk->body;
    Val at = k_add(b->start, body->axes[a->keys]), weights[MOST_PARTS];
    for (int i = 0; i < a->scoring_count; i++)
        body_define(body, a->scorings[i].product,
                    k_load(b->scores, k_offset(at, i * b->part_pitch), body->lanes, NULL));
    for (int i = 0; i < a->mixing_count; i++)
        weights[i] = k_splat(body_value(body, a->mixings[i].score), body->lanes);
    for (int i = 0; i < a->mixing_count; i++)
        k_store(b->scores, k_offset(at, i * b->part_pitch), weights[i], NULL);
}

// Where there is no softmax.
static void weigh_plainly(KeyBlock *b) {
    CpuAttention *c = b->c;
    Box box = c->box;
    box.along[c->attention.keys] = b->span;
    Val state, r = open_rows(b, &state);
    bind_point(&c->body, &box, c->queries, k_add(b->row, r));
    walk_box(&(Walk){&c->body, &box, order_of(c->attention.keys), weigh_vector, b, 2 * c->lanes});
    k_end(r);
}

// ---- Mixing ----

static void mix_tile(const KeyBlock *b, int part, TileShape shape, const TileColumns *columns,
                     Val position) {
    const CpuAttention *c = b->c;
    Val sums[MOST_TILE_ROWS];
    TileRows rows = {b->scores, .pitch = k_whole(position, 1)};
    for (int r = 0; r < shape.rows; r++)
        rows.starts[r] =
            k_offset(within_block(b, b->span.begin), part * b->part_pitch + r * b->pitch);
    zero_sums(c, sums, shape.rows, shape.lanes);
    multiply_tile(shape, &rows, columns, b->span.length, sums);
    for (int r = 0; r < shape.rows; r++) {
        Val at =
            k_offset(k_add(state_of(c, b->row), position), part * c->mixed_size + r * c->pitch);
        Val before = k_load(c->states, at, shape.lanes, NULL);
        Val decay = b->decays ? k_load(b->decays, k_whole(at, r), 1, NULL) : NULL;
        k_store(c->states, at,
                decay ? multiply_add(before, decay, sums[r]) : k_add(before, sums[r]), NULL);
    }
}

static void mix_panels(const KeyBlock *b, int part) {
    const CpuAttention *c = b->c;
    int lanes = c->mixing.lanes;
    Val position = k_loop(k_whole(b->row, 0), c->box.along[c->attention.width].length, lanes);
    Val start = k_add(column_offset(b->values[part], position),
                      k_scale(within_block(b, b->span.begin), lanes));
    mix_tile(b, part, c->mixing,
             &(TileColumns){b->values[part].array, start, k_whole(start, lanes)}, position);
    k_end(position);
}

static Val value_at(void *context, Val step) {
    const KeyBlock *b = context;
    const Attention *a = &b->c->attention;
    Body *body = &b->c->body;
    body_bind(body, a->keys, k_add(b->span.begin, step));
    prefetch_under(body, a->mixings[0].value, a->keys, KEYS_AHEAD, PREFETCH_LEVEL);
    Val value = k_splat(body_value(body, a->mixings[0].value), body->lanes);
    return body->live ? k_select(body->live, value, k_real(value, 0)) : value;
}

static void mix_in_place(const Walk *walk) {
    const KeyBlock *b = walk->context;
    int width = b->c->attention.width;
    mix_tile(b, 0, (TileShape){b->c->mixing.rows, walk->body->lanes},
             &(TileColumns){.make = value_at, walk->context},
             width == NO_AXIS ? k_whole(b->row, 0) : walk->body->axes[width]);
}

// ---- The block ----

static void attend_with_tile(KeyBlock *b) {
    CpuAttention *c = b->c;
    Val depth = c->box.along[c->attention.depth].length;
    for (int r = 0; r < c->scoring.rows; r++) // Rows past the last repeat it, and are never read.
        b->queries[r] = k_mul(k_lesser(k_offset(b->row, r), k_offset(c->row_count, -1)), depth);
    for (int i = 0; i < c->attention.scoring_count && c->packs_keys; i++) score_panels(b, i);
    if (!c->packs_keys) score_in_place(b);
    if (c->attention.peak) find_peaks(b);
    (c->attention.peak ? find_weights : weigh_plainly)(b);
    for (int i = 0; i < c->attention.mixing_count && c->packs_values; i++) mix_panels(b, i);
    if (!c->packs_values)
        walk_box(&(Walk){&c->body, &c->box, order_of(c->attention.width), mix_in_place, b,
                         c->mixing.lanes});
}

void attend_to_block(CpuAttention *c) {
    const Attention *a = &c->attention;
    Body *body = &c->body;
    ExprPool *pool = body->region->pool;
    int rows = c->scoring.rows;
    KeyBlock b = {c, c->box.along[a->keys], .pitch = c->block + MAX_LANES + LINE_BYTES / 4};
    b.part_pitch = rows * b.pitch;
    b.scores =
        body_workspace(body, SLOT_SCRATCH, c->dtype,
                       expr_const(pool, MAX(a->scoring_count, a->mixing_count) * b.part_pitch));
    if (a->peak) b.decays = body_workspace(body, SLOT_SCRATCH, c->dtype, expr_const(pool, rows));
    for (int i = 0; i < a->scoring_count && c->packs_keys; i++)
        b.keys[i] = pack_panels(body, a->scorings[i].key, &c->box, a->keys, order_of(a->depth),
                                c->scoring.lanes);
    for (int i = 0; i < a->mixing_count && c->packs_values; i++)
        b.values[i] = pack_panels(body, a->mixings[i].value, &c->box, a->width, order_of(a->keys),
                                  c->mixing.lanes);
    b.row = k_loop(k_whole(c->row_count, 0), c->row_count, rows);
    b.row_count = k_lesser(k_sub(c->row_count, b.row), k_whole(b.row, rows));
    b.span = keys_of_rows(c, b.row, b.row_count, b.block);
    Val any = k_if(k_lt(k_whole(b.row, 0), b.span.length));
    attend_with_tile(&b);
    k_end(any);
    k_end(b.row);
}
