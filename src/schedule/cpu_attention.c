// Attention's choices, its tasks, and what comes before and after their blocks of keys.
#include "schedule/cpu_attention.h"
#include "kernel/math.h"
#include "schedule/cpu.h"

#include <inttypes.h>

enum { TILE_ROWS = 6, FEW_ROWS = 8, MOST_ROWS = 384, LEAST_SHARE = 32, LEAST_CHUNK = 128 };

// ---- Choices ----

static int64_t length_of(const CpuAttention *c, int axis) {
    return axis == NO_AXIS ? 1 : hint(&c->chooser, extent(&c->chooser, axis));
}

// What an axis that is never cut may reach. Fusion has made sure that it is short.
static int64_t bound_of(const CpuAttention *c, int axis) {
    if (axis == NO_AXIS) return 1;
    const Expr *size = extent(&c->chooser, axis);
    int64_t most = size->lo == size->hi ? size->lo : MAX_LANES;
    while (at_least(&c->chooser, size, most + 1)) most *= 2;
    return most;
}

static int tile_lanes(const CpuAttention *c, int rows, int64_t columns, int most_vectors) {
    const Target *target = c->chooser.context->target;
    TileShape best = {rows, c->lanes};
    for (int vectors = 2;
         vectors <= most_vectors && (rows + 1) * vectors < target->registers + (rows == 1) &&
         vectors * c->lanes <= MAX_LANES;
         vectors *= 2) {
        TileShape shape = {rows, vectors * c->lanes};
        if (tile_cycles(target, c->dtype, shape, rows, columns) <
            tile_cycles(target, c->dtype, best, rows, columns))
            best = shape;
    }
    return best.lanes;
}

// Of one query and its results, or of one key and its values.
static int64_t row_bytes(const CpuAttention *c) {
    const Attention *a = &c->attention;
    return (a->scoring_count * c->depth + a->mixing_count * c->width) * dtype_size(c->dtype);
}

static AxisSet limiting_axes(const Attention *a) {
    return a->queries &
           ((a->first_key ? a->first_key->axes : 0) | (a->end_key ? a->end_key->axes : 0));
}

// Axes that move the limits go outermost, so that the rows of a tile skip the same keys.
static void cut_queries(CpuAttention *c, int tile_rows) {
    const Attention *a = &c->attention;
    c->queries = order_joined(
        reading_order(&c->chooser, a->scorings[0].query, limiting_axes(a)),
        reading_order(&c->chooser, a->scorings[0].query, a->queries & ~limiting_axes(a)));
    int64_t own_cache = c->chooser.context->target->own_cache;
    int64_t room = MIN(2 * own_cache / row_bytes(c), MOST_ROWS);
    c->rows = 1;
    for (int i = c->queries.count - 1; i >= 0; i--) {
        int axis = c->queries.axes[i], grain = 1;
        int64_t length = length_of(c, axis), left = MAX(room / c->rows, 1);
        if (length >= MAX_LANES && extent(&c->chooser, axis)->hi > length) length = left;
        while (length > FEW_ROWS && grain * c->rows % tile_rows) grain++;
        c->cuts[axis] = (Cut){round_up(MIN(length, left), grain), grain};
        c->rows *= c->cuts[axis].most;
    }
}

// Threads share out the batch if it is even enough, else the queries, and else the keys.
static void share_work(CpuAttention *c) {
    const Attention *a = &c->attention;
    const Expr *batch = region_extent(c->chooser.region, a->batch);
    int64_t threads = c->chooser.context->threads, parts = 1;
    while ((batch->lo == batch->hi ? batch->lo : 1) * parts % threads) parts++;
    c->chunks = 1;
    if (parts == 1 || hint(&c->chooser, batch) >= 8 * threads) return;
    int longest = NO_AXIS;
    for (int i = 0; i < c->queries.count; i++)
        if (length_of(c, c->queries.axes[i]) > length_of(c, longest)) longest = c->queries.axes[i];
    if (length_of(c, longest) >= MIN(LEAST_SHARE, length_of(c, a->keys) / FEW_ROWS) * parts &&
        longest != NO_AXIS)
        c->cuts[longest].shares = (int)(limiting_axes(a) ? 2 * parts : parts);
    else if (a->peak)
        c->chunks = (int)MAX(MIN(parts, length_of(c, a->keys) / LEAST_CHUNK), 1);
}

static void choose(CpuAttention *c) {
    const Attention *a = &c->attention;
    const Chooser *chooser = &c->chooser;
    const Target *target = chooser->context->target;
    c->dtype = a->mixings[0].score->dtype;
    c->lanes = target->vector_bytes / dtype_size(c->dtype);
    c->depth = bound_of(c, a->depth);
    c->width = bound_of(c, a->width);
    c->batch = reading_order(chooser, a->scorings[0].key, a->batch);
    int64_t queries = (int64_t)points(chooser, a->queries);
    bool few = queries <= FEW_ROWS && a->peak;
    int rows = few ? (int)ceil_div(queries, ceil_div(queries, TILE_ROWS)) : TILE_ROWS;
    cut_queries(c, rows);
    share_work(c);

    c->packs_keys =
        !few || c->depth < c->lanes || !runs_along(chooser, a->scorings[0].key, a->depth);
    c->packs_values =
        a->width != NO_AXIS && (!few || !runs_along(chooser, a->mixings[0].value, a->width));
    // The packed keys and values take a quarter of the core's own cache.
    c->block = MAX_LANES;
    while (c->block < 512 && c->block < extent(chooser, a->keys)->hi &&
           8 * c->block * row_bytes(c) <= target->own_cache)
        c->block *= 2;
    c->block =
        TUNED(chooser, "keys", c->block, MAX(c->block / 2, MAX_LANES), MIN(2 * c->block, 512));
    int dots = 4 * (rows + 1) < target->registers ? 4 : 2;
    c->scoring = (TileShape){
        rows, c->packs_keys ? tile_lanes(c, rows, MIN(length_of(c, a->keys), c->block), 4)
                            : MIN(dots, c->lanes)};
    c->mixing = (TileShape){rows, tile_lanes(c, rows, c->width, c->packs_values ? 4 : 8)};
    c->mixed_size = round_up(c->width, MAX(c->mixing.lanes, 2 * c->lanes));
    c->totals_at = a->mixing_count * c->mixed_size;
    c->peak_at = c->totals_at + c->lanes;
    c->pitch = c->peak_at + c->lanes;
}

static const char *describe(const CpuAttention *c) {
    Text text = {c->body.kernel->arena};
    text_printf(&text, "tiles of %d queries, blocks of %" PRId64 " keys", c->scoring.rows,
                c->block);
    if (!c->attention.peak)
        text_printf(&text, ", %d products with no softmax",
                    c->attention.scoring_count + c->attention.mixing_count);
    if (!c->packs_keys) text_printf(&text, " read in place");
    if (c->limits) text_printf(&text, ", masked keys skipped");
    if (c->chunks > 1) text_printf(&text, ", keys split in %d", c->chunks);
    return text_string(&text);
}

// ---- Before the keys ----

static Val open_row(CpuAttention *c) {
    Val row = k_loop(k_whole(c->row_count, 0), c->row_count, 1);
    bind_point(&c->body, &c->box, c->queries, row);
    return row;
}

static void clear_states(CpuAttention *c) {
    Val zero = k_whole(c->row_count, 0), least = attention_least_peak(&c->body, &c->attention);
    Val row = k_loop(zero, k_offset(c->row_count, c->scoring.rows - 1), 1);
    Val at = k_loop(zero, k_whole(zero, c->peak_at), c->lanes);
    k_store(c->states, k_add(state_of(c, row), at), k_splat(k_real(least, 0), c->lanes), NULL);
    k_end(at);
    k_store(c->states, k_offset(state_of(c, row), c->peak_at), least, NULL);
    k_end(row);
}

static void find_limits(CpuAttention *c) {
    const RValue *limits[] = {c->attention.first_key, c->attention.end_key};
    if (!limits[0] && !limits[1]) return;
    c->limits = body_workspace(&c->body, SLOT_SCRATCH, KF_I64,
                               expr_const(c->body.region->pool, 2 * c->rows));
    Val row = open_row(c);
    for (int i = 0; i < 2; i++)
        if (limits[i])
            k_store(c->limits, k_offset(k_scale(row, 2), i), body_value(&c->body, limits[i]), NULL);
    k_end(row);
}

static void attend(CpuAttention *c, Val chunk) {
    const Attention *a = &c->attention;
    Body *body = &c->body;
    clear_states(c);
    find_limits(c);
    for (int i = 0; i < a->scoring_count; i++)
        c->staged_queries[i] = stage_value(body, a->scorings[i].query, &c->box,
                                           order_joined(c->queries, order_of(a->depth)), true);
    Span keys = keys_of_rows(c, k_whole(chunk, 0), c->row_count, c->box.along[a->keys]);
    if (c->chunks > 1) {
        Val parts = k_whole(chunk, c->chunks), length = k_greater(keys.length, k_whole(chunk, 0));
        Val first = k_div(k_mul(length, chunk), parts);
        keys = (Span){k_add(keys.begin, first),
                      k_sub(k_div(k_mul(length, k_offset(chunk, 1)), parts), first), keys.most};
    }
    Val block = open_pieces(keys, c->block, &c->box.along[a->keys]);
    attend_to_block(c);
    k_end(block);
}

// ---- After them ----

static int64_t task_states(const CpuAttention *c) { return (c->rows + c->scoring.rows) * c->pitch; }

// The states of the next tasks are those of the same rows, for other keys.
static void join_chunks(CpuAttention *c, Val state) {
    Val chunk = k_loop(k_whole(state, 1), k_whole(state, c->chunks), 1);
    Val states[] = {state, k_add(state, k_scale(chunk, task_states(c)))}, peaks[2], decays[2];
    for (int i = 0; i < 2; i++)
        peaks[i] = k_load(c->states, k_offset(states[i], c->peak_at), 1, NULL);
    Val peak = k_greater(peaks[0], peaks[1]);
    for (int i = 0; i < 2; i++) decays[i] = math_exp_flushed(k_sub(peaks[i], peak));
    k_store(c->states, k_offset(state, c->peak_at), peak, NULL);
    Val at = k_loop(k_whole(state, 0), k_whole(state, c->peak_at), c->lanes), parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] = k_mul(k_load(c->states, k_add(states[i], at), c->lanes, NULL), decays[i]);
    k_store(c->states, k_add(state, at), k_add(parts[0], parts[1]), NULL);
    k_end(at);
    k_end(chunk);
}

typedef struct {
    CpuAttention *c;
    Val state, scale;
} Row;

static void define_mixed(const Row *row, Val position) {
    CpuAttention *c = row->c;
    for (int i = 0; i < c->attention.mixing_count; i++) {
        Val at = k_offset(k_add(row->state, position), i * c->mixed_size);
        Val sum = k_load(c->states, at, c->body.lanes, NULL);
        body_define(&c->body, c->attention.mixings[i].mixed,
                    row->scale ? k_mul(sum, row->scale) : sum);
    }
}

static void store_vector(const Walk *walk) {
    const Row *row = walk->context;
    const Attention *a = &row->c->attention;
    Body *body = walk->body;
    define_mixed(row, a->width == NO_AXIS ? k_whole(row->state, 0) : body->axes[a->width]);
    body_store(body, a->stores.count, a->stores.items, false);
}

static void finish(CpuAttention *c) {
    const Attention *a = &c->attention;
    Body *body = &c->body;
    Val loop = open_row(c);
    Row row = {c, state_of(c, loop)};
    if (c->chunks > 1) join_chunks(c, row.state);
    if (a->peak) {
        Val total =
            folded(k_load(c->states, k_offset(row.state, c->totals_at), c->lanes, NULL), 1, k_add);
        body_define(body, a->total, total);
        body_define(body, a->peak, k_load(c->states, k_offset(row.state, c->peak_at), 1, NULL));
        row.scale = attention_scale(a, total);
    }
    walk_box(&(Walk){body, &c->box, order_of(a->width), store_vector, &row,
                     register_lanes(body->kernel->target)});
    if (a->width != NO_AXIS) body_bind(body, a->width, k_whole(loop, 0));
    define_mixed(&row, k_whole(loop, 0));
    body_store(body, a->row_stores.count, a->row_stores.items, false);
    k_end(loop);
}

// ---- Tasks ----

// Sets the box, and returns the chunk. Where later queries have more keys, parts come from the two
// ends by turns, so that any run of tasks has about the same work.
static Val take_task(CpuAttention *c, Val task) {
    const Attention *a = &c->attention;
    Body *body = &c->body;
    Val chunks = k_whole(task, c->chunks), rows = k_div(task, chunks);
    Val parts = body_index(body, part_count(body->region, c->cuts, c->queries));
    Val batch = k_div(rows, parts), part = k_sub(rows, k_mul(batch, parts));
    if (limiting_axes(a)) {
        Val half = k_shr(part, 1);
        part = k_select(k_eq(k_scale(half, 2), part), half, k_sub(k_offset(parts, -1), half));
    }
    take_part(body, c->cuts, c->batch, batch, &c->box);
    take_part(body, c->cuts, c->queries, part, &c->box);
    c->row_count = box_points(body, &c->box, c->queries);
    int whole[] = {a->keys, a->depth, a->width};
    int64_t most[] = {extent(&c->chooser, a->keys)->hi, c->depth, c->width};
    for (int i = 0; i < COUNT_OF(whole) && whole[i] != NO_AXIS; i++)
        c->box.along[whole[i]] =
            (Span){k_whole(task, 0), body_index(body, extent(&c->chooser, whole[i])), most[i]};
    return k_sub(task, k_mul(rows, chunks));
}

static void build_task(CpuAttention *c, Val task) {
    Body *body = &c->body;
    const Expr *size = expr_const(body->region->pool, task_states(c));
    Val chunk = take_task(c, task), zero = k_whole(task, 0);
    Val any = k_if(k_lt(zero, c->row_count));
    if (c->chunks == 1) {
        c->states = body_workspace(body, SLOT_SCRATCH, c->dtype, size);
        c->first_state = zero;
        attend(c, chunk);
        finish(c);
    } else {
        c->states = body_workspace(body, SLOT_SHARED, c->dtype,
                                   expr_mul(body->region->pool, size, body->launch.tasks));
        c->first_state = k_scale(task, task_states(c));
        Val phase = k_if(k_eq(body_scalar(body, SLOT_PHASE, 0, KF_I64), zero));
        attend(c, chunk);
        k_else(phase);
        Val leads = k_if(k_eq(chunk, zero));
        finish(c);
        k_end(leads);
        k_end(phase);
    }
    k_end(any);
}

Launch schedule_attention(Region *region, const ScheduleContext *context) {
    ExprPool *pool = region->pool;
    CpuAttention c = {{region, context}, find_attention(region)};
    const Attention *a = &c.attention;
    Body *body = &c.body;
    choose(&c);
    body_start(body, region, context, a->keys);
    body->launch.tasks =
        expr_scale(pool, part_count(region, c.cuts, order_joined(c.batch, c.queries)), c.chunks);
    Val begin = body_scalar(body, SLOT_BEGIN, 0, KF_I64);
    Val task = k_loop(begin, body_scalar(body, SLOT_END, 0, KF_I64), 1);
    build_task(&c, task);
    k_end(task);

    kernel_drop_dead(body->kernel);
    Launch launch = body->launch;
    launch.kernel = kernel_split_vectors(body->kernel, register_lanes(context->target));
    kernel_verify(launch.kernel);
    const Expr *rows = expr_offset(pool, region_extent(region, a->queries), 4); // 4 for the reading
    launch.work =
        expr_scale(pool, expr_mul(pool, rows, region_extent(region, a->batch | 1U << a->keys)),
                   row_bytes(&c) / dtype_size(c.dtype) + 32);
    launch.phases = c.chunks > 1 ? 2 : 1;
    launch.pattern = "attention";
    launch.description = describe(&c);
    return launch;
}
