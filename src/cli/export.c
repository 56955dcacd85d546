// kernfuse export
#include "cli/command.h"

#include "export/export.h"
#include "runtime/source.h"

#include <string.h>

enum { MOST_CALLS = 1024, MOST_THREADS = 4096 };

// One --dim: a size, and the values that it is to be scheduled for.
typedef struct {
    const char *name;
    VEC(int64_t) values;
    bool used;
} Dim;

static Dim read_dim(Arena *arena, const char *word) {
    Setting setting = read_setting(arena, word);
    if (!setting.name) fail(KF_BAD_INPUT, "--dim takes NAME=SIZE[,SIZE...], not '%s'", word);
    Dim dim = {setting.name};
    for (char *rest = (char *)formatted(arena, "%s", setting.value); rest;)
        PUSH(arena, dim.values, read_integer(strsep(&rest, ","), setting.name));
    return dim;
}

// The sizes of combination `which` of the values. Returns NULL past the last.
static const int64_t *sizes_of(const Job *job, const Graph *graph, Dim *dims, int which,
                               int64_t elements) {
    Sizes sizes = {0};
    EACH (symbol, graph->symbols) {
        int slot = (*symbol)->slot;
        for (Dim *dim = dims; dim->name; dim++) {
            if (strcmp(dim->name, (*symbol)->name) != 0) continue;
            if (sizes.known[slot])
                fail(KF_BAD_INPUT, "'%s' is given twice; list its values as in %s=1,64", dim->name,
                     dim->name);
            int64_t value = sizes.values[slot] = dim->values.items[which % dim->values.count];
            if (value < (*symbol)->lo || value > (*symbol)->hi)
                fail(KF_BAD_INPUT, "'%s' cannot be %lld", dim->name, (long long)value);
            which /= dim->values.count;
            sizes.known[slot] = dim->used = true;
        }
    }
    if (which) return NULL;
    EACH (arg, graph->args) {
        if (!arg->symbol || !arg->has_default || sizes.known[arg->symbol->slot]) continue;
        sizes.values[arg->symbol->slot] = bits_to_int(arg->dtype, arg->fallback);
        sizes.known[arg->symbol->slot] = true;
    }
    sizes_choose(graph, elements, &sizes);
    EACH (requirement, graph->requirements)
        if (size_value(requirement->margin, sizes.values) < 0)
            fail(KF_BAD_INPUT, "%s; give sizes that suit '%s' with --dim", requirement->message,
                 graph->name);
    return arena_copy(job->arena, sizes.values, (size_t)graph->symbols.count * sizeof(int64_t));
}

static void add_function(Job *job, ExportOrder *order, const char *entry, Dim *dims, bool binds) {
    Graph *graph;
    propagate(kf_parse(job->text, job->length, job->options.operand, entry, &graph));
    PUSH(job->arena, job->graphs, graph);
    graph_check_sizes_known(graph);
    Origin *origins = NEW_ARRAY(job->arena, Origin, graph->param_count + 1);
    for (int a = 0; binds && a < graph->param_count; a++)
        if (graph->args.items[a].has_default) origins[a] = FROM_DEFAULT;
    ExportFunction function = {graph, graph->name, origins,
                               .trial = sizes_of(job, graph, dims, 0, ELEMENTS_TO_SIMULATE)};
    for (const int64_t *call;
         (call = sizes_of(job, graph, dims, function.calls.count, ELEMENTS_TO_TIME));) {
        if (function.calls.count == MOST_CALLS)
            fail(KF_BAD_INPUT, "--dim gives more than %d combinations of sizes", MOST_CALLS);
        PUSH(job->arena, function.calls, call);
    }
    PUSH(job->arena, order->functions, function);
}

static void write_solution(Job *job, ExportOrder *order) {
    const Options *options = &job->options;
    const Graph *graph = order->functions.items[0].graph;
    Binding binding = {0};
    EACH (arg, graph->args)
        if (!arg->has_default)
            PUSH(job->arena, binding.args,
                 (BoundArg){arg->name, arg->dtype, arg->role != KF_SCALAR});
    order->name = "kernels";
    if (!order->arch) order->arch = SOLUTION_ARCH;
    Export extension = export_extension(job->arena, order, &binding, job->report);
    write_text(job, options->path,
               solution_text(job->arena, extension,
                             options->definition ? options->definition : graph->name,
                             options->author ? options->author : "kernfuse", job->report));
    REPORT(job, "{s:[o]}", "files", text_json(options->path));
}

static void write_library(Job *job, ExportOrder *order) {
    const char *path = job->options.operand, *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    order->name = arena_string(job->arena, file, strlen(file) - (ends_with(file, ".kf") ? 3 : 0));
    Export export = export_library(job->arena, order, job->report);
    hold_signals();
    export_write(job->arena, &export, job->options.path);
    release_signals();
    REPORT(job, "{s:[]}", "files");
    EACH (made, export.files)
        json_array_append_new(
            json_object_get(job->report, "files"),
            text_json(formatted(job->arena, "%s/%s", job->options.path, made->name)));
}

static void check_flags(const Job *job, bool solves) {
    const Options *options = &job->options;
    if (!options->path) fail(KF_BAD_INPUT, "-o is needed: a folder, or for --format sol a file");
    if (!solves && (options->author || options->definition))
        fail(KF_BAD_INPUT, "--author and --definition need --format sol");
    if (options->threads && (solves || (options->target && strcmp(options->target, "c") != 0)))
        fail(KF_BAD_INPUT, "--threads needs --target c");
    if (!solves) return;
    if (options->target && strcmp(options->target, "cuda") != 0)
        fail(KF_BAD_INPUT, "a solution is for the target 'cuda', not '%s'", options->target);
    if (options->entries.count > 1) fail(KF_BAD_INPUT, "a solution has one function");
    check_writable(job, options->path);
}

static void tell(const Job *job) {
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(job->report, "functions"), i, item) {
        size_t count = json_array_size(json_object_get(item, "variants"));
        say(job, "%s: %zu variant%s for %s\n", json_string_value(json_object_get(item, "name")),
            count, count == 1 ? "" : "s", json_string_value(json_object_get(job->report, "arch")));
    }
    json_array_foreach(json_object_get(job->report, "files"), i, item)
        say(job, "wrote %s\n", json_string_value(item));
}

void command_export(Job *job) {
    const Options *options = &job->options;
    const char *format = options->format ? options->format : "c";
    check_choice(job->arena, "format", format, "c sol");
    bool solves = !strcmp(format, "sol");
    check_flags(job, solves);
    int64_t threads = options->threads ? read_integer(options->threads, "--threads") : 0;
    if (options->threads && (threads < 1 || threads > MOST_THREADS))
        fail(KF_BAD_INPUT, "--threads takes from 1 to %d", MOST_THREADS);
    ExportOrder order = {NULL, options->prefix ? options->prefix : "",
                         options->target ? options->target
                         : solves        ? "cuda"
                                         : "c",
                         options->arch, (int)threads};
    Dim *dims = NEW_ARRAY(job->arena, Dim, options->dims.count + 1);
    for (int i = 0; i < options->dims.count; i++)
        dims[i] = read_dim(job->arena, options->dims.items[i]);
    read_source(job);
    if (!options->entries.count) add_function(job, &order, NULL, dims, solves);
    EACH (entry, options->entries) add_function(job, &order, *entry, dims, solves);
    for (const Dim *dim = dims; dim->name; dim++)
        if (!dim->used) fail(KF_BAD_INPUT, "no function to export has a size '%s'", dim->name);
    (solves ? write_solution : write_library)(job, &order);
    tell(job);
}
