// The CPU schedules for contractions. A task is a box of the kept axes, and the patterns differ in
// which axis runs across the lanes:
//
// `tiled`    one axis of the second side, the columns. The rows are all axes of the first side.
// `direct`   a row of an image that is read from a padded patch. The rows are channels.
// `dots`     the depth, where the first side is too small for packing the second to pay.
// `stencil`  the one that is stored densely, where windows slide and one side is small.
// `taps`     the depth or the batch, in the gradient of a stencil's weights.
#pragma once

#include "schedule/contraction.h"
#include "schedule/cpu_tile.h"

typedef struct {
    Chooser chooser;
    Contraction contraction;
    Body body;
    Cut cuts[MAX_AXES];
    Box box;
    Val task[2]; // its loop, and the test that it is not empty
    int chunks;  // tasks that share the depth of one box, as neighbours
    Val chunk;
    // Not for stencils:
    Order rows, depth;
    int column_axis;
    Panels *totals;   // by product; a step is a row
    Val origin, size; // of the task's totals, which chunks keep side by side
    Val phase;        // the branch in which chunks multiply
    Val first, last;  // whether the part of the depth at hand is that; no chunk has a last
    bool transposes;  // the epilogue runs along the rows
} Products;

// Each returns false, having built nothing, if it does not suit. The first side is the smaller.
bool build_taps(Products *p);
bool build_direct(Products *p);
bool build_stencil(Products *p);
bool build_dots(Products *p);
bool build_tiled(Products *p);

static inline const RValue *operand(const Products *p, int product, int side) {
    return p->contraction.products.items[product].operands[side];
}

// ---- cpu_tiled_choose.c ----

typedef struct {
    Products *p;
    TileShape shape;
    bool packs;    // the columns; or else they are read where they lie
    bool compact;  // they lie about as closely as in a panel
    bool fetches;  // tiles prefetch the next strip's source
    int64_t strip; // columns
} Tiled;

// Gives the axes their roles and cuts, which may exchange the sides.
bool choose_tiles(Tiled *t);
// For each result, with the best roles.
double tiled_cycles(Products p);
bool runs_along_any(const Chooser *c, const RValue *value, AxisSet axes);
// Whether a first operand is read where it lies.
bool rows_stay(const Products *p, const RValue *value);

// ---- cpu_stencil.c ----

// The kept axes along which `value` reads what it also reads along the depth, as windows do.
AxisSet sliding_axes(const Products *p, const RValue *value);
// By product and side: each over the box, as a padded patch, or with no array if it is best read
// where it lies.
typedef Staged (*Patches)[2];
Patches stage_patches(Products *p, int lane_axis);
// At the bound positions.
Val patch_value(Products *p, Patches patches, int product, int side);

// ---- cpu_product.c ----

// The first product that has the same operand on that side.
int first_sharing(const Products *p, int product, int side);
// KF_F64 if any sum has 8 bytes, else KF_F32.
kf_dtype widest_dtype(const Products *p);
// Cuts axes so that a box of them has about `points`, with the inner ones whole.
void cut_to_fit(Products *p, Order order, int64_t points, int grain);
// The same for the depth, where the short axes are whole: those are a window's taps.
void cut_depth(Products *p, int64_t points, int grain);
// Or, once the task is open, makes the whole depth one part.
void span_depth(Products *p);
// Lets threads share the depth, if that leaves them larger boxes than sharing the results would.
void split_depth(Products *p);
// Cuts finer until threads have about equal work, and opens the task, which sets the box.
void open_task(Products *p);

// ---- cpu_epilogue.c ----

// The index of the store whose layout matters most, and its step along an axis.
const Expr *main_store(const Products *p);
double store_step(const Products *p, int axis);
// For one register of results.
double storing_cycles(const Products *p, int lane_axis);
// Of at most so many registers.
int epilogue_lanes(const Products *p, int registers);
bool stores_can_repeat(const Body *body);
// Defines the sums, by product, and stores what follows from them.
void run_epilogue(Products *p, const Val *sums);
// Whether they outgrow the cores' own caches. An epilogue's accesses come in a burst, so the loop
// that multiplies should then fetch their lines.
bool results_are_far(const Products *p);
// For so many positions along an axis, from the bound ones, which may be out of range.
void prefetch_run(Body *body, int buffer, const Expr *index, int axis, int count);
void prefetch_epilogue(Products *p, int axis, int count);

// ---- cpu_totals.c ----

// Makes the totals, for so many rows and columns, and opens a loop over the parts of the depth.
Val open_depth(Products *p, int lanes, int64_t rows, int64_t columns);
// Closes that loop. Where the depth is split, a second phase adds up the chunks and finishes.
void close_depth(Products *p, Val loop);
void add_to_totals(Products *p, int product, Val offset, int count, const Val *sums, int pitch);
// In the last part of the depth, runs the epilogue on `count` rows from `row`, whose totals begin
// at `offset`, for the columns in `span`.
void finish_rows(Products *p, Val offset, Val row, Val count, Span span);
// The same for all rows, with the lanes along them.
void finish_transposed(Products *p, Val offset, Span span);
