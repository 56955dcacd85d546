// Builds ops: folds what is known, and expands what printers do not have.
#include "kernel/build.h"
#include "kernel/math.h"

#include <math.h>

// Identities that hold for every integer and bool, with any constant on the right.
static Val simplified(Op op, Val a, Val b) {
    kf_dtype dtype = a->type.dtype;
    if (is_float(dtype) || !b) return NULL;
    if (op == OP_SUB && a == b) return k_splat(k_whole(a, 0), a->type.lanes);
    if ((op == OP_AND || op == OP_OR) && a == b) return a;
    if (b->kind != I_CONST) return NULL;
    bool zero = b->imm == 0, ones = b->imm == bits_from_int(dtype, -1);
    switch (op) {
    case OP_ADD:
    case OP_XOR:
        if (a->kind == I_OP && a->op == op && a->args[1]->kind == I_CONST)
            return k_op2(op, a->args[0], k_op2(op, a->args[1], b));
        return zero ? a : NULL;
    case OP_SUB: return k_add(a, k_op1(OP_NEG, b));
    case OP_SHL:
    case OP_SHR: return zero ? a : NULL;
    case OP_MUL: return zero ? b : b->imm == 1 ? a : NULL;
    case OP_DIV: return b->imm == 1 ? a : NULL;
    case OP_AND: return zero ? b : ones ? a : NULL;
    case OP_OR: return zero ? a : ones ? b : NULL;
    default: return NULL;
    }
}

Val k_primitive(Op op, kf_dtype dtype, Val a, Val b, Val c) {
    Inst inst = {I_OP, op, {dtype, 1}, {a, b, c}};
    int arity = op_info[op].arity;
    bool constant = true;
    Bits bits[3] = {0};
    for (int i = 0; i < arity; i++) {
        ENSURE(inst.args[i]);
        inst.type.lanes = MAX(inst.type.lanes, inst.args[i]->type.lanes);
        constant &= inst.args[i]->kind == I_CONST;
        bits[i] = inst.args[i]->imm;
    }
    if (constant) {
        Bits value = op_evaluate(op, dtype, inst.args[arity - 1]->type.dtype, bits);
        return k_splat(k_const(a->kernel, dtype, value), inst.type.lanes);
    }
    for (int i = 0; i < arity; i++) inst.args[i] = k_splat(inst.args[i], inst.type.lanes);
    if (op == OP_SELECT && (a->kind == I_CONST || b == c)) return inst.args[a->imm ? 1 : 2];
    if (op_info[op].flags & OPF_COMMUTES && a->kind == I_CONST)
        return k_primitive(op, dtype, b, a, NULL);
    Val simpler = op == OP_SELECT ? NULL : simplified(op, inst.args[0], inst.args[1]);
    return simpler ? simpler : k_inst(a->kernel, inst);
}

Val k_convert(Val value, kf_dtype dtype) {
    if (dtype == KF_F32 && value->type.dtype == KF_F64 && value->kind == I_OP &&
        value->op == OP_CAST && value->args[0]->type.dtype == KF_F32)
        return value->args[0];
    if (value->type.dtype == dtype) return value;
    if (dtype == KF_BOOL) return k_ne(value, k_whole(value, 0));
    if (value->type.dtype == KF_BOOL) {
        Val zero = k_const(value->kernel, dtype, 0);
        return k_select(value, k_whole(zero, 1), zero);
    }
    return k_primitive(OP_CAST, dtype, value, NULL, NULL);
}

Val k_bitcast(Val value, kf_dtype dtype) {
    if (value->kind == I_OP && value->op == OP_BITCAST) value = value->args[0];
    return value->type.dtype == dtype ? value : k_primitive(OP_BITCAST, dtype, value, NULL, NULL);
}

static bool is_number(Val value) {
    return value->kind == I_CONST && !isnan(bits_to_double(value->type.dtype, value->imm));
}

static Val extreme(Op op, Val a, Val b) {
    if (is_number(b) && !is_number(a)) return extreme(op, b, a);
    Val plain = op == OP_MIN ? k_lesser(a, b) : k_greater(a, b);
    return !is_float(a->type.dtype) || is_number(a) ? plain : k_select(k_ne(a, a), a, plain);
}

static Val with_sign(Val magnitude, Val sign) {
    kf_dtype dtype = sign->type.dtype, word = integer_dtype(dtype_size(dtype), true);
    Val top = k_const(sign->kernel, word, bits_lowest(word));
    Val rest = k_and(k_bitcast(magnitude, word), k_not(top));
    return k_bitcast(k_or(rest, k_and(k_bitcast(sign, word), top)), dtype);
}

Val k_op(Op op, Val a, Val b, Val c) {
    kf_dtype dtype = (b ? b : a)->type.dtype;
    ENSURE(op != OP_CAST && op != OP_BITCAST && (op_info[op].arity > 1) == (b != NULL));
    if (b && (op == OP_MIN || op == OP_MAX)) return extreme(op, a, b);
    if (b && op == OP_COPYSIGN) return with_sign(a, b);
    if (op == OP_ABS && !is_float(dtype))
        return is_signed(dtype) ? k_select(k_lt(a, k_whole(a, 0)), k_op1(OP_NEG, a), a) : a;
    Val expanded = is_float(dtype) ? math_expand(op, a, b) : NULL;
    return expanded ? expanded : k_primitive(op, op_result(op, dtype), a, b, c);
}
