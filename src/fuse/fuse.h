// Cuts a graph into regions, as few as its dependences allow.
#pragma once

#include "fuse/region.h"

// The first buffers are the graph's arguments, by number. The rest lie between regions.
typedef struct {
    kf_dtype dtype;
    const Expr *count;
    const char *name; // NULL between regions
    const Expr *held; // of the elements, if one nest has it to itself; or else NULL
    int innermost;    // the dimension that is moved there, or 0 if all are row-major
    bool revisited;   // the nest that writes it comes back to it
    bool misaligned;  // on a GPU: its address may be no multiple of Target.vector_bytes
} Buffer;

typedef struct {
    VEC(Buffer) buffers;
    VEC(Region *) regions; // in the order to run them
} Fusion;

// What the schedules can take.
typedef struct {
    int64_t widest_attention; // as the Target's
    bool chains;              // attention with no softmax, as in its own gradients
    bool siblings;            // products that share nothing but an operand, in one region
    bool layouts;             // see layouts.c
    bool nests;               // see nests.h
} Abilities;

// `strides` has each argument's. The assumptions' pool extends the graph's.
Fusion fuse(const Graph *graph, const Dims *strides, Assumptions *assumptions, Abilities abilities);
