// The devices `opencl` and `opencl:N`. Tensors are in host memory: a run copies them to the device,
// and has brought the results back when it returns.
#include "runtime/gpu.h"
#include "runtime/libopencl.h"
#include "runtime/observer.h"
#include "runtime/source.h"

#include "base/spelling.h"
#include "graph/reference.h"

#include <stdlib.h>
#include <string.h>

#define SYMBOL "kernfuse_kernel"

enum { ALIGNMENT = 16, MOST_THREADS = 1024, MOST_SHARED = 64 << 10 };

typedef struct Opened {
    ClDevice device;
    ClContext context;
    ClQueue queue;
    pthread_mutex_t running; // A kernel's arguments are part of it.
    struct Opened *next;
} Opened;

// ---- Facts ----

static const char *text_fact(Arena *arena, ClDevice device, uint32_t which) {
    return opencl_fact(arena, device, which, &(size_t){0});
}

static int64_t number_fact(ClDevice device, uint32_t which) {
    int64_t number = 0; // Some are shorter, and the low bytes come first.
    cl.device_info(device, which, sizeof number, &number, NULL);
    return number;
}

// Code is made for one width, so sub-groups count only where a kernel can insist on it. PoCL's
// go wrong when those of one block take different paths, so only the tests ask for them.
static int subgroup_width(Arena *arena, ClDevice device, const char *extensions) {
    if (strstr(text_fact(arena, device, CL_DEVICE_VERSION), "PoCL") &&
        !getenv("KERNFUSE_TEST_SUBGROUPS"))
        return 1;
    if (!word_among("cl_khr_subgroup_shuffle", extensions) ||
        !word_among("cl_intel_required_subgroup_size", extensions))
        return 1;
    size_t bytes, widest = 1;
    const size_t *sizes = opencl_fact(arena, device, CL_DEVICE_SUB_GROUP_SIZES_INTEL, &bytes);
    for (size_t i = 0; i < bytes / sizeof *sizes; i++)
        if (sizes[i] > widest && sizes[i] <= 32 && !(sizes[i] & (sizes[i] - 1))) widest = sizes[i];
    return (int)widest;
}

static Target target_of(Arena *arena, ClDevice device) {
    const char *extensions = text_fact(arena, device, CL_DEVICE_EXTENSIONS);
    Target target = *chip_named("cl12");
    int64_t threads = number_fact(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    int64_t cache = number_fact(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
    for (target.max_threads = MOST_THREADS; target.max_threads > MAX(threads, 1);)
        target.max_threads /= 2;
    target.max_blocks = MIN(UINT32_MAX / (uint32_t)target.max_threads, INT32_MAX);
    target.subgroup = subgroup_width(arena, device, extensions);
    target.isa = target.subgroup > 1 ? "cl30" : "cl12";
    target.has_f16 = word_among("cl_khr_fp16", extensions);
    target.lacks_f64 = !word_among("cl_khr_fp64", extensions);
    target.multiprocessors = (int)MAX(number_fact(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1);
    target.shared_bytes = MIN(number_fact(device, CL_DEVICE_LOCAL_MEM_SIZE), MOST_SHARED);
    if (target.max_threads < chip_named("cl12")->max_threads) target.widest_attention = 0;
    if (cache) target.shared_cache = cache;
    return target;
}

static bool has_real_fact(ClDevice device, int flag) {
    return number_fact(device, CL_DEVICE_SINGLE_FP_CONFIG) & flag;
}

static void list(Arena *arena, json_t *devices) {
    const ClChoice *choices;
    for (int i = 0, count = opencl_devices(&choices, &(const char *){0}); i < count; i++) {
        ClDevice device = choices[i].device;
        Target target = target_of(arena, device);
        char platform[256] = "";
        cl.platform_info(choices[i].platform, CL_PLATFORM_NAME, sizeof platform - 1, platform,
                         NULL);
        bool rounds = has_real_fact(device, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT);
        bool subnormals = has_real_fact(device, CL_FP_DENORM);
        const char *summary =
            formatted(arena, "%s (%s), %d compute units, %s%s%s%s",
                      text_fact(arena, device, CL_DEVICE_NAME), platform, target.multiprocessors,
                      target.subgroup > 1 ? formatted(arena, "sub-groups of %d", target.subgroup)
                                          : "no sub-groups",
                      target.lacks_f64 ? ", no f64" : "", rounds ? "" : ", inexact division",
                      subnormals ? "" : ", flushes subnormals");
        json_array_append_new(devices, json_pack("{ss so ss si si sI sb sb}", "name",
                                                 formatted(arena, "opencl:%d", i), "summary",
                                                 text_json(summary), "isa", target.isa, "subgroup",
                                                 target.subgroup, "max_threads", target.max_threads,
                                                 "shared_bytes", (json_int_t)target.shared_bytes,
                                                 "f16", target.has_f16, "f64", !target.lacks_f64));
    }
}

// ---- Opening ----

// With no number: the first GPU, or else the first device.
static ClDevice chosen(const Device *device, const char *which) {
    const ClChoice *choices;
    const char *reason;
    int count = opencl_devices(&choices, &reason);
    size_t digits = which ? strspn(which, "0123456789") : 0;
    if (which && (!digits || digits > 6 || which[digits]))
        fail(KF_BAD_INPUT, "unknown device '%s': a number follows the colon, as in opencl:0",
             device->name);
    if (!count) fail(KF_UNSUPPORTED, "%s: %s", device->name, reason);
    long number = which ? strtol(which, NULL, 10) : 0;
    if (number >= count)
        fail(KF_BAD_INPUT, "there is no device '%s': the last is opencl:%d", device->name,
             count - 1);
    for (int i = 0; !which && i < count; i++)
        if (number_fact(choices[i].device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU)
            return choices[i].device;
    return choices[number].device;
}

typedef struct {
    Device *device;
    ClDevice chosen;
    Arena arena;
} Opening;

static void find_or_start(void *context) {
    static Opened *started;
    Opening *opening = context;
    Device *device = opening->device;
    device->target = target_of(&opening->arena, opening->chosen);
    for (const Opened *opened = started; opened; opened = opened->next)
        if (opened->device == opening->chosen) device->state = opened;
    if (device->state) return;
    int result;
    Opened fresh = {opening->chosen, .running = PTHREAD_MUTEX_INITIALIZER, .next = started};
    fresh.context = cl.context(NULL, 1, &fresh.device, NULL, NULL, &result);
    opencl_check(device->name, result, "make a context");
    fresh.queue = cl.queue(fresh.context, fresh.device, 0, &result);
    opencl_check(device->name, result, "make a queue");
    Opened *opened = malloc(sizeof fresh);
    if (!opened) fail(KF_NO_RESOURCES, "out of memory");
    *opened = fresh;
    device->state = started = opened;
}

static void open_opencl(Device *device, const char *which, const char *codegen) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    (void)codegen;
    Opening opening = {device, chosen(device, which)};
    device->printer = &opencl_printer;
    device->codegen = "opencl";
    pthread_mutex_lock(&lock);
    kf_status status = attempt(find_or_start, &opening);
    pthread_mutex_unlock(&lock);
    arena_free(&opening.arena);
    propagate(status);
}

// ---- Kernels ----

typedef struct {
    const Device *device;
    Arena *arena;
    const char *source, *options;
    CacheKey key;
    ClProgram program;
    ClKernel kernel;
} Build;

static bool load_binary(Build *build) {
    const Opened *opened = build->device->state;
    Bytes stored = cache_read(build->arena, build->key);
    if (!stored.data) return false;
    ClProgram program =
        cl.from_binary(opened->context, 1, &opened->device, &stored.size, &stored.data, NULL, NULL);
    if (program && !cl.build(program, 1, &opened->device, build->options, NULL, NULL))
        build->kernel = cl.kernel(program, SYMBOL, NULL);
    if (program) cl.release_program(program); // Its kernel keeps it.
    return build->kernel;
}

static void compile(void *context) {
    Build *build = context;
    const Opened *opened = build->device->state;
    const char *name = build->device->name;
    int result;
    size_t size = 0;
    build->program = cl.from_source(opened->context, 1, &build->source, NULL, &result);
    opencl_check(name, result, "take a kernel's source");
    result = cl.build(build->program, 1, &opened->device, build->options, NULL, NULL);
    if (result) {
        cl.build_info(build->program, opened->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
        char *log = arena_alloc(build->arena, size + 1, 1);
        cl.build_info(build->program, opened->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
        if (*log) fail(KF_UNSUPPORTED, "%s: the driver cannot compile a kernel: %s", name, log);
        opencl_check(name, result, "compile a kernel");
    }
    cl.program_info(build->program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    void *binary = arena_alloc(build->arena, size + 1, 1);
    if (size && !cl.program_info(build->program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL))
        cache_write(build->arena, build->key, (Bytes){binary, size});
    build->kernel = cl.kernel(build->program, SYMBOL, &result);
    opencl_check(name, result, "load a kernel");
}

static void *load(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached) {
    ClDevice id = ((const Opened *)device->state)->device;
    Text source = {scratch};
    device->printer->print(&source, 1, &(NamedKernel){SYMBOL, kernel});
    const char *version = text_fact(scratch, id, CL_DEVICE_VERSION);
    const char *standard = kernel->target->subgroup == 1      ? "1.2"
                           : !strncmp(version, "OpenCL 2", 8) ? "2.0"
                                                              : "3.0";
    Build build = {device, scratch, source.chars,
                   formatted(scratch, "-w -cl-std=CL%s%s", standard,
                             has_real_fact(id, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
                                 ? " -cl-fp32-correctly-rounded-divide-sqrt"
                                 : "")};
    const char *keyed =
        formatted(scratch, "opencl %s\n%s\n%s\n%s\n%s", text_fact(scratch, id, CL_DEVICE_NAME),
                  version, text_fact(scratch, id, CL_DRIVER_VERSION), build.options, source.chars);
    build.key = cache_key(keyed, strlen(keyed));
    *cached = load_binary(&build);
    kf_status status = *cached ? KF_OK : attempt(compile, &build);
    if (build.program) cl.release_program(build.program);
    propagate(status);
    return build.kernel;
}

static void unload(const Device *device, void *loaded) {
    (void)device;
    cl.release_kernel(loaded);
}

// ---- Running ----

// Data begins `lead` bytes in, which keeps the alignment that the plan was chosen for.
typedef struct {
    ClBuffer buffer; // NULL if it is empty
    size_t lead;
    int64_t origin; // of element 0, in bytes
} Memory;

typedef struct {
    const Device *device;
    const Opened *opened;
    const Variant *variant;
    const kf_tensor *args;
    const int64_t *sizes;
    VEC(Memory) memories; // the arguments, the lots, and the fault word
    Arena arena;
} Run;

static void add_memory(Run *run, const char *name, size_t bytes, uint64_t flags, Memory memory,
                       const void *contents) {
    PUSH(&run->arena, run->memories, memory);
    if (!bytes) return;
    const char *doing = formatted(&run->arena, "hold the %zu bytes of %s", bytes, name);
    int result;
    ClBuffer buffer = cl.buffer(run->opened->context, flags, memory.lead + bytes, NULL, &result);
    run->memories.items[run->memories.count - 1].buffer = buffer;
    // Oclgrind knows which bytes are set only after a write to the whole buffer. Otherwise it goes
    // by the size of the last write, or of an earlier buffer that had the same number.
    if (getenv("KERNFUSE_TEST_FILL")) {
        char *whole = arena_alloc(&run->arena, memory.lead + bytes, 1);
        memset(whole, 0xFF, memory.lead + bytes);
        if (contents) memcpy(whole + memory.lead, contents, bytes);
        contents = whole;
        bytes += memory.lead;
        memory.lead = 0;
    }
    if (!result && contents)
        result =
            cl.write(run->opened->queue, buffer, true, memory.lead, bytes, contents, 0, NULL, NULL);
    opencl_check(run->device->name, result, doing);
}

static void add_memories(Run *run) {
    const Plan *plan = run->variant->plan;
    for (int a = 0; a < plan->graph->args.count; a++) {
        const Arg *arg = &plan->graph->args.items[a];
        Extent extent = extent_of(arg, &run->args[a]);
        Memory memory = {.lead = (uintptr_t)extent.first % ALIGNMENT};
        if (extent.bytes)
            memory.origin = (int64_t)memory.lead + ((char *)run->args[a].data - extent.first);
        add_memory(run, formatted(&run->arena, "'%s'", arg->name), extent.bytes,
                   arg_is_written(arg) ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY, memory,
                   a < plan->graph->param_count ? extent.first : NULL);
    }
    EACH (lot, plan->lots)
        add_memory(run, "the workspace", (size_t)lot_bytes(lot, run->sizes), CL_MEM_READ_WRITE,
                   (Memory){0}, NULL);
    add_memory(run, "the fault word", sizeof(int32_t), CL_MEM_READ_WRITE, (Memory){0},
               &(int32_t){0});
}

static void set_arguments(Run *run, ClKernel kernel, const Launch *launch, int phase) {
    const Graph *graph = run->variant->plan->graph;
    ParamPlace *places = param_places(&run->arena, run->device->printer, launch->kernel);
    for (int i = 0; i < launch->slots.count; i++) {
        const Slot *slot = &launch->slots.items[i];
        Param param = launch->kernel->params.items[i];
        uint32_t index = (uint32_t)places[i].index;
        int result;
        if (param.array) {
            const Memory *memory =
                &run->memories.items[slot->kind == SLOT_BUFFER   ? slot->source
                                     : slot->kind == SLOT_SHARED ? graph->args.count + slot->source
                                                                 : run->memories.count - 1];
            int64_t offset = memory->origin / dtype_size(param.array->dtype);
            result = cl.set_argument(kernel, index, sizeof(ClBuffer), &memory->buffer);
            if (!result) result = cl.set_argument(kernel, index + 1, sizeof offset, &offset);
        } else {
            Bits bits = slot_bits(slot, graph, run->args, run->sizes, phase);
            result =
                cl.set_argument(kernel, index, (size_t)dtype_size(param.scalar->type.dtype), &bits);
        }
        opencl_check(run->device->name, result, "pass an argument");
    }
}

static void launch_stage(Run *run, int stage) {
    const Launch *launch = &run->variant->plan->stages.items[stage].launch;
    ClKernel kernel = run->variant->kernels[stage].code;
    int64_t grid[3];
    size_t block[3], threads[3];
    if (!launch_grid(launch, run->sizes, grid)) return;
    for (int d = 0; d < 3; d++) {
        block[d] = (size_t)MAX(launch->kernel->block_size[d], 1);
        threads[d] = block[d] * (size_t)grid[d];
    }
    for (int phase = 0; phase < launch->phases; phase++) {
        set_arguments(run, kernel, launch, phase);
        opencl_check(run->device->name,
                     cl.launch(run->opened->queue, kernel, 3, NULL, threads, block, 0, NULL, NULL),
                     "launch a kernel");
    }
}

static void download(const Run *run, const Memory *memory, void *to, size_t bytes) {
    opencl_check(
        run->device->name,
        cl.read(run->opened->queue, memory->buffer, true, memory->lead, bytes, to, 0, NULL, NULL),
        "fetch a result");
}

static void run_stages(void *context) {
    Run *run = context;
    const Plan *plan = run->variant->plan;
    add_memories(run);
    for (int i = 0; i < plan->stages.count; i++) {
        notify_observer(run->variant, i, false);
        launch_stage(run, i);
        if (observer && observer->waits) cl.finish(run->opened->queue);
        notify_observer(run->variant, i, true);
    }
    int32_t fault;
    download(run, &run->memories.items[run->memories.count - 1], &fault, sizeof fault);
    report_fault(fault);
    for (int a = 0; a < plan->graph->args.count; a++) {
        const Arg *arg = &plan->graph->args.items[a];
        Extent extent = extent_of(arg, &run->args[a]);
        if (!extent.bytes || !arg_is_written(arg)) continue;
        char *landing = result_landing(&run->arena, &run->args[a], extent);
        download(run, &run->memories.items[a], landing, extent.bytes);
        result_landed(&run->args[a], extent, landing);
    }
}

static void run_variant(const Device *device, const Variant *variant, const kf_tensor *args,
                        const int64_t *sizes, void *stream) {
    (void)stream;
    gpu_check_alignment(variant->plan->graph, args);
    Opened *opened = (Opened *)device->state;
    Run run = {device, opened, variant, args, sizes};
    pthread_mutex_lock(&opened->running);
    kf_status status = attempt(run_stages, &run);
    cl.finish(opened->queue);
    pthread_mutex_unlock(&opened->running);
    EACH (memory, run.memories)
        if (memory->buffer) cl.release_buffer(memory->buffer);
    arena_free(&run.arena);
    propagate(status);
}

const DeviceKind opencl_kind = {"opencl", list, open_opencl, load, unload, run_variant};
