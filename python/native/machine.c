#include "machine.h"

#include "base/text.h"
#include "data/json.h"
#include "sim/sim.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

// The addresses of a context's first buffers could be taken for the host's.
enum { BUFFERS_TO_PASS = 128 };
// Larger copies and fills are not worth their memory, and leave their target unknown.
enum { MOST_MOVED = 1 << 29 };
enum { LEAST_EFFORT = 1 << 10, MOST_TROUBLES = 8 };

typedef struct {
    uint64_t host, size, address;
} Mapping;

static struct {
    CuContext context;
    void *by_host; // a tree of mappings
    uint64_t effort, block, left, seed;
    bool from_start, disjoint;
    json_t *launches, *troubles;
    char *report;
    CuResult fault;
} machine;

static void enter(void) {
    if (!machine.context) {
        sim_driver.context_create(&machine.context, 0, 0);
        CuPointer passed;
        for (int i = 0; i < BUFFERS_TO_PASS; i++)
            if (!sim_driver.mem_alloc(&passed, 1)) sim_driver.mem_free(passed);
        machine.launches = json_array();
        machine.troubles = json_array();
    }
    sim_driver.context_set(machine.context);
}

static void note(const char *kind, const char *message, const char *buffer) {
    if (json_array_size(machine.troubles) >= MOST_TROUBLES)
        json_array_remove(machine.troubles, MOST_TROUBLES - 1);
    json_array_append_new(machine.troubles, json_pack("{s:s, s:o?, s:s?}", "kind", kind, "message",
                                                      json_string(message), "buffer", buffer));
}

// A call that the hardware would refuse as well is the submission's to handle, so work goes on.
static int noted(CuResult result) {
    if (!result) return 0;
    const SimFault *fault = failure_status() == KF_FAULT ? sim_fault() : NULL;
    bool refused = fault ? fault->kind == SIM_FAULT_BAD_LAUNCH : failure_status() == KF_BAD_INPUT;
    const char *kind = refused ? "refused" : fault ? sim_fault_name(fault->kind) : "unsupported";
    note(result == CU_ERROR_INVALID_PTX ? "ptx" : kind, failure_message(),
         fault ? fault->buffer : NULL);
    if (!refused) machine.fault = result;
    return result;
}

void kf_machine_begin(uint64_t effort, uint64_t block, uint64_t total, uint64_t seed,
                      bool from_start, bool disjoint) {
    enter();
    machine.effort = effort, machine.block = block, machine.left = total, machine.seed = seed;
    machine.from_start = from_start, machine.disjoint = disjoint;
    machine.fault = CU_SUCCESS;
    json_array_clear(machine.launches);
    json_array_clear(machine.troubles);
}

const char *kf_machine_report(void) {
    json_t *all =
        json_pack("{s:O, s:O}", "launches", machine.launches, "troubles", machine.troubles);
    free(machine.report);
    machine.report = json_printed(all, 0);
    json_decref(all);
    return machine.report;
}

int kf_machine_fault(void) { return machine.fault; }

int kf_machine_lacks(const char *what) {
    refuse(KF_UNSUPPORTED, "the stand-in for CUDA's runtime lacks %s", what);
    return noted(CU_ERROR_NOT_SUPPORTED);
}

// ---- Memory ----

static int by_host(const void *a, const void *b) {
    const Mapping *x = a, *y = b;
    return (x->host >= y->host + y->size) - (y->host >= x->host + x->size);
}

static Mapping *mapping_at(uint64_t host) {
    Mapping **found = tfind(&(Mapping){host, 1}, &machine.by_host, by_host);
    return found ? *found : NULL;
}

// An address just past a mapping's end belongs to it.
static uint64_t on_device(uint64_t address) {
    const Mapping *mapping = mapping_at(address);
    if (!mapping && address) mapping = mapping_at(address - 1);
    return mapping ? mapping->address + (address - mapping->host) : address;
}

int kf_machine_allocate(uint64_t *address, void *host, size_t size) {
    enter();
    CuPointer made = 0;
    CuResult result = host ? sim_map(&made, host, size, 0) : sim_driver.mem_alloc(&made, size);
    *address = made;
    Mapping *mapping = host && size && !result ? malloc(sizeof *mapping) : NULL;
    if (mapping) {
        *mapping = (Mapping){(uintptr_t)host, size, made};
        Mapping **kept = tsearch(mapping, &machine.by_host, by_host);
        if (!kept || *kept != mapping) free(mapping);
    }
    return noted(result);
}

int kf_machine_free(uint64_t address, uint64_t host) {
    enter();
    Mapping *mapping = mapping_at(host);
    address = on_device(address);
    CuResult result = sim_driver.mem_free(address);
    if (mapping && mapping->address == address && !result) {
        tdelete(mapping, &machine.by_host, by_host);
        free(mapping);
    }
    return noted(result);
}

int kf_machine_describe(uint64_t address, const char *name, unsigned flags) {
    enter();
    return noted(sim_describe(address, name, flags));
}

int kf_machine_known(uint64_t address, void *known) {
    enter();
    return sim_known(address, known);
}

static bool has_unknown(const SimKnown *known, uint64_t address, size_t size) {
    uint64_t offset = address - known->base;
    return known->states && memchr(known->states + offset, (int)(BYTE_UNKNOWN ^ known->fill),
                                   MIN(size, known->size - offset));
}

int kf_machine_copy(uint64_t to, uint64_t from, size_t size) {
    enter();
    if (machine.fault || !size) return machine.fault;
    SimKnown target, source;
    to = on_device(to), from = on_device(from);
    bool inward = !sim_known(to, &target), outward = !sim_known(from, &source);
    void *host = (void *)(uintptr_t)(inward ? from : to); // NOLINT(performance-no-int-to-ptr)
    if (inward && outward && size > MOST_MOVED) return sim_describe(target.base, NULL, SIM_UNKNOWN);
    if (inward && outward) return noted(sim_driver.copy_on_device(to, from, size, NULL));
    if (inward) return noted(sim_driver.copy_to_device(to, host, size));
    if (outward && has_unknown(&source, from, size)) {
        note("unknown", "host code reads a result of blocks that were left out", NULL);
        return machine.fault = CU_ERROR_UNKNOWN;
    }
    if (outward) return noted(sim_driver.copy_to_host(host, from, size));
    memmove(host, (void *)(uintptr_t)from, size); // NOLINT(performance-no-int-to-ptr)
    return 0;
}

int kf_machine_fill(uint64_t to, int value, size_t size) {
    enter();
    if (machine.fault) return machine.fault;
    SimKnown target;
    to = on_device(to);
    if (size <= MOST_MOVED || sim_known(to, &target) || size > target.size)
        return noted(sim_driver.mem_set(to, (unsigned char)value, size, NULL));
    // Memory of this size starts as zeros.
    bool stays = !value && target.unreached == size;
    return sim_describe(target.base, NULL, stays ? SIM_WRITTEN | SIM_BLANK : SIM_UNKNOWN);
}

// ---- Kernels ----

int kf_machine_load(void **module, const char *ptx) {
    enter();
    return noted(sim_driver.module_load((CuModule *)module, ptx));
}

int kf_machine_kernel(void **kernel, void *module, const char *name) {
    int count;
    const SimKernel *kernels = sim_kernels(module, &count);
    for (int i = 0; i < count; i++) {
        if (strcmp(kernels[i].name, name) != 0) continue;
        *kernel = (void *)&kernels[i];
        return 0;
    }
    refuse(KF_BAD_INPUT, "the kernel %s was not compiled for the device", name);
    return noted(CU_ERROR_NOT_FOUND);
}

int kf_machine_variable(uint64_t *address, size_t *size, void *module, const char *name) {
    enter();
    CuPointer found = 0;
    CuResult result = sim_driver.module_global(&found, size, module, name);
    *address = found;
    return noted(result);
}

int kf_machine_attribute(int *value, int which, void *kernel) {
    enter();
    const SimKernel *facts = kernel;
    if (!facts) return sim_driver.device_attribute(value, (CuDeviceAttribute)which, 0);
    return sim_driver.function_attribute(value, (CuFunctionAttribute)which, facts->function);
}

int kf_machine_set_attribute(void *kernel, int which, int value) {
    enter();
    const SimKernel *facts = kernel;
    return noted(
        sim_driver.function_set_attribute(facts->function, (CuFunctionAttribute)which, value));
}

int kf_machine_tensor_map(void *map, int type, uint32_t rank, uint64_t address,
                          const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                          const uint32_t *steps, int interleave, int swizzle, int promotion,
                          int fill) {
    enter();
    return noted(sim_driver.tensor_map_encode(map, (CuTensorType)type, rank, on_device(address),
                                              sizes, strides, box, steps, interleave,
                                              (CuSwizzle)swizzle, promotion, fill));
}

typedef struct {
    Arena arena;
    const SimKernel *kernel;
    void **given, **params;
} Translation;

static void translate(void *context) {
    Translation *t = context;
    t->params = NEW_ARRAY(&t->arena, void *, t->kernel->param_count + 1);
    for (int i = 0; i < t->kernel->param_count; i++) {
        size_t size = t->kernel->params[i].size;
        char *copy = t->params[i] = arena_copy(&t->arena, t->given[i], size);
        for (uint64_t at = 0, word; at + sizeof word <= size; at += sizeof word) {
            memcpy(&word, copy + at, sizeof word);
            word = on_device(word);
            memcpy(copy + at, &word, sizeof word);
        }
    }
}

int kf_machine_launch(void *kernel, const unsigned sizes[6], unsigned shared_bytes, void **params) {
    enter();
    if (machine.fault) return machine.fault;
    uint64_t effort = MAX(LEAST_EFFORT, MIN(machine.effort, machine.left / 2));
    uint64_t block = machine.left ? machine.block : 0;
    sim_configure(&(SimOptions){.step_budget = block,
                                .effort = effort,
                                .seed = machine.seed,
                                .from_start = machine.from_start,
                                .disjoint = machine.disjoint});
    Translation t = {.kernel = kernel, .given = params};
    CuResult result = CU_ERROR_OUT_OF_MEMORY;
    if (attempt(translate, &t) == KF_OK)
        result = sim_driver.launch(t.kernel->function, sizes[0], sizes[1], sizes[2], sizes[3],
                                   sizes[4], sizes[5], shared_bytes, NULL, t.params, NULL);
    arena_free(&t.arena);
    if (result) return noted(result);
    const SimCounters *counted = sim_counters();
    uint64_t work = counted->warp_instructions + counted->blocks_too_long * block;
    machine.left -= MIN(machine.left, work);
    json_array_append_new(
        machine.launches,
        json_pack("{s:s, s:I, s:I, s:I, s:I}", "kernel", t.kernel->name, "blocks",
                  (json_int_t)counted->blocks_in_grid, "ran", (json_int_t)counted->blocks,
                  "too_long", (json_int_t)counted->blocks_too_long, "work", (json_int_t)work));
    return 0;
}
