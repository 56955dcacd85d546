// The numbers that a launch needs, from the sizes of a call.
#include "schedule/schedule.h"

Bits slot_size_bits(const Slot *slot, const int64_t *sizes) {
    int64_t size = expr_evaluate(slot->size, sizes);
    if (slot->kind == SLOT_SIZE) return (Bits)size;
    uint64_t divisor = (uint64_t)MIN(MAX(size, 1), (int64_t)1 << 31);
    int shift = 31 + (divisor > 1 ? 64 - __builtin_clzll(divisor - 1) : 0);
    return slot->kind == SLOT_SHIFT ? (Bits)shift : (((Bits)1 << shift) + divisor - 1) / divisor;
}

int64_t launch_blocks(const Launch *launch, const int64_t *sizes) {
    int64_t tasks = expr_evaluate(launch->tasks, sizes), most = launch->kernel->target->max_blocks;
    return tasks <= most ? tasks : most - most % MAX(launch->kernel->cluster_size, 1);
}

bool launch_grid(const Launch *launch, const int64_t *sizes, int64_t grid[3]) {
    grid[0] = launch_blocks(launch, sizes);
    grid[1] = grid[2] = 1;
    return grid[0] > 0;
}
