// The kernel IR as text, for people.
#include "kernel/native.h"

#include <inttypes.h>

static void print_value(Text *text, Val value) {
    if (value && value->kind == I_RESULT) value = value->args[0];
    if (!value)
        text_printf(text, " -");
    else if (value->kind != I_CONST)
        text_printf(text, " v%d", value->id);
    else if (is_float(value->type.dtype))
        text_printf(text, " %.9g", bits_to_double(value->type.dtype, value->imm));
    else
        text_printf(text, " %" PRId64, bits_to_int(value->type.dtype, value->imm));
}

static void print_inst(Text *text, Val inst, int indent) {
    text_printf(text, "%*s", indent, "");
    if (inst->type.lanes) text_printf(text, "v%d: %s", inst->id, dtype_name(inst->type.dtype));
    if (inst->type.lanes > 1) text_printf(text, "x%d", inst->type.lanes);
    text_printf(text, "%s%s", inst->type.lanes ? " = " : "",
                inst->kind == I_OP ? op_info[inst->op].name : inst_info[inst->kind].name);
    if (inst->kind == I_ATOMIC) text_printf(text, " %s", op_info[inst->op].name);
    if (inst->array) text_printf(text, " a%d", inst->array->id);
    if (inst->native) text_printf(text, " %d", inst->native->kind);
    int count = INST_ARGS;
    while (count && !inst->args[count - 1]) count--;
    for (int i = 0; i < count; i++) print_value(text, inst->args[i]);
    if (inst->imm) text_printf(text, " #%" PRIu64, inst->imm);
    for (int i = 0; inst->picks && i < inst->type.lanes; i++)
        text_printf(text, "%c%d", i ? ',' : ' ', inst->picks[i]);
    text_printf(text, "\n");
}

static void print_block(Text *text, const Block *block) {
    int indent = 2 * block->depth + 2;
    EACH (next, block->insts) {
        Val inst = *next;
        if (inst->kind == I_CONST) continue;
        print_inst(text, inst, indent);
        if (inst->body) print_block(text, inst->body);
        if (inst->orelse && inst->orelse->insts.count) {
            text_printf(text, "%*selse\n", indent, "");
            print_block(text, inst->orelse);
        }
        EACH (join, inst->joins) print_inst(text, *join, indent);
    }
}

void kernel_print(Text *text, const Kernel *kernel) {
    static const char *const spaces[] = {"global", "shared", "constant", "local"};
    EACH (next, kernel->arrays) {
        const Array *array = *next;
        text_printf(text, "  a%d: %s %s%s", array->id, spaces[array->space],
                    array->writable ? "mut " : "", dtype_name(array->dtype));
        if (array->length) text_printf(text, "[%" PRId64 "]", array->length);
        text_printf(text, "\n");
    }
    EACH (param, kernel->params)
        if (param->scalar) print_inst(text, param->scalar, 2);
    print_block(text, kernel->root);
}
