#include "sim_support.h"

#include "base/text.h"
#include "runtime/libcuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Bench bench;
bool bodies_on_gpu;

static void require(CuResult result) {
    if (result == CU_SUCCESS) return;
    fprintf(stderr, "%s\n", failure_message());
    exit(1);
}

void fresh_context(SimOptions options) {
    CuContext context;
    require(sim_driver.context_get(&context));
    if (context) require(sim_driver.context_destroy(context));
    require(sim_driver.context_create(&context, 0, 0));
    require(sim_configure(&options));
}

CuFunction load_kernel(const char *ptx) {
    CuModule module;
    CuFunction function;
    require(sim_driver.module_load(&module, ptx));
    require(sim_driver.module_function(&function, module, "k"));
    return function;
}

CuPointer map_buffer(const char *name, void *host, size_t size, unsigned flags) {
    CuPointer pointer;
    require(sim_map(&pointer, host, size, 0));
    require(sim_describe(pointer, name, flags));
    return pointer;
}

static const char frame[] =
    ".version 8.7\n.target %s\n.address_size 64\n%s\n"
    ".entry k(.param .u64 x, .param .u64 y, .param .u64 z) %s {\n"
    ".reg .pred %%p<10>;\n.reg .b16 %%h<10>;\n.reg .b32 %%r<10>, %%t, %%b, %%i, %%si;\n"
    ".reg .b64 %%d<10>, %%x, %%y, %%z, %%xi, %%yi, %%zi;\n"
    ".shared .align 16 .b8 s[1024];\n"
    "ld.param.u64 %%x, [x];\nld.param.u64 %%y, [y];\nld.param.u64 %%z, [z];\n"
    "mov.u32 %%t, %%tid.x; mov.u32 %%b, %%ctaid.x;\n"
    "mov.u32 %%i, %%ntid.x; mad.lo.u32 %%i, %%i, %%b, %%t;\n"
    "mad.wide.u32 %%xi, %%i, 4, %%x;\nmad.wide.u32 %%yi, %%i, 4, %%y;\n"
    "mad.wide.u32 %%zi, %%i, 4, %%z;\nmov.u32 %%si, s; mad.lo.u32 %%si, %%t, 4, %%si;\n"
    "%s\n}\n";

// A fault there would end the context, so this is only for kernels that are right.
static CuResult run_on_gpu(const char *ptx, unsigned blocks, unsigned threads) {
    const Driver *driver = libcuda();
    CuContext context;
    CuModule module;
    CuFunction function;
    CuPointer all = 0;
    CuResult result = driver->primary_retain(&context, 0);
    if (!result) result = driver->context_set(context);
    if (!result) result = driver->module_load(&module, ptx);
    if (!result) result = driver->module_function(&function, module, "k");
    if (!result) result = driver->mem_alloc(&all, sizeof bench);
    if (!result) result = driver->copy_to_device(all, &bench, sizeof bench);
    CuPointer y = all + offsetof(Bench, y), z = all + offsetof(Bench, z);
    if (!result)
        result = driver->launch(function, blocks, 1, 1, threads, 1, 1, 0, NULL,
                                (void *[]){&all, &y, &z}, NULL);
    if (!result) result = driver->copy_to_host(&bench, all, sizeof bench);
    if (!result) result = driver->mem_free(all);
    if (result) refuse(KF_FAULT, "the driver gives error %d", (int)result);
    return result;
}

CuResult run_body_in(Setting setting, const char *body) {
    fresh_context(setting.options);
    if (setting.chip.generation) require(sim_present_as(setting.chip));
    memset(&bench, 0, sizeof bench);
    for (uint32_t i = 0; i < WORDS; i++) bench.x[i] = i;
    bench.pointers[0] = map_buffer("x", bench.x, sizeof bench.x, SIM_READ_ONLY);
    bench.pointers[1] = map_buffer("y", bench.y, sizeof bench.y, SIM_OUTPUT | SIM_UNWRITTEN);
    bench.pointers[2] = map_buffer("z", bench.z, sizeof bench.z, 0);
    Arena arena = {0};
    CuModule module;
    CuFunction function;
    const char *ptx =
        formatted(&arena, frame, setting.target ? setting.target : "sm_90a",
                  setting.before ? setting.before : "", setting.tuning ? setting.tuning : "", body);
    CuResult result = bodies_on_gpu ? run_on_gpu(ptx, setting.blocks, setting.threads)
                                    : sim_driver.module_load(&module, ptx);
    arena_free(&arena);
    if (result || bodies_on_gpu) return result;
    require(sim_driver.module_function(&function, module, "k"));
    void *params[] = {&bench.pointers[0], &bench.pointers[1], &bench.pointers[2]};
    return sim_driver.launch(function, setting.blocks, 1, 1, setting.threads, 1, 1, 0, NULL, params,
                             NULL);
}

CuResult run_body_with(SimOptions options, const char *before, unsigned blocks, unsigned threads,
                       const char *body) {
    return run_body_in((Setting){options, .before = before, .blocks = blocks, .threads = threads},
                       body);
}

int body_line(SimPlace place) { return place.ptx_line ? place.ptx_line - BODY_LINE + 1 : 0; }

CuResult run_body(unsigned blocks, unsigned threads, const char *body) {
    return run_body_with((SimOptions){.step_budget = 1 << 20}, "", blocks, threads, body);
}
