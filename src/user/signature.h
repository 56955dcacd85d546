// Which kernel a launch means, and its arguments as that kernel takes them.
#pragma once

#include "sim/sim.h"
#include "user/launch.h"

// For a parameter that takes a buffer, `bits` is not known until that is allocated.
typedef struct {
    const LaunchLine *launch;
    const SimKernel *kernel;
    const char *name; // demangled, without its parameters
    Bits *bits;       // for each parameter
} KernelCall;

// Overloads are told apart by the arguments. `instance` is the kernel's name in the PTX if the
// compiler has chosen it, and otherwise NULL.
KernelCall resolve_launch(Arena *arena, const SimKernel *kernels, int count,
                          const LaunchLine *launch, const char *instance);

// A variable's name in the source, from its name in the PTX.
const char *variable_name(Arena *arena, const char *name);
