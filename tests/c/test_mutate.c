// The mutation operators, on PTX whose mutants can be written out.
#include "testing.h"

#include "base/random.h"
#include "mutate/trial.h"
#include "sim_support.h"

#include <string.h>

static Arena arena;

static const char two_kernels[] = PTX_HEADING // lines 1 to 3
    ".func (.param .b32 out) helper(.param .b32 in) {\n"
    "  .reg .f32 %f; ld.param.f32 %f, [in]; sqrt.rn.f32 %f, %f; st.param.f32 [out], %f; ret; }\n"
    ".visible .entry other() { .reg .f32 %f; neg.f32 %f, 0f3F800000; ret; }\n"
    ".visible .entry k(.param .u64 x, .param .u32 m, .param .u32 n) {\n"
    "  .reg .pred %p; .reg .b32 %r<5>; .reg .f32 %f<3>; .reg .b64 %d<3>; .shared .b32 s[32];\n"
    "  .loc 1 10 0\n"
    "  ld.param.u64 %d0, [x]; ld.param.u32 %r0, [m]; ld.param.u32 %r1, [n];\n" // 10
    "  mov.u32 %r2, %tid.x; add.s32 %r3, %r1, 31;\n"
    "  .loc 1 11 0\n"
    "  setp.lt.s32 %p, %r2, %r3; mul.wide.s32 %d1, %r2, 4; add.s64 %d2, %d0, %d1;\n"
    "  @%p ld.global.f32 %f0, /* a; comment */\n"
    "      [%d2+-8];\n" // 15
    "  .loc 1 12 0\n"
    "  fma.rn.f32 %f1, %f0, 0f40400000, %f0; mul.f32 %f2, %f1, %f1;\n"
    "  st.shared.f32 [s], %f2; bar.sync 0; ld.shared.f32 %f2, [s];\n"
    "  { .param .b32 a; .param .b32 b; st.param.f32 [a], %f2; call (b), helper, (a); }\n"
    "  ret; }\n" // 20
    ".file 1 \"k.cu\"\n";

static Mutants mutants_of(const char *ptx, const char *kernel) {
    Names names = {0};
    if (kernel) PUSH(&arena, names, kernel);
    return find_mutants(&arena, ptx, names);
}

static const Mutant *find(Mutants mutants, const char *instruction, const char *change) {
    EACH (mutant, mutants)
        if (strstr(mutant->instruction, instruction) && strstr(mutant->change, change))
            return mutant;
    return NULL;
}

GUARDED_TEST(mutants_have_their_family_line_and_text) {
    static const struct {
        const char *instruction, *change;
        Family family;
        int line;
        const char *text;
    } wanted[] = {
        {"add.s32", "30 for 31", FAMILY_BOUNDARY, 10, "add.s32 %r3, %r1, 30;"},
        {"%tid.x", "%tid.y", FAMILY_INDEXING, 10, "mov.u32 %r2, %tid.y;"},
        {"[n]", "argument 2 for argument 3", FAMILY_INDEXING, 10, "ld.param.u32 %r1, [m];"},
        {"setp", "too high", FAMILY_BOUNDARY, 11, "kf_w, %r3, 1; setp.lt.s32 %p, %r2, kf_w; }"},
        {"mul.wide", "8 for 4", FAMILY_INDEXING, 11, "mul.wide.s32 %d1, %r2, 8;"},
        {"ld.global", "too high", FAMILY_INDEXING, 11, "@%p ld.global.f32 %f0, [%d2+-4];\n\n"},
        {"ld.global", "condition is left", FAMILY_BOUNDARY, 11, "  ld.global.f32 %f0, [%d2+-8];"},
        {"ld.global", "to f16", FAMILY_PRECISION, 11, "; @%p cvt.rn.f16.f32 kf_h, %f0; @%p cvt"},
        {"fma", "3.003 for 3", FAMILY_ARITHMETIC, 12, "%f0, 0f40403127, %f0;"},
        {"fma", "`=` for `+=`", FAMILY_SEMANTIC, 12, "mul.f32 %f1, %f0, 0f40400000;"},
        {"fma", "the line multiplies", FAMILY_PRECISION, 12, "mul.f32 %f2, kf_w, kf_x;"},
        {"bar", "before the store", FAMILY_SYNCHRONISATION, 12, "bar.sync 0;st.shared.f32"},
        {"bar", "after the load", FAMILY_SYNCHRONISATION, 12, "%f2;  ld.shared.f32 %f2, [s];bar"},
    };
    Mutants mutants = mutants_of(two_kernels, "k");
    for (int i = 0; i < COUNT_OF(wanted); i++) {
        const Mutant *mutant = find(mutants, wanted[i].instruction, wanted[i].change);
        if (!mutant) fail(KF_INTERNAL, "there is no mutant '%s'", wanted[i].change);
        assert_int_equal(mutant->family, wanted[i].family);
        assert_int_equal(mutant->line, wanted[i].line);
        assert_string_equal(mutant->file, "k.cu");
        const char *text = mutant_text(&arena, two_kernels, mutant);
        if (!strstr(text, wanted[i].text)) fail_msg("'%s' gives\n%s", mutant->change, text);
    }
}

GUARDED_TEST(only_what_the_kernel_reaches_is_mutated) {
    assert_non_null(find(mutants_of(two_kernels, "k"), "sqrt", ""));
    assert_null(find(mutants_of(two_kernels, "k"), "neg", ""));
    assert_null(find(mutants_of(two_kernels, "other"), "sqrt", ""));
    assert_non_null(find(mutants_of(two_kernels, NULL), "neg", ""));
}

static int count_lines(const char *text) {
    int lines = 0;
    for (; *text; text++) lines += *text == '\n';
    return lines;
}

GUARDED_TEST(mutants_are_distinct_and_load) {
    fresh_context((SimOptions){0});
    Table seen = {0};
    Mutants mutants = mutants_of(two_kernels, NULL);
    EACH (mutant, mutants) {
        const char *text = mutant_text(&arena, two_kernels, mutant);
        assert_string_not_equal(text, two_kernels);
        assert_int_equal(count_lines(text), count_lines(two_kernels));
        void **slot = table_slot(&seen, &arena, text, strlen(text));
        assert_null(*slot);
        *slot = mutant;
        load_kernel(text);
    }
}

static bool covers(SuiteSet cover, const SuiteSet *sets, int count) {
    for (int i = 0; i < count; i++)
        if (sets[i] && !(sets[i] & cover)) return false;
    return true;
}

GUARDED_TEST(no_cover_is_smaller) {
    enum { SUITES = 9, SETS = 14 };
    Random random = {1};
    for (int round = 0; round < 200; round++) {
        SuiteSet sets[SETS];
        for (int i = 0; i < SETS; i++) {
            sets[i] = random_bits(&random) % (1 << SUITES);
            sets[i] &= random_bits(&random);
        }
        int count = round % SETS;
        SuiteSet cover = smallest_cover(sets, count);
        assert_true(covers(cover, sets, count));
        for (SuiteSet other = 0; other < 1 << SUITES; other++)
            if (covers(other, sets, count))
                assert_true(__builtin_popcountll(other) >= __builtin_popcountll(cover));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mutants_have_their_family_line_and_text),
        cmocka_unit_test(only_what_the_kernel_reaches_is_mutated),
        cmocka_unit_test(mutants_are_distinct_and_load),
        cmocka_unit_test(no_cover_is_smaller),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
