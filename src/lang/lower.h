// Runs a syntax tree, with values that are nodes of a graph. Calls are inlined.
#pragma once

#include "graph/function.h"
#include "lang/syntax.h"

enum {
    MAX_STEPS = 200000, // expressions and list items evaluated, with every call inlined
    MAX_DEPTH = 1000,   // operators that wait for an operand, across calls
    MAX_CALL_DEPTH = 64,
};

typedef struct {
    const char *name;
    Value value;
    bool is_mut; // a `mut` parameter
} Variable;

// One call of a function.
typedef struct Scope {
    const Definition *definition;
    const struct Scope *caller;
    Place called_at;
    int depth;
    Table by_name;
    VEC(Variable *) variables;
    bool in_signature; // `/` divides exactly
} Scope;

typedef struct {
    Source *source;
    Module module;
    Graph *graph;
    Scope *scope;
    Table extremes; // the `items` of each list of values and indices
    int steps, depth;
    bool launches; // the graph now points into the syntax tree
} Lowering;

// ---- lower.c: variables, statements and functions ----

// Builds lowering->graph from `definition`.
void lower_entry(Lowering *lowering, const Definition *definition);
Value lower_inlined(Lowering *lowering, const Definition *definition, int count, const Value *args);
// NULL when there is none.
Variable *find_variable(const Lowering *lowering, const char *name);
Variable *set_variable(Lowering *lowering, const char *name, Value value);
// Failures from here on, and requirements that each run checks, name this place.
void move_to(Lowering *lowering, Place place);
// Counts work against MAX_STEPS.
void spend(Lowering *lowering, int steps);

// ---- signature.c. Both fill the current scope. ----

// Makes the parameters those of the graph.
void declare_parameters(Lowering *lowering);
// Checks a call's arguments against the parameters, and reads the sizes from them.
void bind_parameters(Lowering *lowering, int count, const Value *args);

// An integer, in which `/` divides exactly.
const Expr *evaluate_size(Lowering *lowering, const Syntax *syntax);

// ---- launch.c ----

// Adds a call of the kernel whose parameters are the current scope's, and returns its outputs.
Value launch_kernel(Lowering *lowering);

// ---- expression.c ----

Value evaluate(Lowering *lowering, const Syntax *syntax);
// The binary operator whose library function is `function`.
Value apply_operator(Lowering *lowering, const char *function, Value left, Value right);

// ---- call.c ----

Value evaluate_call(Lowering *lowering, const Syntax *call);
Value evaluate_attribute(Lowering *lowering, const Syntax *attribute);
// Whether a call can do more than return a value.
bool has_effect(const Lowering *lowering, const Syntax *syntax);
// What the tensor `target` becomes when an operation in place gives `result`.
Value updated_in_place(Graph *graph, Value target, Value result);

// ---- subscript.c ----

// A target stays a view of its tensor even where a tensor is the index.
Value evaluate_subscript(Lowering *lowering, const Syntax *subscript, bool is_target);
