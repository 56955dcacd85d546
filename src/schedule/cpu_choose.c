// Chooses a CPU schedule. Sizes at hand steer it; a choice that would be wrong, or badly slow,
// for other sizes is guarded.
#include "schedule/cpu.h"

#include "fuse/nests.h"

#include <math.h>

enum {
    TASK_ELEMENTS = 4096,       // enough to make a task's own cost small
    SPLIT_ELEMENTS = 1 << 16,   // the least that is worth a meeting of threads for each pass
    SCRATCH_ELEMENTS = 1 << 18, // the longest row that is kept or staged
    STAGED_TILE = 512,
    GATHER_COST = 12,
};

// ---- The lane axis ----

static int staging_axis(const Chooser *c, const CpuSchedule *s, const RValue *load, int lane_axis) {
    const Region *region = c->region;
    if (!load || (region->passes && !region->axes[lane_axis].reduced)) return NO_AXIS;
    for (int a = 0; a < region->axis_count; a++)
        if (!region->axes[a].reduced && a != lane_axis && hint(c, extent(c, a)) >= s->lanes &&
            wants_staging(region, load, a, lane_axis))
            return a;
    return NO_AXIS;
}

int value_cost(const Region *region, const RValue *value, int lane_axis) {
    if (value->kind == R_OP) return op_info[value->op].cost;
    if (value->kind == R_LOAD && lane_axis != NO_AXIS &&
        !is_dense(region_stride(region, value->index, lane_axis)))
        return GATHER_COST;
    return value->kind != R_CONST && value->kind != R_SCALAR;
}

// Roughly, instructions for the whole region with this axis across the lanes.
static double cost_with_lanes(const Chooser *c, const CpuSchedule *s, int axis) {
    const Region *region = c->region;
    double lanes = s->lanes, length = (double)hint(c, extent(c, axis)),
           all = points(c, ~(AxisSet)0);
    double vectors = ceil(length / lanes) / length, cost = 12 * all / length;
    EACH (next, region->values) {
        const RValue *value = *next;
        if (value->kind == R_REDUCE && region->axes[axis].reduced)
            cost += 16 * points(c, value->axes);
        if (value->kind == R_REDUCE) cost += 2 * all * vectors;
        if (value->kind == R_OP)
            cost += op_info[value->op].cost * points(c, value->axes) *
                    (value->axes >> axis & 1 ? vectors : 1);
    }
    EACH (t, c->traffic) {
        double each = 2, step = step_of(c, t, axis), count = points(c, t->axes);
        if (!(t->axes >> axis & 1)) continue;
        if (!is_dense(region_stride(region, t->index, axis)))
            each = staging_axis(c, s, t->load, axis) != NO_AXIS && length >= lanes
                       ? lanes
                       : lanes * (t->load ? 2 * (region->passes + 1) : 5) *
                             (step >= LINE_BYTES ? 2 : 1);
        cost += each * count * vectors;
    }
    return cost;
}

static void choose_lanes(Chooser *c, CpuSchedule *s) {
    const Region *region = c->region;
    const Target *target = c->context->target;
    int widest = 1, cost = 0, live = region->stores.count;
    EACH (next, region->values) {
        const RValue *value = *next;
        bool converts = value->kind == R_OP && value->op == OP_CAST;
        if (value->axes)
            widest = MAX(widest, converts || value->kind == R_TEST ? 4 : dtype_size(value->dtype));
    }
    s->lanes = target->vector_bytes / MIN(widest, 4);
    Ranking ranking = NO_RANKING;
    for (int a = region->axis_count - 1; a >= 0; a--)
        rank_axis(&ranking, a, cost_with_lanes(c, s, a));
    int axis = s->lane_axis = tuned_axis(c, "lane_axis", ranking);
    bool gathers = false;
    EACH (t, c->traffic)
        gathers |= !is_dense(region_stride(region, t->index, axis)) &&
                   staging_axis(c, s, t->load, axis) == NO_AXIS &&
                   t->axes & (region->passes ? region_reduced(region) : ~0U);
    EACH (next, region->values) {
        if ((*next)->axes >> axis & 1) cost += value_cost(region, *next, axis);
        live += (*next)->kind == R_REDUCE ? 1 + 2 * ((*next)->args[1] != NULL) : 0;
    }
    // Side by side, vectors hide each other's latency. Too many spill, and take long to compile.
    int unroll = gathers || cost > 200 ? 1 : cost > 90 || live > target->registers / 3 ? 2 : 4;
    unroll = (int)TUNED(c, "unroll", unroll, 2, cost > 400 ? 2 : 4, 1);
    unroll = MIN(unroll, MAX_LANES / s->lanes);
    s->unroll = !may_reach(c, extent(c, axis), s->lanes)                    ? 0
                : may_reach(c, extent(c, axis), (int64_t)unroll * s->lanes) ? unroll
                                                                            : 1;
    s->columns = region->passes && !region->axes[axis].reduced;
}

// ---- Memory ----

static void choose_streaming(Chooser *c, CpuSchedule *s) {
    const Region *region = c->region;
    const Target *target = c->context->target;
    ExprPool *pool = region->pool;
    const Expr *bytes = expr_const(pool, 0), *length = extent(c, s->lane_axis);
    int element_size = 0;
    bool revisited = false;
    EACH (t, c->traffic) {
        if (__builtin_popcount(t->axes) < region->axis_count) continue;
        // The pieces of a join each take a part of the region's points.
        const Expr *count =
            t->load && t->load->mask ? t->buffer->count : region_extent(region, t->axes);
        if (region->nest && count != t->buffer->count)
            count = expr_mul(pool, count, region->nest->rounds);
        revisited |= !t->load && t->buffer->revisited;
        bytes = expr_add(pool, bytes, expr_scale(pool, count, dtype_size(t->buffer->dtype)));
        if (!t->load) element_size = MAX(element_size, dtype_size(t->buffer->dtype));
    }
    int64_t cache = target->shared_cache;
    s->large =
        s->unroll && must_reach(c, bytes, TUNED(c, "cached_bytes", cache, cache / 16, cache << 10));

    if (!s->large || !element_size || revisited || !target->has_streaming ||
        !TUNED(c, "streams", 1, 0))
        return;
    // Part of a line that is streamed and part that is not cost more than neither.
    int64_t step = (int64_t)s->unroll * s->lanes;
    if (step * element_size < LINE_BYTES) return;
    s->aligns = may_reach(c, length, 2048 / element_size);
    s->streams = s->aligns || expr_quotient(pool, length, expr_const(pool, step));
}

static void choose_staging(Chooser *c, CpuSchedule *s) {
    EACH (t, c->traffic) {
        int axis = staging_axis(c, s, t->load, s->lane_axis);
        int width = staged_width(c->context->target, t->buffer->dtype);
        const Expr *length = extent(c, s->lane_axis);
        if (axis == NO_AXIS || !must_reach(c, extent(c, axis), width) ||
            !must_reach(c, length, width))
            continue;
        if (c->region->passes && may_reach(c, length, SCRATCH_ELEMENTS)) return;
        // Each row of the source is a visit to a far place, so take several lines from it.
        int size = dtype_size(t->buffer->dtype);
        int64_t bytes = 4L * LINE_BYTES;
        if (!c->region->passes) s->tile = STAGED_TILE;
        while (bytes > LINE_BYTES && c->region->passes &&
               bytes * hint(c, length) > c->context->target->shared_cache / 16)
            bytes /= 2;
        s->staged = width;
        s->block_axis = axis;
        s->block = expr_const(c->region->pool, bytes / size);
        return;
    }
}

// ---- Threads ----

// Threads share the reduced axes where there are fewer than `enough` tasks.
static void choose_split(Chooser *c, CpuSchedule *s, const Expr *tasks, int enough) {
    const Region *region = c->region;
    int threads = c->context->threads;
    AxisSet reduced = region_reduced(region);
    if (threads == 1 || may_reach(c, tasks, enough) ||
        !may_reach(c, region_extent(region, ~(AxisSet)0), SPLIT_ELEMENTS))
        return;
    s->chunks = threads;
    // The outermost axis that is long enough to share evenly, or else the longest.
    int64_t best = 0;
    for (int a = 0; a < region->axis_count; a++) {
        int64_t length =
            MIN(hint(c, extent(c, a)) / (a == s->lane_axis ? MAX_LANES : 1) + 1, 8L * threads);
        if (!(reduced >> a & 1) || length <= best) continue;
        best = length;
        s->split_axis = a;
    }
}

static void choose_rows(Chooser *c, CpuSchedule *s) {
    const Region *region = c->region;
    ExprPool *pool = region->pool;
    AxisSet reduced = region_reduced(region), inner = reduced | 1U << s->lane_axis;
    const Expr *row = region_extent(region, inner);
    if (reduced) choose_split(c, s, region_extent(region, ~reduced), 2 * c->context->threads - 1);
    if (!reduced) s->tile = s->large ? 8 * TASK_ELEMENTS : TASK_ELEMENTS;
    if (s->split_axis != NO_AXIS) return;
    s->keeps = reduced && TUNED(c, "keeps", 1, 0) && !may_reach(c, row, SCRATCH_ELEMENTS);
    choose_staging(c, s);
    // Finding a task's place takes divisions, which a block of short rows shares.
    if (s->staged || row->lo >= TASK_ELEMENTS ||
        region->axis_count - __builtin_popcount(reduced) < 2)
        return;
    for (int a = 0; a < region->axis_count; a++)
        if (!(inner >> a & 1)) s->block_axis = a;
    s->block = expr_sealed(
        pool, expr_offset(pool, expr_div(pool, expr_const(pool, TASK_ELEMENTS - 1), row), 1));
}

static void choose_columns(Chooser *c, CpuSchedule *s) {
    enum { WIDEST = 4096, NARROWEST_BYTES = 1024 };
    const Region *region = c->region;
    ExprPool *pool = region->pool;
    AxisSet reduced = region_reduced(region), lane = 1U << s->lane_axis;
    int streams = 0, passes = region->passes, column_bytes = 0, narrowest = 256;
    EACH (t, c->traffic) {
        if (!(t->axes & reduced && t->axes & lane)) continue;
        streams++;
        narrowest = MAX(narrowest, NARROWEST_BYTES / dtype_size(t->buffer->dtype));
        if (t->load) column_bytes += dtype_size(t->buffer->dtype);
    }
    EACH (store, region->stores)
        if (store->axes & reduced) passes = MAX(passes, store->pass + 1);
    // Wide tiles read memory best, unless a narrower one stays in cache for the next pass.
    int64_t width = hint(c, extent(c, s->lane_axis));
    double outer = points(c, ~reduced & ~lane), tall = points(c, reduced) * column_bytes;
    double room = (double)c->context->target->shared_cache / 4 / c->context->threads;
    bool revisits = passes > 1 && tall * narrowest <= room;
    // Tall columns are shared by rows, and short ones by narrower tiles.
    int enough = 8 * c->context->threads;
    bool splits = !revisits && points(c, reduced) >= 256.0 * c->context->threads;
    for (s->tile = TUNED(c, "widest_tile", WIDEST, WIDEST / 4); s->tile > narrowest; s->tile /= 2) {
        bool too_few = !splits && outer * ceil((double)width / (double)s->tile) < enough / 2.0;
        if (!too_few && !(revisits && tall * (double)MIN(s->tile, width) > room)) break;
    }
    // Tiles of equal width, so that threads get equal shares.
    int64_t steps = (width + MAX_LANES - 1) / MAX_LANES, count = (width + s->tile - 1) / s->tile;
    if (count > 1) s->tile = (steps + count - 1) / count * MAX_LANES;
    // The two ends of a narrow tile's rows would cost more than streaming saves.
    if (s->tile <= 2L * narrowest &&
        !expr_quotient(pool, extent(c, s->lane_axis), expr_const(pool, MAX_LANES)))
        s->streams = s->aligns = false;
    // Each row in flight is a stream for the prefetchers, unless rows are so short that they touch.
    s->depth = width * column_bytes <= 512 ? 64 : streams > 2 ? 4 : 8;
    s->depth = (int)TUNED(c, "depth", s->depth, s->depth / 2, MIN(2 * s->depth, 64));
    const Expr *tiles = expr_ceil_div(pool, extent(c, s->lane_axis), expr_const(pool, s->tile));
    choose_split(c, s, expr_mul(pool, region_extent(region, ~reduced & ~lane), tiles),
                 splits ? enough : 2);
}

CpuSchedule choose_cpu_schedule(Region *region, const ScheduleContext *context) {
    Chooser c = {region, context};
    CpuSchedule s = {NO_AXIS, 1, .block_axis = NO_AXIS, .split_axis = NO_AXIS, .chunks = 1};
    if (!region->axis_count) return s;
    order_axes(&c, 1.5);
    choose_lanes(&c, &s);
    choose_streaming(&c, &s);
    (s.columns ? choose_columns : choose_rows)(&c, &s);
    return s;
}
