// CUDA C++ to PTX, through an NVRTC that is opened at run time.
#include "runtime/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Nvrtc nvrtc;
static bool is_open;

static bool open_in(const char *folder, int length, const char *below) {
    static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, below, names[i]);
        void *library = dlopen(path, RTLD_NOW);
        if (!library) continue;
        bool whole = true;
#define AS_LOOKUP(field, symbol, parameters)                                                       \
    whole &= !!(*(void **)&nvrtc.field = dlsym(library, #symbol));
        FOR_EACH_NVRTC_CALL(AS_LOOKUP)
        if (whole) return true;
    }
    return false;
}

// A toolkit is often only on PATH, with its libraries beside its programs.
static void open_nvrtc(void) {
    is_open = open_in("", 0, "");
    for (const char *at = getenv("PATH"); !is_open && at && *at; at += *at == ':') {
        int length = (int)strcspn(at, ":");
        is_open =
            *at == '/' && (open_in(at, length, "/../lib64/") || open_in(at, length, "/../lib/"));
        at += length;
    }
}

typedef struct {
    Arena *arena;
    NvrtcProgram program;
    const char *const *flags;
    int flag_count;
    char *ptx;
} Build;

static void build_program(void *context) {
    Build *build = context;
    size_t size = 0;
    int result = nvrtc.compile(build->program, build->flag_count, build->flags);
    if (result) {
        nvrtc.log_size(build->program, &size);
        char *log = arena_alloc(build->arena, size + 1, 1);
        nvrtc.log(build->program, log);
        fail(KF_UNSUPPORTED, "NVRTC cannot compile a kernel: %s", log);
    }
    ENSURE(!nvrtc.ptx_size(build->program, &size));
    build->ptx = arena_alloc(build->arena, size + 1, 1);
    ENSURE(!nvrtc.ptx(build->program, build->ptx));
}

const char *nvrtc_compile(Arena *arena, const char *source, const char *generation, bool *cached) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_nvrtc);
    if (!is_open)
        fail(KF_UNSUPPORTED, "KERNFUSE_CODEGEN=cuda needs NVRTC, and libnvrtc.so is neither on the "
                             "library path nor beside a folder on PATH");
    // The kernel IR says where a product and a sum are fused.
    const char *flags[] = {formatted(arena, "-arch=compute_%s", generation), "-fmad=false"};
    int major = 0, minor = 0;
    nvrtc.version(&major, &minor);
    const char *keyed =
        formatted(arena, "nvrtc %d.%d %s %s\n%s", major, minor, flags[0], flags[1], source);
    CacheKey key = cache_key(keyed, strlen(keyed));
    Bytes stored = cache_read(arena, key);
    if (stored.data) return arena_string(arena, stored.data, stored.size);

    *cached = false;
    Build build = {arena, NULL, flags, COUNT_OF(flags)};
    if (nvrtc.create(&build.program, source, "kernel.cu", 0, NULL, NULL))
        fail(KF_NO_RESOURCES, "NVRTC cannot start a program");
    kf_status status = attempt(build_program, &build);
    nvrtc.destroy(&build.program);
    propagate(status);
    cache_write(arena, key, (Bytes){build.ptx, strlen(build.ptx)});
    return build.ptx;
}
