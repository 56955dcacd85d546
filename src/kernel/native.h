// Instructions that only NVIDIA's chips have. Schedules use them where Target says so.
//
// An address in shared memory is a u32, and one in a binding an i64; see k_address. Accumulators
// are consecutive f32 elements of a local array, which the instruction updates in place.
#pragma once

#include "kernel/kernel.h"

typedef enum {
    // (shared, source, i32 bytes to read): begins a copy of `count` bytes; the rest become zeros.
    NATIVE_COPY,
    NATIVE_COMMIT, // the copies begun so far become a group
    NATIVE_WAIT,   // until at most `count` groups are pending
    NATIVE_MEET,   // orders a subgroup's accesses to shared memory
    // (shared) -> 4 x u32: four 8 x 8 tiles of 16 bits, whose rows the subgroup's threads name.
    NATIVE_FRAGMENTS,
    // (4 x u32, 2 x u32): a subgroup's product of 16 rows and 8 columns, 32 bytes deep.
    NATIVE_PRODUCT,
    // Four subgroups' product of 64 rows and 2 * `sums` columns, from two u64 descriptors of tiles
    // in shared memory. Products run on between these three steps.
    NATIVE_GROUP_PRODUCT,
    NATIVE_GROUP_BEGIN,
    NATIVE_GROUP_COMMIT,
    NATIVE_GROUP_WAIT,
    // A signal is a u64 in shared memory. A phase of it ends once all its arrivals, and the bytes
    // that they expect, have come.
    NATIVE_SIGNAL_START,  // (signal), for `count` arrivals
    NATIVE_SIGNAL_EXPECT, // (signal): arrives, and expects `count` bytes
    NATIVE_ARRIVE,        // (signal)
    NATIVE_ARRIVE_AT,     // (signal, block of the cluster)
    NATIVE_SIGNAL_WAIT,   // (signal, u32 parity of the phase)
    NATIVE_SEND,          // (shared, value, signal, block of the cluster), of `count` bytes
    NATIVE_RECEIVE,       // as NATIVE_SIGNAL_WAIT, for what other blocks have sent
    // (shared, map, i32 coordinates, signal): begins a copy of one box of a map of rank `count`.
    NATIVE_TENSOR_COPY,
    NATIVE_PAIR_COPY, // the same, into both blocks of a cluster of two
} NativeKind;

typedef struct Native {
    NativeKind kind;
    int count;
    kf_dtype dtype;     // of a product's operands; f32 stands for TF32
    bool transposed[2]; // the operand's depth is not what runs along its rows
    int sums;           // accumulators
} Native;

// Absent operands are NULL.
Val k_native(Kernel *kernel, Native native, Val a, Val b, Val c, Val d);
// For one that has `sums`, which start at `first`.
void k_native_sums(Native native, const Array *sums, Val first, Val a, Val b);
// A parameter that describes a tensor to the copy engine. Only its address can be taken.
const Array *k_tensor_map(Kernel *kernel);
// Whether it has instructions that later generations lack.
bool kernel_needs_own_chip(const Kernel *kernel);
