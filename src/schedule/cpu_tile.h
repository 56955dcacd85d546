// The parts that CPU products are built from: boxes of positions, operands copied into scratch
// with their prologues, and the register tile.
//
// Kernels made of these end with kernel_split_vectors(kernel, register_lanes(target)).
#pragma once

#include "schedule/body.h"
#include "schedule/choose.h"

static inline int register_lanes(const Target *target) { return target->vector_bytes / 4; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Joins a vector's halves until so many lanes are left.
static inline Val folded(Val vector, int lanes, Val (*join)(Val a, Val b)) {
    for (int half = vector->type.lanes / 2; half >= lanes; half /= 2)
        vector = join(k_slice(vector, 0, half), k_slice(vector, half, half));
    return vector;
}

// ---- cpu_box.c ----

// Some axes, outermost first.
typedef struct {
    int count;
    int axes[MAX_AXES];
} Order;

static inline Order order_of(int axis) { return (Order){axis != NO_AXIS, {axis}}; }
static inline int innermost(Order order) {
    return order.count ? order.axes[order.count - 1] : NO_AXIS;
}
Order order_joined(Order outer, Order inner);
AxisSet order_set(Order order);
// From far to near, as `index` steps along them.
Order order_by(const Chooser *c, const Expr *index, AxisSet axes);

// The positions of one axis that some piece of work covers.
typedef struct {
    Val begin, length;
    int64_t most; // the length is never more,
    int grain;    // and is a multiple of this, if it is not 0
} Span;

typedef struct {
    Span along[MAX_AXES];
} Box;

// How an axis is cut into parts of about equal length. All zeros cuts it into single positions.
typedef struct {
    int64_t most;
    int grain;  // parts begin at multiples of this, which divides `most`
    int shares; // their number is a multiple of this, so some may be empty
} Cut;

// `cuts` is by axis.
const Expr *part_count(const Region *region, const Cut *cuts, Order order);
// Sets the spans of these axes to those of one part, and binds the axes to where they begin.
void take_part(Body *body, const Cut *cuts, Order order, Val part, Box *box);
// True only where it is known.
bool span_is_multiple(Span span, int64_t of);
// Opens a loop over pieces of `span` that are at most `most` long, and sets `piece`.
Val open_pieces(Span span, int64_t most, Span *piece);

// The points of a box along these axes, which are numbered from 0 in their order.
Val box_points(Body *body, const Box *box, Order order);
Val box_has_points(Body *body, const Box *box, Order order);
int64_t most_points(const Box *box, Order order);
void bind_point(Body *body, const Box *box, Order order, Val point);

// Loops over a box, with vectors along the last axis of `order`. No other span may be empty.
typedef struct Walk {
    Body *body;
    const Box *box;
    Order order;
    void (*visit)(const struct Walk *walk);
    void *context;
    int lanes;    // 0 for no vectors. Whatever is left over goes in single registers, masked
    bool repeats; // a position may be visited twice, which can save the mask
    int unroll;   // inner axes of known length are unrolled, up to this many visits
    int carried;  // `values` that visits update
    Val *values;
} Walk;

void walk_box(const Walk *walk);

// ---- cpu_pack.c ----

typedef VEC(const RValue *) Values;

// `value` and all that it is made from.
Values values_under(const Region *region, const RValue *value);
int prologue_cost(const Region *region, const RValue *value);
// The load under `value` that reads most, or NULL.
const RValue *main_load(const Chooser *c, const RValue *value);
// These axes in the order that suits that load.
Order reading_order(const Chooser *c, const RValue *value, AxisSet axes);
// Whether that load steps by one along `axis`.
bool runs_along(const Chooser *c, const RValue *value, int axis);
// The number of steps along `near` that are as one along `far` in every index under `value`, or 0.
// That is so of a window's position and its taps, and of rows that follow each other in memory.
int64_t step_ratio(const Region *region, const RValue *value, int far, int near);
// Prefetches what the loads under `value` that run along the lanes read `steps` further on.
void prefetch_under(Body *body, const RValue *value, int axis, int64_t steps, int cache_level);
// What sums of this dtype are worked out in: small integers wrap just as well in 32 bits.
static inline kf_dtype working_dtype(kf_dtype dtype) {
    return dtype_size(dtype) < 4 ? KF_I32 : dtype;
}

// A value in memory: at `origin`, plus each axis's position times its pitch, where it has one.
typedef struct {
    const Array *array;
    Val origin, pitch[MAX_AXES];
} Staged;

// At the bound positions of these axes, and position 0 of the others.
Val staged_offset(Body *body, const Staged *staged, Val origin, AxisSet axes);
// At the bound positions, in every lane. Lanes that are not live read the scratch's margin.
Val staged_load(Body *body, const Staged *staged);
// Computes `value` over the box, along the axes of `order`, into new scratch. All other axes must
// be bound. Windows that overlap share their elements, so a convolution's input is staged as a
// padded patch. With `flat` they do not, and elements lie as bind_point numbers them.
Staged stage_value(Body *body, const RValue *value, const Box *box, Order order, bool flat);
// Whether `value` is in its buffer just as stage_value would put it in scratch, but for pitches.
bool lies_in_place(const Region *region, const RValue *value, AxisSet axes);
Staged value_in_place(Body *body, const RValue *value, AxisSet axes);

// Column c of the box at step k is at c / lanes * pitch + k * lanes + c % lanes.
typedef struct {
    const Array *array;
    int lanes;
    int64_t pitch;
} Panels;

// Their layout for so many steps, with no array yet.
Panels panels_for(int lanes, int64_t steps);
// Of step 0.
Val column_offset(Panels panels, Val column);
// Computes `value` over the box into new panels, whose steps are the points of `depth`. It is read
// along the columns or along the depth, as it lies in memory. The last panel is filled up.
Panels pack_panels(Body *body, const RValue *value, const Box *box, int column_axis, Order depth,
                   int lanes);

// ---- cpu_tile.c ----

enum { MOST_TILE_ROWS = 8, MOST_UNROLLED_STEPS = 7 };

typedef struct {
    int rows, lanes;
    int unroll;  // steps in a round of the loop; 0 if there may be no step at all
    bool ragged; // the number of steps may be no multiple of that
} TileShape;

// The best for so many rows and columns. The lanes are a power of two.
TileShape tile_shape(const Target *target, kf_dtype dtype, int64_t rows, int64_t columns);
// Roughly, for one step along the depth of all the tiles that cover them.
double tile_cycles(const Target *target, kf_dtype dtype, TileShape shape, int64_t rows,
                   int64_t columns);

// Row r at step k is at starts[r] + k * pitch.
typedef struct {
    const Array *array;
    Val starts[MOST_TILE_ROWS], pitch;
} TileRows;

// The lanes at step k are at start + k * pitch, or else are what `make` gives.
typedef struct {
    const Array *array;
    Val start, pitch;
    Val (*make)(void *context, Val step);
    void *context;
} TileColumns;

// a * b + c, rounded once where that is no slower.
Val multiply_add(Val a, Val b, Val c);
// Adds the products of so many steps to `sums`, which has a vector for each row. Call
// k_make_room before the sums begin.
void multiply_tile(TileShape shape, const TileRows *rows, const TileColumns *columns, Val steps,
                   Val *sums);

// ---- cpu_dots.c ----

// Opens a loop over groups of `count` positions. Those past the end of the span repeat its last.
Val open_group(Span span, int count, Val *positions);
// Lane i of the result is the sum of all lanes of vectors[i].
Val summed_across(Val *vectors, int count);

// ---- cpu_stage.c ----

enum { SECTION_BYTES = 16 };

// Both axes must be at least this long for loads of `dtype` to be staged.
int staged_width(const Target *target, kf_dtype dtype);
// Reads one section at each of `width` offsets, and stores the sections' first elements at `to`,
// their second ones a pitch further on, and so on.
void transpose_piece(const Array *source, const Val *from, int width, const Array *target, Val to,
                     Val pitch);
