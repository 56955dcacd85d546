// check --mutants: plants faults in a kernel that has passed, and reports which suites find them.
#include "cli/command.h"

#include "mutate/trial.h"

#include <omp.h>
#include <string.h>
#include <unistd.h>

// The kills in one family, or in all.
typedef struct {
    int total, killed, by_suite[MAX_SUITES], plain[PLAIN_TOLERANCES];
} Tally;

typedef struct {
    double start;
    int tenths;
} Progress;

// A terminal has one line rewritten. A log gets ten.
static void show_progress(void *context, int done, int total) {
    Progress *progress = context;
    bool terminal = isatty(STDERR_FILENO);
    int tenths = (int)(10LL * done / total);
    if (!terminal && tenths == progress->tenths) return;
    progress->tenths = tenths;
    fprintf(stderr, "%s%d of %d mutants, about %.0f s left%s", terminal ? "\r" : "", done, total,
            (omp_get_wtime() - progress->start) * (total - done) / done,
            terminal ? "\033[K" : "\n");
    if (terminal && done == total) fputs("\r\033[K", stderr);
}

static void count_result(Tally *tally, const Result *result) {
    tally->total++;
    tally->killed += result->killers != 0;
    for (int i = 0; i < MAX_SUITES; i++) tally->by_suite[i] += (int)(result->killers >> i & 1);
    for (int i = 0; i < PLAIN_TOLERANCES; i++) tally->plain[i] += result->plain[i];
}

static const char *column_name(int column) {
    return column < FAMILY_COUNT ? family_name(column) : "  all";
}

// `first` is a count in the first tally. The same is printed of each.
static void say_row(const Job *job, const char *name, const Tally *tallies, const int *first,
                    const char *note) {
    ptrdiff_t offset = (const char *)first - (const char *)tallies;
    say(job, "  %-16s", name);
    for (int i = 0; i <= FAMILY_COUNT; i++)
        say(job, "  %*d", (int)strlen(column_name(i)),
            *(const int *)((const char *)&tallies[i] + offset));
    say(job, "%s\n", note);
}

static const char *suite_note(const Testbed *bed, int suite) {
    EACH (probe, bed->derived)
        if (probe->suite == suite && !probe->costly) return "";
    return "  (of those that survive the rest)";
}

static void say_matrix(const Job *job, const Testbed *bed, const Tally *tallies) {
    const Tally *all = &tallies[FAMILY_COUNT];
    say(job, "\nThe suites kill %d of %d mutants.\n\n  %16s", all->killed, all->total, "");
    for (int i = 0; i <= FAMILY_COUNT; i++) say(job, "  %s", column_name(i));
    say(job, "\n");
    for (int i = 0; i < bed->suites.count; i++)
        say_row(job, bed->suites.items[i], tallies, &tallies->by_suite[i], suite_note(bed, i));
    say(job, "\n");
    say_row(job, "planted", tallies, &tallies->total, "");
    say_row(job, "all suites", tallies, &tallies->killed, "");
    for (int i = 0; i < PLAIN_TOLERANCES; i++)
        say_row(job, formatted(job->arena, "plain at %g", plain_tolerances[i]), tallies,
                &tallies->plain[i], bed->plain_passes[i] ? "" : "  (it fails the kernel itself)");
}

static json_t *counts_json(const int *counts, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) json_array_append_new(array, json_integer(counts[i]));
    return array;
}

static json_t *suites_json(const Testbed *bed, SuiteSet set) {
    json_t *array = json_array();
    for (int i = 0; i < bed->suites.count; i++)
        if (set >> i & 1) json_array_append_new(array, json_string(bed->suites.items[i]));
    return array;
}

static json_t *families_json(const Testbed *bed, const Tally *tallies) {
    json_t *array = json_array();
    for (int i = 0; i < FAMILY_COUNT; i++)
        json_array_append_new(
            array, json_pack("{s:s, s:i, s:i, s:o, s:o}", "name", family_name(i), "total",
                             tallies[i].total, "killed", tallies[i].killed, "by_suite",
                             counts_json(tallies[i].by_suite, bed->suites.count), "plain",
                             counts_json(tallies[i].plain, PLAIN_TOLERANCES)));
    return array;
}

static SuiteSet report_cover(const Job *job, const Testbed *bed, Results results) {
    SuiteSet *sets = NEW_ARRAY(job->arena, SuiteSet, results.count);
    for (int i = 0; i < results.count; i++) sets[i] = results.items[i].killers;
    SuiteSet cover = smallest_cover(sets, results.count);
    const char *before = "\nThe smallest set of suites that kills them all: ";
    for (int i = 0; i < bed->suites.count; i++) {
        if (!(cover >> i & 1)) continue;
        say(job, "%s%s", before, bed->suites.items[i]);
        before = ", ";
    }
    if (cover) say(job, ".\n");
    return cover;
}

// Without line information, a place is a line of the PTX.
static json_t *report_survivors(const Job *job, const Testbed *bed, Results results) {
    json_t *array = json_array();
    int previous = -1;
    EACH (result, results) {
        if (result->killers) continue;
        if (!json_array_size(array))
            say(job, "\nThese survive. Each is harmless, or a fault that the check would miss.\n");
        const Mutant *mutant = result->mutant;
        const char *file = mutant->file;
        const Module *module = &bed->subject->modules.items[result->module];
        if (result->module != previous && module->about)
            say(job, "%s: %s\n", module->title, module->about);
        previous = result->module;
        if (!file) file = module->title;
        int line = mutant->file ? mutant->line : mutant->ptx_line;
        if (job->session.source_path && !strcmp(file, job->session.source_path))
            file = job->options.kernel;
        say(job, "  %s:%d: %s: %s, in `%s`\n", file, line, family_name(mutant->family),
            mutant->change, mutant->instruction);
        json_array_append_new(array,
                              json_pack("{s:s, s:s, s:s, s:o?, s:i, s:i}", "family",
                                        family_name(mutant->family), "change", mutant->change,
                                        "instruction", mutant->instruction, "file", text_json(file),
                                        "line", line, "ptx_line", mutant->ptx_line));
    }
    return array;
}

void report_mutants(Job *job, Cases cases, Candidate candidate, Rule rule) {
    Arena *arena = job->arena;
    Subject *subject = job->options.kernel ? own_subject(arena, &job->own)
                                           : generated_subject(arena, job->program, candidate);
    fflush(stdout);
    Testbed bed = open_testbed(arena, subject, cases, rule);
    Results results = try_all_mutants(arena, &bed, show_progress, &(Progress){omp_get_wtime()});
    Tally tallies[FAMILY_COUNT + 1] = {0}, *all = &tallies[FAMILY_COUNT];
    EACH (result, results) {
        count_result(&tallies[result->mutant->family], result);
        count_result(all, result);
    }
    say_matrix(job, &bed, tallies);
    SuiteSet cover = report_cover(job, &bed, results);
    REPORT(job, "{s:{s:i, s:i, s:o, s:o, s:o, s:o, s:[bb]}}", "mutants", "total", all->total,
           "killed", all->killed, "suites", suites_json(&bed, ~(SuiteSet)0), "families",
           families_json(&bed, tallies), "survivors", report_survivors(job, &bed, results),
           "smallest_set", suites_json(&bed, cover), "plain_passes", bed.plain_passes[0],
           bed.plain_passes[1]);
}
