// Compiled random programs against the reference evaluator. tool_random runs many more.
#include "testing.h"

#include "random_program.h"

#include <stdlib.h>

static void compare_seeds(int first, int count, const char *device, const char *codegen) {
    int compared = 0;
    if (!KF_HAVE_LLVM) count = MIN(count, 60);
#ifdef __SANITIZE_ADDRESS__
    count = MAX(count / 4, 4);
#endif
    for (int seed = first; seed < first + count; seed++)
        compared += compare_random_program((uint64_t)seed, device, codegen);
    assert_true(compared > count * 3 / 2);
}

GUARDED_TEST(random_programs_agree) { compare_seeds(0, 400, "cpu", NULL); }
GUARDED_TEST(random_programs_agree_through_c) { compare_seeds(1000, 40, "cpu", "cc"); }
GUARDED_TEST(random_programs_agree_on_the_simulator) { compare_seeds(5000, 400, "sim", "ptx"); }
GUARDED_TEST(random_products_agree) { compare_seeds(FIRST_PRODUCT_SEED, 40, "cpu", NULL); }
GUARDED_TEST(random_products_agree_on_the_simulator) {
    compare_seeds(FIRST_PRODUCT_SEED + 2000, 80, "sim", "ptx");
}
GUARDED_TEST(random_products_agree_through_c) {
    compare_seeds(FIRST_PRODUCT_SEED + 1000, 4, "cpu", "cc");
}

GUARDED_TEST(random_orders_agree) {
    compare_seeds(FIRST_ORDER_SEED, 80, "cpu", NULL);
    compare_seeds(FIRST_ORDER_SEED + 200, 6, "cpu", "cc");
    compare_seeds(FIRST_ORDER_SEED + 100, 60, "sim", "ptx");
}

// Kinds that one seed in many thousands has.
GUARDED_TEST(rare_programs_agree) {
    const int seeds[] = {
        108368,     // a gather by a sum's result
        133320,     // an empty tensor with huge sizes
        152005,     // a divisor that one kernel makes safe, and another loads in a partial vector
        1000104049, // an operand that stays along the depth, and ends in a partial vector
        1000111068,
        2000101026, // a scatter with a huge source
        2000198070, // one of several results that equals a `mut` parameter, read after an update
    };
    for (int i = 0; i < COUNT_OF(seeds); i++)
        assert_true(compare_random_program((uint64_t)seeds[i], "cpu", NULL) > 0);
}

GUARDED_TEST(random_programs_agree_on_narrower_vectors) {
#if defined(__x86_64__)
    for (int level = __builtin_cpu_supports("avx512f") ? 0 : 1; level < 2; level++) {
        setenv("KERNFUSE_ISA", level ? "sse2" : "avx2", 1);
        compare_seeds(2000 + 1000 * level, 100, "cpu", NULL);
        compare_seeds(FIRST_PRODUCT_SEED + 2000 + 1000 * level, 8, "cpu", NULL);
    }
    unsetenv("KERNFUSE_ISA");
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_programs_agree),
        cmocka_unit_test(random_programs_agree_through_c),
        cmocka_unit_test(random_programs_agree_on_the_simulator),
        cmocka_unit_test(random_products_agree),
        cmocka_unit_test(random_products_agree_on_the_simulator),
        cmocka_unit_test(random_products_agree_through_c),
        cmocka_unit_test(random_orders_agree),
        cmocka_unit_test(rare_programs_agree),
        cmocka_unit_test(random_programs_agree_on_narrower_vectors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
