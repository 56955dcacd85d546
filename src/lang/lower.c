// Variables, statements and functions.
#include "lang/lower.h"

#include <string.h>

Variable *find_variable(const Lowering *lowering, const char *name) {
    return table_find(&lowering->scope->by_name, name, strlen(name));
}

Variable *set_variable(Lowering *lowering, const char *name, Value value) {
    Arena *arena = lowering->source->arena;
    Variable *variable = find_variable(lowering, name);
    if (!variable) {
        variable = NEW(arena, Variable);
        *table_slot(&lowering->scope->by_name, arena, name, strlen(name)) = variable;
        PUSH(arena, lowering->scope->variables, variable);
    }
    value.keyword = NULL;
    *variable = (Variable){name, value};
    return variable;
}

void move_to(Lowering *lowering, Place place) {
    lowering->source->at = place;
    lowering->graph->place = place_string(lowering->source, place);
}

void spend(Lowering *lowering, int steps) {
    lowering->steps += steps;
    if (lowering->steps > MAX_STEPS)
        fail(KF_UNSUPPORTED, "a function may take at most %d steps, with its calls inlined",
             MAX_STEPS);
}

static Value subscript_target(Lowering *lowering, const Syntax *target) {
    Value view = evaluate_subscript(lowering, target, true);
    move_to(lowering, target->place);
    if (!view.storage)
        fail(KF_BAD_INPUT, "only a `mut` parameter, or a view of one, can be assigned into");
    return view;
}

static void assign(Lowering *lowering, const Syntax *target, Value value) {
    move_to(lowering, target->place);
    spend(lowering, 1);
    if (target->kind == SYNTAX_SUBSCRIPT) {
        Value view = subscript_target(lowering, target);
        CALL(lowering->graph, "copy_", view, value);
    } else if (target->kind == SYNTAX_NAME) {
        const Variable *known = find_variable(lowering, target->text);
        if (known && known->is_mut)
            fail(KF_BAD_INPUT,
                 "'%s' is a `mut` parameter: write %s[...] = to update it, or use a new name",
                 known->name, known->name);
        set_variable(lowering, target->text, value);
    } else {
        if (value.kind != VALUE_LIST)
            fail(KF_BAD_INPUT, "only a list can be unpacked, not %s", value_kind_name(&value));
        if (value.count != target->parts.count)
            fail(KF_BAD_INPUT, "cannot unpack %d values into %d", value.count, target->parts.count);
        for (int i = 0; i < value.count; i++)
            assign(lowering, target->parts.items[i], value.items[i]);
    }
}

static void augment(Lowering *lowering, const Statement *statement) {
    const Syntax *target = statement->target;
    Value old = target->kind == SYNTAX_NAME ? evaluate(lowering, target)
                                            : subscript_target(lowering, target);
    Value operand = evaluate(lowering, statement->value);
    move_to(lowering, statement->place);
    Value result = apply_operator(lowering, statement->function, old, operand);
    if (result.kind == VALUE_LIST) spend(lowering, result.count);
    if (old.kind == VALUE_TENSOR) result = updated_in_place(lowering->graph, old, result);
    if (!old.storage) set_variable(lowering, target->text, result);
}

static Value run_body(Lowering *lowering) {
    const Definition *definition = lowering->scope->definition;
    if (definition->blocks) return launch_kernel(lowering);
    EACH (statement, definition->body) {
        if (statement->function) {
            augment(lowering, statement);
            continue;
        }
        Value value = evaluate(lowering, statement->value);
        if (statement->target) {
            assign(lowering, statement->target, value);
        } else if (!has_effect(lowering, statement->value)) {
            FAIL_AT(lowering->source, statement->value->place,
                    "this value is not used: assign it to a name, or return it");
        }
    }
    return definition->result ? evaluate(lowering, definition->result) : (Value){0};
}

static void enter(Lowering *lowering, const Definition *definition) {
    const Scope *caller = lowering->scope;
    int depth = caller ? caller->depth + 1 : 0;
    if (depth > MAX_CALL_DEPTH)
        fail(KF_UNSUPPORTED, "calls may nest at most %d deep", MAX_CALL_DEPTH);
    spend(lowering, definition->parameters.count);
    lowering->scope = NEW(lowering->source->arena, Scope);
    *lowering->scope = (Scope){definition, caller, lowering->source->at, depth};
}

Value lower_inlined(Lowering *lowering, const Definition *definition, int count,
                    const Value *args) {
    Scope *caller = lowering->scope;
    enter(lowering, definition);
    bind_parameters(lowering, count, args);
    Value result = run_body(lowering);
    lowering->scope = caller;
    return result;
}

// An output takes its variable's name, or else `fallback`. A list's items are numbered.
static void add_outputs(Lowering *lowering, const Syntax *syntax, Value value,
                        const char *fallback) {
    const char *name = syntax && syntax->kind == SYNTAX_NAME ? syntax->text : fallback;
    if (syntax) move_to(lowering, syntax->place);
    spend(lowering, 1);
    if (value.kind != VALUE_LIST) {
        graph_output(lowering->graph, name, value);
        return;
    }
    if (!syntax) fail(KF_BAD_INPUT, "an output must be a tensor or a number, not a list");
    for (int i = 0; i < value.count; i++)
        add_outputs(lowering, syntax->kind == SYNTAX_LIST ? syntax->parts.items[i] : NULL,
                    value.items[i], formatted(lowering->source->arena, "%s%d", name, i));
}

void lower_entry(Lowering *lowering, const Definition *definition) {
    Graph *graph = lowering->graph;
    move_to(lowering, definition->place);
    enter(lowering, definition);
    declare_parameters(lowering);
    Value result = run_body(lowering);
    for (int i = 0; i < definition->outputs.count; i++)
        graph_output(graph, definition->outputs.items[i].name,
                     result.items ? result.items[i] : result);
    if (!definition->blocks && result.kind != VALUE_NONE)
        add_outputs(lowering, definition->result, result, "out");
    bool gives_something = false;
    EACH (arg, graph->args) gives_something |= arg->role == KF_OUTPUT || arg->role == KF_MUT;
    if (!gives_something)
        FAIL_AT(lowering->source, definition->place,
                "'%s' returns nothing and has no `mut` parameter", definition->name);
    graph->place = NULL;
}
