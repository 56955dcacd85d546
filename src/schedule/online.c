// Sums that need not wait for the value that they are taken about, which saves a pass over memory.
#include "kernel/math.h"
#include "schedule/body.h"

static bool is_op(const RValue *value, Op op) { return value->kind == R_OP && value->op == op; }

// The sum of x over a size. Unlike any other centre, it is not finite where some x is not, so that
// the squares are NaN either way.
static bool is_mean_of(const RValue *mean, const RValue *x) {
    if (!is_op(mean, OP_DIV)) return false;
    const RValue *sum = mean->args[0], *count = mean->args[1];
    bool is_size = count->kind == R_CONST
                       ? bits_to_double(count->dtype, count->bits) >= 1
                       : is_op(count, OP_CAST) && count->args[0]->kind == R_INDEX &&
                             count->args[0]->index->lo >= 0;
    return is_size && sum->kind == R_REDUCE && sum->op == OP_ADD && sum->args[0] == x &&
           !sum->centre;
}

void make_sums_online(Region *region) {
    EACH (next, region->values) {
        RValue *sum = *next;
        if (sum->kind != R_REDUCE || sum->op != OP_ADD || !is_float(sum->dtype)) continue;
        const RValue *term = sum->args[0];
        bool squares = is_op(term, OP_MUL) && term->args[0] == term->args[1];
        if ((!squares && !is_op(term, OP_EXP)) || !is_op(term->args[0], OP_SUB)) continue;
        RValue *x = term->args[0]->args[0], *centre = term->args[0]->args[1];
        if (centre->axes & region_reduced(region) || centre->pass <= x->pass ||
            (squares && !is_mean_of(centre, x)))
            continue;
        sum->args[0] = x;
        sum->centre = centre;
        sum->term = term->op;
        region_analyse(region);
    }
}

// For exponentials the state is (sum of e^(x - peak), peak). For squares it is (sum of (x -
// mean)^2, mean, count), where the count is a scalar for as long as it is the same in all lanes.

State online_start(Kernel *kernel, const RValue *sum, int lanes) {
    Val zero = k_const(kernel, sum->dtype, 0), zeros = k_splat(zero, lanes);
    if (sum->term == OP_MUL) return (State){{zeros, zeros, zero}};
    return (State){{zeros, k_splat(k_const(kernel, sum->dtype, bits_lowest(sum->dtype)), lanes)}};
}

State online_element(const RValue *sum, Val x) {
    Val one = k_real(x, 1);
    return sum->term == OP_MUL ? (State){{k_real(x, 0), x, one}} : (State){{one, x}};
}

State online_join(const RValue *sum, State a, State b) {
    Val gap = k_sub(b.parts[1], a.parts[1]);
    if (sum->term == OP_MUL) {
        Val count = k_add(a.parts[2], b.parts[2]);
        Val share = k_div(b.parts[2], k_greater(count, k_real(count, 1)));
        Val both = b.parts[0]->kind == I_CONST ? a.parts[0] : k_add(a.parts[0], b.parts[0]);
        return (State){{k_fma(k_mul(gap, k_mul(a.parts[2], share)), gap, both),
                        k_fma(gap, share, a.parts[1]), count}};
    }
    // Equal infinities are no distance apart.
    Val rises = k_lt(a.parts[1], b.parts[1]), same = k_eq(a.parts[1], b.parts[1]);
    Val scale =
        math_exp_nonpositive(k_select(same, k_real(gap, 0), k_op1(OP_NEG, k_op1(OP_ABS, gap))));
    Val lower = k_select(rises, a.parts[0], b.parts[0]);
    return (State){{k_fma(lower, scale, k_select(rises, b.parts[0], a.parts[0])),
                    k_select(rises, b.parts[1], a.parts[1])}};
}

Val online_result(const RValue *sum, State state, Val centre) {
    Val gap = k_sub(state.parts[1], centre);
    return sum->term == OP_MUL ? k_fma(k_mul(gap, state.parts[2]), gap, state.parts[0])
                               : k_mul(state.parts[0], k_op1(OP_EXP, gap));
}
