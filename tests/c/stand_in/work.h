// The stand-in's GPUs, their memory, and the work that waits for them. Nothing here locks.
#pragma once

#include "stand_in.h"

#include "base/arena.h"
#include "sim/sim.h"

enum { MAX_PARAMS = 512, PINNED = -1 };

typedef struct {
    int number, generation;
    CuContext simulated;
    CuResult fault; // stays, as a real context's does
} Card;

typedef struct Allocation {
    char *start;
    size_t bytes;
    int gpu; // or PINNED
    bool live, owned, is_workspace;
    struct Allocation *next;
} Allocation;

typedef struct {
    Card *card;
    const SimKernel *kernel;
    unsigned shape[7]; // the grid, the block, and shared bytes
    uint64_t params[];
} Call;

typedef struct {
    enum { LAUNCH, TAKE, GIVE_BACK } kind;
    const Call *call;
    Allocation *workspace;
} Step;

struct Recording {
    VEC(Step) steps;
    bool spoilt;
};

extern Arena forever;
extern Allocation *allocations;

// With no `start`, it gets memory of its own. NULL if there is none.
Allocation *allocation_new(void *start, size_t bytes, int gpu);
Allocation *allocation_at(CuPointer address);
void allocation_free(Allocation *allocation);
// Unless the steps are a graph's, a workspace that is given back is gone.
void perform(const Recording *work, bool is_graph);
