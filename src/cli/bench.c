// kernfuse bench: the function and a large copy take turns, so that both meet the same machine.
#include "cli/command.h"

#include "data/median.h"
#include "runtime/host.h"

#include <math.h>
#include <omp.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { WARM_UPS = 2, FEWEST_ROUNDS = 7, MOST_ROUNDS = 51, CACHES_PER_COPY = 4, LINE = 64 };

static const double seconds_in_all = 1, seconds_per_sample = 2e-3;

typedef struct {
    char *from, *to;
    size_t bytes;
} Copy;

// A plain store first reads its line from memory, so on most machines this is the faster copy.
static void copy_streaming(char *to, const char *from, size_t bytes) {
#ifdef __SSE2__
    for (size_t at = 0; at < bytes; at += LINE)
        for (size_t part = at; part < at + LINE; part += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + part),
                             _mm_load_si128((const __m128i *)(from + part)));
    _mm_sfence();
#else
    memcpy(to, from, bytes);
#endif
}

static double time_copy(const Copy *copy, bool streaming) {
    double start = omp_get_wtime();
#pragma omp parallel
    {
        size_t threads = (size_t)omp_get_num_threads(), thread = (size_t)omp_get_thread_num();
        size_t lines = copy->bytes / LINE, begin = lines * thread / threads * LINE;
        size_t bytes = lines * (thread + 1) / threads * LINE - begin;
        if (streaming)
            copy_streaming(copy->to + begin, copy->from + begin, bytes);
        else
            memcpy(copy->to + begin, copy->from + begin, bytes);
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

void command_bench(Job *job) {
    job_prepare(job, on_simulator(&job->options) ? ELEMENTS_TO_SIMULATE : ELEMENTS_TO_TIME);
    job_allocate(job);
    job_compile(job);
    report_heading(job);
    if (job->options.kernel) {
        bench_own_kernel(job);
        return;
    }
    job_explain(job);
    double bytes = number_in(job->plan, "bytes_minimum"), flops = number_in(job->plan, "flops");
    const Device *device = &job->program->device;
    if (device->kind == &sim_kind) {
        bench_on_sim(job);
        return;
    }
    if (device->kind->copy) {
        stage_tensors(&job->staging, job->arena, job->program, job->args);
        bench_on_gpu(job, device, repeat_program, bytes);
        return;
    }
    int64_t cache = host_target().shared_cache;
    bool fits_in_cache = bytes <= (double)cache;
    Copy copy = new_copy(job->arena, CACHES_PER_COPY * cache);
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
}
