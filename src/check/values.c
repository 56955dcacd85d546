// A case's inputs: its pattern, kept to what the dtype, the graph and the user allow.
#include "check/recipe.h"

#include <float.h>
#include <math.h>

// What is too large for the dtype lands in its top two binades. Subnormal bf16 numbers are left
// out, since many instructions flush them.
static Bits float_bits(Spot *spot, double value) {
    kf_dtype dtype = spot->dtype;
    double largest = bits_to_double(dtype, bits_highest(dtype) - !dtype_info[dtype].finite_only);
    if (isfinite(value) && fabs(value) > largest)
        value = copysign(largest * (0.25 + 0.75 * random_unit(&spot->random)), value);
    return bits_from_double(dtype,
                            fabs(value) < FLT_MIN && is_narrow(dtype) ? copysign(0, value) : value);
}

static Bits integer_bits(Spot *spot, const Recipe *recipe, Bits usual) {
    kf_dtype dtype = spot->dtype;
    if (recipe->integers == INTEGERS_USUAL || dtype == KF_BOOL) return usual;
    if (recipe->integers == INTEGERS_WIDE)
        return bits_from_int(dtype, (int64_t)random_bits(&spot->random) >>
                                        random_between(&spot->random, 64 - dtype_bits(dtype), 63));
    double value = rint(recipe->pattern(spot));
    bool fits = value >= bits_to_double(dtype, bits_lowest(dtype)) &&
                value < bits_to_double(dtype, bits_highest(dtype));
    return fits ? bits_from_double(dtype, value) : usual;
}

// A value outside the range becomes one of its ends, or any number in it.
static Bits within(Spot *spot, Span range, Bits bits) {
    for (int tries = 0; tries < 64; tries++) {
        double value = bits_to_double(spot->dtype, bits), share = random_unit(&spot->random);
        if (!range.given || (value >= range.lo && value <= range.hi)) return bits;
        double lo = isinf(range.lo) ? range.hi - 1 - fmin(fabs(value), 1e30) : range.lo;
        double hi = isinf(range.hi) ? range.lo + 1 + fmin(fabs(value), 1e30) : range.hi;
        share = fmin(fmax(1.125 * share - 0.0625, 0), 1);
        value = lo * (1 - share) + hi * share;
        bits = is_float(spot->dtype) ? float_bits(spot, value)
                                     : bits_from_double(spot->dtype, rint(value));
    }
    fail(KF_BAD_INPUT, "%s has no value from %g to %g", dtype_name(spot->dtype), range.lo,
         range.hi);
}

static void locate(Spot *spot, const kf_tensor *tensor, uint32_t along) {
    spot->line = spot->place = 0;
    spot->lines = spot->length = 1;
    int64_t rest = spot->at;
    for (int d = tensor->rank - 1; d >= 0; d--) {
        int64_t size = tensor->shape[d], *step = along >> d & 1 ? &spot->length : &spot->lines;
        *(along >> d & 1 ? &spot->place : &spot->line) += rest % size * *step;
        *step *= size;
        rest /= size;
    }
}

static void make_symmetric(const kf_tensor *tensor) {
    int64_t size = tensor->shape[tensor->rank - 1];
    for (int64_t at = 0, count = tensor_count(tensor); at < count; at++) {
        int64_t row = at / size % size, column = at % size;
        if (row < column)
            tensor_set(tensor, at + (column - row) * (size - 1), tensor_element(tensor, at));
    }
}

static void fill(Arena *arena, const Case *test, int a, int retry) {
    const Problem *problem = test->problem;
    const kf_tensor *tensor = &test->args[a];
    const InputFacts *facts = &problem->survey->inputs[a];
    const InputLimits *limits = &problem->inputs[a];
    bool real = is_float(tensor->dtype);
    // A number that scales everything keeps an ordinary size.
    bool plain = !real || problem->graph->args.items[a].role == KF_SCALAR;
    IntegerUse use = real ? (IntegerUse){0} : integer_use(arena, problem->graph, test->sizes, a);
    if (plain) fill_random(arena, problem->graph, test->sizes, test->seed, a, tensor);
    Spot spot = {{random_bits(&(Random){test->seed + (uint64_t)a})},
                 test->seed,
                 a,
                 tensor->dtype,
                 .count = tensor_count(tensor),
                 .amount = test->recipe->amount,
                 &facts->landmarks};
    for (; spot.at < spot.count; spot.at++) {
        locate(&spot, tensor, facts->along);
        Bits bits = tensor_element(tensor, spot.at);
        if (!plain) {
            bits = float_bits(&spot, test->recipe->pattern(&spot));
        } else if (use.below) { // Both ends of the range, and in the wrong places.
            bool end = !use.distinct && (spot.at == 0 || spot.at == spot.count - 1);
            if (end) bits = spot.at ? 0 : MIN((Bits)use.below - 1, bits_highest(tensor->dtype));
            bits >>= retry * retry;
        } else if (!real) {
            Bits patterned = integer_bits(&spot, test->recipe, bits);
            if (patterned || !use.nonzero) bits = patterned;
        }
        tensor_set(tensor, spot.at, within(&spot, limits->range, bits));
    }
    if (limits->symmetric) make_symmetric(tensor);
}

void make_inputs(Arena *arena, Case *test, int retry) {
    const Problem *problem = test->problem;
    const Graph *graph = problem->graph;
    test->args = NEW_ARRAY(arena, kf_tensor, graph->args.count);
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        kf_tensor *tensor = &test->args[a];
        *tensor = tensor_for(arena, arg, test->sizes);
        if (a >= graph->param_count) continue;
        if (problem->inputs[a].pinned.data) {
            *tensor = problem->inputs[a].pinned;
            continue;
        }
        tensor_allocate(arena, tensor);
        if (arg->symbol)
            tensor_set(tensor, 0, bits_from_int(arg->dtype, test->sizes[arg->symbol->slot]));
        else if (arg->has_default && !problem->inputs[a].range.given)
            tensor_set(tensor, 0, arg->fallback);
        else
            fill(arena, test, a, retry);
    }
}
