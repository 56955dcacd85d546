// One pass of a team over the swept axes: trips, the pieces of each, and the edges beside them.
#include "schedule/gpu.h"

enum {
    BLOCK_TRIPS = 32, // whose sum is then added to the total, so that errors grow slowly
    KEEP_COST = 2,
};

typedef struct {
    Gpu *gpu;
    const Pass *pass;
    State *states;
    VEC(Keep) fetches;
    bool *seen;   // by value id
    Val head;     // elements before the first piece
    Val count;    // of pieces
    bool partial; // the last trip may have too few
} Sweep;

// Room for a value in each piece that a thread, or a block, has.
static Kept room_for(Gpu *gpu, const RValue *value, Space space) {
    const GpuSchedule *s = &gpu->schedule;
    int lanes = value->axes >> s->lane_axis & 1 ? s->lanes : 1;
    int64_t pieces = s->pieces * (space == SPACE_SHARED ? (int64_t)s->trips * s->threads : 1);
    const char *name =
        value->kind == R_LOAD ? gpu->body.context->buffers[value->source].name : NULL;
    name = !name ? "kept"
                 : formatted(gpu->body.kernel->arena, "%s_%s", name,
                             space == SPACE_SHARED ? "shared" : "held");
    return (Kept){
        k_named_array(k_array(gpu->body.kernel, space, value->dtype, pieces * lanes, NULL), name),
        .lanes = lanes};
}

// A load that is only widened stays narrow, in fewer registers.
static int own_cost(const Body *body, const RValue *value) {
    (void)body;
    if (value->kind != R_OP) return value->kind == R_LOAD;
    return value->op == OP_CAST ? 0 : op_info[value->op].cost;
}

void keep_in_registers(Gpu *gpu, Passes passes) {
    find_keeps(&gpu->body, passes, own_cost, KEEP_COST);
    EACH (pass, passes)
        EACH (keep, pass->keeps) keep->place = room_for(gpu, keep->value, SPACE_LOCAL);
}

// ---- What is fetched ahead ----

static void find_loads(RValue *value, void *context) {
    Sweep *w = context;
    Body *body = &w->gpu->body;
    if (w->seen[value->id] || !(value->axes & w->gpu->swept) || body->kept[value->id].array ||
        value->kind == R_REDUCE)
        return;
    w->seen[value->id] = true;
    region_operands(body->region, value, find_loads, w);
    if (value->kind == R_LOAD) PUSH(body->kernel->arena, w->fetches, (Keep){value});
}

// Streamed loads come first. What does not fit is loaded where it is used.
static void choose_fetches(Sweep *w) {
    Gpu *gpu = w->gpu;
    const Region *region = gpu->body.region;
    const GpuSchedule *s = &gpu->schedule;
    int registers = 0;
    w->seen = NEW_ARRAY(region->pool->arena, bool, region->values.count);
    pass_roots(region, w->pass, find_loads, w);
    EACH (value, region->values)
        if (gpu->body.kept[(*value)->id].array && s->held == IN_REGISTERS)
            registers = MAX(registers, s->pieces * s->lanes);
    for (int streamed = 1; streamed >= 0; streamed--) {
        EACH (fetch, w->fetches) {
            if (is_streamed(region, fetch->value->axes) != streamed) continue;
            registers += s->pieces * piece_registers(s, fetch->value);
            if (registers <= FETCH_REGISTERS - (streamed ? 0 : FETCH_REGISTERS / 4))
                fetch->place = room_for(gpu, fetch->value, SPACE_LOCAL);
        }
    }
    int count = 0;
    EACH (fetch, w->fetches)
        if (fetch->place.array) w->fetches.items[count++] = *fetch;
    w->fetches.count = count;
}

// ---- Pieces ----

// Opens the loop over a thread's pieces, unless there is only one.
static Val each_piece(Gpu *gpu) {
    Kernel *kernel = gpu->body.kernel;
    Val loop = gpu->schedule.pieces > 1 ? k_named(k_unrolled(kernel, gpu->schedule.pieces), "piece")
                                        : NULL;
    gpu->body.piece = loop ? loop : k_const(kernel, KF_I32, 0);
    return loop;
}

// Returns whether the piece exists, or NULL if it must.
static Val bind_piece(const Sweep *w, Val trip) {
    Gpu *gpu = w->gpu;
    Body *body = &gpu->body;
    const GpuSchedule *s = &gpu->schedule;
    int64_t width = (int64_t)s->team * s->cluster;
    Val first = k_add(k_scale(trip, width * s->pieces), gpu->member);
    Val number = k_add(first, k_scale(k_convert(body->piece, body->index_dtype), width));
    bind_flat(body, gpu->swept,
              s->pattern == GPU_COLUMN ? number : k_add(k_scale(number, s->lanes), w->head));
    body->shared_piece =
        k_add(k_scale(k_add(k_scale(k_convert(trip, KF_I32), s->pieces), body->piece), s->threads),
              gpu->thread);
    body->lanes = s->lanes;
    return k_both(gpu->alive, w->partial ? k_lt(number, w->count) : NULL);
}

// The pass's work on the elements at hand, where they exist.
static void step_if(Gpu *gpu, const Pass *pass, Val exists, State *states) {
    Body *body = &gpu->body;
    int count = pass->reductions.count;
    State *before = arena_copy(body->kernel->arena, states, (size_t)count * sizeof *states);
    Val branch = exists ? k_if(exists) : NULL;
    body->guard = NULL;
    pass_step(body, pass, states);
    body_store(body, pass->stores.count, pass->stores.items, false);
    body->guard = gpu->alive;
    if (!branch) return;
    k_end(branch);
    for (int r = 0; r < count; r++)
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++)
            states[r].parts[i] = k_merge(branch, states[r].parts[i], before[r].parts[i]);
}

static void take_trip(Sweep *w, Val trip) {
    Gpu *gpu = w->gpu;
    Body *body = &gpu->body;
    const GpuSchedule *s = &gpu->schedule;
    Val loop = each_piece(gpu);
    body->guard = bind_piece(w, trip);
    EACH (fetch, w->fetches) kept_store(body, fetch->place, body_value(body, fetch->value));
    if (loop) k_end(loop);

    Pass pass = *w->pass;
    EACH (fetch, w->fetches) {
        body->kept[fetch->value->id] = fetch->place;
        if (s->held == IN_SHARED && is_streamed(body->region, fetch->value->axes) &&
            pass.reductions.count)
            PUSH(body->kernel->arena, pass.keeps,
                 (Keep){fetch->value, room_for(gpu, fetch->value, SPACE_SHARED)});
    }
    loop = each_piece(gpu);
    State *carried = loop ? states_carry(loop, pass.reductions.count, w->states) : NULL;
    step_if(gpu, &pass, bind_piece(w, trip), w->states);
    if (loop) states_end(loop, pass.reductions.count, carried, w->states);
    if (s->held != IN_REGISTERS)
        EACH (fetch, w->fetches) body->kept[fetch->value->id] = (Kept){0};
    EACH (keep, pass.keeps) body->kept[keep->value->id] = keep->place;
}

// ---- Trips ----

static State *fresh_states(Gpu *gpu, const Pass *pass) {
    State *states = NEW_ARRAY(gpu->body.kernel->arena, State, pass->reductions.count);
    for (int r = 0; r < pass->reductions.count; r++)
        states[r] = state_start(&gpu->body, pass->reductions.items[r], gpu->schedule.lanes, false);
    return states;
}

static void trip_loop(Sweep *w, Val begin, Val end) {
    int count = w->pass->reductions.count;
    Val trip = k_named(k_loop(begin, end, w->gpu->schedule.chunks), "trip");
    State *carried = states_carry(trip, count, w->states);
    take_trip(w, trip);
    states_end(trip, count, carried, w->states);
}

static void take_trips(Sweep *w) {
    Gpu *gpu = w->gpu;
    Body *body = &gpu->body;
    const GpuSchedule *s = &gpu->schedule;
    const Expr *trips = sweep_trips(body->region, s);
    if (s->pattern == GPU_MAP) {
        Val trip = grid_loop(gpu, trips);
        take_trip(w, trip);
        k_end(trip);
        return;
    }
    if (s->held == IN_REGISTERS) {
        take_trip(w, gpu->chunk);
        return;
    }
    int count = w->pass->reductions.count;
    int64_t block = (int64_t)BLOCK_TRIPS * s->chunks;
    bool sums = false;
    EACH (reduce, w->pass->reductions)
        sums |= (*reduce)->op == OP_ADD && is_float((*reduce)->dtype);
    Val end = body_size(body, SLOT_SIZE, trips);
    if (!sums || !assume_may_reach(body->context->assumptions, trips, block + 1)) {
        trip_loop(w, gpu->chunk, end);
        return;
    }
    Val first = k_named(k_loop(gpu->chunk, end, block), "first");
    State *totals = w->states, *carried = states_carry(first, count, totals);
    w->states = fresh_states(gpu, w->pass);
    trip_loop(w, first, k_lesser(k_offset(first, block), end));
    for (int r = 0; r < count; r++)
        totals[r] = state_join(w->pass->reductions.items[r], totals[r], w->states[r]);
    states_end(first, count, carried, totals);
    w->states = totals;
}

// ---- Edges ----

// The first members take the elements before the first piece and after the last.
static Val bind_edge(const Sweep *w) {
    Gpu *gpu = w->gpu;
    Body *body = &gpu->body;
    Val past = k_add(gpu->member, k_scale(w->count, gpu->schedule.lanes));
    Val position =
        k_is(w->head, 0) ? past : k_select(k_lt(gpu->member, w->head), gpu->member, past);
    body_bind_lanes(body, k_named(position, "edge"), 1, NULL);
    Val inside = k_lt(position, body_index(body, body->region->axes[body->lane_axis].atom->a));
    return k_both(gpu->alive, k_and(inside, k_eq(gpu->chunk, k_whole(gpu->chunk, 0))));
}

// With `states` it does the pass's work. Without, it only begins the loads, which are then kept.
static void visit_edge(const Sweep *w, State *states) {
    Gpu *gpu = w->gpu;
    Body *body = &gpu->body;
    Kept *kept = body->kept;
    body->kept = NEW_ARRAY(body->kernel->arena, Kept, body->region->values.count);
    Val exists = body->guard = bind_edge(w);
    EACH (value, body->region->values) {
        Val loaded = gpu->edge_loads[(*value)->id];
        if (loaded && loaded->home->open) body_define(body, *value, loaded);
    }
    if (states) {
        Pass pass = *w->pass;
        pass.keeps.count = 0;
        step_if(gpu, &pass, exists, states);
    } else {
        EACH (fetch, w->fetches) gpu->edge_loads[fetch->value->id] = body_value(body, fetch->value);
    }
    body->guard = gpu->alive;
    body->kept = kept;
}

State *sweep_pass(Gpu *gpu, const Pass *pass) {
    Body *body = &gpu->body;
    const Region *region = body->region;
    const GpuSchedule *s = &gpu->schedule;
    ExprPool *pool = region->pool;
    const Expr *pieces = sweep_pieces(region, s);
    bool edges = s->grain && s->pattern != GPU_COLUMN;
    Sweep w = {gpu, pass, fresh_states(gpu, pass),
               .head = k_const(body->kernel, s->index_dtype, 0)};
    hoist_pass(body, pass, gpu->swept);
    choose_fetches(&w);
    w.partial =
        edges ||
        !expr_quotient(pool, pieces, expr_const(pool, (int64_t)s->pieces * s->team * s->cluster));
    if (edges) {
        Val length = body_index(body, region->axes[s->lane_axis].atom->a);
        w.head = k_and(k_op1(OP_NEG, body_index(body, s->lead)), k_whole(length, s->grain - 1));
        if (s->pattern == GPU_MAP && !k_is(w.head, 0)) w.head = k_lesser(w.head, length);
        w.count = k_shr(k_sub(length, k_named(w.head, "head")), __builtin_ctz((unsigned)s->lanes));
        if (s->pattern == GPU_ROW) visit_edge(&w, NULL);
    } else if (w.partial) {
        w.count = body_size(body, SLOT_SIZE, pieces);
    }
    take_trips(&w);
    for (int r = 0; r < pass->reductions.count && s->pattern == GPU_ROW; r++)
        w.states[r] = state_fold(pass->reductions.items[r], w.states[r], 1);
    body->out_of_turn = true;
    if (edges) visit_edge(&w, w.states);
    body->out_of_turn = false;
    if (s->pattern == GPU_ROW) body->lanes = 1;
    return w.states;
}
