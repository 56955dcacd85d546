// Turns a kernel for a grid into one for a CPU.
//
// A block's threads become a loop, which ends at each barrier and starts again after it. A loop or
// a branch with a barrier inside stays outside the loops over threads, and follows the first
// thread. Exchanges do the same within a loop over subgroups. A value that outlives its loop over
// threads is computed again if that is cheap, and otherwise has an array with an element for each.
#include "kernel/build.h"
#include "kernel/grid.h"

enum { CPU_SUBGROUP = 32, CHEAP = 6, COSTLY = CHEAP + 1, SCRATCH_ALIGNMENT = 16 };

Target grid_target(const Target *cpu) {
    Target target = *cpu;
    target.vector_bytes = 1; // No access needs aligning.
    target.has_bf16_load = false;
    target.subgroup = CPU_SUBGROUP;
    target.max_threads = 1024;
    target.max_blocks = INT32_MAX;
    target.shared_bytes = 256 << 10;
    return target;
}

// Who must take part in an instruction, or in something inside it.
typedef enum { ALONE, SUBGROUP, BLOCK } Party;

typedef struct {
    Party party;
    int cost;  // of computing it again for a thread
    bool kept; // in an array
} Facts;

typedef struct {
    const Kernel *original;
    Facts *facts;  // by id
    bool together; // some instruction is not ALONE
    // The rest is made anew for each try.
    ThreadLoops result;
    const Array *pools[DTYPE_COUNT], **arrays;
    int64_t *array_starts, *value_starts; // in their pools, plus one
    Val *copies;
    Val block, subgroups, threads; // the open loops, or NULL
} Looper;

static int cost_again(const Looper *l, Val inst) {
    if (inst->kind == I_POSITION) return inst->imm == POSITION_THREAD;
    if (!(inst_info[inst->kind].flags & INST_PURE)) return COSTLY;
    int cost = 0;
    for (int i = 0; i < INST_ARGS; i++) {
        Val operand = inst->args[i];
        if (operand) cost += operand->kind == I_RESULT ? COSTLY : l->facts[operand->id].cost;
    }
    return cost ? MIN(cost + (inst->kind == I_OP ? op_info[inst->op].cost : 1), COSTLY) : 0;
}

static Party find_parties(Looper *l, const Block *block) {
    Party widest = ALONE;
    EACH (next, block->insts) {
        Val inst = *next;
        Party party = inst->kind == I_BARRIER ? BLOCK : inst->kind == I_EXCHANGE ? SUBGROUP : ALONE;
        Party body = inst->body ? find_parties(l, inst->body) : ALONE,
              orelse = inst->orelse ? find_parties(l, inst->orelse) : ALONE;
        l->facts[inst->id].party = party = MAX(party, MAX(body, orelse));
        widest = MAX(widest, party);
    }
    return widest;
}

static void find_cost(Val inst, void *context) {
    Looper *l = context;
    Facts *facts = &l->facts[inst->id];
    facts->cost = inst->kind == I_LOOP && facts->party != ALONE ? 0 : cost_again(l, inst);
}

// ---- Scratch ----

static int64_t reserve(Looper *l, kf_dtype dtype, int64_t count) {
    int64_t start = l->result.scratch[dtype];
    l->result.scratch[dtype] += (count / SCRATCH_ALIGNMENT + 1) * SCRATCH_ALIGNMENT;
    return start + 1;
}

static kf_dtype stored_dtype(kf_dtype dtype) { return dtype == KF_BOOL ? KF_U8 : dtype; }

static Val element_of(Looper *l, Val inst, Val thread) {
    int64_t *start = &l->value_starts[inst->id];
    if (!*start)
        *start = reserve(l, stored_dtype(inst->type.dtype),
                         (int64_t)l->original->block_size[0] * inst->type.lanes);
    return k_offset(k_scale(thread, inst->type.lanes), *start - 1);
}

static const Array *pool(Looper *l, kf_dtype dtype) {
    if (!l->pools[dtype]) l->pools[dtype] = k_binding(l->result.kernel, dtype, true);
    return l->pools[dtype];
}

static void keep(Looper *l, Val inst, Val copy) {
    kf_dtype dtype = stored_dtype(inst->type.dtype);
    k_store(pool(l, dtype), element_of(l, inst, l->threads), k_convert(copy, dtype), NULL);
}

static Val recall(Looper *l, Val inst, Val thread) {
    const Array *array = pool(l, stored_dtype(inst->type.dtype));
    return k_convert(k_load(array, element_of(l, inst, thread), inst->type.lanes, NULL),
                     inst->type.dtype);
}

// ---- Loops over threads ----

static Val first_thread(const Looper *l) {
    return l->subgroups ? l->subgroups : k_int(l->result.kernel, 0);
}

static void open_threads(Looper *l) {
    int count = l->subgroups ? CPU_SUBGROUP : l->original->block_size[0];
    if (!l->threads) l->threads = k_loop(first_thread(l), k_offset(first_thread(l), count), 1);
}

static void close_loop(Val *loop) {
    if (*loop) k_end(*loop);
    *loop = NULL;
}

// Leaves the loops over anything smaller than `party`, and is then inside one over that.
static void gather(Looper *l, Party party) {
    Kernel *kernel = l->result.kernel;
    close_loop(&l->threads);
    if (party == BLOCK) close_loop(&l->subgroups);
    if (party == SUBGROUP && !l->subgroups)
        l->subgroups =
            k_loop(k_int(kernel, 0), k_int(kernel, l->original->block_size[0]), CPU_SUBGROUP);
}

// ---- Values ----

static Val copy_plain(Looper *l, Val inst);

static Val at_hand(const Looper *l, Val inst) {
    Val copy = l->copies[inst->id];
    return copy && copy->home->open ? copy : NULL;
}

static Val own_value(Looper *l, Val inst) {
    if (!inst) return NULL;
    if (inst->kind == I_RESULT) inst = inst->args[0];
    if (at_hand(l, inst)) return at_hand(l, inst);
    Facts *facts = &l->facts[inst->id];
    facts->kept |= facts->cost > CHEAP;
    return l->copies[inst->id] =
               facts->cost > CHEAP ? recall(l, inst, l->threads) : copy_plain(l, inst);
}

// Outside the loops over threads: what they all agree on.
static Val common_value(Looper *l, Val inst) {
    if (inst->kind == I_RESULT) inst = inst->args[0];
    if (at_hand(l, inst)) return at_hand(l, inst);
    l->facts[inst->id].kept = true;
    return recall(l, inst, first_thread(l));
}

static void define(Looper *l, Val inst, Val copy) {
    l->copies[inst->id] = copy;
    if (l->facts[inst->id].kept) keep(l, inst, copy);
}

// ---- Instructions that a thread runs alone ----

static void relocate(Looper *l, Inst *access) {
    const Array *array = access->array;
    bool is_scratch = array->space == SPACE_SHARED || array->space == SPACE_LOCAL;
    access->array = is_scratch ? pool(l, array->dtype) : l->arrays[array->id];
    if (!is_scratch) return;
    bool for_each = array->space == SPACE_LOCAL && l->together;
    int64_t *start = &l->array_starts[array->id];
    if (!*start)
        *start =
            reserve(l, array->dtype, array->length * (for_each ? l->original->block_size[0] : 1));
    if (for_each) access->args[0] = k_add(k_scale(l->threads, array->length), access->args[0]);
    access->args[0] = k_offset(access->args[0], *start - 1);
}

static Val copy_access(Looper *l, Inst access) {
    bool contended = access.array->space == SPACE_GLOBAL;
    relocate(l, &access);
    Val mask = access.args[1], branch = mask ? k_if(mask) : NULL, copy;
    access.args[1] = NULL;
    if (access.kind == I_ATOMIC && !contended) {
        copy = k_load(access.array, access.args[0], 1, NULL);
        k_store(access.array, access.args[0], k_op2(access.op, copy, access.args[2]), NULL);
    } else {
        copy = k_inst(l->result.kernel, access);
    }
    if (branch) k_end(branch);
    return branch && access.type.lanes ? k_merge(branch, copy, k_whole(copy, 0)) : copy;
}

static Val copy_plain(Looper *l, Val inst) {
    if (inst->kind == I_POSITION)
        return k_convert(inst->imm == POSITION_THREAD ? l->threads : l->block, inst->type.dtype);
    Val from = inst->args[0];
    if (inst->kind == I_OP && inst->op == OP_CAST && from->kind == I_POSITION &&
        inst->type.dtype == KF_I64)
        return from->imm == POSITION_THREAD ? l->threads : l->block;
    Inst copy = *inst;
    copy.live = false;
    for (int i = 0; i < INST_ARGS; i++) copy.args[i] = own_value(l, inst->args[i]);
    return inst->array ? copy_access(l, copy) : k_inst(l->result.kernel, copy);
}

static void copy_block(Looper *l, const Block *block);

// Operand `side` of each join. All are read before any is written, since one may be another's.
static Val *handed_out(Looper *l, Val control, int side) {
    Val *values = NEW_ARRAY(l->original->arena, Val, control->joins.count);
    for (int i = 0; i < control->joins.count; i++)
        values[i] = own_value(l, control->joins.items[i]->args[side]);
    return values;
}

static void copy_loop(Looper *l, Val loop) {
    Val *carries = handed_out(l, loop, 0), begin = own_value(l, loop->args[0]),
        end = own_value(l, loop->args[1]);
    Val copy = l->copies[loop->id] = k_loop_by(begin, end, own_value(l, loop->args[2]));
    for (int i = 0; i < loop->joins.count; i++)
        l->copies[loop->joins.items[i]->id] = carries[i] = k_carry(copy, carries[i]);
    if (loop->args[3]) copy->args[3] = l->copies[loop->args[3]->id];
    copy_block(l, loop->body);
    Val *nexts = handed_out(l, loop, 1);
    for (int i = 0; i < loop->joins.count; i++) k_yield(carries[i], nexts[i]);
    k_end(copy);
    for (int i = 0; i < loop->joins.count; i++)
        define(l, loop->joins.items[i], k_result(carries[i]));
}

static void copy_branch(Looper *l, Val branch) {
    Val copy = k_if(own_value(l, branch->args[0]));
    copy_block(l, branch->body);
    Val *if_true = handed_out(l, branch, 0);
    k_else(copy);
    copy_block(l, branch->orelse);
    Val *if_false = handed_out(l, branch, 1);
    k_end(copy);
    for (int i = 0; i < branch->joins.count; i++)
        define(l, branch->joins.items[i], k_merge(copy, if_true[i], if_false[i]));
}

// ---- Instructions that threads run together ----

static void keep_joins(Looper *l, Val control, int side) {
    if (!control->joins.count) return;
    open_threads(l);
    Val *values = handed_out(l, control, side);
    for (int i = 0; i < control->joins.count; i++) keep(l, control->joins.items[i], values[i]);
}

static void copy_common_block(Looper *l, Val control, const Block *block, int side) {
    copy_block(l, block);
    keep_joins(l, control, side);
    gather(l, l->facts[control->id].party);
}

static void copy_common_control(Looper *l, Val inst) {
    if (inst->kind == I_LOOP) keep_joins(l, inst, 0);
    gather(l, l->facts[inst->id].party);
    Val first = common_value(l, inst->args[0]), copy;
    if (inst->kind == I_LOOP) {
        Val end = common_value(l, inst->args[1]);
        copy = l->copies[inst->id] = k_loop_by(first, end, common_value(l, inst->args[2]));
        copy_common_block(l, inst, inst->body, 1);
        if (inst->args[3]) k_proceed(copy, common_value(l, inst->args[3]));
    } else {
        copy = k_if(first);
        copy_common_block(l, inst, inst->body, 0);
        k_else(copy);
        copy_common_block(l, inst, inst->orelse, 1);
    }
    k_end(copy);
}

// The exchange's array holds what is offered, so what it gives is kept under another's name.
static void copy_exchange(Looper *l, Val inst) {
    Inst offered = *inst;
    offered.id += l->original->value_count;
    open_threads(l);
    keep(l, &offered, own_value(l, inst->args[0]));
    gather(l, SUBGROUP);
    open_threads(l);
    Val lane = k_convert(own_value(l, inst->args[1]), KF_I64);
    lane = k_and(lane, k_whole(lane, CPU_SUBGROUP - 1));
    Val from = inst->imm == EXCHANGE_XOR ? k_xor(l->threads, lane) : k_add(l->subgroups, lane);
    define(l, inst, recall(l, &offered, from));
}

static void copy_block(Looper *l, const Block *block) {
    EACH (next, block->insts) {
        Val inst = *next;
        if (inst->kind == I_BARRIER) {
            gather(l, BLOCK);
        } else if (inst->kind == I_EXCHANGE) {
            copy_exchange(l, inst);
        } else if (l->facts[inst->id].party != ALONE) {
            copy_common_control(l, inst);
        } else {
            open_threads(l);
            if (inst->body)
                (inst->kind == I_LOOP ? copy_loop : copy_branch)(l, inst);
            else
                define(l, inst, copy_plain(l, inst));
        }
    }
}

// `known` has the scratch that an earlier try needed, or none.
static void try_copy(Looper *l, const Target *cpu, ThreadLoops known) {
    const Kernel *original = l->original;
    Arena *arena = original->arena;
    Kernel *kernel = kernel_new(arena, cpu);
    *l = (Looper){original, l->facts, l->together, {kernel}};
    l->arrays = NEW_ARRAY(arena, const Array *, original->arrays.count);
    l->array_starts = NEW_ARRAY(arena, int64_t, original->arrays.count);
    l->value_starts = NEW_ARRAY(arena, int64_t, 2 * original->value_count);
    l->copies = NEW_ARRAY(arena, Val, original->value_count);
    EACH (param, original->params) {
        const Array *array = param->array;
        if (array)
            l->arrays[array->id] =
                k_named_array(k_binding(kernel, array->dtype, array->writable), array->name);
        else
            l->copies[param->scalar->id] =
                k_named(k_param(kernel, param->scalar->type.dtype), param->scalar->name);
    }
    EACH (array, original->arrays)
        if ((*array)->values)
            l->arrays[(*array)->id] = k_array(kernel, SPACE_CONSTANT, (*array)->dtype,
                                              (*array)->length, (*array)->values);
    Val begin = k_param(kernel, KF_I64), end = k_param(kernel, KF_I64);
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (known.scratch[dtype]) pool(l, (kf_dtype)dtype);
    l->block = k_loop(begin, end, 1);
    copy_block(l, original->root);
    gather(l, BLOCK);
    k_end(l->block);
}

ThreadLoops kernel_loop_threads(const Kernel *kernel, const Target *cpu) {
    Looper l = {kernel, NEW_ARRAY(kernel->arena, Facts, kernel->value_count)};
    l.together = find_parties(&l, kernel->root) != ALONE;
    kernel_walk(kernel->root, find_cost, &l);
    // A value is seen to need keeping only after it was made, so the first try just finds those.
    for (int try = 0; try < 2; try++) try_copy(&l, cpu, l.result);
    kernel_drop_dead(l.result.kernel);
    kernel_verify(l.result.kernel);
    return l.result;
}
