// Where programs run. A kind of device is one table in one file, and a row in device.c.
#pragma once

#include "emit/emit.h"

#include <jansson.h>

typedef struct Device Device;
typedef struct Variant Variant;

// Every function fails by unwinding, and may be called from several threads at once.
typedef struct {
    const char *name;
    // Appends an object for each such device of this machine, with its "name", a "summary" for
    // people, and any further facts. It does not fail where there is none.
    void (*list)(Arena *arena, json_t *devices);
    // Fills in the device's target, printer and state. `which` followed the colon in its name, or
    // is NULL. A `codegen` that the kind does not have means its default.
    void (*open)(Device *device, const char *which, const char *codegen);

    // Returns a handle for `run`. `cached` tells whether the compiler could be left out.
    void *(*load)(const Device *device, Arena *scratch, const Kernel *kernel, bool *cached);
    void (*unload)(const Device *device, void *loaded); // never fails
    // Runs the variant's stages, or queues them, in a workspace of the device's own finding.
    // `args` and `sizes` fit the variant's plan.
    void (*run)(const Device *device, const Variant *variant, const kf_tensor *args,
                const int64_t *sizes, void *stream);

    // The rest is NULL for a kind that runs on host memory, takes no stream, and has finished when
    // `run` returns. `synchronize` waits for a stream, and reports the faults of its kernels.
    void (*synchronize)(const Device *device, void *stream);
    void *(*allocate)(const Device *device, size_t bytes); // aligned to 256
    void (*release)(const Device *device, void *memory);   // never fails
    // In order with the default stream.
    void (*upload)(const Device *device, void *to, const void *from, size_t bytes);
    void (*download)(const Device *device, void *to, const void *from, size_t bytes);
    void (*copy)(const Device *device, void *to, const void *from, size_t bytes); // only queued
} DeviceKind;

// It may be copied, and is never closed: what it points to lasts as long as the process.
struct Device {
    const DeviceKind *kind;
    char name[48];             // as it was asked for: "cuda:1"
    Target target;             // restricted by the printer; tests may narrow it further
    const Printer *printer;    // NULL on the reference evaluator, which has no kernels
    const char *codegen;       // the way from a kernel to running code: "llvm", "cc"...
    const void *state;         // the kind's own
    const struct Watch *watch; // for `sim`, or NULL; see watch.h
    bool replays;              // for `cuda`; see replay.h
};

extern const DeviceKind cpu_kind, cuda_kind, sim_kind, opencl_kind, fibers_kind;
// NULL but under the tests, and `fibers` does not exist then.
const char *fibers_compiler(void);

// `name` is a kind's, perhaps with a colon and more. `codegen` is NULL for KERNFUSE_CODEGEN.
Device device_open(const char *name, const char *codegen);
// A new array of what each kind lists.
json_t *device_list(Arena *arena);
// For the `open` of a kind that has only one device.
void device_refuse_choice(const Device *device, const char *which);
