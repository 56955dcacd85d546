// Puts the files of an export together.
#include "export/library.h"

#include "base/spelling.h"
#include "data/formats.h"
#include "data/json.h"
#include "runtime/host.h"
#include "runtime/source.h"

#include <string.h>

static int weight_number(const Export *export, const char *name) {
    int number = export->weights.count - 1;
    while (number >= 0 && strcmp(export->weights.items[number].name, name) != 0) number--;
    return number;
}

// Functions share those of the same name.
static void place_weights(Library *library, Export *export) {
    Arena *arena = library->arena;
    EACH (f, library->functions) {
        for (int a = 0; a < f->graph->param_count; a++) {
            const char *name = f->graph->args.items[a].name;
            if (origin_of(f, a) == FROM_WEIGHTS && weight_number(export, name) < 0)
                PUSH(arena, export->weights, (NamedTensor){name, f->given->examples[a]});
        }
    }
    if (!export->weights.count) return;
    int64_t *offsets = NEW_ARRAY(arena, int64_t, export->weights.count);
    library->weight_bytes =
        safetensors_places(arena, export->weights.items, export->weights.count, offsets);
    EACH (f, library->functions) {
        for (int a = 0; a < f->graph->param_count; a++) {
            if (origin_of(f, a) != FROM_WEIGHTS) continue;
            if (!f->weight_offsets)
                f->weight_offsets = NEW_ARRAY(arena, int64_t, f->graph->param_count);
            f->weight_offsets[a] = offsets[weight_number(export, f->graph->args.items[a].name)];
        }
    }
}

static const char *symbol_for(Arena *arena, const ExportOrder *order, const char *name) {
    return formatted(arena, "%s%s", order->prefix, c_identifier(arena, name));
}

// By our other files, or by a header of C's or one that an export reaches, which ours would hide
// from a compiler that is given its folder. Some file systems ignore case.
static bool is_taken(Arena *arena, const char *stem) {
    char *lower = (char *)formatted(arena, "%s", stem);
    for (char *at = lower; *at; at++)
        if (*at >= 'A' && *at <= 'Z') *at = (char)(*at - 'A' + 'a');
    return word_among(
        lower,
        "example harness self_test "
        "assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp "
        "signal stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib "
        "stdnoreturn string tgmath threads time uchar wchar wctype "
        "alloca endian features pthread sched strings syslimits unistd "
        "builtin_types channel_descriptor cuda cuda_bf16 cuda_fp16 cuda_fp8 cuda_runtime "
        "cuda_runtime_api device_types driver_functions driver_types library_types mma "
        "surface_types texture_types vector_functions vector_types");
}

static Library begin_library(Arena *arena, const ExportOrder *order) {
    const char *sample = formatted(arena, "%sx", order->prefix);
    if (strcmp(sample, c_identifier(arena, sample)) != 0)
        fail(KF_BAD_INPUT,
             "the prefix '%s' is not a letter, then letters, digits and single "
             "underscores",
             order->prefix);
    Library library = {arena, symbol_for(arena, order, order->name),
                       c_identifier(arena, order->name), host_named(arena, order->language)};
    if (is_taken(arena, library.stem)) library.stem = formatted(arena, "%s_kernels", library.stem);
    library.target = source_target(arena, order->language, order->arch, &library.printer);
    library.threads = library.target.subgroup ? 1
                      : order->threads        ? order->threads
                                              : host_threads();
    EACH (given, order->functions) {
        Routine f = {given, given->graph, symbol_for(arena, order, given->name)};
        EACH (other, library.functions)
            if (!strcmp(other->name, f.name))
                fail(KF_BAD_INPUT, "two functions would both be named '%s'", f.name);
        graph_check_sizes_known(f.graph);
        name_fields(arena, &f);
        PUSH(arena, library.functions, f);
    }
    return library;
}

static void plan_library(Library *library, json_t *report) {
    json_put(report, "arch", json_string(library->target.isa));
    json_t *functions = json_put(report, "functions", json_array());
    EACH (f, library->functions) {
        choose_variants(library, f);
        json_t *facts = json_append(functions, json_pack("{ss}", "name", f->name));
        json_t *variants = json_put(facts, "variants", json_array());
        EACH (variant, f->variants) {
            json_t *item = json_pack("{sb si}", "general", variant->plan->target.any_size,
                                     "kernels", variant->plan->stages.count);
            add_guard_facts(library->arena, json_append(variants, item), variant->plan);
        }
    }
}

// The report holds a file's JSON under this key until it is text.
static const char draft[] = "draft";

static const char *draft_text(Arena *arena, json_t *report) {
    const json_t *json = json_object_get(report, draft);
    size_t size = json_dumpb(json, NULL, 0, JSON_INDENT(2));
    char *text = NEW_ARRAY(arena, char, size + 2);
    if (!size || json_dumpb(json, text, size, JSON_INDENT(2)) != size)
        fail(KF_NO_RESOURCES, "out of memory");
    text[size] = '\n';
    json_object_del(report, draft);
    return text;
}

static void add_function(json_t *functions, const Library *library, const Routine *f) {
    static const char *const roles[] = {
        [KF_INPUT] = "input", [KF_MUT] = "mut", [KF_SCALAR] = "scalar", [KF_OUTPUT] = "output"};
    json_t *facts = json_append(functions, json_pack("{ss}", "name", f->name));
    json_t *sizes = json_put(facts, "sizes", json_array());
    EACH (symbol, f->graph->symbols) json_append(sizes, text_json((*symbol)->name));
    json_t *args = json_put(facts, "arguments", json_array());
    for (int a = 0; a < f->graph->args.count; a++) {
        const Arg *arg = &f->graph->args.items[a];
        if (origin_of(f, a) == FROM_SHAPES) continue;
        json_append(args,
                    json_pack("{so ss ss ss}", "name", text_json(arg->name), "field", f->fields[a],
                              "role", origin_of(f, a) == FROM_WEIGHTS ? "weight" : roles[arg->role],
                              "dtype", dtype_name(arg->dtype)));
    }
    json_t *entries = json_put(facts, "entries", json_array());
    EACH (variant, f->variants) {
        json_t *entry = add_entry_facts(library->arena, entries, library->printer, variant->plan,
                                        variant->names);
        json_put(entry, "name", json_string(variant->plan->target.any_size ? "general" : "tuned"));
    }
}

static const char *launch_data(const Library *library, json_t *report) {
    json_t *data = json_put(report, draft,
                            json_pack("{ss si ss ss}", "comment", "Generated by kernfuse.",
                                      "format_version", LAUNCH_FORMAT_VERSION, "target",
                                      library->host->language, "arch", library->target.isa));
    json_t *functions = json_put(data, "functions", json_array());
    EACH (f, library->functions) add_function(functions, library, f);
    return draft_text(library->arena, report);
}

static void add_file(Arena *arena, Export *export, const char *stem, const char *ending,
                     const char *text) {
    PUSH(arena, export->files, (ExportFile){formatted(arena, "%s.%s", stem, ending), text});
}

Export export_library(Arena *arena, const ExportOrder *order, json_t *report) {
    Library library = begin_library(arena, order);
    Export export = {0};
    place_weights(&library, &export);
    plan_library(&library, report);
    const Host *host = library.host;
    add_file(arena, &export, library.stem, "h", header_text(&library));
    add_file(arena, &export, library.stem, host->ending, launcher_text(&library));
    if (has_buffers(&library))
        add_file(arena, &export, library.stem, host->kernels_ending, kernels_text(&library));
    add_file(arena, &export, "launch", "json", launch_data(&library, report));
    Text harness = {arena};
    print_section(&harness, &library, "harness", library.stem);
    print_section(&harness, &library, "device", NULL);
    print_section(&harness, &library, "harness end", NULL);
    add_file(arena, &export, "harness", "h", harness.chars);
    add_file(arena, &export, "example", host->ending, example_text(&library));
    add_file(arena, &export, "self_test", host->ending, self_test_text(&library));
    return export;
}

Export export_extension(Arena *arena, const ExportOrder *order, const Binding *binding,
                        json_t *report) {
    Library library = begin_library(arena, order);
    // These need sm_90a, and a benchmark's evaluator chooses the architecture itself.
    library.target.has_group_products = false;
    plan_library(&library, report);
    Export export = {0};
    add_file(arena, &export, library.stem, "cu", launcher_text(&library));
    add_file(arena, &export, library.stem, "h", header_text(&library));
    add_file(arena, &export, "binding", "cpp", binding_text(&library, binding));
    return export;
}

const char *solution_text(Arena *arena, Export extension, const char *definition,
                          const char *author, json_t *report) {
    if (!*author || !*definition) fail(KF_BAD_INPUT, "an author or a definition's name is empty");
    const char *arch = json_string_value(json_object_get(report, "arch"));
    const char *name = formatted(arena, "%s_kernfuse", definition);
    const char *about = formatted(arena, "Generated by kernfuse %s for %s.", kf_version(), arch);
    json_t *solution = json_put(report, draft,
                                json_pack("{so so so ss}", "name", text_json(name), "definition",
                                          text_json(definition), "author", text_json(author),
                                          "description", about));
    // Without flags of its own a solution would be built with fast-math.
    json_put(solution, "spec",
             json_pack("{s[s] s[ss] ss s[] sb ss s{s[s] s[s] s[]}}", "languages", "cuda_cpp",
                       "target_hardware", "B200", "LOCAL", "entry_point", "binding.cpp::run",
                       "dependencies", "destination_passing_style", 1, "binding", "torch",
                       "compile_options", "cflags", "-O1", "cuda_cflags", "-O3", "ld_flags"));
    json_t *sources = json_put(solution, "sources", json_array());
    EACH (file, extension.files)
        json_append(sources, json_pack("{ss ss}", "path", file->name, "content", file->text));
    return draft_text(arena, report);
}
