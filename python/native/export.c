// _native.export: graphs as a library in a folder, or as the files of a PyTorch extension.
#include "arguments.h"

#include "check/inquiry.h"
#include "data/json.h"
#include "export/export.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena arena;
    int count;
    kf_graph **graphs;
    Arguments *examples;
    json_t *settings, *report; // as _export/order.py writes and reads them
} Exporting;

static const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

// The graph is the export's own, so its arguments may take the names that users know them by.
static ExportFunction function_of(Exporting *e, int index) {
    Arena *arena = &e->arena;
    Graph *graph = e->graphs[index];
    const kf_tensor *examples = e->examples[index].tensors;
    const json_t *stated = json_array_get(json_object_get(e->settings, "functions"), (size_t)index);
    Origin *origins = NEW_ARRAY(arena, Origin, graph->args.count);
    size_t i;
    const json_t *item;
    ENSURE(json_array_size(json_object_get(stated, "args")) == (size_t)graph->args.count);
    json_array_foreach(json_object_get(stated, "args"), i, item) {
        graph->args.items[i].name = formatted(&graph->arena, "%s", text_in(item, "name"));
        origins[i] = (Origin)json_count(item, "origin");
    }
    size_t bytes = (size_t)graph->symbols.count * sizeof(int64_t);
    int64_t *trial = arena_alloc(arena, bytes + 1, 1);
    graph_bind(graph, examples, (size_t)graph->param_count, trial);
    ExportFunction function = {graph,          text_in(stated, "name"),
                               origins,        examples,
                               .trial = trial, .coverage = (int)json_count(stated, "coverage")};
    json_array_foreach(json_object_get(stated, "calls"), i, item) {
        int64_t *sizes = arena_copy(arena, trial, bytes);
        EACH (arg, graph->args)
            if (arg->symbol && json_object_get(item, arg->name))
                sizes[arg->symbol->slot] = json_count(item, arg->name);
        PUSH(arena, function.calls, sizes);
    }
    if (!function.calls.count) PUSH(arena, function.calls, trial);
    return function;
}

static void run_export(void *context) {
    Exporting *e = context;
    Arena *arena = &e->arena;
    const json_t *settings = e->settings, *item;
    ExportOrder order = {text_in(settings, "name"), text_in(settings, "prefix"),
                         text_in(settings, "target"), text_in(settings, "arch"),
                         (int)json_count(settings, "threads")};
    for (int i = 0; i < e->count; i++) PUSH(arena, order.functions, function_of(e, i));
    if (text_in(settings, "folder")) {
        Export export = export_library(arena, &order, e->report);
        export_write(arena, &export, text_in(settings, "folder"));
        return;
    }
    size_t i;
    Binding binding = {.allocates = json_is_true(json_object_get(settings, "allocates"))};
    json_array_foreach(json_object_get(settings, "binding"), i, item)
        PUSH(arena, binding.args,
             (BoundArg){text_in(item, "name"), (kf_dtype)json_count(item, "dtype"),
                        json_is_true(json_object_get(item, "tensor"))});
    Export export = export_extension(arena, &order, &binding, e->report);
    json_t *files = json_put(e->report, "files", json_object());
    EACH (file, export.files) json_put(files, file->name, json_string(file->text));
    if (text_in(settings, "definition"))
        json_put(e->report, "solution",
                 json_string(solution_text(arena, export, text_in(settings, "definition"),
                                           text_in(settings, "author"), e->report)));
}

PyObject *export_graphs(int count, kf_graph **graphs, PyObject *examples, const char *settings) {
    Exporting e = {.count = count, graphs, PyMem_Calloc((size_t)count, sizeof(Arguments))};
    if (!e.examples) return PyErr_NoMemory();
    int read = 0;
    while (read < count &&
           arguments_read(&e.examples[read], graphs[read], PyList_GetItem(examples, read), true))
        read++;
    PyObject *result = NULL;
    if (read == count) {
        e.settings = json_loads(settings, 0, NULL);
        e.report = json_object();
        kf_status status = e.settings ? attempt(run_export, &e)
                                      : refuse(KF_BAD_INPUT, "a name or a path is not UTF-8");
        char *text = status == KF_OK ? json_printed(e.report, 0) : NULL;
        if (status == KF_OK && !text) refuse(KF_NO_RESOURCES, "out of memory");
        result = text ? PyUnicode_FromString(text) : raise_failure();
        free(text);
    }
    while (read) arguments_free(&e.examples[--read]);
    PyMem_Free(e.examples);
    json_decref(e.settings);
    json_decref(e.report);
    arena_free(&e.arena);
    return result;
}
