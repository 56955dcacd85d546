// Places instructions, and builds constants, vectors and control flow.
#include "kernel/build.h"

#include <string.h>

#define AS_INFO(id, name, flags) [I_##id] = {name, flags},
const InstInfo inst_info[I_COUNT] = {FOR_EACH_INST(AS_INFO)};

static Block *open_block(Kernel *kernel, bool is_loop) {
    Block *block = NEW(kernel->arena, Block), *parent = kernel->current;
    *block = (Block){.parent = parent,
                     .depth = parent ? parent->depth + 1 : 0,
                     .is_loop = is_loop,
                     .open = true};
    return kernel->current = block;
}

Kernel *kernel_new(Arena *arena, const Target *target) {
    Kernel *kernel = NEW(arena, Kernel);
    kernel->arena = arena;
    kernel->target = target;
    kernel->root = open_block(kernel, false);
    return kernel;
}

static Val allocate(Kernel *kernel, Inst fields, Block *home) {
    fields.kernel = kernel;
    fields.whole = kernel->whole && fields.type.lanes != 1;
    fields.home = home;
    fields.id = kernel->value_count++;
    return arena_copy(kernel->arena, &fields, sizeof fields);
}

// Outside the outermost loop that the operands allow. A branch alone is no reason to move, and a
// load never leaves one, since that may be what keeps it in range.
static Block *hoisted_home(Kernel *kernel, const Inst *inst) {
    if (inst->kind == I_CONST || inst->kind == I_LANES) return kernel->root;
    int depth = 0;
    for (int i = 0; i < INST_ARGS; i++)
        if (inst->args[i]) depth = MAX(depth, inst->args[i]->home->depth);
    Block *home = kernel->current;
    for (Block *block = home; block->depth > depth; block = block->parent) {
        if (block->is_loop) home = block->parent;
        if (!block->is_loop && inst->kind == I_LOAD) break;
    }
    return home;
}

static void **known_slot(Kernel *kernel, const Inst *inst) {
    uint64_t key[6 + INST_ARGS + MAX_LANES / 8] = {inst->kind,       inst->op,
                                                   inst->type.dtype, (uint64_t)inst->type.lanes,
                                                   inst->imm,        (uintptr_t)inst->array};
    memcpy(key + 6, inst->args, sizeof inst->args);
    size_t picked = inst->picks ? (size_t)inst->type.lanes : 0;
    if (picked) memcpy(key + 6 + INST_ARGS, inst->picks, picked);
    return table_slot(&kernel->known, kernel->arena, key, (6 + INST_ARGS) * sizeof key[0] + picked);
}

// A loop or branch joins its parent's list when it closes, so that whatever is hoisted out of it
// in the meantime comes first.
Val k_inst(Kernel *kernel, Inst fields) {
    bool pure = inst_info[fields.kind].flags & INST_PURE ||
                (fields.kind == I_LOAD && !fields.array->writable && !fields.imm);
    void **slot = pure ? known_slot(kernel, &fields) : NULL;
    if (slot && *slot && ((Val)*slot)->home->open) return *slot;
    Val inst = allocate(kernel, fields, pure ? hoisted_home(kernel, &fields) : kernel->current);
    if (inst->picks) inst->picks = arena_copy(kernel->arena, inst->picks, (size_t)inst->type.lanes);
    PUSH(kernel->arena, inst->home->insts, inst);
    if (slot) *slot = inst;
    return inst;
}

// ---- Parameters and arrays ----

static const Array *add_array(Kernel *kernel, Array fields) {
    if (fields.dtype == KF_BOOL) fields.dtype = KF_U8;
    fields.id = kernel->arrays.count;
    PUSH(kernel->arena, kernel->arrays, arena_copy(kernel->arena, &fields, sizeof fields));
    return kernel->arrays.items[fields.id];
}

const Array *k_binding(Kernel *kernel, kf_dtype dtype, bool writable) {
    const Array *array = add_array(kernel, (Array){SPACE_GLOBAL, dtype, writable});
    PUSH(kernel->arena, kernel->params, (Param){array});
    return array;
}

Val k_param(Kernel *kernel, kf_dtype dtype) {
    Val scalar = allocate(kernel, (Inst){I_PARAM, .type = {dtype, 1}}, kernel->root);
    PUSH(kernel->arena, kernel->params, (Param){.scalar = scalar});
    return scalar;
}

Kernel *kernel_like(const Kernel *original, Arena *arena) {
    Kernel *kernel = kernel_new(arena, original->target);
    memcpy(kernel->block_size, original->block_size, sizeof kernel->block_size);
    kernel->cluster_size = original->cluster_size;
    EACH (array, original->arrays) PUSH(arena, kernel->arrays, *array);
    EACH (param, original->params) {
        if (param->array)
            PUSH(arena, kernel->params, *param);
        else
            k_named(k_param(kernel, param->scalar->type.dtype), param->scalar->name);
    }
    return kernel;
}

const Array *k_array(Kernel *kernel, Space space, kf_dtype dtype, int64_t length,
                     const Bits *values) {
    size_t size = (size_t)length * sizeof(Bits);
    EACH (known, kernel->arrays)
        if (values && (*known)->values && (*known)->dtype == dtype && (*known)->length == length &&
            !memcmp((*known)->values, values, size))
            return *known;
    return add_array(kernel,
                     (Array){space, dtype, !values, .length = length,
                             .values = values ? arena_copy(kernel->arena, values, size) : NULL});
}

const Array *k_named_array(const Array *array, const char *name) {
    if (!array->name) ((Array *)array)->name = name;
    return array;
}

Val k_named(Val value, const char *name) {
    if (!value->name && value->kind != I_CONST) value->name = name;
    return value;
}

// ---- Constants and vectors ----

Val k_const(Kernel *kernel, kf_dtype dtype, Bits bits) {
    return k_inst(kernel, (Inst){I_CONST, .type = {dtype, 1}, .imm = bits});
}

Val k_int(Kernel *kernel, int64_t value) { return k_const(kernel, KF_I64, (Bits)value); }

Val k_real(Val like, double value) {
    return k_const(like->kernel, like->type.dtype, bits_from_double(like->type.dtype, value));
}

Val k_whole(Val like, int64_t value) {
    return k_const(like->kernel, like->type.dtype, bits_from_int(like->type.dtype, value));
}

// The scalar that is in every lane, if that is known.
static Val uniform(Val vector) {
    if (vector->type.lanes == 1) return vector;
    if (vector->kind == I_CONST) return k_const(vector->kernel, vector->type.dtype, vector->imm);
    return vector->kind == I_SPLAT ? vector->args[0] : NULL;
}

Val k_splat(Val value, int lanes) {
    if (value->type.lanes == lanes) return value;
    ENSURE(value->type.lanes == 1 && lanes <= MAX_LANES);
    Type type = {value->type.dtype, lanes};
    if (value->kind == I_CONST)
        return k_inst(value->kernel, (Inst){I_CONST, .type = type, .imm = value->imm});
    return k_inst(value->kernel, (Inst){I_SPLAT, .type = type, .args = {value}});
}

Val k_lanes(Kernel *kernel, kf_dtype dtype, int lanes) {
    return k_inst(kernel, (Inst){lanes > 1 ? I_LANES : I_CONST, .type = {dtype, lanes}});
}

Val k_extract(Val vector, Val lane) {
    Val same = uniform(vector);
    if (same) return same;
    Type type = {vector->type.dtype, 1};
    if (vector->kind == I_LANES && lane->kind == I_CONST)
        return k_const(vector->kernel, type.dtype, vector->imm + lane->imm);
    return k_inst(vector->kernel, (Inst){I_EXTRACT, .type = type, .args = {vector, lane}});
}

Val k_insert(Val vector, Val lane, Val scalar) {
    if (vector->type.lanes == 1) return scalar;
    return k_inst(vector->kernel,
                  (Inst){I_INSERT, .type = vector->type, .args = {vector, lane, scalar}});
}

Val k_shuffle(Val a, Val b, int lanes, const uint8_t *picks) {
    if (a == b && uniform(a)) return k_splat(uniform(a), lanes);
    bool same = lanes == a->type.lanes;
    for (int i = 0; i < lanes; i++) same &= picks[i] == i;
    if (same) return a;
    return k_inst(a->kernel, (Inst){I_SHUFFLE, .type = {a->type.dtype, lanes}, .args = {a, b},
                                    .picks = picks});
}

static Val stepped(Val vector, int first, int step, int lanes) {
    uint8_t picks[MAX_LANES];
    for (int i = 0; i < lanes; i++) picks[i] = (uint8_t)(first + i * step);
    return lanes == 1 ? k_extract(vector, k_int(vector->kernel, first))
                      : k_shuffle(vector, vector, lanes, picks);
}

Val k_slice(Val vector, int first, int lanes) { return stepped(vector, first, 1, lanes); }
Val k_reverse(Val vector) {
    return stepped(vector, vector->type.lanes - 1, -1, vector->type.lanes);
}

Val k_concat(Val low, Val high) {
    uint8_t picks[MAX_LANES];
    for (int i = 0; i < MAX_LANES; i++) picks[i] = (uint8_t)i;
    return k_shuffle(low, high, 2 * low->type.lanes, picks);
}

Val k_any(Val mask) {
    Val same = uniform(mask);
    return same ? same : k_inst(mask->kernel, (Inst){I_ANY, .type = {KF_BOOL, 1}, .args = {mask}});
}

// ---- Control ----

Val k_loop_by(Val begin, Val end, Val step) {
    Kernel *kernel = begin->kernel;
    Inst fields = {I_LOOP, .type = begin->type, .args = {begin, end, step}};
    fields.body = open_block(kernel, true);
    return allocate(kernel, fields, fields.body);
}

Val k_loop(Val begin, Val end, int64_t step) { return k_loop_by(begin, end, k_whole(begin, step)); }

Val k_unrolled(Kernel *kernel, int count) {
    Val zero = k_const(kernel, KF_I32, 0), loop = k_loop(zero, k_whole(zero, count), 1);
    loop->imm = true;
    return loop;
}

static Val add_join(Val control, InstKind kind, Val a, Val b) {
    Val join =
        allocate(control->kernel, (Inst){kind, .type = a->type, .args = {a, b}}, control->home);
    PUSH(control->kernel->arena, control->joins, join);
    return join;
}

Val k_carry(Val loop, Val first) { return add_join(loop, I_CARRY, first, NULL); }
void k_yield(Val carry, Val next) { carry->args[1] = k_splat(next, carry->type.lanes); }

void k_proceed(Val loop, Val condition) {
    loop->args[3] = k_carry(loop, k_const(loop->kernel, KF_BOOL, true));
    k_yield(loop->args[3], condition);
}

Val k_result(Val carry) {
    ENSURE(!carry->home->open);
    return allocate(carry->kernel, (Inst){I_RESULT, .type = carry->type, .args = {carry}},
                    carry->home->parent);
}

Val k_if(Val condition) {
    Kernel *kernel = condition->kernel;
    Val branch = allocate(kernel, (Inst){I_IF, .args = {condition}}, kernel->current);
    branch->body = open_block(kernel, false);
    return branch;
}

static void close_block(Val control) {
    Kernel *kernel = control->kernel;
    ENSURE(kernel->current == (control->orelse ? control->orelse : control->body));
    kernel->current->open = false;
    kernel->current = kernel->current->parent;
}

void k_else(Val branch) {
    close_block(branch);
    branch->orelse = open_block(branch->kernel, false);
}

void k_end(Val control) {
    if (control->kind == I_IF && !control->orelse) k_else(control);
    close_block(control);
    PUSH(control->kernel->arena, control->kernel->current->insts, control);
}

// A scalar that meets a vector stretches within its own side.
static Val stretched(Val value, int lanes, Block *side) {
    if (value->type.lanes == lanes) return value;
    Kernel *kernel = value->kernel;
    Block *current = kernel->current;
    kernel->current = side;
    value = k_splat(value, lanes);
    kernel->current = current;
    return value;
}

// A constant that was first made after an outermost branch had ended moves before it.
static Val preceding(Val branch, Val value) {
    Block *root = branch->kernel->root;
    if (value->kind != I_CONST || branch->home != root) return value;
    for (int i = root->insts.count - 1; root->insts.items[i] != branch; i--) {
        if (root->insts.items[i] != value) continue;
        root->insts.items[i] = root->insts.items[i - 1];
        root->insts.items[i - 1] = value;
        if (root->insts.items[i] == branch) break;
    }
    return value;
}

Val k_merge(Val branch, Val if_true, Val if_false) {
    if (if_true == if_false) return if_true;
    int lanes = MAX(if_true->type.lanes, if_false->type.lanes);
    return add_join(branch, I_MERGE, preceding(branch, stretched(if_true, lanes, branch->body)),
                    preceding(branch, stretched(if_false, lanes, branch->orelse)));
}
