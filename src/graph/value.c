#include "graph/value.h"

#include <string.h>

Value value_size(const Expr *size) { return (Value){VALUE_INT, .integer = size}; }
Value value_int(Graph *graph, int64_t value) { return value_size(expr_const(&graph->pool, value)); }
Value value_tensor(Tensor node) { return (Value){VALUE_TENSOR, .node = node}; }
Value value_dtype(kf_dtype dtype) { return (Value){VALUE_DTYPE, .dtype = dtype}; }

Value value_float(Graph *graph, double value) {
    return (Value){VALUE_NUMBER,
                   .node = node_const(graph, KF_F64, bits_from_double(KF_F64, value))};
}

Value value_bool(Graph *graph, bool value) {
    return (Value){VALUE_NUMBER, .node = node_const(graph, KF_BOOL, value)};
}

Value value_string(Graph *graph, const char *string) {
    return (Value){VALUE_STRING, .string = arena_string(&graph->arena, string, strlen(string))};
}

Value value_list(Graph *graph, int count, const Value *items) {
    items = arena_copy(&graph->arena, items, (size_t)count * sizeof *items);
    return (Value){VALUE_LIST, .items = items, .count = count};
}

Value value_shape(Graph *graph, const Dims *shape) {
    Value items[KF_MAX_RANK];
    for (int d = 0; d < shape->rank; d++) items[d] = value_size(shape->at[d]);
    return value_list(graph, shape->rank, items);
}

const char *value_kind_name(const Value *value) {
    static const char *const names[] = {"none",   "an integer", "a number", "a tensor",
                                        "a list", "a dtype",    "a string"};
    return names[value->kind];
}

bool value_is_numeric(const Value *value) { return value->node || value->integer; }

Tensor value_node(Graph *graph, const Value *value) {
    if (!value_is_numeric(value))
        fail(KF_BAD_INPUT, "expected a tensor or a number, not %s", value_kind_name(value));
    return value->node ? value->node : node_index(graph, &(Dims){0}, value->integer);
}

Dims value_dims(const Value *value, const char *what) {
    bool list = value->kind == VALUE_LIST;
    Dims dims = {0};
    for (int i = 0; i < (list ? value->count : 1); i++) {
        const Value *item = list ? &value->items[i] : value;
        if (item->kind != VALUE_INT)
            fail(KF_BAD_INPUT, "%s takes integers, not %s", what, value_kind_name(item));
        dims_append(&dims, item->integer);
    }
    return dims;
}

Value graph_input(Graph *graph, const char *name, kf_dtype dtype, const Dims *shape, kf_role role) {
    Value value = value_tensor(graph_add_arg(graph, name, role, dtype, shape)->node);
    if (role == KF_MUT) value.storage = value.node;
    return value;
}

Value graph_scalar(Graph *graph, const char *name, kf_dtype dtype, const Value *fallback) {
    Tensor given = fallback->kind == VALUE_NONE ? NULL : value_node(graph, fallback);
    if (given && (given->kind != NODE_CONST || fallback->kind == VALUE_TENSOR))
        fail(KF_BAD_INPUT, "the default of '%s' must be a literal", name);
    Bits bits = given ? bits_cast(dtype, given->dtype, given->bits) : 0;
    if (given && !is_float(dtype) &&
        bits_to_double(dtype, bits) != bits_to_double(given->dtype, given->bits))
        fail(KF_BAD_INPUT, "the default of '%s' does not fit in %s", name, dtype_name(dtype));
    Arg *arg = graph_add_arg(graph, name, KF_SCALAR, dtype, &(Dims){0});
    arg->has_default = given != NULL;
    arg->fallback = bits;
    if (arg->symbol) return value_size(arg->symbol->self);
    return (Value){VALUE_NUMBER,
                   .node = is_float(dtype) ? node_cast(arg->node, KF_F64) : arg->node};
}

void graph_output(Graph *graph, const char *name, Value value) {
    value = value_refreshed(graph, value);
    Tensor node = value_node(graph, &value);
    // An output is a copy made now, whatever is done to a `mut` parameter afterwards.
    graph_add_arg(graph, name, KF_OUTPUT, node->dtype, &node->shape)->node = node;
}
