// A `.cu` file, unedited, to PTX.
#pragma once

#include "base/text.h"

enum { MAX_KERNEL_FILE_BYTES = 256 << 20 };

typedef struct {
    const char *path;  // absolute
    const char *shown; // the same, for messages
    int arch;          // 89 for sm_89
    // C++ names of kernels that must be instantiated, such as "scale<float, 4>".
    VEC(const char *) instances;
} CudaSource;

typedef struct {
    const char *text;
    const char **instances; // their names in the PTX
    bool cached;
} Ptx;

// Fails with KF_BAD_INPUT if the file does not compile, and KF_UNSUPPORTED without a working nvcc.
Ptx compile_cuda(Arena *arena, const CudaSource *source);
