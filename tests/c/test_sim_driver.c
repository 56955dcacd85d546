// The driver's table, malformed text, counters and samples.
#include "testing.h"

#include "base/arena.h"
#include "sim_support.h"

#include <stdio.h>
#include <string.h>

#define assert_says(text)                                                                          \
    (strstr(failure_message(), text) ? (void)0 : fail_msg("%s", failure_message()))

TEST(malformed_text_is_refused_with_its_line) {
    static const char *const bodies[] = {"add.u32 %r0, %r1;",      "add.u32 %r0, %r1, %q;",
                                         "add.u32 %r0, %r1, %d0;", "frobnicate %r0;",
                                         "bra nowhere;",           "mov.u32 %r0, 0x;",
                                         "ld.u32 %r0, %x;",        "/* open",
                                         "mov.u32 %r10, 1;",       "@%r0 ret;",
                                         ".reg .b32 %t;",          "mov.u32 %r0, 1 / 0;"};
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        assert_int_equal(run_body(1, 1, bodies[i]), CU_ERROR_INVALID_PTX);
        assert_int_equal(failure_status(), KF_BAD_INPUT);
        assert_says("PTX line 20: ");
    }
}

static CuResult run_nested(const char *form, const char *marks, int depth) {
    char open[100] = "", close[100] = "", body[300];
    memset(open, marks[0], (size_t)depth);
    memset(close, marks[1], (size_t)depth);
    snprintf(body, sizeof body, form, open, close);
    return run_body(1, 1, body);
}

TEST(nesting_is_refused_past_its_limit) {
    assert_int_equal(run_nested("%s %s", "{}", 63), CU_SUCCESS); // within the kernel's own
    assert_int_equal(run_nested("%s %s", "{}", 64), CU_ERROR_NOT_SUPPORTED);
    assert_says("braces may nest at most 64 deep");
    assert_int_equal(run_nested("mov.u32 %%r0, %s1%s;", "()", 64), CU_SUCCESS);
    assert_int_equal(run_nested("mov.u32 %%r0, %s1%s;", "()", 65), CU_ERROR_NOT_SUPPORTED);
    assert_says("an expression may nest at most 64 deep");
}

TEST(what_is_lacking_is_refused_only_where_it_is_reached) {
    assert_int_equal(run_body(1, 1, "tcgen05.fence::after_thread_sync;"), CU_ERROR_NOT_SUPPORTED);
    assert_says("PTX line 20: the simulator lacks `tcgen05.fence::after_thread_sync`");
    assert_int_equal(run_body(1, 1, "ld.global.L9::far.u32 %r0, [%xi];"), CU_ERROR_NOT_SUPPORTED);
    assert_says("`.L9::far`");
    assert_int_equal(run_body_with((SimOptions){0}, ".func f { brkpt; }", 1, 1, ""), CU_SUCCESS);
    assert_int_equal(run_body_with((SimOptions){0}, ".func f { brkpt; }", 1, 1, "call f;"),
                     CU_ERROR_NOT_SUPPORTED);
}

TEST(counters_show_sectors_and_conflicts) {
    assert_int_equal(
        run_body_with(
            (SimOptions){.count = true}, "", 2, 32,
            "mad.wide.u32 %d0, %t, 64, %x; ld.global.u32 %r0, [%d0]; st.global.u32 [%yi], %r0;"
            "mad.lo.u32 %r1, %t, 12, %si; st.shared.u32 [%r1], 0;"
            "st.shared.v4.u32 [%r1], {0, 0, 0, 0};"),
        CU_SUCCESS);
    const SimCounters *counters = sim_counters();
    assert_int_equal(counters->global_loads.sectors, 64);
    assert_int_equal(counters->global_loads.bytes, 256);
    assert_int_equal(counters->global_stores.sectors, 8);
    assert_int_equal(counters->global_stores.widths[2], 2);
    assert_int_equal(counters->bank_conflicts, 2 * 3);
    assert_int_equal(counters->by_class[SIM_CLASS_MEMORY], 2 * 4);
    assert_int_equal(counters->thread_instructions, 32 * counters->warp_instructions);
}

TEST(traffic_is_kept_for_each_buffer) {
    assert_false(
        run_body_with((SimOptions){.count = true, .threads = 2}, "", 4, 32,
                      "mad.wide.u32 %d0, %t, 16, %x; ld.global.nc.L1::no_allocate.L2::128B.v4.u32 "
                      "{%r0, %r1, %r2, %r3}, [%d0];"
                      "setp.lt.u32 %p0, %t, 8; selp.b64 %d1, %yi, %zi, %p0; st.u32 [%d1], %r0;"));
    int count;
    const SimBufferTraffic *traffic = sim_buffer_traffic(&count);
    assert_int_equal(count, 3);
    assert_string_equal(traffic[0].name, "x");
    assert_int_equal(traffic[0].loads.sectors, 4 * 16);
    assert_int_equal(traffic[0].loads.widths[4], 4);
    assert_int_equal(traffic[0].stores.requests, 0);
    assert_int_equal(traffic[1].stores.sectors, 4 * 1);
    assert_int_equal(traffic[2].stores.sectors, 4 * 3);
    assert_int_equal(traffic[2].buffer, bench.pointers[2]);
}

TEST(a_chip_refuses_what_it_lacks) {
    static const struct {
        int chip;
        const char *target, *body, *complaint;
    } cases[] = {
        {0, "sm_120", "", NULL},
        {120, "sm_80", "max.NaN.f32 %r0, %t, %t; cvt.rn.bf16x2.f32 %r1, %r0, %r0;", NULL},
        {89, "sm_90", "", "line 2: code for sm_90 does not run on an sm_89"},
        {100, "sm_90a", "", "does not run"},
        {103, "sm_100f", "", NULL},
        {120, "sm_100f", "", "does not run"},
        {90, "sm_89", "barrier.cluster.arrive;", "line 20: `barrier.cluster.arrive` needs sm_90"},
        {0, "sm_80", "mov.u32 %r0, %cluster_ctarank;", "needs sm_90"},
        {0, "sm_80", "add.rn.bf16x2 %r0, %t, %t;", "needs sm_90"},
        {0, "sm_80", "cvt.rn.satfinite.e4m3x2.f32 %h0, %t, %t;", "needs sm_89"},
        {0, "sm_100a", "wgmma.fence.sync.aligned;", "needs sm_90a"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Setting setting = {.chip = {cases[i].chip, 99 << 10, 100},
                           .target = cases[i].target,
                           .blocks = 1,
                           .threads = 1};
        assert_int_equal(run_body_in(setting, cases[i].body),
                         cases[i].complaint ? CU_ERROR_INVALID_PTX : CU_SUCCESS);
        if (cases[i].complaint) assert_says(cases[i].complaint);
    }
    fresh_context((SimOptions){0});
    int minor = 0;
    assert_false(sim_present_as((SimChip){89, 99 << 10, 128}) ||
                 sim_driver.device_attribute(&minor, CU_DEVICE_COMPUTE_CAPABILITY_MINOR, 0));
    assert_int_equal(minor, 9);
    CuFunction k = load_kernel(".version 8.0\n.target sm_80\n.entry k() {}");
    assert_false(
        sim_driver.function_set_attribute(k, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, 99 << 10));
    assert_true(
        sim_driver.function_set_attribute(k, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, 100 << 10));
}

TEST(without_checks_results_and_bounds_stay) {
    SimOptions unchecked = {.unchecked = true};
    assert_false(run_body_with(
        unchecked, "", 1, 64,
        "st.shared.u32 [%si], %t; bar.sync 0; xor.b32 %r1, %si, 128; ld.shared.u32 %r0, [%r1];"
        "ld.shared.u32 %r1, [s+20]; add.u32 %r0, %r0, %r1; st.u32 [%yi], %r0;"));
    for (uint32_t t = 0; t < 64; t++) assert_int_equal(bench.y[t], (t ^ 32) + 5);
    assert_int_equal(run_body_with(unchecked, "", 1, 32, "ld.shared.u32 %r0, [%si+900];"),
                     CU_ERROR_ILLEGAL_ADDRESS);
}

TEST(a_sample_writes_only_its_own_outputs) {
    uint64_t blocks[] = {5, 1ULL << 40, 2, 5};
    assert_int_equal(run_body_with((SimOptions){.blocks = blocks, .block_count = 4}, "", INT32_MAX,
                                   8, "st.global.u32 [%yi], %i;"),
                     CU_SUCCESS);
    assert_int_equal(sim_counters()->blocks, 2);
    uint8_t written[sizeof bench.y];
    assert_int_equal(sim_written(bench.pointers[1], sizeof written, written), CU_SUCCESS);
    for (size_t i = 0; i < sizeof written; i++)
        assert_int_equal(written[i], i / 32 == 2 || i / 32 == 5);
}

TEST(the_table_behaves_as_the_driver_does) {
    const Driver *d = &sim_driver;
    fresh_context((SimOptions){0});
    CuFunction k = load_kernel(
        PTX_HEADING ".extern .shared .b8 s[]; .entry k(.param .u64 p) { .reg .b64 a;"
                    "st.shared.u8 [s+59999], 0; ld.param.u64 a, [p]; red.add.u32 [a], 1; }");
    CuPointer a = 0, b = 0;
    CuStream stream = NULL;
    uint32_t word = 0;
    const char *name = NULL;
    assert_false(d->stream_create(&stream, 0) || d->mem_alloc(&a, 4) || d->mem_alloc(&b, 4) ||
                 d->mem_set(a, 1, 4, stream));
    assert_int_equal(d->launch(k, 1, 1, 1, 1, 1, 1, 60000, stream, (void *[]){&a}, NULL),
                     CU_ERROR_INVALID_VALUE);
    assert_false(d->function_set_attribute(k, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000) ||
                 d->launch(k, 3, 1, 1, 1, 1, 1, 60000, stream, (void *[]){&a}, NULL) ||
                 d->copy_on_device(b, a, 4, stream) || d->stream_synchronize(stream) ||
                 d->copy_to_host(&word, b, 4));
    assert_int_equal(word, 0x01010104);
    assert_int_equal(d->copy_to_host(&word, b + 1, 4), CU_ERROR_INVALID_VALUE);
    assert_false(d->mem_free(a) || d->stream_destroy(stream));
    assert_int_equal(d->stream_synchronize(stream), CU_ERROR_INVALID_HANDLE);
    assert_false(
        d->error_name(d->launch(k, 1, 1, 1, 1, 1, 1, 60000, NULL, (void *[]){&a}, NULL), &name));
    assert_string_equal(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(malformed_text_is_refused_with_its_line),
        cmocka_unit_test(nesting_is_refused_past_its_limit),
        cmocka_unit_test(what_is_lacking_is_refused_only_where_it_is_reached),
        cmocka_unit_test(counters_show_sectors_and_conflicts),
        cmocka_unit_test(traffic_is_kept_for_each_buffer),
        cmocka_unit_test(a_chip_refuses_what_it_lacks),
        cmocka_unit_test(without_checks_results_and_bounds_stay),
        cmocka_unit_test(a_sample_writes_only_its_own_outputs),
        cmocka_unit_test(the_table_behaves_as_the_driver_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
