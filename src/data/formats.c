// Reading parts of a file, each checked against its length first.
#include "data/formats.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as they lie");

static void seek_part(FILE *file, uint64_t offset, uint64_t size) {
    off_t length = fseeko(file, 0, SEEK_END) ? -1 : ftello(file);
    if (length < 0) fail(KF_BAD_INPUT, "cannot seek in it: %s", strerror(errno));
    if (offset > (uint64_t)length || size > (uint64_t)length - offset)
        fail(KF_BAD_INPUT,
             "the file is cut short: it has %jd bytes, and %" PRIu64 " should follow byte %" PRIu64,
             (intmax_t)length, size, offset);
    if (fseeko(file, (off_t)offset, SEEK_SET))
        fail(KF_BAD_INPUT, "cannot seek in it: %s", strerror(errno));
}

static void read_exactly(FILE *file, void *data, size_t size) {
    if (fread(data, 1, size, file) != size)
        fail(KF_BAD_INPUT, "cannot read it: %s", ferror(file) ? strerror(errno) : "it has shrunk");
}

char *file_part(Arena *arena, FILE *file, uint64_t offset, uint64_t size) {
    seek_part(file, offset, size);
    char *bytes = arena_alloc(arena, size + 1, 1);
    read_exactly(file, bytes, size);
    return bytes;
}

uint64_t file_number(Arena *scratch, FILE *file, uint64_t offset, int size) {
    return bits_load(integer_dtype(size, false), file_part(scratch, file, offset, (uint64_t)size));
}

void file_tensor(Arena *arena, FILE *file, uint64_t offset, kf_tensor *tensor) {
    size_t size = tensor_bytes(tensor);
    seek_part(file, offset, size);
    tensor_allocate(arena, tensor);
    read_exactly(file, tensor->data, size);
    unsigned char *bytes = tensor->data;
    for (size_t i = 0; tensor->dtype == KF_BOOL && i < size; i++) bytes[i] = bytes[i] != 0;
}
