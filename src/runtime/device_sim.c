// The devices `sim` and `sim:CHIP`: generated kernels on the simulator, in the caller's host memory
// and with every check on. A run has ended when it returns.
#include "runtime/gpu.h"
#include "runtime/watch.h"

#include "base/random.h"
#include "graph/reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_CHIP "sm_90"

typedef struct Simulated {
    Gpu gpu;
    pthread_mutex_t running; // Options and reports belong to the context.
    struct Simulated *next;
} Simulated;

// The simulator leaves a full message of its own.
static void check(CuResult result) {
    if (result != CU_SUCCESS) propagate(failure_status());
}

// ---- Opening ----

static const char *chip_names(Arena *arena) {
    Text names = {arena};
    for (const Target *chip = gpu_chips; chip->isa; chip++)
        if (chip->generation) text_printf(&names, "%s%s", names.length ? " " : "", chip->isa);
    return text_string(&names);
}

static void list(Arena *arena, json_t *devices) {
    const char *summary =
        formatted(arena, "the PTX simulator, as an " DEFAULT_CHIP "; sim:CHIP is any of %s",
                  chip_names(arena));
    json_array_append_new(
        devices, json_pack("{ss ss ss}", "name", "sim", "summary", summary, "isa", DEFAULT_CHIP));
}

static CuModule load_ptx(const Gpu *gpu, Arena *scratch, const char *ptx, bool *cached) {
    (void)scratch;
    *cached = false;
    CuModule module;
    if (gpu->driver->module_load(&module, ptx) != CU_SUCCESS)
        fail(failure_status() == KF_NO_RESOURCES ? KF_NO_RESOURCES : KF_INTERNAL,
             "%s cannot load a generated kernel: %s", gpu->name, failure_message());
    return module;
}

typedef struct {
    const char *name;
    Simulated *found;
    Arena arena;
} Opening;

static void find_or_start(void *context) {
    static Simulated *started;
    Opening *opening = context;
    const Target *chip = chip_named(opening->name);
    if (!chip || !chip->generation)
        fail(KF_BAD_INPUT, "unknown device 'sim:%s'; the chips are: %s", opening->name,
             chip_names(&opening->arena));
    for (opening->found = started; opening->found; opening->found = opening->found->next)
        if (opening->found->gpu.target.isa == chip->isa) return;
    Simulated *sim = calloc(1, sizeof *sim);
    if (!sim) fail(KF_NO_RESOURCES, "out of memory");
    *sim = (Simulated){{&sim_driver, "sim", .target = *chip, .load = load_ptx},
                       PTHREAD_MUTEX_INITIALIZER,
                       started};
    gpu_start(&sim->gpu);
    CuContext callers;
    check(sim_driver.context_get(&callers));
    check(sim_driver.context_create(&sim->gpu.context, 0, 0));
    sim_present_as((SimChip){chip->generation, (int)chip->shared_bytes, chip->multiprocessors});
    check(sim_driver.context_set(callers));
    started = opening->found = sim;
}

static void open_sim(Device *device, const char *which, const char *codegen) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Opening opening = {which ? which : DEFAULT_CHIP};
    pthread_mutex_lock(&lock);
    kf_status status = attempt(find_or_start, &opening);
    pthread_mutex_unlock(&lock);
    arena_free(&opening.arena);
    propagate(status);
    gpu_open(device, &opening.found->gpu, codegen);
}

// ---- Running ----

typedef struct {
    const char *name;
    CuPointer pointer;
    size_t bytes;
} Mapped;

typedef struct {
    GpuCall call;
    Watch watch;
    VEC(Mapped) buffers; // the arguments, the lots, and the fault word
    int32_t fault;
    bool sampled;
    Arena arena;
} Run;

void sample_blocks(Arena *arena, SimOptions *options, uint64_t total, uint64_t sample,
                   uint64_t seed) {
    if (!sample || sample >= total) return;
    uint64_t *blocks = NEW_ARRAY(arena, uint64_t, sample);
    Random random = {seed};
    Table taken = {0};
    for (size_t count = 0; count < sample;) {
        blocks[count] = count == 0 ? total - 1 : count == 1 ? 0 : random_bits(&random) % total;
        void **slot = table_slot(&taken, arena, &blocks[count], sizeof *blocks);
        count += !*slot;
        *slot = blocks;
    }
    options->blocks = blocks;
    options->block_count = sample;
}

// Each buffer has its own stretch of addresses, so a step outside it is seen. An empty one is null.
static CuPointer add_buffer(Run *run, const char *name, void *host, size_t bytes, unsigned flags) {
    PUSH(&run->arena, run->buffers, (Mapped){name, 0, bytes});
    CuPointer *pointer = &run->buffers.items[run->buffers.count - 1].pointer;
    if (!bytes) return 0;
    check(host ? sim_map(pointer, host, bytes, (unsigned)((uintptr_t)host % 256))
               : sim_driver.mem_alloc(pointer, bytes));
    check(sim_describe(*pointer, name, flags));
    return *pointer;
}

static void add_buffers(Run *run) {
    GpuCall *call = &run->call;
    const Plan *plan = call->variant->plan;
    call->tensors = NEW_ARRAY(&run->arena, CuPointer, plan->graph->args.count);
    call->lots = NEW_ARRAY(&run->arena, CuPointer, plan->lots.count);
    for (int a = 0; a < plan->graph->args.count; a++) {
        const Arg *arg = &plan->graph->args.items[a];
        Extent extent = extent_of(arg, &call->args[a]);
        unsigned flags = !arg_is_written(arg)  ? SIM_READ_ONLY
                         : arg->role == KF_MUT ? SIM_OUTPUT
                                               : SIM_OUTPUT | SIM_UNWRITTEN;
        call->tensors[a] = add_buffer(run, arg->name, extent.first, extent.bytes, flags);
        if (extent.bytes)
            call->tensors[a] += (CuPointer)((char *)call->args[a].data - extent.first);
    }
    for (int i = 0; i < plan->lots.count; i++)
        call->lots[i] =
            add_buffer(run, formatted(&run->arena, "workspace%d", i), NULL,
                       (size_t)lot_bytes(&plan->lots.items[i], call->sizes), SIM_UNWRITTEN);
    call->fault = add_buffer(run, "the fault word", &run->fault, sizeof run->fault, 0);
}

static void run_phase(Run *run, WatchedLaunch *seen) {
    const Plan *plan = run->call.variant->plan;
    const Watch *watch = &run->watch;
    SimOptions options = watch->options;
    const Expr *tiles = plan->stages.items[seen->stage].launch.tiles;
    if (tiles) // Each has the budget of a block.
        options.step_budget = (options.step_budget ? options.step_budget : SIM_STEP_BUDGET) *
                              (uint64_t)(expr_evaluate(tiles, run->call.sizes) / seen->grid[0] + 1);
    sample_blocks(&run->arena, &options, (uint64_t)(seen->grid[0] * seen->grid[1] * seen->grid[2]),
                  watch->sample, watch->seed);
    run->sampled |= options.blocks != NULL;
    check(sim_configure(&options));
    if (gpu_launch(&run->call, seen->stage, seen->phase, seen->grid) != CU_SUCCESS)
        fail(failure_status(), "sim: kernel %d of '%s' (%s): %s", seen->stage + 1,
             plan->graph->name, plan->stages.items[seen->stage].launch.description,
             failure_message());
    if (watch->launched) watch->launched(watch->context, seen);
}

// Only the elements count, not the gaps between them.
static void check_written(Run *run, int a) {
    const kf_tensor *tensor = &run->call.args[a];
    const Mapped *buffer = &run->buffers.items[a];
    if (!buffer->bytes) return;
    uint8_t *written = arena_alloc(&run->arena, buffer->bytes, 1);
    check(sim_written(buffer->pointer, buffer->bytes, written));
    int64_t wanted = dtype_size(tensor->dtype), found = 0;
    for (int d = 0; d < tensor->rank; d++) wanted *= tensor->shape[d];
    for (size_t at = 0; at < buffer->bytes; at++) found += written[at];
    if (found > wanted)
        fail(KF_FAULT, "sim: %lld bytes between the elements of '%s' were written",
             (long long)(found - wanted), buffer->name);
    if (found < wanted)
        fail(KF_FAULT, "sim: %lld of the %lld bytes of '%s' were never written",
             (long long)(wanted - found), (long long)wanted, buffer->name);
}

static void run_stages(void *context) {
    Run *run = context;
    const Variant *variant = run->call.variant;
    const Plan *plan = variant->plan;
    add_buffers(run);
    for (int i = 0; i < plan->stages.count; i++) {
        const Launch *launch = &plan->stages.items[i].launch;
        const GpuKernel *kernel = variant->kernels[i].code;
        WatchedLaunch seen = {i, .block = launch->kernel->block_size,
                              .cluster = MAX(launch->kernel->cluster_size, 1),
                              .dynamic_shared = kernel->dynamic_shared, .variant = variant};
        if (!launch_grid(launch, run->call.sizes, seen.grid)) continue;
        for (; seen.phase < launch->phases; seen.phase++) run_phase(run, &seen);
        report_fault(run->fault);
    }
    if (run->sampled || run->watch.options.unchecked) return;
    for (int a = plan->graph->param_count; a < plan->graph->args.count; a++) check_written(run, a);
}

static void run_within(void *context) {
    Run *run = context;
    Simulated *sim = (Simulated *)run->call.device->state;
    pthread_mutex_lock(&sim->running);
    kf_status status = attempt(run_stages, run);
    EACH (buffer, run->buffers) sim_driver.mem_free(buffer->pointer);
    pthread_mutex_unlock(&sim->running);
    arena_free(&run->arena);
    propagate(status);
}

static void run_variant(const Device *device, const Variant *variant, const kf_tensor *args,
                        const int64_t *sizes, void *stream) {
    gpu_check_alignment(variant->plan->graph, args);
    Run run = {{device, variant, args, sizes, stream}};
    if (device->watch) run.watch = *device->watch;
    gpu_within(device->state, run_within, &run);
}

const DeviceKind sim_kind = {"sim", list, open_sim, gpu_load, gpu_unload, run_variant};
