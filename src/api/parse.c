// The public calls that read `.kf` text.
#include "api/parse.h"

#include "base/spelling.h"
#include "lang/lower.h"

#include <string.h>

typedef struct {
    Lowering lowering;
    const char *entry;
    // Of a call within another graph:
    int count;
    const Value *args;
    Value result;
} Parsing;

static const Definition *find_entry(const Lowering *lowering, const char *entry) {
    const Module *module = &lowering->module;
    lowering->source->at = (Place){0};
    if (!module->definitions.count) fail(KF_BAD_INPUT, "there is no function in this file");
    if (!entry) return module->definitions.items[module->definitions.count - 1];
    if (module_find(module, entry)) return module_find(module, entry);
    Spelling spelling = {lowering->source->arena, entry};
    EACH (definition, module->definitions) spelling_consider(&spelling, (*definition)->name);
    fail(KF_BAD_INPUT, "there is no function named '%s'%s", entry, spelling_hint(&spelling));
}

// Kernels are lowered later, and their errors quote the text, so it is copied.
static void read_module(Lowering *lowering) {
    Source *source = lowering->source;
    if (!source->text && source->length) fail(KF_BAD_INPUT, "the text is NULL");
    if (source->length > MAX_SOURCE_BYTES)
        fail(KF_UNSUPPORTED, "a file may have at most %d bytes", MAX_SOURCE_BYTES);
    source->path = arena_string(source->arena, source->path, strlen(source->path));
    if (source->length)
        source->text = arena_copy(source->arena, source->text, (size_t)source->length);
    lowering->module = parse_module(source);
}

static Source source_of(Arena *arena, const char *text, size_t length, const char *path) {
    return (Source){arena, path ? path : "<text>", text, (int)MIN(length, MAX_SOURCE_BYTES + 1)};
}

static void parse(void *context) {
    Parsing *parsing = context;
    Lowering *lowering = &parsing->lowering;
    read_module(lowering);
    const Definition *entry = find_entry(lowering, parsing->entry);
    lowering->graph = graph_new(entry->name);
    if (!lowering->graph) propagate(failure_status());
    lower_entry(lowering, entry);
}

// Adds the place of the latest failure, and the innermost calls that led there.
static void locate_failure(void *context) {
    enum { SHOWN_CALLS = 4 };
    const Lowering *lowering = context;
    const Source *source = lowering->source;
    Text text = {source->arena};
    text_printf(&text, "%s", source_complaint(source, failure_message()));
    const Scope *scope = lowering->scope;
    for (int shown = 0; scope && scope->caller && shown < SHOWN_CALLS; shown++) {
        text_printf(&text, "\n%s: in this call of '%s'", place_string(source, scope->called_at),
                    scope->definition->name);
        scope = scope->caller;
    }
    fail(failure_status(), "%s", text_string(&text));
}

kf_status kf_parse(const char *text, size_t length, const char *path, const char *entry,
                   kf_graph **graph) {
    if (!graph) return refuse(KF_BAD_INPUT, "the place for the graph is NULL");
    *graph = NULL;
    Arena scratch = {0};
    Source source = source_of(&scratch, text, length, path);
    Parsing parsing = {{&source}, entry};
    kf_status status = attempt(parse, &parsing);
    if (status == KF_OK) {
        *graph = parsing.lowering.graph;
        if (parsing.lowering.launches) {
            (*graph)->syntax = scratch;
            return KF_OK;
        }
    } else {
        status = attempt(locate_failure, &parsing.lowering);
        graph_release(parsing.lowering.graph);
    }
    arena_free(&scratch);
    return status;
}

static void call_entry(void *context) {
    Parsing *parsing = context;
    Lowering *lowering = &parsing->lowering;
    read_module(lowering);
    const Definition *entry = find_entry(lowering, parsing->entry);
    lowering->source->at = entry->place;
    parsing->result = lower_inlined(lowering, entry, parsing->count, parsing->args);
}

Value call_text(Graph *graph, const char *text, size_t length, const char *path, const char *entry,
                int count, const Value *args) {
    Source source = source_of(&graph->arena, text, length, path);
    Parsing parsing = {{&source, .graph = graph}, entry, count, args};
    kf_status status = attempt(call_entry, &parsing);
    graph->place = NULL;
    if (status != KF_OK) locate_failure(&parsing.lowering);
    return parsing.result;
}
