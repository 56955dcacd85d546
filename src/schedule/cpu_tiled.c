// The `tiled` pattern. For each part of the depth, a strip of the columns is packed to fit the
// core's own cache, and each tile's worth of rows then passes along it from the first level.
#include "schedule/cpu_product.h"

#include <inttypes.h>
#include <math.h>

enum {
    DEPTH = 256,         // of one part, and so the most additions in a row to one sum
    UNPACKED_DEPTH = 16, // ... where the columns are read where they lie, one stream for each
    UNPACKED_STRIP = 2048,
    ROW_PANEL = 8,
};

typedef struct {
    Products *p;
    TileShape shape;
    bool packs;
    int64_t strip; // columns
} Tiled;

static const RValue *operand(const Products *p, int product, int side) {
    return p->contraction.products.items[product].operands[side];
}

// ---- The choice ----

static bool runs_along_any(const Chooser *c, const RValue *value, AxisSet axes) {
    for (int a = 0; a < c->region->axis_count; a++)
        if (axes >> a & 1 && runs_along(c, value, a)) return true;
    return false;
}

static bool rows_stay(const Products *p, const RValue *value) {
    const Contraction *c = &p->contraction;
    return lies_in_place(p->chooser.region, value, c->sides[0] | c->depth) &&
           runs_along_any(&p->chooser, value, c->depth);
}

static double store_step(const Products *p, int axis) {
    const Expr *stride = region_stride(p->chooser.region, main_store(p), axis);
    return stride ? fabs((double)hint(&p->chooser, stride)) : INFINITY;
}

// Fills in the roles of the axes, and returns rough cycles. Costs are for one register of data.
static double with_columns(Tiled *t, int axis) {
    Products *p = t->p;
    const Chooser *c = &p->chooser;
    const Target *target = c->context->target;
    const RValue *left = operand(p, 0, 0), *right = operand(p, 0, 1);
    p->column_axis = axis;
    p->rows = order_by(c, main_store(p), p->contraction.sides[0]);
    p->depth = reading_order(c, right, p->contraction.depth);
    double rows = points(c, p->contraction.sides[0]), columns = points(c, 1U << axis),
           depth = points(c, p->contraction.depth), lanes = register_lanes(target);
    kf_dtype dtype = widest_dtype(p);
    t->shape = tile_shape(target, dtype, (int64_t)rows, (int64_t)columns);
    t->packs = rows > 2 * t->shape.rows || p->depth.count > 1 || !runs_along(c, right, axis) ||
               prologue_cost(c->region, right) > 16;
    double along_rows = store_step(p, innermost(p->rows)), along_columns = store_step(p, axis);
    p->transposes = along_rows < along_columns && points(c, 1U << innermost(p->rows)) >= 4;

    double packing = runs_along(c, right, axis)                  ? 4
                     : runs_along(c, right, innermost(p->depth)) ? 6
                                                                 : 16;
    double storing = p->transposes ? (along_rows > 1 ? 24 : 6) : along_columns > 1 ? 32 : 2;
    double vectors = ceil(columns / lanes);
    double cycles =
        (depth + 8) * tile_cycles(target, dtype, t->shape, (int64_t)rows, (int64_t)columns) +
        depth * vectors * packing * ceil(rows / 1024) + rows * vectors * storing +
        depth * rows / lanes * (rows_stay(p, left) ? 1 : 4) * ceil(columns / 1024);
    return cycles * points(c, ~p->contraction.depth) / rows / columns;
}

static bool choose_axes(Tiled *t) {
    Products *p = t->p;
    double least = INFINITY;
    int best = NO_AXIS;
    for (int turn = 0; turn < 2; turn++, swap_sides(&p->contraction)) {
        for (int a = 0; a < p->chooser.region->axis_count; a++) {
            double cycles = p->contraction.sides[1] >> a & 1 ? with_columns(t, a) : INFINITY;
            if (cycles < least) best = a;
            least = fmin(least, cycles);
        }
    }
    if (best == NO_AXIS) return false;
    if (p->contraction.sides[0] >> best & 1) swap_sides(&p->contraction);
    with_columns(t, best);
    return true;
}

// A task's totals stay in its share of the last level, and a strip in half of the core's own.
static void choose_cuts(Tiled *t) {
    Products *p = t->p;
    const Chooser *c = &p->chooser;
    const Target *target = c->context->target;
    int64_t size = (int64_t)dtype_size(widest_dtype(p)) * p->contraction.products.count;
    cut_depth(p, t->packs ? DEPTH : UNPACKED_DEPTH, register_lanes(target));
    int64_t depth = MIN((int64_t)points(c, p->contraction.depth), DEPTH), lanes = t->shape.lanes;
    t->strip = t->packs ? MIN(target->own_cache / 2 / size / depth, 1024) : UNPACKED_STRIP;
    t->strip = MAX(t->strip / lanes, 1) * lanes;
    int64_t room = target->shared_cache / 4 / MIN(c->context->threads, 8) / size;
    int64_t rows = MAX(MIN((int64_t)sqrt((double)room), p->transposes ? 512 : 1024), 16);
    cut_to_fit(p, p->rows, rows, p->rows.count == 1 ? t->shape.rows : 1);
    int64_t strips = rows_stay(p, operand(p, 0, 0)) ? 1 : ceil_div(rows, t->strip);
    cut_to_fit(p, order_of(p->column_axis), strips * t->strip, (int)lanes);
    Order all = p->rows;
    p->rows.count = 0;
    for (int i = 0; i < all.count; i++)
        if (p->cuts[all.axes[i]].most > 1 || i == all.count - 1)
            p->rows.axes[p->rows.count++] = all.axes[i];
}

// ---- The rows ----

// In panels if the source runs along the rows, or else wherever `staged` says.
typedef struct {
    Panels panels;
    Staged staged;
    TileRows tile;
} Rows;

static const Array *depth_offsets(Products *p, const Staged *staged) {
    Body *body = &p->body;
    const Array *table = body_workspace(
        body, SLOT_SCRATCH, KF_I64, expr_const(body->region->pool, most_points(&p->box, p->depth)));
    Val zero = k_int(body->kernel, 0), step = k_loop(zero, box_points(body, &p->box, p->depth), 1);
    bind_point(body, &p->box, p->depth, step);
    k_store(table, step, staged_offset(body, staged, zero, p->contraction.depth), NULL);
    k_end(step);
    return table;
}

static Rows prepare_rows(Products *p, const RValue *value) {
    Body *body = &p->body;
    const Chooser *c = &p->chooser;
    AxisSet axes = order_set(p->rows) | p->contraction.depth;
    int axis = innermost(p->rows);
    Rows rows = {0};
    if (rows_stay(p, value)) {
        rows.staged = value_in_place(body, value, axes);
    } else if (p->rows.count == 1 && runs_along(c, value, axis) &&
               !runs_along_any(c, value, p->contraction.depth)) {
        int width = register_lanes(c->context->target);
        rows.panels = pack_panels(body, value, &p->box, axis, p->depth, MIN(width, ROW_PANEL));
        rows.tile = (TileRows){rows.panels.array, .pitch = k_int(body->kernel, rows.panels.lanes)};
        return rows;
    } else {
        rows.staged = stage_value(body, value, &p->box, reading_order(c, value, axes), false);
    }
    rows.tile.array = rows.staged.array;
    axis = innermost(p->depth);
    if (p->depth.count > 1) {
        rows.tile.offsets = depth_offsets(p, &rows.staged);
    } else {
        Val pitch = rows.staged.pitch[axis] ? rows.staged.pitch[axis] : k_int(body->kernel, 0);
        rows.tile.pitch = pitch;
        rows.staged.origin = k_add(rows.staged.origin, k_mul(p->box.along[axis].begin, pitch));
    }
    return rows;
}

// Rows past the last repeat it.
static void find_starts(const Tiled *t, Rows *rows, Val first, Val count) {
    Products *p = t->p;
    for (int r = 0; r < t->shape.rows; r++) {
        Val row = r ? k_lesser(k_offset(first, r), k_offset(count, -1)) : first;
        bind_point(&p->body, &p->box, p->rows, row);
        rows->tile.starts[r] =
            rows->panels.array
                ? column_offset(rows->panels, row)
                : staged_offset(&p->body, &rows->staged, rows->staged.origin, order_set(p->rows));
    }
}

// ---- Tiles ----

typedef struct {
    const Tiled *t;
    const RValue *value;
    Span columns;
    bool masked;
} Unpacked;

static Val unpacked_vector(void *context, Val step) {
    const Unpacked *u = context;
    Products *p = u->t->p;
    Body *body = &p->body;
    int axis = innermost(p->depth), lanes = u->t->shape.lanes;
    Span all = p->box.along[p->column_axis];
    Val left = k_sub(k_add(all.begin, all.length), u->columns.begin);
    Val live = k_lt(k_lanes(body->kernel, KF_I32, lanes), k_convert(left, KF_I32));
    body_bind(body, axis, k_add(p->box.along[axis].begin, step));
    body->lane_axis = p->column_axis;
    body_bind_lanes(body, u->columns.begin, lanes, u->masked ? live : NULL);
    prefetch_under(body, u->value, axis, UNPACKED_DEPTH, 2);
    Val vector = k_convert(body_value(body, u->value), working_dtype(u->value->dtype));
    body_bind_lanes(body, u->columns.begin, 1, NULL);
    return k_splat(vector, lanes);
}

static void multiply(const Tiled *t, int product, const TileRows *rows, TileColumns columns,
                     Val total) {
    Products *p = t->p;
    Val sums[MOST_TILE_ROWS], zero = k_const(p->body.kernel, rows->array->dtype, 0);
    for (int r = 0; r < t->shape.rows; r++) sums[r] = k_splat(zero, t->shape.lanes);
    multiply_tile(t->shape, rows, &columns, box_points(&p->body, &p->box, p->depth), sums);
    add_to_totals(p, product, total, t->shape.rows, sums, t->shape.lanes);
}

static void multiply_unpacked(const Tiled *t, int product, const TileRows *rows, Span columns,
                              Val total) {
    Unpacked u = {t, operand(t->p, product, 1), columns};
    TileColumns made = {.make = unpacked_vector, .context = &u};
    Val whole = k_eq(columns.length, k_whole(total, t->shape.lanes)), branch = k_if(whole);
    if (!k_is(whole, 0)) multiply(t, product, rows, made, total);
    k_else(branch);
    u.masked = true;
    if (!k_is(whole, 1)) multiply(t, product, rows, made, total);
    k_end(branch);
}

// While a tile's rows pass along the strip, the next ones are fetched, a line for each tile.
static void prefetch_rows(const Tiled *t, const Rows *rows, Val column) {
    Val pitch = rows->staged.pitch[innermost(t->p->rows)];
    if (!pitch || !rows->tile.pitch || !k_is(rows->tile.pitch, 1)) return;
    for (int r = 0; r < t->shape.rows; r++)
        k_prefetch(rows->tile.array,
                   k_add(k_add(rows->tile.starts[r], k_scale(pitch, t->shape.rows)), column), 2);
}

static void multiply_strip(const Tiled *t, Rows *rows, Span strip, Val offset, bool keeps) {
    Products *p = t->p;
    Body *body = &p->body;
    int count = p->contraction.products.count, lanes = t->shape.lanes;
    Box box = p->box;
    box.along[p->column_axis] = strip;
    Panels *panels = NEW_ARRAY(body->kernel->arena, Panels, count);
    for (int i = 0; i < count && t->packs; i++)
        panels[i] = first_sharing(p, i, 1) < i ? panels[first_sharing(p, i, 1)]
                                               : pack_panels(body, operand(p, i, 1), &box,
                                                             p->column_axis, p->depth, lanes);
    Val zero = k_int(body->kernel, 0), all = box_points(body, &box, p->rows);
    Val row = k_loop(zero, all, t->shape.rows);
    for (int i = 0; i < count; i++) find_starts(t, &rows[i], row, all);
    Span columns;
    Val column = open_pieces(strip, lanes, &columns);
    Val total = keeps
                    ? k_add(k_add(offset, k_scale(row, lanes)), column_offset(p->totals[0], column))
                    : zero;
    for (int i = 0; i < count; i++) {
        if (first_sharing(p, i, 0) == i && t->packs) prefetch_rows(t, &rows[i], column);
        for (int at = 0; keeps && t->packs && at < t->shape.rows * lanes; at += 16)
            k_prefetch(p->totals[i].array, k_offset(total, at), 1);
        if (t->packs)
            multiply(t, i, &rows[i].tile,
                     (TileColumns){panels[i].array, column_offset(panels[i], column),
                                   k_whole(zero, lanes)},
                     total);
        else
            multiply_unpacked(t, i, &rows[i].tile, columns, total);
    }
    if (!p->transposes)
        finish_rows(p, total, row, k_lesser(k_sub(all, row), k_whole(row, t->shape.rows)), columns);
    k_end(column);
    k_end(row);
    if (p->transposes) finish_transposed(p, offset, strip);
}

bool build_tiled(Products *p) {
    Tiled t = {p};
    const Chooser *c = &p->chooser;
    if (points(c, p->contraction.sides[0]) < 2 || points(c, p->contraction.sides[1]) < 4 ||
        !choose_axes(&t))
        return false;
    choose_cuts(&t);
    open_task(p);
    Body *body = &p->body;
    int count = p->contraction.products.count;
    Span all = p->box.along[p->column_axis], strip;
    bool revisits = !expr_is(part_count(c->region, p->cuts, p->depth), 1);
    bool keeps = revisits || p->transposes;
    Val part =
        open_depth(p, t.shape.lanes, MOST_TILE_ROWS + (keeps ? most_points(&p->box, p->rows) : 0),
                   revisits ? all.most
                   : keeps  ? MIN(t.strip, all.most)
                            : 1);
    Rows *rows = NEW_ARRAY(body->kernel->arena, Rows, count);
    for (int i = 0; i < count; i++)
        rows[i] = first_sharing(p, i, 0) < i ? rows[first_sharing(p, i, 0)]
                                             : prepare_rows(p, operand(p, i, 0));
    Val column = open_pieces(all, t.strip, &strip);
    multiply_strip(&t, rows, strip,
                   column_offset(p->totals[0], revisits ? column : k_whole(column, 0)), keeps);
    k_end(column);
    k_end(part);
    body->launch.pattern = "tiled";
    body->launch.description = formatted(
        body->kernel->arena, "%d rows x %d lanes along %s, depth in parts of %" PRId64 "%s%s",
        t.shape.rows, t.shape.lanes, expr_string(body->kernel->arena, extent(c, p->column_axis)),
        most_points(&p->box, p->depth), t.packs ? ", packed" : "",
        p->transposes ? ", results transposed" : "");
    return true;
}
