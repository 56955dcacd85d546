// Copies an operand into scratch, running its prologue on the way.
#include "schedule/contraction.h"
#include "schedule/cpu.h"

#include <stdlib.h>

enum { AHEAD_ELEMENTS = 1024, MOST_AHEAD = 8 };

// ---- How an operand meets memory ----

typedef struct {
    const Region *region;
    Values found;
    bool *seen;
} Search;

static void search(RValue *value, void *context) {
    Search *s = context;
    if (s->seen[value->id]) return;
    s->seen[value->id] = true;
    PUSH(s->region->pool->arena, s->found, value);
    region_operands(s->region, value, search, s);
}

Values values_under(const Region *region, const RValue *value) {
    Search s = {region, .seen = NEW_ARRAY(region->pool->arena, bool, region->values.count)};
    search((RValue *)value, &s);
    return s.found;
}

int prologue_cost(const Region *region, const RValue *value) {
    int cost = 0;
    Values values = values_under(region, value);
    EACH (next, values) cost += value_cost(region, *next, NO_AXIS);
    return cost;
}

const RValue *main_load(const Chooser *c, const RValue *value) {
    const RValue *best = NULL;
    Values values = values_under(c->region, value);
    EACH (next, values)
        if ((*next)->kind == R_LOAD && (!best || points(c, (*next)->axes) > points(c, best->axes)))
            best = *next;
    return best;
}

Order reading_order(const Chooser *c, const RValue *value, AxisSet axes) {
    const RValue *load = main_load(c, value);
    return order_by(c, load ? load->index : NULL, axes);
}

bool runs_along(const Chooser *c, const RValue *value, int axis) {
    const RValue *load = main_load(c, value);
    const Expr *stride = load ? region_stride(c->region, load->index, axis) : NULL;
    return stride && is_dense(stride) && stride->count;
}

int64_t step_ratio(const Region *region, const RValue *value, int far, int near) {
    int64_t ratio = 0;
    Values values = values_under(region, value);
    EACH (next, values) {
        if (!(*next)->index) continue;
        const Expr *long_step = region_stride(region, (*next)->index, far),
                   *short_step = region_stride(region, (*next)->index, near);
        if (!long_step || !short_step || !long_step->count != !short_step->count) return 0;
        if (!long_step->count) continue;
        if (!ratio) ratio = long_step->terms[0].coef / short_step->terms[0].coef;
        if (long_step != expr_scale(region->pool, short_step, ratio)) return 0;
    }
    return ratio;
}

void prefetch_under(Body *body, const RValue *value, int axis, int64_t steps, int cache_level) {
    Values values = values_under(body->region, value);
    int source = -1; // Loads of one buffer are mostly near each other.
    EACH (next, values) {
        const RValue *load = *next;
        if (load->kind != R_LOAD || load->source == source || body->live ||
            !(load->axes >> axis & 1) || !(load->axes >> body->lane_axis & 1))
            continue;
        prefetch_load(body, load, axis, steps, cache_level);
        source = load->source;
    }
}

// ---- Staging ----

// The outermost terms first, so that they leave the loops, but constants last, for the address.
Val staged_offset(Body *body, const Staged *staged, Val origin, AxisSet axes) {
    Val terms[MAX_AXES + 1] = {origin}, sum = k_whole(origin, 0), constant = sum;
    int count = 1;
    for (int a = 0; a < body->region->axis_count; a++) {
        if (!staged->pitch[a] || !(axes >> a & 1)) continue;
        Val term = k_mul(body->axes[a], staged->pitch[a]);
        int at = count++;
        for (; at > 0 && terms[at - 1]->home->depth > term->home->depth; at--)
            terms[at] = terms[at - 1];
        terms[at] = term;
    }
    for (int i = 0; i < count; i++) {
        Val *part = terms[i]->kind == I_CONST ? &constant : &sum;
        *part = k_add(*part, terms[i]);
    }
    return k_add(sum, constant);
}

Val staged_load(Body *body, const Staged *staged) {
    Val at = staged_offset(body, staged, staged->origin, ~(AxisSet)0);
    int lanes = body->lanes;
    Val pitch = lanes > 1 ? staged->pitch[body->lane_axis] : NULL;
    if (!pitch || k_is(pitch, 1)) return k_load(staged->array, at, pitch ? lanes : 1, NULL);
    if (!k_is(pitch, 2)) {
        Val steps = k_mul(k_lanes(body->kernel, KF_I64, lanes), pitch);
        return k_load(staged->array, k_add(at, steps), lanes, body->live);
    }
    uint8_t evens[MAX_LANES];
    for (int i = 0; i < lanes; i++) evens[i] = (uint8_t)(2 * i);
    Val low = k_load(staged->array, at, lanes, NULL);
    return k_shuffle(low, k_load(staged->array, k_offset(at, lanes), lanes, NULL), lanes, evens);
}

// An axis that is folded into another stays where it begins, and the other runs on past its own
// extent to make up for it. The indices are linear in both, so they come out the same.
typedef struct {
    const RValue *value;
    Box box;
    Order order; // of the axes that are left
    int base[MAX_AXES];
    int64_t ratio[MAX_AXES];     // by folded axis: the steps of its base that it stands for
    const Expr *reach[MAX_AXES]; // by base: the positions, with no gap, that the region visits
    Staged staged;
    Values borders; // tests of padding that hold all over what is left of the box
    Val padding;
} Stager;

static bool fold(Body *body, Stager *s, int far_at, int near_at, bool flat) {
    ExprPool *pool = body->region->pool;
    int far = s->order.axes[far_at], near = s->order.axes[near_at];
    Span *span = &s->box.along[near], other = s->box.along[far];
    int64_t ratio = step_ratio(body->region, s->value, far, near), size = llabs(ratio);
    if (!ratio || size > span->most || s->base[far] != NO_AXIS ||
        (far_at == s->order.count - 1 && size > 2) ||
        (flat && (far_at != near_at - 1 || !k_is(span->length, (Bits)ratio))) ||
        !assume_must_reach(body->context->assumptions, s->reach[near], size))
        return false;
    Val extra = k_scale(k_offset(other.length, -1), size);
    *span = (Span){ratio < 0 ? k_sub(span->begin, extra) : span->begin, k_add(span->length, extra),
                   span->most + (other.most - 1) * size};
    s->reach[near] = expr_add(pool, s->reach[near],
                              expr_scale(pool, expr_offset(pool, s->reach[far], -1), size));
    s->base[far] = s->base[near] = near;
    s->ratio[far] = ratio;
    body_bind(body, far, other.begin);
    s->order.axes[MAX(far_at, near_at)] = near;
    for (int i = MIN(far_at, near_at) + 1; i < s->order.count; i++)
        s->order.axes[i - 1] = s->order.axes[i];
    s->order.count--;
    return true;
}

static bool fold_any(Body *body, Stager *s, bool flat) {
    for (int near = s->order.count - 1; near >= 0; near--)
        for (int far = s->order.count - 1; far >= 0; far--)
            if (far != near && fold(body, s, far, near, flat)) return true;
    return false;
}

// Returns the most elements.
static int64_t lay_out(Body *body, Stager *s, bool flat) {
    Staged *staged = &s->staged;
    Val pitch = k_int(body->kernel, 1);
    int64_t size = 1, line = LINE_BYTES / 4;
    staged->origin = k_int(body->kernel, 0);
    for (int i = s->order.count - 1; i >= 0; i--) {
        Span span = s->box.along[s->order.axes[i]];
        if (!flat && size % (8 * line) == 0) size += line; // or else they share cache sets
        if (!flat) pitch = k_int(body->kernel, size);
        staged->pitch[s->order.axes[i]] = pitch;
        staged->origin = k_sub(staged->origin, k_mul(span.begin, pitch));
        pitch = k_mul(pitch, span.length);
        size *= span.most;
    }
    for (int a = 0; a < body->region->axis_count; a++) {
        if (!s->ratio[a]) continue;
        staged->pitch[a] = k_scale(staged->pitch[s->base[a]], s->ratio[a]);
        staged->origin = k_sub(staged->origin, k_mul(s->box.along[a].begin, staged->pitch[a]));
    }
    return size;
}

// So many runs of `length` take about as long as a fetch from memory.
static int64_t runs_ahead(int64_t length) {
    return MIN(ceil_div(AHEAD_ELEMENTS, length), MOST_AHEAD);
}

// Along the innermost axis that is long enough for that.
static void prefetch_runs(Body *body, const Stager *s) {
    int64_t length = 1;
    for (int i = s->order.count - 2; i >= 0; i--) {
        length *= s->box.along[s->order.axes[i + 1]].most;
        if (i && s->box.along[s->order.axes[i]].most < 4 * runs_ahead(length)) continue;
        prefetch_under(body, s->value, s->order.axes[i], runs_ahead(length), PREFETCH_LEVEL);
        return;
    }
}

// A partial vector is stored whole. What it spoils is written later, or is padding or the margin.
static void stage_vector(const Walk *walk) {
    Body *body = walk->body;
    const Stager *s = walk->context;
    prefetch_runs(body, s);
    EACH (test, s->borders) body_define(body, *test, k_const(body->kernel, KF_BOOL, true));
    Val value = k_convert(body_value(body, s->value), s->staged.array->dtype);
    if (s->padding && body->live) value = k_select(body->live, value, s->padding);
    k_store(s->staged.array, staged_offset(body, &s->staged, s->staged.origin, ~(AxisSet)0),
            k_splat(value, body->lanes), NULL);
}

// Narrows the box to where `test` holds, if that depends on just one of its axes.
static bool clip(Body *body, Stager *s, const RValue *test, Box *inner) {
    AxisSet axes = test->axes & order_set(s->order);
    if (test->kind != R_TEST || __builtin_popcount(axes) != 1) return false;
    int axis = __builtin_ctz(axes);
    const Expr *step = region_stride(body->region, test->index, axis);
    if (!step || (!expr_is(step, 1) && !expr_is(step, -1))) return false;
    Span *span = &inner->along[axis];
    body_bind(body, axis, span->begin);
    Val margin = body_index(body, test->index), zero = k_whole(margin, 0);
    if (expr_is(step, 1)) {
        Val outside = k_greater(k_sub(zero, margin), zero);
        *span = (Span){k_add(span->begin, outside), k_sub(span->length, outside), span->most};
    } else {
        *span = (Span){span->begin, k_lesser(span->length, k_offset(margin, 1)), span->most};
    }
    if (span->length->kind == I_CONST) span->most = MAX((int64_t)span->length->imm, 1);
    return true;
}

// Where the value is something within constant padding, fills the patch with that. Returns the box
// that is left to compute, which may be empty.
static Box fill_padding(Body *body, Stager *s, int64_t size) {
    const RValue *outermost = before_widening(s->value);
    Box inner = s->box;
    for (const RValue *choice = outermost;
         choice->kind == R_CHOOSE && choice->args[2]->kind == R_CONST &&
         choice->args[2] == outermost->args[2];
         choice = choice->args[1])
        if (clip(body, s, choice->args[0], &inner))
            PUSH(body->kernel->arena, s->borders, choice->args[0]);
    if (!s->borders.count) return inner;
    s->padding = k_cast(body_value(body, outermost->args[2]), s->staged.array->dtype);
    Val zero = k_int(body->kernel, 0), is_clipped = k_const(body->kernel, KF_BOOL, false);
    for (int i = 0; i < s->order.count; i++)
        is_clipped = k_or(is_clipped, k_ne(inner.along[s->order.axes[i]].length,
                                           s->box.along[s->order.axes[i]].length));
    Val at = k_loop(zero, k_select(is_clipped, k_whole(zero, size), zero), 32);
    k_store(s->staged.array, at, k_splat(s->padding, 32), NULL);
    k_end(at);
    return inner;
}

// A line at a time, unless that would be much code.
static int copying_lanes(const Body *body, const RValue *value, int axis) {
    bool is_short = axis != NO_AXIS && prologue_cost(body->region, value) <= 40 &&
                    runs_along(&(Chooser){body->region, body->context}, value, axis);
    return is_short ? LINE_BYTES / 4 : register_lanes(body->kernel->target);
}

Staged stage_value(Body *body, const RValue *value, const Box *box, Order order, bool flat) {
    Stager s = {value, *box};
    for (int i = 0; i < order.count; i++) {
        int axis = order.axes[i];
        body_bind(body, axis, box->along[axis].begin);
        if (flat || value->axes >> axis & 1) s.order.axes[s.order.count++] = axis;
        s.base[axis] = NO_AXIS;
        s.reach[axis] = body->region->axes[axis].atom->a;
    }
    while (fold_any(body, &s, flat)) continue;
    int64_t size = lay_out(body, &s, flat);
    s.staged.array = body_workspace(body, SLOT_SCRATCH, working_dtype(value->dtype),
                                    expr_const(body->region->pool, size + MAX_LANES));
    Box inner = fill_padding(body, &s, size);
    Val branch = s.borders.count ? k_if(box_has_points(body, &inner, s.order)) : NULL;
    walk_box(&(Walk){body, &inner, s.order, stage_vector, &s,
                     copying_lanes(body, value, innermost(s.order)), true});
    if (branch) k_end(branch);
    for (int i = 0; i < order.count; i++)
        body_bind(body, order.axes[i], box->along[order.axes[i]].begin);
    return s.staged;
}

bool lies_in_place(const Region *region, const RValue *value, AxisSet axes) {
    if (value->kind != R_LOAD || value->mask || working_dtype(value->dtype) != value->dtype)
        return false;
    for (int a = 0; a < region->axis_count; a++)
        if (axes >> a & 1 && !region_stride(region, value->index, a)) return false;
    return true;
}

Staged value_in_place(Body *body, const RValue *value, AxisSet axes) {
    const Region *region = body->region;
    Staged staged = {body_buffer(body, value->source)};
    const Expr *rest = value->index;
    for (int a = 0; a < region->axis_count; a++) {
        if (!(axes >> a & 1)) continue;
        const Expr *stride = region_stride(region, value->index, a);
        staged.pitch[a] = body_index(body, stride);
        rest = expr_sub(region->pool, rest,
                        expr_mul(region->pool, stride, region->axes[a].atom->self));
    }
    staged.origin = body_index(body, rest);
    return staged;
}

// ---- Panels ----

// The spare steps take the end of a transposed piece, and keep panels in different cache sets.
Panels panels_for(int lanes, int64_t steps) {
    return (Panels){NULL, lanes,
                    (round_up(steps, 4) + LINE_BYTES / MIN(4 * lanes, LINE_BYTES)) * lanes};
}

Val column_offset(Panels panels, Val column) {
    return k_add(k_scale(k_shr(column, __builtin_ctz((unsigned)panels.lanes)), panels.pitch),
                 k_and(column, k_whole(column, panels.lanes - 1)));
}

typedef struct {
    const RValue *value;
    const Box *box;
    int column_axis;
    Order depth;
    Panels panels;
    Val step_offset;
} Packer;

static void pack_vector(const Walk *walk) {
    Body *body = walk->body;
    const Packer *p = walk->context;
    Span columns = p->box->along[p->column_axis];
    prefetch_under(body, p->value, innermost(p->depth), runs_ahead(columns.most), PREFETCH_LEVEL);
    Val value = k_convert(body_value(body, p->value), p->panels.array->dtype);
    Val column = k_sub(body->axes[p->column_axis], columns.begin);
    k_store(p->panels.array, k_add(p->step_offset, column_offset(p->panels, column)),
            k_splat(value, body->lanes), NULL);
}

// Stale lanes could be subnormal, which is slow, so the last panel is cleared first.
static void pack_along_columns(Body *body, Packer *p) {
    const Array *array = p->panels.array;
    int lanes = p->panels.lanes;
    Val length = p->box->along[p->column_axis].length;
    Val last = column_offset(p->panels, k_and(k_offset(length, -1), k_whole(length, -lanes)));
    Val step = k_loop(k_int(body->kernel, 0), box_points(body, p->box, p->depth), 1);
    bind_point(body, p->box, p->depth, step);
    p->step_offset = k_scale(step, lanes);
    k_store(array, k_add(last, p->step_offset),
            k_splat(k_const(body->kernel, array->dtype, 0), lanes), NULL);
    walk_box(&(Walk){body, p->box, order_of(p->column_axis), pack_vector, p,
                     MIN(lanes, copying_lanes(body, p->value, p->column_axis))});
    k_end(step);
}

// A few columns at a time go through a strip, so that each is read in one go.
static void pack_along_depth(Body *body, const Packer *p) {
    const Array *array = p->panels.array;
    int lanes = p->panels.lanes,
        width = MIN(staged_width(body->kernel->target, array->dtype), lanes);
    Box box = *p->box;
    Span all = box.along[p->column_axis], *some = &box.along[p->column_axis];
    Val zero = k_int(body->kernel, 0), from[MAX_LANES];
    Val column = open_pieces(all, lanes, some);
    Staged strip =
        stage_value(body, p->value, &box, order_joined(order_of(p->column_axis), p->depth), true);
    Val first = k_loop(zero, k_whole(zero, lanes), width);
    Val step =
        k_loop(zero, box_points(body, &box, p->depth), SECTION_BYTES / dtype_size(array->dtype));
    for (int i = 0; i < width; i++) {
        Val source = k_lesser(k_offset(first, i), k_offset(some->length, -1));
        from[i] = k_add(k_mul(source, strip.pitch[p->column_axis]), step);
    }
    Val to = k_add(k_add(column_offset(p->panels, column), first), k_scale(step, lanes));
    transpose_piece(strip.array, from, width, array, to, k_whole(zero, lanes));
    k_end(step);
    k_end(first);
    k_end(column);
}

Panels pack_panels(Body *body, const RValue *value, const Box *box, int column_axis, Order depth,
                   int lanes) {
    Chooser c = {body->region, body->context};
    Packer p = {value, box, column_axis, depth, panels_for(lanes, most_points(box, depth))};
    int64_t size = ceil_div(box->along[column_axis].most, lanes) * p.panels.pitch;
    p.panels.array = body_workspace(body, SLOT_SCRATCH, working_dtype(value->dtype),
                                    expr_const(body->region->pool, size));
    if (!runs_along(&c, value, column_axis) && runs_along(&c, value, innermost(depth)))
        pack_along_depth(body, &p);
    else
        pack_along_columns(body, &p);
    return p.panels;
}
