// What the blocks of a cluster share: their barrier, and the addresses of each other's memory.
#include "sim/lanewise.h"

// ---- The barrier ----

// A relaxed arrival passes on only what was fenced for the cluster before it.
static void run_arrive(Warp *warp, const Inst *inst) {
    Cluster *cluster = warp->cluster;
    Mask again = warp->mask & (warp->arrived | warp->may_pass);
    if (again)
        sim_raise(warp, inst, first_lane(again), SIM_FAULT_BARRIER,
                  "a thread arrives at the cluster's barrier again before it has waited");
    warp->arrived |= warp->mask;
    cluster->has_arrivals = true;
    if (!warp->checked) return;
    if (inst->form.flags & RELEASE)
        sim_release(warp, cluster->gathered);
    else
        sim_release_fenced(warp, cluster->gathered, REACH_CLUSTER);
}

static void pass(Warp *warp, Path *path) {
    warp->may_pass &= ~path->mask;
    warp->phases_passed = warp->cluster->phase;
    if (warp->checked) sim_join(warp->launch, warp->knows, warp->cluster->released);
    warp->knows->all_started = true;
    path->state = PATH_READY;
    path->pc++;
}

void sim_cluster_wait(Warp *warp, Path *path) {
    Mask absent = path->mask & ~(warp->arrived | warp->may_pass),
         ready = path->mask & warp->may_pass;
    if (absent)
        sim_raise(warp, path->pc, first_lane(absent), SIM_FAULT_BARRIER,
                  "a thread waits at the cluster's barrier without having arrived");
    path->state = PATH_AT_CLUSTER_BARRIER;
    if (ready) pass(warp, sim_split(warp, path, ready));
}

// Threads that have exited count as having arrived, but release nothing.
bool sim_release_cluster(Cluster *cluster) {
    if (!cluster->has_arrivals) return false;
    EACH_WARP (warp, cluster)
        if (warp->live & ~warp->arrived) return false;
    Knowledge *spare = cluster->released;
    cluster->released = cluster->gathered;
    cluster->gathered = spare;
    sim_forget(cluster->launch, spare);
    cluster->has_arrivals = false;
    cluster->phase++;
    EACH_WARP (warp, cluster) {
        warp->may_pass = warp->arrived;
        warp->arrived = 0;
        for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
            if (path->state == PATH_AT_CLUSTER_BARRIER) pass(warp, path);
    }
    return true;
}

static void decode_arrive(Decoder *decoder) {
    ptx_take(decoder, "aligned");
    if (ptx_choose(decoder, "relaxed release") != 0) decoder->inst->form.flags = RELEASE;
    decoder->inst->run = run_arrive;
}

static void decode_wait(Decoder *decoder) {
    ptx_ignore(decoder, "aligned acquire");
    decoder->inst->step = STEP_CLUSTER_WAIT;
}

// ---- Whether the other block is there ----

static _Noreturn void fault_absent(Warp *warp, const Visit *visit, const char *what,
                                   const char *state) {
    sim_blame(warp->cluster, visit->buffer, visit->offset);
    sim_raise(warp, visit->inst, visit->thread % LANES, SIM_FAULT_ABSENT_BLOCK,
              "%s of %s in the block of rank %d, which %s", what, warp->cluster->fault.buffer,
              visit->buffer->owner->rank, state);
}

void sim_visit(Warp *warp, const Inst *inst, unsigned lane, const Buffer *buffer, uint32_t offset,
               const char *what) {
    if (!warp->checked) return;
    Cluster *cluster = warp->cluster;
    Visit *visit = &buffer->owner->visits[warp->agent];
    *visit = (Visit){inst,           buffer,
                     offset,         thread_of(warp, lane),
                     cluster->clock, cluster->phase + (warp->arrived >> lane & 1)};
    if (!warp->knows->all_started) fault_absent(warp, visit, what, "may not have started");
    if (buffer->owner->exited) fault_absent(warp, visit, "use", "may have exited");
}

// It is enough that one of the block's threads outlasts the access.
void sim_check_visits(Cluster *cluster, const Block *block) {
    if (!block->visits) return;
    EACH_WARP (visitor, cluster) {
        const Visit *visit = &block->visits[visitor->agent];
        bool outlasted = !visit->inst;
        for (const Warp *warp = block->warps; !outlasted && warp < block->warps + block->warp_count;
             warp++)
            outlasted = warp->phases_passed > visit->phase ||
                        has_heard(warp, visitor->agent, false, visit->time);
        if (!outlasted) fault_absent(visitor, visit, "use", "may have exited");
    }
}

// ---- Addresses ----

// The address `a` in the block of rank `b`, for the block of rank `c`.
SCALAR(map_address) {
    uint32_t rank = (uint32_t)b, mark = rank == (uint32_t)c ? 0 : MIN(rank, 126) + 1;
    return (a & ~(uint64_t)RANK_BITS) | mark << RANK_SHIFT;
}

SCALAR(rank_of) { return a & RANK_BITS ? ((uint32_t)a >> RANK_SHIFT) - 1 : (uint32_t)b; }

static const Operand own_rank = {SPECIAL_CLUSTER_CTARANK, BANK_SPECIAL, 4};

// `a` may be a variable with an offset, which the last source holds.
SCALAR(map_variable) { return map_address(f, a + d, b, c, 0); }

static Type address_type(Decoder *decoder) {
    bool is_generic = ptx_space(decoder) == SPACE_GENERIC;
    if (!is_generic && !decoder->inst->may_be_remote)
        ptx_malformed(decoder, "needs .shared::cluster");
    return ptx_type(decoder, TYPE(U64) | (is_generic ? 0 : TYPE(U32)));
}

static int64_t decode_address(Decoder *decoder) {
    const Arg *arg = ptx_next(decoder);
    if (arg->kind != ARG_NAME && arg->kind != ARG_NUMBER)
        ptx_malformed(decoder, "needs an address");
    return ptx_base(decoder, arg);
}

static void decode_mapa(Decoder *decoder) {
    ptx_dst(decoder, ptx_next(decoder), address_type(decoder), false);
    int64_t offset = decode_address(decoder);
    ptx_src(decoder, ptx_next(decoder), T_U32, false);
    ptx_add_src(decoder, own_rank);
    ptx_add_src(decoder, ptx_constant(decoder->parser, (uint64_t)offset, 8));
    ptx_use_scalar(decoder, map_variable, FLOW_ALL);
}

static void decode_getctarank(Decoder *decoder) {
    address_type(decoder);
    ptx_dst(decoder, ptx_next(decoder), T_U32, false);
    decode_address(decoder);
    ptx_add_src(decoder, own_rank);
    ptx_use_scalar(decoder, rank_of, FLOW_ALL);
}

const Row ptx_remote_rows[] = {{"barrier.cluster.arrive", 0, SIM_CLASS_BARRIER, decode_arrive},
                               {"barrier.cluster.wait", 0, SIM_CLASS_BARRIER, decode_wait},
                               {"mapa", 0, SIM_CLASS_INTEGER, decode_mapa},
                               {"getctarank", 0, SIM_CLASS_INTEGER, decode_getctarank},
                               {0}};
