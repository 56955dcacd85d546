// Attention on a GPU. A block has a tile of the queries and of the width, and steps through the
// keys with a running peak and total for each query. With few queries, blocks share the keys.
#pragma once

#include "schedule/attention.h"
#include "schedule/gpu_product.h"

typedef struct GpuAttention GpuAttention;

enum { QUERIES, KEYS, WIDTH };

typedef struct {
    const char *name;
    // Sets the tile, the threads and the panels' sizes, or returns false if it cannot serve.
    bool (*shape)(GpuAttention *a, const Chooser *c);
    // Takes in the steps from `begin` to `end`. Each thread is left with the whole peaks and totals
    // of its rows.
    void (*run)(GpuAttention *a, Val begin, Val end);
    void (*each_held)(GpuAttention *a, VisitHeld visit, void *context);
} AttentionCore;

struct GpuAttention {
    Gpu *gpu;
    Attention attention;
    const AttentionCore *core;
    AxisSet axes[3];
    int tile[3], threads, chunks;
    int depth;                // as far as fragments go
    Panel query, keys[2];     // the second is the values'
    Products scoring, mixing; // of the core with a register tile
    // While the kernel is built:
    Val origins[3];
    const Array *sums;           // of weighted values
    const Array *peaks, *totals; // by Held.which
    const Array *partials;
};

extern const AttentionCore fragment_attention, thread_attention;

void choose_attention(GpuAttention *a, Chooser *c);
// Returns the description.
const char *build_attention(GpuAttention *a, Gpu *gpu);

// ---- The steps of the online softmax, for the cores ----

typedef struct {
    GpuAttention *a;
    const Array *scores; // products at first, and weights in the end
    const Array *tops;   // by row: the greatest score so far, of this thread alone at first
} Weighing;

// Makes the sums, and the peaks and totals of a thread's `rows`.
void attention_start(GpuAttention *a, int sums, int rows);
Weighing weighing_start(GpuAttention *a, const Array *scores, Val step);
// A VisitHeld for the scores: turns products into scores, and raises the tops.
void score_held(void *weighing, Held held);
// Once the tops are whole: makes them the peaks, and scales the sums and totals to match.
void raise_peaks(Weighing *w);
// A VisitHeld for the scores: turns them into weights, and adds those to the totals.
void weigh_held(void *weighing, Held held);
Val greater_score(Val a, Val b);
