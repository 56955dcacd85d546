// The public calls that build a graph and read its signature.
#include "api/parse.h"

#include "api/host.h"

const char *kf_error(void) { return failure_message(); }
kf_status kf_error_status(void) { return failure_status(); }
const char *kf_version(void) { return KF_VERSION; }

kf_graph *kf_graph_new(const char *name) { return graph_new(name ? name : "f"); }
void kf_graph_free(kf_graph *graph) { graph_release(graph); }

// One call's arguments, carried past `attempt` to the function that makes its value.
typedef struct Request {
    Graph *graph;
    Value (*make)(const struct Request *request, const Value *operands);
    size_t count;
    const kf_value *handles;
    const char *name;
    kf_dtype dtype;
    kf_role role;
    int64_t integer;
    double real;
    const char *text, *path;
    size_t length;
} Request;

static void fulfil(void *context) {
    const Request *request = context;
    Graph *graph = request->graph;
    if (graph->frozen) fail(KF_BAD_INPUT, "a graph cannot change once it has been compiled");
    if ((unsigned)request->dtype >= DTYPE_COUNT)
        fail(KF_BAD_INPUT, "unknown dtype %d", request->dtype);
    if (request->count > MAX_NODES)
        fail(KF_UNSUPPORTED, "a list may have at most %d items", MAX_NODES);
    Value *operands = NEW_ARRAY(&graph->arena, Value, request->count);
    for (size_t i = 0; i < request->count; i++) {
        kf_value handle = request->handles[i];
        if (handle < 1 || handle > graph->handles.count)
            fail(KF_BAD_INPUT, "%d is not a value of this graph", handle);
        operands[i] = *graph->handles.items[handle - 1];
    }
    Value value = request->make(request, operands);
    PUSH(&graph->arena, graph->handles, arena_copy(&graph->arena, &value, sizeof value));
}

static kf_value submit(Request request) {
    bool failed_before = !request.graph;
    if (request.count && !request.handles) {
        refuse(KF_BAD_INPUT, "the array of values is NULL");
        return KF_NO_VALUE;
    }
    for (size_t i = 0; i < request.count; i++) failed_before |= request.handles[i] == KF_NO_VALUE;
    if (failed_before && failure_status() == KF_OK)
        refuse(KF_BAD_INPUT, "a graph or value is missing");
    if (failed_before || attempt(fulfil, &request) != KF_OK) return KF_NO_VALUE;
    return request.graph->handles.count;
}

static const char *name_of(const Request *request) {
    if (!request->name) fail(KF_BAD_INPUT, "a name or string is NULL");
    return request->name;
}

#define MAKER(name)                                                                                \
    static Value name(const Request *r __attribute__((unused)),                                    \
                      const Value *operands __attribute__((unused)))

MAKER(make_none) { return (Value){0}; }
MAKER(make_bool) { return value_bool(r->graph, r->integer); }
MAKER(make_int) { return value_int(r->graph, r->integer); }
MAKER(make_float) { return value_float(r->graph, r->real); }
MAKER(make_string) { return value_string(r->graph, name_of(r)); }
MAKER(make_type) { return value_dtype(r->dtype); }
MAKER(make_list) { return (Value){VALUE_LIST, .items = operands, .count = (int)r->count}; }
MAKER(make_size) { return value_size(graph_size(r->graph, name_of(r))); }
MAKER(make_scalar) { return graph_scalar(r->graph, name_of(r), r->dtype, operands); }
MAKER(make_call) { return graph_call(r->graph, name_of(r), (int)r->count, operands); }

MAKER(make_text_call) {
    return call_text(r->graph, r->text, r->length, r->path, r->name, (int)r->count, operands);
}

MAKER(make_named) {
    Value value = operands[0];
    value.keyword = value_string(r->graph, name_of(r)).string;
    return value;
}

MAKER(make_input) {
    if (r->role != KF_INPUT && r->role != KF_MUT)
        fail(KF_BAD_INPUT, "the role must be KF_INPUT or KF_MUT");
    Dims shape = value_dims(operands, "a shape");
    return graph_input(r->graph, name_of(r), r->dtype, &shape, r->role);
}

MAKER(make_output) {
    graph_output(r->graph, name_of(r), operands[0]);
    return operands[0];
}

kf_value kf_none(kf_graph *graph) { return submit((Request){graph, make_none}); }
kf_value kf_bool(kf_graph *graph, int value) {
    return submit((Request){graph, make_bool, .integer = value});
}
kf_value kf_int(kf_graph *graph, int64_t value) {
    return submit((Request){graph, make_int, .integer = value});
}
kf_value kf_float(kf_graph *graph, double value) {
    return submit((Request){graph, make_float, .real = value});
}
kf_value kf_string(kf_graph *graph, const char *value) {
    return submit((Request){graph, make_string, .name = value});
}
kf_value kf_type(kf_graph *graph, kf_dtype dtype) {
    return submit((Request){graph, make_type, .dtype = dtype});
}
kf_value kf_size(kf_graph *graph, const char *name) {
    return submit((Request){graph, make_size, .name = name});
}

kf_value kf_list(kf_graph *graph, size_t count, const kf_value *items) {
    return submit((Request){graph, make_list, count, items});
}

kf_value kf_named(kf_graph *graph, const char *name, kf_value value) {
    return submit((Request){graph, make_named, 1, &value, name});
}

kf_value kf_input(kf_graph *graph, const char *name, kf_dtype dtype, kf_value shape, kf_role role) {
    return submit((Request){graph, make_input, 1, &shape, name, dtype, role});
}

kf_value kf_scalar(kf_graph *graph, const char *name, kf_dtype dtype, kf_value fallback) {
    return submit((Request){graph, make_scalar, 1, &fallback, name, dtype});
}

kf_value kf_call(kf_graph *graph, const char *function, size_t count, const kf_value *args) {
    return submit((Request){graph, make_call, count, args, function});
}

kf_value kf_call_text(kf_graph *graph, const char *text, size_t length, const char *path,
                      const char *entry, size_t count, const kf_value *args) {
    return submit((Request){graph, make_text_call, count, args, entry, .text = text, .path = path,
                            .length = length});
}

kf_status kf_output(kf_graph *graph, const char *name, kf_value value) {
    return submit((Request){graph, make_output, 1, &value, name}) ? KF_OK : failure_status();
}

static const Arg *arg_at(const kf_graph *graph, size_t index) {
    static const Arg missing;
    return index < kf_arg_count(graph) ? &graph->args.items[index] : &missing;
}

size_t kf_arg_count(const kf_graph *graph) { return graph ? (size_t)graph->args.count : 0; }
const char *kf_arg_name(const kf_graph *graph, size_t index) { return arg_at(graph, index)->name; }
kf_role kf_arg_role(const kf_graph *graph, size_t index) { return arg_at(graph, index)->role; }
kf_dtype kf_arg_dtype(const kf_graph *graph, size_t index) { return arg_at(graph, index)->dtype; }
int32_t kf_arg_rank(const kf_graph *graph, size_t index) {
    return arg_at(graph, index)->shape.rank;
}

typedef struct {
    const Graph *graph;
    const kf_tensor *inputs;
    size_t count, first, end; // of the inputs, and the arguments that are asked for
    int64_t *shapes;          // KF_MAX_RANK apart
} ShapeQuery;

static void find_shapes(void *context) {
    const ShapeQuery *query = context;
    const Graph *graph = query->graph;
    if (query->count != (size_t)graph->param_count || (query->count && !query->inputs))
        fail(KF_BAD_INPUT, "'%s' has %d parameters, not %zu", graph->name, graph->param_count,
             query->inputs ? query->count : 0);
    int64_t sizes[MAX_SYMBOLS];
    if (!__atomic_load_n(&graph->frozen, __ATOMIC_RELAXED)) graph_check_sizes_known(graph);
    graph_bind(graph, query->inputs, query->count, sizes);
    for (size_t a = query->first; a < query->end; a++) {
        const Dims *shape = &graph->args.items[a].shape;
        for (int d = 0; d < shape->rank; d++)
            query->shapes[(a - query->first) * KF_MAX_RANK + (size_t)d] =
                expr_evaluate(shape->at[d], sizes);
    }
}

kf_status kf_arg_shape(const kf_graph *graph, size_t index, const kf_tensor *inputs, size_t count,
                       int64_t *shape) {
    if (index >= kf_arg_count(graph))
        return refuse(KF_BAD_INPUT, "there is no argument %zu", index);
    if (!shape && kf_arg_rank(graph, index))
        return refuse(KF_BAD_INPUT, "the place for the shape is NULL");
    return attempt(find_shapes, &(ShapeQuery){graph, inputs, count, index, index + 1, shape});
}

kf_status find_output_shapes(const kf_graph *graph, const kf_tensor *inputs, size_t count,
                             int64_t (*shapes)[KF_MAX_RANK]) {
    if (count == kf_arg_count(graph)) return KF_OK;
    return attempt(find_shapes, &(ShapeQuery){graph, inputs, count, count, kf_arg_count(graph),
                                              (int64_t *)shapes});
}
