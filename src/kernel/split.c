// Rebuilds a kernel with every wide vector cut into parts of the machine's width.
#include "kernel/build.h"

typedef struct {
    Kernel *kernel; // the copy
    int width;
    Val **parts; // by the original's id
} Splitter;

static int part_count(const Splitter *s, int lanes) { return MAX(lanes / s->width, 1); }

static Val part(const Splitter *s, Val original, int index) {
    if (!original) return NULL;
    if (original->kind == I_RESULT) return k_result(part(s, original->args[0], index));
    return s->parts[original->id][original->type.lanes > s->width ? index : 0];
}

static Val *define(Splitter *s, Val original) {
    return s->parts[original->id] =
               NEW_ARRAY(s->kernel->arena, Val, part_count(s, original->type.lanes));
}

// Each part of the result may draw on two parts of the operands.
static Val shuffled_part(const Splitter *s, Val inst, int index) {
    int source_lanes = inst->args[0]->type.lanes, width = MIN(source_lanes, s->width);
    int lanes = MIN(inst->type.lanes, s->width), taken[2] = {-1, -1};
    uint8_t picks[MAX_LANES];
    for (int i = 0; i < lanes; i++) {
        int pick = inst->picks[index * lanes + i], side = taken[0] >= 0 && taken[0] != pick / width;
        ENSURE(taken[side] < 0 || taken[side] == pick / width);
        taken[side] = pick / width;
        picks[i] = (uint8_t)(side * width + pick % width);
    }
    Val sources[2];
    for (int side = 0; side < 2; side++) {
        int from = taken[side] < 0 ? taken[0] : taken[side], each = source_lanes / width;
        sources[side] = part(s, inst->args[from / each], from % each);
    }
    return k_shuffle(sources[0], sources[1], lanes, picks);
}

// EXTRACT from, or INSERT in, the part `index` of a wide vector.
static Val lane_access(const Splitter *s, Val inst, int index) {
    Val lane = part(s, inst->args[1], 0), vector = part(s, inst->args[0], index);
    Val within = k_and(lane, k_whole(lane, s->width - 1));
    Val here = k_eq(k_sub(lane, within), k_whole(lane, (int64_t)index * s->width));
    if (inst->kind == I_INSERT)
        return k_select(here, k_insert(vector, within, part(s, inst->args[2], 0)), vector);
    Val found = k_extract(vector, within);
    return index ? k_select(here, found, lane_access(s, inst, index - 1)) : found;
}

static Val copied_part(const Splitter *s, Val inst, int index) {
    int last = inst->args[0] ? part_count(s, inst->args[0]->type.lanes) - 1 : 0;
    if (inst->kind == I_SHUFFLE) return shuffled_part(s, inst, index);
    if (inst->kind == I_EXTRACT && last) return lane_access(s, inst, last);
    if (inst->kind == I_INSERT && last) return lane_access(s, inst, index);
    Inst copy = *inst;
    copy.live = false;
    copy.type.lanes = MIN(copy.type.lanes, s->width);
    for (int i = 0; i < INST_ARGS; i++) copy.args[i] = part(s, inst->args[i], index);
    if (inst->kind == I_LANES) copy.imm += (Bits)index * (Bits)s->width;
    if (inst->array) copy.args[0] = k_offset(copy.args[0], (int64_t)index * s->width);
    for (int i = 1; inst->kind == I_ANY && i <= last; i++)
        copy.args[0] = k_or(copy.args[0], part(s, inst->args[0], i));
    return k_inst(s->kernel, copy);
}

// Joining before a narrowing cast lets both halves be packed in one instruction.
static Val joined(Val low, Val high) {
    bool alike = low->kind == I_OP && high->kind == I_OP && low->op == high->op &&
                 low->args[0]->type.dtype == high->args[0]->type.dtype;
    if (alike && low->op == OP_BITCAST)
        return k_bitcast(joined(low->args[0], high->args[0]), low->type.dtype);
    if (alike && low->op == OP_CAST && is_integer(low->args[0]->type.dtype) &&
        is_integer(low->type.dtype))
        return k_convert(k_concat(low->args[0], high->args[0]), low->type.dtype);
    return k_concat(low, high);
}

// Narrow parts are joined into whole registers.
static void copy_store(const Splitter *s, Val store) {
    Val value = store->args[2], parts[MAX_LANES] = {0};
    int count = part_count(s, value->type.lanes), lanes = s->width;
    for (int i = 0; i < count; i++) parts[i] = part(s, value, i);
    for (;
         count > 1 && 2 * lanes * dtype_size(value->type.dtype) <= s->kernel->target->vector_bytes;
         count /= 2, lanes *= 2)
        for (int i = 0; i < count; i += 2) parts[i / 2] = joined(parts[i], parts[i + 1]);
    for (int i = 0; i < count; i++) {
        Val offset = k_offset(part(s, store->args[0], 0), (int64_t)i * lanes);
        k_inst(s->kernel,
               (Inst){store->kind, .args = {offset, NULL, parts[i]}, .array = store->array});
    }
}

static void copy_whole(Splitter *s, Val inst) {
    Inst copy = *inst;
    copy.live = false;
    for (int i = 0; i < INST_ARGS; i++) copy.args[i] = part(s, inst->args[i], 0);
    define(s, inst)[0] = k_inst(s->kernel, copy);
}

static void copy_block(Splitter *s, const Block *block);

static void copy_loop(Splitter *s, Val loop) {
    Val copy =
        k_loop(part(s, loop->args[0], 0), part(s, loop->args[1], 0), (int64_t)loop->args[2]->imm);
    copy->entered = loop->entered;
    define(s, loop)[0] = copy;
    EACH (carry, loop->joins) {
        Val *parts = define(s, *carry);
        for (int i = 0; i < part_count(s, (*carry)->type.lanes); i++)
            parts[i] = k_carry(copy, part(s, (*carry)->args[0], i));
    }
    copy_block(s, loop->body);
    EACH (carry, loop->joins)
        for (int i = 0; i < part_count(s, (*carry)->type.lanes); i++)
            k_yield(part(s, *carry, i), part(s, (*carry)->args[1], i));
    k_end(copy);
}

static void copy_branch(Splitter *s, Val branch) {
    Val copy = k_if(part(s, branch->args[0], 0));
    copy_block(s, branch->body);
    k_else(copy);
    copy_block(s, branch->orelse);
    k_end(copy);
    EACH (merge, branch->joins) {
        Val *parts = define(s, *merge);
        for (int i = 0; i < part_count(s, (*merge)->type.lanes); i++)
            parts[i] = k_merge(copy, part(s, (*merge)->args[0], i), part(s, (*merge)->args[1], i));
    }
}

static void copy_block(Splitter *s, const Block *block) {
    EACH (next, block->insts) {
        Val inst = *next;
        bool stores = inst->kind == I_STORE || inst->kind == I_STREAM;
        if (inst->kind == I_LOOP) {
            copy_loop(s, inst);
        } else if (inst->kind == I_IF) {
            copy_branch(s, inst);
        } else if (inst->whole) {
            copy_whole(s, inst);
        } else if (stores && !inst->args[1]) {
            copy_store(s, inst);
        } else {
            Val *parts = define(s, inst);
            for (int i = 0; i < part_count(s, (stores ? inst->args[2] : inst)->type.lanes); i++)
                parts[stores ? 0 : i] = copied_part(s, inst, i);
        }
    }
}

Kernel *kernel_split_vectors(const Kernel *kernel, int lanes) {
    Splitter s = {kernel_like(kernel, kernel->arena), lanes};
    s.parts = NEW_ARRAY(kernel->arena, Val *, kernel->value_count);
    for (int i = 0; i < kernel->params.count; i++)
        if (kernel->params.items[i].scalar)
            define(&s, kernel->params.items[i].scalar)[0] = s.kernel->params.items[i].scalar;
    copy_block(&s, kernel->root);
    kernel_drop_dead(s.kernel);
    return s.kernel;
}
