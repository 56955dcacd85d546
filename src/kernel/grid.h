// Kernels that are written for a grid of threads, and the ways to run one without a GPU.
//
// Their blocks and grids have one dimension, and their offsets and loops are i64.
#pragma once

#include "index/expr.h"
#include "kernel/kernel.h"

// What a launch passes for one of the kernel's parameters.
typedef struct {
    enum { FEED_PORT, FEED_SCALAR, FEED_SIZE, FEED_NUMBER, FEED_FAULT } kind;
    int source; // the call's port, or the graph's argument
    const Expr *size;
    const struct Node
        *number; // arithmetic on scalars, which a target without f64 leaves to the host
} Feed;

typedef struct Grid {
    const Kernel *kernel;
    VEC(Feed) feeds;
    const Expr *blocks;
    const char *description;
} Grid;

static inline void check_block_count(const char *name, int64_t blocks, const Target *target) {
    if (blocks > target->max_blocks)
        fail(KF_UNSUPPORTED, "'%s' would have %lld blocks, but a grid may have at most %lld", name,
             (long long)blocks, (long long)target->max_blocks);
}

// ---- uniform.c ----

// The first barrier that only some of a block's threads may reach, or exchange that only some of a
// subgroup's may, or NULL. `agreed` holds the values that a subgroup's threads are known to share.
Val kernel_find_divergence(const Kernel *kernel, const Table *agreed);

// ---- thread_loops.c ----

// The GPU that a CPU pretends to be.
Target grid_target(const Target *cpu);

// The parameters are the original's, the first and the last block to run, and one of scratch for
// each dtype that needs some.
typedef struct {
    Kernel *kernel;
    int64_t scratch[DTYPE_COUNT]; // elements
} ThreadLoops;

// A CPU kernel that runs a block's threads as loops, from one barrier or exchange to the next.
// `kernel` was built for grid_target(cpu), and has no divergence.
ThreadLoops kernel_loop_threads(const Kernel *kernel, const Target *cpu);

// ---- interpret.c ----

// Runs the blocks one after another, and the threads of each in step. `slots` has the address or
// the bits of each parameter.
void kernel_interpret(Arena *arena, const Kernel *kernel, const uint64_t *slots, int64_t blocks);
