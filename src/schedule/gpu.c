// What all GPU patterns share: where a thread stands, the order of passes, and phases.
#include "schedule/gpu_attention.h"
#include "schedule/order.h"

// ---- Positions ----

Val take_digit(Body *body, Val *number, const Expr *base) {
    int64_t known;
    Val whole = *number;
    *number = body_divide(body, whole, base);
    if (expr_is_const(base, &known) && __builtin_popcountll((uint64_t)known) == 1)
        return k_and(whole, k_whole(whole, known - 1));
    return k_sub(whole, k_mul(*number, k_convert(body_index(body, base), whole->type.dtype)));
}

void bind_flat(Body *body, AxisSet axes, Val flat) {
    const Region *region = body->region;
    for (int a = region->axis_count - 1; a >= 0; a--) {
        if (!(axes >> a & 1)) continue;
        bool outermost = a == __builtin_ctz(axes);
        Val position = outermost ? flat : take_digit(body, &flat, region->axes[a].atom->a);
        body_bind(body, a, k_named(position, a == body->lane_axis ? "i" : "row"));
    }
}

static Val position(const Gpu *gpu, Position which) {
    return k_convert(k_position(gpu->body.kernel, which), gpu->schedule.index_dtype);
}

Val grid_loop(Gpu *gpu, const Expr *tasks) {
    gpu->body.launch.tasks = tasks;
    return k_named(k_loop_by(position(gpu, POSITION_BLOCK), body_size(&gpu->body, SLOT_SIZE, tasks),
                             position(gpu, POSITION_GRID_SIZE)),
                   "task");
}

Val begin_tasks(Gpu *gpu, const Expr *tasks) {
    Body *body = &gpu->body;
    body->launch.tasks = tasks;
    if (assume_may_reach(body->context->assumptions, tasks, body->kernel->target->max_blocks + 1))
        gpu->task_loop = grid_loop(gpu, tasks);
    return gpu->task = gpu->task_loop ? gpu->task_loop : position(gpu, POSITION_BLOCK);
}

void end_tasks(Gpu *gpu) {
    if (!gpu->task_loop) return;
    k_barrier(gpu->body.kernel, BARRIER_BLOCK);
    k_end(gpu->task_loop);
}

// ---- Units ----

// For columns that their members shift, at `shift`.
static void bind_columns(Gpu *gpu, Val first, Val shift) {
    Body *body = &gpu->body;
    const GpuSchedule *s = &gpu->schedule;
    Val at = k_add(first, k_scale(k_convert(gpu->unit, s->index_dtype), s->lanes));
    if (shift) at = k_sub(at, shift);
    Val each = k_add(at, k_lanes(body->kernel, s->index_dtype, s->lanes));
    Val live = k_lt(each, body_index(body, body->region->axes[s->lane_axis].atom->a));
    body_bind_lanes(body, k_named(at, "column"), s->lanes,
                    shift ? k_and(live, k_le(k_whole(at, 0), each)) : live);
    body->lead = shift ? s->lead : expr_const(body->region->pool, 0);
    gpu->shift = shift;
    body->guard = gpu->alive =
        shift ? NULL : k_lt(gpu->unit, k_whole(gpu->unit, shifted_width(s) / s->lanes));
}

// Returns the block's first column, if members shift theirs.
static Val bind_unit(Gpu *gpu) {
    Body *body = &gpu->body;
    const Region *region = body->region;
    const GpuSchedule *s = &gpu->schedule;
    ExprPool *pool = region->pool;
    int units = s->threads / s->team, lanes = s->pattern == GPU_COLUMN ? s->lanes : 1;
    Val block = gpu->task, rest = gpu->thread;
    gpu->chunk = k_named(take_digit(body, &block, expr_const(pool, s->chunks)), "chunk");
    Val rank = take_digit(body, &block, expr_const(pool, s->cluster));
    Val near = take_digit(body, &rest, expr_const(pool, s->pattern == GPU_ROW ? s->team : units));
    gpu->unit = units == 1 ? k_whole(rest, 0) : s->pattern == GPU_ROW ? rest : near;
    Val member = s->team == s->threads ? gpu->thread : s->pattern == GPU_ROW ? near : rest;
    if (s->team == 1) member = k_whole(member, 0);
    gpu->member =
        k_named(k_add(k_scale(rank, s->team), k_convert(member, s->index_dtype)), "member");
    if (s->pattern == GPU_COLUMN && s->grain) {
        const Expr *tiles = expr_ceil_div(pool, region->axes[s->lane_axis].atom->a,
                                          expr_const(pool, shifted_width(s)));
        Val first = k_scale(take_digit(body, &block, tiles), shifted_width(s));
        bind_flat(body, ~gpu->swept & ~(1U << s->lane_axis), block);
        bind_flat(body, gpu->swept, gpu->member);
        Val shift = k_and(body_index(body, s->lead), k_whole(first, s->grain - 1));
        bind_columns(gpu, first, k_named(shift, "shift"));
        return first;
    }
    const Expr *count = region_extent(region, ~gpu->swept);
    Val flat = k_scale(k_add(k_scale(block, units), k_convert(gpu->unit, s->index_dtype)), lanes);
    if (!expr_quotient(pool, count, expr_const(pool, (int64_t)units * lanes)))
        body->guard = gpu->alive = k_named(k_lt(flat, body_index(body, count)), "alive");
    bind_flat(body, ~gpu->swept, flat);
    body->lanes = lanes;
    return NULL;
}

// ---- Passes ----

static bool updates_in_place(const Gpu *gpu, const Pass *results) {
    EACH (store, results->stores)
        if (body_is_in_place(&gpu->body, *store)) return true;
    return false;
}

static void store_results(Gpu *gpu, const Pass *results) {
    Body *body = &gpu->body;
    Val first = k_eq(k_or(gpu->member, gpu->chunk), k_whole(gpu->member, 0));
    Val branch = k_if(k_both(first, gpu->alive));
    body->guard = NULL;
    body_store(body, results->stores.count, results->stores.items, false);
    k_end(branch);
}

// With chunks each pass is a phase, which first gathers the earlier passes' results for itself.
static void build_passes(Gpu *gpu, Passes passes, const Pass *results, Val first_column) {
    Body *body = &gpu->body;
    const GpuSchedule *s = &gpu->schedule;
    Val *branches = NEW_ARRAY(body->kernel->arena, Val, passes.count + 1);
    int open = 0, phases = 1;
    bool in_place = updates_in_place(gpu, results), stored = !results->stores.count;
    EACH (pass, passes) {
        const Partials *partials = s->chunks > 1 ? partials_make(gpu, pass) : NULL;
        if (partials) {
            Val phase = k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase");
            branches[open++] = k_if(k_eq(phase, k_whole(phase, pass->number - 1)));
        }
        State *states = sweep_pass(gpu, pass);
        if (pass->reductions.count) team_combine(gpu, pass, states);
        if (partials) {
            partials_leave(gpu, pass, partials, states);
            if (!pass->reductions.count && !in_place && !stored) store_results(gpu, results);
            stored |= !pass->reductions.count && !in_place;
            body->guard = gpu->alive;
            k_else(branches[open - 1]);
            bool last = pass->number == passes.count;
            phases = pass->number + (last && !stored);
            if (last) branches[open++] = k_if(k_eq(gpu->chunk, k_whole(gpu->chunk, 0)));
        }
        if (first_column) bind_columns(gpu, first_column, NULL);
        if (partials && pass->reductions.count) states = partials_gather(gpu, pass, partials);
        for (int r = 0; r < pass->reductions.count; r++) {
            const RValue *reduce = pass->reductions.items[r];
            body_define(body, reduce, k_named(state_result(body, reduce, states[r]), "total"));
        }
    }
    // Other members may yet read what a result overwrites.
    if (in_place && s->team * s->cluster > 1)
        k_barrier(body->kernel, s->cluster > 1 ? BARRIER_CLUSTER : BARRIER_BLOCK);
    if (!stored) store_results(gpu, results);
    while (open) k_end(branches[--open]);
    body->launch.phases = phases;
}

static void build_reduction(Gpu *gpu, Passes passes, const Pass *results) {
    const Region *region = gpu->body.region;
    const GpuSchedule *s = &gpu->schedule;
    begin_tasks(gpu,
                expr_scale(region->pool, unit_blocks(region, s), (int64_t)s->cluster * s->chunks));
    if (s->cluster > 1) team_announce(gpu, gpu->body.region->passes);
    if (s->held == IN_REGISTERS) keep_in_registers(gpu, passes);
    build_passes(gpu, passes, results, bind_unit(gpu));
    end_tasks(gpu);
}

static const char *describe(const Gpu *gpu, int passes) {
    static const char *const places[] = {"", ", held in registers", ", held in shared memory"};
    const Region *region = gpu->body.region;
    const GpuSchedule *s = &gpu->schedule;
    Text text = {region->pool->arena};
    if (!region->axis_count) return "one element";
    text_printf(&text, "%d threads", s->threads);
    if (s->pattern == GPU_TILES)
        text_printf(&text, ", shared tiles of %d x %d", s->tile, s->tile);
    else
        text_printf(&text, " x %d x %d lanes along %s", s->pieces, s->lanes,
                    expr_string(text.arena, region->axes[s->lane_axis].atom->a));
    if (region->passes) text_printf(&text, ", teams of %d", s->team);
    if (s->cluster > 1) text_printf(&text, " in each of a cluster of %d", s->cluster);
    if (passes > 1) text_printf(&text, ", %d passes%s", passes, places[s->held]);
    bool online = false;
    EACH (value, region->values) online |= (*value)->centre != NULL;
    if (s->chunks > 1) text_printf(&text, ", split in %d", s->chunks);
    text_printf(&text, "%s%s, %d-bit indices", online ? ", online sums" : "",
                s->grain ? ", realigned" : "", dtype_bits(s->index_dtype));
    return text_string(&text);
}

// In the order of the function's arguments, for those who call the kernel themselves.
static void declare_buffers(Body *body) {
    Chooser c = {body->region, body->context};
    list_traffic(&c);
    for (const Buffer *last = NULL;;) {
        const Buffer *next = NULL;
        EACH (t, c.traffic)
            if ((!last || t->buffer > last) && (!next || t->buffer < next)) next = t->buffer;
        if (!next) return;
        body_buffer(body, (int)((last = next) - body->context->buffers));
    }
}

static void start_kernel(Gpu *gpu, Region *region, const ScheduleContext *context) {
    const GpuSchedule *s = &gpu->schedule;
    Body *body = &gpu->body;
    body_start(body, region, context, s->lane_axis);
    body->index_dtype = s->index_dtype;
    body->lead = s->lead;
    body->launch.phases = 1;
    body->launch.tasks = expr_const(region->pool, 1);
    Kernel *kernel = body->kernel;
    kernel->block_size[0] = s->threads;
    kernel->block_size[1] = kernel->block_size[2] = 1;
    kernel->cluster_size = s->cluster > 1 ? s->cluster : 0;
    declare_buffers(body);
    gpu->thread = k_position(kernel, POSITION_THREAD);
    gpu->edge_loads = NEW_ARRAY(kernel->arena, Val, region->values.count);
}

// Returns the description.
static const char *build_sweeps(Gpu *gpu) {
    const Region *region = gpu->body.region;
    Pass results = {0};
    Passes passes = plan_passes(region, &results);
    if (region->passes) {
        build_reduction(gpu, passes, &results);
    } else if (gpu->schedule.pattern == GPU_TILES) {
        build_tiles(gpu, passes.items);
    } else if (region->axis_count) {
        gpu->member = position(gpu, POSITION_THREAD);
        gpu->chunk = position(gpu, POSITION_BLOCK);
        sweep_pass(gpu, passes.items);
    } else {
        body_store(&gpu->body, passes.items->stores.count, passes.items->stores.items, false);
    }
    return describe(gpu, passes.count);
}

Launch schedule_for_gpu(Region *region, const ScheduleContext *context) {
    static const char *const patterns[] = {"map",    "map",         "row",
                                           "column", "contraction", "attention"};
    Chooser c = {region, context};
    Gpu gpu = {.schedule = begin_gpu_schedule(&c)};
    GpuSchedule *s = &gpu.schedule;
    Products products = {0};
    GpuAttention attention = {0};
    if (region->order) {
        s->threads = MIN(ORDER_THREADS, context->target->max_threads);
    } else if (region->attends) {
        choose_attention(&attention, &c);
        s->pattern = GPU_ATTENTION;
        s->threads = attention.threads;
    } else if (choose_products(&products, &c)) {
        s->pattern = GPU_PRODUCTS;
        s->threads = block_threads(&products);
        s->cluster = 1 + products.paired;
    } else {
        choose_sweeps(&c, s);
    }
    gpu.swept = swept_axes(region);
    start_kernel(&gpu, region, context);
    const char *description = region->order == ORDER_SCAN   ? scan_on_gpu(&gpu, &c)
                              : region->order == ORDER_SORT ? sort_on_gpu(&gpu, &c)
                              : region->order               ? scatter_on_gpu(&gpu, &c)
                              : s->pattern == GPU_ATTENTION ? build_attention(&attention, &gpu)
                              : s->pattern == GPU_PRODUCTS  ? build_products(&products, &gpu)
                                                            : build_sweeps(&gpu);
    kernel_drop_dead(gpu.body.kernel);
    kernel_verify(gpu.body.kernel);
    ENSURE(kernel_shared_offset(gpu.body.kernel, NULL) <= context->target->shared_bytes);
    Launch launch = gpu.body.launch;
    launch.kernel = gpu.body.kernel;
    launch.work = region_extent(region, ~(AxisSet)0);
    launch.pattern = region->order ? order_name(region->order) : patterns[s->pattern];
    launch.description = description;
    return launch;
}
