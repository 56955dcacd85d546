// Graphs as source that needs no kernfuse: kernels, and a launcher that picks among guarded plans.
#pragma once

#include "data/tensor.h"
#include "graph/graph.h"

#include <jansson.h>

// Where a parameter's value comes from.
typedef enum {
    FROM_CALLER,
    FROM_SHAPES,  // an integer scalar that is a size of the tensors
    FROM_WEIGHTS, // a tensor that is saved with the export
    FROM_DEFAULT, // a scalar that a PyTorch binding does not take
    FROM_EXAMPLE, // a scalar that a PyTorch binding takes, but for which only one value is right
} Origin;

typedef struct {
    const Graph *graph;
    const char *name;
    const Origin *origins; // by parameter
    // By parameter: the data of weights, and of scalars that have no default. May be NULL.
    const kf_tensor *examples;
    VEC(const int64_t *) calls; // the sizes to schedule for; at least one
    const int64_t *trial;       // the sizes of the example and the self-test
    enum {
        FOR_ALL_CALLS, // those, more as the budget allows, and general variants for the rest
        FOR_THE_CALLS, // only those, on aligned tensors
        FOR_ANY_CALL,  // only general variants, and none for sizes of 0
    } coverage;
} ExportFunction;

typedef struct {
    const char *name, *prefix;   // of the files, and of the symbols
    const char *language, *arch; // `arch` may be NULL
    int threads;                 // that a CPU's schedules expect; 0: this machine's
    VEC(ExportFunction) functions;
} ExportOrder;

typedef struct {
    const char *name, *text;
} ExportFile;

typedef struct {
    VEC(ExportFile) files;
    VEC(NamedTensor) weights; // for WEIGHTS_FILE
} Export;

#define WEIGHTS_FILE "weights.safetensors"
#define SOLUTION_ARCH "sm_100" // the B200

// Both add "arch", and "functions" with their variants and kernels, to `report`.

// A header, its source, launch data, an example and a self-test.
Export export_library(Arena *arena, const ExportOrder *order, json_t *report);

// Makes the folder if need be. It replaces only files of an earlier export.
void export_write(Arena *arena, const Export *export, const char *folder);

// An argument of a PyTorch extension's `run`. It stands for the graphs' arguments of its name.
typedef struct {
    const char *name;
    kf_dtype dtype;
    bool is_tensor;
} BoundArg;

typedef struct {
    VEC(BoundArg) args;
    bool allocates; // `run` returns new outputs, and takes only the declared ranks
} Binding;

// A `.cu`, its header and a `.cpp`, in that order. The functions are forms of one computation, and
// `run` takes the first that accepts its arguments.
Export export_extension(Arena *arena, const ExportOrder *order, const Binding *binding,
                        json_t *report);
// The files of an extension as a SOL-ExecBench solution.
const char *solution_text(Arena *arena, Export extension, const char *definition,
                          const char *author, json_t *report);
