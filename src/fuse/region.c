#include "fuse/region.h"

#include "fuse/digits.h"

#include <string.h>

RValue *region_value(Region *region, RValue fields) {
    Arena *arena = region->pool->arena;
    uint64_t key[] = {fields.kind,
                      fields.op,
                      fields.dtype,
                      (uint64_t)fields.source << 3 | fields.inner << 2 | fields.nan_optional << 1 |
                          fields.tf32,
                      fields.bits,
                      (uintptr_t)fields.index,
                      (uintptr_t)fields.args[0],
                      (uintptr_t)fields.args[1],
                      (uintptr_t)fields.args[2],
                      (uintptr_t)fields.mask};
    void **slot = table_slot(&region->known, arena, key, sizeof key);
    if (*slot) return *slot;
    fields.id = region->values.count;
    *slot = arena_copy(arena, &fields, sizeof fields);
    PUSH(arena, region->values, *slot);
    return *slot;
}

// ---- Dependence ----

typedef struct {
    const Region *region;
    void (*visit)(RValue *operand, void *context);
    void *context;
    AxisSet axes;
} Scan;

static bool scan_atom(const Atom *atom, void *context) {
    Scan *scan = context;
    if (atom->kind != ATOM_AXIS) return false;
    if (atom->slot != LOOP_SLOT) {
        RValue *position = scan->region->values.items[atom->slot];
        scan->axes |= position->axes;
        if (scan->visit) scan->visit(position, scan->context);
    }
    for (int a = 0; a < scan->region->axis_count; a++)
        if (scan->region->axes[a].atom == atom) scan->axes |= 1U << a;
    return false;
}

AxisSet region_axes_of(const Region *region, const Expr *index) {
    Scan scan = {region};
    if (index && index->varies) expr_visit(index, scan_atom, &scan);
    return scan.axes;
}

void region_operands(const Region *region, const RValue *value,
                     void (*visit)(RValue *operand, void *context), void *context) {
    for (int i = 0; i < 3 && value->args[i]; i++) visit(value->args[i], context);
    if (value->mask) visit(value->mask, context);
    if (value->index) expr_visit(value->index, scan_atom, &(Scan){region, visit, context});
}

static RValue store_as_value(const Store *store) {
    return (RValue){.index = store->index, .args = {store->value}, .mask = store->mask};
}

void region_store_operands(const Region *region, const Store *store,
                           void (*visit)(RValue *operand, void *context), void *context) {
    RValue value = store_as_value(store);
    region_operands(region, &value, visit, context);
}

static void inherit(RValue *operand, void *context) {
    RValue *value = context;
    value->axes |= operand->axes;
    value->pass = MAX(value->pass, operand->pass);
}

static void analyse(const Region *region, RValue *value) {
    value->axes = region_axes_of(region, value->index);
    value->pass = 0;
    region_operands(region, value, inherit, value);
}

static AxisSet axes_where(const Region *region, bool reduced) {
    AxisSet axes = 0;
    for (int a = 0; a < region->axis_count; a++)
        axes |= (AxisSet)(region->axes[a].reduced == reduced) << a;
    return axes;
}

AxisSet region_reduced(const Region *region) { return axes_where(region, true); }

AxisSet region_inner(const Region *region) {
    AxisSet axes = 0;
    for (int a = 0; a < region->axis_count; a++) axes |= (AxisSet)region->axes[a].inner << a;
    return axes;
}

AxisSet region_ordered(const Region *region) {
    AxisSet axes = 0;
    for (int a = 0; a < region->axis_count; a++) axes |= (AxisSet)region->axes[a].ordered << a;
    return axes;
}

int region_cost(const Region *region) {
    int cost = 0;
    EACH (value, region->values) cost += (*value)->kind == R_OP ? op_info[(*value)->op].cost : 1;
    return cost;
}

void region_analyse(Region *region) {
    AxisSet inner = region_inner(region), kept = axes_where(region, false);
    region->passes = 0;
    EACH (next, region->values) {
        RValue *value = *next;
        analyse(region, value);
        if (value->kind == R_SCAN || value->kind == R_SORT) value->axes = kept & ~inner;
        if (value->kind != R_REDUCE) continue;
        value->axes = inner ? value->axes & (value->inner ? ~inner : kept) : kept;
        value->pass = MAX(value->pass + 1, value->centre ? value->centre->pass : 0);
        region->passes = MAX(region->passes, value->pass);
    }
    EACH (store, region->stores) {
        RValue value = store_as_value(store);
        analyse(region, &value);
        store->axes = value.axes;
        store->pass = value.pass;
    }
}

const Expr *region_stride(const Region *region, const Expr *index, int axis) {
    const Atom *atom = region->axes[axis].atom;
    const Expr *stride = expr_stride(region->pool, index, atom);
    if (!stride || stride->varies) return NULL;
    const Expr *rest = expr_sub(region->pool, index, expr_mul(region->pool, stride, atom->self));
    return region_axes_of(region, rest) >> axis & 1 ? NULL : stride;
}

const Expr *region_extent(const Region *region, AxisSet axes) {
    const Expr *extent = expr_const(region->pool, 1);
    for (int a = 0; a < region->axis_count; a++)
        if (axes >> a & 1) extent = expr_mul(region->pool, extent, region->axes[a].atom->a);
    return extent;
}

// ---- Changing axes ----

static int index_count(const Region *region) { return region->values.count + region->stores.count; }

static const Expr **index_at(const Region *region, int at) {
    int values = region->values.count;
    return at < values ? &region->values.items[at]->index
                       : &region->stores.items[at - values].index;
}

static void substitute(Region *region, int count, const Atom *const *from, const Expr *const *to) {
    for (int at = 0; at < index_count(region); at++) {
        const Expr **index = index_at(region, at);
        if (*index) *index = expr_substitute(region->pool, *index, count, from, to);
    }
}

static bool split_axis(Region *region, int a) {
    const Atom *whole = region->axes[a].atom;
    for (int at = 0; at < index_count(region); at++) {
        Split split;
        const Expr *index = *index_at(region, at);
        if (!index || !find_split(region->pool, index, whole, &split)) continue;
        memmove(&region->axes[a + 1], &region->axes[a],
                (size_t)(region->axis_count++ - a) * sizeof(Axis));
        region->axes[a].atom = split.high;
        region->axes[a + 1].atom = split.low;
        substitute(region, 1, &whole, &split.whole);
        return true;
    }
    return false;
}

void region_split_axes(Region *region) {
    for (int a = 0; a < region->axis_count && region->axis_count < MAX_AXES;)
        a = split_axis(region, a) ? 0 : a + 1;
    region_analyse(region);
}

bool region_merge_axes(Region *region, int outer) {
    ExprPool *pool = region->pool;
    const Atom *pair[] = {region->axes[outer].atom, region->axes[outer + 1].atom};
    if (region->axes[outer].reduced != region->axes[outer + 1].reduced ||
        region->axes[outer].inner != region->axes[outer + 1].inner ||
        region->axes[outer].ordered != region->axes[outer + 1].ordered)
        return false;
    for (int at = 0; at < index_count(region); at++) {
        const Expr *index = *index_at(region, at);
        if (!index) continue;
        const Expr *far = expr_stride(pool, index, pair[0]),
                   *near = expr_stride(pool, index, pair[1]);
        if (!far || !near || near->varies || far != expr_mul(pool, near, pair[1]->a)) return false;
    }
    const Atom *joined = expr_axis(pool, expr_mul(pool, pair[0]->a, pair[1]->a), LOOP_SLOT);
    substitute(region, 2, pair, (const Expr *[]){expr_const(pool, 0), joined->self});
    memmove(&region->axes[outer], &region->axes[outer + 1],
            (size_t)(--region->axis_count - outer) * sizeof(Axis));
    region->axes[outer].atom = joined;
    region_analyse(region);
    return true;
}

void region_narrow_axis(Region *region, int axis, int64_t count) {
    ExprPool *pool = region->pool;
    Axis *own = &region->axes[axis];
    const Atom *whole = own->atom;
    own->atom = expr_axis(pool, expr_const(pool, count), LOOP_SLOT);
    substitute(region, 1, &whole,
               (const Expr *[]){count > 1 ? own->atom->self : expr_const(pool, 0)});
    if (count == 1) memmove(own, own + 1, (size_t)(--region->axis_count - axis) * sizeof *own);
    region_analyse(region);
}

void region_join_axes(Region *region, AxisSet axes) {
    if (!(axes & (axes - 1))) return;
    ExprPool *pool = region->pool;
    const Atom *flat = expr_axis(pool, region_extent(region, axes), LOOP_SLOT), *from[MAX_AXES];
    const Expr *to[MAX_AXES], *outer = expr_const(pool, 0);
    int count = 0, left = 0;
    for (int a = 0; a < region->axis_count; a++) {
        if (axes >> a & 1) {
            const Expr *through =
                expr_div(pool, flat->self, region_extent(region, axes & ~(AxisSet)1 << a));
            from[count] = region->axes[a].atom;
            to[count] = expr_sub(pool, through, expr_mul(pool, outer, from[count]->a));
            outer = through;
            region->axes[a].atom = flat;
            if (count++) continue;
        }
        region->axes[left++] = region->axes[a];
    }
    region->axis_count = left;
    substitute(region, count, from, to);
    region_analyse(region);
}

// ---- Checking and printing ----

static void check_order(RValue *operand, void *user) { ENSURE(operand->id < ((RValue *)user)->id); }

void region_verify(const Region *region) {
    ENSURE(region->stores.count > 0 && (region->passes > 0) == (region_reduced(region) != 0));
    EACH (next, region->values) {
        RValue *value = *next;
        region_operands(region, value, check_order, value);
        ENSURE(!value->mask || value->mask->dtype == KF_BOOL);
        kf_dtype dtypes[3] = {0};
        for (int i = 0; i < 3 && value->args[i]; i++) dtypes[i] = value->args[i]->dtype;
        ENSURE(value->kind != R_OP || op_accepts(value->op, value->dtype, dtypes));
        EACH (store, region->stores)
            ENSURE(value->kind != R_LOAD || value->source != store->buffer ||
                   value->index == store->index);
    }
}

void region_print(Text *text, const Region *region) {
    static const char *const kinds[] = {"const",  "scalar", "index",   "test",  "load", "",
                                        "choose", "check",  "reduce ", "scan ", "sort "};
    Arena *arena = text->arena;
    for (int a = 0; a < region->axis_count; a++) {
        const Atom *atom = region->axes[a].atom;
        text_printf(text, "  %s %s < %s\n",
                    region->axes[a].inner     ? "inner"
                    : region->axes[a].reduced ? "reduced"
                    : region->axes[a].ordered ? "ordered"
                                              : "axis",
                    expr_string(arena, atom->self), expr_string(arena, atom->a));
    }
    EACH (next, region->values) {
        const RValue *value = *next;
        bool has_op = value->kind == R_OP || value->kind >= R_REDUCE;
        text_printf(text, "  r%d: %s = %s%s", value->id, dtype_name(value->dtype),
                    kinds[value->kind], has_op ? op_info[value->op].name : "");
        if (value->kind == R_CONST)
            text_printf(text, " %.9g", bits_to_double(value->dtype, value->bits));
        if (value->kind == R_LOAD || value->kind == R_SCALAR)
            text_printf(text, " b%d", value->source);
        if (value->index) text_printf(text, " [%s]", expr_string(arena, value->index));
        for (int i = 0; i < 3 && value->args[i]; i++) text_printf(text, " r%d", value->args[i]->id);
        if (value->inner) text_printf(text, " inner");
        if (value->tf32) text_printf(text, " tf32");
        if (value->centre)
            text_printf(text, " online, of %s about r%d", op_info[value->term].name,
                        value->centre->id);
        text_printf(text, "%s\n", value->mask ? formatted(arena, " if r%d", value->mask->id) : "");
    }
    EACH (store, region->stores)
        text_printf(text, "  b%d [%s] = r%d%s\n", store->buffer, expr_string(arena, store->index),
                    store->value->id,
                    store->mask ? formatted(arena, " if r%d", store->mask->id) : "");
}
