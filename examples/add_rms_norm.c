// Residual add, then RMS norm, through the C API:  cc add_rms_norm.c -lkernfuse
#include <kernfuse.h>
#include <stdio.h>

int main(void) {
    kf_graph *g = kf_graph_new("add_rms_norm");
    kf_value n = kf_int(g, 4), shape = KF_LIST(g, kf_size(g, "rows"), n);
    kf_value x = kf_input(g, "x", KF_F32, shape, KF_INPUT);
    kf_value res = kf_input(g, "res", KF_F32, shape, KF_INPUT);
    kf_value w = kf_input(g, "w", KF_F32, KF_LIST(g, n), KF_INPUT);
    kf_value h = KF_CALL(g, "add", x, res);
    kf_value y = KF_CALL(g, "rms_norm", h, KF_LIST(g, n), w, kf_float(g, 1e-5));

    float xs[] = {1, 2, 3, 4, -1, 0, 1, 2}, rs[] = {1, 0, -1, -2, 1, 0, 2, 2};
    float ws[] = {1, 2, 3, 4}, ys[8];
    int64_t sizes[] = {2, 4};
    kf_tensor args[] = {{xs, KF_F32, 2, sizes, NULL},
                        {rs, KF_F32, 2, sizes, NULL},
                        {ws, KF_F32, 1, sizes + 1, NULL},
                        {ys, KF_F32, 2, sizes, NULL}};
    kf_program *program = NULL;
    int failed = kf_output(g, "y", y) || kf_compile(g, "cpu", args, 4, &program) ||
                 kf_run(program, args, 4, NULL);
    if (failed) fprintf(stderr, "%s\n", kf_error());
    for (int i = 0; !failed && i < 8; i++) printf("%.3f%c", ys[i], i % 4 == 3 ? '\n' : ' ');
    kf_program_free(program);
    kf_graph_free(g);
    return failed;
}
