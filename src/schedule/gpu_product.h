// Matrix products on a GPU. A block has one tile of the results, and a core that steps through the
// depth with its sums in registers. The second side runs along the stores.
#pragma once

#include "schedule/contraction.h"
#include "schedule/gpu_panel.h"

typedef struct Products Products;

// Sums that a thread holds for consecutive columns, from `first` among those of each product.
typedef struct {
    Val row, column, first;
    int lanes;
    Val which; // of the thread's rows
} Held;

typedef void (*VisitHeld)(void *context, Held held);

typedef struct {
    const char *name;
    // Sets the threads and the depth of a step, given the tile and the planned panels.
    void (*shape)(Products *p);
    // Adds the steps from `begin` to `end` to the sums.
    void (*run)(Products *p, Val begin, Val end);
    UsePanels multiply; // one step, given the Products; NULL if it only runs as a whole
    void (*each_held)(Products *p, VisitHeld visit, void *context);
    // How sums reach the epilogue. A thread's fragments hold too little of a row to store it well.
    enum { FROM_REGISTERS, THROUGH_PANELS, THROUGH_STRIPS } results;
    // With these, a further subgroup only fills the panels, and a block stays for several tiles.
    // That subgroup runs ahead, so a tile's first steps arrive during the last one's epilogue.
    void (*open)(Products *p);
    void (*feed)(Products *p, Val begin, Val end); // in one thread, what `run` takes
} Core;

struct Products {
    Gpu *gpu;
    Contraction contraction;
    const Core *core;
    kf_dtype dtype; // of the panels
    int tile[2], step, stages, threads;
    int grid[2]; // the threads, subgroups or groups of the block along each side
    int chunks;  // blocks that share the depth
    int blocks;  // that stay on the chip, if the core lets them
    bool paired; // two blocks, one above the other, share the copies of the second side
    VEC(Panel) panels;
    int (*operands)[2]; // by product: its panels
    // While the kernel is built:
    Pass results;
    Val origins[2];
    const Array *sums;    // [product][what the core makes of it]
    const Array *staging; // [product][row][column], where results pass through memory
    Val staged_at;
    int pitch;
    struct Ring *ring; // the group core's
    Val turn;          // of the ring's next stage, which goes on from tile to tile
};

extern const Core thread_core, subgroup_core, group_core;

// False if the region is no product, or one that reductions serve better.
bool choose_products(Products *p, Chooser *c);
// Returns the description.
const char *build_products(Products *p, Gpu *gpu);
const char *describe_products(const Products *p);

static inline int block_threads(const Products *p) { return p->threads + (p->core->feed ? 32 : 0); }
const Expr *product_tiles_along(const Products *p, const Region *region, int side);
const Expr *product_tiles(const Products *p, const Region *region);

// ---- gpu_epilogue.c ----

int epilogue_cost(const Region *region);
// In shared memory, for the sums on their way to the epilogue.
int64_t staging_bytes(const Products *p);
void finish_tile(Products *p);
// With chunks, one phase leaves the sums in `staging`, and the next adds them up and finishes.
void leave_chunk(Products *p);
void finish_chunks(Products *p, Val chunk);

// Of one product in one thread.
static inline int sums_each(const Products *p) { return p->tile[0] * p->tile[1] / p->threads; }

// Whether the copy engine can fill a panel, which is then `map`.
bool map_of_panel(const Products *p, const Chooser *c, const Panel *panel, TensorMap *map,
                  int *batch_axes);

// A local array of `count` zeros.
const Array *zeroed_sums(Kernel *kernel, kf_dtype dtype, int count);

// ---- For a subgroup whose sums are [16 rows][8 columns][4], as the matrix units leave them ----

// 32 bytes of depth from `deep`, for `positions` along the side from `first`.
const Array *load_fragments(Gpu *gpu, const Panel *panel, Val stage, Val first, int positions,
                            Val deep);
void multiply_fragments(kf_dtype dtype, const Array *a, const Array *b, const Array *sums,
                        Val first);
void each_in_fragments(Gpu *gpu, Val top, Val left, int rows, int columns, VisitHeld visit,
                       void *context);
