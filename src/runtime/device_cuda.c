// The devices `cuda` and `cuda:N`: a GPU's primary context, with the caller's streams and buffers.
// A run only queues work, and does nothing that the capture of a graph forbids.
#include "runtime/gpu.h"
#include "runtime/libcuda.h"
#include "runtime/observer.h"
#include "runtime/replay.h"

#include "graph/reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 64, KNOWN_PAGES = 1024, PAGE_BITS = 21, POOL_KEEPS_BYTES = 256 << 20 };

typedef struct {
    Gpu gpu;
    int ordinal;
    CuDevice device;
    CuPool pool; // of workspaces; NULL where the GPU has no pools
    // A word of host memory that kernels can write, so that reading it waits for nothing.
    _Atomic int32_t *fault;
    CuPointer fault_address;
    _Atomic uintptr_t known[KNOWN_PAGES]; // pages of this GPU's memory that the driver vouched for
    Replays replays;
} Cuda;

// ---- Opening ----

static void list(Arena *arena, json_t *devices) {
    for (int ordinal = 0; ordinal < libcuda_gpu_count(); ordinal++) {
        char model[256] = "";
        CuDevice device;
        Target target;
        if (libcuda()->device_get(&device, ordinal) != CU_SUCCESS) continue;
        libcuda()->device_name(model, sizeof model - 1, device);
        const char *isa = formatted(arena, "sm_%d", libcuda_generation(device));
        bool usable = libcuda_target(device, &target);
        const char *summary = formatted(arena, "%s, %s, %d multiprocessors%s", model, isa,
                                        target.multiprocessors, usable ? "" : "; too old to use");
        json_array_append_new(devices, json_pack("{ss ss ss ss si sI}", "name",
                                                 formatted(arena, "cuda:%d", ordinal), "summary",
                                                 summary, "model", model, "isa", isa,
                                                 "multiprocessors", target.multiprocessors,
                                                 "cache_bytes", (json_int_t)target.shared_cache));
    }
}

// The driver compiles a kernel whole, and caches the binary itself. Its linker would hand us one to
// cache, but as relocatable code, which takes more registers and makes wgmma wait at every call.
static CuModule load_ptx(const Gpu *gpu, Arena *scratch, const char *ptx, bool *cached) {
    enum { LOG_BYTES = 1500 };
    char log[LOG_BYTES] = "";
    CuJitOption options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)LOG_BYTES}; // NOLINT(performance-no-int-to-ptr)
    CuModule module;
    *cached = false;
    CuResult result = gpu->driver->module_compile(&module, ptx, COUNT_OF(options), options, values);
    if (result == CU_ERROR_UNSUPPORTED_PTX_VERSION) {
        const char *line = strstr(ptx, ".version");
        int version = 0;
        gpu->driver->version(&version);
        fail(KF_UNSUPPORTED,
             "%s: the driver, which is for CUDA %d.%d, is too old for this PTX (%.*s): update it",
             gpu->name, version / 1000, version % 1000 / 10, line ? (int)strcspn(line, "\n") : 0,
             line ? line : "");
    }
    gpu_check(gpu, result,
              formatted(scratch, "compile a kernel%s%.*s", *log ? ": " : "", LOG_BYTES, log));
    return module;
}

static void make_resources(void *context) {
    Cuda *cuda = context;
    const Gpu *gpu = &cuda->gpu;
    void *word;
    gpu_check(gpu, gpu->driver->host_alloc(&word, sizeof(int32_t), CU_MEMHOSTALLOC_DEVICEMAP),
              "pin host memory");
    gpu_check(gpu, gpu->driver->host_address(&cuda->fault_address, word, 0), "map host memory");
    cuda->fault = word;
    *cuda->fault = FAULT_NONE;
    // The default pool is the host's to set up, and empties itself at every synchronisation.
    CuPoolFacts facts = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE,
                         cuda->device};
    if (gpu->driver->pool_create(&cuda->pool, &facts) != CU_SUCCESS) cuda->pool = NULL;
    if (cuda->pool)
        gpu->driver->pool_set_attribute(cuda->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                        &(uint64_t){POOL_KEEPS_BYTES});
}

static void start(void *context) {
    Cuda *cuda = context;
    Gpu *gpu = &cuda->gpu;
    gpu_check(gpu, gpu->driver->device_get(&cuda->device, cuda->ordinal), "find the GPU");
    if (!libcuda_target(cuda->device, &gpu->target))
        fail(KF_UNSUPPORTED, "%s is an sm_%d, and kernfuse needs %s or later", gpu->name,
             libcuda_generation(cuda->device), gpu_chips[0].isa);
    gpu_check(gpu, gpu->driver->primary_retain(&gpu->context, cuda->device), "make a context");
    gpu_within(gpu, make_resources, cuda);
    gpu_start(gpu);
    pthread_mutex_init(&cuda->replays.lock, NULL);
}

static kf_status start_once(const Driver *driver, int ordinal, Cuda **kept) {
    if (*kept) return KF_OK;
    Cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return refuse(KF_NO_RESOURCES, "out of memory");
    // Queued launches and captured graphs may outlive a program, and unloading waits for the GPU.
    cuda->gpu = (Gpu){driver, .load = load_ptx, .keeps_modules = true};
    cuda->ordinal = ordinal;
    snprintf(cuda->gpu.name, sizeof cuda->gpu.name, "cuda:%d", ordinal);
    CuCaptureMode mode = CU_CAPTURE_RELAXED;
    driver->exchange_capture_mode(&mode);
    kf_status status = attempt(start, cuda);
    if (status != KF_OK && cuda->gpu.context) driver->primary_release(cuda->device);
    driver->exchange_capture_mode(&mode);
    if (status == KF_OK)
        *kept = cuda;
    else
        free(cuda);
    return status;
}

static void open_cuda(Device *device, const char *which, const char *codegen) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Cuda *opened[MAX_GPUS];
    if (which && (!*which || which[strspn(which, "0123456789")]))
        fail(KF_BAD_INPUT, "unknown device '%s': GPUs go by number, as in 'cuda:0'", device->name);
    const Driver *driver = libcuda();
    long ordinal = which ? strtol(which, NULL, 10) : 0;
    int count = MIN(libcuda_gpu_count(), MAX_GPUS);
    if (ordinal >= count)
        fail(KF_BAD_INPUT, "there is no device '%s': the last GPU is 'cuda:%d'", device->name,
             count - 1);
    pthread_mutex_lock(&lock);
    kf_status status = start_once(driver, (int)ordinal, &opened[ordinal]);
    pthread_mutex_unlock(&lock);
    propagate(status);
    gpu_open(device, &opened[ordinal]->gpu, codegen);
}

// ---- Running ----

static void raise_fault(void *fault) { report_fault(*(const int32_t *)fault); }

static void report_earlier_fault(const Cuda *cuda, const char *sequel) {
    if (!atomic_load_explicit(cuda->fault, memory_order_relaxed)) return;
    kf_status status = attempt(raise_fault, &(int32_t){atomic_exchange(cuda->fault, FAULT_NONE)});
    if (status != KF_OK)
        fail(status, "%s, in an earlier launch on %s%s", failure_message(), cuda->gpu.name, sequel);
}

// A kernel that touched a stray address would end the whole context, the host's work included.
// The driver's answer is remembered by page, since it keeps the addresses of a GPU's memory apart.
static void check_address(Cuda *cuda, const Arg *arg, const kf_tensor *tensor) {
    uintptr_t page = ((uintptr_t)tensor->data >> PAGE_BITS) + 1;
    _Atomic uintptr_t *known = &cuda->known[page % KNOWN_PAGES];
    if (atomic_load_explicit(known, memory_order_relaxed) == page || !extent_of(arg, tensor).bytes)
        return;
    CuPointerAttribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int type = 0, managed = 0, ordinal = 0;
    const Gpu *gpu = &cuda->gpu;
    gpu_check(gpu,
              gpu->driver->pointer_attributes(COUNT_OF(asked), asked,
                                              (void *[]){&type, &managed, &ordinal},
                                              (uintptr_t)tensor->data),
              "look an address up");
    if (!type)
        fail(KF_BAD_INPUT, "'%s' is in host memory, which %s cannot reach: copy it to the GPU",
             arg->name, gpu->name);
    if (type != CU_MEMORYTYPE_DEVICE || managed) return;
    if (ordinal != cuda->ordinal)
        fail(KF_BAD_INPUT, "'%s' is on cuda:%d, but the program is for %s", arg->name, ordinal,
             gpu->name);
    atomic_store_explicit(known, page, memory_order_relaxed);
}

static void notify(const GpuCall *call, int stage, bool ended) {
    const Gpu *gpu = call->device->state;
    if (observer && observer->waits)
        gpu_check(gpu, gpu->driver->stream_synchronize(call->stream), "finish a stream's work");
    notify_observer(call->variant, stage, ended);
}

static void launch_stages(void *context) {
    const GpuCall *call = context;
    const Plan *plan = call->variant->plan;
    for (int i = 0; i < plan->stages.count; i++) {
        const Launch *launch = &plan->stages.items[i].launch;
        int64_t grid[3];
        if (!launch_grid(launch, call->sizes, grid)) continue;
        notify(call, i, false);
        for (int phase = 0; phase < launch->phases; phase++)
            gpu_check(call->device->state, gpu_launch(call, i, phase, grid), "launch a kernel");
        notify(call, i, true);
    }
}

static void queue_stages(void *context) {
    const GpuCall *call = context;
    if (call->device->replays && !observer)
        replay_or_launch(&((Cuda *)call->device->state)->replays, call, launch_stages);
    else
        launch_stages(context);
}

// The workspace is taken and given back in the stream's order, so no other stream's work can meet
// it, and a captured graph gets one of its own.
static void launch_in_workspace(const Cuda *cuda, GpuCall *call) {
    const Gpu *gpu = &cuda->gpu;
    const Plan *plan = call->variant->plan;
    int64_t offsets[plan->lots.count + 1], bytes = plan_place_lots(plan, call->sizes, 1, offsets);
    if (!cuda->pool)
        fail(KF_UNSUPPORTED, "%s: the program needs a workspace, and this GPU has no memory pools",
             gpu->name);
    CuPointer workspace = 0;
    CuCaptureMode mode = CU_CAPTURE_RELAXED; // Another thread's capture is none of this stream's.
    gpu->driver->exchange_capture_mode(&mode);
    CuResult result = gpu->driver->pool_alloc(&workspace, (size_t)bytes, cuda->pool, call->stream);
    kf_status status = KF_OK;
    if (result == CU_SUCCESS) {
        for (int i = 0; i < plan->lots.count; i++)
            call->lots[i] = workspace + (CuPointer)offsets[i];
        status = attempt(queue_stages, call);
        result = gpu->driver->pool_free(workspace, call->stream);
    }
    gpu->driver->exchange_capture_mode(&mode);
    propagate(status);
    if (result == CU_ERROR_OUT_OF_MEMORY)
        fail(KF_NO_RESOURCES, "%s: out of memory: the workspace needs %lld bytes", gpu->name,
             (long long)bytes);
    gpu_check(gpu, result, "get a workspace");
}

static void run_within(void *context) {
    GpuCall *call = context;
    Cuda *cuda = (Cuda *)call->device->state;
    const Plan *plan = call->variant->plan;
    for (int a = 0; a < plan->graph->args.count; a++) {
        const Arg *arg = &plan->graph->args.items[a];
        if (arg->role != KF_SCALAR) check_address(cuda, arg, &call->args[a]);
        call->tensors[a] = (uintptr_t)call->args[a].data;
    }
    if (plan->lots.count)
        launch_in_workspace(cuda, call);
    else
        queue_stages(call);
}

static void run(const Device *device, const Variant *variant, const kf_tensor *args,
                const int64_t *sizes, void *stream) {
    const Cuda *cuda = device->state;
    const Plan *plan = variant->plan;
    gpu_check_alignment(plan->graph, args);
    report_earlier_fault(cuda, "; this call did not run");
    CuPointer tensors[plan->graph->args.count + 1], lots[plan->lots.count + 1];
    GpuCall call = {device, variant, args, sizes, stream, tensors, lots, cuda->fault_address};
    gpu_within(&cuda->gpu, run_within, &call);
}

// ---- For hosts ----

typedef struct {
    const Gpu *gpu;
    enum { WAIT, ALLOCATE, RELEASE, UPLOAD, DOWNLOAD, COPY } what;
    void *to;
    const void *from;
    size_t bytes;
} Errand;

static void do_errand(void *context) {
    Errand *e = context;
    const Gpu *gpu = e->gpu;
    const Driver *driver = gpu->driver;
    CuPointer to = (uintptr_t)e->to, from = (uintptr_t)e->from;
    switch (e->what) {
    case WAIT: gpu_check(gpu, driver->stream_synchronize(e->to), "finish a stream's work"); break;
    case ALLOCATE: {
        CuResult result = driver->mem_alloc(&to, e->bytes);
        if (result == CU_ERROR_OUT_OF_MEMORY)
            fail(KF_NO_RESOURCES, "%s: out of memory: cannot allocate %zu bytes", gpu->name,
                 e->bytes);
        gpu_check(gpu, result, "allocate memory");
        e->to = (void *)(uintptr_t)to; // NOLINT(performance-no-int-to-ptr)
        break;
    }
    case RELEASE: driver->mem_free(to); break;
    case UPLOAD: gpu_check(gpu, driver->copy_to_device(to, e->from, e->bytes), "copy"); break;
    case DOWNLOAD: gpu_check(gpu, driver->copy_to_host(e->to, from, e->bytes), "copy"); break;
    case COPY: gpu_check(gpu, driver->copy_on_device(to, from, e->bytes, NULL), "copy"); break;
    }
}

static void send(void *errand) { gpu_within(((Errand *)errand)->gpu, do_errand, errand); }

static void synchronize(const Device *device, void *stream) {
    send(&(Errand){device->state, WAIT, stream});
    report_earlier_fault(device->state, "");
}

static void *allocate(const Device *device, size_t bytes) {
    Errand errand = {device->state, ALLOCATE, .bytes = bytes};
    send(&errand);
    return errand.to;
}

static void release(const Device *device, void *memory) {
    attempt(send, &(Errand){device->state, RELEASE, memory});
}

static void upload(const Device *device, void *to, const void *from, size_t bytes) {
    send(&(Errand){device->state, UPLOAD, to, from, bytes});
}

static void download(const Device *device, void *to, const void *from, size_t bytes) {
    send(&(Errand){device->state, DOWNLOAD, to, from, bytes});
}

static void copy(const Device *device, void *to, const void *from, size_t bytes) {
    send(&(Errand){device->state, COPY, to, from, bytes});
}

const DeviceKind cuda_kind = {"cuda",      list,     open_cuda, gpu_load, gpu_unload, run,
                              synchronize, allocate, release,   upload,   download,   copy};
