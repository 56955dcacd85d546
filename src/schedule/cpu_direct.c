// The `direct` pattern, for convolutions whose results lie along a row of the image. A tile has a
// few channels of the result, and reads its vectors straight from the padded patch, so nothing is
// packed or transposed. The patch's rows are taken as one long run, borders and all.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_DEPTH = 1024, LONGEST_RUN = 1024, UNROLLED_TAPS = 9, UNROLLED_STEPS = 4 };
enum { LEAST_LINES = 4, SHORTEST_LINE = 96 };

typedef struct {
    Products *p;
    TileShape shape;
    int row_axis, lane_axis;
    int line_axis; // whose positions follow each other in the run, or NO_AXIS
    int64_t pitch; // ... so far apart
    Staged patch, weights, totals;
    Val rows[MOST_TILE_ROWS], start; // of the tile at hand; the latter in the run
} Direct;

// ---- Tiles ----

static Val pitch_of(const Direct *d, const Staged *staged, int axis) {
    return staged->pitch[axis] ? staged->pitch[axis] : k_int(d->p->body.kernel, 0);
}

// At one position of the outer axes of the depth.
static void multiply_taps(const Walk *walk) {
    const Direct *d = walk->context;
    Body *body = walk->body;
    int tap = innermost(d->p->depth);
    AxisSet axes = ~(1U << tap);
    TileRows rows = {d->weights.array, .pitch = pitch_of(d, &d->weights, tap)};
    bool even = span_is_multiple(walk->box->along[d->row_axis], d->shape.rows);
    for (int r = 0; r < d->shape.rows; r++) {
        body_bind(body, d->row_axis, d->rows[r]);
        rows.starts[r] =
            r && even ? k_add(rows.starts[0], k_scale(pitch_of(d, &d->weights, d->row_axis), r))
                      : staged_offset(body, &d->weights, d->weights.origin, axes);
    }
    TileColumns columns = {d->patch.array,
                           staged_offset(body, &d->patch, k_add(d->patch.origin, d->start), axes),
                           pitch_of(d, &d->patch, tap)};
    multiply_tile(d->shape, &rows, &columns, walk->box->along[tap].length, walk->values);
}

static void bind_run(const Direct *d, Val at) {
    Products *p = d->p;
    if (d->line_axis != NO_AXIS) {
        Val line = body_divide(&p->body, at, expr_const(p->body.region->pool, d->pitch));
        body_bind(&p->body, d->line_axis, k_add(p->box.along[d->line_axis].begin, line));
        at = k_sub(at, k_scale(line, d->pitch));
    }
    body_bind(&p->body, d->lane_axis, k_add(p->box.along[d->lane_axis].begin, at));
}

static void prefetch_tile(const Direct *d) {
    Products *p = d->p;
    int lanes = MIN(d->shape.lanes, LINE_BYTES / 2);
    for (int lane = 0; lane < d->shape.lanes && results_are_far(p); lane += lanes) {
        bind_run(d, k_offset(d->start, lane));
        Val row = k_loop(d->rows[0], k_offset(d->rows[0], d->shape.rows), 1);
        body_bind(&p->body, d->row_axis, row);
        prefetch_epilogue(p, d->lane_axis, lanes);
        k_end(row);
    }
    bind_run(d, k_whole(d->start, 0));
}

static void multiply(Direct *d) {
    Products *p = d->p;
    Val sums[MOST_TILE_ROWS], zero = k_const(p->body.kernel, d->totals.array->dtype, 0);
    for (int r = 0; r < d->shape.rows; r++) sums[r] = k_splat(zero, d->shape.lanes);
    prefetch_tile(d);
    k_make_room(p->body.kernel);
    Order outer = p->depth;
    outer.count--;
    Span taps = p->box.along[innermost(p->depth)];
    int unroll = taps.length->kind == I_CONST ? (int)(UNROLLED_TAPS / taps.most) : 0;
    walk_box(&(Walk){&p->body, &p->box, outer, multiply_taps, d, .unroll = unroll,
                     .carried = d->shape.rows, sums});
    for (int r = 0; r < d->shape.rows; r++)
        k_store(d->totals.array, k_add(d->start, k_scale(d->totals.pitch[d->row_axis], r)), sums[r],
                NULL);
}

static void finish_vector(const Walk *walk) {
    const Direct *d = walk->context;
    run_epilogue(d->p, (Val[]){staged_load(walk->body, &d->totals)});
}

// At one position of the image's outer axes.
static void make_run(const Walk *walk) {
    Direct *d = walk->context;
    Products *p = d->p;
    Box box = p->box;
    Span all = box.along[d->row_axis];
    Val zero = k_whole(all.begin, 0), length = box.along[d->lane_axis].length;
    if (d->line_axis != NO_AXIS)
        length = k_add(length, k_scale(k_offset(box.along[d->line_axis].length, -1), d->pitch));
    Val first = open_group(all, d->shape.rows, d->rows);
    // The last tile moves back, since what lies past the patch may be subnormal, which is slow.
    Val tile = k_loop(zero, length, d->shape.lanes);
    d->start = k_lesser(tile, k_greater(k_offset(length, -d->shape.lanes), zero));
    multiply(d);
    k_end(tile);
    box.along[d->row_axis] = (Span){
        d->rows[0], k_lesser(k_sub(all.length, first), k_whole(first, d->shape.rows)), all.most};
    Order order = order_joined(order_of(d->row_axis), order_of(d->line_axis));
    order = order_joined(order, order_of(d->lane_axis));
    d->totals.origin = zero;
    for (int i = 0; i < order.count; i++)
        d->totals.origin = k_sub(d->totals.origin, k_mul(box.along[order.axes[i]].begin,
                                                         d->totals.pitch[order.axes[i]]));
    walk_box(&(Walk){&p->body, &box, order, finish_vector, d, epilogue_lanes(p, 4),
                     stores_can_repeat(&p->body)});
    k_end(first);
}

// ---- Choices ----

// What windows add to a row of the patch, and how many of the depth's points lie along it.
static int64_t border_of(const Direct *d, int64_t *taps) {
    const Products *p = d->p;
    const Chooser *c = &p->chooser;
    int64_t border = 0;
    *taps = 1;
    for (int i = 0; i < p->depth.count; i++) {
        int64_t step =
            llabs(step_ratio(c->region, operand(p, 0, 1), p->depth.axes[i], d->lane_axis));
        int64_t count = (int64_t)points(c, 1U << p->depth.axes[i]);
        if (!step || step >= extent(c, d->lane_axis)->lo) continue;
        border += step * (count - 1);
        *taps *= count;
    }
    return border;
}

// A phase of a transposed convolution uses a few weights from each of many cache lines, and
// reading them in place for every tile would push the patch out of the first cache.
static bool weights_are_scattered(const Products *p) {
    return !runs_along_any(&p->chooser, operand(p, 0, 0),
                           p->contraction.sides[0] | p->contraction.depth);
}

// Sets the shape, and returns the cycles for each result, as tiled_cycles does.
static double weigh(Direct *d, int64_t *room) {
    const Products *p = d->p;
    const Chooser *c = &p->chooser;
    const Target *target = c->context->target;
    int64_t taps, border = border_of(d, &taps), width = extent(c, d->lane_axis)->lo;
    double depth = points(c, p->contraction.depth), rows = points(c, 1U << d->row_axis);
    *room = target->own_cache / 2 / dtype_size(widest_dtype(p)) * taps / (int64_t)depth;
    *room = MAX(MIN(*room, LONGEST_RUN), MAX_LANES);
    int64_t lines = d->line_axis == NO_AXIS ? 1 : (int64_t)points(c, 1U << d->line_axis);
    lines = ceil_div(lines, ceil_div(lines, MAX(*room / width, 1)));
    int64_t run = lines * (width + border) - border;
    d->shape = tile_shape(target, widest_dtype(p), (int64_t)rows, run);
    double vectors = (double)(lines * ceil_div(width, register_lanes(target)));
    double cycles =
        (depth + 8) * tile_cycles(target, widest_dtype(p), d->shape, (int64_t)rows, run) +
        vectors * rows * storing_cycles(p, d->lane_axis) +
        vectors * depth / (double)taps * (1 + prologue_cost(c->region, operand(p, 0, 1)) / 2.0);
    if (weights_are_scattered(p)) cycles += 2 * rows * depth;
    return cycles / rows / (double)(lines * width);
}

// Returns the image's axes, or none if the pattern does not suit.
static Order choose(Direct *d) {
    Products *p = d->p;
    const Chooser *c = &p->chooser;
    const Contraction *contraction = &p->contraction;
    Order image = order_by(c, main_store(p), contraction->sides[1]), none = {0};
    p->depth = reading_order(c, operand(p, 0, 1), contraction->depth);
    d->lane_axis = innermost(image);
    d->line_axis = image.count > 1 ? image.axes[image.count - 2] : NO_AXIS;
    if (contraction->products.count > 1 || __builtin_popcount(contraction->sides[0]) != 1 ||
        !image.count || image.count + p->depth.count < 3)
        return none;
    d->row_axis = __builtin_ctz(contraction->sides[0]);
    const Expr *width = extent(c, d->lane_axis);
    if (width->lo < width->hi || points(c, contraction->sides[0]) < 4 ||
        !runs_along(c, operand(p, 0, 1), d->lane_axis) ||
        may_reach(c, region_extent(c->region, contraction->depth), MOST_DEPTH + 1))
        return none;
    int64_t room;
    double share = weigh(d, &room) / tiled_cycles(*p);
    if (share > 1.5 || !TUNED(c, "direct", share <= 1, 1, 0)) return none;
    room = TUNED(c, "run", room, room / 2, 2 * room);
    cut_to_fit(p, image, room, d->shape.lanes);
    // A patch of one line would stage each line once for every tap across the lines.
    if (d->line_axis != NO_AXIS && sliding_axes(p, operand(p, 0, 1)) >> d->line_axis & 1 &&
        width->lo > MAX(room / LEAST_LINES, 2L * SHORTEST_LINE)) {
        int64_t line = MAX(room / LEAST_LINES, SHORTEST_LINE);
        line = ceil_div(width->lo, ceil_div(width->lo, line)); // A shorter one would cost as much.
        cut_to_fit(p, order_of(d->lane_axis), line, 1);
        cut_to_fit(p, order_of(d->line_axis), MAX(room / line, 1), 1);
    }
    cut_to_fit(p, order_of(d->row_axis), LONGEST_RUN, d->shape.rows);
    return image;
}

// Rows of the patch that lie far apart are runs of their own.
static void lay_out_totals(Direct *d) {
    Products *p = d->p;
    int64_t run = p->box.along[d->lane_axis].most;
    Val pitch = d->line_axis == NO_AXIS ? NULL : d->patch.pitch[d->line_axis];
    d->pitch = pitch && pitch->kind == I_CONST ? (int64_t)pitch->imm : 0;
    if (d->pitch < 1 || d->pitch > round_up(run + run / 8, d->shape.lanes)) d->line_axis = NO_AXIS;
    if (d->line_axis != NO_AXIS) {
        run += (p->box.along[d->line_axis].most - 1) * d->pitch;
        d->totals.pitch[d->line_axis] = pitch;
    }
    run = round_up(run, MAX_LANES) + LINE_BYTES / 4;
    d->totals.pitch[d->lane_axis] = k_int(p->body.kernel, 1);
    d->totals.pitch[d->row_axis] = k_int(p->body.kernel, run);
    d->totals.array = body_workspace(&p->body, SLOT_SCRATCH, d->patch.array->dtype,
                                     expr_const(p->body.region->pool, run * d->shape.rows));
}

bool build_direct(Products *p) {
    Direct d = {p};
    Order image = choose(&d);
    if (!image.count) return false;
    const Chooser *c = &p->chooser;
    const RValue *weights = operand(p, 0, 0), *input = operand(p, 0, 1);
    Body *body = &p->body;
    open_task(p);
    span_depth(p);
    AxisSet axes = p->contraction.sides[0] | p->contraction.depth;
    d.weights = lies_in_place(c->region, weights, axes) && !weights_are_scattered(p)
                    ? value_in_place(body, weights, axes)
                    : stage_value(body, weights, &p->box, reading_order(c, weights, axes), false);
    axes = (p->contraction.sides[1] | p->contraction.depth) & ~(1U << d.lane_axis);
    d.patch =
        stage_value(body, input, &p->box,
                    order_joined(reading_order(c, input, axes), order_of(d.lane_axis)), false);
    ENSURE(k_is(d.patch.pitch[d.lane_axis], 1));
    lay_out_totals(&d);
    d.shape.unroll = UNROLLED_STEPS;
    d.shape.ragged = !span_is_multiple(p->box.along[innermost(p->depth)], UNROLLED_STEPS);
    int64_t results = most_points(&p->box, image);
    image.count -= d.line_axis == NO_AXIS ? 1 : 2;
    walk_box(&(Walk){body, &p->box, image, make_run, &d});
    body->launch.pattern = "direct";
    body->launch.description = formatted(
        body->kernel->arena, "%d rows x %d lanes along %s, patches of %" PRId64, d.shape.rows,
        d.shape.lanes, expr_string(body->kernel->arena, extent(c, d.lane_axis)), results);
    return true;
}
