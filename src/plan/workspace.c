// Gives each intermediate a lot of the workspace, for the kernels from its first to its last.
#include "plan/plan.h"

#include "fuse/nests.h"

enum { LOT_ALIGNMENT = 128, WORTH_LODGING = 1 << 16, MOST_VACANCIES = 8 };

static int64_t bytes_hint(const Plan *plan, int buffer) {
    const Buffer *facts = &plan->fusion.buffers.items[buffer];
    return size_hint(&plan->assumptions, facts->count) * dtype_size(facts->dtype);
}

// A small tenant that stays until a large output is written should not keep a lot out of it.
static bool would_evict(const Plan *plan, const Lot *lot, int64_t wanted, int last) {
    enum { MUCH_LARGER = 8 };
    if (plan->target.subgroup || lot->per_thread) return false;
    EACH (vacancy, plan->vacancies)
        if (lot->last < vacancy->first && last >= vacancy->first &&
            bytes_hint(plan, vacancy->arg) / MUCH_LARGER >= wanted)
            return true;
    return false;
}

// Of the free lots, the smallest that is large enough, or else the largest.
static int best_lot(const Plan *plan, int64_t wanted, bool per_thread, int first, int last) {
    int best = -1;
    int64_t best_size = 0;
    for (int i = 0; i < plan->lots.count; i++) {
        const Lot *lot = &plan->lots.items[i];
        if (lot->last >= first || lot->per_thread != per_thread ||
            would_evict(plan, lot, wanted, last))
            continue;
        int64_t size = size_hint(&plan->assumptions, lot->bytes);
        if (best >= 0 &&
            (best_size >= wanted ? size < wanted || size >= best_size : size <= best_size))
            continue;
        best = i;
        best_size = size;
    }
    return best;
}

static int rent(Plan *plan, const Expr *bytes, bool per_thread, int first, int last) {
    Arena *arena = plan->pool.arena;
    int64_t wanted = size_hint(&plan->assumptions, bytes);
    int index = best_lot(plan, wanted, per_thread, first, last);
    if (index < 0) {
        PUSH(arena, plan->lots, (Lot){bytes, .per_thread = per_thread, .last = last});
        return plan->lots.count - 1;
    }
    Lot *lot = &plan->lots.items[index];
    lot->last = last;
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

// What one stage of a nest uses is in use from the nest's first stage to its last.
static int earliest(const Plan *plan, int stage) {
    const Nest *nest = plan->stages.items[stage].region->nest;
    return nest ? nest->first : stage;
}

static int latest(const Plan *plan, int stage) {
    const Nest *nest = plan->stages.items[stage].region->nest;
    return nest ? nest->end - 1 : stage;
}

static void find_vacancies(Plan *plan) {
    const Graph *graph = plan->graph;
    bool *seen = NEW_ARRAY(plan->pool.arena, bool, graph->args.count);
    for (int i = 0; i < plan->stages.count; i++) {
        EACH (slot, plan->stages.items[i].launch.slots) {
            int arg = slot->source;
            if (slot->kind != SLOT_BUFFER || arg < graph->param_count || arg >= graph->args.count)
                continue;
            bool wanted = !seen[arg] && i && bytes_hint(plan, arg) >= WORTH_LODGING;
            seen[arg] = true;
            if (!wanted) continue;
            if (plan->vacancies.count < MOST_VACANCIES) {
                PUSH(plan->pool.arena, plan->vacancies, (Vacancy){arg, earliest(plan, i)});
                continue;
            }
            Vacancy *least = plan->vacancies.items;
            EACH (other, plan->vacancies)
                if (bytes_hint(plan, other->arg) < bytes_hint(plan, least->arg)) least = other;
            if (bytes_hint(plan, arg) >= bytes_hint(plan, least->arg))
                *least = (Vacancy){arg, earliest(plan, i)};
        }
    }
}

void plan_workspace(Plan *plan) {
    Arena *arena = plan->pool.arena;
    int buffers = plan->fusion.buffers.count, args = plan->graph->args.count;
    int *last_use = NEW_ARRAY(arena, int, buffers),
        *lot_of = NEW_ARRAY(arena, int, buffers); // plus one
    for (int i = 0; i < plan->stages.count; i++)
        EACH (slot, plan->stages.items[i].launch.slots)
            if (slot->kind == SLOT_BUFFER) last_use[slot->source] = latest(plan, i);
    find_vacancies(plan);
    for (int i = 0; i < plan->stages.count; i++) {
        EACH (slot, plan->stages.items[i].launch.slots) {
            if (slot->bytes)
                slot->source = rent(plan, slot->bytes, slot->kind == SLOT_SCRATCH, i, i);
            if (slot->kind != SLOT_BUFFER || slot->source < args) continue;
            const Buffer *buffer = &plan->fusion.buffers.items[slot->source];
            const Expr *bytes = expr_scale(&plan->pool, buffer->held ? buffer->held : buffer->count,
                                           dtype_size(buffer->dtype));
            int *lot = &lot_of[slot->source];
            if (!*lot)
                *lot = 1 + rent(plan, bytes, false, earliest(plan, i), last_use[slot->source]);
            *slot = (Slot){SLOT_SHARED, *lot - 1, bytes, .advance = slot->advance};
        }
    }
}

int64_t lot_bytes(const Lot *lot, const int64_t *sizes) {
    int64_t bytes = expr_evaluate(lot->bytes, sizes);
    EACH (tenant, lot->tenants) bytes = MAX(bytes, expr_evaluate(*tenant, sizes));
    return bytes;
}

static int64_t place_lots(const Plan *plan, const int64_t *sizes, int threads, int64_t *offsets,
                          char *const *lodged) {
    offsets[0] = 0;
    for (int i = 0; i < plan->lots.count; i++) {
        const Lot *lot = &plan->lots.items[i];
        int64_t bytes = lot_bytes(lot, sizes);
        int64_t copies = lodged && lodged[i] ? 0 : lot->per_thread ? threads : 1;
        if (__builtin_mul_overflow(bytes / LOT_ALIGNMENT + 1, LOT_ALIGNMENT * copies, &bytes) ||
            __builtin_add_overflow(offsets[i], bytes, &offsets[i + 1]))
            fail(KF_NO_RESOURCES, "out of memory: the workspace would pass 2^63 bytes");
    }
    return offsets[plan->lots.count];
}

int64_t plan_place_lots(const Plan *plan, const int64_t *sizes, int threads, int64_t *offsets) {
    return place_lots(plan, sizes, threads, offsets, NULL);
}

// 0 unless its elements fill all the memory from its first on. They do not overlap each other.
static int64_t dense_bytes(const kf_tensor *tensor) {
    int64_t strides[KF_MAX_RANK], count = 1, reach = 1;
    tensor_strides(tensor, strides);
    for (int d = 0; d < tensor->rank; d++) {
        count *= tensor->shape[d];
        if (strides[d] < 0) return 0;
        reach += (tensor->shape[d] - 1) * strides[d];
    }
    return count == reach ? count * dtype_size(tensor->dtype) : 0;
}

int64_t plan_lodge_lots(const Plan *plan, const kf_tensor *args, const int64_t *sizes, int threads,
                        int64_t *offsets, char **lodged) {
    for (int i = 0; i < plan->lots.count; i++) lodged[i] = NULL;
    EACH (vacancy, plan->vacancies) {
        const kf_tensor *output = &args[vacancy->arg];
        int64_t room = dense_bytes(output);
        int64_t used = LOT_ALIGNMENT - (int64_t)((uintptr_t)output->data % LOT_ALIGNMENT);
        for (int i = 0; i < plan->lots.count; i++) {
            const Lot *lot = &plan->lots.items[i];
            if (lodged[i] || lot->per_thread || lot->last >= vacancy->first) continue;
            int64_t blocks = lot_bytes(lot, sizes) / LOT_ALIGNMENT + 1;
            if (blocks > (room - used) / LOT_ALIGNMENT) continue;
            // NOLINTNEXTLINE(performance-no-int-to-ptr): an example has no data to point into
            lodged[i] = (char *)((uintptr_t)output->data + (uintptr_t)used);
            used += blocks * LOT_ALIGNMENT;
        }
    }
    return place_lots(plan, sizes, threads, offsets, lodged);
}
