// Float operations on intervals.
//
// A function's extremes lie at its operands' ends, or at the few points where it turns or has a
// pole. It is evaluated at each of those, and each result is widened by the error that an honest
// implementation makes there.
#include "check/interval.h"

#include "base/arena.h"

// In roundings. A ULP is up to two.
enum { ARITHMETIC = 4, QUOTIENT = 6, FUNCTION = 12, NEAR_ZERO = 8, MOST_POINTS = 8 };

// An argument that is scaled first, as for exp2, is off by a few roundings of its own.
static double exponential(double argument) { return FUNCTION + 3 * fabs(argument); }

// In roundings of 1. A sum's error goes by its terms, so that it may be regrouped or distributed.
// A function's allows for its textbook form, and for CUDA's fast intrinsics.
static inline __attribute__((always_inline)) double error_of(Op op, const double *x,
                                                             double result) {
    double a = x[0], size = fabs(result);
    switch (op) {
    case OP_ADD:
    case OP_SUB: return a == 0 || x[1] == 0 ? 0 : ARITHMETIC * (fabs(a) + fabs(x[1]));
    case OP_FMA: return 2 * ARITHMETIC * (fabs(a * x[1]) + fabs(x[2]));
    case OP_MUL:
    case OP_SQRT: return ARITHMETIC * size;
    case OP_DIV: return QUOTIENT * size;
    case OP_EXP:
    case OP_EXP2:
    case OP_COSH: return exponential(a) * size;
    case OP_SIGMOID_DIVISOR: return exponential(a) * (size - 1) + ARITHMETIC * size;
    case OP_SOFTPLUS: return (FUNCTION + exponential(fmin(a, 0))) * size;
    case OP_EXPM1: return exponential(a) * (result + 1) + FUNCTION * size;
    case OP_SINH: return exponential(a) * (size + 1);
    case OP_POW: return (exponential(log(size)) + NEAR_ZERO * fabs(x[1])) * size;
    case OP_ERFC: return (FUNCTION + exponential(a > 0 ? a * a : 0)) * size;
    case OP_SIN:
    case OP_COS: return FUNCTION * size + ARITHMETIC * fabs(a) + NEAR_ZERO;
    case OP_TAN: return FUNCTION * size + (ARITHMETIC * fabs(a) + NEAR_ZERO) * (1 + size * size);
    case OP_ERF: return FUNCTION * size + 2 * NEAR_ZERO;
    case OP_LOG:
    case OP_LOG2:
    case OP_LOG10:
    case OP_TANH:
    case OP_ASINH:
    case OP_ACOSH:
    case OP_ATANH: return FUNCTION * size + NEAR_ZERO;
    default: return op_info[op].flags & OPF_APPROXIMATE ? FUNCTION * size : 0;
    }
}

static bool rounds(Op op) {
    return op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_DIV || op == OP_FMA ||
           op == OP_SQRT || (op_info[op].flags & OPF_APPROXIMATE);
}

// What may happen at either end of the range. GPUs' maths functions flush subnormal numbers.
static void include_limits(Bound *bound, Op op, Precision precision, Leeway leeway, const double *x,
                           double y) {
    bool function = op == OP_SQRT || (op_info[op].flags & OPF_APPROXIMATE);
    double size = fabs(y), lost = function ? precision.least : underflow_error(precision, leeway);
    if (size < 0x1p24 * lost && (y != 0 || (function && x[0] != 0))) {
        bound_include(bound, copysign(fmax(size - lost, 0), y));
        bound_include(bound, copysign(size + lost, y));
    }
    if (function && fabs(x[0]) < precision.least)
        bound_include(bound, op_evaluate_real(op, copysign(0, x[0]), x[1], 0));
    double inside = op == OP_SINH || op == OP_COSH ? 2 * size : size;
    if (inside * (1 + 0x1p-12) > precision.largest) bound_include(bound, copysign(INFINITY, y));
    if (op != OP_DIV) return;
    // A quotient may be a product with the reciprocal, which has limits of its own.
    if (fabs(x[1]) * precision.largest < 1 + 0x1p-12)
        bound_include(bound, x[0] * copysign(INFINITY, x[1]));
    if (fabs(x[1]) * precision.least > 1) {
        bound_include(bound, leeway == LEEWAY_GRADUAL ? y * (1 - 0x1p-18) : copysign(0, y));
        bound_include(bound, y * (1 + 0x1p-18));
    }
}

static void include_result(Bound *bound, Op op, Precision precision, Leeway leeway, const double *x,
                           double y) {
    bound_include(bound, y);
    if (!isfinite(y)) return;
    if ((op == OP_MIN || op == OP_MAX) && x[0] == x[1]) bound_include(bound, x[0]); // -0 and +0
    double error = error_of(op, x, y) * precision.unit;
    if (error > 0) {
        bound_include(bound, y - error);
        bound_include(bound, y + error);
    }
    // A remainder may go through the quotient, which overflows.
    if (op == OP_REM && fabs(x[0] / x[1]) > precision.largest / 4) bound->may_be_nan = true;
    if (rounds(op)) include_limits(bound, op, precision, leeway, x, y);
}

typedef struct {
    double at[MOST_POINTS];
    int count;
} Points;

static bool turns_at_units(Op op) {
    return op == OP_POW || op == OP_LOG1P || op == OP_ASIN || op == OP_ACOS || op == OP_ACOSH ||
           op == OP_ATANH;
}

static void find_points(Op op, const Bound *x, Points *points) {
    double lo = x->lo.real, hi = x->hi.real;
    points->count = 0;
    points->at[points->count++] = lo;
    if (x->lo.bits != x->hi.bits) points->at[points->count++] = hi;
    if (x->may_be_nan && !isnan(lo)) points->at[points->count++] = NAN;
    if (lo < hi && signbit(lo) && !signbit(hi) && op != OP_ADD && op != OP_SUB) {
        points->at[points->count++] = -0.0;
        points->at[points->count++] = 0.0;
    }
    for (int unit = -1; unit <= 1 && turns_at_units(op); unit += 2)
        if (lo < unit && unit < hi) points->at[points->count++] = unit;
}

// Whether `x` holds first + k * period for some whole k.
static bool passes(const Bound *x, double first, double period) {
    return x->lo.real < x->hi.real &&
           !(first + ceil((x->lo.real - first) / period) * period > x->hi.real);
}

static bool remainder_jumps(const Bound *a, const Bound *b) {
    if (bound_is_exact(a) && bound_is_exact(b)) return false;
    double whole = trunc(a->lo.real / b->lo.real);
    return b->lo.real * b->hi.real <= 0 || whole != trunc(a->lo.real / b->hi.real) ||
           whole != trunc(a->hi.real / b->lo.real) || whole != trunc(a->hi.real / b->hi.real);
}

// What no list of points finds: the peaks and jumps of periodic functions.
static void include_between(Bound *bound, Op op, const Bound *const *args) {
    const Bound *a = args[0], *b = args[1];
    double reach = 0;
    switch (op) {
    case OP_SIN:
    case OP_COS:
        for (int sign = -1; sign <= 1; sign += 2)
            if (passes(a, op == OP_SIN ? sign * M_PI_2 : (1 - sign) * M_PI_2, 2 * M_PI))
                bound_include(bound, sign * (1 + 0x1p-22));
        break;
    case OP_TAN: reach = passes(a, M_PI_2, M_PI) ? INFINITY : 0; break;
    case OP_REM: reach = remainder_jumps(a, b) ? fmax(-b->lo.real, b->hi.real) : 0; break;
    case OP_POW: reach = a->lo.real < 0 && !bound_is_exact(b) ? INFINITY : 0; break;
    default: break;
    }
    if (!(reach > 0)) return;
    bound_include(bound, -reach);
    bound_include(bound, reach);
}

static bool is_ordinary(double x) { return fabs(x) > 0x1p-100 && fabs(x) < 0x1p126; }

static inline double arithmetic(Op op, double a, double b) {
    return op == OP_ADD ? a + b : op == OP_SUB ? a - b : op == OP_MUL ? a * b : a / b;
}

// Most of the oracle's time goes to the four operations far from zero, NaN and either limit. There
// the corners are all that matters. Returns false anywhere else.
static inline __attribute__((always_inline)) bool bound_ordinary(Op op, double unit, const Bound *a,
                                                                 const Bound *b, Bound *bound) {
    bool one_sign =
        is_ordinary(b->lo.real) && is_ordinary(b->hi.real) && b->lo.real * b->hi.real > 0;
    if (a->may_be_nan || b->may_be_nan || ((op == OP_DIV || a == b) && !one_sign)) return false;
    double value = arithmetic(op, a->value.real, b->value.real), lo = value, hi = value;
    bool ordinary = true;
    for (int corner = 0; corner < 4; corner++) {
        double x[] = {(corner & 1 ? a->hi : a->lo).real, (corner & 2 ? b->hi : b->lo).real};
        if (a == b) x[1] = x[0];
        double y = arithmetic(op, x[0], x[1]), error = error_of(op, x, y) * unit;
        ordinary &= is_ordinary(y);
        lo = MIN(lo, y - error);
        hi = MAX(hi, y + error);
    }
    *bound = (Bound){{value}, {lo}, {hi}};
    return ordinary;
}

static Bound bound_anywhere(Op op, kf_dtype dtype, const Bound *const *args, Leeway leeway) {
    int arity = op_info[op].arity;
    Precision precision = precision_of(dtype);
    Points points[3];
    double x[3] = {0};
    int corners = 1;
    for (int i = 0; i < arity; i++) {
        x[i] = args[i]->value.real;
        find_points(op, args[i], &points[i]);
        if (i == 1 && args[1] == args[0]) points[i].count = 1;
        corners *= points[i].count;
    }
    Bound bound = bound_empty(op_evaluate_real(op, x[0], x[1], x[2]));
    if (corners == 1) {
        include_result(&bound, op, precision, leeway, x, bound.value.real);
    } else {
        bound_include(&bound, bound.value.real);
        for (int i = 0; i < points[0].count; i++) {
            for (int j = 0; j < (arity > 1 ? points[1].count : 1); j++) {
                for (int k = 0; k < (arity > 2 ? points[2].count : 1); k++) {
                    x[0] = points[0].at[i];
                    if (arity > 1) x[1] = args[1] == args[0] ? x[0] : points[1].at[j];
                    if (arity > 2) x[2] = points[2].at[k];
                    include_result(&bound, op, precision, leeway, x,
                                   op_evaluate_real(op, x[0], x[1], x[2]));
                }
            }
        }
    }
    include_between(&bound, op, args);
    return bound;
}

Bound bound_real_op(Op op, kf_dtype dtype, const Bound *const *args, Leeway leeway) {
    double unit = precision_of(dtype).unit;
    Bound bound;
    bool done = op == OP_ADD   ? bound_ordinary(OP_ADD, unit, args[0], args[1], &bound)
                : op == OP_SUB ? bound_ordinary(OP_SUB, unit, args[0], args[1], &bound)
                : op == OP_MUL
                    ? bound_ordinary(OP_MUL, unit, args[0], args[1], &bound)
                    : op == OP_DIV && bound_ordinary(OP_DIV, unit, args[0], args[1], &bound);
    return done ? bound : bound_anywhere(op, dtype, args, leeway);
}
