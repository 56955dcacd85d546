// How fast a device can copy and multiply, as measured now.
#pragma once

#include "runtime/program.h"

typedef struct {
    double bytes_per_second; // read plus written
    double flops_per_second;
} Limits;

// Measured once for each device and number of threads.
Limits device_limits(const Device *device);
// The rate of a large matrix product: f32 on a CPU, and bf16 where that has units of its own.
double product_rate(const Device *device);

// A copy in host memory that is too large for the caches.
typedef struct {
    char *from, *to;
    size_t bytes;
} Copy;

Copy new_copy(Arena *arena);
// In seconds, on all threads.
double time_copy(const Copy *copy, bool streaming);
