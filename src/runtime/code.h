// Kernels as machine code in this process. Equal kernels are compiled once and shared.
#pragma once

#include "emit/emit.h"
#include "runtime/cache.h"

typedef void (*Entry)(const uint64_t *slots);

// One way from a printer's text to running code.
typedef struct {
    const char *name;
    const Printer *printer;
    // All else that affects the code: the compiler's version, its flags, the CPU.
    const char *(*identity)(Arena *arena, const Target *target);
    Bytes (*compile)(Arena *arena, const Target *target, const char *source);
    // Returns a handle for `unload`, and the function named `symbol`.
    void *(*load)(Arena *arena, Bytes code, const char *symbol, Entry *entry);
    void (*unload)(void *handle);
} Codegen;

extern const Codegen llvm_codegen, cc_codegen;

// LLVM where it is built in, unless `wanted` is "cc".
const Codegen *codegen_named(const char *wanted);
// The one that KERNFUSE_CODEGEN asks for.
const Codegen *host_codegen(void);

typedef struct Code {
    Entry entry;
    // The rest is code.c's.
    CacheKey key;
    const Codegen *codegen;
    void *handle;
    int references;
    struct Code *next;
} Code;

// `kernel` was built for a target that the codegen's printer restricted. `cached` tells whether
// the compiler could be left out.
Code *code_acquire(Arena *scratch, const Codegen *codegen, const Kernel *kernel, bool *cached);
void code_release(Code *code);
