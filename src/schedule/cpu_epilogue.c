// What follows a product's sums, in every pattern: its cost, its prefetches and its stores.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

const Expr *main_store(const Products *p) { return p->chooser.region->stores.items[0].index; }

double store_step(const Products *p, int axis) {
    const Expr *stride = region_stride(p->chooser.region, main_store(p), axis);
    return stride ? fabs((double)hint(&p->chooser, stride)) : INFINITY;
}

double storing_cycles(const Products *p, int lane_axis) {
    double step = store_step(p, lane_axis);
    return step <= widest_spread(p->chooser.context->target) ? 2 * fmax(step, 1) : 32;
}

// A costly epilogue has enough to overlap in fewer registers, and takes long to compile.
int epilogue_lanes(const Products *p, int registers) {
    int cost = 0;
    EACH (value, p->chooser.region->values)
        if ((*value)->pass && (*value)->kind == R_OP) cost += op_info[(*value)->op].cost;
    return MIN(registers, cost > 100  ? 1
                          : cost > 40 ? 2
                                      : 4) *
           register_lanes(p->chooser.context->target);
}

bool stores_can_repeat(const Body *body) {
    EACH (store, body->region->stores)
        if (body_is_in_place(body, store) || store->mask) return false;
    return true;
}

void run_epilogue(Products *p, const Val *sums) {
    Body *body = &p->body;
    int count = body->region->stores.count;
    for (int i = 0; i < p->contraction.products.count; i++) {
        const RValue *sum = p->contraction.products.items[i].sum;
        body_define(body, sum, k_convert(sums[i], sum->dtype));
    }
    const Store **stores = NEW_ARRAY(body->kernel->arena, const Store *, count);
    for (int i = 0; i < count; i++) stores[i] = &body->region->stores.items[i];
    body_store(body, count, stores, false);
}

// ---- Prefetches ----

bool results_are_far(const Products *p) {
    const Chooser *c = &p->chooser;
    const Expr *count = c->context->buffers[c->region->stores.items[0].buffer].count;
    return size_hint(c->context->assumptions, count) >
           c->context->target->own_cache / 4 * c->context->threads;
}

static bool is_data(const Atom *atom, void *unused) {
    (void)unused;
    return atom->kind == ATOM_AXIS && atom->slot != LOOP_SLOT;
}

void prefetch_run(Body *body, int buffer, const Expr *index, int axis, int count) {
    const Expr *stride = region_stride(body->region, index, axis);
    int64_t step;
    if (!stride || !expr_is_const(stride, &step) || step < 1 || step > MOST_SPREAD ||
        expr_visit(index, is_data, NULL))
        return;
    const Array *array = body_buffer(body, buffer);
    for (int64_t at = 0; at < count * step; at += LINE_BYTES / dtype_size(array->dtype))
        k_prefetch(array, k_offset(body_index(body, index), at), PREFETCH_LEVEL);
}

void prefetch_epilogue(Products *p, int axis, int count) {
    const Region *region = p->chooser.region;
    EACH (store, region->stores) prefetch_run(&p->body, store->buffer, store->index, axis, count);
    EACH (load, region->values)
        if ((*load)->kind == R_LOAD && (*load)->axes == region->stores.items[0].axes)
            prefetch_run(&p->body, (*load)->source, (*load)->index, axis, count);
}
