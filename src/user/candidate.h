// Somebody's own kernels as a function: launch lines that are read anew for each call's sizes.
#pragma once

#include "check/check.h"
#include "user/session.h"

typedef struct {
    const char *name, *bytes;
} ScratchSpace;

typedef struct OwnKernel {
    Session *session;
    const Graph *graph;
    const char *path;
    Words launches, zeroed; // as the command takes them
    VEC(ScratchSpace) scratch;
    // The rest is for the candidate, on the simulator.
    SimOptions options;
    bool as_hardware;          // no checks, and a stray access lands in a fence if it is near
    const KernelCall *running; // the latest launch
} OwnKernel;

// Makes these tensors the session's buffers and reads the launches. The first call loads the file.
void own_kernel_bind(OwnKernel *own, const int64_t *sizes, const kf_tensor *args);
Candidate own_kernel_candidate(OwnKernel *own);
