// Prepares a launch, refuses what the hardware would, and runs it as often as its checks need.
#include "sim/machine.h"

#include <omp.h>
#include <stdlib.h>

// Shared variables lie apart, so that an overrun of one does not land in the next.
enum { SHARED_GAP = 1024 };
// A matrix descriptor reaches no further.
enum { DESCRIBED_BYTES = 1 << 18 };

typedef VEC(const Function *) Functions;
typedef VEC(const SharedVariable *) Variables;

static void reach(Arena *arena, Functions *found, bool *seen, const Function *function) {
    if (!seen[function->index]) PUSH(arena, *found, function);
    seen[function->index] = true;
}

static Functions reachable(Arena *arena, const Function *kernel) {
    Functions found = {0};
    bool *seen = NEW_ARRAY(arena, bool, kernel->module->functions.count), indirect = false;
    reach(arena, &found, seen, kernel);
    for (int i = 0; i < found.count; i++) {
        const Function *function = found.items[i];
        EACH (callee, function->callees) reach(arena, &found, seen, *callee);
        if (!function->calls_indirectly || indirect) continue;
        indirect = true;
        EACH (other, kernel->module->functions)
            if ((*other)->address_taken && !(*other)->is_kernel) reach(arena, &found, seen, *other);
    }
    return found;
}

void sim_list_lines(Arena *arena, const Function *kernel, SimPlace *lines, int count) {
    Functions functions = reachable(arena, kernel);
    EACH (function, functions)
        EACH (inst, (*function)->insts)
            if (inst->ptx_line < count) lines[inst->ptx_line] = sim_line_of(kernel->module, inst);
}

static Variables shared_variables(Arena *arena, Functions functions) {
    Variables variables = {0};
    Table seen = {0};
    EACH (function, functions) {
        EACH (variable, (*function)->shared) {
            void **slot = table_slot(&seen, arena, &(*variable)->constant, sizeof(uint32_t));
            if (!*slot) PUSH(arena, variables, *slot = *variable);
        }
    }
    return variables;
}

uint64_t sim_static_shared(Arena *arena, const Function *kernel) {
    Variables variables = shared_variables(arena, reachable(arena, kernel));
    uint64_t bytes = 0;
    EACH (variable, variables)
        bytes += (*variable)->dynamic || (*variable)->reserved ? 0 : (*variable)->size;
    return bytes;
}

// All dynamic variables are one region, the last. Returns where they end.
static uint64_t place_shared(Launch *launch, Variables variables, bool apart) {
    uint64_t next = SHARED_GAP;
    launch->shared.count = 0;
    for (int dynamic = 0; dynamic < 2; dynamic++) {
        bool placed = false;
        EACH (each, variables) {
            const SharedVariable *variable = *each;
            if (variable->dynamic != dynamic) continue;
            uint32_t size = dynamic ? launch->dynamic_shared : (uint32_t)variable->size;
            if (!placed)
                PUSH(&launch->arena, launch->shared,
                     (SharedRegion){variable->name, (uint32_t)next, size, variable->reserved});
            fill_lanes(&launch->kernel->module->constants.items[variable->constant], (uint32_t)next,
                       ALL_LANES);
            placed = dynamic;
            if (!dynamic)
                next += (apart ? 2ULL * size / SHARED_GAP + 2 : size / SHARED_GAP + 1) * SHARED_GAP;
        }
    }
    return next + launch->dynamic_shared;
}

#define REFUSE_LAUNCH(launch, ...)                                                                 \
    sim_report((launch)->context, &(SimFault){SIM_FAULT_BAD_LAUNCH, (launch)->kernel->name,        \
                                              formatted(&(launch)->arena, __VA_ARGS__)})

static void check_sizes(Launch *launch) {
    const Function *kernel = launch->kernel;
    const uint32_t *block = launch->block, *required = kernel->required_block;
    for (int axis = 0; axis < 3; axis++) {
        if (launch->grid[axis] < 1 || launch->grid[axis] > max_grid[axis])
            REFUSE_LAUNCH(launch, "the grid's %c is %u, but must be from 1 to %u", 'x' + axis,
                          launch->grid[axis], max_grid[axis]);
        if (block[axis] < 1 || block[axis] > max_block[axis])
            REFUSE_LAUNCH(launch, "the block's %c is %u, but must be from 1 to %u", 'x' + axis,
                          block[axis], max_block[axis]);
    }
    launch->threads = block[0] * block[1] * block[2];
    uint32_t most = (uint32_t)MIN(kernel->max_threads, MAX_THREADS);
    if (launch->threads > most)
        REFUSE_LAUNCH(launch, "a block has %u threads, but at most %u are allowed", launch->threads,
                      most);
    if (required[0] && memcmp(required, block, sizeof launch->block) != 0)
        REFUSE_LAUNCH(launch, "the block is (%u, %u, %u), but the kernel requires (%u, %u, %u)",
                      block[0], block[1], block[2], required[0], required[1], required[2]);
    uint64_t fixed = sim_static_shared(&launch->arena, kernel);
    if (fixed > DEFAULT_SHARED_BYTES)
        REFUSE_LAUNCH(
            launch, "the kernel has %llu bytes of static shared memory, but at most %d are allowed",
            (unsigned long long)fixed, DEFAULT_SHARED_BYTES);
    int allowed = sim_dynamic_shared_limit(kernel, fixed);
    if (launch->dynamic_shared > (uint32_t)allowed)
        REFUSE_LAUNCH(
            launch,
            "the launch asks for %u bytes of dynamic shared memory, but the kernel's limit is %d",
            launch->dynamic_shared, allowed);
}

static void check_cluster(Launch *launch) {
    const Function *kernel = launch->kernel;
    const uint32_t *sizes = launch->cluster, *grid = launch->grid;
    if (kernel->needs_cluster && !kernel->required_cluster[0])
        REFUSE_LAUNCH(launch, "the kernel must run in clusters, but has no size for them");
    for (int axis = 0; axis < 3; axis++)
        launch->cluster[axis] = MAX(1, kernel->required_cluster[axis]);
    uint64_t size = (uint64_t)sizes[0] * sizes[1] * sizes[2];
    uint32_t most = launch->context->chip.generation < 90 ? 1
                    : kernel->allows_large_cluster        ? MAX_CLUSTER
                                                          : PORTABLE_CLUSTER;
    if (kernel->max_cluster) most = MIN(most, kernel->max_cluster);
    if (size > most)
        REFUSE_LAUNCH(launch, "a cluster has %llu blocks, but at most %u are allowed",
                      (unsigned long long)size, most);
    if (grid[0] % sizes[0] || grid[1] % sizes[1] || grid[2] % sizes[2])
        REFUSE_LAUNCH(launch, "the grid (%u, %u, %u) is no multiple of the cluster (%u, %u, %u)",
                      grid[0], grid[1], grid[2], sizes[0], sizes[1], sizes[2]);
    launch->cluster_size = (int)size;
    while (1U << launch->rank_bits < size) launch->rank_bits++;
    launch->agents = launch->cluster_size * MAX_WARPS;
    launch->known_times = launch->agents * (launch->uses_proxy ? KNOWN_PARTS : 1);
}

static void link_kernel(Launch *launch) {
    Functions functions = reachable(&launch->arena, launch->kernel);
    EACH (each, functions) {
        const Function *function = *each;
        if (function->refusal) fail(KF_UNSUPPORTED, "%s", function->refusal);
        if (!function->defined && !function->builtin)
            fail(KF_UNSUPPORTED, "PTX line %d: the simulator lacks the function `%s`",
                 function->ptx_line, function->name);
        launch->takes_turns |= function->takes_turns;
        launch->uses_proxy |= function->uses_proxy;
        launch->has_small_copies |= function->has_small_copies;
    }
    check_sizes(launch);
    check_cluster(launch);
    Variables variables = shared_variables(&launch->arena, functions);
    if (place_shared(launch, variables, true) >
        (launch->uses_proxy ? DESCRIBED_BYTES : 1 << RANK_SHIFT))
        place_shared(launch, variables, false);
}

static void copy_params(Launch *launch, void **params) {
    const Function *kernel = launch->kernel;
    launch->params =
        (Buffer){"the parameters",      WINDOW_MIDDLE(WINDOW_PARAMS),
                 kernel->param_bytes,   arena_alloc(&launch->arena, kernel->param_bytes, 1),
                 .space = SPACE_GLOBAL, .flags = SIM_READ_ONLY,
                 .all_defined = true};
    for (int i = 0; i < kernel->params.count; i++) {
        if (!params || !params[i])
            fail(KF_BAD_INPUT, "parameter %d of %s is missing", i, kernel->name);
        memcpy(launch->params.data + kernel->params.items[i].offset, params[i],
               kernel->params.items[i].size);
    }
}

void sim_block_index(const Launch *launch, uint64_t ordinal, uint32_t index[3]) {
    uint64_t rank = ordinal & low_bits(launch->rank_bits), rest = ordinal >> launch->rank_bits;
    if (launch->sample) rest = launch->sample[rest];
    for (int axis = 0; axis < 3; axis++) {
        uint32_t size = launch->cluster[axis], count = launch->grid[axis] / size;
        index[axis] = (uint32_t)(rest % count * size + rank % size);
        rest /= count, rank /= size;
    }
}

static uint64_t cluster_of(const Launch *launch, uint64_t block) {
    uint64_t number = 0, scale = 1;
    for (int axis = 0; axis < 3; block /= launch->grid[axis++]) {
        number += block % launch->grid[axis] / launch->cluster[axis] * scale;
        scale *= launch->grid[axis] / launch->cluster[axis];
    }
    return number;
}

static int ascending(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

// A sample's clusters run in order, without repeats.
static void choose_clusters(Launch *launch, const SimOptions *options, uint64_t in_grid) {
    launch->cluster_count = in_grid / (uint64_t)launch->cluster_size;
    if (!options->blocks) return;
    uint64_t *sample = NEW_ARRAY(&launch->arena, uint64_t, options->block_count);
    size_t count = 0, kept = 0;
    for (size_t i = 0; i < options->block_count; i++)
        if (options->blocks[i] < in_grid) sample[count++] = cluster_of(launch, options->blocks[i]);
    qsort(sample, count, sizeof *sample, ascending);
    for (size_t i = 0; i < count; i++)
        if (!kept || sample[i] != sample[kept - 1]) sample[kept++] = sample[i];
    launch->sample = sample;
    launch->cluster_count = kept;
}

static void keep_traffic(Context *context) {
    for (const Buffer *buffer = context->oldest; buffer; buffer = buffer->newer) {
        if (!buffer->traffic[0].requests && !buffer->traffic[1].requests) continue;
        const char *name = buffer->name ? formatted(&context->results, "%s", buffer->name) : NULL;
        PUSH(&context->results, context->traffic,
             (SimBufferTraffic){name, buffer->base, buffer->traffic[0], buffer->traffic[1]});
    }
}

static void begin_run(Context *context) {
    for (Buffer *buffer = context->oldest; buffer; buffer = buffer->newer)
        memset(buffer->traffic, 0, sizeof buffer->traffic);
}

void sim_end_run(Context *context, bool undo) {
    for (Buffer *buffer = context->oldest; buffer; buffer = buffer->newer) {
        sim_drop_pages(buffer, undo);
        buffer->needs_stamps = undo && (buffer->needs_stamps || buffer->watch == WATCH_STAMPED);
        buffer->watch = buffer->needs_stamps ? WATCH_STAMPED : WATCH_UNTOUCHED;
    }
}

void sim_run_chosen(Launch *launch, int threads) {
    if (launch->checked) sim_plan_stamps(launch);
    threads = (int)MAX(1, MIN((uint64_t)threads, launch->cluster_count));
    // Which side of a race is reported would depend on the host, so a race is run again in order.
    for (GridResult *result = &launch->result;; sim_end_run(launch->context, true)) {
        arena_free(&result->arena);
        *result = (GridResult){0};
        launch->spent = 0;
        if (launch->effort) launch->ended = NEW_ARRAY(&result->arena, bool, launch->cluster_count);
        begin_run(launch->context);
        sim_run_grid(launch, threads, result);
        if (!launch->restart && !(result->raced && threads > 1)) return;
        if (!launch->restart) threads = 1;
    }
}

void sim_launch(Launch *launch, void **params) {
    Context *context = launch->context;
    const SimOptions *options = &context->options;
    link_kernel(launch);
    copy_params(launch, params);
    uint64_t in_grid = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    choose_clusters(launch, options, in_grid);
    launch->checked = !options->unchecked;
    launch->counting = options->count;
    launch->budget = options->step_budget ? options->step_budget : SIM_STEP_BUDGET;
    if (options->effort)
        sim_run_with_effort(launch);
    else
        sim_run_chosen(launch, options->threads ? options->threads : omp_get_max_threads());
    sim_end_run(context, false);
    const GridResult *result = &launch->result;
    context->counters = result->counters;
    context->counters.blocks_in_grid = in_grid;
    keep_traffic(context);
    context->printed = formatted(&context->results, "%s", text_string(&result->printed));
    if (result->fault) sim_report(context, result->fault);
    if (result->status != KF_OK)
        fail(result->status == KF_FAULT ? KF_NO_RESOURCES : result->status, "%s", result->message);
}
