// Printers: kernel IR to source text. They decide nothing.
//
// A CPU kernel becomes `void name(const uint64_t *slots)`, with one slot for each parameter: a
// binding's address, or a scalar's bits. A GPU kernel takes its parameters one by one, in order.
#pragma once

#include "kernel/kernel.h"

typedef struct {
    const char *name;
    const Kernel *kernel;
    const char *comment; // lines for readers, or NULL; it may hold any bytes
    const Array *trap;   // a binding whose atomics become traps where a dialect has those, or NULL
} NamedKernel;

// Where a host puts one parameter.
typedef struct {
    int index;           // of the kernel's argument
    bool offset_follows; // The next is an i64: where element 0 lies in the buffer, in elements.
    bool in_struct;      // The argument is a struct, which has it `offset` bytes in.
    int offset;
} ParamPlace;

typedef struct {
    const char *name;
    // Takes from a target what this printer cannot spell. Kernels are built for the result.
    void (*restrict_target)(Target *target);
    // One file. Names are the caller's to make safe.
    void (*print)(Text *text, int count, const NamedKernel *kernels);
    // Fills in one place for each parameter. NULL: each is the argument of its own number.
    void (*place)(const Kernel *kernel, ParamPlace *places);
} Printer;

extern const Printer llvm_printer, c_printer, cuda_printer, hip_printer, metal_printer,
    opencl_printer, ptx_printer;

ParamPlace *param_places(Arena *arena, const Printer *printer, const Kernel *kernel);

// In any dialect of C.
bool is_c_keyword(const char *word);

// What `--target` names.
typedef struct {
    const Printer *printer;
    const char *chips; // how the names of its rows in gpu_chips begin; NULL for a CPU's language
} Language;

// It ends with a NULL printer.
extern const Language languages[];
