// C with the vector extensions of GCC and Clang. Narrow floats travel as integers, and a vector
// of bool as 32-bit lanes of all ones or all zeros. Each vector has a variable, so that the order
// of the schedule reaches the compiler.
#include "emit/family.h"

#include <inttypes.h>

static const char *vector_type(Writer *w, Type type) {
    kf_dtype dtype = type.dtype == KF_BOOL   ? KF_I32
                     : is_narrow(type.dtype) ? unsigned_of(type.dtype)
                                             : type.dtype;
    const char *name = formatted(w->arena, "%sx%d", dtype_name(dtype), type.lanes);
    return define_once(w, name,
                       formatted(w->arena, "typedef %s %s __attribute__((vector_size(%d)));",
                                 scalar_type(w, dtype), name, type.lanes * dtype_size(dtype)));
}

#define DEFINE(w, inst, ...) define(w, inst, formatted((w)->arena, __VA_ARGS__))

// ---- Ops on vectors ----

static const char *converted(Writer *w, const char *value, kf_dtype dtype, int lanes) {
    return formatted(w->arena, "__builtin_convertvector(%s, %s)", value,
                     vector_type(w, (Type){dtype, lanes}));
}

static void print_builtin(Writer *w, Val inst, const char *spelling) {
    Blanks blanks = {.dtype = inst->type.dtype};
    for (int i = 0; i < op_info[inst->op].arity; i++)
        blanks.args[i] = formatted(w->arena, "%s[l]", value_text(w, inst->args[i]));
    define(w, inst, value_text(w, inst->args[0]));
    print_line(w, "for (int l = 0; l < %d; l++) %s[l] = %s;", inst->type.lanes, value_text(w, inst),
               spell(w, spelling, blanks));
}

static void print_select(Writer *w, Val inst) {
    int lanes = inst->type.lanes;
    kf_dtype word =
        inst->type.dtype == KF_BOOL ? KF_I32 : integer_dtype(dtype_size(inst->type.dtype), true);
    const char *words = vector_type(w, (Type){word, lanes}), *mask = value_text(w, inst->args[0]);
    if (word != KF_I32) {
        const char *resized = converted(w, mask, word, lanes);
        mask = take_name(w, NULL, "mask");
        print_line(w, "%s %s = %s;", words, mask, resized);
    }
    DEFINE(w, inst, "(%s)((%s & (%s)%s) | (~%s & (%s)%s))", type_text(w, inst->type), mask, words,
           value_text(w, inst->args[1]), mask, words, value_text(w, inst->args[2]));
}

static void print_operator(Writer *w, Val inst, const char *spelling) {
    Val a = inst->args[0], b = inst->args[1];
    Type word = {unsigned_of(a->type.dtype), a->type.lanes};
    const char *cast = op_wraps(inst) && word.dtype != a->type.dtype
                           ? formatted(w->arena, "(%s)", vector_type(w, word))
                           : "";
    const char *value = b ? formatted(w->arena, "%s%s %s %s%s", cast, value_text(w, a), spelling,
                                      cast, value_text(w, b))
                          : formatted(w->arena, "%s%s%s", spelling, cast, value_text(w, a));
    if (*cast) value = formatted(w->arena, "(%s)(%s)", type_text(w, inst->type), value);
    if (op_info[inst->op].flags & OPF_COMPARES) value = converted(w, value, KF_BOOL, word.lanes);
    define(w, inst, value);
}

static void print_vector_op(Writer *w, Val inst) {
    const char *a = value_text(w, inst->args[0]), *builtin = w->dialect->real_ops[inst->op];
    if (inst->op == OP_CAST)
        define(w, inst, converted(w, a, inst->type.dtype, inst->type.lanes));
    else if (inst->op == OP_BITCAST)
        DEFINE(w, inst, "(%s)%s", type_text(w, inst->type), a);
    else if (inst->op == OP_SELECT)
        print_select(w, inst);
    else if (builtin)
        print_builtin(w, inst, builtin);
    else if (operator_of(inst->op))
        print_operator(w, inst, operator_of(inst->op));
    else
        fail(KF_INTERNAL, "internal error: '%s' reached the C printer", op_info[inst->op].name);
}

// ---- Lanes and memory ----

static const char *as_lane(Writer *w, Term scalar, kf_dtype dtype) {
    return dtype == KF_BOOL ? formatted(w->arena, "-(int)%s", within(w, scalar, UNARY))
                            : scalar.text;
}

static const char *lane_of(Writer *w, Val inst, int lane) {
    Val a = inst->args[0];
    kf_dtype dtype = inst->type.dtype;
    if (inst->kind == I_CONST) return as_lane(w, literal(w, dtype, inst->imm), dtype);
    if (inst->kind == I_LANES) return formatted(w->arena, "%d", (int)inst->imm + lane);
    if (inst->kind == I_SPLAT) return as_lane(w, exact_term(w, a), dtype);
    int pick = inst->picks[lane];
    return formatted(w->arena, "%s[%d]", value_text(w, inst->args[pick / a->type.lanes]),
                     pick % a->type.lanes);
}

static void print_vector(Writer *w, Val inst) {
    Val a = inst->args[0], b = inst->args[1];
    Text list = {w->arena};
    if (inst->kind == I_EXTRACT) {
        DEFINE(w, inst, "%s[%s]", value_text(w, a), value_text(w, b));
    } else if (inst->kind == I_INSERT) {
        define(w, inst, value_text(w, a));
        print_line(w, "%s[%s] = %s;", value_text(w, inst), value_text(w, b),
                   as_lane(w, exact_term(w, inst->args[2]), a->type.dtype));
    } else if (inst->kind == I_ANY) {
        for (int i = 0; i < a->type.lanes; i++)
            text_printf(&list, "%s%s[%d]", i ? " | " : "", value_text(w, a), i);
        define(w, inst, text_string(&list));
    } else {
        for (int i = 0; i < inst->type.lanes; i++)
            text_printf(&list, "%s%s", i ? ", " : "", lane_of(w, inst, i));
        DEFINE(w, inst, "{%s}", text_string(&list));
    }
}

static void print_atomic(Writer *w, Val inst, const char *place) {
    const char *type = type_text(w, inst->type), *operand = take_name(w, NULL, NULL);
    print_line(w, "%s %s = %s;", type, operand, value_text(w, inst->args[2]));
    place = formatted(w->arena, "(%s *)(%s)", type, place);
    if (!is_float(inst->type.dtype) && inst->op != OP_MIN && inst->op != OP_MAX) {
        DEFINE(w, inst, "__atomic_fetch_%s(%s, %s, __ATOMIC_RELAXED)", op_info[inst->op].name,
               place, operand);
        return;
    }
    const char *old = name_value(w, inst), *next = take_name(w, NULL, "next");
    print_line(w, "%s %s, %s;", type, old, next);
    print_line(w, "__atomic_load(%s, &%s, __ATOMIC_RELAXED);", place, old);
    print_line(w, "do %s = %s;", next, joined_text(w, inst, old, operand));
    print_line(w,
               "while (!__atomic_compare_exchange(%s, &%s, &%s, 1, __ATOMIC_RELAXED, "
               "__ATOMIC_RELAXED));",
               place, old, next);
}

// Arrays are bytes, since a caller's need not be aligned.
static void print_access(Writer *w, Val inst) {
    Val value = inst->args[2];
    ENSURE(!inst->args[1]);
    const char *array = w->arrays[inst->array->id];
    const char *offset =
        formatted(w->arena, "%s * %d", within(w, exact_term(w, inst->args[0]), PRODUCT),
                  dtype_size(inst->array->dtype));
    if (inst->kind == I_ADDRESS) {
        DEFINE(w, inst, "(int64_t)(uintptr_t)%s + %s", array, offset);
    } else if (inst->kind == I_PREFETCH) {
        print_line(w, "__builtin_prefetch((const void *)((uintptr_t)%s + %s), 0, %d);", array,
                   offset, 4 - (int)inst->imm);
    } else if (inst->kind == I_ATOMIC) {
        print_atomic(w, inst, formatted(w->arena, "%s + %s", array, offset));
    } else if (inst->kind == I_LOAD) {
        const char *name = name_value(w, inst);
        print_line(w, "%s %s;", type_text(w, inst->type), name);
        print_line(w, "__builtin_memcpy(&%s, %s + %s, sizeof %s);", name, array, offset, name);
    } else {
        const char *name = take_name(w, NULL, NULL);
        print_line(w, "%s %s = %s;", type_text(w, value->type), name, value_text(w, value));
        print_line(w, "__builtin_memcpy(%s + %s, &%s, sizeof %s);", array, offset, name, name);
    }
}

static void print_inst(Writer *w, Val inst) {
    ENSURE(!(inst_info[inst->kind].flags & INST_GPU));
    if (inst->kind == I_FENCE)
        print_line(w, "__atomic_thread_fence(__ATOMIC_SEQ_CST);");
    else if (inst->kind != I_HINT)
        (inst->kind == I_OP ? print_vector_op : inst->array ? print_access : print_vector)(w, inst);
}

// ---- Kernels ----

static void print_array(Writer *w, const Array *array) {
    const char *name = w->arrays[array->id];
    if (!array->values) {
        print_line(w, "char %s[%" PRId64 "];", name, array->length * dtype_size(array->dtype));
        return;
    }
    const char *values = take_name(w, NULL, "values");
    text_printf(&w->code, "    static const %s %s[] = %s;\n", scalar_type(w, table_dtype(array)),
                values, table_values(w, array));
    print_line(w, "const char *%s = (const char *)%s;", name, values);
}

static void print_head(Writer *w, const char *name) {
    print_line(w, "void %s(const uint64_t *slots) {", name);
    w->indent = 1;
    for (int i = 0; i < w->kernel->params.count; i++) {
        Param param = w->kernel->params.items[i];
        name = param_name(w, param);
        if (param.array) {
            print_line(w, "%schar *%s = (char *)(uintptr_t)slots[%d];",
                       param.array->writable ? "" : "const ", name, i);
        } else {
            print_line(w, "%s;", param_declaration(w, param));
            print_line(w, "__builtin_memcpy(&%s, &slots[%d], sizeof %s);", name, i, name);
        }
    }
}

static const Dialect c = {
    "C",
    "// Generated by kernfuse. Each slot holds a buffer's address or a scalar's bits.\n"
    "#include <stdbool.h>\n#include <stdint.h>\n\n"
    "#ifdef __clang__\n#pragma STDC FP_CONTRACT OFF\n"
    "#else\n#pragma GCC optimize(\"fp-contract=off\")\n#endif\n",
    .reserved = "slots",
    .types = {[KF_BOOL] = "bool",
              [KF_I8] = "int8_t",
              [KF_I16] = "int16_t",
              [KF_I32] = "int32_t",
              [KF_I64] = "int64_t",
              [KF_U8] = "uint8_t",
              [KF_U16] = "uint16_t",
              [KF_U32] = "uint32_t",
              [KF_U64] = "uint64_t",
              [KF_F32] = "float",
              [KF_F64] = "double"},
    .long_suffix = "ll",
    .infinity = "__builtin_inff()",
    .bitcast = "(union { $1 from; $T to; }){$0}.to",
    .real_ops = {REAL_FUNCTIONS("__builtin_", "$f"), [OP_SQRT] = "__builtin_sqrt$f($0)"},
    vector_type,
    print_head,
    print_array,
    print_inst,
};

// These would need a header of intrinsics, which takes longer to compile than the kernel.
static void restrict_target(Target *target) {
    target->least_masked_size = 0;
    target->has_f16 = target->has_bf16_load = target->has_streaming = false;
}

static void print_file(Text *text, int count, const NamedKernel *kernels) {
    print_family(&c, text, count, kernels);
}

const Printer c_printer = {"c", restrict_target, print_file};
