// The variants of an export take every size, on random programs.
#include "testing.h"

#include "check/inputs.h"
#include "export/library.h"
#include "random_program.h"
#include "runtime/source.h"

enum { SEEDS = 40, PRODUCT_SEEDS = 6, CALLS = 200 };

static bool has_work(const Graph *graph, const int64_t *sizes) {
    EACH (arg, graph->args) {
        bool filled = arg_is_written(arg);
        for (int d = 0; d < arg->shape.rank; d++) filled &= size_value(arg->shape.at[d], sizes) > 0;
        if (filled) return true;
    }
    return false;
}

// By one that asks nothing of alignment.
static bool is_taken(const Routine *f, const int64_t *sizes) {
    EACH (variant, f->variants) {
        bool holds = variant->plan->target.any_size || !variant->plan->target.subgroup;
        EACH (guard, variant->plan->assumptions.guards) holds &= size_value(*guard, sizes) >= 0;
        if (holds) return true;
    }
    return false;
}

// Returns how many calls it tried.
static int check_coverage(uint64_t seed, const char *language) {
    RandomProgram program;
    random_program(&program, seed);
    const Graph *graph = program.graph;
    Arena arena = {0};
    ExportFunction given = {graph, "f", NEW_ARRAY(&arena, Origin, graph->args.count)};
    PUSH(&arena, given.calls, program.sizes);
    Library library = {&arena, .threads = 3};
    library.target = source_target(&arena, language, NULL, &library.printer);
    Routine f = {&given, graph, "f"};
    int tried = 0;
    if (sizes_are_met(graph, program.sizes)) choose_variants(&library, &f);
    for (int call = 0; f.variants.count && call < CALLS; call++) {
        int64_t sizes[RANDOM_SYMBOLS];
        for (int i = 0; i < RANDOM_SYMBOLS; i++)
            sizes[i] =
                random_between(&program.random, 0, 1 << random_between(&program.random, 0, 13));
        if (!sizes_are_met(graph, sizes) || !has_work(graph, sizes)) continue;
        if (!is_taken(&f, sizes))
            fail_msg("seed %lu in %s: no variant takes %ld, %ld, %ld", seed, language, sizes[0],
                     sizes[1], sizes[2]);
        tried++;
    }
    arena_free(&arena);
    graph_release(program.graph);
    return tried;
}

GUARDED_TEST(every_size_has_a_variant) {
    int tried = 0;
    for (uint64_t i = 0; i < SEEDS + PRODUCT_SEEDS; i++) {
        uint64_t seed = i < SEEDS ? i : FIRST_PRODUCT_SEED + i;
        tried += check_coverage(seed, "c") + check_coverage(seed, "cuda");
    }
    assert_true(tried > SEEDS * CALLS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_size_has_a_variant)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
