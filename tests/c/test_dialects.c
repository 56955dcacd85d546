// Kernels built by hand, through each dialect of the C family.
//
//     test_dialects [DEVICE COUNT]
//
// With arguments it runs that many random kernels on one device.
#include "testing.h"

#include "by_hand.h"
#include "runtime/gpu.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *devices[] = {"fibers:gfx942", "fibers:apple7", "sim/cuda", "opencl", NULL};
static int first_seed, seed_count = 2;

// NOLINTNEXTLINE(bugprone-macro-parentheses): `device` is declared
#define EACH_DEVICE(device) for (const char **device = devices; *(device); (device)++)

static Bits element(const Hand *hand, const Array *array, int64_t index) {
    return bits_load(array->dtype, hand_element(hand, array, index));
}

static bool agree(kf_dtype dtype, Bits a, Bits b) {
    return a == b || (isnan(bits_to_double(dtype, a)) && isnan(bits_to_double(dtype, b)));
}

// ---- Random kernels, against the PTX printer ----

// Awkward ones, and every word of some code.
static const char **hints_from(Arena *arena, const char *code) {
    static const char *const awkward[] = {
        "",      "_",      "__global__", "2x",     "a b",    "a\nb",        "*/",
        "x\\",   "größe",  "\xff",       "NULL",   "M_PI",   "I",           "linux",
        "errno", "stdout", "float4",     "kernel", "thread", "half",        "t0",
        "x",     "x",      "x_1",        "X",      "size_t", "cl_khr_fp64", "cudaStreamDefault",
        "min",   "step",   "warpSize",   "and",    "defined"};
    VEC(const char *) hints = {0};
    Table seen = {0};
    for (int i = 0; i < COUNT_OF(awkward); i++) PUSH(arena, hints, awkward[i]);
    for (size_t length = 0; *code; code += length ? length : 1) {
        for (length = 0; isalnum(code[length]) || code[length] == '_';) length++;
        void **slot = table_slot(&seen, arena, code, length);
        if (!*slot && length > 1 && !isdigit(code[0]) && !isdigit(code[length - 1]))
            PUSH(arena, hints, arena_string(arena, code, length));
        *slot = arena;
    }
    PUSH(arena, hints, NULL);
    return hints.items;
}

static void compare_random_kernel(const char *device, uint64_t seed) {
    static const char *const no_hints[] = {NULL};
    Hand oracle, plain, named;
    hand_start(&oracle, "sim");
    hand_start(&plain, device);
    hand_start(&named, device);
    random_kernel(&oracle, seed, no_hints);
    random_kernel(&plain, seed, no_hints);
    random_kernel(&named, seed, hints_from(&named.arena, hand_text(&plain)));
    hand_run(&oracle);
    hand_run(&named);
    for (int a = 0; a < named.kernel->params.count; a++) {
        const Array *got = named.kernel->params.items[a].array,
                    *wanted = oracle.kernel->params.items[a].array;
        for (int64_t i = 0; got && i < named.lengths[a]; i++)
            if (!agree(got->dtype, element(&named, got, i), element(&oracle, wanted, i)))
                fail_msg("%s\n%s, seed %lu: element %ld of argument %d is %#lx, not %#lx",
                         hand_text(&named), device, seed, i, a, element(&named, got, i),
                         element(&oracle, wanted, i));
    }
    if (strchr(device, '/') &&
        strstr(nvrtc_compile(&named.arena, hand_text(&named), "90", &(bool){0}), ".local"))
        fail_msg("%s\nseed %lu: a vector went through local memory", hand_text(&named), seed);
    hand_free(&oracle), hand_free(&plain), hand_free(&named);
}

static bool lacks_f64(const char *device) {
    Hand hand;
    hand_start(&hand, device);
    hand_free(&hand);
    return hand.device.target.lacks_f64;
}

GUARDED_TEST(random_kernels_agree_whatever_their_names) {
    EACH_DEVICE(device) {
        for (int end = first_seed + seed_count; first_seed < end; first_seed++)
            if (first_seed % 4 != 3 || !lacks_f64(*device))
                compare_random_kernel(*device, (uint64_t)first_seed);
    }
}

// ---- Between threads ----

static Bits value_for(kf_dtype dtype, int64_t index) {
    Bits scrambled = (Bits)(index + 1) * 0x9e3779b97f4a7c15;
    if (is_float(dtype)) return bits_from_int(dtype, (int64_t)(scrambled >> 58) - 30);
    return scrambled >> (dtype == KF_BOOL ? 63 : 64 - dtype_bits(dtype));
}

static const Array *numbered(Hand *hand, kf_dtype dtype, int lanes) {
    const Array *input = hand_binding(hand, KF_INPUT, dtype, (int64_t)HAND_THREADS * lanes);
    for (int i = 0; i < HAND_THREADS * lanes; i++)
        bits_store(dtype, hand_element(hand, input, i), value_for(dtype, i));
    return input;
}

// From the next lane, then by a mask that differs between lanes, then from the mirror image.
GUARDED_TEST(exchanges_move_every_dtype) {
    EACH_DEVICE(device) {
        Hand hand;
        hand_start(&hand, *device);
        Kernel *k = hand.kernel;
        int last = k->target->subgroup - 1, count = DTYPE_COUNT - k->target->lacks_f64;
        const Array *inputs[DTYPE_COUNT], *outputs[DTYPE_COUNT];
        for (int d = 0; d < count; d++) inputs[d] = numbered(&hand, d, 1 + d % 2);
        Val lane = k_position(k, POSITION_LANE), mask = k_whole(lane, last);
        for (int d = 0; d < count; d++) {
            int lanes = 1 + d % 2;
            Val at = k_scale(k_position(k, POSITION_THREAD), lanes);
            Val value = k_convert(k_load(inputs[d], at, lanes, NULL), d);
            value = k_exchange(EXCHANGE_FROM, value, k_and(k_offset(lane, 1), mask));
            if (d % 3) value = k_exchange(EXCHANGE_XOR, value, k_and(k_shr(lane, 1), mask));
            outputs[d] = hand_binding(&hand, KF_OUTPUT, d, (int64_t)HAND_THREADS * lanes);
            k_store(outputs[d], at,
                    k_convert(k_exchange(EXCHANGE_XOR, value, mask), outputs[d]->dtype), NULL);
        }
        hand_run(&hand);
        for (int d = 0; d < count; d++)
            for (int lanes = 1 + d % 2, i = 0; i < HAND_THREADS * lanes; i++) {
                int thread = i / lanes, source = ~thread & last;
                if (d % 3) source ^= source >> 1;
                source = (thread & ~last) | ((source + 1) & last);
                assert_int_equal(element(&hand, outputs[d], i),
                                 value_for(d, source * lanes + i % lanes));
            }
        hand_free(&hand);
    }
}

static const Op atomic_ops[] = {OP_ADD, OP_MIN, OP_MAX, OP_AND, OP_OR, OP_XOR};

static int atomic_count(kf_dtype dtype) { return is_float(dtype) ? 3 : COUNT_OF(atomic_ops); }

// Element `op` starts as thread op's value, and takes every thread's. The shared results follow.
static void add_atomics(Kernel *k, const Array *input, const Array *output) {
    int count = atomic_count(input->dtype);
    const Array *shared = k_array(k, SPACE_SHARED, input->dtype, count, NULL);
    Val thread = k_position(k, POSITION_THREAD), value = k_load(input, thread, 1, NULL);
    Val leads = k_lt(thread, k_whole(thread, count));
    k_store(shared, thread, value, leads);
    k_store(output, thread, value, leads);
    k_barrier(k, BARRIER_BLOCK);
    for (int op = 0; op < count; op++) {
        k_atomic(atomic_ops[op], output, k_whole(thread, op), value);
        k_atomic(atomic_ops[op], shared, k_whole(thread, op), value);
    }
    k_barrier(k, BARRIER_BLOCK);
    Val branch = k_if(leads);
    k_store(output, k_offset(thread, count), k_atomic(OP_MAX, shared, thread, value), NULL);
    k_end(branch);
}

GUARDED_TEST(atomics_join_every_thread) {
    static const kf_dtype dtypes[] = {KF_I32, KF_U32, KF_F32, KF_I64, KF_U64, KF_F64};
    EACH_DEVICE(device) {
        Hand hand;
        hand_start(&hand, *device);
        int count = hand.device.printer == &metal_printer ? 3 : COUNT_OF(dtypes);
        const Array *inputs[COUNT_OF(dtypes)], *outputs[COUNT_OF(dtypes)];
        for (int d = 0; d < count; d++) inputs[d] = numbered(&hand, dtypes[d], 1);
        for (int d = 0; d < count; d++) {
            outputs[d] = hand_binding(&hand, KF_OUTPUT, dtypes[d], 2L * atomic_count(dtypes[d]));
            add_atomics(hand.kernel, inputs[d], outputs[d]);
        }
        hand_run(&hand);
        for (int d = 0; d < count; d++)
            for (int ops = atomic_count(dtypes[d]), i = 0; i < 2 * ops; i++) {
                Bits pair[2] = {value_for(dtypes[d], i % ops)};
                for (int thread = 0; thread < HAND_THREADS; thread++) {
                    pair[1] = value_for(dtypes[d], thread);
                    pair[0] = op_evaluate(atomic_ops[i % ops], dtypes[d], dtypes[d], pair);
                }
                assert_int_equal(element(&hand, outputs[d], i), pair[0]);
            }
        hand_free(&hand);
    }
}

// ---- The text ----

static const char *text_of(Arena *arena, const Printer *printer, const Kernel *kernel,
                           const char *comment) {
    Text text = {arena};
    printer->print(&text, 1, &(NamedKernel){"f", kernel, comment});
    return text.chars;
}

static Kernel *storing(Arena *arena, const char *chip, kf_dtype dtype, Bits bits) {
    Kernel *k = kernel_new(arena, chip_named(chip));
    k->block_size[0] = 64;
    k_store(k_binding(k, dtype, true), k_int(k, 0), k_const(k, dtype, bits), NULL);
    kernel_drop_dead(k);
    return k;
}

GUARDED_TEST(literals_are_short_and_read_back_the_same) {
    static const struct {
        double value;
        const char *text;
    } known[] = {{0.1, "= 0.1f;"},   {-4096, "= -4096.0f;"},      {1e-5, "= 1e-5f;"},
                 {-0.0, "= -0.0f;"}, {0.00025, "= 0.00025f;"},    {0x1p-149, "= 1e-45f;"},
                 {1e10, "= 1e10f;"}, {12582912, "= 12582912.0f;"}};
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(known); i++) {
        Kernel *k = storing(&arena, "sm_90", KF_F32, bits_from_double(KF_F32, known[i].value));
        assert_non_null(strstr(text_of(&arena, &cuda_printer, k, NULL), known[i].text));
    }
    for (int i = 0; i < 2000; i++) {
        kf_dtype dtype = i % 2 ? KF_F32 : KF_F64;
        Bits bits = value_for(i % 2 ? KF_U32 : KF_U64, i);
        double value = bits_to_double(dtype, bits);
        const char *text =
            text_of(&arena, &cuda_printer, storing(&arena, "sm_90", dtype, bits), NULL);
        text = strrchr(text, '=') + 1;
        assert_true(!isfinite(value) || value == (i % 2 ? strtof(text, NULL) : strtod(text, NULL)));
    }
    arena_free(&arena);
}

GUARDED_TEST(comments_stay_comments_and_only_what_is_used_is_declared) {
    Arena arena = {0};
    const char *text = text_of(&arena, &cuda_printer, storing(&arena, "sm_90", KF_F32, 0),
                               "Vec __half\\\nx?\?/\r#error\n\n\xff");
    assert_string_equal(text, "// Generated by kernfuse.\n\n"
                              "// Vec __half\\x5c\n// x\\x3f?/\\x0d#error\n//\n// \\xff\n"
                              "extern \"C\" __global__ void __launch_bounds__(64) f(\n"
                              "    float *out) {\n    out[0] = 0.0f;\n}\n");
    text = text_of(&arena, &cuda_printer, storing(&arena, "sm_90", KF_F16, 0), NULL);
    assert_true(strstr(text, "cuda_fp16.h") && !strstr(text, "cuda_bf16.h"));
    text = text_of(&arena, &opencl_printer, storing(&arena, "cl12", KF_F16, 0), NULL);
    assert_null(strstr(text, "EXTENSION"));
    text = text_of(&arena, &opencl_printer, storing(&arena, "cl12_half", KF_F16, 0), NULL);
    assert_true(strstr(text, "cl_khr_fp16") && !strstr(text, "cl_khr_fp64"));
    arena_free(&arena);
}

int main(int argc, char **argv) {
    setenv("KERNFUSE_TEST_FIBERS", SOURCE_DIR "/tests/fibers/compile", true);
#ifdef __SANITIZE_ADDRESS__
    devices[2] = NULL; // The others compile within this process, which the sanitizer makes slow.
#endif
    if (argc == 3) {
        devices[0] = argv[1], devices[1] = NULL;
        seed_count = (int)strtol(argv[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_kernels_agree_whatever_their_names),
        cmocka_unit_test(exchanges_move_every_dtype),
        cmocka_unit_test(atomics_join_every_thread),
        cmocka_unit_test(literals_are_short_and_read_back_the_same),
        cmocka_unit_test(comments_stay_comments_and_only_what_is_used_is_declared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
