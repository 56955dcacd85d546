// The schedules of regions with an order: scans, sorts and scatters.
#pragma once

#include "schedule/gpu.h"

// ---- order.c: what CPUs and GPUs share ----

typedef VEC(const RValue *) OrderedValues;

const char *order_name(Ordering order);
// The region's scans, or its sorts, each after those that it needs.
OrderedValues ordered_values(const Region *region);
// Whether one scan needs another, so that parts of a row cannot be totalled beforehand.
bool scans_are_chained(const Region *region, OrderedValues scans);
AxisSet kept_axes(const Region *region);
// The one axis in a set, or NO_AXIS.
static inline int only_axis(AxisSet axes) { return axes ? __builtin_ctz(axes) : NO_AXIS; }
// The kept axis that lies nearer in memory than the order does, or NO_AXIS.
int across_axis(const Chooser *c);
Val scan_identity(Kernel *kernel, const RValue *scan, kf_dtype dtype);
Val scan_join(const RValue *scan, Val earlier, Val later);
// A signed integer that rises in the sort's order, for the elements at hand.
Val sort_key(Body *body, const RValue *sort);
kf_dtype sort_key_dtype(const RValue *sort);
// For positions along an axis of this size.
kf_dtype place_dtype(const Chooser *c, const Expr *size);
void store_all(Body *body, bool streaming);

// ---- CPUs ----

typedef struct {
    Body body;
    Chooser chooser;
    OrderedValues values;
    int across; // a task takes `tile` positions of this kept axis, and one of each other
    int64_t tile;
    int chunks;                  // tasks that share a row
    Val task, chunk, begin, end; // the last two along `across`
    bool large;
} Walker;

// Calls `step` for whole vectors along the lane axis and then for a masked one, and carries a state
// for each of `count` values.
void walk_lanes(Walker *w, Val begin, Val end, int lanes, int count, State *states,
                void (*step)(Walker *w, State *states, void *context), void *context);
// Opens the loop that Walker.task counts in, and binds the kept axes.
void open_tasks(Walker *w);
// These return the description.
const char *scan_on_cpu(Walker *w);
const char *sort_on_cpu(Walker *w);
Launch schedule_order_for_cpu(Region *region, const ScheduleContext *context);

// ---- GPUs ----

enum { ORDER_THREADS = 256 };

const char *scan_on_gpu(Gpu *gpu, const Chooser *c);
const char *sort_on_gpu(Gpu *gpu, const Chooser *c);
const char *scatter_on_gpu(Gpu *gpu, const Chooser *c);
