// Reductions as a state, a step that takes in one element, and a join of two states.
#include "schedule/body.h"

// Positions are narrow where they fit, so that they take as many registers as f32 values.
static kf_dtype position_dtype(Body *body, const RValue *reduce) {
    const Expr *count = region_extent(body->region, region_reduced(body->region));
    return reduce->args[1]->kind != R_INDEX ||
                   assume_may_reach(body->context->assumptions, count, INT32_MAX)
               ? KF_I64
               : KF_I32;
}

// Whether each lane meets its elements in the order of their positions.
static bool meets_in_order(const Body *body, const RValue *positions) {
    AxisSet reduced = region_reduced(body->region);
    if (body->out_of_turn || positions->kind != R_INDEX || __builtin_popcount(reduced) != 1)
        return false;
    return positions->index == body->region->axes[__builtin_ctz(reduced)].atom->self;
}

State state_start(Body *body, const RValue *reduce, int lanes, bool wide) {
    if (reduce->centre) return online_start(body->kernel, reduce, lanes);
    kf_dtype dtype = reduce->args[0]->dtype;
    if (wide && dtype == KF_F32 && reduce->op == OP_ADD) dtype = KF_F64;
    State state = {
        {k_splat(k_const(body->kernel, dtype, reduction_identity(reduce->op, dtype)), lanes)}};
    if (!reduce->args[1]) return state;
    dtype = position_dtype(body, reduce);
    state.parts[1] = k_splat(k_const(body->kernel, dtype, bits_highest(dtype)), lanes);
    return state;
}

static State selected(Val condition, State a, State b) {
    for (int i = 0; i < STATE_PARTS && a.parts[i]; i++)
        a.parts[i] = k_select(condition, a.parts[i], b.parts[i]);
    return a;
}

// A NaN beats every number, and of equals the earlier wins: `a`, if it is known to come first.
static State better(Op op, State a, State b, bool in_order) {
    Val x = a.parts[0], y = b.parts[0], earlier = k_lt(b.parts[1], a.parts[1]);
    if (in_order) return selected(k_or(op == OP_MIN ? k_le(x, y) : k_le(y, x), k_ne(x, x)), a, b);
    Val wins = k_or(op == OP_MIN ? k_lt(y, x) : k_lt(x, y), k_and(k_eq(x, y), earlier));
    if (is_float(x->type.dtype)) wins = k_or(wins, k_and(k_ne(y, y), k_or(k_eq(x, x), earlier)));
    return selected(wins, b, a);
}

State state_join(const RValue *reduce, State a, State b) {
    if (reduce->args[1]) return better(reduce->op, a, b, false);
    if (reduce->centre) return online_join(reduce, a, b);
    if ((reduce->op == OP_MIN || reduce->op == OP_MAX) && k_has_extremes(a.parts[0]))
        return (State){{k_primitive(reduce->op, KF_F32, a.parts[0], b.parts[0], NULL)}};
    if (reduce->nan_optional)
        return (State){{(reduce->op == OP_MIN ? k_lesser : k_greater)(b.parts[0], a.parts[0])}};
    return (State){{k_op2(reduce->op, a.parts[0], k_convert(b.parts[0], a.parts[0]->type.dtype))}};
}

State state_step(Body *body, const RValue *reduce, State state) {
    const RValue *element = reduce->args[0];
    State next = {0};
    if (reduce->centre) {
        next = online_join(reduce, state, online_element(reduce, body_value(body, element)));
    } else if (reduce->op == OP_ADD && is_float(element->dtype) && element->kind == R_OP &&
               element->op == OP_MUL && body->kernel->target->has_fma &&
               !body->kept[element->id].array) {
        Val factor = body_value(body, element->args[0]);
        next.parts[0] = k_fma(factor, body_value(body, element->args[1]), state.parts[0]);
    } else if (reduce->args[1]) {
        const RValue *positions = reduce->args[1];
        next.parts[0] = body_value(body, element);
        next.parts[1] = positions->kind == R_INDEX
                            ? body_index_lanes(body, positions->index, state.parts[1]->type.dtype)
                            : body_value(body, positions);
        next = better(reduce->op, state, next, meets_in_order(body, positions));
    } else {
        next = state_join(reduce, state, (State){{body_value(body, element)}});
    }
    // On a GPU, lanes that are not live belong to no result.
    return body->live && !body->kernel->target->subgroup ? selected(body->live, next, state) : next;
}

State state_fold(const RValue *reduce, State state, int lanes) {
    for (int half = state.parts[0]->type.lanes / 2; half >= lanes; half /= 2) {
        State low = {0}, high = {0};
        for (int i = 0; i < STATE_PARTS && state.parts[i]; i++) {
            low.parts[i] = k_slice(state.parts[i], 0, half);
            high.parts[i] = k_slice(state.parts[i], half, half);
        }
        state = state_join(reduce, low, high);
    }
    return state;
}

Val state_result(Body *body, const RValue *reduce, State state) {
    if (reduce->centre) return online_result(reduce, state, body_value(body, reduce->centre));
    Val at = state.parts[1];
    if (!at) return k_convert(state.parts[0], reduce->dtype);
    // If no element beat the starting value then all equal it, and the first wins.
    Val unset = k_eq(at, k_const(at->kernel, at->type.dtype, bits_highest(at->type.dtype)));
    return k_convert(k_select(unset, k_whole(at, 0), at), reduce->dtype);
}

State *states_carry(Val loop, int count, State *states) {
    for (int r = 0; r < count; r++)
        for (int i = 0; i < STATE_PARTS && states[r].parts[i]; i++)
            states[r].parts[i] = k_carry(loop, states[r].parts[i]);
    return arena_copy(loop->kernel->arena, states, (size_t)count * sizeof *states);
}

void states_end(Val loop, int count, const State *carried, State *states) {
    for (int r = 0; r < count; r++)
        for (int i = 0; i < STATE_PARTS && carried[r].parts[i]; i++)
            k_yield(carried[r].parts[i], states[r].parts[i]);
    k_end(loop);
    for (int r = 0; r < count; r++)
        for (int i = 0; i < STATE_PARTS && carried[r].parts[i]; i++)
            states[r].parts[i] = k_result(carried[r].parts[i]);
}
