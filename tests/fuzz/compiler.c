// `.kf` text all the way to PTX and to C. Only this reaches the bodies of hand-written kernels.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kf_graph *graph;
    kf_program *program = NULL;
    char *source = NULL;
    if (!accepted(kf_parse((const char *)data, size, NULL, NULL, &graph))) return 0;
    if (accepted(kf_compile(graph, "sim", NULL, 0, &program)))
        accepted(kf_emit(program, "c", &source));
    kf_free(source);
    kf_program_free(program);
    kf_graph_free(graph);
    return 0;
}
