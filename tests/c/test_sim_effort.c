// Launches that run only as many blocks as an effort pays for.
#include "testing.h"

#include "sim_support.h"

enum { BLOCKS = 64, THREADS = 32, SOME = 1500, PLENTY = 1 << 20 };

#define COPY "ld.global.u32 %r0, [%xi]; st.global.u32 [%yi], %r0;"

static void run_with(uint64_t effort, const char *body) {
    SimOptions options = {.effort = effort};
    assert_int_equal(run_body_with(options, "", BLOCKS, THREADS, body), CU_SUCCESS);
}

static int state_of(int buffer, int word) {
    SimKnown known;
    assert_int_equal(sim_known(bench.pointers[buffer], &known), CU_SUCCESS);
    return known.states ? (int)(known.states[word * sizeof(uint32_t)] ^ known.fill) : BYTE_DEFINED;
}

static int count_known(int buffer) {
    int count = 0;
    for (int i = 0; i < WORDS; i++) count += state_of(buffer, i) == BYTE_DEFINED;
    return count;
}

TEST(a_launch_within_the_effort_runs_once_and_in_full) {
    run_with(PLENTY, "ld.global.u32 %r0, [%zi]; add.u32 %r0, %r0, 1; st.global.u32 [%zi], %r0;");
    assert_int_equal(sim_counters()->blocks, BLOCKS);
    assert_int_equal(count_known(2), WORDS);
    for (int i = 0; i < WORDS; i++) assert_int_equal(bench.z[i], 1);
}

TEST(a_sample_has_both_ends_and_leaves_the_rest_unknown) {
    run_with(SOME, COPY);
    assert_in_range(sim_counters()->blocks, 3, BLOCKS - 1);
    assert_int_equal(count_known(1), sim_counters()->blocks * THREADS);
    assert_int_equal(state_of(1, 0), BYTE_DEFINED);
    assert_int_equal(state_of(1, WORDS - 1), BYTE_DEFINED);
    for (int i = 0; i < WORDS; i++)
        assert_true(state_of(1, i) == BYTE_UNKNOWN || bench.y[i] == (uint32_t)i);
}

TEST(a_run_from_the_start_leaves_only_the_first_blocks_known) {
    SimOptions options = {.effort = SOME, .from_start = true};
    assert_int_equal(run_body_with(options, "", BLOCKS, THREADS, COPY), CU_SUCCESS);
    int ran = (int)sim_counters()->blocks;
    assert_in_range(ran, 3, BLOCKS - 1);
    for (int i = 0; i < WORDS; i++)
        assert_int_equal(state_of(1, i), i < ran * THREADS ? BYTE_DEFINED : BYTE_UNKNOWN);
}

TEST(a_buffer_stays_known_only_if_no_block_could_write_it) {
    run_with(SOME, "ld.global.u32 %r0, [%zi]; st.global.u32 [%yi], %r0;");
    assert_int_equal(count_known(2), WORDS);
    run_with(SOME, COPY "setp.eq.u32 %p0, %r0, 9999; selp.b64 %d0, %zi, %yi, %p0;"
                        "@%p0 st.global.u32 [%d0], %r0;");
    assert_int_equal(count_known(2), 0);
}

TEST(what_atomics_accumulate_in_a_sample_is_unknown) {
    run_with(SOME, COPY "red.global.add.u32 [%z], 1;");
    assert_int_equal(state_of(2, 0), BYTE_UNKNOWN);
    assert_true(count_known(1) > 0);
    run_with(PLENTY, COPY "red.global.add.u32 [%z], 1;");
    assert_int_equal(state_of(2, 0), BYTE_DEFINED);
    assert_int_equal(bench.z[0], WORDS);
}

TEST(a_sampled_block_that_takes_a_ticket_is_left_out_with_its_earlier_writes) {
    run_with(SOME, COPY "atom.global.add.u32 %r1, [%z], 1; st.shared.u32 [%si], %r1;");
    assert_int_equal(sim_counters()->blocks, 0);
    assert_int_equal(count_known(1), 0);
}

TEST(a_block_that_is_too_long_is_no_fault_but_a_repeating_one_is) {
    run_with(SOME, COPY "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 1; setp.ne.u32 %p0, %r1, 0;"
                        "@%p0 bra again;");
    assert_true(sim_counters()->blocks_too_long > 0);
    assert_int_equal(count_known(1), 0);
    const char *no_way_out = "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 1; bra again;";
    assert_int_equal(run_body_with((SimOptions){.effort = SOME}, "", BLOCKS, THREADS, no_way_out),
                     CU_ERROR_LAUNCH_TIMEOUT);
    assert_int_equal(run_body_with((SimOptions){.effort = PLENTY}, "", 1, 1, "again: bra again;"),
                     CU_ERROR_LAUNCH_TIMEOUT);
}

TEST(a_grid_that_is_too_small_for_its_output_shows_in_a_sample) {
    SimKnown known;
    run_with(SOME, "setp.lt.u32 %p0, %t, 8; @%p0 st.global.u32 [%yi], %i;");
    sim_known(bench.pointers[1], &known);
    assert_int_equal(known.unreached, sizeof bench.y / 4 * 3);
    run_with(SOME, COPY);
    sim_known(bench.pointers[1], &known);
    assert_int_equal(known.unreached, 0);
}

static CuResult copy(CuPointer to, CuPointer from) {
    CuFunction kernel = load_kernel(
        PTX_HEADING ".entry k(.param .u64 to, .param .u64 from) { .reg .b32 %r<2>; .reg .b64 %d<3>;"
                    "mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %r0, %r0, 32, %r1;"
                    "mul.wide.u32 %d0, %r0, 4; ld.param.u64 %d1, [to]; ld.param.u64 %d2, [from];"
                    "add.u64 %d1, %d1, %d0; add.u64 %d2, %d2, %d0;"
                    "ld.global.u32 %r0, [%d2]; st.global.u32 [%d1], %r0; ret; }");
    return sim_driver.launch(kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, (void *[]){&to, &from},
                             NULL);
}

TEST(disjoint_parts_of_a_buffer_stay_known_unless_they_are_written) {
    static uint32_t parts[2][WORDS];
    for (int disjoint = 0; disjoint < 2; disjoint++) {
        fresh_context((SimOptions){.effort = SOME, .from_start = true, .disjoint = disjoint});
        CuPointer x = map_buffer("x", bench.x, sizeof bench.x, 0);
        CuPointer both = bench.pointers[1] =
            map_buffer("parts", parts, sizeof parts, SIM_UNWRITTEN);
        assert_int_equal(copy(both, x), CU_SUCCESS);
        assert_int_equal(copy(both + sizeof *parts, both), CU_SUCCESS);
        assert_int_equal(state_of(1, 0), disjoint ? BYTE_DEFINED : BYTE_UNKNOWN);
        assert_int_equal(state_of(1, WORDS), BYTE_DEFINED);
        sim_describe(x, NULL, SIM_UNKNOWN);
        assert_int_equal(copy(both, x), CU_SUCCESS);
        assert_int_equal(count_known(1), 0);
    }
}

TEST(a_launch_that_reads_only_unknown_bytes_still_shows_its_faults) {
    fresh_context((SimOptions){.effort = SOME});
    CuPointer x = map_buffer("x", bench.x, sizeof bench.x, 0);
    CuPointer y = bench.pointers[1] = map_buffer("y", bench.y, sizeof bench.y, SIM_UNWRITTEN);
    sim_describe(x, NULL, SIM_UNKNOWN);
    assert_int_equal(copy(y, x), CU_SUCCESS);
    assert_int_equal(count_known(1), 0);
    assert_int_equal(copy(y + sizeof *bench.y, x), CU_ERROR_ILLEGAL_ADDRESS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_launch_within_the_effort_runs_once_and_in_full),
        cmocka_unit_test(a_sample_has_both_ends_and_leaves_the_rest_unknown),
        cmocka_unit_test(a_run_from_the_start_leaves_only_the_first_blocks_known),
        cmocka_unit_test(a_buffer_stays_known_only_if_no_block_could_write_it),
        cmocka_unit_test(what_atomics_accumulate_in_a_sample_is_unknown),
        cmocka_unit_test(a_sampled_block_that_takes_a_ticket_is_left_out_with_its_earlier_writes),
        cmocka_unit_test(a_block_that_is_too_long_is_no_fault_but_a_repeating_one_is),
        cmocka_unit_test(a_grid_that_is_too_small_for_its_output_shows_in_a_sample),
        cmocka_unit_test(disjoint_parts_of_a_buffer_stay_known_unless_they_are_written),
        cmocka_unit_test(a_launch_that_reads_only_unknown_bytes_still_shows_its_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
