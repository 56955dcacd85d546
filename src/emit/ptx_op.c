// PTX for arithmetic and vectors. Every float instruction names its rounding, so none is fused.
#include "emit/ptx.h"

#include <inttypes.h>

const char asm_letters[] = "phrd";

static int class_of(kf_dtype dtype) {
    return dtype == KF_BOOL ? 0 : MAX(__builtin_ctz((unsigned)dtype_size(dtype)), 1);
}

Operand asm_register(Asm *p, kf_dtype dtype) {
    int kind = class_of(dtype);
    return formatted(p->arena, "%%%c%d", asm_letters[kind], p->registers[kind]++);
}

const char *asm_bits(kf_dtype dtype) {
    return (const char *[]){"pred", "b16", "b32", "b64"}[class_of(dtype)];
}

const char *asm_type(kf_dtype dtype) {
    if (is_float(dtype)) return dtype_name(dtype);
    static const char *const names[2][REGISTER_CLASSES] = {{"pred", "u16", "u32", "u64"},
                                                           {"pred", "s16", "s32", "s64"}};
    return names[is_signed(dtype)][class_of(dtype)];
}

Operand asm_literal(Asm *p, kf_dtype dtype, Bits bits) {
    if (dtype == KF_BOOL) return asm_copy(p, dtype, bits ? "1" : "0");
    if (dtype == KF_F32) return formatted(p->arena, "0f%08" PRIX64, bits);
    if (dtype == KF_F64) return formatted(p->arena, "0d%016" PRIX64, bits);
    if (is_signed(dtype) && bits != (Bits)INT64_MIN)
        return formatted(p->arena, "%" PRId64, bits_to_int(dtype, bits));
    return formatted(p->arena, bits < 4096 ? "%" PRIu64 : "0x%" PRIX64, bits);
}

Operand asm_copy(Asm *p, kf_dtype dtype, Operand from) {
    Operand to = asm_register(p, dtype);
    PTX(p, "mov.%s %s, %s", asm_bits(dtype), to, from);
    return to;
}

Operand asm_held(Asm *p, kf_dtype dtype, Operand operand) {
    return *operand == '%' ? operand : asm_copy(p, dtype, operand);
}

Operand *asm_lanes(const Asm *p, Val value) {
    return p->values[(value->kind == I_RESULT ? value->args[0] : value)->id];
}

Operand *asm_define(Asm *p, Val value) {
    return p->values[value->id] = NEW_ARRAY(p->arena, Operand, value->type.lanes);
}

// ---- Ops ----

// With the bits above an 8-bit value made to agree with it.
static Operand extended(Asm *p, kf_dtype dtype, Operand a) {
    if (dtype_size(dtype) > 1 || *a != '%') return a;
    Operand wide = asm_register(p, KF_U16);
    PTX(p, "cvt.%s %s, %s", is_signed(dtype) ? "s16.s8" : "u16.u8", wide, a);
    return wide;
}

static Operand cast(Asm *p, kf_dtype to, kf_dtype from, Operand a) {
    a = extended(p, from, a);
    if (is_integer(to) && is_integer(from) && class_of(to) == class_of(from))
        return asm_held(p, from, a);
    a = asm_held(p, from, a);
    Operand result = asm_register(p, to);
    if (from == KF_BF16) {
        PTX(p, "mov.b32 %s, {0, %s}", result, a);
        return result;
    }
    const char *rounding = !is_float(to) ? is_float(from) ? ".rzi" : ""
                           : is_float(from) && dtype_size(to) > dtype_size(from) ? ""
                                                                                 : ".rn";
    PTX(p, "cvt%s.%s.%s %s, %s", rounding, asm_type(to), asm_type(from), result, a);
    return result;
}

// One instruction rounds two values, at a higher rate than the one for a single value.
static void narrow_pairs(Asm *p, Val inst, Operand *result) {
    const Operand *a = asm_lanes(p, inst->args[0]);
    for (int i = 0; i < inst->type.lanes; i += 2) {
        Operand pair = asm_register(p, KF_U32), low = asm_held(p, KF_F32, a[i]),
                high = asm_held(p, KF_F32, a[i + 1]);
        PTX(p, "cvt.rn.%sx2.f32 %s, %s, %s", dtype_name(inst->type.dtype), pair, high, low);
        for (int half = 0; half < 2; half++) result[i + half] = asm_register(p, KF_U16);
        PTX(p, "mov.b32 {%s, %s}, %s", result[i], result[i + 1], pair);
    }
}

static Operand selected(Asm *p, kf_dtype dtype, Operand condition, Operand a, Operand b) {
    if (dtype == KF_BOOL) {
        Operand result = asm_copy(p, dtype, b);
        PTX(p, "@%s mov.pred %s, %s", condition, result, a);
        return result;
    }
    Operand result = asm_register(p, dtype);
    PTX(p, "selp.%s %s, %s, %s, %s", asm_bits(dtype), result, a, b, condition);
    return result;
}

enum { ON_BITS = 1, EXTENDS = 2, SIGNED = 4, SHIFTS = 8, ROUNDS = 16 };

static const struct {
    const char *integer, *real;
    int flags;
} spellings[OP_COUNT] = {
    [OP_ADD] = {"add", "add.rn"},
    [OP_SUB] = {"sub", "sub.rn"},
    [OP_MUL] = {"mul.lo", "mul.rn"},
    [OP_DIV] = {"div", "div.rn", EXTENDS},
    [OP_REM] = {"rem", NULL, EXTENDS},
    [OP_NEG] = {"neg", "neg", SIGNED},
    [OP_AND] = {"and", NULL, ON_BITS},
    [OP_OR] = {"or", NULL, ON_BITS},
    [OP_XOR] = {"xor", NULL, ON_BITS},
    [OP_SHL] = {"shl", NULL, ON_BITS | SHIFTS},
    [OP_SHR] = {"shr", NULL, EXTENDS | SHIFTS},
    [OP_EQ] = {"setp.eq", "setp.eq", EXTENDS},
    [OP_NE] = {"setp.ne", "setp.neu", EXTENDS},
    [OP_LT] = {"setp.lt", "setp.lt", EXTENDS},
    [OP_LE] = {"setp.le", "setp.le", EXTENDS},
    [OP_FMA] = {NULL, "fma.rn"},
    [OP_ABS] = {NULL, "abs"},
    [OP_MIN] = {NULL, "min.NaN"},
    [OP_MAX] = {NULL, "max.NaN"},
    [OP_SQRT] = {NULL, "sqrt.rn"},
    [OP_EXP2] = {NULL, "ex2.approx.ftz"},
    [OP_FLOOR] = {NULL, "cvt.rmi", ROUNDS},
    [OP_CEIL] = {NULL, "cvt.rpi", ROUNDS},
    [OP_TRUNC] = {NULL, "cvt.rzi", ROUNDS},
    [OP_ROUND] = {NULL, "cvt.rni", ROUNDS},
};

static Operand apply(Asm *p, Op op, kf_dtype dtype, Operand *args) {
    const char *name = is_float(dtype) ? spellings[op].real : spellings[op].integer;
    int flags = spellings[op].flags, arity = op_info[op].arity;
    if (!name) fail(KF_INTERNAL, "internal error: '%s' reached the PTX printer", op_info[op].name);
    if (dtype == KF_BOOL && flags != ON_BITS) { // Predicates have only logic.
        for (int i = 0; i < arity; i++) args[i] = selected(p, KF_U16, args[i], "1", "0");
        Operand result = apply(p, op, KF_U16, args);
        return op_info[op].flags & OPF_COMPARES
                   ? result
                   : apply(p, OP_NE, KF_U16, (Operand[]){result, "0", ""});
    }
    for (int i = 0; i < arity && flags & EXTENDS; i++) args[i] = extended(p, dtype, args[i]);
    if (flags & SHIFTS && *args[1] == '%') args[1] = cast(p, KF_U32, dtype, args[1]);
    const char *type = flags & ON_BITS ? asm_bits(dtype)
                       : flags & SIGNED && is_integer(dtype)
                           ? asm_type(integer_dtype(dtype_size(dtype), true))
                           : asm_type(dtype);
    Operand result = asm_register(p, op_result(op, dtype));
    if (flags & ROUNDS) type = formatted(p->arena, "%s.%s", type, type);
    PTX(p, "%s.%s %s, %s%s%s%s%s", name, type, result, args[0], arity > 1 ? ", " : "", args[1],
        arity > 2 ? ", " : "", args[2]);
    return result;
}

void asm_op(Asm *p, Val inst) {
    Operand *result = asm_define(p, inst);
    kf_dtype to = inst->type.dtype, from = inst->args[0]->type.dtype;
    if (inst->op == OP_CAST && is_narrow(to) && inst->type.lanes % 2 == 0) {
        narrow_pairs(p, inst, result);
        return;
    }
    for (int lane = 0; lane < inst->type.lanes; lane++) {
        Operand args[3] = {"", "", ""};
        for (int i = 0; i < op_info[inst->op].arity; i++)
            args[i] = asm_lanes(p, inst->args[i])[lane];
        result[lane] = inst->op == OP_BITCAST  ? asm_held(p, from, args[0])
                       : inst->op == OP_CAST   ? cast(p, to, from, args[0])
                       : inst->op == OP_SELECT ? selected(p, to, args[0], args[1], args[2])
                                               : apply(p, inst->op, from, args);
    }
}

// ---- Vectors: most only give other names to registers ----

// `then` where the value `lane` is `number`.
static Operand at_lane(Asm *p, kf_dtype dtype, Val lane, int number, Operand then, Operand other) {
    if (lane->kind == I_CONST) return lane->imm == (Bits)number ? then : other;
    Operand args[3] = {asm_lanes(p, lane)[0], formatted(p->arena, "%d", number), ""};
    return selected(p, dtype, apply(p, OP_EQ, lane->type.dtype, args), then, other);
}

static Operand vector_lane(Asm *p, Val inst, int lane) {
    kf_dtype dtype = inst->type.dtype;
    if (inst->kind == I_CONST) return asm_literal(p, dtype, inst->imm);
    if (inst->kind == I_LANES) return asm_literal(p, dtype, inst->imm + (Bits)lane);
    const Operand *a = asm_lanes(p, inst->args[0]);
    int count = inst->args[0]->type.lanes;
    Operand result = a[0];
    switch (inst->kind) {
    case I_SPLAT: return result;
    case I_SHUFFLE:
        return asm_lanes(p, inst->args[inst->picks[lane] / count])[inst->picks[lane] % count];
    case I_INSERT:
        return at_lane(p, dtype, inst->args[1], lane, asm_lanes(p, inst->args[2])[0], a[lane]);
    case I_EXTRACT:
        for (int i = 1; i < count; i++) result = at_lane(p, dtype, inst->args[1], i, a[i], result);
        return result;
    case I_ANY:
        for (int i = 1; i < count; i++)
            result = apply(p, OP_OR, KF_BOOL, (Operand[]){result, a[i], ""});
        return result;
    default:
        fail(KF_INTERNAL, "internal error: '%s' reached the PTX printer",
             inst_info[inst->kind].name);
    }
}

void asm_vector(Asm *p, Val inst) {
    Operand *result = asm_define(p, inst);
    for (int lane = 0; lane < inst->type.lanes; lane++)
        result[lane] = lane && inst->kind == I_CONST ? result[0] : vector_lane(p, inst, lane);
}
