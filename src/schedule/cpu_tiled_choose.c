// Chooses which axis of a `tiled` product gives the columns, and how all are cut for the caches.
#include "schedule/cpu_product.h"

#include <math.h>

enum {
    DEPTH = 256,      // of a usual part
    MOST_ROWS = 1024, // of a task
    MANY_COLUMNS = 512,
    MOST_STREAMS = 32,
    COMPACT_BYTES = 128,
    FEW_ROWS = 256,     // so few that reading the columns from memory takes much of the time
    UNPACKED_ROWS = 64, // ... and so few that packing them would not pay
};

bool runs_along_any(const Chooser *c, const RValue *value, AxisSet axes) {
    for (int a = 0; a < c->region->axis_count; a++)
        if (axes >> a & 1 && runs_along(c, value, a)) return true;
    return false;
}

// Whether its steps along the depth are so short that it is as good as packed.
static bool is_compact(const Products *p, const RValue *value) {
    const Chooser *c = &p->chooser;
    if (p->depth.count > 1 || value->kind != R_LOAD) return false;
    const Expr *step = region_stride(c->region, value->index, innermost(p->depth));
    return step && step->lo >= 0 &&
           !may_reach(c, step, COMPACT_BYTES / dtype_size(value->dtype) + 1);
}

// Rows a power of two apart share their cache sets, which costs more than a copy that is used
// often.
bool rows_stay(const Products *p, const RValue *value) {
    const Contraction *c = &p->contraction;
    return points(&p->chooser, 1U << p->column_axis) < MANY_COLUMNS &&
           lies_in_place(p->chooser.region, value, c->sides[0] | c->depth) &&
           (runs_along_any(&p->chooser, value, c->depth) || is_compact(p, value));
}

static int64_t row_count(const Products *p) {
    return (int64_t)points(&p->chooser, p->contraction.sides[0]);
}
static int64_t column_count(const Products *p) {
    return (int64_t)points(&p->chooser, 1U << p->column_axis);
}

// ---- Roles ----

// Unpacked columns make a stream for each step of the depth. The prefetchers follow only a few, and
// those a multiple of a page apart share one set of the first cache.
static int64_t most_streams(const Products *p) {
    enum { PAGE_BYTES = 4096, WAYS = 8 };
    const RValue *load = main_load(&p->chooser, operand(p, 0, 1));
    const Expr *step =
        load ? region_stride(p->chooser.region, load->index, innermost(p->depth)) : NULL;
    int64_t pitch = 1, streams = MOST_STREAMS;
    if (step && expr_is_const(step, &pitch)) pitch *= dtype_size(load->dtype);
    while (streams > WAYS && pitch % (2L * PAGE_BYTES * WAYS / streams) == 0) streams /= 2;
    return streams;
}

static void take_columns(Tiled *t, int axis) {
    Products *p = t->p;
    const Chooser *c = &p->chooser;
    const RValue *right = operand(p, 0, 1);
    p->column_axis = axis;
    p->rows = order_by(c, main_store(p), p->contraction.sides[0]);
    p->depth = reading_order(c, right, p->contraction.depth);
    t->shape = tile_shape(c->context->target, widest_dtype(p), row_count(p), column_count(p));
    t->compact =
        row_count(p) <= UNPACKED_ROWS && runs_along(c, right, axis) && is_compact(p, right);
    t->packs = !t->compact &&
               (row_count(p) > MIN(UNPACKED_ROWS, column_count(p) / 2) || p->depth.count > 1 ||
                !runs_along(c, right, axis) || prologue_cost(c->region, right) > 16);
    t->packs |= !t->compact && row_count(p) > 2 * most_streams(p);
    t->fetches =
        t->packs && row_count(p) <= FEW_ROWS && p->depth.count == 1 && runs_along(c, right, axis);
    p->transposes = store_step(p, innermost(p->rows)) < store_step(p, axis) &&
                    points(c, 1U << innermost(p->rows)) >= 4;
}

// Along the depth. A weight's taps run on into the next ones, but an image's do not.
static bool has_long_runs(const Products *p, const RValue *value) {
    const Chooser *c = &p->chooser;
    int axis = innermost(p->depth);
    int64_t run = (int64_t)points(c, 1U << axis);
    return runs_along(c, value, axis) &&
           (run >= 8 || p->depth.count == 1 ||
            step_ratio(c->region, value, p->depth.axes[p->depth.count - 2], axis) == run);
}

// These two are in cycles for one register of data.
static double packing_cycles(const Tiled *t) {
    const Products *p = t->p;
    const RValue *right = operand(p, 0, 1);
    double prologue = prologue_cost(p->chooser.region, right) / 2.0;
    if (runs_along(&p->chooser, right, p->column_axis)) return prologue + (t->packs ? 3 : 1);
    return has_long_runs(p, right) ? prologue + 4 : 2 * prologue + 16;
}

static double finishing_cycles(const Products *p) {
    return p->transposes ? 4 + storing_cycles(p, innermost(p->rows))
                         : storing_cycles(p, p->column_axis);
}

// For each result. Starting and ending a tile takes about as long as eight steps.
static double cycles_of(const Tiled *t) {
    const Products *p = t->p;
    const Target *target = p->chooser.context->target;
    double rows = (double)row_count(p), columns = (double)column_count(p),
           depth = points(&p->chooser, p->contraction.depth), lanes = register_lanes(target);
    double step = tile_cycles(target, widest_dtype(p), t->shape, row_count(p), column_count(p));
    double vectors = ceil(columns / lanes), staging = rows_stay(p, operand(p, 0, 0)) ? 2 : 6;
    double cycles = (depth + 8) * step + rows * vectors * finishing_cycles(p) +
                    depth * vectors * packing_cycles(t) * ceil(rows / MOST_ROWS) +
                    depth * rows / lanes * staging * ceil(columns / MOST_ROWS);
    return cycles / rows / columns;
}

static Ranking rank_roles(Tiled *t) {
    Products *p = t->p;
    Ranking ranking = NO_RANKING;
    for (int turn = 0; turn < 2; turn++, swap_sides(&p->contraction)) {
        for (int a = 0; a < p->chooser.region->axis_count; a++) {
            if (!(p->contraction.sides[1] >> a & 1)) continue;
            take_columns(t, a);
            rank_axis(&ranking, a, cycles_of(t));
        }
    }
    return ranking;
}

double tiled_cycles(Products p) { return rank_roles(&(Tiled){&p}).costs[0]; }

static void choose_roles(Tiled *t) {
    Products *p = t->p;
    int best = tuned_axis(&p->chooser, "column_axis", rank_roles(t));
    ENSURE(best != NO_AXIS);
    if (p->contraction.sides[0] >> best & 1) swap_sides(&p->contraction);
    take_columns(t, best);
}

// ---- Cuts ----

// Where one side is small the other is read from memory about once, which is fastest in long runs.
static int64_t part_depth(const Tiled *t, int64_t strip_elements) {
    const Products *p = t->p;
    int64_t rows = row_count(p), columns = column_count(p);
    if (t->compact) return DEPTH / 4;
    if (!t->packs) return MIN(rows <= 4 ? 8 : rows <= 8 ? 16 : 32, most_streams(p));
    if (p->depth.count > 1) return DEPTH;
    if (rows <= FEW_ROWS && rows < columns) {
        if (runs_along(&p->chooser, operand(p, 0, 1), p->column_axis)) return DEPTH / 2;
        return rows <= UNPACKED_ROWS ? 4 * DEPTH : DEPTH;
    }
    if (!rows_stay(p, operand(p, 0, 0))) return DEPTH;
    return MIN(MAX(strip_elements / columns / DEPTH, 1), 4) * DEPTH;
}

// A task's totals stay in its share of the last level. Half of the core's own cache is for a packed
// strip, or else for a strip's totals.
static void choose_cuts(Tiled *t) {
    Products *p = t->p;
    const Chooser *c = &p->chooser;
    const Target *target = c->context->target;
    int64_t size = (int64_t)dtype_size(widest_dtype(p)) * p->contraction.products.count;
    int64_t room = target->own_cache / 2;
    int64_t elements = TUNED(c, "strip_bytes", room, room / 2, 3 * room / 2) / size;
    int64_t depth = part_depth(t, elements);
    depth = TUNED(c, "depth", depth, 2 * depth, MAX(depth / 2, 8));
    int lanes = t->shape.lanes;
    cut_depth(p, depth, register_lanes(target));
    depth = MIN((int64_t)points(c, p->contraction.depth), depth);
    t->strip = t->packs ? MIN(elements / depth, 1024) : MIN(elements / row_count(p), 2048);
    if (t->fetches) t->strip /= 2; // to leave room for the source of the next
    t->strip = MAX(t->strip / lanes, 1) * lanes;

    room = target->shared_cache / 4 / MIN(c->context->threads, 8) / size;
    bool stays = rows_stay(p, operand(p, 0, 0));
    int64_t rows = MAX(MIN(stays ? room / t->strip : (int64_t)sqrt((double)room), MOST_ROWS), 16);
    rows = TUNED(c, "rows", rows, MAX(rows / 4, 16), 2 * rows);
    cut_to_fit(p, p->rows, rows, p->rows.count == 1 ? t->shape.rows : 1);
    cut_to_fit(p, order_of(p->column_axis), (stays ? 1 : ceil_div(rows, t->strip)) * t->strip,
               lanes);
    Order all = p->rows;
    p->rows.count = 0;
    for (int i = 0; i < all.count; i++)
        if (p->cuts[all.axes[i]].most > 1 || i == all.count - 1)
            p->rows.axes[p->rows.count++] = all.axes[i];
}

bool choose_tiles(Tiled *t) {
    const Products *p = t->p;
    if (row_count(p) < 2 || points(&p->chooser, p->contraction.sides[1]) < 4) return false;
    choose_roles(t);
    choose_cuts(t);
    return true;
}
