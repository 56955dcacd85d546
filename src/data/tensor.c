#include "data/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

kf_tensor tensor_shaped(Arena *arena, kf_dtype dtype, int rank, const int64_t *shape) {
    int64_t bytes = dtype_size(dtype);
    for (int d = 0; d < rank; d++)
        if (shape[d] < 0 || __builtin_mul_overflow(bytes, MAX(shape[d], 1), &bytes))
            fail(KF_BAD_INPUT, "a tensor cannot have size %" PRId64 " in dimension %d", shape[d],
                 d);
    return (kf_tensor){NULL, dtype, rank, arena_copy(arena, shape, (size_t)rank * sizeof *shape)};
}

void tensor_allocate(Arena *arena, kf_tensor *tensor) {
    enum { LINE = 64 };
    char *block = arena_alloc(arena, tensor_bytes(tensor) + LINE, 1);
    tensor->data = block + -(uintptr_t)block % LINE;
}

kf_tensor tensor_copy(Arena *arena, const kf_tensor *tensor) {
    kf_tensor copy = *tensor;
    tensor_allocate(arena, &copy);
    memcpy(copy.data, tensor->data, tensor_bytes(tensor));
    return copy;
}

int64_t tensor_count(const kf_tensor *tensor) {
    int64_t count = 1;
    for (int d = 0; d < tensor->rank; d++) count *= tensor->shape[d];
    return count;
}

size_t tensor_bytes(const kf_tensor *tensor) {
    return (size_t)(tensor_count(tensor) * dtype_size(tensor->dtype));
}

Bits tensor_element(const kf_tensor *tensor, int64_t at) {
    return bits_load(tensor->dtype, (const char *)tensor->data + at * dtype_size(tensor->dtype));
}

void tensor_set(const kf_tensor *tensor, int64_t at, Bits bits) {
    bits_store(tensor->dtype, (char *)tensor->data + at * dtype_size(tensor->dtype), bits);
}

const char *shape_text(Arena *arena, const kf_tensor *tensor) {
    Text text = {arena};
    for (int d = 0; d < tensor->rank; d++)
        text_printf(&text, "%s%" PRId64, d ? ", " : "", tensor->shape[d]);
    return formatted(arena, "[%s]", text_string(&text));
}

const char *position_text(Arena *arena, const kf_tensor *tensor, int64_t at) {
    int64_t coords[KF_MAX_RANK];
    for (int d = tensor->rank - 1; d >= 0; d--) {
        coords[d] = at % tensor->shape[d];
        at /= tensor->shape[d];
    }
    return shape_text(arena, &(kf_tensor){.rank = tensor->rank, .shape = coords});
}

const char *element_text(Arena *arena, kf_dtype dtype, Bits bits) {
    if (dtype == KF_BOOL) return bits ? "true" : "false";
    if (is_signed(dtype)) return formatted(arena, "%" PRId64, bits_to_int(dtype, bits));
    if (!is_float(dtype)) return formatted(arena, "%" PRIu64, bits);
    double value = bits_to_double(dtype, bits);
    if (isnan(value)) return "nan";
    for (int digits = is_narrow(dtype) ? 5 : 7;; digits++) {
        const char *text = formatted(arena, "%.*g", digits, value);
        if (digits == 17 || bits_from_double(dtype, strtod(text, NULL)) == bits) return text;
    }
}
