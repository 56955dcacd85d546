// What all CPU patterns share: tasks, the order of passes, and phases where threads share a row.
#include "schedule/cpu.h"
#include "schedule/order.h"

#include <inttypes.h>

// ---- Tasks ----

// How many positions of an axis one task takes, and how many such parts there are.
typedef struct {
    int axis;
    const Expr *length, *count;
} Part;

// Outermost first. The chunks of a split axis come last, so that they are neighbours.
static int list_parts(const Cpu *cpu, Part *parts) {
    const Region *region = cpu->body.region;
    const CpuSchedule *s = &cpu->schedule;
    ExprPool *pool = region->pool;
    int count = 0;
    for (int a = 0; a < region->axis_count; a++)
        if (!region->axes[a].reduced && a != s->block_axis && a != s->lane_axis)
            parts[count++] = (Part){a, expr_const(pool, 1)};
    if (s->block_axis != NO_AXIS) parts[count++] = (Part){s->block_axis, s->block};
    if (s->tile) parts[count++] = (Part){s->lane_axis, expr_const(pool, s->tile)};
    for (int i = 0; i < count; i++) {
        const Expr *extent = region->axes[parts[i].axis].atom->a;
        parts[i].count = extent->hi <= parts[i].length->lo
                             ? expr_const(pool, 1)
                             : expr_ceil_div(pool, extent, parts[i].length);
    }
    if (s->split_axis == NO_AXIS) return count;
    int64_t grain = s->split_axis == s->lane_axis ? MAX_LANES : 1;
    const Expr *grains = expr_ceil_div(pool, region->axes[s->split_axis].atom->a,
                                       expr_const(pool, grain * s->chunks));
    parts[count++] =
        (Part){s->split_axis, expr_scale(pool, grains, grain), expr_const(pool, s->chunks)};
    return count;
}

static void decode_task(Cpu *cpu, const Part *parts, int count) {
    Body *body = &cpu->body;
    Val rest = k_bitcast(cpu->task, KF_U64), zero = k_int(body->kernel, 0);
    for (int a = 0; a < body->region->axis_count; a++)
        cpu->ranges[a] = (Range){zero, body_index(body, body->region->axes[a].atom->a)};
    for (int i = count - 1; i >= 0; i--) {
        int axis = parts[i].axis;
        Val among = k_bitcast(body_index(body, parts[i].count), KF_U64),
            outer = i ? k_div(rest, among) : k_whole(rest, 0);
        Val which = k_bitcast(k_sub(rest, k_mul(outer, among)), KF_I64),
            length = body_index(body, parts[i].length);
        rest = outer;
        if (axis == cpu->schedule.split_axis) cpu->chunk = which;
        if (!k_is(among, 1))
            cpu->ranges[axis] = range_from(k_mul(which, length), length, cpu->ranges[axis].end);
        body_bind(body, axis, cpu->ranges[axis].begin);
    }
}

// Where an axis is split each pass is a phase, which first collects the earlier passes' results
// for itself. The results are stored in a phase of their own.
static void build_passes(Cpu *cpu, const Pattern *pattern) {
    Body *body = &cpu->body;
    bool split = cpu->schedule.split_axis != NO_AXIS;
    Val *branches = NEW_ARRAY(body->kernel->arena, Val, cpu->passes.count + 1);
    int open = 0;
    pattern->prepare(cpu);
    EACH (pass, cpu->passes) {
        void *totals = pattern->make_totals(cpu, pass);
        if (split)
            branches[open++] = k_if(k_eq(body_scalar(body, SLOT_PHASE, 0, KF_I64),
                                         k_int(body->kernel, pass->number - 1)));
        pattern->accumulate(cpu, pass, totals);
        if (split) k_else(branches[open - 1]);
        if (pass->reductions.count) pattern->collect(cpu, pass, totals);
    }
    if (cpu->results.stores.count) {
        if (split) branches[open++] = k_if(k_eq(cpu->chunk, k_int(body->kernel, 0)));
        pattern->store_results(cpu);
    }
    body->launch.phases = MAX(open, 1);
    while (open) k_end(branches[--open]);
}

static const char *describe(const Cpu *cpu) {
    const Region *region = cpu->body.region;
    const CpuSchedule *s = &cpu->schedule;
    Text text = {region->pool->arena};
    if (s->lane_axis == NO_AXIS) return "one element";
    text_printf(&text, "%d x %d lanes along %s", MAX(s->unroll, 1), s->lanes,
                expr_string(text.arena, region->axes[s->lane_axis].atom->a));
    if (cpu->passes.count > 1) text_printf(&text, ", %d passes", cpu->passes.count);
    if (s->tile) text_printf(&text, ", tiles of %" PRId64, s->tile);
    if (s->split_axis != NO_AXIS) text_printf(&text, ", split in %d", s->chunks);
    if (s->staged)
        text_printf(&text, ", transposed in blocks of %s", expr_string(text.arena, s->block));
    text_printf(&text, "%s%s", s->large ? ", prefetched" : "",
                s->streams ? ", streaming stores" : "");
    return text_string(&text);
}

static const Expr *total_work(const Region *region, int lane_axis) {
    int cost = 4 * region->stores.count;
    EACH (value, region->values) cost += value_cost(region, *value, lane_axis);
    return expr_scale(region->pool, region_extent(region, ~(AxisSet)0), cost);
}

Launch schedule_for_cpu(Region *region, const ScheduleContext *context) {
    if (region->order) return schedule_order_for_cpu(region, context);
    if (region->attends) return schedule_attention(region, context);
    Launch launch;
    if (schedule_products(region, context, &launch)) return launch;
    Cpu cpu = {.schedule = choose_cpu_schedule(region, context)};
    const CpuSchedule *s = &cpu.schedule;
    Body *body = &cpu.body;
    body_start(body, region, context, s->lane_axis);
    cpu.passes = plan_passes(region, &cpu.results);
    Part parts[MAX_AXES];
    int count = list_parts(&cpu, parts);
    body->launch.tasks = expr_const(region->pool, 1);
    for (int i = 0; i < count; i++)
        body->launch.tasks =
            expr_mul(region->pool, body->launch.tasks, expr_sealed(region->pool, parts[i].count));

    Val begin = body_scalar(body, SLOT_BEGIN, 0, KF_I64);
    cpu.task = k_loop(begin, body_scalar(body, SLOT_END, 0, KF_I64), 1);
    decode_task(&cpu, parts, count);
    if (s->staged) stage_block(&cpu);
    Val row = s->block_axis == NO_AXIS
                  ? NULL
                  : k_loop(cpu.ranges[s->block_axis].begin, cpu.ranges[s->block_axis].end, 1);
    if (row) body_bind(body, s->block_axis, row);
    build_passes(&cpu, s->columns ? &column_pattern : &row_pattern);
    if (row) k_end(row);
    k_end(cpu.task);
    if (s->streams) k_fence(body->kernel);

    kernel_drop_dead(body->kernel);
    launch = body->launch;
    launch.kernel = kernel_split_vectors(body->kernel, s->lanes);
    kernel_verify(launch.kernel);
    launch.work = total_work(region, s->lane_axis);
    launch.pattern = s->columns ? "column" : region->passes ? "row" : "map";
    launch.description = describe(&cpu);
    return launch;
}
