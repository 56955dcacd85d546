// Judges what a call left behind, by the oracle's bounds or by a benchmark's rule.
#include "base/spelling.h"
#include "check/interval.h"
#include "check/recipe.h"

#include <string.h>

// SOL-ExecBench's defaults: its ToleranceSpec.
static const double sol_tolerance = 1e-2, sol_matched_ratio = 0.99;

const char *finding_name(Finding finding) {
#define AS_NAME(id, name) name,
    static const char *const names[] = {FOR_EACH_FINDING(AS_NAME)};
    return names[finding];
}

// KernelBench has one precision for a problem: its get_tolerance_for_precision.
static double default_tolerance(RuleKind kind, const Graph *graph) {
    if (kind != RULE_KERNELBENCH) return kind == RULE_SOL ? sol_tolerance : 0;
    EACH (arg, graph->args)
        if (arg->role != KF_SCALAR && is_narrow(arg->dtype)) return 1e-2;
    return 1e-4;
}

Rule stated_rule(Arena *arena, const Graph *graph, const char *benchmark, double atol,
                 double rtol) {
    RuleKind kind = isnan(atol) && isnan(rtol) ? RULE_BOUNDS : RULE_TOLERANCE;
    if (benchmark && !word_among(benchmark, "sol kernelbench"))
        refuse_choice(arena, "rule", benchmark, "sol kernelbench");
    if (benchmark) kind = strcmp(benchmark, "sol") == 0 ? RULE_SOL : RULE_KERNELBENCH;
    if (atol < 0 || rtol < 0 || isinf(atol) || isinf(rtol))
        fail(KF_BAD_INPUT, "a tolerance must be finite and not negative");
    double usual = default_tolerance(kind, graph);
    return (Rule){kind, isnan(atol) ? usual : atol, isnan(rtol) ? usual : rtol};
}

static double as_real(kf_dtype dtype, Number number) {
    return is_float(dtype) ? number.real : bits_to_double(dtype, number.bits);
}

// What PyTorch would hold.
static double reference_value(kf_dtype dtype, const Bound *bound) {
    return bits_to_double(dtype, number_bits(dtype, bound->value));
}

// torch.allclose, but that SOL-ExecBench compares in f32 and passes nothing that is not finite.
static bool is_close(Rule rule, double got, double expected) {
    if (rule.kind == RULE_SOL) {
        got = (float)got;
        expected = (float)expected;
    }
    if (!isfinite(got) || !isfinite(expected)) return rule.kind != RULE_SOL && got == expected;
    return fabs(got - expected) <= rule.atol + rule.rtol * fabs(expected);
}

// A benchmark's rule was made for its own kind of input. On others honest rounding may break it,
// and then that is no fault.
static bool rule_binds(const Case *test, double expected) {
    return test->ordinary && (isfinite(expected) || !strcmp(test->suite, "given"));
}

Finding element_finding(const Case *test, const Outcome *outcome, Rule rule, int arg, int64_t at,
                        double *excess) {
    const kf_tensor *tensor = &outcome->args[arg];
    kf_dtype dtype = tensor->dtype;
    const Bound *bound = &test->expected[arg][at];
    Bits bits = tensor_element(tensor, at);
    bool poisoned = dtype == KF_BOOL && ((const uint8_t *)tensor->data)[at] > 1;
    bool honest = !poisoned && bound_holds(dtype, bound, bits);
    double got = bits_to_double(dtype, bits);
    *excess = 0;
    if (rule.kind == RULE_BOUNDS && honest) {
        bool other_sign = is_float(dtype) && got == 0 && bound->lo.bits == bound->hi.bits &&
                          !signbit(got) != !signbit(bound->lo.real);
        return other_sign ? FINDING_ZERO_SIGN : FINDING_COUNT;
    }
    double expected = reference_value(dtype, bound), error = fabs(got - expected);
    double room = fabs(as_real(dtype, got > expected ? bound->hi : bound->lo) - expected);
    if (rule.kind != RULE_BOUNDS) {
        bool binds = rule_binds(test, expected);
        if ((!poisoned && is_close(rule, got, expected)) || (honest && !binds))
            return FINDING_COUNT;
        room = rule.atol + rule.rtol * fabs(expected);
        if (binds && !isfinite(error)) {
            *excess = INFINITY;
            return FINDING_VALUE;
        }
    }
    *excess =
        isfinite(error) ? error / fmax(room, fmax(0x1p-53 * fabs(expected), 0x1p-149)) : INFINITY;
    return test->special || bound->from_nan ? FINDING_SPECIAL : FINDING_VALUE;
}

// SOL-ExecBench forgives one element in a hundred, but none that is not finite, and fails a result
// that is all zeros where the reference's is not.
static void apply_sol_rule(const Case *test, const Outcome *outcome, Mismatch *wrong,
                           double worst) {
    const kf_tensor *tensor = &outcome->args[wrong->arg];
    const Bound *bounds = test->expected[wrong->arg];
    int64_t count = tensor_count(tensor), missed = 0, first = 0;
    if (isfinite(worst) && 1 - (double)wrong->count / (double)count >= sol_matched_ratio)
        wrong->count = 0;
    for (int64_t at = 0; at < count && !wrong->count; at++) {
        if (bits_to_double(tensor->dtype, tensor_element(tensor, at)) != 0) return;
        double expected = reference_value(tensor->dtype, &bounds[at]);
        bool lost = expected != 0 &&
                    (rule_binds(test, expected) || !bound_holds(tensor->dtype, &bounds[at], 0));
        if (lost && !test->special && !missed++) first = at;
    }
    if (missed) *wrong = (Mismatch){wrong->arg, missed, first};
}

static void judge_result(const Case *test, const Outcome *outcome, Rule rule, int arg,
                         Verdict *verdict) {
    Mismatch wrong[FINDING_COUNT] = {[FINDING_VALUE] = {arg}};
    double worst[FINDING_COUNT] = {0}, excess;
    for (int64_t at = 0, count = tensor_count(&outcome->args[arg]); at < count; at++) {
        Finding finding = element_finding(test, outcome, rule, arg, at, &excess);
        if (finding == FINDING_COUNT) continue;
        if (wrong[finding].count++ && excess <= worst[finding]) continue;
        wrong[finding] = (Mismatch){arg, wrong[finding].count, at};
        worst[finding] = excess;
    }
    if (rule.kind == RULE_SOL)
        apply_sol_rule(test, outcome, &wrong[FINDING_VALUE], worst[FINDING_VALUE]);
    for (Finding finding = FINDING_VALUE; finding < FINDING_COUNT; finding++) {
        if (!wrong[finding].count || verdict->wrong[finding].count) continue;
        verdict->wrong[finding] = wrong[finding];
        *(finding == FINDING_VALUE || rule.strict ? &verdict->failed : &verdict->warned) |=
            1U << finding;
    }
}

static bool has_huge_integers(const Case *test) {
    const Graph *graph = test->problem->graph;
    for (int a = 0;
         a < graph->param_count && test->recipe && test->recipe->integers != INTEGERS_USUAL; a++) {
        const kf_tensor *tensor = &test->args[a];
        for (int64_t at = 0; is_integer(tensor->dtype) && at < tensor_count(tensor); at++)
            if (fabs(bits_to_double(tensor->dtype, tensor_element(tensor, at))) >= 1e6) return true;
    }
    return false;
}

Verdict case_judge(const Case *test, const Outcome *outcome, Rule rule) {
    // A loop may be as long as an input is large, and no simulator can wait for billions.
    bool excused = test->empty || (outcome->gave_up && has_huge_integers(test));
    if (outcome->fault && excused && !rule.strict) return (Verdict){.warned = 1U << FINDING_FAULT};
    if (outcome->fault) return (Verdict){1U << FINDING_FAULT};
    Verdict verdict = {0};
    if (outcome->fenced >= 0) verdict.failed |= 1U << FINDING_FENCE;
    if (outcome->changed >= 0) verdict.failed |= 1U << FINDING_INPUT;
    for (int a = 0; a < test->problem->graph->args.count; a++)
        if (test->expected[a]) judge_result(test, outcome, rule, a, &verdict);
    return verdict;
}
