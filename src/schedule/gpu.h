// The GPU schedules.
//
// A thread works on pieces: vectors along the lane axis, of 16 bytes where it can. A team of
// threads sweeps some axes together. On each trip every thread first fetches several pieces, so
// that their loads are in flight at once, and then computes on them.
//
// A map has one team, which sweeps all axes. A reduction has a team for each unit of the kept axes,
// which sweeps the reduced ones once per pass. In a `row` the lanes run along a reduced axis, and a
// team's threads are neighbours. In a `column` they run along a kept axis, a unit is a vector of
// results, and neighbouring threads belong to neighbouring units.
#pragma once

#include "schedule/choose.h"
#include "schedule/pass.h"

// The most 32-bit registers that a thread fetches into.
enum { FETCH_REGISTERS = 64 };

typedef struct {
    enum { GPU_MAP, GPU_TILES, GPU_ROW, GPU_COLUMN, GPU_PRODUCTS, GPU_ATTENTION } pattern;
    // Where a team has its elements after the first pass.
    enum { IN_MEMORY, IN_REGISTERS, IN_SHARED } held;
    kf_dtype index_dtype;
    int lane_axis, lanes;
    int threads; // of a block
    int team;    // ... and of those, how many are in one team
    int cluster; // blocks that a team is spread over
    int chunks;  // blocks that take turns at a team's trips, and meet through memory
    int pieces;  // of a thread on one trip
    int trips;   // at most, if the elements are held
    // Where rows start anywhere, pieces lie where `lead` plus their position is a multiple of
    // `grain`. In a map or row, the edges that this leaves are swept an element to a thread. In a
    // column, each member of the team shifts its columns, and blocks overlap by one grain.
    int grain;
    const Expr *lead;
    int tile_axis, tile; // tiles: the axis that staged loads run along, and the side of a tile
} GpuSchedule;

typedef struct {
    const Array *parts[STATE_PARTS];
} Partials;

typedef struct {
    Body body;
    GpuSchedule schedule;
    AxisSet swept;
    Val thread, task;
    Val member; // of its team, across the cluster
    Val unit;   // of its team, within the block
    Val chunk;
    Val alive;       // whether the unit exists, or NULL if all do
    Val shift;       // of this member's columns, or NULL
    Val *edge_loads; // by value id
    Val task_loop;
    const Array *signals; // in a cluster, by pass: that all its states have come
    // Of the latest pass, by reduction. The phase that gathers its chunks uses them again.
    Partials *slots;
    int slots_pass;
} Gpu;

// ---- gpu_choose.c ----

// Orders the axes, and chooses what all patterns need.
GpuSchedule begin_gpu_schedule(Chooser *c);
// For a map, row or column.
void choose_sweeps(Chooser *c, GpuSchedule *s);
AxisSet swept_axes(const Region *region);
// Pieces in a sweep, and trips to take them all, at most.
const Expr *sweep_pieces(const Region *region, const GpuSchedule *s);
const Expr *sweep_trips(const Region *region, const GpuSchedule *s);
// Columns that a block with shifted members has results for.
int shifted_width(const GpuSchedule *s);
// Blocks that it takes to have a team for each unit, before clusters and chunks.
const Expr *unit_blocks(const Region *region, const GpuSchedule *s);
// The registers that one piece of a value takes.
int piece_registers(const GpuSchedule *s, const RValue *value);
// Whether a load varies with every axis, so that nothing in it is used twice.
bool is_streamed(const Region *region, AxisSet axes);
// The members of a team that are in one subgroup.
int team_in_subgroup(const GpuSchedule *s, const Target *target);

// ---- gpu.c ----

// Binds `axes` to the digits of `flat`, of which the lane axis is the last.
void bind_flat(Body *body, AxisSet axes, Val flat);
// Takes the last digit off a number that is not negative.
Val take_digit(Body *body, Val *number, const Expr *base);
// A loop over the tasks of this block, however large the grid is.
Val grid_loop(Gpu *gpu, const Expr *tasks);
// The same, with no loop if the grid has a block for each task. They set and return Gpu.task.
Val begin_tasks(Gpu *gpu, const Expr *tasks);
void end_tasks(Gpu *gpu);

// ---- gpu_sweep.c ----

void keep_in_registers(Gpu *gpu, Passes passes);
// One go over the swept axes. It returns this thread's states, one lane wide in a row.
State *sweep_pass(Gpu *gpu, const Pass *pass);

// ---- gpu_team.c ----

// Comes first in a kernel with clusters.
void team_announce(Gpu *gpu, int passes);
// Leaves every member with its whole team's states.
void team_combine(Gpu *gpu, const Pass *pass, State *states);

// The chunks of a team meet through these: one phase leaves its states, and the next gathers all.
Partials *partials_make(Gpu *gpu, const Pass *pass);
void partials_leave(Gpu *gpu, const Pass *pass, const Partials *partials, const State *states);
State *partials_gather(Gpu *gpu, const Pass *pass, const Partials *partials);

// ---- gpu_tiles.c ----

// Whether a load goes through a shared tile.
bool is_tiled(const Region *region, const GpuSchedule *s, const RValue *value);
void build_tiles(Gpu *gpu, const Pass *pass);
