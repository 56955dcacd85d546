// Runs one block of a GPU kernel that is built by hand, on any device that takes host memory.
#pragma once

#include "kernel/build.h"
#include "runtime/variant.h"

enum { HAND_THREADS = 128, MOST_BINDINGS = 64 };

typedef struct {
    Arena arena;
    Device device;
    Graph *graph;
    Kernel *kernel;
    Launch launch;
    kf_tensor args[MOST_BINDINGS];
    int64_t lengths[MOST_BINDINGS];
} Hand;

// `device` may end in "/cuda", for that printer.
void hand_start(Hand *hand, const char *device);
// A binding of zeros. Inputs come first, and every element of an output must be stored.
const Array *hand_binding(Hand *hand, kf_role role, kf_dtype dtype, int64_t length);
Val hand_scalar(Hand *hand, kf_dtype dtype, Bits bits);
void *hand_element(const Hand *hand, const Array *binding, int64_t index);
// Both finish the kernel first.
const char *hand_text(Hand *hand);
void hand_run(Hand *hand);
void hand_free(Hand *hand);

// A kernel of random ops, lanes, loops and branches, whose results are the same on any target.
// Its values are named from `hints`, which ends with NULL.
void random_kernel(Hand *hand, uint64_t seed, const char *const *hints);
