// A region is one kernel's work: scalar expressions over indexed loads, and the stores of their
// results, for every point of some named axes. It says nothing of loop order.
//
// Every reduction in a region runs over all of its reduced axes, except in attention: there the
// first run over the inner axes, and the rest over the others. A region is never empty. Where it
// reads and writes one buffer, each point reads only the element that it writes.
#pragma once

#include "graph/opaque.h"
#include "graph/reference.h"

enum { MAX_AXES = 32 };

typedef uint32_t AxisSet;

typedef enum {
    R_CONST,  // `bits`
    R_SCALAR, // the scalar argument `source`
    R_INDEX,  // `index`, as i64
    R_TEST,   // index >= 0
    R_LOAD,   // element `index` of buffer `source`, which may be out of range where not `mask`
    R_OP,
    R_CHOOSE, // as OP_SELECT, but each side is costly and only needed where it is chosen
    R_CHECK,  // args[0]; raises the Fault `source` where `mask` holds and args[1] does not
    R_REDUCE, // as NODE_REDUCE
    R_SCAN,   // as NODE_SCAN, along the ordered axes
    R_SORT,   // as NODE_SORT: args[0] runs along the inner axes, and this along the ordered ones
} RKind;

typedef struct RValue {
    RKind kind;
    Op op;
    kf_dtype dtype;
    int source;
    bool nan_optional, tf32, inner;
    Bits bits;
    const Expr *index;
    struct RValue *args[3], *mask;
    // A schedule may restate a sum as one of e^(x - centre), if `term` is OP_EXP, or else of
    // (x - centre)^2, where x is args[0]. The centre is then only needed once the pass has ended.
    struct RValue *centre;
    Op term;
    int id;
    // From region_analyse:
    AxisSet axes; // what it varies with
    int pass;     // how many reductions, one after another, it waits for
} RValue;

typedef struct {
    int buffer;
    const Expr *index;
    RValue *value, *mask;
    AxisSet axes; // from region_analyse
    int pass;
} Store;

// An index may also hold positions that are data: axis atoms whose slot is a value's id.
enum { LOOP_SLOT = -1 };

typedef struct {
    const Atom *atom; // its extent is atom->a
    bool reduced, inner;
    bool ordered; // see Ordering
} Axis;

// A region with an order has no reductions. Its ordered axes count row-major, as they are listed.
typedef enum { ORDER_NONE, ORDER_SCAN, ORDER_SORT, ORDER_SCATTER } Ordering;

// A scatter has one store, whose points meet at an element only along the ordered axes. Those take
// their turns in order, and each may read what the last one left.
typedef struct {
    RValue *term;     // that the store joins to the element, or stores in its place
    RValue *position; // the same for all points that meet
    const Expr *size; // that positions are below
    Join join;
    Op op;
} Scattering;

// The values that make up attention, which schedule/attention.h explains.
enum { MOST_PARTS = 2 };

typedef struct {
    const RValue *query, *key, *product;
} Scoring;

typedef struct {
    const RValue *score, *value, *mixed;
} Mixing;

typedef struct {
    Scoring scorings[MOST_PARTS];
    Mixing mixings[MOST_PARTS];
    int scoring_count, mixing_count; // with a softmax, 1
    const RValue *peak, *total;      // NULL without one
    kf_dtype weights;
    bool safe;
} Attending;

// The axes that any key or value varies with.
static inline AxisSet attention_shared(const Attending *parts) {
    AxisSet axes = 0;
    for (int i = 0; i < parts->scoring_count; i++) axes |= parts->scorings[i].key->axes;
    for (int i = 0; i < parts->mixing_count; i++) axes |= parts->mixings[i].value->axes;
    return axes;
}

typedef struct {
    ExprPool *pool;
    Axis axes[MAX_AXES];
    int axis_count;
    VEC(RValue *) values;     // each after its operands
    VEC(Store) stores;        // in order
    int passes;               // from region_analyse: the longest chain of reductions
    VEC(const char *) labels; // the user's functions
    const char *reason;       // why it is not part of an earlier region
    const Attending *attends; // or NULL
    const struct Nest *nest;  // or NULL; see nests.h
    VEC(struct Advance *) advances;
    Ordering order;
    Scattering scatter;
    Table known;
    // In place of axes, values and stores:
    const Opaque *call;
    Location *locations; // by port
} Region;

// Returns the value equal to `fields`, adding it if there is none.
RValue *region_value(Region *region, RValue fields);
// Call after any change of axes.
void region_analyse(Region *region);
AxisSet region_reduced(const Region *region);
AxisSet region_inner(const Region *region);
AxisSet region_ordered(const Region *region);
// Roughly, in instructions for one point.
int region_cost(const Region *region);
AxisSet region_axes_of(const Region *region, const Expr *index);
// Visits the values that `value` is made from, data positions included.
void region_operands(const Region *region, const RValue *value,
                     void (*visit)(RValue *operand, void *context), void *context);
void region_store_operands(const Region *region, const Store *store,
                           void (*visit)(RValue *operand, void *context), void *context);
// How far `index` moves per step of an axis, or NULL if that is uneven or depends on data.
const Expr *region_stride(const Region *region, const Expr *index, int axis);
// The number of points of these axes.
const Expr *region_extent(const Region *region, AxisSet axes);

// Splits axes until no index divides one by a factor of its extent.
void region_split_axes(Region *region);
// Joins `outer` and the axis after it, if every index steps evenly from one to the other.
bool region_merge_axes(Region *region, int outer);

// Leaves the first `count` positions of an axis, and takes it away if that is one.
void region_narrow_axis(Region *region, int axis, int64_t count);

// Joins these axes into the first of them, which indices then divide where they must.
void region_join_axes(Region *region, AxisSet axes);
// ... all axes of a map.
static inline void region_flatten(Region *region) { region_join_axes(region, ~(AxisSet)0); }

void region_verify(const Region *region);
void region_print(Text *text, const Region *region);
