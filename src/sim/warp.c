// Runs a warp. Lanes that diverge form paths; the path furthest behind runs until it catches up
// with another, and paths at one place merge. A path that spins lets the others go first.
#include "sim/machine.h"

// A warp gives way after this many instructions, or loops that only poll.
enum { SLICE = 1 << 14, SPINS = 16 };

typedef enum { GO_ON, NEED_TURN } Outcome;

typedef struct {
    uint64_t end; // in the cluster's steps
    int spins;
} Slice;

Path *sim_split(Warp *warp, Path *path, Mask lanes) {
    if (lanes == path->mask) return path;
    Path *part = &warp->paths[warp->path_count++];
    *part = *path;
    part->mask = lanes;
    path->mask &= ~lanes;
    return part;
}

static void merge_paths(Warp *warp) {
    int count = 0;
    for (int i = 0; i < warp->path_count; i++) {
        Path path = warp->paths[i], *same = warp->paths;
        if (!path.mask) continue;
        while (same < warp->paths + count &&
               (same->pc != path.pc || same->state != path.state || same->frame != path.frame ||
                same->stack != path.stack || same->depth != path.depth ||
                same->barrier != path.barrier))
            same++;
        if (same == warp->paths + count) {
            warp->paths[count++] = path;
        } else {
            same->mask |= path.mask;
            same->yielded &= path.yielded;
        }
    }
    warp->path_count = count;
}

static bool runs_before(const Path *a, const Path *b) {
    if (a->yielded != b->yielded) return b->yielded;
    return a->depth != b->depth ? a->depth > b->depth : a->pc->rank < b->pc->rank;
}

// The path to run, or NULL. It should stop at the rank `limit`, where another waits.
static Path *choose_path(Warp *warp, uint32_t *limit) {
    if (warp->path_count > 1) merge_paths(warp);
    Path *best = NULL, *end = warp->paths + warp->path_count;
    for (Path *path = warp->paths; path < end; path++)
        if (path->state == PATH_READY && path->mask && (!best || runs_before(path, best)))
            best = path;
    *limit = UINT32_MAX;
    if (!best) return NULL;
    bool all_yielded = best->yielded;
    for (Path *path = warp->paths; path < end; path++) {
        if (all_yielded) path->yielded = false;
        if (path != best && path->state == PATH_READY && !path->yielded &&
            path->depth == best->depth)
            *limit = MIN(*limit, path->pc->rank);
    }
    return best;
}

// Where a guard is unwritten, so is the result. An instruction with effects must know its guard.
static void doubt_guard(Warp *warp, const Inst *inst, Mask lanes) {
    if (!inst->flow) sim_require_written(warp, inst, inst->guard, lanes, "a branch");
    uint32_t origin = slot_of(warp, inst->guard)->origin;
    if (warp->mask) sim_flow(warp, inst), inst->run(warp, inst);
    for (int i = 0; i < inst->dst_count; i++)
        mark_operand(warp, inst->dst[i], lanes, lanes, origin);
    warp->mask = 0;
}

INLINE void run_checked(Warp *warp, const Inst *inst) {
    Mask unwritten = 0;
    for (int i = 0; i < inst->src_count; i++) {
        const Slot *slot = slot_of(warp, inst->src[i]);
        unwritten |= unwritten_in(slot, 4) | (inst->src[i].wide ? unwritten_in(slot + 1, 4) : 0);
    }
    if (unwritten & warp->mask)
        sim_flow(warp, inst);
    else
        for (int i = 0; i < inst->dst_count; i++)
            mark_operand(warp, inst->dst[i], warp->mask, 0, 0);
}

static void branch_by_table(Warp *warp, Path *path, const Inst *inst) {
    if (warp->checked) sim_require_written(warp, inst, inst->src[0], path->mask, "a branch");
    for (Mask left = path->mask; left;) {
        uint64_t index = lane_value(warp, inst->src[0], first_lane(left));
        if (index >= (uint64_t)inst->target_count)
            sim_raise(warp, inst, first_lane(left), SIM_FAULT_OUT_OF_BOUNDS,
                      "branch to target %llu of %d", (unsigned long long)index, inst->target_count);
        Mask same = left & lanes_equal(warp, inst->src[0], index);
        sim_split(warp, path, same)->pc = inst->targets[index];
        left &= ~same;
    }
}

// Takes the running lanes of a path through an instruction that changes where or whether they run.
static void steer(Warp *warp, Path *path, const Inst *inst) {
    Path *running = sim_split(warp, path, warp->mask);
    if (running != path) path->pc++;
    select_path(warp, running);
    switch ((Step)inst->step) {
    case STEP_BRANCH:
        if (inst->src_count)
            branch_by_table(warp, running, inst);
        else
            running->pc = inst->targets[0];
        break;
    case STEP_CALL: sim_call(warp, running); break;
    case STEP_RETURN: sim_return(warp, running); break;
    case STEP_BARRIER: sim_arrive(warp, running); break;
    case STEP_CLUSTER_WAIT: sim_cluster_wait(warp, running); break;
    case STEP_MATRIX_WAIT: sim_matrix_wait(warp, running); break;
    case STEP_EXIT:
        warp->live &= ~running->mask;
        running->mask = 0;
        break;
    default: running->state = PATH_GATHERING;
    }
}

VECTORISED static Outcome run_path(Warp *warp, Path *path, uint32_t limit, Slice *slice) {
    Cluster *cluster = warp->cluster;
    const bool checked = warp->checked, counting = cluster->launch->counting;
    const Mask lanes = path->mask;
    const uint64_t lane_count = (uint64_t)__builtin_popcount(lanes);
    select_path(warp, path);
    do {
        const Inst *inst = path->pc;
        if (inst->takes_turn && !cluster->has_turn) return NEED_TURN;
        cluster->steps++;
        cluster->thread_steps += lane_count;
        if (counting) cluster->counters.by_class[inst->tally]++;
        warp->mask = lanes;
        if (inst->guarded) {
            warp->mask &= true_lanes(warp, inst->guard);
            Mask doubtful = checked ? unwritten_lanes(warp, inst->guard) & lanes : 0;
            if (doubtful) doubt_guard(warp, inst, doubtful);
        }
        if (checked && inst->is_watched && warp->mask) sim_watch_registers(warp, inst);
        if (!warp->mask) {
            path->pc++;
        } else if (inst->step == STEP_PLAIN ||
                   (inst->step == STEP_COLLECTIVE && sim_gathered(warp, inst))) {
            if (checked && inst->flow) run_checked(warp, inst);
            inst->run(warp, inst);
            path->pc++;
        } else if (inst->step == STEP_BRANCH && warp->mask == lanes && !inst->src_count) {
            path->pc = inst->targets[0];
            if (cluster->steps + cluster->toil >= slice->end || warp->polled) return GO_ON;
        } else {
            steer(warp, path, inst);
            return GO_ON;
        }
    } while (path->pc->rank < limit);
    return GO_ON;
}

bool sim_warp_run(Warp *warp) {
    Cluster *cluster = warp->cluster;
    Slice slice = {cluster->steps + cluster->toil + MIN(SLICE, cluster->launch->budget)};
    warp->stall.inst = NULL;
    for (bool ran = false;; ran = true) {
        uint32_t limit;
        Path *path = choose_path(warp, &limit);
        if (!path && sim_run_gathered(warp)) continue;
        if (!path && ran) cluster->stalls = 0;
        if (!path) return true;
        cluster->progressed = true;
        Mask lanes = path->mask;
        if (run_path(warp, path, limit, &slice) == NEED_TURN) return false;
        slice.spins += warp->stall.inst ? SPINS : warp->polled;
        warp->polled = false;
        if (slice.spins < SPINS && cluster->steps + cluster->toil < slice.end) continue;
        // Lanes in a long loop hold the others back, to meet them again, unless they may be
        // waiting for them.
        for (int i = 0; i < warp->path_count; i++)
            if (warp->paths[i].mask & lanes && (slice.spins || warp->has_acquired))
                warp->paths[i].yielded = true;
        if (!warp->stall.inst) cluster->stalls = 0;
        warp->has_acquired = false;
        sim_run_gathered(warp);
        return true;
    }
}
