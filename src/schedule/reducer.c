// Reductions as a state, a step that takes in one element, and a join of two states.
#include "schedule/body.h"

State state_start(Body *body, const RValue *reduce, int lanes, bool wide) {
    kf_dtype dtype = reduce->args[0]->dtype;
    if (wide && dtype == KF_F32 && reduce->op == OP_ADD) dtype = KF_F64;
    State state = {
        {k_splat(k_const(body->kernel, dtype, reduction_identity(reduce->op, dtype)), lanes)}};
    if (reduce->args[1]) state.parts[1] = k_splat(k_int(body->kernel, INT64_MAX), lanes);
    return state;
}

static State selected(Val condition, State a, State b) {
    for (int i = 0; i < STATE_PARTS && a.parts[i]; i++)
        a.parts[i] = k_select(condition, a.parts[i], b.parts[i]);
    return a;
}

// A NaN beats every number, and of equals the earlier wins.
static State better(Op op, State a, State b) {
    Val x = a.parts[0], y = b.parts[0], earlier = k_lt(b.parts[1], a.parts[1]);
    Val wins = k_or(op == OP_MIN ? k_lt(y, x) : k_lt(x, y), k_and(k_eq(x, y), earlier));
    if (is_float(x->type.dtype)) wins = k_or(wins, k_and(k_ne(y, y), k_or(k_eq(x, x), earlier)));
    return selected(wins, b, a);
}

State state_join(const RValue *reduce, State a, State b) {
    if (reduce->args[1]) return better(reduce->op, a, b);
    return (State){{k_op2(reduce->op, a.parts[0], k_convert(b.parts[0], a.parts[0]->type.dtype))}};
}

State state_step(Body *body, const RValue *reduce, State state) {
    const RValue *element = reduce->args[0];
    State next = {0};
    if (reduce->op == OP_ADD && is_float(element->dtype) && element->kind == R_OP &&
        element->op == OP_MUL && body->kernel->target->has_fma && !body->kept[element->id].array) {
        Val factor = body_value(body, element->args[0]);
        next.parts[0] = k_fma(factor, body_value(body, element->args[1]), state.parts[0]);
    } else {
        for (int i = 0; i < STATE_PARTS && reduce->args[i]; i++)
            next.parts[i] = body_value(body, reduce->args[i]);
        next = state_join(reduce, state, next);
    }
    return body->live ? selected(body->live, next, state) : next;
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

Val state_result(const RValue *reduce, State state) {
    return k_convert(state.parts[reduce->args[1] != NULL], reduce->dtype);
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
