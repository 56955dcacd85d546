// Reads PTX, and runs its first kernel for a few steps.
#include "fuzz.h"

#include "sim/sim.h"

#include <string.h>

enum { MAX_PARAMS = 16, MAX_PARAM_BYTES = 64, BUFFER_BYTES = 4096 };

static void check(CuResult result) {
    if (result) accepted(failure_status());
}

static void run(const SimKernel *kernel) {
    CuPointer values[MAX_PARAMS][MAX_PARAM_BYTES / sizeof(CuPointer)] = {{0}};
    void *params[MAX_PARAMS];
    for (int i = 0; i < kernel->param_count; i++) {
        if (i == MAX_PARAMS || kernel->params[i].size > MAX_PARAM_BYTES) return;
        params[i] = values[i];
        values[i][0] = 40;
        if (kernel->params[i].size < sizeof(CuPointer)) continue;
        check(sim_driver.mem_alloc(values[i], BUFFER_BYTES));
        if (i != 1) check(sim_driver.mem_set(values[i][0], 0, BUFFER_BYTES, NULL));
    }
    check(sim_configure(&(SimOptions){.count = true, .step_budget = 400, .threads = 1}));
    unsigned threads = kernel->required_block[0] == 128 ? 128 : 40;
    check(sim_driver.launch(kernel->function, 2, 1, 1, threads, 1, 1, 256, NULL, params, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = memcpy(calloc(size + 1, 1), data, size);
    CuContext context;
    CuModule module;
    check(sim_driver.context_create(&context, 0, 0));
    CuResult result = sim_driver.module_load(&module, text);
    check(result);
    if (result == CU_ERROR_INVALID_PTX && strncmp(failure_message(), "PTX line ", 9) != 0) abort();
    int count = 0;
    const SimKernel *kernels = result ? NULL : sim_kernels(module, &count);
    if (count) run(kernels);
    check(sim_driver.context_destroy(context));
    free(text);
    return 0;
}
