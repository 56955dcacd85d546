// One block's state, which is reused from block to block, and the rounds in which its warps run.
#include "sim/machine.h"

#include <stdlib.h>

static void init_warp(Warp *warp, Block *block, int index) {
    const Launch *launch = block->launch;
    Slot *specials = warp->specials;
    warp->block = block;
    warp->index = index;
    warp->checked = launch->checked;
    warp->banks[BANK_CONSTANT] = launch->kernel->module->constants.items;
    warp->banks[BANK_SPECIAL] = specials;
    warp->banks[BANK_SCRATCH] = block->scratch;
    warp->local = (Buffer){"local memory", WINDOW(WINDOW_LOCAL), .space = SPACE_LOCAL};
    EVERY_LANE (l) {
        uint32_t rest = thread_of(warp, (unsigned)l);
        for (int axis = 0; axis < 3; rest /= launch->block[axis++]) {
            specials[SPECIAL_TID + axis].lane[l] = rest % launch->block[axis];
            specials[SPECIAL_NTID + axis].lane[l] = launch->block[axis];
            specials[SPECIAL_NCTAID + axis].lane[l] = launch->grid[axis];
        }
        Mask own = lane_bit[l], below = own - 1,
             masks[] = {own, below | own, below, ~below, ~below ^ own};
        for (int i = 0; i < COUNT_OF(masks); i++) specials[SPECIAL_LANEMASK + i].lane[l] = masks[i];
        specials[SPECIAL_LANEID].lane[l] = (uint32_t)l;
        specials[SPECIAL_WARPID].lane[l] = (uint32_t)index;
        specials[SPECIAL_DYNAMIC_SHARED].lane[l] = launch->dynamic_shared;
    }
}

void sim_block_init(Block *block, Launch *launch) {
    int warps = (int)(launch->threads + LANES - 1) / LANES;
    block->launch = launch;
    block->warps = sim_allocate((size_t)warps, sizeof(Warp));
    block->warp_count = warps;
    for (int i = 0; i < warps; i++) init_warp(&block->warps[i], block, i);
    block->origins = sim_allocate((size_t)launch->kernel->module->sites.count, sizeof(Origin));
    block->shared = sim_allocate((size_t)launch->shared.count, sizeof(Buffer));
    for (int i = 0; i < launch->shared.count; i++) {
        const SharedRegion *region = &launch->shared.items[i];
        Buffer *buffer = &block->shared[i];
        *buffer = (Buffer){(char *)region->name, WINDOW(WINDOW_SHARED) + region->base, region->size,
                           .space = SPACE_SHARED};
        buffer->data = sim_allocate(region->size, 1);
        buffer->states = sim_allocate(region->size, 1);
    }
}

void sim_block_free(Block *block) {
    for (Warp *warp = block->warps; warp && warp < block->warps + block->warp_count; warp++) {
        free(warp->slots);
        free(warp->local.data);
        free(warp->local.states);
        free(warp->copies);
    }
    for (int i = 0; block->shared && i < block->launch->shared.count; i++) {
        sim_drop_pages(&block->shared[i], false);
        free(block->shared[i].data);
        free(block->shared[i].states);
    }
    free(block->shared);
    free(block->warps);
    free(block->origins);
    arena_free(&block->arena);
    free(block);
}

static void forget(LaneOrder *order) {
    if (order->has_pairs) *order = (LaneOrder){0};
    order->all = 0;
}

static void start_warp(Warp *warp, const uint32_t index[3]) {
    const Launch *launch = warp->block->launch;
    for (int axis = 0; axis < 3; axis++)
        EVERY_LANE (l) warp->specials[SPECIAL_CTAID + axis].lane[l] = index[axis];
    warp->live = (Mask)low_bits((int)launch->threads - LANES * warp->index);
    warp->path_count = 1;
    warp->paths[0] = (Path){launch->kernel->insts.items, warp->live};
    warp->polled = warp->has_acquired = false;
    warp->copy_count = 0;
    warp->knows = (Knowledge){0};
    forget(&warp->synced);
    forget(&warp->met);
    sim_enter(warp, warp->paths, warp->paths[0].pc);
}

void sim_block_start(Block *block, uint64_t ordinal) {
    const Launch *launch = block->launch;
    arena_free(&block->arena);
    memset(&block->ordinal, 0, offsetof(Block, scratch) - offsetof(Block, ordinal));
    block->ordinal = ordinal;
    block->clock = 1;
    block->printed.arena = &block->arena;
    for (Buffer *buffer = block->shared; buffer < block->shared + launch->shared.count; buffer++) {
        memset(buffer->data, 0, buffer->size);
        bool reserved = launch->shared.items[buffer - block->shared].reserved;
        if (launch->checked)
            memset(buffer->states, reserved ? BYTE_DEFINED : BYTE_NEVER, buffer->size);
        sim_clear_stamps(buffer);
    }
    uint32_t index[3];
    sim_block_index(launch, ordinal, index);
    for (int i = 0; i < block->warp_count; i++) start_warp(&block->warps[i], index);
}

// Blames a thread that is running, or else one that waits.
void sim_fault_endless(Block *block) {
    Warp *culprit = NULL;
    const Path *where = NULL;
    for (Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        for (const Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            bool better = !where || (path->state == PATH_READY &&
                                     (where->state != PATH_READY ||
                                      (warp == culprit && path->pc->rank < where->pc->rank)));
            if (path->mask && better) culprit = warp, where = path;
        }
    }
    ENSURE(where);
    sim_raise(culprit, where->pc, first_lane(where->mask), SIM_FAULT_ENDLESS,
              "the kernel does not end: a block ran out of its budget of %llu warp instructions",
              (unsigned long long)block->launch->budget);
}

RunResult sim_block_run(Block *block) {
    const Launch *launch = block->launch;
    block->impatience = 0;
    for (;;) {
        bool live = false;
        for (; block->next_warp < block->warp_count; block->next_warp++) {
            Warp *warp = &block->warps[block->next_warp];
            if (warp->live && !sim_warp_run(warp)) return RUN_NEEDS_TURN;
        }
        for (int i = 0; i < block->warp_count; i++) live |= block->warps[i].live != 0;
        if (!live) return RUN_FINISHED;
        if (!sim_release_barriers(block) && !block->progressed) sim_fault_deadlock(block);
        block->next_warp = 0;
        block->progressed = false;
        if (block->steps + block->toil > launch->budget) sim_fault_endless(block);
        if (block->ordinal >= launch->stop_at || launch->restart) return RUN_ABANDONED;
        if (block->impatience >= POLLS_REMEMBERED * POLLS_REMEMBERED) return RUN_PAUSED;
    }
}
