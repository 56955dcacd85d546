// What orders one thread's accesses before another's. Each block has a clock that ticks at every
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
        order_lanes(reads_only ? &warp->met : &warp->synced, lanes, warp->live, tick(warp->block));
}

void sim_join(Knowledge *into, const Knowledge *other) {
    for (int i = 0; i < MAX_WARPS; i++) into->warps[i] = MAX(into->warps[i], other->warps[i]);
    into->acquired = MAX(into->acquired, other->acquired);
    into->acquired_globally |= other->acquired_globally;
}

// A fence publishes the warp's own accesses, and all that it has come after.
void sim_publish(Warp *warp, bool globally) {
    Block *block = warp->block;
    Launch *launch = block->launch;
    if (!warp->checked) return;
    uint32_t *outside = NULL;
    if (globally) {
        void **slot =
            table_slot(&launch->published, &launch->arena, &block->ordinal, sizeof block->ordinal);
        if (!*slot) *slot = NEW_ARRAY(&launch->arena, uint32_t, block->warp_count);
        outside = *slot;
    }
    uint32_t now = tick(block);
    for (int i = 0; i < block->warp_count; i++) {
        uint32_t time = i == warp->index ? now : MAX(warp->knows.warps[i], block->barrier_time);
        time = MAX(time, MIN(block->published[i], warp->knows.acquired));
        block->published[i] = MAX(block->published[i], time);
        if (outside) outside[i] = MAX(outside[i], time);
    }
}

void sim_acquire(Warp *warp, bool globally) {
    warp->has_acquired = true;
    warp->knows.acquired = warp->block->clock;
    warp->knows.acquired_globally |= globally;
}
