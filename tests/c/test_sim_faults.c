// Each kind of fault is reported at its line, and correct kernels that look like it are not.
#include "testing.h"

#include "base/arena.h"
#include "sim_support.h"

#include <string.h>

#define WRITE_OWN "st.shared.u32 [%si], %t;"
#define READ_NEXT "xor.b32 %r1, %si, 4; ld.shared.u32 %r0, [%r1];"
#define READ_FAR "xor.b32 %r1, %si, 128; ld.shared.u32 %r0, [%r1];"
#define COPY "cp.async.ca.shared.global [%si], [%xi], 4; cp.async.commit_group;"
#define VOLATILE_SWAP(apart)                                                                       \
    "st.volatile.shared.u32 [%si], %t; xor.b32 %r1, %si, " #apart                                  \
    ";\nld.volatile.shared.u32 %r0, [%r1];"
#define FIRST "setp.eq.u32 %p0, %t, 0;"
// The last of four blocks to take a ticket reads what the first wrote.
#define LAST_BLOCK(fence)                                                                          \
    "st.global.u32 [%zi+4], %i;" fence                                                             \
    "atom.global.inc.u32 %r0, [%z], 9; setp.ne.u32 %p0, %r0, 3;"                                   \
    "@%p0 ret;\nld.global.u32 %r1, [%z+4]; st.global.u32 [%z], 0;"

static const struct {
    SimFaultKind kind;
    unsigned blocks, threads;
    int line, other_line; // from 1 in the body; 0 for none
    const char *buffer, *body;
} faulty[] = {
    {SIM_FAULT_OUT_OF_BOUNDS, 1, 32, 1, 0, "x", "ld.global.u32 %r0, [%xi+8100];"},
    {SIM_FAULT_OUT_OF_BOUNDS, 1, 32, 1, 0, "s", "st.shared.u32 [%si-4], 0;"},
    {SIM_FAULT_OUT_OF_BOUNDS, 1, 1, 1, 0, NULL, "ld.u32 %r0, [0];"},
    {SIM_FAULT_OUT_OF_BOUNDS, 1, 9, 2, 0, "a local array",
     ".local .b32 a[8], b[8]; mov.u64 %d0, a; mad.wide.u32 %d0, %t, 4, %d0;\nst.local.u32 [%d0], "
     "0;"},
    {SIM_FAULT_MISALIGNED, 1, 32, 1, 0, "x", "ld.global.v2.u32 {%r0, %r1}, [%xi];"},
    {SIM_FAULT_READ_ONLY, 1, 1, 1, 0, "x", "st.global.u32 [%x], 0;"},
    {SIM_FAULT_UNWRITTEN, 1, 32, 2, 1, "y",
     "ld.shared.u32 %r0, [%si];\nadd.u32 %r0, %r0, 1; st.u32 [%yi], %r0;"},
    {SIM_FAULT_UNWRITTEN, 1, 1, 2, 1, "y", "ld.u32 %r0, [%y]; setp.eq.u32 %p0, %r0, 0;\n@%p0 ret;"},
    {SIM_FAULT_UNWRITTEN, 1, 1, 1, 0, NULL, "ld.u32 %r0, [%d0];"},
    {SIM_FAULT_UNWRITTEN, 1, 16, 2, 1, "y",
     "shfl.sync.down.b32 %r0, %t, 1, 31, -1;\nst.u32 [%yi], %r0;"},
    {SIM_FAULT_UNWRITTEN, 1, 1, 1, 1, "y", "red.global.add.f32 [%y], 1.0;"},
    {SIM_FAULT_SHARED_RACE, 1, 32, 2, 1, "s", WRITE_OWN "\n" READ_NEXT},
    {SIM_FAULT_SHARED_RACE, 1, 64, 1, 2, "s", WRITE_OWN "bar.warp.sync -1;\n" READ_FAR},
    {SIM_FAULT_SHARED_RACE, 1, 64, 1, 2, "s", WRITE_OWN "bar.sync 0;" READ_FAR "\n" WRITE_OWN},
    {SIM_FAULT_SHARED_RACE, 1, 64, 1, 2, "s", VOLATILE_SWAP(128)},
    {SIM_FAULT_GLOBAL_RACE, 64, 1, 1, 1, "y", "st.global.u32 [%y], %b;"},
    {SIM_FAULT_GLOBAL_RACE, 2, 1, 2, 1, "z", "ld.u32 %r0, [%zi+4];\nst.u32 [%zi], 1;"},
    {SIM_FAULT_GLOBAL_RACE, 4, 1, 2, 1, "z", LAST_BLOCK("")},
    {SIM_FAULT_BARRIER, 1, 64, 2, 1, NULL,
     "setp.lt.u32 %p0, %t, 32; @!%p0 bar.sync 0;\n@%p0 bar.sync 0;"},
    {SIM_FAULT_BARRIER, 1, 32, 1, 2, NULL, FIRST "@%p0 bar.warp.sync -1;\nbar.sync 0;"},
    {SIM_FAULT_ASYNC_COPY, 1, 32, 2, 1, "s",
     COPY "cp.async.wait_group 1;\nld.shared.u32 %r0, [%si];"},
    {SIM_FAULT_SHARED_RACE, 1, 32, 2, 1, "s", COPY "bar.sync 0; cp.async.wait_all;\n" READ_NEXT},
    {SIM_FAULT_BAD_LAUNCH, 1, 1025, 0, 0, NULL, ""},
    {SIM_FAULT_BAD_LAUNCH, 0, 1, 0, 0, NULL, ""},
    {SIM_FAULT_ENDLESS, 4, 64, 2, 0, NULL, "\nL: bra L;"},
    {SIM_FAULT_ENDLESS, 4, 1, 1, 0, NULL,
     "L: ld.volatile.u32 %r0, [%z]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L;"},
    {SIM_FAULT_TRAP, 1, 1, 1, 0, NULL, "trap;"},
};

TEST(faults_are_reported_where_they_are) {
    for (int i = 0; i < COUNT_OF(faulty); i++) {
        CuResult result = run_body(faulty[i].blocks, faulty[i].threads, faulty[i].body);
        const SimFault *fault = sim_fault();
        if (!result || !fault || fault->kind != faulty[i].kind ||
            body_line(fault->place) != faulty[i].line ||
            body_line(fault->other) != faulty[i].other_line ||
            strcmp(fault->buffer ? fault->buffer : "", faulty[i].buffer ? faulty[i].buffer : "") !=
                0)
            fail_msg("%s: %s", faulty[i].body, result ? failure_message() : "no fault");
    }
}

static const struct {
    unsigned blocks, threads;
    uint32_t second_word; // of z
    const char *body;
} correct[] = {
    {1, 32, 0, WRITE_OWN "bar.warp.sync -1;" READ_NEXT},
    {1, 64, 0, WRITE_OWN "bar.sync 0;" READ_FAR "bar.sync 0;" WRITE_OWN},
    {1, 96, 0, "setp.ge.u32 %p0, %t, 64; @%p0 ret;" WRITE_OWN "bar.sync 0;" READ_FAR},
    {1, 64, 0,
     "setp.ge.u32 %p0, %t, 32; @%p0 " WRITE_OWN
     "@%p0 bar.arrive 1, 64; @%p0 ret; bar.sync 1, 64;" READ_FAR},
    {1, 64, 0, COPY "cp.async.wait_group 0; bar.sync 0;" READ_FAR "st.u32 [%yi], %r0;"},
    {8, 64, 7, "st.global.u32 [%z+4], 7;"},
    {8, 64, 1, "ld.u32 %r0, [%zi]; add.u32 %r0, %r0, %i; st.u32 [%zi], %r0;"},
    {8, 64, 512, "red.global.add.u32 [%z+4], 1;"},
    {4, 1, 0, LAST_BLOCK("membar.gl;")},
    // Unwritten bits that are shuffled, packed, masked away and not selected.
    {1, 32, 0,
     "shfl.sync.bfly.b32 %r1, %r9, 1, 31, -1; cvt.u16.u32 %h0, %r1; mov.b32 %r2, {%h0, 5};"
     "shr.u32 %r2, %r2, 16; setp.lt.u32 %p0, %t, 99; selp.b32 %r0, %r2, %r1, %p0; st.u32 [%yi], "
     "%r0;"},
    // An address that may be in either of two local arrays.
    {1, 2, 0,
     ".local .b32 a[8], b[8]; mov.u64 %d0, a;" FIRST
     "@%p0 mov.u64 %d0, b; st.local.u32 [%d0+28], 0;"},
    // A lock that every thread takes.
    {3, 40, 120,
     "L: atom.cas.b32 %r0, [%z], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra L; ld.u32 %r1, [%z+4];"
     "add.u32 %r1, %r1, 1; st.u32 [%z+4], %r1; membar.gl; atom.exch.b32 %r2, [%z], 0;"},
    // The system's shared memory, which cooperative groups update without clearing.
    {1, 64, 0,
     "mov.u32 %r0, %reserved_smem_offset_1; atom.shared.and.b32 %r1, [%r0], 1; st.u32 [%yi], %r1;"},
    {1, 64, 0, VOLATILE_SWAP(4)},
    // The first warp spins on a flag that the second sets.
    {1, 64, 0,
     WRITE_OWN "bar.sync 0; setp.ge.u32 %p0, %t, 32; @%p0 st.volatile.shared.u32 [s], 1;"
               "L: ld.volatile.shared.u32 %r0, [s]; setp.eq.u32 %p1, %r0, 0; @%p1 bra L;"},
    // A barrier over the grid.
    {9, 1, 9,
     "red.add.u32 [%z+4], 1; L: ld.volatile.u32 %r0, [%z+4]; setp.lt.u32 %p0, %r0, 9; @%p0 bra L;"},
    // A compare-and-swap loop that starts from a plain load.
    {2, 32, 64,
     "ld.u32 %r0, [%z+4]; L: mov.b32 %r1, %r0; add.u32 %r2, %r1, 1; atom.cas.b32 %r0, [%z+4], %r1, "
     "%r2;"
     "setp.ne.u32 %p0, %r0, %r1; @%p0 bra L;"},
};

TEST(correct_kernels_are_not_reported) {
    for (int i = 0; i < COUNT_OF(correct); i++) {
        if (run_body(correct[i].blocks, correct[i].threads, correct[i].body))
            fail_msg("%s: %s", correct[i].body, failure_message());
        if (bench.z[1] != correct[i].second_word)
            fail_msg("%s gave %u", correct[i].body, bench.z[1]);
    }
}

TEST(a_loop_is_endless_as_soon_as_it_repeats) {
    static const char *const endless[] = {
        "L: xor.b32 %r0, %t, 1; bar.sync 0; bra L;",
        "L: ld.volatile.u32 %r0, [%z]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L;",
        "L: atom.cas.b32 %r0, [%z], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra L;",
    };
    for (int i = 0; i < COUNT_OF(endless); i++) {
        assert_int_equal(run_body_with((SimOptions){0}, "", 3, 64, endless[i]),
                         CU_ERROR_LAUNCH_TIMEOUT);
        assert_non_null(strstr(sim_fault()->what, "nothing changed"));
    }
    // The first block waits while the second only counts, and the third waits for the clock.
    assert_false(run_body_with(
        (SimOptions){0}, "", 3, 1,
        "setp.eq.u32 %p0, %b, 0; @%p0 bra W; setp.eq.u32 %p0, %b, 2; @%p0 bra T; mov.u32 %r1, 0;"
        "C: ld.volatile.u32 %r0, [%z+4]; add.u32 %r1, %r1, %r0; add.u32 %r1, %r1, 1; setp.lt.u32 "
        "%p0, %r1, 3000; @%p0 bra C;"
        "st.volatile.u32 [%z], 1; W: ld.volatile.u32 %r0, [%z]; setp.eq.u32 %p0, %r0, 0; @%p0 bra "
        "W; ret;"
        "T: mov.u32 %r2, %clock; shr.u32 %r2, %r2, 20; setp.eq.u32 %p1, %r2, 0; @%p1 bra T;"));
}

TEST(a_report_is_the_same_on_any_number_of_threads) {
    for (int round = 0; round < 12; round++) {
        run_body_with((SimOptions){.threads = 1 + round % 4}, "", 64, 32,
                      "rem.u32 %r0, %i, 1000; mad.wide.u32 %d0, %r0, 4, %y; st.u32 [%d0], %i;");
        assert_non_null(sim_fault());
        assert_int_equal(sim_fault()->place.block[0], 31);
        assert_int_equal(sim_fault()->place.thread[0], 8);
        assert_int_equal(sim_fault()->other.block[0], 0);
    }
}

TEST(an_inlined_line_leads_back_to_the_kernel_s_file) {
    run_body_with((SimOptions){0}, ".file 1 \"mine.cu\" .file 2 \"lib.h\"", 1, 1,
                  ".loc 1 7 3\n.loc 2 50 1, function_name f, inlined_at 1 7 3\n"
                  ".loc 2 90 1, function_name g, inlined_at 2 50 1\ntrap;");
    assert_non_null(sim_fault());
    assert_string_equal(sim_fault()->place.source.file, "mine.cu");
    assert_int_equal(sim_fault()->place.source.line, 7);
    assert_int_equal(sim_fault()->place.inner.line, 90);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_are_reported_where_they_are),
        cmocka_unit_test(correct_kernels_are_not_reported),
        cmocka_unit_test(a_loop_is_endless_as_soon_as_it_repeats),
        cmocka_unit_test(a_report_is_the_same_on_any_number_of_threads),
        cmocka_unit_test(an_inlined_line_leads_back_to_the_kernel_s_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
