// kernfuse bench on a GPU, beside a copy in its memory; and on the simulator, where it counts.
#include "cli/command.h"

#include "data/median.h"
#include "runtime/watch.h"

#include <inttypes.h>
#include <omp.h>

enum { ROUNDS = 15, CACHES_PER_COPY = 8, CACHES_TO_EXCEED = 4, MOST_CALLS = 1 << 12 };

// Long enough for the wait at its end not to matter.
static const double seconds_per_sample = 5e-3;

// ---- Time ----

typedef struct {
    Job *job;
    const Device *device;
    void (*repeat)(void *job, int times);
    void *from, *to;
    size_t bytes;
    double seconds, copy_seconds;
} Race;

static void repeat_copy(void *context, int times) {
    const Race *race = context;
    const Device *device = race->device;
    for (int i = 0; i < times; i++) device->kind->copy(device, race->to, race->from, race->bytes);
    device->kind->synchronize(device, NULL);
}

static double time_each(void (*repeat)(void *, int), void *context, int calls) {
    double start = omp_get_wtime();
    repeat(context, calls);
    return (omp_get_wtime() - start) / calls;
}

static int calls_per_sample(void (*repeat)(void *, int), void *context) {
    repeat(context, 1);
    int calls = 1;
    while (calls < MOST_CALLS && time_each(repeat, context, calls) * calls < seconds_per_sample)
        calls *= 2;
    return calls;
}

static void run_race(void *context) {
    Race *race = context;
    const Device *device = race->device;
    race->from = device->kind->allocate(device, race->bytes);
    race->to = device->kind->allocate(device, race->bytes);
    int calls = calls_per_sample(race->repeat, race->job);
    int copy_calls = calls_per_sample(repeat_copy, race);
    double ours[ROUNDS], copies[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        copies[round] = time_each(repeat_copy, race, copy_calls);
        ours[round] = time_each(race->repeat, race->job, calls);
    }
    race->seconds = median(ours, ROUNDS);
    race->copy_seconds = median(copies, ROUNDS);
}

void bench_on_gpu(Job *job, const Device *device, void (*repeat)(void *job, int times),
                  double bytes) {
    int64_t cache = device->target.shared_cache;
    Race race = {job, device, repeat, .bytes = (size_t)(CACHES_PER_COPY * cache)};
    kf_status status = attempt(run_race, &race);
    if (race.from) device->kind->release(device, race.from);
    if (race.to) device->kind->release(device, race.to);
    propagate(status);
    double rate = bytes / race.seconds, limit = 2 * (double)race.bytes / race.copy_seconds;
    bool fits_in_cache = bytes <= (double)cache;
    say(job, "  time        %s (median of %d)\n", with_prefix(job, race.seconds, "s"), ROUNDS);
    say(job, "  bandwidth   %.1f GB/s (%s must move)\n", rate / 1e9, with_prefix(job, bytes, "B"));
    say(job, "  limit       %.1f GB/s (a copy of %s on the device, read plus written)\n",
        limit / 1e9, with_prefix(job, (double)race.bytes, "B"));
    say(job, "  share       %.0f%% of this device's limit\n", 100 * rate / limit);
    if (bytes < (double)(CACHES_TO_EXCEED * cache))
        say(job, "The data fits %sin the cache (%s), so memory may not be what limits it.\n",
            fits_in_cache ? "" : "partly ", with_prefix(job, (double)cache, "B"));
    REPORT(job, "{s:f, s:i, s:I, s:f, s:f, s:f, s:b}", "seconds", race.seconds, "rounds", ROUNDS,
           "bytes", (json_int_t)bytes, "bytes_per_second", rate, "limit_bytes_per_second", limit,
           "share_of_limit", rate / limit, "fits_in_cache", fits_in_cache);
}

// ---- Counters ----

static void report_launch(void *context, const WatchedLaunch *launch) {
    Job *job = context;
    const SimCounters *counters = sim_counters();
    const json_t *kernel =
        json_array_get(json_object_get(job->plan, "kernels"), (size_t)launch->stage);
    uint32_t grid[3], block[3];
    for (int d = 0; d < 3; d++) {
        grid[d] = (uint32_t)launch->grid[d];
        block[d] = (uint32_t)MAX(launch->block[d], 1);
    }
    say(job, "  %s<<<%" PRIu32 ", %" PRIu32 ">>>, %s",
        json_string_value(json_object_get(kernel, "name")), grid[0], block[0],
        json_string_value(json_object_get(kernel, "schedule")));
    if (counters->blocks < counters->blocks_in_grid)
        say(job, "; a sample of %" PRIu64 " blocks", counters->blocks);
    say(job, "\n");
    json_t *entry =
        json_pack("{s:O, s:i, s:o, s:o, s:i, s:I, s:I}", "kernel", json_object_get(kernel, "name"),
                  "phase", launch->phase, "grid", triple_json(grid), "block", triple_json(block),
                  "cluster", launch->cluster, "shared_bytes", (json_int_t)launch->dynamic_shared,
                  "blocks_run", (json_int_t)counters->blocks);
    json_array_append_new(json_object_get(job->report, "launches"), entry);
    report_counters(job, counters, entry);
}

void bench_on_sim(Job *job) {
    Watch watch = {{.unchecked = true, .count = true},
                   job->options.sample,
                   job->options.seed,
                   report_launch,
                   job};
    double bytes = json_amount(job->plan, "bytes_minimum");
    REPORT(job, "{s:I, s:[]}", "bytes", (json_int_t)bytes, "launches");
    say(job, "  %s must move\n", with_prefix(job, bytes, "B"));
    job->program->device.watch = &watch;
    job_run(job);
    job->program->device.watch = NULL;
}
