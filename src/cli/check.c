// kernfuse check
#include "cli/command.h"

#include "base/spelling.h"
#include "check/device.h"
#include "lang/lexer.h"

#include <math.h>
#include <string.h>

// ---- What the flags state ----

static double read_end(const char *text, double otherwise, const char *word) {
    double value = otherwise;
    if (*text && (!read_real(text, &value) || isnan(value)))
        fail(KF_BAD_INPUT, "--range takes NAME=LOW..HIGH, not '%s'", word);
    return value;
}

static void state_range(const Job *job, Problem *problem, const char *word) {
    Setting setting = read_setting(job->arena, word);
    const char *dots = strstr(setting.value, "..");
    if (!setting.name || !dots) fail(KF_BAD_INPUT, "--range takes NAME=LOW..HIGH, not '%s'", word);
    const char *low = arena_string(job->arena, setting.value, (size_t)(dots - setting.value));
    problem_state_range(job->arena, problem, setting.name, read_end(low, -INFINITY, word),
                        read_end(dots + 2, INFINITY, word));
}

static void state_multiple(const Job *job, Problem *problem, const char *word) {
    Setting setting = read_setting(job->arena, word);
    if (!setting.name) fail(KF_BAD_INPUT, "--multiple takes NAME=N, not '%s'", word);
    problem_state_multiple(job->arena, problem, setting.name,
                           read_integer(setting.value, "a multiple"));
}

static Problem *stated_problem(const Job *job) {
    const Options *options = &job->options;
    Problem *problem = problem_new(job->arena, job->graph);
    problem->seed = options->seed;
    problem->fixed = job->sizes;
    for (int a = 0; a < job->graph->param_count; a++)
        if (!word_among(job->origins[a], "random default chosen"))
            problem->inputs[a].pinned = job->args[a];
    EACH (word, options->ranges) state_range(job, problem, *word);
    EACH (word, options->multiples) state_multiple(job, problem, *word);
    EACH (name, options->symmetric) problem_state_symmetry(job->arena, problem, *name);
    return problem;
}

static double read_tolerance(const char *text, const char *flag) {
    double value = NAN;
    if (text && (!read_real(text, &value) || isnan(value)))
        fail(KF_BAD_INPUT, "%s must be a number, not '%s'", flag, text);
    return value;
}

// ---- The replay ----

static void add_word(Text *line, const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
    bool bare = *word && !word[strspn(word, plain)];
    text_printf(line, bare ? " " : " '");
    for (const char *at = word; *at; at++) text_printf(line, *at == '\'' ? "'\\''" : "%c", *at);
    if (!bare) text_printf(line, "'");
}

static void add_flag(Text *line, const char *flag, const char *value) {
    if (!value) return;
    add_word(line, flag);
    add_word(line, value);
}

static const char *replay_command(const Job *job, const char *path) {
    const Options *options = &job->options;
    Text line = {job->arena};
    text_printf(&line, "kernfuse check");
    add_word(&line, options->operand);
    add_flag(&line, "--fn", options->entry);
    add_flag(&line, "--device", options->device);
    add_flag(&line, "--kernel", options->kernel);
    EACH (word, options->launches) add_flag(&line, "--launch", *word);
    EACH (word, options->scratch) add_flag(&line, "--scratch", *word);
    EACH (word, options->zeroed) add_flag(&line, "--zero", *word);
    add_flag(&line, "--rule", options->rule);
    add_flag(&line, "--atol", options->atol);
    add_flag(&line, "--rtol", options->rtol);
    if (options->strict) add_word(&line, "--strict");
    // A path that looks like NAME=VALUE would be taken for one.
    bool mistakable = read_setting(job->arena, path).name || *path == '-';
    add_flag(&line, "--in", formatted(job->arena, "%s%s", mistakable ? "./" : "", path));
    return line.chars;
}

// ---- The command ----

typedef struct {
    Job *job;
    Inquiry inquiry;
    Generated generated;
    Candidate candidate;
    const char *path; // for a failing case
} Checking;

static void save_failure(void *context) {
    Checking *checking = context;
    Job *job = checking->job;
    write_failure(job, checking->path, &checking->inquiry.smallest);
    REPORT(job, "{s:o?, s:o?}", "file", text_json(checking->path), "replay",
           text_json(replay_command(job, checking->path)));
}

static void show_suite(void *context, const json_t *suite) {
    const Job *job = context;
    say(job, "  %s\n", suite_in_words(job->arena, suite));
    fflush(stdout);
}

typedef struct {
    const Checking *checking;
    const CandidateCall *call;
} OwnCall;

static void call_own(void *context) {
    const OwnCall *own = context;
    own->checking->candidate.run(own->checking->candidate.context, own->call);
}

// Words a fault as `run` does. The report keeps the details of the first.
static void run_explained(void *context, const CandidateCall *call) {
    const Checking *checking = context;
    Job *job = checking->job;
    kf_status status = attempt(call_own, &(OwnCall){checking, call});
    if (status != KF_FAULT || !session_is_simulated(&job->session) || !sim_fault())
        propagate(status);
    if (status == KF_OK) return;
    Job quiet = *job;
    if (json_object_get(job->report, "fault")) quiet.report = NULL;
    fail_with_fault(&quiet, job->own.running, sim_fault());
}

static void check(void *context) {
    Checking *checking = context;
    Job *job = checking->job;
    const Options *options = &job->options;
    Inquiry *inquiry = &checking->inquiry;
    Cases cases = derive_cases(job->arena, stated_problem(job));
    *inquiry = (Inquiry){cases_of_suites(job->arena, cases, options->suites, options->skipped),
                         .report = job->report, show_suite, job};
    inquiry->rule =
        stated_rule(job->arena, job->graph, options->rule, read_tolerance(options->atol, "--atol"),
                    read_tolerance(options->rtol, "--rtol"));
    inquiry->rule.strict = options->strict;
    if (options->kernel) {
        open_own_kernel(job);
        checking->candidate = own_kernel_candidate(&job->own);
        inquiry->candidate = (Candidate){run_explained, checking};
    } else {
        propagate(kf_compile(job->graph, options->device, NULL, 0, &job->program));
        checking->generated.program = job->program;
        inquiry->candidate = checking->candidate = generated_candidate(&checking->generated);
    }
    REPORT(job, "{s:s, s:s, s:o*}", "name", job->graph->name, "device", options->device, "kernel",
           options->kernel ? text_json(options->kernel) : NULL);
    say(job, "%s on %s\n", job->graph->name, options->device);
    inquiry_run(inquiry);
    if (inquiry->failed && attempt(save_failure, checking) != KF_OK)
        fprintf(stderr, "kernfuse: the failing case was not saved: %s\n", failure_message());
    say(job, "%s", verdict_in_words(job->arena, job->report));
    if (options->mutants && !inquiry->failed)
        report_mutants(job, inquiry->cases, checking->candidate, inquiry->rule);
    if (options->html) write_text(job, options->html, report_page(job->arena, job->report));
    if (inquiry->failed) fail(KF_FAULT, "'%s' failed the check", job->graph->name);
}

void command_check(Job *job) {
    const Options *options = &job->options;
    job_prepare(job, ELEMENTS_TO_SIMULATE);
    Checking checking = {job};
    checking.path = options->save
                        ? options->save
                        : formatted(job->arena, "%s.failure.safetensors", job->graph->name);
    if (!ends_with(checking.path, ".safetensors"))
        fail(KF_BAD_INPUT, "%s: --save takes a name that ends in .safetensors", checking.path);
    if (options->save) check_report_path(job, options->save);
    if (options->html) check_report_path(job, options->html);
    kf_status status = attempt(check, &checking);
    inquiry_free(&checking.inquiry);
    generated_free(&checking.generated);
    propagate(status);
}
