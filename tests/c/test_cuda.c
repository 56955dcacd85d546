// The device `cuda` on the stand-in driver, whose GPUs are an sm_90, an sm_86, an sm_121 and an
// sm_75.
#include "testing.h"

#include "api/host.h"
#include "runtime/libcuda.h"
#include "runtime/program.h"
#include "stand_in/stand_in.h"

#include <stdlib.h>
#include <string.h>

enum { ROWS = 3, COLUMNS = 40, COUNT = ROWS * COLUMNS };

static const char *const doubling = "fn f(x: f32[m, n]) { return x * 2 }";
// Two kernels, with a workspace between them.
static const char *const crossing =
    "fn f(x: f32[m, n]) { return x - x.sum(0, true) + x.sum(1, true) }";
static const int64_t shape[] = {ROWS, COLUMNS};

typedef struct {
    kf_program *program;
    float *x, *y;
    kf_tensor args[2];
} Case;

static kf_status compile(const char *text, const char *device, kf_program **program) {
    kf_graph *graph;
    assert_ok(kf_parse(text, strlen(text), NULL, NULL, &graph));
    kf_status status = kf_compile(graph, device, NULL, 0, program);
    kf_graph_free(graph);
    return status;
}

static float *gpu_floats(const kf_program *program) {
    return program->device.kind->allocate(&program->device, (COUNT + 1) * sizeof(float));
}

static Case case_for(kf_program *program, int seed) {
    Case c = {program, gpu_floats(program), gpu_floats(program)};
    for (int i = 0; i <= COUNT; i++) c.x[i] = (float)((i * 7 + seed) % 11), c.y[i] = -1;
    c.args[0] = (kf_tensor){c.x, KF_F32, 2, shape};
    c.args[1] = (kf_tensor){c.y, KF_F32, 2, shape};
    return c;
}

static Case new_case(const char *text, const char *device) {
    kf_program *program;
    assert_ok(compile(text, device, &program));
    return case_for(program, 0);
}

static bool has_crossed(const Case *c) {
    const float *x = c->args[0].data;
    for (int i = 0; i < COUNT; i++) {
        float wanted = x[i];
        for (int row = 0; row < ROWS; row++) wanted -= x[row * COLUMNS + i % COLUMNS];
        for (int column = 0; column < COLUMNS; column++) wanted += x[i - i % COLUMNS + column];
        if (c->y[i] != wanted) return false;
    }
    return true;
}

static CuContext context_of(int gpu) {
    CuContext context;
    assert_int_equal(libcuda()->primary_retain(&context, gpu), CU_SUCCESS);
    return context;
}

static CuStream new_stream(int gpu) {
    CuStream stream;
    libcuda()->context_set(context_of(gpu));
    assert_int_equal(libcuda()->stream_create(&stream, 0), CU_SUCCESS);
    libcuda()->context_set(NULL);
    return stream;
}

static void assert_current(CuContext wanted) {
    CuContext context;
    libcuda()->context_get(&context);
    assert_ptr_equal(context, wanted);
}

GUARDED_TEST(a_run_only_queues_on_the_callers_stream) {
    Case c = new_case(crossing, "cuda");
    CuStream stream = new_stream(0);
    assert_ok(kf_run(c.program, c.args, 2, stream));
    assert_ok(kf_synchronize(c.program, NULL));
    assert_true(c.y[0] == -1);
    assert_int_equal(stand_in_workspaces(), 1);
    kf_program *other;
    assert_ok(compile(doubling, "cuda", &other));
    kf_program_free(c.program); // Its work is still waiting.
    assert_ok(kf_synchronize(other, stream));
    assert_true(has_crossed(&c));
    assert_int_equal(stand_in_workspaces(), 0);
    assert_current(NULL);
    kf_program_free(other);
}

GUARDED_TEST(each_gpu_gets_its_own_code_and_the_caller_keeps_its_context) {
    static const struct {
        const char *name, *isa;
        int multiprocessors, kib, cluster;
    } gpus[] = {{"cuda:0", "sm_90", 45, 227, 8},
                {"cuda:2", "sm_120", 60, 99, 8},
                {"cuda:1", "sm_80", 43, 99, 1}};
    CuContext callers = context_of(3);
    libcuda()->context_set(callers);
    for (int i = 0; i < COUNT_OF(gpus); i++) {
        Case c = new_case(crossing, gpus[i].name);
        const Target *target = &c.program->device.target;
        assert_string_equal(target->isa, gpus[i].isa);
        assert_int_equal(target->multiprocessors, gpus[i].multiprocessors);
        assert_int_equal(target->shared_bytes, gpus[i].kib << 10);
        assert_int_equal(target->max_cluster, gpus[i].cluster);
        assert_ok(kf_run(c.program, c.args, 2, NULL));
        assert_ok(kf_synchronize(c.program, NULL));
        assert_true(has_crossed(&c));
        c.args[0].data = (float[COUNT]){0};
        assert_refused(kf_run(c.program, c.args, 2, NULL), KF_BAD_INPUT, "'x' is in host memory");
        assert_current(callers);
        kf_program_free(c.program);
    }
    libcuda()->context_set(NULL);
}

GUARDED_TEST(wrong_devices_and_pointers_are_refused) {
    kf_program *program;
    assert_refused(compile(doubling, "cuda:3", &program), KF_UNSUPPORTED, "is an sm_75");
    assert_refused(compile(doubling, "cuda:4", &program), KF_BAD_INPUT, "the last GPU is 'cuda:3'");
    assert_refused(compile(doubling, "cuda:-1", &program), KF_BAD_INPUT, "go by number");
    Case c = new_case(doubling, "cuda:0"), other = new_case(doubling, "cuda:1");
    int launches = stand_in_calls("launch");
    assert_refused(kf_run(c.program, other.args, 2, NULL), KF_BAD_INPUT, "'x' is on cuda:1");
    c.args[1].data = (char *)c.y + 2;
    assert_refused(kf_run(c.program, c.args, 2, NULL), KF_BAD_INPUT, "multiple of 4 bytes");
    const int64_t none[] = {0, COLUMNS};
    assert_ok(kf_run(c.program, (kf_tensor[]){{NULL, KF_F32, 2, none}, {NULL, KF_F32, 2, none}}, 2,
                     NULL));
    assert_int_equal(stand_in_calls("launch"), launches);
    assert_refused(kf_run(other.program, other.args, 2, new_stream(0)), KF_BAD_INPUT,
                   "cuda:1: cannot launch");
    kf_program_free(c.program);
    kf_program_free(other.program);
}

GUARDED_TEST(an_address_is_looked_up_once) {
    Case c = new_case(doubling, "cuda");
    assert_ok(kf_run(c.program, c.args, 2, NULL));
    int lookups = stand_in_calls("pointer_attributes");
    assert_ok(kf_run(c.program, c.args, 2, NULL));
    assert_int_equal(stand_in_calls("pointer_attributes"), lookups);
    assert_ok(kf_synchronize(c.program, NULL));
    kf_program_free(c.program);
}

// It comes first, so that even opening a GPU happens inside the capture.
GUARDED_TEST(a_capture_survives_compiling_and_replays) {
    CuStream stream = new_stream(0);
    stand_in_begin_capture(stream);
    kf_program *program;
    assert_ok(compile(crossing, "cuda", &program));
    assert_non_null(stand_in_end_capture(stream));
    Case c = case_for(program, 1), beside = case_for(program, 2);
    c.args[0].data = c.x + 1; // for another variant
    int loads = stand_in_calls("module_load");
    stand_in_begin_capture(stream);
    assert_ok(kf_run(program, c.args, 2, stream));
    assert_ok(kf_run(program, beside.args, 2, new_stream(0)));
    kf_program_free(program);
    const Recording *graph = stand_in_end_capture(stream);
    assert_non_null(graph);
    assert_true(stand_in_calls("module_load") > loads && c.y[0] == -1);
    for (int round = 0; round < 2; round++) {
        c.x[5] += 3;
        assert_int_equal(stand_in_replay(graph), CU_SUCCESS);
        assert_true(has_crossed(&c));
    }
    libcuda()->context_set(context_of(0));
    assert_int_equal(libcuda()->synchronize(), CU_SUCCESS);
    assert_true(has_crossed(&beside));
    stand_in_begin_capture(stream); // The thread's rules are strict again.
    assert_int_not_equal(libcuda()->mem_alloc(&(CuPointer){0}, 1), CU_SUCCESS);
    assert_null(stand_in_end_capture(stream));
    libcuda()->context_set(NULL);
}

GUARDED_TEST(a_call_that_repeats_replays_a_graph) {
    const char *text = "fn f(x: f32[m, n], mut y: f32[m, n], k: f32) { y[:] = x - x.sum(0, true) * "
                       "k + x.sum(1, true) }";
    Case c = new_case(text, "cuda"), other = case_for(c.program, 3);
    use_cuda_graphs(c.program);
    CuStream stream = new_stream(0);
    float k = 1;
    kf_tensor args[] = {c.args[0], c.args[1], {&k, KF_F32}};
    int replays = stand_in_calls("replay"), graphs = stand_in_calls("graph_instantiate");
    for (int round = 0; round < 4; round++) {
        int launches = stand_in_calls("launch");
        c.x[5] += 3;
        assert_ok(kf_run(c.program, args, 3, round % 2 ? stream : NULL));
        assert_false(has_crossed(&c));
        assert_ok(kf_synchronize(c.program, round % 2 ? stream : NULL));
        assert_true(has_crossed(&c));
        assert_int_equal(stand_in_calls("launch") > launches, round < 2);
    }
    assert_int_equal(stand_in_calls("graph_instantiate"), graphs + 1);

    k = 2; // Another number, address or size is another call.
    assert_ok(kf_run(c.program, args, 3, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    assert_false(has_crossed(&c));
    k = 1;
    assert_ok(kf_run(c.program, (kf_tensor[]){other.args[0], other.args[1], args[2]}, 3, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    assert_true(has_crossed(&other));
    args[0].shape = args[1].shape = (const int64_t[]){ROWS - 1, COLUMNS};
    assert_ok(kf_run(c.program, args, 3, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    args[0].shape = args[1].shape = shape;
    stand_in_begin_capture(stream); // The caller's own capture gets the launches.
    assert_ok(kf_run(c.program, args, 3, stream));
    assert_non_null(stand_in_end_capture(stream));
    assert_int_equal(stand_in_calls("replay"), replays + 3);

    k = 3;
    assert_ok(kf_run(c.program, args, 3, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    stand_in_refuse("graph_instantiate", CU_ERROR_OUT_OF_MEMORY);
    assert_refused(kf_run(c.program, args, 3, NULL), KF_NO_RESOURCES, "capture a graph");
    assert_ok(kf_synchronize(c.program, NULL));
    assert_ok(kf_run(c.program, args, 3, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    assert_int_equal(stand_in_workspaces(), 0);
    kf_program_free(c.program);
}

GUARDED_TEST(an_index_fault_is_masked_and_reported_once_afterwards) {
    Case c = new_case("fn f(x: f32[m, n], i: i64[m]) { return x[i] }", "cuda");
    int64_t *indices = memcpy(gpu_floats(c.program), (int64_t[]){1, 1L << 40, 0}, 24);
    kf_tensor args[] = {c.args[0], {indices, KF_I64, 1, shape}, c.args[1]};
    assert_ok(kf_run(c.program, args, 3, NULL));
    assert_refused(kf_synchronize(c.program, NULL), KF_FAULT, "index is out of range");
    assert_ok(kf_synchronize(c.program, NULL));

    assert_ok(kf_run(c.program, args, 3, NULL));
    c.program->device.kind->download(&c.program->device, (float[1]){0}, c.y, 4); // The host waits.
    indices[1] = 2;
    assert_refused(kf_run(c.program, args, 3, NULL), KF_FAULT, "this call did not run");
    assert_ok(kf_run(c.program, args, 3, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    assert_memory_equal(c.y + COLUMNS, c.x + 2L * COLUMNS, COLUMNS * sizeof(float));
    kf_program_free(c.program);
}

GUARDED_TEST(the_drivers_refusals_are_explained_and_leak_no_workspace) {
    const char *fresh = "fn f(x: f32[m, n]) { return x * 3 }";
    kf_program *program;
    stand_in_refuse("module_load", CU_ERROR_UNSUPPORTED_PTX_VERSION);
    assert_refused(compile(fresh, "cuda", &program), KF_UNSUPPORTED,
                   "CUDA 13.0, is too old for this PTX (.version");
    stand_in_refuse("module_load", CU_ERROR_INVALID_PTX);
    assert_refused(compile(fresh, "cuda", &program), KF_INTERNAL, "the log");
    stand_in_refuse("module_load", CU_ERROR_OUT_OF_MEMORY);
    assert_refused(compile(fresh, "cuda", &program), KF_NO_RESOURCES, "out of memory");

    Case c = new_case(crossing, "cuda");
    stand_in_refuse("pool_alloc", CU_ERROR_OUT_OF_MEMORY);
    assert_refused(kf_run(c.program, c.args, 2, NULL), KF_NO_RESOURCES, "the workspace needs");
    stand_in_refuse("launch", CU_ERROR_ILLEGAL_ADDRESS);
    assert_refused(kf_run(c.program, c.args, 2, NULL), KF_FAULT, "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_ok(kf_run(c.program, c.args, 2, NULL));
    assert_ok(kf_synchronize(c.program, NULL));
    assert_true(has_crossed(&c));
    assert_int_equal(stand_in_workspaces(), 0);
    assert_current(NULL);
    kf_program_free(c.program);
}

static void *run_often(void *context) {
    Case *c = context;
    CuStream stream = new_stream(0);
    kf_status status = KF_OK;
    for (int i = 0; i < 5 && !status; i++) status = kf_run(c->program, c->args, 2, stream);
    return !status && !kf_synchronize(c->program, stream) && has_crossed(c) ? c : NULL;
}

GUARDED_TEST(threads_share_a_program_on_their_own_streams) {
    kf_program *program;
    assert_ok(compile(crossing, "cuda", &program));
    Case cases[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        cases[i] = case_for(program, i);
        cases[i].args[0].data = cases[i].x + i % 2;
    }
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_often, &cases[i]), 0);
    for (int i = 0; i < 4; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_ptr_equal(result, &cases[i]);
    }
    kf_program_free(program);
}

GUARDED_TEST(host_tensors_make_the_trip_with_their_gaps_untouched) {
    kf_program *program;
    assert_ok(compile("fn f(x: f32[m, n]) { return x * 2, -x }", "cuda", &program));
    float x[] = {1, 2, 3, 4}, y[8] = {0};
    const int64_t square[] = {2, 2}, reversed[] = {-2, -1}, wide[] = {4, 1};
    program_run_from_host(program, (kf_tensor[]){{x + 3, KF_F32, 2, square, reversed},
                                                 {y, KF_F32, 2, square, wide},
                                                 {y + 2, KF_F32, 2, square, wide}});
    assert_memory_equal(y, ((float[]){8, 6, -4, -3, 4, 2, -2, -1}), sizeof y);
    kf_program_free(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_capture_survives_compiling_and_replays),
        cmocka_unit_test(a_run_only_queues_on_the_callers_stream),
        cmocka_unit_test(each_gpu_gets_its_own_code_and_the_caller_keeps_its_context),
        cmocka_unit_test(wrong_devices_and_pointers_are_refused),
        cmocka_unit_test(an_address_is_looked_up_once),
        cmocka_unit_test(a_call_that_repeats_replays_a_graph),
        cmocka_unit_test(an_index_fault_is_masked_and_reported_once_afterwards),
        cmocka_unit_test(the_drivers_refusals_are_explained_and_leak_no_workspace),
        cmocka_unit_test(threads_share_a_program_on_their_own_streams),
        cmocka_unit_test(host_tensors_make_the_trip_with_their_gaps_untouched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
