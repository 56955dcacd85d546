// The verifier must pass what rounding can do, and nothing else. Here a second function, run on
// the reference evaluator, plays the device.
#include "testing.h"

#include "check/compare.h"
#include "check/inputs.h"

#include <string.h>

static Arena arena;

static Graph *parsed(const char *body) {
    const char *text =
        formatted(&arena, "fn f(x: f32[4, 2048], y: f32[4, 2048], mut m: f32[4]) { %s }", body);
    Graph *graph;
    propagate(kf_parse(text, strlen(text), NULL, NULL, &graph));
    return graph;
}

// How the worst result of `device` compares with that of `definition`.
static Comparison compared(const char *definition, const char *device) {
    Graph *graph = parsed(device), *right = parsed(definition);
    int count = graph->args.count;
    kf_tensor *before = NEW_ARRAY(&arena, kf_tensor, count);
    kf_tensor *after = NEW_ARRAY(&arena, kf_tensor, count);
    for (int a = 0; a < count; a++) {
        before[a] = tensor_for(&arena, &graph->args.items[a], NULL);
        tensor_allocate(&arena, &before[a]);
        if (a < graph->param_count) fill_random(&arena, graph, NULL, 1, a, &before[a]);
        after[a] = tensor_copy(&arena, &before[a]);
    }
    kf_program *program;
    propagate(kf_compile(graph, "reference", NULL, 0, &program));
    propagate(kf_run(program, after, (size_t)count, NULL));
    const Comparison *comparisons = verify(&arena, right, before, after);
    Comparison worst = {0};
    for (int a = 0; a < count; a++)
        if (comparisons[a].inexact && comparisons[a].wrong >= worst.wrong) worst = comparisons[a];
    kf_program_free(program);
    kf_graph_free(graph);
    kf_graph_free(right);
    return worst;
}

#define FUSED "f32(f64(x) * x - x * x)"
#define IN_PARTS(x) "(" x ").reshape(4, 32, 64).sum(2).sum(1)"

GUARDED_TEST(rounding_passes) {
    static const char *const pairs[][2] = {
        {"return x * x - x * x", "return " FUSED},
        {"return (x + 100).sum(1) - 204800", "return " IN_PARTS("x + 100") " - 204800 + 0.02"},
        {"return (x - x.mean(1, true)).sum(1)", "return " IN_PARTS("x - x.mean(1, true)")},
        {"m[...] = (x - x.mean(1, true)).sum(1)", "m[...] = " IN_PARTS("x - x.mean(1, true)")},
        {"return (x + 100) @ (y - y.mean(1, true)).T",
         "return ((x + 100) @ (y - y.mean(1, true)).T) + 0.05"},
        {"return f32(f16(exp(x))) @ y.T", "return f32(f16(exp(x) * 1.0000004)) @ y.T"},
        {"return 1 / (x / 3 - y)", "return 1 / (x * (1 / 3) - y)"},
        {"return exp(x * 20 / 3)", "return exp(x * (20 / 3))"},
        {"return f32(f16(exp(x)))", "return f32(f16(exp(x) * 1.0000004))"},
        {"return bf16(exp(x))", "return bf16(exp(x) * 1.000004)"},
        {"return x / 3 * 3 > x", "return x * (1 / 3) * 3 > x"},
        {"return argmax(x * x - x * x, 1)", "return argmax(" FUSED ", 1)"},
        {"return prod(1 + x / 100, 1)", "return prod(1 + x / 100, 1) * 1.00002"},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        Comparison comparison = compared(pairs[i][0], pairs[i][1]);
        if (comparison.wrong || !comparison.inexact)
            fail_msg("%s: %d wrong, %d inexact", pairs[i][1], (int)comparison.wrong,
                     (int)comparison.inexact);
    }
}

GUARDED_TEST(faults_fail) {
    static const char *const pairs[][2] = {
        {"return x.sum(1)", "return x[:, 1:].sum(1)"},
        {"return x @ y.T", "return x[:, 1:] @ y[:, 1:].T"},
        {"return x @ y.T", "return f32(f16(x)) @ y.T"},
        {"return x.sum()", "return f32(bf16(x)).sum()"},
        {"return x / x.std(1, keepdim=true)", "return x / x.std(1, correction=0, keepdim=true)"},
        {"return gelu(x)", "return gelu(x, 'tanh')"},
        {"return exp(x * 10)", "return maximum(exp(x * 10), 1e-3)"},
        {"return softmax(x, 1)", "return softmax(x, 1) + 1e-7"},
        {"return bf16(x * y)", "return bf16(view(view(x * y, i32) & -65536, f32))"},
        {"return bf16(x * y)", "return bf16(x) * bf16(y)"},
        {"return f64(x) / 3", "return f64(x / 3)"},
        {"return sqrt(x)", "return sqrt(abs(x))"},
        {"return x", "return where(x > 3, nan, x)"},
        {"return x / 0", "return x * 1e30"},
        {"return x / 0", "return abs(x) / 0"},
        {"return argmax(exp(x), 1)", "return argmax(exp(x), 1) + 1"},
        {"return i64(x) + (1 << 60)", "return i64(x) + (1 << 60) + 1"},
        {"m += 1; return x", "return x"},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (!compared(pairs[i][0], pairs[i][1]).wrong) fail_msg("%s passed", pairs[i][1]);
}

GUARDED_TEST(the_worst_element_is_named) {
    Comparison comparison =
        compared("return x * 0 + 1", "i = arange(8192).view(4, -1); "
                                     "return 1 + (i == 7) * 0.5 + (i == 5000) * 2.0");
    assert_int_equal(comparison.wrong, 2);
    assert_int_equal(comparison.worst, 5000);
    assert_int_equal(comparison.got, bits_from_double(KF_F32, 3));
    assert_int_equal(comparison.wanted, bits_from_double(KF_F32, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_passes),
        cmocka_unit_test(faults_fail),
        cmocka_unit_test(the_worst_element_is_named),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
