// A graph and the variants compiled for it so far.
#pragma once

#include "plan/plan.h"
#include "runtime/code.h"

#include <pthread.h>

typedef struct {
    Code *code;
    bool cached;
    double compile_ms;
} Loaded;

// It never changes once it is listed, so it is read without a lock.
typedef struct Variant {
    Arena arena;
    const Plan *plan;
    Loaded *kernels;          // by stage
    const kf_tensor *example; // the call that it was made for; its data may be gone
    int threads;
    double compile_ms;
    struct Variant *older;
} Variant;

typedef struct kf_program {
    Graph *graph;
    const Codegen *codegen; // NULL on the reference device
    Target target;
    _Atomic(Variant *) newest;
    pthread_mutex_t compiling;
} Program;

// These fail by unwinding. `like` may be NULL.
void program_create(Graph *graph, const char *device, const kf_tensor *like, Program **created);
void program_run(Program *program, const kf_tensor *args);
void program_free(Program *program);

// ---- execute.c ----

// `args` and `sizes` fit the variant's plan.
void variant_run(const Variant *variant, const kf_tensor *args, const int64_t *sizes);

// ---- overlap.c ----

// Fails if a tensor has no data, or one that is written may share memory with another or itself.
void check_memory(const Graph *graph, const kf_tensor *args);

// ---- report.c ----

// Both return text from malloc, about the newest variant.
char *program_explain(const Program *program);
char *program_emit(const Program *program, const char *target);
