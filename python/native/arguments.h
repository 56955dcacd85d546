// Reads Python objects as the arguments of a kernfuse program, without copying their elements.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernfuse.h"

#include <stdbool.h>

// What a kf_tensor points to.
typedef struct {
    int64_t shape[KF_MAX_RANK], strides[KF_MAX_RANK];
    uint64_t scalar;
} Backing;

enum { USUAL_ARGUMENTS = 16 };

typedef struct {
    size_t count;
    kf_tensor *tensors;
    kf_tensor usual_tensors[USUAL_ARGUMENTS];
    Backing usual_backing[USUAL_ARGUMENTS];
} Arguments;

// Functions that return bool leave a Python exception behind when they fail.
bool arguments_initialise(void);
// `tuple` holds the graph's first arguments, and must outlive the result. A tensor is a torch
// tensor, a NumPy array or, where `placeholders` allows, (dtype code, shape, strides).
bool arguments_read(Arguments *arguments, const kf_graph *graph, PyObject *tuple,
                    bool placeholders);
void arguments_free(Arguments *arguments);

// Sets only the data, from a torch tensor.
bool read_address(PyObject *object, kf_tensor *tensor);

// fixed.c: _native.pyi describes it. `owner` keeps the other arguments alive.
PyObject *fixed_call(PyObject *owner, const kf_graph *graph, kf_program *program, PyObject *like,
                     PyObject *sources, PyObject *empty, PyObject *layouts);

struct Repeat;
// watching.c. Without a `stream`, the tensors are in host memory. It releases the GIL meanwhile.
kf_status run_watched(kf_program *program, const kf_tensor *args, size_t count, void *const *stream,
                      struct Repeat *repeat);
// While more have begun than ended, each call is profiled first.
void time_calls(bool begins);

// These set an exception and return NULL: the library's latest failure, or the caller's mistake.
PyObject *raise_failure(void);
PyObject *raise_bad_input(const char *format, ...);

// check.c. `function` is the candidate; _native.pyi describes it and the result.
PyObject *check_function(const kf_graph *graph, PyObject *examples, const char *settings,
                         PyObject *function);

// export.c. `examples` is a list with a tuple for each graph. Returns the report as JSON.
PyObject *export_graphs(int count, kf_graph **graphs, PyObject *examples, const char *settings);

// Appends `item` and gives up its reference. After a failure the list is NULL.
void append(PyObject **list, PyObject *item);
// sizes.c: integer scalars as (slot, argument, default), the fields of each SizeSource, and the
// shapes of the outputs.
PyObject *graph_sizes(const kf_graph *graph);
