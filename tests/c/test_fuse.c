// What fuses into how many kernels, and which schedule each gets.
#include "testing.h"

#include "runtime/variant.h"

#include <omp.h>
#include <string.h>

typedef struct {
    const char *patterns; // of the kernels, in order
    const char *body;
} Case;

#define SIGNATURE                                                                                  \
    "fn f(x: f32[n, m], y: f32[n, m], w: f32[m], image: bf16[n, 12, 5, 8], g: bf16[12],"           \
    "     ids: i64[n], mut state: f32[n, m], long: f32[2, 100000], pos: i64) {\n"

static const Case cases[] = {
    {"map", "a = tanh(x) * w + y\nb = f16(a > 0)\nreturn a, b"},
    {"map", "a = x.T + 1\nb = x * 2\nreturn a, b"},
    {"map", "a = cat([x, y * 2], 1).flip(0)[:, 1:].exp()\nreturn a"},
    {"map", "a = embedding(ids, x) + y\nreturn a"},
    {"row", "a = softmax(layer_norm(x + y, [m], w), -1)\nreturn a"},
    {"row", "a = (x * y).sum(1) / (norm(x, dim=1) * norm(y, dim=1))\nreturn a"},
    {"row", "h = x + y\nv, mu = var_mean(h, 1)\na = argmax(h - mu[:, None], 1)\nreturn h, v, a"},
    {"row", "a = softmax(softmax(softmax(gelu(x).sin(), 1).erf() * y, 1), 1)\nreturn a"},
    {"row", "a = silu(group_norm(image, 4, g, g))\nreturn a"},
    {"row",
     "h = f32(image).reshape(n, 3, -1)\na = (h - h.mean(2, true)).reshape(n, 12, 40)\nreturn a"},
    {"row", "a = rms_norm(f32(image).reshape(-1, 40), [40]).reshape(n, 12, 5, 8).permute(1, 0, 2, "
            "3)\nreturn a"},
    {"row", "h = rms_norm(x, [m])\na = h + roll(h, 3, 1)\nreturn a"},
    {"row", "state += x\na = rms_norm(state, [m], w)\nreturn a"},
    {"row", "a = x / x.sum()\nreturn a"},
    {"row", "a = softmax(long, 1)\nreturn a"},
    {"column", "a = f32(image).reshape(n, 3, 4, 5, 8).sum(1).permute(0, 2, 3, 1)\nreturn a"},
    {"column", "a = softmax(x, 0)\nreturn a"},
    {"column", "a, b = min(x, 0)\nreturn a, b"},
    {"map", "state[:, pos] = x[:, 0]"},
    {"row column", "a = x.sum(1)\nb = x.sum(0)\nreturn a, b"},
    {"row map", "s = x.sum(1)\na = s[1:] - s[:-1]\nreturn a"},
    {"map map", "state[1:] = state[:-1]"},
    {"attention",
     "h = image[:, :, :4]\na = relu(softmax(h @ transpose(h, 2, 3), 3) @ h)\nreturn a"},
    {"attention map", "a, b = native_attention(image, image, image, is_causal=true)\nreturn a, b"},
    {"", "a = x[:0] * 2\nreturn a"},
};

static Program *compiled(const char *text) {
    kf_graph *graph;
    kf_program *program;
    assert_ok(kf_parse(text, strlen(text), "case.kf", NULL, &graph));
    assert_ok(kf_compile(graph, "cpu", NULL, 0, &program));
    kf_graph_free(graph);
    return program;
}

GUARDED_TEST(kernels_are_as_few_as_dependences_allow) {
    Arena arena = {0};
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        Program *program = compiled(formatted(&arena, SIGNATURE "%s\n}", c->body));
        const Plan *plan = program->newest->plan;
        Text patterns = {&arena};
        EACH (stage, plan->stages) {
            text_printf(&patterns, "%s%s", patterns.length ? " " : "", stage->launch.pattern);
            assert_true((stage->region->reason != NULL) == (stage != plan->stages.items));
        }
        if (strcmp(text_string(&patterns), c->patterns) != 0)
            fail_msg("%s\nbecame '%s', not '%s'", c->body, text_string(&patterns), c->patterns);
        kf_program_free(program);
    }
    arena_free(&arena);
}

GUARDED_TEST(a_few_long_rows_are_shared_among_threads) {
    int threads = omp_get_max_threads();
    omp_set_num_threads(4);
    Program *program = compiled("fn f(x: f32[2, 100000]) {\ny = softmax(x, 1)\nreturn y\n}");
    omp_set_num_threads(threads);
    const Launch *launch = &program->newest->plan->stages.items[0].launch;
    assert_int_equal(launch->phases, 3);
    assert_true(launch->tasks->lo >= 4);
    kf_program_free(program);
}

// Each step needs the one before it alone, so two lots serve the whole chain.
GUARDED_TEST(intermediates_share_the_workspace) {
    Arena arena = {0};
    Text text = {&arena};
    text_printf(&text, "fn f(x: f32[256, 256]) {\n");
    for (int i = 0; i < 40; i++) text_printf(&text, "x = softmax(x, %d)\n", i % 2);
    text_printf(&text, "return x\n}");
    Program *program = compiled(text_string(&text));
    const Plan *plan = program->newest->plan;
    assert_int_equal(plan->stages.count, 40);
    int64_t bytes = plan_place_lots(plan, plan->assumptions.sizes, 1,
                                    NEW_ARRAY(&arena, int64_t, plan->lots.count + 1));
    assert_in_range(bytes, 256 * 256 * 4, 3 * 256 * 256 * 4);
    kf_program_free(program);
    arena_free(&arena);
}

static void run_sum(Program *program, int64_t rows, int64_t columns, float *sums) {
    static float x[1 << 16];
    for (int i = 0; i < COUNT_OF(x); i++) x[i] = 1.0F / (float)(1 + i % 977);
    kf_tensor args[] = {{x, KF_F32, 2, (int64_t[]){rows, columns}}, {sums, KF_F32, 1, &columns}};
    assert_ok(kf_run(program, args, 2, NULL));
}

GUARDED_TEST(results_do_not_depend_on_earlier_calls) {
    static float first[4096], later[4096];
    const char *text = "fn f(x: f32[n, m]) {\ny = x.sum(0)\nreturn y\n}";
    const int64_t shapes[][2] = {{300, 200}, {500, 40}, {15, 4096}, {20000, 3}, {300, 100}};
    Program *used = compiled(text);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Program *fresh = compiled(text);
        run_sum(fresh, shapes[i][0], shapes[i][1], first);
        run_sum(used, shapes[i][0], shapes[i][1], later);
        assert_memory_equal(first, later, sizeof first);
        kf_program_free(fresh);
    }
    kf_program_free(used);
}

// Each of these steps nests the index, or the size, within itself.
GUARDED_TEST(long_chains_of_views_compile) {
    const char *steps[] = {
        "x = x.reshape(n, 6, 35).transpose(1, 2).reshape(n, 14, 15).transpose(1, 2)", "x = x[1:]"};
    for (int s = 0; s < COUNT_OF(steps); s++) {
        Arena arena = {0};
        Text text = {&arena};
        text_printf(&text, "fn f(x: f32[n, 210]) {\n");
        for (int i = 0; i < 100; i++) text_printf(&text, "%s\n", steps[s]);
        text_printf(&text, "return x\n}");
        Program *program = compiled(text_string(&text));
        assert_in_range(program->newest->plan->stages.count, 1, s ? 1 : 50);
        kf_program_free(program);
        arena_free(&arena);
    }
}

static void run_once(const char *text, size_t count, const kf_tensor *args) {
    Program *program = compiled(text);
    assert_ok(kf_run(program, args, count, NULL));
    kf_program_free(program);
}

// `c` takes the axes of `p`, in which its positions have no visible bound.
GUARDED_TEST(pieces_that_are_sliced_away_are_not_read) {
    const char *bodies[] = {"c = cat([x, u.reshape(2, 3).sum(1)])[:6] * 2",
                            "c = cat([x, u])[:6] * 2\nu.copy_(x)"};
    for (int b = 0; b < COUNT_OF(bodies); b++) {
        Arena arena = {0};
        float x[] = {1, 2, 3, 4, 5, 6}, u[6] = {0}, p[6], c[6];
        int64_t flat[] = {6}, turned[] = {3, 2};
        run_once(
            formatted(
                &arena,
                "fn f(x: f32[6], mut u: f32[6]) {\np = x.reshape(2, 3).T + 1\n%s\nreturn p, c\n}",
                bodies[b]),
            4,
            (kf_tensor[]){{x, KF_F32, 1, flat},
                          {u, KF_F32, 1, flat},
                          {p, KF_F32, 2, turned},
                          {c, KF_F32, 1, flat}});
        assert_memory_equal(p, ((float[]){2, 5, 3, 6, 4, 7}), sizeof p);
        assert_memory_equal(c, ((float[]){2, 4, 6, 8, 10, 12}), sizeof c);
        arena_free(&arena);
    }
}

GUARDED_TEST(a_tensor_may_give_the_positions_of_its_own_update) {
    int64_t p[100], v[100], shape[] = {100};
    for (int i = 0; i < 100; i++) p[i] = 99 - i, v[i] = 1000 + i;
    run_once("fn f(mut p: i64[n], v: i64[n]) {\nindex_copy_(p, 0, p, v)\n}", 2,
             (kf_tensor[]){{p, KF_I64, 1, shape}, {v, KF_I64, 1, shape}});
    for (int i = 0; i < 100; i++) assert_int_equal(p[i], 1099 - i);
}

GUARDED_TEST(a_transposed_tensor_is_updated_from_its_own_reshape) {
    float s[] = {1, 2, 3, 4, 5, 6};
    run_once("fn f(mut s: f32[n, m]) {\ns[:, 1:] = s.reshape(-1).reshape(n, m)[:, 1:] * 2\n}", 1,
             &(kf_tensor){s, KF_F32, 2, (int64_t[]){2, 3}, (int64_t[]){1, 2}});
    assert_memory_equal(s, ((float[]){1, 2, 6, 8, 10, 12}), sizeof s);
}

// NumPy gives s[::2, None] these strides.
GUARDED_TEST(updates_keep_their_order_under_a_stride_of_zero) {
    float s[] = {9, 9, 9}, x[] = {1, 2};
    int64_t shape[] = {2, 1};
    run_once("fn f(mut s: f32[n, m], x: f32[n, m]) {\ns[...] = x.sum(1, true)\ns += x\n}", 2,
             (kf_tensor[]){{s, KF_F32, 2, shape, (int64_t[]){2, 0}}, {x, KF_F32, 2, shape}});
    assert_memory_equal(s, ((float[]){2, 9, 4}), sizeof s);
}

GUARDED_TEST(the_sum_of_one_negative_zero_is_positive) {
    float x[] = {-0.0F, -3}, y[2];
    int64_t shape[] = {2, 1};
    run_once("fn f(x: f32[n, 1]) {\ny = x.sum(1)\nreturn y\n}", 2,
             (kf_tensor[]){{x, KF_F32, 2, shape}, {y, KF_F32, 1, shape}});
    assert_memory_equal(y, ((float[]){0, -3}), sizeof y);
}

GUARDED_TEST(integer_scalars_divide_as_in_python) {
    int64_t rows[][4] = {{7, 2, 3, 1},    {-7, 2, -4, 1}, {7, -2, -4, -1},
                         {-9, -4, 2, -1}, {5, -1, -5, 0}, {7, 0}};
    Program *program =
        compiled("fn f(a: i64, b: i64) {\nreturn full([], a // b), full([], a % b)\n}");
    for (int r = 0; r < COUNT_OF(rows); r++) {
        int64_t got[2] = {0};
        kf_tensor args[] = {
            {&rows[r][0], KF_I64}, {&rows[r][1], KF_I64}, {&got[0], KF_I64}, {&got[1], KF_I64}};
        assert_int_equal(kf_run(program, args, 4, NULL), rows[r][1] ? KF_OK : KF_BAD_INPUT);
        assert_memory_equal(got, &rows[r][2], sizeof got);
    }
    kf_program_free(program);
}

static size_t code_for_assignments(int count) {
    Arena arena = {0};
    Text text = {&arena};
    text_printf(&text, "fn f(x: f32[n, m], y: f32[m]) {\n");
    for (int i = 0; i < count; i++)
        text_printf(&text, "x = select_scatter(x, y + %d, 0, %d)\n", i, i);
    text_printf(&text, "return x\n}");
    Program *program = compiled(text_string(&text));
    char *code;
    assert_ok(kf_emit(program, "c", &code));
    size_t length = strlen(code);
    kf_free(code);
    kf_program_free(program);
    arena_free(&arena);
    return length;
}

GUARDED_TEST(a_chain_of_partial_assignments_gives_code_in_proportion) {
    assert_true(code_for_assignments(16) < 4 * code_for_assignments(8));
}

GUARDED_TEST(a_huge_unsigned_position_does_not_count_from_the_end) {
    float x[] = {1, 2}, y;
    uint64_t position = UINT64_MAX;
    Program *program = compiled("fn f(x: f32[2], i: u64[]) {\ny = x[i]\nreturn y\n}");
    kf_tensor args[] = {{x, KF_F32, 1, (int64_t[]){2}}, {&position, KF_U64}, {&y, KF_F32}};
    assert_int_not_equal(kf_run(program, args, 3, NULL), KF_OK);
    assert_non_null(strstr(kf_error(), "out of range"));
    kf_program_free(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_are_as_few_as_dependences_allow),
        cmocka_unit_test(a_few_long_rows_are_shared_among_threads),
        cmocka_unit_test(intermediates_share_the_workspace),
        cmocka_unit_test(results_do_not_depend_on_earlier_calls),
        cmocka_unit_test(long_chains_of_views_compile),
        cmocka_unit_test(pieces_that_are_sliced_away_are_not_read),
        cmocka_unit_test(a_tensor_may_give_the_positions_of_its_own_update),
        cmocka_unit_test(a_transposed_tensor_is_updated_from_its_own_reshape),
        cmocka_unit_test(updates_keep_their_order_under_a_stride_of_zero),
        cmocka_unit_test(the_sum_of_one_negative_zero_is_positive),
        cmocka_unit_test(integer_scalars_divide_as_in_python),
        cmocka_unit_test(a_chain_of_partial_assignments_gives_code_in_proportion),
        cmocka_unit_test(a_huge_unsigned_position_does_not_count_from_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
