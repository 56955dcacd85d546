// The `.npy` reader.
#include "fuzz.h"

#include "data/formats.h"

static void read_input(void *context) {
    Input *input = context;
    npy_read(&input->arena, input->file, KF_BF16);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return try_reader(read_input, data, size);
}
