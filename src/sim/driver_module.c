// The driver's calls on modules, functions and launches, and the simulator's own.
#include "sim/driver.h"

#include <stdlib.h>

// ---- Modules ----

void sim_module_free(Module *module) {
    Module **link = &module->context->modules;
    while (*link != module) link = &(*link)->next;
    *link = module->next;
    EACH (variable, module->variables) sim_buffer_free(module->context, *variable);
    arena_free(&module->arena);
    free(module);
}

static Module *module_of(DriverCall *call) {
    for (Module *module = call->context->modules; module; module = module->next)
        if (module == call->handle) return module;
    sim_refuse_call(call, CU_ERROR_INVALID_HANDLE, "the module is not one of this context's");
}

static Function *kernel_of(DriverCall *call) {
    for (Module *module = call->context->modules; module; module = module->next)
        EACH (kernel, module->kernels)
            if (kernel->function == call->handle) return kernel->function;
    sim_refuse_call(call, CU_ERROR_INVALID_HANDLE, "the function is not one of this context's");
}

static void parse(void *context) {
    DriverCall *call = context;
    sim_parse(call->context->modules, call->in);
}

static void load(DriverCall *call) {
    CuModule *out = sim_given(call->out);
    sim_given(call->in);
    Module *module = sim_allocate(1, sizeof *module);
    module->context = call->context;
    module->next = call->context->modules;
    call->context->modules = module;
    call->result = CU_ERROR_INVALID_PTX;
    kf_status status = attempt(parse, call);
    if (status != KF_OK) sim_module_free(module);
    propagate(status);
    *out = module;
}

static void unload(DriverCall *call) { sim_module_free(module_of(call)); }

static _Noreturn void not_found(DriverCall *call, const char *what) {
    call->result = CU_ERROR_NOT_FOUND;
    fail(KF_BAD_INPUT, "the module has no %s `%s`", what, (const char *)call->in);
}

static void find_kernel(DriverCall *call) {
    const Module *module = module_of(call);
    const char *name = sim_given(call->in);
    EACH (kernel, module->kernels) {
        if (strcmp(kernel->name, name) != 0) continue;
        *(CuFunction *)sim_given(call->out) = kernel->function;
        return;
    }
    not_found(call, "kernel");
}

static void find_variable(DriverCall *call) {
    const Module *module = module_of(call);
    const char *name = sim_given(call->in);
    EACH (variable, module->variables) {
        if (strcmp((*variable)->name, name) != 0) continue;
        *(const Buffer **)call->out = *variable;
        return;
    }
    not_found(call, "variable");
}

CuResult sim_module_load(CuModule *module, const void *image) {
    return sim_in_context(load, (DriverCall){.out = module, .in = image});
}

CuResult sim_module_unload(CuModule module) {
    return sim_in_context(unload, (DriverCall){.handle = module});
}

CuResult sim_module_function(CuFunction *function, CuModule module, const char *name) {
    return sim_in_context(find_kernel, (DriverCall){.out = function, .handle = module, .in = name});
}

CuResult sim_module_global(CuPointer *pointer, size_t *size, CuModule module, const char *name) {
    const Buffer *variable = NULL;
    CuResult result =
        sim_in_context(find_variable, (DriverCall){.out = &variable, .handle = module, .in = name});
    if (variable && pointer) *pointer = variable->base;
    if (variable && size) *size = variable->size;
    return result;
}

const SimKernel *sim_kernels(CuModule module, int *count) {
    *count = module->kernels.count;
    return module->kernels.items;
}

// ---- Functions ----

static uint64_t static_shared(DriverCall *call, const Function *kernel) {
    return sim_static_shared(&call->context->results, kernel);
}

static void get_attribute(DriverCall *call) {
    const Function *kernel = kernel_of(call);
    int *value = sim_given(call->out);
    uint64_t fixed = static_shared(call, kernel);
    switch (call->number) {
    case CU_FUNC_MAX_THREADS_PER_BLOCK: *value = (int)MIN(kernel->max_threads, MAX_THREADS); break;
    case CU_FUNC_SHARED_SIZE_BYTES: *value = (int)MIN(fixed, INT32_MAX); break;
    case CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        *value = sim_dynamic_shared_limit(kernel, fixed);
        break;
    default: fail(KF_BAD_INPUT, "the simulator lacks attribute %u of a function", call->number);
    }
}

static void set_attribute(DriverCall *call) {
    Function *kernel = kernel_of(call);
    int value = *(const int *)call->in, most = call->context->chip.shared_bytes;
    if (call->number == CU_FUNC_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
        kernel->allows_large_cluster = value;
        return;
    }
    if (call->number != CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        fail(KF_BAD_INPUT, "attribute %u of a function cannot be set", call->number);
    if (value < 0 || static_shared(call, kernel) + (uint64_t)value > (uint64_t)most)
        fail(KF_BAD_INPUT,
             "%s cannot have %d bytes of dynamic shared memory: a block has %d in all",
             kernel->name, value, most);
    kernel->max_dynamic_shared = value;
}

CuResult sim_function_attribute(int *value, CuFunctionAttribute which, CuFunction function) {
    return sim_in_context(get_attribute,
                          (DriverCall){.out = value, .handle = function, .number = which});
}

CuResult sim_function_set_attribute(CuFunction function, CuFunctionAttribute which, int value) {
    return sim_in_context(set_attribute,
                          (DriverCall){.handle = function, .in = &value, .number = which});
}

static void list_lines(DriverCall *call) {
    sim_list_lines(&call->context->results, kernel_of(call), sim_given(call->out), (int)call->size);
}

CuResult sim_lines(CuFunction kernel, SimPlace *lines, int count) {
    return sim_in_context(list_lines,
                          (DriverCall){.out = lines, .handle = kernel, .size = (size_t)count});
}

// ---- Launches ----

typedef struct {
    Launch launch;
    CuStream stream;
    void **params, **extra;
} LaunchCall;

static void launch(DriverCall *call) {
    LaunchCall *wanted = call->out;
    Context *context = call->context;
    arena_free(&context->results);
    context->fault = NULL;
    context->printed = NULL;
    context->counters = (SimCounters){0};
    memset(&context->traffic, 0, sizeof context->traffic);
    sim_check_stream(call, wanted->stream);
    if (wanted->extra) fail(KF_UNSUPPORTED, "the simulator takes no parameters through `extra`");
    wanted->launch.context = context;
    wanted->launch.kernel = kernel_of(call);
    sim_launch(&wanted->launch, wanted->params);
}

CuResult sim_launch_kernel(CuFunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, CuStream stream, void **params, void **extra) {
    LaunchCall wanted = {{.grid = {grid_x, grid_y, grid_z},
                          .block = {block_x, block_y, block_z},
                          .dynamic_shared = shared_bytes},
                         stream,
                         params,
                         extra};
    CuResult result = sim_in_context(launch, (DriverCall){.out = &wanted, .handle = function});
    arena_free(&wanted.launch.result.arena);
    arena_free(&wanted.launch.arena);
    return result;
}

static void configure(DriverCall *call) {
    SimOptions options = *(const SimOptions *)sim_given(call->in);
    if (options.threads < 0 || options.threads > MAX_THREADS)
        fail(KF_BAD_INPUT, "the simulator cannot use %d threads", options.threads);
    if (options.effort && (options.blocks || options.unchecked))
        fail(KF_BAD_INPUT, "an effort needs the checks, and chooses its own blocks");
    if (options.blocks) {
        uint64_t *blocks = sim_allocate(options.block_count, sizeof *blocks);
        memcpy(blocks, options.blocks, options.block_count * sizeof *blocks);
        options.blocks = blocks;
    }
    free((void *)call->context->options.blocks);
    call->context->options = options;
}

CuResult sim_configure(const SimOptions *options) {
    return sim_in_context(configure, (DriverCall){.in = options});
}

static void present_as(DriverCall *call) {
    SimChip chip = *(const SimChip *)call->in;
    if (chip.generation < 50 || chip.shared_bytes < DEFAULT_SHARED_BYTES ||
        chip.shared_bytes > default_chip.shared_bytes || chip.multiprocessors < 1 ||
        chip.multiprocessors > MAX_THREADS)
        fail(KF_BAD_INPUT,
             "the simulator cannot be an sm_%d with %d multiprocessors and %d bytes of shared "
             "memory",
             chip.generation, chip.multiprocessors, chip.shared_bytes);
    if (call->context->modules)
        fail(KF_BAD_INPUT, "the chip cannot change once a module is loaded");
    call->context->chip = chip;
    call->context->is_strict = true;
}

CuResult sim_present_as(SimChip chip) {
    return sim_in_context(present_as, (DriverCall){.in = &chip});
}

const SimBufferTraffic *sim_buffer_traffic(int *count) {
    const Context *context = sim_current_context();
    *count = context ? context->traffic.count : 0;
    return context ? context->traffic.items : NULL;
}

const SimFault *sim_fault(void) {
    const Context *context = sim_current_context();
    return context ? context->fault : NULL;
}

const char *sim_printed(void) {
    const Context *context = sim_current_context();
    return context && context->printed ? context->printed : "";
}

const SimCounters *sim_counters(void) {
    const Context *context = sim_current_context();
    return context ? &context->counters : NULL;
}
