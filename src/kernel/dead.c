// Dead-code removal, and the walk that passes and printers share.
#include "kernel/kernel.h"

void kernel_walk(const Block *block, void (*visit)(Val inst, void *context), void *context) {
    EACH (next, block->insts) {
        Val inst = *next;
        visit(inst, context);
        EACH (join, inst->joins) visit(*join, context);
        if (inst->body) kernel_walk(inst->body, visit, context);
        if (inst->orelse) kernel_walk(inst->orelse, visit, context);
    }
}

typedef VEC(Val) Worklist;

static void mark(Worklist *work, Val inst) {
    if (!inst || inst->live) return;
    inst->live = true;
    PUSH(inst->kernel->arena, *work, inst);
}

// A loop or branch lives if anything in it, or anything that it hands out, does.
static bool mark_roots(Worklist *work, const Block *block) {
    bool any = false;
    EACH (next, block->insts) {
        Val inst = *next;
        bool needed = inst_info[inst->kind].flags & INST_EFFECT;
        EACH (join, inst->joins) needed |= (*join)->live;
        if (inst->body) needed |= mark_roots(work, inst->body);
        if (inst->orelse) needed |= mark_roots(work, inst->orelse);
        if (needed) mark(work, inst);
        any |= inst->live;
    }
    return any;
}

static int keep_live(Val *insts, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (insts[i]->live) insts[kept++] = insts[i];
    return kept;
}

// The walk reads an instruction's lists after visiting it, so they can be cut here.
static void sweep(Val inst, void *context) {
    inst->id = ((Kernel *)context)->value_count++;
    inst->joins.count = keep_live(inst->joins.items, inst->joins.count);
    Block *blocks[] = {inst->body, inst->orelse};
    for (int i = 0; i < 2 && blocks[i]; i++)
        blocks[i]->insts.count = keep_live(blocks[i]->insts.items, blocks[i]->insts.count);
}

void kernel_drop_dead(Kernel *kernel) {
    ENSURE(kernel->current == kernel->root);
    Worklist work = {0};
    for (mark_roots(&work, kernel->root); work.count; mark_roots(&work, kernel->root)) {
        while (work.count) {
            Val inst = work.items[--work.count];
            for (int i = 0; i < INST_ARGS; i++) mark(&work, inst->args[i]);
        }
    }
    kernel->value_count = 0;
    EACH (param, kernel->params)
        if (param->scalar) param->scalar->id = kernel->value_count++;
    kernel->root->insts.count = keep_live(kernel->root->insts.items, kernel->root->insts.count);
    kernel_walk(kernel->root, sweep, kernel);
}
