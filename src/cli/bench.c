// kernfuse bench: the function and a large copy take turns, so that both meet the same machine.
#include "cli/command.h"

#include "data/median.h"
#include "runtime/host.h"

#include <omp.h>
#include <string.h>

enum { WARM_UPS = 2, FEWEST_ROUNDS = 7, MOST_ROUNDS = 51, CACHES_PER_COPY = 4 };

static const double seconds_in_all = 1, seconds_per_sample = 2e-3;

typedef struct {
    char *from, *to;
    size_t bytes;
} Copy;

static double time_copy(const Copy *copy) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        size_t threads = (size_t)omp_get_num_threads(), thread = (size_t)omp_get_thread_num();
        size_t begin = copy->bytes * thread / threads, end = copy->bytes * (thread + 1) / threads;
        memcpy(copy->to + begin, copy->from + begin, end - begin);
    }
    return omp_get_wtime() - start;
}

static Copy new_copy(Arena *arena, int64_t bytes) {
    kf_tensor from = tensor_shaped(arena, KF_U8, 1, &bytes), to = from;
    tensor_allocate(arena, &from);
    tensor_allocate(arena, &to);
    // Pages that were never written would all be one page of zeros, which stays in the cache.
#pragma omp parallel for
    for (int64_t at = 0; at < bytes; at += 1024) ((char *)from.data)[at] = 1;
    return (Copy){from.data, to.data, (size_t)bytes};
}

static double time_calls(const Job *job, int calls) {
    double start = omp_get_wtime();
    for (int i = 0; i < calls; i++) job_run(job);
    return (omp_get_wtime() - start) / calls;
}

typedef struct {
    double seconds, copy_seconds;
    int rounds;
} Timing;

static Timing measure(const Job *job, const Copy *copy, bool fits_in_cache) {
    for (int i = 0; i < WARM_UPS; i++) {
        time_copy(copy);
        job_run(job);
    }
    int calls = 1;
    while (time_calls(job, calls) * calls < seconds_per_sample) calls *= 2;
    double ours[MOST_ROUNDS], copies[MOST_ROUNDS], end = omp_get_wtime() + seconds_in_all;
    int rounds = 0;
    for (; rounds < MOST_ROUNDS && (rounds < FEWEST_ROUNDS || omp_get_wtime() < end); rounds++) {
        copies[rounds] = time_copy(copy);
        if (fits_in_cache) job_run(job); // The copy has pushed its data out.
        ours[rounds] = time_calls(job, calls);
    }
    return (Timing){median(ours, rounds), median(copies, rounds), rounds};
}

void command_bench(Job *job) {
    job_prepare(job, ELEMENTS_TO_TIME);
    job_allocate(job);
    job_compile(job);
    job_explain(job);
    report_heading(job);
    double bytes = number_in(job->plan, "bytes_minimum"), flops = number_in(job->plan, "flops");
    int64_t cache = host_target().shared_cache;
    bool fits_in_cache = bytes <= (double)cache;
    Copy copy = new_copy(job->arena, CACHES_PER_COPY * cache);
    Timing timing = measure(job, &copy, fits_in_cache);
    double rate = bytes / timing.seconds, limit = 2 * (double)copy.bytes / timing.copy_seconds;
    int threads = host_threads();

    say(job, "  time        %s (median of %d, on %d thread%s)\n",
        with_prefix(job, timing.seconds, "s"), timing.rounds, threads, threads == 1 ? "" : "s");
    say(job, "  bandwidth   %.1f GB/s (%s must move)\n", rate / 1e9, with_prefix(job, bytes, "B"));
    say(job, "  arithmetic  %s\n", with_prefix(job, flops / timing.seconds, "FLOP/s"));
    say(job, "  limit       %.1f GB/s (a copy of %s, bytes read plus written)\n", limit / 1e9,
        with_prefix(job, (double)copy.bytes, "B"));
    say(job, "  share       %.0f%% of this machine's limit\n", 100 * rate / limit);
    if (bytes < (double)copy.bytes)
        say(job, "The data fits %sin the cache (%s), so memory may not be what limits it.\n",
            fits_in_cache ? "" : "partly ", with_prefix(job, (double)cache, "B"));
    REPORT(job, "{s:f, s:i, s:i, s:I, s:I, s:f, s:f, s:f, s:f, s:b}", "seconds", timing.seconds,
           "rounds", timing.rounds, "threads", threads, "bytes", (json_int_t)bytes, "flops",
           (json_int_t)flops, "bytes_per_second", rate, "flops_per_second", flops / timing.seconds,
           "limit_bytes_per_second", limit, "share_of_limit", rate / limit, "fits_in_cache",
           fits_in_cache);
}
