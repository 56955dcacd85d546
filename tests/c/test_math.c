// The maths functions against the C library, through each printer and at several widths.
#include "testing.h"

#include "accuracy.h"
#include "runtime/host.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

enum { LANES = 16, COUNT = 1 << 13 };

typedef struct {
    int count;
    double a[COUNT], b[COUNT];
} Cases;

static void add_case(Cases *cases, kf_dtype dtype, double a, double b) {
    assert_true(cases->count < COUNT);
    cases->a[cases->count] = bits_to_double(dtype, bits_from_double(dtype, a));
    cases->b[cases->count++] = bits_to_double(dtype, bits_from_double(dtype, b));
}

static void add_neighbourhood(Cases *cases, kf_dtype dtype, double value) {
    for (int step = -2; step <= 2; step++) {
        double near = bits_to_double(dtype, bits_from_double(dtype, value) + (Bits)step);
        add_case(cases, dtype, near, 3);
        add_case(cases, dtype, -near, 3);
    }
}

// Every pair of special values, the surroundings of each threshold, and then random operands.
static const Cases *cases_for(Op op, kf_dtype dtype) {
    static const double specials[] = {0,
                                      0.5,
                                      1,
                                      2,
                                      3,
                                      2.5,
                                      0x1p23 + 1,
                                      0x1p24,
                                      0x1p52 + 1,
                                      0x1p53,
                                      FLT_TRUE_MIN,
                                      7 * FLT_TRUE_MIN,
                                      FLT_MIN,
                                      FLT_MAX,
                                      DBL_TRUE_MIN,
                                      7 * DBL_TRUE_MIN,
                                      DBL_MIN,
                                      DBL_MAX,
                                      INFINITY,
                                      NAN};
    // The last two are the f32 and the f64 that come nearest to a multiple of pi / 2.
    static const double thresholds[] = {0.5,
                                        1,
                                        M_SQRT2,
                                        M_PI_4,
                                        M_PI_2,
                                        4,
                                        6,
                                        10,
                                        20,
                                        40,
                                        126,
                                        128,
                                        149,
                                        150,
                                        1022,
                                        1024,
                                        1074,
                                        1075,
                                        126 * M_LN2,
                                        128 * M_LN2,
                                        129 * M_LN2,
                                        150 * M_LN2,
                                        1022 * M_LN2,
                                        1024 * M_LN2,
                                        1025 * M_LN2,
                                        1075 * M_LN2,
                                        0x1p17,
                                        0x1p40,
                                        0x1p60,
                                        0x1p99,
                                        0x1p100,
                                        0x1p101,
                                        0x1p966,
                                        0x1p967,
                                        0x1p968,
                                        FLT_MIN,
                                        DBL_MIN,
                                        INFINITY,
                                        16367173 * 0x1p72,
                                        6381956970095103 * 0x1p797};
    static Cases cases;
    cases.count = 0;
    for (int i = 0; i < 2 * COUNT_OF(specials); i++)
        for (int j = 0; j < (op_info[op].arity == 2 ? 2 * COUNT_OF(specials) : 1); j++)
            add_case(&cases, dtype, i % 2 ? -specials[i / 2] : specials[i / 2],
                     j % 2 ? -specials[j / 2] : specials[j / 2]);
    for (int i = 0; i < COUNT_OF(thresholds); i++) add_neighbourhood(&cases, dtype, thresholds[i]);
    for (Random random = {op}; cases.count < COUNT; cases.count++)
        draw_operands(&random, op, dtype, &cases.a[cases.count], &cases.b[cases.count]);
    return &cases;
}

static void evaluate(const Codegen *codegen, int lanes, Op op, kf_dtype dtype, const Cases *cases,
                     double *results) {
    Lanewise code = compile_op(codegen, lanes, op, dtype);
    run_op(&code, dtype, cases->count, cases->a, cases->b, results);
    lanewise_free(&code);
}

static void check_accuracy(Op op, kf_dtype dtype, const Cases *cases, const double *results) {
    for (int i = 0; i < cases->count; i++) {
        double error = error_of(op, dtype, cases->a[i], cases->b[i], results[i]);
        if (error > ULP_LIMIT)
            fail_msg("%s %s(%a, %a) gives %a, %.2f ULP off", dtype_name(dtype), op_info[op].name,
                     cases->a[i], cases->b[i], results[i], error);
    }
}

static void check_same(Op op, const Cases *cases, const double *got, const double *wanted) {
    for (int i = 0; i < cases->count; i++)
        if (isnan(wanted[i]) ? !isnan(got[i])
                             : got[i] != wanted[i] || !signbit(got[i]) != !signbit(wanted[i]))
            fail_msg("%s(%a, %a) gives %a, not %a", op_info[op].name, cases->a[i], cases->b[i],
                     got[i], wanted[i]);
}

static const kf_dtype dtypes[] = {KF_F32, KF_F64};

// The system compiler is slow, so it gets each op in each dtype at one width only.
GUARDED_TEST(results_are_accurate_and_the_same_at_any_width_through_any_printer) {
    static double wide[COUNT], other[COUNT];
    for (Op op = 0; op < OP_COUNT; op++) {
        for (int i = 0; i < 2 && is_expanded(op); i++) {
            const Cases *cases = cases_for(op, dtypes[i]);
            evaluate(host_codegen(), LANES, op, dtypes[i], cases, wide);
            check_accuracy(op, dtypes[i], cases, wide);
            evaluate(host_codegen(), 1, op, dtypes[i], cases, other);
            check_same(op, cases, other, wide);
            evaluate(&cc_codegen, (op + i) % 2 ? 1 : 4, op, dtypes[i], cases, other);
            check_same(op, cases, other, wide);
        }
    }
}

static void check_exact(Op op, kf_dtype dtype, Cases *cases, double *wanted) {
    static double results[COUNT];
    evaluate(host_codegen(), 1, op, dtype, cases, results);
    check_same(op, cases, results, wanted);
}

GUARDED_TEST(landmarks_are_exact) {
    static const struct {
        Op op;
        double points[3][2];
    } landmarks[] = {
        {OP_EXP, {{0, 1}, {-1e-20, 1}, {-1000, 0}}},
        {OP_EXP2, {{0, 1}, {127, 0x1p127}, {-149, 0x1p-149}}},
        {OP_EXPM1, {{-50, -1}, {0x1p-149, 0x1p-149}, {0x1p-70, 0x1p-70}}},
        {OP_SOFTPLUS, {{50, 50}, {0x1p120, 0x1p120}, {-1000, 0}}},
        {OP_TANH, {{20, 1}, {-20, -1}, {INFINITY, 1}}},
        {OP_ERF, {{6, 1}, {-6, -1}, {INFINITY, 1}}},
        {OP_ERFC, {{0, 1}, {-6, 2}, {INFINITY, 0}}},
        {OP_COS, {{0, 1}, {1e-10, 1}, {M_PI, -1}}},
        {OP_SIN, {{M_PI_2, 1}, {-M_PI_2, -1}, {0x1p-70, 0x1p-70}}},
        {OP_COSH, {{0, 1}, {1e-10, 1}, {-1e-10, 1}}},
        {OP_LOG2, {{8, 3}, {0x1p127, 127}, {0x1p-149, -149}}},
        {OP_LOG10, {{10, 1}, {1000, 3}, {1e10, 10}}},
    };
    static Cases cases;
    for (int i = 0; i < 2 * COUNT_OF(landmarks); i++) {
        double wanted[3];
        cases.count = 0;
        for (int j = 0; j < 3; j++) {
            add_case(&cases, dtypes[i % 2], landmarks[i / 2].points[j][0], 0);
            wanted[j] = landmarks[i / 2].points[j][1];
        }
        check_exact(landmarks[i / 2].op, dtypes[i % 2], &cases, wanted);
    }
}

GUARDED_TEST(powers_that_fit_are_exact) {
    static Cases cases;
    static double wanted[COUNT];
    for (int i = 0; i < 2; i++) {
        kf_dtype dtype = dtypes[i];
        cases.count = 0;
        for (int base = 2; base < 200; base++) {
            int64_t power = base, limit = (int64_t)2 << dtype_info[dtype].mantissa;
            for (int n = 1; power < limit; n++, power *= base) {
                wanted[cases.count] = (double)(n % 2 ? -power : power);
                add_case(&cases, dtype, -base, n);
                wanted[cases.count] = (double)power;
                add_case(&cases, dtype, base * base, n / 2.0);
            }
        }
        for (int n = i ? -1074 : -149; n < (i ? 1024 : 128); n++) {
            wanted[cases.count] = ldexp(1, n);
            add_case(&cases, dtype, 2, n);
        }
        check_exact(OP_POW, dtype, &cases, wanted);
    }
}

typedef struct {
    Op op;
    int side;
    double value;
} Fixed;

static Val with_scalar(const Val *operands, void *context) {
    const Fixed *fixed = context;
    Val scalar = k_real(operands[0], fixed->value);
    return fixed->side ? k_op2(fixed->op, operands[0], scalar)
                       : k_op2(fixed->op, scalar, operands[0]);
}

GUARDED_TEST(either_operand_may_be_a_scalar) {
    static Cases cases;
    static double results[COUNT];
    for (int i = 0; i < 12; i++) {
        Fixed fixed = {(Op[]){OP_POW, OP_ATAN2, OP_REM}[i / 4], i / 2 % 2, 3};
        kf_dtype dtype = dtypes[i % 2];
        cases = *cases_for(fixed.op, dtype);
        for (int j = 0; j < COUNT; j++) (fixed.side ? cases.b : cases.a)[j] = fixed.value;
        const double *varying = fixed.side ? cases.a : cases.b;
        Lanewise code = lanewise_compile(host_codegen(), LANES, 1, &dtype, with_scalar, &fixed);
        run_op(&code, dtype, COUNT, varying, varying, results);
        lanewise_free(&code);
        check_accuracy(fixed.op, dtype, &cases, results);
    }
}

// When the CPU is told to flush subnormal results, it flags each one, even an exact one.
GUARDED_TEST(activations_compute_no_subnormal_from_a_normal_input) {
#if defined(__x86_64__)
    enum { FLUSH = 0x8000, UNDERFLOWED = 0x10 };
    static const Op ops[] = {OP_EXP, OP_EXPM1, OP_TANH, OP_SOFTPLUS, OP_ERF,
                             OP_SIN, OP_COS,   OP_LOG,  OP_COSH};
    static float inputs[COUNT], results[COUNT];
    Random random = {1};
    for (int i = 0; i < COUNT; i++) {
        double tiny = ldexp(1 + random_unit(&random), -(int)random_between(&random, 0, 126));
        inputs[i] = (float)((i % 2 ? -1 : 1) * (i % 4 < 2 ? tiny : 120 * random_unit(&random)));
    }
    // Without fused multiply-add, f32 results are rounded from f64.
    for (int i = 0; i < COUNT_OF(ops) && host_target().has_fma; i++) {
        Lanewise code = compile_op(host_codegen(), LANES, ops[i], KF_F32);
        unsigned before = _mm_getcsr();
        _mm_setcsr((before | FLUSH) & ~UNDERFLOWED);
        lanewise_run(&code, COUNT, (const void *[]){inputs}, results);
        bool underflowed = _mm_getcsr() & UNDERFLOWED;
        _mm_setcsr(before);
        lanewise_free(&code);
        if (underflowed) fail_msg("%s computes a subnormal", op_info[ops[i]].name);
    }
#else
    skip();
#endif
}

// The C printer refuses any f64 then.
GUARDED_TEST(results_are_accurate_without_f64) {
    static const Op ops[] = {OP_SIN, OP_COS, OP_TAN, OP_POW};
    static double results[COUNT];
    lanewise_lacks_f64 = host_target().has_fma;
    for (int i = 0; i < COUNT_OF(ops); i++) {
        const Cases *cases = cases_for(ops[i], KF_F32);
        evaluate(&cc_codegen, 1, ops[i], KF_F32, cases, results);
        check_accuracy(ops[i], KF_F32, cases, results);
    }
    powers_that_fit_are_exact_body(NULL);
    lanewise_lacks_f64 = false;
}

// Last, since it narrows the instruction set for the rest of the process.
GUARDED_TEST(results_are_accurate_without_fused_multiply_add) {
#if defined(__x86_64__)
    setenv("KERNFUSE_ISA", "sse2", true);
    static double results[COUNT];
    for (Op op = 0; op < OP_COUNT; op++) {
        for (int i = 0; i < 2 && is_expanded(op); i++) {
            const Cases *cases = cases_for(op, dtypes[i]);
            evaluate(host_codegen(), 4, op, dtypes[i], cases, results);
            check_accuracy(op, dtypes[i], cases, results);
        }
    }
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_accurate_and_the_same_at_any_width_through_any_printer),
        cmocka_unit_test(landmarks_are_exact),
        cmocka_unit_test(powers_that_fit_are_exact),
        cmocka_unit_test(either_operand_may_be_a_scalar),
        cmocka_unit_test(activations_compute_no_subnormal_from_a_normal_input),
        cmocka_unit_test(results_are_accurate_without_f64),
        cmocka_unit_test(results_are_accurate_without_fused_multiply_add),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
