// The device `cpu`.

#include "fuse/nests.h"
#include "runtime/code.h"
#include "runtime/host.h"
#include "runtime/observer.h"
#include "runtime/variant.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// A thread is woken for no less than this many scalar instructions' worth.
enum { WORK_PER_THREAD = 1 << 17, PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };
enum { KEPT_BYTES = 8 << 20 };

// ---- The workspace: one for each calling thread, shared by all programs ----

static pthread_key_t workspace_key;
static _Thread_local char *workspace;
static _Thread_local int64_t workspace_bytes;

static void make_key(void) { pthread_key_create(&workspace_key, free); }

static char *reserve_workspace(int64_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    // A large one is given back once a program needs far less, or one stage of a backward pass
    // would add its own needs to the peak of the whole step.
    bool is_wasted = workspace_bytes > KEPT_BYTES && bytes < workspace_bytes / 2;
    if (bytes <= workspace_bytes && !is_wasted) return workspace;
    pthread_once(&once, make_key);
    free(workspace);
    // In huge pages, packed operands spread evenly over the sets of a cache.
    size_t page = bytes >= HUGE_PAGE_BYTES / 8 ? HUGE_PAGE_BYTES : PAGE_BYTES;
    size_t size = ((size_t)bytes + page - 1) / page * page;
    workspace = aligned_alloc(page, size);
    if (workspace && page == HUGE_PAGE_BYTES) madvise(workspace, size, MADV_HUGEPAGE);
    workspace_bytes = workspace ? bytes : 0;
    pthread_setspecific(workspace_key, workspace);
    if (!workspace)
        fail(KF_NO_RESOURCES, "out of memory: the workspace needs %lld bytes", (long long)bytes);
    return workspace;
}

// ---- Launching ----

typedef struct {
    const kf_tensor *args;
    const int64_t *sizes, *offsets;
    const Bits *scalars; // by argument
    char **lodged;       // by lot
    char *workspace;
    int threads;                // that the workspace has room for
    int64_t slices[NEST_DEPTH]; // the first unit of each, in a nest
} Run;

static void run_share(const Run *run, const Launch *launch, Entry entry, int64_t tasks, int phase,
                      int thread, int threads, int32_t *fault) {
    uint64_t slots[launch->slots.count];
    int64_t each = threads == 1 ? tasks : tasks / threads, extra = tasks - each * threads;
    int64_t begin = thread * each + MIN(thread, extra);
    for (int i = 0; i < launch->slots.count; i++) {
        int source = launch->slots.items[i].source;
        switch (launch->slots.items[i].kind) {
        case SLOT_BUFFER: slots[i] = (uintptr_t)run->args[source].data; break;
        case SLOT_SYMBOL: slots[i] = (uint64_t)run->sizes[source]; break;
        case SLOT_SCALAR: slots[i] = run->scalars[source]; break;
        case SLOT_SHARED:
            slots[i] = (uintptr_t)(run->lodged[source] ? run->lodged[source]
                                                       : run->workspace + run->offsets[source]);
            break;
        case SLOT_SCRATCH: {
            int64_t own = (run->offsets[source + 1] - run->offsets[source]) / run->threads;
            slots[i] = (uintptr_t)(run->workspace + run->offsets[source] + thread * own);
            break;
        }
        case SLOT_BEGIN: slots[i] = (uint64_t)begin; break;
        case SLOT_END: slots[i] = (uint64_t)(begin + each + (thread < extra)); break;
        case SLOT_PHASE: slots[i] = (uint64_t)phase; break;
        case SLOT_FAULT: slots[i] = (uintptr_t)fault; break;
        default: slots[i] = slot_size_bits(&launch->slots.items[i], run->sizes);
        }
        const Advance *advance = launch->slots.items[i].advance;
        for (int level = 0; advance && level < NEST_DEPTH; level++)
            if (advance->bytes[level])
                slots[i] += (uint64_t)(run->slices[level] *
                                       expr_evaluate(advance->bytes[level], run->sizes));
    }
    entry(slots);
}

static void run_stage(const Run *run, const Launch *launch, Entry entry) {
    int64_t tasks = expr_evaluate(launch->tasks, run->sizes);
    int64_t worth = tasks > 1 ? expr_evaluate(launch->work, run->sizes) / WORK_PER_THREAD : 1;
    int fault = FAULT_NONE, threads = (int)MIN(MIN(worth, tasks), run->threads);
    if (threads <= 1) {
        for (int phase = 0; phase < launch->phases; phase++)
            run_share(run, launch, entry, tasks, phase, 0, 1, &fault);
    } else {
        // The whole team starts, since OpenMP ends and restarts threads when its size changes.
#pragma omp parallel num_threads(run->threads) reduction(max : fault)
        for (int phase = 0; phase < launch->phases; phase++) {
            int thread = omp_get_thread_num(), working = MIN(threads, omp_get_num_threads());
            if (phase) {
#pragma omp barrier
            }
            if (thread < working)
                run_share(run, launch, entry, tasks, phase, thread, working, &fault);
        }
    }
    report_fault((Fault)fault);
}

static void run_stages(const Run *run, const Variant *variant, int first, int end) {
    for (int i = first; i < end; i++) {
        const Code *code = variant->kernels[i].code;
        notify_observer(variant, i, false);
        run_stage(run, &variant->plan->stages.items[i].launch, code->entry);
        notify_observer(variant, i, true);
    }
}

static void run_nest(Run *run, const Variant *variant, const Nest *nest, int level) {
    if (level == nest->depth) {
        run_stages(run, variant, nest->first, nest->end);
        return;
    }
    int64_t units = expr_evaluate(nest->levels[level].units, run->sizes),
            slice = nest->levels[level].slice;
    for (int64_t first = 0; first < units; first += slice) {
        run->slices[level] = MIN(first, units - slice);
        run_nest(run, variant, nest, level + 1);
    }
}

static void run_variant(const Device *device, const Variant *variant, const kf_tensor *args,
                        const int64_t *sizes, void *stream) {
    (void)device, (void)stream;
    const Plan *plan = variant->plan;
    const Graph *graph = plan->graph;
    int64_t offsets[plan->lots.count + 1];
    Bits scalars[graph->param_count + 1];
    for (int a = 0; a < graph->param_count; a++)
        if (graph->args.items[a].role == KF_SCALAR)
            scalars[a] = scalar_bits(&graph->args.items[a], &args[a]);
    char *lodged[plan->lots.count + 1];
    Run run = {args, sizes, offsets, scalars, lodged, NULL, variant->threads};
    if (plan->lots.count)
        run.workspace =
            reserve_workspace(plan_lodge_lots(plan, args, sizes, run.threads, offsets, lodged));
    for (int i = 0; i < plan->stages.count;) {
        const Nest *nest = plan->stages.items[i].region->nest;
        if (nest)
            run_nest(&run, variant, nest, 0);
        else
            run_stages(&run, variant, i, i + 1);
        i = nest ? nest->end : i + 1;
    }
}

// ---- The device ----

static void list(Arena *arena, json_t *devices) {
    Target target = host_target();
    int threads = host_threads();
    const char *summary =
        formatted(arena, "%s, %d thread%s, %.3g MB of last-level cache", target.isa, threads,
                  threads == 1 ? "" : "s", (double)target.shared_cache / 1e6);
    json_array_append_new(devices, json_pack("{ss ss ss si sI}", "name", "cpu", "summary", summary,
                                             "isa", target.isa, "threads", threads, "cache_bytes",
                                             (json_int_t)target.shared_cache));
}

static void open_cpu(Device *device, const char *which, const char *wanted) {
    device_refuse_choice(device, which);
    const Codegen *codegen = device->state = codegen_named(wanted);
    device->target = host_target();
    device->target.runs_nests = true;
    device->printer = codegen->printer;
    device->codegen = codegen->name;
}

static void *load(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached) {
    return code_acquire(scratch, device->state, kernel, cached);
}

static void unload(const Device *device, void *code) {
    (void)device;
    code_release(code);
}

const DeviceKind cpu_kind = {"cpu", list, open_cpu, load, unload, run_variant};
