// Prepares a launch, refuses what the hardware would, and runs it as often as its checks need.
#include "sim/machine.h"

#include <omp.h>

#define DEFAULT_BUDGET (1ULL << 26)

// Shared variables lie apart, so that an overrun of one does not land in the next.
enum { SHARED_GAP = 1024 };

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

// All dynamic variables are one region, the last.
static void place_shared(Launch *launch, Variables variables) {
    uint64_t next = SHARED_GAP;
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
            if (!dynamic) next += (2ULL * size / SHARED_GAP + 2) * SHARED_GAP;
        }
    }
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

static void link_kernel(Launch *launch) {
    Functions functions = reachable(&launch->arena, launch->kernel);
    EACH (each, functions) {
        const Function *function = *each;
        if (function->refusal) fail(KF_UNSUPPORTED, "%s", function->refusal);
        if (!function->defined && !function->builtin)
            fail(KF_UNSUPPORTED, "PTX line %d: the simulator lacks the function `%s`",
                 function->ptx_line, function->name);
        launch->takes_turns |= function->takes_turns;
    }
    check_sizes(launch);
    place_shared(launch, shared_variables(&launch->arena, functions));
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
    uint64_t rest = launch->sample ? launch->sample[ordinal] : ordinal;
    for (int axis = 0; axis < 3; rest /= launch->grid[axis++])
        index[axis] = (uint32_t)(rest % launch->grid[axis]);
}

static void end_run(Context *context, bool undo) {
    EACH (window, context->windows) {
        Buffer *buffer = *window;
        if (!buffer) continue;
        sim_drop_pages(buffer, undo);
        buffer->needs_stamps = undo && (buffer->needs_stamps || buffer->watch == WATCH_STAMPED);
        buffer->watch = buffer->needs_stamps ? WATCH_STAMPED : WATCH_UNTOUCHED;
    }
}

void sim_launch(Launch *launch, void **params) {
    Context *context = launch->context;
    const SimOptions *options = &context->options;
    link_kernel(launch);
    copy_params(launch, params);
    uint64_t in_grid = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    launch->sample = options->blocks;
    launch->block_count = options->blocks ? options->block_count : in_grid;
    while (launch->sample && launch->block_count &&
           launch->sample[launch->block_count - 1] >= in_grid)
        launch->block_count--;
    launch->checked = !options->unchecked;
    launch->counting = options->count;
    launch->budget = options->step_budget ? options->step_budget : DEFAULT_BUDGET;
    if (launch->checked) sim_plan_stamps(launch);
    int threads = options->threads ? options->threads : omp_get_max_threads();
    threads = (int)MAX(1, MIN((uint64_t)threads, launch->block_count));

    // Which side of a race is reported would depend on the host, so a race is run again in order.
    GridResult *result = &launch->result;
    for (bool again = true; again;) {
        arena_free(&result->arena);
        *result = (GridResult){0};
        sim_run_grid(launch, threads, result);
        again = launch->restart || (result->raced && threads > 1);
        if (!launch->restart) threads = 1;
        end_run(context, again);
    }
    context->counters = result->counters;
    context->counters.blocks_in_grid = in_grid;
    context->printed = formatted(&context->results, "%s", text_string(&result->printed));
    if (result->fault) sim_report(context, result->fault);
    if (result->status != KF_OK)
        fail(result->status == KF_FAULT ? KF_NO_RESOURCES : result->status, "%s", result->message);
}
