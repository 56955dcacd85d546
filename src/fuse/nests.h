// A nest is a run of regions that take turns on one slice of their data after another, so that what
// the first one writes is still in cache for the next, and need never exist as a whole.
//
// Each member has an axis that counts the same units, such as images or rows. Its kernel is made
// for the first slice, and reaches the others through addresses that advance. The last slice moves
// back to be whole.
#pragma once

#include "fuse/fuse.h"

enum { NEST_DEPTH = 2 }; // A slice that is still large is sliced again, along other axes.

typedef struct Nest {
    int first, end; // of the regions
    int depth;
    struct {
        const Expr *units;
        int64_t slice; // never more than there are
    } levels[NEST_DEPTH];
    const Expr *rounds; // of all levels
} Nest;

typedef struct Advance {
    int buffer;
    const Expr *bytes[NEST_DEPTH]; // for each unit, or NULL
} Advance;

// In bytes: those that the threads have to themselves, together, and the last level.
typedef struct {
    int64_t own, shared;
} Caches;

void form_nests(Fusion *fusion, const Graph *graph, Assumptions *assumptions, Caches caches);
// NULL if the address is the same for all slices.
const Advance *advance_of(const Region *region, int buffer);
