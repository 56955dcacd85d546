// The `stencil` pattern, for depthwise convolutions and their kin: no operand is used often enough
// for a register tile, so each vector of results takes all its taps in turn, from a padded patch.
#include "schedule/cpu_product.h"

#include <inttypes.h>

enum { MOST_TAPS = 1024, UNROLLED_TAPS = 27, PATCH_ELEMENTS = 4096, MOST_CHANNELS = 256 };

typedef struct {
    Products *p;
    Staged (*staged)[2]; // by product and side; with no array, it is read where it lies
} Stencil;

static bool slides(const Products *p, const RValue *value) {
    const Region *region = p->chooser.region;
    for (int tap = 0; tap < region->axis_count; tap++) {
        for (int a = 0; a < region->axis_count && region->axes[tap].reduced; a++) {
            if (region->axes[a].reduced) continue;
            int64_t ratio = step_ratio(region, value, a, tap);
            if (ratio && (double)ratio < points(&p->chooser, 1U << tap)) return true;
            ratio = step_ratio(region, value, tap, a);
            if (ratio && (double)ratio < points(&p->chooser, 1U << a)) return true;
        }
    }
    return false;
}

// Padding costs little where all lanes are on the same side of it.
static bool is_read_in_place(const Products *p, const RValue *value, int lane_axis) {
    const Region *region = p->chooser.region;
    Values values = values_under(region, value);
    EACH (next, values) {
        const RValue *part = *next;
        if (part->kind == R_TEST && part->axes >> lane_axis & 1) return false;
        if (part->kind == R_LOAD && !is_dense(region_stride(region, part->index, lane_axis)))
            return false;
    }
    return value->kind == R_LOAD;
}

static Val operand_value(const Stencil *s, int product, int side) {
    const RValue *value = operand(s->p, product, side);
    const Staged *staged = &s->staged[product][side];
    return staged->array ? staged_load(&s->p->body, staged)
                         : k_convert(body_value(&s->p->body, value), working_dtype(value->dtype));
}

static void add_tap(const Walk *walk) {
    for (int i = 0; i < walk->carried; i++) {
        Val first = operand_value(walk->context, i, 0);
        walk->values[i] = multiply_add(first, operand_value(walk->context, i, 1), walk->values[i]);
    }
}

static void make_vector(const Walk *walk) {
    Stencil *s = walk->context;
    Body *body = walk->body;
    int count = s->p->contraction.products.count;
    Val *sums = NEW_ARRAY(body->kernel->arena, Val, count);
    for (int i = 0; i < count; i++) {
        kf_dtype dtype = working_dtype(s->p->contraction.products.items[i].sum->dtype);
        sums[i] = k_splat(k_const(body->kernel, dtype, 0), body->lanes);
    }
    walk_box(&(Walk){body, walk->box, s->p->depth, add_tap, s, .unroll = UNROLLED_TAPS,
                     .carried = count, sums});
    run_epilogue(s->p, sums);
}

static bool suits(const Products *p) {
    const Chooser *c = &p->chooser;
    const Contraction *contraction = &p->contraction;
    return points(c, contraction->sides[0]) < 0.75 * register_lanes(c->context->target) &&
           slides(p, operand(p, 0, 1)) &&
           !may_reach(c, region_extent(c->region, contraction->depth), MOST_TAPS + 1);
}

// The whole depth is one part.
static void span_depth(Products *p) {
    const Chooser *c = &p->chooser;
    for (int i = 0; i < p->depth.count; i++) {
        const Expr *size = extent(c, p->depth.axes[i]);
        int64_t most = 1;
        while (size->lo < size->hi && at_least(c, size, most + 1)) most = 2 * most + 1;
        p->box.along[p->depth.axes[i]] =
            (Span){k_int(p->body.kernel, 0), body_index(&p->body, size), MAX(most, size->lo)};
    }
}

// The last axis that fills half a register, if any does.
static Order with_lanes_last(const Chooser *c, Order order) {
    int at = order.count - 1;
    while (at >= 0 && 2 * points(c, 1U << order.axes[at]) < register_lanes(c->context->target))
        at--;
    for (; at >= 0 && at < order.count - 1; at++) {
        int axis = order.axes[at];
        order.axes[at] = order.axes[at + 1];
        order.axes[at + 1] = axis;
    }
    return order;
}

// Returns the lanes. Where they run along channels, a patch takes few of those, and so has room for
// enough positions to outweigh its border.
static int choose_cuts(Products *p, Order kept) {
    const Chooser *c = &p->chooser;
    int axis = innermost(kept), narrow = register_lanes(c->context->target),
        lanes = epilogue_lanes(p, 4);
    int64_t room = PATCH_ELEMENTS * 64L / MAX((int64_t)points(c, p->contraction.depth), 64);
    if (p->contraction.sides[1] >> axis & 1) {
        cut_to_fit(p, kept, room, narrow);
        return lanes;
    }
    int64_t length = (int64_t)points(c, 1U << axis);
    while (lanes > narrow && length % lanes) lanes /= 2;
    cut_to_fit(p, order_of(axis), MIN(room, MOST_CHANNELS), lanes);
    kept.count--;
    cut_to_fit(p, kept, 4 * room / p->cuts[axis].most + 1, 1);
    return lanes;
}

bool build_stencil(Products *p) {
    if (!suits(p)) return false;
    const Chooser *c = &p->chooser;
    const Contraction *contraction = &p->contraction;
    int count = contraction->products.count;
    Order kept = order_by(c, main_store(p), ~contraction->depth);
    kept = with_lanes_last(c, kept);
    int lane_axis = innermost(kept);
    p->depth = reading_order(c, operand(p, 0, 1), contraction->depth);
    int lanes = choose_cuts(p, kept);
    open_task(p);
    span_depth(p);
    Body *body = &p->body;
    Stencil s = {p, arena_alloc(body->kernel->arena, (size_t)count, sizeof *s.staged)};
    for (int i = 0; i < count; i++) {
        for (int side = 0; side < 2; side++) {
            const RValue *value = operand(p, i, side);
            Order order =
                order_joined(reading_order(c, value, ~(1U << lane_axis)), order_of(lane_axis));
            if (first_sharing(p, i, side) < i)
                s.staged[i][side] = s.staged[first_sharing(p, i, side)][side];
            else if (!is_read_in_place(p, value, lane_axis))
                s.staged[i][side] = stage_value(body, value, &p->box, order, false);
        }
    }
    walk_box(&(Walk){body, &p->box, kept, make_vector, &s, lanes, stores_can_repeat(body)});
    body->launch.pattern = "stencil";
    body->launch.description = formatted(body->kernel->arena, "lanes along %s, patches of %" PRId64,
                                         expr_string(body->kernel->arena, extent(c, lane_axis)),
                                         most_points(&p->box, kept));
    return true;
}
