// Columns: the lanes run across results. A few rows at a time are reduced in registers, and then
// joined to accumulators that lie in an array as wide as the tile.
#include "schedule/cpu.h"

typedef struct {
    const Array *(*arrays)[STATE_PARTS]; // for each reduction; a tile for each task where split
    int inner_axis;
    Range rows; // those in flight
    VEC(Keep) results;
} Totals;

static Kept tile_place(Cpu *cpu, const Array *array, Val task) {
    Val origin = cpu->ranges[cpu->body.lane_axis].begin;
    if (task) origin = k_sub(origin, k_scale(task, cpu->schedule.tile));
    return (Kept){array, cpu->body.region->axes[cpu->body.lane_axis].atom->self, origin};
}

static void prepare(Cpu *cpu) { (void)cpu; }

static void *make_totals(Cpu *cpu, const Pass *pass) {
    Body *body = &cpu->body;
    ExprPool *pool = body->region->pool;
    Totals *totals = NEW(pool->arena, Totals);
    totals->arrays =
        arena_alloc(pool->arena, (size_t)pass->reductions.count, sizeof *totals->arrays);
    const Expr *count =
        expr_scale(pool, cpu->chunk ? body->launch.tasks : expr_const(pool, 1), cpu->schedule.tile);
    for (int r = 0; r < pass->reductions.count; r++) {
        State state = state_start(body, pass->reductions.items[r], 1, has_wide_totals(cpu));
        for (int i = 0; i < STATE_PARTS && state.parts[i]; i++)
            totals->arrays[r][i] = body_workspace(body, cpu->chunk ? SLOT_SHARED : SLOT_SCRATCH,
                                                  state.parts[i]->type.dtype, count);
    }
    for (int a = 0; a < body->region->axis_count; a++)
        if (body->region->axes[a].reduced) totals->inner_axis = a;
    return totals;
}

static Val own_tile(const Cpu *cpu) { return cpu->chunk ? cpu->task : NULL; }

static State load_total(Cpu *cpu, const Pass *pass, const Totals *totals, int r, Val task) {
    State state = state_start(&cpu->body, pass->reductions.items[r], 1, has_wide_totals(cpu));
    for (int i = 0; i < STATE_PARTS && state.parts[i]; i++)
        state.parts[i] = kept_load(&cpu->body, tile_place(cpu, totals->arrays[r][i], task),
                                   state.parts[i]->type.dtype);
    return state;
}

static void store_total(Cpu *cpu, const Totals *totals, int r, State state) {
    for (int i = 0; i < STATE_PARTS && state.parts[i]; i++)
        kept_store(&cpu->body, tile_place(cpu, totals->arrays[r][i], own_tile(cpu)),
                   state.parts[i]);
}

// Whole vectors over the tile, for work on its padded arrays alone.
static Val open_tile(Cpu *cpu) {
    Range range = cpu->ranges[cpu->body.lane_axis];
    Val first = k_loop(range.begin, range.end, cpu->schedule.lanes);
    body_bind_lanes(&cpu->body, first, cpu->schedule.lanes, NULL);
    return first;
}

// ---- Accumulating ----

static void step_rows(Cpu *cpu, const Pass *pass, State *unused, void *context) {
    (void)unused;
    Body *body = &cpu->body;
    const Totals *totals = context;
    int count = pass->reductions.count;
    hoist_pass(&cpu->body, pass, 1U << totals->inner_axis);
    State *states = NEW_ARRAY(body->kernel->arena, State, count);
    for (int r = 0; r < count; r++)
        states[r] = state_start(body, pass->reductions.items[r], body->lanes, false);
    Val row = k_loop(totals->rows.begin, totals->rows.end, 1);
    State *carried = states_carry(row, count, states);
    body_bind(body, totals->inner_axis, row);
    prefetch_ahead(cpu, totals->inner_axis, cpu->schedule.depth);
    step_pass(cpu, pass, states, NULL);
    states_end(row, count, carried, states);
    for (int r = 0; r < count; r++)
        store_total(cpu, totals, r,
                    state_join(pass->reductions.items[r],
                               load_total(cpu, pass, totals, r, own_tile(cpu)), states[r]));
}

static void step_row(Cpu *cpu, const Pass *pass, State *unused, void *context) {
    prefetch_ahead(cpu, ((const Totals *)context)->inner_axis, 2);
    step_pass(cpu, pass, unused, NULL);
}

static void accumulate(Cpu *cpu, const Pass *pass, void *context) {
    Body *body = &cpu->body;
    const CpuSchedule *s = &cpu->schedule;
    Totals *totals = context;
    AxisSet reduced = region_reduced(body->region);
    bool reduces = pass->reductions.count > 0;
    Val loops[MAX_AXES], tile = open_tile(cpu);
    for (int r = 0; r < pass->reductions.count; r++)
        store_total(cpu, totals, r,
                    state_start(body, pass->reductions.items[r], 1, has_wide_totals(cpu)));
    k_end(tile);
    body_bind_lanes(body, NULL, 1, NULL);

    hoist_pass(&cpu->body, pass, reduced | 1U << s->lane_axis);
    int open = 0;
    for (int a = 0; a < body->region->axis_count; a++) {
        if (!(reduced >> a & 1)) continue;
        int step = reduces && a == totals->inner_axis ? s->depth : 1;
        Val position = loops[open++] = k_loop(cpu->ranges[a].begin, cpu->ranges[a].end, step);
        body_bind(body, a, position);
        totals->rows = range_from(position, k_whole(position, step), cpu->ranges[a].end);
    }
    if (!reduces) hoist_pass(&cpu->body, pass, 1U << s->lane_axis);
    sweep(cpu, pass, cpu->ranges[s->lane_axis], s->unroll, NULL, reduces ? step_rows : step_row,
          totals);
    while (open) k_end(loops[--open]);
}

// ---- Collecting ----

typedef struct {
    Cpu *cpu;
    Totals *totals;
    int pass;
} Frontier;

// Keeps a value of this pass that varies by column alone, so that no element computes it again.
static void keep_result(RValue *value, void *context) {
    const Frontier *f = context;
    Body *body = &f->cpu->body;
    if (value->pass != f->pass || value->axes & region_reduced(body->region)) return;
    EACH (known, f->totals->results)
        if (known->value == value) return;
    const Array *array = body_workspace(body, SLOT_SCRATCH, value->dtype,
                                        expr_const(body->region->pool, f->cpu->schedule.tile));
    PUSH(body->kernel->arena, f->totals->results, (Keep){value, tile_place(f->cpu, array, NULL)});
}

static void step_collect(Cpu *cpu, const Pass *unused, State *no_states, void *context) {
    (void)unused, (void)no_states;
    const Frontier *f = context;
    const Pass *pass = &cpu->passes.items[f->pass - 1];
    Body *body = &cpu->body;
    for (int r = 0; r < pass->reductions.count; r++) {
        const RValue *reduce = pass->reductions.items[r];
        Val first = cpu->chunk ? k_sub(cpu->task, cpu->chunk) : NULL;
        State state = load_total(cpu, pass, f->totals, r, first);
        if (first) {
            Val task = k_loop(k_offset(first, 1), k_offset(first, cpu->schedule.chunks), 1);
            State *carried = states_carry(task, 1, &state);
            state = state_join(reduce, state, load_total(cpu, pass, f->totals, r, task));
            states_end(task, 1, carried, &state);
        }
        body_define(body, reduce, state_result(&cpu->body, reduce, state));
    }
    EACH (keep, f->totals->results) kept_store(body, keep->place, body_value(body, keep->value));
}

static void collect(Cpu *cpu, const Pass *pass, void *context) {
    const Region *region = cpu->body.region;
    AxisSet reduced = region_reduced(region);
    Frontier frontier = {cpu, context, pass->number};
    EACH (value, region->values)
        if ((*value)->axes & reduced || (*value)->pass > pass->number)
            region_operands(region, *value, keep_result, &frontier);
    EACH (store, region->stores) region_store_operands(region, store, keep_result, &frontier);
    sweep(cpu, &(Pass){0}, cpu->ranges[cpu->body.lane_axis], 0, NULL, step_collect, &frontier);
    EACH (keep, frontier.totals->results) cpu->body.kept[keep->value->id] = keep->place;
}

static void store_results(Cpu *cpu) {
    sweep(cpu, &cpu->results, cpu->ranges[cpu->body.lane_axis], MIN(cpu->schedule.unroll, 1), NULL,
          step_pass, NULL);
}

const Pattern column_pattern = {prepare, make_totals, accumulate, collect, store_results};
