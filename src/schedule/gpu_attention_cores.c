// The two ways to attend on a GPU: on the matrix units, and with a register tile in each thread.
#include "kernel/native.h"
#include "kernel/tile.h"
#include "schedule/gpu_attention.h"

enum { LEAST_TILE = 16, WIDEST = 256, SPARE_BYTES = 2048 };

static int tile_along(const GpuAttention *a, const Chooser *c, int direction, int most) {
    return MAX(cover(c, region_extent(c->region, a->axes[direction]), most), LEAST_TILE);
}

static int64_t size_panel(Panel *panel, int side, int depth, int stages) {
    panel->sizes[SIDE] = side;
    panel->sizes[DEPTH] = depth;
    panel->stages = stages;
    return panel_elements(panel) * stages * dtype_size(panel->dtype);
}

static void plan_panels(GpuAttention *a, const Chooser *c, kf_dtype dtype, bool for_fragments) {
    Panel *panels[] = {&a->query, &a->keys[0], &a->keys[1]};
    for (int i = 0; i < COUNT_OF(panels); i++) {
        panels[i]->dtype = dtype;
        panels[i]->for_fragments = for_fragments;
        panel_plan(panels[i], c->region, c->context);
    }
    a->keys[0].moves_along_side = for_fragments;
}

static void fill_now(Gpu *gpu, const Panel *panel, Val step) {
    PanelFill fill = {step, k_const(gpu->body.kernel, KF_I32, 0)};
    panel_begin(gpu, panel, fill);
    panel_finish(gpu, panel, fill);
    for (NativeKind kind = NATIVE_COMMIT; panel->plain && kind <= NATIVE_WAIT; kind++)
        k_native(gpu->body.kernel, (Native){kind}, NULL, NULL, NULL, NULL);
}

// ---- Fragments: a subgroup has whole rows, so weights go from one product to the next in
// registers ----

static bool shape_fragments(GpuAttention *a, const Chooser *c) {
    const Target *target = c->context->target;
    ExprPool *pool = c->region->pool;
    kf_dtype dtype =
        dtype_for_units((const RValue *[]){a->query.value, a->keys[0].value, a->keys[1].value}, 3);
    const Expr *depth = extent(c, a->attention.depth);
    if (!target->has_products || dtype == KF_F32 || dtype != a->attention.weights ||
        target->max_threads < 128 || at_least(c, depth, WIDEST + 1))
        return false;
    plan_panels(a, c, dtype, true);
    int room = MAX(cover(c, depth, WIDEST), LEAST_TILE);
    a->depth = 16 * count_up_to(c, expr_ceil_div(pool, depth, expr_const(pool, 16)), WIDEST / 16);
    a->tile[WIDTH] = tile_along(a, c, WIDTH, WIDEST);
    a->tile[QUERIES] = tile_along(a, c, QUERIES, a->tile[WIDTH] <= 64 ? 128 : 64);
    a->threads = 2 * MIN(a->tile[QUERIES], 64);
    for (a->tile[KEYS] = tile_along(a, c, KEYS, a->tile[WIDTH] > 128 ? 32 : 64);
         a->tile[KEYS] >= LEAST_TILE; a->tile[KEYS] /= 2) {
        int64_t bytes = size_panel(&a->query, a->tile[QUERIES], room, 1) +
                        size_panel(&a->keys[0], a->tile[KEYS], room, 2) +
                        size_panel(&a->keys[1], a->tile[WIDTH], a->tile[KEYS], 2);
        if (bytes + SPARE_BYTES <= target->shared_bytes) return true;
    }
    return false;
}

static int subgroup_rows(const GpuAttention *a) { return a->tile[QUERIES] / (a->threads / 32); }
static Val first_row(const GpuAttention *a) {
    return k_scale(k_shr(a->gpu->thread, 5), subgroup_rows(a));
}

static void each_in_rows(GpuAttention *a, int columns, VisitHeld visit, void *context) {
    Val top = first_row(a);
    each_in_fragments(a->gpu, top, k_whole(top, 0), subgroup_rows(a), columns, visit, context);
}

static void each_of_fragments(GpuAttention *a, VisitHeld visit, void *context) {
    each_in_rows(a, a->tile[WIDTH], visit, context);
}

// Four neighbouring threads share a row.
static void join_rows(Kernel *kernel, const Array *rows, Val (*join)(Val, Val)) {
    Val row = k_unrolled(kernel, (int)rows->length), value = k_load(rows, row, 1, NULL);
    for (int distance = 1; distance <= 2; distance++)
        value = join(value, k_exchange(EXCHANGE_XOR, value, k_whole(row, distance)));
    k_store(rows, row, value, NULL);
    k_end(row);
}

// The results for 16 keys lie just as a first operand's elements do.
static const Array *weight_fragments(GpuAttention *a, const Array *weights, Val part) {
    Kernel *kernel = a->gpu->body.kernel;
    int count = subgroup_rows(a) / 4;
    const Array *fragments = k_array(kernel, SPACE_LOCAL, KF_U32, count, NULL);
    Val word = k_unrolled(kernel, count);
    Val at = k_add(k_scale(k_shr(word, 2), a->tile[KEYS] / 2),
                   k_scale(k_and(word, k_whole(word, 3)), 2));
    Val pair = k_cast(k_load(weights, k_add(at, k_scale(part, 8)), 2, NULL), a->query.dtype);
    k_store(fragments, word, k_packed_pairs(pair), NULL);
    k_end(word);
    return k_named_array(fragments, "weights");
}

static void step_fragments(void *context, Val stage, Val step) {
    GpuAttention *a = context;
    Gpu *gpu = a->gpu;
    Kernel *kernel = gpu->body.kernel;
    Val zero = k_whole(stage, 0);
    const Array *scores = zeroed_sums(kernel, KF_F32, subgroup_rows(a) * a->tile[KEYS] / 32);
    Val part = k_named(k_unrolled(kernel, a->depth / 16), "k"), deep = k_scale(part, 16);
    const Array *queries =
        load_fragments(gpu, &a->query, zero, first_row(a), subgroup_rows(a), deep);
    multiply_fragments(a->query.dtype, queries,
                       load_fragments(gpu, &a->keys[0], stage, zero, a->tile[KEYS], deep), scores,
                       zero);
    k_end(part);

    Weighing w = weighing_start(a, scores, step);
    each_in_rows(a, a->tile[KEYS], score_held, &w);
    join_rows(kernel, w.tops, greater_score);
    raise_peaks(&w);
    each_in_rows(a, a->tile[KEYS], weigh_held, &w);

    part = k_named(k_unrolled(kernel, a->tile[KEYS] / 16), "k");
    const Array *weights = weight_fragments(a, scores, part);
    multiply_fragments(
        a->query.dtype, weights,
        load_fragments(gpu, &a->keys[1], stage, zero, a->tile[WIDTH], k_scale(part, 16)), a->sums,
        zero);
    k_end(part);
}

static void run_fragments(GpuAttention *a, Val begin, Val end) {
    Val zero = k_whole(begin, 0);
    panel_start(a->gpu, &a->query, a->origins[QUERIES]);
    panel_start(a->gpu, &a->keys[0], zero);
    panel_start(a->gpu, &a->keys[1], a->origins[WIDTH]);
    fill_now(a->gpu, &a->query, zero);
    attention_start(a, subgroup_rows(a) * a->tile[WIDTH] / 32, subgroup_rows(a) / 8);
    panels_run(a->gpu, a->keys, 2, begin, end, step_fragments, a);
    join_rows(begin->kernel, a->totals, k_add);
}

const AttentionCore fragment_attention = {"mma.sync", shape_fragments, run_fragments,
                                          each_of_fragments};

// ---- Threads: two products of the usual kind, with the weights as a panel between them ----

static int64_t shape_product(Products *p, const Chooser *c, Panel a, Panel b, int rows, int columns,
                             int keys) {
    static int pair[1][2] = {{0, 1}};
    Arena *arena = c->region->pool->arena;
    *p = (Products){
        .core = &thread_core, .dtype = b.dtype, .tile = {rows, columns}, .operands = pair};
    PUSH(arena, p->contraction.products, (SumOfProducts){0});
    thread_core.shape(p);
    if (keys) p->step = keys;
    int64_t bytes = size_panel(&a, rows, p->step, keys ? 1 : p->stages) +
                    size_panel(&b, columns, p->step, keys ? 1 : p->stages);
    PUSH(arena, p->panels, a);
    PUSH(arena, p->panels, b);
    return bytes;
}

static bool shape_threads(GpuAttention *a, const Chooser *c) {
    kf_dtype dtype = a->attention.mixings[0].score->dtype;
    int *tile = a->tile;
    plan_panels(a, c, dtype, false);
    tile[QUERIES] = tile_along(a, c, QUERIES, 64);
    tile[KEYS] = tile_along(a, c, KEYS, 64);
    tile[WIDTH] = tile_along(a, c, WIDTH, 128);
    for (;;) {
        int64_t bytes =
            shape_product(&a->scoring, c, a->query, a->keys[0], tile[QUERIES], tile[KEYS], 0) +
            shape_product(&a->mixing, c, (Panel){.dtype = dtype, .dealt = tile[KEYS] / LEAST_TILE},
                          a->keys[1], tile[QUERIES], tile[WIDTH], tile[KEYS]) +
            2L * a->scoring.grid[1] * (tile[QUERIES] + 4) * dtype_size(dtype);
        a->threads = a->scoring.threads;
        if (bytes + SPARE_BYTES <= c->context->target->shared_bytes) return true;
        int largest = tile[KEYS] > LEAST_TILE       ? KEYS
                      : tile[WIDTH] > tile[QUERIES] ? WIDTH
                                                    : QUERIES;
        if (tile[largest] == LEAST_TILE) return false;
        tile[largest] /= 2;
    }
}

// The threads of one row of the grid share its queries. The caller keeps the array from being
// written again before all have read it.
static void join_through_shared(GpuAttention *a, const Array *rows, Val (*join)(Val, Val)) {
    Kernel *kernel = a->gpu->body.kernel;
    int count = (int)rows->length, across = a->scoring.grid[1], pitch = a->tile[QUERIES] + 4;
    const Array *shared = k_named_array(
        k_array(kernel, SPACE_SHARED, rows->dtype, (int64_t)across * pitch, NULL), "rows");
    Val column = k_and(a->gpu->thread, k_whole(a->gpu->thread, across - 1)),
        zero = k_whole(column, 0);
    Val first = k_scale(k_shr(a->gpu->thread, __builtin_ctz((unsigned)across)), count);
    k_store(shared, k_add(first, k_scale(column, pitch)), k_load(rows, zero, count, NULL), NULL);
    k_barrier(kernel, BARRIER_BLOCK);
    Val start = k_load(shared, first, count, NULL), other = k_unrolled(kernel, across - 1);
    Val joined = k_carry(other, start);
    k_yield(joined, join(joined, k_load(shared, k_add(first, k_scale(k_offset(other, 1), pitch)),
                                        count, NULL)));
    k_end(other);
    k_store(rows, zero, k_result(joined), NULL);
}

// A thread's keys are dealt apart, so that neighbouring threads write neighbouring rows of the
// panel.
static void share_weights(GpuAttention *a, const Array *weights) {
    const Panel *panel = a->mixing.panels.items;
    Val thread = a->gpu->thread, zero = k_whole(thread, 0);
    int rows = (int)a->peaks->length, keys = panel->dealt, across = a->scoring.grid[1];
    Val at[2] = {k_scale(k_shr(thread, __builtin_ctz((unsigned)across)), rows),
                 k_scale(k_and(thread, k_whole(thread, across - 1)), keys)};
    Val key = k_unrolled(thread->kernel, keys);
    Val offsets = k_add(key, k_scale(k_lanes(thread->kernel, KF_I32, rows), keys));
    k_store(panel->array, panel_offset(panel, zero, at, (Val[]){zero, key}),
            k_load(weights, offsets, rows, NULL), NULL);
    k_end(key);
}

// The barriers of the first product separate one step's reading from the next one's writing.
static void run_threads(GpuAttention *a, Val begin, Val end) {
    Gpu *gpu = a->gpu;
    Body *body = &gpu->body;
    ExprPool *pool = body->region->pool;
    Products *scoring = &a->scoring, *mixing = &a->mixing;
    scoring->gpu = mixing->gpu = gpu;
    attention_start(a, sums_each(mixing), a->tile[QUERIES] / mixing->grid[0]);
    mixing->sums = a->sums;
    EACH (panel, mixing->panels) panel_start(gpu, panel, a->origins[WIDTH]);
    Val step = k_named(k_loop(begin, end, 1), "step");
    scoring->origins[0] = a->origins[QUERIES];
    scoring->origins[1] = k_scale(step, a->tile[KEYS]);
    scoring->sums = zeroed_sums(body->kernel, scoring->dtype, sums_each(scoring));
    const Expr *depth = body->region->axes[a->attention.depth].atom->a;
    thread_core.run(
        scoring, k_whole(step, 0),
        body_size(body, SLOT_SIZE, expr_ceil_div(pool, depth, expr_const(pool, scoring->step))));
    Weighing w = weighing_start(a, scoring->sums, step);
    thread_core.each_held(scoring, score_held, &w);
    join_through_shared(a, w.tops, greater_score);
    raise_peaks(&w);
    thread_core.each_held(scoring, weigh_held, &w);
    share_weights(a, scoring->sums);
    fill_now(gpu, &mixing->panels.items[1], step);
    k_barrier(body->kernel, BARRIER_BLOCK);
    thread_core.multiply(mixing, k_whole(gpu->thread, 0), step);
    k_end(step);
    join_through_shared(a, a->totals, k_add);
}

static void each_of_threads(GpuAttention *a, VisitHeld visit, void *context) {
    thread_core.each_held(&a->mixing, visit, context);
}

const AttentionCore thread_attention = {"threads", shape_threads, run_threads, each_of_threads};
