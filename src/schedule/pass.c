#include "schedule/pass.h"

Passes plan_passes(const Region *region, Pass *results) {
    Arena *arena = region->pool->arena;
    AxisSet reduced = region_reduced(region);
    int count = MAX(region->passes, 1);
    EACH (store, region->stores)
        if (store->axes & reduced) count = MAX(count, store->pass + 1);
    Passes passes = {NEW_ARRAY(arena, Pass, count), count, count};
    for (int i = 0; i < count; i++) passes.items[i].number = i + 1;
    EACH (value, region->values)
        if ((*value)->kind == R_REDUCE)
            PUSH(arena, passes.items[(*value)->pass - 1].reductions, *value);
    EACH (store, region->stores) {
        Pass *pass = !reduced || store->axes & reduced ? &passes.items[count - 1] : results;
        PUSH(arena, pass->stores, store);
    }
    return passes;
}

void pass_roots(const Region *region, const Pass *pass, void (*visit)(RValue *root, void *context),
                void *context) {
    EACH (reduce, pass->reductions) region_operands(region, *reduce, visit, context);
    EACH (store, pass->stores) region_store_operands(region, *store, visit, context);
}

typedef struct {
    Body *body;
    AxisSet axes;
} Hoisting;

static void hoist_root(RValue *root, void *context) {
    Hoisting *hoisting = context;
    body_hoist(hoisting->body, root, hoisting->axes);
}

void hoist_pass(Body *body, const Pass *pass, AxisSet axes) {
    pass_roots(body->region, pass, hoist_root, &(Hoisting){body, axes});
}

void pass_step(Body *body, const Pass *pass, State *states) {
    EACH (keep, pass->keeps) body_value(body, keep->value);
    for (int r = 0; r < pass->reductions.count; r++)
        states[r] = state_step(body, pass->reductions.items[r], states[r]);
    EACH (keep, pass->keeps) kept_store(body, keep->place, body_value(body, keep->value));
}

// ---- What is kept between passes ----

typedef struct {
    int first_pass, last_seen, cost;
    bool kept;
} Use;

typedef struct {
    const Body *body;
    Passes passes;
    Use *uses; // by value id
    int least, pass, sum;
} Keeper;

static void add_cost(RValue *operand, void *context) {
    Keeper *k = context;
    k->sum = MIN(k->sum + k->uses[operand->id].cost, k->least);
}

static void visit_use(RValue *value, void *context) {
    Keeper *k = context;
    const Region *region = k->body->region;
    Use *use = &k->uses[value->id];
    if (!(value->axes & region_reduced(region)) || use->last_seen == k->pass || use->kept ||
        k->body->kept[value->id].array)
        return;
    use->last_seen = k->pass;
    if (!use->first_pass) use->first_pass = k->pass;
    use->kept =
        use->first_pass < k->pass && use->cost >= k->least && value->axes >> k->body->lane_axis & 1;
    if (use->kept)
        PUSH(region->pool->arena, k->passes.items[use->first_pass - 1].keeps, (Keep){value});
    else
        region_operands(region, value, visit_use, k);
}

void find_keeps(const Body *body, Passes passes, int (*cost)(const Body *, const RValue *),
                int least) {
    const Region *region = body->region;
    Keeper k = {body, passes, NEW_ARRAY(region->pool->arena, Use, region->values.count), least};
    EACH (value, region->values) {
        if (!((*value)->axes & region_reduced(region))) continue;
        k.sum = cost(body, *value);
        region_operands(region, *value, add_cost, &k);
        k.uses[(*value)->id].cost = k.sum;
    }
    EACH (pass, passes) {
        k.pass = pass->number;
        pass_roots(region, pass, visit_use, &k);
    }
}
