// Runs a kernel for a grid with no compiler. It defines what such a kernel means.
#include "kernel/grid.h"

#include <string.h>

// The threads that run an instruction.
typedef struct {
    int count, *at;
} Active;

typedef struct {
    Arena *arena;
    int threads, subgroup;
    int64_t block;
    Bits **values;   // by id, then thread, then lane; then the next value of each carry
    Active *actives; // by id: room for the threads inside a loop or a branch
    char **arrays;   // by id
    int value_count;
} Machine;

static Bits *room(Machine *m, int id, int lanes) {
    if (!m->values[id]) m->values[id] = NEW_ARRAY(m->arena, Bits, m->threads * lanes);
    return m->values[id];
}

static Bits *lanes_of(Machine *m, Val value, int thread) {
    if (value->kind == I_RESULT) value = value->args[0];
    return room(m, value->id, value->type.lanes) + (ptrdiff_t)thread * value->type.lanes;
}

static int64_t integer_of(Machine *m, Val value, int thread) {
    return bits_to_int(value->type.dtype, *lanes_of(m, value, thread));
}

static void run_op(Machine *m, Val inst, Active active) {
    int arity = op_info[inst->op].arity, lanes = inst->type.lanes;
    kf_dtype operand = inst->args[arity - 1]->type.dtype;
    Bits *result = lanes_of(m, inst, 0), *args[3];
    for (int i = 0; i < 3; i++) args[i] = lanes_of(m, inst->args[MIN(i, arity - 1)], 0);
    for (int i = 0; i < active.count; i++)
        for (int at = active.at[i] * lanes, end = at + lanes; at < end; at++)
            result[at] = op_evaluate(inst->op, inst->type.dtype, operand,
                                     (Bits[]){args[0][at], args[1][at], args[2][at]});
}

static void run_access(Machine *m, Val inst, int thread) {
    const Array *array = inst->array;
    kf_dtype dtype = array->dtype;
    Val mask = inst->args[1], value = inst->args[2];
    int lanes = (value ? value : inst)->type.lanes;
    if (mask && !*lanes_of(m, mask, thread)) {
        if (!value) memset(lanes_of(m, inst, thread), 0, (size_t)lanes * sizeof(Bits));
        return;
    }
    int64_t offset = integer_of(m, inst->args[0], thread);
    ENSURE(offset >= 0 && (array->space == SPACE_GLOBAL || offset + lanes <= array->length));
    if (array->space == SPACE_LOCAL) offset += thread * array->length;
    for (int lane = 0; lane < lanes; lane++, offset++) {
        char *element = array->values ? NULL : m->arrays[array->id] + offset * dtype_size(dtype);
        Bits old = array->values ? array->values[offset] : bits_load(dtype, element);
        if (inst->type.lanes) lanes_of(m, inst, thread)[lane] = old;
        if (!value) continue;
        Bits given = lanes_of(m, value, thread)[lane];
        if (inst->kind == I_ATOMIC)
            given = op_evaluate(inst->op, dtype, dtype, (Bits[]){old, given});
        bits_store(dtype, element, given);
    }
}

static Bits lane_value(Machine *m, Val inst, int thread, int lane) {
    Val a = inst->args[0], b = inst->args[1];
    Bits any = 0;
    switch (inst->kind) {
    case I_CONST: return inst->imm;
    case I_LANES: return inst->imm + (Bits)lane;
    case I_SPLAT: return *lanes_of(m, a, thread);
    case I_EXTRACT: return lanes_of(m, a, thread)[integer_of(m, b, thread)];
    case I_INSERT:
        return lane == integer_of(m, b, thread) ? *lanes_of(m, inst->args[2], thread)
                                                : lanes_of(m, a, thread)[lane];
    case I_SHUFFLE:
        return lanes_of(m, inst->args[inst->picks[lane] / a->type.lanes],
                        thread)[inst->picks[lane] % a->type.lanes];
    case I_ANY:
        for (int i = 0; i < a->type.lanes; i++) any |= lanes_of(m, a, thread)[i];
        return any;
    case I_POSITION: return (Bits)(inst->imm == POSITION_THREAD ? thread : m->block);
    case I_EXCHANGE: {
        int from = (int)(integer_of(m, b, thread) & (m->subgroup - 1));
        return lanes_of(m, a,
                        from ^ (inst->imm == EXCHANGE_XOR ? thread : thread & -m->subgroup))[lane];
    }
    default:
        fail(KF_INTERNAL, "internal error: '%s' reached the interpreter",
             inst_info[inst->kind].name);
    }
}

// All are read before any is written, since one may be another's.
static void set_joins(Machine *m, Val control, int side, Active active) {
    for (int writing = 0; writing < 2; writing++) {
        EACH (join, control->joins) {
            int lanes = (*join)->type.lanes;
            Bits *next = room(m, m->value_count + (*join)->id, lanes);
            Bits *from = writing ? next : lanes_of(m, (*join)->args[side], 0),
                 *to = writing ? lanes_of(m, *join, 0) : next;
            for (int i = 0; i < active.count; i++)
                for (int at = active.at[i] * lanes, end = at + lanes; at < end; at++)
                    to[at] = from[at];
        }
    }
}

static Active *nobody_inside(Machine *m, Val control) {
    Active *inside = &m->actives[control->id];
    if (!inside->at) inside->at = NEW_ARRAY(m->arena, int, m->threads);
    inside->count = 0;
    return inside;
}

static void run_block(Machine *m, const Block *block, Active active);

static void run_loop(Machine *m, Val loop, Active active) {
    Bits *index = lanes_of(m, loop, 0);
    const Bits *from = lanes_of(m, loop->args[0], 0), *end = lanes_of(m, loop->args[1], 0),
               *step = lanes_of(m, loop->args[2], 0);
    const Bits *proceeds = loop->args[3] ? lanes_of(m, loop->args[3], 0) : NULL;
    for (int round = 0; active.count; round = 1) {
        set_joins(m, loop, round, active);
        Active *inside = nobody_inside(m, loop);
        for (int i = 0; i < active.count; i++) {
            int thread = active.at[i];
            index[thread] = round ? index[thread] + step[thread] : from[thread];
            if ((int64_t)index[thread] < (int64_t)end[thread] && (!proceeds || proceeds[thread]))
                inside->at[inside->count++] = thread;
        }
        active = *inside;
        run_block(m, loop->body, active);
    }
}

static void run_branch(Machine *m, Val branch, Active active) {
    const Bits *condition = lanes_of(m, branch->args[0], 0);
    for (int side = 0; side < 2; side++) {
        Active *inside = nobody_inside(m, branch);
        for (int i = 0; i < active.count; i++)
            if (condition[active.at[i]] != (Bits)side) inside->at[inside->count++] = active.at[i];
        run_block(m, side ? branch->orelse : branch->body, *inside);
        set_joins(m, branch, side, *inside);
    }
}

static void run_block(Machine *m, const Block *block, Active active) {
    if (!active.count) return;
    EACH (next, block->insts) {
        Val inst = *next;
        if (inst->body) {
            (inst->kind == I_LOOP ? run_loop : run_branch)(m, inst, active);
        } else if (inst->kind == I_OP) {
            run_op(m, inst, active);
        } else {
            for (int i = 0; i < active.count; i++) {
                int thread = active.at[i];
                if (inst->array) run_access(m, inst, thread);
                for (int lane = 0; !inst->array && lane < inst->type.lanes; lane++)
                    lanes_of(m, inst, thread)[lane] = lane_value(m, inst, thread, lane);
            }
        }
    }
}

void kernel_interpret(Arena *arena, const Kernel *kernel, const uint64_t *slots, int64_t blocks) {
    Machine m = {arena,
                 kernel->block_size[0],
                 kernel->target->subgroup,
                 .values = NEW_ARRAY(arena, Bits *, 2 * kernel->value_count),
                 .actives = NEW_ARRAY(arena, Active, kernel->value_count),
                 .arrays = NEW_ARRAY(arena, char *, kernel->arrays.count),
                 .value_count = kernel->value_count};
    Active all = {m.threads, NEW_ARRAY(arena, int, m.threads)};
    for (int thread = 0; thread < m.threads; thread++) all.at[thread] = thread;
    for (int i = 0; i < kernel->params.count; i++) {
        Param param = kernel->params.items[i];
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a slot holds an address
        if (param.array) m.arrays[param.array->id] = (char *)(uintptr_t)slots[i];
        for (int thread = 0; param.scalar && thread < m.threads; thread++)
            *lanes_of(&m, param.scalar, thread) = slots[i];
    }
    for (; m.block < blocks; m.block++) {
        // What a block has not written reads as NaN or -1, so that relying on it shows.
        EACH (next, kernel->arrays) {
            const Array *array = *next;
            if (array->space != SPACE_SHARED && array->space != SPACE_LOCAL) continue;
            int64_t bytes = array->length * dtype_size(array->dtype) *
                            (array->space == SPACE_LOCAL ? m.threads : 1);
            if (!m.block) m.arrays[array->id] = NEW_ARRAY(arena, char, bytes);
            memset(m.arrays[array->id], 0xff, (size_t)bytes);
        }
        run_block(&m, kernel->root, all);
    }
}
