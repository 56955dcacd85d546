// Chooses the order of dimensions in a buffer between regions.
//
// A convolution's tiles have channels across their lanes, so it stores them fastest with those
// innermost, most of all if it is transposed and would otherwise store every other element. That is
// done where no reader would lose more.
#include "fuse/fuser.h"

enum { CHANNEL_GRAIN = 16, LONG_ROW = 64 };

// The dimension of a contraction that only its second operand has, and that positions follow.
static int channels_of(Tensor contraction) {
    const Dims *first = &contraction->args[0]->shape, *second = &contraction->args[1]->shape;
    int found = 0;
    for (int d = 0; d < first->rank - 1; d++) {
        bool in_first = !expr_is(first->at[d], 1), in_second = !expr_is(second->at[d], 1);
        if (in_second && !in_first && !found) found = d;
        if (found && in_first) return found;
    }
    return 0;
}

// Whether the group would have to transpose the node's elements to store them.
static bool would_transpose(Fuser *fuser, const Group *group, Tensor node) {
    const Expr *count = shape_extent(fuser->pool, &node->shape);
    EACH (member, group->members) {
        if ((*member)->buffer < 0 || (*member)->buffer >= fuser->graph->args.count) continue;
        const Expr *stored = shape_extent(fuser->pool, &(*member)->node->shape);
        if (!group->column || expr_quotient(fuser->pool, stored, count)) return true;
    }
    return false;
}

// Along the dimension: a few channels, or a group norm's share of them.
static bool reduces_short_runs(Fuser *fuser, const Anchor *reader, Tensor node, int dim) {
    ExprPool *pool = fuser->pool;
    const Group *group = reader->group;
    EACH (access, reader->accesses) {
        if (access->node != node || !group->row || !group->column) continue;
        const Atom *axes[] = {group->row, group->column};
        const Expr *at[3]; // at the last row, the last column, and the first point
        for (int corner = 0; corner < 3; corner++) {
            const Expr *to[] = {expr_const(pool, 0), expr_const(pool, 0)};
            if (corner < 2) to[corner] = expr_offset(pool, axes[corner]->a, -1);
            const Expr *flat = expr_substitute(pool, access->flat, 2, axes, to);
            at[corner] = shape_unflatten(pool, &node->shape, flat).at[dim];
        }
        if (at[1] != at[2] && (at[0] != at[2] || node->shape.at[dim]->lo < LONG_ROW)) return true;
    }
    return false;
}

static bool multiplies(const Group *group) {
    EACH (member, group->members)
        if ((*member)->reduction && (*member)->reduction->kind == NODE_CONTRACT) return true;
    return false;
}

static bool readers_agree(Fuser *fuser, Tensor node, int dim) {
    EACH (reader, fuser->facts[node->id].readers) {
        const Group *group = (*reader)->group;
        if (group->call || group->order) return false;
        if (!multiplies(group) &&
            (would_transpose(fuser, group, node) || reduces_short_runs(fuser, *reader, node, dim)))
            return false;
    }
    return true;
}

int innermost_dim(Fuser *fuser, const Anchor *writer) {
    const Dims *shape = &writer->node->shape;
    EACH (member, writer->group->members) {
        Tensor product = (*member)->reduction;
        int at = product && product->kind == NODE_CONTRACT ? channels_of(product) : 0;
        int64_t channels;
        if (!at || !expr_is_const(product->shape.at[at], &channels) || channels % CHANNEL_GRAIN)
            continue;
        Dims before = dims_picked(&product->shape, (1U << at) - 1);
        for (int d = 1; d < shape->rank - 1; d++) {
            Dims own = dims_picked(shape, (1U << d) - 1);
            if (expr_is(shape->at[d], channels) &&
                shape_extent(fuser->pool, &own) == shape_extent(fuser->pool, &before))
                return readers_agree(fuser, writer->node, d) ? d : 0;
        }
    }
    return 0;
}
