#include "base/op.h"

#include <math.h>

#define AS_INFO(id, name, arity, flags, cost, meaning) [OP_##id] = {name, arity, flags, cost},
const OpInfo op_info[OP_COUNT] = {FOR_EACH_OP(AS_INFO)};

double op_evaluate_real(Op op, double a, double b, double c) {
#define AS_CASE(id, name, arity, flags, cost, meaning)                                             \
    case OP_##id: return meaning;
    switch (op) {
        FOR_EACH_OP(AS_CASE) // NOLINT(bugprone-branch-clone): ops with no float meaning
    default: return NAN;
    }
}

bool op_accepts(Op op, kf_dtype result, const kf_dtype *operands) {
    const OpInfo *info = &op_info[op];
    kf_dtype last = operands[info->arity - 1];
    if (op == OP_CAST) return true;
    if (op == OP_BITCAST)
        return dtype_size(result) == dtype_size(last) && result != KF_BOOL && last != KF_BOOL;
    if (op == OP_SELECT) return operands[0] == KF_BOOL && operands[1] == last && result == last;
    for (int i = 0; i < info->arity; i++)
        if (operands[i] != last) return false;
    bool logical = op == OP_AND || op == OP_OR || op == OP_XOR || op == OP_EQ || op == OP_NE;
    if (is_narrow(last) || (last == KF_BOOL && !logical)) return false;
    if (info->flags & (is_float(last) ? OPF_INT : OPF_FLOAT)) return false;
    return result == op_result(op, last);
}

// Total, so that folding constants in a branch that never runs cannot trap.
static uint64_t evaluate_integer(Op op, bool has_sign, int64_t a, int64_t b) {
    uint64_t ua = (uint64_t)a, ub = (uint64_t)b;
    bool less = has_sign ? a < b : ua < ub;
    bool divides = b != 0 && !(has_sign && b == -1);
    switch (op) {
    case OP_ADD: return ua + ub;
    case OP_SUB: return ua - ub;
    case OP_MUL: return ua * ub;
    case OP_DIV: return !divides ? 0 : has_sign ? (uint64_t)(a / b) : ua / ub;
    case OP_REM: return !divides ? 0 : has_sign ? (uint64_t)(a % b) : ua % ub;
    case OP_NEG: return -ua;
    case OP_ABS: return has_sign && a < 0 ? -ua : ua;
    case OP_MIN: return less ? ua : ub;
    case OP_MAX: return less ? ub : ua;
    case OP_AND: return ua & ub;
    case OP_OR: return ua | ub;
    case OP_XOR: return ua ^ ub;
    case OP_SHL: return ua << (ub & 63);
    case OP_SHR: return has_sign ? (uint64_t)(a >> (ub & 63)) : ua >> (ub & 63);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return less;
    case OP_LE: return less || a == b;
    default: return 0;
    }
}

Bits op_evaluate(Op op, kf_dtype result, kf_dtype operand, const Bits *args) {
    if (op == OP_SELECT) return args[0] ? args[1] : args[2];
    if (op == OP_CAST) return bits_cast(result, operand, args[0]);
    if (op == OP_BITCAST) return args[0];
    int arity = op_info[op].arity;
    if (!is_float(operand)) {
        uint64_t value = evaluate_integer(op, is_signed(operand), bits_to_int(operand, args[0]),
                                          bits_to_int(operand, args[arity - 1]));
        return bits_from_int(result, (int64_t)value);
    }
    double real[3] = {0};
    for (int i = 0; i < arity; i++) real[i] = bits_to_double(operand, args[i]);
    if (op == OP_FMA && operand == KF_F32) // Through f64 it would round twice.
        return bits_from_double(result, fmaf((float)real[0], (float)real[1], (float)real[2]));
    return bits_from_double(result, op_evaluate_real(op, real[0], real[1], real[2]));
}
