// In the worst order, n terms that are not zero are n roundings of their magnitudes' sum off.
// That is far more than a narrow accumulator loses in a long sum, but for two cases, which the
// suites supply: few terms are not zero, or all partial sums can be represented.
#include "check/sums.h"

enum { PARALLEL_FROM = 1 << 14, BLOCKED_ROUNDINGS = 16, FIXED_ROUNDINGS = 8, NO_GRAIN = 1 << 20 };

// The exponent of the lowest bit that is set in x, which is finite.
static int grain_of(double x) {
    if (x == 0) return NO_GRAIN;
    Bits bits = (Number){x}.bits;
    return (int)(bits >> 52 & 0x7ff) - 1075 + __builtin_ctzll(bits | (Bits)1 << 52);
}

// The share of `size`, the sum of the terms' magnitudes, that the sum may be off by. An exact sum
// still gets the error of a random walk, since its terms may be scaled before they are added.
static double error_share(Precision precision, Leeway leeway, double terms, double size,
                          int grain) {
    if (leeway == LEEWAY_OURS) return BLOCKED_ROUNDINGS * precision.unit;
    bool exact = size * precision.unit <= ldexp(1, grain);
    return (FIXED_ROUNDINGS + (exact ? fmin(terms, 2 * sqrt(terms)) : terms)) * precision.unit;
}

// ---- Reductions ----

typedef struct {
    kf_dtype dtype;
    Op op;
    Leeway leeway;
    Bound bound; // so far; a float sum's without its roundings
    double terms, size, low_size, high_size;
    int grain;
    kf_dtype steps;       // what partial results may be stored in
    double growth, decay; // of a product: its factors above 1, and those below
} Total;

static Total total_start(Op op, kf_dtype dtype, Leeway leeway) {
    return (Total){dtype,
                   op,
                   leeway,
                   bound_exact(dtype, reduction_identity(op, dtype)),
                   .grain = NO_GRAIN,
                   .steps = dtype,
                   .growth = 1,
                   .decay = 1};
}

static void total_add(Total *total, const Bound *x) {
    Bound *bound = &total->bound;
    if (total->op == OP_MUL && is_float(total->dtype)) {
        double most = fmax(-x->lo.real, x->hi.real), least = fabs(x->value.real);
        total->growth *= fmax(most, 1);
        if (least > 0) total->decay *= fmin(least, 1);
    }
    if (total->op != OP_ADD || !is_float(total->dtype)) {
        *bound = bound_op(total->op, total->dtype, total->dtype, (const Bound *[]){bound, x},
                          total->leeway);
        return;
    }
    bound->value.real += x->value.real;
    bound->lo.real += x->lo.real;
    bound->hi.real += x->hi.real;
    bound->may_be_nan |= x->may_be_nan;
    bound->from_nan |= x->from_nan;
    total->terms += x->lo.real != 0 || x->hi.real != 0;
    total->size += fabs(x->value.real);
    total->low_size += fabs(x->lo.real);
    total->high_size += fabs(x->hi.real);
    total->grain = MIN(total->grain, grain_of(x->value.real));
}

static Bound finished_sum(const Total *total) {
    Precision precision = precision_of(total->dtype);
    double share = error_share(precision, total->leeway, total->terms, total->size, total->grain);
    Bound sum = total->bound, bound = bound_empty(sum.value.real);
    double lo = sum.lo.real, hi = sum.hi.real;
    bound.from_nan = sum.from_nan || isnan(sum.value.real);
    bound.may_be_nan = sum.may_be_nan;
    bound_include(&bound, sum.value.real);
    bound_include(&bound, isinf(lo) ? lo : lo - share * total->low_size);
    bound_include(&bound, isinf(hi) ? hi : hi + share * total->high_size);
    if (sum.value.real == 0) bound_include(&bound, -0.0);
    // A partial sum may overflow where the whole does not, and a compensated sum is then NaN.
    if (isnan(total->low_size + total->high_size)) return bound;
    bool may_fall = !((total->low_size - lo) / 2 * (1 + share) <= precision.largest);
    bool may_rise = !((total->high_size + hi) / 2 * (1 + share) <= precision.largest);
    if (may_fall && lo != INFINITY) bound_include(&bound, -INFINITY);
    if (may_rise && hi != -INFINITY) bound_include(&bound, INFINITY);
    bound.may_be_nan |= may_fall || may_rise;
    return bound;
}

static Bound total_finish(const Total *total) {
    if (!is_float(total->dtype)) return total->bound;
    if (total->op == OP_ADD) return finished_sum(total);
    Precision precision = precision_of(total->steps);
    bool in_range = total->growth <= precision.largest && total->decay >= precision.least;
    return in_range ? total->bound : bound_anything(total->dtype, total->bound.value);
}

// The elements that one element of a reduction is made of.
typedef struct {
    const Array *source;
    Array part;
    int64_t first[KF_MAX_RANK], within[KF_MAX_RANK];
} Terms;

static int64_t next_term(Terms *terms) {
    int64_t at = 0;
    for (int d = 0; d < terms->part.rank; d++)
        at = at * terms->source->shape[d] + terms->first[d] + terms->within[d];
    array_advance(&terms->part, terms->within);
    return at;
}

// From the first place that could hold the extreme, to the last before one that surely does.
static Bound position_of(Op op, Terms *terms, const Bound *extreme, const Bound *positions) {
    kf_dtype dtype = terms->source->dtype;
    Bound bound = {.from_nan = extreme->from_nan};
    bool found = false, any = false, settled = false;
    for (int64_t i = 0; i < terms->part.count; i++) {
        int64_t at = next_term(terms);
        const Bound *x = bounds_of(terms->source) + at;
        const Bound *greater = op == OP_MAX ? x : extreme, *lesser = op == OP_MAX ? extreme : x;
        bool nan = is_float(dtype) && isnan(extreme->value.real);
        bool is_it =
            nan ? isnan(x->value.real) : !number_below(dtype, greater->value, lesser->value);
        if (is_it && !found) bound.value = positions[at].value;
        found |= is_it;
        bool only_nan = is_float(dtype) && isnan(extreme->lo.real);
        bool could = x->may_be_nan || (!only_nan && !number_below(dtype, greater->hi, lesser->lo));
        if (!could || (settled && !is_it)) continue;
        if (!any) bound.lo = positions[at].value;
        if (!settled) bound.hi = positions[at].value;
        any = true;
        settled |=
            extreme->may_be_nan ? isnan(x->lo.real) : !number_below(dtype, greater->lo, lesser->hi);
    }
    return bound;
}

void bound_reduction(Tensor node, const Array *arrays, Leeway leeway) {
    const Array *result = &arrays[node->id], *source = &arrays[node->args[0]->id];
    Terms terms = {source, {.rank = source->rank, .count = 1}};
    for (int d = 0; d < source->rank; d++) {
        terms.part.shape[d] = node->reduced >> d & 1 ? source->shape[d] : 1;
        terms.part.count *= terms.part.shape[d];
    }
    Steps steps = narrow_steps(node);
#pragma omp parallel for firstprivate(terms) if (source->count >= PARALLEL_FROM)
    for (int64_t at = 0; at < result->count; at++) {
        array_unflatten(result, at, terms.first);
        Total total = total_start(node->op, source->dtype, leeway);
        if (steps.roundings && leeway != LEEWAY_OURS) total.steps = steps.dtype;
        for (int64_t i = 0; i < terms.part.count; i++)
            total_add(&total, bounds_of(source) + next_term(&terms));
        Bound bound = total_finish(&total);
        if (node->args[1])
            bound = position_of(node->op, &terms, &bound, bounds_of(&arrays[node->args[1]->id]));
        bounds_of(result)[at] = bound;
    }
}

// ---- Scans and scatters ----

void bound_scan(Tensor node, const Array *arrays, Leeway leeway) {
    const Array *result = &arrays[node->id], *source = &arrays[node->args[0]->id];
    if (node->op == OP_LOG_SUM) {
        bound_log_sums(node, arrays);
        return;
    }
    for (int64_t done = 0, number = 0; done < result->count; number++) {
        Line line = array_line(result, node->gathered, number);
        Total total = total_start(node->op, node->dtype, leeway);
        for (int64_t i = 0, at = line.first; i < line.length; i++, done++, at += line.step) {
            total_add(&total, bounds_of(source) + at);
            bounds_of(result)[at] = total_finish(&total);
        }
    }
}

// These sums are not taken in blocks, and a narrow one is rounded at each step.
void bound_joins(Arena *scratch, Tensor node, const Array *arrays, const int64_t *places,
                 Leeway leeway) {
    const Array *result = &arrays[node->id], *values = &arrays[node->args[1]->id];
    kf_dtype wide = compute_dtype(node->dtype);
    if (leeway == LEEWAY_OURS) leeway = LEEWAY_GRADUAL;
    // The values of each element, as chains of their numbers plus one.
    int64_t *first = NEW_ARRAY(scratch, int64_t, result->count + 1);
    int64_t *next = NEW_ARRAY(scratch, int64_t, values->count + 1);
    for (int64_t i = values->count - 1; i >= 0; i--) {
        if (places[i] < 0) continue;
        next[i] = first[places[i]];
        first[places[i]] = i + 1;
    }
    for (int64_t at = 0; at < result->count; at++) {
        if (!first[at]) continue;
        Bound *bound = bounds_of(result) + at;
        Total total = total_start(node->op, node->op == OP_ADD ? node->dtype : wide, leeway);
        double count = 0;
        total.steps = node->dtype;
        total_add(&total, bound);
        for (int64_t i = first[at]; i; i = next[i - 1], count++)
            total_add(&total, bounds_of(values) + i - 1);
        *bound = total_finish(&total);
        if (wide == node->dtype) continue;
        if (node->op == OP_MUL)
            allow_roundings(&(Array){(char *)bound, .count = 1}, node->dtype, count);
        *bound = bound_op(OP_CAST, node->dtype, wide, (const Bound *[]){bound}, leeway);
    }
}

// ---- Contractions ----

typedef struct {
    double *values, *reach; // `reach` is each magnitude plus its error
    double terms, least;
    int grain;
    bool inexact, unusual; // `unusual` rows hold something other than finite numbers
} Row;

// What an operand may lose on its way into the product: a share of itself, and an amount.
typedef struct {
    double share, amount;
} Loss;

// Attention rounds its weights before it has their total, or not at all, and flushes tiny ones.
static Loss loss_of(Tensor node, int side) {
    Loss loss = {node->tf32 ? 0x1p-10 : 0};
    kf_dtype narrowest;
    if (!softmax_scores(node->args[side], &narrowest)) return loss;
    Precision precision = precision_of(narrowest);
    loss.share += 2 * precision.unit;
    loss.amount = 2 * (narrowest == KF_F16 ? precision.unit : 1) * precision.least;
    return loss;
}

static Row *split_rows(Arena *scratch, const Array *operand, int64_t length, Loss loss) {
    Row *rows = NEW_ARRAY(scratch, Row, operand->count / length);
    double *values = NEW_ARRAY(scratch, double, operand->count);
    double *reach = NEW_ARRAY(scratch, double, operand->count);
    for (int64_t at = 0; at < operand->count; at++) {
        const Bound *x = bounds_of(operand) + at;
        Row *row = &rows[at / length];
        if (!row->values) *row = (Row){values + at, reach + at, .least = INFINITY, NO_GRAIN};
        double value = values[at] = x->value.real;
        reach[at] = fabs(value) + fmax(value - x->lo.real, x->hi.real - value);
        if (reach[at] != 0) reach[at] += loss.share * reach[at] + loss.amount;
        row->terms += reach[at] != 0;
        if (value != 0) row->least = fmin(row->least, fabs(value));
        row->grain = MIN(row->grain, grain_of(value));
        row->inexact |= reach[at] != fabs(value);
        row->unusual |= x->may_be_nan || x->from_nan || !isfinite(reach[at]);
    }
    return rows;
}

// With a within r and b within s, a product is within (|a| + r) (|b| + s) - |a b|.
static Bound dot(const Row *a, const Row *b, int64_t length, Precision precision, Leeway leeway) {
    const double *x = a->values, *y = b->values;
    double sum = 0, size = 0, reach = 0;
#pragma omp simd reduction(+ : sum, size)
    for (int64_t i = 0; i < length; i++) {
        sum += x[i] * y[i];
        size += fabs(x[i] * y[i]);
    }
    if (a->inexact || b->inexact) {
#pragma omp simd reduction(+ : reach)
        for (int64_t i = 0; i < length; i++) reach += a->reach[i] * b->reach[i];
    }
    reach = fmax(reach, size);
    double terms = fmin(a->terms, b->terms);
    double error =
        reach - size + reach * error_share(precision, leeway, terms, size, a->grain + b->grain);
    if (a->least * b->least < precision.least) error += terms * underflow_error(precision, leeway);
    Bound bound = {{sum}, {sum - error}, {sum + error}};
    if (sum == 0) bound_include(&bound, -0.0);
    if (reach + error <= precision.largest) return bound;
    return bound_anything(KF_F64, bound.value);
}

static Bound term_by_term(const Bound *a, const Bound *b, int64_t length, kf_dtype dtype,
                          Leeway leeway) {
    Total total = total_start(OP_ADD, dtype, leeway);
    for (int64_t i = 0; i < length; i++) {
        Bound product = bound_op(OP_MUL, dtype, dtype, (const Bound *[]){a + i, b + i}, leeway);
        total_add(&total, &product);
    }
    return total_finish(&total);
}

void bound_contraction(Arena *scratch, Tensor node, const Array *arrays, Leeway leeway) {
    const Array *a = &arrays[node->args[0]->id], *b = &arrays[node->args[1]->id];
    const Array *result = &arrays[node->id];
    int64_t length = a->shape[a->rank - 1];
    bool real = is_float(node->dtype) && length;
    const Row *left = real ? split_rows(scratch, a, length, loss_of(node, 0)) : NULL;
    const Row *right = real ? split_rows(scratch, b, length, loss_of(node, 1)) : NULL;
#pragma omp parallel for if (result->count * length >= PARALLEL_FROM)
    for (int64_t at = 0; at < result->count; at++) {
        int64_t coords[KF_MAX_RANK];
        array_unflatten(result, at, coords);
        int64_t i = array_row_start(a, coords), j = array_row_start(b, coords);
        bool usual = real && !left[i / length].unusual && !right[j / length].unusual;
        bounds_of(result)[at] =
            usual ? dot(&left[i / length], &right[j / length], length, precision_of(node->dtype),
                        leeway)
                  : term_by_term(bounds_of(a) + i, bounds_of(b) + j, length, node->dtype, leeway);
    }
}
