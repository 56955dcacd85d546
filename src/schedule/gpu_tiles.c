// A map whose loads run along another axis than its stores, and turn the corner in shared memory.
//
// A tile's rows are one word longer than its side. Thirty-two threads always span 32 elements along
// the lanes, and as many rows as a vector has lanes, so that neither way through meets a bank
// twice.
#include "schedule/gpu.h"

enum { BANKS = 32, MOST_LANES = 8 };

typedef struct {
    Gpu *gpu;
    Val origins[MAX_AXES];
} Tiles;

typedef struct {
    Val loop, along, across, inside;
} Spot;

bool is_tiled(const Region *region, const GpuSchedule *s, const RValue *value) {
    return wants_staging(region, value, s->tile_axis, s->lane_axis);
}

static int lanes_along(const Body *body, int buffer, const Expr *index, int axis) {
    const Buffer *facts = &body->context->buffers[buffer];
    Assumptions *assumptions = body->context->assumptions;
    int lanes = MIN(body->kernel->target->vector_bytes / dtype_size(facts->dtype), MOST_LANES);
    bool vectors = !facts->misaligned &&
                   assume_multiple(assumptions, body->region->axes[axis].atom->a, lanes) &&
                   fills_groups(body->region, assumptions, index, axis, body->lead, lanes);
    return vectors ? lanes : 1;
}

// Opens a loop over this thread's vectors in the tile, and binds both axes.
static Spot each_spot(const Tiles *t, int along, int across, int lanes) {
    Body *body = &t->gpu->body;
    const GpuSchedule *s = &t->gpu->schedule;
    ExprPool *pool = body->region->pool;
    Spot spot = {
        k_named(k_unrolled(body->kernel, s->tile * s->tile / lanes / s->threads), "piece")};
    Val number = k_add(t->gpu->thread, k_scale(spot.loop, s->threads));
    Val near = take_digit(body, &number, expr_const(pool, BANKS / lanes));
    spot.across = take_digit(body, &number, expr_const(pool, s->tile));
    spot.along = k_add(k_scale(near, lanes), k_scale(number, BANKS));
    for (int side = 0; side < 2; side++) {
        int axis = side ? along : across;
        const Expr *extent = body->region->axes[axis].atom->a;
        Val position =
            k_add(t->origins[axis], k_convert(side ? spot.along : spot.across, body->index_dtype));
        body_bind(body, axis, position);
        if (!expr_quotient(pool, extent, expr_const(pool, s->tile)))
            spot.inside = k_both(spot.inside, k_lt(position, body_index(body, extent)));
    }
    body->lane_axis = along;
    body->lanes = lanes;
    return spot;
}

// Narrow elements take a whole word each.
static const Array *stage(const Tiles *t, const RValue *load) {
    Body *body = &t->gpu->body;
    const GpuSchedule *s = &t->gpu->schedule;
    int size = dtype_size(load->dtype);
    const Array *tile =
        k_named_array(k_array(body->kernel, SPACE_SHARED, size < 4 ? KF_U32 : load->dtype,
                              (int64_t)s->tile * (s->tile + 1), NULL),
                      "tile");
    Spot spot = each_spot(t, s->tile_axis, s->lane_axis,
                          lanes_along(body, load->source, load->index, s->tile_axis));
    body->guard = spot.inside;
    Val value = body_value(body, load);
    body->guard = NULL;
    if (is_narrow(load->dtype)) value = k_bitcast(value, integer_dtype(size, false));
    Val first = k_add(k_scale(spot.across, s->tile + 1), spot.along);
    k_store(tile, k_add(first, k_lanes(body->kernel, KF_I32, body->lanes)),
            k_convert(value, tile->dtype), NULL);
    k_end(spot.loop);
    return tile;
}

static Val unstaged(Body *body, const Array *tile, Val offsets, kf_dtype dtype) {
    Val value = k_load(tile, offsets, body->lanes, NULL);
    if (!is_narrow(dtype)) return k_convert(value, dtype);
    return k_bitcast(k_convert(value, integer_dtype(dtype_size(dtype), false)), dtype);
}

void build_tiles(Gpu *gpu, const Pass *pass) {
    Body *body = &gpu->body;
    const Region *region = body->region;
    const GpuSchedule *s = &gpu->schedule;
    ExprPool *pool = region->pool;
    AxisSet both = 1U << s->lane_axis | 1U << s->tile_axis;
    const int axes[] = {s->lane_axis, s->tile_axis};
    const Expr *counts[2], *tasks = region_extent(region, ~both);
    for (int i = 0; i < 2; i++) {
        counts[i] = expr_sealed(
            pool, expr_ceil_div(pool, region->axes[axes[i]].atom->a, expr_const(pool, s->tile)));
        tasks = expr_mul(pool, tasks, counts[i]);
    }
    Tiles t = {gpu};
    Val task = grid_loop(gpu, tasks), rest = task;
    for (int i = 0; i < 2; i++)
        t.origins[axes[i]] = k_scale(take_digit(body, &rest, counts[i]), s->tile);
    bind_flat(body, ~both, rest);
    hoist_pass(body, pass, both);
    const Array **tiles = NEW_ARRAY(pool->arena, const Array *, region->values.count);
    EACH (value, region->values)
        if (is_tiled(region, s, *value)) tiles[(*value)->id] = stage(&t, *value);
    k_barrier(body->kernel, BARRIER_BLOCK);

    const Store *lead = pass->stores.items[0];
    Spot spot = each_spot(&t, s->lane_axis, s->tile_axis,
                          lanes_along(body, lead->buffer, lead->index, s->lane_axis));
    Val along = k_add(spot.along, k_lanes(body->kernel, KF_I32, body->lanes));
    Val offsets = k_add(k_scale(along, s->tile + 1), spot.across);
    Val branch = spot.inside ? k_if(spot.inside) : NULL;
    EACH (value, region->values)
        if (tiles[(*value)->id])
            body_define(body, *value,
                        unstaged(body, tiles[(*value)->id], offsets, (*value)->dtype));
    body_store(body, pass->stores.count, pass->stores.items, false);
    if (branch) k_end(branch);
    k_end(spot.loop);
    k_barrier(body->kernel, BARRIER_BLOCK);
    k_end(task);
}
