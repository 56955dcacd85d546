#include "schedule/choose.h"

#include <math.h>

void list_traffic(Chooser *c) {
    const Buffer *buffers = c->context->buffers;
    Arena *arena = c->region->pool->arena;
    c->traffic.count = 0;
    EACH (next, c->region->values)
        if ((*next)->kind == R_LOAD)
            PUSH(arena, c->traffic,
                 (Traffic){(*next)->index, (*next)->axes, &buffers[(*next)->source], *next});
    EACH (store, c->region->stores)
        PUSH(arena, c->traffic, (Traffic){store->index, store->axes, &buffers[store->buffer]});
}

double step_of(const Chooser *c, const Traffic *t, int axis) {
    const Expr *stride = region_stride(c->region, t->index, axis);
    return stride ? fabs((double)hint(c, stride)) * dtype_size(t->buffer->dtype) : 4096;
}

double remoteness(const Chooser *c, int axis, double store_weight) {
    double sum = 0, total = 1e-9;
    EACH (t, c->traffic) {
        // A GPU's variants are told apart by more sizes already, so there only the axes count.
        double step = step_of(c, t, axis), size = c->context->target->subgroup
                                                      ? pow(16, __builtin_popcount(t->axes))
                                                      : points(c, t->axes);
        double weight = step ? size * (t->load ? 1 : store_weight) : 0;
        sum += weight * log2(1 + step);
        total += weight;
    }
    return sum / total;
}

void order_axes(Chooser *c, double store_weight) {
    list_traffic(c);
    Region *region = c->region;
    double keys[MAX_AXES];
    for (int a = 0; a < region->axis_count; a++)
        keys[a] = region->order && (region->axes[a].ordered || region->axes[a].inner)
                      ? -1000.0
                      : remoteness(c, a, store_weight) - 1000.0 * region->axes[a].reduced;
    for (int a = 1; a < region->axis_count; a++) {
        Axis axis = region->axes[a];
        double key = keys[a];
        int at = a;
        for (; at > 0 && keys[at - 1] < key; at--) {
            region->axes[at] = region->axes[at - 1];
            keys[at] = keys[at - 1];
        }
        region->axes[at] = axis;
        keys[at] = key;
    }
    region_analyse(region);
    for (int a = region->axis_count - 2; a >= 0; a--) region_merge_axes(region, a);
    list_traffic(c);
}

bool wants_staging(const Region *region, const RValue *load, int axis, int lane_axis) {
    if (load->kind != R_LOAD || load->mask ||
        load->axes & region_reduced(region) & ~(1U << lane_axis))
        return false;
    const Expr *along = region_stride(region, load->index, axis),
               *across = region_stride(region, load->index, lane_axis);
    return along && expr_is(along, 1) && across && !is_dense(across);
}

void rank_axis(Ranking *r, int axis, double cost) {
    if (cost < r->costs[0])
        *r = (Ranking){{axis, r->axes[0]}, {cost, r->costs[0]}};
    else if (cost < r->costs[1])
        *r = (Ranking){{r->axes[0], axis}, {r->costs[0], cost}};
}

int tuned_axis(const Chooser *c, const char *name, Ranking r) {
    return (int)TUNED(c, name, r.axes[0], r.axes[r.costs[1] < 2 * r.costs[0]]);
}

int cover(const Chooser *c, const Expr *size, int most) {
    int power = 1;
    while (power < most && may_reach(c, size, power + 1)) power *= 2;
    return power;
}

int count_up_to(const Chooser *c, const Expr *size, int most) {
    int count = 1;
    while (count < most && may_reach(c, size, count + 1)) count++;
    return count;
}
