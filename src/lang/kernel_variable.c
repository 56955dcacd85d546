// Variables and assignments in kernels.
#include "lang/kernel.h"

#include <string.h>

// ---- Variables ----

Local *find_local(Writer *w, const char *name) {
    EACH (local, w->flow.locals)
        if (!strcmp(local->name, name)) return local;
    return NULL;
}

void add_local(Writer *w, const char *name, Item item, const char *fixed) {
    if (find_local(w, name)) fail(KF_BAD_INPUT, "'%s' is already defined", name);
    if (w->flow.locals.count == MAX_VARIABLES)
        fail(KF_UNSUPPORTED, "a kernel may have at most %d names at once", MAX_VARIABLES);
    PUSH(w->arena, w->flow.locals, (Local){name, item, fixed});
}

static Local *assignable(Local *local) {
    if (local->item.view)
        fail(KF_BAD_INPUT, "'%s' is %s: write %s[...] = to store in it", local->name, local->fixed,
             local->name);
    if (local->fixed)
        fail(KF_BAD_INPUT, "'%s' is %s, and cannot change", local->name, local->fixed);
    return local;
}

// A variable keeps the type of its first value.
static void set_local(Writer *w, const char *name, Item item) {
    Local *local = find_local(w, name);
    if (!local && item.view) {
        add_local(w, name, item, "a slice, not a copy made by vector()");
        return;
    }
    if (!local) {
        add_local(w, name, item_of(k_named(number_of(w, item), name)), NULL);
        return;
    }
    Type type = assignable(local)->item.val->type;
    Val value = number_like(w, item, type.dtype);
    if (value->type.dtype != type.dtype ||
        (value->type.lanes > 1 && value->type.lanes != type.lanes))
        fail(KF_BAD_INPUT, "'%s' is %s, but this value is %s: cast it, or start with %s = %s(...)",
             name, type_string(w, type), type_string(w, value->type), name,
             type_string(w, value->type));
    local->item.val = k_named(k_splat(value, type.lanes), name);
}

// ---- Assignments ----

Local *assigned_local(Writer *w, const Syntax *target) {
    const Syntax *owner = target->kind == SYNTAX_SUBSCRIPT ? target->parts.items[0] : target;
    Local *local = owner->kind == SYNTAX_NAME ? find_local(w, owner->text) : NULL;
    return local && !local->item.view ? local : NULL;
}

static void assign(Writer *w, const Syntax *target, Item item) {
    w->source->at = target->place;
    if (target->kind == SYNTAX_LIST) fail(KF_BAD_INPUT, "expected as many values as targets");
    if (target->kind == SYNTAX_NAME) {
        set_local(w, target->text, item);
    } else if (assigned_local(w, target)) {
        Val vector = assignable(assigned_local(w, target))->item.val;
        Val replaced = replace_lanes(w, vector, target, item); // This may move the variables.
        assigned_local(w, target)->item.val = replaced;
    } else {
        if (item.view) item = item_of(number_of(w, item));
        const View *view = evaluate_place(w, target).view;
        if (!view) fail(KF_BAD_INPUT, "only an array or a variable can be assigned into");
        store_view(w, view, item);
    }
}

// An atomic, say, in a subscript that is evaluated twice.
static bool has_command(const Syntax *syntax, int depth) {
    bool found = is_command(syntax);
    if (depth < MAX_DEPTH)
        EACH (part, syntax->parts) found = found || has_command(*part, depth + 1);
    return found;
}

static void augment(Writer *w, const Statement *statement) {
    const Syntax *target = statement->target;
    Item place = evaluate_place(w, target);
    if (!place.view && has_command(target, 0))
        fail(KF_BAD_INPUT, "give this lane's number a name first");
    Item args[] = {item_of(number_of(w, place)), evaluate_item(w, statement->value)};
    w->source->at = statement->place;
    Item result = apply_operator_to(w, statement->function, 2, args);
    w->source->at = target->place;
    if (place.view)
        store_view(w, place.view, result);
    else
        assign(w, target, result);
}

// In `a, b = b, a` all values come before any assignment.
static void assign_all(Writer *w, const Syntax *target, const Syntax *value) {
    bool unpacks = target->kind == SYNTAX_LIST && value->kind == SYNTAX_LIST &&
                   target->parts.count == value->parts.count;
    int count = unpacks ? value->parts.count : 1;
    Item *items = NEW_ARRAY(w->arena, Item, count);
    for (int i = 0; i < count; i++) {
        const Syntax *own = unpacks ? target->parts.items[i] : target;
        items[i] = evaluate_item(w, unpacks ? value->parts.items[i] : value);
        if (items[i].view && own->kind == SYNTAX_SUBSCRIPT)
            items[i] = item_of(number_of(w, items[i]));
    }
    for (int i = 0; i < count; i++) assign(w, unpacks ? target->parts.items[i] : target, items[i]);
}

void run_plain(Writer *w, const Statement *statement) {
    if (statement->function) {
        augment(w, statement);
    } else if (statement->target) {
        assign_all(w, statement->target, statement->value);
    } else {
        evaluate_item(w, statement->value);
        if (!is_command(statement->value))
            fail(KF_BAD_INPUT, "this value is not used: assign it to a name");
    }
}

void declare_constant(Writer *w, const Statement *statement) {
    Item item = evaluate_item(w, statement->value);
    if (item.view || (item.val && item.val->kind != I_CONST))
        fail(KF_BAD_INPUT, "a `const` must be known at compile time");
    w->source->at = statement->place;
    add_local(w, statement->target->text, item, "`const`");
}
