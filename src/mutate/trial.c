#include "mutate/trial.h"

#include <string.h>

enum {
    LEAST_BUDGET = 1 << 12,
    MOST_BUDGET = 1 << 26, // the simulator's default, within which the check ran
    SLACK = 8, // a mutant may take this many times the original's steps, or up to twice that
    COSTLY_WORK = 1 << 23,
    ANY_MODULE = -1,
};

const double plain_tolerances[PLAIN_TOLERANCES] = {1e-2, 1e-4};

// ---- One run ----

typedef struct {
    const Testbed *bed;
    const Probe *probe;
    const Rule *rules;
    int rule_count;
    unsigned failed[PLAIN_TOLERANCES]; // by rule
    Arena arena;
} Run;

static void run_and_judge(void *context) {
    Run *run = context;
    Outcome outcome = case_run(&run->arena, run->probe->test, run->bed->subject->candidate);
    for (int i = 0; i < run->rule_count; i++)
        run->failed[i] = case_judge(run->probe->test, &outcome, run->rules[i]).failed;
}

static void perform(Run *run, bool unchecked, bool as_hardware) {
    Subject *subject = run->bed->subject;
    SimOptions options = {.unchecked = unchecked, .step_budget = run->probe->budget};
    subject->configure(subject, options, as_hardware);
    kf_status status = attempt(run_and_judge, run);
    arena_free(&run->arena);
    propagate(status);
}

static unsigned findings(const Testbed *bed, const Probe *probe, bool unchecked, bool as_hardware) {
    Run run = {bed, probe, &bed->rule, 1};
    perform(&run, unchecked, as_hardware);
    return run.failed[0];
}

static bool launches(const Probe *probe, int module) {
    EACH (each, probe->modules)
        if (*each == module) return true;
    return module == ANY_MODULE;
}

static void run_plain(const Testbed *bed, int module, bool failed[PLAIN_TOLERANCES]) {
    Rule rules[PLAIN_TOLERANCES];
    for (int i = 0; i < PLAIN_TOLERANCES; i++) {
        rules[i] = (Rule){RULE_TOLERANCE, plain_tolerances[i], plain_tolerances[i]};
        failed[i] = false;
    }
    EACH (probe, bed->plain) {
        if (failed[0] || !launches(probe, module)) continue;
        Run run = {bed, probe, rules, PLAIN_TOLERANCES};
        perform(&run, true, true);
        for (int i = 0; i < PLAIN_TOLERANCES; i++)
            failed[i] |= (run.failed[i] & (1 << FINDING_VALUE | 1 << FINDING_FAULT)) != 0;
    }
}

// ---- The original ----

static int suite_number(Arena *arena, Testbed *bed, const char *name) {
    for (int i = 0; i < bed->suites.count; i++)
        if (!strcmp(bed->suites.items[i], name)) return i;
    ENSURE(bed->suites.count < MAX_SUITES);
    PUSH(arena, bed->suites, name);
    return bed->suites.count - 1;
}

static bool faults(const Testbed *bed, const Probe *probe) {
    Run run = {bed, probe, &(Rule){.strict = true}, 1};
    perform(&run, true, false);
    return run.failed[0] & 1 << FINDING_FAULT;
}

// A budget that is too small ends the first block, so finding the right one costs little.
static void add_probe(Arena *arena, const Testbed *bed, Probes *probes, Case *test, int suite) {
    test = arena_copy(arena, test, sizeof *test);
    if (!case_prepare(arena, test)) return;
    Subject *subject = bed->subject;
    Probe probe = {test, suite, LEAST_BUDGET, test->work > COSTLY_WORK};
    EACH (module, subject->modules) module->launched = false;
    for (; faults(bed, &probe); probe.budget *= 2)
        if (probe.budget >= MOST_BUDGET) return; // The check excused it, as it does an empty grid.
    probe.budget *= SLACK;
    for (int i = 0; i < subject->modules.count; i++)
        if (subject->modules.items[i].launched) PUSH(arena, probe.modules, i);
    PUSH(arena, *probes, probe);
}

Testbed open_testbed(Arena *arena, Subject *subject, Cases cases, Rule rule) {
    Testbed bed = {subject, rule};
    EACH (test, cases)
        if (!test->special || rule.strict)
            add_probe(arena, &bed, &bed.derived, test, suite_number(arena, &bed, test->suite));
    Cases plain = plain_cases(arena, cases.items->problem, PLAIN_INPUTS);
    EACH (test, plain) add_probe(arena, &bed, &bed.plain, test, 0);
    bool fails[PLAIN_TOLERANCES];
    run_plain(&bed, ANY_MODULE, fails);
    for (int i = 0; i < PLAIN_TOLERANCES; i++) bed.plain_passes[i] = !fails[i];
    return bed;
}

// ---- Mutants ----

typedef struct {
    Subject *subject;
    int module;
    const Mutant *mutant;
    Arena arena;
} Bringing;

static void bring(void *context) {
    Bringing *bringing = context;
    const char *ptx = bringing->subject->modules.items[bringing->module].ptx;
    bringing->subject->replace(bringing->subject, bringing->module,
                               mutant_text(&bringing->arena, ptx, bringing->mutant));
}

bool bring_mutant(const Testbed *bed, int module, const Mutant *mutant) {
    Bringing bringing = {bed->subject, module, mutant};
    kf_status status = attempt(bring, &bringing);
    arena_free(&bringing.arena);
    if (status != KF_BAD_INPUT && status != KF_UNSUPPORTED) propagate(status);
    return status == KF_OK;
}

Kill try_suites(const Testbed *bed, int module, const Mutant *mutant, bool every_suite) {
    Kill kill = {0};
    for (int costly = 0; costly < 2 && !kill.suites; costly++) {
        EACH (probe, bed->derived) {
            SuiteSet suite = (SuiteSet)1 << probe->suite;
            if (probe->costly != costly || kill.suites & suite || !launches(probe, module))
                continue;
            unsigned failed = findings(bed, probe, mutant->values_only, false);
            if (!failed) continue;
            if (!kill.suites) kill.findings = failed;
            kill.suites |= suite;
            if (!every_suite) return kill;
        }
    }
    return kill;
}

bool try_values(const Testbed *bed, int module) {
    for (int costly = 0; costly < 2; costly++)
        EACH (probe, bed->derived)
            if (probe->costly == costly && launches(probe, module) &&
                findings(bed, probe, true, true) & 1 << FINDING_VALUE)
                return true;
    return false;
}

void try_plain(const Testbed *bed, int module, bool killed[PLAIN_TOLERANCES]) {
    run_plain(bed, module, killed);
    for (int i = 0; i < PLAIN_TOLERANCES; i++) killed[i] &= bed->plain_passes[i];
}
