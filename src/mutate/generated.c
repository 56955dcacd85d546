// Our own kernels as a subject. Each kernel that a case launches becomes a module.
#include "mutate/trial.h"

#include "runtime/gpu.h"
#include "runtime/watch.h"

#define SYMBOL "mutant"

typedef struct {
    GpuKernel *kernel;
    CuFunction original;
} Slotted;

typedef struct {
    Subject subject;
    Arena *arena;
    const Device *device;
    Watch watch;
    VEC(Slotted) kernels; // by module
    const Slotted *wanted;
    const char *ptx;
    CuModule mutant;
} Generated;

static void note_launch(void *context, const WatchedLaunch *launch) {
    Generated *generated = context;
    Subject *subject = &generated->subject;
    GpuKernel *kernel = launch->variant->kernels[launch->stage].code;
    int module = 0;
    while (module < generated->kernels.count && generated->kernels.items[module].kernel != kernel)
        module++;
    if (module == generated->kernels.count) {
        const Launch *planned = &launch->variant->plan->stages.items[launch->stage].launch;
        Text text = {generated->arena};
        ptx_printer.print(&text, 1, &(NamedKernel){SYMBOL, planned->kernel});
        PUSH(generated->arena, generated->kernels, (Slotted){kernel, kernel->function});
        PUSH(generated->arena, subject->modules,
             (Module){text_string(&text), formatted(generated->arena, "kernel %d", module + 1),
                      planned->description});
    }
    subject->modules.items[module].launched = true;
}

static void require(CuResult result) {
    if (result != CU_SUCCESS) propagate(failure_status());
}

static void load_mutant(void *context) {
    Generated *generated = context;
    EACH (each, generated->kernels) each->kernel->function = each->original;
    if (generated->mutant) require(sim_driver.module_unload(generated->mutant));
    generated->mutant = NULL;
    require(sim_driver.module_load(&generated->mutant, generated->ptx));
    GpuKernel *kernel = generated->wanted->kernel;
    require(sim_driver.module_function(&kernel->function, generated->mutant, SYMBOL));
    require(sim_driver.function_set_attribute(
        kernel->function, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)kernel->dynamic_shared));
}

static void replace(Subject *subject, int module, const char *ptx) {
    Generated *generated = (Generated *)subject;
    generated->wanted = &generated->kernels.items[module];
    generated->ptx = ptx;
    gpu_within(generated->device->state, load_mutant, generated);
}

static void configure(Subject *subject, SimOptions options, bool as_hardware) {
    options.unchecked |= as_hardware;
    ((Generated *)subject)->watch.options = options;
}

Subject *generated_subject(Arena *arena, kf_program *program, Candidate candidate) {
    Generated *generated = NEW(arena, Generated);
    *generated = (Generated){{candidate, .replace = replace, .configure = configure},
                             arena,
                             &program->device,
                             {.launched = note_launch, .context = generated}};
    program->device.watch = &generated->watch;
    return &generated->subject;
}
