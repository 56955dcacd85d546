// Times other schedules for the kernels of one call, and keeps those that are faster.
#pragma once

#include "runtime/variant.h"

#include <stdio.h>

// Seconds for each kernel, unless the caller says otherwise.
#define USUAL_BUDGET 4.0

// Kernels that would share a record are tuned as one.
typedef struct {
    Record record;
    int first_stage, count;
    int tried, wrong;     // schedules, and those of them that gave other results
    double before, after; // seconds in one call
    const char *schedule;
} Tuned;

typedef struct {
    Arena *arena;
    double budget;
    bool afresh;    // kernels that have a record are tuned too
    FILE *progress; // or NULL
    VEC(Tuned) results;
} Campaign;

// Returns the best variant for `args`, which are in the device's memory and stay as they are. The
// caller lists or frees it.
Variant *tune(Campaign *campaign, const Program *program, const kf_tensor *args, void *stream);
// Writes the results to the file of records.
void campaign_save(const Campaign *campaign);
// For a program that `tunes`. Results that cannot be written last as long as the variant.
Variant *tuned_variant(const Program *program, const kf_tensor *args, void *stream);
