// One cluster's state, which is reused from one to the next, and the rounds in which its warps run.
#include "sim/machine.h"

#include <stdlib.h>

// A thread may do other work between its tries at an mbarrier, but hardly this often.
enum { MAX_STALLS = 1 << 12 };

static void set_special(Warp *warp, int special, uint32_t value) {
    EVERY_LANE (l) warp->specials[special].lane[l] = value;
}

static void init_specials(Warp *warp) {
    const Launch *launch = warp->launch;
    Slot *specials = warp->specials;
    uint32_t rank = (uint32_t)warp->block->rank;
    set_special(warp, SPECIAL_CLUSTER_CTARANK, rank);
    set_special(warp, SPECIAL_CLUSTER_NCTARANK, (uint32_t)launch->cluster_size);
    set_special(warp, SPECIAL_IS_EXPLICIT_CLUSTER, all_if(launch->kernel->required_cluster[0]));
    set_special(warp, SPECIAL_WARPID, (uint32_t)warp->index);
    set_special(warp, SPECIAL_DYNAMIC_SHARED, launch->dynamic_shared);
    uint32_t thread[3], rest = thread_of(warp, 0);
    for (int axis = 0; axis < 3; rest /= launch->block[axis], rank /= launch->cluster[axis++]) {
        thread[axis] = rest % launch->block[axis];
        set_special(warp, SPECIAL_NTID + axis, launch->block[axis]);
        set_special(warp, SPECIAL_NCTAID + axis, launch->grid[axis]);
        set_special(warp, SPECIAL_NCLUSTERID + axis, launch->grid[axis] / launch->cluster[axis]);
        set_special(warp, SPECIAL_CLUSTER_CTAID + axis, rank % launch->cluster[axis]);
        set_special(warp, SPECIAL_CLUSTER_NCTAID + axis, launch->cluster[axis]);
    }
    EVERY_LANE (l) {
        for (int axis = 0; axis < 3; axis++) specials[SPECIAL_TID + axis].lane[l] = thread[axis];
        for (int axis = 0; axis < 3 && ++thread[axis] == launch->block[axis]; axis++)
            thread[axis] = 0;
        Mask own = lane_bit[l], below = own - 1,
             masks[] = {own, below | own, below, ~below, ~below ^ own};
        for (int i = 0; i < COUNT_OF(masks); i++) specials[SPECIAL_LANEMASK + i].lane[l] = masks[i];
        specials[SPECIAL_LANEID].lane[l] = (uint32_t)l;
    }
}

static Knowledge *new_knowledge(Cluster *cluster) {
    return sim_new_knowledge(cluster->launch, &cluster->lasting);
}

static void init_warp(Warp *warp, Cluster *cluster, Block *block) {
    Launch *launch = warp->launch = cluster->launch;
    warp->cluster = cluster;
    warp->block = block;
    warp->index = (int)(warp - block->warps);
    warp->agent = block->rank * MAX_WARPS + warp->index;
    warp->checked = launch->checked;
    warp->knows = new_knowledge(cluster);
    warp->banks[BANK_CONSTANT] = launch->kernel->module->constants.items;
    warp->banks[BANK_SPECIAL] = warp->specials;
    warp->banks[BANK_SCRATCH] = cluster->scratch;
    warp->local = (Buffer){"local memory", WINDOW(WINDOW_LOCAL), .space = SPACE_LOCAL};
    init_specials(warp);
}

static void init_block(Block *block, Cluster *cluster) {
    const Launch *launch = cluster->launch;
    block->rank = (int)(block - cluster->blocks);
    block->warp_count = cluster->warp_count / cluster->block_count;
    block->warps = &cluster->warps[(size_t)block->rank * block->warp_count];
    for (int i = 0; i < block->warp_count; i++) init_warp(&block->warps[i], cluster, block);
    for (int i = 0; i < BARRIERS; i++) block->at_barrier[i] = new_knowledge(cluster);
    if (cluster->block_count > 1)
        block->visits = NEW_ARRAY(&cluster->lasting, Visit, launch->agents);
    block->shared = NEW_ARRAY(&cluster->lasting, Buffer, launch->shared.count);
    for (int i = 0; i < launch->shared.count; i++) {
        const SharedRegion *region = &launch->shared.items[i];
        Buffer *buffer = &block->shared[i];
        *buffer = (Buffer){(char *)region->name, WINDOW(WINDOW_SHARED) + region->base, region->size,
                           .space = SPACE_SHARED, .owner = block};
        buffer->data = sim_allocate(region->size, 1);
        buffer->states = sim_allocate(region->size, 1);
    }
}

void sim_cluster_init(Cluster *cluster, Launch *launch) {
    int warps = launch->cluster_size * (int)((launch->threads + LANES - 1) / LANES);
    cluster->launch = launch;
    cluster->warps = sim_allocate((size_t)warps, sizeof(Warp));
    cluster->warp_count = warps;
    cluster->blocks = NEW_ARRAY(&cluster->lasting, Block, launch->cluster_size);
    cluster->block_count = launch->cluster_size;
    cluster->origins = sim_allocate((size_t)launch->kernel->module->sites.count, sizeof(Origin));
    for (int i = 0; i < COUNT_OF(cluster->published); i++)
        cluster->published[i] = new_knowledge(cluster);
    cluster->gathered = new_knowledge(cluster);
    cluster->spare = new_knowledge(cluster);
    cluster->released = new_knowledge(cluster);
    EACH_BLOCK (block, cluster) init_block(block, cluster);
}

void sim_cluster_free(Cluster *cluster) {
    EACH_WARP (warp, cluster) {
        free(warp->slots);
        free(warp->local.data);
        free(warp->local.states);
        free(warp->copies);
    }
    EACH_BLOCK (block, cluster) {
        for (int i = 0; block->shared && i < cluster->launch->shared.count; i++) {
            sim_drop_pages(&block->shared[i], false);
            free(block->shared[i].data);
            free(block->shared[i].states);
        }
    }
    free(cluster->warps);
    free(cluster->origins);
    arena_free(&cluster->lasting);
    arena_free(&cluster->arena);
    free(cluster);
}

static void forget(LaneOrder *order) {
    if (order->has_pairs) *order = (LaneOrder){0};
    order->all = 0;
}

static void start_warp(Warp *warp, const uint32_t index[3]) {
    const Launch *launch = warp->launch;
    for (int axis = 0; axis < 3; axis++) {
        set_special(warp, SPECIAL_CTAID + axis, index[axis]);
        set_special(warp, SPECIAL_CLUSTERID + axis, index[axis] / launch->cluster[axis]);
    }
    warp->live = (Mask)low_bits((int)launch->threads - LANES * warp->index);
    warp->path_count = 1;
    warp->paths[0] = (Path){launch->kernel->insts.items, warp->live};
    warp->polled = warp->has_acquired = false;
    warp->arrived = warp->may_pass = warp->phases_passed = 0;
    warp->copy_count = 0;
    warp->issuer = 0;
    warp->bulk = (BulkGroups){0};
    warp->matrix = (MatrixGroups){0};
    sim_forget(launch, warp->knows);
    forget(&warp->synced);
    forget(&warp->met);
    sim_enter(warp, warp->paths, warp->paths[0].pc);
}

static void start_block(Block *block, const Cluster *cluster) {
    const Launch *launch = cluster->launch;
    memset(&block->ordinal, 0, sizeof *block - offsetof(Block, ordinal));
    block->ordinal = cluster->ordinal << launch->rank_bits | (uint64_t)block->rank;
    if (block->visits) memset(block->visits, 0, (size_t)launch->agents * sizeof(Visit));
    for (Buffer *buffer = block->shared; buffer < block->shared + launch->shared.count; buffer++) {
        memset(buffer->data, 0, buffer->size);
        bool reserved = launch->shared.items[buffer - block->shared].reserved;
        if (launch->checked)
            memset(buffer->states, reserved ? BYTE_DEFINED : BYTE_NEVER, buffer->size);
        sim_clear_stamps(buffer);
    }
    uint32_t index[3];
    sim_block_index(launch, block->ordinal, index);
    EACH_WARP (warp, block) start_warp(warp, index);
}

void sim_cluster_start(Cluster *cluster, uint64_t ordinal) {
    arena_free(&cluster->arena);
    memset(&cluster->ordinal, 0, offsetof(Cluster, scratch) - offsetof(Cluster, ordinal));
    cluster->ordinal = ordinal;
    cluster->clock = 1;
    cluster->printed.arena = &cluster->arena;
    for (int i = 0; i < COUNT_OF(cluster->published); i++)
        sim_forget(cluster->launch, cluster->published[i]);
    sim_forget(cluster->launch, cluster->gathered);
    EACH_BLOCK (block, cluster) start_block(block, cluster);
}

static void fault_if_no_way_out(Cluster *cluster) {
    EACH_WARP (warp, cluster) {
        for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            if (path->mask && path->state == PATH_READY && !path->pc->can_leave)
                sim_raise(warp, path->pc, first_lane(path->mask), SIM_FAULT_ENDLESS,
                          "the kernel does not end: no branch leads out of this loop");
        }
    }
}

// Blames a thread that is running, or else one that waits.
void sim_fault_endless(Cluster *cluster) {
    if (cluster->launch->effort && !cluster->cycle.found) {
        fault_if_no_way_out(cluster);
        cluster->launch->result.counters.blocks_too_long += !cluster->is_blind;
        sim_give_up(cluster);
    }
    Warp *culprit = NULL;
    const Path *where = NULL;
    EACH_WARP (warp, cluster) {
        for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            bool better = !where || (path->state == PATH_READY &&
                                     (where->state != PATH_READY ||
                                      (warp == culprit && path->pc->rank < where->pc->rank)));
            if (path->mask && better) culprit = warp, where = path;
        }
    }
    ENSURE(where);
    if (cluster->cycle.found)
        sim_raise(culprit, where->pc, first_lane(where->mask), SIM_FAULT_ENDLESS,
                  "the kernel does not end: this loop repeats with nothing changed");
    sim_raise(culprit, where->pc, first_lane(where->mask), SIM_FAULT_ENDLESS,
              "the kernel does not end: a block ran out of its budget of %llu warp instructions",
              (unsigned long long)cluster->launch->budget);
}

// Returns whether any thread is left.
static bool note_exits(Cluster *cluster) {
    bool any = false;
    EACH_BLOCK (block, cluster) {
        bool live = false;
        EACH_WARP (warp, block) live |= warp->live != 0;
        if (!live && !block->exited && cluster->launch->checked) {
            if (cluster->launch->uses_proxy) sim_check_copies(block);
            sim_check_visits(cluster, block);
        }
        block->exited = !live;
        any |= live;
    }
    return any;
}

RunResult sim_cluster_run(Cluster *cluster) {
    const Launch *launch = cluster->launch;
    cluster->impatience = 0;
    for (;;) {
        for (; cluster->next_warp < cluster->warp_count; cluster->next_warp++) {
            Warp *warp = &cluster->warps[cluster->next_warp];
            if (warp->live && !sim_warp_run(warp)) return RUN_NEEDS_TURN;
        }
        if (!note_exits(cluster)) return RUN_FINISHED;
        bool released = sim_release_cluster(cluster);
        EACH_BLOCK (block, cluster) released |= sim_release_barriers(block);
        if (!released && !cluster->progressed) sim_fault_deadlock(cluster);
        if (released) cluster->stalls = 0;
        if (cluster->stalls++ > MAX_STALLS) sim_fault_stalled(cluster);
        cluster->next_warp = 0;
        cluster->progressed = false;
        if (cluster->stalls <= 1) sim_look_for_cycle(cluster); // A stall gets a better report.
        if ((cluster->cycle.found && !cluster->cycle.polls_others) ||
            (cluster->steps + cluster->toil) / (uint64_t)cluster->block_count > launch->budget)
            sim_fault_endless(cluster);
        if (cluster->ordinal >= launch->stop_at || launch->restart) return RUN_ABANDONED;
        if (cluster->impatience >= POLLS_REMEMBERED * POLLS_REMEMBERED) return RUN_PAUSED;
    }
}
