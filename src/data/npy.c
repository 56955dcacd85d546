// NumPy's `.npy`: a magic string, a version, a header that is a Python dict, then the elements.
#include "data/formats.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = 6, LENGTH_AT = 8, MAX_HEADER_BYTES = 1 << 20, HEADER_ALIGNMENT = 64 };

static const char *const type_codes[DTYPE_COUNT] = {
    [KF_BOOL] = "b1", [KF_I8] = "i1",  [KF_I16] = "i2", [KF_I32] = "i4",
    [KF_I64] = "i8",  [KF_U8] = "u1",  [KF_U16] = "u2", [KF_U32] = "u4",
    [KF_U64] = "u8",  [KF_F16] = "f2", [KF_F32] = "f4", [KF_F64] = "f8",
};

bool npy_can_store(kf_dtype dtype) { return type_codes[dtype] != NULL; }

typedef struct {
    const char *type;
    bool has_order, has_shape, fortran;
    int rank;
    int64_t shape[KF_MAX_RANK];
} Header;

static _Noreturn void malformed(void) { fail(KF_BAD_INPUT, "the .npy header is malformed"); }

static bool accept(const char **at, const char *text) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, text, strlen(text)) != 0) return false;
    *at += strlen(text);
    return true;
}

static const char *read_string(Arena *arena, const char **at) {
    if (!accept(at, "'") && !accept(at, "\"")) malformed();
    const char *start = *at, *end = start;
    for (; *end != start[-1]; end++)
        if (*end < ' ' || *end > '~') malformed();
    *at = end + 1;
    return arena_string(arena, start, (size_t)(end - start));
}

static void read_shape(const char **at, Header *header) {
    if (!accept(at, "(")) malformed();
    for (header->rank = 0; !accept(at, ")"); accept(at, ",")) {
        if (header->rank == KF_MAX_RANK)
            fail(KF_UNSUPPORTED, "a tensor may have at most %d dimensions", KF_MAX_RANK);
        char *end;
        errno = 0;
        header->shape[header->rank++] = strtoll(*at, &end, 10);
        if (end == *at || errno) malformed();
        *at = end + (*end == 'L'); // Python 2 wrote long integers so.
    }
    header->has_shape = true;
}

static Header read_header(Arena *arena, const char *at) {
    Header header = {0};
    if (!accept(&at, "{")) malformed();
    for (; !accept(&at, "}"); accept(&at, ",")) {
        const char *key = read_string(arena, &at);
        if (!accept(&at, ":")) malformed();
        if (!strcmp(key, "descr")) {
            if (accept(&at, "[")) fail(KF_UNSUPPORTED, "an array of records is not a tensor");
            header.type = read_string(arena, &at);
        } else if (!strcmp(key, "fortran_order")) {
            header.fortran = accept(&at, "True");
            header.has_order = header.fortran || accept(&at, "False");
        } else if (!strcmp(key, "shape")) {
            read_shape(&at, &header);
        } else {
            malformed();
        }
    }
    if (!header.type || !header.has_order || !header.has_shape) malformed();
    return header;
}

static kf_dtype dtype_of(const char *type, kf_dtype expected) {
    const char *code = type + (*type && strchr("<>|=", *type));
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (type_codes[dtype] && !strcmp(code, type_codes[dtype])) return (kf_dtype)dtype;
    if (!strcmp(code, "f1")) return KF_F8E5M2; // ml_dtypes writes it so.
    if (!npy_can_store(expected) && code[0] == 'V' && code[1] == '0' + dtype_size(expected) &&
        !code[2])
        return expected;
    fail(KF_UNSUPPORTED, "NumPy's type '%.20s' is not a dtype of kernfuse", type);
}

static void swap_bytes(const kf_tensor *tensor) {
    int size = dtype_size(tensor->dtype);
    for (int64_t at = 0, count = tensor_count(tensor); at < count; at++)
        bits_store(tensor->dtype, (char *)tensor->data + at * size,
                   __builtin_bswap64(tensor_element(tensor, at)) >> (64 - 8 * size));
}

static kf_tensor from_column_major(Arena *arena, const kf_tensor *stored) {
    kf_tensor tensor = *stored;
    tensor_allocate(arena, &tensor);
    int64_t coords[KF_MAX_RANK] = {0};
    for (int64_t from = 0, count = tensor_count(stored); from < count; from++) {
        int64_t to = 0;
        for (int d = 0; d < tensor.rank; d++) to = to * tensor.shape[d] + coords[d];
        bits_store(tensor.dtype, (char *)tensor.data + to * dtype_size(tensor.dtype),
                   tensor_element(stored, from));
        for (int d = 0; d < tensor.rank && ++coords[d] == tensor.shape[d]; d++) coords[d] = 0;
    }
    return tensor;
}

kf_tensor npy_read(Arena *arena, FILE *file, kf_dtype expected) {
    const char *start = file_part(arena, file, 0, LENGTH_AT);
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        fail(KF_BAD_INPUT, "this is not a .npy file%s",
             strncmp(start, "PK", 2) ? "" : ", but a zip archive such as .npz or .pt");
    int version = (unsigned char)start[MAGIC_BYTES], length_bytes = version == 1 ? 2 : 4;
    if (version < 1 || version > 3) fail(KF_UNSUPPORTED, ".npy version %d is unknown", version);
    uint64_t length = file_number(arena, file, LENGTH_AT, length_bytes);
    uint64_t header_at = LENGTH_AT + (uint64_t)length_bytes;
    if (length > MAX_HEADER_BYTES)
        fail(KF_UNSUPPORTED, "a .npy header may have at most %d bytes", MAX_HEADER_BYTES);
    Header header = read_header(arena, file_part(arena, file, header_at, length));
    kf_tensor tensor =
        tensor_shaped(arena, dtype_of(header.type, expected), header.rank, header.shape);
    file_tensor(arena, file, header_at + length, &tensor);
    if (*header.type == '>') swap_bytes(&tensor);
    return header.fortran ? from_column_major(arena, &tensor) : tensor;
}

void npy_write(Arena *scratch, FILE *file, const kf_tensor *tensor) {
    ENSURE(npy_can_store(tensor->dtype));
    Text header = {scratch};
    text_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                dtype_size(tensor->dtype) == 1 ? '|' : '<', type_codes[tensor->dtype]);
    for (int d = 0; d < tensor->rank; d++) text_printf(&header, "%" PRId64 ", ", tensor->shape[d]);
    text_printf(&header, ")}");
    text_printf(&header, "%*s\n", (int)(-(LENGTH_AT + 2 + header.length + 1) % HEADER_ALIGNMENT),
                "");
    unsigned char version_and_length[] = {1, 0, header.length & 0xff, header.length >> 8};
    fputs(MAGIC, file);
    fwrite(version_and_length, 1, sizeof version_and_length, file);
    fputs(header.chars, file);
    fwrite(tensor->data, 1, tensor_bytes(tensor), file);
}
