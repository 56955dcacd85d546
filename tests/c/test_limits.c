// Sizes and graphs at and past the limits of docs/limits.md. Nothing runs, so nothing is allocated;
// the sanitized build finds any arithmetic that overflows on the way to a kernel or a report.
#include "testing.h"

#include "check/inputs.h"
#include "runtime/program.h"

#include <inttypes.h>

static Arena arena;

static kf_status plan_at(const char *text, const char *device, int64_t m, int64_t n) {
    kf_graph *graph;
    kf_program *program = NULL;
    assert_ok(kf_parse(text, strlen(text), NULL, NULL, &graph));
    int64_t sizes[] = {m, n}, shapes[4][KF_MAX_RANK];
    kf_tensor args[4];
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        for (int d = 0; d < arg->shape.rank; d++)
            shapes[a][d] = size_value(arg->shape.at[d], sizes);
        args[a] = (kf_tensor){NULL, arg->dtype, arg->shape.rank, shapes[a]};
    }
    char *report = NULL, *source = NULL;
    kf_status status = kf_compile(graph, device, args, kf_arg_count(graph), &program);
    if (!status) status = kf_explain(program, &report);
    if (!status && strstr(report, "\": -")) fail_msg("%s: a count is negative: %s", text, report);
    if (!status) status = kf_emit(program, "c", &source);
    kf_free(report), kf_free(source);
    kf_program_free(program);
    kf_graph_free(graph);
    return status;
}

#define OF_MATRIX(dtype, result) "fn f(x: " dtype "[m, n]) { return " result " }"

TEST(huge_sizes_compile_or_are_refused) {
    static const char *const texts[] = {
        OF_MATRIX("u8", "x + 1"),
        OF_MATRIX("f64", "erf(tanh(x.T)).contiguous()"),
        OF_MATRIX("f32", "softmax(x, -1)"),
        OF_MATRIX("f16", "x / x.sum(0)"),
        OF_MATRIX("f32", "x @ x.T"),
        OF_MATRIX("bf16", "x.T @ x"),
        OF_MATRIX("f32", "softmax(x @ x.T, -1) @ x"),
        OF_MATRIX("f32", "cumsum(x, 1)"),
        OF_MATRIX("i8", "sort(x, 1).values"),
        OF_MATRIX("u8", "cat([x, x, x], 1)"),
        "fn f(x: f32[m, 8, n], w: f32[8, 8, 1]) { return conv1d(x, w) }",
        "fn f(mut x: f32[m, n], i: i64[m]) { x[i] = 1 }",
    };
    static const int powers[][2] = {{4, 33}, {33, 4}, {18, 18}, {28, 28}, {1, 54},
                                    {54, 1}, {0, 60}, {31, 31}, {62, 62}, {-1, 62}};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        int compiled = 0;
        for (int p = 0; p < COUNT_OF(powers); p++) {
            int64_t m = powers[p][0] < 0 ? 0 : 1LL << powers[p][0], n = 1LL << powers[p][1];
            kf_status status = plan_at(texts[i], "sim", m, n);
            if (status == KF_INTERNAL || (p >= 6 && status == KF_OK))
                fail_msg("%s at %" PRId64 " x %" PRId64 ": %s", texts[i], m, n,
                         status ? kf_error() : "it is not refused");
            compiled += status == KF_OK;
        }
        if (!compiled) fail_msg("%s: every size is refused", texts[i]);
    }
}

TEST(the_limit_on_elements_is_exact) {
    assert_ok(plan_at(OF_MATRIX("u8", "x + 1"), "cpu", 1LL << 28, 1LL << 28));
    assert_refused(plan_at(OF_MATRIX("u8", "x + 1"), "cpu", 1LL << 28, (1LL << 28) + 1),
                   KF_UNSUPPORTED, "at most 2^56");
    assert_refused(plan_at(OF_MATRIX("u8", "x + 1"), "cpu", 1, (1LL << 56) + 1), KF_UNSUPPORTED,
                   "at most 2^56");
    assert_refused(plan_at(OF_MATRIX("f32", "x @ x.T"), "cpu", 1 << 20, 1 << 20), KF_UNSUPPORTED,
                   "at most 2^56");
}

TEST(a_rank_past_the_limit_is_refused) {
    kf_graph *g = kf_graph_new("f");
    kf_value ones[KF_MAX_RANK + 1];
    for (int d = 0; d <= KF_MAX_RANK; d++) ones[d] = kf_int(g, 1);
    kf_value x = kf_input(g, "x", KF_F32, kf_list(g, KF_MAX_RANK, ones), KF_INPUT);
    assert_int_not_equal(x, KF_NO_VALUE);
    assert_refused(kf_output(g, "y", KF_CALL(g, "unsqueeze", x, kf_int(g, 0))), KF_UNSUPPORTED,
                   "16");
    kf_value z = kf_input(g, "z", KF_F32, kf_list(g, KF_MAX_RANK + 1, ones), KF_INPUT);
    assert_refused(kf_output(g, "y", z), KF_UNSUPPORTED, "16");
    kf_graph_free(g);
}

GUARDED_TEST(too_many_names_are_refused) {
    kf_graph *g = kf_graph_new("f");
    kf_value none = kf_list(g, 0, NULL);
    int count = 0;
    while (kf_input(g, formatted(&arena, "x%d", count), KF_F32, none, KF_INPUT)) count++;
    assert_int_equal(count, 16384);
    assert_refused(kf_error_status(), KF_UNSUPPORTED, "at most 16384 parameters");
    for (count = 0; kf_size(g, formatted(&arena, "n%d", count));) count++;
    assert_int_equal(count, 1024);
    assert_refused(kf_error_status(), KF_UNSUPPORTED, "at most 1024 named sizes");
    kf_graph_free(g);
    arena_free(&arena);
}

#ifndef __SANITIZE_ADDRESS__ // A block for each node would take long.
static void add_constants(void *graph) {
    for (Bits bits = 0;; bits++) node_const(graph, KF_I64, bits);
}

TEST(too_many_nodes_are_refused) {
    kf_graph *graph = kf_graph_new("f");
    assert_refused(attempt(add_constants, graph), KF_UNSUPPORTED, "at most 1048576 nodes");
    kf_graph_free(graph);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(huge_sizes_compile_or_are_refused),
        cmocka_unit_test(the_limit_on_elements_is_exact),
        cmocka_unit_test(a_rank_past_the_limit_is_refused),
        cmocka_unit_test(too_many_names_are_refused),
#ifndef __SANITIZE_ADDRESS__
        cmocka_unit_test(too_many_nodes_are_refused),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
