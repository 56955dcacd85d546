// What is known of a kernel's integers, and arithmetic that makes use of it.
#pragma once

#include "kernel/build.h"

typedef __int128 Wide;

// It holds for every lane, wherever the value exists.
typedef struct {
    Wide lo, hi;
    int zeros;        // low bits
    bool from_memory; // it may depend on something that was loaded
} Bounds;

// Start with `Ranges ranges = {0}`.
typedef struct {
    Table known;
    VEC(Val) truths; // conditions that hold where instructions are now being added
} Ranges;

Bounds range_of(Ranges *ranges, Val value);
void range_set(Ranges *ranges, Val value, Bounds bounds);
// Adds to the truths that `condition` has this value.
void range_assume(Ranges *ranges, Val condition, bool holds);
// As k_op, but comparisons may be decided and divisions made cheaper. It never relies on the
// truths, so its result is right wherever it is moved to.
Val range_op(Ranges *ranges, Op op, Val a, Val b, Val c);
// a < b or a <= b, for a mask that is used where the truths hold.
Val range_test(Ranges *ranges, Op op, Val a, Val b);
// a - b, as a constant if their other terms cancel.
Val range_difference(Val a, Val b);
