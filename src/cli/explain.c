// kernfuse explain, and kernfuse emit. Neither allocates a tensor.
#include "cli/command.h"

#include "runtime/source.h"

#include <math.h>

static void describe_kernel(const Job *job, const json_t *kernel, size_t number) {
    say(job, "\nkernel %zu: %s (%s)\n", number, json_text(kernel, "name"),
        json_text(kernel, "pattern"));
    if (*json_text(kernel, "reason")) say(job, "  not fused  %s\n", json_text(kernel, "reason"));
    say(job, "  ops        %s\n", json_words(job->arena, kernel, "ops"));
    say(job, "  schedule   %s\n", json_text(kernel, "schedule"));
    say(job, "  work       %s, %s\n", with_prefix(job, json_amount(kernel, "bytes"), "B"),
        with_prefix(job, json_amount(kernel, "flops"), "FLOP"));
    say(job, "  code       %s in %.1f ms\n",
        json_is_true(json_object_get(kernel, "cached")) ? "loaded from the cache" : "compiled",
        json_amount(kernel, "compile_ms"));
}

void command_explain(Job *job) {
    job_prepare(job, ELEMENTS_TO_TIME);
    job_compile(job);
    job_explain(job);
    report_heading(job);
    const json_t *plan = job->plan, *kernels = json_object_get(plan, "kernels");
    json_object_update(job->report, job->plan);
    size_t count = json_array_size(kernels);
    double moved = json_amount(plan, "bytes_moved"), least = json_amount(plan, "bytes_minimum");
    say(job, "%zu kernel%s for %s, through %s\n", count, count == 1 ? "" : "s",
        json_text(plan, "isa"), json_text(plan, "codegen"));
    for (size_t k = 0; k < count; k++) describe_kernel(job, json_array_get(kernels, k), k + 1);
    say(job, "\nbytes moved  %s, %.2fx the minimum of %s\n", with_prefix(job, moved, "B"),
        fmax(moved, 1) / fmax(least, 1), with_prefix(job, least, "B"));
    say(job, "workspace    %s\n", with_prefix(job, json_amount(plan, "workspace_bytes"), "B"));
    const char *guards = json_words(job->arena, plan, "guards");
    if (*guards) say(job, "valid while  %s\n", guards);
}

void command_emit(Job *job) {
    job_prepare(job, ELEMENTS_TO_TIME);
    graph_check_sizes_known(job->graph);
    if (!job->options.target) job->options.target = "c";
    SourceOrder order = {job->graph, job->args, job->sizes.values, job->options.target,
                         job->options.arch};
    const char *source = source_text(job->arena, &order, job->report);
    say(job, "%s", source);
    REPORT(job, "{s:s, s:o}", "target", job->options.target, "source", text_json(source));
}
