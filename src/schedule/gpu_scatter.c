// Scatters on a GPU, in one of three ways:
// - Turns. A thread goes over the ordered axes, and takes the points whose position it owns.
// - Winners, where many values take the place of what is there. Two phases find the last point for
//   each position, and in a third those store.
// - Atomics, for many integers, and for many floats where eager uses them too.
#include "schedule/order.h"

enum { FEW = 256, THREADS_EACH = 512 };

// Each thread gets a number below `count`. Returns it, in a branch for those that have one.
static Val begin_threads(Gpu *gpu, const Expr *count, Val *branch) {
    Body *body = &gpu->body;
    ExprPool *pool = body->region->pool;
    int threads = gpu->schedule.threads;
    Val block = begin_tasks(gpu, expr_ceil_div(pool, count, expr_const(pool, threads)));
    Val number = k_add(k_scale(block, threads), k_convert(gpu->thread, body->index_dtype));
    *branch = k_if(k_lt(number, body_index(body, count)));
    return number;
}

// Neighbours are neighbours in memory too.
static void bind_all(Body *body, const Chooser *c, Val number) {
    int across = across_axis(c);
    AxisSet all = kept_axes(c->region) | region_ordered(c->region);
    if (across != NO_AXIS) {
        body_bind(body, across, take_digit(body, &number, extent(c, across)));
        all &= ~(1U << across);
    }
    bind_flat(body, all, number);
}

// The number, row-major, of the point at hand among these axes.
static Val number_among(Body *body, AxisSet axes) {
    Val number = k_int(body->kernel, 0);
    for (int a = 0; a < body->region->axis_count; a++)
        if (axes >> a & 1)
            number = k_add(
                k_mul(number, k_convert(body_index(body, body->region->axes[a].atom->a), KF_I64)),
                k_convert(body->axes[a], KF_I64));
    return number;
}

static const char *take_turns(Gpu *gpu, const Chooser *c, Val *branch) {
    Body *body = &gpu->body;
    const Region *region = c->region;
    ExprPool *pool = region->pool;
    const Expr *kept = region_extent(region, kept_axes(region)),
               *turns = region_extent(region, region_ordered(region));
    int64_t room = (int64_t)THREADS_EACH * c->context->target->multiprocessors;
    int owners = 1, across = across_axis(c);
    while (2L * owners <= room && may_reach(c, turns, 8L * owners) &&
           may_reach(c, region->scatter.size, 2L * owners) &&
           !must_reach(c, kept, room / owners / 2 + 1))
        owners *= 2;
    Val number = begin_threads(gpu, expr_scale(pool, kept, owners), branch);
    if (across != NO_AXIS) body_bind(body, across, take_digit(body, &number, extent(c, across)));
    Val owner = k_named(take_digit(body, &number, expr_const(pool, owners)), "owner");
    bind_flat(body, kept_axes(region) & ~(across == NO_AXIS ? 0 : 1U << across), number);
    Val turn = k_named(k_loop(k_whole(owner, 0), body_index(body, turns), 1), "turn"), own = NULL;
    bind_flat(body, region_ordered(region), turn);
    if (owners > 1) {
        Val position = k_convert(body_value(body, region->scatter.position), body->index_dtype);
        own = k_if(k_eq(k_and(position, k_whole(owner, owners - 1)), owner));
    }
    store_all(body, false);
    if (own) k_end(own);
    k_end(turn);
    return formatted(pool->arena, "in order, among %d owner%s", owners, owners > 1 ? "s" : "");
}

// The table has an entry for each position, and each point of the kept axes that those vary with.
static const char *find_winners(Gpu *gpu, const Chooser *c, Val *branch) {
    Body *body = &gpu->body;
    const Region *region = c->region;
    const Scattering *scatter = &region->scatter;
    AxisSet ordered = region_ordered(region), rows = scatter->position->axes & ~ordered;
    const Array *winners =
        body_workspace(body, SLOT_SHARED, place_dtype(c, region_extent(region, ordered)),
                       expr_mul(region->pool, region_extent(region, rows), scatter->size));
    Val phase = k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase");
    Val number = begin_threads(gpu, region_extent(region, ~(AxisSet)0), branch);
    Val stores = k_if(k_eq(phase, k_whole(phase, 2)));
    for (int side = 0; side < 2; side++) {
        Val needed =
            side ? k_if(k_lt(number, body_index(body, region_extent(region, rows | ordered))))
                 : NULL;
        if (side)
            bind_flat(body, rows | ordered, number);
        else
            bind_all(body, c, number);
        Val turn = k_convert(number_among(body, ordered), winners->dtype);
        Val entry = k_add(
            k_mul(number_among(body, rows), k_convert(body_index(body, scatter->size), KF_I64)),
            body_value(body, scatter->position));
        if (!side) {
            body_value(body, scatter->term); // A point that loses still reports its fault.
            Val wins = k_if(k_eq(k_load(winners, entry, 1, NULL), turn));
            store_all(body, false);
            k_end(wins);
            k_else(stores);
            continue;
        }
        Val clears = k_if(k_eq(phase, k_whole(phase, 0)));
        k_store(winners, entry, k_whole(turn, 0), NULL);
        k_else(clears);
        k_atomic(OP_MAX, winners, entry, turn);
        k_end(clears);
        k_end(needed);
    }
    k_end(stores);
    body->launch.phases = 3;
    return "the last for each position";
}

static const char *join_atomically(Gpu *gpu, const Chooser *c, Val *branch) {
    Body *body = &gpu->body;
    const Store *store = c->region->stores.items;
    bind_all(body, c, begin_threads(gpu, region_extent(c->region, ~(AxisSet)0), branch));
    Val term = body_value(body, c->region->scatter.term),
        valid = k_if(body_value(body, store->mask));
    k_atomic(c->region->scatter.op, body_buffer(body, store->buffer),
             body_index(body, store->index), term);
    k_end(valid);
    return "atomic";
}

// A target without f64 has no 64-bit atomics either.
static bool has_atomics(const Target *target, kf_dtype dtype) {
    return dtype_size(dtype) == 4 || (dtype_size(dtype) == 8 && !target->lacks_f64);
}

static bool may_be_atomic(const Scattering *scatter, const Target *target) {
    kf_dtype dtype = scatter->term->dtype;
    if (!scatter->join || !has_atomics(target, dtype)) return false;
    return is_float(dtype) ? scatter->op == OP_ADD && scatter->join == JOIN_ANY_ORDER
                           : scatter->op != OP_MUL;
}

const char *scatter_on_gpu(Gpu *gpu, const Chooser *c) {
    const Scattering *scatter = &c->region->scatter;
    const Expr *turns = region_extent(c->region, region_ordered(c->region));
    bool many = may_reach(c, turns, FEW + 1);
    Val branch;
    const char *description =
        (many && !scatter->join && has_atomics(c->context->target, place_dtype(c, turns))
             ? find_winners
         : many && may_be_atomic(scatter, c->context->target) ? join_atomically
                                                              : take_turns)(gpu, c, &branch);
    k_end(branch);
    end_tasks(gpu);
    return description;
}
