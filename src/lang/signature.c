// Parameters and their sizes: declared for the entry, and matched for a call.
#include "lang/lower.h"

#include <string.h>

const Expr *evaluate_size(Lowering *lowering, const Syntax *syntax) {
    lowering->scope->in_signature = true;
    Value size = evaluate(lowering, syntax);
    lowering->scope->in_signature = false;
    if (size.kind != VALUE_INT)
        FAIL_AT(lowering->source, syntax->place, "a size must be an integer, not %s",
                value_kind_name(&size));
    return size.integer;
}

// A name in `syntax` that has no value yet, or NULL.
static const Syntax *unknown_in(Lowering *lowering, const Syntax *syntax, int depth) {
    spend(lowering, 1);
    if (depth > MAX_NESTING) fail(KF_UNSUPPORTED, "a size may nest at most %d deep", MAX_NESTING);
    if (syntax->kind == SYNTAX_NAME) return find_variable(lowering, syntax->text) ? NULL : syntax;
    EACH (part, syntax->parts) {
        const Syntax *unknown = unknown_in(lowering, *part, depth + 1);
        if (unknown) return unknown;
    }
    return NULL;
}

static void set_parameter(Lowering *lowering, const Parameter *parameter, Value value) {
    set_variable(lowering, parameter->name, value)->is_mut = parameter->role == KF_MUT;
}

static Value scalar_argument(Graph *graph, const Parameter *parameter, Value given);

// ---- The entry ----

static Value declared(Lowering *lowering, const Parameter *parameter) {
    Graph *graph = lowering->graph;
    if (parameter->is_const) {
        if (!parameter->fallback)
            FAIL_AT(lowering->source, parameter->place,
                    "'%s' is `const`: give it a default, or launch the kernel from a `fn`",
                    parameter->name);
        return scalar_argument(graph, parameter, evaluate(lowering, parameter->fallback));
    }
    if (!parameter->shape) {
        Value fallback = parameter->fallback ? evaluate(lowering, parameter->fallback) : (Value){0};
        move_to(lowering, parameter->place);
        return graph_scalar(graph, parameter->name, parameter->dtype, &fallback);
    }
    Dims shape = {0};
    if (parameter->is_flat)
        dims_append(&shape,
                    graph_size(graph, formatted(&graph->arena, "%s_length", parameter->name)));
    EACH (size, parameter->shape->parts) {
        move_to(lowering, (*size)->place);
        for (const Syntax *name; (name = unknown_in(lowering, *size, 0));)
            set_variable(lowering, name->text, value_size(graph_size(graph, name->text)));
        dims_append(&shape, evaluate_size(lowering, *size));
    }
    move_to(lowering, parameter->place);
    return graph_input(graph, parameter->name, parameter->dtype, &shape, parameter->role);
}

void declare_parameters(Lowering *lowering) {
    const Definition *definition = lowering->scope->definition;
    EACH (parameter, definition->parameters) {
        Value value = declared(lowering, parameter);
        if ((value.kind != VALUE_INT || parameter->is_const) &&
            find_variable(lowering, parameter->name))
            fail(KF_BAD_INPUT, "'%s' is already the name of a size", parameter->name);
        set_parameter(lowering, parameter, value);
    }
    move_to(lowering, definition->place);
    graph_check_sizes_known(lowering->graph);
}

// ---- Calls ----

static Value scalar_argument(Graph *graph, const Parameter *parameter, Value given) {
    kf_dtype dtype = parameter->dtype;
    const char *message = formatted(&graph->arena, "'%s' must be a number that fits in %s",
                                    parameter->name, dtype_name(dtype));
    if (given.kind != VALUE_INT && given.kind != VALUE_NUMBER)
        fail(KF_BAD_INPUT, "%s, not %s", message, value_kind_name(&given));
    Tensor node = value_node(graph, &given);
    if (parameter->is_const && node->kind != NODE_CONST)
        fail(KF_BAD_INPUT, "'%s' is `const`, so it must be known at compile time", parameter->name);
    if (is_float(dtype))
        return (Value){VALUE_NUMBER, .node = node_cast(node_cast(node, dtype), KF_F64)};
    if (node->dtype != (dtype == KF_BOOL ? KF_BOOL : KF_I64)) fail(KF_BAD_INPUT, "%s", message);
    if (!given.integer || dtype == KF_I64) return given;
    ExprPool *pool = &graph->pool;
    graph_require(graph, expr_offset(pool, given.integer, -bits_to_int(dtype, bits_lowest(dtype))),
                  message);
    if (dtype != KF_U64)
        graph_require(graph,
                      expr_sub(pool, expr_const(pool, (int64_t)bits_highest(dtype)), given.integer),
                      message);
    return given;
}

static Value tensor_argument(Graph *graph, const Parameter *parameter, Value given) {
    const char *name = parameter->name;
    if (given.kind != VALUE_TENSOR)
        fail(KF_BAD_INPUT, "'%s' must be a tensor, not %s", name, value_kind_name(&given));
    if (given.node->dtype != parameter->dtype)
        fail(KF_BAD_INPUT, "'%s' must be %s, not %s", name, dtype_name(parameter->dtype),
             dtype_name(given.node->dtype));
    if (!parameter->is_flat && given.node->shape.rank != parameter->shape->parts.count)
        fail(KF_BAD_INPUT, "'%s' must have %d dimensions, not %d", name,
             parameter->shape->parts.count, given.node->shape.rank);
    if (parameter->role != KF_MUT) return value_tensor(value_refreshed(graph, given).node);
    if (!given.storage)
        fail(KF_BAD_INPUT, "'%s' must be given a `mut` parameter, or a view of one", name);
    return given;
}

static const Parameter *parameter_for(Lowering *lowering, int position, const char *keyword) {
    const Definition *definition = lowering->scope->definition;
    if (position >= definition->parameters.count)
        fail(KF_BAD_INPUT, "too many arguments: '%s' takes %d", definition->name,
             definition->parameters.count);
    if (!keyword) return &definition->parameters.items[position];
    EACH (parameter, definition->parameters) {
        spend(lowering, 1);
        if (!strcmp(parameter->name, keyword)) return parameter;
    }
    fail(KF_BAD_INPUT, "'%s' has no parameter named '%s'", definition->name, keyword);
}

static void bind(Lowering *lowering, const Parameter *parameter, Value given) {
    move_to(lowering, lowering->scope->called_at);
    if (find_variable(lowering, parameter->name))
        fail(KF_BAD_INPUT, "'%s' is given twice", parameter->name);
    set_parameter(lowering, parameter,
                  parameter->shape ? tensor_argument(lowering->graph, parameter, given)
                                   : scalar_argument(lowering->graph, parameter, given));
}

// Gives the one unknown name in `syntax` the value that makes it `size`, if undoing the arithmetic
// finds one. The caller checks the result.
static bool solve(Lowering *lowering, const Syntax *syntax, Value size) {
    if (!unknown_in(lowering, syntax, 0)) return false;
    if (syntax->kind == SYNTAX_NAME) return set_variable(lowering, syntax->text, size);
    if (syntax->kind != SYNTAX_BINARY) return false;
    bool on_left = unknown_in(lowering, syntax->parts.items[0], 0);
    const Syntax *open = syntax->parts.items[!on_left], *other = syntax->parts.items[on_left];
    if (unknown_in(lowering, other, 0)) return false;
    Graph *graph = lowering->graph;
    Value known = value_size(evaluate_size(lowering, other));
    const char *op = syntax->text;
    move_to(lowering, lowering->scope->called_at);
    if (!strcmp(op, "add")) return solve(lowering, open, CALL(graph, "sub", size, known));
    if (!strcmp(op, "mul")) return solve(lowering, open, CALL(graph, "floor_divide", size, known));
    if (!strcmp(op, "sub"))
        return solve(lowering, open, CALL(graph, on_left ? "add" : "sub", known, size));
    bool divided = on_left && (!strcmp(op, "div") || !strcmp(op, "floor_divide"));
    return divided && solve(lowering, open, CALL(graph, "mul", size, known));
}

static const Dims *given_shape(const Lowering *lowering, const Parameter *parameter) {
    return &find_variable(lowering, parameter->name)->value.node->shape;
}

// A bare name is the surest source of a size, so those come first.
static void solve_sizes(Lowering *lowering) {
    for (bool bare = true, found = true; found; bare = false) {
        found = bare;
        EACH (parameter, lowering->scope->definition->parameters) {
            for (int d = 0; parameter->shape && d < parameter->shape->parts.count; d++) {
                const Syntax *size = parameter->shape->parts.items[d];
                if (bare && size->kind != SYNTAX_NAME) continue;
                found |= solve(lowering, size, value_size(given_shape(lowering, parameter)->at[d]));
            }
        }
    }
}

static void check_shape(Lowering *lowering, const Parameter *parameter) {
    Graph *graph = lowering->graph;
    Dims wanted = {0};
    EACH (size, parameter->shape->parts) {
        const Syntax *unknown = unknown_in(lowering, *size, 0);
        if (unknown)
            FAIL_AT(lowering->source, unknown->place,
                    "the size '%s' cannot be worked out from the parameters' shapes",
                    unknown->text);
        dims_append(&wanted, evaluate_size(lowering, *size));
    }
    const Dims *given = given_shape(lowering, parameter);
    if (dims_equal(given, &wanted)) return;
    Arena *arena = lowering->source->arena;
    const char *message = formatted(arena, "'%s' must have shape %s, not %s", parameter->name,
                                    dims_string(arena, &wanted), dims_string(arena, given));
    move_to(lowering, lowering->scope->called_at);
    for (int d = 0; d < wanted.rank; d++)
        graph_require_equal(graph, given->at[d], wanted.at[d], message);
    // The body sees the declared shape, where a size of 1 broadcasts and a fixed size can be split.
    Variable *variable = find_variable(lowering, parameter->name);
    for (int d = 0; d < wanted.rank; d++)
        if (given->at[d]->lo == given->at[d]->hi) wanted.at[d] = given->at[d];
    Dims position = node_position(graph, &wanted);
    variable->value.node = node_view(variable->value.node, &wanted, &position);
}

void bind_parameters(Lowering *lowering, int count, const Value *args) {
    const Definition *definition = lowering->scope->definition;
    for (int i = 0; i < count; i++)
        bind(lowering, parameter_for(lowering, i, args[i].keyword), args[i]);
    EACH (parameter, definition->parameters) {
        if (find_variable(lowering, parameter->name)) continue;
        if (!parameter->fallback)
            FAIL_AT(lowering->source, lowering->scope->called_at, "'%s' is missing from the call",
                    parameter->name);
        bind(lowering, parameter, evaluate(lowering, parameter->fallback));
    }
    solve_sizes(lowering);
    EACH (parameter, definition->parameters)
        if (parameter->shape && !parameter->is_flat) check_shape(lowering, parameter);
}
