// What kf_run costs on `cuda` beyond the driver's own launch of the same kernel. Without a GPU:
//   STAND_IN_IDLE=1 LD_LIBRARY_PATH=build/tests/c/stand_in build/tests/c/tool_launch_overhead
#include "data/median.h"
#include "runtime/gpu.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

// Few enough calls that the driver's queue does not fill.
enum { CALLS = 200, ROUNDS = 501, MOST_ARGS = 4, MOST_PARAMS = 32 };

static const double target_seconds = 1e-6;

typedef struct {
    const char *label, *text;
    kf_program *program;
    kf_tensor args[MOST_ARGS];
    bool missed;
} Trial;

static struct {
    CuFunction function;
    unsigned shape[3];
    uint64_t values[MOST_PARAMS];
    void *params[MOST_PARAMS];
    int count;
} seen;

static CuResult note_launch(CuFunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                            CuStream stream, void **params, void **extra) {
    (void)grid_y, (void)grid_z, (void)block_y, (void)block_z, (void)stream, (void)extra;
    seen.function = function;
    memcpy(seen.shape, (unsigned[]){grid_x, block_x, shared}, sizeof seen.shape);
    for (int i = 0; i < seen.count; i++) seen.params[i] = memcpy(&seen.values[i], params[i], 8);
    return CU_SUCCESS;
}

static void measure(void *context) {
    Trial *t = context;
    Gpu *gpu = (Gpu *)t->program->device.state;
    const Driver *driver = gpu->driver;
    size_t count = kf_arg_count(t->program->graph);
    const Plan *plan = t->program->newest->plan;
    Driver noting = *driver;
    noting.launch = note_launch;
    seen.count = plan->stages.items[0].launch.slots.count;
    ENSURE(plan->stages.count == 1 && seen.count <= MOST_PARAMS);
    gpu->driver = &noting;
    kf_status status = kf_run(t->program, t->args, count, NULL);
    gpu->driver = driver;
    propagate(status);

    double ours[ROUNDS], theirs[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = omp_get_wtime();
        for (int i = 0; i < CALLS; i++) propagate(kf_run(t->program, t->args, count, NULL));
        ours[round] = (omp_get_wtime() - start) / CALLS;
        propagate(kf_synchronize(t->program, NULL));
        start = omp_get_wtime();
        for (int i = 0; i < CALLS; i++)
            ENSURE(!driver->launch(seen.function, seen.shape[0], 1, 1, seen.shape[1], 1, 1,
                                   seen.shape[2], NULL, seen.params, NULL));
        theirs[round] = (omp_get_wtime() - start) / CALLS;
        propagate(kf_synchronize(t->program, NULL));
    }
    double whole = median(ours, ROUNDS), bare = median(theirs, ROUNDS);
    t->missed = whole - bare > target_seconds;
    printf(
        "%-14s kf_run %.0f ns, the driver alone %.0f ns: %.0f ns more (target: at most %.0f; %s)\n",
        t->label, 1e9 * whole, 1e9 * bare, 1e9 * (whole - bare), 1e9 * target_seconds,
        t->missed ? "MISSED" : "met");
}

static void run_trial(void *context) {
    static const int64_t shape[] = {8, 4096};
    Trial *t = context;
    kf_graph *graph;
    propagate(kf_parse(t->text, strlen(t->text), NULL, NULL, &graph));
    Device device = device_open("cuda", NULL);
    for (size_t a = 0; a < kf_arg_count(graph); a++) {
        int rank = kf_arg_rank(graph, a);
        t->args[a] = (kf_tensor){device.kind->allocate(&device, sizeof(float) * 8 * 4096),
                                 kf_arg_dtype(graph, a), rank, shape + 2 - rank};
    }
    program_create(graph, &device, t->args, &t->program);
    gpu_within(device.state, measure, t);
    kf_program_free(t->program);
    kf_graph_free(graph);
}

int main(void) {
    Trial trials[] = {
        {"map", "fn f(x: f32[n], y: f32[n]) { return relu(x * y + x) }"},
        {"add_rms_norm", "fn f(x: bf16[m, 4096], r: bf16[m, 4096], w: bf16[4096]) {"
                         " return rms_norm(x + r, [4096], w) }"},
    };
    bool missed = false;
    for (int i = 0; i < COUNT_OF(trials); i++) {
        if (attempt(run_trial, &trials[i]) != KF_OK) return fprintf(stderr, "%s\n", kf_error()), 2;
        missed |= trials[i].missed;
    }
    return missed;
}
