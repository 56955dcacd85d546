// The loops along the lane axis: several whole vectors at a time, then masked single ones.
#include "schedule/cpu.h"

enum { LITTLE_WORK = 12 };

Range range_from(Val begin, Val length, Val end) {
    return (Range){begin, k_lesser(k_add(begin, length), end)};
}

static bool in_main_loop(const Cpu *cpu) {
    return !cpu->body.live && cpu->body.lanes == cpu->schedule.lanes * cpu->schedule.unroll;
}

void prefetch_load(Body *body, const RValue *load, int axis, int64_t steps, int cache_level) {
    const Region *region = body->region;
    const Expr *along = region_stride(region, load->index, body->lane_axis),
               *step = region_stride(region, load->index, axis);
    if (!along || !(expr_is(along, 1) || expr_is(along, -1)) || !step) return;
    if (load->pass) return; // Its address waits for a reduction.
    Val at = body_index(body,
                        expr_add(region->pool, load->index, expr_scale(region->pool, step, steps)));
    for (int lane = 0; lane < body->lanes; lane += LINE_BYTES / dtype_size(load->dtype))
        k_prefetch(body_buffer(body, load->source), k_offset(at, lane * along->lo), cache_level);
}

void prefetch_ahead(Cpu *cpu, int axis, int64_t steps) {
    Body *body = &cpu->body;
    const Region *region = body->region;
    bool only_reads = cpu->passes.count == 1 && !cpu->passes.items[0].stores.count;
    if (!cpu->schedule.large || !in_main_loop(cpu) ||
        (only_reads && region_cost(region) <= LITTLE_WORK))
        return;
    EACH (load, region->values)
        if ((*load)->kind == R_LOAD && !(*load)->mask &&
            __builtin_popcount((*load)->axes) == region->axis_count)
            prefetch_load(body, *load, axis, steps, PREFETCH_LEVEL);
}

void step_pass(Cpu *cpu, const Pass *pass, State *states, void *context) {
    (void)context;
    Body *body = &cpu->body;
    pass_step(body, pass, states);
    body_store(body, pass->stores.count, pass->stores.items,
               cpu->schedule.streams && pass->number && in_main_loop(cpu));
}

typedef struct {
    Cpu *cpu;
    const Pass *pass;
    State *states;
    Step step;
    void *context;
} Sweep;

// Whether a partial vector can move to where it is whole, and do some positions again. Those may
// be another task's, so they must not lie in this task's scratch.
static bool can_overlap(const Cpu *cpu, const Pass *pass) {
    const CpuSchedule *s = &cpu->schedule;
    EACH (store, pass->stores)
        if (body_is_in_place(&cpu->body, *store) || (*store)->mask) return false;
    const Expr *extent = cpu->body.region->axes[s->lane_axis].atom->a;
    return s->unroll && !s->columns && !(s->staged && s->tile) &&
           assume_must_reach(cpu->body.context->assumptions, extent, s->lanes);
}

static void lane_loop(const Sweep *s, Range range, int lanes, bool partial) {
    Body *body = &s->cpu->body;
    int count = s->states ? s->pass->reductions.count : 0;
    bool overlaps = partial && can_overlap(s->cpu, s->pass);
    Val loop = k_loop(range.begin, range.end, lanes), first = loop, live = NULL;
    State *carried = states_carry(loop, count, s->states);
    Val numbers = k_lanes(body->kernel, KF_I32, lanes);
    if (overlaps) { // Only a tail feeds reductions, and it ends at least a vector into the axis.
        first = k_greater(k_lesser(loop, k_offset(range.end, -lanes)), k_whole(loop, 0));
        live = k_le(k_convert(k_sub(loop, first), KF_I32), numbers);
    } else if (partial) {
        live = k_lt(numbers,
                    k_convert(k_lesser(k_sub(range.end, loop), k_whole(loop, lanes)), KF_I32));
    }
    body_bind_lanes(body, first, lanes, live);
    body->in_range = overlaps;
    s->step(s->cpu, s->pass, s->states, s->context);
    states_end(loop, count, carried, s->states);
    body_bind_lanes(body, NULL, 1, NULL);
}

// The first position in the range at which the pass's first streamed store begins a line. A pass
// with reductions has none, so that the order of its sums never depends on an address.
static Val aligned_start(Cpu *cpu, const Pass *pass, Range range) {
    Body *body = &cpu->body;
    if (!cpu->schedule.aligns || !pass->number || pass->reductions.count) return NULL;
    EACH (store, pass->stores) {
        if (!body_can_stream(body, *store)) continue;
        const Array *array = body_buffer(body, (*store)->buffer);
        body_bind_lanes(body, range.begin, 1, NULL);
        Val address = k_address(array, body_index(body, (*store)->index));
        Val gap = k_and(k_op1(OP_NEG, address), k_whole(address, LINE_BYTES - 1));
        return k_lesser(
            k_add(range.begin, k_shr(gap, __builtin_ctz((unsigned)dtype_size(array->dtype)))),
            range.end);
    }
    return NULL;
}

void sweep(Cpu *cpu, const Pass *pass, Range range, int unroll, State *states, Step step,
           void *context) {
    Body *body = &cpu->body;
    ExprPool *pool = body->region->pool;
    Sweep s = {cpu, pass, states, step, context};
    int lanes = cpu->schedule.lanes, wide = lanes * unroll,
        count = states ? pass->reductions.count : 0;
    // Tiles, blocks and chunks are whole numbers of the widest step, so only the axis has a tail.
    const Expr *extent = body->region->axes[body->lane_axis].atom->a;
    Val start = unroll ? aligned_start(cpu, pass, range) : NULL;
    bool ragged = start || !expr_quotient(pool, extent, expr_const(pool, lanes));
    bool has_tail = ragged || !unroll || !expr_quotient(pool, extent, expr_const(pool, wide));

    for (int r = 0; r < count; r++)
        states[r] = state_start(body, pass->reductions.items[r], MAX(wide, lanes), false);
    Range tail = range;
    if (unroll) {
        Range main = {start ? start : range.begin, range.end};
        if (has_tail)
            main.end = tail.begin = k_sub(
                range.end, k_and(k_greater(k_sub(range.end, main.begin), k_whole(range.end, 0)),
                                 k_whole(range.end, wide - 1)));
        lane_loop(&s, main, wide, false);
    }
    for (int r = 0; r < count; r++)
        states[r] = state_fold(pass->reductions.items[r], states[r], lanes);
    if (!start) {
        if (has_tail) lane_loop(&s, tail, lanes, ragged);
        return;
    }
    // One copy of the code serves both ends.
    Val end = k_loop(k_whole(start, 0), k_whole(start, 2), 1), at_head = k_eq(end, k_whole(end, 0));
    lane_loop(
        &s,
        (Range){k_select(at_head, range.begin, tail.begin), k_select(at_head, start, range.end)},
        lanes, true);
    k_end(end);
}
