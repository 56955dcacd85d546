// The `tiled` pattern. For each part of the depth, a strip of the columns is packed to fit the
// core's own cache, and each tile's worth of rows then passes along it from the first level.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

#include <inttypes.h>

enum { ROW_PANEL = 8, UNROLLED_STEPS = 4, MOST_UNROLLED_TAPS = 9, AHEAD_BYTES = 2 * LINE_BYTES };

// ---- The rows ----

// In panels if the source runs along the rows, or else wherever `staged` says.
typedef struct {
    Panels panels;
    Staged staged;
    TileRows tile;
} Rows;

// Of the depth's axes, in a panel.
static Staged step_pitches(const Products *p, int lanes) {
    Staged staged = {0};
    Val pitch = k_int(p->body.kernel, lanes);
    for (int i = p->depth.count - 1; i >= 0; i--) {
        staged.pitch[p->depth.axes[i]] = pitch;
        pitch = k_mul(pitch, p->box.along[p->depth.axes[i]].length);
    }
    return staged;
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
        rows.staged = step_pitches(p, rows.panels.lanes);
        return rows;
    } else {
        rows.staged = stage_value(body, value, &p->box, reading_order(c, value, axes), false);
    }
    rows.tile.array = rows.staged.array;
    for (int i = 0; i < p->depth.count; i++) {
        Val *pitch = &rows.staged.pitch[p->depth.axes[i]];
        if (!*pitch) *pitch = k_int(body->kernel, 0);
        rows.staged.origin =
            k_add(rows.staged.origin, k_mul(p->box.along[p->depth.axes[i]].begin, *pitch));
    }
    rows.tile.pitch = rows.staged.pitch[innermost(p->depth)];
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

// One product's tile.
typedef struct {
    const Tiled *t;
    int product;
    const Rows *rows;
    Panels panels;
    Span strip, columns;
    Val column; // the first, within the strip
    bool masked;
} OneTile;

static Val unpacked_vector(void *context, Val step) {
    const OneTile *tile = context;
    Products *p = tile->t->p;
    Body *body = &p->body;
    const RValue *value = operand(p, tile->product, 1);
    int axis = innermost(p->depth), lanes = tile->t->shape.lanes;
    Val left = k_sub(tile->strip.length, tile->column);
    Val live = k_lt(k_lanes(body->kernel, KF_I32, lanes), k_convert(left, KF_I32));
    body_bind(body, axis, k_add(p->box.along[axis].begin, step));
    body->lane_axis = p->column_axis;
    body_bind_lanes(body, tile->columns.begin, lanes, tile->masked ? live : NULL);
    if (!tile->t->compact)
        prefetch_under(body, value, p->column_axis,
                       AHEAD_BYTES / dtype_size(before_widening(value)->dtype), 1);
    Val vector = k_convert(body_value(body, value), working_dtype(value->dtype));
    body_bind_lanes(body, tile->columns.begin, 1, NULL);
    return k_splat(vector, lanes);
}

// At one position of the outer axes of the depth.
static void multiply_run(const Walk *walk) {
    OneTile *tile = walk->context;
    const Tiled *t = tile->t;
    Products *p = t->p;
    Staged numbers = step_pitches(p, t->shape.lanes);
    AxisSet outer = order_set(walk->order);
    TileRows rows = tile->rows->tile;
    for (int r = 0; r < t->shape.rows; r++)
        rows.starts[r] = staged_offset(&p->body, &tile->rows->staged, rows.starts[r], outer);
    TileColumns columns = {.make = unpacked_vector, .context = tile};
    if (t->packs)
        columns = (TileColumns){
            tile->panels.array,
            staged_offset(&p->body, &numbers, column_offset(tile->panels, tile->column), outer),
            k_int(p->body.kernel, t->shape.lanes)};
    multiply_tile(t->shape, &rows, &columns, p->box.along[innermost(p->depth)].length,
                  walk->values);
}

static void multiply(OneTile *tile, Val total) {
    const Tiled *t = tile->t;
    Products *p = t->p;
    Val sums[MOST_TILE_ROWS], zero = k_const(p->body.kernel, tile->rows->tile.array->dtype, 0);
    for (int r = 0; r < t->shape.rows; r++) sums[r] = k_splat(zero, t->shape.lanes);
    k_make_room(p->body.kernel);
    Box box = p->box; // Positions count from the part's first.
    Order outer = p->depth;
    outer.count--;
    for (int i = 0; i < outer.count; i++) box.along[outer.axes[i]].begin = k_whole(total, 0);
    Span inner = box.along[innermost(p->depth)];
    int unroll = inner.length->kind == I_CONST ? (int)(MOST_UNROLLED_TAPS / inner.most) : 0;
    walk_box(&(Walk){&p->body, &box, outer, multiply_run, tile, .unroll = unroll,
                     .carried = t->shape.rows, sums});
    add_to_totals(p, tile->product, total, t->shape.rows, sums, t->shape.lanes);
}

static void multiply_unpacked(OneTile *tile, Val total) {
    Val whole = k_eq(tile->columns.length, k_whole(total, tile->t->shape.lanes));
    Val branch = k_if(whole);
    if (!k_is(whole, 0)) multiply(tile, total);
    k_else(branch);
    tile->masked = true;
    if (!k_is(whole, 1)) multiply(tile, total);
    k_end(branch);
}

// While a tile's rows pass along the strip, each tile fetches its share of the next ones.
static void prefetch_rows(const Tiled *t, const Rows *rows, Span strip, Val column) {
    const Products *p = t->p;
    Val pitch = rows->staged.pitch[innermost(p->rows)];
    int line = LINE_BYTES / dtype_size(rows->tile.array->dtype);
    int64_t tiles = ceil_div(strip.most, t->shape.lanes);
    int64_t lines = ceil_div(most_points(&p->box, p->depth), tiles * line);
    if (!pitch || p->depth.count > 1 || !k_is(rows->tile.pitch, 1) || lines > 2) return;
    Val share = k_scale(k_shr(column, __builtin_ctz((unsigned)t->shape.lanes)), lines * line);
    for (int r = 0; r < t->shape.rows; r++) {
        Val at = k_add(k_add(rows->tile.starts[r], k_scale(pitch, t->shape.rows)), share);
        for (int i = 0; i < lines; i++)
            k_prefetch(rows->tile.array, k_offset(at, (int64_t)i * line), PREFETCH_LEVEL);
    }
}

// Each tile also fetches its share of what the next strip will be packed from: the next one along,
// or else the first in the next part of the depth.
static void prefetch_columns(const Tiled *t, const RValue *value, Span strip, Val column, Val row) {
    if (value->kind != R_LOAD) return;
    Products *p = t->p;
    Body *body = &p->body;
    int axis = innermost(p->depth);
    Span all = p->box.along[p->column_axis], depth = p->box.along[axis];
    int64_t steps = ceil_div(depth.most, ceil_div(most_points(&p->box, p->rows), t->shape.rows));
    Val next = k_add(strip.begin, strip.length), wraps = k_eq(next, k_add(all.begin, all.length));
    Val first = k_add(k_select(wraps, k_add(depth.begin, depth.length), depth.begin),
                      k_scale(k_div(row, k_whole(row, t->shape.rows)), steps));
    body->lane_axis = p->column_axis;
    body_bind(body, p->column_axis, k_add(k_select(wraps, all.begin, next), column));
    Val step = k_loop(first, k_offset(first, steps), 1);
    body_bind(body, axis, step);
    body_bind_lanes(body, body->axes[p->column_axis], t->shape.lanes, NULL);
    prefetch_load(body, value, axis, 0, PREFETCH_LEVEL);
    body_bind_lanes(body, all.begin, 1, NULL);
    k_end(step);
    body_bind(body, axis, depth.begin);
}

static void prefetch_results(const Tiled *t, Val first, Span columns) {
    Products *p = t->p;
    Val branch = k_if(p->last), row = k_loop(first, k_offset(first, t->shape.rows), 1);
    bind_point(&p->body, &p->box, p->rows, row);
    body_bind(&p->body, p->column_axis, columns.begin);
    prefetch_epilogue(p, p->column_axis, t->shape.lanes);
    k_end(row);
    k_end(branch);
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
    // What is read again at once is a tile's rows, or its columns if those are not packed.
    Span columns;
    Val column = t->packs ? NULL : open_pieces(strip, lanes, &columns);
    Val row = k_loop(zero, all, t->shape.rows);
    for (int i = 0; i < count; i++) find_starts(t, &rows[i], row, all);
    if (t->packs) column = open_pieces(strip, lanes, &columns);
    Val total = keeps
                    ? k_add(k_add(offset, k_scale(row, lanes)), column_offset(p->totals[0], column))
                    : zero;
    if (p->last && !p->transposes && results_are_far(p)) prefetch_results(t, row, columns);
    for (int i = 0; i < count; i++) {
        if (first_sharing(p, i, 0) == i && t->packs) prefetch_rows(t, &rows[i], strip, column);
        if (t->fetches && first_sharing(p, i, 1) == i)
            prefetch_columns(t, before_widening(operand(p, i, 1)), strip, column, row);
        for (int at = 0; keeps && t->packs && at < t->shape.rows * lanes; at += 16)
            k_prefetch(p->totals[i].array, k_offset(total, at), 1);
        (t->packs ? multiply : multiply_unpacked)(
            &(OneTile){t, i, &rows[i], panels[i], strip, columns, column}, total);
    }
    if (!p->transposes)
        finish_rows(p, total, row, k_lesser(k_sub(all, row), k_whole(row, t->shape.rows)), columns);
    k_end(t->packs ? column : row);
    k_end(t->packs ? row : column);
    if (p->transposes) finish_transposed(p, offset, strip);
}

bool build_tiled(Products *p) {
    Tiled t = {p};
    const Chooser *c = &p->chooser;
    if (!choose_tiles(&t)) return false;
    split_depth(p);
    open_task(p);
    Body *body = &p->body;
    int count = p->contraction.products.count;
    Span all = p->box.along[p->column_axis], strip;
    bool revisits = !expr_is(part_count(c->region, p->cuts, p->depth), 1);
    bool keeps = revisits || p->transposes;
    int64_t kept_columns = revisits ? all.most : MIN(t.strip, all.most);
    Val part = open_depth(p, t.shape.lanes, MOST_TILE_ROWS + keeps * most_points(&p->box, p->rows),
                          keeps ? kept_columns : 1);
    t.shape.unroll = t.packs || t.compact ? UNROLLED_STEPS : 1;
    t.shape.ragged = !span_is_multiple(p->box.along[innermost(p->depth)], t.shape.unroll);
    Rows *rows = NEW_ARRAY(body->kernel->arena, Rows, count);
    for (int i = 0; i < count; i++)
        rows[i] = first_sharing(p, i, 0) < i ? rows[first_sharing(p, i, 0)]
                                             : prepare_rows(p, operand(p, i, 0));
    Val column = open_pieces(all, t.strip, &strip);
    Val offset = column_offset(p->totals[0], revisits ? column : k_whole(column, 0));
    multiply_strip(&t, rows, strip, k_add(p->origin, offset), keeps);
    k_end(column);
    close_depth(p, part);
    body->launch.pattern = "tiled";
    body->launch.description = formatted(
        body->kernel->arena, "%d rows x %d lanes along %s, depth in parts of %" PRId64 "%s%s%s",
        t.shape.rows, t.shape.lanes, expr_string(body->kernel->arena, extent(c, p->column_axis)),
        most_points(&p->box, p->depth), t.packs ? ", packed" : "",
        p->transposes ? ", results transposed" : "",
        p->chunks > 1 ? formatted(body->kernel->arena, ", split in %d", p->chunks) : "");
    return true;
}
