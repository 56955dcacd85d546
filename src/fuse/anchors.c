// Picks the nodes that are computed exactly once: reductions, updates, outputs, what an update
// would otherwise spoil, and what costs more to compute again than to keep.
#include "fuse/fuser.h"

#include <limits.h>

enum {
    SHARED_COST = 48,     // of a node with several users
    SHARED_READS = 3,     // full-size tensors under such a node
    BROADCAST_COST = 80,  // of a node whose elements are each read many times
    JOIN_REUSE = 32,      // reads of each element by a product, which pay for making a join first
    FEW_PICKS = 1024,     // elements for each that a gather takes
    DEEPEST_DIVISION = 6, // views that divide, one upon another: each may double an index
    LARGEST_COST = 500,   // of any expression; this bounds recursion too
};

// Of a node as its users would compute it, down to inputs and anchors.
typedef struct {
    int cost, divisions;
    int spoilt_at;  // the first update of something that it reads
    uint64_t reads; // a bit for each full-size tensor, by its number modulo 64
    bool broadcast;
    bool multiplied; // it is the last arithmetic before a contraction, or comes after that
    bool reused;     // ... and no join lies between it and a contraction that reads it many times
    bool follows;    // it is made from the results of a reduction
    bool epilogue;   // it is all that needs a product's results, one for one
} Estimate;

static bool is_empty(Fuser *fuser, Tensor node) {
    for (int d = 0; d < node->shape.rank; d++)
        if (!assume_at_least(fuser->assumptions, node->shape.at[d], 1)) return true;
    return false;
}

Tensor effective_version(const Fuser *fuser, Tensor node) {
    while (node_stores(node) && fuser->facts[node->args[1]->id].empty) node = node->args[0];
    return node;
}

static bool repeats_elements(Fuser *fuser, Tensor view) {
    const Expr *count = shape_extent(fuser->pool, &view->shape),
               *source = shape_extent(fuser->pool, &view->args[0]->shape);
    const Expr *times = expr_quotient(fuser->pool, count, source);
    return times ? times->hi > 2 : count->lo / 2 > source->hi;
}

static bool keeps_count(Fuser *fuser, Tensor view) {
    return shape_extent(fuser->pool, &view->shape) ==
           shape_extent(fuser->pool, &view->args[0]->shape);
}

Tensor reduction_of(Fuser *fuser, Tensor node) {
    Tensor source = node->args[0];
    bool crops =
        node->kind == NODE_VIEW && source->kind == NODE_CONTRACT && !keeps_count(fuser, node);
    return crops ? source : node->reduced ? node : NULL;
}

static bool only_presents(Tensor node) {
    return node->kind == NODE_VIEW || node->kind == NODE_CHOOSE ||
           (node->op == OP_CAST && node->dtype == KF_F32 && is_narrow(node->args[0]->dtype));
}

static bool stretches(Tensor contraction, Tensor operand) {
    for (int d = 0; d < operand->shape.rank - 1; d++)
        if (operand->shape.at[d] != contraction->shape.at[d]) return true;
    return false;
}

static bool reuses(Fuser *fuser, Tensor contraction, Tensor operand) {
    const Expr *times = expr_const(fuser->pool, 1);
    for (int d = 0; d < operand->shape.rank - 1; d++)
        if (operand->shape.at[d] != contraction->shape.at[d])
            times = expr_mul(fuser->pool, times, contraction->shape.at[d]);
    return size_hint(fuser->assumptions, times) >= JOIN_REUSE;
}

// Of pieces, as opposed to padding.
static bool is_join(Tensor node) {
    if (node->kind != NODE_CHOOSE) return false;
    for (int side = 0; side < 2; side++) {
        Tensor piece = node->args[side];
        if ((piece->kind == NODE_VIEW ? piece->args[0] : piece)->kind == NODE_CONST) return false;
    }
    return true;
}

static void note_use(Fuser *fuser, Tensor node, Tensor user, int times) {
    node = effective_version(fuser, node);
    int *uses = &fuser->facts[node->id].uses;
    *uses = MIN(*uses + times, 2);
    fuser->facts[node->id].last_use = MAX(fuser->facts[node->id].last_use, user->id);
}

static void note_uses_by(Fuser *fuser, Estimate *estimates, Tensor node) {
    if (node->call)
        EACH (port, node->call->ports)
            if (port->value) note_use(fuser, port->value, node, 1);
    if (node_stores(node)) {
        note_use(fuser, node->args[0], node, 1);
        note_use(fuser, node->args[1], node, 1);
        for (Tensor view = node->args[2]; view->kind == NODE_VIEW; view = view->args[0])
            if (view->args[1]) note_use(fuser, view->args[1], node, 1);
        if (node->kind == NODE_UPDATE)
            fuser->facts[effective_version(fuser, node->args[0])->id].next_version = node;
        return;
    }
    Tensor user = node, reduction = reduction_of(fuser, node);
    if (reduction) node = reduction;
    for (int i = 0; i < 3 && node->args[i]; i++) {
        // A view is free, so its users count as its operand's.
        bool viewed = node->kind == NODE_VIEW && i == 0,
             again = i && node->args[i] == node->args[i - 1];
        if (!again) note_use(fuser, node->args[i], user, viewed ? fuser->facts[node->id].uses : 1);
        Estimate *operand = &estimates[node->args[i]->id];
        const Estimate *own = &estimates[node->id];
        bool contracts = node->kind == NODE_CONTRACT,
             passes = own->multiplied && only_presents(node);
        operand->multiplied |= contracts || passes;
        operand->reused |= contracts ? reuses(fuser, node, node->args[i])
                                     : passes && own->reused && !is_join(node);
        operand->broadcast |= (contracts && stretches(node, node->args[i])) ||
                              ((viewed || passes) && own->broadcast) ||
                              (viewed && repeats_elements(fuser, node));
    }
}

static void find_uses(Fuser *fuser, Estimate *estimates) {
    const Graph *graph = fuser->graph;
    EACH (node, graph->nodes) fuser->facts[(*node)->id].empty = is_empty(fuser, *node);
    EACH (arg, graph->args)
        if (arg->role == KF_OUTPUT || arg->role == KF_MUT) note_use(fuser, arg->node, arg->node, 1);
    for (int id = graph->nodes.count - 1; id >= 0; id--)
        if (fuser->facts[id].uses && !fuser->facts[id].empty)
            note_uses_by(fuser, estimates, graph->nodes.items[id]);
}

static bool is_axis_quotient(const Atom *atom, void *unused) {
    (void)unused;
    return atom->kind == ATOM_DIV && atom->varies;
}

static void estimate(Fuser *fuser, Estimate *estimates, Tensor node) {
    Estimate *own = &estimates[node->id];
    own->cost = node->kind == NODE_OP ? op_info[node->op].cost : node->kind != NODE_CONST;
    own->spoilt_at = INT_MAX;
    if (reduction_of(fuser, node)) return;
    for (int i = 0; i < 3 && node->args[i] && !node_stores(node); i++) {
        Tensor operand = effective_version(fuser, node->args[i]);
        if (fuser->facts[operand->id].empty || (i && node->args[i] == node->args[i - 1])) continue;
        const Estimate *part = &estimates[operand->id];
        own->cost += part->cost;
        own->reads |= part->reads;
        own->follows |= part->follows;
        own->epilogue |= part->epilogue && fuser->facts[operand->id].uses == 1;
        own->divisions = MAX(own->divisions, part->divisions);
        own->spoilt_at = MIN(own->spoilt_at, part->spoilt_at);
    }
    if (node->kind != NODE_OP &&
        (node->kind != NODE_VIEW || node->args[1] || !keeps_count(fuser, node)))
        own->epilogue = false;
    if (node->kind != NODE_VIEW) return;
    if (repeats_elements(fuser, node)) own->reads = 0;
    bool divides = false;
    for (int d = 0; d < node->coords.rank; d++)
        divides |= expr_visit(node->coords.at[d], is_axis_quotient, NULL);
    own->divisions += divides;
}

// A few elements picked from a reduction's results, as a loss picks each row's label. Once they are
// kept, whatever sums them has no need of the whole.
static bool picks_few(Fuser *fuser, const Estimate *own, Tensor view) {
    if (!view->args[1] || !own->follows || !fuser->abilities.nests) return false;
    const Expr *times = expr_quotient(fuser->pool, shape_extent(fuser->pool, &view->args[0]->shape),
                                      shape_extent(fuser->pool, &view->shape));
    return times && times->lo >= FEW_PICKS;
}

static bool must_anchor(Fuser *fuser, const Estimate *own, Tensor node) {
    if (node->kind == NODE_INPUT) return false;
    Tensor reduction = reduction_of(fuser, node);
    if (reduction) return !fuser->facts[reduction->args[0]->id].empty;
    if (node_stores(node) || node->kind == NODE_SCAN || node->kind == NODE_SORT ||
        fuser->facts[node->id].last_use >= own->spoilt_at || own->cost > LARGEST_COST)
        return true;
    if (node->kind == NODE_VIEW)
        return own->divisions >= DEEPEST_DIVISION || picks_few(fuser, own, node);
    // Packing would test each element for its piece, and do so again for each task.
    if (own->multiplied && only_presents(node)) return own->reused && is_join(node);
    // Between two products, arithmetic is the first one's epilogue rather than the other's
    // prologue.
    if (own->broadcast && (own->cost > BROADCAST_COST || (own->multiplied && own->follows)))
        return true;
    // An epilogue is stored in place of its product, so keeping it costs nothing.
    return fuser->facts[node->id].uses > 1 && (own->epilogue || own->cost > SHARED_COST ||
                                               __builtin_popcountll(own->reads) > SHARED_READS);
}

Anchor *add_anchor(Fuser *fuser, Tensor node, int output) {
    Anchor *anchor = NEW(fuser->arena, Anchor);
    *anchor = (Anchor){node, output, output};
    PUSH(fuser->arena, fuser->anchors, anchor);
    return anchor;
}

// The node whose elements the output has, in the same order in memory, if that is another one.
static Tensor reshaped_by(Fuser *fuser, int output) {
    Tensor view = fuser->graph->args.items[output].node;
    if (view->kind != NODE_VIEW || view->args[1] || !keeps_count(fuser, view) ||
        fuser->facts[view->id].empty)
        return NULL;
    Tensor source = view->args[0];
    Dims dense = shape_strides(fuser->pool, &view->shape), position = node_own_position(view),
         coords = view_source(fuser->pool, view, &position);
    bool same = dims_equal(&dense, &fuser->strides[output]) &&
                shape_flatten(fuser->pool, &source->shape, &coords) ==
                    shape_flatten(fuser->pool, &view->shape, &position);
    return same && (source->kind == NODE_CONTRACT || source->kind == NODE_OP) ? source : NULL;
}

void choose_anchors(Fuser *fuser) {
    const Graph *graph = fuser->graph;
    Estimate *estimates = NEW_ARRAY(fuser->arena, Estimate, graph->nodes.count);
    find_uses(fuser, estimates);
    // The outputs of each node, as chains of argument numbers plus one.
    int *first_output = NEW_ARRAY(fuser->arena, int, graph->nodes.count);
    int *next_output = NEW_ARRAY(fuser->arena, int, graph->args.count);
    for (int a = graph->args.count - 1; a >= graph->param_count; a--) {
        int *first = &first_output[effective_version(fuser, graph->args.items[a].node)->id];
        next_output[a] = *first;
        *first = a + 1;
    }
    // An anchor that others read too lives in an output that only reshapes it: its number plus one.
    fuser->reshapes = NEW_ARRAY(fuser->arena, bool, graph->args.count);
    int *home = NEW_ARRAY(fuser->arena, int, graph->nodes.count);
    for (int a = graph->args.count - 1; a >= graph->param_count; a--) {
        Tensor source = reshaped_by(fuser, a);
        bool first = first_output[graph->args.items[a].node->id] == a + 1;
        if (source && first && fuser->facts[source->id].uses > 1) home[source->id] = a + 1;
    }
    int stored = 0;
    EACH (next, graph->nodes) {
        Tensor node = *next;
        NodeFacts *facts = &fuser->facts[node->id];
        Estimate *own = &estimates[node->id];
        if (!facts->uses || facts->empty) continue;
        // Only a node made before an update can be kept from it.
        ENSURE(!facts->next_version || facts->last_use <= facts->next_version->id);
        estimate(fuser, estimates, node);
        int output = first_output[node->id] - 1;
        if (node->call) {
            anchor_call(fuser, node, first_output);
        } else if (facts->anchor || node->kind == NODE_RESULT) { // Its call has seen to it.
            if (facts->anchor && output >= 0 && output == facts->anchor->buffer)
                output = next_output[output] - 1;
        } else if (must_anchor(fuser, own, node)) {
            bool doubles = output >= 0 && node->kind != NODE_UPDATE; // The output is its buffer.
            int buffer = doubles ? output : home[node->id] - 1;
            if (!doubles && buffer >= 0) {
                first_output[graph->args.items[buffer].node->id] = next_output[buffer];
                fuser->reshapes[buffer] = true;
            }
            facts->anchor = anchor_in_order(fuser, node, buffer);
            facts->anchor->reduction = reduction_of(fuser, node);
            if (doubles) output = next_output[output] - 1;
        }
        Tensor reduction = facts->anchor ? facts->anchor->reduction : NULL;
        if (facts->anchor || node->kind == NODE_INPUT)
            *own = (Estimate){
                1, .spoilt_at = facts->next_version ? facts->next_version->id : INT_MAX,
                .reads = (uint64_t)1 << stored++ % 64, .follows = reduction || own->epilogue,
                .epilogue = reduction && reduction->kind == NODE_CONTRACT};
        for (; output >= 0; output = next_output[output] - 1) add_anchor(fuser, node, output);
    }
}
