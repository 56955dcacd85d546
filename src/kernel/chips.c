// The facts about each GPU that code is made for. A device overrides those that its driver reports.
#include "kernel/target.h"

#include <string.h>

#define NVIDIA(number, ptx, count, cluster, shared_kib, cache_mib)                                 \
    {"sm_" #number,                                                                                \
     .vector_bytes = 16,                                                                           \
     .registers = 255,                                                                             \
     .has_fma = true,                                                                              \
     .has_f16 = true,                                                                              \
     .has_bf16 = true,                                                                             \
     .has_extremes = true,                                                                         \
     .has_exp2 = true,                                                                             \
     .shared_cache = (cache_mib) << 20,                                                            \
     .subgroup = 32,                                                                               \
     .generation = (number),                                                                       \
     .ptx_version = (ptx),                                                                         \
     .multiprocessors = (count),                                                                   \
     .max_threads = 1024,                                                                          \
     .max_cluster = (cluster),                                                                     \
     .max_blocks = INT32_MAX,                                                                      \
     .shared_bytes = (shared_kib) << 10}

const Target gpu_chips[] = {
    NVIDIA(80, 70, 108, 1, 163, 40),   // A100
    NVIDIA(89, 78, 128, 1, 99, 72),    // RTX 4090
    NVIDIA(90, 80, 132, 8, 227, 50),   // H100
    NVIDIA(100, 86, 148, 8, 227, 126), // B200
    NVIDIA(120, 87, 170, 8, 99, 96),   // RTX 5090
    {0},
};

const Target *chip_named(const char *isa) {
    for (const Target *chip = gpu_chips; chip->isa; chip++)
        if (!strcmp(chip->isa, isa)) return chip;
    return NULL;
}
