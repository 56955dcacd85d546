// How to launch a plan's kernels: as JSON for a host, and as comments for a reader.
#include "runtime/source.h"

#include "data/json.h"
#include "plan/plan.h"
#include "schedule/formula.h"

#include <stdlib.h>
#include <string.h>

json_t *text_json(const char *text) {
    json_t *json = text ? json_string(text) : json_null();
    char *plain = json || !text ? NULL : strdup(text);
    if (!plain) return json;
    for (char *at = plain; *at; at++)
        if ((unsigned char)*at > '~') *at = '?';
    json = json_string(plain);
    free(plain);
    return json;
}

static json_t *expr_json(Arena *arena, const Expr *expr) {
    return text_json(expr_string(arena, expr));
}

static json_t *new_list(json_t *object, const char *key) {
    return json_put(object, key, json_array());
}

static void add_dims(Arena *arena, json_t *list, const Dims *dims) {
    for (int d = 0; d < dims->rank; d++) json_append(list, expr_json(arena, dims->at[d]));
}

static const char *symbol_name(Arena *arena, const Plan *plan, int slot) {
    const Graph *graph = plan->graph;
    if (slot < graph->symbols.count) return graph->symbols.items[slot]->name;
    FreeStride stride = plan->layouts.free.items[slot - graph->symbols.count];
    return formatted(arena, "%s.stride(%d)", graph->args.items[stride.arg].name, stride.dim);
}

// What cuTensorMapEncodeTiled needs, in elements.
static const char *map_text(Arena *arena, const Slot *slot) {
    const TensorMap *map = slot->map;
    Text text = {arena};
    text_printf(&text, "map(%s, argument %d + %s, swizzle 128", dtype_name(map->dtype),
                slot->source, expr_string(arena, map->first));
    for (int d = 0; d < map->rank; d++)
        text_printf(&text, "; size %s, stride %s, box %d", expr_string(arena, map->sizes[d]),
                    expr_string(arena, map->strides[d]), map->box[d]);
    text_printf(&text, ")");
    return text.chars;
}

static void add_parameter(Arena *arena, json_t *parameters, const Plan *plan, const Slot *slot,
                          const Param *param) {
    static const char *const kinds[] = {[SLOT_BUFFER] = "tensor",
                                        [SLOT_SYMBOL] = "size",
                                        [SLOT_SCALAR] = "scalar",
                                        [SLOT_SHARED] = "workspace",
                                        [SLOT_PHASE] = "phase",
                                        [SLOT_FAULT] = "fault",
                                        [SLOT_SIZE] = "size",
                                        [SLOT_MULTIPLIER] = "multiplier",
                                        [SLOT_SHIFT] = "shift",
                                        [SLOT_FORMULA] = "formula",
                                        [SLOT_TENSOR_MAP] = "tensor_map",
                                        [SLOT_SCRATCH] = "workspace",
                                        [SLOT_BEGIN] = "begin",
                                        [SLOT_END] = "end"};
    const char *value = slot->size ? expr_string(arena, slot->size) : kinds[slot->kind];
    if (slot->kind == SLOT_BUFFER || slot->kind == SLOT_SCALAR)
        value = plan->graph->args.items[slot->source].name;
    if (slot->formula) value = formula_text(arena, slot->formula, plan->graph);
    if (slot->map) value = map_text(arena, slot);
    if (slot->kind == SLOT_SYMBOL) value = symbol_name(arena, plan, slot->source);
    if (slot->kind == SLOT_SHARED || slot->kind == SLOT_SCRATCH)
        value = formatted(arena, "workspace%d", slot->source);
    json_t *json = json_append(
        parameters,
        json_pack("{ss so ss}", "kind", kinds[slot->kind], "value", text_json(value), "dtype",
                  dtype_name(param->array ? param->array->dtype : param->scalar->type.dtype)));
    if (param->array) json_put(json, "written", json_boolean(param->array->writable));
}

// As launch_grid computes it.
static json_t *grid_facts(Arena *arena, const Launch *launch) {
    int64_t most = launch->kernel->target->max_blocks;
    const char *blocks = expr_string(arena, launch->tasks);
    if (launch->tasks->hi > most)
        blocks = formatted(arena, "min(%s, %lld)", blocks,
                           (long long)(most - most % MAX(launch->kernel->cluster_size, 1)));
    return json_pack("[o s s]", text_json(blocks), "1", "1");
}

static void add_places(Arena *arena, const Printer *printer, const Kernel *kernel,
                       json_t *parameters) {
    ParamPlace *places = param_places(arena, printer, kernel);
    for (int i = 0; i < kernel->params.count; i++) {
        json_t *parameter = json_array_get(parameters, (size_t)i);
        json_put(parameter, "index", json_integer(places[i].index));
        if (places[i].offset_follows)
            json_put(parameter, "offset_index", json_integer(places[i].index + 1));
        if (places[i].in_struct) json_put(parameter, "byte_offset", json_integer(places[i].offset));
    }
}

static void add_kernel(Arena *arena, json_t *kernels, const Printer *printer, const Plan *plan,
                       const Launch *launch, const char *name) {
    const Kernel *kernel = launch->kernel;
    const int *block = kernel->block_size;
    json_t *json = json_append(
        kernels, json_pack("{ss so}", "name", name, "schedule", text_json(launch->description)));
    if (plan->target.subgroup)
        json_merge(json,
                   json_pack("{so s[iii] si sI sI}", "grid", grid_facts(arena, launch), "block",
                             block[0], MAX(block[1], 1), MAX(block[2], 1), "cluster",
                             MAX(kernel->cluster_size, 1), "shared_bytes",
                             (json_int_t)kernel_shared_offset(kernel, NULL), "dynamic_shared_bytes",
                             (json_int_t)kernel_dynamic_shared(kernel)));
    else
        json_put(json, "tasks", expr_json(arena, launch->tasks));
    json_put(json, "phases", json_integer(launch->phases));
    json_t *parameters = new_list(json, "parameters");
    for (int i = 0; i < launch->slots.count; i++)
        add_parameter(arena, parameters, plan, &launch->slots.items[i], &kernel->params.items[i]);
    add_places(arena, printer, kernel, parameters);
}

static json_t *lot_facts(Arena *arena, const Lot *lot, int index) {
    const char *bytes = expr_string(arena, lot->bytes);
    EACH (tenant, lot->tenants)
        bytes = formatted(arena, "max(%s, %s)", bytes, expr_string(arena, *tenant));
    const char *name = formatted(arena, "workspace%d", index);
    return json_pack("{ss so}", "name", name, lot->per_thread ? "bytes_per_thread" : "bytes",
                     text_json(bytes));
}

// Of `margin` >= 0, if that is a bound on one symbol: narrows that symbol's range.
static bool narrows(const Expr *margin, int64_t (*ranges)[2]) {
    const Term *terms = margin->terms;
    if (!margin->count || margin->count > 2 || terms[0].product->count != 1 ||
        terms[0].product->atoms[0]->kind != ATOM_SYMBOL ||
        (margin->count == 2 && terms[1].product->count))
        return false;
    int64_t *range = ranges[terms[0].product->atoms[0]->slot];
    int64_t step = llabs(terms[0].coef), rest = margin->count == 2 ? terms[1].coef : 0;
    int64_t bound = rest / step - (rest % step < 0);
    if (terms[0].coef > 0) range[0] = MAX(range[0], -bound);
    if (terms[0].coef < 0) range[1] = MIN(range[1], bound);
    return true;
}

static void add_guard(Arena *arena, json_t *guards, const Expr *margin, int64_t (*ranges)[2]) {
    if (!narrows(margin, ranges))
        json_append(guards, text_json(formatted(arena, "%s >= 0", expr_string(arena, margin))));
}

void add_guard_facts(Arena *arena, json_t *object, const Plan *plan) {
    int count = plan->pool.symbol_count;
    int64_t(*ranges)[2] = arena_alloc(arena, (size_t)count, sizeof *ranges);
    for (int slot = 0; slot < count; slot++)
        ranges[slot][0] = INT64_MIN, ranges[slot][1] = INT64_MAX;
    json_t *guards = new_list(object, "guards");
    EACH (requirement, plan->graph->requirements)
        add_guard(arena, guards, requirement->margin, ranges);
    EACH (guard, plan->assumptions.guards) add_guard(arena, guards, *guard, ranges);
    for (int slot = 0; slot < count; slot++)
        for (int end = 0; end < 2; end++)
            if (ranges[slot][end] != (end ? INT64_MAX : INT64_MIN))
                json_append(guards,
                            text_json(formatted(arena, "%s %s %lld", symbol_name(arena, plan, slot),
                                                end ? "<=" : ">=", (long long)ranges[slot][end])));
}

json_t *add_entry_facts(Arena *arena, json_t *entries, const Printer *printer, const Plan *plan,
                        const char *const *names) {
    json_t *entry = json_append(entries, json_pack("{ss}", "name", "vector"));
    json_t *tensors = new_list(entry, "tensors");
    for (int a = 0; a < plan->graph->args.count; a++) {
        const Arg *arg = &plan->graph->args.items[a];
        if (arg->role == KF_SCALAR) continue;
        bool misaligned = plan->fusion.buffers.items[a].misaligned;
        if (misaligned) json_put(entry, "name", json_string("scalar"));
        json_t *tensor = json_append(tensors, json_pack("{so ss}", "name", text_json(arg->name),
                                                        "dtype", dtype_name(arg->dtype)));
        add_dims(arena, new_list(tensor, "shape"), &arg->shape);
        add_dims(arena, new_list(tensor, "strides"), &plan->layouts.strides[a]);
        int alignment = misaligned ? dtype_size(arg->dtype) : plan->target.vector_bytes;
        json_put(tensor, "alignment", json_integer(plan->target.subgroup ? alignment : 1));
    }
    add_guard_facts(arena, entry, plan);
    json_t *lots = new_list(entry, "workspace"), *kernels = new_list(entry, "kernels");
    for (int i = 0; i < plan->lots.count; i++)
        json_append(lots, lot_facts(arena, &plan->lots.items[i], i));
    for (int i = 0; i < plan->stages.count; i++)
        add_kernel(arena, kernels, printer, plan, &plan->stages.items[i].launch, names[i]);
    return entry;
}

// ---- For people ----

static const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static long long integer_in(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *joined(Arena *arena, const json_t *items) {
    Text text = {arena};
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        text_printf(&text, "%s%s", i ? ", " : "",
                    json_is_string(item) ? json_string_value(item)
                                         : formatted(arena, "%lld", json_integer_value(item)));
    }
    return text_string(&text);
}

static void describe_entry(Text *text, const json_t *entry) {
    Arena *arena = text->arena;
    size_t i;
    const json_t *item;
    text_printf(text, "The %s entry. It applies to:\n", text_in(entry, "name"));
    json_array_foreach(json_object_get(entry, "tensors"), i, item) {
        text_printf(text, "  %s: %s[%s], strides [%s], aligned to %lld bytes\n",
                    text_in(item, "name"), text_in(item, "dtype"),
                    joined(arena, json_object_get(item, "shape")),
                    joined(arena, json_object_get(item, "strides")), integer_in(item, "alignment"));
    }
    json_array_foreach(json_object_get(entry, "guards"), i, item) {
        text_printf(text, "  %s\n", json_string_value(item));
    }
    json_array_foreach(json_object_get(entry, "workspace"), i, item) {
        text_printf(text, "  %s: %s bytes with any contents, aligned to 16\n",
                    text_in(item, "name"), text_in(item, "bytes"));
    }
    text_printf(text, "Its kernels run in order:");
    json_array_foreach(json_object_get(entry, "kernels"), i, item) {
        text_printf(text, "%s %s", i ? "," : "", text_in(item, "name"));
    }
    text_printf(text, ".\n\n");
}

static void describe_parameters(Text *text, const json_t *kernel) {
    size_t i;
    const json_t *item;
    bool divides = false, faults = false;
    json_array_foreach(json_object_get(kernel, "parameters"), i, item) {
        const char *kind = text_in(item, "kind"), *value = text_in(item, "value");
        bool derived = !strcmp(kind, "multiplier") || !strcmp(kind, "shift");
        text_printf(text, "%s%s", i ? ", " : "  arguments: ",
                    derived ? formatted(text->arena, "%s(%s)", kind, value) : value);
        divides |= derived;
        faults |= !strcmp(kind, "fault");
    }
    if (divides)
        text_printf(text,
                    "\n  shift(d) = 31 + ceil(log2(d)), multiplier(d) = ceil(2^shift(d) / d)");
    if (faults)
        text_printf(text,
                    "\n  fault points to an i32 that starts as 0. A bad index stores 1 in it, "
                    "and a division by zero 2.");
}

const char *entry_comment(Arena *arena, const json_t *entry, size_t stage) {
    const json_t *kernel = json_array_get(json_object_get(entry, "kernels"), stage);
    Text text = {arena};
    describe_entry(&text, entry);
    text_printf(&text, "%s: %s\n  grid (%s), block (%s)", text_in(kernel, "name"),
                text_in(kernel, "schedule"), joined(arena, json_object_get(kernel, "grid")),
                joined(arena, json_object_get(kernel, "block")));
    if (integer_in(kernel, "dynamic_shared_bytes"))
        text_printf(&text, ", %lld bytes of dynamic shared memory",
                    integer_in(kernel, "dynamic_shared_bytes"));
    if (integer_in(kernel, "phases") > 1)
        text_printf(&text, ", once for each phase from 0 to %lld",
                    integer_in(kernel, "phases") - 1);
    text_printf(&text, "\n");
    describe_parameters(&text, kernel);
    return text_string(&text);
}
