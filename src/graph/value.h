// What a front end passes to the function library and gets back.
#pragma once

#include "graph/graph.h"

typedef enum {
    VALUE_NONE,
    VALUE_INT,    // `integer`: a literal, a size, or an integer scalar parameter
    VALUE_NUMBER, // `node`, of rank 0: a float or bool that promotes as a Python number does
    VALUE_TENSOR,
    VALUE_LIST,
    VALUE_DTYPE,
    VALUE_STRING,
} ValueKind;

typedef struct Value {
    ValueKind kind;
    kf_dtype dtype;
    const char *keyword; // set on a keyword argument
    const Expr *integer;
    Tensor node;
    Tensor storage; // the version of the `mut` parameter that this tensor is a view of, if any
    const char *string;
    const struct Value *items;
    int count;
} Value;

Value value_int(Graph *graph, int64_t value);
Value value_size(const Expr *size);
Value value_float(Graph *graph, double value);
Value value_bool(Graph *graph, bool value);
Value value_tensor(Tensor node);
Value value_dtype(kf_dtype dtype);
// These copy what they are given.
Value value_string(Graph *graph, const char *string);
Value value_list(Graph *graph, int count, const Value *items);
Value value_shape(Graph *graph, const Dims *shape);

// "an integer", "a tensor"... for messages.
const char *value_kind_name(const Value *value);
bool value_is_numeric(const Value *value);
// A tensor, or a number as a tensor of rank 0 (i64, f64 or bool).
Tensor value_node(Graph *graph, const Value *value);
// A list of integers, or one integer.
Dims value_dims(const Value *value, const char *what);
// A view of a `mut` parameter shows every update made so far; any other value stays as it is.
Value value_refreshed(Graph *graph, Value value);
// A value that is no view of a `mut` parameter, yet is that parameter's node, gets its own.
Value value_detached(Graph *graph, Value value);

Value graph_input(Graph *graph, const char *name, kf_dtype dtype, const Dims *shape, kf_role role);
// `fallback` is a literal, or none.
Value graph_scalar(Graph *graph, const char *name, kf_dtype dtype, const Value *fallback);
void graph_output(Graph *graph, const char *name, Value value);
// Stores `source` in `target`, a view of a `mut` parameter.
void graph_assign(Graph *graph, const Value *target, Tensor source);
// The same, but the values may join what is there.
void graph_join(Graph *graph, const Value *target, Tensor source, Join join, Op op);
