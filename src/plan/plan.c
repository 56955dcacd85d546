#include "plan/plan.h"

#include "fuse/nests.h"

// Schedules and reports multiply counts by sizes and costs, which must not overflow.
static void check_counts(const Graph *graph, const int64_t *sizes) {
    EACH (node, graph->nodes) {
        Dims shape = (*node)->shape;
        if ((*node)->kind == NODE_CONTRACT) // Its terms are counted.
            shape.at[shape.rank - 1] = (*node)->args[0]->shape.at[shape.rank - 1];
        double count = 1;
        int64_t room = 1LL << 56;
        for (int d = 0; d < shape.rank; d++) {
            int64_t size = expr_evaluate(shape.at[d], sizes);
            count *= (double)MAX(size, 1);
            room /= MAX(size, 1);
        }
        if (!room)
            fail(KF_UNSUPPORTED,
                 "a tensor may have at most 2^56 elements, and a product as many terms, not %.3g",
                 count);
    }
}

Plan *plan_build(Arena *arena, const Graph *graph, const kf_tensor *args, const int64_t *sizes,
                 Target target, int threads) {
    check_counts(graph, sizes);
    Plan *plan = NEW(arena, Plan);
    *plan = (Plan){graph, expr_pool(arena, &graph->pool), target};
    plan->layouts = classify_layouts(graph, args, &plan->pool, &sizes);
    plan->assumptions = (Assumptions){&plan->pool, sizes, .any_size = target.any_size};
    plan->fusion = fuse(graph, plan->layouts.strides, &plan->assumptions,
                        (Abilities){target.widest_attention, .chains = !target.subgroup,
                                    .siblings = !target.subgroup, .layouts = !target.subgroup,
                                    .nests = target.runs_nests});
    if (target.runs_nests)
        form_nests(&plan->fusion, graph, &plan->assumptions,
                   (Caches){target.own_cache * threads, target.shared_cache});
    for (int a = 0; a < graph->args.count; a++) {
        plan->fusion.buffers.items[a].name = graph->args.items[a].name;
        plan->fusion.buffers.items[a].misaligned = is_misaligned(plan, a, &args[a]);
    }
    const Buffer *buffers = plan->fusion.buffers.items;
    EACH (region, plan->fusion.regions) {
        Stage stage = {*region, .dials = find_dials(target.tuning, *region, buffers,
                                                    &plan->assumptions, target.isa, threads)};
        ScheduleContext context = {&plan->target, threads, buffers, &plan->assumptions,
                                   &stage.dials};
        stage.launch = ((*region)->call   ? schedule_call
                        : target.subgroup ? schedule_for_gpu
                                          : schedule_for_cpu)(*region, &context);
        EACH (slot, stage.launch.slots)
            if (slot->kind == SLOT_BUFFER) slot->advance = advance_of(*region, slot->source);
        PUSH(arena, plan->stages, stage);
    }
    plan_workspace(plan);
    return plan;
}

static void print_launch(Text *text, const Launch *launch) {
    static const char *const kinds[] = {
        "b",     "symbol ", "b", "scratch in lot ", "shared in lot ", "begin",   "end",
        "phase", "fault",   "",  "multiplier for ", "shift for ",     "formula", "tensor map"};
    text_printf(text, "launch %s (%s): %s tasks, %d phases\n  slots:", launch->pattern,
                launch->description, expr_string(text->arena, launch->tasks), launch->phases);
    EACH (slot, launch->slots) {
        text_printf(text, "%s%s", slot == launch->slots.items ? " " : ", ", kinds[slot->kind]);
        if (slot->size) text_printf(text, "%s", expr_string(text->arena, slot->size));
        if (slot->kind < SLOT_BEGIN) text_printf(text, "%d", slot->source);
    }
    text_printf(text, "\n");
    kernel_print(text, launch->kernel);
}

void plan_print(Text *text, const Plan *plan) {
    Arena *arena = text->arena;
    graph_print(text, plan->graph);
    text_printf(text, "\nplan for %s\n", plan->target.isa);
    for (int a = 0; a < plan->graph->args.count; a++)
        text_printf(text, "  b%d: %s, strides %s\n", a, plan->graph->args.items[a].name,
                    dims_string(arena, &plan->layouts.strides[a]));
    EACH (guard, plan->assumptions.guards)
        text_printf(text, "  guard %s >= 0\n", expr_string(arena, *guard));
    EACH (lot, plan->lots) {
        text_printf(text, "  lot %d: %s", (int)(lot - plan->lots.items),
                    expr_string(arena, lot->bytes));
        EACH (tenant, lot->tenants) text_printf(text, " or %s", expr_string(arena, *tenant));
        text_printf(text, " bytes%s\n", lot->per_thread ? " for each thread" : "");
    }
    EACH (stage, plan->stages) {
        const Nest *nest = stage->region->nest;
        text_printf(text, "\nregion\n");
        for (int i = 0; nest && i < nest->depth; i++)
            text_printf(text, "  in slices of %lld of %s\n", (long long)nest->levels[i].slice,
                        expr_string(arena, nest->levels[i].units));
        region_print(text, stage->region);
        print_launch(text, &stage->launch);
    }
}
