// An opaque call as a launch. Its kernel is the callee's, so there is nothing to choose.
#include "schedule/schedule.h"

#include "kernel/grid.h"

// A loop whose length is not known counts as this many rounds.
enum { TYPICAL_ROUNDS = 64, MOST_WORK = 1 << 20 };

static int64_t block_work(const Block *block) {
    int64_t work = 0;
    EACH (next, block->insts) {
        Val inst = *next;
        work += 1 + (inst->body ? block_work(inst->body) : 0) *
                        (inst->kind == I_LOOP ? TYPICAL_ROUNDS : 1);
    }
    return MIN(work, MOST_WORK);
}

// `done` goes by node id.
static RValue *formula_of(Region *formulas, Tensor node, RValue **done) {
    RValue value = {R_OP,      node->op,           node->dtype,
                    node->arg, .bits = node->bits, .index = node->index};
    if (done[node->id]) return done[node->id];
    if (node->kind == NODE_CHECK)
        fail(KF_UNSUPPORTED,
             "a kernel's scalar cannot come from an integer division on this target");
    for (int i = 0; i < 3 && node->args[i]; i++)
        value.args[i] = formula_of(formulas, node->args[i], done);
    if (node->kind != NODE_OP)
        value.kind = node->kind == NODE_CONST ? R_CONST : node->index ? R_INDEX : R_SCALAR;
    return done[node->id] = region_value(formulas, value);
}

static Slot slot_for(const Region *region, Feed feed) {
    switch (feed.kind) {
    case FEED_NUMBER: {
        RValue **done = NEW_ARRAY(region->pool->arena, RValue *, feed.number->id + 1);
        return (Slot){SLOT_FORMULA,
                      .formula = formula_of(&(Region){region->pool}, feed.number, done)};
    }
    case FEED_PORT: return (Slot){SLOT_BUFFER, region->locations[feed.source].buffer};
    case FEED_SCALAR: return (Slot){SLOT_SCALAR, feed.source};
    case FEED_SIZE: return (Slot){SLOT_SIZE, .size = feed.size};
    default: return (Slot){SLOT_FAULT};
    }
}

static void move_to_cpu(Launch *launch, ExprPool *pool, const Target *cpu) {
    ThreadLoops loops = kernel_loop_threads(launch->kernel, cpu);
    launch->kernel = loops.kernel;
    PUSH(pool->arena, launch->slots, (Slot){SLOT_BEGIN});
    PUSH(pool->arena, launch->slots, (Slot){SLOT_END});
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (loops.scratch[dtype])
            PUSH(pool->arena, launch->slots,
                 (Slot){SLOT_SCRATCH, 0,
                        expr_const(pool, loops.scratch[dtype] * dtype_size((kf_dtype)dtype))});
}

Launch schedule_call(Region *region, const ScheduleContext *context) {
    ExprPool *pool = region->pool;
    const Opaque *call = region->call;
    Target *target = arena_copy(pool->arena, context->target, sizeof(Target));
    if (!target->subgroup) *target = grid_target(target);
    for (int i = 0; i < call->ports.count; i++)
        region->locations[i].misaligned = context->buffers[region->locations[i].buffer].misaligned;
    const Grid *grid = call->build(call, pool->arena, target, region->locations);
    if (assume_at_least(context->assumptions, grid->blocks, target->max_blocks + 1))
        check_block_count(call->name, size_hint(context->assumptions, grid->blocks), target);
    const Kernel *kernel = grid->kernel;
    Launch launch = {kernel,
                     .tasks = grid->blocks,
                     .phases = 1,
                     .pattern = "hand-written",
                     .description = grid->description,
                     .shared_bytes = kernel_shared_offset(kernel, NULL)};
    launch.work = expr_scale(pool, grid->blocks, block_work(kernel->root) * kernel->block_size[0]);
    EACH (feed, grid->feeds) PUSH(pool->arena, launch.slots, slot_for(region, *feed));
    if (!context->target->subgroup) move_to_cpu(&launch, pool, context->target);
    return launch;
}
