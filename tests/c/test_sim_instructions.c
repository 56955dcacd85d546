// Single instructions against values worked out from the PTX ISA, and whole warps' instructions.
#include "testing.h"

#include "base/dtype.h"
#include "base/text.h"
#include "sim/real.h"
#include "sim_support.h"

// The instructions leave their result in %r0.
static const struct {
    const char *code;
    uint32_t result;
} cases[] = {
    {"add.sat.s32 %r0, 0x7fffffff, 5;", 0x7fffffff},
    {"mul.hi.s32 %r0, -2, 3;", 0xffffffff},
    {"mul.hi.u32 %r0, -2, 3;", 2},
    {"mul.hi.u64 %d0, -1, -1; cvt.u32.u64 %r0, %d0;", 0xfffffffe},
    {"mul.wide.s16 %r0, -3, 1000;", (uint32_t)-3000},
    {"div.s32 %r0, -7, 2;", (uint32_t)-3},
    {"rem.s32 %r0, -7, 2;", (uint32_t)-1},
    {"div.s32 %r0, 0x80000000, -1;", 0x80000000},
    {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0;", 6},
    {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0;", 4},
    {"sub.cc.u32 %r1, 1, 1; subc.u32 %r0, 5, 0;", 5},
    {"sub.cc.u32 %r1, 0, 1; addc.u32 %r0, 5, 0;", 5},
    {"sub.cc.u64 %d0, 1, 0; addc.u32 %r0, 5, 0;", 6},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shr.s32 %r0, -8, 99;", 0xffffffff},
    {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
    {"bfe.s32 %r0, 0xf80, 7, 5;", 0xffffffff},
    {"bfi.b32 %r0, 0xff, 0, 28, 8;", 0xf0000000},
    {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741;", 0xff774411},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a;", 0x1a},
    {"dp4a.s32.u32 %r0, 0xff02, 0xff03, 1;", (uint32_t)-248},
    {"clz.b32 %r0, 0x100;", 23},
    {"brev.b32 %r0, 6;", 0x60000000},
    {"add.rp.f32 %r0, 1.0, 0f00000001;", 0x3f800001},
    {"add.rm.f32 %r0, 1.0, -1.0;", 0x80000000},
    {"fma.rz.f32 %r0, 0f3f800001, 0f3f7fffff, 0f80000001;", 0x3f800000},
    {"mul.ftz.f32 %r0, 0f80800000, 0.5;", 0x80000000},
    {"add.f32 %r0, 0f7f800000, 0fff800000;", 0x7fffffff},
    {"add.sat.f32 %r0, 0f7fc00000, 1.0;", 0},
    {"min.f32 %r0, 0f7fc00000, 2.0;", 0x40000000},
    {"min.NaN.f32 %r0, 0f7fc00000, 2.0;", 0x7fffffff},
    {"min.f32 %r0, 0.0, -0.0;", 0x80000000},
    {"max.f32 %r0, -3.0, -2.0;", 0xc0000000},
    {"div.approx.f32 %r0, 0f7f000000, 0f7f000000;", 0},
    {"ex2.approx.ftz.f32 %r0, -127.0;", 0},
    {"ex2.approx.f32 %r0, -127.0;", 0x00400000},
    {"setp.ltu.f32 %p0, 0f7fc00000, 1.0; selp.b32 %r0, 7, 8, %p0;", 7},
    {"setp.ne.f32 %p0, 0f7fc00000, 1.0; selp.b32 %r0, 7, 8, %p0;", 8},
    {"setp.lt.u32 %p0|%p1, -1, 1; selp.b32 %r0, 7, 8, %p1;", 7},
    {"set.eq.f16x2.f16x2 %r0, 0x40003c00, 0x40004000;", 0x3c000000},
    {"fma.rn.f16x2 %r0, 0x40003c00, 0x42004000, 0x3c003c00;", 0x47004200},
    // 1.5 * (1 + 3/128) is a tie that the least addend breaks upwards.
    {"fma.rn.bf16x2 %r0, 0x3fc0, 0x3f83, 0x0001;", 0x3fc5},
    {"cvt.rni.s32.f32 %r0, 2.5;", 2},
    {"cvt.rzi.s32.f32 %r0, 1e20;", 0x7fffffff},
    {"cvt.rzi.u32.f32 %r0, -5.0;", 0},
    {"cvt.rzi.s32.f32 %r0, 0f7fc00000;", 0},
    {"cvt.rzi.s32.f64 %r0, 0d7ff8000000000000;", 0x80000000},
    {"cvt.rz.f32.s32 %r0, 0x7fffffff;", 0x4effffff},
    {"cvt.sat.s8.s32 %r0, -300;", (uint32_t)-128},
    {"cvt.rn.f16x2.f32 %r0, 65520.0, 1.0;", 0x7c003c00},
    {"cvt.rz.f16x2.f32 %r0, 1e9, 0f7fc00000;", 0x7bff7fff},
    {"cvt.rn.relu.bf16x2.f32 %r0, -1.0, 0f3f818000;", 0x00003f82},
    {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -0.001953125; cvt.u32.u16 %r0, %h0;", 0x7e81},
    {"cvt.rn.satfinite.e5m2x2.f32 %h0, 0fff800000, 1.0; cvt.u32.u16 %r0, %h0;", 0xfb3c},
    {"cvt.rn.f16x2.e4m3x2 %r0, 0x7e38;", 0x5f003c00},
    {"cvt.rna.tf32.f32 %r0, 0f3f801000;", 0x3f802000},
    {"mov.b32 {%h0, %h1}, 0x12345678; mov.b32 %r0, {%h1, %h0};", 0x56781234},
    {"st.shared.u8 [s+1], 0x80; ld.shared.s8 %r0, [s+1];", 0xffffff80},
    {"{ .local .align 8 .b8 a[8]; st.local.v2.u32 [a], {1, 2}; cvta.local.u64 %d0, a;"
     "ld.u32 %r0, [%d0+4]; }",
     2},
    {"st.u32 [%z], 5; atom.inc.u32 %r1, [%z], 5; atom.global.dec.u32 %r1, [%z], 9;"
     "ld.u32 %r0, [%z];",
     9},
};

TEST(single_instructions_give_the_documented_values) {
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        if (run_body(1, 1, formatted(&arena, "%s st.global.u32 [%%y], %%r0;", cases[i].code)))
            fail_msg("%s: %s", cases[i].code, failure_message());
        if (bench.y[0] != cases[i].result) fail_msg("%s gave 0x%x", cases[i].code, bench.y[0]);
    }
    arena_free(&arena);
}

TEST(narrow_floats_agree_with_the_library) {
    for (uint64_t bits = 0; bits < 1ULL << 32; bits += 0x1000) {
        double value = as_f32(bits);
        if (isnan(value)) continue;
        assert_int_equal(sim_narrow(T_F16, value, ROUND_NEAREST, false),
                         bits_cast(KF_F16, KF_F32, bits));
        assert_int_equal(sim_narrow(T_BF16, value, ROUND_NEAREST, false),
                         bits_cast(KF_BF16, KF_F32, bits));
        if (bits >> 16 << 16 == bits && !isnan(to_real(T_F16, bits >> 16)))
            assert_true(to_real(T_F16, bits >> 16) == bits_to_double(KF_F16, bits >> 16));
    }
}

#define EXPECT_EACH(threads, before, code, expected)                                               \
    do {                                                                                           \
        if (run_body_with((SimOptions){0}, before, 1, threads, code "st.global.u32 [%yi], %r0;"))  \
            fail_msg("%s", failure_message());                                                     \
        for (uint32_t t = 0; t < (threads); t++) assert_int_equal(bench.y[t], expected);           \
    } while (0)

TEST(lanes_exchange_values) {
    EXPECT_EACH(32, "", "shfl.sync.down.b32 %r0, %t, 3, 0x181f, -1;", t % 8 < 5 ? t + 3 : t);
    EXPECT_EACH(32, "", "shfl.sync.up.b32 %r0, %t, 2, 0, -1;", t < 2 ? t : t - 2);
    EXPECT_EACH(32, "", "shfl.sync.idx.b32 %r0, %t, 5, 0x101f, -1;", t / 16 * 16 + 5);
    EXPECT_EACH(20, "", "setp.gt.u32 %p0, %t, 3; vote.sync.ballot.b32 %r0, %p0, -1;", 0xffff0);
    EXPECT_EACH(32, "", "and.b32 %r1, %t, 1; match.any.sync.b32 %r0, %r1, -1;",
                0x55555555U << t % 2);
    EXPECT_EACH(64, "", "redux.sync.add.u32 %r0, %t, -1;", t < 32 ? 496 : 1520);
    EXPECT_EACH(96, "", "setp.lt.u32 %p0, %t, 40; bar.red.popc.u32 %r0, 0, %p0;", 40);
}

TEST(diverged_lanes_meet_again) {
    EXPECT_EACH(
        32, "",
        "setp.lt.u32 %p0, %t, 16; @%p0 bra A; shfl.sync.bfly.b32 %r0, %t, 16, 31, -1; bra B;"
        "A: add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; B:",
        t < 16 ? t + 16 : t + 84);
    EXPECT_EACH(32, "",
                "mov.u32 %r1, %t; bra L; J: activemask.b32 %r0; bra E;"
                "L: setp.eq.u32 %p0, %r1, 0; @%p0 bra J; sub.u32 %r1, %r1, 1; bra L; E:",
                0xffffffff);
}

TEST(functions_recurse) {
    EXPECT_EACH(32,
                ".func (.param .b32 r) sum(.param .b32 n) { .reg .b32 a, b; .reg .pred p;"
                "ld.param.b32 a, [n]; setp.eq.u32 p, a, 0; @p bra E; sub.u32 b, a, 1;"
                "{ .param .b32 i; .param .b32 o; st.param.b32 [i], b; call (o), sum, (i);"
                "ld.param.b32 b, [o]; } add.u32 a, a, b; E: st.param.b32 [r], a; ret; }",
                "{ .param .b32 i; .param .b32 o; st.param.b32 [i], %t; call (o), sum, (i);"
                "ld.param.b32 %r0, [o]; }",
                t * (t + 1) / 2);
}

// Halves of shared memory hold their own numbers. Lane l has elements 2 (l % 4) and the next of
// row l / 4, or transposed, of those rows.
#define NUMBERED_ROWS                                                                              \
    "mad.lo.u32 %r1, %t, 0x20002, 0x10000; st.shared.u32 [%si], %r1; bar.sync 0;"                  \
    "mad.lo.u32 %r2, %t, 12, %si;"

TEST(matrix_fragments_have_the_documented_layout) {
    EXPECT_EACH(32, "", NUMBERED_ROWS "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r2];",
                t * 0x20002 + 0x10000);
    EXPECT_EACH(32, "",
                NUMBERED_ROWS "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%r2];",
                (t % 4 * 16 + t / 4) * 0x10001 + 0x80000);
    // Only A[g + 8][4q] = lane and B[4q][g] = lane are not zero. The third result is D[g + 8][2q].
    EXPECT_EACH(
        32, "",
        "mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%r1, %r2, %r0, %r3}, {0, %t}, {%t},"
        "{0, 0, 1, 0};",
        1 + 4 * (t / 4 * 4) * (t % 4 * 8) + 6 * (t / 4 * 4 + t % 4 * 8) + 14);
}

TEST(printf_formats_its_arguments) {
    assert_int_equal(
        run_body_with(
            (SimOptions){0},
            ".extern .func vprintf(.param .b64 f, .param .b64 a);"
            ".global .b8 f[10] = {37, 100, 32, 37, 46, 49, 102, 10};", // "%d %.1f\n"
            3, 1,
            "{ .local .align 8 .b8 v[16]; .param .b64 a; .param .b64 b;"
            "st.local.u32 [v], %b; st.local.f64 [v+8], 2.5; mov.u64 %d0, f; cvta.local.u64 %d1, v;"
            "st.param.b64 [a], %d0; st.param.b64 [b], %d1; call vprintf, (a, b); }"),
        CU_SUCCESS);
    assert_string_equal(sim_printed(), "0 2.5\n1 2.5\n2 2.5\n");
}

// With the argument "cuda", a GPU runs the same instructions.
int main(int argc, char **argv) {
    bodies_on_gpu = argc > 1 && !strcmp(argv[1], "cuda");
    if (bodies_on_gpu) cmocka_set_skip_filter("printf*");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(single_instructions_give_the_documented_values),
        cmocka_unit_test(narrow_floats_agree_with_the_library),
        cmocka_unit_test(lanes_exchange_values),
        cmocka_unit_test(diverged_lanes_meet_again),
        cmocka_unit_test(functions_recurse),
        cmocka_unit_test(matrix_fragments_have_the_documented_layout),
        cmocka_unit_test(printf_formats_its_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
