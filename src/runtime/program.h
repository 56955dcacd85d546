// A graph and the variants compiled for it so far.
#pragma once

#include "graph/graph.h"
#include "runtime/device.h"

#include <pthread.h>

typedef struct kf_program {
    Graph *graph;
    Device device;
    _Atomic(Variant *) newest;
    pthread_mutex_t compiling;
    bool tunes;                // a call that no tuned variant fits is tuned first
    _Atomic(json_t *) profile; // that the next program_explain gives; see api/host.h
} Program;

// These fail by unwinding. `like` may be NULL.
void program_create(Graph *graph, const Device *device, const kf_tensor *like, Program **created);
// `args` are in the device's memory, and the work may still be under way afterwards. Returns the
// variant that ran, if the device has any.
const Variant *program_run(Program *program, const kf_tensor *args, void *stream);
// For calls that differ only in their addresses, and write only to new tensors: the first one's
// checks stand for the others'. It starts as zeros.
typedef struct Repeat {
    _Atomic(const Variant *) variant;
} Repeat;
void program_run_again(Program *program, const kf_tensor *args, Repeat *repeat);
void program_synchronize(const Program *program, void *stream);
void program_free(Program *program);

// ---- staging.c ----

// On any device: `args` are in host memory, and so are the results when it returns.
void program_run_from_host(Program *program, const kf_tensor *args);

// The same in steps, for those who run many times. Copies keep their layout and alignment.
typedef struct {
    const Program *program;
    const kf_tensor *host;
    kf_tensor *args; // for program_run
    char **blocks;   // by argument; NULL where nothing was copied
} Staging;

// Call staging_free even if this fails.
void stage_tensors(Staging *staging, Arena *arena, const Program *program, const kf_tensor *args);
void fetch_results(const Staging *staging, Arena *arena);
void staging_free(Staging *staging);

// ---- overlap.c ----

// Fails if a tensor has no data, or one that is written may share memory with another or itself.
void check_memory(const Graph *graph, const kf_tensor *args);

// The bytes from a tensor's lowest element to the end of its highest. A scalar has none.
typedef struct {
    char *first;
    size_t bytes;
} Extent;

Extent extent_of(const Arg *arg, const kf_tensor *tensor);
// In staging.c: where to download a result's extent to, and the step from there to its elements.
char *result_landing(Arena *arena, const kf_tensor *tensor, Extent extent);
void result_landed(const kf_tensor *tensor, Extent extent, const char *landing);

// ---- report.c ----

// Both return text from malloc, about the newest variant. `target` is as for kf_emit.
char *program_explain(Program *program);
char *program_emit(const Program *program, const char *target);
