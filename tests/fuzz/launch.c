// The reader of --launch.
#include "fuzz.h"

#include "user/launch.h"

static void read_input(void *context) {
    Input *input = context;
    Operand names[] = {{OPERAND_INTEGER, "n", KF_I64, 7, 7}, {OPERAND_BUFFER, "x", KF_F32}};
    read_launches(&input->arena, &(Scope){names, COUNT_OF(names)},
                  arena_string(&input->arena, input->bytes, input->size), &(Launches){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return try_reader(read_input, data, size);
}
