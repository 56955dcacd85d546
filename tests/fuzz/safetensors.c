// The safetensors reader.
#include "fuzz.h"

#include "data/formats.h"

static void read_input(void *context) {
    Input *input = context;
    NamedTensor wanted[] = {{"x"}, {"w"}};
    safetensors_other_name(&input->arena, input->file, wanted, COUNT_OF(wanted));
    safetensors_read(&input->arena, input->file, wanted, COUNT_OF(wanted));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return try_reader(read_input, data, size);
}
