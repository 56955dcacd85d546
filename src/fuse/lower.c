// Writes graph nodes as a region's values, pushing coordinates from users down to loads.
#include "fuse/fuser.h"

#include <string.h>

typedef struct {
    Fuser *fuser;
    Region *region;
    const Group *group;
    Anchor *tracing; // if set, reads are listed there, and the region is thrown away
    Table values, positions, members;
    Table traced;            // the nodes that tracing saw the members read
    const Anchor *attending; // while its operands are lowered
    Scattering latest;       // the position that a view last took from data
    VEC(RValue *) bounds;    // tests that must always hold, for the product within that
} Lowering;

static bool is_primary(const Fuser *fuser, const Anchor *anchor) {
    return fuser->facts[anchor->node->id].anchor == anchor;
}

static bool is_update(const Anchor *anchor) {
    return anchor->node->kind == NODE_UPDATE && anchor->output < 0;
}

static bool is_store(const Anchor *anchor) {
    return is_update(anchor) || anchor->order == ORDER_SCATTER;
}

// The dimensions that are ordered, or the others.
static Dims anchor_dims(const Anchor *anchor, bool ordered) {
    const Dims *all = &(is_store(anchor) ? anchor->node->args[1] : anchor->node)->shape;
    return dims_picked(all, ordered ? anchor->ordered : ~anchor->ordered);
}

Dims anchor_rows(const Anchor *anchor) { return anchor_dims(anchor, false); }

static Dims reduced_shape(Tensor node) {
    Dims shape = {0};
    for (int d = 0; node && d < node->shape.rank; d++)
        if (node->reduced >> d & 1) dims_append(&shape, node->args[0]->shape.at[d]);
    return shape;
}

Dims anchor_columns(const Anchor *anchor) {
    return anchor->order ? anchor_dims(anchor, true) : reduced_shape(anchor->reduction);
}

// ---- Values ----

static RValue *constant(Lowering *l, kf_dtype dtype, Bits bits) {
    return region_value(l->region, (RValue){R_CONST, .dtype = dtype, .bits = bits});
}

static RValue *apply(Lowering *l, Op op, kf_dtype dtype, RValue *a, RValue *b, RValue *c) {
    return region_value(l->region, (RValue){R_OP, op, dtype, .args = {a, b, c}});
}

static RValue *both(Lowering *l, RValue *a, RValue *b) {
    return a ? apply(l, OP_AND, KF_BOOL, a, b, NULL) : b;
}

static RValue *index_value(Lowering *l, const Expr *index) {
    return region_value(l->region, (RValue){R_INDEX, .dtype = KF_I64, .index = index});
}

static RValue *checked(Lowering *l, RValue *value, RValue *fine, RValue *mask, Fault fault) {
    return region_value(l->region, (RValue){R_CHECK, .dtype = value->dtype, .source = (int)fault,
                                            .args = {value, fine}, .mask = mask});
}

static void note_label(Lowering *l, const char *label) {
    if (!label || l->tracing) return;
    EACH (known, l->region->labels)
        if (!strcmp(*known, label)) return;
    PUSH(l->fuser->arena, l->region->labels, label);
}

int stored_in(const Fuser *fuser, Tensor node) {
    const Anchor *anchor = fuser->facts[node->id].anchor;
    return anchor && node->kind != NODE_UPDATE ? anchor->buffer : node->arg;
}

const Expr *buffer_offset(const Fuser *fuser, int buffer, const Dims *shape, const Dims *coords) {
    int moved = buffer < 0 ? 0 : fuser->result.buffers.items[buffer].innermost;
    if (moved) {
        Dims sizes = dims_picked(shape, ~(1U << moved)), at = dims_picked(coords, ~(1U << moved));
        dims_append(&sizes, shape->at[moved]);
        dims_append(&at, coords->at[moved]);
        return shape_flatten(fuser->pool, &sizes, &at);
    }
    if (buffer < 0 || buffer >= fuser->graph->args.count || fuser->reshapes[buffer])
        return shape_flatten(fuser->pool, shape, coords);
    return dims_dot(fuser->pool, coords, &fuser->strides[buffer]);
}

// ---- Nodes ----

static RValue *lower(Lowering *l, Tensor node, const Dims *coords, RValue *mask);
static RValue *member_value(Lowering *l, const Anchor *anchor);
static RValue *lower_nested(Lowering *l, Tensor node, const Dims *coords, const RValue *mask);

static RValue *fetch(Lowering *l, Tensor node, const Dims *coords, RValue *mask) {
    const Anchor *anchor = l->fuser->facts[node->id].anchor;
    RValue load = {R_LOAD, .dtype = node->dtype, .mask = mask};
    if (l->tracing) {
        load.source = node->id;
        load.index = shape_flatten(l->fuser->pool, &node->shape, coords);
        PUSH(l->fuser->arena, l->tracing->accesses, (Access){node, load.index});
    } else if (!table_find(&l->traced, &node, sizeof(Tensor))) {
        // Tracing proved that this piece is never chosen. In the group's axes that may not show.
        return constant(l, node->dtype, 0);
    } else if (anchor && anchor->group == l->group) {
        return member_value(l, anchor);
    } else {
        load.source = stored_in(l->fuser, node);
        load.index = buffer_offset(l->fuser, load.source, &node->shape, coords);
    }
    return region_value(l->region, load);
}

// Where a view reads its operand. A position that is out of range becomes 0, and `valid`
// collects where none was.
static Dims through_view(Lowering *l, Tensor view, const Dims *coords, RValue *mask,
                         RValue **valid) {
    ExprPool *pool = l->fuser->pool;
    Dims source = view_source(pool, view, coords);
    if (!view->args[1]) return source;
    const Expr *size = expr_sealed(pool, view->args[0]->shape.at[view->gathered]);
    RValue *given = lower(l, view->args[1], coords, mask);
    RValue *within = apply(l, OP_LT, KF_BOOL, apply(l, OP_BITCAST, KF_U64, given, NULL, NULL),
                           apply(l, OP_BITCAST, KF_U64, index_value(l, size), NULL, NULL), NULL);
    RValue *safe = apply(l, OP_SELECT, KF_I64, within, given, constant(l, KF_I64, 0));
    void **axis = table_slot(&l->positions, pool->arena, &safe, sizeof(RValue *));
    if (!*axis) *axis = (void *)expr_axis(pool, size, safe->id);
    source.at[view->gathered] = ((const Atom *)*axis)->self;
    l->latest = (Scattering){.position = safe, size};
    *valid = both(l, *valid, within);
    return source;
}

static RValue *lower_choice(Lowering *l, Tensor node, const Dims *coords, RValue *mask) {
    ExprPool *pool = l->fuser->pool;
    const Expr *index = node_at(pool, node, node->index, coords);
    const Expr *tests[] = {index, expr_sub(pool, expr_const(pool, -1), index)};
    for (int side = 0; side < 2; side++)
        if (expr_nonnegative(pool, tests[side])) return lower(l, node->args[side], coords, mask);
    RValue *test = region_value(l->region, (RValue){R_TEST, .dtype = KF_BOOL, .index = index});
    RValue *first = lower(l, node->args[0], coords, both(l, mask, test));
    RValue *otherwise = apply(l, OP_XOR, KF_BOOL, test, constant(l, KF_BOOL, 1), NULL);
    RValue *second = lower(l, node->args[1], coords, both(l, mask, otherwise));
    return region_value(l->region,
                        (RValue){R_CHOOSE, .dtype = node->dtype, .args = {test, first, second}});
}

// A product is contracted into a sum only if nothing else sees it, rounded: x * 6 - max(x * 6)
// must be 0 at the maximum.
static bool contracts(const Lowering *l, Tensor sum, int side) {
    Tensor product = sum->args[side];
    const NodeFacts *facts = &l->fuser->facts[product->id];
    return (sum->op == OP_ADD || sum->op == OP_SUB) && is_float(sum->dtype) &&
           product->kind == NODE_OP && product->op == OP_MUL && facts->uses == 1 &&
           !facts->anchor && product != sum->args[!side];
}

static RValue *lower_op(Lowering *l, Tensor node, const Dims *coords, RValue *mask) {
    RValue *args[3] = {0};
    for (int side = 0; side < 2 && node->args[1]; side++) {
        if (!contracts(l, node, side)) continue;
        note_label(l, node->args[side]->label);
        for (int i = 0; i < 3; i++)
            args[i] = lower(l, i < 2 ? node->args[side]->args[i] : node->args[!side], coords, mask);
        RValue **negated = &args[side ? 1 : 2];
        if (node->op == OP_SUB) *negated = apply(l, OP_NEG, node->dtype, *negated, NULL, NULL);
        return apply(l, OP_FMA, node->dtype, args[0], args[1], args[2]);
    }
    for (int i = 0; i < 3 && node->args[i]; i++) args[i] = lower(l, node->args[i], coords, mask);
    if (node->op == OP_CAST && args[0] && args[0]->dtype == node->dtype) return args[0];
    return apply(l, node->op, node->dtype, args[0], args[1], args[2]);
}

static RValue *compute(Lowering *l, Tensor node, const Dims *coords, RValue *mask) {
    switch (node->kind) {
    case NODE_SCALAR:
        return region_value(l->region,
                            (RValue){R_SCALAR, .dtype = node->dtype, .source = node->arg});
    case NODE_CONST: return constant(l, node->dtype, node->bits);
    case NODE_INDEX: return index_value(l, node_at(l->fuser->pool, node, node->index, coords));
    case NODE_OP: return lower_op(l, node, coords, mask);
    case NODE_CHOOSE: return lower_choice(l, node, coords, mask);
    case NODE_CONTRACT:
    case NODE_REDUCE: // of nothing; any other is an anchor
        return constant(l, node->dtype, reduction_identity(node->op, node->dtype));
    case NODE_CHECK: {
        RValue *value = lower(l, node->args[0], coords, mask);
        return checked(l, value, lower(l, node->args[1], coords, mask), mask, FAULT_DIVISION);
    }
    case NODE_VIEW: {
        RValue *valid = NULL;
        Dims source = through_view(l, node, coords, mask, &valid);
        RValue *value = lower(l, node->args[0], &source, mask);
        return valid ? checked(l, value, valid, mask, FAULT_INDEX) : value;
    }
    default: return fetch(l, node, coords, mask);
    }
}

static RValue *lower(Lowering *l, Tensor node, const Dims *coords, RValue *mask) {
    node = effective_version(l->fuser, node);
    const NodeFacts *facts = &l->fuser->facts[node->id];
    if (facts->empty) return constant(l, node->dtype, 0); // An empty piece is never chosen.
    const void *key[2 + KF_MAX_RANK] = {node, mask};
    memcpy(key + 2, coords->at, (size_t)coords->rank * sizeof key[0]);
    void **slot =
        table_slot(&l->values, l->fuser->arena, key, (size_t)(2 + coords->rank) * sizeof key[0]);
    if (*slot) return *slot;
    bool within = facts->within && l->attending && facts->within->depth == l->attending->depth;
    *slot = within && node->reduced    ? lower_nested(l, node, coords, mask)
            : facts->anchor && !within ? fetch(l, node, coords, mask)
                                       : compute(l, node, coords, mask);
    // Equal constants are one node, with the label of whichever function made it first.
    if (!facts->anchor && ((RValue *)*slot)->kind != R_CONST) note_label(l, node->label);
    return *slot;
}

// ---- Anchors ----

static RValue *lower_stretched(Lowering *l, Tensor operand, Dims coords) {
    for (int d = 0; d < coords.rank; d++)
        if (expr_is(operand->shape.at[d], 1)) coords.at[d] = expr_const(l->fuser->pool, 0);
    return lower(l, operand, &coords, NULL);
}

static RValue *lower_reduction(Lowering *l, Tensor node, Dims coords, const Expr *column,
                               bool inner) {
    Dims columns = reduced_shape(node), within = shape_unflatten(l->fuser->pool, &columns, column);
    for (int d = 0, next = 0; d < coords.rank; d++)
        if (node->reduced >> d & 1) coords.at[d] = within.at[next++];
    RValue reduce = {R_REDUCE,           node->op,
                     node->dtype,        .nan_optional = node->nan_optional,
                     .tf32 = node->tf32, .inner = inner};
    for (int i = 0; i < 2 && node->args[i]; i++)
        reduce.args[i] = lower_stretched(l, node->args[i], coords);
    if (node->kind == NODE_CONTRACT) { // a plain sum of products
        reduce.args[0] = apply(l, OP_MUL, node->dtype, reduce.args[0], reduce.args[1], NULL);
        reduce.args[1] = NULL;
    }
    return region_value(l->region, reduce);
}

// A reduction within attention. It is computed whatever the mask, so it has to be in range.
static RValue *lower_nested(Lowering *l, Tensor node, const Dims *coords, const RValue *mask) {
    ExprPool *pool = l->fuser->pool;
    for (int d = 0; d < coords->rank && mask && l->tracing; d++) {
        const Expr *last = expr_offset(pool, expr_sealed(pool, node->shape.at[d]), -1);
        PUSH(pool->arena, l->bounds, index_value(l, coords->at[d]));
        PUSH(pool->arena, l->bounds, index_value(l, expr_sub(pool, last, coords->at[d])));
    }
    if (l->tracing && l->tracing->chains)
        PUSH(pool->arena, l->tracing->scored,
             (Access){node, shape_flatten(pool, &node->shape, coords)});
    if (node->kind == NODE_CONTRACT)
        return lower_reduction(l, node, *coords, l->attending->depth->self, true);
    Dims own = reduced_shape(node), keys = anchor_columns(l->attending);
    if (shape_extent(pool, &own) != shape_extent(pool, &keys)) // The trial will fail.
        return constant(l, node->dtype, 0);
    RValue *value = lower_reduction(l, node, *coords, l->attending->column, false);
    Anchor *statistic = l->fuser->facts[node->id].anchor;
    if (!statistic) return value;
    if (l->tracing) statistic->row = statistic->defines = shape_flatten(pool, &node->shape, coords);
    return *table_slot(&l->members, pool->arena, &statistic, sizeof(Anchor *)) = value;
}

static RValue *lower_reducing(Lowering *l, const Anchor *anchor, Dims coords) {
    if (anchor->reduction != anchor->node)
        coords = view_source(l->fuser->pool, anchor->node, &coords);
    const Anchor *outer = l->attending;
    l->attending = anchor;
    RValue *value = lower_reduction(l, anchor->reduction, coords, anchor->column, false);
    l->attending = outer;
    return value;
}

static Dims own_coords(const Lowering *l, const Anchor *anchor) {
    Dims shape = anchor_rows(anchor), coords = shape_unflatten(l->fuser->pool, &shape, anchor->row);
    if (!anchor->ordered) return coords;
    shape = anchor_columns(anchor);
    Dims within = shape_unflatten(l->fuser->pool, &shape, anchor->column);
    for (int d = 0, next = 0; next < within.rank; d++)
        if (anchor->ordered >> d & 1) dims_insert(&coords, d, within.at[next++]);
    return coords;
}

// A scan or a sort.
static RValue *lower_along(Lowering *l, const Anchor *anchor, Dims coords) {
    Tensor node = anchor->node;
    if (node->kind == NODE_SORT) coords.at[node->gathered] = anchor->group->unsorted->self;
    return region_value(l->region, (RValue){node->kind == NODE_SORT ? R_SORT : R_SCAN, node->op,
                                            node->dtype, .index = node->index,
                                            .args = {lower(l, node->args[0], &coords, NULL)}});
}

static RValue *member_value(Lowering *l, const Anchor *anchor) {
    if (anchor->host) member_value(l, anchor->host);
    void **slot = table_slot(&l->members, l->fuser->arena, &anchor, sizeof(Anchor *));
    if (*slot) return *slot;
    Tensor node = anchor->node;
    Dims coords = own_coords(l, anchor);
    if (!is_primary(l->fuser, anchor)) return *slot = lower(l, node, &coords, NULL);
    *slot = anchor->reduction   ? lower_reducing(l, anchor, coords)
            : node_stores(node) ? lower(l, node->args[1], &coords, NULL)
            : anchor->order     ? lower_along(l, anchor, coords)
                                : compute(l, node, &coords, NULL);
    note_label(l, node->label);
    return *slot;
}

static RValue *converted(Lowering *l, RValue *value, kf_dtype dtype) {
    return value->dtype == dtype ? value : apply(l, OP_CAST, dtype, value, NULL, NULL);
}

static void settle_scatter(Lowering *l, Tensor node, Store *store) {
    l->region->scatter =
        (Scattering){store->value, l->latest.position, l->latest.size, node->join, node->op};
    if (!node->join) return;
    kf_dtype wide = compute_dtype(node->dtype);
    RValue *there =
        region_value(l->region, (RValue){R_LOAD, .dtype = node->dtype, .source = store->buffer,
                                         .index = store->index});
    store->value = converted(
        l,
        apply(l, node->op, wide, converted(l, there, wide), converted(l, store->value, wide), NULL),
        node->dtype);
}

static void lower_member(Lowering *l, Anchor *anchor) {
    Tensor node = anchor->node;
    Store store = {anchor->buffer, .value = member_value(l, anchor)};
    Dims coords = own_coords(l, anchor);
    if (l->tracing && anchor->order && !is_store(anchor))
        anchor->defines = shape_flatten(l->fuser->pool, &node->shape, &coords);
    if (is_store(anchor)) {
        if (is_update(anchor)) store.buffer = node->arg;
        for (Tensor view = node->args[2]; view->kind == NODE_VIEW; view = view->args[0])
            coords = through_view(l, view, &coords, NULL, &store.mask);
        if (store.mask) store.value = checked(l, store.value, store.mask, NULL, FAULT_INDEX);
        if (l->tracing && is_update(anchor)) {
            anchor->defines = shape_flatten(l->fuser->pool, &node->shape, &coords);
            Tensor before = effective_version(l->fuser, node->args[0]);
            EACH (access, anchor->accesses) ENSURE(access->node != before); // See node_detached.
            fetch(l, before, &coords, NULL);                                // It comes after that.
        }
    }
    if (store.buffer < 0) return;
    store.index = buffer_offset(l->fuser, store.buffer, &node->shape, &coords);
    if (anchor->order == ORDER_SCATTER) settle_scatter(l, node, &store);
    PUSH(l->fuser->arena, l->region->stores, store);
}

int trace_accesses(Fuser *fuser, Anchor *anchor) {
    Region region = {fuser->pool};
    lower_member(&(Lowering){fuser, &region, .tracing = anchor}, anchor);
    return region_cost(&region);
}

static Region *region_over(Fuser *fuser, const Group *group) {
    Region *region = NEW(fuser->arena, Region);
    *region = (Region){fuser->pool, .reason = group->reason, .order = group->order};
    if (group->row) region->axes[region->axis_count++] = (Axis){group->row};
    if (group->column)
        region->axes[region->axis_count++] =
            (Axis){group->column, !group->order, .ordered = group->order != ORDER_NONE};
    if (group->unsorted)
        region->axes[region->axis_count++] = (Axis){group->unsorted, .inner = true};
    if (group->depth) region->axes[region->axis_count++] = (Axis){group->depth, true, true};
    return region;
}

Region *lower_on_trial(Fuser *fuser, Anchor *anchor, const Atom **row) {
    Group group = {axis_over(fuser, anchor_rows(anchor)), axis_over(fuser, anchor_columns(anchor)),
                   .depth = anchor->depth};
    *row = group.row;
    anchor->row = group.row ? group.row->self : expr_const(fuser->pool, 0);
    anchor->column = group.column->self;
    Lowering l = {fuser, region_over(fuser, &group), .tracing = anchor};
    member_value(&l, anchor);
    region_split_axes(l.region);
    EACH (bound, l.bounds)
        if (!expr_nonnegative(fuser->pool, (*bound)->index)) return NULL;
    return l.region;
}

static void list_traced(Lowering *l) {
    EACH (member, l->group->members) {
        EACH (access, (*member)->accesses) {
            // An update only comes after the version before it.
            if (is_update(*member) &&
                l->fuser->facts[access->node->id].next_version == (*member)->node)
                continue;
            *table_slot(&l->traced, l->fuser->arena, &access->node, sizeof(Tensor)) = *member;
        }
    }
}

// Merging showed that a point reads and writes one element of an updated parameter, by its flat
// position. Under other strides the coordinates that lead there may still be spelled differently.
static void unify_updates(Region *region) {
    EACH (store, region->stores) {
        EACH (value, region->values)
            if ((*value)->kind == R_LOAD && (*value)->source == store->buffer)
                (*value)->index = store->index;
        EACH (other, region->stores)
            if (other->buffer == store->buffer) other->index = store->index;
    }
}

Region *lower_group(Fuser *fuser, const Group *group) {
    Region *region = region_over(fuser, group);
    Lowering l = {fuser, region, group};
    list_traced(&l);
    EACH (member, group->members) lower_member(&l, *member);
    if (!region->stores.count) return NULL;
    unify_updates(region);
    region_split_axes(region);
    if (group->order == ORDER_SCAN || group->order == ORDER_SORT) {
        region_join_axes(region, region_ordered(region));
        region_join_axes(region, region_inner(region));
    }
    if (group->depth) settle_attention(region);
    region_verify(region);
    return region;
}
