// What every schedule asks before it chooses: how the region meets memory, and how large it is.
#pragma once

#include "schedule/schedule.h"

#include <math.h>

enum { NO_AXIS = -1 };

typedef struct {
    const Expr *index;
    AxisSet axes;
    const Buffer *buffer;
    const RValue *load; // NULL for a store
} Traffic;

typedef struct {
    Region *region;
    const ScheduleContext *context;
    VEC(Traffic) traffic;
} Chooser;

// Call after any change of axes.
void list_traffic(Chooser *c);
// Puts kept axes before reduced ones, each from far to near in memory, and merges what it can.
// Those of an order come last, as they were. A store weighs `store_weight` loads.
void order_axes(Chooser *c, double store_weight);
// The mean logarithm of the steps that the accesses take along an axis, the larger weighing more.
double remoteness(const Chooser *c, int axis, double store_weight);
// In bytes. An uneven step counts as a long one.
double step_of(const Chooser *c, const Traffic *t, int axis);
// Whether `load` steps by one along `axis`, and neither by one nor not at all along the lanes.
bool wants_staging(const Region *region, const RValue *load, int axis, int lane_axis);

// The two cheapest axes so far. The earlier wins a tie.
typedef struct {
    int axes[2];
    double costs[2];
} Ranking;

#define NO_RANKING                                                                                 \
    {                                                                                              \
        {NO_AXIS, NO_AXIS}, { INFINITY, INFINITY }                                                 \
    }

void rank_axis(Ranking *ranking, int axis, double cost);
// The cheapest, unless tuning prefers a second that costs not much more.
int tuned_axis(const Chooser *c, const char *name, Ranking ranking);

// The least power of two, and the least number, that is `size` or more, but no more than `most`.
int cover(const Chooser *c, const Expr *size, int most);
int count_up_to(const Chooser *c, const Expr *size, int most);

static inline int64_t hint(const Chooser *c, const Expr *size) {
    Assumptions *assumptions = c->context->assumptions;
    return c->region->passes || c->region->order ? size_class(assumptions, size)
                                                 : size_hint(assumptions, size);
}
static inline const Expr *extent(const Chooser *c, int axis) {
    return c->region->axes[axis].atom->a;
}
static inline bool at_least(const Chooser *c, const Expr *size, int64_t least) {
    return assume_at_least(c->context->assumptions, size, least);
}
static inline bool may_reach(const Chooser *c, const Expr *size, int64_t least) {
    return assume_may_reach(c->context->assumptions, size, least);
}
static inline bool must_reach(const Chooser *c, const Expr *size, int64_t least) {
    return assume_must_reach(c->context->assumptions, size, least);
}
static inline double points(const Chooser *c, AxisSet axes) {
    return (double)hint(c, region_extent(c->region, axes));
}
static inline bool is_dense(const Expr *stride) {
    return stride && stride->lo >= -1 && stride->hi <= 1;
}
