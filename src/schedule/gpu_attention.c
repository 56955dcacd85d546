// Around an attention core: the tile, the keys that matter to it, the softmax, and the epilogue.
#include "schedule/gpu_attention.h"

#include "kernel/math.h"

#include <math.h>

enum { MOST_CHUNKS = 64, STATISTICS = 2 };

static const Expr *length_of(const GpuAttention *a, const Region *region, int direction) {
    return region_extent(region, a->axes[direction]);
}

static const Expr *tiles_along(const GpuAttention *a, const Region *region, int direction) {
    ExprPool *pool = region->pool;
    return expr_sealed(pool, expr_ceil_div(pool, length_of(a, region, direction),
                                           expr_const(pool, a->tile[direction])));
}

static const Expr *tile_count(const GpuAttention *a, const Region *region) {
    const Expr *each =
        expr_mul(region->pool, tiles_along(a, region, QUERIES), tiles_along(a, region, WIDTH));
    return expr_mul(region->pool, each, region_extent(region, a->attention.batch));
}

void choose_attention(GpuAttention *a, Chooser *c) {
    const Attention *found = &a->attention;
    a->attention = find_attention(c->region);
    a->axes[QUERIES] = found->queries;
    a->axes[KEYS] = 1U << found->keys;
    a->axes[WIDTH] = found->width == NO_AXIS ? 0 : 1U << found->width;
    AxisSet depth = 1U << found->depth;
    a->query = (Panel){before_widening(found->scorings[0].query), {found->queries, depth}};
    a->keys[0] =
        (Panel){before_widening(found->scorings[0].key), {a->axes[KEYS], depth}, .operand = 1};
    a->keys[1] = (Panel){
        before_widening(found->mixings[0].value), {a->axes[WIDTH], a->axes[KEYS]}, .operand = 1};
    a->core = &fragment_attention;
    if (!a->core->shape(a, c)) ENSURE((a->core = &thread_attention)->shape(a, c));
    for (a->chunks = 1; a->chunks < MOST_CHUNKS &&
                        may_reach(c, tiles_along(a, c->region, KEYS), 4L * MAX(a->chunks, 2)) &&
                        !may_reach(c, tile_count(a, c->region),
                                   2L * c->context->target->multiprocessors / a->chunks);)
        a->chunks *= 2;
}

static const char *describe(const GpuAttention *a) {
    Text text = {a->gpu->body.kernel->arena};
    text_printf(&text, "%d threads, tiles of %d queries x %d keys x %d in %s on %s%s", a->threads,
                a->tile[QUERIES], a->tile[KEYS], a->tile[WIDTH], dtype_name(a->query.dtype),
                a->core->name,
                a->attention.first_key || a->attention.end_key ? ", skipping masked keys" : "");
    if (a->chunks > 1) text_printf(&text, ", split in %d", a->chunks);
    return text_string(&text);
}

// Binds a direction's axes to a place in the tile. Returns whether it exists, or NULL if all do.
static Val bind_in_tile(GpuAttention *a, int direction, Val within) {
    Body *body = &a->gpu->body;
    ExprPool *pool = body->region->pool;
    const Expr *length = length_of(a, body->region, direction);
    Val flat = k_add(a->origins[direction], k_convert(within, body->index_dtype));
    bind_flat(body, a->axes[direction], flat);
    return expr_quotient(pool, length, expr_const(pool, a->tile[direction]))
               ? NULL
               : k_lt(flat, body_index(body, length));
}

// ---- The softmax ----

static kf_dtype real_dtype(const GpuAttention *a) { return a->attention.mixings[0].score->dtype; }

Val greater_score(Val a, Val b) {
    return k_has_extremes(a) ? k_primitive(OP_MAX, KF_F32, a, b, NULL) : k_greater(a, b);
}

static const Array *row_array(GpuAttention *a, int rows, const char *name) {
    return k_named_array(k_array(a->gpu->body.kernel, SPACE_LOCAL, real_dtype(a), rows, NULL),
                         name);
}

void attention_start(GpuAttention *a, int sums, int rows) {
    Body *body = &a->gpu->body;
    a->sums = zeroed_sums(body->kernel, real_dtype(a), sums);
    a->peaks = row_array(a, rows, "peaks");
    a->totals = row_array(a, rows, "totals");
    Val least = attention_least_peak(body, &a->attention), row = k_unrolled(body->kernel, rows);
    k_store(a->peaks, row, least, NULL);
    k_store(a->totals, row, k_real(least, 0), NULL);
    k_end(row);
}

Weighing weighing_start(GpuAttention *a, const Array *scores, Val step) {
    Weighing w = {a, scores, row_array(a, (int)a->peaks->length, "tops")};
    a->origins[KEYS] = k_scale(step, a->tile[KEYS]);
    Val row = k_unrolled(step->kernel, (int)a->peaks->length);
    k_store(w.tops, row, k_load(a->peaks, row, 1, NULL), NULL);
    k_end(row);
    return w;
}

void score_held(void *weighing, Held held) {
    const Weighing *w = weighing;
    GpuAttention *a = w->a;
    Body *body = &a->gpu->body;
    Val lane = k_unrolled(body->kernel, held.lanes), at = k_add(held.first, lane);
    Val is_query = bind_in_tile(a, QUERIES, held.row);
    Val is_key = bind_in_tile(a, KEYS, k_add(held.column, lane));
    body->guard = k_both(is_query, is_key);
    body_define(body, a->attention.scorings[0].product, k_load(w->scores, at, 1, NULL));
    Val score = body_value(body, a->attention.mixings[0].score);
    body->guard = NULL;
    if (is_key)
        score = k_select(is_key, score,
                         k_const(body->kernel, real_dtype(a), bits_lowest(real_dtype(a))));
    k_store(w->scores, at, k_named(score, "score"), NULL);
    k_store(w->tops, held.which, greater_score(score, k_load(w->tops, held.which, 1, NULL)), NULL);
    k_end(lane);
}

static void scale_held(void *weighing, Held held) {
    const Weighing *w = weighing;
    Val sums = k_load(w->a->sums, held.first, held.lanes, NULL);
    k_store(w->a->sums, held.first, k_mul(sums, k_load(w->tops, held.which, 1, NULL)), NULL);
}

// The tops then hold each row's factor.
void raise_peaks(Weighing *w) {
    GpuAttention *a = w->a;
    Val row = k_unrolled(a->gpu->body.kernel, (int)a->peaks->length);
    Val top = k_load(w->tops, row, 1, NULL);
    Val factor =
        k_named(math_exp_nonpositive(k_sub(k_load(a->peaks, row, 1, NULL), top)), "factor");
    k_store(a->peaks, row, top, NULL);
    k_store(a->totals, row, k_mul(k_load(a->totals, row, 1, NULL), factor), NULL);
    k_store(w->tops, row, factor, NULL);
    k_end(row);
    a->core->each_held(a, scale_held, w);
}

// A weight that is rounded to 16 bits hides the error of rounding its exponent.
static Val weight_of(const GpuAttention *a, Val gap) {
    if (a->core != &fragment_attention) return math_exp_nonpositive(gap);
    return k_primitive(OP_EXP2, KF_F32, k_mul(gap, k_real(gap, M_LOG2E)), NULL, NULL);
}

void weigh_held(void *weighing, Held held) {
    const Weighing *w = weighing;
    const GpuAttention *a = w->a;
    Val lane = k_unrolled(a->gpu->body.kernel, held.lanes), at = k_add(held.first, lane);
    Val weight =
        weight_of(a, k_sub(k_load(w->scores, at, 1, NULL), k_load(a->peaks, held.which, 1, NULL)));
    k_store(w->scores, at, k_named(weight, "weight"), NULL);
    k_store(a->totals, held.which, k_add(k_load(a->totals, held.which, 1, NULL), weight), NULL);
    k_end(lane);
}

// ---- The epilogue ----

static void finish(GpuAttention *a, Val row, Val column, Val sums, Val peak, Val total) {
    Body *body = &a->gpu->body;
    const Attention *found = &a->attention;
    Val is_query = bind_in_tile(a, QUERIES, row);
    Val inside = k_both(is_query, bind_in_tile(a, WIDTH, column));
    Val scale = attention_scale(found, total), branch = inside ? k_if(inside) : NULL;
    body->lane_axis = MAX(found->width, 0);
    body->lanes = sums->type.lanes;
    body_define(body, found->peak, peak);
    body_define(body, found->total, total);
    body_define(body, found->mixings[0].mixed, k_named(k_mul(sums, scale), "mixed"));
    body_store(body, found->stores.count, found->stores.items, false);
    body->lanes = 1;
    if (found->row_stores.count) {
        Val at = k_add(a->origins[WIDTH], k_convert(column, body->index_dtype));
        Val first = k_if(k_eq(at, k_whole(at, 0)));
        body_store(body, found->row_stores.count, found->row_stores.items, false);
        k_end(first);
    }
    if (branch) k_end(branch);
}

static void finish_held(void *context, Held held) {
    GpuAttention *a = context;
    Body *body = &a->gpu->body;
    bool whole =
        assume_multiple(body->context->assumptions, length_of(a, body->region, WIDTH), held.lanes);
    int lanes = whole ? held.lanes : 1;
    Val lane = k_unrolled(body->kernel, held.lanes / lanes);
    finish(a, held.row, k_add(held.column, lane),
           k_load(a->sums, k_add(held.first, lane), lanes, NULL),
           k_load(a->peaks, held.which, 1, NULL), k_load(a->totals, held.which, 1, NULL));
    k_end(lane);
}

// The partials are [task][row][the width's sums, then the peak and the total, padded for vectors].
static int partial_pitch(const GpuAttention *a) { return a->tile[WIDTH] + 2 * STATISTICS; }

static Val partial_row(const GpuAttention *a, Val task, Val row) {
    return k_scale(k_add(k_scale(task, a->tile[QUERIES]), k_convert(row, task->type.dtype)),
                   partial_pitch(a));
}

static void leave_held(void *context, Held held) {
    const GpuAttention *a = context;
    const Body *body = &a->gpu->body;
    Val at = partial_row(a, a->gpu->task, held.row),
        first = k_eq(held.column, k_whole(held.column, 0));
    Val flat = k_add(a->origins[QUERIES], k_convert(held.row, body->index_dtype));
    Val branch = k_if(k_lt(flat, body_index(&a->gpu->body, length_of(a, body->region, QUERIES))));
    k_store(a->partials, k_add(at, k_convert(held.column, at->type.dtype)),
            k_load(a->sums, held.first, held.lanes, NULL), NULL);
    for (int i = 0; i < STATISTICS; i++)
        k_store(a->partials, k_offset(at, a->tile[WIDTH] + i),
                k_load(i ? a->totals : a->peaks, held.which, 1, NULL), first);
    k_end(branch);
}

// The chunks' blocks share the tile's elements. Each joins its own in the order of the chunks.
static void finish_partials(GpuAttention *a, Val chunk) {
    Body *body = &a->gpu->body;
    Val thread = a->gpu->thread, first = k_sub(a->gpu->task, chunk);
    Val rows = k_sub(body_index(body, length_of(a, body->region, QUERIES)), a->origins[QUERIES]);
    rows = k_convert(k_lesser(rows, k_whole(rows, a->tile[QUERIES])), KF_I32);
    Val element = k_loop(k_add(thread, k_scale(k_convert(chunk, KF_I32), a->threads)),
                         k_scale(rows, a->tile[WIDTH]), (int64_t)a->chunks * a->threads);
    Val row = element,
        column = take_digit(body, &row, expr_const(body->region->pool, a->tile[WIDTH]));
    Val least = attention_least_peak(body, &a->attention);
    Val task = k_loop(first, k_offset(first, a->chunks), 1), at = partial_row(a, task, row);
    Val peak = k_carry(task, least), total = k_carry(task, k_real(least, 0)),
        sum = k_carry(task, k_real(least, 0));
    Val other = k_load(a->partials, k_offset(at, a->tile[WIDTH]), 1, NULL),
        top = greater_score(other, peak);
    Val own = math_exp_nonpositive(k_sub(peak, top)),
        theirs = math_exp_nonpositive(k_sub(other, top));
    Val more = k_load(a->partials, k_offset(at, a->tile[WIDTH] + 1), 1, NULL);
    k_yield(total, k_fma(more, theirs, k_mul(total, own)));
    more = k_load(a->partials, k_add(at, k_convert(column, at->type.dtype)), 1, NULL);
    k_yield(sum, k_fma(more, theirs, k_mul(sum, own)));
    k_yield(peak, top);
    k_end(task);
    finish(a, row, column, k_result(sum), k_result(peak), k_result(total));
    k_end(element);
}

// ---- One block's tile ----

// The least of `bound` among the tile's queries, or the greatest.
static Val bound_in_tile(GpuAttention *a, const RValue *bound, bool greatest, Val neutral) {
    Body *body = &a->gpu->body;
    Kernel *kernel = body->kernel;
    const Array *bounds = k_named_array(
        k_array(kernel, SPACE_SHARED, body->index_dtype, a->tile[QUERIES], NULL), "bounds");
    Val thread = a->gpu->thread, rows = k_whole(thread, a->tile[QUERIES]);
    Val branch = k_if(k_lt(thread, rows)), exists = body->guard = bind_in_tile(a, QUERIES, thread);
    Val own = k_convert(body_value(body, bound), body->index_dtype);
    body->guard = NULL;
    k_store(bounds, thread, exists ? k_select(exists, own, neutral) : own, NULL);
    k_end(branch);
    k_barrier(kernel, BARRIER_BLOCK);
    Val row = k_loop(k_whole(thread, 0), rows, 1), best = k_carry(row, neutral);
    k_yield(best, (greatest ? k_greater : k_lesser)(best, k_load(bounds, row, 1, NULL)));
    k_end(row);
    return k_result(best);
}

static void take_keys(GpuAttention *a, Val chunk) {
    Body *body = &a->gpu->body;
    const Attention *found = &a->attention;
    Val keys = body_index(body, length_of(a, body->region, KEYS)), none = k_whole(keys, 0);
    Val begin = found->first_key ? bound_in_tile(a, found->first_key, false, keys) : none;
    Val end = found->end_key ? bound_in_tile(a, found->end_key, true, none) : keys;
    int shift = __builtin_ctz((unsigned)a->tile[KEYS]);
    begin = k_shr(begin, shift);
    end = k_shr(k_offset(end, a->tile[KEYS] - 1), shift);
    if (a->chunks > 1) {
        Val share = k_shr(k_offset(k_greater(k_sub(end, begin), none), a->chunks - 1),
                          __builtin_ctz((unsigned)a->chunks));
        begin = k_add(begin, k_mul(chunk, share));
        end = k_lesser(k_add(begin, share), end);
    }
    a->core->run(a, k_named(begin, "begin"), k_named(end, "end"));
}

const char *build_attention(GpuAttention *a, Gpu *gpu) {
    Body *body = &gpu->body;
    const Region *region = body->region;
    ExprPool *pool = region->pool;
    a->gpu = gpu;
    Val rest = begin_tasks(gpu, expr_scale(pool, tile_count(a, region), a->chunks));
    Val chunk = k_named(take_digit(body, &rest, expr_const(pool, a->chunks)), "chunk");
    a->origins[WIDTH] =
        k_scale(take_digit(body, &rest, tiles_along(a, region, WIDTH)), a->tile[WIDTH]);
    // Under a causal mask the last queries have the most to do, so they start first.
    const Expr *rows = tiles_along(a, region, QUERIES);
    Val row = take_digit(body, &rest, rows);
    a->origins[QUERIES] =
        k_named(k_scale(k_sub(k_offset(body_index(body, rows), -1), row), a->tile[QUERIES]), "top");
    bind_flat(body, a->attention.batch, rest);
    if (a->chunks == 1) {
        take_keys(a, chunk);
        a->core->each_held(a, finish_held, a);
    } else {
        a->partials = body_workspace(
            body, SLOT_SHARED, real_dtype(a),
            expr_scale(pool, body->launch.tasks, (int64_t)a->tile[QUERIES] * partial_pitch(a)));
        Val phase = k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase");
        Val branch = k_if(k_eq(phase, k_whole(phase, 0)));
        take_keys(a, chunk);
        a->core->each_held(a, leave_held, a);
        k_else(branch);
        finish_partials(a, chunk);
        k_end(branch);
        body->launch.phases = 2;
    }
    end_tasks(gpu);
    return describe(a);
}
