// The few choices in a schedule that tuning may make otherwise.
//
// A schedule offers each with TUNED, and is right for every value that it offers. A record can only
// pick one of those, so no record, however old or foreign, makes a wrong kernel.
#pragma once

#include "fuse/fuse.h"

typedef struct {
    const char *name;
    int64_t value;
} Pick;

typedef VEC(Pick) Picks;

typedef struct {
    const char *isa, *kernel, *sizes;
    int threads;
    Picks picks;
} Record;

typedef struct Tuning {
    VEC(Record) records; // a later one overrides an earlier
    bool surveys;        // every kernel is identified, whether it has a record or not
    uint64_t seed;       // for tests: unless it is 0, picks are random
} Tuning;

typedef struct {
    const char *name;
    int rank; // 0 for the likeliest to beat the default
    int64_t value;
} Offer;

// One kernel's part in this.
typedef struct {
    Arena *arena;
    Record record; // that it would have; `kernel` is NULL if it was not identified
    bool recorded;
    uint64_t seed;
    VEC(Offer) offers;
} Dials;

// Call before the region is scheduled. The class of each size becomes a guard if it matters.
Dials find_dials(const Tuning *tuning, const Region *region, const Buffer *buffers,
                 Assumptions *assumptions, const char *isa, int threads);
bool records_agree(const Record *a, const Record *b);

// `usual`, or one of the others, which come best first.
#define TUNED(chooser, name, usual, ...)                                                           \
    dialled((chooser)->context->dials, name, usual, (int64_t[]){__VA_ARGS__},                      \
            sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
int64_t dialled(Dials *dials, const char *name, int64_t usual, const int64_t *others, int count);
