// The kernel IR: casts against their definition through each printer, the builder and the verifier.
#include "testing.h"

#include "base/random.h"
#include "kernel/math.h"
#include "kernel/tile.h"
#include "lanewise.h"
#include "runtime/host.h"

#include <math.h>
#include <string.h>

enum { COUNT = 1 << 16 };

static Val cast_formula(const Val *operands, void *dtype) {
    return k_cast(operands[0], *(kf_dtype *)dtype);
}

// Every value of a type of up to 16 bits. For wider ones: ties and their neighbours, and edges.
static Bits sample(kf_dtype dtype, int index, Random *random) {
    if (dtype == KF_BOOL) return index & 1;
    if (dtype_size(dtype) <= 2) return (Bits)index;
    if (!is_float(dtype)) return (Bits)((int64_t)random_bits(random) >> index % 64);
    Bits word = random_bits(random) & 0xffffffff;
    int cleared = (int[]){0, 12, 15, 19, 20, 23}[index % 6];
    word = ((word >> cleared << cleared) + (Bits)random_between(random, -1, 1)) & 0xffffffff;
    return bits_cast(dtype, KF_F32, word);
}

static void check_cast(const Codegen *codegen, int lanes, kf_dtype from, kf_dtype to) {
    static char source[8 * COUNT], result[8 * COUNT];
    Random random = {from};
    for (int i = 0; i < COUNT; i++)
        bits_store(from, source + (ptrdiff_t)i * dtype_size(from), sample(from, i, &random));
    Lanewise cast = lanewise_compile(codegen, lanes, 1, &from, cast_formula, &to);
    lanewise_run(&cast, COUNT, (const void *[]){source}, result);
    lanewise_free(&cast);
    for (ptrdiff_t i = 0; i < COUNT; i++) {
        Bits given = bits_load(from, source + i * dtype_size(from)),
             wanted = bits_cast(to, from, given);
        Bits got = bits_load(to, result + i * dtype_size(to));
        if (got != wanted && !(isnan(bits_to_double(to, got)) && isnan(bits_to_double(to, wanted))))
            fail_msg("%s: %s %#lx to %s gives %#lx, not %#lx", codegen->name, dtype_name(from),
                     given, dtype_name(to), got, wanted);
    }
}

GUARDED_TEST(casts_match_their_definition) {
    for (int from = 0; from < DTYPE_COUNT; from++) {
        for (int to = 0; to < DTYPE_COUNT; to++) {
            bool with_f32 = from == KF_F32 || to == KF_F32;
            if (with_f32 || KF_HAVE_LLVM)
                check_cast(host_codegen(), (from + to) % 4 ? 16 : 1, from, to);
            if (with_f32) check_cast(&cc_codegen, (from + to) % 4 ? 16 : 1, from, to);
        }
    }
}

static Val exp_to_bf16(const Val *operands, void *context) {
    int form = *(int *)context;
    Val x = k_cast(operands[0], KF_F32);
    if (form == 2) return k_cast_tame(math_exp_nonpositive(k_op1(OP_NEG, k_op1(OP_ABS, x))));
    return k_cast_tame(k_op1(form ? OP_SIGMOID_DIVISOR : OP_EXP, x));
}

// The schedules rely on each form of exp keeping a NaN tame.
GUARDED_TEST(exp_of_every_bf16_rounds_by_the_short_way) {
    static uint16_t source[COUNT], result[COUNT];
    for (int i = 0; i < COUNT; i++) source[i] = (uint16_t)i;
    for (int form = 0; form < 3; form++) {
        Lanewise formula =
            lanewise_compile(host_codegen(), 16, 1, (kf_dtype[]){KF_BF16}, exp_to_bf16, &form);
        lanewise_run(&formula, COUNT, (const void *[]){source}, result);
        lanewise_free(&formula);
        for (int i = 0; i < COUNT; i++) {
            double x = bits_to_double(KF_BF16, source[i]),
                   wanted = (double[]){exp(x), 1 + exp(-x), exp(-fabs(x))}[form];
            if (isnan(wanted))
                assert_true(isnan(bits_to_double(KF_BF16, result[i])));
            else
                assert_in_range(result[i] + 1, bits_from_double(KF_BF16, wanted),
                                bits_from_double(KF_BF16, wanted) + 2);
        }
    }
}

GUARDED_TEST(the_nan_that_nvidia_makes_rounds_to_a_nan_under_opencl) {
    Arena arena = {0};
    Kernel *kernel = kernel_new(&arena, chip_named("cl12"));
    Val rounded = k_cast_tame(k_const(kernel, KF_F32, 0x7fffffff));
    assert_int_equal(rounded->kind, I_CONST);
    assert_true(isnan(bits_to_double(KF_BF16, rounded->imm)));
    arena_free(&arena);
}

GUARDED_TEST(invariant_work_leaves_loops_and_is_made_once) {
    Arena arena = {0};
    Target target = host_target();
    Kernel *kernel = kernel_new(&arena, &target);
    const Array *fixed = k_binding(kernel, KF_I64, false),
                *changing = k_binding(kernel, KF_I64, true);
    Val n = k_param(kernel, KF_I64), i = k_loop(k_int(kernel, 0), n, 1),
        j = k_loop(k_int(kernel, 0), n, 1);
    assert_ptr_equal(k_mul(n, n)->home, kernel->root);
    assert_ptr_equal(k_load(fixed, k_mul(i, n), 1, NULL)->home, i->body);
    assert_ptr_equal(k_load(changing, i, 1, NULL)->home, j->body);
    assert_ptr_equal(k_offset(k_offset(j, 2), 3), k_offset(j, 5));
    k_if(k_lt(j, i));
    const Block *branch = kernel->current;
    k_loop(k_int(kernel, 0), n, 1);
    assert_ptr_equal(k_add(n, n)->home, kernel->root);
    assert_ptr_equal(k_load(fixed, n, 4, NULL)->home, branch);
    arena_free(&arena);
}

static void verify(void *kernel) {
    kernel_drop_dead(kernel);
    kernel_verify(kernel);
}

// Each block stages a tile of `a` in shared memory, squares it, and adds a sum to `total`.
static Kernel *gpu_kernel(Arena *arena, const Target *target, bool writable) {
    Kernel *k = kernel_new(arena, target);
    const Array *a = k_binding(k, KF_F16, false), *total = k_binding(k, KF_F32, writable);
    const Array *staged = k_array(k, SPACE_SHARED, KF_F16, 256, NULL);
    Val thread = k_inst(k, (Inst){I_POSITION, .type = {KF_I64, 1}, .imm = POSITION_THREAD});
    Val zero = k_int(k, 0), pitch = k_int(k, 16), at = k_scale(thread, 8);
    k_store(staged, at, k_load(a, at, 8, NULL), NULL);
    k_inst(k, (Inst){I_BARRIER});
    Val x = k_load(staged, at, 4, NULL);
    Val sum = k_tile_product(x, x, k_splat(k_const(k, KF_F32, 0), 4));
    sum = k_inst(k, (Inst){I_EXCHANGE, .type = {KF_F32, 1},
                           .args = {k_extract(sum, zero), k_xor(thread, pitch)}});
    k_inst(k, (Inst){I_ATOMIC, OP_ADD, {KF_F32, 1}, {zero, NULL, sum}, .array = total});
    k->block_size[0] = 32;
    return k;
}

GUARDED_TEST(the_verifier_accepts_gpu_work_and_refuses_misuse) {
    Arena arena = {0};
    Target target = host_target();
    Kernel *kernel = gpu_kernel(&arena, &target, true);
    assert_ok(attempt(verify, kernel));
    Text text = {&arena};
    kernel_print(&text, kernel);
    assert_non_null(strstr(text_string(&text), "shared mut f16[256]"));
    assert_non_null(strstr(text_string(&text), "tile_product"));

    kernel->block_size[0] = 0;
    assert_int_equal(attempt(verify, kernel), KF_INTERNAL);
    assert_non_null(strstr(failure_message(), "needs a GPU"));
    assert_int_equal(attempt(verify, gpu_kernel(&arena, &target, false)), KF_INTERNAL);

    kernel = kernel_new(&arena, &target);
    const Array *output = k_binding(kernel, KF_I64, true);
    Val index = k_loop(k_int(kernel, 0), k_int(kernel, 4), 1),
        inside = k_load(output, index, 1, NULL);
    k_end(index);
    k_store(output, k_int(kernel, 0), inside, NULL);
    assert_int_equal(attempt(verify, kernel), KF_INTERNAL);
    assert_non_null(strstr(failure_message(), "outside its scope"));
    arena_free(&arena);
}

static Val both_exps(const Val *operands, void *unused) {
    (void)unused;
    return k_eq(math_exp_nonpositive(operands[0]), k_op1(OP_EXP, operands[0]));
}

GUARDED_TEST(the_short_exp_gives_the_same_bits) {
    static float source[COUNT];
    static uint8_t same[COUNT];
    for (int i = 0; i < COUNT; i++) source[i] = i == 1 ? -INFINITY : (float)i * -110 / COUNT;
    Lanewise formula =
        lanewise_compile(host_codegen(), 16, 1, (kf_dtype[]){KF_F32}, both_exps, NULL);
    lanewise_run(&formula, COUNT, (const void *[]){source}, same);
    lanewise_free(&formula);
    assert_null(memchr(same, 0, sizeof same));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(casts_match_their_definition),
        cmocka_unit_test(exp_of_every_bf16_rounds_by_the_short_way),
        cmocka_unit_test(the_nan_that_nvidia_makes_rounds_to_a_nan_under_opencl),
        cmocka_unit_test(the_short_exp_gives_the_same_bits),
        cmocka_unit_test(invariant_work_leaves_loops_and_is_made_once),
        cmocka_unit_test(the_verifier_accepts_gpu_work_and_refuses_misuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
