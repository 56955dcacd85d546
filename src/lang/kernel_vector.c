// Vectors: making them, their lanes, and their sums and lengths.
#include "lang/kernel.h"

#include <stdlib.h>
#include <string.h>

bool is_vector_width(int64_t lanes) {
    return lanes >= 2 && lanes <= MAX_VECTOR_LANES && !(lanes & (lanes - 1));
}

static void check_width(int64_t lanes) {
    if (!is_vector_width(lanes))
        fail(KF_BAD_INPUT, "a vector has 2, 4, 8 or 16 lanes, not %lld", (long long)lanes);
}

bool parse_vector_type(const char *name, Type *type) {
    const char *cross = strrchr(name, 'x');
    char dtype[MAX_NAME_BYTES + 1] = "", *end;
    if (!cross || cross[1] < '1' || cross[1] > '9') return false;
    memcpy(dtype, name, (size_t)(cross - name));
    long lanes = strtol(cross + 1, &end, 10);
    if (*end || !dtype_parse(dtype, &type->dtype)) return false;
    check_width(lanes);
    type->lanes = (int)lanes;
    return true;
}

// Looks through the instructions that put the vector together.
static Val lane_at(Val vector, int lane) {
    for (int i = 0; i < MAX_VECTOR_LANES && vector->kind == I_INSERT; i++, vector = vector->args[0])
        if (k_is(vector->args[1], (Bits)lane)) return vector->args[2];
    return k_extract(vector, k_int(vector->kernel, lane));
}

static Val with_lane(Val vector, int lane, Val scalar) {
    return k_insert(vector, k_int(vector->kernel, lane), scalar);
}

Val make_vector(Writer *w, kf_dtype dtype, int lanes, int count, const Item *parts) {
    Val *values = NEW_ARRAY(w->arena, Val, count);
    int total = 0;
    for (int i = 0; i < count; i++) {
        values[i] = k_cast(number_like(w, parts[i], dtype), dtype);
        total += values[i]->type.lanes;
    }
    if (lanes && total != lanes && total != 1)
        fail(KF_BAD_INPUT, "%s takes one scalar or %d lanes, not %d",
             type_string(w, (Type){dtype, lanes}), lanes, total);
    check_width(lanes ? lanes : total);
    if (count == 1) return k_splat(values[0], MAX(lanes, total));
    Val vector = k_splat(lane_at(values[0], 0), total);
    for (int i = 0, lane = 0; i < count; i++)
        for (int own = 0; own < values[i]->type.lanes; own++, lane++)
            if (lane) vector = with_lane(vector, lane, lane_at(values[i], own));
    return vector;
}

// ---- Lanes. One that is chosen at run time is a chain of selections, and so stays in registers.
// ----

static Val chosen_lane(Writer *w, Val vector, const Syntax *subscript) {
    const Syntax *index = subscript->parts.items[1];
    if (vector->type.lanes == 1 || subscript->parts.count > 2)
        FAIL_AT(w->source, subscript->place, "too many indices for %s",
                type_string(w, vector->type));
    if (index->kind == SYNTAX_SLICE) return NULL;
    Val lane = evaluate_integer(w, index, "a lane");
    check_at_run_time(w, index_within(w, index, lane, k_whole(lane, vector->type.lanes)),
                      FAULT_INDEX);
    return lane;
}

static int sliced_lanes(Writer *w, Val vector, const Syntax *slice, int *first) {
    Val start, length,
        fine = slice_within(w, slice, k_int(w->kernel, vector->type.lanes), &start, &length);
    w->source->at = slice->place;
    if (start->kind != I_CONST || length->kind != I_CONST)
        fail(KF_BAD_INPUT, "a slice of a vector must be known at compile time");
    if (!k_is(fine, true))
        fail(KF_BAD_INPUT, "this slice is out of range for %d lanes", vector->type.lanes);
    if (length->imm != 1) check_width((int64_t)length->imm);
    *first = (int)start->imm;
    return (int)length->imm;
}

Val subscript_vector(Writer *w, Val vector, const Syntax *subscript) {
    Val lane = chosen_lane(w, vector, subscript), found = lane_at(vector, 0);
    if (!lane) {
        int first, lanes = sliced_lanes(w, vector, subscript->parts.items[1], &first);
        return k_slice(vector, first, lanes);
    }
    for (int i = 1; i < vector->type.lanes; i++)
        found = k_select(k_eq(lane, k_whole(lane, i)), lane_at(vector, i), found);
    return found;
}

Val replace_lanes(Writer *w, Val vector, const Syntax *subscript, Item item) {
    Val value = number_stored_as(w, item, vector->type.dtype),
        lane = chosen_lane(w, vector, subscript);
    int first = 0, lanes = lane ? 1 : sliced_lanes(w, vector, subscript->parts.items[1], &first);
    if (value->type.lanes != 1 && value->type.lanes != lanes)
        fail(KF_BAD_INPUT, "%d lanes do not fit in %d", value->type.lanes, lanes);
    Val result = vector;
    for (int i = 0; !lane && i < lanes; i++)
        result = with_lane(result, first + i, lane_at(value, i));
    for (int i = 0; lane && i < vector->type.lanes; i++) {
        Val here = k_eq(lane, k_whole(lane, i));
        if (!k_is(here, false))
            result = with_lane(result, i, k_select(here, value, lane_at(vector, i)));
    }
    return result;
}

// ---- Reductions ----

kf_dtype reduction_dtype(Op op, kf_dtype dtype) {
    check_computable(dtype);
    if (op == OP_AND || op == OP_OR) return KF_BOOL;
    if (is_float(dtype) || dtype_size(dtype) >= 4) return compute_dtype(dtype);
    return dtype_info[dtype].kind == CLASS_UNSIGNED ? KF_U32 : KF_I32;
}

Val reduction_result(Op op, Val total, kf_dtype dtype) {
    bool keeps_dtype = op == OP_MIN || op == OP_MAX || (op == OP_ADD && is_float(dtype));
    return keeps_dtype ? k_cast(total, dtype) : total;
}

// The upper half joins the lower, again and again.
Val reduce_lanes(Op op, Val vector) {
    Val wide = k_cast(vector, reduction_dtype(op, vector->type.dtype)),
        lanes[MAX_VECTOR_LANES] = {0};
    for (int i = 0; i < wide->type.lanes; i++) lanes[i] = lane_at(wide, i);
    for (int half = wide->type.lanes / 2; half; half /= 2)
        for (int i = 0; i < half; i++) lanes[i] = k_op2(op, lanes[i], lanes[i + half]);
    return reduction_result(op, lanes[0], vector->type.dtype);
}

static bool is_native(Val vector, int most_lanes) {
    return vector->kernel->target->has_geometry && vector->type.dtype == KF_F32 &&
           vector->type.lanes > 1 && vector->type.lanes <= most_lanes;
}

static Val native(InstKind kind, Val a, Val b) {
    Type type = {KF_F32, kind == I_NORMALIZE ? a->type.lanes : 1};
    return k_inst(a->kernel, (Inst){kind, .type = type, .args = {a, b}});
}

static Val wide_dot(Val a, Val b) {
    if (!is_native(a, MAX_VECTOR_LANES)) return reduce_lanes(OP_ADD, k_mul(a, b));
    if (is_native(a, 4)) return native(I_DOT, a, b);
    int half = a->type.lanes / 2;
    return k_add(wide_dot(k_slice(a, 0, half), k_slice(b, 0, half)),
                 wide_dot(k_slice(a, half, half), k_slice(b, half, half)));
}

Val vector_dot(Val a, Val b) {
    if (a->type.lanes != b->type.lanes)
        fail(KF_BAD_INPUT, "a vector of %d lanes does not go with one of %d", a->type.lanes,
             b->type.lanes);
    kf_dtype dtype = promote_dtypes(a->type.dtype, b->type.dtype),
             wide = reduction_dtype(OP_ADD, dtype);
    return reduction_result(OP_ADD, wide_dot(k_cast(a, wide), k_cast(b, wide)), dtype);
}

static kf_dtype real_dtype(Val vector) {
    check_computable(vector->type.dtype);
    return is_float(vector->type.dtype) ? vector->type.dtype : KF_F32;
}

static Val wide_magnitude(Val wide) {
    return is_native(wide, 4) ? native(I_LENGTH, wide, NULL) : k_op1(OP_SQRT, wide_dot(wide, wide));
}

Val vector_magnitude(Val vector) {
    kf_dtype dtype = real_dtype(vector);
    return k_cast(wide_magnitude(k_cast(vector, compute_dtype(dtype))), dtype);
}

Val vector_normalize(Val vector) {
    kf_dtype dtype = real_dtype(vector);
    Val wide = k_cast(vector, compute_dtype(dtype));
    return k_cast(is_native(wide, 4) ? native(I_NORMALIZE, wide, NULL)
                                     : k_div(wide, wide_magnitude(wide)),
                  dtype);
}
