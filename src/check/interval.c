// Intervals of every dtype: choices, comparisons, casts and integer operations.
#include "check/interval.h"

#include "base/arena.h"

Bound bound_exact(kf_dtype dtype, Bits bits) {
    if (!is_float(dtype)) return (Bound){{.bits = bits}, {.bits = bits}, {.bits = bits}};
    double value = bits_to_double(dtype, bits);
    return (Bound){{value}, {value}, {value}, isnan(value), isnan(value)};
}

Bound bound_anything(kf_dtype dtype, Number value) {
    if (is_float(dtype)) return (Bound){value, {-INFINITY}, {INFINITY}, true};
    return (Bound){value, {.bits = bits_lowest(dtype)}, {.bits = bits_highest(dtype)}};
}

bool bound_is_exact(const Bound *bound) {
    return bound->lo.bits == bound->hi.bits && (!bound->may_be_nan || isnan(bound->lo.real));
}

Bits number_bits(kf_dtype dtype, Number number) {
    return is_float(dtype) ? bits_from_double(dtype, number.real) : number.bits;
}

bool number_below(kf_dtype dtype, Number a, Number b) {
    if (is_float(dtype)) return a.real < b.real;
    return is_signed(dtype) ? bits_to_int(dtype, a.bits) < bits_to_int(dtype, b.bits)
                            : a.bits < b.bits;
}

bool bound_holds(kf_dtype dtype, const Bound *bound, Bits bits) {
    if (!is_float(dtype)) {
        Number x = {.bits = bits};
        return !number_below(dtype, x, bound->lo) && !number_below(dtype, bound->hi, x);
    }
    double x = bits_to_double(dtype, bits);
    return isnan(x) ? bound->may_be_nan : bound->lo.real <= x && x <= bound->hi.real;
}

static void include(kf_dtype dtype, Bound *bound, Bits bits) {
    Number x = {.bits = bits};
    if (is_float(dtype)) {
        bound_include(bound, bits_to_double(dtype, bits));
    } else if (number_below(dtype, x, bound->lo)) {
        bound->lo = x;
    } else if (number_below(dtype, bound->hi, x)) {
        bound->hi = x;
    }
}

void bound_join(kf_dtype dtype, Bound *bound, const Bound *other) {
    if (is_float(dtype)) {
        bound_include(bound, other->lo.real);
        bound_include(bound, other->hi.real);
    } else {
        include(dtype, bound, other->lo.bits);
        include(dtype, bound, other->hi.bits);
    }
    bound->may_be_nan |= other->may_be_nan;
    bound->from_nan |= other->from_nan;
}

static Bound choice(kf_dtype dtype, const Bound *const *args) {
    Bound bound = *args[args[0]->value.bits ? 1 : 2];
    if (!bound_is_exact(args[0])) bound_join(dtype, &bound, args[args[0]->value.bits ? 2 : 1]);
    bound.from_nan |= args[0]->from_nan;
    return bound;
}

// The operands' dtype may be any.
static Bound comparison(Op op, kf_dtype dtype, const Bound *a, const Bound *b) {
    bool numbers = !is_float(dtype) || !(isnan(a->lo.real) || isnan(b->lo.real));
    bool same = a == b, unordered = a->may_be_nan || b->may_be_nan;
    bool less = !same && number_below(dtype, a->lo, b->hi);
    bool greater = !same && number_below(dtype, b->lo, a->hi);
    bool equal =
        numbers && !number_below(dtype, a->hi, b->lo) && !number_below(dtype, b->hi, a->lo);
    bool holds = (less && op != OP_EQ) || (equal && (op == OP_EQ || op == OP_LE)) ||
                 (op == OP_NE && (greater || unordered));
    bool fails = (less && op == OP_EQ) || (equal && (op == OP_NE || op == OP_LT)) ||
                 (op != OP_NE && (greater || unordered));
    Bits value = op_evaluate(op, KF_BOOL, is_float(dtype) ? KF_F64 : dtype,
                             (Bits[]){a->value.bits, b->value.bits});
    return (Bound){{.bits = value}, {.bits = !fails}, {.bits = holds}};
}

// ---- Integers ----

static Bits width_of(kf_dtype dtype, const Bound *x) {
    return (Bits)bits_to_int(dtype, x->hi.bits) - (Bits)bits_to_int(dtype, x->lo.bits);
}

static Bits step_from(kf_dtype dtype, const Bound *x, Bits steps) {
    return bits_from_int(dtype, (int64_t)(x->lo.bits + steps));
}

// Small ranges are tried whole. Of others the ends will do, if the op is monotone and none wraps.
static Bound integer_op(Op op, kf_dtype result, kf_dtype operand, const Bound *const *args) {
    enum { FEW = 8 };
    const Bound *a = args[0], *b = args[op_info[op].arity - 1];
    Bound bound = bound_exact(
        result, op_evaluate(op, result, operand, (Bits[]){a->value.bits, b->value.bits}));
    Bits across = width_of(operand, a), down = a == b ? 0 : width_of(operand, b);
    bool few = across < FEW && down < FEW;
    bool monotone = op == OP_ADD || op == OP_SUB || op == OP_MIN || op == OP_MAX || op == OP_NEG ||
                    (op == OP_MUL && a != b) || (op == OP_CAST && result != KF_BOOL);
    if (!few && !monotone) return bound_anything(result, bound.value);
    for (Bits i = 0; across + down && i <= (few ? across : 1); i++) {
        for (Bits j = 0; j <= (few ? down : 1); j++) {
            Bits x = step_from(operand, a, few ? i : i * across);
            Bits y = a == b ? x : step_from(operand, b, few ? j : j * down);
            Bits z = op_evaluate(op, result, operand, (Bits[]){x, y});
            double left = bits_to_double(operand, x), right = bits_to_double(operand, y);
            double real = op == OP_CAST ? left : op_evaluate_real(op, left, right, 0);
            if (!few && !is_float(result) && real != bits_to_double(result, z))
                return bound_anything(result, bound.value);
            include(result, &bound, z);
        }
    }
    return bound;
}

// ---- Casts ----

static Bound rounded(kf_dtype to, const Bound *x, Leeway leeway) {
    if (to == KF_F64) return *x;
    Bound bound = bound_empty(bits_to_double(to, number_bits(to, x->value)));
    include(to, &bound, number_bits(to, x->lo));
    include(to, &bound, number_bits(to, x->hi));
    bound.may_be_nan = x->may_be_nan;
    if (to == KF_BF16 && fabs(x->value.real) < precision_of(to).least) // AVX-512 flushes here.
        bound_include(&bound, copysign(0, x->value.real));
    if (leeway != LEEWAY_OURS) bound_join(to, &bound, x);
    return bound;
}

// C leaves a float that does not fit undefined, and devices differ on it.
static Bound truncated(kf_dtype to, kf_dtype from, const Bound *x) {
    if (to == KF_BOOL) return comparison(OP_NE, from, x, &(Bound){0});
    Bound bound = bound_exact(to, bits_cast(to, from, number_bits(from, x->value)));
    bool fits = !x->may_be_nan && x->lo.real > bits_to_double(to, bits_lowest(to)) - 1 &&
                x->hi.real < bits_to_double(to, bits_highest(to)) + 1;
    if (!fits) return bound_anything(to, bound.value);
    include(to, &bound, bits_from_double(to, x->lo.real));
    include(to, &bound, bits_from_double(to, x->hi.real));
    return bound;
}

// The bits of floats of one sign are in the order of their magnitudes.
static Bound reinterpreted(kf_dtype to, kf_dtype from, const Bound *x) {
    Bits lo = number_bits(from, x->lo), hi = number_bits(from, x->hi);
    Bound bound = bound_exact(to, number_bits(from, x->value));
    bool same_sign = !((lo ^ hi) >> (dtype_bits(from) - 1));
    include(to, &bound, lo);
    include(to, &bound, hi);
    bool unknown = x->may_be_nan || !same_sign || (bound.may_be_nan && lo != hi);
    return unknown ? bound_anything(to, bound.value) : bound;
}

static Bound from_integer(kf_dtype to, kf_dtype from, const Bound *const *args, Leeway leeway) {
    Bound bound = integer_op(OP_CAST, to, from, args);
    if (is_float(to) && leeway != LEEWAY_OURS) {
        bound_include(&bound, bits_to_double(from, args[0]->lo.bits));
        bound_include(&bound, bits_to_double(from, args[0]->hi.bits));
    }
    return bound;
}

static Bound cast(kf_dtype to, kf_dtype from, const Bound *const *args, Leeway leeway) {
    if (to == from || (is_narrow(from) && to == KF_F32)) return *args[0];
    if (!is_float(from)) return from_integer(to, from, args, leeway);
    return is_float(to) ? rounded(to, args[0], leeway) : truncated(to, from, args[0]);
}

Bound bound_op(Op op, kf_dtype result, kf_dtype operand, const Bound *const *args, Leeway leeway) {
    if (op == OP_SELECT) return choice(result, args);
    Bound bound = op == OP_CAST                      ? cast(result, operand, args, leeway)
                  : op == OP_BITCAST                 ? reinterpreted(result, operand, args[0])
                  : op_info[op].flags & OPF_COMPARES ? comparison(op, operand, args[0], args[1])
                  : is_float(operand)                ? bound_real_op(op, result, args, leeway)
                                                     : integer_op(op, result, operand, args);
    bound.from_nan = is_float(result) && isnan(bound.value.real);
    for (int i = 0; i < op_info[op].arity; i++) bound.from_nan |= args[i]->from_nan;
    return bound;
}
