#include "accuracy.h"

#include <math.h>

enum { BATCH = 1024 };

bool is_expanded(Op op) { return op == OP_REM || op_info[op].flags & OPF_APPROXIMATE; }

static Val apply(const Val *operands, void *op) {
    return k_op2(*(Op *)op, operands[0], operands[1]);
}

Lanewise compile_op(const Codegen *codegen, int lanes, Op op, kf_dtype dtype) {
    return lanewise_compile(codegen, lanes, op_info[op].arity, (kf_dtype[]){dtype, dtype}, apply,
                            &op);
}

void run_op(const Lanewise *code, kf_dtype dtype, int count, const double *a, const double *b,
            double *results) {
    if (dtype == KF_F64) {
        lanewise_run(code, count, (const void *[]){a, b}, results);
        return;
    }
    for (int start = 0; start < count; start += BATCH) {
        float x[BATCH], y[BATCH], z[BATCH];
        int length = MIN(BATCH, count - start);
        for (int i = 0; i < length; i++) x[i] = (float)a[start + i], y[i] = (float)b[start + i];
        lanewise_run(code, length, (const void *[]){x, y}, z);
        for (int i = 0; i < length; i++) results[start + i] = z[i];
    }
}

static long double softplusl(long double x) { return fmaxl(x, 0) + log1pl(expl(-fabsl(x))); }

static long double sigmoid_divisorl(long double x) { return 1 + expl(-x); }

// With more precision than `dtype` has.
static long double truth(Op op, kf_dtype dtype, double a, double b) {
    static long double (*const unary[OP_COUNT])(long double) = {
        [OP_EXP] = expl,
        [OP_EXP2] = exp2l,
        [OP_EXPM1] = expm1l,
        [OP_SOFTPLUS] = softplusl,
        [OP_SINH] = sinhl,
        [OP_COSH] = coshl,
        [OP_TANH] = tanhl,
        [OP_ERF] = erfl,
        [OP_ERFC] = erfcl,
        [OP_LOG] = logl,
        [OP_LOG2] = log2l,
        [OP_LOG10] = log10l,
        [OP_LOG1P] = log1pl,
        [OP_ASINH] = asinhl,
        [OP_ACOSH] = acoshl,
        [OP_ATANH] = atanhl,
        [OP_SIN] = sinl,
        [OP_COS] = cosl,
        [OP_TAN] = tanl,
        [OP_ASIN] = asinl,
        [OP_ACOS] = acosl,
        [OP_ATAN] = atanl,
        [OP_SIGMOID_DIVISOR] = sigmoid_divisorl,
    };
    if (dtype == KF_F32 || op == OP_REM) return op_evaluate_real(op, a, b, 0);
    return op == OP_POW ? powl(a, b) : op == OP_ATAN2 ? atan2l(a, b) : unary[op](a);
}

static double rounded_to(kf_dtype dtype, long double value) {
    return dtype == KF_F32 ? (float)value : (double)value;
}

double error_of(Op op, kf_dtype dtype, double a, double b, double result) {
    long double wanted = truth(op, dtype, a, b);
    double nearest = rounded_to(dtype, wanted);
    if (isnan(nearest) || isnan(result)) return isnan(nearest) && isnan(result) ? 0 : INFINITY;
    if (!signbit(nearest) != !signbit(result)) return INFINITY;
    if (isinf(nearest) || wanted == 0 || op == OP_REM) return nearest == result ? 0 : INFINITY;
    int exponent = MAX(ilogbl(wanted), dtype == KF_F32 ? -126 : -1022);
    return (double)ldexpl(fabsl(result - wanted), dtype_info[dtype].mantissa - exponent);
}

void keep_worst(Worst *worst, Worst other) {
    if (other.ulps > worst->ulps) *worst = other;
}

static double draw(Random *random, kf_dtype dtype) {
    double unit = 2 * random_unit(random) - 1 + 0x1p-53 * random_unit(random);
    int bits = dtype_info[dtype].mantissa;
    switch (random_between(random, 0, 7)) {
    case 0: return bits_to_double(dtype, random_bits(random) >> (64 - dtype_bits(dtype)));
    case 1: return ldexp(unit, (int)random_between(random, -bits - 4, bits + 4));
    case 2:
        return copysign(1, unit) +
               ldexp(random_unit(random) - 0.5, -(int)random_between(random, 0, bits));
    case 3: return unit * (dtype == KF_F32 ? 160 : 1100);
    case 4: return M_PI_2 * rint(ldexp(unit, (int)random_between(random, 1, bits)));
    case 5: return unit * 30;
    default: return ldexp(unit, (int)random_between(random, 0, 2));
    }
}

void draw_operands(Random *random, Op op, kf_dtype dtype, double *a, double *b) {
    *a = rounded_to(dtype, draw(random, dtype));
    *b = op_info[op].arity == 2 ? draw(random, dtype) : 0;
    if (op == OP_POW && random_between(random, 0, 3)) { // Results across the whole range.
        *b = (2 * random_unit(random) - 1) * (dtype == KF_F32 ? 155 : 1080) / log2(fabs(*a));
        if (*a < 0) *b = rint(*b);
    }
    *b = rounded_to(dtype, *b);
}

Worst worst_of_samples(const Lanewise *code, Op op, kf_dtype dtype, Random *random, int count) {
    Worst worst = {0};
    for (; count > 0; count -= BATCH) {
        double a[BATCH], b[BATCH], results[BATCH];
        for (int i = 0; i < BATCH; i++) draw_operands(random, op, dtype, &a[i], &b[i]);
        run_op(code, dtype, BATCH, a, b, results);
        for (int i = 0; i < BATCH; i++)
            keep_worst(&worst, (Worst){error_of(op, dtype, a[i], b[i], results[i]), a[i], b[i]});
    }
    return worst;
}
