#include "hunt.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define THRESHOLD 1e-4

enum {
    CHECKED_EVERY = 4,     // the simulator's search for races costs several times the run
    USUAL_STEPS = 1 << 15, // warp instructions of the original, for one input
    MAX_KEPT = 512 << 20,  // bytes of inputs and of the original's results
    ORDERS = 4,            // permutations of each size
    ORDER_MARGIN = 4,      // over the most that any of them changed the result
};

typedef struct {
    int64_t *sizes;
    kf_tensor *args; // with the original's results. NULL if it is of no use
    VEC(KernelCall) calls;
    uint64_t budget; // for one block of a mutant
    double seconds;  // that it took to make
} Input;

struct Hunt {
    Arena *arena, kept, passing, scratch; // `passing` has the last input that was not kept
    Textbook *book;
    const Graph *graph;
    CuContext context, callers;
    CuModule original;
    Numbers constants;
    VEC(Input) inputs;
};

static void require(CuResult result) {
    if (result != CU_SUCCESS) propagate(failure_status());
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

// ---- Running ----

static void plan_calls(const Hunt *hunt, Arena *arena, Input *input) {
    Scope scope = {0};
    EACH (symbol, hunt->graph->symbols) {
        int64_t size = input->sizes[(*symbol)->slot];
        PUSH(arena, scope, (Operand){OPERAND_INTEGER, (*symbol)->name, KF_I64, size, (double)size});
    }
    for (int a = 0; a < hunt->graph->args.count; a++) {
        const Arg *arg = &hunt->graph->args.items[a];
        ENSURE(arg->role == KF_INPUT || arg->role == KF_OUTPUT);
        PUSH(arena, scope, (Operand){OPERAND_BUFFER, arg->name, arg->dtype, a});
    }
    Launches launches = {0};
    read_launches(arena, &scope, hunt->book->launch, &launches);
    int count;
    const SimKernel *kernels = sim_kernels(hunt->original, &count);
    EACH (launch, launches)
        PUSH(arena, input->calls, resolve_launch(arena, kernels, count, launch, NULL));
}

static bool launch(Hunt *hunt, CuModule module, const KernelCall *call, CuPointer *pointers) {
    const LaunchLine *wanted = call->launch;
    void **params = NEW_ARRAY(&hunt->scratch, void *, wanted->arguments.count);
    for (int i = 0; i < wanted->arguments.count; i++) {
        const Operand *given = &wanted->arguments.items[i];
        params[i] =
            given->kind == OPERAND_BUFFER ? (void *)&pointers[given->integer] : &call->bits[i];
    }
    CuFunction function;
    require(sim_driver.module_function(&function, module, call->kernel->name));
    const uint32_t *grid = wanted->grid, *block = wanted->block;
    CuResult result = sim_driver.launch(function, grid[0], grid[1], grid[2], block[0], block[1],
                                        block[2], wanted->shared_bytes, NULL, params, NULL);
    if (!sim_fault()) require(result);
    return result == CU_SUCCESS;
}

static bool is_zeroed(const Hunt *hunt, int a) {
    EACH (name, hunt->book->zeroed)
        if (!strcmp(*name, hunt->graph->args.items[a].name)) return true;
    return false;
}

// Returns `args` with fresh outputs, or NULL after a fault.
static kf_tensor *run(Hunt *hunt, Arena *arena, CuModule module, const Input *input,
                      const kf_tensor *given, SimOptions options) {
    int count = hunt->graph->args.count;
    kf_tensor *args = arena_copy(arena, given, (size_t)count * sizeof *args);
    CuPointer *pointers = NEW_ARRAY(&hunt->scratch, CuPointer, count);
    options.threads = 1;
    require(sim_configure(&options));
    for (int a = 0; a < count; a++) {
        unsigned flags = SIM_READ_ONLY;
        if (a >= hunt->graph->param_count) {
            tensor_allocate(arena, &args[a]);
            if (!is_zeroed(hunt, a)) memset(args[a].data, 0xFF, tensor_bytes(&args[a]));
            flags = SIM_OUTPUT | (is_zeroed(hunt, a) ? 0 : SIM_UNWRITTEN);
        }
        require(sim_map(&pointers[a], args[a].data, tensor_bytes(&args[a]), 0));
        require(sim_describe(pointers[a], NULL, flags));
    }
    bool fine = true;
    EACH (call, input->calls) fine = fine && launch(hunt, module, call, pointers);
    for (int a = 0; a < count; a++) require(sim_driver.mem_free(pointers[a]));
    return fine ? args : NULL;
}

static kf_tensor *run_original(Hunt *hunt, const Input *input, const kf_tensor *args) {
    return run(hunt, &hunt->scratch, hunt->original, input, args, (SimOptions){.unchecked = true});
}

static double value_at(const kf_tensor *tensor, int64_t at) {
    if (tensor->dtype == KF_F32) return ((const float *)tensor->data)[at];
    return bits_to_double(tensor->dtype, tensor_element(tensor, at));
}

// The largest difference in any output, over that output's largest magnitude in `right`.
static double difference(const Hunt *hunt, const kf_tensor *right, const kf_tensor *got) {
    double worst = 0;
    for (int a = hunt->graph->param_count; a < hunt->graph->args.count; a++) {
        if (!memcmp(right[a].data, got[a].data, tensor_bytes(&right[a]))) continue;
        double scale = 0, most = 0;
        for (int64_t at = 0, count = tensor_count(&right[a]); at < count; at++) {
            double apart = fabs(value_at(&got[a], at) - value_at(&right[a], at));
            if (isnan(apart)) return INFINITY;
            most = fmax(most, apart);
            scale = fmax(scale, fabs(value_at(&right[a], at)));
        }
        if (most > 0) worst = fmax(worst, most / scale);
    }
    return worst;
}

// ---- Inputs ----

static bool is_finite(const Hunt *hunt, const kf_tensor *args) {
    for (int a = hunt->graph->param_count; a < hunt->graph->args.count; a++)
        for (int64_t at = 0, count = tensor_count(&args[a]); at < count; at++)
            if (!isfinite(value_at(&args[a], at))) return false;
    return true;
}

// With no `random`, the values are tame: roughly normal.
static kf_tensor *make_args(const Hunt *hunt, Arena *arena, const int64_t *sizes, Random *random) {
    const Graph *graph = hunt->graph;
    kf_tensor *args = NEW_ARRAY(arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        args[a] = tensor_for(arena, &graph->args.items[a], sizes);
        if (a >= graph->param_count) continue;
        tensor_allocate(arena, &args[a]);
        if (random && is_float(args[a].dtype))
            draw_values(random, hunt->constants, &args[a]);
        else
            fill_random(arena, graph, sizes, random ? random_bits(random) : 0, a, &args[a]);
        if (hunt->book->problem->inputs[a].symmetric) make_symmetric(&args[a]);
    }
    return args;
}

// An input is of use if the original runs on it without a fault, soon, and to a finite result.
static Input make_input(Hunt *hunt, Arena *arena, int64_t number) {
    Random random = {(uint64_t)number};
    random.state = random_bits(&random);
    Input input = {NEW_ARRAY(arena, int64_t, hunt->graph->symbols.count)};
    while (!draw_sizes(hunt->book->problem, &random, input.sizes)) continue;
    plan_calls(hunt, arena, &input);
    const kf_tensor *args = make_args(hunt, arena, input.sizes, &random);
    SimOptions options = {true, .step_budget = 256UL * USUAL_STEPS, .blocks = &(uint64_t){0}, 1};
    if (!run(hunt, &hunt->scratch, hunt->original, &input, args, options)) return input;
    uint64_t steps = sim_counters()->warp_instructions;
    if (!is_affordable(&random, (double)(steps * sim_counters()->blocks_in_grid), USUAL_STEPS))
        return input;
    // So much that a mutant which is only slow does not count.
    input.budget = 256 * steps + (1 << 16);
    options = (SimOptions){.unchecked = number % CHECKED_EVERY};
    kf_tensor *results = run(hunt, arena, hunt->original, &input, args, options);
    if (results && is_finite(hunt, results)) input.args = results;
    return input;
}

static Input timed_input(Hunt *hunt, Arena *arena, int64_t number) {
    double start = cpu_seconds();
    Input input = make_input(hunt, arena, number);
    input.seconds = cpu_seconds() - start;
    return input;
}

static Input input_numbered(Hunt *hunt, int64_t number) {
    arena_free(&hunt->passing);
    if (number < hunt->inputs.count) return hunt->inputs.items[number];
    if (number > hunt->inputs.count || hunt->kept.reserved > MAX_KEPT)
        return timed_input(hunt, &hunt->passing, number);
    Input input = timed_input(hunt, &hunt->kept, number);
    PUSH(hunt->arena, hunt->inputs, input);
    return input;
}

// ---- Summation order ----

// Reorders every dimension that has the size `symbol`, outputs' too.
static kf_tensor *permuted(Hunt *hunt, const kf_tensor *args, const Atom *symbol,
                           const int64_t *order) {
    kf_tensor *moved = NEW_ARRAY(&hunt->scratch, kf_tensor, hunt->graph->args.count);
    for (int a = 0; a < hunt->graph->args.count; a++) {
        const kf_tensor *tensor = &args[a];
        moved[a] = tensor_copy(&hunt->scratch, tensor);
        for (int64_t at = 0, count = tensor_count(tensor); at < count; at++) {
            int64_t from = at, stride = 1;
            for (int d = tensor->rank; d-- > 0; stride *= tensor->shape[d]) {
                int64_t place = at / stride % tensor->shape[d];
                if (hunt->graph->args.items[a].shape.at[d] == symbol->self)
                    from += (order[place] - place) * stride;
            }
            bits_store(tensor->dtype, (char *)moved[a].data + at * dtype_size(tensor->dtype),
                       tensor_element(tensor, from));
        }
    }
    return moved;
}

static double change_by_order(Hunt *hunt, const Input *input, const kf_tensor *args,
                              const Atom *symbol, const int64_t *order) {
    const kf_tensor *moved = permuted(hunt, args, symbol, order);
    const kf_tensor *results = run_original(hunt, input, moved);
    return results ? difference(hunt, moved, results) : INFINITY;
}

// How far the original itself moves when it is given its terms in another order. A permutation
// that changes the answer on tame values, as in a scan, is more than an order, and is passed over.
static double order_noise(Hunt *hunt, const Input *input) {
    const kf_tensor *tame =
        run_original(hunt, input, make_args(hunt, &hunt->scratch, input->sizes, NULL));
    Random random = {0};
    double noise = 0;
    EACH (symbol, hunt->graph->symbols) {
        int64_t size = input->sizes[(*symbol)->slot];
        int64_t *order = NEW_ARRAY(&hunt->scratch, int64_t, size);
        for (int round = 0; tame && size > 1 && round < ORDERS; round++) {
            for (int64_t i = 0; i < size; i++) {
                int64_t other = random_between(&random, 0, i);
                order[i] = order[other];
                order[other] = i;
            }
            double change = change_by_order(hunt, input, input->args, *symbol, order);
            if (change > noise && change_by_order(hunt, input, tame, *symbol, order) < 1e-2)
                noise = change;
        }
    }
    return noise;
}

// ---- The hunt ----

// What the input shows, or NULL.
static const char *try_input(Hunt *hunt, CuModule module, const Input *input, int64_t number) {
    if (!input->args) return NULL;
    SimOptions options = {.unchecked = number % CHECKED_EVERY, .step_budget = input->budget};
    const kf_tensor *got = run(hunt, &hunt->scratch, module, input, input->args, options);
    if (!got) return sim_fault_name(sim_fault()->kind);
    double apart = difference(hunt, input->args, got);
    if (apart <= THRESHOLD || apart <= ORDER_MARGIN * order_noise(hunt, input)) return NULL;
    return formatted(&hunt->scratch, "off by %.2g of the scale", apart);
}

static CuModule load_mutant(Hunt *hunt, const Mutant *mutant) {
    CuModule module;
    if (sim_driver.module_load(&module, mutant_text(&hunt->scratch, hunt->book->ptx, mutant)))
        fail(KF_INTERNAL, "%s: %s: %s", mutant->instruction, mutant->change, failure_message());
    return module;
}

static void enter(Hunt *hunt) {
    require(sim_driver.context_get(&hunt->callers));
    require(sim_driver.context_set(hunt->context));
}

static void leave(const Hunt *hunt) { require(sim_driver.context_set(hunt->callers)); }

static bool goes_on(const Progress *progress, double seconds) {
    return !progress->found && progress->seconds < seconds;
}

// The first input that any of them has still to try, or -1.
static int64_t next_number(const Quarry *quarries, int count, double seconds) {
    int64_t number = -1;
    for (int i = 0; i < count; i++) {
        const Progress *progress = quarries[i].progress;
        if (goes_on(progress, seconds) && (number < 0 || progress->tried < number))
            number = progress->tried;
    }
    return number;
}

void hunt_mutants(Hunt *hunt, const Quarry *quarries, int count, double seconds) {
    CuModule *modules = NEW_ARRAY(hunt->arena, CuModule, count);
    enter(hunt);
    for (int64_t number; (number = next_number(quarries, count, seconds)) >= 0;) {
        Input input = input_numbered(hunt, number);
        for (int i = 0; i < count; i++) {
            Progress *progress = quarries[i].progress;
            if (!goes_on(progress, seconds) || progress->tried != number) continue;
            if (!modules[i]) modules[i] = load_mutant(hunt, quarries[i].mutant);
            double start = cpu_seconds();
            progress->found = try_input(hunt, modules[i], &input, progress->tried++);
            progress->seconds += input.seconds + cpu_seconds() - start;
            arena_free(&hunt->scratch);
        }
    }
    for (int i = 0; i < count; i++)
        if (modules[i]) require(sim_driver.module_unload(modules[i]));
    leave(hunt);
}

const char *hunt_witness(Hunt *hunt, const Mutant *mutant, const Progress *progress) {
    enter(hunt);
    CuModule module = load_mutant(hunt, mutant);
    Input input = input_numbered(hunt, progress->tried - 1);
    Text text = {hunt->arena};
    const char *shown = try_input(hunt, module, &input, progress->tried - 1);
    ENSURE(shown);
    text_printf(&text, "%s", shown);
    for (int a = 0; a < hunt->graph->param_count; a++) {
        const kf_tensor *tensor = &input.args[a];
        double lo = INFINITY, hi = -INFINITY;
        for (int64_t at = 0, count = tensor_count(tensor); at < count; at++)
            lo = fmin(lo, value_at(tensor, at)), hi = fmax(hi, value_at(tensor, at));
        text_printf(&text, ", %s%s", hunt->graph->args.items[a].name,
                    shape_text(hunt->arena, tensor));
        if (lo <= hi) text_printf(&text, " from %.4g to %.4g", lo, hi);
    }
    require(sim_driver.module_unload(module));
    leave(hunt);
    return text_string(&text);
}

static void collect_constants(Hunt *hunt) {
    const char *previous = "";
    EACH (mutant, hunt->book->mutants) {
        if (!strcmp(previous, mutant->instruction)) continue;
        previous = mutant->instruction;
        for (const char *at = previous; (at = strstr(at, " 0f")); at++) {
            double value = fabs(bits_to_double(KF_F32, strtoul(at + 3, NULL, 16)));
            if (isnormal(value)) PUSH(hunt->arena, hunt->constants, value);
        }
    }
}

Hunt *hunt_open(Arena *arena, Textbook *book) {
    Hunt *hunt = NEW(arena, Hunt);
    *hunt = (Hunt){arena, .book = book, .graph = book->graph};
    require(sim_driver.context_create(&hunt->context, 0, 0));
    require(sim_driver.module_load(&hunt->original, book->ptx));
    Input any = make_input(hunt, &hunt->scratch, 0);
    EACH (call, any.calls) PUSH(arena, book->kernels, formatted(arena, "%s", call->kernel->name));
    book->mutants = find_mutants(arena, book->ptx, book->kernels);
    collect_constants(hunt);
    return hunt;
}

void hunt_close(Hunt *hunt) {
    sim_driver.context_destroy(hunt->context);
    arena_free(&hunt->kept);
    arena_free(&hunt->passing);
    arena_free(&hunt->scratch);
}
