// Anchors whose points depend on each other along some dimensions: scans, sorts and scatters.
// Those dimensions are their group's columns.
#include "fuse/fuser.h"

// The dimensions of a store's values along which two of them may land on one element.
static uint32_t meeting_dims(Fuser *fuser, Tensor node) {
    ExprPool *pool = fuser->pool;
    Tensor target = node->args[2];
    Dims coords = node_own_position(target), last = {0};
    for (Tensor view = target; view->kind == NODE_VIEW; view = view->args[0]) {
        coords = view_source(pool, view, &coords);
        if (view->args[1]) last = coords;
    }
    uint32_t dims = 0;
    for (int d = 0; d < target->shape.rank && last.rank; d++) {
        bool apart = false;
        for (int s = 0; s < last.rank; s++)
            apart |= !expr_sub(pool, last.at[s], target->axes[d]->self)->varies;
        if (!apart && assume_may_reach(fuser->assumptions, target->shape.at[d], 2)) dims |= 1U << d;
    }
    return dims;
}

Anchor *anchor_in_order(Fuser *fuser, Tensor node, int output) {
    Anchor *filling = NULL;
    if (node->kind == NODE_SCATTER) {
        int buffer = output >= 0 ? output : fuser->result.buffers.count;
        if (output < 0)
            PUSH(fuser->arena, fuser->result.buffers,
                 (Buffer){node->dtype, shape_extent(fuser->pool, &node->shape)});
        filling = add_anchor(fuser, node->args[0], buffer);
    }
    Anchor *anchor = add_anchor(fuser, node, filling ? filling->buffer : output);
    if (filling) PUSH(fuser->arena, anchor->after, filling);
    if (node_stores(node)) {
        anchor->ordered = meeting_dims(fuser, node);
        if (filling || node->join || anchor->ordered) anchor->order = ORDER_SCATTER;
    } else if (node->kind == NODE_SCAN || node->kind == NODE_SORT) {
        anchor->ordered = 1U << node->gathered;
        anchor->order = node->kind == NODE_SCAN ? ORDER_SCAN : ORDER_SORT;
    }
    return anchor;
}

const char *order_conflict(const Group *a, const Group *b) {
    if (a->order == ORDER_SCATTER || b->order == ORDER_SCATTER)
        return "a scatter has a kernel to itself";
    const Group *other = a->order ? b : a;
    if ((a->order == ORDER_SCAN && b->order == ORDER_SCAN) || (!other->order && !other->column))
        return NULL;
    return "a scan shares its kernel only with maps and scans, and a sort only with maps";
}
