// Builds a region's values in kernel IR, wherever a schedule has put the axes.
// One axis may run across the lanes of vectors; values that do not vary with it stay scalars.
#pragma once

#include "kernel/build.h"
#include "schedule/schedule.h"

// A value that is read back from an array, at index - origin, rather than computed.
// The array is padded, so whole vectors can be read and written past its end.
typedef struct {
    const Array *array;
    const Expr *index;
    Val origin;
    int lanes; // on a GPU there is no index, and each of Body.piece has this many elements
} Kept;

typedef struct {
    Val value;
    const Block *scope;
} Built;

typedef struct {
    Region *region;
    const ScheduleContext *context;
    Launch launch;
    Kernel *kernel;
    Val axes[MAX_AXES]; // for the lane axis, the first lane's position
    int lane_axis, lanes;
    Val live;       // the lanes within the axis, or NULL for all
    bool in_range;  // lanes that are not live repeat other positions, and may be read and written
    bool *tame;     // by value id: see k_cast_tame
    bool *formulas; // by value id, or NULL: see formula.h
    int *uses;      // by value id: as an operand of values and stores
    Built *built;   // by value id
    Kept *kept;     // by value id
    Table params;
    kf_dtype index_dtype;
    // On a GPU:
    Val guard;        // where the axes are in range, or NULL if they are
    bool out_of_turn; // the element at hand may lie before those that its lane has taken
    const Expr *lead; // this plus the first lane's position is a multiple of `lanes`
    Val piece;        // among those that a thread holds
    Val shared_piece; // among those that a block holds
} Body;

void body_start(Body *body, Region *region, const ScheduleContext *context, int lane_axis);
// The parameter for a slot, made on first use.
Val body_scalar(Body *body, SlotKind kind, int source, kf_dtype dtype);
// For a SLOT_SIZE, SLOT_MULTIPLIER or SLOT_SHIFT.
Val body_size(Body *body, SlotKind kind, const Expr *size);
const Array *body_buffer(Body *body, int buffer);
// A new SLOT_SCRATCH or SLOT_SHARED of `count` elements.
const Array *body_workspace(Body *body, SlotKind kind, kf_dtype dtype, const Expr *count);

void body_bind(Body *body, int axis, Val position);
void body_bind_lanes(Body *body, Val first, int lanes, Val live);
Val body_value(Body *body, const RValue *value);
// Gives a reduction its result.
void body_define(Body *body, const RValue *value, Val result);
// Builds here the parts of `value` that do not vary with `axes`.
void body_hoist(Body *body, const RValue *value, AxisSet axes);

// ---- address.c ----

// An index at the first lane, or a size.
Val body_index(Body *body, const Expr *index);
// For a dividend that is not negative.
Val body_divide(Body *body, Val dividend, const Expr *divisor);
// In every lane, as i64, or as i32 if it fits.
Val body_index_lanes(Body *body, const Expr *index, kf_dtype dtype);
Val body_test(Body *body, const Expr *index);
// Whether `index` steps by one, up or down, through a whole group of `lanes` that starts at a
// multiple of `lanes`, for vectors along `axis` that are placed as Body.lead says.
bool fills_groups(const Region *region, Assumptions *assumptions, const Expr *index, int axis,
                  const Expr *lead, int lanes);
// On a CPU, lanes up to so many elements apart are read as whole vectors and shuffled,
enum { MOST_SPREAD = 8 };
// ... and up to so many are written in that way, which takes masks that cost nothing.
static inline int widest_spread(const Target *target) {
    return !target->subgroup && target->least_masked_size == 1 ? MOST_SPREAD : 1;
}
Val body_load(Body *body, const RValue *load);
// Builds everything that the stores need before the first of them, since they may overwrite it.
void body_store(Body *body, int count, const Store *const *stores, bool streaming);
// Whether the region also reads, or writes again, the buffer of a store.
bool body_is_in_place(const Body *body, const Store *store);
// Whether a store may pass the caches by.
bool body_can_stream(const Body *body, const Store *store);
Val kept_load(Body *body, Kept kept, kf_dtype dtype);
void kept_store(Body *body, Kept kept, Val value);

// ---- reducer.c ----

// A reduction in progress. Argmin and argmax carry a position beside the extreme.
enum { STATE_PARTS = 3 };
typedef struct {
    Val parts[STATE_PARTS];
} State;

// Long sums are added up in blocks, and the blocks in a `wide` state: f64 for f32.
State state_start(Body *body, const RValue *reduce, int lanes, bool wide);
State state_step(Body *body, const RValue *reduce, State state);
// The result is as wide as `a`.
State state_join(const RValue *reduce, State a, State b);
State state_fold(const RValue *reduce, State state, int lanes);
Val state_result(Body *body, const RValue *reduce, State state);

// Carries `count` states through the loop just opened, and then out of it.
State *states_carry(Val loop, int count, State *states);
void states_end(Val loop, int count, const State *carried, State *states);

// ---- online.c ----

// Gives a `centre` to each sum that can then run a pass earlier.
void make_sums_online(Region *region);
State online_start(Kernel *kernel, const RValue *sum, int lanes);
State online_element(const RValue *sum, Val x);
State online_join(const RValue *sum, State a, State b);
Val online_result(const RValue *sum, State state, Val centre);
