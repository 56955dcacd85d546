// Clusters: their registers and addresses, what their barrier orders, and their faults.
#include "testing.h"

#include "base/text.h"
#include "sim_support.h"

#include <string.h>

#define ARRIVE "barrier.cluster.arrive.aligned;"
#define RELAXED "barrier.cluster.arrive.relaxed.aligned;"
#define WAIT "barrier.cluster.wait.aligned;"
#define SYNC ARRIVE WAIT
// %r9 is the thread's word in the next block of four, and %d9 the same as a generic address.
#define NEXT                                                                                       \
    "mov.u32 %r8, %cluster_ctarank; add.u32 %r8, %r8, 1; and.b32 %r8, %r8, 3;"                     \
    "mapa.shared::cluster.u32 %r9, %si, %r8; cvt.u64.u32 %d8, %si; cvta.shared.u64 %d8, %d8;"      \
    "mapa.u64 %d9, %d8, %r8;"
#define PUT "st.shared::cluster.u32 [%r9], %i;"
#define GET "ld.shared::cluster.u32 %r0, [%r9];"
#define WRITE "st.shared.u32 [%si], %i;"
#define READ "ld.shared.u32 %r0, [%si];"
#define OUT "st.global.u32 [%yi], %r0;"
#define NEIGHBOUR(apart)                                                                           \
    "xor.b32 %r1, %i, " #apart "; mad.wide.u32 %d0, %r1, 4, %z; ld.u32 %r0, [%d0];"

static CuResult run(SimOptions options, unsigned blocks, const char *body) {
    Arena arena = {0};
    Setting setting = {options, .tuning = ".explicitcluster .reqnctapercluster 4", .blocks = blocks,
                       .threads = 64};
    CuResult result = run_body_in(setting, formatted(&arena, "%s%s", NEXT, body));
    arena_free(&arena);
    return result;
}

TEST(correct_kernels_are_not_reported) {
    static const struct {
        uint32_t last; // what the last thread of two clusters stores
        const char *body;
    } cases[] = {
        {447, RELAXED WAIT PUT SYNC READ OUT},
        {319, WRITE SYNC GET OUT RELAXED WAIT},
        {319, WRITE SYNC "ld.u32 %r0, [%d9];" SYNC WRITE OUT},
        {447, RELAXED WAIT PUT "fence.acq_rel.cluster;" RELAXED WAIT READ OUT},
        // One thread releases for its block.
        {319, WRITE "bar.sync 0; setp.eq.u32 %p0, %t, 0; @%p0 barrier.cluster.arrive;"
                    "@!%p0 barrier.cluster.arrive.relaxed; barrier.cluster.wait;" GET OUT SYNC},
        {256, "st.shared.u32 [%si], 0;" SYNC "mapa.shared::cluster.u32 %r1, s+4, 3;"
              "red.relaxed.cluster.shared::cluster.add.u32 [%r1], 1;" SYNC
              "ld.shared.u32 %r0, [s+4];" OUT},
        {447, "st.u32 [%zi], %i;" SYNC NEIGHBOUR(64) OUT},
        {511, "mov.u32 %r0, %i; setp.lt.u32 %p0, %t, 40; @%p0 ret;" SYNC OUT},
        {1243,
         "mov.u32 %r0, %clusterid.x; mov.u32 %r1, %nclusterid.x; mad.lo.u32 %r0, %r0, 10, %r1;"
         "mov.u32 %r1, %cluster_nctarank; mad.lo.u32 %r0, %r0, 10, %r1;"
         "mov.u32 %r1, %cluster_ctaid.x; mad.lo.u32 %r0, %r0, 10, %r1;" OUT},
        {30, "getctarank.shared::cluster.u32 %r0, %si; getctarank.u64 %r1, %d9; mad.lo.u32 %r0, "
             "%r0, 10, %r1;"
             "isspacep.shared %p0, %d9; @%p0 trap; isspacep.shared::cluster %p0, %d9; @!%p0 trap;"
             "mov.pred %p0, %is_explicit_cluster; @!%p0 trap;" OUT},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        for (int unchecked = 0; unchecked < 2; unchecked++) {
            if (run((SimOptions){unchecked}, 8, cases[i].body))
                fail_msg("%s: %s", cases[i].body, failure_message());
            if (bench.y[511] != cases[i].last) fail_msg("%s gave %u", cases[i].body, bench.y[511]);
        }
    }
}

TEST(faults_are_reported_where_they_are) {
    static const struct {
        SimFaultKind kind;
        int line;
        const char *says, *body;
    } cases[] = {
        {SIM_FAULT_ABSENT_BLOCK, 2, "may not have started", RELAXED "\n" PUT WAIT SYNC},
        {SIM_FAULT_ABSENT_BLOCK, 2, "may have exited", WRITE SYNC "\n" GET},
        {SIM_FAULT_ABSENT_BLOCK, 2, "may have exited", WRITE SYNC ARRIVE "\n" GET WAIT},
        {SIM_FAULT_ABSENT_BLOCK, 2, "may have exited", WRITE SYNC "\n" GET ARRIVE},
        {SIM_FAULT_SHARED_RACE, 2, "read of s", SYNC PUT RELAXED WAIT "\n" READ},
        {SIM_FAULT_SHARED_RACE, 2, "read of s",
         SYNC PUT "fence.acq_rel.cta;" RELAXED WAIT "\n" READ},
        {SIM_FAULT_SHARED_RACE, 2, "read of s", SYNC PUT "bar.sync 0;\n" READ SYNC},
        {SIM_FAULT_SHARED_RACE, 2, "read of s", SYNC ARRIVE PUT WAIT "\n" READ SYNC},
        {SIM_FAULT_SHARED_RACE, 2, "write of s", WRITE SYNC GET "bar.sync 0;\n" WRITE SYNC},
        {SIM_FAULT_GLOBAL_RACE, 2, "read of z",
         "st.u32 [%zi], %i;" RELAXED WAIT "\n" NEIGHBOUR(64)},
        {SIM_FAULT_GLOBAL_RACE, 1, "write of z", "st.u32 [%zi], %i;" SYNC "\n" NEIGHBOUR(256)},
        {SIM_FAULT_UNWRITTEN, 2, "of s, which was never written", SYNC GET SYNC "\n" OUT},
        {SIM_FAULT_OUT_OF_BOUNDS, 2, "past the end of s",
         SYNC "\nst.shared::cluster.u32 [%r9+1020], 0;"},
        {SIM_FAULT_OUT_OF_BOUNDS, 2, "rank 4 in a cluster of 4",
         SYNC "mapa.shared::cluster.u32 %r9, %si, 4;\n" PUT},
        {SIM_FAULT_OUT_OF_BOUNDS, 2, "in no buffer", SYNC "\nst.shared.u32 [%r9], 0;"},
        {SIM_FAULT_BARRIER, 2, "again", ARRIVE "\n" ARRIVE},
        {SIM_FAULT_BARRIER, 2, "without having arrived", SYNC "\n" WAIT},
        {SIM_FAULT_BARRIER, 2, "never reaches", "setp.eq.u32 %p0, %i, 70; @%p0 bar.sync 0;\n" SYNC},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CuResult result = run((SimOptions){0}, 8, cases[i].body);
        const SimFault *fault = sim_fault();
        if (!fault || fault->kind != cases[i].kind || body_line(fault->place) != cases[i].line ||
            !strstr(fault->what, cases[i].says))
            fail_msg("%s: %s", cases[i].body, result ? failure_message() : "no fault");
    }
}

TEST(a_launch_must_fit_its_clusters) {
    static const char *const tunings[] = {".reqnctapercluster 5", ".reqnctapercluster 12",
                                          ".reqnctapercluster 2, 2", ".explicitcluster"};
    for (int i = 0; i < COUNT_OF(tunings); i++) {
        assert_true(run_body_in((Setting){.tuning = tunings[i], .blocks = 12, .threads = 1}, ""));
        assert_int_equal(sim_fault()->kind, SIM_FAULT_BAD_LAUNCH);
    }
    assert_false(
        run_body_in((Setting){.tuning = ".reqnctapercluster 3", .blocks = 12, .threads = 1},
                    SYNC "st.u32 [%yi], %b;"));
    for (uint32_t i = 0; i < 12; i++) assert_int_equal(bench.y[i], i);
}

TEST(a_sample_takes_whole_clusters) {
    uint64_t blocks[] = {9, 11, 30};
    assert_false(run((SimOptions){.count = true, .blocks = blocks, .block_count = 3}, 32,
                     SYNC PUT SYNC READ OUT));
    assert_int_equal(sim_counters()->blocks, 8);
    for (size_t b = 1; b < 32; b++)
        assert_int_equal(bench.y[64 * b] != 0, b / 4 == 2 || b / 4 == 7);
    assert_int_equal(sim_counters()->remote_requests, 16);
    assert_int_equal(sim_counters()->shared_requests, 32);
}

TEST(each_block_has_banks_of_its_own) {
    assert_false(run((SimOptions){.count = true}, 4,
                     SYNC "and.b32 %r1, %t, 3; mapa.shared::cluster.u32 %r9, s, %r1;" GET SYNC));
    assert_int_equal(sim_counters()->bank_conflicts, 0);
    assert_false(run((SimOptions){.count = true}, 4, SYNC "mad.lo.u32 %r9, %t, 4, %r9;" GET SYNC));
    assert_int_equal(sim_counters()->bank_conflicts, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(correct_kernels_are_not_reported),
        cmocka_unit_test(faults_are_reported_where_they_are),
        cmocka_unit_test(a_launch_must_fit_its_clusters),
        cmocka_unit_test(a_sample_takes_whole_clusters),
        cmocka_unit_test(each_block_has_banks_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
