// Row-major tensors in host memory that an arena owns.
#pragma once

#include "base/dtype.h"
#include "base/text.h"

typedef struct {
    const char *name;
    kf_tensor tensor;
} NamedTensor;

// Copies `shape` and leaves `data` NULL. Fails on a negative size, or a count that overflows.
kf_tensor tensor_shaped(Arena *arena, kf_dtype dtype, int rank, const int64_t *shape);
// Gives it zeroed data that starts on a cache line.
void tensor_allocate(Arena *arena, kf_tensor *tensor);
kf_tensor tensor_copy(Arena *arena, const kf_tensor *tensor);

int64_t tensor_count(const kf_tensor *tensor);
size_t tensor_bytes(const kf_tensor *tensor);
Bits tensor_element(const kf_tensor *tensor, int64_t at);
void tensor_set(const kf_tensor *tensor, int64_t at, Bits bits);

// "[2, 3]": the shape, or the position of an element.
const char *shape_text(Arena *arena, const kf_tensor *tensor);
const char *position_text(Arena *arena, const kf_tensor *tensor, int64_t at);
// With enough digits to tell neighbouring values apart.
const char *element_text(Arena *arena, kf_dtype dtype, Bits bits);
