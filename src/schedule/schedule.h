// Turns a region into a kernel, and says how to launch it.
#pragma once

#include "fuse/fuse.h"
#include "kernel/kernel.h"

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
} SlotKind;

typedef struct {
    SlotKind kind;
    int source;
    const Expr *bytes;
} Slot;

// Tasks are independent, and all of one phase end before the next begins.
typedef struct {
    const Kernel *kernel;
    VEC(Slot) slots;
    const Expr *tasks;
    const Expr *work; // roughly, in scalar instructions
    int phases;
    const char *pattern, *description;
} Launch;

typedef struct {
    const Target *target;
    int threads;
    const Buffer *buffers;
    Assumptions *assumptions;
} ScheduleContext;

// Reorders and merges the region's axes.
Launch schedule_for_cpu(Region *region, const ScheduleContext *context);
