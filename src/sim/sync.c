// What orders one thread's accesses before another's. Each cluster has a clock that ticks at every
// synchronisation, so "comes after" is a time for each party that one has heard from.
#include "sim/machine.h"

VECTORISED static void order_lanes(LaneOrder *order, Mask lanes, Mask live, uint32_t time) {
    if (!(live & ~lanes)) {
        order->all = time;
        return;
    }
    uint32_t joined[LANES];
    EVERY_LANE (l) joined[l] = time & all_if(lanes & lane_bit[l]);
    EACH_LANE (member, lanes)
        EVERY_LANE (l) joined[l] = MAX(joined[l], order->pairs[member][l]);
    EACH_LANE (member, lanes) memcpy(order->pairs[member], joined, sizeof joined);
    order->has_pairs = true;
}

void sim_sync_lanes(Warp *warp, Mask lanes, bool reads_only) {
    if (warp->checked)
        order_lanes(reads_only ? &warp->met : &warp->synced, lanes, warp->live,
                    tick(warp->cluster));
}

static size_t knowledge_size(const Launch *launch) {
    return sizeof(Knowledge) + (size_t)launch->known_times * sizeof(uint32_t);
}

Knowledge *sim_new_knowledge(const Launch *launch, Arena *arena) {
    return arena_alloc(arena, 1, knowledge_size(launch));
}

void sim_forget(const Launch *launch, Knowledge *knowledge) {
    memset(knowledge, 0, knowledge_size(launch));
}

VECTORISED void sim_join(const Launch *launch, Knowledge *restrict into,
                         const Knowledge *restrict other) {
    for (int first = 0, end = launch->known_times; first < end; first += MAX_WARPS) {
        uint32_t *restrict to = into->times + first;
        const uint32_t *restrict from = other->times + first;
        for (int i = 0; i < MAX_WARPS; i++) to[i] = MAX(to[i], from[i]);
    }
    into->acquired = MAX(into->acquired, other->acquired);
    into->acquired_globally |= other->acquired_globally;
    into->all_started |= other->all_started;
}

void sim_release(Warp *warp, Knowledge *into) {
    const Launch *launch = warp->launch;
    const Block *block = warp->block;
    if (into != warp->knows) sim_join(launch, into, warp->knows);
    uint32_t acquired = warp->knows->acquired;
    for (int at = 0; acquired && at < launch->known_times; at++) {
        bool same_block = at % launch->agents / MAX_WARPS == block->rank;
        uint32_t fenced = warp->cluster->published[!same_block]->times[at];
        into->times[at] = MAX(into->times[at], MIN(fenced, acquired));
    }
    uint32_t *own = into->times + warp->agent - warp->index;
    for (int i = 0; i < block->warp_count; i++) own[i] = MAX(own[i], block->barrier_time);
    into->times[warp->agent] = tick(warp->cluster);
}

void sim_release_fenced(Warp *warp, Knowledge *into, Reach reach) {
    const Launch *launch = warp->launch;
    sim_join(launch, into, warp->cluster->published[reach]);
    // Work that was waited for has ended, and needs no fence.
    for (int at = KNOWN_COPIES * launch->agents; at < launch->known_times; at++)
        into->times[at] = MAX(into->times[at], warp->knows->times[at]);
}

void sim_publish(Warp *warp, Reach reach) {
    Cluster *cluster = warp->cluster;
    Launch *launch = warp->launch;
    if (!warp->checked) return;
    sim_release(warp, cluster->published[REACH_BLOCK]);
    if (reach >= REACH_CLUSTER) sim_release(warp, cluster->published[REACH_CLUSTER]);
    if (reach < REACH_DEVICE) return;
    void **slot =
        table_slot(&launch->published, &launch->arena, &cluster->ordinal, sizeof cluster->ordinal);
    if (!*slot) *slot = sim_new_knowledge(launch, &launch->arena);
    sim_release(warp, *slot);
}

void sim_acquire(Warp *warp, bool globally) {
    if (globally && warp->launch->is_partial) sim_give_up(warp->cluster);
    warp->has_acquired = true;
    warp->knows->acquired = warp->cluster->clock;
    warp->knows->acquired_globally |= globally;
}
