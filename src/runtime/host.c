#include "runtime/host.h"

#include "base/arena.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Widest first. A machine that runs one runs all that follow it.
static const Target levels[] = {
#if defined(__x86_64__)
    {"avx512", 64, 32, 1, .has_fma = true, .has_f16 = true, .has_streaming = true},
    {"avx2", 32, 16, 4, .has_fma = true, .has_f16 = true, .has_bf16_load = true,
     .has_streaming = true},
    {"sse2", 16, 16, 0, .has_streaming = true},
#elif defined(__aarch64__)
    {"neon", 16, 32, 0, .has_fma = true, .has_f16 = true},
#else
    {"generic", 16, 16},
#endif
};

static int widest_level(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 2;
    return !(__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vl"));
#else
    return 0;
#endif
}

Target host_target(void) {
    const char *wanted = getenv("KERNFUSE_ISA");
    int level = widest_level();
    while (wanted && *wanted && strcmp(levels[level].isa, wanted) != 0)
        if (++level == COUNT_OF(levels))
            fail(KF_BAD_INPUT, "KERNFUSE_ISA is '%s', but this CPU runs %s and narrower", wanted,
                 levels[widest_level()].isa);
    Target target = levels[level];
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    // A large server reports the whole socket's, of which a core reaches only a part.
    target.shared_cache = cache > 0 ? MIN(cache, 32 << 20) : 16 << 20;
    cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
    target.own_cache = cache > 0 ? MIN(cache, 2 << 20) : 512 << 10;
    target.widest_attention = 16 << 10;
    return target;
}

int host_threads(void) { return omp_get_max_threads(); }
