// kernfuse run
#include "cli/command.h"

#include "check/compare.h"

#include <inttypes.h>
#include <string.h>

static const char *first_elements(Arena *arena, const kf_tensor *tensor) {
    enum { SHOWN = 6 };
    Text text = {arena};
    int64_t count = tensor_count(tensor);
    for (int64_t at = 0; at < MIN(count, SHOWN); at++)
        text_printf(&text, "%s%s", at ? " " : "",
                    element_text(arena, tensor->dtype, tensor_element(tensor, at)));
    if (count > SHOWN) text_printf(&text, " ...");
    return text_string(&text);
}

static const char *type_text(const Job *job, int a) {
    bool scalar = job->graph->args.items[a].role == KF_SCALAR;
    return formatted(job->arena, "%s%s", dtype_name(job->args[a].dtype),
                     scalar ? "" : shape_text(job->arena, &job->args[a]));
}

static void report_arguments(const Job *job) {
    static const char *const roles[] = {
        [KF_INPUT] = "in", [KF_MUT] = "mut", [KF_SCALAR] = "in", [KF_OUTPUT] = "out"};
    const Graph *graph = job->graph;
    int name_width = 0, type_width = 0;
    for (int a = 0; a < graph->args.count; a++) {
        name_width = MAX(name_width, (int)strlen(graph->args.items[a].name));
        type_width = MAX(type_width, (int)strlen(type_text(job, a)));
    }
    REPORT(job, "{s:[]}", "arguments");
    for (int a = 0; a < graph->args.count; a++) {
        const Arg *arg = &graph->args.items[a];
        const kf_tensor *tensor = &job->args[a];
        const char *origin = job->origins[a], *values = first_elements(job->arena, tensor);
        if (arg->role == KF_INPUT) values = origin;
        if (arg->role == KF_MUT) values = formatted(job->arena, "%s, now %s", origin, values);
        if (arg->role == KF_SCALAR) values = formatted(job->arena, "%s (%s)", values, origin);
        say(job, "  %-3s  %-*s  %-*s  %s\n", roles[arg->role], name_width, arg->name, type_width,
            type_text(job, a), values);
        json_t *shape = json_array();
        for (int d = 0; d < tensor->rank; d++)
            json_array_append_new(shape, json_integer(tensor->shape[d]));
        json_array_append_new(json_object_get(job->report, "arguments"),
                              json_pack("{s:s, s:s, s:s, s:o, s:o?}", "name", arg->name, "role",
                                        roles[arg->role], "dtype", dtype_name(arg->dtype), "shape",
                                        shape, "origin", text_json(origin)));
    }
}

static void report_comparison(const Job *job, int a, const Comparison *comparison) {
    const char *name = job->graph->args.items[a].name;
    const kf_tensor *tensor = &job->args[a];
    json_t *worst = NULL;
    if (comparison->judged < tensor_count(tensor))
        say(job, "%s: the sample covers %" PRId64 " of %" PRId64 " elements (%.3g%%)\n", name,
            comparison->judged, tensor_count(tensor),
            100 * (double)comparison->judged / (double)tensor_count(tensor));
    if (!comparison->judged && tensor_count(tensor)) {
        say(job, "%s: not verified\n", name);
    } else if (comparison->worst < 0) {
        say(job, "%s: verified, equal to the reference\n", name);
    } else {
        const char *at = position_text(job->arena, tensor, comparison->worst);
        const char *got = element_text(job->arena, tensor->dtype, comparison->got);
        const char *wanted = element_text(job->arena, tensor->dtype, comparison->wanted);
        say(job,
            "%s: %s, %" PRId64 " of %" PRId64 " elements %s; the worst is %s%s = %s, "
            "where the reference has %s\n",
            name, comparison->wrong ? "WRONG" : "verified",
            comparison->wrong ? comparison->wrong : comparison->inexact, comparison->judged,
            comparison->wrong ? "are out of tolerance" : "differ by rounding", name, at, got,
            wanted);
        worst = json_pack("{s:o, s:s, s:s}", "at", json_loads(at, 0, NULL), "got", got, "expected",
                          wanted);
    }
    json_array_append_new(json_object_get(job->report, "comparisons"),
                          json_pack("{s:s, s:I, s:I, s:I, s:o?}", "name", name, "judged",
                                    (json_int_t)comparison->judged, "wrong",
                                    (json_int_t)comparison->wrong, "inexact",
                                    (json_int_t)comparison->inexact, "worst", worst));
}

static void verify_results(Job *job, const kf_tensor *before, bool sampled) {
    const Graph *graph = job->graph;
    const Comparison *comparisons =
        sampled ? verify_part(job->arena, graph, before, job->args, sampled_elements(job, before))
                : verify(job->arena, graph, before, job->args);
    bool right = true, covered = !sampled;
    REPORT(job, "{s:[]}", "comparisons");
    for (int a = 0; a < job->graph->args.count; a++) {
        if (is_result(&job->graph->args.items[a])) report_comparison(job, a, &comparisons[a]);
        right &= !comparisons[a].wrong;
        covered |= comparisons[a].judged > 0;
    }
    REPORT(job, "{s:b}", "verified", right && covered);
    if (!covered) fail(KF_BAD_INPUT, "the sampled blocks wrote no result: sample more, or all");
    if (!right) fail(KF_FAULT, "the results differ from the reference evaluator's");
}

void command_run(Job *job) {
    job_prepare(job, on_simulator(&job->options) ? ELEMENTS_TO_SIMULATE : ELEMENTS_TO_RUN);
    check_outputs(job);
    job_allocate(job);
    job_compile(job);
    kf_tensor *before = NEW_ARRAY(job->arena, kf_tensor, job->graph->param_count);
    for (int a = 0; job->options.verify && a < job->graph->param_count; a++)
        before[a] = tensor_copy(job->arena, &job->args[a]);
    report_heading(job);
    bool sampled = false;
    if (job->options.kernel) {
        sampled = run_own_kernel(job, false);
        if (!sampled) check_all_written(job);
    } else {
        job_run(job);
    }
    report_arguments(job);
    if (job->options.verify) verify_results(job, before, sampled);
    write_outputs(job);
}
