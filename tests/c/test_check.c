// The checker must pass what rounding can do, and find each kind of fault with the suite that is
// meant for it. A second function, on the reference evaluator, plays the kernel.
#include "testing.h"

#include "check/device.h"
#include "check/inquiry.h"
#include "check/interval.h"

#include "base/random.h"

#define ROW "x: f32[rows, n]"
#define PAIR "x: f32[m, k], y: f32[k, n]"
#define HALVES "x: bf16[rows, n], y: bf16[rows, n]"

typedef struct {
    Arena arena;
    Graph *right, *played;
    Problem *problem;
    Generated generated;
    Candidate plain;
    void (*meddle)(const CandidateCall *call); // after each run
    Inquiry inquiry;
} Play;

static Play play;

static Graph *parsed(const char *signature, const char *body) {
    const char *text = formatted(&play.arena, "fn f(%s) { %s }", signature, body);
    Graph *graph;
    propagate(kf_parse(text, strlen(text), NULL, NULL, &graph));
    return graph;
}

static void clear(void) {
    json_decref(play.inquiry.report);
    inquiry_free(&play.inquiry);
    kf_program_free(play.generated.program);
    kf_graph_free(play.right);
    kf_graph_free(play.played);
    arena_free(&play.arena);
    play = (Play){0};
}

static void cast(const char *signature, const char *right, const char *played) {
    clear();
    play.right = parsed(signature, right);
    play.played = parsed(signature, played);
    play.problem = problem_new(&play.arena, play.right);
    propagate(kf_compile(play.played, "reference", NULL, 0, &play.generated.program));
    play.plain = generated_candidate(&play.generated);
}

static void run_played(void *context __attribute__((unused)), const CandidateCall *call) {
    play.plain.run(play.plain.context, call);
    if (play.meddle) play.meddle(call);
}

// With no suite, runs all the cases that are cheap.
static bool passes(const char *suite) {
    enum { CHEAP = 4500 };
    Cases all = derive_cases(&play.arena, play.problem);
    EACH (test, all)
        if (suite ? !strcmp(test->suite, suite)
                  : test->work < CHEAP && strcmp(test->suite, "edges") != 0)
            PUSH(&play.arena, play.inquiry.cases, *test);
    play.inquiry.candidate = (Candidate){run_played};
    play.inquiry.report = json_object();
    inquiry_run(&play.inquiry);
    return !play.inquiry.failed;
}

static const char *told(void) { return verdict_in_words(&play.arena, play.inquiry.report); }

static void assert_told(const char *words) {
    if (!strstr(told(), words)) fail_msg("'%s' lacks '%s'", told(), words);
}

GUARDED_TEST(honest_variations_pass) {
    static const char *const rows[][3] = {
        {ROW, "return elu(x)", "return where(x > 0, x, exp(x) - 1)"},
        {ROW, "return tanh(x)", "return 2 * sigmoid(2 * x) - 1"},
        {ROW, "return hardsigmoid(x)", "return clamp(x * (1 / 6) + 0.5, 0, 1)"},
        {ROW, "return x / mean(abs(x), 1, true)", "return x * (1 / sum(abs(x) / n, 1, true))"},
        {ROW, "return sqrt(x * x)", "return abs(x)"}, // where the square overflows
        {ROW, "return x / 3 * 3 > x", "return x > x"},
        {ROW, "return argmax(x * x - x * x, 1)", "return argmax(f64(x) * x - x * x, 1)"},
        {PAIR, "return (x * 0.3) @ y", "return sum(x[..., None] * (y * 0.3), 1)"},
        {HALVES, "return x * y + x", "return bf16(f32(x) * y + x)"},
        {"x: f32[n], i: i64[m]", "return x[i + 1]", "return x[1:][i]"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        cast(rows[i][0], rows[i][1], rows[i][2]);
        if (!passes(NULL)) fail_msg("%s: %s", rows[i][2], told());
    }
}

static void add_in_order(const CandidateCall *call) {
    const float *x = call->args[0].data;
    for (int64_t row = 0; row < call->sizes[0]; row++) {
        float total = 0;
        for (int64_t i = 0; i < call->sizes[1]; i++) total += *x++;
        ((float *)call->args[1].data)[row] = total;
    }
}

GUARDED_TEST(a_plain_running_sum_passes) {
    static const char *const suites[] = {"long-sums", "spikes", "beyond-f16"};
    for (int i = 0; i < COUNT_OF(suites); i++) {
        cast(ROW, "return sum(x, 1)", "return x[:, 0]");
        play.meddle = add_in_order;
        if (!passes(suites[i])) fail_msg("%s", told());
    }
}

GUARDED_TEST(each_suite_finds_its_fault) {
    static const char *const rows[][4] = {
        {"signed", ROW, "return sum(abs(x), 1)", "return sum(x, 1)"},
        {"misaligned", ROW, "return sum(x, 1)", "return sum(x[:, :n // 4 * 4], 1)"},
        {"size-1", ROW, "return mean(x, 1)", "return sum(x, 1) / max(n, 2)"},
        {"size-0", ROW, "return sum(x, 1)", "return sum(x, 1) + (1 - min(n, 1))"},
        {"thresholds", ROW, "return hardsigmoid(x)", "return where(x > 2.999, 1, hardsigmoid(x))"},
        {"thresholds", ROW, "return softplus(x)", "return where(x < -20, 0, softplus(x))"},
        {"thresholds", ROW, "return x * 4 - 1 > 6", "return x * 4 - 1 > 6.0001"},
        {"thresholds", ROW, "return x > 0.7", "return x >= 0.7"},
        {"sweep", ROW, "return gelu(x)", "return gelu(x, 'tanh')"},
        {"large", ROW, "return softplus(x)", "return log1p(exp(x))"},
        {"small", ROW, "return x / norm(x, 2, 1, true)", "return normalize(x)"},
        {"positive", ROW, "return var(x, 1, 0)", "return mean(x * x, 1) - mean(x, 1) ** 2"},
        {"negative", ROW, "return amax(x, 1)", "return clamp(amax(x, 1), -1e30)"},
        {"extremes", ROW, "return x * 0.5", "return where(abs(x) < 1e-38, 0, x * 0.5)"},
        {"spikes", ROW, "return softmax(x, 1)",
         "e = exp(x - x[:, 0, none]); return e / sum(e, 1, true)"},
        {"dips", ROW, "return amin(x, 1)", "return amin(where(arange(n) == 1024, 9, x), 1)"},
        {"spikes", ROW, "return amax(x, 1)", "return amax(where(arange(n) == 200, -inf, x), 1)"},
        {"tails", "x: f32[n]", "return hardtanh(x)",
         "return where((arange(n) >= n // 4 * 4) & (abs(x - 0.98) < 0.02), 1, hardtanh(x))"},
        {"position", ROW, "return x + 0", "return flip(x, [0])"},
        {"beyond-f16", ROW, "return x * 2", "return f32(f16(x)) * 2"},
        {"beyond-f16", HALVES, "return x * y",
         "return bf16(view(view(f32(x) * y, i32) & -65536, f32))"},
        {"ties", ROW, "return argmax(x, 1)", "return n - 1 - argmax(flip(x, [1]), 1)"},
        {"short-sums", "x: f32[m, 8192], y: f32[8192]", "return x @ y", "return f32(f16(x)) @ y"},
        {"long-sums", ROW, "return sum(x, 1)", "return sum(x[:, :65536], 1)"},
        {"long-sums", "x: f32[m, 8192]", "return sum(x, 1)", "return f32(f16(sum(x, 1)))"},
        {"aspect", PAIR, "return x @ y", "return where(arange(n) < m, x @ y, 0)"},
        {"edges", ROW, "return x + 0", "return x * (n != 257)"},
        {"sweep", "x: i64[n]", "return x + 1", "return i64(i32(x)) + 1"},
        {"aligned", "mut x: f32[n, 4], at: i64", "x[at] = 1", "x[at * 0] = 1"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        cast(rows[i][1], rows[i][2], rows[i][3]);
        if (passes(rows[i][0])) fail_msg("%s passed %s", rows[i][3], rows[i][0]);
    }
}

GUARDED_TEST(special_values_only_warn_unless_asked_for) {
    static const char *const rows[][4] = {
        {"nonfinite", "return relu(x)", "return where(x > 0, x, 0)", "NaN or infinity"},
        {"signed", "return relu(log(x))", "return nan_to_num(relu(log(x)))", "NaN or infinity"},
        {"ties", "return -x", "return 0 - x", "other sign of zero"},
    };
    for (int i = 0; i < 2 * COUNT_OF(rows); i++) {
        cast(ROW, rows[i / 2][1], rows[i / 2][2]);
        play.inquiry.rule.strict = i % 2;
        assert_int_equal(passes(rows[i / 2][0]), i % 2 == 0);
        assert_told(rows[i / 2][3]);
    }
}

static void write_before(const CandidateCall *call) {
    ((char *)call->args[1].data)[-FENCE_BYTES] = 0;
}
static void write_after(const CandidateCall *call) {
    tensor_set(&call->args[1], tensor_count(&call->args[1]), 0);
}
static void write_input(const CandidateCall *call) { tensor_set(call->args, 0, 0); }

static void forget_last_column(const CandidateCall *call) {
    for (int64_t row = 1; call->sizes[1] % 32 == 3 && row <= call->sizes[0]; row++)
        tensor_set(&call->args[1], row * call->sizes[1] - 1, UINT32_MAX);
}

static void remember_by_address(const CandidateCall *call) {
    static Bits first;
    if (call->again) tensor_set(&call->args[1], 0, first);
    first = tensor_element(&call->args[1], 0);
}

GUARDED_TEST(memory_is_watched_and_failures_shrink) {
    static const struct {
        void (*meddle)(const CandidateCall *call);
        const char *suite, *words, *smallest;
    } rows[] = {
        {write_before, "aligned", "memory just outside y was written", "rows = 1, n = 1:"},
        {write_after, "aligned", "memory just outside y was written", "rows = 1, n = 1:"},
        {write_input, "aligned", "the input x was changed", "rows = 1, n = 1:"},
        {forget_last_column, "misaligned", "never written: the last column", "rows = 1, n = 3:"},
        {remember_by_address, "second-call", "the first row and the first column",
         "rows = 1, n = 2:"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        cast(ROW, "y = -x; return y", "y = -x; return y");
        play.meddle = rows[i].meddle;
        assert_false(passes(rows[i].suite));
        assert_told(rows[i].words);
        assert_told(rows[i].smallest);
    }
}

GUARDED_TEST(cases_keep_to_what_is_stated) {
    cast("a: f16[n, n], b: u8[m, k / 32], c: f32[k], i: i32[m]", "return a + 1, b[i], c.sum()",
         "return a");
    problem_state_symmetry(&play.arena, play.problem, "a");
    problem_state_range(&play.arena, play.problem, "a", 0.1, 0.3);
    problem_state_range(&play.arena, play.problem, "n", 3, 9);
    problem_state_multiple(&play.arena, play.problem, "m", 6);
    problem_state_range(&play.arena, play.problem, "m", 1, 20);
    problem_state_range(&play.arena, play.problem, "k", 1, 200);
    Cases cases = derive_cases(&play.arena, play.problem);
    assert_in_range(cases.count, 50, 200);
    EACH (test, cases) {
        assert_true(case_prepare(&play.arena, test));
        int64_t n = test->args[0].shape[0], m = test->args[1].shape[0], k = test->args[2].shape[0];
        assert_true(n >= 3 && n <= 9 && m % 6 == 0 && m <= 20 && k % 32 == 0 && k <= 200);
        for (int64_t at = 0; at < n * n; at++) {
            Bits bits = tensor_element(test->args, at);
            assert_true(bits_to_double(KF_F16, bits) >= 0.1 && bits_to_double(KF_F16, bits) <= 0.3);
            assert_int_equal(bits, tensor_element(test->args, at % n * n + at / n));
        }
    }
}

static bool has_sizes(Cases cases, const int64_t *sizes, int count) {
    EACH (test, cases)
        if (!memcmp(test->sizes, sizes, (size_t)count * sizeof *sizes)) return true;
    return false;
}

GUARDED_TEST(the_documented_shapes_occur) {
    static const int64_t products[][3] = {{67, 131, 53}, {515, 1027, 259}, {5, 30, 3}, {5, 31, 3},
                                          {5, 33, 3},    {5, 63, 3},       {1, 1, 1}};
    cast(PAIR, "return x @ y", "return x");
    Cases cases = derive_cases(&play.arena, play.problem);
    for (int i = 0; i < COUNT_OF(products); i++) assert_true(has_sizes(cases, products[i], 3));
    cast(ROW, "return softmax(x, 1)", "return x");
    assert_true(has_sizes(derive_cases(&play.arena, play.problem), (int64_t[]){127, 4097}, 2));
}

GUARDED_TEST(rules_are_the_benchmarks_own) {
    static const struct {
        const char *benchmark, *played;
        double atol;
        bool passes;
    } rows[] = {
        {"kernelbench", "return x / 1000 + 9e-5", NAN, true},
        {"kernelbench", "return x / 1000 + 2e-4 * (arange(n) == 5)", NAN, false},
        {"sol", "return x / 1000 + (arange(n) == 5)", NAN, true}, // one in 128
        {"sol", "return x / 1000 + (arange(n) < 2)", NAN, false},
        {"sol", "return x / 1000 / (arange(n) != 5)", NAN, false},
        {"sol", "return x * 0", NAN, false},
        {"sol", "return x / 1000 + 0.1", 0.11, true},
        {NULL, "return x * 0", 1e-3, true},
        {NULL, "return x * 0.001", 0, false},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        cast("x: f32[9, n]", "return x / 1000", rows[i].played);
        problem_state_range(&play.arena, play.problem, "n", 128, 128);
        play.inquiry.rule =
            stated_rule(&play.arena, play.right, rows[i].benchmark, rows[i].atol, NAN);
        if (passes("uniform") != rows[i].passes) fail_msg("row %d: %s", i, told());
    }
}

// Whatever lies within the operands' intervals gives a result within the op's.
TEST(intervals_hold_every_result) {
    Random random = {1};
    for (int round = 0; round < 200000; round++) {
        Op op = (Op)random_between(&random, 0, OP_COUNT - 1);
        kf_dtype dtype = (kf_dtype[]){KF_F32, KF_F32, KF_I8, KF_U8, KF_I64}[round % 5];
        if (op == OP_SELECT || op == OP_BITCAST ||
            !op_accepts(op, op_result(op, dtype), (kf_dtype[]){dtype, dtype, dtype}))
            continue;
        kf_dtype result = op == OP_CAST ? (kf_dtype)random_between(&random, 0, DTYPE_COUNT - 1)
                                        : op_result(op, dtype);
        Bound bounds[3];
        Bits inside[3];
        for (int i = 0; i < 3; i++) {
            double centre =
                (2 * random_unit(&random) - 1) * exp2((double)random_between(&random, -4, 7));
            double width = exp2((double)random_between(&random, -20, 4));
            for (int point = 0; point < 3; point++) {
                inside[i] = bits_from_double(
                    dtype, centre + width * (point == 2 ? random_unit(&random) : point));
                Bound exact = bound_exact(dtype, inside[i]);
                if (!point) bounds[i] = exact;
                if (point < 2 || !is_float(dtype)) bound_join(dtype, &bounds[i], &exact);
            }
        }
        Bound bound = bound_op(op, result, dtype, (const Bound *[]){bounds, bounds + 1, bounds + 2},
                               LEEWAY_ANY);
        if (!bound_holds(result, &bound, op_evaluate(op, result, dtype, inside)))
            fail_msg("round %d: %s of %s, %g and %g", round, op_info[op].name, dtype_name(dtype),
                     bits_to_double(dtype, inside[0]), bits_to_double(dtype, inside[1]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(honest_variations_pass),
        cmocka_unit_test(a_plain_running_sum_passes),
        cmocka_unit_test(each_suite_finds_its_fault),
        cmocka_unit_test(special_values_only_warn_unless_asked_for),
        cmocka_unit_test(memory_is_watched_and_failures_shrink),
        cmocka_unit_test(cases_keep_to_what_is_stated),
        cmocka_unit_test(the_documented_shapes_occur),
        cmocka_unit_test(rules_are_the_benchmarks_own),
        cmocka_unit_test(intervals_hold_every_result),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    clear();
    return failed;
}
