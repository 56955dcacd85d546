// What the devices `cuda` and `sim` share: one context behind a Driver table, the way from a kernel
// to a function in it, and the launches of a plan.
#pragma once

#include "base/driver.h"
#include "runtime/cache.h"
#include "runtime/variant.h"

typedef struct Gpu Gpu;

// It is the `state` of a Device, and lasts as long as the process.
struct Gpu {
    const Driver *driver;
    char name[24];
    CuContext context;
    Target target;
    // Loads PTX, with the context current. `cached` is cleared if that took a compiler.
    CuModule (*load)(const Gpu *gpu, Arena *scratch, const char *ptx, bool *cached);
    bool keeps_modules;
    pthread_mutex_t lock; // of `kernels`
    struct GpuKernel **kernels;
};

// Equal kernels are loaded once.
typedef struct GpuKernel {
    CuFunction function;
    unsigned dynamic_shared;
    CuModule module;
    CacheKey key;
    int references;
    struct GpuKernel *next;
} GpuKernel;

// Fails unless `result` is a success. `doing` goes on from "cannot".
void gpu_check(const Gpu *gpu, CuResult result, const char *doing);
// Runs `body` with the GPU's context current, and then gives the caller its own back.
void gpu_within(const Gpu *gpu, void (*body)(void *context), void *context);

// For a DeviceKind. `gpu` has its driver, context, target and `load`.
void gpu_start(Gpu *gpu);
void gpu_open(Device *device, Gpu *gpu, const char *codegen);
void *gpu_load(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached);
void gpu_unload(const Device *device, void *loaded);

// One run of a variant, with the addresses that its kernels see.
typedef struct {
    const Device *device;
    const Variant *variant;
    const kf_tensor *args;
    const int64_t *sizes;
    CuStream stream;
    CuPointer *tensors, *lots; // by argument, and by lot
    CuPointer fault;
} GpuCall;

// Fails if a tensor's elements do not start at multiples of their size.
void gpu_check_alignment(const Graph *graph, const kf_tensor *args);
// Launches one phase of a stage over `grid`, with the context current.
CuResult gpu_launch(const GpuCall *call, int stage, int phase, const int64_t grid[3]);

// ---- nvrtc.c ----

// PTX for a chip of that generation. `cached` is cleared if NVRTC had to run.
const char *nvrtc_compile(Arena *arena, const char *source, const char *generation, bool *cached);
