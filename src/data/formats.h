// Tensor files. Readers need a file that can seek, and allocate no more than it holds.
#pragma once

#include "data/tensor.h"

#include <stdio.h>

// Any version, order and byte order. NumPy stores the floats that it lacks as raw bytes, which are
// taken to be `expected` if that is such a float and has their size.
kf_tensor npy_read(Arena *arena, FILE *file, kf_dtype expected);
bool npy_can_store(kf_dtype dtype);
// The writers leave errors in ferror(file).
void npy_write(Arena *scratch, FILE *file, const kf_tensor *tensor);

// Fills in those of `wanted` that the file has, and returns how many. The rest is not read.
int safetensors_read(Arena *arena, FILE *file, NamedTensor *wanted, int count);
// The name of a tensor in the file that is none of these, or NULL.
const char *safetensors_other_name(Arena *arena, FILE *file, const NamedTensor *tensors, int count);
void safetensors_write(Arena *scratch, FILE *file, const NamedTensor *tensors, int count);
// Fills in where in that file each tensor starts, and returns the file's length.
int64_t safetensors_places(Arena *scratch, const NamedTensor *tensors, int count, int64_t *offsets);

// ---- For the readers ----

// The `size` bytes at `offset`, followed by a zero.
char *file_part(Arena *arena, FILE *file, uint64_t offset, uint64_t size);
// A little-endian number of `size` bytes.
uint64_t file_number(Arena *scratch, FILE *file, uint64_t offset, int size);
// Allocates the tensor's data and reads it.
void file_tensor(Arena *arena, FILE *file, uint64_t offset, kf_tensor *tensor);
