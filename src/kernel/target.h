// What schedules and printers may know about the machine that code is made for.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Target {
    const char *isa;       // "avx512", "avx2", "sse2", "neon", "sm_90"...
    int vector_bytes;      // of one register; on a GPU, of one thread's widest access
    int registers;         // vector registers; on a GPU, the 32-bit ones that a thread may have
    int least_masked_size; // the smallest element that masked loads and stores exist for; 0: none
    bool has_fma;          // OP_FMA is always exact; without this it is also slow
    bool has_f16;          // converts between f16 and f32
    bool has_bf16;         // converts between bf16 and f32
    bool has_bf16_load;    // loads bf16 as f32 in one byte shuffle
    bool has_extremes;     // OP_MIN and OP_MAX of f32 are instructions; they put -0 below +0
    bool has_exp2;         // OP_EXP2 of f32 is an instruction: within 2 ULP, or 0 if subnormal
    bool has_geometry;     // I_DOT, I_LENGTH and I_NORMALIZE exist, for 2 or 4 lanes of f32
    bool lacks_f64;        // nothing may be f64 unless the user asked, and that is refused
    bool has_streaming;    // stores that pass the caches by
    int64_t shared_cache;  // bytes of the last level
    // Attention is one region if a query and a value each take at most so many bytes, as f32 or
    // f64. It is 0 for a target with no schedule for that.
    int64_t widest_attention;
    int64_t own_cache;           // on a CPU, bytes of a core's second level
    bool runs_nests;             // plans may have them; see fuse/nests.h
    bool any_size;               // plans are to fit every size that they can; see index/shape.h
    const struct Tuning *tuning; // or NULL; see schedule/tuning.h
    // GPUs only:
    int subgroup;            // threads that exchange values; 0 on a CPU
    int generation;          // NVIDIA's compute capability times ten, or 0
    bool has_products;       // the native instructions for copies, fragments and products
    bool has_group_products; // ... and those for tensor copies and products of groups
    enum { TILES_NONE, TILES_MMA, TILES_MFMA, TILES_WMMA, TILES_SIMDGROUP } tiles; // see tile.h
    int ptx_version;     // the first that has all we print for it, times ten
    int multiprocessors; // each runs several blocks at once
    int max_threads;     // of a block
    int max_cluster;    // blocks that reach each other's shared memory; 1 if there is no such thing
    bool wide_indices;  // use 64 bits even where 32 would do
    int64_t max_blocks; // along the grid's first dimension
    int64_t shared_bytes; // the most that one block may have
} Target;

// The table of GPUs, which ends with a NULL `isa`.
extern const Target gpu_chips[];
// NULL if the table has no chip of that name.
const Target *chip_named(const char *isa);
