#include "runtime/gpu.h"

#include "kernel/native.h"

#include <stdlib.h>
#include <string.h>

#define SYMBOL "kernfuse_kernel"

enum { BUCKETS = 1024 };

// ---- Errors and contexts ----

static kf_status status_of(CuResult result) {
    enum { FIRST_OF_KERNELS = 700, FIRST_AFTER_KERNELS = 800 };
    switch (result) {
    case CU_ERROR_OUT_OF_MEMORY:
    case CU_ERROR_LAUNCH_OUT_OF_RESOURCES: return KF_NO_RESOURCES;
    case CU_ERROR_INVALID_PTX: return KF_INTERNAL;
    case CU_ERROR_INVALID_VALUE:
    case CU_ERROR_INVALID_CONTEXT:
    case CU_ERROR_INVALID_HANDLE: return KF_BAD_INPUT;
    default:
        return (int)result >= FIRST_OF_KERNELS && (int)result < FIRST_AFTER_KERNELS
                   ? KF_FAULT
                   : KF_UNSUPPORTED;
    }
}

void gpu_check(const Gpu *gpu, CuResult result, const char *doing) {
    if (result == CU_SUCCESS) return;
    const char *name = NULL, *meaning = NULL;
    gpu->driver->error_name(result, &name);
    gpu->driver->error_string(result, &meaning);
    fail(status_of(result), "%s: cannot %s: %s (%s)", gpu->name, doing,
         meaning ? meaning : "the driver gives no reason", name ? name : "an unknown error");
}

void gpu_within(const Gpu *gpu, void (*body)(void *context), void *context) {
    CuContext callers;
    gpu_check(gpu, gpu->driver->context_get(&callers), "find the current context");
    if (callers == gpu->context) {
        body(context);
        return;
    }
    gpu_check(gpu, gpu->driver->context_set(gpu->context), "enter its context");
    kf_status status = attempt(body, context);
    gpu->driver->context_set(callers);
    propagate(status);
}

void gpu_start(Gpu *gpu) {
    pthread_mutex_init(&gpu->lock, NULL);
    gpu->kernels = calloc(BUCKETS, sizeof(GpuKernel *));
    if (!gpu->kernels) fail(KF_NO_RESOURCES, "out of memory");
}

void gpu_open(Device *device, Gpu *gpu, const char *codegen) {
    device->state = gpu;
    device->target = gpu->target;
    device->codegen = strcmp(codegen, "cuda") == 0 ? "cuda" : "ptx";
    for (const Language *language = languages; language->printer; language++)
        if (!strcmp(language->printer->name, device->codegen)) device->printer = language->printer;
    ENSURE(device->printer);
}

// ---- Kernels ----

typedef struct {
    Gpu *gpu;
    Arena *scratch;
    const char *ptx;
    bool *cached;
    GpuKernel fresh;
} Loading;

static GpuKernel **link_to(const Gpu *gpu, CacheKey key) {
    GpuKernel **link = &gpu->kernels[key.words[0] % BUCKETS];
    while (*link && memcmp(&(*link)->key, &key, sizeof key) != 0) link = &(*link)->next;
    return link;
}

// The kernel of this key, which is `fresh` if there was none.
static GpuKernel *share(Gpu *gpu, CacheKey key, GpuKernel *fresh) {
    pthread_mutex_lock(&gpu->lock);
    GpuKernel **link = link_to(gpu, key);
    if (!*link) *link = fresh;
    GpuKernel *found = *link;
    if (found) found->references++;
    pthread_mutex_unlock(&gpu->lock);
    return found;
}

static void load_function(void *context) {
    Loading *loading = context;
    const Gpu *gpu = loading->gpu;
    GpuKernel *fresh = &loading->fresh;
    fresh->module = gpu->load(gpu, loading->scratch, loading->ptx, loading->cached);
    gpu_check(gpu, gpu->driver->module_function(&fresh->function, fresh->module, SYMBOL),
              "load a kernel");
    if (fresh->dynamic_shared)
        gpu_check(gpu,
                  gpu->driver->function_set_attribute(fresh->function,
                                                      CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                      (int)fresh->dynamic_shared),
                  "give a kernel its shared memory");
}

// Loading is not part of a stream's work, so a capture in progress need not forbid it.
static void load_beside_captures(void *context) {
    const Driver *driver = ((Loading *)context)->gpu->driver;
    CuCaptureMode mode = CU_CAPTURE_RELAXED;
    if (driver->exchange_capture_mode) driver->exchange_capture_mode(&mode);
    kf_status status = attempt(load_function, context);
    if (driver->exchange_capture_mode) driver->exchange_capture_mode(&mode);
    propagate(status);
}

static void discard(const Gpu *gpu, GpuKernel *kernel) {
    CuContext callers = NULL;
    if (!gpu->keeps_modules) {
        gpu->driver->context_get(&callers);
        gpu->driver->context_set(gpu->context);
        gpu->driver->module_unload(kernel->module);
        gpu->driver->context_set(callers);
    }
    free(kernel);
}

void *gpu_load(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached) {
    Gpu *gpu = (Gpu *)device->state;
    Text source = {scratch};
    device->printer->print(&source, 1, &(NamedKernel){SYMBOL, kernel});
    unsigned dynamic_shared = (unsigned)kernel_dynamic_shared(kernel);
    text_printf(&source, "// %u bytes of dynamic shared memory\n", dynamic_shared);
    CacheKey key = cache_key(source.chars, source.length);
    *cached = true;
    GpuKernel *found = share(gpu, key, NULL);
    if (found) return found;

    Loading loading = {
        gpu, scratch, source.chars, cached, {.dynamic_shared = dynamic_shared, .key = key}};
    if (!strcmp(device->codegen, "cuda"))
        loading.ptx = nvrtc_compile(scratch, source.chars,
                                    formatted(scratch, "%d%s", gpu->target.generation,
                                              kernel_needs_own_chip(kernel) ? "a" : ""),
                                    cached);
    gpu_within(gpu, load_beside_captures, &loading);
    GpuKernel *fresh = malloc(sizeof *fresh);
    if (!fresh) fail(KF_NO_RESOURCES, "out of memory");
    *fresh = loading.fresh;
    found = share(gpu, key, fresh);
    if (found != fresh) discard(gpu, fresh); // Another thread was quicker.
    return found;
}

void gpu_unload(const Device *device, void *loaded) {
    Gpu *gpu = (Gpu *)device->state;
    GpuKernel *kernel = loaded;
    pthread_mutex_lock(&gpu->lock);
    bool last = --kernel->references == 0 && !gpu->keeps_modules;
    if (last) *link_to(gpu, kernel->key) = kernel->next;
    pthread_mutex_unlock(&gpu->lock);
    if (last) discard(gpu, kernel);
}

// ---- Launches ----

void gpu_check_alignment(const Graph *graph, const kf_tensor *args) {
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        if ((uintptr_t)args[a].data & (uintptr_t)(dtype_size(arg->dtype) - 1) &&
            extent_of(arg, &args[a]).bytes)
            fail(KF_BAD_INPUT, "'%s' starts at %p, but a GPU needs %s at a multiple of %d bytes",
                 arg->name, args[a].data, dtype_name(arg->dtype), dtype_size(arg->dtype));
    }
}

static CuResult encode_map(const Gpu *gpu, const TensorMap *map, CuPointer memory,
                           const int64_t *sizes, CuTensorMap *encoded) {
    enum { PROMOTE_128_BYTES = 2 };
    uint64_t lengths[MAP_RANK], strides[MAP_RANK], size = (uint64_t)dtype_size(map->dtype);
    uint32_t box[MAP_RANK], steps[MAP_RANK];
    for (int d = 0; d < map->rank; d++) {
        lengths[d] = (uint64_t)expr_evaluate(map->sizes[d], sizes);
        strides[d] = (uint64_t)expr_evaluate(map->strides[d], sizes) * size;
        box[d] = (uint32_t)map->box[d];
        steps[d] = 1;
    }
    return gpu->driver->tensor_map_encode(
        encoded, map->dtype == KF_F16 ? CU_TENSOR_F16 : CU_TENSOR_BF16, (uint32_t)map->rank,
        memory + (uint64_t)expr_evaluate(map->first, sizes) * size, lengths, strides + 1, box,
        steps, 0, CU_SWIZZLE_128, PROMOTE_128_BYTES, 0);
}

CuResult gpu_launch(const GpuCall *call, int stage, int phase, const int64_t grid[3]) {
    const Plan *plan = call->variant->plan;
    const Launch *launch = &plan->stages.items[stage].launch;
    // The driver reads as many bytes as a parameter has, and the low ones come first.
    uint64_t values[launch->slots.count + 1];
    void *params[launch->slots.count + 1];
    CuTensorMap maps[MOST_MAPS], *map = maps;
    const Gpu *gpu = call->device->state;
    for (int i = 0; i < launch->slots.count; i++) {
        const Slot *slot = &launch->slots.items[i];
        if (slot->map) {
            CuResult result = encode_map(gpu, slot->map, values[slot->source], call->sizes, map);
            if (result != CU_SUCCESS) return result;
            params[i] = map++;
            continue;
        }
        switch (slot->kind) {
        case SLOT_BUFFER: values[i] = call->tensors[slot->source]; break;
        case SLOT_SHARED: values[i] = call->lots[slot->source]; break;
        case SLOT_FAULT: values[i] = call->fault; break;
        default: values[i] = slot_bits(slot, plan->graph, call->args, call->sizes, phase);
        }
        params[i] = &values[i];
    }
    const GpuKernel *kernel = call->variant->kernels[stage].code;
    const int *block = launch->kernel->block_size;
    return gpu->driver->launch(kernel->function, (unsigned)grid[0], (unsigned)grid[1],
                               (unsigned)grid[2], (unsigned)block[0], (unsigned)MAX(block[1], 1),
                               (unsigned)MAX(block[2], 1), kernel->dynamic_shared, call->stream,
                               params, NULL);
}
