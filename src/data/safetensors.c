// safetensors: the length of a JSON header, that header, then every tensor's elements.
#include "data/formats.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, LINE_BYTES = 64, MAX_HEADER_BYTES = 100000000 };

static const char *const type_names[DTYPE_COUNT] = {
    [KF_BOOL] = "BOOL", [KF_I8] = "I8",          [KF_I16] = "I16",        [KF_I32] = "I32",
    [KF_I64] = "I64",   [KF_U8] = "U8",          [KF_U16] = "U16",        [KF_U32] = "U32",
    [KF_U64] = "U64",   [KF_F8E4M3] = "F8_E4M3", [KF_F8E5M2] = "F8_E5M2", [KF_F16] = "F16",
    [KF_BF16] = "BF16", [KF_F32] = "F32",        [KF_F64] = "F64",
};

typedef struct {
    Arena *arena;
    FILE *file;
    uint64_t data_at;
    json_t *entry;
    kf_tensor *tensor;
} Reading;

static void read_entry(void *context) {
    const Reading *reading = context;
    const char *type;
    json_t *sizes;
    json_int_t begin, end;
    if (json_unpack(reading->entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &sizes,
                    "data_offsets", &begin, &end) ||
        !json_is_array(sizes))
        fail(KF_BAD_INPUT, "it needs a dtype, a shape and two data_offsets");
    int dtype = 0;
    while (strcmp(type, type_names[dtype]) != 0)
        if (++dtype == DTYPE_COUNT) fail(KF_UNSUPPORTED, "kernfuse has no dtype '%.20s'", type);
    if (json_array_size(sizes) > KF_MAX_RANK)
        fail(KF_UNSUPPORTED, "a tensor may have at most %d dimensions", KF_MAX_RANK);
    int64_t shape[KF_MAX_RANK];
    int rank = 0;
    for (const json_t *size; (size = json_array_get(sizes, (size_t)rank));) {
        if (!json_is_integer(size)) fail(KF_BAD_INPUT, "its shape must hold integers");
        shape[rank++] = json_integer_value(size);
    }
    kf_tensor tensor = tensor_shaped(reading->arena, (kf_dtype)dtype, rank, shape);
    if (begin < 0 || end < begin || (size_t)(end - begin) != tensor_bytes(&tensor))
        fail(KF_BAD_INPUT, "its data_offsets do not span the %zu bytes of its shape",
             tensor_bytes(&tensor));
    file_tensor(reading->arena, reading->file, reading->data_at + (uint64_t)begin, &tensor);
    *reading->tensor = tensor;
}

// The caller owns it.
static json_t *read_header(Arena *arena, FILE *file, uint64_t *data_at) {
    uint64_t length = file_number(arena, file, 0, LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES)
        fail(KF_BAD_INPUT, "this is not a safetensors file: its header would pass %d bytes",
             MAX_HEADER_BYTES);
    json_error_t error;
    json_t *header = json_loadb(file_part(arena, file, LENGTH_BYTES, length), length,
                                JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!header) fail(KF_BAD_INPUT, "the safetensors header is malformed: %s", error.text);
    *data_at = LENGTH_BYTES + length;
    return header;
}

int safetensors_read(Arena *arena, FILE *file, NamedTensor *wanted, int count) {
    uint64_t data_at;
    json_t *header = read_header(arena, file, &data_at);
    int found = 0;
    for (NamedTensor *next = wanted; next < wanted + count; next++) {
        Reading reading = {arena, file, data_at, json_object_get(header, next->name),
                           &next->tensor};
        if (!reading.entry) continue;
        found++;
        if (attempt(read_entry, &reading) == KF_OK) continue;
        json_decref(header);
        fail(failure_status(), "tensor '%s': %s", next->name, failure_message());
    }
    json_decref(header);
    return found;
}

const char *safetensors_other_name(Arena *arena, FILE *file, const NamedTensor *tensors,
                                   int count) {
    enum { SHOWN_BYTES = 256 };
    char *name = arena_alloc(arena, SHOWN_BYTES, 1);
    json_t *header = read_header(arena, file, &(uint64_t){0});
    json_object_del(header, "__metadata__");
    for (int i = 0; i < count; i++) json_object_del(header, tensors[i].name);
    const char *other = json_object_iter_key(json_object_iter(header));
    if (other) strncpy(name, other, SHOWN_BYTES - 1);
    json_decref(header);
    return other ? name : NULL;
}

static json_t *entry_for(const kf_tensor *tensor, size_t offset) {
    json_t *shape = json_array();
    for (int d = 0; d < tensor->rank; d++)
        json_array_append_new(shape, json_integer(tensor->shape[d]));
    return json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[tensor->dtype], "shape", shape,
                     "data_offsets", (json_int_t)offset,
                     (json_int_t)offset + (json_int_t)tensor_bytes(tensor));
}

// Tensors whose bytes are a multiple of a higher power of two come first, so that with no gaps
// between them nearly all start on a cache line, and each is aligned to its elements.
static const int *file_order(Arena *scratch, const NamedTensor *tensors, int count) {
    int *order = NEW_ARRAY(scratch, int, count + 1), placed = 0;
    for (size_t grain = LINE_BYTES; grain; grain /= 2) {
        for (int i = 0; i < count; i++) {
            size_t bytes = tensor_bytes(&tensors[i].tensor) | LINE_BYTES;
            if ((bytes & -bytes) == grain) order[placed++] = i;
        }
    }
    return order;
}

// With the spaces that pad it.
static const char *header_for(Arena *scratch, const NamedTensor *tensors, int count,
                              const int *order) {
    for (int i = 0; i < count; i++)
        if (!strcmp(tensors[i].name, "__metadata__"))
            fail(KF_BAD_INPUT, "safetensors keeps the name '__metadata__' for itself");
    json_t *header = json_object();
    size_t offset = 0;
    bool whole = true;
    for (int i = 0; i < count; i++) {
        const NamedTensor *next = &tensors[order[i]];
        whole &= !json_object_set_new(header, next->name, entry_for(&next->tensor, offset));
        offset += tensor_bytes(&next->tensor);
    }
    size_t length = whole ? json_dumpb(header, NULL, 0, JSON_COMPACT) : 0;
    size_t padded =
        (LENGTH_BYTES + length + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES - LENGTH_BYTES;
    char *text = memset(arena_alloc(scratch, padded + 1, 1), ' ', padded);
    whole = length && json_dumpb(header, text, length, JSON_COMPACT) == length;
    json_decref(header);
    if (!whole) fail(KF_NO_RESOURCES, "out of memory");
    return text;
}

int64_t safetensors_places(Arena *scratch, const NamedTensor *tensors, int count,
                           int64_t *offsets) {
    const int *order = file_order(scratch, tensors, count);
    size_t end = LENGTH_BYTES + strlen(header_for(scratch, tensors, count, order));
    for (int i = 0; i < count; i++) {
        offsets[order[i]] = (int64_t)end;
        end += tensor_bytes(&tensors[order[i]].tensor);
    }
    return (int64_t)end;
}

void safetensors_write(Arena *scratch, FILE *file, const NamedTensor *tensors, int count) {
    const int *order = file_order(scratch, tensors, count);
    const char *header = header_for(scratch, tensors, count, order);
    uint64_t length = strlen(header);
    fwrite(&length, 1, LENGTH_BYTES, file);
    fputs(header, file);
    for (int i = 0; i < count; i++) {
        const kf_tensor *tensor = &tensors[order[i]].tensor;
        fwrite(tensor->data, 1, tensor_bytes(tensor), file);
    }
}
