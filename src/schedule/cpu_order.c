// What the CPU's scans, sorts and scatters share, and the scatter itself. Threads divide the kept
// axes, so the points that meet at an element are one thread's, and come in order.
#include "schedule/cpu.h"
#include "schedule/order.h"

enum { WIDEST_TILE = 2048, SORT_COST = 100 };

void open_tasks(Walker *w) {
    Body *body = &w->body;
    ExprPool *pool = body->region->pool;
    AxisSet outer = kept_axes(body->region) & ~(w->across == NO_AXIS ? 0 : 1U << w->across);
    const Expr *width = w->across == NO_AXIS ? expr_const(pool, 1) : extent(&w->chooser, w->across);
    const Expr *tiles = expr_sealed(pool, expr_ceil_div(pool, width, expr_const(pool, w->tile)));
    body->launch.tasks =
        expr_scale(pool, expr_mul(pool, region_extent(body->region, outer), tiles), w->chunks);
    Val first = body_scalar(body, SLOT_BEGIN, 0, KF_I64);
    Val rest = w->task = k_loop(first, body_scalar(body, SLOT_END, 0, KF_I64), 1);
    w->chunk = take_digit(body, &rest, expr_const(pool, w->chunks));
    w->begin = k_scale(take_digit(body, &rest, tiles), w->tile);
    w->end = k_lesser(k_offset(w->begin, w->tile), body_index(body, width));
    bind_flat(body, outer, rest);
}

void walk_lanes(Walker *w, Val begin, Val end, int lanes, int count, State *states,
                void (*step)(Walker *w, State *states, void *context), void *context) {
    Body *body = &w->body;
    ExprPool *pool = body->region->pool;
    bool even = lanes == 1 ||
                expr_quotient(pool, extent(&w->chooser, body->lane_axis), expr_const(pool, lanes));
    Val tail = even ? end : k_sub(end, k_and(k_sub(end, begin), k_whole(end, lanes - 1)));
    for (int masked = 0; masked < 2 - even; masked++) {
        Val at = k_loop(masked ? tail : begin, masked ? end : tail, lanes);
        State *carried = states_carry(at, count, states);
        Val live =
            masked ? k_lt(k_lanes(body->kernel, KF_I32, lanes), k_convert(k_sub(end, at), KF_I32))
                   : NULL;
        body_bind_lanes(body, at, lanes, live);
        step(w, states, context);
        states_end(at, count, carried, states);
    }
    body_bind_lanes(body, NULL, 1, NULL);
}

static void step_scatter(Walker *w, State *states, void *context) {
    (void)states, (void)context;
    store_all(&w->body, false);
}

static const char *scatter_on_cpu(Walker *w) {
    Body *body = &w->body;
    const Region *region = body->region;
    const RValue *position = region->scatter.position;
    Val loops[MAX_AXES], zero = k_int(body->kernel, 0);
    int open = 0, lanes = 1;
    open_tasks(w);
    for (int a = 0; a < region->axis_count; a++)
        if (region->axes[a].ordered)
            body_bind(body, a,
                      loops[open++] = k_loop(zero, body_index(body, extent(&w->chooser, a)), 1));
    if (w->across == NO_AXIS) {
        store_all(body, false);
    } else {
        if (!position || !(position->axes >> w->across & 1))
            lanes = body->kernel->target->vector_bytes / 4;
        body_hoist(body, region->scatter.term, 1U << w->across);
        walk_lanes(w, w->begin, w->end, lanes, 0, NULL, step_scatter, NULL);
    }
    while (open) k_end(loops[--open]);
    return lanes > 1 ? formatted(body->kernel->arena, "in order, %d lanes", lanes) : "in order";
}

// Wide tiles read memory best, but each thread should have one.
static void choose_tile(Walker *w) {
    const Chooser *c = &w->chooser;
    Assumptions *assumptions = c->context->assumptions;
    int64_t width = size_hint(assumptions, extent(c, w->across));
    int64_t others = size_hint(assumptions, region_extent(c->region, kept_axes(c->region))) / width;
    int64_t count =
        MAX((width + WIDEST_TILE - 1) / WIDEST_TILE, (c->context->threads + others - 1) / others);
    w->tile = ((width + count - 1) / count + MAX_LANES - 1) / MAX_LANES * MAX_LANES;
}

Launch schedule_order_for_cpu(Region *region, const ScheduleContext *context) {
    Walker w = {.chooser = {region, context}, .tile = 1, .chunks = 1};
    order_axes(&w.chooser, 1.5);
    w.values = ordered_values(region);
    w.across = across_axis(&w.chooser);
    if (w.across != NO_AXIS) choose_tile(&w);
    bool sorts = region->order == ORDER_SORT;
    int along = only_axis(sorts ? region_inner(region) : region_ordered(region));
    Body *body = &w.body;
    body_start(body, region, context, w.across != NO_AXIS ? w.across : along);
    body->launch.phases = 1;
    body->launch.description = sorts                         ? sort_on_cpu(&w)
                               : region->order == ORDER_SCAN ? scan_on_cpu(&w)
                                                             : scatter_on_cpu(&w);
    k_end(w.task);
    if (w.large) k_fence(body->kernel);
    kernel_drop_dead(body->kernel);
    kernel_verify(body->kernel);
    Launch launch = body->launch;
    launch.kernel = body->kernel;
    launch.pattern = order_name(region->order);
    launch.work = expr_scale(region->pool,
                             region_extent(region, sorts ? ~region_ordered(region) : ~(AxisSet)0),
                             region_cost(region) + (sorts ? SORT_COST : 8));
    return launch;
}
