// The device `fibers:CHIP`, which exists only for the tests: it runs the text that is printed for a
// HIP or Metal chip on the CPU. KERNFUSE_TEST_FIBERS names the program that compiles that text
// (tests/fibers/compile), and tests/fibers/fibers.h describes the slots.
#include "runtime/code.h"
#include "runtime/gpu.h"
#include "runtime/process.h"

#include "graph/reference.h"

#include <stdlib.h>
#include <string.h>

enum { SLOT_OF_ERROR, SLOT_OF_GRID, SLOT_OF_BLOCK = 4, SLOT_OF_WIDTH = 7, SLOT_OF_ARGUMENTS };

const char *fibers_compiler(void) { return getenv("KERNFUSE_TEST_FIBERS"); }

static const Printer *printer_for(const Target *target) {
    for (const Language *language = languages; language->printer; language++)
        if (language->chips && !strncmp(target->isa, language->chips, strlen(language->chips)))
            return language->printer;
    fail(KF_INTERNAL, "internal error: no language is for %s", target->isa);
}

static void print_with_entry(Text *text, int count, const NamedKernel *kernels) {
    ENSURE(count == 1);
    printer_for(kernels->kernel->target)
        ->print(text, 1, &(NamedKernel){"kernfuse_kernel", kernels->kernel});
    text_printf(text, "#ifdef FIBERS_ENTRY\nFIBERS_ENTRY(%s)\n#endif\n", kernels->name);
}

static const char *identity(Arena *arena, const Target *target) {
    (void)arena;
    return target->isa;
}

static Bytes compile(Arena *arena, const Target *target, const char *source) {
    const char *words[] = {fibers_compiler(), target->isa, PROCESS_OUTPUT, NULL};
    Process process = run_process(arena, words, source);
    if (!process.succeeded)
        fail(KF_INTERNAL, "the text for %s does not compile: %s", target->isa,
             (const char *)process.messages.data);
    return process.output;
}

static void *load_library(Arena *arena, Bytes code, const char *symbol, Entry *entry) {
    return cc_codegen.load(arena, code, symbol, entry);
}

static void unload_library(void *library) { cc_codegen.unload(library); }

static void open_fibers(Device *device, const char *which, const char *codegen) {
    (void)codegen;
    const Target *chip = chip_named(which ? which : "");
    if (!chip) fail(KF_BAD_INPUT, "unknown device '%s': a chip follows the colon", device->name);
    device->target = *chip;
    device->printer = printer_for(chip);
    device->codegen = device->printer->name;
}

static void *load(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached) {
    static const Printer printer = {"fibers", NULL, print_with_entry};
    static const Codegen codegen = {"fibers", &printer,     identity,
                                    compile,  load_library, unload_library};
    (void)device;
    return code_acquire(scratch, &codegen, kernel, cached);
}

static void unload(const Device *device, void *loaded) {
    (void)device;
    code_release(loaded);
}

typedef struct {
    const Device *device;
    const Variant *variant;
    const kf_tensor *args;
    const int64_t *sizes;
    void **lots;
    int32_t fault;
    Arena arena;
} Run;

static void place_arguments(Run *run, const Launch *launch, int phase, uint64_t *arguments) {
    int count = launch->slots.count;
    ParamPlace *places = param_places(&run->arena, run->device->printer, launch->kernel);
    char *members = arena_alloc(&run->arena, (size_t)count + 1, sizeof(Bits));
    for (int i = 0; i < count; i++) {
        const Slot *slot = &launch->slots.items[i];
        Bits bits = slot->kind == SLOT_BUFFER   ? (uintptr_t)run->args[slot->source].data
                    : slot->kind == SLOT_SHARED ? (uintptr_t)run->lots[slot->source]
                    : slot->kind == SLOT_FAULT
                        ? (uintptr_t)&run->fault
                        : slot_bits(slot, run->variant->plan->graph, run->args, run->sizes, phase);
        // Offsets rise, so the next member overwrites what lies past the end of this one.
        if (places[i].in_struct) memcpy(members + places[i].offset, &bits, sizeof bits);
        arguments[places[i].index] = places[i].in_struct ? (uintptr_t)members : bits;
    }
}

static void run_stage(Run *run, int stage) {
    const Launch *launch = &run->variant->plan->stages.items[stage].launch;
    int64_t grid[3];
    if (!launch_grid(launch, run->sizes, grid)) return;
    const char *error = NULL;
    uint64_t *slots = NEW_ARRAY(&run->arena, uint64_t, SLOT_OF_ARGUMENTS + launch->slots.count);
    slots[SLOT_OF_ERROR] = (uintptr_t)&error;
    slots[SLOT_OF_WIDTH] = (uint64_t)run->device->target.subgroup;
    for (int d = 0; d < 3; d++) {
        slots[SLOT_OF_GRID + d] = (uint64_t)grid[d];
        slots[SLOT_OF_BLOCK + d] = (uint64_t)MAX(launch->kernel->block_size[d], 1);
    }
    for (int phase = 0; phase < launch->phases; phase++) {
        place_arguments(run, launch, phase, slots + SLOT_OF_ARGUMENTS);
        ((const Code *)run->variant->kernels[stage].code)->entry(slots);
        if (error) fail(KF_FAULT, "%s: kernel %d: %s", run->device->name, stage + 1, error);
    }
}

static void run_stages(void *context) {
    Run *run = context;
    const Plan *plan = run->variant->plan;
    run->lots = NEW_ARRAY(&run->arena, void *, plan->lots.count + 1);
    for (int i = 0; i < plan->lots.count; i++) {
        size_t bytes = (size_t)lot_bytes(&plan->lots.items[i], run->sizes) + 1;
        run->lots[i] = memset(arena_alloc(&run->arena, bytes, 1), 0xff, bytes);
    }
    for (int i = 0; i < plan->stages.count; i++) run_stage(run, i);
    report_fault(run->fault);
}

static void run_variant(const Device *device, const Variant *variant, const kf_tensor *args,
                        const int64_t *sizes, void *stream) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // Shared arrays are static.
    (void)stream;
    gpu_check_alignment(variant->plan->graph, args);
    Run run = {device, variant, args, sizes};
    pthread_mutex_lock(&lock);
    kf_status status = attempt(run_stages, &run);
    pthread_mutex_unlock(&lock);
    arena_free(&run.arena);
    propagate(status);
}

const DeviceKind fibers_kind = {"fibers", NULL, open_fibers, load, unload, run_variant};
