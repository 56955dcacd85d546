// One stage of a plan as C: what the runtime's devices do with a Launch, printed.
#include "export/library.h"

#include "kernel/build.h"

#include <inttypes.h>

typedef struct {
    Arena *arena;
    const Library *library;
    const Routine *function;
    const Launch *launch;
    Text *before, *locals;
} Stager;

static const char *size_text(const Stager *s, const Expr *size) {
    return c_size(s->arena, s->function, size);
}

// ---- Arithmetic that the target leaves to the host, as a CPU kernel ----

typedef struct {
    const Stager *stager;
    Kernel *kernel;
    Text slots;
    Val *values; // by id
} Formula;

static Val formula_value(Formula *f, const RValue *value) {
    const Stager *s = f->stager;
    Val *known = &f->values[value->id], args[3] = {0};
    if (*known) return *known;
    if (value->kind == R_CONST) return *known = k_const(f->kernel, value->dtype, value->bits);
    if (value->kind == R_SCALAR) {
        text_printf(&f->slots, ", kf_bits(&a->%s, %d)", s->function->fields[value->source],
                    dtype_size(value->dtype));
    } else if (value->index) {
        text_printf(&f->slots, ", (uint64_t)(%s%s)", size_text(s, value->index),
                    value->kind == R_TEST ? " >= 0" : "");
    }
    if (value->kind == R_SCALAR || value->index) return *known = k_param(f->kernel, value->dtype);
    Op op = value->kind == R_CHOOSE ? OP_SELECT : value->op;
    for (int i = 0; i < op_info[op].arity; i++) args[i] = formula_value(f, value->args[i]);
    return *known = op == OP_CAST      ? k_cast(args[0], value->dtype)
                    : op == OP_BITCAST ? k_bitcast(args[0], value->dtype)
                                       : k_op(op, args[0], args[1], args[2]);
}

// Declares `value_N`.
static void print_formula(const Stager *s, const RValue *formula, int index) {
    Target *target = NEW(s->arena, Target);
    *target = (Target){"generic", 16, 16};
    Formula f = {
        s, kernel_new(s->arena, target), {s->arena}, NEW_ARRAY(s->arena, Val, formula->id + 1)};
    const Array *result = k_binding(f.kernel, formula->dtype, true);
    k_store(result, k_int(f.kernel, 0), formula_value(&f, formula), NULL);
    kernel_drop_dead(f.kernel);
    const char *name = formatted(s->arena, "kf_formula_%zu", s->before->length);
    Text code = {s->arena};
    c_printer.print(&code, 1, &(NamedKernel){name, f.kernel});
    text_printf(s->before, "\nstatic void %s(const uint64_t *slots);\n%s", name, code.chars);
    text_printf(s->locals, "        uint64_t value_%d = 0;\n", index);
    text_printf(s->locals, "        %s((const uint64_t[]){(uintptr_t)&value_%d%s});\n", name, index,
                text_string(&f.slots));
}

// ---- Slots ----

static const char *slot_text(const Stager *s, int index);

static const char *map_text(const Stager *s, int index) {
    const Slot *slot = &s->launch->slots.items[index];
    const TensorMap *map = slot->map;
    text_printf(s->locals, "        CUtensorMap map_%d;\n", index);
    text_printf(s->locals, "        const int64_t axes_%d[][3] = {", index);
    for (int d = 0; d < map->rank; d++)
        text_printf(s->locals, "%s{%s, %s, %d}", d ? ", " : "", size_text(s, map->sizes[d]),
                    size_text(s, map->strides[d]), map->box[d]);
    text_printf(s->locals, "};\n");
    return formatted(s->arena,
                     "kf_map(s, &map_%d, CU_TENSOR_MAP_DATA_TYPE_%s, %s, %s, %d, axes_%d)", index,
                     map->dtype == KF_F16 ? "FLOAT16" : "BFLOAT16", slot_text(s, slot->source),
                     size_text(s, map->first), map->rank, index);
}

static const char *number_text(const Stager *s, int index) {
    const Slot *slot = &s->launch->slots.items[index];
    switch (slot->kind) {
    case SLOT_SYMBOL: return size_text(s, s->function->graph->symbols.items[slot->source]->self);
    case SLOT_SCALAR:
        return formatted(s->arena, "kf_bits(&a->%s, %d)", s->function->fields[slot->source],
                         dtype_size(s->function->graph->args.items[slot->source].dtype));
    case SLOT_BEGIN: return "s->begin";
    case SLOT_END: return "s->end";
    case SLOT_PHASE: return s->launch->phases > 1 ? "phase" : "0";
    case SLOT_SIZE: return size_text(s, slot->size);
    case SLOT_MULTIPLIER: return formatted(s->arena, "kf_multiplier(%s)", size_text(s, slot->size));
    case SLOT_SHIFT: return formatted(s->arena, "kf_shift(%s)", size_text(s, slot->size));
    case SLOT_FORMULA:
        print_formula(s, slot->formula, index);
        return formatted(s->arena, "value_%d", index);
    default: fail(KF_UNSUPPORTED, "an export cannot pass a parameter of kind %d", slot->kind);
    }
}

static const char *slot_text(const Stager *s, int index) {
    const Slot *slot = &s->launch->slots.items[index];
    Param param = s->launch->kernel->params.items[index];
    int size = dtype_size(param.array ? param.array->dtype : param.scalar->type.dtype);
    // Only a host with buffer objects needs to know the size of each.
    const char *sized = has_buffers(s->library) ? formatted(s->arena, ", %d", size) : "";
    switch (slot->kind) {
    case SLOT_BUFFER:
        return formatted(s->arena, "kf_address(a->%s%s)", s->function->fields[slot->source], sized);
    case SLOT_SCRATCH:
    case SLOT_SHARED:
        return formatted(s->arena, "kf_address(kf_within(s->workspace, lot_%d)%s)", slot->source,
                         sized);
    case SLOT_FAULT: return "kf_fault(s)";
    case SLOT_TENSOR_MAP: return map_text(s, index);
    default: return formatted(s->arena, "kf_number(%s%s)", number_text(s, index), sized);
    }
}

// ---- Launches ----

static void print_places(Text *text, const Stager *s) {
    const Kernel *kernel = s->launch->kernel;
    ParamPlace *places = param_places(s->arena, s->library->printer, kernel);
    text_printf(text, "        static const kf_place places[] = {");
    for (int i = 0; i < kernel->params.count; i++)
        text_printf(text, "%s{%d, %d}",
                    !i      ? ""
                    : i % 6 ? ", "
                            : ",\n            ",
                    places[i].index, places[i].in_struct ? places[i].offset : -1);
    text_printf(text, "};\n");
}

// As launch_blocks computes it.
static const char *blocks_text(const Stager *s) {
    const Kernel *kernel = s->launch->kernel;
    int64_t most = kernel->target->max_blocks;
    const char *tasks = size_text(s, s->launch->tasks);
    if (s->launch->tasks->hi <= most) return tasks;
    return formatted(s->arena, "kf_min(%s, %" PRId64 ")", tasks,
                     most - most % MAX(kernel->cluster_size, 1));
}

void print_stage(Text *text, Text *before, const Library *library, const Routine *f,
                 const Choice *variant, int stage) {
    const Launch *launch = &variant->plan->stages.items[stage].launch;
    Stager s = {text->arena, library, f, launch, before, text};
    bool on_gpu = library->target.subgroup;
    if (launch->phases > 1)
        text_printf(text, "    for (int phase = 0; phase < %d; phase++)\n", launch->phases);
    if (on_gpu)
        text_printf(text, "    if (kf_turn(s, %s)) {\n", blocks_text(&s));
    else
        text_printf(text, "    if (kf_turn(s, %s, %s)) {\n", size_text(&s, launch->tasks),
                    c_rough_size(s.arena, f, launch->work));
    Text slots = {s.arena};
    for (int i = 0; i < launch->slots.count; i++)
        text_printf(&slots, "            %s,\n", slot_text(&s, i));
    text_printf(text, "        kf_slot slots[] = {\n%s        };\n", text_string(&slots));
    const int *block = launch->kernel->block_size;
    const char *threads =
        formatted(s.arena, "%d, %d, %d", block[0], MAX(block[1], 1), MAX(block[2], 1));
    if (!on_gpu) {
        text_printf(text, "        %s(slots);\n", variant->names[stage]);
    } else if (has_buffers(library)) {
        print_places(text, &s);
        text_printf(text, "        kf_launch(s, %d, %s, slots, places, %d); // %s\n",
                    variant->numbers[stage], threads, launch->slots.count, variant->names[stage]);
    } else {
        text_printf(text, "        kf_launch(s, (const void *)%s, dim3(%s), %" PRId64 ", slots);\n",
                    variant->names[stage], threads, kernel_dynamic_shared(launch->kernel));
    }
    text_printf(text, "    }\n");
}
