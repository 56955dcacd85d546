// Gives each intermediate a lot of the workspace, for the kernels from its first to its last.
#include "plan/plan.h"

enum { LOT_ALIGNMENT = 128 };

typedef struct {
    Plan *plan;
    VEC(int) busy_until; // by lot: the last stage that uses it
} Planner;

// Of the free lots, the smallest that is large enough, or else the largest.
static int best_lot(const Planner *p, int64_t wanted, bool per_thread, int stage) {
    int best = -1;
    int64_t best_size = 0;
    for (int i = 0; i < p->plan->lots.count; i++) {
        const Lot *lot = &p->plan->lots.items[i];
        if (p->busy_until.items[i] >= stage || lot->per_thread != per_thread) continue;
        int64_t size = size_hint(&p->plan->assumptions, lot->bytes);
        if (best >= 0 &&
            (best_size >= wanted ? size < wanted || size >= best_size : size <= best_size))
            continue;
        best = i;
        best_size = size;
    }
    return best;
}

static int rent(Planner *p, const Expr *bytes, bool per_thread, int first, int last) {
    Plan *plan = p->plan;
    Arena *arena = plan->pool.arena;
    int64_t wanted = size_hint(&plan->assumptions, bytes);
    int index = best_lot(p, wanted, per_thread, first);
    if (index < 0) {
        PUSH(arena, plan->lots, (Lot){bytes, .per_thread = per_thread});
        PUSH(arena, p->busy_until, last);
        return plan->lots.count - 1;
    }
    p->busy_until.items[index] = last;
    Lot *lot = &plan->lots.items[index];
    const Expr *other = bytes;
    if (wanted > size_hint(&plan->assumptions, lot->bytes)) {
        other = lot->bytes;
        lot->bytes = bytes;
    }
    bool covered = expr_sub(&plan->pool, lot->bytes, other)->lo >= 0;
    EACH (tenant, lot->tenants) covered |= *tenant == other;
    if (!covered) PUSH(arena, lot->tenants, other);
    return index;
}

void plan_workspace(Plan *plan) {
    Arena *arena = plan->pool.arena;
    int buffers = plan->fusion.buffers.count, args = plan->graph->args.count;
    int *last_use = NEW_ARRAY(arena, int, buffers),
        *lot_of = NEW_ARRAY(arena, int, buffers); // plus one
    for (int i = 0; i < plan->stages.count; i++)
        EACH (slot, plan->stages.items[i].launch.slots)
            if (slot->kind == SLOT_BUFFER) last_use[slot->source] = i;
    Planner planner = {plan};
    for (int i = 0; i < plan->stages.count; i++) {
        EACH (slot, plan->stages.items[i].launch.slots) {
            if (slot->bytes)
                slot->source = rent(&planner, slot->bytes, slot->kind == SLOT_SCRATCH, i, i);
            if (slot->kind != SLOT_BUFFER || slot->source < args) continue;
            const Buffer *buffer = &plan->fusion.buffers.items[slot->source];
            const Expr *bytes = expr_scale(&plan->pool, buffer->count, dtype_size(buffer->dtype));
            int *lot = &lot_of[slot->source];
            if (!*lot) *lot = 1 + rent(&planner, bytes, false, i, last_use[slot->source]);
            *slot = (Slot){SLOT_SHARED, *lot - 1, bytes};
        }
    }
}

int64_t lot_bytes(const Lot *lot, const int64_t *sizes) {
    int64_t bytes = expr_evaluate(lot->bytes, sizes);
    EACH (tenant, lot->tenants) bytes = MAX(bytes, expr_evaluate(*tenant, sizes));
    return bytes;
}

int64_t plan_place_lots(const Plan *plan, const int64_t *sizes, int threads, int64_t *offsets) {
    offsets[0] = 0;
    for (int i = 0; i < plan->lots.count; i++) {
        const Lot *lot = &plan->lots.items[i];
        int64_t bytes = lot_bytes(lot, sizes);
        int64_t copies = lot->per_thread ? threads : 1;
        if (__builtin_mul_overflow(bytes / LOT_ALIGNMENT + 1, LOT_ALIGNMENT * copies, &bytes) ||
            __builtin_add_overflow(offsets[i], bytes, &offsets[i + 1]))
            fail(KF_NO_RESOURCES, "out of memory: the workspace would pass 2^63 bytes");
    }
    return offsets[plan->lots.count];
}
