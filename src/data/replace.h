// Writing files so that each is either as it was or complete.
#pragma once

#include "data/tensor.h"

// It holds `text`, or if that is NULL the tensors: as `.npy` if it is named so, else as
// safetensors.
typedef struct {
    const char *path, *text;
    const NamedTensor *tensors;
    int count;
} NewFile;

// No file is replaced until all are on the disk. Links and permissions stay as they were.
void replace_files(Arena *arena, const NewFile *files, int count);
// One spelling for each file, whether or not it exists yet.
const char *resolved_path(Arena *arena, const char *path);
