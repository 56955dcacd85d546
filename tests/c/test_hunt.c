// The hunt that decides whether a mutant counts.
#include "testing.h"

#include "hunt.h"
#include "sim_support.h"

#include <string.h>

static const char function[] = "fn total(x: f32[n]) { y = sum(x); return y }";

static const char kernel[] = PTX_HEADING
    ".visible .entry k(.param .u64 x, .param .u64 y, .param .u32 n) {\n"
    "  .reg .pred %p; .reg .b32 %n, %i, %at; .reg .f32 %sum, %v; .reg .b64 %x, %y, %a;\n"
    "  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u32 %n, [n];\n"
    "  mov.f32 %sum, 0f00000000; mov.u32 %i, 0;\n"
    "next: setp.ge.s32 %p, %i, %n; @%p bra done;\n"
    "  mov.u32 %at, %i; mad.wide.s32 %a, %at, 4, %x; ld.global.f32 %v, [%a];\n"
    "  add.f32 %sum, %sum, %v; add.s32 %i, %i, 1; bra next;\n"
    "done: st.global.f32 [%y], %sum; ret; }\n";

// Hunts through this many inputs, with `new` in the place of `old`.
static Progress hunted(Hunt *hunt, const char *old, const char *new, int64_t inputs) {
    size_t start = (size_t)(strstr(kernel, old) - kernel);
    Edit edit = {start, start + strlen(old), new};
    Mutant mutant = {.change = new, .instruction = old, .edits = {&edit, 1}};
    Progress progress = {0};
    while (!progress.found && progress.tried < inputs)
        hunt_mutants(hunt, &(Quarry){&mutant, &progress}, 1, progress.seconds + 1e-3);
    return progress;
}

GUARDED_TEST(faults_count_and_harmless_changes_do_not) {
    Arena arena = {0};
    Textbook book = {"total", "k<<<1, 1>>>(x, y, n)", .ptx = kernel};
    propagate(kf_parse(function, strlen(function), "f.kf", NULL, &book.graph));
    book.problem = problem_new(&arena, book.graph);
    Hunt *hunt = hunt_open(&arena, &book);
    assert_true(hunted(hunt, "setp.ge", "setp.gt", 10).found);
    assert_true(hunted(hunt, "%i, %i, 1", "%i, %i, 0", 10).found);
    assert_true(hunted(hunt, "0f00000000", "0f358637BD", 100).found);                      // 1e-6
    assert_true(hunted(hunt, "done:", "done: mul.f32 %sum, %sum, 0f3F80068E;", 10).found); // 1.0002
    assert_false(
        hunted(hunt, "done:", "done: mul.f32 %sum, %sum, 0f3F8001A3;", 20).found); // 1.00005
    // The terms in reverse. On some of these inputs they cancel, and the sums lie far apart.
    assert_false(
        hunted(hunt, "mov.u32 %at, %i;", "not.b32 %at, %i; add.s32 %at, %at, %n;", 3000).found);
    hunt_close(hunt);
    kf_graph_free(book.graph);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(faults_count_and_harmless_changes_do_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
