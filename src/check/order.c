// The oracle's sorts and running logarithmic sums. Both are monotonic in each element.
#include "check/sums.h"

// As a sort has it: NaN comes last.
static bool precedes(kf_dtype dtype, Number a, Number b) {
    if (!is_float(dtype)) return number_below(dtype, a, b);
    return a.real < b.real || (!isnan(a.real) && isnan(b.real));
}

static Number upper_end(const Bound *x) { return x->may_be_nan ? (Number){NAN} : x->hi; }

// A position is in doubt where an inexact element's bounds reach those of another element.
static void mark_doubts(kf_dtype dtype, const Bound **sorted, int64_t count, bool upwards,
                        bool backwards, bool *doubts) {
    Number reach[2]; // of the exact elements so far, and of the others
    bool any[2] = {0}, rising = upwards != backwards;
    for (int64_t step = 0; step < count; step++) {
        int64_t i = backwards ? count - 1 - step : step;
        Number lo = sorted[i]->lo, hi = upper_end(sorted[i]);
        bool inexact = precedes(dtype, lo, hi);
        for (int kind = !inexact; kind < 2; kind++)
            doubts[i] |= any[kind] && !(rising ? precedes(dtype, reach[kind], lo)
                                               : precedes(dtype, hi, reach[kind]));
        if (!any[inexact] ||
            (rising ? precedes(dtype, reach[inexact], hi) : precedes(dtype, lo, reach[inexact])))
            reach[inexact] = rising ? hi : lo;
        any[inexact] = true;
    }
}

void bound_sort(Arena *scratch, Tensor node, const Array *arrays, const int64_t *sizes) {
    const Array *result = &arrays[node->id], *source = &arrays[node->args[0]->id];
    int dim = node->gathered;
    int64_t length = source->shape[dim], skipped = expr_evaluate(node->index, sizes);
    if (!result->count) return;
    Array row = {NEW_ARRAY(scratch, char, length * sizeof(Bits)), .size = sizeof(Bits),
                 .dtype = source->dtype};
    int64_t *order = NEW_ARRAY(scratch, int64_t, length);
    const Bound **sorted = NEW_ARRAY(scratch, const Bound *, length);
    bool *doubts = NEW_ARRAY(scratch, bool, length);
    for (int64_t number = 0; number < result->count / result->shape[dim]; number++) {
        Line from = array_line(source, dim, number), to = array_line(result, dim, number);
        const Bound *first = bounds_of(source) + from.first;
        for (int64_t i = 0; i < length; i++)
            bits_store(row.dtype, row.data + i * row.size,
                       number_bits(row.dtype, first[i * from.step].value));
        array_sort_line(&row, (Line){0, 1, length}, node->op, order);
        for (int64_t i = 0; i < length; i++) {
            sorted[i] = first + order[i] * from.step;
            doubts[i] = false;
        }
        for (int backwards = 0; backwards < 2; backwards++)
            mark_doubts(row.dtype, sorted, length, node->op == OP_MIN, backwards, doubts);
        for (int64_t i = 0; i < to.length; i++) {
            Bound *bound = bounds_of(result) + to.first + i * to.step;
            *bound = bound_exact(KF_I64, (Bits)order[skipped + i]);
            if (!doubts[skipped + i]) continue;
            bound->lo.bits = 0;
            bound->hi.bits = (Bits)length - 1;
        }
    }
}

static Number log_sum(Number a, Number b) {
    return (Number){.bits = join_bits(OP_LOG_SUM, KF_F64, a.bits, b.bits)};
}

// Each step may be off by a few roundings of the largest sum so far, or of 1.
void bound_log_sums(Tensor node, const Array *arrays) {
    enum { STEP_ROUNDINGS = 8 };
    const Array *result = &arrays[node->id], *source = &arrays[node->args[0]->id];
    double unit = precision_of(node->dtype).unit;
    for (int64_t done = 0, number = 0; done < result->count; number++) {
        Line line = array_line(result, node->gathered, number);
        Bound total = {{-INFINITY}, {-INFINITY}, {-INFINITY}};
        for (int64_t i = 0, at = line.first; i < line.length; i++, done++, at += line.step) {
            const Bound *x = bounds_of(source) + at;
            total = (Bound){log_sum(total.value, x->value), log_sum(total.lo, x->lo),
                            log_sum(total.hi, x->hi), total.may_be_nan || x->may_be_nan,
                            total.from_nan || x->from_nan};
            Bound *bound = bounds_of(result) + at;
            double share = (double)(STEP_ROUNDINGS + 2 * i) * unit;
            *bound = total;
            if (isfinite(total.lo.real)) bound->lo.real -= share * (1 + fabs(total.lo.real));
            if (isfinite(total.hi.real)) bound->hi.real += share * (1 + fabs(total.hi.real));
        }
    }
}
