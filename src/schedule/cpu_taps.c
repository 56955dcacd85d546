// The `taps` pattern, for the gradient of a stencil's weights. There the window's taps are the
// results and its positions the depth, so each tap has a vector of sums, and all pass over a padded
// patch together. The lanes run along the positions, or else along the channels.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

#include <inttypes.h>

enum { LEAST_DEPTH = 64, PATCH_ELEMENTS = 8192, MOST_SUMS = 25, MOST_OTHERS = 4, MOST_TAPS = 512 };

typedef struct {
    Products *p;
    int lane_axis, lanes;
    bool along_depth;
    Order held,
        outer; // the kept axes but for the lanes': those whose sums are in registers at once
    int count; // of those
    Patches patches;
    const Array *totals; // a vector for each point of the box, with the lanes' own outermost
    int64_t pitch;       // from one vector along the lanes to the next
} Taps;

// ---- Sums ----

static void add_position(const Walk *walk) {
    const Taps *t = walk->context;
    Body *body = walk->body;
    Val both[2];
    for (int i = 0; i < t->count; i++) {
        bind_point(body, walk->box, t->held, k_int(body->kernel, i));
        for (int side = !!i; side < 2; side++) both[side] = patch_value(t->p, t->patches, 0, side);
        Val next = multiply_add(both[0], both[1], walk->values[i]);
        walk->values[i] = body->live ? k_select(body->live, next, walk->values[i]) : next;
    }
    k_keep_order(body->kernel);
}

// Of the totals for one point of the kept axes, in the vector at hand.
static Val total_at(const Taps *t, Val point) {
    const Body *body = &t->p->body;
    Val at = k_scale(point, t->lanes);
    if (t->along_depth) return at;
    Val lane = k_sub(body->axes[t->lane_axis], t->p->box.along[t->lane_axis].begin);
    return k_add(at, k_scale(lane, t->pitch / t->lanes));
}

static void add_patch(const Walk *walk) {
    Taps *t = walk->context;
    Products *p = t->p;
    Body *body = walk->body;
    Val sums[MOST_SUMS], zero = k_const(body->kernel, operand(p, 0, 0)->dtype, 0);
    Val point = k_loop(k_int(body->kernel, 0), box_points(body, &p->box, t->outer), 1);
    bind_point(body, &p->box, t->outer, point);
    for (int i = 0; i < t->count; i++) sums[i] = k_splat(zero, t->lanes);
    k_make_room(body->kernel);
    walk_box(&(Walk){body, &p->box, p->depth, add_position, t, t->along_depth ? t->lanes : 0,
                     .carried = t->count, sums});
    for (int i = 0; i < t->count; i++) {
        Val at = total_at(t, k_offset(k_scale(point, t->count), i));
        k_store(t->totals, at,
                k_add(k_load(t->totals, at, t->lanes, NULL), k_convert(sums[i], KF_F64)), NULL);
    }
    k_end(point);
}

static void finish_points(const Walk *walk) {
    const Taps *t = walk->context;
    Body *body = walk->body;
    Order kept = order_joined(t->outer, t->held);
    Val point = k_loop(k_int(body->kernel, 0), box_points(body, walk->box, kept), 1);
    bind_point(body, walk->box, kept, point);
    Val sum = k_load(t->totals, total_at(t, point), t->along_depth ? t->lanes : body->lanes, NULL);
    if (t->along_depth) sum = folded(sum, 1, k_add);
    run_epilogue(t->p, &sum);
    k_end(point);
}

static void each_vector(Taps *t, void (*visit)(const Walk *walk)) {
    Products *p = t->p;
    walk_box(&(Walk){&p->body, &p->box, order_of(t->along_depth ? NO_AXIS : t->lane_axis), visit, t,
                     t->lanes});
}

// ---- Choices ----

// The axis along which the first operand is dense, if it fills half a register.
static int dense_axis(const Products *p) {
    const Chooser *c = &p->chooser;
    int axis = innermost(reading_order(c, operand(p, 0, 0), operand(p, 0, 0)->axes));
    bool suits = axis != NO_AXIS && !(p->contraction.sides[0] >> axis & 1) &&
                 runs_along(c, operand(p, 0, 0), axis) &&
                 2 * points(c, 1U << axis) >= register_lanes(c->context->target);
    return suits ? axis : NO_AXIS;
}

static bool choose_roles(Taps *t) {
    Products *p = t->p;
    const Chooser *c = &p->chooser;
    const Contraction *found = &p->contraction;
    const Target *target = c->context->target;
    if (found->products.count > 1 || !is_float(operand(p, 0, 0)->dtype) ||
        points(c, found->sides[0]) >= 0.75 * register_lanes(target))
        return false;
    AxisSet taps = sliding_axes(p, operand(p, 0, 1)) & found->sides[1];
    const Expr *window = region_extent(c->region, taps);
    t->lane_axis = dense_axis(p);
    if (!taps || window->lo != window->hi || window->hi > MOST_TAPS || t->lane_axis == NO_AXIS ||
        points(c, found->depth) < (double)MAX(LEAST_DEPTH, 2 * window->hi))
        return false;
    t->along_depth = found->depth >> t->lane_axis & 1;
    t->lanes = target->vector_bytes / dtype_size(widest_dtype(p));
    AxisSet others = ~found->depth & ~taps & ~(1U << t->lane_axis);
    t->outer = order_by(c, main_store(p), others);
    Order all = reading_order(c, operand(p, 0, 1), taps);
    int first = all.count;
    for (t->count = 1; first > 0; t->count *= (int)extent(c, all.axes[--first])->hi)
        if (t->count * extent(c, all.axes[first - 1])->hi > MIN(target->registers - 3, MOST_SUMS))
            break;
    if (t->count == 1) return false;
    cut_to_fit(p, order_by(c, main_store(p), others & ~found->batch), MOST_OTHERS, 1);
    for (int i = 0; i < all.count; i++) {
        int64_t length = extent(c, all.axes[i])->hi;
        Order *order = i < first ? &t->outer : &t->held;
        order->axes[order->count++] = all.axes[i];
        p->cuts[all.axes[i]] = (Cut){length, (int)length};
    }
    return true;
}

bool build_taps(Products *p) {
    Taps t = {p};
    if (!choose_roles(&t)) return false;
    const Chooser *c = &p->chooser;
    int channels = t.along_depth ? 1 : 2 * LINE_BYTES / 4;
    p->depth = reading_order(c, operand(p, 0, 0), p->contraction.depth);
    cut_to_fit(p, p->depth, t.along_depth ? PATCH_ELEMENTS / 2 : PATCH_ELEMENTS / 16,
               t.along_depth ? t.lanes : 1);
    if (!t.along_depth) cut_to_fit(p, order_of(t.lane_axis), channels, channels / 2);
    open_task(p);

    Body *body = &p->body;
    t.pitch = most_points(&p->box, order_joined(t.outer, t.held)) * t.lanes;
    int64_t size = t.pitch * ceil_div(channels, t.lanes);
    t.totals = body_workspace(body, SLOT_SCRATCH, KF_F64, expr_const(c->region->pool, size));
    Val zero = k_int(body->kernel, 0), at = k_loop(zero, k_whole(zero, size), t.lanes);
    k_store(t.totals, at, k_splat(k_const(body->kernel, KF_F64, 0), t.lanes), NULL);
    k_end(at);
    Val part = k_loop(zero, body_index(body, part_count(c->region, p->cuts, p->depth)), 1);
    take_part(body, p->cuts, p->depth, part, &p->box);
    t.patches = stage_patches(p, t.lane_axis);
    each_vector(&t, add_patch);
    k_end(part);
    each_vector(&t, finish_points);
    body->launch.pattern = "taps";
    body->launch.description = formatted(
        body->kernel->arena, "%d sums, %d lanes along %s, patches of %" PRId64, t.count, t.lanes,
        expr_string(body->kernel->arena, extent(c, t.lane_axis)), most_points(&p->box, p->depth));
    return true;
}
