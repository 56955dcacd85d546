// Cuts the region of a transposed convolution into one for each class of phases. Phases differ in
// how many positions they have, where the stride does not divide the output, and in how many taps
// reach them, where it does not divide the kernel. Each piece is a regular contraction.
#include "fuse/fuser.h"

enum { MOST_PIECES = 16, MOST_PHASES = 64, MOST_TAPS = 64, NONE = -1 };

// ---- Copying a region ----

typedef struct {
    const Region *original;
    Region *copy;
    RValue **values; // by the original's id
    VEC(const Atom *) from;
    VEC(const Expr *) to;
} Copier;

static Copier start_copy(const Region *original) {
    Arena *arena = original->pool->arena;
    Region *copy = arena_copy(arena, original, sizeof *original);
    copy->known = (Table){0};
    copy->values.count = copy->values.capacity = copy->stores.count = copy->stores.capacity = 0;
    return (Copier){original, copy, NEW_ARRAY(arena, RValue *, original->values.count)};
}

static void replace(Copier *c, const Atom *atom, const Expr *expr) {
    PUSH(c->copy->pool->arena, c->from, atom);
    PUSH(c->copy->pool->arena, c->to, expr);
}

// Puts a new axis before `at`, unless it would have one position, and returns its position.
static const Expr *insert_axis(Copier *c, int at, const Expr *extent, bool reduced) {
    Region *region = c->copy;
    if (expr_is(extent, 1)) return expr_const(region->pool, 0);
    for (int a = region->axis_count++; a > at; a--) region->axes[a] = region->axes[a - 1];
    region->axes[at] =
        (Axis){expr_axis(region->pool, expr_sealed(region->pool, extent), LOOP_SLOT), reduced};
    return region->axes[at].atom->self;
}

static void remove_axis(Copier *c, int at) {
    for (c->copy->axis_count--; at < c->copy->axis_count; at++)
        c->copy->axes[at] = c->copy->axes[at + 1];
}

// Only so many positions from `first` are left of an axis. Later axes go first.
static void narrow_axis(Copier *c, int at, int64_t first, int64_t count) {
    ExprPool *pool = c->copy->pool;
    Axis axis = c->copy->axes[at];
    remove_axis(c, at);
    replace(c, axis.atom,
            expr_offset(pool, insert_axis(c, at, expr_const(pool, count), axis.reduced), first));
}

static RValue *copied(Copier *c, const RValue *value);

static bool copy_position(const Atom *atom, void *context) {
    Copier *c = context;
    if (atom->kind != ATOM_AXIS || atom->slot == LOOP_SLOT) return false;
    EACH (known, c->from)
        if (*known == atom) return false;
    int id = copied(c, c->original->values.items[atom->slot])->id;
    replace(c, atom, expr_axis(c->copy->pool, atom->a, id)->self);
    return false;
}

static const Expr *copied_index(Copier *c, const Expr *index) {
    expr_visit(index, copy_position, c);
    return expr_substitute(c->copy->pool, index, c->from.count, c->from.items, c->to.items);
}

static RValue *constant(Copier *c, kf_dtype dtype, Bits bits) {
    return region_value(c->copy, (RValue){R_CONST, .dtype = dtype, .bits = bits});
}

static bool is_true(const RValue *value) {
    return value && value->kind == R_CONST && value->dtype == KF_BOOL && value->bits;
}

static RValue *copy_value(Copier *c, RValue value) {
    if (value.kind == R_CHOOSE && is_true(copied(c, value.args[0])))
        return copied(c, value.args[1]);
    for (int i = 0; i < 3 && value.args[i]; i++) value.args[i] = copied(c, value.args[i]);
    if (value.mask) value.mask = copied(c, value.mask);
    if (is_true(value.mask)) value.mask = NULL;
    if (value.index) value.index = copied_index(c, value.index);
    if (value.kind == R_TEST && expr_nonnegative(c->copy->pool, value.index))
        return constant(c, KF_BOOL, 1);
    for (int side = 0; side < 2 && value.kind == R_OP && value.op == OP_AND; side++)
        if (is_true(value.args[side])) return value.args[!side];
    if (value.kind == R_REDUCE && !region_reduced(c->copy)) // of one term, which +0 starts
        value = (RValue){R_OP, OP_ADD, value.dtype,
                         .args = {value.args[0], constant(c, value.dtype, 0)}};
    return region_value(c->copy, value);
}

static RValue *copied(Copier *c, const RValue *value) {
    if (!c->values[value->id]) c->values[value->id] = copy_value(c, *value);
    return c->values[value->id];
}

static Region *finish_copy(Copier *c) {
    EACH (store, c->original->stores) {
        Store own = {store->buffer, copied_index(c, store->index), copied(c, store->value),
                     store->mask ? copied(c, store->mask) : NULL};
        PUSH(c->copy->pool->arena, c->copy->stores, own);
    }
    region_analyse(c->copy);
    region_verify(c->copy);
    return c->copy;
}

typedef VEC(Region *) Pieces;

// ---- Positions ----

static void cut_positions(Fuser *fuser, const Region *region, const Atom *position, int64_t stride,
                          Pieces *pieces) {
    ExprPool *pool = fuser->pool;
    const Expr *size = position->a, *period = expr_const(pool, stride);
    const Atom *sealed =
        size->terms[0].product->count == 1 ? size->terms[0].product->atoms[0] : NULL;
    if (sealed && sealed->kind == ATOM_SIZE)
        size = expr_substitute(pool, size, 1, &sealed, &sealed->a);
    int64_t over = 0; // so many phases have a position more
    while (over + 1 < stride &&
           assume_at_least(fuser->assumptions, expr_mod(pool, size, period), over + 1))
        over++;
    int at = __builtin_ctz(region_axes_of(region, position->self));
    for (int longer = 1; longer >= 0; longer--) {
        const Expr *steps = expr_offset(pool, expr_div(pool, size, period), longer);
        int64_t phases = longer ? over : stride - over;
        if (!phases || !assume_at_least(fuser->assumptions, steps, 1)) continue;
        Copier c = start_copy(region);
        remove_axis(&c, at);
        const Expr *phase = insert_axis(&c, at, expr_const(pool, phases), false);
        const Expr *step = expr_scale(pool, insert_axis(&c, at, steps, false), stride);
        replace(&c, position, expr_offset(pool, expr_add(pool, step, phase), longer ? 0 : over));
        PUSH(pool->arena, *pieces, finish_copy(&c));
    }
}

// Where the anchor, a view, reads its contraction, in the axes that its rows were split into.
static Dims source_of(Fuser *fuser, const Region *region, const Anchor *anchor) {
    ExprPool *pool = fuser->pool;
    const Expr *row = expr_const(pool, 0);
    for (const Axis *axis = region->axes; axis < region->axes + region->axis_count; axis++)
        if (!axis->reduced)
            row = expr_add(pool, expr_mul(pool, row, axis->atom->a), axis->atom->self);
    row = expr_substitute(pool, anchor->row, anchor->group->row != NULL, &anchor->group->row, &row);
    Dims coords = shape_unflatten(pool, &anchor->node->shape, row);
    return view_source(pool, anchor->node, &coords);
}

static const Atom *lone_atom(const Expr *expr, AtomKind kind) {
    const Product *product = expr->count == 1 ? expr->terms[0].product : NULL;
    return product && product->count == 1 && product->atoms[0]->self == expr &&
                   product->atoms[0]->kind == kind
               ? product->atoms[0]
               : NULL;
}

static void cut_ragged(Fuser *fuser, const Dims *source, Pieces *pieces) {
    for (int d = 0; d < source->rank; d++) {
        const Atom *step = lone_atom(source->at[d], ATOM_DIV);
        const Atom *position = step ? lone_atom(step->a, ATOM_AXIS) : NULL;
        int64_t stride;
        if (!position || !expr_is_const(step->b, &stride)) continue;
        if (fuser->assumptions->any_size && position->a->lo < position->a->hi) continue;
        Pieces whole = *pieces;
        *pieces = (Pieces){0};
        EACH (region, whole) {
            if ((*region)->axis_count < MAX_AXES && region_axes_of(*region, position->self))
                cut_positions(fuser, *region, position, stride, pieces);
            else
                PUSH(fuser->arena, *pieces, *region);
        }
    }
}

// ---- Taps ----

static bool is_zero_unless(const RValue *operand, const RValue *test) {
    if (operand->kind == R_OP && operand->op == OP_CAST) operand = operand->args[0];
    for (;
         operand->kind == R_CHOOSE && operand->args[2]->kind == R_CONST && !operand->args[2]->bits;
         operand = operand->args[1])
        if (operand->args[0] == test) return true;
    return false;
}

// Whether both operands of every sum are zero where the test fails.
static bool gates(const Region *region, const RValue *test) {
    EACH (next, region->values) {
        const RValue *sum = *next, *term = sum->args[0];
        if (sum->kind == R_REDUCE &&
            !(sum->op == OP_ADD && term->kind == R_OP && term->op == OP_MUL &&
              is_zero_unless(term->args[0], test) && is_zero_unless(term->args[1], test)))
            return false;
    }
    return region->passes == 1;
}

typedef struct {
    const RValue *test;
    int phase_axis, tap_axis; // or NONE
    int64_t phases, taps[MOST_PHASES];
} Gate;

// The one short axis in the set, or NONE if the set is empty.
static bool read_axis(const Region *region, AxisSet axes, int64_t most, int *axis,
                      int64_t *extent) {
    *axis = axes ? __builtin_ctz(axes) : NONE;
    return !(axes & (axes - 1)) && expr_is_const(region_extent(region, axes), extent) &&
           *extent <= most;
}

static const Expr *fixed(const Region *region, const Expr *index, int axis, int64_t position) {
    const Expr *at = expr_const(region->pool, position);
    return axis == NONE ? index
                        : expr_substitute(region->pool, index, 1, &region->axes[axis].atom, &at);
}

// False unless the test lets each phase have some first taps, and no others.
static bool read_gate(const Region *region, const RValue *test, Gate *gate) {
    AxisSet reduced = region_reduced(region);
    int64_t taps, margin;
    *gate = (Gate){test};
    if (test->kind != R_TEST ||
        !read_axis(region, test->axes & reduced, MOST_TAPS, &gate->tap_axis, &taps) ||
        !read_axis(region, test->axes & ~reduced, MOST_PHASES, &gate->phase_axis, &gate->phases) ||
        !gates(region, test))
        return false;
    for (int64_t phase = 0; phase < gate->phases; phase++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            const Expr *index = fixed(region, test->index, gate->phase_axis, phase);
            if (!expr_is_const(fixed(region, index, gate->tap_axis, tap), &margin) ||
                (margin >= 0 && gate->taps[phase]++ != tap))
                return false;
        }
    }
    return true;
}

static Region *phases_with_taps(const Region *region, const Gate *gate, int64_t first,
                                int64_t count) {
    Copier c = start_copy(region);
    c.values[gate->test->id] = constant(&c, KF_BOOL, 1);
    if (gate->taps[first] && gate->tap_axis != NONE)
        narrow_axis(&c, gate->tap_axis, 0, gate->taps[first]);
    if (!gate->taps[first]) {
        c.copy->axis_count -= __builtin_popcount(region_reduced(region));
        EACH (value, region->values)
            if ((*value)->kind == R_REDUCE)
                c.values[(*value)->id] = constant(&c, (*value)->dtype, 0);
    }
    if (gate->phase_axis != NONE) narrow_axis(&c, gate->phase_axis, first, count);
    return finish_copy(&c);
}

// Replaces a piece by one for each run of phases with the same taps. False if there is no call to.
static bool cut_taps(Pieces *pieces, int at) {
    const Region *region = pieces->items[at];
    EACH (test, region->values) {
        Gate gate;
        if (!read_gate(region, *test, &gate)) continue;
        int more = 0;
        for (int64_t phase = 1; phase < gate.phases; phase++)
            more += gate.taps[phase] != gate.taps[phase - 1];
        if (more && pieces->count + more > MOST_PIECES) continue;
        for (int64_t first = 0, end = 1; first < gate.phases; first = end++) {
            while (end < gate.phases && gate.taps[end] == gate.taps[first]) end++;
            Region *piece = phases_with_taps(region, &gate, first, end - first);
            if (first)
                PUSH(region->pool->arena, *pieces, piece);
            else
                pieces->items[at] = piece;
        }
        return true;
    }
    return false;
}

void add_region(Fuser *fuser, const Group *group, Region *region) {
    Pieces pieces = {0};
    PUSH(fuser->arena, pieces, region);
    bool only_sums = region->passes == 1;
    EACH (member, group->members)
        only_sums &= !(*member)->reduction || (*member)->reduction->kind == NODE_CONTRACT;
    EACH (store, region->stores) only_sums &= !(store->axes & region_reduced(region));
    EACH (member, group->members) {
        if (!only_sums || !(*member)->reduction || (*member)->reduction == (*member)->node)
            continue;
        Dims source = source_of(fuser, region, *member);
        cut_ragged(fuser, &source, &pieces);
    }
    for (int at = 0; at < pieces.count; at++) {
        while (only_sums && cut_taps(&pieces, at)) continue;
        if (at) pieces.items[at]->reason = "it is for other phases of the stride";
        PUSH(fuser->arena, fuser->result.regions, pieces.items[at]);
    }
}
