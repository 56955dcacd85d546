// What the patterns for contractions share: the choice among them, cuts and tasks.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

#include <math.h>

enum { LEAST_POINTS = 2048, PLENTY_OF_TASKS = 32, FEW_TAPS = 16 };

int first_sharing(const Products *p, int product, int side) {
    const SumOfProducts *products = p->contraction.products.items;
    int first = 0;
    while (products[first].operands[side] != products[product].operands[side]) first++;
    return first;
}

kf_dtype widest_dtype(const Products *p) {
    EACH (product, p->contraction.products)
        if (dtype_size(product->sum->dtype) == 8) return KF_F64;
    return KF_F32;
}

// ---- Cuts ----

static int64_t length_of(const Products *p, int axis) {
    return MAX(hint(&p->chooser, extent(&p->chooser, axis)), 1);
}

// A size that is not known may be a few times its hint.
static int64_t cut_axis(Products *p, int axis, int64_t points, int grain) {
    const Expr *size = extent(&p->chooser, axis);
    int64_t length = length_of(p, axis), longest = MIN(size->hi, 4 * length);
    if (points < grain) grain = 1;
    p->cuts[axis] = (Cut){round_up(MIN(points, longest), grain), grain};
    return MAX(points / (size->lo == size->hi ? length : 2 * length), 1);
}

void cut_to_fit(Products *p, Order order, int64_t points, int grain) {
    for (int i = order.count - 1; i >= 0; i--, grain = 1)
        points = cut_axis(p, order.axes[i], points, grain);
}

void cut_depth(Products *p, int64_t points, int grain) {
    for (AxisSet left = order_set(p->depth); left;) {
        int shortest = __builtin_ctz(left);
        for (int i = 0; i < p->depth.count; i++) {
            int axis = p->depth.axes[i];
            if (left >> axis & 1 && length_of(p, axis) <= length_of(p, shortest)) shortest = axis;
        }
        // A few taps are unrolled only if they are whole.
        if (left >> innermost(p->depth) & 1 && length_of(p, innermost(p->depth)) <= FEW_TAPS)
            shortest = innermost(p->depth);
        points = cut_axis(p, shortest, points, shortest == innermost(p->depth) ? grain : 1);
        left &= ~(1U << shortest);
    }
}

void span_depth(Products *p) {
    const Chooser *c = &p->chooser;
    for (int i = 0; i < p->depth.count; i++) {
        const Expr *size = extent(c, p->depth.axes[i]);
        int64_t most = 1;
        while (size->lo < size->hi && at_least(c, size, most + 1)) most = 2 * most + 1;
        p->box.along[p->depth.axes[i]] =
            (Span){k_int(p->body.kernel, 0), body_index(&p->body, size), MAX(most, size->lo)};
    }
}

// ---- Tasks ----

// The outermost axis that can be cut finer, on the side where a task is longest.
static int axis_to_share(const Products *p, Order kept, const int64_t *parts) {
    int best[2] = {NO_AXIS, NO_AXIS};
    int64_t points[2] = {1, 1};
    for (int i = kept.count - 1; i >= 0; i--) {
        int axis = kept.axes[i], side = axis == p->column_axis;
        Cut cut = p->cuts[axis];
        if (cut.most <= 1) continue;
        points[side] *= MIN(ceil_div(length_of(p, axis), parts[axis]), cut.most);
        if (length_of(p, axis) > parts[axis] * cut.grain) best[side] = axis;
    }
    return best[best[0] == NO_AXIS || (best[1] != NO_AXIS && points[1] >= points[0])];
}

// Small boxes spend their time on packing. One task adds up all the chunks of a box, which takes
// as long as 4 * chunks steps of the depth.
void split_depth(Products *p) {
    enum { LARGE_BOX = 192 * 192, LEAST_DEPTH = 512, PARTS_EACH = 4 };
    const Chooser *c = &p->chooser;
    const Contraction *contraction = &p->contraction;
    int threads = c->context->threads;
    double depth = points(c, contraction->depth), batch = points(c, contraction->batch);
    double boxes =
        batch * ceil(points(c, contraction->sides[0] | contraction->sides[1]) / LARGE_BOX);
    const Expr *parts = part_count(c->region, p->cuts, p->depth);
    for (int chunks = 2; chunks <= threads && boxes * p->chunks < threads; chunks++)
        if (threads % chunks == 0 && depth >= chunks * fmax(LEAST_DEPTH, 32.0 * chunks) &&
            (expr_quotient(c->region->pool, parts, expr_const(c->region->pool, chunks)) ||
             must_reach(c, parts, (int64_t)PARTS_EACH * chunks)))
            p->chunks = chunks;
}

// Where the number of an axis's parts is not known, it will be a multiple of the one found here.
static void share_tasks(Products *p, Order kept) {
    int64_t parts[MAX_AXES] = {0}, threads = p->chooser.context->threads / p->chunks;
    double likely = 1;
    for (int i = 0; i < kept.count; i++) {
        int axis = kept.axes[i];
        const Expr *size = extent(&p->chooser, axis);
        int64_t count = ceil_div(length_of(p, axis), MAX(p->cuts[axis].most, 1));
        parts[axis] = size->lo == size->hi ? count : 1;
        likely *= (double)count;
    }
    while (likely < (double)(PLENTY_OF_TASKS * threads)) {
        int64_t tasks = 1;
        for (int i = 0; i < kept.count; i++) tasks *= parts[kept.axes[i]];
        int axis = axis_to_share(p, kept, parts);
        if (axis == NO_AXIS || 20 * tasks >= 19 * round_up(tasks, threads)) return;
        p->cuts[axis].shares = (int)++parts[axis];
    }
}

void open_task(Products *p) {
    Body *body = &p->body;
    Region *region = p->chooser.region;
    Order kept = order_by(&p->chooser, main_store(p), ~p->contraction.depth);
    share_tasks(p, kept);
    body_start(body, region, p->chooser.context, 0);
    body->launch.tasks = expr_scale(region->pool, part_count(region, p->cuts, kept), p->chunks);
    Val begin = body_scalar(body, SLOT_BEGIN, 0, KF_I64);
    Val task = k_loop(begin, body_scalar(body, SLOT_END, 0, KF_I64), 1);
    Val box = k_div(task, k_whole(task, p->chunks));
    p->chunk = k_sub(task, k_scale(box, p->chunks));
    take_part(body, p->cuts, kept, p->chunks > 1 ? box : task, &p->box);
    p->task[0] = task;
    p->task[1] = k_if(box_has_points(body, &p->box, kept));
}

// ---- The choice ----

static int group_of(const Contraction *c, int axis) {
    AxisSet bit = 1U << axis;
    return c->batch & bit ? 0 : c->sides[0] & bit ? 1 : c->sides[1] & bit ? 2 : 3;
}

// Makes neighbours of the axes that play one part, so that more of them merge.
static void group_axes(Products *p) {
    Region *region = p->chooser.region;
    Axis grouped[MAX_AXES];
    int count = 0;
    order_axes(&p->chooser, 1.5);
    find_contraction(region, &p->contraction);
    for (int group = 0; group < 4; group++)
        for (int a = 0; a < region->axis_count; a++)
            if (group_of(&p->contraction, a) == group) grouped[count++] = region->axes[a];
    for (int a = 0; a < count; a++) region->axes[a] = grouped[a];
    region_analyse(region);
    for (int a = count - 2; a >= 0; a--) region_merge_axes(region, a);
    find_contraction(region, &p->contraction);
}

static bool is_worth_it(const Products *p) {
    const Contraction *c = &p->contraction;
    EACH (product, c->products)
        if (product->sum->dtype == KF_BOOL || is_narrow(product->sum->dtype)) return false;
    return (c->sides[0] || c->sides[1]) && points(&p->chooser, ~(AxisSet)0) >= LEAST_POINTS;
}

bool schedule_products(Region *region, const ScheduleContext *context, Launch *launch) {
    Products p = {{region, context}, .chunks = 1, .column_axis = NO_AXIS};
    Contraction *c = &p.contraction;
    if (!find_contraction(region, c) || !is_worth_it(&p)) return false;
    group_axes(&p);
    if (points(&p.chooser, c->sides[0]) > points(&p.chooser, c->sides[1])) swap_sides(c);
    if (!build_taps(&p) && !build_direct(&p) && !build_stencil(&p) && !build_dots(&p) &&
        !build_tiled(&p))
        return false;
    k_end(p.task[1]);
    k_end(p.task[0]);
    kernel_drop_dead(p.body.kernel);
    *launch = p.body.launch;
    launch->kernel = kernel_split_vectors(p.body.kernel, register_lanes(context->target));
    kernel_verify(launch->kernel);
    const Expr *work =
        expr_scale(region->pool, region_extent(region, ~(AxisSet)0), c->products.count);
    for (int side = 0; side < 2; side++) // Reading an operand costs more than a multiply-add.
        work = expr_add(region->pool, work,
                        expr_scale(region->pool, region_extent(region, ~c->sides[side]), 4));
    launch->work = work;
    launch->phases = p.chunks > 1 ? 2 : 1;
    return true;
}
