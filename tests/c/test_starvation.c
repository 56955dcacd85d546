// Makes the library's allocations fail, one after another. The sanitized build finds any leak.
// jansson's are among them, but LLVM's own are out of its reach.
#include "testing.h"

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

static kf_status use_library(const char *device) {
    static const char text[] = "fn f(x: f32[m, n]) { return x.sum(0) + x.sum(1).amax() }";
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

// KERNFUSE_TEST_EVERY_ALLOCATION tries all of them, and not only about 150.
static void starve(const char *device) {
    whole_length = 0;
    assert_ok(use_library(device));
    countdown = -1;
    assert_ok(use_library(device));
    long all = -1 - countdown, refused = 0;
    long step = getenv("KERNFUSE_TEST_EVERY_ALLOCATION") ? 1 : all / 150 + 1;
    for (long at = 1; at <= all; at += step) {
        countdown = at;
        kf_status status = use_library(device);
        countdown = -1;
        if (status != KF_OK && (status != KF_NO_RESOURCES || !strstr(kf_error(), "memory")))
            fail_msg("allocation %ld of %ld: status %d, %s", at, all, status, kf_error());
        refused += status != KF_OK;
    }
    assert_true(refused > 3);
    assert_ok(use_library(device));
}

TEST(on_the_reference) { starve("reference"); }
TEST(on_the_cpu) { starve("cpu"); }
TEST(on_the_simulator) { starve("sim"); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_reference),
        cmocka_unit_test(on_the_cpu),
        cmocka_unit_test(on_the_simulator),
    };
    json_set_alloc_funcs(__wrap_malloc, free);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
