// A chain is attention with no softmax: one or two products, any elementwise function of them, and
// a product that takes the result as its weights. The gradients of attention are three chains.
//
// Each makes the weights again rather than reading them, so it is only for weights that are far
// larger than all that they are made from.
#include "fuse/fuser.h"

enum {
    WIDEST = 256, // of the depth and the width
    MOST_CHAINS = 3,
    // The rows and the keys must outnumber those so many times. Less will do if keys can be
    // skipped.
    LONG = 16,
    LONG_IF_MASKED = 4,
};

typedef struct {
    Tensor products[MOST_PARTS];
    int product_count;
    VEC(Tensor) nodes;    // the products, and all that follows from them up to the chains
    VEC(Anchor *) chains; // that use those
} Family;

static const Expr *depth_of(Fuser *fuser, Tensor product) {
    return expr_sealed(fuser->pool, product->args[0]->shape.at[product->shape.rank - 1]);
}

static bool outnumbers(Fuser *fuser, const Expr *count, const Expr *other, int times) {
    const Expr *margin = expr_sub(fuser->pool, count, expr_scale(fuser->pool, other, times));
    return assume_must_reach(fuser->assumptions, margin, 0);
}

static bool has_extent_of(Fuser *fuser, Tensor a, Tensor b) {
    return shape_extent(fuser->pool, &a->shape) == shape_extent(fuser->pool, &b->shape);
}

// Another product like the first, which joins it at this operand.
static Tensor second_product(Fuser *fuser, const Family *family, Tensor operand) {
    Tensor first = family->products[0], found = product_under(fuser, operand);
    bool suits = found && family->product_count < MOST_PARTS &&
                 has_extent_of(fuser, found, first) &&
                 depth_of(fuser, found) == depth_of(fuser, first);
    return suits ? found : NULL;
}

// False if anything but chains needs the weights.
static bool list_family(Fuser *fuser, Family *family) {
    const Graph *graph = fuser->graph;
    Tensor one = family->products[0], other = family->products[family->product_count - 1];
    int first = MIN(one->id, other->id), end = MAX(one->id, other->id);
    bool *tied = NEW_ARRAY(fuser->arena, bool, graph->nodes.count);
    family->nodes.count = family->chains.count = 0;
    for (int id = first; id <= end; id++) {
        Tensor node = graph->nodes.items[id];
        const NodeFacts *facts = &fuser->facts[id];
        if (!facts->uses) continue;
        if (node->call) return false;
        Tensor reduction = reduction_of(fuser, node), user = reduction ? reduction : node,
               weights = NULL;
        for (int i = 0; i < 3 && user->args[i]; i++)
            if (tied[user->args[i]->id]) weights = user->args[i];
        if (weights && user->kind == NODE_CONTRACT) {
            if (user != node || !facts->anchor || facts->anchor->depth || node == one ||
                node == other || !has_extent_of(fuser, weights, one))
                return false;
            PUSH(fuser->arena, family->chains, facts->anchor);
            continue;
        }
        bool follows = weights != NULL;
        if (!follows && node != one && node != other) continue;
        bool elementwise =
            node->kind == NODE_OP || node->kind == NODE_VIEW || node->kind == NODE_CHOOSE;
        if ((follows && !elementwise) || facts->empty || facts->within || is_output(fuser, node))
            return false;
        for (int i = 0; i < 3 && node->args[i] && follows; i++) {
            Tensor second =
                tied[node->args[i]->id] ? NULL : second_product(fuser, family, node->args[i]);
            if (!second) continue;
            family->products[family->product_count++] = second;
            return list_family(fuser, family);
        }
        tied[id] = true;
        end = MAX(end, facts->last_use);
        PUSH(fuser->arena, family->nodes, node);
    }
    return family->chains.count <= MOST_CHAINS;
}

static bool pays(Fuser *fuser, const Region *region) {
    const Attending *parts = region->attends;
    AxisSet depth = region_inner(region), keys = region_reduced(region) & ~depth;
    AxisSet scored = parts->mixings[0].score->axes, queries = scored & ~attention_shared(parts);
    AxisSet width = parts->mixings[0].mixed->axes & ~scored;
    int times = LONG;
    EACH (value, region->values)
        if ((*value)->kind == R_TEST && (*value)->axes & keys && (*value)->axes & queries)
            times = LONG_IF_MASKED;
    if (parts->peak || !width || queries & keys ||
        assume_may_reach(fuser->assumptions, region_extent(region, width), WIDEST + 1))
        return false;
    for (int i = 0; i < 4; i++)
        if (!outnumbers(fuser, region_extent(region, i / 2 ? keys : queries),
                        region_extent(region, i % 2 ? depth : width), times))
            return false;
    return true;
}

static void try_family(Fuser *fuser, Anchor *anchor, Tensor product) {
    Family family = {{product}, 1};
    if (!list_family(fuser, &family)) return;
    const Atom *depth = expr_axis(fuser->pool, depth_of(fuser, product), LOOP_SLOT), *row;
    EACH (chain, family.chains) (*chain)->depth = depth;
    EACH (node, family.nodes) fuser->facts[(*node)->id].within = anchor;
    bool passed = true;
    EACH (chain, family.chains) {
        const Region *region = passed ? attention_on_trial(fuser, *chain, &row) : NULL;
        passed = region && pays(fuser, region);
    }
    EACH (chain, family.chains) {
        (*chain)->depth = passed ? depth : NULL;
        (*chain)->chains = passed;
    }
    EACH (node, family.nodes) {
        NodeFacts *facts = &fuser->facts[(*node)->id];
        if (!passed) facts->within = NULL;
        if (!passed || !facts->anchor) continue;
        facts->anchor->host = anchor;
        facts->anchor = NULL;
    }
}

void try_chains(Fuser *fuser, Anchor *anchor) {
    Tensor node = anchor->node;
    if (node->kind != NODE_CONTRACT || !anchor->reduction || !is_float(node->dtype)) return;
    for (int side = 0; side < 2 && !anchor->depth; side++) {
        Tensor product = product_under(fuser, node->args[side]);
        if (product && has_extent_of(fuser, product, node->args[side]) &&
            !assume_may_reach(fuser->assumptions, depth_of(fuser, product), WIDEST + 1) &&
            outnumbers(fuser, depth_of(fuser, node), depth_of(fuser, product), LONG_IF_MASKED))
            try_family(fuser, anchor, product);
    }
}
