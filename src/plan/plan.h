// A whole program as data: the calls that it is right for, its launches, and its workspace.
#pragma once

#include "schedule/schedule.h"

// A stride that is not assumed, and becomes a symbol.
typedef struct {
    int arg, dim;
} FreeStride;

// The layouts that a plan is made for. Each stride is 0, 1, -1, free, or follows from another
// dimension's as in a dense tensor.
typedef struct {
    Dims *strides;        // by argument
    VEC(FreeStride) free; // their symbols follow the graph's
} Layouts;

// Reads `args` (never their data), and extends `sizes` with the free strides.
Layouts classify_layouts(const Graph *graph, const kf_tensor *args, ExprPool *pool,
                         const int64_t **sizes);

typedef struct {
    Region *region;
    Launch launch;
    Dials dials;
} Stage;

// A stretch of the workspace, which buffers that are never alive together share.
typedef struct {
    const Expr *bytes;
    VEC(const Expr *) tenants; // the bytes of each, if they may be more than `bytes`
    bool per_thread;
    int last; // the last stage that uses it
} Lot;

// An output, which is free memory until the stage that first uses it.
typedef struct {
    int arg, first;
} Vacancy;

typedef struct Plan {
    const Graph *graph;
    ExprPool pool;
    Target target;
    Layouts layouts;
    Assumptions assumptions; // the guards, and the sizes that it was made for
    Fusion fusion;
    // A slot of a buffer between kernels, of scratch or of partials has its lot as its `source`.
    VEC(Stage) stages;
    VEC(Lot) lots;
    VEC(Vacancy) vacancies; // the largest few
} Plan;

// Whether a GPU cannot reach an argument by vectors. A plan is only for calls that agree on this.
bool is_misaligned(const Plan *plan, int arg, const kf_tensor *tensor);
// A plan that is right for `args`, which have been through graph_bind. Of their data only the
// addresses count.
Plan *plan_build(Arena *arena, const Graph *graph, const kf_tensor *args, const int64_t *sizes,
                 Target target, int threads);
// Gives each intermediate a lot.
void plan_workspace(Plan *plan);
int64_t lot_bytes(const Lot *lot, const int64_t *sizes);
// Lays the lots out, and returns the total. `offsets` has room for one more than there are lots.
int64_t plan_place_lots(const Plan *plan, const int64_t *sizes, int threads, int64_t *offsets);
// The same for host memory, where a lot may lodge in an output that is not yet written. It then has
// its address in `lodged`, and takes no room in the workspace. The others have NULL.
int64_t plan_lodge_lots(const Plan *plan, const kf_tensor *args, const int64_t *sizes, int threads,
                        int64_t *offsets, char **lodged);
// Whether a call fits. `sizes` has the graph's symbols, and room for the plan's, which it gets.
bool plan_accepts(const Plan *plan, const kf_tensor *args, int64_t *sizes);
// Every IR of the plan, for people.
void plan_print(Text *text, const Plan *plan);
