#include "runtime/host.h"

#include "base/arena.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Of each family, the widest first. A machine that runs one runs all of its family that follow it.
enum { AVX512, AVX2, SSE2, NEON, GENERIC };

static const Target levels[] = {
    {"avx512", 64, 32, 1, .has_fma = true, .has_f16 = true, .has_streaming = true},
    {"avx2", 32, 16, 4, .has_fma = true, .has_f16 = true, .has_bf16_load = true,
     .has_streaming = true},
    {"sse2", 16, 16, 0, .has_streaming = true},
    {"neon", 16, 32, 0, .has_fma = true, .has_f16 = true},
    {"generic", 16, 16},
};

static int widest_level(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return SSE2;
    bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl");
    return wide ? AVX512 : AVX2;
#elif defined(__aarch64__)
    return NEON;
#else
    return GENERIC;
#endif
}

static Target with_caches(int level) {
    Target target = levels[level];
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    // A large server reports the whole socket's, of which a core reaches only a part.
    target.shared_cache = cache > 0 ? MIN(cache, 32 << 20) : 16 << 20;
    cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
    target.own_cache = cache > 0 ? MIN(cache, 2 << 20) : 512 << 10;
    target.widest_attention = 16 << 10;
    return target;
}

Target host_target(void) {
    const char *wanted = getenv("KERNFUSE_ISA");
    int level = widest_level();
    while (wanted && *wanted && strcmp(levels[level].isa, wanted) != 0)
        if (++level > SSE2)
            fail(KF_BAD_INPUT, "KERNFUSE_ISA is '%s', but this CPU runs %s and narrower", wanted,
                 levels[widest_level()].isa);
    return with_caches(level);
}

Target cpu_target(const char *isa) {
    for (int level = 0; level < COUNT_OF(levels); level++)
        if (!strcmp(levels[level].isa, isa)) return with_caches(level);
    fail(KF_BAD_INPUT, "a CPU has no architecture '%s'; choose from: avx512 avx2 sse2 neon generic",
         isa);
}

int host_threads(void) { return omp_get_max_threads(); }
