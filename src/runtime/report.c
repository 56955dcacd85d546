// What a program became: as JSON, and as source.
#include "runtime/variant.h"

#include "data/json.h"
#include "fuse/nests.h"
#include "runtime/source.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const Program *program;
    const Variant *variant;
    const char *target;
    Arena arena;
    json_t *json;
    char *text;
    int *writers; // by buffer: the number of the last kernel so far, from 1
} Report;

// By buffer: the bytes read, then the bytes written.
typedef int64_t Moved[2];

// Sums of counts stop at 2^62.
static int64_t capped(double amount) { return (int64_t)MIN(amount, 0x1p62); }

static int64_t count_of(const Plan *plan, const Region *region, AxisSet axes) {
    int64_t count = 1;
    for (int a = 0; a < region->axis_count; a++)
        if (axes >> a & 1) count *= size_hint(&plan->assumptions, region->axes[a].atom->a);
    return count;
}

static double repeats(const Plan *plan, const Region *region) {
    return region->nest ? (double)size_hint(&plan->assumptions, region->nest->rounds) : 1;
}

// Each element counts once, however many passes read it from cache.
static void add_access(const Plan *plan, const Region *region, int buffer, AxisSet axes,
                       int64_t *bytes) {
    const Buffer *facts = &plan->fusion.buffers.items[buffer];
    int64_t size = dtype_size(facts->dtype);
    *bytes = MIN(capped((double)*bytes +
                        (double)(count_of(plan, region, axes) * size) * repeats(plan, region)),
                 size_hint(&plan->assumptions, facts->count) * size);
}

static double count_flops(const Plan *plan, const Region *region) {
    double flops = 0;
    EACH (next, region->values) {
        const RValue *value = *next;
        bool moves = value->op == OP_CAST || value->op == OP_BITCAST || value->op == OP_SELECT;
        if ((value->kind != R_OP && value->kind != R_REDUCE) || moves ||
            !is_float(value->args[0]->dtype))
            continue;
        AxisSet terms = region->attends ? value->args[0]->axes : ~(AxisSet)0;
        flops += (double)count_of(plan, region, value->kind == R_REDUCE ? terms : value->axes) *
                 (value->op == OP_FMA ? 2 : 1);
    }
    return flops * repeats(plan, region);
}

// The arguments that it reads and writes, and the kernels that made what it reads.
static void add_traffic(const Report *report, json_t *kernel, int index, Moved *moved) {
    const Fusion *fusion = &report->variant->plan->fusion;
    json_merge(kernel, json_pack("{s[] s[] s[]}", "reads", "writes", "after"));
    json_t *named[] = {json_object_get(kernel, "reads"), json_object_get(kernel, "writes")};
    json_t *after = json_object_get(kernel, "after");
    for (int b = 0; b < fusion->buffers.count; b++) {
        for (int way = 0; way < 2 && fusion->buffers.items[b].name; way++)
            if (moved[b][way]) json_append(named[way], text_json(fusion->buffers.items[b].name));
        if (moved[b][0] && report->writers[b])
            json_append(after, json_integer(report->writers[b] - 1));
        if (moved[b][1]) report->writers[b] = index + 1;
    }
}

static void explain_stage(Report *report, int index, Moved *least, int64_t *total) {
    const Plan *plan = report->variant->plan;
    const Stage *stage = &plan->stages.items[index];
    const Region *region = stage->region;
    Moved *moved = NEW_ARRAY(&report->arena, Moved, plan->fusion.buffers.count);
    EACH (value, region->values)
        if ((*value)->kind == R_LOAD)
            add_access(plan, region, (*value)->source, (*value)->axes, &moved[(*value)->source][0]);
    EACH (store, region->stores)
        add_access(plan, region, store->buffer, store->axes, &moved[store->buffer][1]);
    // A hand-written kernel is taken to touch each element once.
    for (int i = 0; region->call && i < region->call->ports.count; i++) {
        const Port *port = &region->call->ports.items[i];
        int64_t size = dtype_size(port->dtype), *own = moved[region->locations[i].buffer];
        for (int d = 0; d < port->shape.rank; d++)
            size *= size_hint(&plan->assumptions, port->shape.at[d]);
        own[0] += port->value ? size : 0;
        own[1] += port->written ? size : 0;
    }
    int64_t bytes = 0;
    for (int b = 0; b < plan->fusion.buffers.count; b++) {
        for (int way = 0; way < 2; way++) {
            bytes = capped((double)bytes + (double)moved[b][way]);
            least[b][way] = MAX(least[b][way], moved[b][way]);
        }
    }
    *total = capped((double)*total + (double)bytes);
    const char *name = formatted(&report->arena, "%s_%d", plan->graph->name, index);
    json_int_t flops = capped(count_flops(plan, region));
    const char *schedule = stage->launch.description;
    if (region->nest)
        schedule = formatted(&report->arena, "%s, in %.0f slices", schedule, repeats(plan, region));
    const Loaded *loaded = &report->variant->kernels[index];
    json_t *kernel = json_append(
        json_object_get(report->json, "kernels"),
        json_pack("{so ss s[] so si sI sI sb sf so sI}", "name", text_json(name), "pattern",
                  stage->launch.pattern, "ops", "schedule", text_json(schedule), "phases",
                  stage->launch.phases, "bytes", (json_int_t)bytes, "flops", flops, "cached",
                  loaded->cached, "compile_ms", loaded->compile_ms, "reason",
                  text_json(region->reason), "shared_bytes",
                  (json_int_t)MAX(stage->launch.shared_bytes,
                                  kernel_shared_offset(stage->launch.kernel, NULL))));
    EACH (label, region->labels) json_append(json_object_get(kernel, "ops"), text_json(*label));
    add_traffic(report, kernel, index, moved);
}

static void explain(void *context) {
    Report *report = context;
    const Plan *plan = report->variant->plan;
    int variants = 0;
    for (const Variant *older = report->variant; older; older = older->older) variants++;
    json_t *json = report->json =
        json_pack("{so ss ss ss si s[] sf}", "name", text_json(plan->graph->name), "device",
                  report->program->device.name, "isa", plan->target.isa, "codegen",
                  report->program->device.codegen, "variants", variants, "kernels", "compile_ms",
                  report->variant->compile_ms);
    add_guard_facts(&report->arena, json, plan);
    Moved *least = NEW_ARRAY(&report->arena, Moved, plan->fusion.buffers.count);
    report->writers = NEW_ARRAY(&report->arena, int, plan->fusion.buffers.count);
    int64_t moved = 0, minimum = 0, flops = 0;
    for (int i = 0; i < plan->stages.count; i++) {
        explain_stage(report, i, least, &moved);
        flops = capped((double)flops + count_flops(plan, plan->stages.items[i].region));
    }
    for (int a = 0; a < plan->graph->args.count; a++)
        minimum = capped(
            (double)(minimum + (a < plan->graph->param_count ? least[a][0] : 0) + least[a][1]));
    const Variant *variant = report->variant;
    int64_t *offsets = NEW_ARRAY(&report->arena, int64_t, plan->lots.count + 1);
    const int64_t *sizes = plan->assumptions.sizes;
    int64_t workspace =
        report->program->device.kind == &cpu_kind
            ? plan_lodge_lots(plan, variant->example, sizes, variant->threads, offsets,
                              NEW_ARRAY(&report->arena, char *, plan->lots.count))
            : plan_place_lots(plan, sizes, variant->threads, offsets);
    json_merge(json, json_pack("{sI sI sI sI}", "bytes_moved", (json_int_t)moved, "bytes_minimum",
                               (json_int_t)minimum, "flops", (json_int_t)flops, "workspace_bytes",
                               (json_int_t)workspace));
}

json_t *variant_explain(const Program *program, const Variant *variant) {
    Report report = {program, variant};
    kf_status status = attempt(explain, &report);
    arena_free(&report.arena);
    if (status != KF_OK) json_decref(report.json);
    propagate(status);
    return report.json;
}

static void emit(void *context) {
    Report *report = context;
    const Plan *plan = report->variant->plan;
    const char *target = report->target, *colon = strchrnul(target, ':');
    SourceOrder order = {plan->graph,
                         report->variant->example,
                         plan->assumptions.sizes,
                         arena_string(&report->arena, target, (size_t)(colon - target)),
                         *colon ? colon + 1 : NULL,
                         &plan->target};
    report->text = strdup(source_text(&report->arena, &order, report->json));
}

static const Variant *newest_variant(const Program *program) {
    if (!program->device.printer) fail(KF_UNSUPPORTED, "the reference evaluator has no kernels");
    if (!program->newest)
        fail(KF_BAD_INPUT,
             "nothing has been compiled yet: give example arguments, or run the program");
    return program->newest;
}

char *program_explain(Program *program) {
    json_t *json = atomic_exchange(&program->profile, NULL);
    if (!json) json = variant_explain(program, newest_variant(program));
    char *text = json_printed(json, JSON_REAL_PRECISION(6));
    json_decref(json);
    if (!text) fail(KF_NO_RESOURCES, "out of memory");
    return text;
}

char *program_emit(const Program *program, const char *target) {
    Report report = {program, newest_variant(program), target};
    report.json = json_object();
    kf_status status = attempt(emit, &report);
    json_decref(report.json);
    arena_free(&report.arena);
    propagate(status);
    if (!report.text) fail(KF_NO_RESOURCES, "out of memory");
    return report.text;
}
