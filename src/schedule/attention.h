// Reads a region as attention. For each query, and each position along the width:
//
//     product = the sum, over the depth, of query * key
//     score   = any function of the product and of the positions: scale, mask, bias, cap, casts
//     peak    = the greatest score among the keys
//     total   = the sum, over the keys, of e^(score - peak)
//     mixed   = the sum, over the keys, of e^(score - peak) * value, over the total
//
// A schedule gives body_define the product and asks body_value for the score. In the end it defines
// `mixed`, from which the epilogue starts, and `peak` and `total`. It builds nothing else that lies
// between the score and those three. All five have one dtype, f32 or f64, and so do the operands.
//
// A chain has no softmax: its score is itself the weight, so `peak` and `total` are NULL. It may
// have two products, and two scores that each mix their own value. Only CPUs are given chains.
#pragma once

#include "schedule/body.h"
#include "schedule/choose.h"

typedef struct {
    // The key or the value varies with the batch, and neither does with the queries: so heads that
    // share their keys count as queries. Either set may be empty.
    AxisSet batch, queries;
    int keys, depth, width; // one axis each, which indices may divide. `width` may be NO_AXIS

    // What makes an operand is its prologue: see before_widening. `product->tf32` and `mixed->tf32`
    // say what may be done to f32 ones.
    Scoring scorings[MOST_PARTS];
    Mixing mixings[MOST_PARTS];
    int scoring_count, mixing_count;
    const RValue *peak, *total;
    kf_dtype weights; // e^(score - peak) may be rounded to this before it meets the value
    bool safe;        // a query whose scores are all -inf gives 0, rather than NaN

    // All keys before `first_key`, or from `end_key` on, weigh nothing, and may be skipped. Either
    // may be NULL. They are i64, lie between 0 and the number of keys, may cross, and vary only
    // with the batch and the queries. With `rising` neither falls along any one axis of the
    // queries.
    const RValue *first_key, *end_key;
    bool rising;

    // Those that vary with the width, and those that do not. Both may use the peak and the total.
    VEC(const Store *) stores, row_stores;
} Attention;

// For a region that `attends`. It adds values, so call it before body_start, and once the axes have
// their order.
Attention find_attention(Region *region);

// What a running peak starts from. It is finite, so that a masked score has the weight 0, and is
// what `peak` must be where all are masked.
Val attention_least_peak(Body *body, const Attention *attention);
// What to multiply the sum of weighted values by, to get `mixed`.
Val attention_scale(const Attention *attention, Val total);
