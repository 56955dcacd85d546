#include "runtime/source.h"

#include "base/spelling.h"
#include "data/json.h"
#include "plan/plan.h"
#include "runtime/host.h"
#include "runtime/records.h"

#include <ctype.h>
#include <string.h>

// NULL for "ir".
static const Language *language_named(Arena *arena, const char *name) {
    if (!strcmp(name, "ir")) return NULL;
    Text names = {arena};
    for (const Language *language = languages; language->printer; language++) {
        if (!strcmp(language->printer->name, name)) return language;
        text_printf(&names, "%s ", language->printer->name);
    }
    text_printf(&names, "ir");
    refuse_choice(arena, "target", name, names.chars);
}

static bool is_for(const Language *language, const Target *target) {
    if (!language) return true;
    if (!language->chips) return !target->subgroup;
    return !strncmp(target->isa, language->chips, strlen(language->chips));
}

static Target choose_target(Arena *arena, const Language *language, const SourceOrder *order) {
    if (!order->chip && order->own && is_for(language, order->own)) {
        Target own = *order->own;
        own.runs_nests &= !language; // Others launch source, and do so once for each kernel.
        return own;
    }
    if (!order->chip && (!language || !language->chips)) return host_target();
    if (language && language->printer == &c_printer) return cpu_target(order->chip);
    Text names = {arena};
    for (const Target *chip = gpu_chips; chip->isa; chip++) {
        if (!is_for(language, chip)) continue;
        if (!order->chip || !strcmp(chip->isa, order->chip)) return *chip;
        text_printf(&names, "%s%s", names.length ? " " : "", chip->isa);
    }
    if (!names.length)
        fail(KF_BAD_INPUT, "the target '%s' is for this CPU, not for '%s'", order->language,
             order->chip);
    fail(KF_BAD_INPUT, "the target '%s' has no architecture '%s'; choose from: %s", order->language,
         order->chip, names.chars);
}

Target source_target(Arena *arena, const char *language, const char *chip,
                     const Printer **printer) {
    const Language *found = language_named(arena, language);
    Target target = choose_target(arena, found, &(SourceOrder){.language = language, .chip = chip});
    *printer = found->printer;
    found->printer->restrict_target(&target);
    return target;
}

// A name that is safe in every target, whatever the user called the function.
static const char *symbol_for(Arena *arena, const char *name, int index, const char *ending) {
    char *symbol = (char *)formatted(arena, "kf_%.64s_%d%s", name, index, ending);
    for (char *at = symbol; *at; at++)
        if (!isascii(*at) || !isalnum(*at)) *at = '_';
    return symbol;
}

static const Plan *plan_for(Arena *arena, const SourceOrder *order, Target target, bool aligned) {
    static _Alignas(256) char line[256];
    const Graph *graph = order->graph;
    kf_tensor *args = arena_copy(arena, order->args, (size_t)graph->args.count * sizeof *args);
    for (int a = 0; a < graph->args.count; a++)
        args[a].data = aligned ? line : line + dtype_size(graph->args.items[a].dtype);
    return plan_with_records(arena, graph, args, order->sizes, target,
                             target.subgroup ? 1 : host_threads());
}

typedef struct {
    Arena *arena;
    const Printer *printer;
    json_t *entries; // NULL for a CPU
    VEC(NamedKernel) kernels;
} File;

static const char *printed(const File *file, const Kernel *kernel) {
    Text text = {file->arena};
    file->printer->print(&text, 1, &(NamedKernel){"kernel", kernel});
    return text_string(&text);
}

// The scalar entry shares the kernels that would come out as the vector entry's did.
static void add_entry(File *file, const Plan *plan, const Plan *vector_plan) {
    int count = plan->stages.count;
    const char **names = NEW_ARRAY(file->arena, const char *, count);
    bool *shared = NEW_ARRAY(file->arena, bool, count);
    for (int i = 0; i < count; i++) {
        shared[i] = vector_plan && i < vector_plan->stages.count &&
                    !strcmp(printed(file, plan->stages.items[i].launch.kernel),
                            printed(file, vector_plan->stages.items[i].launch.kernel));
        names[i] = symbol_for(file->arena, plan->graph->name, i,
                              vector_plan && !shared[i] ? "_scalar" : "");
    }
    json_t *entry = plan->target.subgroup
                        ? add_entry_facts(file->arena, file->entries, file->printer, plan, names)
                        : NULL;
    for (int i = 0; i < count; i++) {
        const char *comment = entry ? entry_comment(file->arena, entry, (size_t)i) : NULL;
        if (shared[i])
            file->kernels.items[i].comment =
                formatted(file->arena, "%s\n\n%s", file->kernels.items[i].comment, comment);
        else
            PUSH(file->arena, file->kernels,
                 (NamedKernel){names[i], plan->stages.items[i].launch.kernel, comment});
    }
}

const char *source_text(Arena *arena, const SourceOrder *order, json_t *facts) {
    const Language *language = language_named(arena, order->language);
    Target target = choose_target(arena, language, order);
    if (language) language->printer->restrict_target(&target);
    json_merge(facts,
               json_pack("{si ss}", "format_version", LAUNCH_FORMAT_VERSION, "arch", target.isa));
    const Plan *plan = plan_for(arena, order, target, true);
    Text text = {arena};
    if (!language) {
        plan_print(&text, plan);
        return text_string(&text);
    }
    if (target.subgroup) json_put(facts, "entries", json_array());
    File file = {arena, language->printer, json_object_get(facts, "entries")};
    add_entry(&file, plan, NULL);
    if (target.subgroup) add_entry(&file, plan_for(arena, order, target, false), plan);
    file.printer->print(&text, file.kernels.count, file.kernels.items);
    return text_string(&text);
}
