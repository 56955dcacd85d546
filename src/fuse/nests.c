#include "fuse/nests.h"

#include <math.h>

enum { MOST_MEMBERS = 24, NONE = -1 };

typedef struct {
    int buffer;
    const Expr *index;
    AxisSet axes;
    bool writes;
} Touch;

typedef VEC(Touch) Touches;

typedef struct {
    int first, last; // the regions that touch it
} Life;

typedef struct {
    Fusion *fusion;
    const Graph *graph;
    Assumptions *assumptions;
    ExprPool *pool;
    Caches caches;
    Life *lives; // by buffer
} Nester;

// A buffer that a member writes. Its units are equal parts of `span`, wherever that begins.
typedef struct {
    int buffer, writer;
    const Expr *span;
    int last; // the latest member that touches it, which makes it a link if that is another
} Written;

// One way to slice some regions.
typedef struct {
    int first, count, axes[MOST_MEMBERS];
    VEC(Written) written;
    const Expr *units;
    int64_t slice;
    double bytes; // of the links, in one slice
} Slicing;

static Touches touches_of(const Region *region) {
    Arena *arena = region->pool->arena;
    Touches touches = {0};
    EACH (value, region->values)
        if ((*value)->kind == R_LOAD)
            PUSH(arena, touches, (Touch){(*value)->source, (*value)->index, (*value)->axes});
    EACH (store, region->stores)
        PUSH(arena, touches, (Touch){store->buffer, store->index, store->axes, true});
    return touches;
}

static Region *member(const Nester *n, const Slicing *s, int at) {
    return n->fusion->regions.items[s->first + at];
}

static const Atom *sliced_axis(const Nester *n, const Slicing *s, int at) {
    return member(n, s, at)->axes[s->axes[at]].atom;
}

static Written *written(const Slicing *s, int buffer) {
    EACH (known, s->written)
        if (known->buffer == buffer) return known;
    return NULL;
}

// ---- What can be sliced ----

// A slice may run twice, which an update would not bear.
static bool can_repeat(const Nester *n, const Region *region) {
    if (region->call || region->order || region->attends) return false;
    EACH (store, region->stores)
        if (store->buffer < n->graph->param_count) return false;
    return true;
}

// Whether a move along the axis does nothing but advance each buffer's address.
static bool only_advances(const Region *region, const Touches *touches, const Atom *axis) {
    EACH (value, region->values)
        if ((*value)->kind != R_LOAD && (*value)->index && expr_uses((*value)->index, axis))
            return false;
    EACH (touch, *touches) {
        const Expr *stride = expr_stride(region->pool, touch->index, axis);
        if (!stride || stride->varies) return false;
        const Touch *other = touches->items;
        while (other->buffer != touch->buffer) other++;
        if (expr_stride(region->pool, other->index, axis) != stride) return false;
    }
    return true;
}

// NULL unless the axis alone gives one digit of the index.
static const Expr *span_of(ExprPool *pool, const Expr *index, const Atom *axis) {
    const Expr *stride = expr_stride(pool, index, axis);
    if (stride->count != 1 || stride->terms[0].coef < 1 || stride->lo < 0) return NULL;
    const Expr *rest = expr_sub(pool, index, expr_mul(pool, stride, axis->self));
    return expr_is(expr_mod(pool, expr_div(pool, rest, stride), axis->a), 0)
               ? expr_mul(pool, stride, axis->a)
               : NULL;
}

// Both are one term, and may differ only in their coefficients.
static const Expr *common_units(ExprPool *pool, const Expr *units, const Expr *extent) {
    if (extent->count != 1 || (units && units->terms[0].product != extent->terms[0].product))
        return NULL;
    int64_t a = extent->terms[0].coef, b = units ? units->terms[0].coef : 0;
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return expr_term(pool, (Term){a, extent->terms[0].product});
}

// Adds the next region, if each of its slices along that axis needs only the same slice of others.
static bool join(const Nester *n, Slicing *s, int axis) {
    const Region *region = member(n, s, s->count);
    const Atom *atom = region->axes[axis].atom;
    Touches touches = touches_of(region);
    const Expr *units = common_units(n->pool, s->units, atom->a);
    if (region->axes[axis].reduced || !units || expr_is(units, 1) ||
        !only_advances(region, &touches, atom))
        return false;
    bool linked = !s->count;
    EACH (touch, touches) {
        const Written *known = written(s, touch->buffer);
        const Expr *span = known || touch->writes ? span_of(n->pool, touch->index, atom) : NULL;
        if (known ? span != known->span : touch->writes && !span) return false;
        linked |= known != NULL;
    }
    if (!linked) return false;
    EACH (touch, touches) {
        Written *known = written(s, touch->buffer);
        if (known) known->last = s->count;
        if (!known && touch->writes)
            PUSH(
                n->pool->arena, s->written,
                (Written){touch->buffer, s->count, span_of(n->pool, touch->index, atom), s->count});
    }
    s->units = units;
    s->axes[s->count++] = axis;
    return true;
}

// From the first region's axis on, with as many members as there can be up to `most`.
static Slicing grown(const Nester *n, int first, int axis, int most) {
    Slicing s = {first};
    for (bool joined = join(n, &s, axis); joined && s.count < most;) {
        const Region *next = member(n, &s, s.count);
        joined = false;
        for (int a = 0; a < next->axis_count && !joined && can_repeat(n, next); a++)
            joined = join(n, &s, a);
    }
    return s;
}

// ---- What pays ----

// The elements of a buffer in one slice of the levels so far, or NULL if that is not known.
static const Expr *footprint(const Nester *n, const Nest *nest, int buffer) {
    const Expr *count = n->fusion->buffers.items[buffer].count;
    for (int i = 0; i < nest->depth && count; i++) {
        count = expr_quotient(n->pool, count, nest->levels[i].units);
        if (count) count = expr_scale(n->pool, count, nest->levels[i].slice);
    }
    return count;
}

// Only constants steer the choice, so that it does not depend on which call came first.
static double for_each_unit(const Nester *n, const Slicing *s, const Expr *count) {
    const Expr *share = count ? expr_quotient(n->pool, count, s->units) : NULL;
    return share && share->lo == share->hi ? (double)share->lo : NAN;
}

static double link_bytes(const Nester *n, const Nest *nest, const Slicing *s, const Written *link) {
    if (link->last == link->writer) return 0;
    return for_each_unit(n, s, footprint(n, nest, link->buffer)) *
           dtype_size(n->fusion->buffers.items[link->buffer].dtype);
}

// Each slice reads all of the weights again, and should use each of them often enough to hide that.
static double least_slice(const Nester *n, const Slicing *s, int at) {
    const Region *region = member(n, s, at);
    double work = for_each_unit(n, s, region_extent(region, ~(AxisSet)0)), least = 1;
    Touches touches = touches_of(region);
    EACH (touch, touches) {
        if (touch->axes >> s->axes[at] & 1) continue;
        const Expr *count = region_extent(region, touch->axes);
        if (count->lo < count->hi) return NAN;
        double bytes =
            (double)count->lo * dtype_size(n->fusion->buffers.items[touch->buffer].dtype);
        least =
            fmax(least, (bytes > (double)n->caches.own / 4 ? 512 : 128) * (double)count->lo / work);
    }
    return isnan(work) ? NAN : ceil(least);
}

// A slice of about `wanted` units with which the last one repeats little, or 0.
static int64_t even_slice(const Nester *n, const Expr *units, int64_t least, int64_t wanted) {
    int64_t count;
    if (!expr_is_const(units, &count))
        return assume_at_least(n->assumptions, units, wanted > 1 ? 8 * wanted : 2) ? wanted : 0;
    for (int64_t parts = MAX(count / wanted, 2), turn = 0; turn < 32; turn++) {
        int64_t tried = MAX(turn % 2 ? parts + turn / 2 + 1 : parts - turn / 2, 2);
        int64_t slice = (count + tried - 1) / tried;
        if (slice >= least && (slice - count % slice) % slice <= count / 128) return slice;
    }
    return least == 1;
}

// Sets the slice, or returns false if slicing would gain neither cache nor much memory.
static bool weigh(const Nester *n, const Nest *nest, Slicing *s) {
    enum { RUN_BYTES = 4096 };
    double unit = 0, least = 1,
           worth = (double)(nest->depth ? 4 * n->caches.own : n->caches.shared / 2);
    EACH (link, s->written) unit += link_bytes(n, nest, s, link);
    if (!(unit > 0)) return false;
    EACH (link, s->written) {
        double run = for_each_unit(n, s, link->span) * 4;
        if (link_bytes(n, nest, s, link) >= unit / 8 && run > 0)
            least = fmax(least, ceil(fmin(RUN_BYTES, (double)n->caches.own / 64) / run));
    }
    for (int at = 0; at < s->count; at++) {
        double own = least_slice(n, s, at);
        if (isnan(own)) return false;
        least = fmax(least, own);
    }
    if (least > 0x1p40 ||
        !assume_at_least(n->assumptions, s->units, (int64_t)fmax(ceil(worth / unit), 2 * least)))
        return false;
    s->slice = even_slice(n, s->units, (int64_t)least,
                          (int64_t)fmax(least, (double)n->caches.own / 2 / unit));
    s->bytes = (double)s->slice * unit;
    return s->slice && (s->bytes <= (double)n->caches.shared / 2 ||
                        assume_at_least(n->assumptions, s->units, 4 * s->slice));
}

// The members up to the last that touches a large link. Those after it have nothing to gain.
static int gainers(const Nester *n, const Nest *nest, const Slicing *s) {
    double largest = 0;
    int count = 0;
    EACH (link, s->written) largest = fmax(largest, link_bytes(n, nest, s, link));
    EACH (link, s->written) {
        if (!(link_bytes(n, nest, s, link) > largest / 8)) continue;
        if (!count && link->writer) return 0; // The nest had better begin there.
        count = MAX(count, link->last + 1);
    }
    return count;
}

// The one with the most members, and then with the smallest slices. Its count is 0 if none pays.
static Slicing best_slicing(const Nester *n, const Nest *nest) {
    Slicing best = {0};
    for (int a = 0; a < n->fusion->regions.items[nest->first]->axis_count; a++) {
        Slicing s = grown(n, nest->first, a, nest->end - nest->first);
        int count = nest->depth ? nest->end - nest->first : gainers(n, nest, &s);
        if (count < MAX(best.count, 2) || count > s.count) continue;
        if (count < s.count) s = grown(n, nest->first, a, count);
        // Of two slices that both fit, the one along the outer axis lies in one piece.
        if (weigh(n, nest, &s) && (count > best.count || 2 * s.bytes < best.bytes)) best = s;
    }
    return best;
}

// ---- Slicing ----

const Advance *advance_of(const Region *region, int buffer) {
    EACH (advance, region->advances)
        if ((*advance)->buffer == buffer) return *advance;
    return NULL;
}

static bool is_private(const Nester *n, const Nest *nest, int buffer) {
    return buffer >= n->graph->args.count && n->lives[buffer].first >= nest->first &&
           n->lives[buffer].last < nest->end;
}

static void slice_member(const Nester *n, const Nest *nest, const Slicing *s, int at) {
    Region *region = member(n, s, at);
    const Atom *axis = sliced_axis(n, s, at);
    int64_t positions = expr_quotient(n->pool, axis->a, s->units)->lo; // of a unit
    Touches touches = touches_of(region);
    EACH (touch, touches) {
        const Expr *stride = expr_stride(n->pool, touch->index, axis);
        if (!stride->count || is_private(n, nest, touch->buffer)) continue;
        Advance *advance = (Advance *)advance_of(region, touch->buffer);
        if (!advance) {
            advance = NEW(n->pool->arena, Advance);
            PUSH(n->pool->arena, region->advances, advance);
        }
        advance->buffer = touch->buffer;
        advance->bytes[nest->depth] = expr_scale(
            n->pool, stride, positions * dtype_size(n->fusion->buffers.items[touch->buffer].dtype));
    }
    region_narrow_axis(region, s->axes[at], positions * s->slice);
    region->nest = nest;
}

static void add_level(const Nester *n, Nest *nest, const Slicing *s) {
    ExprPool *pool = n->pool;
    nest->end = s->first + s->count;
    for (int at = 0; at < s->count; at++) slice_member(n, nest, s, at);
    EACH (link, s->written) {
        Buffer *buffer = &n->fusion->buffers.items[link->buffer];
        buffer->revisited = link->last > link->writer;
        if (!is_private(n, nest, link->buffer)) continue;
        const Expr *kept = expr_scale(pool, expr_quotient(pool, link->span, s->units), s->slice);
        buffer->held = expr_add(
            pool, expr_sub(pool, buffer->held ? buffer->held : buffer->count, link->span), kept);
    }
    nest->rounds =
        expr_mul(pool, nest->rounds, expr_ceil_div(pool, s->units, expr_const(pool, s->slice)));
    nest->levels[nest->depth].units = s->units;
    nest->levels[nest->depth++].slice = s->slice;
}

static void note_touch(const Nester *n, int buffer, int region) {
    Life *life = &n->lives[buffer];
    *life = (Life){life->last == NONE ? region : life->first, region};
}

static void find_lives(const Nester *n) {
    for (int b = 0; b < n->fusion->buffers.count; b++) n->lives[b] = (Life){NONE, NONE};
    for (int i = 0; i < n->fusion->regions.count; i++) {
        const Region *region = n->fusion->regions.items[i];
        Touches touches = touches_of(region);
        EACH (touch, touches) note_touch(n, touch->buffer, i);
        for (int port = 0; region->call && port < region->call->ports.count; port++)
            note_touch(n, region->locations[port].buffer, i);
    }
}

static bool may_begin(const Nester *n, int at) {
    const Region *region = n->fusion->regions.items[at];
    if (!can_repeat(n, region)) return false;
    EACH (store, region->stores) {
        const Buffer *buffer = &n->fusion->buffers.items[store->buffer];
        if (n->lives[store->buffer].last > at &&
            buffer->count->hi >= n->caches.shared / 8 / dtype_size(buffer->dtype))
            return true;
    }
    return false;
}

void form_nests(Fusion *fusion, const Graph *graph, Assumptions *assumptions, Caches caches) {
    ExprPool *pool = assumptions->pool;
    Nester n = {fusion, graph,  assumptions,
                pool,   caches, NEW_ARRAY(pool->arena, Life, fusion->buffers.count)};
    find_lives(&n);
    for (int at = 0; at < fusion->regions.count; at++) {
        if (fusion->regions.items[at]->nest || !may_begin(&n, at)) continue;
        Nest *nest = NEW(pool->arena, Nest);
        *nest = (Nest){at, MIN(at + MOST_MEMBERS, fusion->regions.count),
                       .rounds = expr_const(pool, 1)};
        while (nest->depth < NEST_DEPTH) {
            Slicing s = best_slicing(&n, nest);
            if (!s.count) break;
            add_level(&n, nest, &s);
        }
    }
}
