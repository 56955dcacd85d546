// Updates in place. Each makes a new version of its parameter, so the graph stays a pure one.
#include "graph/value.h"

// The view or reinterpretation `node`, taken of `after` in place of `before`.
static Tensor replay(Tensor node, Tensor before, Tensor after, Table *done, int depth) {
    enum { MAX_DEPTH = 1000 };
    if (node == before) return after;
    if (!node || node->id < before->id || !node->args[0]) return node;
    if (depth > MAX_DEPTH)
        fail(KF_UNSUPPORTED, "a `mut` parameter may be viewed at most %d deep", MAX_DEPTH);
    void **slot = table_slot(done, &node->graph->arena, &node, sizeof(Tensor));
    if (*slot) return *slot;
    Node copy = *node;
    for (int i = 0; i < (node->kind == NODE_VIEW ? 1 : 3); i++)
        copy.args[i] = replay(node->args[i], before, after, done, depth + 1);
    return *slot = (void *)node_add(node->graph, copy);
}

Value value_refreshed(Graph *graph, Value value) {
    if (value.kind == VALUE_LIST) {
        Value *items = NEW_ARRAY(&graph->arena, Value, value.count);
        for (int i = 0; i < value.count; i++)
            items[i] =
                value.items[i].storage ? value_refreshed(graph, value.items[i]) : value.items[i];
        value.items = items;
    } else if (value.storage) {
        Tensor newest = graph->args.items[value.storage->arg].node;
        if (newest != value.storage)
            value.node = replay(value.node, value.storage, newest, &(Table){0}, 0);
        value.storage = newest;
    }
    return value;
}

Tensor node_detached(Tensor x) {
    bool stored = x->kind == NODE_INPUT || x->kind == NODE_UPDATE;
    return stored && x->graph->args.items[x->arg].role == KF_MUT ? node_copy(x) : x;
}

Value value_detached(Graph *graph, Value value) {
    if (value.kind == VALUE_LIST) {
        Value *items = NEW_ARRAY(&graph->arena, Value, value.count);
        for (int i = 0; i < value.count; i++) items[i] = value_detached(graph, value.items[i]);
        value.items = items;
    }
    if (value.node && !value.storage) value.node = node_detached(value.node);
    return value;
}

static void check_writable(Tensor view) {
    if (view->kind != NODE_VIEW)
        fail(KF_UNSUPPORTED, "cannot assign through a change of dtype: convert the value instead");
    for (int d = 0; d < view->shape.rank; d++) {
        bool used = view->shape.at[d]->hi <= 1 || view->args[1];
        for (int s = 0; s < view->coords.rank; s++)
            used |= expr_uses(view->coords.at[s], view->axes[d]);
        if (!used && view->args[0]->shape.rank && shape_count(&view->graph->pool, &view->shape)->hi)
            fail(KF_BAD_INPUT, "cannot assign to an expanded tensor: its elements share memory");
    }
}

// Sizes that must agree take the simpler form: `n`, not the length of a slice at pos:pos + n.
static Dims agreed_shape(Tensor target, Tensor source) {
    Arena *arena = &target->graph->arena;
    Dims shape = target->shape;
    for (int back = 1; back <= MIN(source->shape.rank, shape.rank); back++) {
        int d = shape.rank - back;
        const Expr *given = source->shape.at[source->shape.rank - back];
        if (expr_is(given, 1) || given->depth >= shape.at[d]->depth) continue;
        graph_require_equal(target->graph, given, shape.at[d],
                            formatted(arena, "the target must have size %s in dimension %d",
                                      expr_string(arena, given), d));
        shape.at[d] = given;
    }
    return shape;
}

void graph_assign(Graph *graph, const Value *target, Tensor source) {
    graph_join(graph, target, source, JOIN_NONE, OP_ADD);
}

void graph_join(Graph *graph, const Value *target, Tensor source, Join join, Op op) {
    if (!target->storage)
        fail(KF_BAD_INPUT, "only a `mut` parameter, or a view of one, can be assigned to");
    for (Tensor view = target->node; view != target->storage; view = view->args[0])
        check_writable(view);
    Dims shape = source->shape;
    while (shape.rank > target->node->shape.rank && expr_is(shape.at[0], 1)) dims_remove(&shape, 0);
    source = node_cast(node_reshape(source, &shape), target->node->dtype);
    Node update = {NODE_UPDATE, source->dtype, op, target->storage->arg, .join = join};
    update.shape = target->storage->shape;
    update.args[0] = target->storage;
    shape = agreed_shape(target->node, source);
    update.args[1] = node_detached(node_broadcast(source, &shape));
    update.args[2] = node_broadcast(target->node, &shape);
    graph->args.items[update.arg].node = node_add(graph, update);
}
