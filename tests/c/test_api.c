// The public API, as a user meets it.
#include "testing.h"

#include "data/fields.h"

#include <pthread.h>
#include <string.h>

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define MATRIX(data, rows, columns) ((kf_tensor){data, KF_F32, 2, SIZES(rows, columns)})
#define DEFAULT ((kf_tensor){0})

static const char *const scaling = "fn scale(x: f32[m, n], by: f32 = 2) { y = x * by; return y }";

static kf_graph *parsed(const char *text) {
    kf_graph *graph;
    assert_ok(kf_parse(text, strlen(text), NULL, NULL, &graph));
    return graph;
}

// The graph is freed at once, so every test also shows that a program outlives it.
static kf_program *compiled(const char *text, void **device) {
    kf_graph *graph = parsed(text);
    kf_program *program;
    assert_ok(kf_compile(graph, *device, NULL, 0, &program));
    kf_graph_free(graph);
    return program;
}

TEST(a_failure_keeps_its_first_message_and_leaves_the_graph_usable) {
    kf_graph *g = kf_graph_new("f");
    kf_value x = kf_input(g, "x", KF_F32, KF_LIST(g, kf_int(g, 3)), KF_INPUT);
    kf_value bad = KF_CALL(g, "sum", x, kf_named(g, "dim", kf_int(g, 4)));
    assert_int_equal(bad, KF_NO_VALUE);
    assert_refused(kf_output(g, "y", KF_CALL(g, "exp", bad)), KF_BAD_INPUT, "sum: dimension 4");
    assert_refused(kf_output(g, "y", 12345), KF_BAD_INPUT, "not a value of this graph");
    assert_refused(kf_output(g, NULL, x), KF_BAD_INPUT, "NULL");
    assert_refused(kf_output(g, "y", kf_type(g, (kf_dtype)99)), KF_BAD_INPUT, "dtype");
    assert_ok(kf_output(g, "y", KF_CALL(g, "sum", x)));

    kf_program *program;
    float in[] = {1, 2, 4}, out = 0;
    assert_ok(kf_compile(g, "cpu", NULL, 0, &program));
    assert_ok(kf_run(program, (kf_tensor[]){{in, KF_F32, 1, SIZES(3)}, {&out, KF_F32}}, 2, NULL));
    assert_true(out == 7);
    assert_refused(kf_output(g, "z", x), KF_BAD_INPUT, "once it has been compiled");
    kf_program_free(program);
    kf_graph_free(g);
}

TEST(the_signature_can_be_read) {
    kf_graph *graph = parsed("fn f(mut x: f16[n, 4], s: i32) { y = x.T > s; return y }");
    assert_int_equal(kf_arg_count(graph), 3);
    assert_string_equal(kf_arg_name(graph, 2), "y");
    assert_null(kf_arg_name(graph, 3));
    assert_true(kf_arg_role(graph, 0) == KF_MUT && kf_arg_role(graph, 1) == KF_SCALAR);
    assert_true(kf_arg_dtype(graph, 2) == KF_BOOL && kf_arg_rank(graph, 2) == 2);
    int64_t shape[KF_MAX_RANK];
    kf_tensor inputs[] = {{NULL, KF_F16, 2, SIZES(7, 4)}, {&(int32_t){1}, KF_I32}};
    assert_ok(kf_arg_shape(graph, 2, inputs, 2, shape));
    assert_memory_equal(shape, SIZES(4, 7), 2 * sizeof *shape);
    assert_refused(kf_arg_shape(graph, 2, inputs, 1, shape), KF_BAD_INPUT, "2 parameters");
    assert_refused(kf_arg_shape(graph, 2, inputs, 2, NULL), KF_BAD_INPUT, "NULL");
    kf_graph_free(graph);
}

TEST(nulls_are_refused) {
    kf_graph *graph = parsed(scaling), *other = graph;
    kf_program *program;
    char *text;
    assert_int_equal(kf_parse(NULL, 1, NULL, NULL, &other), KF_BAD_INPUT);
    assert_null(other);
    assert_int_equal(kf_parse("", 0, NULL, NULL, NULL), KF_BAD_INPUT);
    assert_int_equal(kf_int(NULL, 1), KF_NO_VALUE);
    assert_int_equal(kf_compile(NULL, "cpu", NULL, 0, &program), KF_BAD_INPUT);
    assert_int_equal(kf_compile(graph, NULL, NULL, 0, &program), KF_BAD_INPUT);
    assert_int_equal(kf_compile(graph, "cpu", NULL, 0, NULL), KF_BAD_INPUT);
    assert_int_equal(kf_run(NULL, NULL, 0, NULL), KF_BAD_INPUT);
    assert_int_equal(kf_explain(NULL, &text), KF_BAD_INPUT);
    assert_int_equal(kf_emit(NULL, "c", &text), KF_BAD_INPUT);
    assert_ok(kf_compile(graph, "cpu", NULL, 0, &program));
    assert_int_equal(kf_run(program, NULL, 3, NULL), KF_BAD_INPUT);
    assert_int_equal(kf_explain(program, NULL), KF_BAD_INPUT);
    assert_int_equal(kf_emit(program, NULL, &text), KF_BAD_INPUT);
    kf_program_free(program);
    kf_graph_free(graph);
    kf_program_free(NULL);
    kf_graph_free(NULL);
    kf_free(NULL);
}

#define RUN(program, ...)                                                                          \
    kf_run(program, (kf_tensor[]){__VA_ARGS__},                                                    \
           sizeof((kf_tensor[]){__VA_ARGS__}) / sizeof(kf_tensor), NULL)

TEST(wrong_arguments_are_refused_with_nothing_written) {
    kf_program *program = compiled(scaling, state);
    float x[6] = {1, 2, 3, 4, 5, 6}, y[6] = {0};
    kf_tensor in = MATRIX(x, 2, 3), out = MATRIX(y, 2, 3);
    assert_refused(RUN(program, in, out), KF_BAD_INPUT, "3");
    assert_refused(RUN(program, in, DEFAULT, MATRIX(y, 3, 2)), KF_BAD_INPUT, "'y' must have size");
    assert_refused(RUN(program, MATRIX(x, -1, 3), DEFAULT, out), KF_BAD_INPUT, "'x'");
    assert_refused(RUN(program, MATRIX(NULL, 2, 3), DEFAULT, out), KF_BAD_INPUT, "'x'");
    assert_refused(RUN(program, in, DEFAULT, MATRIX(NULL, 2, 3)), KF_BAD_INPUT, "'y'");
    assert_refused(RUN(program, {x, KF_I32, 2, in.shape}, DEFAULT, out), KF_BAD_INPUT, "f32");
    assert_refused(RUN(program, {x, KF_F32, 1, in.shape}, DEFAULT, out), KF_BAD_INPUT, "2 dim");
    assert_refused(RUN(program, {x, KF_F32, 2}, DEFAULT, out), KF_BAD_INPUT, "NULL");
    assert_refused(RUN(program, in, {&(double){3}, KF_F64}, out), KF_BAD_INPUT, "'by'");
    assert_memory_equal(y, (float[6]){0}, sizeof y);
    kf_program_free(program);
}

TEST(scalars_take_their_defaults) {
    kf_program *program = compiled(scaling, state);
    float x = 5, y = 0;
    assert_ok(RUN(program, MATRIX(&x, 1, 1), DEFAULT, MATRIX(&y, 1, 1)));
    assert_true(y == 10);
    assert_ok(RUN(program, MATRIX(&x, 1, 1), {&(float){3}, KF_F32}, MATRIX(&y, 1, 1)));
    assert_true(y == 15);
    assert_ok(RUN(program, MATRIX(NULL, 0, 3), DEFAULT, MATRIX(NULL, 0, 3)));
    kf_program_free(program);
    program = compiled("fn f(s: f32) { return f32(s) }", state);
    assert_refused(RUN(program, DEFAULT, {&y, KF_F32}), KF_BAD_INPUT, "no default");
    kf_program_free(program);
}

enum { ROWS = 5, COLUMNS = 37, ROOM = 4 * ROWS * COLUMNS };

typedef struct {
    int64_t first, strides[2], misalignment;
} Layout;

static char *element(char *memory, const Layout *layout, int row, int column) {
    int64_t at = layout->first + row * layout->strides[0] + column * layout->strides[1];
    return memory + layout->misalignment + at * (int64_t)sizeof(float);
}

TEST(every_layout_gives_the_same_result_and_leaves_the_gaps_alone) {
    static const Layout layouts[] = {
        {0, {COLUMNS, 1}},     {0, {COLUMNS, 1}, 1},   {0, {1, ROWS}},
        {3, {COLUMNS + 3, 1}}, {0, {2L * COLUMNS, 2}}, {ROWS * COLUMNS - 1, {-COLUMNS, -1}, 2},
        {0, {0, 1}}, // Its rows share memory, so it is only for inputs.
    };
    enum { LAYOUTS = sizeof layouts / sizeof *layouts };
    kf_program *program = compiled("fn f(x: f32[m, n]) { return x + x.sum(1, true) }", state);
    for (const Layout *from = layouts; from < layouts + LAYOUTS; from++) {
        for (const Layout *to = layouts; to < layouts + LAYOUTS - 1; to++) {
            _Alignas(64) char x[4 * ROOM] = "", y[4 * ROOM] = "", wanted[4 * ROOM] = "";
            for (int row = 0; row < ROWS; row++) {
                float base = from->strides[0] ? 100.0F * (float)row : 0;
                for (int column = 0; column < COLUMNS; column++) {
                    float value = base + (float)column;
                    float sum = COLUMNS * (base + (COLUMNS - 1) / 2.0F);
                    memcpy(element(x, from, row, column), &value, sizeof value);
                    memcpy(element(wanted, to, row, column), &(float){value + sum}, sizeof value);
                }
            }
            const int64_t *shape = SIZES(ROWS, COLUMNS);
            kf_status status =
                RUN(program, {element(x, from, 0, 0), KF_F32, 2, shape, from->strides},
                    {element(y, to, 0, 0), KF_F32, 2, shape, to->strides});
            if (!strcmp(*state, "sim") && (from->misalignment || to->misalignment)) {
                assert_refused(status, KF_BAD_INPUT, "a multiple of 4 bytes");
                continue;
            }
            assert_ok(status);
            assert_memory_equal(y, wanted, sizeof y);
        }
    }
    kf_program_free(program);
}

TEST(an_output_may_not_overlap_an_input) {
    kf_program *program = compiled(scaling, state);
    float memory[12] = {1, 2, 3, 4, 5, 6};
    kf_tensor in = MATRIX(memory, 2, 3);
    assert_refused(RUN(program, in, DEFAULT, MATRIX(memory + 5, 2, 3)), KF_BAD_INPUT, "overlap");
    assert_ok(RUN(program, in, DEFAULT, MATRIX(memory + 6, 2, 3)));
    assert_true(memory[5] == 6 && memory[11] == 12);
    kf_program_free(program);
}

TEST(a_fault_leaves_the_program_usable) {
    kf_program *program = compiled("fn f(mut x: f32[m, n], i: i64[1]) { x[i] += 1 }", state);
    float x[] = {1, 2, 3};
    int64_t index = 2;
    kf_tensor indices = {&index, KF_I64, 1, SIZES(1)};
    assert_refused(RUN(program, MATRIX(x, 2, 1), indices), KF_FAULT, "out of range");
    assert_true(x[2] == 3);
    float fresh[] = {1, 2};
    index = -1;
    assert_ok(RUN(program, MATRIX(fresh, 2, 1), indices));
    assert_true(fresh[0] == 1 && fresh[1] == 3);
    kf_program_free(program);
}

// Sizes and layouts change from call to call, so threads also race to compile variants.
static void *run_many(void *program) {
    for (int round = 0; round < 200; round++) {
        float x[2 * 64], y[2 * 64], by = (float)round;
        int64_t shape[] = {2, 1 + round % 64}, turned[] = {1, 2};
        const int64_t *strides = round % 3 ? NULL : turned;
        for (int i = 0; i < 2 * 64; i++) x[i] = (float)i;
        if (RUN(program, {x, KF_F32, 2, shape, strides}, {&by, KF_F32},
                {y, KF_F32, 2, shape, strides}))
            return NULL;
        for (int i = 0; i < 2 * shape[1]; i++)
            if (y[i] != x[i] * by) return NULL;
    }
    return program;
}

TEST(threads_share_a_program) {
    kf_program *program = compiled(scaling, state);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many, program), 0);
    for (int i = 0; i < 4; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_ptr_equal(result, program);
    }
    kf_program_free(program);
}

TEST(names_stay_text) {
    static const char *const names[] = {"a\"b'\\", "*/ ?\?/\n#error %s%n", "int", "\xff</p>", ""};
    static const char *const targets[] = {"llvm", "ptx", "c", "cuda", "hip", "metal", "opencl"};
    for (int i = 0; i < 5; i++) {
        kf_graph *g = kf_graph_new(names[i]);
        kf_value shape = KF_LIST(g, kf_size(g, names[(i + 1) % 5]));
        kf_value x = kf_input(g, names[i], KF_F32, shape, KF_INPUT);
        kf_value by = kf_scalar(g, names[(i + 2) % 5], KF_F32, kf_float(g, 2));
        assert_ok(kf_output(g, names[(i + 3) % 5], KF_CALL(g, "mul", x, by)));
        kf_program *program;
        float in = 3, out = 0;
        assert_ok(kf_compile(g, *state, NULL, 0, &program));
        assert_ok(RUN(program, {&in, KF_F32, 1, SIZES(1)}, DEFAULT, {&out, KF_F32, 1, SIZES(1)}));
        assert_true(out == 6);
        char *text;
        assert_ok(kf_explain(program, &text));
        json_t *report = json_loads(text, 0, NULL);
        assert_string_equal(json_text(report, "name"), i == 3 ? "?</p>" : names[i]);
        json_decref(report);
        kf_free(text);
        for (int t = 0; t < COUNT_OF(targets); t++) {
            assert_ok(kf_emit(program, targets[t], &text));
            bool joins_lines = t > 1 && (strstr(text, "b'\\\n") || strstr(text, "?\?/"));
            if (strstr(text, "\n#error %s") || joins_lines)
                fail_msg("a name has left its comment:\n%s", text);
            kf_free(text);
        }
        kf_program_free(program);
        kf_graph_free(g);
    }
}

TEST(a_program_explains_and_prints_itself) {
    kf_program *program = compiled(scaling, &(void *){"cpu"});
    char *text;
    assert_ok(kf_explain(program, &text));
    assert_non_null(strstr(text, "\"kernels\""));
    kf_free(text);
    assert_ok(kf_emit(program, "c", &text));
    assert_non_null(strstr(text, "float"));
    kf_free(text);
    assert_int_not_equal(kf_emit(program, "cobol", &text), KF_OK);
    assert_non_null(strstr(kf_error(), "cobol"));
    kf_program_free(program);
}

#define ON_EACH_DEVICE(test)                                                                       \
    ON_DEVICE(test, "cpu"), ON_DEVICE(test, "reference"), ON_DEVICE(test, "sim")

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_keeps_its_first_message_and_leaves_the_graph_usable),
        cmocka_unit_test(the_signature_can_be_read),
        cmocka_unit_test(nulls_are_refused),
        cmocka_unit_test(a_program_explains_and_prints_itself),
        ON_EACH_DEVICE(wrong_arguments_are_refused_with_nothing_written),
        ON_EACH_DEVICE(scalars_take_their_defaults),
        ON_EACH_DEVICE(every_layout_gives_the_same_result_and_leaves_the_gaps_alone),
        ON_EACH_DEVICE(an_output_may_not_overlap_an_input),
        ON_EACH_DEVICE(a_fault_leaves_the_program_usable),
        ON_DEVICE(names_stay_text, "cpu"),
        ON_DEVICE(names_stay_text, "sim"),
        ON_EACH_DEVICE(threads_share_a_program),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
