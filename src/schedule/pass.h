// The goes that a kernel makes over a region's elements, and what it keeps from one to the next.
#pragma once

#include "schedule/body.h"

typedef struct {
    const RValue *value;
    Kept place;
} Keep;

typedef struct {
    int number; // from 1
    VEC(const RValue *) reductions;
    VEC(const Store *) stores;
    VEC(Keep) keeps;
} Pass;

typedef VEC(Pass) Passes;

// All stores of elements happen in the last pass, so that nothing reads what they overwrite.
// `results` gets the stores that do not vary with a reduced axis.
Passes plan_passes(const Region *region, Pass *results);
// Visits the values that a pass starts from.
void pass_roots(const Region *region, const Pass *pass, void (*visit)(RValue *root, void *context),
                void *context);
// Builds here what the pass needs that does not vary with `axes`.
void hoist_pass(Body *body, const Pass *pass, AxisSet axes);
// Lists, in the pass that first makes it, each value that a later pass needs and that takes `least`
// or more to make again. `cost` is that of one value alone. The places are left to the caller.
void find_keeps(const Body *body, Passes passes, int (*cost)(const Body *, const RValue *),
                int least);
// A pass's own work on the elements at hand, but for its stores.
void pass_step(Body *body, const Pass *pass, State *states);
