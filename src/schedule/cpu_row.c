// Maps and rows: the lanes run along a row, and accumulators stay in registers.
#include "schedule/cpu.h"

enum {
    KEEP_COST = 7, // a value that costs less is computed again
    AHEAD_ELEMENTS = 512,
};

// ---- What is kept between passes ----

static int own_cost(const Body *body, const RValue *value) {
    return body->kept[value->id].array ? 1 : value_cost(body->region, value, body->lane_axis);
}

static void prepare(Cpu *cpu) {
    if (!cpu->schedule.keeps) return;
    Body *body = &cpu->body;
    const Region *region = body->region;
    // The lane axis is innermost, as it is in the loops.
    const Expr *index = region->axes[body->lane_axis].atom->self,
               *count = region->axes[body->lane_axis].atom->a;
    for (int a = region->axis_count - 1; a >= 0; a--) {
        if (!region->axes[a].reduced || a == body->lane_axis) continue;
        index = expr_add(region->pool, index,
                         expr_mul(region->pool, count, region->axes[a].atom->self));
        count = expr_mul(region->pool, count, region->axes[a].atom->a);
    }
    find_keeps(body, cpu->passes, own_cost, KEEP_COST);
    EACH (pass, cpu->passes)
        EACH (keep, pass->keeps)
            keep->place = (Kept){body_workspace(body, SLOT_SCRATCH, keep->value->dtype, count),
                                 index, k_int(body->kernel, 0)};
}

// ---- Passes ----

// A first pass looks ahead along its row. The second, whose own row is in cache, fetches the next
// one, so that memory stays busy while it computes.
static void step(Cpu *cpu, const Pass *pass, State *states, void *context) {
    const Region *region = cpu->body.region;
    int row_axis = region->axis_count - __builtin_popcount(region_reduced(region)) - 1;
    if (pass->number == 1 || !cpu->schedule.keeps || row_axis == NO_AXIS)
        prefetch_ahead(cpu, cpu->body.lane_axis, AHEAD_ELEMENTS);
    else if (pass->number == 2)
        prefetch_ahead(cpu, row_axis, 1);
    step_pass(cpu, pass, states, context);
}

typedef struct {
    State *states;
    const Array *(*partials)[STATE_PARTS]; // by task, where the row is split
} Totals;

static void *make_totals(Cpu *cpu, const Pass *pass) {
    Body *body = &cpu->body;
    Totals *totals = NEW(body->kernel->arena, Totals);
    totals->states = NEW_ARRAY(body->kernel->arena, State, pass->reductions.count);
    totals->partials =
        arena_alloc(body->kernel->arena, (size_t)pass->reductions.count, sizeof *totals->partials);
    for (int r = 0; r < pass->reductions.count && cpu->chunk; r++) {
        State state = state_start(body, pass->reductions.items[r], 1, true);
        for (int i = 0; i < STATE_PARTS && state.parts[i]; i++)
            totals->partials[r][i] =
                body_workspace(body, SLOT_SHARED, state.parts[i]->type.dtype, body->launch.tasks);
    }
    return totals;
}

static bool needs_blocks(const Cpu *cpu, const Pass *pass, int64_t block) {
    bool sums = false;
    EACH (reduce, pass->reductions) sums |= (*reduce)->op == OP_ADD && is_float((*reduce)->dtype);
    return sums && cpu->body.region->axes[cpu->body.lane_axis].atom->a->hi > block;
}

// Loops over the reduced axes from `axis` on, and joins what it finds to `totals`. Without `nested`
// there is one sweep, whose states are the totals.
static void reduce_from(Cpu *cpu, const Pass *pass, int axis, State *totals, bool nested) {
    Body *body = &cpu->body;
    const CpuSchedule *s = &cpu->schedule;
    const Region *region = body->region;
    int count = pass->reductions.count;
    while (axis < region->axis_count && (!region->axes[axis].reduced || axis == s->lane_axis))
        axis++;
    if (axis < region->axis_count) {
        Val position = k_loop(cpu->ranges[axis].begin, cpu->ranges[axis].end, 1);
        State *carried = states_carry(position, count, totals);
        body_bind(body, axis, position);
        reduce_from(cpu, pass, axis + 1, totals, true);
        states_end(position, count, carried, totals);
        return;
    }
    hoist_pass(&cpu->body, pass, 1U << s->lane_axis);
    Range range = cpu->ranges[s->lane_axis];
    int64_t block = (int64_t)BLOCK_STEPS * s->lanes * MAX(s->unroll, 1);
    Val first = needs_blocks(cpu, pass, block) ? k_loop(range.begin, range.end, block) : NULL;
    State *carried = first ? states_carry(first, count, totals) : NULL;
    State *states = NEW_ARRAY(body->kernel->arena, State, count);
    sweep(cpu, pass, first ? range_from(first, k_whole(first, block), range.end) : range, s->unroll,
          states, step, NULL);
    for (int r = 0; r < count; r++)
        totals[r] = nested || first ? state_join(pass->reductions.items[r], totals[r], states[r])
                                    : states[r];
    if (first) states_end(first, count, carried, totals);
}

static void accumulate(Cpu *cpu, const Pass *pass, void *context) {
    Body *body = &cpu->body;
    Totals *totals = context;
    if (body->lane_axis == NO_AXIS) {
        step_pass(cpu, pass, NULL, NULL);
        return;
    }
    hoist_pass(&cpu->body, pass, region_reduced(body->region) | 1U << body->lane_axis);
    for (int r = 0; r < pass->reductions.count; r++)
        totals->states[r] =
            state_start(body, pass->reductions.items[r], cpu->schedule.lanes, has_wide_totals(cpu));
    reduce_from(cpu, pass, 0, totals->states, false);
    EACH (keep, pass->keeps) body->kept[keep->value->id] = keep->place;
    for (int r = 0; r < pass->reductions.count; r++) {
        State *state = &totals->states[r];
        *state = state_fold(pass->reductions.items[r], *state, 1);
        for (int i = 0; i < STATE_PARTS && totals->partials[r][i]; i++)
            k_store(totals->partials[r][i], cpu->task,
                    k_convert(state->parts[i], totals->partials[r][i]->dtype), NULL);
    }
}

static void join_chunks(Cpu *cpu, const Pass *pass, Totals *totals) {
    int count = pass->reductions.count;
    State *states = totals->states;
    for (int r = 0; r < count; r++)
        states[r] = state_start(&cpu->body, pass->reductions.items[r], 1, true);
    Val first = k_sub(cpu->task, cpu->chunk),
        task = k_loop(first, k_offset(first, cpu->schedule.chunks), 1);
    State *carried = states_carry(task, count, states);
    for (int r = 0; r < count; r++) {
        State part = {0};
        for (int i = 0; i < STATE_PARTS && totals->partials[r][i]; i++)
            part.parts[i] = k_convert(k_load(totals->partials[r][i], task, 1, NULL),
                                      states[r].parts[i]->type.dtype);
        states[r] = state_join(pass->reductions.items[r], states[r], part);
    }
    states_end(task, count, carried, states);
}

static void collect(Cpu *cpu, const Pass *pass, void *context) {
    Totals *totals = context;
    if (cpu->chunk) join_chunks(cpu, pass, totals);
    for (int r = 0; r < pass->reductions.count; r++)
        body_define(&cpu->body, pass->reductions.items[r],
                    state_result(&cpu->body, pass->reductions.items[r], totals->states[r]));
}

static void store_results(Cpu *cpu) { step_pass(cpu, &cpu->results, NULL, NULL); }

const Pattern row_pattern = {prepare, make_totals, accumulate, collect, store_results};
