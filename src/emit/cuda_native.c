// NVIDIA's own instructions in CUDA C++: each is a small function around its PTX.
#include "emit/family.h"
#include "emit/native.h"

#include <string.h>

enum { COLUMNS = 88 };

typedef struct {
    Writer *w;
    Text lists[2]; // outputs and inputs
    int count;
} Constraints;

// Adds `lanes` operands, and returns what the instruction calls them.
static const char *constrain(Constraints *c, const char *access, const char *name, Type type,
                             bool indexed) {
    Text numbers = {c->w->arena}, *list = &c->lists[!*access];
    char letter = "rlfd"[(dtype_size(type.dtype) == 8) + 2 * is_float(type.dtype)];
    for (int lane = 0; lane < type.lanes; lane++) {
        text_printf(&numbers, "%s%%%d", lane ? ", " : "", c->count++);
        text_printf(list, "%s\"%s%c\"(%s", list->length ? ", " : "", access, letter, name);
        text_printf(list, indexed ? "[%d])" : ")", lane);
    }
    return text_string(&numbers);
}

// Breaks after a space.
static void print_wrapped(Text *text, const char *lead, const char *quote, const char *rest) {
    do {
        size_t length = strlen(rest);
        for (size_t at = COLUMNS; length > COLUMNS && at > 0; at--)
            if (rest[at - 1] == ' ') length = at;
        int shown = (int)length - (!*quote && length && rest[length - 1] == ' ');
        text_printf(text, "\n        %s%s%.*s%s", lead, quote, shown, rest, quote);
        rest += length;
        lead = *lead ? "  " : "";
    } while (*rest);
}

static const char *define_native(Writer *w, Val inst) {
    const Native *native = inst->native;
    const char *name = formatted(w->arena, "ptx_%s", native_name(w->arena, native));
    Constraints c = {w, {{w->arena}, {w->arena}}};
    Text code = {w->arena}, params = {w->arena};
    NativeOperands operands = {.result = constrain(&c, "=", "result", inst->type, true)};
    operands.sums = constrain(&c, "+", "sums", (Type){KF_F32, native->sums}, true);
    if (native->sums) text_printf(&params, "float *sums");
    for (int i = 0; i < INST_ARGS; i++) {
        if (!native_lanes(inst, i)) continue;
        Type type = inst->args[i]->type;
        const char *letter = formatted(w->arena, "%c", 'a' + i);
        text_printf(&params, "%s%s %s", params.length ? ", " : "", type_text(w, type), letter);
        operands.args[i] =
            constrain(&c, "", letter, (Type){type.dtype, native_lanes(inst, i)}, type.lanes > 1);
    }
    const char *result = inst->type.lanes ? type_text(w, inst->type) : NULL;
    text_printf(&code, "\n__device__ inline %s %s(%s) {\n", result ? result : "void", name,
                text_string(&params));
    if (result) text_printf(&code, "    %s result;\n", result);
    text_printf(&code, "    asm volatile(");
    print_wrapped(&code, "", "\"", native_text(w->arena, native, operands));
    for (int i = 0; i < 2; i++) print_wrapped(&code, ": ", "", text_string(&c.lists[i]));
    if (native->kind != NATIVE_PRODUCT) print_wrapped(&code, ": ", "", "\"memory\"");
    text_printf(&code, ");\n%s}", result ? "    return result;\n" : "");
    define_once(w, code.chars, code.chars); // One for other types is an overload.
    return name;
}

void print_cuda_inst(Writer *w, Val inst) {
    const char *array = inst->array ? w->arrays[inst->array->id] : NULL;
    bool addresses = inst->array && inst->kind == I_ADDRESS;
    if (addresses && inst->array->is_map) {
        define(w, inst, formatted(w->arena, "(long long)&%s", array));
    } else if (addresses && inst->array->space == SPACE_SHARED) {
        define(w, inst,
               formatted(w->arena, "__cvta_generic_to_shared(%s + %s)", array,
                         within(w, exact_term(w, inst->args[0]), PRODUCT)));
    } else if (inst->kind != I_NATIVE) {
        print_gpu_inst(w, inst);
    } else {
        Text list = {w->arena};
        if (array)
            text_printf(&list, "%s + %s", array,
                        within(w, exact_term(w, inst->args[INST_ARGS - 1]), PRODUCT));
        for (int i = 0; i < INST_ARGS; i++)
            if (native_lanes(inst, i))
                text_printf(&list, "%s%s", list.length ? ", " : "", value_text(w, inst->args[i]));
        const char *call =
            formatted(w->arena, "%s(%s)", define_native(w, inst), text_string(&list));
        if (inst->type.lanes)
            define(w, inst, call);
        else
            print_line(w, "%s;", call);
    }
}
