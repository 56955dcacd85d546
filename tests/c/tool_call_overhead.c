// Times kf_run of three operations on 64 floats. The time includes the kernel's own, so it is an
// upper bound on what a call costs beyond its kernel.
#include "data/median.h"
#include "kernfuse.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 64, CALLS = 20000, ROUNDS = 31 };

static kf_status report(const char *label, const char *text) {
    float x[COUNT], y[COUNT], out[COUNT];
    for (int i = 0; i < COUNT; i++) x[i] = y[i] = (float)(i - 8);
    const int64_t shape[] = {COUNT};
    kf_tensor args[] = {{x, KF_F32, 1, shape}, {y, KF_F32, 1, shape}, {out, KF_F32, 1, shape}};
    kf_graph *graph;
    kf_program *program = NULL;
    kf_status status = kf_parse(text, strlen(text), NULL, NULL, &graph);
    if (status == KF_OK) status = kf_compile(graph, "cpu", args, 3, &program);
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = omp_get_wtime();
        for (int i = 0; i < CALLS && status == KF_OK; i++) status = kf_run(program, args, 3, NULL);
        seconds[round] = (omp_get_wtime() - start) / CALLS;
    }
    if (status == KF_OK) printf("%-14s %.0f ns a call\n", label, 1e9 * median(seconds, ROUNDS));
    kf_program_free(program);
    kf_graph_free(graph);
    return status;
}

int main(void) {
    if (!report("fixed size", "fn f(x: f32[64], y: f32[64]) { return relu(x * y + x) }") &&
        !report("run-time size", "fn f(x: f32[n], y: f32[n]) { return relu(x * y + x) }"))
        return 0;
    fprintf(stderr, "%s\n", kf_error());
    return 1;
}
