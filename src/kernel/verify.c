// Checks a kernel whose dead code has been dropped.
#include "kernel/kernel.h"

typedef struct {
    const Kernel *kernel;
    bool *visible; // by id
    bool *ended;   // carries whose loop is over
} Verifier;

static bool same_type(Type a, Type b) { return a.dtype == b.dtype && a.lanes == b.lanes; }
static bool has_type(Val value, kf_dtype dtype, int lanes) {
    return value && same_type(value->type, (Type){dtype, lanes});
}

static bool is_index(Val value) {
    return has_type(value, KF_I64, 1) ||
           (has_type(value, KF_I32, 1) && value->kernel->block_size[0]);
}

static bool is_mask(Val mask, int lanes) {
    return !mask || has_type(mask, KF_BOOL, mask->kernel->target->subgroup ? 1 : lanes);
}

static bool op_is_typed(Val inst) {
    kf_dtype dtypes[3] = {0};
    for (int i = 0; i < op_info[inst->op].arity; i++) {
        if (!inst->args[i] || inst->args[i]->type.lanes != inst->type.lanes) return false;
        dtypes[i] = inst->args[i]->type.dtype;
    }
    return op_accepts(inst->op, inst->type.dtype, dtypes);
}

static bool shuffle_is_typed(Val inst) {
    Type from = inst->args[0]->type;
    for (int i = 0; i < inst->type.lanes; i++)
        if (inst->picks[i] >= 2 * from.lanes) return false;
    return same_type(from, inst->args[1]->type) && from.dtype == inst->type.dtype;
}

static bool access_is_typed(Val inst) {
    const Array *array = inst->array;
    Val mask = inst->args[1], value = inst->args[2];
    if (!array || !is_index(inst->args[0])) return false;
    switch (inst->kind) {
    case I_LOAD: return inst->type.dtype == array->dtype && is_mask(mask, inst->type.lanes);
    case I_ATOMIC:

    case I_STORE:
    case I_STREAM:
        return array->writable && value && value->type.dtype == array->dtype &&
               is_mask(mask, value->type.lanes);
    default: return true;
    }
}

static bool is_typed(Val inst) {
    Val a = inst->args[0], b = inst->args[1], c = inst->args[2];
    kf_dtype dtype = inst->type.dtype;
    if (inst_info[inst->kind].flags & INST_MEMORY) return access_is_typed(inst);
    switch (inst->kind) {
    case I_OP: return op_is_typed(inst);
    case I_SPLAT: return has_type(a, dtype, 1);
    case I_EXTRACT: return a && a->type.dtype == dtype && is_index(b);
    case I_INSERT:
        return has_type(a, dtype, inst->type.lanes) && is_index(b) && has_type(c, dtype, 1);
    case I_SHUFFLE: return a && b && shuffle_is_typed(inst);
    case I_ANY: return a && a->type.dtype == KF_BOOL;
    case I_DOT:
    case I_LENGTH:
    case I_NORMALIZE:
        return inst->kernel->target->has_geometry && dtype == KF_F32 &&
               (has_type(a, KF_F32, 2) || has_type(a, KF_F32, 4));
    case I_LOOP:
        return is_index(a) && has_type(b, dtype, 1) && has_type(c, dtype, 1) &&
               (!inst->args[3] ||
                (has_type(inst->args[3], KF_BOOL, 1) && inst->args[3]->home == inst->body));
    case I_IF: return has_type(a, KF_BOOL, 1);
    case I_CARRY:
    case I_MERGE: return a && b && same_type(a->type, b->type);
    case I_NATIVE: return inst->kernel->target->generation > 0;
    case I_POSITION: return inst->imm < POSITION_COUNT && is_integer(dtype);
    case I_EXCHANGE: return has_type(a, dtype, inst->type.lanes) && b && is_integer(b->type.dtype);
    case I_TILE_PRODUCT:
        return a && b && a->type.dtype == b->type.dtype && has_type(c, dtype, inst->type.lanes);
    default: return true;
    }
}

static void require(bool holds, Val inst, const char *complaint) {
    if (holds) return;
    const char *name = inst->kind == I_OP ? op_info[inst->op].name : inst_info[inst->kind].name;
    fail(KF_INTERNAL, "internal error in a kernel: v%d (%s) %s", inst->id, name, complaint);
}

static void check_use(const Verifier *v, Val user, Val value) {
    if (!value) return;
    bool visible = value->kind == I_RESULT ? v->ended[value->args[0]->id] : v->visible[value->id];
    require(value->kernel == v->kernel && visible, user, "uses a value outside its scope");
}

static void set_visible(const Verifier *v, Val inst, bool visible) {
    v->visible[inst->id] = visible && inst->kind != I_LOOP;
    EACH (join, inst->joins) (inst->kind == I_LOOP ? v->ended : v->visible)[(*join)->id] = visible;
}

// `side` is the operand of the owner's joins that this block hands out.
static void check_block(const Verifier *v, const Block *block, Val owner, int side) {
    EACH (next, block->insts) {
        Val inst = *next;
        require(is_typed(inst), inst, "has operands of the wrong types");
        require(v->kernel->block_size[0] || !(inst_info[inst->kind].flags & INST_GPU), inst,
                "needs a GPU");
        for (int i = 0; i < INST_ARGS - (inst->kind == I_LOOP); i++)
            check_use(v, inst, inst->args[i]);
        EACH (join, inst->joins) require(is_typed(*join), *join, "joins different types");
        if (inst->kind == I_LOOP) {
            EACH (carry, inst->joins) check_use(v, *carry, (*carry)->args[0]);
            EACH (carry, inst->joins) v->visible[(*carry)->id] = true;
            v->visible[inst->id] = true;
            check_block(v, inst->body, inst, 1);
            EACH (carry, inst->joins) v->visible[(*carry)->id] = false;
        } else if (inst->kind == I_IF) {
            check_block(v, inst->body, inst, 0);
            check_block(v, inst->orelse, inst, 1);
        }
        set_visible(v, inst, true);
    }
    if (owner)
        EACH (join, owner->joins) check_use(v, *join, (*join)->args[side]);
    EACH (inst, block->insts) set_visible(v, *inst, false);
}

void kernel_verify(const Kernel *kernel) {
    Verifier v = {kernel, NEW_ARRAY(kernel->arena, bool, kernel->value_count),
                  NEW_ARRAY(kernel->arena, bool, kernel->value_count)};
    EACH (param, kernel->params)
        if (param->scalar) v.visible[param->scalar->id] = true;
    check_block(&v, kernel->root, NULL, 0);
}
