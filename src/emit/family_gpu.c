// What the GPU dialects share: signatures, arrays, accesses, exchanges and atomics.
#include "emit/family.h"

#include <inttypes.h>
#include <string.h>

static const char *space_of(const Writer *w, const Array *array) {
    const char *space = w->dialect->gpu.spaces[array->space];
    return space ? space : "";
}

// ---- Signatures and arrays ----

const char *param_name(Writer *w, Param param) {
    return param.array ? w->arrays[param.array->id] : value_text(w, param.scalar);
}

const char *param_declaration(Writer *w, Param param) {
    const Array *array = param.array;
    if (!array)
        return formatted(w->arena, "%s %s", scalar_type(w, param.scalar->type.dtype),
                         param_name(w, param));
    return formatted(w->arena, "%s%s%s *%s%s", array->writable ? "" : "const ", space_of(w, array),
                     scalar_type(w, array->dtype), array->writable ? "" : w->dialect->gpu.no_alias,
                     param_name(w, param));
}

void print_signature(Writer *w, const char *opening, Words params) {
    text_printf(&w->code, "%s(", opening);
    for (int i = 0; i < params.count; i++)
        text_printf(&w->code, "%s\n    %s", i ? "," : "", params.items[i]);
    text_printf(&w->code, ") {\n");
    w->indent = 1;
}

int block_threads(const Kernel *kernel) {
    const int *size = kernel->block_size;
    return size[0] * MAX(size[1], 1) * MAX(size[2], 1);
}

static bool is_first_shared(const Kernel *kernel, const Array *array) {
    EACH (next, kernel->arrays)
        if ((*next)->space == SPACE_SHARED) return *next == array;
    return false;
}

// It stands before the kernels, so its name stays taken, and must be no built-in function's. They
// share equal ones.
static void print_table(Writer *w, const Array *array) {
    const char *type = scalar_type(w, table_dtype(array)), *values = table_values(w, array);
    const char *key = formatted(w->arena, "%s %s", type, values), **name = &w->arrays[array->id];
    void **known = table_slot(&w->defined, w->arena, key, strlen(key));
    if (!*known) {
        *name = take_name(w, formatted(w->arena, "table_%s", *name), NULL);
        *known = (void *)*name;
        collect_words(&w->reserved, w->arena, *name);
        const char *sized = formatted(w->arena, "%s[%" PRId64 "]", *name, array->length);
        text_printf(&w->definitions, "%s = %s;\n",
                    spell(w, w->dialect->gpu.table, (Blanks){{sized}, type}), values);
    }
    *name = *known;
}

void print_gpu_array(Writer *w, const Array *array) {
    const GpuSpellings *gpu = &w->dialect->gpu;
    const char *name = w->arrays[array->id], *type = scalar_type(w, array->dtype);
    const char *sized = formatted(w->arena, "%s[%" PRId64 "]", name, MAX(array->length, 1));
    if (array->values) {
        print_table(w, array);
    } else if (array->space == SPACE_LOCAL) {
        print_line(w, "%s %s;", type, sized);
    } else if (gpu->dynamic_shared && kernel_dynamic_shared(w->kernel)) {
        if (is_first_shared(w->kernel, array))
            print_line(w, "%s; // %" PRId64 " bytes", gpu->dynamic_shared,
                       kernel_dynamic_shared(w->kernel));
        print_line(w, "%s *%s = (%s *)(shared_memory + %" PRId64 ");", type, name, type,
                   kernel_shared_offset(w->kernel, array));
    } else {
        print_line(w, "%s;", spell(w, gpu->shared, (Blanks){{sized}, type}));
    }
}

// ---- Accesses ----

// Only a binding has offsets below zero, so the others may stay unsigned.
static Term offset_term(Writer *w, Val inst) {
    Val offset = inst->args[0];
    if (offset->kind == I_CONST && offset->imm <= INT32_MAX) return literal(w, KF_I32, offset->imm);
    return (inst->array->space == SPACE_GLOBAL ? exact_term : loose_term)(w, offset);
}

static bool is_zero(Val value) { return value->kind == I_CONST && !value->imm; }

static const char *pointer_text(Writer *w, Val inst) {
    const char *name = w->arrays[inst->array->id];
    if (is_zero(inst->args[0])) return name;
    return formatted(w->arena, "%s + %s", name, within(w, offset_term(w, inst), PRODUCT));
}

static void print_masked(Writer *w, Val mask, const char *statement) {
    if (mask)
        print_line(w, "if (%s) %s;", value_text(w, mask), statement);
    else
        print_line(w, "%s;", statement);
}

void print_element_access(Writer *w, Val inst, const char *lane) {
    const Array *array = inst->array;
    Val mask = inst->args[1];
    Term offset = offset_term(w, inst);
    const char *index = !lane ? offset.text
                        : is_zero(inst->args[0])
                            ? lane
                            : formatted(w->arena, "%s + %s", within(w, offset, SUM), lane);
    Term element = {formatted(w->arena, "%s[%s]", w->arrays[array->id], index), .reads = true};
    if (inst->kind != I_LOAD) {
        const char *value = loose_term(w, inst->args[2]).text;
        print_masked(w, mask, formatted(w->arena, "%s = %s", element.text, value));
        return;
    }
    if (array->values) element = bitcast_term(w, element, table_dtype(array), array->dtype);
    if (mask) {
        element = (Term){formatted(w->arena, "%s ? %s : %s", within(w, loose_term(w, mask), EITHER),
                                   element.text, literal(w, array->dtype, 0).text),
                         CHOICE, .reads = true};
        fact_of(w, inst)->place = NULL; // In C it may have become an int, so it is never folded.
    }
    settle(w, inst, element);
}

static void print_vector_access(Writer *w, Val inst) {
    const GpuSpellings *gpu = &w->dialect->gpu;
    Val mask = inst->args[1], value = inst->kind == I_LOAD ? inst : inst->args[2];
    Blanks blanks = {{pointer_text(w, inst), value == inst ? NULL : value_text(w, value),
                      formatted(w->arena, "%d", value->type.lanes)},
                     type_text(w, value->type),
                     space_of(w, inst->array)};
    if (value != inst) {
        print_masked(w, mask, spell(w, gpu->store, blanks));
    } else if (!mask) {
        define(w, inst, spell(w, gpu->load, blanks));
    } else {
        define(w, inst, spell(w, gpu->vector, (Blanks){{gpu->zeros}, blanks.type}));
        print_masked(
            w, mask,
            formatted(w->arena, "%s = %s", value_text(w, inst), spell(w, gpu->load, blanks)));
    }
}

// ---- Between threads ----

static const char *offered(const Writer *w, const char *spelling, const char *what) {
    if (!spelling) fail(KF_UNSUPPORTED, "%s has no %s", w->dialect->name, what);
    return spelling;
}

// As far as a short look can tell.
static bool is_uniform(Val value, int depth) {
    if (!value || value->kind == I_CONST || value->kind == I_PARAM) return true;
    if (!depth || (value->kind != I_OP && value->kind != I_LOOP)) return false;
    for (int i = 0; i < 3; i++)
        if (!is_uniform(value->args[i], depth - 1)) return false;
    return true;
}

// What is smaller than 32 bits travels in a word.
Term exchange_term(Writer *w, Val inst) {
    kf_dtype dtype = inst->type.dtype, bits = is_narrow(dtype) ? unsigned_of(dtype) : dtype;
    Term value = exact_term(w, inst->args[0]);
    if (w->kernel->target->subgroup == 1) return value;
    const GpuSpellings *gpu = &w->dialect->gpu;
    bool small = dtype_size(dtype) < 4;
    bool varies = inst->imm == EXCHANGE_XOR && *gpu->varying_xor && !is_uniform(inst->args[1], 4);
    const char *const *spellings = varies ? gpu->varying_xor : gpu->exchanges[inst->imm];
    if (small) value = cast_term(w, bitcast_term(w, value, dtype, bits), KF_I32);
    Term moved = atom(spell(w, spellings[dtype_size(dtype) == 8],
                            (Blanks){{value.text, exact_term(w, inst->args[1]).text},
                                     scalar_type(w, small ? KF_I32 : dtype)}));
    return small ? bitcast_term(w, cast_term(w, moved, bits), bits, dtype) : moved;
}

const char *joined_text(Writer *w, Val atomic, const char *old, const char *value) {
    const char *spelling = atomic->op == OP_ADD           ? "$0 + $1"
                           : is_float(atomic->type.dtype) ? "$0 $2 $1 || $0 != $0 ? $0 : $1"
                                                          : "$0 $2 $1 ? $0 : $1";
    return spell(w, spelling, (Blanks){{old, value, atomic->op == OP_MIN ? "<" : ">"}});
}

// A function that joins a float to an element by swapping bits until nobody came between.
static const char *swapping_function(Writer *w, Val inst) {
    const GpuSpellings *gpu = &w->dialect->gpu;
    const Array *array = inst->array;
    kf_dtype dtype = array->dtype, word = unsigned_of(dtype);
    const char *type = scalar_type(w, dtype), *bits = scalar_type(w, word);
    const char *space = space_of(w, array);
    const char *name =
        formatted(w->arena, "atomic_%s_%s%s", op_info[inst->op].name, dtype_name(dtype),
                  *space && array->space == SPACE_SHARED ? "_shared" : "");
    const char *joined = joined_text(w, inst, "old", "value");
    Blanks swap = {{formatted(w->arena, "(%s%s *)at", space, bits), "guess",
                    bitcast_term(w, atom("joined"), dtype, word).text},
                   bits,
                   space};
    return define_once(w, name,
                       formatted(w->arena,
                                 "\n%s %s %s(%s%s *at, %s value) {\n"
                                 "    for (%s guess = 0;;) {\n"
                                 "        %s old = %s;\n"
                                 "        %s joined = %s;\n"
                                 "        %s seen = %s;\n"
                                 "        if (seen == guess) return old;\n"
                                 "        guess = seen;\n"
                                 "    }\n}",
                                 gpu->function, type, name, space, type, type, bits, type,
                                 bitcast_term(w, atom("guess"), word, dtype).text, type, joined,
                                 bits, spell(w, gpu->swap[dtype_size(dtype) == 8], swap)));
}

static const char *atomic_text(Writer *w, Val inst) {
    const GpuSpellings *gpu = &w->dialect->gpu;
    const Array *array = inst->array;
    kf_dtype dtype = array->dtype;
    Op op = inst->op;
    bool wide = dtype_size(dtype) == 8;
    Blanks blanks = {{pointer_text(w, inst), exact_term(w, inst->args[2]).text,
                      gpu->atomic_names[op] ? gpu->atomic_names[op] : op_info[op].name},
                     scalar_type(w, dtype),
                     space_of(w, array)};
    const char *spelling = offered(w, dtype_size(dtype) < 4 ? NULL : gpu->atomic[wide],
                                   formatted(w->arena, "atomics of %s", dtype_name(dtype)));
    if (is_float(dtype)) {
        spelling = op == OP_ADD ? gpu->real_add[array->space] : NULL;
        if (!spelling) spelling = formatted(w->arena, "%s($0, $1)", swapping_function(w, inst));
    } else if (dtype == KF_I64 && op != OP_MIN && op != OP_MAX) { // CUDA has them only unsigned.
        blanks.args[0] = formatted(w->arena, "(%s%s *)(%s)", blanks.space, scalar_type(w, KF_U64),
                                   blanks.args[0]);
        blanks.args[1] = cast_term(w, loose_term(w, inst->args[2]), KF_U64).text;
    }
    return spell(w, spelling, blanks);
}

static void print_effect(Writer *w, Val inst, const char *text) {
    if (fact_of(w, inst)->uses)
        define(w, inst, text);
    else
        print_line(w, inst->kind == I_EXCHANGE ? "(void)(%s);" : "%s;", text);
}

static const char *position_text(Writer *w, Position which) {
    if (which == POSITION_LANE && w->kernel->target->subgroup == 1) return "0";
    Blanks axis = {{(const char *[]){"x", "y", "z"}[which % 3],
                    (const char *[]){"0", "1", "2"}[which % 3],
                    formatted(w->arena, "%d", MAX(w->kernel->block_size[which % 3], 1))}};
    return spell(w, w->dialect->gpu.positions[which / 3], axis);
}

void print_gpu_inst(Writer *w, Val inst) {
    const GpuSpellings *gpu = &w->dialect->gpu;
    switch (inst->kind) {
    case I_LOAD:
    case I_STORE:
    case I_STREAM:
        if ((inst->kind == I_LOAD ? inst : inst->args[2])->type.lanes > 1)
            print_vector_access(w, inst);
        else
            print_element_access(w, inst, NULL);
        break;
    case I_ADDRESS:
        define(w, inst, cast_term(w, (Term){pointer_text(w, inst), SUM}, KF_I64).text);
        break;
    case I_PREFETCH: break;
    case I_FENCE: print_line(w, "%s;", offered(w, gpu->fence, "fence")); break;
    case I_POSITION: define(w, inst, position_text(w, (Position)inst->imm)); break;
    case I_BARRIER: print_line(w, "%s;", offered(w, gpu->barriers[inst->imm], "clusters")); break;
    case I_EXCHANGE: print_effect(w, inst, exchange_term(w, inst).text); break;
    case I_ATOMIC:
        print_effect(w, inst,
                     inst->array == w->trap && gpu->trap ? gpu->trap : atomic_text(w, inst));
        break;
    default: offered(w, NULL, formatted(w->arena, "'%s' yet", inst_info[inst->kind].name));
    }
}
