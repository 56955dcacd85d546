// A block's barriers. Threads that have exited count as having arrived.
#include "sim/parser.h"

typedef enum { BARRIER_SYNC, BARRIER_ARRIVE, BARRIER_POPC, BARRIER_AND, BARRIER_OR } BarrierOp;

static bool is_complete(const Barrier *barrier, const Warp *warp) {
    return !(warp->live & ~barrier->arrived[warp->index]);
}

static void give_result(Warp *warp, const Path *path, const Barrier *barrier) {
    const Inst *inst = path->pc;
    uint32_t result = inst->form.op == BARRIER_POPC  ? barrier->votes
                      : inst->form.op == BARRIER_AND ? all_if(barrier->votes == barrier->voters)
                                                     : all_if(barrier->votes);
    Slot *slot = warp->slots + path->frame + inst->dst[0].slot;
    fill_lanes(slot, result, path->mask);
    mark_slot(slot, path->mask, 0, 0);
}

static bool try_release(Block *block, int id) {
    Barrier *barrier = &block->barriers[id];
    uint32_t arrived = 0, missing = 0;
    for (int i = 0; i < block->warp_count; i++) {
        bool complete = is_complete(barrier, &block->warps[i]);
        missing += !complete;
        arrived += complete && barrier->arrived[i] ? LANES : 0;
    }
    if (missing && (!barrier->expected || arrived < barrier->expected)) return false;

    if (!barrier->expected) block->barrier_time = tick(block->warps->cluster);
    Barrier next = {0};
    for (int i = 0; i < block->warp_count; i++) {
        Warp *warp = &block->warps[i];
        if (!is_complete(barrier, warp)) next.arrived[i] = barrier->arrived[i];
        if (next.arrived[i]) next.inst = barrier->inst, next.expected = barrier->expected;
        for (Path *path = warp->paths; !next.arrived[i] && path < warp->paths + warp->path_count;
             path++) {
            if (path->state != PATH_AT_BARRIER || path->barrier != id) continue;
            if (path->pc->dst_count) give_result(warp, path, barrier);
            if (warp->checked) sim_join(warp->launch, warp->knows, block->at_barrier[id]);
            path->state = PATH_READY;
            path->barrier = 0;
            path->pc++;
        }
    }
    *barrier = next;
    return true;
}

bool sim_release_barriers(Block *block) {
    bool released = false;
    for (int id = 0; id < BARRIERS; id++)
        if (block->barriers[id].inst) released |= try_release(block, id);
    return released;
}

// The sources are the barrier's number, the count of threads or 0 for all, and a vote.
void sim_arrive(Warp *warp, Path *path) {
    Block *block = warp->block;
    const Inst *inst = path->pc;
    unsigned lane = first_lane(path->mask);
    for (int i = 0; warp->checked && i < inst->src_count; i++)
        sim_require_written(warp, inst, inst->src[i], path->mask, "a barrier");
    uint32_t id = (uint32_t)lane_value(warp, inst->src[0], lane);
    uint32_t expected = (uint32_t)lane_value(warp, inst->src[1], lane);
    if (id >= BARRIERS || expected % LANES)
        sim_raise(warp, inst, lane, SIM_FAULT_BARRIER, "there is no barrier %u for %u threads", id,
                  expected);
    path = sim_split(warp, path, path->mask & lanes_equal(warp, inst->src[0], id));

    Barrier *barrier = &block->barriers[id];
    if (!barrier->inst) {
        if (warp->checked) sim_forget(warp->launch, block->at_barrier[id]);
        barrier->inst = inst;
        barrier->first_thread = thread_of(warp, lane);
        barrier->expected = expected;
    }
    if (warp->checked && !expected && inst != barrier->inst &&
        inst->form.flags & barrier->inst->form.flags & ALIGNED) {
        warp->cluster->fault.other = place_in(warp, inst, lane);
        sim_raise(&block->warps[barrier->first_thread / LANES], barrier->inst,
                  barrier->first_thread % LANES, SIM_FAULT_BARRIER,
                  "a live thread never reaches this barrier, and waits at another");
    }
    barrier->arrived[warp->index] |= path->mask;
    barrier->voters += (uint32_t)__builtin_popcount(path->mask);
    if (inst->dst_count)
        barrier->votes += (uint32_t)__builtin_popcount(path->mask & true_lanes(warp, inst->src[2]));
    if (warp->checked) {
        sim_join(warp->launch, block->at_barrier[id], warp->knows);
        if (expected) block->at_barrier[id]->times[warp->agent] = tick(warp->cluster);
    }
    if (inst->form.op == BARRIER_ARRIVE) {
        warp->cluster->changes++;
        path->pc++;
    } else {
        path->state = PATH_AT_BARRIER;
        path->barrier = (uint8_t)id;
    }
    if (expected) try_release(block, (int)id);
}

// The lanes of `other` that a lane waits for.
static Mask awaited_lanes(const Warp *warp, const Path *path, unsigned lane, const Warp *other) {
    switch ((PathState)path->state) {
    case PATH_GATHERING: return other == warp ? sim_members(warp, path->pc, lane) & ~path->mask : 0;
    case PATH_AT_WARPGROUP:
        return all_if(other->agent / WARPGROUP == warp->agent / WARPGROUP &&
                      other->matrix.committed < warp->matrix.committed);
    case PATH_AT_CLUSTER_BARRIER: return ~other->arrived;
    default:
        return other->block == warp->block
                   ? ~warp->block->barriers[path->barrier].arrived[other->index]
                   : 0;
    }
}

// Every live thread waits. Reports the first, and one of those that it waits for.
void sim_fault_deadlock(Cluster *cluster) {
    Warp *warp = cluster->warps;
    while (!warp->live) warp++;
    Path *path = warp->paths;
    while (!(path->mask >> first_lane(warp->live) & 1)) path++;
    select_path(warp, path);
    unsigned lane = first_lane(path->mask);
    EACH_WARP (other, cluster) {
        Mask awaited = awaited_lanes(warp, path, lane, other);
        for (int i = 0; i < other->path_count && !cluster->fault.other.ptx_line; i++)
            if (other->paths[i].mask & awaited)
                cluster->fault.other =
                    place_in(other, other->paths[i].pc, first_lane(other->paths[i].mask & awaited));
    }
    sim_raise(warp, path->pc, lane, SIM_FAULT_BARRIER, "a live thread never reaches this %s",
              path->state == PATH_GATHERING      ? "warp-wide instruction"
              : path->state == PATH_AT_WARPGROUP ? "group of wgmma"
                                                 : "barrier");
}

static void decode_barrier(Decoder *decoder) {
    Inst *inst = decoder->inst;
    ptx_take(decoder, "cta");
    if (ptx_take(decoder, "aligned") || strcmp(decoder->row->name, "bar") == 0)
        inst->form.flags = ALIGNED;
    int op = ptx_require(decoder, "sync arrive red");
    bool reduces = op == BARRIER_POPC;
    if (reduces) {
        op += ptx_require(decoder, "popc and or");
        ptx_dst(decoder, ptx_next(decoder),
                ptx_type(decoder, op == BARRIER_POPC ? TYPE(U32) : TYPE(PRED)), false);
    }
    ptx_src(decoder, ptx_next(decoder), T_U32, false);
    if (op == BARRIER_ARRIVE || decoder->args.count - decoder->args_taken > reduces)
        ptx_src(decoder, ptx_next(decoder), T_U32, false);
    else
        ptx_add_src(decoder, (Operand){0});
    if (reduces) ptx_src(decoder, ptx_next(decoder), T_PRED, false);
    inst->form.op = (uint8_t)op;
    inst->step = STEP_BARRIER;
}

const Row ptx_barrier_rows[] = {{"bar", 0, SIM_CLASS_BARRIER, decode_barrier},
                                {"barrier", 0, SIM_CLASS_BARRIER, decode_barrier},
                                {0}};
