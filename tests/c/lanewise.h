// Compiles one lane-by-lane formula of kernel IR and runs it over arrays.
#pragma once

#include "kernel/build.h"
#include "runtime/code.h"

typedef Val (*LaneFormula)(const Val *operands, void *context);

typedef struct {
    Code *code;
    int arity, lanes;
} Lanewise;

// Whether formulas are built as for a GPU that has no f64. It starts as false.
extern bool lanewise_lacks_f64;

// `lanes` is 1 or a power of two. Bool travels as bytes.
Lanewise lanewise_compile(const Codegen *codegen, int lanes, int arity, const kf_dtype *operands,
                          LaneFormula formula, void *context);
// `count` is a multiple of the lanes.
void lanewise_run(const Lanewise *lanewise, int64_t count, const void *const *operands,
                  void *result);
void lanewise_free(Lanewise *lanewise);
