// The scalar operations, shared by the graph, regions and the kernel IR.
//
// Operands have one dtype (but for SELECT's condition), never a narrow float (but for SELECT, CAST
// and BITCAST). Integers wrap. DIV and REM of integers truncate, and need a divisor other than 0
// and -1; shifts need a count below the width. MIN and MAX return NaN if either operand is NaN.
#pragma once

#include "base/dtype.h"

enum {
    OPF_COMMUTES = 1,
    OPF_COMPARES = 2,     // the result is bool
    OPF_FLOAT = 4,        // floats only
    OPF_INT = 8,          // integers and bool only
    OPF_PUBLIC = 16,      // callable by its name; integer operands become f32
    OPF_APPROXIMATE = 32, // within 4 ULP, rather than correctly rounded
    OPF_SERIES = OPF_FLOAT | OPF_APPROXIMATE,
    OPF_MATH = OPF_SERIES | OPF_PUBLIC,
};

// id, name, operands, flags, rough cost in instructions, f64 function that defines it for floats
#define FOR_EACH_OP(X)                                                                             \
    X(ADD, "add", 2, OPF_COMMUTES, 1, a + b)                                                       \
    X(SUB, "sub", 2, 0, 1, a - b)                                                                  \
    X(MUL, "mul", 2, OPF_COMMUTES, 1, (a * b))                                                     \
    X(DIV, "div", 2, 0, 4, a / b)                                                                  \
    X(REM, "rem", 2, 0, 24, fmod(a, b))                                                            \
    X(FMA, "fma", 3, OPF_FLOAT, 1, fma(a, b, c))                                                   \
    X(NEG, "neg", 1, 0, 1, -a)                                                                     \
    X(ABS, "abs", 1, 0, 1, fabs(a))                                                                \
    X(MIN, "min", 2, 0, 2, a < b || isnan(a) ? a : b)                                              \
    X(MAX, "max", 2, 0, 2, a > b || isnan(a) ? a : b)                                              \
    X(AND, "and", 2, OPF_COMMUTES | OPF_INT, 1, 0)                                                 \
    X(OR, "or", 2, OPF_COMMUTES | OPF_INT, 1, 0)                                                   \
    X(XOR, "xor", 2, OPF_COMMUTES | OPF_INT, 1, 0)                                                 \
    X(SHL, "shl", 2, OPF_INT, 1, 0)                                                                \
    X(SHR, "shr", 2, OPF_INT, 1, 0)                                                                \
    X(EQ, "eq", 2, OPF_COMMUTES | OPF_COMPARES, 1, a == b)                                         \
    X(NE, "ne", 2, OPF_COMMUTES | OPF_COMPARES, 1, a != b)                                         \
    X(LT, "lt", 2, OPF_COMPARES, 1, a < b)                                                         \
    X(LE, "le", 2, OPF_COMPARES, 1, a <= b)                                                        \
    X(SELECT, "select", 3, 0, 1, 0)                                                                \
    X(CAST, "cast", 1, 0, 2, 0)                                                                    \
    X(BITCAST, "bitcast", 1, 0, 0, 0)                                                              \
    X(FLOOR, "floor", 1, OPF_FLOAT, 1, floor(a))                                                   \
    X(CEIL, "ceil", 1, OPF_FLOAT, 1, ceil(a))                                                      \
    X(TRUNC, "trunc", 1, OPF_FLOAT, 1, trunc(a))                                                   \
    X(ROUND, "round", 1, OPF_FLOAT, 1, rint(a))                                                    \
    X(POW, "pow", 2, OPF_SERIES, 65, pow(a, b))                                                    \
    X(SOFTPLUS, "softplus", 1, OPF_SERIES, 26, fmax(a, 0) + log1p(exp(-fabs(a))))                  \
    X(SIGMOID_DIVISOR, "sigmoid_divisor", 1, OPF_SERIES, 13, 1 + exp(-a))                          \
    X(SQRT, "sqrt", 1, OPF_FLOAT | OPF_PUBLIC, 5, sqrt(a))                                         \
    X(COPYSIGN, "copysign", 2, OPF_FLOAT | OPF_PUBLIC, 3, copysign(a, b))                          \
    X(EXP, "exp", 1, OPF_MATH, 17, exp(a))                                                         \
    X(EXP2, "exp2", 1, OPF_MATH, 16, exp2(a))                                                      \
    X(EXPM1, "expm1", 1, OPF_MATH, 17, expm1(a))                                                   \
    X(LOG, "log", 1, OPF_MATH, 26, log(a))                                                         \
    X(LOG2, "log2", 1, OPF_MATH, 26, log2(a))                                                      \
    X(LOG10, "log10", 1, OPF_MATH, 28, log10(a))                                                   \
    X(LOG1P, "log1p", 1, OPF_MATH, 28, log1p(a))                                                   \
    X(SIN, "sin", 1, OPF_MATH, 21, sin(a))                                                         \
    X(COS, "cos", 1, OPF_MATH, 22, cos(a))                                                         \
    X(TAN, "tan", 1, OPF_MATH, 17, tan(a))                                                         \
    X(ASIN, "asin", 1, OPF_MATH, 17, asin(a))                                                      \
    X(ACOS, "acos", 1, OPF_MATH, 20, acos(a))                                                      \
    X(ATAN, "atan", 1, OPF_MATH, 17, atan(a))                                                      \
    X(ATAN2, "atan2", 2, OPF_MATH, 24, atan2(a, b))                                                \
    X(SINH, "sinh", 1, OPF_MATH, 27, sinh(a))                                                      \
    X(COSH, "cosh", 1, OPF_MATH, 18, cosh(a))                                                      \
    X(TANH, "tanh", 1, OPF_MATH, 15, tanh(a))                                                      \
    X(ASINH, "asinh", 1, OPF_MATH, 38, asinh(a))                                                   \
    X(ACOSH, "acosh", 1, OPF_MATH, 37, acosh(a))                                                   \
    X(ATANH, "atanh", 1, OPF_MATH, 36, atanh(a))                                                   \
    X(ERF, "erf", 1, OPF_MATH, 24, erf(a))                                                         \
    X(ERFC, "erfc", 1, OPF_MATH, 37, erfc(a))

#define AS_ENUM(id, ...) OP_##id,
typedef enum { FOR_EACH_OP(AS_ENUM) OP_COUNT } Op;
#undef AS_ENUM

typedef struct {
    const char *name;
    int arity, flags, cost;
} OpInfo;

extern const OpInfo op_info[OP_COUNT];

// The result's dtype for every op but CAST and BITCAST, from the dtype of its last operand.
static inline kf_dtype op_result(Op op, kf_dtype operand) {
    return op_info[op].flags & OPF_COMPARES ? KF_BOOL : operand;
}
// Whether `op` may make a `result` from operands of these dtypes.
bool op_accepts(Op op, kf_dtype result, const kf_dtype *operands);

// What an op means. `operand` is the dtype of the last operand.
Bits op_evaluate(Op op, kf_dtype result, kf_dtype operand, const Bits *args);
// A float op in f64, before rounding to its dtype.
double op_evaluate_real(Op op, double a, double b, double c);
