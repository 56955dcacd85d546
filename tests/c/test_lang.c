// The `.kf` language, run on the reference evaluator.
#include "testing.h"

#include "base/dtype.h"
#include "graph/graph.h"
#include "lang/source.h"

#include <string.h>

static Arena arena;

// Every size is 3, scalars without a default are 1, and a tensor holds 0, 1, 2...
static kf_tensor *arguments_for(const Graph *graph) {
    int64_t sizes[MAX_SYMBOLS];
    EACH (symbol, graph->symbols) sizes[(*symbol)->slot] = 3;
    kf_tensor *args = NEW_ARRAY(&arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        int64_t *shape = NEW_ARRAY(&arena, int64_t, KF_MAX_RANK), count = 1;
        if (arg->role == KF_OUTPUT &&
            kf_arg_shape(graph, (size_t)a, args, (size_t)graph->param_count, shape))
            return NULL;
        for (int d = 0; d < arg->shape.rank; d++) {
            if (arg->role != KF_OUTPUT) shape[d] = expr_evaluate(arg->shape.at[d], sizes);
            count *= shape[d];
        }
        char *data = arena_alloc(&arena, (size_t)count, sizeof(Bits));
        for (int64_t i = 0; i < count; i++)
            bits_store(arg->dtype, data + i * dtype_size(arg->dtype),
                       bits_from_int(arg->dtype, i + (arg->role == KF_SCALAR)));
        args[a] = (kf_tensor){arg->has_default ? NULL : data, arg->dtype, arg->shape.rank, shape};
    }
    return args;
}

static void describe(Text *text, const char *name, const kf_tensor *tensor) {
    int64_t count = 1;
    text_printf(text, "%s%s:%s[", text->length ? "; " : "", name, dtype_name(tensor->dtype));
    for (int d = 0; d < tensor->rank; d++) {
        text_printf(text, "%s%lld", d ? "," : "", (long long)tensor->shape[d]);
        count *= tensor->shape[d];
    }
    text_printf(text, "]");
    for (int64_t i = 0; i < count; i++) {
        Bits bits = bits_load(tensor->dtype, (char *)tensor->data + i * dtype_size(tensor->dtype));
        text_printf(text, " %.9g", bits_to_double(tensor->dtype, bits));
    }
}

// What the text's `mut` parameters and outputs hold after a run, or the status and the message.
static const char *outcome(const char *source, const char *entry) {
    kf_graph *graph = NULL;
    kf_program *program = NULL;
    kf_tensor *args = NULL;
    Text text = {&arena};
    if (kf_parse(source, strlen(source), "f.kf", entry, &graph) == KF_OK)
        args = arguments_for(graph);
    if (!args || kf_compile(graph, "reference", args, kf_arg_count(graph), &program) ||
        kf_run(program, args, kf_arg_count(graph), NULL)) {
        text_printf(&text, "%d %s", kf_error_status(), kf_error());
    } else {
        for (size_t a = 0; a < kf_arg_count(graph); a++)
            if (kf_arg_role(graph, a) == KF_MUT || kf_arg_role(graph, a) == KF_OUTPUT)
                describe(&text, kf_arg_name(graph, a), &args[a]);
    }
    kf_program_free(program);
    kf_graph_free(graph);
    return text_string(&text);
}

typedef struct {
    const char *source, *wanted; // `wanted` may end in "..."
} Case;

static void check_cases(const char *before, const char *after, const Case *cases, int count) {
    int wrong = 0;
    for (const Case *c = cases; c < cases + count; c++) {
        const char *got = outcome(formatted(&arena, "%s%s%s", before, c->source, after), NULL);
        size_t length = strlen(c->wanted);
        bool open = !strcmp(c->wanted + length - 3, "...");
        if (!strncmp(got, c->wanted, open ? length - 3 : length + 1)) continue;
        print_error("%.200s\n  wanted: %s\n  got:    %s\n", c->source, c->wanted, got);
        wrong++;
    }
    assert_int_equal(wrong, 0);
}

#define CHECK(before, after, ...)                                                                  \
    check_cases(before, after, (Case[]){__VA_ARGS__}, COUNT_OF(((Case[]){__VA_ARGS__})))
#define CHECK_FILES(...) CHECK("", "", __VA_ARGS__)
#define CHECK_VALUES(...)                                                                          \
    CHECK("fn f(x: f32[2, n], i: i64[2], p: i32) { return (\n", ") }", __VA_ARGS__)
#define CHECK_UPDATES(...)                                                                         \
    CHECK("fn f(mut c: f32[2, n], k: f32[2], i: i64[2], p: i64) {\n", "\n}", __VA_ARGS__)

GUARDED_TEST(operators_bind_as_in_python) {
    CHECK_VALUES({"1 + 2 * 3", "out:i64[] 7"}, {"10 - 3 - 2", "out:i64[] 5"},
                 {"-2 ** 2", "out:i64[] -4"}, {"2 ** 3 ** 2", "out:i64[] 512"},
                 {"2 ** -1 * 3", "out:f64[] 1.5"},
                 {"-7 // 2, -7 % 3", "out0:i64[] -4; out1:i64[] 2"}, {"7 / 2", "out:f64[] 3.5"},
                 {"1 << 2 + 1", "out:i64[] 8"}, {"1 | 6 ^ 3 & 5", "out:i64[] 7"},
                 {"~5 >> 1", "out:i64[] -3"}, {"1 | 2 == 3", "out:bool[] 1"},
                 {"+-+n", "out:i64[] -3"}, {"(i < 1) | (i >= 2)", "out:bool[2] 1 0"},
                 {"1 - i", "out:i64[2] 1 0"}, {"5 / (x[0] + 3)", "out:f32[3] 1.66666675 1.25 1"},
                 {"1 < 2 < 3", "2 f.kf:2:7: comparisons do not chain..."});
}

GUARDED_TEST(constants_never_wrap) {
    CHECK_VALUES({"2 ** 62 == 1 << 62, (-2) ** 63 == -1 << 63", "out0:bool[] 1; out1:bool[] 1"},
                 {"(-1) ** 1001, 0 << 99, -5 >> 99", "out0:i64[] -1; out1:i64[] 0; out2:i64[] -1"},
                 {"2.0 ** 64 > 1e19", "out:bool[] 1"},
                 {"x / 2 ** 63", "2 f.kf:2:7: 2 ** 63 does not fit in i64..."},
                 {"x * 10 ** 20", "2 f.kf:2:8: 10 ** 20 does not fit in i64..."},
                 {"1 << 64", "2 f.kf:2:3: 1 << 64 does not fit in i64..."},
                 {"1 >> -1", "2 f.kf:2:3: a shift's count cannot be negative..."});
}

GUARDED_TEST(literals) {
    CHECK_VALUES({"0xF_F + 0b11 + 0o7 + 1_000", "out:i64[] 1265"}, {"0xe+1", "out:i64[] 15"},
                 {".5 + 1. + 25e-2 + 1E+1", "out:f64[] 11.75"}, {"-inf", "out:f64[] -inf"},
                 {"nan != nan, True & false", "out0:bool[] 1; out1:bool[] 0"},
                 {"div(i + 4, 2, rounding_mode=\"floor\")", "out:i64[2] 2 2"},
                 {"clamp(i, None, 0)", "out:i64[2] 0 0"}, {"ones((2,), dtype=u8)", "out:u8[2] 1 1"},
                 {"1.5f", "2 f.kf:2:1: '1.5f' is not a number..."},
                 {"0x", "2 f.kf:2:1: '0x' is not a number..."},
                 {"9223372036854775808", "2 f.kf:2:1: 9223372036854775808 does not fit in i64..."},
                 {"'abc", "2 f.kf:2:1: this string is never closed..."});
}

GUARDED_TEST(methods_and_attributes) {
    CHECK_VALUES(
        {"x.sum(dim=1)", "out:f32[2] 3 12"}, {"x.T", "out:f32[3,2] 0 3 1 4 2 5"},
        {"x[None].mT[0, 1]", "out:f32[2] 1 4"}, {"i.to(x.dtype)", "out:f32[2] 0 1"},
        {"x.shape[-1] + x.ndim + x.dim() + len(x) + len(x.shape)", "out:i64[] 11"},
        {"x.reshape(x.shape[::-1] + (1,))[2]", "out:f32[2,1] 4 5"},
        {"x.max(dim=1).values", "out:f32[2] 2 5"}, {"min(-x, 1).indices", "out:i64[2] 2 2"},
        {"i.half()", "out:f16[2] 0 1"}, {"i.where(i > 0, 7)", "out:i64[2] 7 1"},
        {"view(x[0, 1:2], i32)", "out:i32[1] 1.06535322e+09"},
        {"var_mean(x, 1).values", "2 f.kf:2:16: a list has no attribute 'values'..."},
        {"x.shap", "2 f.kf:2:3: a tensor has no attribute 'shap'; did you mean 'shape'?..."},
        {"x.sum", "2 f.kf:2:3: 'sum' is a method..."});
}

GUARDED_TEST(subscripts) {
    CHECK_VALUES({"x[-1]", "out:f32[3] 3 4 5"}, {"x[:, ::2]", "out:f32[2,2] 0 2 3 5"},
                 {"x[..., -2:]", "out:f32[2,2] 1 2 4 5"}, {"x[1, :-1]", "out:f32[2] 3 4"},
                 {"x[None, ..., None, 0]", "out:f32[1,2,1] 0 3"}, {"x[:, 9:]", "out:f32[2,0]"},
                 {"x[p, p:p + 2]", "out:f32[2] 4 5"}, {"x[:, -p]", "out:f32[2] 2 5"},
                 {"x[:, i - 1]", "out:f32[2,2] 2 0 5 3"}, {"x[1, i]", "out:f32[2] 3 4"},
                 {"x[i[1], i[0]]", "out:f32[] 3"}, {"x[i, None, 2]", "out:f32[2,1] 2 5"},
                 {"x[0, 0, 0]", "2 f.kf:2:9: too many indices..."},
                 {"x[2]", "2 f.kf:2:3: select: index 2 is out of range..."},
                 {"x[0, p + 2]", "2 f.kf:2:8: select: index p + 2 is out of range..."},
                 {"x[i + 1]", "1 ..."}, {"x[i, i - 1]", "out:f32[2] 2 3"}, {"x[x > 0]", "3 ..."},
                 {"x[1.5]", "2 f.kf:2:3: an index must be..."},
                 {"x[::-1]", "2 f.kf:2:3: slice: the step must be positive..."});
}

GUARDED_TEST(updates_in_place) {
    CHECK_UPDATES({"c[:, p] = k + 8", "c:f32[2,3] 0 8 2 3 9 5"},
                  {"c[:, p:p + 2] = k", "c:f32[2,3] 0 0 1 3 0 1"},
                  {"c[:, p + 1:p + 3] = k",
                   "2 f.kf:2:2: copy_: the target must have size 2 in dimension 1..."},
                  {"c[...] = 7", "c:f32[2,3] 7 7 7 7 7 7"}, {"c *= 2", "c:f32[2,3] 0 2 4 6 8 10"},
                  {"c[1, i + 1] += 10", "c:f32[2,3] 0 1 2 3 14 15"},
                  {"row = c[1]; row -= 3; c[0].mul_(2)", "c:f32[2,3] 0 2 4 0 1 2"},
                  {"old = c[0] + 0; new = c[0]; c.T[0] = 9; return old, new",
                   "c:f32[2,3] 9 1 2 9 4 5; old:f32[3] 0 1 2; new:f32[3] 9 1 2"},
                  {"h = f16(k); g = h; h += k; return g, h",
                   "c:f32[2,3] 0 1 2 3 4 5; g:f16[2] 0 1; h:f16[2] 0 2"},
                  {"c = c + 1", "2 f.kf:2:1: 'c' is a `mut` parameter: write c[...] =..."},
                  {"k[0] = 1", "2 f.kf:2:2: only a `mut` parameter..."},
                  {"k.add_(1)", "2 f.kf:2:3: 'add_' works only on a `mut` parameter..."},
                  {"i /= 2", "2 f.kf:2:3: the result is f32, which cannot be stored in i64..."},
                  {"k += c.T", "2 f.kf:2:3: shape [n, 2] does not broadcast to [2]..."},
                  {"c.relu()", "2 f.kf:2:3: this value is not used..."});
}

GUARDED_TEST(signatures_and_outputs) {
    CHECK_FILES(
        {"fn f(x: f32[], s: f32 = -1 / 4, on: bool = true) { return where(on, x + s, x) }",
         "out:f32[] -0.25"},
        {"fn f(x: u8[k * 2], s: f32[k * 2 / 3]) { return s * k }", "out:f32[2] 0 3"},
        {"fn f(x: u8[k], s: f32[k / 2]) { return s }",
         "2 f.kf:1:25: k must be a multiple of 2 (here k = 3)"},
        {"fn f(x: f32[n]) { (a, b), c = x.max(0), 1; return b, a, c + 1 }",
         "b:i64[] 2; a:f32[] 2; out2:i64[] 2"},
        {"fn f(x: f32[n]) { top = x.max(0); return top }", "top0:f32[] 2; top1:i64[] 2"},
        {"fn f(x: f32[n]) { a, b, c = x.max(0) }", "2 f.kf:1:19: cannot unpack 2 values into 3..."},
        {"fn f(x: f32[n]) { y = x }", "2 f.kf:1:4: 'f' returns nothing..."},
        {"fn f(x: f32[n * m]) { return x }", "2 f.kf:1:4: the size 'n' cannot be worked out..."},
        {"fn f(x: f32[n], n: f32) { return x }",
         "2 f.kf:1:17: 'n' is already the name of a size..."},
        {"fn f(x: f32[2.5]) { return x }", "2 f.kf:1:13: a size must be an integer..."},
        {"fn f(x: float32[2]) { return x }", "2 f.kf:1:9: expected a dtype (bool i8..."},
        {"fn f(s: u8 = 256) { return s }", "2 f.kf:1:6: the default of 's' does not fit in u8..."},
        {"# nothing", "2 f.kf: there is no function in this file"});
}

#define HELPERS                                                                                    \
    "fn scale(x: f32[m], by: f32 = 2) { return x * by + m }\n"                                     \
    "fn sizes(x: f32[2 * a + 1], y: f32[b / 4]) { return a, b }\n"                                 \
    "fn both(a: f32[m], b: f32[m]) { return a + b }\n"                                             \
    "fn bump(mut x: f32[m]) { x += 1 }\n"                                                          \
    "fn relu(x: f32[m]) { return relu(x - 1) }\n"

GUARDED_TEST(calls_are_inlined) {
    CHECK(HELPERS "fn f(mut c: f32[n], x: f32[j]) {\n", "\n}",
          {"return scale(by=10, x=scale(x))", "c:f32[3] 0 1 2; out:f32[3] 33 53 73"},
          {"return sizes(x, x)", "c:f32[3] 0 1 2; out0:i64[] 1; out1:i64[] 12"},
          {"bump(c[1:]); bump(c); return relu(x)", "c:f32[3] 1 3 4; out:f32[3] 0 0 1"},
          {"return both(c, x[1:])", "2 f.kf:7:8: 'b' must have shape [n]..."},
          {"return sizes(x[1:], x)", "2 f.kf:7:8: 'x' must have shape..."},
          {"return scale(f16(x))", "2 f.kf:7:8: 'x' must be f32, not f16..."},
          {"return scale(x, x)", "2 f.kf:7:8: 'by' must be a number..."},
          {"return scale(x, x=x)", "2 f.kf:7:8: 'x' is given twice..."},
          {"return both(x)", "2 f.kf:7:8: 'b' is missing..."},
          {"bump(x)", "2 f.kf:7:1: 'x' must be given a `mut` parameter..."},
          {"return f(c, x)", "2 f.kf:7:8: 'f' can be called only by functions that follow it..."});
    assert_string_equal(outcome(HELPERS, "scale"), "out:f32[3] 3 5 7");
    assert_string_equal(outcome(HELPERS, "sacle"),
                        "2 f.kf: there is no function named 'sacle'; did you mean 'scale'?");
}

GUARDED_TEST(errors_show_their_place) {
    CHECK_FILES(
        {"fn f(x: f32[n]) {\r\n\ty = sofmax(x) # caf\xc3\xa9 \xff\r\n}",
         "2 f.kf:2:6: there is no function named 'sofmax'; did you mean 'softmax'?\n"
         "\ty = sofmax(x) # caf\xc3\xa9 ?\n\t    ^"},
        {"fn g(x: f32[n]) { return sum(x, 1) }\nfn f(x: f32[n]) { return g(x) }",
         "2 f.kf:1:26: sum: dimension 1 is out of range: it must lie in [-1, 0]\n"
         "fn g(x: f32[n]) { return sum(x, 1) }\n                         ^\n"
         "f.kf:2:26: in this call of 'g'"},
        {"fn f(x: f32[n]) {\n y = exp(x\n return y\n}", "2 f.kf:2:9: this '(' is never closed..."},
        {"fn f(scale: f32) { return scael }",
         "2 f.kf:1:27: 'scael' is not defined; did you mean 'scale'?..."},
        {"fn f(x: f32[n]) { return nonzero(x, 0) }", "3 f.kf:1:26: ..."},
        {"\xff\xfe"
         "f",
         "2 f.kf: the text is UTF-16: save it as UTF-8"});
}

GUARDED_TEST(files_as_people_save_them) {
    const char *wanted = "y:f32[3] 1 2 3";
    CHECK_FILES(
        {"\xef\xbb\xbf"
         "fn f(x: f32[n]) {\r\n\ty = x + 1 # \xe2\x88\x91\r\n\r\n\treturn y\r\n}\r\n",
         wanted},
        {"fn f(x: f32[n]) {\r y = x + \\\r 1\r return y\r}", wanted},
        {"fn f(\n x: f32[n], # in\n)\n{\n y = add(x,\n 1,\n );\n return y;\n}\n# end", wanted},
        {"fn f(x: f32[n]) { y\xc2\xa0= x + 1; return y }", wanted});
}

static const char *repeated(const char *piece, int count) {
    Text text = {&arena};
    while (count--) text_printf(&text, "%s", piece);
    return text_string(&text);
}

// Each function calls the one before it `calls` times.
static const char *tower(int height, int calls) {
    Text text = {&arena};
    text_printf(&text, "fn f0(x: f32[n]) { return x }\n");
    for (int i = 1; i < height; i++)
        text_printf(&text, "fn f%d(x: f32[n]) { return 0%s }\n", i,
                    repeated(formatted(&arena, " + f%d(x)", i - 1), calls));
    return text_string(&text);
}

static void check_refused(const char *source, const char *reason) {
    const char *got = outcome(source, NULL);
    if (*got != '0' + KF_UNSUPPORTED || !strstr(got, reason)) fail_msg("%s", got);
}

GUARDED_TEST(limits) {
#define BODY(...) formatted(&arena, "fn f(x: f32[n]) { %s%s%s }", __VA_ARGS__)
    check_refused(repeated("########", MAX_SOURCE_BYTES / 8 + 1), "at most 1048576 bytes");
    check_refused(BODY(repeated("(", 50000), "x", repeated(")", 50000)), "nest at most 100");
    check_refused(BODY("return ", repeated("-", 50000), "x"), "nest at most 100");
    check_refused(BODY("return x", repeated("+x", 50000), ""), "chain at most 1000");
    check_refused(BODY("return ", repeated("x", 256), ""), "at most 255 bytes");
    check_refused(BODY("a = [1];", repeated("a += a;", 60), "return x"), "200000 steps");
    check_refused(tower(100, 1), "calls may nest at most 64");
    check_refused(tower(40, 2), "200000 steps");
    assert_string_equal(outcome(BODY("return x", repeated("+x", 1000), ""), NULL),
                        "out:f32[3] 0 1001 2002");
    check_refused(BODY("return x", repeated("+x", 1001), ""), "chain at most 1000");
    assert_string_equal(outcome(BODY("return ", repeated("-", 100), "x"), NULL),
                        "out:f32[3] 0 1 2");
    check_refused(BODY("return ", repeated("-", 101), "x"), "nest at most 100");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operators_bind_as_in_python),
        cmocka_unit_test(constants_never_wrap),
        cmocka_unit_test(literals),
        cmocka_unit_test(methods_and_attributes),
        cmocka_unit_test(subscripts),
        cmocka_unit_test(updates_in_place),
        cmocka_unit_test(signatures_and_outputs),
        cmocka_unit_test(calls_are_inlined),
        cmocka_unit_test(errors_show_their_place),
        cmocka_unit_test(files_as_people_save_them),
        cmocka_unit_test(limits),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
