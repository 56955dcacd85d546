// A graph's life and its signature.
#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Graph *graph;
    const char *name;
} Naming;

static void copy_name(void *context) {
    Naming *naming = context;
    naming->graph->name = arena_string(&naming->graph->arena, naming->name, strlen(naming->name));
}

Graph *graph_new(const char *name) {
    Graph *graph = calloc(1, sizeof *graph);
    if (!graph) {
        refuse(KF_NO_RESOURCES, "out of memory");
        return NULL;
    }
    graph->pool = expr_pool(&graph->arena, NULL);
    graph->references = 1;
    if (attempt(copy_name, &(Naming){graph, name}) == KF_OK) return graph;
    graph_release(graph);
    return NULL;
}

void graph_release(Graph *graph) {
    if (!graph || atomic_fetch_sub(&graph->references, 1) > 1) return;
    arena_free(&graph->arena);
    arena_free(&graph->syntax);
    free(graph);
}

static const Atom *symbol_named(Graph *graph, const char *name, int64_t lo, int64_t hi) {
    EACH (symbol, graph->symbols)
        if (!strcmp((*symbol)->name, name)) return *symbol;
    if (graph->symbols.count == MAX_SYMBOLS)
        fail(KF_UNSUPPORTED, "a function may have at most %d named sizes", MAX_SYMBOLS);
    PUSH(&graph->arena, graph->symbols, expr_symbol(&graph->pool, name, lo, hi));
    return graph->symbols.items[graph->symbols.count - 1];
}

const Expr *graph_size(Graph *graph, const char *name) {
    return symbol_named(graph, name, 0, INT64_MAX)->self;
}

Arg *graph_add_arg(Graph *graph, const char *name, kf_role role, kf_dtype dtype,
                   const Dims *shape) {
    bool output = role == KF_OUTPUT;
    if (graph->args.count == MAX_ARGS)
        fail(KF_UNSUPPORTED, "a function may have at most %d parameters and outputs", MAX_ARGS);
    if (!output && graph->args.count > graph->param_count)
        fail(KF_BAD_INPUT, "parameter '%s' comes after an output", name);
    void **taken = table_slot(output ? &graph->output_names : &graph->parameter_names,
                              &graph->arena, name, strlen(name));
    if (*taken)
        fail(KF_BAD_INPUT, "there are two %s named '%s'", output ? "outputs" : "parameters", name);
    for (int d = 0; d < shape->rank; d++)
        if (shape->at[d]->hi < 0)
            fail(KF_BAD_INPUT, "'%s' has a negative size in dimension %d", name, d);
    shape_count(&graph->pool, shape); // Refuses a count that overflows.
    bool has_sizes = role == KF_SCALAR;
    for (int d = 0; d < shape->rank; d++) has_sizes |= shape->at[d]->lo != shape->at[d]->hi;

    Arg arg = {arena_string(&graph->arena, name, strlen(name)), role, dtype, *shape};
    if (role == KF_SCALAR && is_integer(dtype)) {
        int64_t hi = dtype == KF_U64 ? INT64_MAX : (int64_t)bits_highest(dtype);
        arg.symbol = symbol_named(graph, name, bits_to_int(dtype, bits_lowest(dtype)), hi);
    } else if (!output) {
        Node node = {role == KF_SCALAR ? NODE_SCALAR : NODE_INPUT, dtype, .shape = *shape};
        node.arg = graph->args.count;
        arg.node = node_add(graph, node);
    }
    PUSH(&graph->arena, graph->args, arg);
    *taken = graph;
    if (!output) {
        graph->param_count++;
        if (has_sizes) graph_find_size_sources(graph);
    }
    return &graph->args.items[graph->args.count - 1];
}

void graph_require(Graph *graph, const Expr *margin, const char *message) {
    if (margin->lo >= 0) return;
    if (margin->hi < 0) fail(KF_BAD_INPUT, "%s", message);
    EACH (known, graph->requirements)
        if (known->margin == margin) return;
    if (graph->label) message = formatted(&graph->arena, "%s: %s", graph->label, message);
    if (graph->place) message = formatted(&graph->arena, "%s: %s", graph->place, message);
    PUSH(&graph->arena, graph->requirements, (Requirement){margin, message});
}

void graph_require_equal(Graph *graph, const Expr *a, const Expr *b, const char *message) {
    const Expr *excess = expr_sub(&graph->pool, a, b);
    if (excess->lo > 0) fail(KF_BAD_INPUT, "%s", message);
    graph_require(graph, excess, message);
    graph_require(graph, expr_sub(&graph->pool, b, a), message);
}
