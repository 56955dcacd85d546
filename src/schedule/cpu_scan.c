// Scans on a CPU. Along a row each vector is scanned in registers and joined to what came before.
// Across rows, a tile of running totals lies in scratch.
#include "schedule/cpu.h"
#include "schedule/order.h"

enum { AHEAD_ELEMENTS = 512, SPLIT_ELEMENTS = 1 << 17, CHEAP = 16 };

// As in eager, sums and products of f32 run in f64.
static kf_dtype total_dtype(const RValue *scan) {
    return scan->dtype == KF_F32 && (scan->op == OP_ADD || scan->op == OP_MUL) ? KF_F64
                                                                               : scan->dtype;
}

// The lanes of one register of totals.
static int total_lanes(const Walker *w, const RValue *scan, int lanes) {
    return MIN(w->body.kernel->target->vector_bytes / dtype_size(total_dtype(scan)), lanes);
}

static Val start(Walker *w, const RValue *scan, int lanes) {
    return k_splat(scan_identity(w->body.kernel, scan, total_dtype(scan)), lanes);
}

static Val elements(Walker *w, const RValue *scan) {
    return k_splat(body_value(&w->body, scan->args[0]), w->body.lanes);
}

static void finish_step(Walker *w, int axis, int64_t ahead) {
    Body *body = &w->body;
    bool streams = w->large && !body->live;
    EACH (load, body->region->values)
        if (streams && (*load)->kind == R_LOAD && is_streamed(body->region, (*load)->axes))
            prefetch_load(body, *load, axis, ahead, PREFETCH_LEVEL);
    store_all(body, streams);
}

// ---- Along a row ----

static Val scan_register(Walker *w, const RValue *scan, Val x) {
    int lanes = x->type.lanes;
    uint8_t picks[MAX_LANES];
    for (int distance = 1; distance < lanes; distance *= 2) {
        for (int i = 0; i < lanes; i++)
            picks[i] = (uint8_t)(i < distance ? lanes + i : i - distance);
        x = scan_join(scan, k_shuffle(x, start(w, scan, lanes), lanes, picks), x);
    }
    return x;
}

static Val last_lane(Val x) {
    uint8_t picks[MAX_LANES];
    for (int i = 0; i < x->type.lanes; i++) picks[i] = (uint8_t)(x->type.lanes - 1);
    return k_shuffle(x, x, x->type.lanes, picks);
}

// Lanes that are not live come last, so they spoil nothing.
static void step_row(Walker *w, State *totals, void *context) {
    (void)context;
    for (int s = 0; s < w->values.count; s++) {
        const RValue *scan = w->values.items[s];
        Val x = elements(w, scan), *total = totals[s].parts, result = NULL;
        int lanes = total_lanes(w, scan, w->body.lanes);
        for (int first = 0; first < x->type.lanes; first += lanes) {
            Val own =
                scan_register(w, scan, k_convert(k_slice(x, first, lanes), total_dtype(scan)));
            Val joined = scan_join(scan, *total, own), part = k_convert(joined, scan->dtype);
            // The next total then waits for one addition alone.
            *total = scan->op == OP_LOG_SUM ? last_lane(joined)
                                            : scan_join(scan, *total, last_lane(own));
            result = result ? k_concat(result, part) : part;
        }
        body_define(&w->body, scan, result);
    }
    finish_step(w, w->body.lane_axis, AHEAD_ELEMENTS);
}

// Only the last chunk has a masked vector, and nothing needs its total.
static void step_total(Walker *w, State *totals, void *context) {
    (void)context;
    for (int s = 0; s < w->values.count; s++) {
        const RValue *scan = w->values.items[s];
        totals[s].parts[0] =
            scan_join(scan, totals[s].parts[0], k_convert(elements(w, scan), total_dtype(scan)));
    }
}

// The first phase totals each chunk, lane by lane. Returns its branch, with the second phase open
// and `totals` holding what lies before this chunk.
static Val total_chunks(Walker *w, Val begin, Val end, int lanes, State *totals) {
    Body *body = &w->body;
    int count = w->values.count;
    const Array **partials = NEW_ARRAY(body->kernel->arena, const Array *, count);
    body->launch.phases = 2;
    Val branch = k_if(k_eq(body_scalar(body, SLOT_PHASE, 0, KF_I64), k_int(body->kernel, 0)));
    for (int s = 0; s < count; s++) totals[s].parts[0] = start(w, w->values.items[s], lanes);
    walk_lanes(w, begin, end, lanes, count, totals, step_total, NULL);
    for (int s = 0; s < count; s++) {
        partials[s] = body_workspace(body, SLOT_SHARED, total_dtype(w->values.items[s]),
                                     expr_scale(body->region->pool, body->launch.tasks, lanes));
        k_store(partials[s], k_scale(w->task, lanes), totals[s].parts[0], NULL);
        totals[s].parts[0] = start(w, w->values.items[s], 1);
    }
    k_else(branch);
    Val at = k_loop(k_scale(k_sub(w->task, w->chunk), lanes), k_scale(w->task, lanes), 1);
    State *carried = states_carry(at, count, totals);
    for (int s = 0; s < count; s++)
        totals[s].parts[0] =
            scan_join(w->values.items[s], totals[s].parts[0], k_load(partials[s], at, 1, NULL));
    states_end(at, count, carried, totals);
    return branch;
}

// A part of a product may overflow where no running product does, so those are never split.
static bool splits_rows(const Walker *w) {
    const Chooser *c = &w->chooser;
    EACH (scan, w->values)
        if (is_float((*scan)->dtype) && (*scan)->op != OP_ADD && (*scan)->op != OP_LOG_SUM)
            return false;
    return c->context->threads > 1 && !scans_are_chained(c->region, w->values) &&
           must_reach(c, extent(c, w->body.lane_axis), SPLIT_ELEMENTS) &&
           !may_reach(c, region_extent(c->region, kept_axes(c->region)),
                      c->context->threads / 2 + 1);
}

static void scan_rows(Walker *w, int lanes) {
    Body *body = &w->body;
    ExprPool *pool = body->region->pool;
    const Expr *length = extent(&w->chooser, body->lane_axis);
    if (splits_rows(w)) w->chunks = body->context->threads;
    open_tasks(w);
    State *totals = NEW_ARRAY(pool->arena, State, w->values.count);
    Val begin = k_int(body->kernel, 0), end = body_index(body, length), branch = NULL;
    for (int s = 0; s < w->values.count; s++) totals[s].parts[0] = start(w, w->values.items[s], 1);
    if (w->chunks > 1) {
        const Expr *grains =
            expr_ceil_div(pool, length, expr_const(pool, (int64_t)w->chunks * MAX_LANES));
        Val each = k_scale(body_index(body, grains), MAX_LANES);
        begin = k_lesser(k_mul(w->chunk, each), end);
        end = k_lesser(k_add(begin, each), end);
        branch = total_chunks(w, begin, end, lanes, totals);
    }
    for (int s = 0; s < w->values.count; s++)
        totals[s].parts[0] = k_splat(totals[s].parts[0], total_lanes(w, w->values.items[s], lanes));
    walk_lanes(w, begin, end, lanes, w->values.count, totals, step_row, NULL);
    if (branch) k_end(branch);
}

// ---- Across rows ----

static void step_columns(Walker *w, State *states, void *context) {
    (void)states;
    Body *body = &w->body;
    const Kept *totals = context;
    for (int s = 0; s < w->values.count; s++) {
        const RValue *scan = w->values.items[s];
        Val x = k_convert(elements(w, scan), total_dtype(scan));
        Val total = scan_join(scan, kept_load(body, totals[s], total_dtype(scan)), x);
        kept_store(body, totals[s], total);
        body_define(body, scan, k_convert(total, scan->dtype));
    }
    finish_step(w, only_axis(region_ordered(body->region)), 1);
}

static void scan_columns(Walker *w, int lanes) {
    Body *body = &w->body;
    const Region *region = body->region;
    Kept *totals = NEW_ARRAY(region->pool->arena, Kept, w->values.count);
    Val zero = k_int(body->kernel, 0);
    open_tasks(w);
    Val at = k_loop(zero, k_sub(w->end, w->begin), lanes);
    for (int s = 0; s < w->values.count; s++) {
        const RValue *scan = w->values.items[s];
        totals[s] = (Kept){body_workspace(body, SLOT_SCRATCH, total_dtype(scan),
                                          expr_const(region->pool, w->tile)),
                           region->axes[w->across].atom->self, w->begin};
        k_store(totals[s].array, at, start(w, scan, lanes), NULL);
    }
    k_end(at);
    int along = only_axis(region_ordered(region));
    Val row = k_loop(zero, body_index(body, extent(&w->chooser, along)), 1);
    body_bind(body, along, row);
    walk_lanes(w, w->begin, w->end, lanes, 0, NULL, step_columns, totals);
    k_end(row);
}

const char *scan_on_cpu(Walker *w) {
    const Chooser *c = &w->chooser;
    const Target *target = c->context->target;
    int lanes = target->vector_bytes / 4;
    // A masked vector costs more than several scalars.
    const Expr *length = extent(c, w->body.lane_axis);
    if (!expr_quotient(c->region->pool, length, expr_const(c->region->pool, lanes)) &&
        region_cost(c->region) < CHEAP &&
        !may_reach(c, length, (w->across == NO_AXIS ? 4L : 1) * lanes))
        lanes = 1;
    w->large = target->has_streaming &&
               must_reach(c, region_extent(c->region, ~(AxisSet)0), target->shared_cache / 8) &&
               must_reach(c, length, 256);
    (w->across == NO_AXIS ? scan_rows : scan_columns)(w, lanes);
    Arena *arena = w->body.kernel->arena;
    return formatted(arena, "%d lanes %s rows%s%s", lanes,
                     w->across == NO_AXIS ? "along" : "across",
                     w->chunks > 1 ? formatted(arena, ", split in %d", w->chunks) : "",
                     w->large ? ", streaming stores" : "");
}
