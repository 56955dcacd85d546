// PTX for arrays and accesses to them.
#include "emit/ptx.h"

#include "emit/native.h"

#include <inttypes.h>

enum { ACCESS_BYTES = 16, FOLDED_BYTES = 1 << 23 };

// ---- Arrays ----

static void find_moving(Val inst, void *moving) {
    if (!inst->array || inst->native) return;
    Val offset = inst->args[0], value = inst->kind == I_LOAD ? inst : inst->args[2];
    ((bool *)moving)[inst->array->id] |=
        offset->kind != I_CONST || (inst->kind != I_LOAD && inst->kind != I_STORE) ||
        offset->imm > (Bits)inst->array->length ||
        offset->imm + (Bits)value->type.lanes > (Bits)inst->array->length;
}

static void find_read(Val inst, void *read) {
    if (inst->array) ((bool *)read)[inst->array->id] |= inst->kind != I_STORE;
}

static void declare_table(Text *head, const Array *array) {
    text_printf(head, "    .global .align 16 .b%d a%d[%" PRId64 "] = {", dtype_bits(array->dtype),
                array->id, array->length);
    for (int64_t i = 0; i < array->length; i++)
        text_printf(head, "%s0x%" PRIX64, i ? ", " : "", array->values[i]);
    text_printf(head, "};\n");
}

void asm_arrays(Asm *p, Text *head) {
    const Kernel *kernel = p->kernel;
    bool *moving = NEW_ARRAY(p->arena, bool, kernel->arrays.count);
    kernel_walk(kernel->root, find_moving, moving);
    kernel_walk(kernel->root, find_read, p->read = NEW_ARRAY(p->arena, bool, kernel->arrays.count));
    EACH (next, kernel->arrays) {
        const Array *array = *next;
        int id = array->id;
        int64_t bytes = array->length * dtype_size(array->dtype);
        const char *symbol = formatted(p->arena, "a%d", id);
        if (array->space == SPACE_GLOBAL) continue;
        if (array->space == SPACE_LOCAL && !moving[id]) {
            p->promoted[id] = NEW_ARRAY(p->arena, Operand, array->length);
            continue;
        }
        bool shared = array->space == SPACE_SHARED;
        if (array->values)
            declare_table(head, array);
        else if (shared && kernel_dynamic_shared(kernel))
            symbol = formatted(p->arena, "kf$shared+%" PRId64, kernel_shared_offset(kernel, array));
        else
            text_printf(head, "    .%s .align 16 .b8 %s[%" PRId64 "];\n",
                        shared ? "shared" : "local", symbol, bytes);
        p->bases[id] = asm_register(p, shared ? KF_U32 : KF_U64);
        PTX(p, "mov.u%d %s, %s", shared ? 32 : 64, p->bases[id], symbol);
    }
}

// ---- Addresses ----

typedef struct {
    Operand base;
    int64_t bytes;
} Address;

// A small constant at the end of the offset goes into the instruction.
static Address address_of(Asm *p, const Array *array, Val offset) {
    int size = dtype_size(array->dtype);
    Address address = {p->bases[array->id]};
    Val last = offset->kind == I_OP && offset->op == OP_ADD ? offset->args[1] : offset;
    int64_t count = bits_to_int(last->type.dtype, last->imm);
    if (last->kind == I_CONST && count < FOLDED_BYTES / size && count > -FOLDED_BYTES / size) {
        address.bytes = count * size;
        if (last == offset) return address;
        offset = offset->args[0];
    }
    bool wide = offset->type.dtype == KF_I64, shared = array->space == SPACE_SHARED;
    Operand at = asm_held(p, offset->type.dtype, asm_lanes(p, offset)[0]);
    Operand sum = asm_register(p, shared ? KF_U32 : KF_U64);
    if (shared && wide) PTX(p, "cvt.u32.u64 %s, %s", sum, at);
    PTX(p, "mad.%s %s, %s, %d, %s",
        shared ? "lo.s32"
        : wide ? "lo.s64"
               : "wide.s32",
        sum, shared && wide ? sum : at, size, address.base);
    return (Address){sum, address.bytes};
}

static const char *bracketed(Asm *p, Address address, int64_t further) {
    int64_t bytes = address.bytes + further;
    return bytes ? formatted(p->arena, "[%s+%" PRId64 "]", address.base, bytes)
                 : formatted(p->arena, "[%s]", address.base);
}

static const char *space_of(const Array *array) {
    return array->space == SPACE_SHARED  ? "shared"
           : array->space == SPACE_LOCAL ? "local"
                                         : "global";
}

static const char *predicate(Asm *p, Val mask) {
    return mask ? formatted(p->arena, "@%s ", asm_lanes(p, mask)[0]) : "";
}

// ---- Loads and stores ----

static const char *listed(Asm *p, const Operand *words, int count) {
    Text list = {p->arena};
    for (int i = 0; i < count; i++) text_printf(&list, "%s%s", i ? ", " : "", words[i]);
    return text_string(&list);
}

static const char *braced(Asm *p, const Operand *words, int count) {
    return count == 1 ? words[0] : formatted(p->arena, "{%s}", listed(p, words, count));
}

// `count` lanes as one word of as many bytes as they have.
static Operand packed(Asm *p, kf_dtype dtype, const Operand *lanes, int count) {
    if (count == 1) return asm_held(p, dtype, lanes[0]);
    Operand low = packed(p, dtype, lanes, count / 2),
            high = packed(p, dtype, lanes + count / 2, count / 2), word = asm_register(p, KF_U32);
    PTX(p, "mov.b32 %s, {%s, %s}", word, low, high);
    if (count * dtype_size(dtype) == 4) return word;
    Operand half = asm_register(p, KF_U16);
    PTX(p, "prmt.b32 %s, %s, 0, 0x20", word, word);
    PTX(p, "cvt.u16.u32 %s, %s", half, word);
    return half;
}

static void unpack(Asm *p, kf_dtype dtype, Operand word, Operand *lanes, int count) {
    if (count == 1) {
        lanes[0] = word;
        return;
    }
    Operand low = word, high = asm_register(p, KF_U16);
    if (count * dtype_size(dtype) == 4) {
        low = asm_register(p, KF_U16);
        PTX(p, "mov.b32 {%s, %s}, %s", low, high, word);
    } else {
        PTX(p, "shr.u16 %s, %s, 8", high, word);
    }
    unpack(p, dtype, low, lanes, count / 2);
    unpack(p, dtype, high, lanes + count / 2, count / 2);
}

// Narrow lanes travel in words of 32 bits.
static void transfer(Asm *p, Val inst, Operand *lanes, int count) {
    const Array *array = inst->array;
    bool loads = inst->kind == I_LOAD;
    int size = dtype_size(array->dtype);
    int step = array->space == SPACE_LOCAL || array->values ? 1 : MIN(count, ACCESS_BYTES / size);
    int word_size = MAX(size, MIN(step * size, 4)), each = word_size / size, words = step / each;
    kf_dtype word = integer_dtype(word_size, false);
    Address address = address_of(p, array, inst->args[0]);
    const char *guard = predicate(p, inst->args[1]);
    const char *shape =
        formatted(p->arena, "%s%s%s.b%d", space_of(array), array->writable ? "" : ".nc",
                  words == 4   ? ".v4"
                  : words == 2 ? ".v2"
                               : "",
                  8 * word_size);
    for (int first = 0; first < count; first += step, lanes += step) {
        Operand parts[4];
        for (int i = 0, lane = 0; i < words; i++, lane += each)
            parts[i] = !loads   ? packed(p, array->dtype, lanes + lane, each)
                       : *guard ? asm_copy(p, word, "0")
                                : asm_register(p, word);
        const char *place = bracketed(p, address, (int64_t)first * size),
                   *list = braced(p, parts, words);
        PTX(p, "%s%s.%s %s, %s", guard, loads ? "ld" : "st", shape, loads ? list : place,
            loads ? place : list);
        for (int i = 0, lane = 0; loads && i < words; i++, lane += each)
            unpack(p, array->dtype, parts[i], lanes + lane, each);
    }
}

static void transfer_promoted(Asm *p, Val inst, Operand *lanes, int count) {
    kf_dtype dtype = inst->array->dtype;
    Operand *elements = p->promoted[inst->array->id] + inst->args[0]->imm;
    const char *guard = predicate(p, inst->args[1]);
    for (int i = 0; i < count && p->read[inst->array->id]; i++) {
        bool loads = inst->kind == I_LOAD;
        if (!elements[i]) elements[i] = asm_register(p, dtype);
        if (loads) lanes[i] = *guard ? asm_copy(p, dtype, "0") : asm_register(p, dtype);
        PTX(p, "%smov.%s %s, %s", guard, asm_bits(dtype), loads ? lanes[i] : elements[i],
            loads ? elements[i] : lanes[i]);
    }
}

// ---- The rest ----

static void atomic(Asm *p, Val inst) {
    kf_dtype dtype = inst->array->dtype;
    Op op = inst->op;
    if (dtype_size(dtype) < 4 || (is_float(dtype) && op != OP_ADD))
        fail(KF_UNSUPPORTED, "PTX has no atomic %s of %s", op_info[op].name, dtype_name(dtype));
    const char *type = op_info[op].flags & OPF_INT       ? asm_bits(dtype)
                       : op == OP_ADD && dtype == KF_I64 ? "u64"
                                                         : asm_type(dtype);
    const char *place = bracketed(p, address_of(p, inst->array, inst->args[0]), 0);
    Operand old = inst->args[1] ? asm_copy(p, dtype, "0") : asm_register(p, dtype);
    PTX(p, "%satom.%s.%s.%s %s, %s, %s", predicate(p, inst->args[1]), space_of(inst->array),
        op_info[op].name, type, old, place, asm_lanes(p, inst->args[2])[0]);
    if (inst->type.lanes) asm_define(p, inst)[0] = old;
}

void asm_access(Asm *p, Val inst) {
    bool loads = inst->kind == I_LOAD;
    if (inst->kind == I_ATOMIC) {
        atomic(p, inst);
    } else if (inst->kind == I_ADDRESS) {
        Address address = address_of(p, inst->array, inst->args[0]);
        Operand sum = asm_define(p, inst)[0] = asm_register(p, inst->type.dtype);
        PTX(p, "add.s%d %s, %s, %" PRId64, dtype_bits(inst->type.dtype), sum, address.base,
            address.bytes);
    } else {
        ENSURE(loads || inst->kind == I_STORE);
        (p->promoted[inst->array->id] ? transfer_promoted : transfer)(
            p, inst, loads ? asm_define(p, inst) : asm_lanes(p, inst->args[2]),
            (loads ? inst : inst->args[2])->type.lanes);
    }
}

void asm_native(Asm *p, Val inst) {
    NativeOperands operands = {0};
    for (int i = 0; i < INST_ARGS; i++) {
        Operand lanes[MAX_LANES];
        int count = native_lanes(inst, i);
        for (int lane = 0; lane < count; lane++)
            lanes[lane] = asm_held(p, inst->args[i]->type.dtype, asm_lanes(p, inst->args[i])[lane]);
        operands.args[i] = listed(p, lanes, count);
    }
    Operand *result = asm_define(p, inst);
    for (int lane = 0; lane < inst->type.lanes; lane++) result[lane] = asm_register(p, KF_U32);
    operands.result = listed(p, result, inst->type.lanes);
    if (inst->array) { // They have all been stored to.
        Val first = inst->args[INST_ARGS - 1];
        ENSURE(p->promoted[inst->array->id] && first->kind == I_CONST);
        operands.sums = listed(p, p->promoted[inst->array->id] + first->imm, inst->native->sums);
    }
    text_printf(p->text, "    %s\n", native_text(p->arena, inst->native, operands));
}
