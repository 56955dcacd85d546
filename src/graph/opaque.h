// A call that the graph cannot see into, such as a hand-written kernel. It is one node, and each
// tensor that it writes is a NODE_RESULT of that, so the graph stays pure.
#pragma once

#include "graph/value.h"

// A tensor that the callee sees, as row-major memory that no other port writes.
typedef struct {
    const char *name;
    kf_dtype dtype;
    Dims shape;
    Tensor value; // what it holds before the call; NULL for anything
    bool written;
    // From graph_add_call:
    Tensor result;
    Tensor update; // stores the result in a `mut` parameter, or NULL
} Port;

// Where a plan keeps a port: `offset` elements into a buffer.
typedef struct {
    int buffer;
    const Expr *offset;
    bool misaligned; // as Buffer.misaligned
} Location;

struct Grid;
struct Target;

typedef struct Opaque {
    const char *name;
    const Graph *graph;
    VEC(Port) ports;
    // For the reference evaluator. `data` has each port's elements.
    void (*evaluate)(const struct Opaque *call, char *const *data, const kf_tensor *args,
                     const int64_t *sizes);
    // For a plan: the callee as a kernel for `target`, with a location for each port.
    const struct Grid *(*build)(const struct Opaque *call, Arena *arena,
                                const struct Target *target, const Location *locations);
    bool computes_in_f32; // somewhere, so that even an f64 result has no more digits
} Opaque;

// `call` lives in the graph's arena. `targets` has a value for each port: where that is a view of
// a `mut` parameter, the port's result is stored in it.
void graph_add_call(Graph *graph, Opaque *call, const Value *targets);
