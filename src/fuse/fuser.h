// What the steps of fusion share.
//
// 1. anchors.c picks the nodes that are computed exactly once. Any other node is computed again
//    by each anchor that needs it. attention.c then folds some of them into others.
// 2. groups.c starts with a group for each anchor, and merges two where all of their members can
//    meet at the same point of one space of rows and columns.
// 3. lower.c writes each group as a region. An anchor goes through memory only if another group
//    reads it.
#pragma once

#include "fuse/fuse.h"

typedef struct Anchor Anchor;
typedef struct Group Group;

// An element of an input or an anchor, by its row-major position.
typedef struct {
    Tensor node;
    const Expr *flat;
} Access;

struct Anchor {
    Tensor node;
    int output;       // the argument, or the buffer of a call's port, that it is stored to; or -1
    int buffer;       // where other groups find it, or -1
    Tensor reduction; // that it computes: see reduction_of
    Group *group;
    // In the group's axes: its point among its own results (an update's: in its target), among
    // the elements that it reduces, and the element that it defines.
    const Expr *row, *column, *defines;
    VEC(Access) accesses;
    VEC(Anchor *) after;  // it must not run before these
    VEC(Anchor *) before; // the reverse, for the anchors that have their groups
    // Attention: the axis of the product within it, and the statistics that others read.
    const Atom *depth;
    VEC(Anchor *) guests;
    Anchor *host; // of those
    // A chain: the elements of the products within it that a point of the group makes. Chains
    // through the same products have the same `depth`.
    bool chains;
    VEC(Access) scored;
    Ordering order;
    uint32_t ordered; // the dimensions that its columns run over, if it has an order
};

struct Group {
    const Atom *row,
        *column; // NULL where there is just one; only reductions and orders make columns
    VEC(Anchor *) members;
    int cost, visit;
    const char *reason;
    const Atom *depth; // of attention
    Ordering order;
    const Atom *unsorted; // along which a sort reads
    bool placed;
    // An opaque call, by port:
    const Opaque *call;
    Location *locations;
    Tensor *stored; // the node whose own memory it uses, or NULL
};

typedef struct {
    Anchor *anchor;      // if its users take it from there
    Tensor next_version; // of a `mut` parameter
    Anchor *within;      // an attention that computes it on the way
    int uses, last_use, visit;
    bool empty;
    VEC(Anchor *) readers;
} NodeFacts;

typedef struct {
    const Graph *graph;
    const Dims *strides;
    Assumptions *assumptions;
    ExprPool *pool;
    Arena *arena;
    NodeFacts *facts;      // by node id
    VEC(Anchor *) anchors; // each after those that it needs
    VEC(Group *) pending;  // of a search
    bool *reshapes;        // by argument: an output that is the buffer of a node of another shape
    int visits;
    Abilities abilities;
    Fusion result;
} Fuser;

void choose_anchors(Fuser *fuser);
Anchor *add_anchor(Fuser *fuser, Tensor node, int output);
// The node itself if it reduces, or the contraction that it is a view of a part of, or NULL.
// Only that part is computed, so it can have an epilogue.
Tensor reduction_of(Fuser *fuser, Tensor node);
// The version before any updates of nothing.
Tensor effective_version(const Fuser *fuser, Tensor node);
// Fills in what a lone anchor reads and defines, and returns its cost.
int trace_accesses(Fuser *fuser, Anchor *anchor);
void form_groups(Fuser *fuser);
// For the anchor's buffer, as Buffer.innermost.
int innermost_dim(Fuser *fuser, const Anchor *writer);
// NULL if nothing reads the group after all, as when a slice leaves out a joined piece.
Region *lower_group(Fuser *fuser, const Group *group);

// Adds it to the result, whole or as phases.c cuts it.
void add_region(Fuser *fuser, const Group *group, Region *region);

// The buffer of an input or an anchor, or -1 while it has none.
int stored_in(const Fuser *fuser, Tensor node);
const Expr *buffer_offset(const Fuser *fuser, int buffer, const Dims *shape, const Dims *coords);

// ---- Attention ----

void find_attention_anchors(Fuser *fuser);
// The largest contraction that `node` is made from, with no reduction in between, or NULL.
Tensor product_under(Fuser *fuser, Tensor node);
bool is_output(const Fuser *fuser, Tensor node);
// The anchor's region on trial, if that is attention of a bearable size. Else NULL.
const Region *attention_on_trial(Fuser *fuser, Anchor *anchor, const Atom **row);
// Makes a chain of the anchor, a contraction, and of all that share its weights, if that pays.
void try_chains(Fuser *fuser, Anchor *anchor);
// A region of the anchor alone, whose loads are only traced. `row` gets the axis that its rows are
// written in. NULL if the product within it might be read out of its range.
Region *lower_on_trial(Fuser *fuser, Anchor *anchor, const Atom **row);
// Sets `attends`, and leaves one axis each for the keys, the depth and the width.
void settle_attention(Region *region);
// NULL if the shape has one element.
const Atom *axis_over(Fuser *fuser, Dims shape);

// ---- order.c: scans, sorts and scatters ----

// Sets the anchor's order. A scatter gets its buffer, and an anchor before it that fills that.
Anchor *anchor_in_order(Fuser *fuser, Tensor node, int output);
// Why the groups, of which one has an order, can never merge; or NULL.
const char *order_conflict(const Group *a, const Group *b);

// ---- call.c: the three steps for a NODE_CALL ----

// `first_output` has, by node id, the number of an argument that the node is stored to, plus one.
void anchor_call(Fuser *fuser, Tensor node, const int *first_output);
// For each member of its group.
void order_call(Fuser *fuser, Anchor *anchor);
Region *lower_call(Fuser *fuser, const Group *group);

// The shapes that an anchor's `row` and `column` run over.
Dims anchor_rows(const Anchor *anchor);
Dims anchor_columns(const Anchor *anchor);
