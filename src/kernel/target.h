// What schedules and printers may know about the machine that code is made for.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *isa;       // "avx512", "avx2", "sse2", "neon"...
    int vector_bytes;      // of one register
    int registers;         // vector registers
    int least_masked_size; // the smallest element that masked loads and stores exist for; 0: none
    bool has_fma;          // OP_FMA is always exact; without this it is also slow
    bool has_f16;          // converts between f16 and f32
    bool has_bf16_load;    // loads bf16 as f32 in one byte shuffle
    bool has_streaming;    // stores that pass the caches by
    int64_t shared_cache;  // bytes of the last level
} Target;
