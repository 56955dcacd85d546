// The public calls that compile and run.
#include "graph/reference.h"

#include <stdlib.h>
#include <string.h>

struct kf_program {
    Graph *graph;
    const kf_tensor *args;
};

static void known(void *graph) { graph_check_sizes_known(graph); }
kf_status kf_compile(kf_graph *graph, const char *device, const kf_tensor *like, size_t count,
                     kf_program **program) {
    (void)like, (void)count;
    if (strcmp(device, "reference") != 0)
        return refuse(KF_UNSUPPORTED, "unknown device '%s'", device);
    if (attempt(known, graph)) return failure_status();
    graph->frozen = true;
    graph->references++;
    *program = calloc(1, sizeof **program);
    (*program)->graph = graph;
    return KF_OK;
}
static void run(void *context) {
    kf_program *p = context;
    int64_t sizes[MAX_SYMBOLS];
    graph_bind(p->graph, p->args, (size_t)p->graph->args.count, sizes);
    reference_run(p->graph, p->args, sizes);
}
kf_status kf_run(kf_program *program, const kf_tensor *args, size_t count, void *stream) {
    (void)count, (void)stream;
    return attempt(run, &(kf_program){program->graph, args});
}
void kf_program_free(kf_program *program) {
    if (program) graph_release(program->graph);
    free(program);
}
kf_status kf_explain(kf_program *program, char **json) {
    (void)program, (void)json;
    return refuse(KF_UNSUPPORTED, "the reference evaluator has no kernels");
}
kf_status kf_emit(kf_program *program, const char *target, char **text) {
    (void)target;
    return kf_explain(program, text);
}
void kf_free(char *text) { free(text); }
