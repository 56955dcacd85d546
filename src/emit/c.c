// C with the vector extensions of GCC and Clang. Narrow floats travel as integers, and a vector
// of bool as 32-bit lanes of all ones or all zeros.
#include "emit/emit.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    Text *text; // the functions, which follow the types that they turn out to use
    Arena *arena;
    bool vectors[DTYPE_COUNT][MAX_LANES + 1];
    int indent;
} C;

static kf_dtype unsigned_of(kf_dtype dtype) { return integer_dtype(dtype_size(dtype), false); }

static const char *type_name(C *p, kf_dtype dtype, int lanes) {
    if (is_narrow(dtype)) dtype = unsigned_of(dtype);
    if (lanes > 1) {
        if (dtype == KF_BOOL) dtype = KF_I32;
        p->vectors[dtype][lanes] = true;
        return formatted(p->arena, "%sx%d", dtype_name(dtype), lanes);
    }
    if (!is_integer(dtype))
        return dtype == KF_BOOL ? "_Bool" : dtype == KF_F32 ? "float" : "double";
    return formatted(p->arena, "%sint%d_t", is_signed(dtype) ? "" : "u", dtype_bits(dtype));
}

static const char *type_of(C *p, Val value) {
    return type_name(p, value->type.dtype, value->type.lanes);
}

// Hexadecimal, by hand: printf would follow the host's locale.
static const char *real_literal(C *p, kf_dtype dtype, Bits bits) {
    double value = bits_to_double(dtype, bits);
    const char *sign = signbit(value) ? "-" : "", *suffix = dtype == KF_F32 ? "f" : "";
    if (isinf(value)) return formatted(p->arena, "(%s__builtin_inf%s())", sign, suffix);
    if (isnan(value)) {
        Bits quiet = (Bits)1 << (dtype_info[dtype].mantissa - 1);
        return formatted(p->arena, "(%s__builtin_nan%s%s(\"%#" PRIx64 "\"))", sign,
                         bits & quiet ? "" : "s", suffix, bits & (quiet - 1));
    }
    int exponent;
    uint64_t digits = (uint64_t)ldexp(frexp(fabs(value), &exponent), 53);
    int spare = digits ? __builtin_ctzll(digits) : 53;
    return formatted(p->arena, *sign ? "(%s0x%" PRIx64 "p%d%s)" : "%s0x%" PRIx64 "p%d%s", sign,
                     digits >> spare, exponent - 53 + spare, suffix);
}

static const char *literal(C *p, kf_dtype dtype, Bits bits) {
    if (dtype == KF_F32 || dtype == KF_F64) return real_literal(p, dtype, bits);
    if (!is_signed(dtype)) return formatted(p->arena, "%" PRIu64 "u", bits);
    int64_t value = bits_to_int(dtype, bits);
    return value == INT64_MIN
               ? "INT64_MIN"
               : formatted(p->arena, value < 0 ? "(%" PRId64 ")" : "%" PRId64, value);
}

static const char *name(C *p, Val value) {
    if (value->kind == I_RESULT) value = value->args[0];
    if (value->kind != I_CONST || value->type.lanes > 1)
        return formatted(p->arena, "v%d", value->id);
    const char *text = literal(p, value->type.dtype, value->imm);
    return is_float(value->type.dtype) ? text
                                       : formatted(p->arena, "(%s)%s", type_of(p, value), text);
}

#define LINE(p, format, ...)                                                                       \
    text_printf((p)->text, "%*s" format "\n", 4 * (p)->indent, "", __VA_ARGS__)
#define DEFINE(p, inst, format, ...)                                                               \
    LINE(p, "%s v%d = " format ";", type_of(p, inst), (inst)->id, __VA_ARGS__)

// ---- Ops ----

// An operator, or after an @ a builtin that takes one lane at a time.
static const char *const spellings[OP_COUNT] = {
    [OP_ADD] = "+",        [OP_SUB] = "-",       [OP_MUL] = "*",        [OP_DIV] = "/",
    [OP_REM] = "%",        [OP_AND] = "&",       [OP_OR] = "|",         [OP_XOR] = "^",
    [OP_SHL] = "<<",       [OP_SHR] = ">>",      [OP_EQ] = "==",        [OP_NE] = "!=",
    [OP_LT] = "<",         [OP_LE] = "<=",       [OP_NEG] = "-",        [OP_FMA] = "@fma",
    [OP_ABS] = "@fabs",    [OP_SQRT] = "@sqrt",  [OP_FLOOR] = "@floor", [OP_CEIL] = "@ceil",
    [OP_TRUNC] = "@trunc", [OP_ROUND] = "@rint",
};

static const char *converted(C *p, const char *value, kf_dtype dtype, int lanes) {
    const char *type = type_name(p, dtype, lanes);
    return lanes == 1 ? formatted(p->arena, "(%s)%s", type, value)
                      : formatted(p->arena, "__builtin_convertvector(%s, %s)", value, type);
}

static void print_builtin(C *p, Val inst, const char *function) {
    bool vector = inst->type.lanes > 1;
    Text call = {p->arena};
    text_printf(&call, "__builtin_%s%s", function, inst->type.dtype == KF_F32 ? "f" : "");
    for (int i = 0; i < op_info[inst->op].arity; i++)
        text_printf(&call, "%s%s%s", i ? ", " : "(", name(p, inst->args[i]), vector ? "[l]" : "");
    if (!vector) {
        DEFINE(p, inst, "%s)", text_string(&call));
        return;
    }
    DEFINE(p, inst, "%s", name(p, inst->args[0]));
    LINE(p, "for (int l = 0; l < %d; l++) v%d[l] = %s);", inst->type.lanes, inst->id,
         text_string(&call));
}

static void print_select(C *p, Val inst) {
    const char *condition = name(p, inst->args[0]), *a = name(p, inst->args[1]),
               *b = name(p, inst->args[2]);
    int lanes = inst->type.lanes;
    if (lanes == 1) {
        DEFINE(p, inst, "%s ? %s : %s", condition, a, b);
        return;
    }
    kf_dtype word =
        inst->type.dtype == KF_BOOL ? KF_I32 : integer_dtype(dtype_size(inst->type.dtype), true);
    const char *words = type_name(p, word, lanes);
    LINE(p, "%s m%d = %s;", words, inst->id,
         word == KF_I32 ? condition : converted(p, condition, word, lanes));
    DEFINE(p, inst, "(%s)((m%d & (%s)%s) | (~m%d & (%s)%s))", type_of(p, inst), inst->id, words, a,
           inst->id, words, b);
}

static void print_operator(C *p, Val inst, const char *spelling) {
    Val a = inst->args[0], b = inst->args[1];
    Op op = inst->op;
    int lanes = inst->type.lanes;
    // Integers wrap, which C promises only of unsigned ones at least as wide as int.
    bool wraps = is_integer(a->type.dtype) &&
                 (op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_NEG || op == OP_SHL);
    kf_dtype word =
        lanes == 1 && dtype_size(a->type.dtype) < 4 ? KF_U32 : unsigned_of(a->type.dtype);
    const char *cast = wraps && word != a->type.dtype
                           ? formatted(p->arena, "(%s)", type_name(p, word, lanes))
                           : "";
    const char *value =
        b ? formatted(p->arena, "%s%s %s %s%s", cast, name(p, a), spelling, cast, name(p, b))
          : formatted(p->arena, "%s%s%s", spelling, cast, name(p, a));
    if (*cast) value = formatted(p->arena, "(%s)(%s)", type_of(p, inst), value);
    if (op_info[op].flags & OPF_COMPARES && lanes > 1) value = converted(p, value, KF_BOOL, lanes);
    DEFINE(p, inst, "%s", value);
}

static void print_op(C *p, Val inst) {
    Val a = inst->args[0];
    const char *spelling = spellings[inst->op];
    if (inst->op == OP_CAST)
        DEFINE(p, inst, "%s", converted(p, name(p, a), inst->type.dtype, inst->type.lanes));
    else if (inst->op == OP_BITCAST && inst->type.lanes > 1)
        DEFINE(p, inst, "(%s)%s", type_of(p, inst), name(p, a));
    else if (inst->op == OP_BITCAST)
        DEFINE(p, inst, "(union { %s from; %s to; }){%s}.to", type_of(p, a), type_of(p, inst),
               name(p, a));
    else if (inst->op == OP_SELECT)
        print_select(p, inst);
    else if (!spelling)
        fail(KF_INTERNAL, "internal error: '%s' reached the C printer", op_info[inst->op].name);
    else if (*spelling == '@')
        print_builtin(p, inst, spelling + 1);
    else
        print_operator(p, inst, spelling);
}

// ---- Vectors and memory ----

static const char *lane_of(C *p, Val inst, int lane) {
    Val a = inst->args[0];
    const char *minus = inst->type.dtype == KF_BOOL ? "-(int)" : "";
    if (inst->kind == I_CONST)
        return formatted(p->arena, "%s%s", minus, literal(p, inst->type.dtype, inst->imm));
    if (inst->kind == I_LANES) return formatted(p->arena, "%d", (int)inst->imm + lane);
    if (inst->kind == I_SPLAT) return formatted(p->arena, "%s%s", minus, name(p, a));
    int pick = inst->picks[lane];
    return formatted(p->arena, "%s[%d]", name(p, inst->args[pick / a->type.lanes]),
                     pick % a->type.lanes);
}

static void print_vector(C *p, Val inst) {
    Val a = inst->args[0], b = inst->args[1];
    Text list = {p->arena};
    if (inst->kind == I_EXTRACT) {
        DEFINE(p, inst, "%s[%s]", name(p, a), name(p, b));
    } else if (inst->kind == I_INSERT) {
        DEFINE(p, inst, "%s", name(p, a));
        LINE(p, "v%d[%s] = %s%s;", inst->id, name(p, b), a->type.dtype == KF_BOOL ? "-" : "",
             name(p, inst->args[2]));
    } else if (inst->kind == I_ANY) {
        for (int i = 0; i < a->type.lanes; i++)
            text_printf(&list, "%s%s[%d]", i ? " | " : "", name(p, a), i);
        DEFINE(p, inst, "%s", text_string(&list));
    } else if (inst->type.lanes > 1) {
        for (int i = 0; i < inst->type.lanes; i++)
            text_printf(&list, "%s%s", i ? ", " : "", lane_of(p, inst, i));
        DEFINE(p, inst, "{%s}", text_string(&list));
    }
}

static void print_atomic(C *p, Val inst, const char *place) {
    const char *operand = name(p, inst->args[2]);
    int id = inst->id;
    if (!is_float(inst->type.dtype) && inst->op != OP_MIN && inst->op != OP_MAX) {
        DEFINE(p, inst, "__atomic_fetch_%s(%s, %s, __ATOMIC_RELAXED)", op_info[inst->op].name,
               place, operand);
        return;
    }
    const char *next = inst->op == OP_ADD
                           ? formatted(p->arena, "v%d + %s", id, operand)
                           : formatted(p->arena, "v%d %c %s ? v%d : %s", id,
                                       inst->op == OP_MIN ? '<' : '>', operand, id, operand);
    LINE(p, "%s v%d, n%d;", type_of(p, inst), id, id);
    LINE(p, "__atomic_load(%s, &v%d, __ATOMIC_RELAXED);", place, id);
    LINE(p, "do n%d = %s;", id, next);
    LINE(p,
         "while (!__atomic_compare_exchange(%s, &v%d, &n%d, 1, __ATOMIC_RELAXED, "
         "__ATOMIC_RELAXED));",
         place, id, id);
}

// Arrays are bytes, since a caller's need not be aligned.
static void print_access(C *p, Val inst) {
    Val value = inst->args[2];
    ENSURE(!inst->args[1]);
    const char *offset =
        formatted(p->arena, "%s * %d", name(p, inst->args[0]), dtype_size(inst->array->dtype));
    int id = inst->id, array = inst->array->id;
    if (inst->kind == I_ADDRESS) {
        DEFINE(p, inst, "(int64_t)(uintptr_t)a%d + %s", array, offset);
    } else if (inst->kind == I_PREFETCH) {
        LINE(p, "__builtin_prefetch((const void *)((uintptr_t)a%d + %s), 0, %d);", array, offset,
             4 - (int)inst->imm);
    } else if (inst->kind == I_ATOMIC) {
        print_atomic(p, inst,
                     formatted(p->arena, "(%s *)(a%d + %s)", type_of(p, inst), array, offset));
    } else if (inst->kind == I_LOAD) {
        LINE(p, "%s v%d;", type_of(p, inst), id);
        LINE(p, "__builtin_memcpy(&v%d, a%d + %s, sizeof v%d);", id, array, offset, id);
    } else {
        LINE(p, "%s v%d = %s;", type_of(p, value), id, name(p, value));
        LINE(p, "__builtin_memcpy(a%d + %s, &v%d, sizeof v%d);", array, offset, id, id);
    }
}

// ---- Control ----

static void print_block(C *p, const Block *block);

// The joins take operand `side` at the block's end: all at once, since one may read another.
static void print_nested(C *p, Val control, const Block *block, int side) {
    p->indent++;
    print_block(p, block);
    EACH (join, control->joins)
        LINE(p, "%s n%d = %s;", type_of(p, *join), (*join)->id, name(p, (*join)->args[side]));
    EACH (join, control->joins) LINE(p, "v%d = n%d;", (*join)->id, (*join)->id);
    p->indent--;
}

static void print_control(C *p, Val inst) {
    int id = inst->id;
    if (inst->kind == I_LOOP) {
        EACH (carry, inst->joins) DEFINE(p, *carry, "%s", name(p, (*carry)->args[0]));
        LINE(p, "for (int64_t v%d = %s; v%d < %s; v%d += %s) {", id, name(p, inst->args[0]), id,
             name(p, inst->args[1]), id, name(p, inst->args[2]));
        print_nested(p, inst, inst->body, 1);
        if (inst->args[3]) LINE(p, "    if (!%s) break;", name(p, inst->args[3]));
    } else {
        EACH (merge, inst->joins) LINE(p, "%s v%d;", type_of(p, *merge), (*merge)->id);
        LINE(p, "if (%s) {", name(p, inst->args[0]));
        print_nested(p, inst, inst->body, 0);
        if (inst->orelse->insts.count || inst->joins.count) LINE(p, "%s", "} else {");
        print_nested(p, inst, inst->orelse, 1);
    }
    LINE(p, "%s", "}");
}

static void print_block(C *p, const Block *block) {
    EACH (next, block->insts) {
        Val inst = *next;
        ENSURE(!(inst_info[inst->kind].flags & INST_GPU));
        if (inst->kind == I_FENCE)
            LINE(p, "%s", "__atomic_thread_fence(__ATOMIC_SEQ_CST);");
        else
            (inst->kind == I_OP ? print_op
             : inst->body       ? print_control
             : inst->array      ? print_access
                                : print_vector)(p, inst);
    }
}

static void print_array(C *p, const Array *array) {
    if (array->space == SPACE_LOCAL)
        LINE(p, "char a%d[%" PRId64 "];", array->id, array->length * dtype_size(array->dtype));
    if (!array->values) return;
    Text list = {p->arena};
    for (int64_t i = 0; i < array->length; i++)
        text_printf(&list, "%s%s", i ? ", " : "", literal(p, array->dtype, array->values[i]));
    LINE(p, "static const %s table%d[] = {%s};", type_name(p, array->dtype, 1), array->id,
         text_string(&list));
    LINE(p, "const char *a%d = (const char *)table%d;", array->id, array->id);
}

static void print_kernel(C *p, NamedKernel named) {
    const Kernel *kernel = named.kernel;
    text_printf(p->text, "\nvoid %s(const uint64_t *slots) {\n", named.name);
    EACH (array, kernel->arrays) print_array(p, *array);
    for (int i = 0; i < kernel->params.count; i++) {
        Param param = kernel->params.items[i];
        if (param.array) {
            LINE(p, "%schar *a%d = (char *)(uintptr_t)slots[%d];",
                 param.array->writable ? "" : "const ", param.array->id, i);
            continue;
        }
        LINE(p, "%s v%d;", type_of(p, param.scalar), param.scalar->id);
        LINE(p, "__builtin_memcpy(&v%d, &slots[%d], sizeof v%d);", param.scalar->id, i,
             param.scalar->id);
    }
    print_block(p, kernel->root);
    text_printf(p->text, "}\n");
}

static void print_file(Text *text, int count, const NamedKernel *kernels) {
    Text functions = {text->arena};
    C p = {&functions, text->arena, .indent = 1};
    for (int i = 0; i < count; i++) print_kernel(&p, kernels[i]);
    text_printf(text,
                "// Generated by kernfuse. Each slot holds a buffer's address or a scalar's bits.\n"
                "#include <stdint.h>\n\n"
                "#ifndef __clang__\n#pragma GCC optimize(\"fp-contract=off\")\n#endif\n\n");
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (int lanes = 2; lanes <= MAX_LANES; lanes++)
            if (p.vectors[dtype][lanes])
                text_printf(text, "typedef %s %s __attribute__((vector_size(%d)));\n",
                            type_name(&p, (kf_dtype)dtype, 1),
                            type_name(&p, (kf_dtype)dtype, lanes),
                            lanes * dtype_size((kf_dtype)dtype));
    text_printf(text, "%s", text_string(&functions));
}

// These would need a header of intrinsics, which takes longer to compile than the kernel.
static void restrict_target(Target *target) {
    target->least_masked_size = 0;
    target->has_f16 = target->has_bf16_load = target->has_streaming = false;
}

const Printer c_printer = {"c", restrict_target, print_file};
