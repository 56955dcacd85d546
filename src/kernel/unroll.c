// Rebuilds a kernel with its marked loops unrolled, for printers whose reader will not do that.
#include "kernel/build.h"

typedef struct {
    Val inst;
    bool read; // perhaps, by a load that stays
} Stored;

typedef VEC(Stored) Stores;

typedef struct {
    Kernel *kernel; // the copy
    Val *copies;    // by the original's id; for a carry whose loop has ended, its result
    Stores *stores; // by array id: those to a local array whose values it is known to hold
} Unroller;

static Val copy_of(const Unroller *u, Val original) {
    if (!original) return NULL;
    return u->copies[(original->kind == I_RESULT ? original->args[0] : original)->id];
}

static bool ends_in_constant(Val value) {
    return value->kind == I_OP && value->op == OP_ADD && value->args[1]->kind == I_CONST;
}

// Moves constants to the end of an integer sum, so that the copies of an offset share the rest.
static Val copy_op(Val inst, Val a, Val b, Val c) {
    Op op = inst->op;
    if (is_integer(inst->type.dtype) && (op == OP_ADD || op == OP_MUL)) {
        if (op == OP_MUL && ends_in_constant(a) && b->kind == I_CONST)
            return k_add(k_mul(a->args[0], b), k_mul(a->args[1], b));
        if (op == OP_ADD && ends_in_constant(a) && b->kind != I_CONST)
            return k_add(copy_op(inst, a->args[0], b, NULL), a->args[1]);
        if (op == OP_ADD && ends_in_constant(b)) return k_add(k_add(a, b->args[0]), b->args[1]);
    }
    return k_primitive(op, inst->type.dtype, a, b, c);
}

static void copy_block(Unroller *u, const Block *block);

// All at once, since one carry may read another.
static void advance_carries(Unroller *u, Val loop, int side) {
    Val *next = NEW_ARRAY(u->kernel->arena, Val, loop->joins.count);
    for (int i = 0; i < loop->joins.count; i++)
        next[i] = copy_of(u, loop->joins.items[i]->args[side]);
    for (int i = 0; i < loop->joins.count; i++) u->copies[loop->joins.items[i]->id] = next[i];
}

static void copy_loop(Unroller *u, Val loop) {
    Val begin = copy_of(u, loop->args[0]), end = copy_of(u, loop->args[1]),
        step = copy_of(u, loop->args[2]);
    advance_carries(u, loop, 0);
    if (loop->imm && !loop->args[3] && begin->kind == I_CONST && end->kind == I_CONST &&
        step->kind == I_CONST) {
        for (Val index = begin; k_is(k_lt(index, end), 1); index = k_add(index, step)) {
            u->copies[loop->id] = index;
            copy_block(u, loop->body);
            advance_carries(u, loop, 1);
        }
        return;
    }
    Val copy = u->copies[loop->id] = k_loop_by(begin, end, step);
    EACH (carry, loop->joins) u->copies[(*carry)->id] = k_carry(copy, u->copies[(*carry)->id]);
    copy_block(u, loop->body);
    EACH (carry, loop->joins) k_yield(copy_of(u, *carry), copy_of(u, (*carry)->args[1]));
    copy->args[3] = copy_of(u, loop->args[3]);
    k_end(copy);
    EACH (carry, loop->joins) u->copies[(*carry)->id] = k_result(copy_of(u, *carry));
}

static void copy_branch(Unroller *u, Val branch) {
    Val condition = copy_of(u, branch->args[0]);
    if (condition->kind == I_CONST) {
        copy_block(u, condition->imm ? branch->body : branch->orelse);
        advance_carries(u, branch, !condition->imm);
        return;
    }
    Val copy = k_if(condition);
    copy_block(u, branch->body);
    k_else(copy);
    copy_block(u, branch->orelse);
    k_end(copy);
    EACH (merge, branch->joins)
        u->copies[(*merge)->id] =
            k_merge(copy, copy_of(u, (*merge)->args[0]), copy_of(u, (*merge)->args[1]));
}

// ---- A load from a local array takes the value of the store that it follows ----

// One that is overwritten unread becomes a constant, which nothing uses.
static void note_store(Unroller *u, Val store) {
    Stores *stores = &u->stores[store->array->id];
    Val offset = store->args[0];
    bool plain = store->kind == I_STORE && offset->kind == I_CONST && !store->args[1];
    int count = 0, lanes = store->args[2]->type.lanes;
    EACH (old, *stores) {
        int64_t gap = (int64_t)(offset->imm - old->inst->args[0]->imm);
        int old_lanes = old->inst->args[2]->type.lanes;
        if (offset->kind == I_CONST && (gap >= old_lanes || -gap >= lanes))
            stores->items[count++] = *old;
        else if (plain && !gap && lanes >= old_lanes && !old->read &&
                 old->inst->home == store->home)
            old->inst->kind = I_CONST;
    }
    stores->count = count;
    if (plain) PUSH(u->kernel->arena, *stores, (Stored){store});
}

// Within a loop that began after the store, a later store may come first.
static Val stored_value(const Unroller *u, const Inst *load) {
    EACH (stored, u->stores[load->array->id]) {
        Val store = stored->inst, value = store->args[2];
        if (!k_is(load->args[0], store->args[0]->imm) || load->args[1] ||
            value->type.lanes != load->type.lanes)
            continue;
        const Block *block = u->kernel->current;
        while (block && block != store->home && !block->is_loop) block = block->parent;
        return block == store->home ? value : NULL;
    }
    return NULL;
}

static Val copy_inst(Unroller *u, Val inst) {
    Inst copy = *inst;
    copy.live = false;
    for (int i = 0; i < INST_ARGS; i++) copy.args[i] = copy_of(u, inst->args[i]);
    Val a = copy.args[0], b = copy.args[1];
    if (inst->kind == I_OP) return copy_op(inst, a, b, copy.args[2]);
    if (inst->kind == I_SPLAT) return k_splat(a, inst->type.lanes);
    if (inst->kind == I_EXTRACT) return k_extract(a, b);
    if (inst->native) {
        if (inst->array) u->stores[inst->array->id].count = 0;
        return k_inst(u->kernel, copy);
    }
    if (inst->array && b && k_is(b, 1)) copy.args[1] = NULL;
    bool local = inst->array && inst->array->space == SPACE_LOCAL;
    Val known = local && inst->kind == I_LOAD ? stored_value(u, &copy) : NULL;
    if (known) return known;
    Val made = k_inst(u->kernel, copy);
    if (local && inst->kind != I_STORE)
        EACH (stored, u->stores[inst->array->id]) stored->read = true;
    if (local && copy.args[2]) note_store(u, made);
    return made;
}

static void copy_block(Unroller *u, const Block *block) {
    EACH (next, block->insts) {
        if ((*next)->body)
            ((*next)->kind == I_LOOP ? copy_loop : copy_branch)(u, *next);
        else
            u->copies[(*next)->id] = copy_inst(u, *next);
    }
}

Kernel *kernel_unroll(const Kernel *kernel, Arena *arena) {
    Unroller u = {kernel_like(kernel, arena), NEW_ARRAY(arena, Val, kernel->value_count),
                  NEW_ARRAY(arena, Stores, kernel->arrays.count)};
    for (int i = 0; i < kernel->params.count; i++)
        if (kernel->params.items[i].scalar)
            u.copies[kernel->params.items[i].scalar->id] = u.kernel->params.items[i].scalar;
    copy_block(&u, kernel->root);
    kernel_drop_dead(u.kernel);
    return u.kernel;
}
