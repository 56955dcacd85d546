#include "check/compare.h"

#include "base/random.h"
#include "check/inputs.h"
#include "check/oracle.h"
#include "data/median.h"
#include "graph/reference.h"

#include <float.h>
#include <math.h>

// A narrow float is one step off where an error in f32 tips its rounding, which is rare.
enum { ELEMENTS_PER_TIPPED = 100 };

typedef struct {
    double relative, absolute;
} Tolerance;

// The median of the finite magnitudes, from a sample if there are many.
static double typical_magnitude(const kf_tensor *tensor) {
    enum { SAMPLES = 1023 };
    double sample[SAMPLES];
    Random random = {0};
    int taken = 0;
    for (int64_t i = 0, count = tensor_count(tensor); i < MIN(count, SAMPLES); i++) {
        int64_t at = count > SAMPLES ? random_between(&random, 0, count - 1) : i;
        double value = bits_to_double(tensor->dtype, tensor_element(tensor, at));
        if (isfinite(value)) sample[taken++] = fabs(value);
    }
    return median(sample, taken);
}

static Tolerance tolerance_for(const kf_tensor *wanted, bool may_tip) {
    kf_dtype dtype = wanted->dtype;
    if (!is_float(dtype)) return (Tolerance){0};
    double share = dtype == KF_F64 ? 0x1p-46 : 0x1p-17;
    double least = dtype == KF_F64 ? DBL_TRUE_MIN : FLT_TRUE_MIN;
    Tolerance tolerance = {share, share * typical_magnitude(wanted) + 8 * least};
    if (may_tip && is_narrow(dtype)) {
        tolerance.relative = ldexp(1, -dtype_info[dtype].mantissa);
        tolerance.absolute += bits_to_double(dtype, 1);
    }
    return tolerance;
}

// Exact for 64-bit integers too.
static double difference(kf_dtype dtype, Bits a, Bits b) {
    if (is_float(dtype)) return bits_to_double(dtype, a) - bits_to_double(dtype, b);
    Bits left = (Bits)bits_to_int(dtype, a), right = (Bits)bits_to_int(dtype, b);
    bool below = is_signed(dtype) ? (int64_t)left < (int64_t)right : left < right;
    return below ? -(double)(right - left) : (double)(left - right);
}

// `bounds` is NULL, or each element's interval.
static Comparison compare(const kf_tensor *got, const kf_tensor *wanted, const Bound *bounds,
                          const uint8_t *mask) {
    kf_dtype dtype = wanted->dtype;
    Tolerance tolerance = tolerance_for(wanted, !bounds);
    Comparison comparison = {.worst = -1};
    double worst = -1;
    for (int64_t at = 0, count = tensor_count(wanted); at < count; at++) {
        if (mask && !mask[at]) continue;
        comparison.judged++;
        Bits mine = tensor_element(got, at), theirs = tensor_element(wanted, at);
        if (mine == theirs) continue;
        double value = bits_to_double(dtype, mine), right = bits_to_double(dtype, theirs);
        double error = difference(dtype, mine, theirs);
        if (error == 0 || (isnan(value) && isnan(right))) continue;
        double allowed = tolerance.relative * fabs(right) + tolerance.absolute;
        if (bounds) {
            Number end = error > 0 ? bounds[at].hi : bounds[at].lo;
            allowed += fabs(difference(dtype, number_bits(dtype, end), theirs));
        }
        bool comparable = isfinite(value) && isfinite(right) && allowed > 0;
        double share = comparable ? fabs(error) / allowed : INFINITY;
        comparison.inexact++;
        comparison.wrong += !(share <= 1);
        if (share <= worst) continue;
        worst = share;
        comparison =
            (Comparison){comparison.wrong, comparison.inexact, at, mine, theirs, comparison.judged};
    }
    return comparison;
}

static const kf_tensor *reference_results(Arena *arena, const Graph *graph, const kf_tensor *before,
                                          const int64_t *sizes) {
    kf_tensor *args = NEW_ARRAY(arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        if (arg->role == KF_OUTPUT) {
            args[a] = tensor_for(arena, arg, sizes);
            tensor_allocate(arena, &args[a]);
        } else {
            args[a] = arg->role == KF_MUT ? tensor_copy(arena, &before[a]) : before[a];
        }
    }
    reference_run(graph, args, sizes);
    return args;
}

const Comparison *verify(Arena *arena, const Graph *graph, const kf_tensor *before,
                         const kf_tensor *after) {
    return verify_part(arena, graph, before, after,
                       NEW_ARRAY(arena, const uint8_t *, graph->args.count));
}

const Comparison *verify_part(Arena *arena, const Graph *graph, const kf_tensor *before,
                              const kf_tensor *after, const uint8_t *const *masks) {
    int count = graph->args.count;
    Comparison *comparisons = NEW_ARRAY(arena, Comparison, count);
    int64_t sizes[MAX_SYMBOLS];
    graph_bind(graph, before, (size_t)graph->param_count, sizes);
    const kf_tensor *wanted = reference_results(arena, graph, before, sizes);
    bool *in_doubt = NEW_ARRAY(arena, bool, count), any_doubt = false;
    for (int a = 0; a < count; a++) {
        if (!is_result(&graph->args.items[a])) continue;
        comparisons[a] = compare(&after[a], &wanted[a], NULL, masks[a]);
        int64_t may_tip = comparisons[a].judged / ELEMENTS_PER_TIPPED;
        in_doubt[a] =
            comparisons[a].wrong || (is_narrow(after[a].dtype) && comparisons[a].inexact > may_tip);
        any_doubt |= in_doubt[a];
    }
    if (!any_doubt) return comparisons;

    // Bounds cost many times the reference's own run, so they are only for settling a doubt.
    const Bound **bounds = oracle_run(arena, graph, before, sizes, LEEWAY_OURS);
    for (int a = 0; a < count; a++)
        if (in_doubt[a]) comparisons[a] = compare(&after[a], &wanted[a], bounds[a], masks[a]);
    return comparisons;
}
