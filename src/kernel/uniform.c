// Works out which values may differ between threads, to find barriers that not all of them reach.
#include "kernel/grid.h"

typedef enum { PER_BLOCK, PER_SUBGROUP, PER_THREAD } Spread;

typedef struct {
    const Table *agreed;
    int lanes;
    Spread *spreads; // by id
    bool changed;
    Val divergent;
} Analysis;

static Spread spread_of(const Analysis *a, Val value) {
    if (value && value->kind == I_RESULT) value = value->args[0];
    return value ? a->spreads[value->id] : PER_BLOCK;
}

static Spread of_operands(const Analysis *a, Val inst) {
    Spread spread = PER_BLOCK;
    for (int i = 0; i < INST_ARGS; i++) spread = MAX(spread, spread_of(a, inst->args[i]));
    return spread;
}

static bool is_thread(Val value) {
    if (value->kind == I_OP && value->op == OP_CAST && value->type.dtype == KF_I64)
        value = value->args[0];
    return value->kind == I_POSITION && value->imm == POSITION_THREAD;
}

// thread >> 5, thread < 64 and their kin.
static bool splits_between_subgroups(const Analysis *a, Val inst) {
    if (inst->kind != I_OP || !inst->args[1]) return false;
    Val left = inst->args[0], right = inst->args[1];
    bool swapped = left->kind == I_CONST;
    Val number = swapped ? left : right;
    if (number->kind != I_CONST || !is_thread(swapped ? right : left)) return false;
    Bits edge = number->imm + (inst->op == (swapped ? OP_LT : OP_LE));
    if (inst->op == OP_LT || inst->op == OP_LE) return edge % (Bits)a->lanes == 0;
    return inst->op == OP_SHR && !swapped && number->imm >= (Bits)__builtin_ctz((unsigned)a->lanes);
}

// Threads that read one address read one value, or else the kernel has a race.
static Spread own_spread(const Analysis *a, Val inst) {
    Spread operands = of_operands(a, inst);
    if (splits_between_subgroups(a, inst) || table_find(a->agreed, &inst, sizeof(Val)))
        return MIN(operands, PER_SUBGROUP);
    switch (inst->kind) {
    case I_POSITION: return inst->imm == POSITION_THREAD ? PER_THREAD : PER_BLOCK;
    case I_ATOMIC: return PER_THREAD;
    case I_LOAD: return inst->array->space == SPACE_LOCAL ? PER_THREAD : operands;
    case I_EXCHANGE:
        return inst->imm == EXCHANGE_FROM && spread_of(a, inst->args[1]) != PER_THREAD
                   ? MIN(operands, PER_SUBGROUP)
                   : operands;
    default: return operands;
    }
}

static void raise_to(Analysis *a, Val value, Spread spread) {
    if (spread <= a->spreads[value->id]) return;
    a->spreads[value->id] = spread;
    a->changed = true;
}

// `control` says which threads agree on whether the block runs.
static void visit(Analysis *a, const Block *block, Spread control) {
    EACH (next, block->insts) {
        Val inst = *next;
        Spread own = own_spread(a, inst);
        raise_to(a, inst, own);
        if (!a->divergent && ((inst->kind == I_BARRIER && control > PER_BLOCK) ||
                              (inst->kind == I_EXCHANGE && control > PER_SUBGROUP)))
            a->divergent = inst;
        if (inst->body) visit(a, inst->body, MAX(control, own));
        if (inst->orelse) visit(a, inst->orelse, MAX(control, own));
        EACH (join, inst->joins) raise_to(a, *join, MAX(own, of_operands(a, *join)));
    }
}

Val kernel_find_divergence(const Kernel *kernel, const Table *agreed) {
    Analysis a = {agreed, kernel->target->subgroup,
                  NEW_ARRAY(kernel->arena, Spread, kernel->value_count), true};
    while (a.changed && !a.divergent) {
        a.changed = false;
        visit(&a, kernel->root, PER_BLOCK);
    }
    return a.divergent;
}
