// A libFuzzer target for the `.kf`, launch, `.npy` and safetensors readers. `run` builds it.
#include "data/formats.h"
#include "user/launch.h"

#include <stdlib.h>

typedef struct {
    Arena arena;
    FILE *file;
    const char *text;
} Input;

static void read_npy(void *context) {
    Input *input = context;
    npy_read(&input->arena, input->file, KF_BF16);
}

static void read_safetensors(void *context) {
    Input *input = context;
    safetensors_read(&input->arena, input->file, (NamedTensor[]){{"x"}, {"y"}}, 2);
}

static void read_launch(void *context) {
    Input *input = context;
    Operand names[] = {{OPERAND_INTEGER, "n", KF_I64, 7, 7}, {OPERAND_BUFFER, "x", KF_F32}};
    read_launches(&input->arena, &(Scope){names, COUNT_OF(names)}, input->text, &(Launches){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kf_graph *graph;
    if (kf_parse((const char *)data, size, NULL, NULL, &graph) == KF_INTERNAL) abort();
    kf_graph_free(graph);
    Input input = {.file = size ? fmemopen((void *)data, size, "rb") : NULL};
    if (!input.file) return 0;
    if (attempt(read_npy, &input) == KF_INTERNAL) abort();
    if (attempt(read_safetensors, &input) == KF_INTERNAL) abort();
    input.text = arena_string(&input.arena, (const char *)data, size);
    if (attempt(read_launch, &input) == KF_INTERNAL) abort();
    fclose(input.file);
    arena_free(&input.arena);
    return 0;
}
