// The table of the kinds of device.
#include "runtime/device.h"

#include "base/spelling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void list_reference(Arena *arena, json_t *devices) {
    (void)arena;
    json_array_append_new(devices, json_pack("{ss ss}", "name", "reference", "summary",
                                             "the plain evaluator, which --verify compares with"));
}

static void open_reference(Device *device, const char *which, const char *codegen) {
    (void)codegen;
    device_refuse_choice(device, which);
}

static const DeviceKind reference_kind = {"reference", list_reference, open_reference};

static const DeviceKind *const kinds[] = {&cpu_kind, &reference_kind, &cuda_kind, &sim_kind,
                                          &opencl_kind};

// Each kind reads only its own of these, so that one setting leaves the others alone.
static const char codegens[] = "llvm cc ptx cuda";

typedef struct {
    const char *name, *codegen;
    Device device;
    Arena arena;
} Opening;

static void open_named(void *context) {
    Opening *opening = context;
    Device *device = &opening->device;
    const char *colon = strchrnul(opening->name, ':');
    const char *kind =
        arena_string(&opening->arena, opening->name, (size_t)(colon - opening->name));
    Text names = {&opening->arena};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        text_printf(&names, "%s%s", i ? " " : "", kinds[i]->name);
        if (!strcmp(kinds[i]->name, kind)) device->kind = kinds[i];
    }
    if (fibers_compiler() && !strcmp(kind, fibers_kind.name)) device->kind = &fibers_kind;
    if (!device->kind) refuse_choice(&opening->arena, "device", kind, names.chars);
    if (*opening->codegen && !word_among(opening->codegen, codegens))
        refuse_choice(&opening->arena, "KERNFUSE_CODEGEN", opening->codegen, codegens);
    snprintf(device->name, sizeof device->name, "%s", opening->name);
    device->kind->open(device, *colon ? colon + 1 : NULL, opening->codegen);
    if (device->printer) device->printer->restrict_target(&device->target);
}

Device device_open(const char *name, const char *codegen) {
    if (!codegen) codegen = getenv("KERNFUSE_CODEGEN");
    Opening opening = {name, codegen ? codegen : ""};
    kf_status status = attempt(open_named, &opening);
    arena_free(&opening.arena);
    propagate(status);
    return opening.device;
}

json_t *device_list(Arena *arena) {
    json_t *devices = json_array();
    for (int i = 0; i < COUNT_OF(kinds); i++) kinds[i]->list(arena, devices);
    return devices;
}

void device_refuse_choice(const Device *device, const char *which) {
    if (which)
        fail(KF_BAD_INPUT, "unknown device '%s': there is only one '%s'", device->name,
             device->kind->name);
}
