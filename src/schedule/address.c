// Index expressions as arithmetic, and a region's loads and stores as vector accesses.
#include "schedule/body.h"

static Val index_value(Body *body, const Expr *index, bool all_lanes);

static Val quotient(Body *body, const Atom *atom, Val a, Val b) {
    if (b->kind == I_CONST && __builtin_popcountll(b->imm) == 1)
        return k_shr(a, __builtin_ctzll(b->imm));
    Val zero = k_whole(a, 0), divisor = k_greater(b, k_whole(b, 1)), result;
    if (expr_nonnegative(body->region->pool, atom->a)) {
        result = k_bitcast(k_div(k_bitcast(a, KF_U64), k_bitcast(divisor, KF_U64)), KF_I64);
    } else {
        result = k_div(a, divisor);
        result = k_sub(result, k_convert(k_lt(a, k_mul(result, divisor)), KF_I64));
    }
    return atom->b->lo < 1 ? k_select(k_lt(zero, b), result, zero) : result;
}

static Val atom_value(Body *body, const Atom *atom, bool all_lanes) {
    const Region *region = body->region;
    if (atom->kind == ATOM_SYMBOL) return body_scalar(body, SLOT_SYMBOL, atom->slot, KF_I64);
    if (atom->kind != ATOM_AXIS) {
        Val a = index_value(body, atom->a, all_lanes);
        if (atom->b) return quotient(body, atom, a, index_value(body, atom->b, all_lanes));
        return atom->kind == ATOM_POS ? k_greater(a, k_whole(a, 0)) : a;
    }
    if (atom->slot != LOOP_SLOT) return body_value(body, region->values.items[atom->slot]);
    int axis = __builtin_ctz(region_axes_of(region, atom->self));
    Val position = body->axes[axis];
    ENSURE(position);
    return all_lanes && axis == body->lane_axis
               ? k_add(position, k_lanes(body->kernel, KF_I64, body->lanes))
               : position;
}

static int nesting(Val value) { return 2 * value->home->depth + (value->type.lanes > 1); }

// Combines the outermost values first, so that as much as possible leaves the loops.
static Val combined(Op op, Val *values, int count) {
    for (int i = 1; i < count; i++) {
        for (int j = i; j > 0 && nesting(values[j]) < nesting(values[j - 1]); j--) {
            Val inner = values[j - 1];
            values[j - 1] = values[j];
            values[j] = inner;
        }
    }
    for (int i = 1; i < count; i++) values[0] = k_op2(op, values[0], values[i]);
    return values[0];
}

static Val index_value(Body *body, const Expr *index, bool all_lanes) {
    Kernel *kernel = body->kernel;
    Val *terms = NEW_ARRAY(kernel->arena, Val, index->count + 1);
    terms[index->count] = k_int(kernel, 0);
    for (int i = 0; i < index->count; i++) {
        const Product *product = index->terms[i].product;
        Val *factors = NEW_ARRAY(kernel->arena, Val, product->count + 1);
        factors[0] = k_int(kernel, index->terms[i].coef);
        for (int j = 0; j < product->count; j++)
            factors[j + 1] = atom_value(body, product->atoms[j], all_lanes);
        terms[i] = combined(OP_MUL, factors, product->count + 1);
    }
    return combined(OP_ADD, terms, index->count + 1);
}

Val body_index(Body *body, const Expr *index) { return index_value(body, index, false); }

// NULL if the lanes are not evenly spaced.
static const Expr *lane_stride(const Body *body, const Expr *index) {
    if (body->lanes == 1) return expr_const(body->region->pool, 0);
    return region_stride(body->region, index, body->lane_axis);
}

Val body_index_lanes(Body *body, const Expr *index, kf_dtype dtype) {
    const Expr *stride = lane_stride(body, index);
    if (!stride) return k_convert(index_value(body, index, true), dtype);
    Val first = k_convert(body_index(body, index), dtype);
    if (!stride->count) return first;
    return k_add(first, k_mul(k_lanes(body->kernel, dtype, body->lanes),
                              k_convert(body_index(body, stride), dtype)));
}

// With a small even step the test fits in 32 bits, once the first lane is clamped.
Val body_test(Body *body, const Expr *index) {
    enum { FAR = 1 << 24 };
    const Expr *stride = lane_stride(body, index);
    int64_t step;
    if (!stride || !expr_is_const(stride, &step) || !step || step > FAR / MAX_LANES ||
        step < -FAR / MAX_LANES)
        return k_le(k_int(body->kernel, 0), body_index_lanes(body, index, KF_I64));
    Val first = body_index(body, index);
    first =
        k_convert(k_lesser(k_greater(first, k_whole(first, -FAR)), k_whole(first, FAR)), KF_I32);
    return k_le(k_scale(k_lanes(body->kernel, KF_I32, body->lanes), -step), first);
}

// ---- Accesses ----

typedef struct {
    Val offset, mask;
    int lanes;
    bool reversed;
} Place;

static Place place_of(Body *body, const Expr *index, const RValue *mask, AxisSet axes,
                      bool storing) {
    bool varies = body->lanes > 1 && axes >> body->lane_axis & 1;
    Place place = {.mask = k_both(mask ? body_value(body, mask) : NULL,
                                  varies && !body->in_range ? body->live : NULL),
                   .lanes = body->lanes};
    const Expr *stride = lane_stride(body, index);
    place.reversed = stride && expr_is(stride, -1);
    if (stride && !stride->count && !(storing && varies)) place.lanes = 1;
    if (place.lanes > 1 && !place.reversed && !(stride && expr_is(stride, 1))) {
        place.offset = k_splat(body_index_lanes(body, index, KF_I64), body->lanes);
        return place;
    }
    place.offset = k_offset(body_index(body, index), place.reversed ? 1 - body->lanes : 0);
    if (place.reversed && place.mask) place.mask = k_reverse(place.mask);
    return place;
}

Val body_load(Body *body, const RValue *load) {
    Place place = place_of(body, load->index, load->mask, load->axes, false);
    Val value = k_load(body_buffer(body, load->source), place.offset, place.lanes, place.mask);
    return k_convert(place.reversed ? k_reverse(value) : value, load->dtype);
}

bool body_is_in_place(const Body *body, const Store *store) {
    EACH (value, body->region->values)
        if ((*value)->kind == R_LOAD && (*value)->source == store->buffer) return true;
    EACH (other, body->region->stores)
        if (other != store && other->buffer == store->buffer) return true;
    return false;
}

bool body_can_stream(const Body *body, const Store *store) {
    const Expr *stride = region_stride(body->region, store->index, body->lane_axis);
    return stride && expr_is(stride, 1) && !store->mask && !body_is_in_place(body, store);
}

void body_store(Body *body, int count, const Store *const *stores, bool streaming) {
    Place *places = NEW_ARRAY(body->kernel->arena, Place, count);
    for (int i = 0; i < count; i++) {
        body_value(body, stores[i]->value);
        places[i] = place_of(body, stores[i]->index, stores[i]->mask, stores[i]->axes, true);
    }
    for (int i = 0; i < count; i++) {
        const Array *array = body_buffer(body, stores[i]->buffer);
        Place place = places[i];
        Val value =
            k_splat(k_convert(body_value(body, stores[i]->value), array->dtype), place.lanes);
        if (streaming && !place.mask && body_can_stream(body, stores[i]))
            k_stream(array, place.offset, value);
        else
            k_store(array, place.offset, place.reversed ? k_reverse(value) : value, place.mask);
    }
}

static Val kept_offset(Body *body, Kept kept) {
    return k_sub(body_index(body, kept.index), kept.origin);
}

Val kept_load(Body *body, Kept kept, kf_dtype dtype) {
    return k_convert(k_load(kept.array, kept_offset(body, kept), body->lanes, NULL), dtype);
}

void kept_store(Body *body, Kept kept, Val value) {
    k_store(kept.array, kept_offset(body, kept),
            k_splat(k_convert(value, kept.array->dtype), body->lanes), NULL);
}
