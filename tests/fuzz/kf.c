// The `.kf` parser, and the function library's shape rules.
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kf_graph *graph;
    accepted(kf_parse((const char *)data, size, NULL, NULL, &graph));
    kf_graph_free(graph);
    return 0;
}
