// Proves a loop endless long before the budget ends: the threads are in a state that they were in
// before, and no memory has changed since.
#include "sim/machine.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

// A state is hashed once in this many rounds without a change.
enum { QUIET_ROUNDS = 16 };

static uint64_t state_of(const Cluster *cluster) {
    uint64_t hash = 0;
    EACH_WARP (warp, cluster) {
        hash = XXH64(warp->slots, warp->slot_capacity * sizeof(Slot), hash);
        for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            uint64_t facts[] = {(uintptr_t)path->pc, path->mask,    path->frame,
                                path->state,         path->yielded, warp->arrived};
            hash = XXH64(facts, sizeof facts, hash);
        }
    }
    return hash;
}

// Each state is compared with the one at the latest power of two, which finds a cycle of any
// length.
void sim_look_for_cycle(Cluster *cluster) {
    Cycle *cycle = &cluster->cycle;
    if (cycle->changes != cluster->changes) *cycle = (Cycle){cluster->changes};
    if (cycle->found || ++cycle->rounds % QUIET_ROUNDS) return;
    uint64_t state = state_of(cluster);
    cycle->found = cycle->rounds > QUIET_ROUNDS && state == cycle->state;
    if (cycle->found || cycle->rounds & (cycle->rounds - 1)) return;
    cycle->state = state;
    cycle->polls_others = false;
}
