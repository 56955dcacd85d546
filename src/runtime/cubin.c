// PTX to machine code through the driver's linker, by way of our cache.
#include "runtime/gpu.h"
#include "runtime/libcuda.h"

#include <string.h>

enum { LOG_BYTES = 1500 };

typedef struct {
    const Gpu *gpu;
    Arena *arena;
    const char *ptx;
    int version;
    CuLink link;
    char log[LOG_BYTES];
    Bytes cubin;
} Linking;

static void check_linked(const Linking *linking, CuResult result) {
    if (result == CU_ERROR_UNSUPPORTED_PTX_VERSION) {
        const char *line = strstr(linking->ptx, ".version");
        fail(KF_UNSUPPORTED,
             "%s: the driver, which is for CUDA %d.%d, is too old for this PTX (%.*s): update it",
             linking->gpu->name, linking->version / 1000, linking->version % 1000 / 10,
             line ? (int)strcspn(line, "\n") : 0, line ? line : "");
    }
    if (result != CU_SUCCESS)
        gpu_check(linking->gpu, result,
                  formatted(linking->arena, "compile a kernel%s%.*s", *linking->log ? ": " : "",
                            LOG_BYTES, linking->log));
}

static void link_ptx(void *context) {
    Linking *linking = context;
    const Driver *driver = linking->gpu->driver;
    void *cubin = NULL;
    size_t size = 0;
    check_linked(linking, driver->link_add(linking->link, CU_JIT_INPUT_PTX, (void *)linking->ptx,
                                           strlen(linking->ptx) + 1, "kernel.ptx", 0, NULL, NULL));
    check_linked(linking, driver->link_complete(linking->link, &cubin, &size));
    linking->cubin = (Bytes){arena_copy(linking->arena, cubin, size), size};
}

static bool is_for_one_chip(const char *ptx) {
    static const char directive[] = "\n.target sm_";
    const char *line = strstr(ptx, directive), *number = line ? line + strlen(directive) : "";
    return number[strspn(number, "0123456789")] == 'a';
}

CuModule cubin_load(const Gpu *gpu, CuDevice device, Arena *scratch, const char *ptx,
                    bool *cached) {
    const Driver *driver = gpu->driver;
    Linking linking = {gpu, scratch, ptx};
    gpu_check(gpu, driver->version(&linking.version), "read the driver's version");
    CuModule module;
    // The linker makes relocatable code, in which a division's slow path is a call, and a call
    // makes wgmma wait. So the driver compiles such a kernel whole, into a cache of its own.
    if (is_for_one_chip(ptx)) {
        *cached = false;
        check_linked(&linking, driver->module_load(&module, ptx));
        return module;
    }
    const char *keyed =
        formatted(scratch, "cubin %d sm_%d\n%s", linking.version, libcuda_generation(device), ptx);
    CacheKey key = cache_key(keyed, strlen(keyed));
    // The copy is aligned, as an ELF image must be. One that the driver refuses is made again.
    Bytes stored = cache_read(scratch, key);
    if (stored.data &&
        driver->module_load(&module, arena_copy(scratch, stored.data, stored.size)) == CU_SUCCESS)
        return module;

    *cached = false;
    CuJitOption options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {linking.log, (void *)LOG_BYTES}; // NOLINT(performance-no-int-to-ptr)
    check_linked(&linking, driver->link_create(COUNT_OF(options), options, values, &linking.link));
    kf_status status = attempt(link_ptx, &linking);
    driver->link_destroy(linking.link);
    propagate(status);
    gpu_check(gpu, driver->module_load(&module, linking.cubin.data), "load a kernel");
    cache_write(scratch, key, linking.cubin);
    return module;
}
