// kernfuse tune
#include "cli/command.h"

#include "runtime/records.h"
#include "runtime/source.h"
#include "runtime/tune.h"

#include <omp.h>
#include <stdlib.h>

enum { LONGEST_BUDGET = 3600 };

static double read_budget(const char *text) {
    if (!text) return USUAL_BUDGET;
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds > 0 && seconds <= LONGEST_BUDGET))
        fail(KF_BAD_INPUT, "--budget takes seconds, above 0 and up to %d, not '%s'", LONGEST_BUDGET,
             text);
    return seconds;
}

static void report_result(Job *job, const Tuned *result) {
    Text words = {job->arena};
    json_t *picks = json_object();
    EACH (pick, result->record.picks) {
        text_printf(&words, "%s%s = %lld", words.length ? ", " : "", pick->name,
                    (long long)pick->value);
        json_object_set_new(picks, pick->name, json_integer(pick->value));
    }
    json_array_append_new(
        json_object_get(job->report, "kernels"),
        json_pack("{so ss si si si sf sf so so}", "kernel", text_json(result->record.kernel),
                  "sizes", result->record.sizes, "count", result->count, "tried", result->tried,
                  "rejected", result->wrong, "seconds_before", result->before, "seconds_after",
                  result->after, "picks", picks, "schedule", text_json(result->schedule)));
    say(job, "\nkernel %d%s: %s\n", result->first_stage + 1,
        result->count > 1 ? formatted(job->arena, " and %d like it", result->count - 1) : "",
        result->record.kernel);
    say(job, "  default    %s\n", with_prefix(job, result->before, "s"));
    if (words.length)
        say(job, "  tuned      %s, %.2fx as fast, with %s\n", with_prefix(job, result->after, "s"),
            result->before / result->after, words.chars);
    say(job, "  schedule   %s\n  tried      %d other%s%s\n", result->schedule, result->tried,
        result->tried == 1 ? "" : "s",
        result->wrong
            ? formatted(job->arena, "; %d gave other results, and were dropped", result->wrong)
            : "");
}

void command_tune(Job *job) {
    Campaign campaign = {job->arena, read_budget(job->options.budget), .afresh = true, stderr};
    job_prepare(job, ELEMENTS_TO_TIME);
    job_allocate(job);
    job_compile(job);
    report_heading(job);
    stage_tensors(&job->staging, job->arena, job->program, job->args);
    double start = omp_get_wtime();
    variant_free(&job->program->device, tune(&campaign, job->program, job->staging.args, NULL));
    double seconds = omp_get_wtime() - start;
    REPORT(job, "{s:f, s:[]}", "seconds", seconds, "kernels");
    int tried = 0;
    EACH (result, campaign.results) {
        report_result(job, result);
        tried += result->tried;
    }
    campaign_save(&campaign);
    if (!tried) {
        say(job, "\nNothing was tried: %s.\n",
            campaign.results.count ? "a call takes too long for this --budget"
                                   : "these kernels have one schedule each");
        return;
    }
    const char *path = records_path(job->arena);
    say(job, "\nTuned in %.1f s. The records are in %s\n", seconds, path);
    REPORT(job, "{s:o}", "records", text_json(path));
}
