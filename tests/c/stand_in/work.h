// The stand-in's GPUs, their memory, and the work that waits for them. Nothing here locks.
#pragma once

#include "stand_in.h"

#include "base/arena.h"
#include "sim/sim.h"

enum { MAX_PARAMS = 512, MAX_RANK = 5, PINNED = -1 };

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

// A tensor map starts with the address of this, and is encoded when its launch runs.
typedef struct {
    CuTensorType type;
    CuSwizzle swizzle;
    uint32_t rank;
    CuPointer address;
    int interleave, promotion, fill;
    uint64_t sizes[MAX_RANK], strides[MAX_RANK];
    uint32_t box[MAX_RANK], steps[MAX_RANK];
} MapOrder;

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
