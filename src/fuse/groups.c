// Merges anchors into groups.
//
// A group's points are (row, column), each a single flat number. Two groups that touch the same
// tensor one-to-one can be laid over each other by solving one's index into it for the other's.
// They merge if every member is then read only at the point that computes it.
#include "fuse/digits.h"
#include "fuse/fuser.h"

enum { LARGEST_GROUP_COST = 4000, MOST_MEMBERS = 64, RECENT_READERS = 4, MOST_SIBLINGS = 3 };

static const Expr *position(Fuser *fuser, const Atom *axis) {
    return axis ? axis->self : expr_const(fuser->pool, 0);
}
static const Expr *extent(Fuser *fuser, const Atom *axis) {
    return axis ? axis->a : expr_const(fuser->pool, 1);
}

const Atom *axis_over(Fuser *fuser, Dims shape) {
    const Expr *count = shape_extent(fuser->pool, &shape);
    return expr_is(count, 1) ? NULL : expr_axis(fuser->pool, count, LOOP_SLOT);
}

static void start_group(Fuser *fuser, Anchor *anchor) {
    Arena *arena = fuser->arena;
    Group *group = anchor->group = NEW(arena, Group);
    group->row = axis_over(fuser, anchor_rows(anchor));
    group->column = axis_over(fuser, anchor_columns(anchor));
    group->depth = anchor->depth;
    group->order = anchor->order;
    if (anchor->order == ORDER_SORT)
        group->unsorted =
            axis_over(fuser, (Dims){1, {anchor->node->args[0]->shape.at[anchor->node->gathered]}});
    PUSH(arena, group->members, anchor);
    anchor->row = anchor->defines = position(fuser, group->row);
    anchor->column = position(fuser, group->column);
    group->cost = trace_accesses(fuser, anchor);
    EACH (access, anchor->accesses) {
        NodeFacts *facts = &fuser->facts[access->node->id];
        if (facts->anchor) PUSH(arena, anchor->after, facts->anchor);
        if (facts->next_version == anchor->node && facts->next_version && anchor->output < 0)
            EACH (reader, facts->readers) PUSH(arena, anchor->after, *reader);
    }
}

// ---- Laying one group over another ----

// The guest's axes, and what they become in the host's.
typedef struct {
    Group *host, *guest;
    int count;
    const Atom *from[2];
    const Expr *to[2];
    const Expr *own, *link; // the one becomes the other, even where substituting does not show it
} Overlay;

static int axes_of(const Group *group, const Atom **axes) {
    int count = 0;
    if (group->row) axes[count++] = group->row;
    if (group->column) axes[count++] = group->column;
    return count;
}

static bool uses(const Expr *expr, const Atom *axis) { return axis && expr_uses(expr, axis); }

// Makes the guest touch `own` wherever the host touches `link`. With `whole`, both must do so at
// every point; otherwise the host's columns may be left to the digits that the guest has over.
static bool solve(Fuser *fuser, Overlay *overlay, Access link, const Expr *own, bool whole) {
    ExprPool *pool = fuser->pool;
    const Group *host = overlay->host, *guest = overlay->guest;
    const Expr *count = shape_extent(pool, &link.node->shape), *zero = expr_const(pool, 0),
               *unused[2];
    const Atom *axes[2];
    int host_axes = axes_of(host, axes);
    bool per_row = host->column && !uses(link.flat, host->column);
    if (per_row == whole || (whole && host->depth) || (per_row && host->order)) return false;
    const Expr *spare =
        solve_index(pool, link.flat, count, host_axes - per_row, axes, zero, zero, unused);
    if (!spare || !expr_is(spare, 1)) return false;

    spare = solve_index(pool, own, count, overlay->count, overlay->from, link.flat,
                        position(fuser, host->column), overlay->to);
    if (!spare || !(expr_is(spare, 1) || (per_row && !host->depth && spare == host->column->a)))
        return false;
    overlay->own = own;
    overlay->link = link.flat;
    if (!guest->column) return true;
    if (guest->order && overlay->to[overlay->count - 1] != position(fuser, host->column))
        return false;
    return extent(fuser, guest->row) == extent(fuser, host->row) &&
           guest->column->a == extent(fuser, host->column) &&
           !uses(overlay->to[overlay->count - 1], host->row) &&
           !(guest->row && uses(overlay->to[0], host->column));
}

static const Expr *moved(Fuser *fuser, const Overlay *overlay, const Anchor *anchor,
                         const Expr *expr) {
    if (anchor->group == overlay->host) return expr;
    if (expr == overlay->own) return overlay->link;
    return expr_substitute(fuser->pool, expr, overlay->count, overlay->from, overlay->to);
}

static bool meets(Fuser *fuser, const Overlay *overlay, const Anchor *reader, Access access,
                  const Anchor *writer) {
    if (!writer || writer->group == reader->group) return true;
    if (writer->group != overlay->host && writer->group != overlay->guest) return true;
    return moved(fuser, overlay, reader, access.flat) ==
           moved(fuser, overlay, writer, writer->defines);
}

// An element is read at the point that computes it, and at the point that overwrites it.
static bool reads_meet_writes(Fuser *fuser, const Overlay *overlay, const Group *group) {
    EACH (member, group->members) {
        EACH (access, (*member)->accesses) {
            const NodeFacts *facts = &fuser->facts[access->node->id];
            const Anchor *update =
                facts->next_version ? fuser->facts[facts->next_version->id].anchor : NULL;
            if (!meets(fuser, overlay, *member, *access, facts->anchor) ||
                !meets(fuser, overlay, *member, *access, update))
                return false;
        }
    }
    return true;
}

// What a member touches: first what it reads, then what it defines.
static Access touched(const Anchor *anchor, int at) {
    return at < anchor->accesses.count ? anchor->accesses.items[at]
                                       : (Access){anchor->node, anchor->defines};
}

static bool try_link(Fuser *fuser, Overlay *overlay, Access link, bool whole, Table *tried) {
    EACH (member, overlay->guest->members) {
        for (int at = 0; at <= (*member)->accesses.count; at++) {
            Access own = touched(*member, at);
            if (own.node != link.node) continue;
            void **seen =
                table_slot(tried, fuser->arena, (const void *[]){link.node, link.flat, own.flat},
                           3 * sizeof(void *));
            if (*seen) continue;
            *seen = fuser;
            if (solve(fuser, overlay, link, own.flat, whole) &&
                reads_meet_writes(fuser, overlay, overlay->guest) &&
                reads_meet_writes(fuser, overlay, overlay->host))
                return true;
        }
    }
    return false;
}

// Links at every point come first, so that both groups also share their loads.
static bool find_overlay(Fuser *fuser, Overlay *overlay) {
    for (int whole = 1; whole >= 0; whole--) {
        Table tried = {0};
        EACH (member, overlay->host->members) {
            for (int at = 0; at <= (*member)->accesses.count; at++) {
                Access link = touched(*member, at);
                if ((whole || link.node->kind != NODE_INPUT) &&
                    try_link(fuser, overlay, link, whole, &tried))
                    return true;
            }
        }
    }
    return false;
}

static bool includes_scores(Fuser *fuser, const Overlay *overlay, const Anchor *a,
                            const Anchor *b) {
    EACH (wanted, b->scored) {
        bool found = false;
        EACH (made, a->scored)
            found |= made->node == wanted->node &&
                     moved(fuser, overlay, a, made->flat) == moved(fuser, overlay, b, wanted->flat);
        if (!found) return false;
    }
    return true;
}

// Two chains that make the same scores at each point make them once.
static bool shares_scores(Fuser *fuser, Overlay *overlay) {
    const Group *groups[] = {overlay->host, overlay->guest};
    const Anchor *chains[2] = {0};
    for (int i = 0; i < 2; i++) {
        EACH (member, groups[i]->members) {
            if ((*member)->chains && chains[i]) return false;
            if ((*member)->chains) chains[i] = *member;
        }
        if (!chains[i] || extent(fuser, groups[i]->row) != extent(fuser, groups[0]->row))
            return false;
    }
    overlay->to[0] = groups[0]->row->self;
    overlay->to[1] = groups[0]->column->self;
    if (groups[0]->depth != groups[1]->depth || groups[0]->column->a != groups[1]->column->a)
        return false;
    return (includes_scores(fuser, overlay, chains[0], chains[1]) ||
            includes_scores(fuser, overlay, chains[1], chains[0])) &&
           reads_meet_writes(fuser, overlay, groups[0]) &&
           reads_meet_writes(fuser, overlay, groups[1]);
}

// The number of its products, or 0 if it reduces in any other way.
static int count_products(const Group *group) {
    int count = 0;
    EACH (member, group->members) {
        Tensor reduction = (*member)->reduction;
        if (reduction && (reduction->kind != NODE_CONTRACT || reduction != (*member)->node))
            return 0;
        count += reduction != NULL;
    }
    return count;
}

static bool lie_alike(Fuser *fuser, Tensor a, Tensor b) {
    return a->kind == NODE_INPUT && b->kind == NODE_INPUT
               ? dims_equal(&fuser->strides[a->arg], &fuser->strides[b->arg])
               : a->kind == b->kind;
}

// The other operands must be read alike, since one schedule serves both.
static bool share_a_term(Fuser *fuser, const Overlay *overlay, const Anchor *a, const Anchor *b) {
    bool shares = false;
    if (!a->reduction || !b->reduction || a->accesses.count != b->accesses.count) return false;
    for (int i = 0; i < a->accesses.count; i++) {
        Access own = a->accesses.items[i], other = b->accesses.items[i];
        if (own.flat != moved(fuser, overlay, b, other.flat) ||
            !lie_alike(fuser, own.node, other.node))
            return false;
        shares |= own.node == other.node && uses(own.flat, overlay->host->column) &&
                  uses(own.flat, overlay->host->row);
    }
    return shares;
}

// Products of one shape with an operand in common, such as attention's queries, keys and values,
// pack that operand once.
static bool are_siblings(Fuser *fuser, Overlay *overlay) {
    const Group *host = overlay->host, *guest = overlay->guest;
    int own = count_products(host), more = count_products(guest);
    if (!fuser->abilities.siblings || !own || !more || own + more > MOST_SIBLINGS || !host->row ||
        !host->column || extent(fuser, guest->row) != host->row->a ||
        extent(fuser, guest->column) != host->column->a)
        return false;
    *overlay = (Overlay){overlay->host,
                         overlay->guest,
                         2,
                         {guest->row, guest->column},
                         {host->row->self, host->column->self}};
    EACH (a, host->members)
        EACH (b, guest->members)
            if (share_a_term(fuser, overlay, *a, *b))
                return reads_meet_writes(fuser, overlay, host) &&
                       reads_meet_writes(fuser, overlay, guest);
    return false;
}

// ---- Merging ----

// Whether `later` waits for `earlier` through some third group. Both are mostly among the newest
// groups, so the search goes forwards, where it soon ends.
static bool waits_through_another(Fuser *fuser, const Group *later, Group *earlier) {
    int visit = earlier->visit = ++fuser->visits;
    fuser->pending.count = 0;
    for (Group *group = earlier; group;
         group = fuser->pending.count ? fuser->pending.items[--fuser->pending.count] : NULL) {
        EACH (member, group->members) {
            EACH (waiting, (*member)->before) {
                Group *next = (*waiting)->group;
                if (next == later && group != earlier) return true;
                if (next == later || next->visit == visit) continue;
                next->visit = visit;
                PUSH(fuser->arena, fuser->pending, next);
            }
        }
    }
    return false;
}

static void absorb(Fuser *fuser, const Overlay *overlay) {
    Group *host = overlay->host;
    EACH (member, overlay->guest->members) {
        Anchor *anchor = *member;
        anchor->row = moved(fuser, overlay, anchor, anchor->row);
        anchor->column = moved(fuser, overlay, anchor, anchor->column);
        anchor->defines = moved(fuser, overlay, anchor, anchor->defines);
        EACH (access, anchor->accesses) access->flat = moved(fuser, overlay, anchor, access->flat);
        anchor->group = host;
        PUSH(fuser->arena, host->members, anchor);
    }
    host->cost += overlay->guest->cost;
}

static const char *mismatch(const Group *earlier, const Group *later) {
    if (earlier->order || later->order)
        return "it does not meet a scan's or a sort's elements one to one";
    if (earlier->column && later->column)
        return "it reduces over other axes than the kernel that it takes data from";
    if (earlier->column) return "it reads a reduction's results outside the rows that make them";
    return "it reads or overwrites elements that other points of an earlier kernel work on";
}

// Returns why not, or NULL.
static const char *merge(Fuser *fuser, Group *earlier, Group *later) {
    if (earlier->call) return "a hand-written kernel must run first";
    if (earlier->cost + later->cost > LARGEST_GROUP_COST ||
        earlier->members.count + later->members.count > MOST_MEMBERS)
        return "one kernel would be too large to compile quickly";
    bool attends = earlier->column && later->column && (earlier->depth || later->depth);
    const char *conflict = earlier->order || later->order ? order_conflict(earlier, later) : NULL;
    if (conflict) return conflict;
    bool swap = (later->column || later->order) && !earlier->column && !earlier->order;
    Overlay overlay = {swap ? later : earlier, swap ? earlier : later};
    overlay.count = axes_of(overlay.guest, overlay.from);
    if (attends && !shares_scores(fuser, &overlay))
        return "attention shares its kernel with no other reduction";
    if (!attends && !find_overlay(fuser, &overlay) && !are_siblings(fuser, &overlay))
        return mismatch(earlier, later);
    if (waits_through_another(fuser, later, earlier) ||
        waits_through_another(fuser, earlier, later))
        return "another kernel must run in between";
    absorb(fuser, &overlay);
    overlay.host->reason = earlier->reason ? earlier->reason : later->reason;
    return NULL;
}

// Tries each group once: first those that the anchor needs, then those that read the same data.
static void join_groups(Fuser *fuser, Anchor *anchor) {
    VEC(Anchor *) others = {0};
    for (int i = anchor->after.count - 1; i >= 0; i--)
        PUSH(fuser->arena, others, anchor->after.items[i]);
    EACH (access, anchor->accesses) {
        NodeFacts *facts = &fuser->facts[access->node->id];
        for (int i = facts->readers.count - 1; i >= MAX(facts->readers.count - RECENT_READERS, 0);
             i--)
            PUSH(fuser->arena, others, facts->readers.items[i]);
        PUSH(fuser->arena, facts->readers, anchor);
    }
    for (int i = 0; i < others.count; i++) {
        Group *other = others.items[i]->group;
        bool tried = other == anchor->group;
        for (int j = 0; j < i && !tried; j++) tried = others.items[j]->group == other;
        const char *reason = tried ? NULL : merge(fuser, other, anchor->group);
        if (!anchor->group->reason) anchor->group->reason = reason;
    }
}

static void note_waiting(Fuser *fuser, Anchor *anchor) {
    EACH (needed, anchor->after) PUSH(fuser->arena, (*needed)->before, anchor);
}

void form_groups(Fuser *fuser) {
    EACH (anchor, fuser->anchors) {
        if ((*anchor)->host) { // Tracing its host has placed it.
            (*anchor)->group = (*anchor)->host->group;
            PUSH(fuser->arena, (*anchor)->group->members, *anchor);
            continue;
        }
        if ((*anchor)->group) {
            order_call(fuser, *anchor);
            note_waiting(fuser, *anchor);
            continue;
        }
        start_group(fuser, *anchor);
        note_waiting(fuser, *anchor);
        join_groups(fuser, *anchor);
    }
}
