// Lets a host look into the launches of the device `sim`, through Device.watch.
#pragma once

#include "base/arena.h"
#include "sim/sim.h"

typedef struct {
    int stage, phase;
    int64_t grid[3];
    const int *block;
    int cluster;
    unsigned dynamic_shared;
    const struct Variant *variant;
} WatchedLaunch;

typedef struct Watch {
    SimOptions options;
    uint64_t sample, seed; // as for sample_blocks
    // Called after each launch with the simulator's context current, for sim_counters() and the
    // like. It may be NULL.
    void (*launched)(void *context, const WatchedLaunch *launch);
    void *context;
} Watch;

// Unless `sample` is 0 or covers all, lists that many of `total` blocks in `options`: the last, the
// first, and others at random.
void sample_blocks(Arena *arena, SimOptions *options, uint64_t total, uint64_t sample,
                   uint64_t seed);
