// Literals, names and operators.
#include "lang/lower.h"

#include "base/spelling.h"

#include <inttypes.h>
#include <string.h>

static Value evaluate_name(Lowering *lowering, const Syntax *name) {
    const Variable *variable = find_variable(lowering, name->text);
    if (variable) return variable->value;
    kf_dtype dtype;
    if (dtype_parse(name->text, &dtype)) return value_dtype(dtype);
    if (word_among(name->text, "torch F"))
        fail(KF_BAD_INPUT, "functions and dtypes take no '%s.' before them", name->text);
    Spelling spelling = {lowering->source->arena, name->text};
    EACH (known, lowering->scope->variables) spelling_consider(&spelling, (*known)->name);
    fail(KF_BAD_INPUT, "'%s' is not defined%s", name->text, spelling_hint(&spelling));
}

static Value evaluate_list(Lowering *lowering, const Syntax *list) {
    Value *items = NEW_ARRAY(lowering->source->arena, Value, list->parts.count);
    for (int i = 0; i < list->parts.count; i++) items[i] = evaluate(lowering, list->parts.items[i]);
    return (Value){VALUE_LIST, .items = items, .count = list->parts.count};
}

static Value joined_lists(Arena *arena, Value left, Value right) {
    int count = left.count + right.count;
    Value *items = NEW_ARRAY(arena, Value, count);
    for (int i = 0; i < count; i++)
        items[i] = i < left.count ? left.items[i] : right.items[i - left.count];
    return (Value){VALUE_LIST, .items = items, .count = count};
}

static Value exact_quotient(Lowering *lowering, Value left, Value right) {
    Graph *graph = lowering->graph;
    Arena *arena = lowering->source->arena;
    const char *message =
        formatted(arena, "%s must be a multiple of %s", expr_string(arena, left.integer),
                  expr_string(arena, right.integer));
    graph_require(graph, expr_offset(&graph->pool, right.integer, -1),
                  "a size's divisor must be positive");
    const Expr *quotient = expr_div(&graph->pool, left.integer, right.integer);
    graph_require_equal(graph, expr_mul(&graph->pool, quotient, right.integer), left.integer,
                        message);
    return value_size(quotient);
}

// A tensor's integers wrap, but Python's do not, and nor does `+` or `*` of two constants.
static void check_constants(const char *function, int64_t left, int64_t right) {
    bool shifts_left = !strcmp(function, "bitwise_left_shift");
    if (right < 0 && (shifts_left || !strcmp(function, "bitwise_right_shift")))
        fail(KF_BAD_INPUT, "a shift's count cannot be negative");
    if (!shifts_left && strcmp(function, "pow") != 0) return;
    int64_t result = shifts_left ? left : 1, factor = shifts_left ? 2 : left;
    for (int64_t step = 0; step < MIN(right, 64); step++)
        if (__builtin_mul_overflow(result, factor, &result))
            fail(KF_BAD_INPUT,
                 "%" PRId64 " %s %" PRId64
                 " does not fit in i64; for a float, write 2.0 ** 64 or 1e20",
                 left, shifts_left ? "<<" : "**", right);
}

static bool is_constant(const Expr *integer) { return integer->lo == integer->hi; }

Value apply_operator(Lowering *lowering, const char *function, Value left, Value right) {
    Graph *graph = lowering->graph;
    bool integers = left.kind == VALUE_INT && right.kind == VALUE_INT;
    if (integers && is_constant(left.integer) && is_constant(right.integer))
        check_constants(function, left.integer->lo, right.integer->lo);
    if (!strcmp(function, "add") && left.kind == VALUE_LIST && right.kind == VALUE_LIST)
        return joined_lists(lowering->source->arena, left, right);
    if (!strcmp(function, "div") && integers && lowering->scope->in_signature)
        return exact_quotient(lowering, left, right);
    if (!strcmp(function, "div") && left.kind != VALUE_TENSOR && right.kind == VALUE_TENSOR)
        return CALL(graph, "mul", CALL(graph, "reciprocal", right), left); // As PyTorch rounds it.
    if (!strcmp(function, "pow") && integers && right.integer->hi < 0)     // 2 ** -1 is 0.5.
        left = CALL(graph, "mul", left, value_float(graph, 1));
    return CALL(graph, function, left, right);
}

static Value evaluate_operator(Lowering *lowering, const Syntax *syntax) {
    Value left = evaluate(lowering, syntax->parts.items[0]), right = {0};
    if (syntax->kind == SYNTAX_BINARY) right = evaluate(lowering, syntax->parts.items[1]);
    move_to(lowering, syntax->place);
    if (syntax->kind == SYNTAX_BINARY) return apply_operator(lowering, syntax->text, left, right);
    if (syntax->text) return graph_call(lowering->graph, syntax->text, 1, &left);
    value_node(lowering->graph, &left); // Refuses what is not a number.
    return left;
}

static Value evaluate_kind(Lowering *lowering, const Syntax *syntax) {
    Graph *graph = lowering->graph;
    switch (syntax->kind) {
    case SYNTAX_BOOL: return value_bool(graph, syntax->integer);
    case SYNTAX_INT: return value_int(graph, syntax->integer);
    case SYNTAX_FLOAT: return value_float(graph, syntax->real);
    case SYNTAX_STRING: return value_string(graph, syntax->text);
    case SYNTAX_NAME: return evaluate_name(lowering, syntax);
    case SYNTAX_LIST: return evaluate_list(lowering, syntax);
    case SYNTAX_UNARY:
    case SYNTAX_BINARY: return evaluate_operator(lowering, syntax);
    case SYNTAX_CALL:
    case SYNTAX_METHOD: return evaluate_call(lowering, syntax);
    case SYNTAX_ATTRIBUTE: return evaluate_attribute(lowering, syntax);
    case SYNTAX_SUBSCRIPT: return evaluate_subscript(lowering, syntax, false);
    default: return (Value){0};
    }
}

Value evaluate(Lowering *lowering, const Syntax *syntax) {
    lowering->source->at = syntax->place;
    if (lowering->depth++ > MAX_DEPTH)
        fail(KF_UNSUPPORTED, "an expression may chain at most %d operations", MAX_DEPTH);
    Value value = evaluate_kind(lowering, syntax);
    spend(lowering, 1 + (value.kind == VALUE_LIST ? value.count : 0));
    lowering->depth--;
    return value;
}
