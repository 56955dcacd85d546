// Opaque calls. A call is a group that nothing joins. Each port is found in memory where it already
// lies row-major; otherwise an anchor, which may fuse with what makes it, copies it there first.
#include "fuse/fuser.h"

static int new_buffer(Fuser *fuser, const Port *port) {
    PUSH(fuser->arena, fuser->result.buffers,
         (Buffer){port->dtype, shape_extent(fuser->pool, &port->shape)});
    return fuser->result.buffers.count - 1;
}

// Where element 0 of `shape` lies, if `offsets` then follow row-major. Else NULL.
static const Expr *row_major_start(Fuser *fuser, Tensor node, const Expr *offsets) {
    Dims position = node_own_position(node);
    const Expr *start =
        expr_sub(fuser->pool, offsets, shape_flatten(fuser->pool, &node->shape, &position));
    return start->varies ? NULL : start;
}

static bool suits_output(Fuser *fuser, Tensor node, int output) {
    Dims position = node_own_position(node);
    return row_major_start(fuser, node, dims_dot(fuser->pool, &position, &fuser->strides[output]));
}

// The stored node that `value` is a row-major stretch of, from `*start`, or NULL.
static Tensor find_stored(Fuser *fuser, Tensor value, const Expr **start) {
    Dims coords = node_own_position(value);
    Tensor node = value;
    for (; node->kind == NODE_VIEW && !node->args[1] && !fuser->facts[node->id].anchor;
         node = node->args[0])
        coords = view_source(fuser->pool, node, &coords);
    node = effective_version(fuser, node);
    const Anchor *anchor = fuser->facts[node->id].anchor;
    if (!anchor && node->kind != NODE_INPUT) return NULL;
    *start = row_major_start(fuser, value,
                             buffer_offset(fuser, stored_in(fuser, node), &node->shape, &coords));
    return *start ? node : NULL;
}

static bool is_version_of(Tensor node, Tensor update) {
    return update && (node->kind == NODE_INPUT || node->kind == NODE_UPDATE) &&
           node->arg == update->arg;
}

static bool is_gathered(Tensor view) {
    for (; view->kind == NODE_VIEW; view = view->args[0])
        if (view->args[1]) return true;
    return false;
}

// A port may use a `mut` parameter's memory only if no other port's update touches that.
static bool may_share(const Opaque *call, const Port *port, Tensor stored) {
    if (port->written && !is_version_of(stored, port->update)) return false;
    EACH (other, call->ports) {
        if (other == port || !other->update) continue;
        if (is_version_of(stored, other->update)) return false;
        // Its positions, which may come from this port's parameter, are read after the call.
        if (port->written && is_gathered(other->update->args[2])) return false;
    }
    return true;
}

static Anchor *add_member(Fuser *fuser, Group *group, Tensor node, int buffer) {
    Anchor *anchor = fuser->facts[node->id].anchor = add_anchor(fuser, node, -1);
    anchor->buffer = buffer;
    anchor->group = group;
    return anchor;
}

void anchor_call(Fuser *fuser, Tensor node, const int *first_output) {
    const Opaque *call = node->call;
    Arena *arena = fuser->arena;
    const Expr *zero = expr_const(fuser->pool, 0);
    Group *group = NEW(arena, Group);
    group->call = call;
    group->locations = NEW_ARRAY(arena, Location, call->ports.count);
    group->stored = NEW_ARRAY(arena, Tensor, call->ports.count);
    group->reason = "it is written by hand";
    Anchor needs = {0};
    for (int i = 0; i < call->ports.count; i++) {
        const Port *port = &call->ports.items[i];
        Location *location = &group->locations[i];
        bool has_value = port->value && !fuser->facts[port->value->id].empty;
        Tensor stored = has_value ? find_stored(fuser, port->value, &location->offset) : NULL;
        if (stored && may_share(call, port, stored)) {
            group->stored[i] = stored;
            PUSH(arena, needs.accesses, (Access){stored, zero});
            continue;
        }
        int output = port->written ? first_output[port->result->id] - 1 : -1;
        bool direct = output >= 0 && suits_output(fuser, port->result, output);
        *location = (Location){direct ? output : new_buffer(fuser, port), zero};
        if (has_value) PUSH(arena, needs.after, add_anchor(fuser, port->value, location->buffer));
    }
    Anchor *anchor = add_member(fuser, group, node, -1);
    anchor->accesses = needs.accesses;
    anchor->after = needs.after;
    for (int i = 0; i < call->ports.count; i++) {
        const Port *port = &call->ports.items[i];
        if (port->written && group->stored[i])
            add_member(fuser, group, port->update, -1);
        else if (port->written)
            add_member(fuser, group, port->result, group->locations[i].buffer);
    }
}

void order_call(Fuser *fuser, Anchor *anchor) {
    const Group *group = anchor->group;
    PUSH(fuser->arena, anchor->group->members, anchor);
    if (anchor->node->kind != NODE_CALL) return;
    for (int i = 0; i < group->call->ports.count; i++) {
        if (!group->stored[i]) continue;
        NodeFacts *facts = &fuser->facts[group->stored[i]->id];
        if (facts->anchor) PUSH(fuser->arena, anchor->after, facts->anchor);
        if (group->call->ports.items[i].written)
            EACH (reader, facts->readers) PUSH(fuser->arena, anchor->after, *reader);
        PUSH(fuser->arena, facts->readers, anchor);
    }
}

Region *lower_call(Fuser *fuser, const Group *group) {
    Region *region = NEW(fuser->arena, Region);
    *region = (Region){fuser->pool, .reason = group->reason, .call = group->call,
                       .locations = group->locations};
    PUSH(fuser->arena, region->labels, group->call->name);
    for (int i = 0; i < group->call->ports.count; i++)
        if (group->stored[i]) group->locations[i].buffer = stored_in(fuser, group->stored[i]);
    return region;
}
