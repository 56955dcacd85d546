// The facts about each GPU that code is made for. A device overrides those that its driver reports.
#include "kernel/target.h"

#include <string.h>

#define NVIDIA(number, ptx, count, cluster, shared_kib, cache_mib)                                 \
    {"sm_" #number,                                                                                \
     .vector_bytes = 16,                                                                           \
     .widest_attention = 2048,                                                                     \
     .registers = 255,                                                                             \
     .has_fma = true,                                                                              \
     .has_f16 = true,                                                                              \
     .has_bf16 = true,                                                                             \
     .has_extremes = true,                                                                         \
     .has_exp2 = true,                                                                             \
     .shared_cache = (cache_mib) << 20,                                                            \
     .subgroup = 32,                                                                               \
     .generation = (number),                                                                       \
     .has_products = true,                                                                         \
     .tiles = TILES_MMA,                                                                           \
     .has_group_products = (number) == 90,                                                         \
     .ptx_version = (ptx),                                                                         \
     .multiprocessors = (count),                                                                   \
     .max_threads = 1024,                                                                          \
     .max_cluster = (cluster),                                                                     \
     .max_blocks = INT32_MAX,                                                                      \
     .shared_bytes = (shared_kib) << 10}

// The threads of a grid are counted in 32 bits.
#define GRID_OF(threads)                                                                           \
    .max_threads = (threads), .max_cluster = 1, .max_blocks = UINT32_MAX / (threads)

#define AMD(name, wave, count, cache_mib)                                                          \
    {name,                                                                                         \
     .vector_bytes = 16,                                                                           \
     .widest_attention = 2048,                                                                     \
     .registers = 256,                                                                             \
     .has_fma = true,                                                                              \
     .has_f16 = true,                                                                              \
     .has_exp2 = true,                                                                             \
     .shared_cache = (cache_mib) << 20,                                                            \
     .subgroup = (wave),                                                                           \
     .tiles = (wave) == 64 ? TILES_MFMA : TILES_WMMA,                                              \
     .multiprocessors = (count),                                                                   \
     GRID_OF(1024),                                                                                \
     .shared_bytes = 64 << 10}

// Apple publishes no count of registers. A pipeline that needs many allows fewer than 1,024
// threads.
#define APPLE(name, count, cache_mib)                                                              \
    {name,                                                                                         \
     .vector_bytes = 16,                                                                           \
     .widest_attention = 2048,                                                                     \
     .registers = 128,                                                                             \
     .has_fma = true,                                                                              \
     .has_f16 = true,                                                                              \
     .has_bf16 = true,                                                                             \
     .has_geometry = true,                                                                         \
     .tiles = TILES_SIMDGROUP,                                                                     \
     .lacks_f64 = true,                                                                            \
     .shared_cache = (cache_mib) << 20,                                                            \
     .subgroup = 32,                                                                               \
     .multiprocessors = (count),                                                                   \
     GRID_OF(1024),                                                                                \
     .shared_bytes = 32 << 10}

// What nearly any GPU offers. The `opencl` device starts from the first, and asks for the rest.
#define OPENCL(name, width, half)                                                                  \
    {name,                                                                                         \
     .vector_bytes = 16,                                                                           \
     .widest_attention = 2048,                                                                     \
     .registers = 128,                                                                             \
     .has_fma = true,                                                                              \
     .has_f16 = (half),                                                                            \
     .shared_cache = 4 << 20,                                                                      \
     .subgroup = (width),                                                                          \
     .multiprocessors = 32,                                                                        \
     GRID_OF(256),                                                                                 \
     .shared_bytes = 32 << 10}

const Target gpu_chips[] = {
    NVIDIA(80, 70, 108, 1, 163, 40),   // A100
    NVIDIA(89, 78, 128, 1, 99, 72),    // RTX 4090
    NVIDIA(90, 81, 132, 8, 227, 50),   // H100
    NVIDIA(100, 86, 148, 8, 227, 126), // B200
    NVIDIA(120, 87, 170, 8, 99, 96),   // RTX 5090
    AMD("gfx90a", 64, 104, 8),         // MI210
    AMD("gfx942", 64, 304, 256),       // MI300X
    AMD("gfx1100", 32, 96, 96),        // RX 7900 XTX
    APPLE("apple7", 32, 48),           // M1 Max; later families take the same code
    OPENCL("cl12", 1, false),
    OPENCL("cl12_half", 1, true),
    OPENCL("cl30_sub16", 16, false),
    OPENCL("cl30_sub16_half", 16, true),
    OPENCL("cl30_sub32", 32, false),
    OPENCL("cl30_sub32_half", 32, true),
    {0},
};

const Target *chip_named(const char *isa) {
    for (const Target *chip = gpu_chips; chip->isa; chip++)
        if (!strcmp(chip->isa, isa)) return chip;
    return NULL;
}
