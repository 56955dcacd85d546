// The `stencil` pattern, for depthwise convolutions and their kin: no operand is used often enough
// for a register tile, so each vector of results takes all its taps in turn, from a padded patch.
#include "schedule/cpu_product.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_TAPS = 1024, UNROLLED_TAPS = 27, PATCH_ELEMENTS = 4096, MOST_CHANNELS = 64 };

typedef struct {
    Products *p;
    Patches patches;
    // A few positions of one more axis are summed at once, which shares the loads of the weights
    // and hides the wait for each sum.
    int group_axis, group;
    Val positions[MOST_TILE_ROWS], count;
    Walk vectors;
} Stencil;

// ---- Patches ----

AxisSet sliding_axes(const Products *p, const RValue *value) {
    const Region *region = p->chooser.region;
    AxisSet axes = 0;
    for (int tap = 0; tap < region->axis_count; tap++) {
        for (int a = 0; a < region->axis_count && region->axes[tap].reduced; a++) {
            if (region->axes[a].reduced) continue;
            int64_t ratio = step_ratio(region, value, a, tap);
            if (ratio && (double)ratio < points(&p->chooser, 1U << tap)) axes |= 1U << a;
            ratio = step_ratio(region, value, tap, a);
            if (ratio && (double)ratio < points(&p->chooser, 1U << a)) axes |= 1U << a;
        }
    }
    return axes;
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

Patches stage_patches(Products *p, int lane_axis) {
    int count = p->contraction.products.count;
    Patches patches = arena_alloc(p->body.kernel->arena, (size_t)count, sizeof *patches);
    for (int i = 0; i < count; i++) {
        for (int side = 0; side < 2; side++) {
            const RValue *value = operand(p, i, side);
            Order order = order_joined(reading_order(&p->chooser, value, ~(1U << lane_axis)),
                                       order_of(lane_axis));
            if (first_sharing(p, i, side) < i)
                patches[i][side] = patches[first_sharing(p, i, side)][side];
            else if (!is_read_in_place(p, value, lane_axis))
                patches[i][side] = stage_value(&p->body, value, &p->box, order, false);
        }
    }
    return patches;
}

Val patch_value(Products *p, Patches patches, int product, int side) {
    const RValue *value = operand(p, product, side);
    const Staged *staged = &patches[product][side];
    return staged->array ? staged_load(&p->body, staged)
                         : k_convert(body_value(&p->body, value), working_dtype(value->dtype));
}

// ---- Sums ----

static void add_tap(const Walk *walk) {
    const Stencil *s = walk->context;
    for (int i = 0; i < walk->carried; i += s->group) {
        Val both[2];
        for (int g = 0; g < s->group; g++) {
            if (s->group > 1) body_bind(walk->body, s->group_axis, s->positions[g]);
            for (int side = 0; side < 2; side++)
                if (!g || operand(s->p, i / s->group, side)->axes >> s->group_axis & 1)
                    both[side] = patch_value(s->p, s->patches, i / s->group, side);
            walk->values[i + g] = multiply_add(both[0], both[1], walk->values[i + g]);
        }
    }
    if (s->group > 1) k_keep_order(walk->body->kernel); // or LLVM keeps what later taps read again
}

// Sums go through memory, so that the epilogue is compiled once.
static void finish_group(const Stencil *s, Val *sums) {
    Body *body = &s->p->body;
    int count = s->p->contraction.products.count, lanes = body->lanes;
    const Array **arrays = NEW_ARRAY(body->kernel->arena, const Array *, count);
    for (int i = 0; i < count; i++) {
        const Val *own = &sums[(ptrdiff_t)i * s->group];
        arrays[i] =
            k_array(body->kernel, SPACE_LOCAL, own[0]->type.dtype, (int64_t)s->group * lanes, NULL);
        for (int g = 0; g < s->group; g++)
            k_store(arrays[i], k_int(body->kernel, (int64_t)g * lanes), own[g], NULL);
    }
    Val g = k_loop(k_int(body->kernel, 0), s->count, 1);
    body_bind(body, s->group_axis, k_add(s->positions[0], g));
    for (int i = 0; i < count; i++) sums[i] = k_load(arrays[i], k_scale(g, lanes), lanes, NULL);
    run_epilogue(s->p, sums);
    k_end(g);
}

// The same vectors of the next group, in memory.
static void prefetch_group(const Stencil *s) {
    Products *p = s->p;
    Body *body = &p->body;
    const RValue *load = main_load(&p->chooser, operand(p, 0, 1));
    Val first = k_offset(s->positions[0], s->group);
    Val next = k_loop(first, k_offset(first, s->group), 1);
    body_bind(body, s->group_axis, next);
    prefetch_epilogue(p, body->lane_axis, body->lanes);
    for (int i = 0; i < p->depth.count; i++)
        body_bind(body, p->depth.axes[i], k_offset(p->box.along[p->depth.axes[i]].length, -1));
    prefetch_run(body, load->source, load->index, body->lane_axis, body->lanes);
    k_end(next);
}

static void make_vector(const Walk *walk) {
    Stencil *s = walk->context;
    Body *body = walk->body;
    int count = s->p->contraction.products.count * s->group;
    Val *sums = NEW_ARRAY(body->kernel->arena, Val, count);
    for (int i = 0; i < count; i++) {
        kf_dtype dtype = working_dtype(s->p->contraction.products.items[i / s->group].sum->dtype);
        sums[i] = k_splat(k_const(body->kernel, dtype, 0), body->lanes);
    }
    if (s->group > 1 && results_are_far(s->p) && main_load(&s->p->chooser, operand(s->p, 0, 1)))
        prefetch_group(s);
    if (s->group > 1) k_make_room(body->kernel);
    walk_box(&(Walk){body, walk->box, s->p->depth, add_tap, s,
                     .unroll = s->group > 1 ? UNROLLED_TAPS / 3 : UNROLLED_TAPS, .carried = count,
                     sums});
    if (s->group > 1)
        finish_group(s, sums);
    else
        run_epilogue(s->p, sums);
}

static void make_groups(const Walk *walk) {
    Stencil *s = walk->context;
    Span span = walk->box->along[s->group_axis];
    Val first = open_group(span, s->group, s->positions), most = k_whole(first, s->group);
    s->count = span_is_multiple(span, s->group) ? most : k_lesser(k_sub(span.length, first), most);
    walk_box(&s->vectors);
    k_end(first);
}

// ---- Choices ----

static bool suits(const Products *p) {
    const Chooser *c = &p->chooser;
    const Contraction *contraction = &p->contraction;
    return points(c, contraction->sides[0]) < 0.75 * register_lanes(c->context->target) &&
           sliding_axes(p, operand(p, 0, 1)) &&
           !may_reach(c, region_extent(c->region, contraction->depth), MOST_TAPS + 1);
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

// Two registers wide, unless the axis is shorter. The group fills the rest, and leaves few over.
static int choose_group(Stencil *s, Order kept) {
    const Products *p = s->p;
    const Chooser *c = &p->chooser;
    const Target *target = c->context->target;
    s->group = 1;
    if (kept.count < 2) return epilogue_lanes(p, 4);
    int lanes = epilogue_lanes(p, 2), size = dtype_size(widest_dtype(p));
    if (points(c, 1U << innermost(kept)) < lanes) lanes = register_lanes(target);
    int each = p->contraction.products.count * lanes * size / target->vector_bytes;
    s->group_axis = kept.axes[kept.count - 2];
    int64_t length = (int64_t)points(c, 1U << s->group_axis);
    double least = INFINITY;
    for (int group = 1; group <= MIN((target->registers - 4) / each, MOST_TILE_ROWS); group++) {
        double cycles = fmax((group + 1) * each, 8) * (double)ceil_div(length, group);
        if (cycles < least) s->group = group;
        least = fmin(least, cycles);
    }
    return s->group > 1 ? lanes : epilogue_lanes(p, 4);
}

// Returns the lanes. Where they run along channels, a patch takes few of those, and so has room for
// enough positions to outweigh its border.
static int choose_cuts(Stencil *s, Order kept) {
    Products *p = s->p;
    const Chooser *c = &p->chooser;
    int axis = innermost(kept), narrow = register_lanes(c->context->target),
        lanes = choose_group(s, kept);
    int64_t room = PATCH_ELEMENTS * 64L / MAX((int64_t)points(c, p->contraction.depth), 64);
    if (p->contraction.sides[1] >> axis & 1) {
        cut_to_fit(p, kept, room, narrow);
    } else {
        int64_t length = (int64_t)points(c, 1U << axis);
        while (lanes > narrow && length % lanes) lanes /= 2;
        cut_to_fit(p, order_of(axis), MIN(room, MOST_CHANNELS), lanes);
        kept.count--;
        cut_to_fit(p, kept, 4 * room / p->cuts[axis].most + 1, 1);
    }
    if (s->group > 1)
        cut_to_fit(p, order_of(s->group_axis), MAX(p->cuts[s->group_axis].most, s->group),
                   s->group);
    return lanes;
}

bool build_stencil(Products *p) {
    if (!suits(p)) return false;
    const Chooser *c = &p->chooser;
    const Contraction *contraction = &p->contraction;
    Order kept = with_lanes_last(c, order_by(c, main_store(p), ~contraction->depth));
    int lane_axis = innermost(kept);
    p->depth = reading_order(c, operand(p, 0, 1), contraction->depth);
    Stencil s = {p};
    int lanes = choose_cuts(&s, kept);
    open_task(p);
    span_depth(p);
    Body *body = &p->body;
    s.patches = stage_patches(p, lane_axis);
    s.vectors = (Walk){body,
                       &p->box,
                       s.group > 1 ? order_of(lane_axis) : kept,
                       make_vector,
                       &s,
                       lanes,
                       stores_can_repeat(body)};
    Order outer = kept;
    outer.count -= 2;
    walk_box(s.group > 1 ? &(Walk){body, &p->box, outer, make_groups, &s} : &s.vectors);
    body->launch.pattern = "stencil";
    body->launch.description = formatted(body->kernel->arena, "lanes along %s, patches of %" PRId64,
                                         expr_string(body->kernel->arena, extent(c, lane_axis)),
                                         most_points(&p->box, kept));
    return true;
}
