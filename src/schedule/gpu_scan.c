// Scans on a GPU. A team takes a row, a stretch on each trip. Those of its members that are in one
// subgroup form a group, which has a part of the stretch in several pieces, and scans them by
// exchanges. Groups meet in shared memory. Neighbouring threads are in one team, unless rows lie
// side by side in memory: then they have neighbouring rows.
#include "schedule/order.h"

enum { MOST_ELEMENTS = 16, MOST_CHUNKS = 512, BLOCKS_EACH = 4 };

typedef struct {
    Gpu *gpu;
    OrderedValues scans;
    int axis, lanes, pieces;
    int apart, team, group, chunks; // members are `apart` threads from each other
    Val unit, member, in_group, alive;
    Body *bodies; // by piece: each has its own position and values
} Scanner;

static int stretch(const Scanner *s) { return s->team * s->pieces * s->lanes; }

static void choose(Scanner *s, const Chooser *c) {
    const Region *region = c->region;
    const Target *target = c->context->target;
    ExprPool *pool = region->pool;
    const Expr *length = extent(c, s->axis), *rows = region_extent(region, kept_axes(region));
    int threads = s->gpu->schedule.threads, across = across_axis(c), narrowest = 4;
    int most = MAX(MIN(MOST_ELEMENTS, 1000 / (region_cost(region) + 10 * s->scans.count)), 1);
    EACH (t, c->traffic)
        if (!t->load) narrowest = MIN(narrowest, dtype_size(t->buffer->dtype));
    s->lanes = across == NO_AXIS && most >= 4 ? MIN(target->vector_bytes / narrowest, 8) : 1;
    if (!assume_multiple(c->context->assumptions, length, s->lanes)) s->lanes = 1;
    s->apart = across == NO_AXIS ? 1 : cover(c, extent(c, across), MIN(32, threads));
    const Expr *vectors = expr_ceil_div(pool, length, expr_const(pool, s->lanes));
    s->team = cover(c, vectors, MAX(target->subgroup / s->apart, 1));
    s->pieces = 1;
    while (2 * s->pieces * s->lanes <= most && s->pieces < 8 &&
           may_reach(c, length, stretch(s) + 1))
        s->pieces *= 2;
    while (2 * s->team * s->apart <= threads && may_reach(c, length, stretch(s) + 1)) s->team *= 2;
    s->group = MIN(MAX(target->subgroup / s->apart, 1), s->team);
    s->chunks = 1;
    if (scans_are_chained(region, s->scans)) return;
    int64_t enough = (int64_t)BLOCKS_EACH * target->multiprocessors * threads / s->team;
    while (s->chunks < MOST_CHUNKS && must_reach(c, length, MAX(4L * s->chunks, 8) * stretch(s)) &&
           !may_reach(c, rows, MAX(enough / s->chunks, 1)))
        s->chunks *= 2;
}

// Goes on with a piece's position and values.
static Body *enter(Scanner *s, int piece) {
    Body *body = &s->gpu->body;
    body->built = s->bodies[piece].built;
    body->guard = s->bodies[piece].guard;
    body->axes[s->axis] = s->bodies[piece].axes[s->axis];
    return body;
}

static void place_pieces(Scanner *s, Val first) {
    Body *body = &s->gpu->body;
    kf_dtype dtype = body->index_dtype;
    Val length = body_index(body, body->region->axes[s->axis].atom->a);
    Val own = k_add(k_scale(k_sub(s->member, s->in_group), s->pieces), s->in_group);
    for (int p = 0; p < s->pieces; p++) {
        Val at =
            k_add(first, k_convert(k_scale(k_offset(own, (int64_t)p * s->group), s->lanes), dtype));
        body->built = NEW_ARRAY(body->kernel->arena, Built, body->region->values.count);
        body_bind_lanes(body, at, s->lanes, NULL);
        body->guard = k_and(s->alive, k_lt(at, length));
        s->bodies[p] = *body;
    }
}

// From the member of this group that is `by` further on.
static Val from_member(const Scanner *s, Val value, Val by) {
    Val lane = k_add(s->gpu->thread, k_scale(by, s->apart));
    return k_exchange(EXCHANGE_FROM, value,
                      k_and(lane, k_whole(lane, value->kernel->target->subgroup - 1)));
}

// Returns what the earlier members of the group have, and leaves the whole group's in `total`.
static Val scan_group(const Scanner *s, const RValue *scan, Val *total) {
    Val nothing = scan_identity((*total)->kernel, scan, scan->dtype), x = *total;
    if (s->group == 1) return nothing;
    Val round = k_unrolled(x->kernel, __builtin_ctz((unsigned)s->group)), own = k_carry(round, x);
    Val distance = k_op2(OP_SHL, k_whole(round, 1), round);
    Val joined = scan_join(scan, from_member(s, own, k_op1(OP_NEG, distance)), own);
    k_yield(own, k_select(k_lt(s->in_group, distance), own, joined));
    k_end(round);
    x = k_result(own);
    *total = from_member(s, x, k_sub(k_whole(round, s->group - 1), s->in_group));
    return k_select(k_eq(s->in_group, k_whole(round, 0)), nothing,
                    from_member(s, x, k_whole(round, -1)));
}

// The same for the groups of a team.
static Val scan_team(const Scanner *s, const RValue *scan, Val *total) {
    Kernel *kernel = (*total)->kernel;
    Val nothing = scan_identity(kernel, scan, scan->dtype);
    int groups = s->team / s->group, units = s->gpu->schedule.threads / s->team;
    if (groups == 1) return nothing;
    const Array *slots = k_named_array(
        k_array(kernel, SPACE_SHARED, scan->dtype, (int64_t)groups * units, NULL), "slots");
    Val own = k_shr(s->member, __builtin_ctz((unsigned)s->group)), zero = k_whole(own, 0);
    k_store(slots, k_add(k_scale(own, units), s->unit), *total, k_eq(s->in_group, zero));
    k_barrier(kernel, BARRIER_BLOCK);
    Val slot = k_loop(zero, k_whole(own, groups), 1), all = k_carry(slot, nothing),
        before = k_carry(slot, nothing);
    k_yield(before, k_select(k_eq(slot, own), all, before));
    k_yield(all,
            scan_join(scan, all, k_load(slots, k_add(k_scale(slot, units), s->unit), 1, NULL)));
    k_end(slot);
    k_barrier(kernel, BARRIER_BLOCK);
    *total = k_result(all);
    return k_result(before);
}

// Positions past the row's end come last, so they spoil nothing.
static Val scan_stretch(Scanner *s, const RValue *scan, Val carried) {
    Kernel *kernel = carried->kernel;
    Val x[MOST_ELEMENTS], before[MOST_ELEMENTS], total = NULL;
    for (int p = 0; p < s->pieces; p++)
        x[p] = k_splat(body_value(enter(s, p), scan->args[0]), s->lanes);
    for (int p = 0; p < s->pieces; p++) {
        Val own = k_extract(x[p], k_int(kernel, 0));
        for (int lane = 1; lane < s->lanes; lane++) {
            own = scan_join(scan, own, k_extract(x[p], k_int(kernel, lane)));
            x[p] = k_insert(x[p], k_int(kernel, lane), own);
        }
        before[p] = scan_group(s, scan, &own);
        if (total) before[p] = s->group == 1 ? total : scan_join(scan, total, before[p]);
        total = total ? scan_join(scan, total, own) : own;
    }
    ENSURE(total);
    Val earlier = scan_join(scan, k_convert(carried, scan->dtype), scan_team(s, scan, &total));
    for (int p = 0; p < s->pieces; p++)
        body_define(enter(s, p), scan, scan_join(scan, scan_join(scan, earlier, before[p]), x[p]));
    return scan_join(scan, carried, k_convert(total, carried->type.dtype));
}

static Val bind_row(Scanner *s, const Chooser *c) {
    Gpu *gpu = s->gpu;
    Body *body = &gpu->body;
    ExprPool *pool = body->region->pool;
    const Expr *rows = region_extent(body->region, kept_axes(c->region));
    int units = gpu->schedule.threads / s->team;
    Val block = begin_tasks(
        gpu, expr_scale(pool, expr_ceil_div(pool, rows, expr_const(pool, units)), s->chunks));
    gpu->chunk = take_digit(body, &block, expr_const(pool, s->chunks));
    Val rest = gpu->thread, near = take_digit(body, &rest, expr_const(pool, s->apart));
    s->member = k_named(take_digit(body, &rest, expr_const(pool, s->team)), "member");
    s->in_group = k_and(s->member, k_whole(rest, s->group - 1));
    s->unit = k_add(k_scale(rest, s->apart), near);
    Val row = k_add(k_scale(block, units), k_convert(s->unit, body->index_dtype));
    s->alive = k_named(k_lt(row, body_index(body, rows)), "alive");
    bind_flat(body, kept_axes(c->region), row);
    return row;
}

// With chunks, a first phase only leaves their totals, from which the second one starts.
const char *scan_on_gpu(Gpu *gpu, const Chooser *c) {
    Body *body = &gpu->body;
    Kernel *kernel = body->kernel;
    ExprPool *pool = c->region->pool;
    Scanner s = {gpu, ordered_values(c->region), only_axis(region_ordered(c->region))};
    body->lane_axis = s.axis;
    choose(&s, c);
    s.bodies = NEW_ARRAY(pool->arena, Body, s.pieces);
    int count = s.scans.count;
    Val row = k_scale(bind_row(&s, c), s.chunks), zero = k_whole(row, 0);
    State *totals = NEW_ARRAY(pool->arena, State, count);
    const Array **partials = NEW_ARRAY(pool->arena, const Array *, count);
    for (int i = 0; i < count; i++) {
        const RValue *scan = s.scans.items[i];
        bool wide = scan->dtype == KF_F32 && scan->op == OP_ADD && !kernel->target->lacks_f64;
        totals[i].parts[0] = scan_identity(kernel, scan, wide ? KF_F64 : scan->dtype);
        if (s.chunks > 1)
            partials[i] = body_workspace(
                body, SLOT_SHARED, totals[i].parts[0]->type.dtype,
                expr_scale(pool, region_extent(c->region, kept_axes(c->region)), s.chunks));
    }
    Val final = k_const(kernel, KF_BOOL, true);
    if (s.chunks > 1) {
        body->launch.phases = 2;
        final = k_convert(k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase"), KF_BOOL);
        Val chunk = k_loop(zero, k_select(final, gpu->chunk, zero), 1);
        State *carried = states_carry(chunk, count, totals);
        for (int i = 0; i < count; i++)
            totals[i].parts[0] = scan_join(s.scans.items[i], totals[i].parts[0],
                                           k_load(partials[i], k_add(row, chunk), 1, s.alive));
        states_end(chunk, count, carried, totals);
    }
    const Expr *trips =
        expr_ceil_div(pool, extent(c, s.axis), expr_const(pool, (int64_t)stretch(&s) * s.chunks));
    Val each = k_scale(body_size(body, SLOT_SIZE, trips), stretch(&s)),
        begin = k_mul(gpu->chunk, each);
    Val first = k_named(k_loop(begin, k_add(begin, each), stretch(&s)), "first");
    State *carried = states_carry(first, count, totals);
    place_pieces(&s, first);
    for (int i = 0; i < count; i++)
        totals[i].parts[0] = scan_stretch(&s, s.scans.items[i], totals[i].parts[0]);
    for (int p = 0; p < s.pieces; p++) {
        Val branch = k_if(k_and(enter(&s, p)->guard, final));
        body->guard = NULL;
        store_all(body, false);
        k_end(branch);
    }
    states_end(first, count, carried, totals);
    for (int i = 0; i < count && s.chunks > 1; i++)
        k_store(partials[i], k_add(row, gpu->chunk), totals[i].parts[0],
                k_and(k_and(s.alive, k_not(final)), k_eq(s.member, k_whole(s.member, 0))));
    end_tasks(gpu);
    return formatted(pool->arena, "teams of %d x %d x %d lanes%s", s.team, s.pieces, s.lanes,
                     s.chunks > 1 ? formatted(pool->arena, ", split in %d", s.chunks) : "");
}
