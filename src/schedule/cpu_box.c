// Cuts axes into boxes, and loops over them.
#include "schedule/cpu_tile.h"

#include <math.h>

// ---- Orders ----

Order order_joined(Order outer, Order inner) {
    for (int i = 0; i < inner.count; i++) outer.axes[outer.count++] = inner.axes[i];
    return outer;
}

AxisSet order_set(Order order) {
    AxisSet axes = 0;
    for (int i = 0; i < order.count; i++) axes |= 1U << order.axes[i];
    return axes;
}

// An axis that the index ignores comes just outside a dense one, and so does one that runs back.
static double distance(const Chooser *c, const Expr *index, int axis) {
    const Expr *stride = index ? region_stride(c->region, index, axis) : NULL;
    if (!stride) return INFINITY;
    double step = (double)hint(c, stride);
    return step > 0 ? step : step < 0 ? 0.25 - step : 1.5;
}

Order order_by(const Chooser *c, const Expr *index, AxisSet axes) {
    Order order = {0};
    for (int a = 0; a < c->region->axis_count; a++) {
        if (!(axes >> a & 1)) continue;
        int at = order.count++;
        for (; at > 0 && distance(c, index, order.axes[at - 1]) < distance(c, index, a); at--)
            order.axes[at] = order.axes[at - 1];
        order.axes[at] = a;
    }
    return order;
}

// ---- Parts ----

static const Expr *axis_parts(const Region *region, Cut cut, int axis) {
    ExprPool *pool = region->pool;
    const Expr *extent = region->axes[axis].atom->a;
    int64_t shares = MAX(cut.shares, 1);
    if (cut.most <= 1) return extent;
    if (extent->hi <= cut.most * shares) return expr_const(pool, shares);
    return expr_scale(pool, expr_ceil_div(pool, extent, expr_const(pool, cut.most * shares)),
                      shares);
}

const Expr *part_count(const Region *region, const Cut *cuts, Order order) {
    const Expr *count = expr_const(region->pool, 1);
    for (int i = 0; i < order.count; i++) {
        const Expr *parts = axis_parts(region, cuts[order.axes[i]], order.axes[i]);
        count = expr_mul(region->pool, count, expr_sealed(region->pool, parts));
    }
    return count;
}

static Val divided(Val a, Val b) {
    return k_bitcast(k_div(k_bitcast(a, KF_U64), k_bitcast(b, KF_U64)), KF_I64);
}

static Span axis_part(Body *body, Cut cut, int axis, Val part, Val parts) {
    ExprPool *pool = body->region->pool;
    const Expr *extent = body->region->axes[axis].atom->a;
    if (cut.most <= 1) return (Span){part, k_whole(part, 1), 1};
    int grain = MAX(cut.grain, 1);
    bool even = expr_quotient(pool, extent, expr_const(pool, grain));
    Span span = {k_whole(part, 0), body_index(body, extent), MIN(cut.most, extent->hi),
                 even ? grain : 0};
    if (k_is(parts, 1)) return span;
    Val grains = divided(k_offset(span.length, grain - 1), k_whole(part, grain));
    if (grains->kind == I_CONST) {
        span.most = ceil_div((int64_t)grains->imm, (int64_t)parts->imm) * grain;
        if (even && grains->imm % parts->imm == 0)
            return (Span){k_scale(part, span.most), k_whole(part, span.most), span.most, grain};
    }
    span.begin = k_scale(divided(k_mul(grains, part), parts), grain);
    Val end = k_scale(divided(k_mul(grains, k_offset(part, 1)), parts), grain);
    span.length = k_sub(k_lesser(end, span.length), span.begin);
    return span;
}

// Takes the last digit off `number`. The first digit is all that is left.
static Val take_digit(Val *number, Val base, bool is_first) {
    if (k_is(base, 1)) return k_whole(base, 0);
    Val whole = *number;
    *number = is_first ? k_whole(base, 0) : divided(whole, base);
    return k_sub(whole, k_mul(*number, base));
}

void take_part(Body *body, const Cut *cuts, Order order, Val part, Box *box) {
    for (int i = order.count - 1; i >= 0; i--) {
        int axis = order.axes[i];
        Val parts = body_index(body, axis_parts(body->region, cuts[axis], axis));
        box->along[axis] = axis_part(body, cuts[axis], axis, take_digit(&part, parts, !i), parts);
        body_bind(body, axis, box->along[axis].begin);
    }
}

bool span_is_multiple(Span span, int64_t of) {
    return span.length->kind == I_CONST ? (int64_t)span.length->imm % of == 0
                                        : span.grain && span.grain % of == 0;
}

Val open_pieces(Span span, int64_t most, Span *piece) {
    Val loop = k_loop(k_whole(span.begin, 0), span.length, most);
    *piece = (Span){k_add(span.begin, loop), k_whole(loop, most), MIN(most, span.most)};
    if (span_is_multiple(span, most)) return loop;
    piece->length =
        span.most <= most ? span.length : k_lesser(k_sub(span.length, loop), piece->length);
    for (piece->grain = MAX_LANES; piece->grain > 1; piece->grain /= 2)
        if (most % piece->grain == 0 && span_is_multiple(span, piece->grain)) break;
    return loop;
}

// ---- Points ----

Val box_points(Body *body, const Box *box, Order order) {
    Val count = k_int(body->kernel, 1);
    for (int i = 0; i < order.count; i++) count = k_mul(count, box->along[order.axes[i]].length);
    return count;
}

Val box_has_points(Body *body, const Box *box, Order order) {
    Val least = k_int(body->kernel, 1);
    for (int i = 0; i < order.count; i++) least = k_lesser(least, box->along[order.axes[i]].length);
    return k_lt(k_whole(least, 0), least);
}

int64_t most_points(const Box *box, Order order) {
    int64_t count = 1;
    for (int i = 0; i < order.count; i++) count *= box->along[order.axes[i]].most;
    return count;
}

void bind_point(Body *body, const Box *box, Order order, Val point) {
    int first = 0;
    while (first < order.count && box->along[order.axes[first]].most == 1) first++;
    for (int i = order.count - 1; i >= 0; i--) {
        Span span = box->along[order.axes[i]];
        body_bind(body, order.axes[i],
                  k_add(span.begin, take_digit(&point, span.length, i <= first)));
    }
}

// ---- Walks ----

static void walk_from(const Walk *walk, int level);

// Goes on inwards from one position, or one vector of them.
static void enter(const Walk *walk, int level, Val at, int lanes, Val live) {
    Body *body = walk->body;
    int axis = walk->order.axes[level];
    at = k_add(walk->box->along[axis].begin, at);
    if (!lanes) {
        body_bind(body, axis, at);
        walk_from(walk, level + 1);
        return;
    }
    body->lane_axis = axis;
    body_bind_lanes(body, at, lanes, live);
    walk->visit(walk);
    body_bind_lanes(body, walk->box->along[axis].begin, 1, NULL);
}

static int lanes_at(const Walk *walk, int level) {
    return level == walk->order.count - 1 ? walk->lanes : 0;
}

static bool is_unrolled(const Walk *walk, int level) {
    int64_t visits = 1;
    for (int i = level; i < walk->order.count && visits <= walk->unroll; i++) {
        Span span = walk->box->along[walk->order.axes[i]];
        if (span.length->kind != I_CONST) return false;
        visits *= ceil_div(span.most, MAX(lanes_at(walk, i), 1));
    }
    return visits <= walk->unroll;
}

typedef enum { WHOLE, MOVED_BACK, MASKED } Ending;

static void enter_step(const Walk *walk, int level, Val at, Val end, int lanes, Ending ending) {
    Val live = NULL;
    if (ending == MOVED_BACK) at = k_lesser(at, k_offset(end, -lanes));
    if (ending == MASKED)
        live = k_lt(k_lanes(at->kernel, KF_I32, lanes), k_convert(k_sub(end, at), KF_I32));
    enter(walk, level, at, lanes, live);
}

// LLVM rewrites a load whose mask is constant, to a whole one if both end lanes are live. So that
// we rely on none of that, masks always depend on a loop's index.
// A test on which all of a vector's lanes agree makes no mask.
static bool has_masks(const Walk *walk, int level, int lanes, Ending ending) {
    Body *body = walk->body;
    int axis = walk->order.axes[level];
    bool aligned = ending == WHOLE && k_is(walk->box->along[axis].begin, 0);
    EACH (next, body->region->values) {
        const RValue *test = *next;
        if (lanes <= 1 || test->kind != R_TEST || !(test->axes >> axis & 1)) continue;
        if (!aligned || test->axes != 1U << axis ||
            !fills_groups(body->region, body->context->assumptions, test->index, axis, body->lead,
                          lanes))
            return true;
    }
    return ending == MASKED;
}

static void walk_range(const Walk *walk, int level, Val begin, Val end, int lanes, Ending ending) {
    int step = MAX(lanes, 1);
    if (begin->kind == I_CONST && end->kind == I_CONST && !has_masks(walk, level, lanes, ending) &&
        ((int64_t)(end->imm - begin->imm) <= step || is_unrolled(walk, level))) {
        for (Val at = begin; k_is(k_lt(at, end), 1); at = k_offset(at, step))
            enter_step(walk, level, at, end, lanes, ending);
        return;
    }
    Val loop = k_loop(begin, end, step),
        *carries = NEW_ARRAY(end->kernel->arena, Val, walk->carried);
    loop->entered = !lanes;
    for (int i = 0; i < walk->carried; i++)
        walk->values[i] = carries[i] = k_carry(loop, walk->values[i]);
    enter_step(walk, level, loop, end, lanes, ending);
    for (int i = 0; i < walk->carried; i++) k_yield(carries[i], walk->values[i]);
    k_end(loop);
    for (int i = 0; i < walk->carried; i++) walk->values[i] = k_result(carries[i]);
}

static void walk_from(const Walk *walk, int level) {
    if (level == walk->order.count) {
        walk->visit(walk);
        return;
    }
    int axis = walk->order.axes[level], lanes = lanes_at(walk, level);
    Span span = walk->box->along[axis];
    Val zero = k_whole(span.length, 0);
    int narrow = MIN(lanes, register_lanes(zero->kernel->target));
    if (lanes && span.most < 4 && !walk->carried) lanes = 1;
    if (lanes <= 1 || span_is_multiple(span, lanes)) {
        walk_range(walk, level, zero, span.length, lanes, WHOLE);
    } else if (walk->repeats && span.length->kind == I_CONST && span.most >= narrow) {
        while (lanes > narrow && (lanes > span.most ||
                                  6 * round_up(span.most, lanes) > 7 * round_up(span.most, narrow)))
            lanes /= 2;
        walk_range(walk, level, zero, span.length, lanes,
                   span_is_multiple(span, lanes) ? WHOLE : MOVED_BACK);
    } else {
        Val whole = span.most < lanes ? zero : k_and(span.length, k_whole(zero, -lanes));
        walk_range(walk, level, zero, whole, lanes, WHOLE);
        walk_range(walk, level, whole, span.length, narrow,
                   span_is_multiple(span, narrow) ? WHOLE : MASKED);
    }
    body_bind(walk->body, axis, span.begin);
}

void walk_box(const Walk *walk) { walk_from(walk, 0); }
