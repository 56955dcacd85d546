// The CPU schedules.
//
// One axis runs across vector lanes. If it is a reduced axis, or there are none, the pattern is
// `row` (or `map`): a thread takes whole rows, and goes over each once per pass while it is in
// cache. If it is a kept axis the pattern is `column`: a thread takes a tile of columns, whose
// accumulators lie in an array.
#pragma once

#include "schedule/cpu_tile.h"
#include "schedule/pass.h"

enum { LINE_BYTES = 64, PREFETCH_LEVEL = 2 };
enum { BLOCK_STEPS = 128 }; // additions to one f32 accumulator before it joins the f64 total

typedef struct {
    int lane_axis;
    int lanes;  // of one vector
    int unroll; // vectors side by side in the main loop; 0 if the axis is too short for one
    bool columns;
    int64_t tile;      // positions of a kept lane axis in one task
    int block_axis;    // rows: the kept axis that a task loops over, or NO_AXIS
    const Expr *block; // ... and how far
    int staged;        // loads that run along the block axis, and whose staged_width is at most
                       // this, are transposed into scratch first
    int depth;         // columns: rows added up in registers before the accumulators are touched
    int split_axis;    // the reduced axis that threads share, or NO_AXIS
    int chunks;        // ... and in how many parts
    bool keeps;        // rows: costly values are kept from one pass to the next
    bool large;        // the data does not fit in cache, so loads are prefetched
    bool streams;      // ... and stores pass the caches by
    bool aligns;       // ... after a first partial vector that aligns them
} CpuSchedule;

typedef struct {
    Val begin, end;
} Range;

typedef struct {
    Body body;
    CpuSchedule schedule;
    Passes passes;
    Pass results;           // stores that do not vary with a reduced axis
    Range ranges[MAX_AXES]; // of this task
    Val task, chunk;
} Cpu;

// The parts that differ between rows and columns. States pass from `accumulate` to `collect`
// through `totals`, in registers or in arrays as the pattern sees fit.
typedef struct {
    void (*prepare)(Cpu *cpu);
    void *(*make_totals)(Cpu *cpu, const Pass *pass);
    void (*accumulate)(Cpu *cpu, const Pass *pass, void *totals);
    void (*collect)(Cpu *cpu, const Pass *pass, void *totals);
    void (*store_results)(Cpu *cpu);
} Pattern;

static inline bool has_wide_totals(const Cpu *cpu) {
    return region_extent(cpu->body.region, region_reduced(cpu->body.region))->hi > BLOCK_STEPS;
}

extern const Pattern row_pattern, column_pattern;

// ---- cpu_choose.c ----

CpuSchedule choose_cpu_schedule(Region *region, const ScheduleContext *context);
int value_cost(const Region *region, const RValue *value, int lane_axis);

// ---- cpu_sweep.c ----

typedef void (*Step)(Cpu *cpu, const Pass *pass, State *states, void *context);

// Calls `step` for vectors that cover `range` of the lane axis. With `states`, it carries one for
// each of the pass's reductions and leaves them there, one vector wide.
void sweep(Cpu *cpu, const Pass *pass, Range range, int unroll, State *states, Step step,
           void *context);
// A Step that does the pass's own work.
void step_pass(Cpu *cpu, const Pass *pass, State *states, void *context);
// In a main loop over large data, prefetches what each dense load will read `steps` further along
// `axis`. A lone pass that does little but read is left to the hardware, which does that better.
void prefetch_ahead(Cpu *cpu, int axis, int64_t steps);
// The same for one load, if it is dense.
void prefetch_load(Body *body, const RValue *load, int axis, int64_t steps, int cache_level);
// From `begin`, at most `length` positions that lie before `end`.
Range range_from(Val begin, Val length, Val end);

// ---- cpu_stage.c ----

void stage_block(Cpu *cpu);

// ---- cpu_product.c ----

// False unless the region is a contraction that one of the patterns in cpu_product.h suits.
bool schedule_products(Region *region, const ScheduleContext *context, Launch *launch);

// ---- cpu_attention.c ----

Launch schedule_attention(Region *region, const ScheduleContext *context);
