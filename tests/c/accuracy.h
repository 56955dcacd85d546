// Measures the maths functions against the C library's, in units in the last place.
#pragma once

#include "base/random.h"
#include "lanewise.h"

enum { ULP_LIMIT = 4 };

typedef struct {
    double ulps, a, b; // the largest error, and the operands that gave it
} Worst;

// Whether math_expand has the op.
bool is_expanded(Op op);
Lanewise compile_op(const Codegen *codegen, int lanes, Op op, kf_dtype dtype);
// Runs it on values of its dtype that are held as doubles. `b` is ignored by a unary op.
void run_op(const Lanewise *code, kf_dtype dtype, int count, const double *a, const double *b,
            double *results);

// Infinite for a wrong NaN, infinity or sign, and for any error in a remainder.
double error_of(Op op, kf_dtype dtype, double a, double b, double result);
void keep_worst(Worst *worst, Worst other);
// Operands of all sizes, most of them where the op is hard or changes its method.
void draw_operands(Random *random, Op op, kf_dtype dtype, double *a, double *b);
Worst worst_of_samples(const Lanewise *code, Op op, kf_dtype dtype, Random *random, int count);
