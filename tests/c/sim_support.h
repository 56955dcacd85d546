// Runs PTX on the simulator, for its tests and its benchmark.
#pragma once

#include "sim/sim.h"

#define PTX_HEADING ".version 8.7\n.target sm_90\n.address_size 64\n"

// Makes a new context current, and destroys the one before.
void fresh_context(SimOptions options);
// The kernel `k` of a module.
CuFunction load_kernel(const char *ptx);
CuPointer map_buffer(const char *name, void *host, size_t size, unsigned flags);

enum { WORDS = 2048, BODY_LINE = 20 };

// The buffers of run_body: `x` is read-only, `y` an unwritten output, and `z` starts as zeros.
typedef struct {
    uint32_t x[WORDS], y[WORDS], z[WORDS];
    CuPointer pointers[3];
} Bench;

extern Bench bench;
// Sends run_body to the first GPU, to hold the simulator's tests against the hardware.
extern bool bodies_on_gpu;

// Runs instructions, the first line of which is BODY_LINE, in a new context. They find the buffers
// in %x, %y and %z, and the thread's own word of each in %xi, %yi and %zi; its numbers in %t, %b
// and, over the grid, %i; 1 KiB of shared memory at `s`, and its own word of that in %si. There
// are ten each of %p, %h, %r and %d. `before` goes on the line before the kernel. x[i] is i.
CuResult run_body_with(SimOptions options, const char *before, unsigned blocks, unsigned threads,
                       const char *body);
CuResult run_body(unsigned blocks, unsigned threads, const char *body);

// All that run_body can be given. Zeroed fields have defaults.
typedef struct {
    SimOptions options;
    SimChip chip;
    const char *target, *before;
    const char *tuning; // directives after the parameters
    unsigned blocks, threads;
} Setting;

CuResult run_body_in(Setting setting, const char *body);
// From 1 in the body, or 0 for no place.
int body_line(SimPlace place);
