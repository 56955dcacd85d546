// Index expressions as arithmetic, and a region's loads and stores as vector accesses.
#include "schedule/body.h"

static Val index_value(Body *body, const Expr *index, bool all_lanes);

Val body_divide(Body *body, Val dividend, const Expr *divisor) {
    int64_t known;
    kf_dtype dtype = dividend->type.dtype, word = integer_dtype(dtype_size(dtype), false);
    if (expr_is_const(divisor, &known) && __builtin_popcountll((uint64_t)known) == 1)
        return k_shr(dividend, MIN(__builtin_ctzll((uint64_t)known), dtype_bits(dtype) - 1));
    Val bits = k_bitcast(dividend, word);
    if (dtype == KF_I32 && !divisor->varies) {
        Val multiplier = k_convert(body_size(body, SLOT_MULTIPLIER, divisor), KF_U64);
        Val product = k_mul(k_convert(bits, KF_U64), multiplier);
        Val shift = k_convert(body_size(body, SLOT_SHIFT, divisor), KF_U64);
        return k_convert(k_op2(OP_SHR, product, shift), dtype);
    }
    Val by = k_convert(index_value(body, divisor, dividend->type.lanes > 1), dtype);
    return k_bitcast(k_div(bits, k_bitcast(k_greater(by, k_whole(by, 1)), word)), dtype);
}

// For a negative a, the floor of a / b is ~(~a / b).
static Val quotient(Body *body, const Atom *atom, Val a, bool all_lanes) {
    int64_t known;
    if (expr_is_const(atom->b, &known) && __builtin_popcountll((uint64_t)known) == 1)
        return body_divide(body, a, atom->b);
    Val zero = k_whole(a, 0), sign = zero;
    if (!expr_nonnegative(body->region->pool, atom->a))
        sign = k_shr(a, dtype_bits(a->type.dtype) - 1);
    if (atom->b->varies && all_lanes) a = k_splat(a, body->lanes);
    Val result = k_xor(body_divide(body, k_xor(a, sign), atom->b), sign);
    if (atom->b->lo >= 1) return result;
    return k_select(k_lt(zero, index_value(body, atom->b, all_lanes)), result, zero);
}

static Val atom_value(Body *body, const Atom *atom, bool all_lanes) {
    const Region *region = body->region;
    if (atom->kind == ATOM_SYMBOL)
        return k_named(body_scalar(body, SLOT_SYMBOL, atom->slot, body->index_dtype), atom->name);
    // What each of a GPU's threads would work out, the host works out once.
    if (!atom->varies && atom->kind != ATOM_SIZE && body->kernel->target->subgroup)
        return body_size(body, SLOT_SIZE, atom->self);
    if (atom->kind != ATOM_AXIS) {
        Val a = index_value(body, atom->a, all_lanes);
        if (atom->b) return quotient(body, atom, a, all_lanes);
        return atom->kind == ATOM_POS ? k_greater(a, k_whole(a, 0)) : a;
    }
    if (atom->slot != LOOP_SLOT)
        return k_convert(body_value(body, region->values.items[atom->slot]), body->index_dtype);
    int axis = __builtin_ctz(region_axes_of(region, atom->self));
    Val position = body->axes[axis];
    ENSURE(position);
    return all_lanes && axis == body->lane_axis
               ? k_add(position, k_lanes(body->kernel, body->index_dtype, body->lanes))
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
    terms[index->count] = k_const(kernel, body->index_dtype, 0);
    for (int i = 0; i < index->count; i++) {
        const Product *product = index->terms[i].product;
        Val *factors = NEW_ARRAY(kernel->arena, Val, product->count + 1);
        factors[0] = k_whole(terms[index->count], index->terms[i].coef);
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
    if (!stride || body->index_dtype == KF_I32)
        return k_convert(index_value(body, index, !stride || stride->count), dtype);
    Val first = k_convert(body_index(body, index), dtype);
    if (!stride->count) return first;
    return k_add(first, k_mul(k_lanes(body->kernel, dtype, body->lanes),
                              k_convert(body_index(body, stride), dtype)));
}

bool fills_groups(const Region *region, Assumptions *assumptions, const Expr *index, int axis,
                  const Expr *lead, int lanes) {
    ExprPool *pool = region->pool;
    const Expr *stride = region_stride(region, index, axis);
    if (!stride || (!expr_is(stride, 1) && !expr_is(stride, -1))) return false;
    const Expr *aligned = expr_add(pool, lead, region->axes[axis].atom->self);
    const Expr *rest = expr_sub(pool, index, expr_mul(pool, stride, aligned));
    return assume_multiple(assumptions, expr_offset(pool, rest, expr_is(stride, -1)), lanes);
}

static bool is_grouped(const Body *body, const Expr *index, int lanes) {
    return body->lanes > 1 && fills_groups(body->region, body->context->assumptions, index,
                                           body->lane_axis, body->lead, lanes);
}

// With a small even step the test fits in 32 bits, once the first lane is clamped.
Val body_test(Body *body, const Expr *index) {
    enum { FAR = 1 << 24 };
    const Expr *stride = lane_stride(body, index);
    int64_t step;
    if (body->kernel->target->subgroup) { // No group of lanes lies on both sides of zero.
        Val at = is_grouped(body, index, body->lanes)
                     ? body_index(body, index)
                     : body_index_lanes(body, index, body->index_dtype);
        return k_le(k_whole(at, 0), at);
    }
    if (!stride || !expr_is_const(stride, &step) || !step || step > FAR / MAX_LANES ||
        step < -FAR / MAX_LANES)
        return k_le(k_int(body->kernel, 0), body_index_lanes(body, index, KF_I64));
    Val first = body_index(body, index), zero = k_whole(first, 0), holds = k_le(zero, first);
    if (first->kind == I_CONST && holds == k_le(zero, k_offset(first, step * (body->lanes - 1))))
        return holds;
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

// A GPU needs a vector's address to be aligned.
static bool is_consecutive(const Body *body, int buffer, const Expr *index, const Expr *stride) {
    const Target *target = body->kernel->target;
    const Buffer *facts = &body->context->buffers[buffer];
    if (!target->subgroup) return stride && (expr_is(stride, 1) || expr_is(stride, -1));
    return !facts->misaligned &&
           is_grouped(body, index,
                      MIN(body->lanes, target->vector_bytes / dtype_size(facts->dtype)));
}

static Place place_of(Body *body, int buffer, const Expr *index, const RValue *mask, AxisSet axes,
                      bool storing) {
    bool varies = body->lanes > 1 && axes >> body->lane_axis & 1;
    Place place = {.mask = k_both(mask ? body_value(body, mask) : NULL,
                                  varies && !body->in_range ? body->live : NULL),
                   .lanes = body->lanes};
    if (axes || storing) place.mask = k_both(place.mask, body->guard);
    const Expr *stride = lane_stride(body, index);
    if (stride && !stride->count && !(storing && varies)) place.lanes = 1;
    if (place.lanes > 1 && !is_consecutive(body, buffer, index, stride)) {
        place.offset = k_splat(body_index_lanes(body, index, body->index_dtype), body->lanes);
        return place;
    }
    if (place.lanes == 1 && place.mask) place.mask = k_any(place.mask);
    place.reversed = stride && expr_is(stride, -1);
    place.offset = k_offset(body_index(body, index), place.reversed ? 1 - body->lanes : 0);
    if (place.reversed && place.mask) place.mask = k_reverse(place.mask);
    return place;
}

// The step between lanes if it is from 2 to `most`, or else 0.
static int spread_of(const Body *body, const Expr *index, int most) {
    const Expr *stride = lane_stride(body, index);
    int64_t step;
    bool suits =
        stride && expr_is_const(stride, &step) && step >= 2 && step <= MIN(most, body->lanes);
    return suits ? (int)step : 0;
}

// What lies from `first` on once the lanes are `step` apart, with `filler` between them.
static Val spread_out(Val vector, Val filler, int step, int first) {
    int lanes = vector->type.lanes;
    uint8_t picks[MAX_LANES];
    for (int i = 0; i < lanes; i++)
        picks[i] = (uint8_t)((first + i) % step && filler != vector ? lanes : (first + i) / step);
    return k_shuffle(vector, filler, lanes, picks);
}

static Val spread_mask(Val mask, int step, int first) {
    return spread_out(mask, k_splat(k_whole(mask, 0), mask->type.lanes), step, first);
}

// Out of `step` vectors, of which the last moves back so as to end at the last element.
static Val load_spread(const Array *array, Val offset, int lanes, int step, Val mask) {
    Val joined = NULL;
    for (int part = 0; part < step; part++) {
        int first = MIN(part * lanes, (lanes - 1) * (step - 1));
        Val own = mask && mask->type.lanes > 1 ? spread_mask(mask, step, first) : mask;
        Val next = k_load(array, k_offset(offset, first), lanes, own);
        uint8_t picks[MAX_LANES];
        for (int i = 0; i < lanes; i++)
            picks[i] = (uint8_t)(i * step >= part * lanes ? lanes + MIN(i * step - first, lanes - 1)
                                 : part == 1              ? i * step
                                                          : i);
        joined = part ? k_shuffle(joined, next, lanes, picks) : next;
    }
    return joined;
}

// A shuffle draws on two registers at most, so longer steps go a register at a time.
static Val load_spread_halves(const Array *array, Val offset, int lanes, int step, Val mask) {
    if (step == 2 || lanes <= offset->kernel->target->vector_bytes / 4)
        return load_spread(array, offset, lanes, step, mask);
    Val halves[2];
    lanes /= 2;
    for (int i = 0; i < 2; i++)
        halves[i] = load_spread_halves(
            array, k_offset(offset, (int64_t)i * lanes * step), lanes, step,
            mask && mask->type.lanes > 1 ? k_slice(mask, i * lanes, lanes) : mask);
    return k_concat(halves[0], halves[1]);
}

Val body_load(Body *body, const RValue *load) {
    const Target *target = body->kernel->target;
    Place place = place_of(body, load->source, load->index, load->mask, load->axes, false);
    const Array *array = body_buffer(body, load->source);
    int most = target->subgroup ? 0 : MIN(MAX(target->vector_bytes / 8, 2), MOST_SPREAD);
    int step = spread_of(body, load->index, most);
    Val value = step ? load_spread_halves(array, body_index(body, load->index), body->lanes, step,
                                          place.mask)
                     : k_load(array, place.offset, place.lanes, place.mask);
    return k_convert(place.reversed ? k_reverse(value) : value, load->dtype);
}

static void store_spread(const Array *array, Val offset, Val value, int step, Val mask) {
    int lanes = value->type.lanes;
    mask = k_splat(mask ? mask : k_const(value->kernel, KF_BOOL, 1), lanes);
    for (int first = 0; first < step * lanes; first += lanes)
        k_store(array, k_offset(offset, first), spread_out(value, value, step, first),
                spread_mask(mask, step, first));
}

// Unlike a scatter, this works out one address.
static void store_lane_by_lane(const Array *array, Val offset, Val value, int64_t step) {
    for (int i = 0; i < value->type.lanes; i++)
        k_store(array, k_offset(offset, i * step), k_slice(value, i, 1), NULL);
}

// The step between lanes of a store that has no vector instruction and no mask, or else 0.
static int64_t scalar_step(const Body *body, const Store *store, Place place) {
    const Expr *stride = lane_stride(body, store->index);
    int64_t step;
    bool suits = !body->kernel->target->subgroup && !place.mask && place.offset->type.lanes > 1;
    return suits && stride && expr_is_const(stride, &step) ? step : 0;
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
        places[i] = place_of(body, stores[i]->buffer, stores[i]->index, stores[i]->mask,
                             stores[i]->axes, true);
    }
    for (int i = 0; i < count; i++) {
        const Array *array = body_buffer(body, stores[i]->buffer);
        Place place = places[i];
        Val value =
            k_splat(k_convert(body_value(body, stores[i]->value), array->dtype), place.lanes);
        if (place.reversed) value = k_reverse(value);
        int step = spread_of(body, stores[i]->index, widest_spread(body->kernel->target));
        if (step)
            store_spread(array, body_index(body, stores[i]->index), value, step, place.mask);
        else if (scalar_step(body, stores[i], place))
            store_lane_by_lane(array, body_index(body, stores[i]->index), value,
                               scalar_step(body, stores[i], place));
        else if (streaming && !place.mask &&
                 (place.reversed ? !body_is_in_place(body, stores[i])
                                 : body_can_stream(body, stores[i])))
            k_stream(array, place.offset, value);
        else
            k_store(array, place.offset, value, place.mask);
    }
}

static Val kept_offset(Body *body, Kept kept) {
    if (kept.index) return k_sub(body_index(body, kept.index), kept.origin);
    return k_scale(kept.array->space == SPACE_SHARED ? body->shared_piece : body->piece,
                   kept.lanes);
}

Val kept_load(Body *body, Kept kept, kf_dtype dtype) {
    return k_convert(
        k_load(kept.array, kept_offset(body, kept), kept.index ? body->lanes : kept.lanes, NULL),
        dtype);
}

void kept_store(Body *body, Kept kept, Val value) {
    k_store(kept.array, kept_offset(body, kept),
            k_splat(k_convert(value, kept.array->dtype), kept.index ? body->lanes : kept.lanes),
            NULL);
}
