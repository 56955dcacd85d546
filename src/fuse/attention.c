// Finds a product, a softmax and a product, and makes them one anchor: the last. All that depends
// on the first product up to there lies `within` it, and is never stored.
//
// The graph only suggests the parts. They are lowered on trial, where views have vanished and equal
// values are one, and must then spell a softmax. chains.c does the same where there is none.
#include "fuse/digits.h"
#include "fuse/fuser.h"

#include <float.h>

enum { LARGEST_COST = 1500 };

// ---- In a region ----

static bool is_op(const RValue *value, Op op) { return value->kind == R_OP && value->op == op; }

static bool is_constant(const RValue *value, double number) {
    return value->kind == R_CONST && bits_to_double(value->dtype, value->bits) == number;
}

static bool is_reduction(const RValue *value, Op op) {
    return value->kind == R_REDUCE && value->op == op && !value->inner && !value->args[1];
}

// x, if `value` is max(x, least). Else `value`.
static const RValue *before_floor(const RValue *value, double least) {
    return is_op(value, OP_MAX) && is_constant(value->args[1], least) ? value->args[0] : value;
}

static bool read_quotient(Attending *parts, const RValue *weight, const RValue *divisor) {
    if (!is_op(weight, OP_EXP) || !is_op(weight->args[0], OP_SUB)) return false;
    const RValue *shift = weight->args[0]->args[1];
    parts->mixings[0].score = weight->args[0]->args[0];
    parts->peak = before_floor(shift, weight->dtype == KF_F64 ? -DBL_MAX : -FLT_MAX);
    parts->total = before_floor(divisor, 1);
    parts->safe = parts->total != divisor;
    return parts->safe == (parts->peak != shift) && is_reduction(parts->peak, OP_MAX) &&
           parts->peak->args[0] == parts->mixings[0].score && is_reduction(parts->total, OP_ADD) &&
           parts->total->args[0] == weight;
}

static bool read_softmax(Attending *parts, const RValue *value) {
    parts->weights = value->dtype;
    for (; is_op(value, OP_CAST); value = value->args[0]) {
        if (!is_float(value->dtype) || dtype_size(value->dtype) < 2) return false;
        if (dtype_size(value->dtype) < dtype_size(parts->weights)) parts->weights = value->dtype;
    }
    if (is_op(value, OP_DIV)) return read_quotient(parts, value->args[0], value->args[1]);
    for (int side = 0; side < 2 && is_op(value, OP_MUL); side++) {
        const RValue *scale = value->args[side];
        if (is_op(scale, OP_DIV) && is_constant(scale->args[0], 1))
            return read_quotient(parts, value->args[!side], scale->args[1]);
    }
    return false;
}

static bool read_product(const Region *region, Attending *parts, const RValue *sum) {
    RValue *const *operands = sum->args[0]->args;
    AxisSet keys = region_reduced(region) & ~region_inner(region);
    if (sum->inner) {
        int keyed = !(operands[0]->axes & keys);
        if (parts->scoring_count == MOST_PARTS) return false;
        parts->scorings[parts->scoring_count++] = (Scoring){operands[!keyed], operands[keyed], sum};
        return sum->pass == 1 && !(operands[!keyed]->axes & keys);
    }
    int weighing = operands[1]->pass > 0;
    if (parts->mixing_count == MOST_PARTS) return false;
    parts->mixings[parts->mixing_count++] = (Mixing){operands[weighing], operands[!weighing], sum};
    return !operands[!weighing]->pass;
}

// NULL unless the region's reductions are those of attention, or all products.
static Attending *read_attention(const Region *region) {
    Attending *parts = NEW(region->pool->arena, Attending);
    int statistics = 0;
    kf_dtype dtype = KF_BOOL;
    EACH (next, region->values) {
        const RValue *value = *next;
        if (value->kind != R_REDUCE) continue;
        if (dtype != KF_BOOL && value->dtype != dtype) return NULL;
        dtype = value->dtype;
        if (value->op != OP_ADD || !is_op(value->args[0], OP_MUL))
            statistics++;
        else if (!read_product(region, parts, value))
            return NULL;
    }
    if (!parts->scoring_count || !parts->mixing_count) return NULL;
    if (statistics && (statistics != 2 || parts->scoring_count + parts->mixing_count > 2 ||
                       !read_softmax(parts, parts->mixings[0].score)))
        return NULL;
    for (const Mixing *m = parts->mixings; m < parts->mixings + parts->mixing_count; m++)
        if (m->score->pass != 1 || m->score->dtype != dtype) return NULL;
    return parts;
}

static AxisSet kept_axes(const Region *region) {
    return (((AxisSet)2 << (region->axis_count - 1)) - 1) & ~region_reduced(region);
}

void settle_attention(Region *region) {
    region->attends = read_attention(region);
    ENSURE(region->attends);
    region_join_axes(region, region_inner(region));
    region_join_axes(region, region_reduced(region) & ~region_inner(region));
    region_join_axes(region, kept_axes(region) & ~region->attends->mixings[0].score->axes);
}

// ---- In the graph ----

static int64_t rough_count(Fuser *fuser, Tensor node) {
    return size_class(fuser->assumptions, shape_extent(fuser->pool, &node->shape));
}

Tensor product_under(Fuser *fuser, Tensor scores) {
    VEC(Tensor) pending = {0};
    Tensor best = NULL;
    int visit = ++fuser->visits;
    for (Tensor node = scores; node; node = pending.count ? pending.items[--pending.count] : NULL) {
        NodeFacts *facts = &fuser->facts[node->id];
        if (facts->visit == visit || facts->within) continue;
        facts->visit = visit;
        if (node->kind == NODE_CONTRACT && facts->anchor && !facts->anchor->depth &&
            (!best || rough_count(fuser, node) > rough_count(fuser, best)))
            best = node;
        if (reduction_of(fuser, node) || node->kind == NODE_UPDATE || node->kind == NODE_RESULT)
            continue;
        for (int i = 0; i < 3 && node->args[i]; i++) PUSH(fuser->arena, pending, node->args[i]);
    }
    return best;
}

typedef struct {
    Anchor *anchor;
    VEC(Tensor) nodes;      // that would lie within it
    VEC(Tensor) statistics; // its two reductions
    bool shares;            // later nodes use those
} Trial;

bool is_output(const Fuser *fuser, Tensor node) {
    const Anchor *anchor = fuser->facts[node->id].anchor;
    if (anchor && anchor->output >= 0) return true;
    EACH (arg, fuser->graph->args)
        if (arg->role == KF_OUTPUT && arg->node == node) return true;
    return false;
}

// False if anything else needs the scores.
static bool list_nodes(Fuser *fuser, Trial *trial, Tensor product) {
    enum { APART, BY_ROW, BY_SCORE }; // how a node depends on the product
    int first = product->id, end = trial->anchor->node->id;
    int *ties = NEW_ARRAY(fuser->arena, int, end - first);
    ties[0] = BY_SCORE;
    for (int id = first; id < end; id++) {
        Tensor node = fuser->graph->nodes.items[id];
        const NodeFacts *facts = &fuser->facts[id];
        int *tie = &ties[id - first];
        for (int i = 0; i < 3 && node->args[i]; i++)
            if (node->args[i]->id >= first) *tie = MAX(*tie, ties[node->args[i]->id - first]);
        if (facts->uses && node->call) return false;
        if (!facts->uses || *tie == APART) continue;
        if (node->kind == NODE_REDUCE) {
            *tie = BY_ROW;
            PUSH(fuser->arena, trial->statistics, node);
        } else if (node != product && (node->kind == NODE_UPDATE || node->kind == NODE_CONTRACT)) {
            return false;
        }
        bool outlives = facts->last_use > end;
        if (facts->empty || facts->within || is_output(fuser, node) ||
            (outlives && *tie == BY_SCORE))
            return false;
        trial->shares |= outlives;
        PUSH(fuser->arena, trial->nodes, node);
    }
    return trial->statistics.count == 2;
}

// Whether the anchor's rows reach every element of a statistic.
static bool covers(Fuser *fuser, const Anchor *statistic, const Atom *row) {
    const Expr *zero = expr_const(fuser->pool, 0), *unused;
    return solve_index(fuser->pool, statistic->row,
                       shape_extent(fuser->pool, &statistic->node->shape), row != NULL, &row, zero,
                       zero, &unused) != NULL;
}

static bool is_short(Fuser *fuser, const Region *region, AxisSet axes, kf_dtype dtype) {
    return !assume_may_reach(fuser->assumptions, region_extent(region, axes),
                             fuser->abilities.widest_attention / dtype_size(dtype) + 1);
}

const Region *attention_on_trial(Fuser *fuser, Anchor *anchor, const Atom **row) {
    Region *region = lower_on_trial(fuser, anchor, row);
    bool fits =
        region && (region->attends = read_attention(region)) && region_cost(region) <= LARGEST_COST;
    EACH (access, anchor->accesses) { // It is read later now, and must still be there.
        Tensor update = fuser->facts[access->node->id].next_version;
        fits &= !update || update->id > anchor->node->id;
    }
    anchor->accesses.count = 0;
    if (!fits) return NULL;
    const Mixing *mixing = region->attends->mixings;
    fits = is_short(fuser, region, region_inner(region), mixing->mixed->dtype) &&
           is_short(fuser, region, kept_axes(region) & ~mixing->score->axes, mixing->mixed->dtype);
    return fits ? region : NULL;
}

static bool passes_trial(Fuser *fuser, const Trial *trial) {
    const Atom *row;
    const Region *region = attention_on_trial(fuser, trial->anchor, &row);
    if (!region || !region->attends->peak) return false;
    const Attending *parts = region->attends;
    // Elsewhere a masked row's peak and total would not be what a schedule makes them.
    if (trial->shares && !(parts->safe && parts->peak->nan_optional)) return false;
    EACH (node, trial->statistics)
        if (trial->shares && !covers(fuser, fuser->facts[(*node)->id].anchor, row)) return false;
    return true;
}

static void try_attention(Fuser *fuser, Anchor *anchor, Tensor product) {
    Trial trial = {anchor};
    if (!list_nodes(fuser, &trial, product)) return;
    const Expr *depth = product->args[0]->shape.at[product->shape.rank - 1];
    anchor->depth = expr_axis(fuser->pool, expr_sealed(fuser->pool, depth), LOOP_SLOT);
    EACH (node, trial.nodes) fuser->facts[(*node)->id].within = anchor;
    bool passed = passes_trial(fuser, &trial);
    if (!passed) anchor->depth = NULL;
    EACH (node, trial.nodes) {
        NodeFacts *facts = &fuser->facts[(*node)->id];
        if (!passed) facts->within = NULL;
        if (!passed || !facts->anchor) continue;
        facts->anchor->host = anchor;
        if (trial.shares && (*node)->kind == NODE_REDUCE)
            PUSH(fuser->arena, anchor->guests, facts->anchor);
        else
            facts->anchor = NULL;
    }
}

void find_attention_anchors(Fuser *fuser) {
    EACH (anchor, fuser->anchors) {
        Tensor node = (*anchor)->node;
        bool mixes = node->kind == NODE_CONTRACT && (*anchor)->reduction && is_float(node->dtype);
        for (int side = 0; side < 2 && mixes && !(*anchor)->depth; side++) {
            Tensor scores = softmax_scores(node->args[side], &(kf_dtype){0});
            Tensor product = scores ? product_under(fuser, scores) : NULL;
            if (product) try_attention(fuser, *anchor, product);
        }
    }
    EACH (anchor, fuser->anchors)
        if (fuser->abilities.chains && !(*anchor)->host) try_chains(fuser, *anchor);
    // Statistics follow their host, which came after them, so the list never overtakes itself.
    int kept = 0, count = fuser->anchors.count;
    for (int at = 0; at < count; at++) {
        Anchor *anchor = fuser->anchors.items[at];
        if (anchor->host) continue;
        fuser->anchors.items[kept++] = anchor;
        EACH (guest, anchor->guests) fuser->anchors.items[kept++] = *guest;
    }
    fuser->anchors.count = kept;
}
