// Makes the library's allocations fail, one after another. The sanitized build finds any leak.
// jansson's are among them, but LLVM's own are out of its reach.
#include "testing.h"

#include "export/export.h"
#include "kernfuse.h"

#include <jansson.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_long countdown; // the allocation that takes it to 0 fails

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters { return --countdown ? __real_##name arguments : NULL; }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(char *, strdup, (const char *text), (text))
// NOLINTEND(bugprone-reserved-identifier)

static size_t whole_fields, whole_length;

// What comes back with KF_OK must be what comes with enough memory.
static void check_whole(const char *source, const char *report) {
    size_t fields = 0;
    for (; *report; report++) fields += strchr(",\"", *report) != NULL;
    if (!whole_length) whole_fields = fields, whole_length = strlen(source);
    assert_int_equal(fields, whole_fields);
    assert_int_equal(strlen(source), whole_length);
}

static const char text[] = "fn f(x: f32[m, n]) { return x.sum(0) + x.sum(1).amax() }";

static kf_status use_library(const char *device) {
    float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, y[3] = {0};
    kf_tensor args[] = {{x, KF_F32, 2, (int64_t[]){2, 3}}, {y, KF_F32, 1, (int64_t[]){3}}};
    kf_graph *graph = NULL;
    kf_program *program = NULL;
    char *source = NULL, *report = NULL;
    kf_status status = kf_parse(text, strlen(text), "f.kf", NULL, &graph);
    if (!status) status = kf_compile(graph, device, args, 2, &program);
    if (!status) status = kf_run(program, args, 2, NULL);
    if (!status) assert_memory_equal(y, ((float[]){20, 22, 24}), sizeof y);
    bool has_kernels = strcmp(device, "reference") != 0;
    if (!status && has_kernels) status = kf_emit(program, "cuda", &source);
    if (!status && has_kernels) status = kf_explain(program, &report);
    if (!status && has_kernels) check_whole(source, report);
    kf_free(source);
    kf_free(report);
    kf_program_free(program);
    kf_graph_free(graph);
    return status;
}

typedef struct {
    Arena arena;
    ExportOrder order;
    kf_graph *graph;
    json_t *report;
} Exporting;

static void export_both(void *context) {
    static const int64_t sizes[] = {2, 3};
    Exporting *e = context;
    Arena *arena = &e->arena;
    ExportFunction f = {e->graph, "f", NEW_ARRAY(arena, Origin, 2), .trial = sizes,
                        .coverage = FOR_THE_CALLS};
    PUSH(arena, f.calls, sizes);
    PUSH(arena, e->order.functions, f);
    Export library = export_library(arena, &e->order, e->report);
    assert_string_equal(library.files.items[2].name, "launch.json");
    check_whole(solution_text(arena, library, "f", "tests", e->report),
                library.files.items[2].text);
}

static kf_status use_exporter(const char *language) {
    Exporting e = {.order = {"f", "", language}};
    kf_status status = kf_parse(text, strlen(text), "f.kf", NULL, &e.graph);
    e.report = json_object();
    if (!status) status = attempt(export_both, &e);
    json_decref(e.report);
    arena_free(&e.arena);
    kf_graph_free(e.graph);
    return status;
}

// KERNFUSE_TEST_EVERY_ALLOCATION tries all of them, and not only about 150.
static void starve(kf_status (*use)(const char *), const char *where) {
    whole_length = 0;
    assert_ok(use(where));
    countdown = -1;
    assert_ok(use(where));
    long all = -1 - countdown, refused = 0;
    long step = getenv("KERNFUSE_TEST_EVERY_ALLOCATION") ? 1 : all / 150 + 1;
    for (long at = 1; at <= all; at += step) {
        countdown = at;
        kf_status status = use(where);
        countdown = -1;
        if (status != KF_OK && (status != KF_NO_RESOURCES || !strstr(kf_error(), "memory")))
            fail_msg("allocation %ld of %ld: status %d, %s", at, all, status, kf_error());
        refused += status != KF_OK;
    }
    assert_true(refused > 3);
    assert_ok(use(where));
}

TEST(on_the_reference) { starve(use_library, "reference"); }
TEST(on_the_cpu) { starve(use_library, "cpu"); }
TEST(on_the_simulator) { starve(use_library, "sim"); }
TEST(in_an_export) { starve(use_exporter, "cuda"); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_reference),
        cmocka_unit_test(on_the_cpu),
        cmocka_unit_test(on_the_simulator),
        cmocka_unit_test(in_an_export),
    };
    json_set_alloc_funcs(__wrap_malloc, free);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
