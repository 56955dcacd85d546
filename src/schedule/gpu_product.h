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
} Held;

typedef struct {
    const char *name;
    // Sets the threads and the depth of a step, given the tile and the planned panels.
    void (*shape)(Products *p);
    // Adds the steps from `begin` to `end` to the sums.
    void (*run)(Products *p, Val begin, Val end);
    void (*each_held)(Products *p, void (*visit)(Products *p, Held held));
    bool scatters; // its threads hold too little of a row to store it well
} Core;

struct Products {
    Gpu *gpu;
    Contraction contraction;
    const Core *core;
    kf_dtype dtype; // of the panels
    int tile[2], step, stages, threads;
    int grid[2]; // the threads, subgroups or groups of the block along each side
    int chunks;  // blocks that share the depth
    VEC(Panel) panels;
    int (*operands)[2]; // by product: its panels
    // While the kernel is built:
    const Pass *results;
    Val origins[2];
    const Array *sums;    // [product][what the core makes of it]
    const Array *staging; // [product][row][column], where results pass through memory
    Val staged_at;
    int pitch;
};

extern const Core thread_core, subgroup_core, group_core;

// False if the region is no product, or one that reductions serve better.
bool choose_products(Products *p, Chooser *c);
void build_products(Products *p, Gpu *gpu, const Pass *results);
const char *describe_products(const Products *p);

// Of one product in one thread.
static inline int sums_each(const Products *p) { return p->tile[0] * p->tile[1] / p->threads; }
static inline int side_of(const Products *p, const Panel *panel) {
    return panel->axes[SIDE] == p->contraction.sides[1];
}

// Whether the copy engine can fill a panel, which is then `map`.
bool map_of_panel(const Products *p, const Chooser *c, const Panel *panel, TensorMap *map,
                  int *batch_axes);
// For a subgroup whose sums are [16 rows][8 columns][4], as the matrix units leave them.
void each_in_fragments(Products *p, Val top, Val left, int rows, int columns,
                       void (*visit)(Products *p, Held held));
