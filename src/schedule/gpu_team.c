// How a team joins its members' states: by exchanges within a subgroup, then through shared memory
// in the block or cluster, and through global memory from one phase to the next.
#include "kernel/native.h"
#include "schedule/gpu.h"

enum { MOST_UNROLLED = 8 };

static int state_lanes(const Gpu *gpu) {
    return gpu->schedule.pattern == GPU_COLUMN ? gpu->schedule.lanes : 1;
}

static int units(const Gpu *gpu) { return gpu->schedule.threads / gpu->schedule.team; }
static int members_apart(const Gpu *gpu) {
    return gpu->schedule.pattern == GPU_COLUMN ? units(gpu) : 1;
}

static State stretched(State state, int lanes) {
    for (int i = 0; i < STATE_PARTS && state.parts[i]; i++)
        state.parts[i] = k_splat(state.parts[i], lanes);
    return state;
}

static State *empty_states(Gpu *gpu, const Pass *pass) {
    State *states = NEW_ARRAY(gpu->body.kernel->arena, State, pass->reductions.count);
    for (int r = 0; r < pass->reductions.count; r++)
        states[r] = stretched(state_start(&gpu->body, pass->reductions.items[r], 1, false),
                              state_lanes(gpu));
    return states;
}

static State exchanged(State state, Exchange how, Val lane) {
    for (int i = 0; i < STATE_PARTS && state.parts[i]; i++)
        state.parts[i] = k_exchange(how, state.parts[i], lane);
    return state;
}

// Whether joining a with b gives the bits that joining b with a does.
static bool is_symmetric(const RValue *reduce, State state) {
    if (reduce->centre) return false;
    return reduce->args[1] || !is_float(reduce->dtype) || k_has_extremes(state.parts[0]) ||
           (reduce->op != OP_MIN && reduce->op != OP_MAX);
}

// Among each `count` neighbouring members.
static void butterfly(Gpu *gpu, const Pass *pass, State *states, int count) {
    Kernel *kernel = gpu->body.kernel;
    int apart = members_apart(gpu), reductions = pass->reductions.count;
    if (count == 1) return;
    Val round = k_named(k_unrolled(kernel, __builtin_ctz((unsigned)count)), "round");
    State *carried = states_carry(round, reductions, states);
    Val distance = k_op2(OP_SHL, k_whole(round, apart), round);
    for (int r = 0; r < reductions; r++)
        states[r] = state_join(pass->reductions.items[r], states[r],
                               exchanged(states[r], EXCHANGE_XOR, distance));
    states_end(round, reductions, carried, states);
    int64_t others = (kernel->target->subgroup - 1) & ~((count - 1) * apart);
    for (int r = 0; r < reductions; r++)
        if (!is_symmetric(pass->reductions.items[r], states[r]))
            states[r] =
                exchanged(states[r], EXCHANGE_FROM, k_and(gpu->thread, k_whole(round, others)));
}

// Joins `count` states, from `first` on and `step` apart.
typedef struct {
    const Partials *arrays;
    Val first, mask;
    int count, step;
    int64_t lane_step;
} Gathering;

static Val lanes_at(Val first, int lanes, int64_t step) {
    if (step == 1) return first;
    return k_add(first, k_scale(k_lanes(first->kernel, first->type.dtype, lanes), step));
}

static State *gather(Gpu *gpu, const Pass *pass, Gathering g) {
    Kernel *kernel = gpu->body.kernel;
    int lanes = state_lanes(gpu), reductions = pass->reductions.count;
    State *states = empty_states(gpu, pass);
    Val zero = k_const(kernel, KF_I32, 0);
    Val loop = g.count == 1               ? NULL
               : g.count <= MOST_UNROLLED ? k_unrolled(kernel, g.count)
                                          : k_loop(zero, k_whole(zero, g.count), 1);
    State *carried = loop ? states_carry(loop, reductions, states) : NULL;
    Val at = k_add(g.first, k_scale(k_convert(loop ? loop : zero, g.first->type.dtype), g.step));
    for (int r = 0; r < reductions; r++) {
        State part = {0};
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++)
            part.parts[i] = k_convert(
                k_load(g.arrays[r].parts[i], lanes_at(at, lanes, g.lane_step), lanes, g.mask),
                states[r].parts[i]->type.dtype);
        states[r] = loop ? state_join(pass->reductions.items[r], states[r], part) : part;
    }
    if (loop) states_end(loop, reductions, carried, states);
    return states;
}

// Each subgroup of the team has a slot. An array is [lane][slot][unit], which keeps banks apart.
typedef struct {
    int group, slots, pitch, margin;
    Val in_group;
    Val signal; // in a cluster
} Meeting;

static Val is_first_thread(const Gpu *gpu) { return k_eq(gpu->thread, k_whole(gpu->thread, 0)); }

void team_announce(Gpu *gpu, int passes) {
    Kernel *kernel = gpu->body.kernel;
    gpu->signals = k_named_array(k_array(kernel, SPACE_SHARED, KF_U64, passes, NULL), "signals");
    Val branch = k_if(is_first_thread(gpu)), pass = k_unrolled(kernel, passes);
    k_native(kernel, (Native){NATIVE_SIGNAL_START, 1}, k_address(gpu->signals, pass), NULL, NULL,
             NULL);
    k_end(pass);
    k_end(branch);
    k_barrier(kernel, BARRIER_ARRIVE);
}

// Each block sends its slots to all, and waits for its own to fill. A barrier of the cluster would
// also wait for a fence that reaches global memory.
static void wait_for_slots(Gpu *gpu, Meeting m, int bytes) {
    Kernel *kernel = gpu->body.kernel;
    Val branch = k_if(is_first_thread(gpu));
    k_native(kernel, (Native){NATIVE_SIGNAL_EXPECT, m.slots * bytes}, m.signal, NULL, NULL, NULL);
    k_end(branch);
    k_native(kernel, (Native){NATIVE_RECEIVE}, m.signal, k_whole(gpu->thread, 0), NULL, NULL);
}

// A block's members that shift their columns put them back in place.
static void leave_in_slot(Gpu *gpu, Meeting m, const Array *array, Val value) {
    const GpuSchedule *s = &gpu->schedule;
    int lanes = state_lanes(gpu);
    Val slot = k_shr(k_convert(gpu->member, KF_I32), __builtin_ctz((unsigned)m.group));
    Val at = k_add(k_scale(slot, m.pitch), k_offset(gpu->unit, m.margin));
    value = k_convert(value, array->dtype);
    if (s->cluster > 1) {
        for (int first = 0; first < s->cluster; first += m.group) {
            Val rank = k_offset(m.in_group, first);
            Val branch = k_if(k_lt(rank, k_whole(rank, s->cluster)));
            k_native(value->kernel, (Native){NATIVE_SEND, dtype_size(array->dtype)},
                     k_address(array, at), value, m.signal, rank);
            k_end(branch);
        }
        return;
    }
    Val lane = k_lanes(value->kernel, KF_I32, lanes);
    if (gpu->shift) {
        lane = k_sub(lane, k_convert(gpu->shift, KF_I32));
        at = k_add(at, k_shr(lane, __builtin_ctz((unsigned)lanes)));
        lane = k_and(lane, k_whole(lane, lanes - 1));
    }
    k_store(array, k_add(at, k_scale(lane, (int64_t)m.slots * m.pitch)), value,
            k_eq(m.in_group, k_whole(m.in_group, 0)));
}

void team_combine(Gpu *gpu, const Pass *pass, State *states) {
    const GpuSchedule *s = &gpu->schedule;
    Kernel *kernel = gpu->body.kernel;
    int lanes = state_lanes(gpu), count = pass->reductions.count;
    Meeting m = {team_in_subgroup(s, kernel->target), .margin = gpu->shift ? s->grain / lanes : 0};
    m.slots = s->team * s->cluster / m.group;
    m.pitch = units(gpu) + m.margin;
    m.in_group = k_and(k_convert(gpu->member, KF_I32), k_const(kernel, KF_I32, (Bits)m.group - 1));
    for (int r = 0; r < count; r++) states[r] = stretched(states[r], lanes);
    butterfly(gpu, pass, states, m.group);
    if (m.slots == 1) return;

    int bytes = 0;
    if (gpu->signals) m.signal = k_address(gpu->signals, k_whole(gpu->thread, pass->number - 1));
    if (gpu->signals && pass->number == 1) k_barrier(kernel, BARRIER_ARRIVED);
    if (gpu->slots_pass != pass->number) gpu->slots = NEW_ARRAY(kernel->arena, Partials, count);
    gpu->slots_pass = pass->number;
    Partials *arrays = gpu->slots;
    for (int r = 0; r < count; r++) {
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++) {
            kf_dtype dtype = states[r].parts[i]->type.dtype;
            if (dtype_size(dtype) < 4) dtype = KF_I32;
            bytes += dtype_size(dtype);
            if (!arrays[r].parts[i])
                arrays[r].parts[i] = k_named_array(
                    k_array(kernel, SPACE_SHARED, dtype, (int64_t)lanes * m.slots * m.pitch, NULL),
                    "slots");
            leave_in_slot(gpu, m, arrays[r].parts[i], states[r].parts[i]);
        }
    }
    if (m.signal)
        wait_for_slots(gpu, m, bytes);
    else
        k_barrier(kernel, BARRIER_BLOCK);
    int readers = MIN(m.group, m.slots);
    Val slot = k_and(m.in_group, k_whole(m.in_group, readers - 1));
    Val whole = gpu->shift ? k_lt(gpu->unit, k_whole(slot, shifted_width(s) / lanes)) : NULL;
    State *joined = gather(
        gpu, pass,
        (Gathering){arrays, k_add(k_scale(slot, m.pitch), k_offset(gpu->unit, m.margin)), whole,
                    m.slots / readers, readers * m.pitch, (int64_t)m.slots * m.pitch});
    for (int r = 0; r < count; r++) states[r] = joined[r];
    butterfly(gpu, pass, states, readers);
}

// ---- Between phases: each array is [task][unit][lane] ----

Partials *partials_make(Gpu *gpu, const Pass *pass) {
    Body *body = &gpu->body;
    const State *states = empty_states(gpu, pass);
    const Expr *count =
        expr_scale(body->region->pool, body->launch.tasks, (int64_t)units(gpu) * state_lanes(gpu));
    Partials *partials = NEW_ARRAY(body->kernel->arena, Partials, pass->reductions.count);
    for (int r = 0; r < pass->reductions.count; r++)
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++)
            partials[r].parts[i] =
                body_workspace(body, SLOT_SHARED, states[r].parts[i]->type.dtype, count);
    return partials;
}

static Val partial_offset(const Gpu *gpu, Val task) {
    return k_scale(k_add(k_scale(task, units(gpu)), k_convert(gpu->unit, task->type.dtype)),
                   state_lanes(gpu));
}

void partials_leave(Gpu *gpu, const Pass *pass, const Partials *partials, const State *states) {
    for (int r = 0; r < pass->reductions.count; r++)
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++)
            k_store(partials[r].parts[i], partial_offset(gpu, gpu->task),
                    k_convert(states[r].parts[i], partials[r].parts[i]->dtype),
                    k_eq(gpu->member, k_whole(gpu->member, 0)));
}

// The members share the chunks among them, or all take all if those are few.
State *partials_gather(Gpu *gpu, const Pass *pass, const Partials *partials) {
    const GpuSchedule *s = &gpu->schedule;
    int each = units(gpu) * state_lanes(gpu), readers = MIN(s->team, s->chunks);
    if (s->chunks <= MOST_UNROLLED) readers = 1;
    Val first = k_sub(gpu->task, gpu->chunk);
    Val reader = k_and(gpu->member, k_whole(first, readers - 1));
    State *states = gather(gpu, pass,
                           (Gathering){partials, partial_offset(gpu, k_add(first, reader)), NULL,
                                       s->chunks / readers, readers * each, 1});
    if (readers == 1) return states;
    const State *empty = empty_states(gpu, pass);
    for (int r = 0; r < pass->reductions.count && readers < s->team; r++)
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++)
            states[r].parts[i] =
                k_select(k_eq(reader, gpu->member), states[r].parts[i], empty[r].parts[i]);
    team_combine(gpu, pass, states);
    return states;
}
