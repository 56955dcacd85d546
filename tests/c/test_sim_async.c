// mbarriers, tensor maps that the driver made, and the forms of wgmma that Triton does not use.
#include "testing.h"

#include "base/text.h"
#include "sim_support.h"

#include <string.h>

// ---- mbarriers ----

#define INIT(count)                                                                                \
    "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [s+1016], " #count "; bar.sync 0;"
#define ARRIVE "mbarrier.arrive.shared.b64 %d0, [s+1016];"
#define WAIT "{ L: mbarrier.test_wait.shared.b64 %p1, [s+1016], %d0; @!%p1 bra L; }"
#define WAIT_FOR(parity)                                                                           \
    "{ L: mbarrier.try_wait.parity.shared.b64 %p1, [s+1016], " #parity ", 9; @!%p1 bra L; }"
#define EXPECT(bytes) "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [s+1016], " #bytes ";"
#define WRITE "st.shared.u32 [%si], %i;"
#define READ_FAR "xor.b32 %r1, %si, 128; ld.shared.u32 %r0, [%r1];"
#define OUT "st.global.u32 [%yi], %r0;"
#define DUE ".mbarrier::complete_tx::bytes"
#define FETCH(bytes)                                                                               \
    "@%p0 cp.async.bulk.shared::cluster.global" DUE " [s], [%x+16], " #bytes ", [s+1016];"
#define SYNC "barrier.cluster.arrive; barrier.cluster.wait;"
#define OTHER                                                                                      \
    "mov.u32 %r8, %cluster_ctarank; xor.b32 %r8, %r8, 1; mapa.shared::cluster.u32 %r9, s, %r8;"
#define STORED "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"

static CuResult run(bool unchecked, const char *body) {
    return run_body_in(
        (Setting){{unchecked}, .tuning = ".reqnctapercluster 2", .blocks = 2, .threads = 64}, body);
}

TEST(correct_kernels_are_not_reported) {
    static const struct {
        uint32_t last; // what the last thread stores
        const char *body;
    } cases[] = {
        {95, INIT(64) WRITE ARRIVE WAIT READ_FAR ARRIVE WAIT WRITE OUT},
        {95, INIT(64) WRITE
         "fence.acq_rel.cta; mbarrier.arrive.relaxed.cta.shared.b64 %d0, [s+1016];" WAIT READ_FAR
             OUT},
        {1, INIT(1) WAIT_FOR(1) "mov.u32 %r0, 1;" OUT},
        {37, INIT(100) "mbarrier.arrive.noComplete.shared.b64 %d0, [s+1016], 1; "
                       "mbarrier.pending_count.b64 %r0, %d0;" OUT},
        {7, INIT(64) "setp.lt.u32 %p2, %t, 32; @%p2 mbarrier.arrive_drop.shared.b64 _, [s+1016]; "
                     "@%p2 ret;" ARRIVE WAIT ARRIVE WAIT "mov.u32 %r0, 7;" OUT},
        {8,
         INIT(64) "@%p0 mbarrier.expect_tx.shared.b64 [s+1016], 5; bar.sync 0;" ARRIVE
                  "bar.sync 0; mbarrier.test_wait.shared.b64 %p1, [s+1016], %d0; @%p1 trap; "
                  "bar.sync 0;"
                  "@%p0 mbarrier.complete_tx.shared.b64 [s+1016], 5;" WAIT "mov.u32 %r0, 8;" OUT},
        {35, INIT(1) FETCH(256) EXPECT(256) WAIT_FOR(0) READ_FAR OUT},
        {95,
         INIT(64) "cp.async.ca.shared.global [%si], [%xi], 4; "
                  "cp.async.mbarrier.arrive.noinc.shared.b64 [s+1016];" WAIT_FOR(0) READ_FAR OUT},
        {31, INIT(64) SYNC OTHER
         "mad.lo.u32 %r2, %t, 4, %r9; st.shared::cluster.u32 [%r2], %i;"
         "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r9+1016];" WAIT_FOR(0)
             READ_FAR OUT},
        {64 + 63 * 32, INIT(1) WRITE EXPECT(256) SYNC OTHER
         "red.async.relaxed.cluster.shared::cluster" DUE
         ".add.u32 [%r9], %i, [%r9+1016];" WAIT_FOR(0) "ld.shared.u32 %r0, [s];" OUT},
        {5, INIT(1) WRITE "fence.proxy.async;" EXPECT(256) SYNC OTHER
         "@%p0 cp.async.bulk.shared::cluster.shared::cta" DUE
         " [%r9+512], [s], 256, [%r9+1016];" WAIT_FOR(0) "ld.shared.u32 %r0, [s+532];" OUT SYNC},
        {1 + 65, INIT(1) WRITE
         "fence.proxy.async; bar.sync 0; @%p0 "
         "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%z], [s], 16;" STORED SYNC
         "ld.u32 %r0, [%z+4];" OUT},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        for (int unchecked = 0; unchecked < 2; unchecked++) {
            if (run(unchecked, cases[i].body)) fail_msg("%s: %s", cases[i].body, failure_message());
            if (bench.y[127] != cases[i].last) fail_msg("%s gave %u", cases[i].body, bench.y[127]);
        }
    }
}

TEST(faults_are_reported_where_they_are) {
    static const struct {
        SimFaultKind kind;
        const char *says, *body;
    } cases[] = {
        {SIM_FAULT_SHARED_RACE, "races", INIT(64) ARRIVE WAIT "\n" WRITE READ_FAR},
        {SIM_FAULT_SHARED_RACE, "races",
         INIT(64) WRITE "mbarrier.arrive.relaxed.cta.shared.b64 %d0, [s+1016];" WAIT "\n" READ_FAR},
        {SIM_FAULT_SHARED_RACE, "races",
         "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [s+1016], 64;\n" ARRIVE},
        {SIM_FAULT_BARRIER, "lacks 1 of its 65", INIT(65) ARRIVE "\n" WAIT},
        {SIM_FAULT_BARRIER, "more arrivals",
         INIT(1) "\nmbarrier.arrive.shared.b64 _, [s+1016], 2;"},
        {SIM_FAULT_BARRIER, "count is 0", "\n" INIT(0)},
        {SIM_FAULT_BARRIER, "not initialised",
         INIT(64) "@%p0 mbarrier.inval.shared.b64 [s+1016]; bar.sync 0;\n" ARRIVE},
        {SIM_FAULT_BARRIER, "overwritten",
         INIT(64) "st.shared.u32 [s+1020], 1; bar.sync 0;\n" ARRIVE},
        {SIM_FAULT_BARRIER, "only be signalled",
         INIT(1) SYNC OTHER "\nmbarrier.arrive.shared::cluster.b64 %d0, [%r9+1016];"},
        {SIM_FAULT_MISALIGNED, "misaligned", "\nmbarrier.init.shared.b64 [s+4], 1;"},
        {SIM_FAULT_MISALIGNED, "no multiple of 16", INIT(1) "\n" FETCH(24)},
        {SIM_FAULT_ASYNC_COPY, "was waited for",
         INIT(1) EXPECT(256) FETCH(256) "bar.sync 0;" WAIT_FOR(1) "\n" READ_FAR},
        {SIM_FAULT_ASYNC_COPY, "too few bytes",
         INIT(1) FETCH(256) "@%p0 " ARRIVE WAIT_FOR(0) "\n" READ_FAR},
        {SIM_FAULT_ASYNC_COPY, "write of s", INIT(1) EXPECT(512) FETCH(256) "\n" FETCH(256)},
        {SIM_FAULT_ASYNC_COPY, "exits without", INIT(1) EXPECT(256) "\n" FETCH(256)},
        {SIM_FAULT_SHARED_RACE, "another thread's read",
         INIT(1) EXPECT(256) FETCH(256) WAIT_FOR(0) READ_FAR "\n" FETCH(256)},
        {SIM_FAULT_ASYNC_COPY, "not in the block",
         INIT(1) SYNC OTHER "\nst.async.shared::cluster" DUE ".u32 [%r9], 1, [s+1016];"},
        {SIM_FAULT_ABSENT_BLOCK, "may have exited",
         INIT(64) SYNC OTHER "\nmbarrier.arrive.shared::cluster.b64 _, [%r9+1016];"},
        {SIM_FAULT_UNWRITTEN, "the output y",
         INIT(1) "\n@%p0 cp.async.bulk.global.shared::cta.bulk_group [%y], [s], 16;"},
        {SIM_FAULT_BARRIER, "whole warpgroup", "\nwgmma.fence.sync.aligned;"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CuResult result = run(false, cases[i].body);
        const SimFault *fault = sim_fault();
        if (!fault || fault->kind != cases[i].kind || body_line(fault->place) != 2 ||
            !strstr(fault->what, cases[i].says))
            fail_msg("%s: %s", cases[i].body, result ? failure_message() : "no fault");
    }
}

// ---- Tensor maps ----

enum { BOX_BYTES = 4096, ELEMENTS = 1 << 16 };

// Loads a box by one map, copies shared memory to `seen`, and stores the box by another map.
static const char box_kernel[] =
    ".version 8.7\n.target sm_90\n.address_size 64\n"
    ".entry k(.param .align 64 .b8 from[128], .param .align 64 .b8 to[128], .param .u64 seen) {"
    ".reg .pred p; .reg .b64 a, b, c; .shared .align 1024 .b8 s[4096]; .shared .align 8 .b64 m;"
    "mov.b64 a, from; cvta.param.u64 a, a; mov.b64 b, to; cvta.param.u64 b, b; ld.param.u64 c, "
    "[seen];"
    "prefetch.tensormap [a]; mbarrier.init.shared.b64 [m], 1; mbarrier.arrive.expect_tx.shared.b64 "
    "_, [m], %1$u;"
    "cp.async.bulk.tensor.%2$ud.shared::cluster.global.tile" DUE " [s], [a, {%3$s}], [m];"
    "L: mbarrier.try_wait.parity.shared.b64 p, [m], 0; @!p bra L;"
    "cp.async.bulk.global.shared::cta.bulk_group [c], [s], %1$u;"
    "%4$s cp.async.bulk.tensor.%2$ud.global.shared::cta.bulk_group [b, {%3$s}], [s];\n" STORED "}";

static uint32_t below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(state >> 33) % limit;
}

typedef struct {
    uint32_t rank, box[5], steps[5], count;
    uint64_t sizes[5], strides[5]; // in bytes, from the second axis on
    int corner[5];
    CuSwizzle swizzle;
    bool fills, is_negative;
} Box;

static Box random_box(void) {
    Box b = {1 + below(5), .swizzle = (CuSwizzle)below(4), .fills = below(2)};
    b.count = b.box[0] = b.swizzle ? 8U << b.swizzle : 8 * (1 + below(3));
    for (uint32_t axis = 0; axis < b.rank; axis++) {
        b.sizes[axis] = 1 + below(axis ? 4 : 90);
        b.steps[axis] = axis ? 1 + below(2) : 1;
        b.strides[axis] = axis ? b.strides[axis - 1] * b.sizes[axis] : 192;
        b.corner[axis] = ((int)below(axis ? 3 : 5) - !below(4)) * (axis ? 1 : 8);
        b.is_negative |= b.corner[axis] < 0;
        if (axis)
            b.box[axis] = 1 + below(2 * b.steps[axis]),
            b.count *= (b.box[axis] - 1) / b.steps[axis] + 1;
    }
    return b;
}

// Which element of the tensor is the box's `i`th, or -1.
static int64_t element_of(const Box *b, uint32_t i) {
    int64_t element = 0;
    for (uint32_t axis = 0; axis < b->rank; axis++) {
        uint32_t taken = (b->box[axis] - 1) / b->steps[axis] + 1;
        int64_t at = b->corner[axis] + (int64_t)(i % taken * b->steps[axis]);
        if (at < 0 || at >= (int64_t)b->sizes[axis]) return -1;
        element += axis ? at * (int64_t)b->strides[axis - 1] / 2 : at;
        i /= taken;
    }
    return element;
}

TEST(boxes_go_where_their_maps_say) {
    static uint16_t from[ELEMENTS], to[ELEMENTS], wanted[ELEMENTS], seen[BOX_BYTES / 2];
    for (int i = 0; i < ELEMENTS; i++) from[i] = (uint16_t)(i % 30000 + 1);
    for (int round = 0; round < 200; round++) {
        Box b = random_box();
        Arena arena = {0};
        Text corner = {&arena};
        for (uint32_t axis = 0; axis < b.rank; axis++)
            text_printf(&corner, "%s%d", axis ? ", " : "", b.corner[axis]);
        memset(to, 0, sizeof to);
        memset(wanted, 0, sizeof wanted);
        fresh_context((SimOptions){0});
        CuPointer pointers[] = {map_buffer("from", from, sizeof from, 0),
                                map_buffer("to", to, sizeof to, 0),
                                map_buffer("seen", seen, sizeof seen, SIM_OUTPUT)};
        CuTensorMap maps[2];
        for (int i = 0; i < 2; i++)
            assert_false(sim_driver.tensor_map_encode(&maps[i], CU_TENSOR_BF16, b.rank, pointers[i],
                                                      b.sizes, b.strides, b.box, b.steps, 0,
                                                      b.swizzle, 0, b.fills));
        CuFunction k = load_kernel(formatted(&arena, box_kernel, 2 * b.count, b.rank,
                                             text_string(&corner), b.is_negative ? "//" : ""));
        arena_free(&arena);
        if (sim_driver.launch(k, 1, 1, 1, 1, 1, 1, 0, NULL,
                              (void *[]){&maps[0], &maps[1], &pointers[2]}, NULL))
            fail_msg("%s", failure_message());
        for (uint32_t i = 0; i < b.count; i++) {
            int64_t element = element_of(&b, i);
            uint16_t found = seen[i ^ i / 64 % (1U << b.swizzle) * 8];
            if (element < 0 && b.fills)
                assert_true((found & 0x7fff) > 0x7f80);
            else
                assert_int_equal(found, element < 0 ? 0 : from[element]);
            if (element >= 0 && !b.is_negative) wanted[element] = from[element];
        }
        assert_int_equal(memcmp(to, wanted, sizeof to), 0);
    }
}

TEST(the_driver_refuses_bad_maps) {
    static const struct {
        uint64_t address, size, stride;
        uint32_t rank, box;
        CuSwizzle swizzle;
        const char *says;
    } cases[] = {
        {8, 64, 256, 2, 8, 0, "address"},
        {0, 0, 256, 2, 8, 0, "a size is"},
        {0, 64, 260, 2, 8, 0, "a stride"},
        {0, 64, 256, 6, 8, 0, "rank"},
        {0, 64, 256, 2, 260, 0, "1 to 256"},
        {0, 64, 256, 2, 6, 0, "16 bytes"},
        {0, 64, 256, 2, 32, CU_SWIZZLE_64, "longer than its swizzle"},
    };
    fresh_context((SimOptions){0});
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CuTensorMap map;
        assert_int_equal(
            sim_driver.tensor_map_encode(&map, CU_TENSOR_F32, cases[i].rank, cases[i].address,
                                         (uint64_t[]){cases[i].size, 4}, &cases[i].stride,
                                         (uint32_t[]){cases[i].box, 4}, (uint32_t[]){1, 1}, 0,
                                         cases[i].swizzle, 0, 0),
            CU_ERROR_INVALID_VALUE);
        assert_non_null(strstr(failure_message(), cases[i].says));
    }
}

// ---- wgmma ----

// Copies 8 KiB to shared memory, and makes a 64 x 16 product with A negated.
static const char product_kernel[] =
    ".version 8.7\n.target sm_90a\n.address_size 64\n.entry k(.param .u64 in, .param .u64 out) {"
    ".reg .pred p; .reg .b32 t, at, d<8>; .reg .b64 a, b, c; .shared .align 1024 .b8 s[8192]; "
    ".shared .align 8 .b64 m;"
    "mov.u32 t, %%tid.x; setp.eq.u32 p, t, 0; ld.param.u64 a, [in]; ld.param.u64 c, [out];"
    "@p mbarrier.init.shared.b64 [m], 1; bar.sync 0; @p mbarrier.arrive.expect_tx.shared.b64 _, "
    "[m], 8192;"
    "@p cp.async.bulk.shared::cluster.global" DUE " [s], [a], 8192, [m];"
    "L: mbarrier.try_wait.parity.shared.b64 p, [m], 0; @!p bra L;"
    "mov.u32 at, s; shr.u32 at, at, 4; cvt.u64.u32 a, at; or.b64 a, a, 0x%llx; add.u64 b, a, 256;"
    "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16"
    " {d0, d1, d2, d3, d4, d5, d6, d7}, a, b, 0, -1, 1, %d, %d;"
    "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mad.wide.u32 c, t, 32, c;"
    "st.v4.b32 [c], {d0, d1, d2, d3}; st.v4.b32 [c+16], {d4, d5, d6, d7}; }";

// Without a swizzle an operand is made of 8 x 8 matrices, LEADING bytes apart along k.
TEST(a_product_of_operands_with_no_swizzle) {
    enum { LEADING = 144, STRIDE = 400, B_START = 2048 };
    for (int transposed = 0; transposed < 4; transposed++) {
        static uint16_t memory[4096];
        float values[2][64][16], result[128][8];
        for (int side = 0; side < 2; side++) {
            for (int i = 0; i < 64 * 16; i++) {
                int line = i / 16, k = i % 16;
                int inside = transposed >> side & 1 ? k % 8 * 8 + line % 8 : line % 8 * 8 + k % 8;
                union {
                    float value;
                    uint32_t bits;
                } number = {values[side][line][k] = (float)below(31) - 15};
                memory[side * B_START + (line / 8 * STRIDE + k / 8 * LEADING) / 2 + inside] =
                    (uint16_t)(number.bits >> 16);
            }
        }
        Arena arena = {0};
        fresh_context((SimOptions){0});
        CuFunction k = load_kernel(formatted(
            &arena, product_kernel, (unsigned long long)STRIDE / 16 << 32 | LEADING / 16 << 16,
            transposed & 1, transposed >> 1));
        arena_free(&arena);
        CuPointer in = map_buffer("in", memory, sizeof memory, 0),
                  out = map_buffer("out", result, sizeof result, SIM_OUTPUT);
        if (sim_driver.launch(k, 1, 1, 1, 128, 1, 1, 0, NULL, (void *[]){&in, &out}, NULL))
            fail_msg("%s", failure_message());
        for (int i = 0; i < 128 * 8; i++) {
            int t = i / 8, r = i % 8, row = t / 32 * 16 + t % 32 / 4 + r / 2 % 2 * 8,
                column = r / 4 * 8 + t % 4 * 2 + r % 2;
            float sum = 0;
            for (int at = 0; at < 16; at++) sum -= values[0][row][at] * values[1][column][at];
            assert_true(result[t][r] == sum);
        }
    }
}

TEST(a_product_of_unwritten_memory_is_unwritten) {
    assert_true(run_body(
        1, 128,
        "mov.u32 %r4, s; shr.u32 %r4, %r4, 4; cvt.u64.u32 %d0, %r4; wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%r0, %r1, %r2, %r3}, {%t, %t, %t, "
        "%t}, %d0, 0, 1, 1;"
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" OUT));
    assert_int_equal(sim_fault()->kind, SIM_FAULT_UNWRITTEN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(correct_kernels_are_not_reported),
        cmocka_unit_test(faults_are_reported_where_they_are),
        cmocka_unit_test(boxes_go_where_their_maps_say),
        cmocka_unit_test(the_driver_refuses_bad_maps),
        cmocka_unit_test(a_product_of_operands_with_no_swizzle),
        cmocka_unit_test(a_product_of_unwritten_memory_is_unwritten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
