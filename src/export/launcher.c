// The source of an export: its kernels, and for each function the code that checks a call, picks
// a variant, lays the workspace out and launches the stages.
#include "export/library.h"

#include <inttypes.h>
#include <string.h>

// ---- Checking a call ----

static void print_refusal(Text *text, Table *seen, const char *holds, const char *message) {
    void **slot = table_slot(seen, text->arena, holds, strlen(holds));
    if (!*slot)
        text_printf(text, "    if (!(%s))\n        return %s;\n", holds,
                    c_string(text->arena, message));
    *slot = seen;
}

// Products of sizes are bounded first, in floating point, so that none overflows afterwards.
static void print_limits(Text *text, Table *seen, const Routine *f, ExprPool *pool) {
    Arena *arena = text->arena;
    VEC(const Expr *) counts = {0};
    EACH (node, f->graph->nodes) {
        const Expr *count = shape_extent(pool, &(*node)->shape);
        bool known = count->lo == count->hi;
        EACH (other, counts) {
            if (known || count->count != 1 || (*other)->count != 1 ||
                count->terms[0].product != (*other)->terms[0].product)
                continue;
            if (count->terms[0].coef > (*other)->terms[0].coef) *other = count;
            known = true;
        }
        if (!known) PUSH(arena, counts, count);
    }
    EACH (count, counts)
        print_refusal(text, seen, formatted(arena, "%s < 1e15", c_rough_size(arena, f, *count)),
                      "the sizes are too large");
}

static void print_validation(Text *text, const Routine *f, ExprPool *pool) {
    Arena *arena = text->arena;
    const Graph *graph = f->graph;
    Table seen = {0};
    text_printf(text, "\nstatic const char *%s_refusal(const %s_args *a) {\n", f->name, f->name);
    text_printf(text, "    if (!a) return \"the arguments are NULL\";\n");
    EACH (symbol, graph->symbols) {
        bool is_size = true;
        for (int a = 0; a < graph->param_count; a++)
            is_size &= graph->args.items[a].symbol != *symbol || origin_of(f, a) == FROM_SHAPES;
        const char *value = c_size(arena, f, (*symbol)->self);
        if (!(*symbol)->lo)
            print_refusal(text, &seen, formatted(arena, "%s >= 0", value),
                          formatted(arena, "'%s' must not be negative", (*symbol)->name));
        if (is_size)
            print_refusal(text, &seen, formatted(arena, "%s < 1e15", value),
                          formatted(arena, "'%s' is too large", (*symbol)->name));
    }
    print_limits(text, &seen, f, pool);
    EACH (requirement, graph->requirements)
        print_refusal(text, &seen, c_not_negative(arena, f, requirement->margin),
                      requirement->message);
    EACH (arg, graph->args)
        for (int d = 0; d < arg->shape.rank; d++)
            if (arg->shape.at[d]->lo < 0)
                print_refusal(text, &seen, c_not_negative(arena, f, arg->shape.at[d]),
                              formatted(arena, "'%s' would have a negative size", arg->name));
    text_printf(text, "    return NULL;\n}\n");
}

static void print_presence(Text *text, const Library *library, const Routine *f, ExprPool *pool) {
    Arena *arena = text->arena;
    text_printf(text, "\nstatic const char *%s_absence(const %s_args *a) {\n", f->name, f->name);
    for (int a = 0; a < f->graph->args.count; a++) {
        const Arg *arg = &f->graph->args.items[a];
        if (arg->role == KF_SCALAR) continue;
        int size = library->target.subgroup ? dtype_size(arg->dtype) : 1;
        const char *flaw = size > 1 ? "is NULL, or not aligned to its elements" : "is NULL";
        text_printf(text, "    if (kf_absent(a->%s, %s, %d))\n        return %s;\n", f->fields[a],
                    c_size(arena, f, shape_count(pool, &arg->shape)), size,
                    c_string(arena, formatted(arena, "'%s' %s", arg->name, flaw)));
    }
    text_printf(text, "    return NULL;\n}\n");
}

// ---- Variants ----

static void print_variant(Text *text, const Library *library, const Routine *f, int index) {
    Arena *arena = text->arena;
    const Choice *variant = &f->variants.items[index];
    const Plan *plan = variant->plan;
    Text body = {arena};
    for (int i = 0; i < plan->lots.count; i++) {
        const Lot *lot = &plan->lots.items[i];
        const char *bytes = c_size(arena, f, lot->bytes);
        EACH (tenant, lot->tenants)
            bytes = formatted(arena, "kf_max(%s, %s)", bytes, c_size(arena, f, *tenant));
        text_printf(&body, "    const int64_t lot_%d = kf_reserve%s(s, %s);\n", i,
                    lot->per_thread ? "_each" : "", bytes);
    }
    for (int i = 0; i < plan->stages.count; i++) print_stage(&body, text, library, f, variant, i);
    text_printf(text, "\nstatic void %s_variant_%d(const %s_args *a, kf_state *s) {\n%s}\n",
                f->name, index, f->name,
                plan->stages.count ? body.chars : "    (void)a, (void)s;\n");
}

static const char *condition_of(const Library *library, const Routine *f, const Plan *plan) {
    Arena *arena = library->arena;
    Text text = {arena};
    EACH (guard, plan->assumptions.guards)
        text_printf(&text, "%s%s", text.length ? " &&\n        " : "",
                    c_not_negative(arena, f, *guard));
    for (int a = 0; library->target.subgroup && a < f->graph->args.count; a++)
        if (f->graph->args.items[a].role != KF_SCALAR && !plan->fusion.buffers.items[a].misaligned)
            text_printf(&text, "%skf_aligned(a->%s, %d)", text.length ? " &&\n        " : "",
                        f->fields[a], library->target.vector_bytes);
    return text.chars;
}

// NULL if some result is never empty.
static const char *idleness(Arena *arena, const Routine *f, ExprPool *pool) {
    Text text = {arena};
    EACH (arg, f->graph->args) {
        const Expr *count = shape_extent(pool, &arg->shape);
        if (!arg_is_written(arg)) continue;
        if (count->lo > 0) return NULL;
        text_printf(&text, "%s%s == 0", text.length ? " && " : "", c_size(arena, f, count));
    }
    return text.length ? text.chars : "1";
}

static void print_dispatch(Text *text, const Library *library, const Routine *f, ExprPool *pool) {
    const char *name = f->name, *idle = idleness(text->arena, f, pool);
    print_section(text, library, "dispatch", name);
    if (idle) text_printf(text, "    if (%s) return NULL;\n", idle);
    bool open = true;
    for (int i = 0; open && i < f->variants.count; i++) {
        const char *condition = condition_of(library, f, f->variants.items[i].plan);
        open = condition != NULL;
        if (open) text_printf(text, "    if (%s)\n    ", condition);
        text_printf(text, "    return %s_variant_%d(a, s), s->error;\n", name, i);
    }
    if (open) text_printf(text, "    return \"no kernel was exported for these sizes\";\n");
    text_printf(text, "}\n");
}

// ---- What the header declares ----

static void print_defaults(Text *text, const Routine *f) {
    text_printf(text, "\n%s_args %s_defaults(void) {\n", f->name, f->name);
    text_printf(text, "    %s_args a;\n    memset(&a, 0, sizeof a);\n", f->name);
    for (int a = 0; a < f->graph->param_count; a++) {
        const Arg *arg = &f->graph->args.items[a];
        if (arg->has_default)
            text_printf(text, "    a.%s = %s;\n", f->fields[a],
                        c_literal(text->arena, arg->dtype, arg->fallback));
    }
    text_printf(text, "    return a;\n}\n");
}

static void print_weights(Text *text, const Library *library, const Routine *f) {
    print_section(text, library, "weights", f->name);
    for (int a = 0; a < f->graph->param_count; a++)
        if (origin_of(f, a) == FROM_WEIGHTS)
            text_printf(text, "    a->%s = %skf_within(file, %" PRId64 ");\n", f->fields[a],
                        field_cast(library, &f->graph->args.items[a]), f->weight_offsets[a]);
    text_printf(text, "}\n");
}

// ---- The file ----

const char *kernels_text(const Library *library) {
    Text text = {library->arena};
    library->printer->print(&text, library->kernels.count, library->kernels.items);
    return text.chars;
}

static void print_kernels(Text *text, const Library *library) {
    static const char *const features[][2] = {
        {"avx2", "avx2,fma"}, {"avx512", "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"}};
    if (has_buffers(library)) {
        text_printf(text, "\nstatic const char kf_source[] =\n    %s;\n",
                    c_string(text->arena, kernels_text(library)));
        text_printf(text, "\nstatic const char *const kf_names[] = {\n");
        EACH (kernel, library->kernels) text_printf(text, "    \"%s\",\n", kernel->name);
        text_printf(text, "    NULL};\n");
        return;
    }
    const char *wanted = NULL;
    for (int i = 0; i < COUNT_OF(features); i++)
        if (!strcmp(library->target.isa, features[i][0])) wanted = features[i][1];
    if (!library->target.subgroup) {
        text_printf(text, "\n#define KF_CPU_FITS (1");
        for (const char *at = wanted; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
            text_printf(text, " \\\n    && __builtin_cpu_supports(\"%.*s\")", (int)strcspn(at, ","),
                        at);
        text_printf(text, ")\n");
    }
    if (wanted) print_section(text, library, "widen", wanted);
    // The first declaration decides the linkage.
    EACH (kernel, library->kernels)
        if (!library->target.subgroup)
            text_printf(text, "static void %s(const uint64_t *slots);\n", kernel->name);
    text_printf(text, "\n%s", kernels_text(library));
    if (wanted) print_section(text, library, "narrow", NULL);
}

static bool has_maps(const Library *library) {
    EACH (kernel, library->kernels)
        EACH (param, kernel->kernel->params)
            if (param->array && param->array->is_map) return true;
    return false;
}

const char *launcher_text(const Library *library) {
    Text text = {library->arena};
    print_section(&text, library, "source", library->stem);
    print_section(&text, library, "source includes", NULL);
    print_kernels(&text, library);
    print_section(&text, library, "arithmetic", NULL);
    print_section(&text, library, has_buffers(library) ? "buffers" : "pointers", NULL);
    print_section(&text, library, "state", NULL);
    print_section(&text, library, "common support", NULL);
    print_section(&text, library, "turn", NULL);
    print_section(&text, library, "support", library->target.subgroup > 1 ? "1" : "0");
    if (has_maps(library)) print_section(&text, library, "maps", NULL);
    EACH (f, library->functions) {
        ExprPool pool = expr_pool(library->arena, &f->graph->pool);
        print_validation(&text, f, &pool);
        print_presence(&text, library, f, &pool);
        for (int i = 0; i < f->variants.count; i++) print_variant(&text, library, f, i);
        print_dispatch(&text, library, f, &pool);
        print_defaults(&text, f);
        if (f->weight_offsets) print_weights(&text, library, f);
        print_section(&text, library, "common entries", f->name);
        print_section(&text, library, "entries", f->name);
    }
    return text.chars;
}
