// kernfuse bench: the function and a large copy take turns, so that both meet the same machine.
#include "cli/command.h"

#include "data/median.h"
#include "profile/profile.h"
#include "runtime/host.h"
#include "runtime/rehearsal.h"

#include <math.h>
#include <omp.h>

enum { WARM_UPS = 2, FEWEST_ROUNDS = 7, MOST_ROUNDS = 51 };

static const double seconds_in_all = 1, seconds_per_sample = 2e-3;

static double time_calls(const Job *job, int calls) {
    double start = omp_get_wtime();
    for (int i = 0; i < calls; i++) program_run(job->program, job->args, NULL);
    return (omp_get_wtime() - start) / calls;
}

typedef struct {
    double seconds, memcpy_seconds, streaming_seconds;
    int rounds;
} Timing;

static Timing measure(const Job *job, const Copy *copy, bool fits_in_cache) {
    for (int i = 0; i < WARM_UPS; i++) {
        time_copy(copy, i % 2);
        job_run(job);
    }
    int calls = 1;
    while (time_calls(job, calls) * calls < seconds_per_sample) calls *= 2;
    double ours[MOST_ROUNDS], copies[MOST_ROUNDS], streams[MOST_ROUNDS];
    double end = omp_get_wtime() + seconds_in_all;
    int rounds = 0;
    for (; rounds < MOST_ROUNDS && (rounds < FEWEST_ROUNDS || omp_get_wtime() < end); rounds++) {
        copies[rounds] = time_copy(copy, false);
        streams[rounds] = time_copy(copy, true);
        if (fits_in_cache) job_run(job); // The copy has pushed its data out.
        ours[rounds] = time_calls(job, calls);
    }
    return (Timing){median(ours, rounds), median(copies, rounds), median(streams, rounds), rounds};
}

static void repeat_program(void *context, int times) {
    const Job *job = context;
    for (int i = 0; i < times; i++) program_run(job->program, job->staging.args, NULL);
    program_synchronize(job->program, NULL);
}

// Adds each kernel's figures to the whole function's, against the same limit.
static void list_kernels(Job *job, const kf_tensor *args) {
    const Device *device = &job->program->device;
    if (!can_be_timed(device)) return;
    Limits limits =
        device->kind == &opencl_kind
            ? device_limits(device)
            : (Limits){json_amount(job->report, "limit_bytes_per_second"), product_rate(device)};
    json_decref(job->plan);
    job->plan = NULL;
    job->plan = profile_call(job->program, args, NULL, limits);
    json_t *kernels = json_object_get(job->plan, "kernels"), *kernel;
    REPORT(job, "{s:O, s:f}", "kernels", kernels, "limit_flops_per_second",
           limits.flops_per_second);
    say(job, "\nkernel       time      floor  share  (a large product does %s)\n",
        with_prefix(job, limits.flops_per_second, "FLOP/s"));
    size_t i;
    json_array_foreach(kernels, i, kernel) {
        say(job, "%6zu %10s %10s  %4.0f%%  %s: %s\n", i + 1,
            with_prefix(job, json_amount(kernel, "run_ms") / 1e3, "s"),
            with_prefix(job, json_amount(kernel, "floor_ms") / 1e3, "s"),
            100 * json_amount(kernel, "share"), json_text(kernel, "pattern"),
            json_words(job->arena, kernel, "ops"));
    }
    if (job->options.html) write_text(job, job->options.html, profile_page(job->arena, job->plan));
}

void command_bench(Job *job) {
    job_prepare(job, on_simulator(&job->options) ? ELEMENTS_TO_SIMULATE : ELEMENTS_TO_TIME);
    if (job->options.html) check_report_path(job, job->options.html);
    job_allocate(job);
    job_compile(job);
    if (job->options.html && (job->options.kernel || !can_be_timed(&job->program->device)))
        fail(KF_BAD_INPUT, "--html draws the times of generated kernels, so it needs a real device "
                           "and no --kernel");
    report_heading(job);
    if (job->options.kernel) {
        bench_own_kernel(job);
        return;
    }
    job_explain(job);
    double bytes = json_amount(job->plan, "bytes_minimum"), flops = json_amount(job->plan, "flops");
    const Device *device = &job->program->device;
    if (device->kind == &sim_kind) {
        bench_on_sim(job);
        return;
    }
    if (device->kind->copy) {
        stage_tensors(&job->staging, job->arena, job->program, job->args);
        bench_on_gpu(job, device, repeat_program, bytes);
        list_kernels(job, job->staging.args);
        return;
    }
    int64_t cache = host_target().shared_cache;
    bool fits_in_cache = bytes <= (double)cache;
    Copy copy = new_copy(job->arena);
    Timing timing = measure(job, &copy, fits_in_cache);
    double rate = bytes / timing.seconds, copied = 2 * (double)copy.bytes;
    double plain = copied / timing.memcpy_seconds,
           limit = fmax(plain, copied / timing.streaming_seconds);
    int threads = host_threads();

    say(job, "  time        %s (median of %d, on %d thread%s)\n",
        with_prefix(job, timing.seconds, "s"), timing.rounds, threads, threads == 1 ? "" : "s");
    say(job, "  bandwidth   %.1f GB/s (%s must move)\n", rate / 1e9, with_prefix(job, bytes, "B"));
    say(job, "  arithmetic  %s\n", with_prefix(job, flops / timing.seconds, "FLOP/s"));
    say(job, "  limit       %.1f GB/s (the fastest copy of %s, read plus written; memcpy %.1f)\n",
        limit / 1e9, with_prefix(job, (double)copy.bytes, "B"), plain / 1e9);
    say(job, "  share       %.0f%% of this machine's limit\n", 100 * rate / limit);
    if (bytes < (double)copy.bytes)
        say(job, "The data fits %sin the cache (%s), so memory may not be what limits it.\n",
            fits_in_cache ? "" : "partly ", with_prefix(job, (double)cache, "B"));
    REPORT(job, "{s:f, s:i, s:i, s:I, s:I, s:f, s:f, s:f, s:f, s:b}", "seconds", timing.seconds,
           "rounds", timing.rounds, "threads", threads, "bytes", (json_int_t)bytes, "flops",
           (json_int_t)flops, "bytes_per_second", rate, "flops_per_second", flops / timing.seconds,
           "limit_bytes_per_second", limit, "share_of_limit", rate / limit, "fits_in_cache",
           fits_in_cache);
    REPORT(job, "{s:f}", "memcpy_bytes_per_second", plain);
    list_kernels(job, job->args);
}
