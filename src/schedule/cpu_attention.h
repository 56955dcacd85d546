// The CPU schedule for attention. A task has a box of queries, its rows, and goes over the keys a
// block at a time. A tile of rows gets its scores with the lanes along the keys, turns them into
// weights while they are in the first cache, and mixes the values with the lanes along the width.
#pragma once

#include "schedule/attention.h"
#include "schedule/cpu_tile.h"

typedef struct {
    Chooser chooser;
    Attention attention;
    Body body;
    kf_dtype dtype;
    int lanes; // of one register

    Order batch, queries;
    Cut cuts[MAX_AXES];
    int64_t rows, depth, width; // the most that a task has
    int64_t block;              // keys
    int chunks;                 // tasks that share the keys of the same rows
    TileShape scoring, mixing;
    // With few rows, packing an operand costs more than it saves.
    bool packs_keys, packs_values;

    Box box;
    Val row_count;
    Staged staged_queries[MOST_PARTS];
    const Array *limits; // each row's first key and end key, if it skips any
    // Each row's state is its weighted values for each mixing, a register of totals, and its peak.
    const Array *states;
    Val first_state;
    int64_t mixed_size, totals_at, peak_at, pitch;
} CpuAttention;

static inline Val state_of(const CpuAttention *c, Val row) {
    return k_add(c->first_state, k_scale(row, c->pitch));
}

// ---- cpu_attention_block.c ----

// The keys, among `all`, that some of so many rows from `row` may not skip. Its length may be
// negative.
Span keys_of_rows(CpuAttention *c, Val row, Val count, Span all);
// Adds the block of keys in the box to the states of all rows.
void attend_to_block(CpuAttention *c);
