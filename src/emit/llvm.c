// LLVM IR. Narrow floats travel as integers.
#include "emit/emit.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    Text *text, declarations;
    Arena *arena;
    Table declared;
    const char *kernel_name, *label; // label: of the basic block being printed
} Llvm;

static const char *element_type(kf_dtype dtype) {
    static const char *const integers[] = {[1] = "i8", [2] = "i16", [4] = "i32", [8] = "i64"};
    if (dtype == KF_F32 || dtype == KF_F64) return dtype == KF_F32 ? "float" : "double";
    return dtype == KF_BOOL ? "i1" : integers[dtype_size(dtype)];
}

static const char *lanes_of(Llvm *p, const char *element, int lanes) {
    return lanes == 1 ? element : formatted(p->arena, "<%d x %s>", lanes, element);
}

static const char *type_name(Llvm *p, Type type) {
    return lanes_of(p, element_type(type.dtype), type.lanes);
}

static const char *literal(Llvm *p, kf_dtype dtype, Bits bits) {
    if (dtype == KF_F32 && (bits >> 23 & 0xff) == 0xff) // Keeps a NaN's payload.
        return formatted(p->arena, "0x%016" PRIX64,
                         bits >> 31 << 63 | (Bits)0x7ff << 52 | (bits & 0x7fffff) << 29);
    if (dtype == KF_F32 || dtype == KF_F64)
        return formatted(p->arena, "0x%016" PRIX64, bits_cast(KF_F64, dtype, bits));
    if (dtype == KF_BOOL) return bits ? "true" : "false";
    return formatted(p->arena, "%" PRId64,
                     bits_to_int(integer_dtype(dtype_size(dtype), true), bits));
}

static const char *name(Llvm *p, Val value) {
    if (value->kind == I_RESULT) return formatted(p->arena, "%%r%d", value->args[0]->id);
    if (value->kind != I_CONST && value->kind != I_LANES)
        return formatted(p->arena, "%%v%d", value->id);
    kf_dtype dtype = value->type.dtype;
    if (value->type.lanes == 1) return literal(p, dtype, value->imm);
    if (value->kind == I_CONST)
        return formatted(p->arena, "splat (%s %s)", element_type(dtype),
                         literal(p, dtype, value->imm));
    Text list = {p->arena};
    for (int i = 0; i < value->type.lanes; i++)
        text_printf(&list, "%s%s %d", i ? ", " : "<", element_type(dtype), (int)value->imm + i);
    return formatted(p->arena, "%s>", text_string(&list));
}

static const char *typed(Llvm *p, Val value) {
    return formatted(p->arena, "%s %s", type_name(p, value->type), name(p, value));
}

#define LINE(p, format, ...) text_printf((p)->text, "  " format "\n", __VA_ARGS__)
#define DEFINE(p, inst, format, ...) LINE(p, "%%v%d = " format, (inst)->id, __VA_ARGS__)

static const char *mangled(Llvm *p, Type type) {
    bool real = type.dtype == KF_F32 || type.dtype == KF_F64;
    const char *element = real ? dtype_name(type.dtype) : element_type(type.dtype);
    return type.lanes == 1 ? element : formatted(p->arena, "v%d%s", type.lanes, element);
}

// Declares the intrinsic once, and returns its result type and name.
static const char *intrinsic(Llvm *p, const char *result, const char *function,
                             const char *parameters) {
    const char *callee = formatted(p->arena, "%s @llvm.%s", result, function);
    void **slot = table_slot(&p->declared, p->arena, function, strlen(function));
    if (!*slot) text_printf(&p->declarations, "declare %s(%s)\n", callee, parameters);
    *slot = p;
    return callee;
}

// ---- Ops ----

// For floats, signed and unsigned integers. A leading @ names an intrinsic.
static const char *const spellings[OP_COUNT][3] = {
    [OP_ADD] = {"fadd", "add", "add"},
    [OP_SUB] = {"fsub", "sub", "sub"},
    [OP_MUL] = {"fmul", "mul", "mul"},
    [OP_DIV] = {"fdiv", "sdiv", "udiv"},
    [OP_REM] = {NULL, "srem", "urem"},
    [OP_AND] = {NULL, "and", "and"},
    [OP_OR] = {NULL, "or", "or"},
    [OP_XOR] = {NULL, "xor", "xor"},
    [OP_SHL] = {NULL, "shl", "shl"},
    [OP_SHR] = {NULL, "ashr", "lshr"},
    [OP_EQ] = {"fcmp oeq", "icmp eq", "icmp eq"},
    [OP_NE] = {"fcmp une", "icmp ne", "icmp ne"},
    [OP_LT] = {"fcmp olt", "icmp slt", "icmp ult"},
    [OP_LE] = {"fcmp ole", "icmp sle", "icmp ule"},
    [OP_NEG] = {"fneg", "sub", "sub"},
    [OP_FMA] = {"@fma"},
    [OP_ABS] = {"@fabs"},
    [OP_SQRT] = {"@sqrt"},
    [OP_FLOOR] = {"@floor"},
    [OP_CEIL] = {"@ceil"},
    [OP_TRUNC] = {"@trunc"},
    [OP_ROUND] = {"@rint"},
};

// Eight bf16 are loaded into both halves of an AVX2 register, and each half spreads out its four.
// LLVM takes two instructions for any portable spelling of this.
static void print_bf16_load(Llvm *p, Val inst) {
    int id = inst->id;
    ENSURE(inst->type.lanes == 8);
    Text picks = {p->arena};
    for (int i = 0; i < 8; i++)
        text_printf(&picks, "%si8 -1, i8 -1, i8 %d, i8 %d", i ? ", " : "", 2 * i, 2 * i + 1);
    LINE(p, "%%a.%d = bitcast %s to <2 x i64>", id, typed(p, inst->args[0]));
    LINE(p,
         "%%b.%d = shufflevector <2 x i64> %%a.%d, <2 x i64> poison, <4 x i32> <i32 0, i32 1, i32 "
         "0, i32 1>",
         id, id);
    LINE(p, "%%c.%d = bitcast <4 x i64> %%b.%d to <32 x i8>", id, id);
    LINE(p, "%%t%d = call %s(<32 x i8> %%c.%d, <32 x i8> <%s>)", id,
         intrinsic(p, "<32 x i8>", "x86.avx2.pshuf.b", "<32 x i8>, <32 x i8>"), id,
         text_string(&picks));
    DEFINE(p, inst, "bitcast <32 x i8> %%t%d to <8 x float>", id);
}

static void print_cast(Llvm *p, Val inst) {
    kf_dtype from = inst->args[0]->type.dtype, to = inst->type.dtype;
    const char *source = typed(p, inst->args[0]), *result = type_name(p, inst->type), *how;
    if (from == KF_F16 || to == KF_F16) {
        const char *half = lanes_of(p, "half", inst->type.lanes);
        LINE(p, "%%t%d = %s %s to %s", inst->id, from == KF_F16 ? "bitcast" : "fptrunc", source,
             half);
        DEFINE(p, inst, "%s %s %%t%d to %s", from == KF_F16 ? "fpext" : "bitcast", half, inst->id,
               result);
        return;
    }
    if (is_float(from) && !is_float(to)) {
        LINE(p, "%%t%d = fpto%ci %s to %s", inst->id, is_signed(to) ? 's' : 'u', source, result);
        DEFINE(p, inst, "freeze %s %%t%d", result, inst->id);
        return;
    }
    if (is_float(to) && !is_float(from))
        how = is_signed(from) ? "sitofp" : "uitofp";
    else if (dtype_size(to) < dtype_size(from))
        how = is_float(to) ? "fptrunc" : "trunc";
    else if (dtype_size(to) > dtype_size(from))
        how = is_float(to) ? "fpext" : is_signed(from) ? "sext" : "zext";
    else
        how = "bitcast";
    DEFINE(p, inst, "%s %s to %s", how, source, result);
}

static void print_call(Llvm *p, Val inst, const char *function) {
    const char *type = type_name(p, inst->type);
    Text parameters = {p->arena}, args = {p->arena};
    for (int i = 0; i < op_info[inst->op].arity; i++) {
        text_printf(&parameters, "%s%s", i ? ", " : "", type);
        text_printf(&args, "%s%s", i ? ", " : "", typed(p, inst->args[i]));
    }
    function = formatted(p->arena, "%s.%s", function, mangled(p, inst->type));
    DEFINE(p, inst, "call %s(%s)", intrinsic(p, type, function, text_string(&parameters)),
           text_string(&args));
}

static void print_op(Llvm *p, Val inst) {
    Val a = inst->args[0], b = inst->args[1];
    kf_dtype dtype = a->type.dtype;
    const char *spelling = spellings[inst->op][is_float(dtype) ? 0 : is_signed(dtype) ? 1 : 2];
    if (inst->op == OP_CAST) {
        (dtype == KF_BF16 ? print_bf16_load : print_cast)(p, inst);
    } else if (inst->op == OP_BITCAST) {
        DEFINE(p, inst, "bitcast %s to %s", typed(p, a), type_name(p, inst->type));
    } else if (inst->op == OP_SELECT) {
        DEFINE(p, inst, "select %s, %s, %s", typed(p, a), typed(p, b), typed(p, inst->args[2]));
    } else if (!spelling) {
        fail(KF_INTERNAL, "internal error: '%s' reached the LLVM printer", op_info[inst->op].name);
    } else if (*spelling == '@') {
        print_call(p, inst, spelling + 1);
    } else if (b) {
        DEFINE(p, inst, "%s %s, %s", spelling, typed(p, a), name(p, b));
    } else {
        DEFINE(p, inst, "%s %s %s%s", spelling, type_name(p, a->type),
               is_float(dtype) ? "" : "zeroinitializer, ", name(p, a));
    }
}

// ---- Vectors and memory ----

static void print_vector(Llvm *p, Val inst) {
    Val a = inst->args[0], b = inst->args[1];
    const char *type = type_name(p, inst->type);
    int id = inst->id, lanes = inst->type.lanes;
    if (inst->kind == I_SPLAT) {
        LINE(p, "%%t%d = insertelement %s poison, %s, i64 0", id, type, typed(p, a));
        DEFINE(p, inst, "shufflevector %s %%t%d, %s poison, <%d x i32> zeroinitializer", type, id,
               type, lanes);
    } else if (inst->kind == I_EXTRACT) {
        DEFINE(p, inst, "extractelement %s, %s", typed(p, a), typed(p, b));
    } else if (inst->kind == I_INSERT) {
        DEFINE(p, inst, "insertelement %s, %s, %s", typed(p, a), typed(p, inst->args[2]),
               typed(p, b));
    } else if (inst->kind == I_ANY) {
        LINE(p, "%%t%d = bitcast %s to i%d", id, typed(p, a), a->type.lanes);
        DEFINE(p, inst, "icmp ne i%d %%t%d, 0", a->type.lanes, id);
    } else {
        Text picks = {p->arena};
        for (int i = 0; i < lanes; i++)
            text_printf(&picks, "%si32 %d", i ? ", " : "", inst->picks[i]);
        DEFINE(p, inst, "shufflevector %s, %s, <%d x i32> <%s>", typed(p, a), typed(p, b), lanes,
               text_string(&picks));
    }
}

static void print_masked(Llvm *p, Val inst) {
    Val mask = inst->args[1], value = inst->args[2];
    Type moved = value ? value->type : inst->type;
    const char *type = type_name(p, moved), *mask_type = type_name(p, mask->type);
    const char *function =
        formatted(p->arena, "masked.%s.%s.p0", inst_info[inst->kind].name, mangled(p, moved));
    if (value) {
        const char *callee = intrinsic(p, "void", function,
                                       formatted(p->arena, "%s, ptr, i32, %s", type, mask_type));
        LINE(p, "call %s(%s, ptr %%p%d, i32 1, %s)", callee, typed(p, value), inst->id,
             typed(p, mask));
    } else {
        const char *callee =
            intrinsic(p, type, function, formatted(p->arena, "ptr, i32, %s, %s", mask_type, type));
        DEFINE(p, inst, "call %s(ptr %%p%d, i32 1, %s, %s zeroinitializer)", callee, inst->id,
               typed(p, mask), type);
    }
}

static void print_access(Llvm *p, Val inst) {
    const Array *array = inst->array;
    Val value = inst->args[2];
    int id = inst->id;
    const char *owner = array->values ? formatted(p->arena, "@%s.", p->kernel_name) : "%";
    LINE(p, "%%p%d = getelementptr %s, ptr %sa%d, %s", id, element_type(array->dtype), owner,
         array->id, typed(p, inst->args[0]));
    if (inst->args[1]) {
        print_masked(p, inst);
    } else if (inst->kind == I_ADDRESS) {
        DEFINE(p, inst, "ptrtoint ptr %%p%d to i64", id);
    } else if (inst->kind == I_LOAD) {
        DEFINE(p, inst, "load %s, ptr %%p%d, align 1", type_name(p, inst->type), id);
    } else if (inst->kind == I_STORE) {
        LINE(p, "store %s, ptr %%p%d, align 1", typed(p, value), id);
    } else if (inst->kind == I_ATOMIC) {
        bool orders = inst->op == OP_MIN || inst->op == OP_MAX;
        DEFINE(p, inst, "atomicrmw %s%s ptr %%p%d, %s monotonic",
               is_float(array->dtype)               ? "f"
               : orders && !is_signed(array->dtype) ? "u"
                                                    : "",
               op_info[inst->op].name, id, typed(p, value));
    } else if (inst->kind == I_STREAM) {
        int bytes =
            MIN(value->type.lanes * dtype_size(array->dtype), inst->kernel->target->vector_bytes);
        LINE(p, "store %s, ptr %%p%d, align %d, !nontemporal !{i32 1}", typed(p, value), id, bytes);
    } else {
        LINE(p, "call %s(ptr %%p%d, i32 0, i32 %d, i32 1)",
             intrinsic(p, "void", "prefetch.p0", "ptr, i32, i32, i32"), id, 4 - (int)inst->imm);
    }
}

// Left to itself, LLVM may keep an outer loop's constants in registers, and spill a tile's sums.
static void print_hint(Llvm *p, Val hint) {
    const Target *target = hint->kernel->target;
    Text list = {p->arena};
    for (int i = 0; hint->imm && i < target->registers; i++)
        text_printf(&list, "%s~{%s%d}", i ? "," : "", strcmp(target->isa, "neon") ? "xmm" : "v", i);
    LINE(p, "call void asm sideeffect \"\", \"%s\"()", text_string(&list));
}

// ---- Control ----

static void print_block(Llvm *p, const Block *block);

static void start(Llvm *p, const char *stem, int id) {
    p->label = formatted(p->arena, "%s%d", stem, id);
    text_printf(p->text, "%s:\n", p->label);
}

static void jump_to(Llvm *p, const char *stem, int id) { LINE(p, "br label %%%s%d", stem, id); }

// The test comes once before the loop and then at its end, as machine code wants it.
static void print_loop(Llvm *p, Val loop) {
    const char *entry = p->label, *begin = name(p, loop->args[0]), *end = name(p, loop->args[1]);
    int id = loop->id;
    if (loop->entered || (loop->args[0]->kind == I_CONST && loop->args[1]->kind == I_CONST &&
                          (int64_t)loop->args[0]->imm < (int64_t)loop->args[1]->imm)) {
        entry = NULL;
        jump_to(p, "enter", id);
    } else {
        LINE(p, "%%e%d = icmp slt i64 %s, %s", id, begin, end);
        LINE(p, "br i1 %%e%d, label %%enter%d, label %%done%d", id, id, id);
    }
    start(p, "enter", id);
    jump_to(p, "body", id);
    start(p, "body", id);
    DEFINE(p, loop, "phi i64 [%s, %%enter%d], [%%n%d, %%next%d]", begin, id, id, id);
    EACH (next, loop->joins) {
        Val carry = *next;
        DEFINE(p, carry, "phi %s [%s, %%enter%d], [%s, %%next%d]", type_name(p, carry->type),
               name(p, carry->args[0]), id, name(p, carry->args[1]), id);
    }
    print_block(p, loop->body);
    jump_to(p, "next", id);
    start(p, "next", id);
    LINE(p, "%%n%d = add nsw i64 %%v%d, %s", id, id, name(p, loop->args[2]));
    LINE(p, "%%t%d = icmp slt i64 %%n%d, %s", id, id, end);
    if (loop->args[3]) LINE(p, "%%g%d = and i1 %%t%d, %s", id, id, name(p, loop->args[3]->args[1]));
    LINE(p, "br i1 %%%c%d, label %%body%d, label %%done%d", loop->args[3] ? 'g' : 't', id, id, id);
    start(p, "done", id);
    EACH (next, loop->joins) {
        Val carry = *next;
        const char *skipped =
            entry ? formatted(p->arena, ", [%s, %%%s]", name(p, carry->args[0]), entry) : "";
        LINE(p, "%%r%d = phi %s [%s, %%next%d]%s", carry->id, type_name(p, carry->type),
             name(p, carry->args[1]), id, skipped);
    }
}

static void print_branch(Llvm *p, Val branch) {
    int id = branch->id;
    const char *ends[2];
    LINE(p, "br %s, label %%then%d, label %%else%d", typed(p, branch->args[0]), id, id);
    for (int side = 0; side < 2; side++) {
        start(p, side ? "else" : "then", id);
        print_block(p, side ? branch->orelse : branch->body);
        jump_to(p, "done", id);
        ends[side] = p->label;
    }
    start(p, "done", id);
    EACH (next, branch->joins) {
        Val merge = *next;
        DEFINE(p, merge, "phi %s [%s, %%%s], [%s, %%%s]", type_name(p, merge->type),
               name(p, merge->args[0]), ends[0], name(p, merge->args[1]), ends[1]);
    }
}

static void print_block(Llvm *p, const Block *block) {
    EACH (next, block->insts) {
        Val inst = *next;
        ENSURE(!(inst_info[inst->kind].flags & INST_GPU));
        switch (inst->kind) {
        case I_CONST:
        case I_LANES: break;
        case I_OP: print_op(p, inst); break;
        case I_LOOP: print_loop(p, inst); break;
        case I_IF: print_branch(p, inst); break;
        case I_FENCE: LINE(p, "%s", "fence seq_cst"); break;
        case I_HINT: print_hint(p, inst); break;
        default: (inst->array ? print_access : print_vector)(p, inst);
        }
    }
}

static void print_array(Llvm *p, const Array *array) {
    const char *element = element_type(array->dtype);
    if (array->space == SPACE_LOCAL)
        LINE(p, "%%a%d = alloca [%" PRId64 " x %s], align 16", array->id, array->length, element);
    if (!array->values) return;
    text_printf(&p->declarations, "@%s.a%d = private constant [%" PRId64 " x %s] [", p->kernel_name,
                array->id, array->length, element);
    for (int64_t i = 0; i < array->length; i++)
        text_printf(&p->declarations, "%s%s %s", i ? ", " : "", element,
                    literal(p, array->dtype, array->values[i]));
    text_printf(&p->declarations, "]\n");
}

// LLVM would leave the stack unaligned, and a spilt vector that then straddles two pages makes a
// loop of streaming stores over ten times slower.
static void print_kernel(Llvm *p, const Kernel *kernel) {
    text_printf(p->text,
                "define void @%s(ptr %%slots) nounwind alignstack(64) "
                "\"min-legal-vector-width\"=\"%d\" {\n",
                p->kernel_name, 8 * kernel->target->vector_bytes);
    start(p, "entry", 0);
    EACH (array, kernel->arrays) print_array(p, *array);
    for (int i = 0; i < kernel->params.count; i++) {
        Param param = kernel->params.items[i];
        LINE(p, "%%s%d = getelementptr i64, ptr %%slots, i64 %d", i, i);
        if (param.array)
            LINE(p, "%%a%d = load ptr, ptr %%s%d", param.array->id, i);
        else
            DEFINE(p, param.scalar, "load %s, ptr %%s%d", element_type(param.scalar->type.dtype),
                   i);
    }
    print_block(p, kernel->root);
    text_printf(p->text, "  ret void\n}\n\n");
}

static void print_module(Text *text, int count, const NamedKernel *kernels) {
    Llvm p = {text, {text->arena}, text->arena};
    for (int i = 0; i < count; i++) {
        p.kernel_name = kernels[i].name;
        print_kernel(&p, kernels[i].kernel);
    }
    text_printf(text, "%s", text_string(&p.declarations));
}

static void keep_target(Target *target) { (void)target; }

const Printer llvm_printer = {"llvm", keep_target, print_module};
