// Turns a region into a kernel, and says how to launch it.
#pragma once

#include "fuse/fuse.h"
#include "kernel/kernel.h"
#include "schedule/tuning.h"

// What a launch passes for one of the kernel's parameters.
typedef enum {
    SLOT_BUFFER,  // buffer `source`
    SLOT_SYMBOL,  // the value of symbol `source`
    SLOT_SCALAR,  // scalar argument `source`
    SLOT_SCRATCH, // `bytes` for each thread
    SLOT_SHARED,  // `bytes` that all threads share, from one phase to the next
    SLOT_BEGIN,   // this thread's tasks
    SLOT_END,
    SLOT_PHASE,
    SLOT_FAULT, // an i32 that a Fault is stored to
    SLOT_SIZE,  // the value of `size`
    // For 0 <= n < 2^31, n / size is n * multiplier >> shift, in 64 bits. Both are u32.
    SLOT_MULTIPLIER,
    SLOT_SHIFT,
    SLOT_FORMULA,    // the value of `formula`; see formula.h
    SLOT_TENSOR_MAP, // `map`, of the memory in slot number `source`
} SlotKind;

enum { MAP_RANK = 5, MOST_MAPS = 8 };

// A tensor as the copy engine sees it, innermost dimension first. All counts are of elements. Boxes
// arrive in rows of 128 bytes, swizzled, with zeros where they reach past the tensor.
typedef struct {
    kf_dtype dtype;
    int rank, box[MAP_RANK];
    const Expr *first, *sizes[MAP_RANK], *strides[MAP_RANK];
} TensorMap;

typedef struct {
    SlotKind kind;
    int source;
    const Expr *bytes, *size;
    const RValue *formula;
    const TensorMap *map;
    const struct Advance *advance; // of a buffer in a nest, or NULL; see fuse/nests.h
} Slot;

// The bits of a slot that has a `size`.
Bits slot_size_bits(const Slot *slot, const int64_t *sizes);

// Tasks are independent, and all of one phase end before the next begins.
//
// On a GPU a task is a block, and each phase is a launch of the same kernel over launch_blocks()
// blocks along x. There are no slots of scratch, begin or end, and lots are aligned for vectors.
// A slot has the type of its parameter, so a symbol or a size may be i32.
typedef struct {
    const Kernel *kernel;
    VEC(Slot) slots;
    const Expr *tasks;
    const Expr *tiles; // where blocks stay and take these in turn, or NULL
    const Expr *work;  // roughly, in scalar instructions
    int phases;
    const char *pattern, *description;
    int64_t shared_bytes; // that a hand-written kernel declares
} Launch;

typedef struct {
    const Target *target;
    int threads;
    const Buffer *buffers;
    Assumptions *assumptions;
    Dials *dials;
} ScheduleContext;

// The kernel loops over its tasks if they are more than a grid may have.
int64_t launch_blocks(const Launch *launch, const int64_t *sizes);
// The blocks along each dimension. Returns whether there are any.
bool launch_grid(const Launch *launch, const int64_t *sizes, int64_t grid[3]);

// These reorder and merge the region's axes.
Launch schedule_for_cpu(Region *region, const ScheduleContext *context);
Launch schedule_for_gpu(Region *region, const ScheduleContext *context);
// For a region that is an opaque call, on either.
Launch schedule_call(Region *region, const ScheduleContext *context);
