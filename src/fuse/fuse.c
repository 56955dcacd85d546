// Runs the steps of fusion, and puts the regions in order.
#include "fuse/fuser.h"

static void assign_buffers(Fuser *fuser) {
    Fusion *result = &fuser->result;
    EACH (reader, fuser->anchors) {
        EACH (access, (*reader)->accesses) {
            Tensor node = access->node;
            Anchor *writer = fuser->facts[node->id].anchor;
            if (!writer || writer->group == (*reader)->group || writer->buffer >= 0 ||
                node->kind == NODE_UPDATE)
                continue;
            writer->buffer = result->buffers.count;
            PUSH(
                fuser->arena, result->buffers,
                (Buffer){node->dtype, shape_extent(fuser->pool, &node->shape),
                         .innermost = fuser->abilities.layouts ? innermost_dim(fuser, writer) : 0});
        }
    }
}

// Members go back into the graph's order, which merging lost. Updates rely on it.
static void order_members(Fuser *fuser) {
    EACH (anchor, fuser->anchors) (*anchor)->group->members.count = 0;
    EACH (anchor, fuser->anchors) PUSH(fuser->arena, (*anchor)->group->members, *anchor);
}

static void place(Fuser *fuser, Group *group) {
    if (group->placed) return;
    group->placed = true;
    EACH (member, group->members)
        EACH (needed, (*member)->after) place(fuser, (*needed)->group);
    if (!group->reason)
        group->reason = "it shares no data, point for point, with an earlier kernel";
    if (!fuser->result.regions.count) group->reason = NULL;
    Region *region = (group->call ? lower_call : lower_group)(fuser, group);
    if (region) add_region(fuser, group, region);
}

Fusion fuse(const Graph *graph, const Dims *strides, Assumptions *assumptions,
            Abilities abilities) {
    ExprPool *pool = assumptions->pool;
    Fuser fuser = {graph,
                   strides,
                   assumptions,
                   pool,
                   pool->arena,
                   NEW_ARRAY(pool->arena, NodeFacts, graph->nodes.count),
                   .abilities = abilities};
    EACH (arg, graph->args)
        PUSH(fuser.arena, fuser.result.buffers,
             (Buffer){arg->dtype, shape_extent(pool, &arg->shape)});
    choose_anchors(&fuser);
    if (abilities.widest_attention) find_attention_anchors(&fuser);
    form_groups(&fuser);
    assign_buffers(&fuser);
    order_members(&fuser);
    EACH (anchor, fuser.anchors) place(&fuser, (*anchor)->group);
    return fuser.result;
}
