// Expressions in kernels.
#include "lang/kernel.h"

#include "base/spelling.h"

#include <string.h>

#define POSITIONS "thread threads block blocks global"

Val integer_of(Writer *w, Item item, const char *what) {
    Val value = number_of(w, item);
    if (!is_integer(value->type.dtype) || value->type.lanes > 1)
        fail(KF_BAD_INPUT, "%s must be an integer, not %s", what, type_string(w, value->type));
    return k_convert(value, KF_I64);
}

Val evaluate_integer(Writer *w, const Syntax *syntax, const char *what) {
    return integer_of(w, evaluate_item(w, syntax), what);
}

int64_t evaluate_constant(Writer *w, const Syntax *syntax, const char *what) {
    Val value = evaluate_integer(w, syntax, what);
    if (value->kind != I_CONST) fail(KF_BAD_INPUT, "%s must be known at compile time", what);
    return (int64_t)value->imm;
}

Val evaluate_condition(Writer *w, const Syntax *syntax) {
    Val value = number_of(w, evaluate_item(w, syntax));
    if (value->type.dtype != KF_BOOL || value->type.lanes > 1)
        fail(KF_BAD_INPUT, "a condition must be one bool, not %s%s", type_string(w, value->type),
             value->type.lanes > 1 ? ": use any(), all() or where()" : "");
    return value;
}

// ---- Names ----

static Item evaluate_name(Writer *w, const char *name) {
    const Local *local = find_local(w, name);
    if (local) return local->item;
    Val position = subgroup_position(w, name);
    if (position) return item_of(position);
    kf_dtype dtype;
    if (dtype_parse(name, &dtype)) return (Item){.literal = value_dtype(dtype)};
    if (word_among(name, POSITIONS))
        fail(KF_BAD_INPUT, "'%s' has three dimensions: write %s.x, .y or .z", name, name);
    Spelling spelling = {w->arena, name};
    EACH (known, w->flow.locals) spelling_consider(&spelling, known->name);
    spelling_consider(&spelling, POSITIONS " lane lanes subgroup subgroups");
    fail(KF_BAD_INPUT, "'%s' is not defined%s", name, spelling_hint(&spelling));
}

static Item evaluate_field(Writer *w, const Syntax *attribute) {
    const Syntax *owner = attribute->parts.items[0];
    const char *name = attribute->text;
    bool is_axis = word_among(name, "x y z");
    if (owner->kind == SYNTAX_NAME && word_among(owner->text, POSITIONS)) {
        bool hidden = find_local(w, owner->text);
        if (hidden && is_axis)
            fail(KF_BAD_INPUT, "a variable hides the position '%s': rename it", owner->text);
        if (!hidden && !is_axis) fail(KF_BAD_INPUT, "'%s' has only .x, .y and .z", owner->text);
        if (!hidden) return item_of(position_along(w, owner->text, *name - 'x'));
    }
    Item item = evaluate_place(w, owner);
    w->source->at = attribute->place;
    if (strcmp(name, "dtype") != 0)
        fail(KF_BAD_INPUT, "there is no attribute '%s': a kernel has .dtype and .shape[d]", name);
    return (Item){.literal =
                      value_dtype(item.view ? item.view->dtype : number_of(w, item)->type.dtype)};
}

static Item evaluate_part(Writer *w, const Syntax *subscript) {
    const Syntax *owner = subscript->parts.items[0];
    bool of_shape = owner->kind == SYNTAX_ATTRIBUTE && !strcmp(owner->text, "shape");
    Item item = evaluate_place(w, of_shape ? owner->parts.items[0] : owner);
    if (of_shape) {
        int rank = item.view ? item.view->rank : 0;
        int64_t dim = evaluate_constant(w, subscript->parts.items[1], "a dimension");
        if (!item.view || subscript->parts.count > 2 || dim < -rank || dim >= rank)
            fail(KF_BAD_INPUT, "there is no such dimension among these %d", rank);
        return item_of(item.view->sizes[dim < 0 ? dim + rank : dim]);
    }
    if (item.view) return (Item){.view = subscript_view(w, item.view, subscript)};
    return item_of(subscript_vector(w, number_of(w, item), subscript));
}

// ---- Choices ----

// Whether evaluating it where it is not needed can do no harm.
static bool is_harmless(const Syntax *syntax, int depth) {
    enum { DEEPEST = 8 };
    if (depth > DEEPEST || syntax->kind == SYNTAX_SUBSCRIPT || syntax->kind == SYNTAX_CALL ||
        syntax->kind == SYNTAX_METHOD ||
        (syntax->kind == SYNTAX_BINARY && word_among(syntax->text, "floor_divide remainder")))
        return false;
    EACH (part, syntax->parts)
        if (!is_harmless(*part, depth + 1)) return false;
    return true;
}

static Item evaluate_logic(Writer *w, const Syntax *syntax) {
    bool both = syntax->kind == SYNTAX_AND;
    const Syntax *second = syntax->parts.items[1];
    Val first = evaluate_condition(w, syntax->parts.items[0]);
    if (k_is(first, !both)) return item_of(first);
    if (first->kind == I_CONST) return item_of(evaluate_condition(w, second));
    if (is_harmless(second, 0))
        return item_of(k_op2(both ? OP_AND : OP_OR, first, evaluate_condition(w, second)));
    Fork fork = fork_if(w, both ? first : k_not(first));
    Val other = evaluate_condition(w, second);
    fork_else(w, &fork);
    fork_end(w, &fork);
    return item_of(k_merge(fork.branch, other, k_whole(other, !both)));
}

// A slice is read within the side that names it.
static Item evaluate_side(Writer *w, const Syntax *syntax) {
    Item item = evaluate_item(w, syntax);
    return value_is_numeric(&item.literal) ? item : item_of(number_of(w, item));
}

static Item evaluate_choice(Writer *w, const Syntax *syntax) {
    Syntax *const *parts = syntax->parts.items;
    Val condition = evaluate_condition(w, parts[1]);
    if (condition->kind == I_CONST) return evaluate_item(w, parts[condition->imm ? 0 : 2]);
    Fork fork = fork_if(w, condition);
    Item sides[2] = {evaluate_side(w, parts[0])};
    fork_else(w, &fork);
    sides[1] = evaluate_side(w, parts[2]);
    fork_end(w, &fork);
    for (int side = 0; side < 2; side++) {
        Val value = sides[side].val;
        if (!value || value->home->open) continue;
        Val nothing = k_whole(value, 0);
        sides[side].val = k_merge(fork.branch, side ? nothing : value, side ? value : nothing);
    }
    w->source->at = syntax->place;
    return APPLY(w, "where", item_of(condition), sides[0], sides[1]);
}

// ---- Any expression ----

static Item evaluate_operator(Writer *w, const Syntax *syntax) {
    Item args[2] = {0};
    for (int i = 0; i < syntax->parts.count; i++)
        args[i] = evaluate_side(w, syntax->parts.items[i]);
    w->source->at = syntax->place;
    return syntax->text ? apply_operator_to(w, syntax->text, syntax->parts.count, args) : args[0];
}

Item apply_operator_to(Writer *w, const char *function, int count, const Item *args) {
    if (!function_is_elementwise(function))
        fail(KF_BAD_INPUT, "a kernel has no '@': use dot() for vectors");
    return apply_function(w, function, count, args, NULL);
}

static Item evaluate_kind(Writer *w, const Syntax *syntax) {
    Graph *library = w->library;
    switch (syntax->kind) {
    case SYNTAX_NONE: return (Item){0};
    case SYNTAX_BOOL: return (Item){.literal = value_bool(library, syntax->integer)};
    case SYNTAX_INT: return (Item){.literal = value_int(library, syntax->integer)};
    case SYNTAX_FLOAT: return (Item){.literal = value_float(library, syntax->real)};
    case SYNTAX_STRING: return (Item){.literal = value_string(library, syntax->text)};
    case SYNTAX_NAME: return evaluate_name(w, syntax->text);
    case SYNTAX_UNARY:
    case SYNTAX_BINARY: return evaluate_operator(w, syntax);
    case SYNTAX_CALL:
    case SYNTAX_METHOD: return evaluate_kernel_call(w, syntax);
    case SYNTAX_ATTRIBUTE: return evaluate_field(w, syntax);
    case SYNTAX_SUBSCRIPT: return evaluate_part(w, syntax);
    case SYNTAX_NOT: return item_of(k_not(evaluate_condition(w, syntax->parts.items[0])));
    case SYNTAX_AND:
    case SYNTAX_OR: return evaluate_logic(w, syntax);
    case SYNTAX_CHOICE: return evaluate_choice(w, syntax);
    case SYNTAX_LIST: fail(KF_BAD_INPUT, "a kernel has no lists: use vector(a, b), or an array");
    default: fail(KF_BAD_INPUT, "expected one index here");
    }
}

Item evaluate_place(Writer *w, const Syntax *syntax) {
    w->source->at = syntax->place;
    if (++w->depth > MAX_DEPTH)
        fail(KF_UNSUPPORTED, "an expression may chain at most %d operations", MAX_DEPTH);
    take_steps(w, 1);
    Item item = evaluate_kind(w, syntax);
    w->depth--;
    w->source->at = syntax->place;
    return item;
}

Item evaluate_item(Writer *w, const Syntax *syntax) {
    Item item = evaluate_place(w, syntax);
    return item.view && !item.view->rank ? item_of(load_view(w, item.view)) : item;
}
