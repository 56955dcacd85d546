// What is refused in a `kernel`, and how its calls fuse. tests/python/test_kernels.py has what its
// statements compute.
#include "testing.h"

#include "base/random.h"
#include "base/text.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static kf_status parse(const char *text, kf_graph **graph) {
    return kf_parse(text, strlen(text), "k.kf", NULL, graph);
}

static void assert_complaint(const char *text, const char *wanted) {
    kf_graph *graph;
    kf_status status = parse(text, &graph);
    if ((status != KF_BAD_INPUT && status != KF_UNSUPPORTED) || !strstr(kf_error(), wanted))
        fail_msg("%.300s\ngave \"%s\", not \"%s\"", text, status ? kf_error() : "", wanted);
}

// The body starts at line 2, column 1.
static const char *with_body(Arena *arena, const char *body) {
    return formatted(
        arena, "kernel k(x: f32[n], mut h: i16[n, 4]) -> y: f32[n] blocks(n) threads(128) {\n%s\n}",
        body);
}

GUARDED_TEST(mistakes_in_a_body) {
    static const char *const cases[][2] = {
        {"x[0] = 1", "2:2: 'x' is only read"},
        {"h[0, 0] = x[0]", "2:2: f32 cannot be stored as i16"},
        {"h[0, 0] = 40000", "40000 does not fit in i16"},
        {"y = 1", "2:1: 'y' is a binding: write y[...] ="},
        {"n = 1", "2:1: 'n' is part of the signature"},
        {"t = 0; t += x[0]", "2:8: 't' is i64, but this value is f32"},
        {"t = 0.0; t = f32x2(1)", "start with t = f32x2(...)"},
        {"if n > 1 { t = 1 }; y[0] = t", "2:28: 't' is not defined"},
        {"for i in range(n) { i = 2 }", "2:21: 'i' is a loop's counter"},
        {"for n in range(3) {}", "2:5: 'n' is already defined"},
        {"for i in unroll(n) {}", "2:17: an unrolled range must be known at compile time"},
        {"for i in x {}", "2:10: a loop runs over range"},
        {"for i in range(0, 3, 0) {}", "a step must not be 0"},
        {"if n { }", "2:4: a condition must be one bool, not i64"},
        {"if h[0] > 0 { }", "use any(), all() or where()"},
        {"y[0] = x[-1]", "2:10: in a kernel an index does not count from the end"},
        {"y[0] = x[:-1][0]", "does not count from the end"},
        {"y[0] = h[0, 4]", "2:13: index 4 is out of range for size 4"},
        {"y[0] = x[0, 0]", "too many indices"},
        {"y[0] = x[0.5]", "2:10: an index must be an integer, not f32"},
        {"y[0] = x[::2][0]", "a slice has no step"},
        {"y[0] = x + 1", "2:8: this part of 'x' is not a number"},
        {"y[0:3] = f32x4(1)", "a vector of 4 lanes is stored in a slice of 4"},
        {"v = f32x3(1)", "2:5: a vector has 2, 4, 8 or 16 lanes, not 3"},
        {"v = f32x4(1, 2)", "f32x4 takes one scalar or 4 lanes, not 2"},
        {"v = f32x4(1) + f32x2(1)", "2:14: a vector of 4 lanes does not go with one of 2"},
        {"v = f32x4(1)[n:n + 2]", "must be known at compile time"},
        {"v = f32x4(1)[3:5]", "out of range for 4 lanes"},
        {"v = sum(f8e4m3x2(1))", "f8e4m3"},
        {"v = view(x[0], f16)", "of the same size as f32"},
        {"y[0] = thread", "write thread.x"},
        {"block = 1; y[0] = block.x", "a variable hides the position"},
        {"y[0] = softmax(x, 0)", "works on whole tensors"},
        {"y[0] = x[0] @ x[0]", "use dot()"},
        {"barier()", "did you mean 'barrier'?"},
        {"t = barrier()", "expected a number, not none"},
        {"exp(x[0])", "this value is not used"},
        {"atomic_add(h[0, 0], 1)", "there is no atomic add of i16"},
        {"atomic_max(y[0], 1)", "there is no atomic max of f32"},
        {"atomic_add(y, 1)", "one element of an array"},
        {"local a: f32[2]; atomic_add(a[0], 1)", "'a' is local"},
        {"shared a: f32[n]", "2:15: an array's size must be known at compile time"},
        {"shared a: f32[2] = 0", "2:18: a shared array has no first value"},
        {"local a: f64[100, 100]", "at most 65536 bytes"},
        {"const a: f32[2] = [1]", "2:19: expected a list of 2 items"},
        {"const a: f32[1] = [1]; a[0] = 2", "'a' is constant"},
        {"const a = n", "must be known at compile time"},
        {"break", "2:1: `break` is outside any loop"},
        {"return y", "`return` takes no value"},
        {"return; y[0] = 1", "2:9: this statement is never reached"},
        {"for i in unroll(1000000000) {}", "at most 200000 steps"},
        {"if thread.x < 64 { barrier() }", "2:20: every thread of a block must get here"},
        {"if global.x >= n { return }\nbarrier()", "3:1: every thread of a block"},
        {"for i in range(thread.x, n, 128) { barrier() }", "every thread of a block"},
        {"for i in range(n) { barrier(); if x[lane] > 0 { break } }", "every thread of a block"},
        {"t = 0; while t < n { barrier(); t += lane }", "every thread of a block"},
        {"t = 0; if lane == 0 { t = 1 }; if t == 1 { barrier() }", "every thread of a block"},
        {"if subgroup_any(lane > 0) { barrier() }", "every thread of a block"},
        {"if atomic_add(y[0], 1) > 0 { barrier() }", "every thread of a block"},
        {"local a: i32[1] = lane; if a[0] > 0 { barrier() }", "every thread of a block"},
        {"if thread.x < 16 { y[0] = subgroup_sum(1.0) }", "2:27: every thread of a subgroup"},
        {"y[0] = shuffle(x[0], 1) if lane > 0 else 0", "every thread of a subgroup"},
    };
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_complaint(with_body(&arena, cases[i][0]), cases[i][1]);
    arena_free(&arena);
}

GUARDED_TEST(control_flow_that_threads_agree_on) {
    static const char *const bodies[] = {
        "if x[block.x] > 0 { return }; barrier()",
        "for i in range(n) { if lane == 0 { continue }; y[i] = 1 }; barrier()",
        "t = 64; while t > 0 { barrier(); t //= 2 }",
        "if thread.x < 64 { y[0] = subgroup_sum(1.0) }",
        "if shuffle(x[lane], 0) > 0 or thread.x // 32 == 1 { y[0] = subgroup_sum(1.0) }",
        "y[0] = u16(h[0, 0]) if n > 1 else u16(x[0]); v = f16x2(x[1]) if n > 2 else 1; y[1] = v[1]",
        "shared = 1; local, const, kernel = 2, 3, 4; y[0] = shared + local + const + kernel",
    };
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        kf_graph *graph;
        assert_ok(parse(with_body(&arena, bodies[i]), &graph));
        kf_graph_free(graph);
    }
    arena_free(&arena);
}

TEST(mistakes_in_a_heading) {
    static const char *const cases[][2] = {
        {"kernel k() -> y: f32[1] {}", "1:25: expected the size of the grid"},
        {"kernel k() -> y: f32[1] blocks(1) {}", "expected the size of a block"},
        {"kernel k() -> y: f32[1] blocks(1, 1, 1, 1) threads(1) {}", "one, two or three sizes"},
        {"kernel k() -> y: f32[1] blocks(1) threads(64, 32) {}", "from 1 to 1024 threads"},
        {"kernel k(n: i64) -> y: f32[1] blocks(1) threads(n) {}", "1:49: the number of threads"},
        {"kernel k() -> y: f32[m] blocks(1) threads(1) {}", "1:22: 'm' is not defined"},
        {"kernel k(y: f32[1]) -> y: f32[1] blocks(1) threads(1) {}", "'y' is already defined"},
        {"kernel k(x: f32[1]) blocks(1) threads(1) {}", "no output and no `mut` parameter"},
        {"kernel k(const t: i64) -> y: f32[t] blocks(1) threads(1) {}", "give it a default"},
        {"fn f(const t: i64) { return t }", "only a scalar of a kernel can be `const`"},
        {"kernel k() -> y: f32[1] blocks(1) threads(48) { y[0] = shuffle(1.0, 0) }",
         "not made of whole subgroups"},
        {"kernel k(const t: i64) -> y: f32[t] blocks(1) threads(1) {}\nfn f(n: i64) { return k(n) "
         "}",
         "2:23: 't' is `const`, so it must be known at compile time"},
        {"kernel k(mut y: f32[n]) blocks(1) threads(1) {}\nfn f(x: f32[n]) { k(x); return x }",
         "must be given a `mut` parameter"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_complaint(cases[i][0], cases[i][1]);
}

GUARDED_TEST(deep_nesting_is_refused) {
    static const char *const pieces[][3] = {{"if n > 1 {", "}", "at most 100 deep"},
                                            {"if n > 1 {} else ", "", "at most 100 deep"},
                                            {"if x[0] > 1 { return }\n", "", "at most 200 deep"}};
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(pieces); i++) {
        Text body = {&arena};
        for (int j = 0; j < 2 * 5000; j++) text_printf(&body, "%s", pieces[i][j / 5000]);
        assert_complaint(with_body(&arena, text_string(&body)), pieces[i][2]);
    }
    arena_free(&arena);
}

// ---- Calls ----

#define KERNELS                                                                                    \
    "kernel add_to(x: i32[...], mut y: i32[...]) blocks(1) threads(4) {\n"                         \
    "    for i in range(thread.x, len(y), 4) { y[i] += x[len(y) - 1 - i] } }\n"                    \
    "kernel mix(x: i32[...], y: i32[a, b]) -> (z: i32[a, b] = y, w: i32[a, b]) blocks(1) "         \
    "threads(32) {\n"                                                                              \
    "    for i in range(a * b) { v = subgroup_sum(x[i]); if lane == 1 { z[i // b, i % b] ^= v } "  \
    "}\n"                                                                                          \
    "    barrier(); if lane < b { w[:, lane] = z[0, b - 1 - lane] } }\n"

static int kernels_of(const char *body) {
    Arena arena = {0};
    kf_graph *graph;
    kf_program *program;
    char *text;
    assert_ok(
        parse(formatted(&arena, "%sfn f(x: i32[n, 8], mut y: i32[2, n, 8]) { %s }", KERNELS, body),
              &graph));
    assert_ok(kf_compile(graph, "cpu", NULL, 0, &program));
    assert_ok(kf_explain(program, &text));
    json_t *json = json_loads(text, 0, NULL);
    int count = (int)json_array_size(json_object_get(json, "kernels"));
    json_decref(json);
    kf_free(text);
    kf_program_free(program);
    kf_graph_free(graph);
    arena_free(&arena);
    return count;
}

GUARDED_TEST(nothing_is_copied_that_lies_row_major) {
    assert_int_equal(kernels_of("add_to(x.flatten(), y[1])"), 1);
    assert_int_equal(kernels_of("add_to(x.T * 2, y[1])"), 2);
    assert_int_equal(kernels_of("add_to(x, y[1].T)"), 3);
    assert_int_equal(kernels_of("z, w = mix(x, y[0]); return z, w"), 2);
    assert_int_equal(kernels_of("z, w = mix(x, y[0]); return x + 1"), 1);
}

GUARDED_TEST(checks_that_cannot_fail_are_left_out) {
    static const char *const bodies[] = {
        "y[block.x] = h[block.x, thread.x % 4]",
        "for i in range(thread.x, n, 128) { y[i] = x[i] / (i // 3) }",
        "if global.x >= n { return }; shared a: f32[256]; y[global.x] = a[u8(x[global.x])]",
        "y[thread.x] = 1", // This one can.
    };
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        kf_graph *graph;
        kf_program *program;
        char *text;
        assert_ok(parse(with_body(&arena, bodies[i]), &graph));
        assert_ok(kf_compile(graph, "cpu", NULL, 0, &program));
        assert_ok(kf_emit(program, "ir", &text));
        assert_int_equal(strstr(text, "fault") != NULL, i == COUNT_OF(bodies) - 1);
        kf_free(text);
        kf_program_free(program);
        kf_graph_free(graph);
    }
    arena_free(&arena);
}

static const char *random_operand(Arena *arena, Random *random, int temporaries, bool is_mut) {
    static const char *const views[] = {"", "", ".T", ".reshape(4, 4)", ".T.T"};
    const char *view = views[random_between(random, 0, COUNT_OF(views) - 1)];
    int64_t which = random_between(random, 0, is_mut ? 2 : 2 + temporaries);
    return which < 2    ? formatted(arena, "y[%d]%s", (int)which, view)
           : which == 2 ? formatted(arena, "z%s", view)
                        : formatted(arena, "t%d%s", (int)which - 3, view);
}

// Launches, updates and fused operations in any order, over the same few tensors.
static const char *random_function(Arena *arena, Random *random) {
    Text text = {arena};
    text_printf(&text, "%s",
                KERNELS "fn f(t0: i32[4, 4], mut y: i32[2, 4, 4], mut z: i32[4, 4]) {\n");
    int count = 1;
    for (int i = 0; i < 6; i++) {
        const char *a = random_operand(arena, random, count, false),
                   *b = random_operand(arena, random, count, false),
                   *target = random_operand(arena, random, count, true);
        switch (random_between(random, 0, 5)) {
        case 0: text_printf(&text, "t%d = %s - %s\n", count++, a, b); break;
        case 1: text_printf(&text, "t%d = %s + %s.amax(1, keepdim=true)\n", count++, a, b); break;
        case 2: text_printf(&text, "%s[...] = %s + 1\n", target, a); break;
        case 3:
            text_printf(&text, "t%d, t%d = mix(%s, %s)\n", count, count + 1, a, b);
            count += 2;
            break;
        default: text_printf(&text, "add_to(%s, %s)\n", a, target);
        }
    }
    text_printf(&text, "return t%d, t%d + 0 }", count - 1,
                (int)random_between(random, 0, count - 1));
    return text_string(&text);
}

GUARDED_TEST(random_calls_agree_with_the_reference) {
    const char *wanted = getenv("KERNFUSE_TEST_SEEDS");
    for (uint64_t seed = 0; seed < (wanted ? strtoull(wanted, NULL, 10) : 25); seed++) {
        Arena arena = {0};
        Random random = {seed};
        const char *text = random_function(&arena, &random);
        kf_graph *graph;
        assert_ok(parse(text, &graph));
        static const int64_t shape[] = {2, 4, 4}, strides[2][3] = {{16, 4, 1}, {16, 1, 4}};
        int32_t data[2][5][32];
        kf_tensor args[2][5];
        for (int a = 0; a < 5; a++) {
            const int64_t *own = strides[random_between(&random, 0, 3) == 0] + (a != 1);
            for (int i = 0; i < 32; i++)
                data[0][a][i] = data[1][a][i] = (int32_t)random_bits(&random);
            for (int side = 0; side < 2; side++)
                args[side][a] =
                    (kf_tensor){data[side][a], KF_I32, 2 + (a == 1), shape + (a != 1), own};
        }
        for (int side = 0; side < 2; side++) {
            kf_program *program;
            assert_ok(kf_compile(graph, side ? "cpu" : "reference", args[side], 5, &program));
            assert_ok(kf_run(program, args[side], 5, NULL));
            kf_program_free(program);
        }
        if (memcmp(data[0], data[1], sizeof data[0]) != 0)
            fail_msg("seed %d:\n%s", (int)seed, text);
        kf_graph_free(graph);
        arena_free(&arena);
    }
}

TEST(a_built_graph_launches_a_kernel) {
    char *text = strdup(KERNELS);
    kf_graph *g = kf_graph_new("f");
    kf_value shape = KF_LIST(g, kf_size(g, "n"));
    kf_value x = kf_input(g, "x", KF_I32, shape, KF_INPUT),
             y = kf_input(g, "y", KF_I32, shape, KF_MUT);
    assert_int_equal(kf_call_text(g, text, strlen(text), "k.kf", "add_to", KF_VALUES(x)),
                     KF_NO_VALUE);
    assert_non_null(strstr(kf_error(), "k.kf:1:8: 'y' is missing"));
    kf_call_text(g, text, strlen(text), "k.kf", "add_to", KF_VALUES(KF_CALL(g, "neg", x), y));
    free(text);
    assert_ok(kf_output(g, "twice", KF_CALL(g, "add", y, y)));
    kf_program *program;
    assert_ok(kf_compile(g, "cpu", NULL, 0, &program));
    kf_graph_free(g);
    int32_t data[3][3] = {{1, 2, 3}, {10, 20, 30}};
    kf_tensor args[3];
    int64_t length = 3;
    for (int a = 0; a < 3; a++) args[a] = (kf_tensor){data[a], KF_I32, 1, &length};
    assert_ok(kf_run(program, args, 3, NULL));
    assert_memory_equal(data[1], ((int32_t[]){7, 18, 29, 14, 36, 58}), 2 * sizeof data[1]);
    kf_program_free(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mistakes_in_a_body),
        cmocka_unit_test(control_flow_that_threads_agree_on),
        cmocka_unit_test(mistakes_in_a_heading),
        cmocka_unit_test(deep_nesting_is_refused),
        cmocka_unit_test(nothing_is_copied_that_lies_row_major),
        cmocka_unit_test(checks_that_cannot_fail_are_left_out),
        cmocka_unit_test(random_calls_agree_with_the_reference),
        cmocka_unit_test(a_built_graph_launches_a_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
