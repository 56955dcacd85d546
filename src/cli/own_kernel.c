// --kernel and --launch: somebody's own kernels in place of the generated ones.
#include "cli/command.h"

#include <inttypes.h>
#include <string.h>

void open_own_kernel(Job *job) {
    const Options *options = &job->options;
    job->session = (Session){job->arena};
    session_choose(&job->session, options->device);
    job->own =
        (OwnKernel){&job->session, job->graph, options->kernel, options->launches, options->zeroed};
    EACH (word, options->scratch) {
        Setting setting = read_setting(job->arena, *word);
        if (!setting.name) fail(KF_BAD_INPUT, "--scratch takes NAME=BYTES, not '%s'", *word);
        PUSH(job->arena, job->own.scratch, (ScratchSpace){setting.name, setting.value});
    }
}

void load_own_kernel(Job *job) {
    open_own_kernel(job);
    own_kernel_bind(&job->own, job->sizes.values, job->args);
    EACH (buffer, job->session.buffers)
        if (buffer->zeroed && buffer->tensor.data && job->options.sample && job->options.verify)
            fail(KF_BAD_INPUT,
                 "a sample of the blocks leaves only a part of a sum in '%s', so "
                 "--verify cannot judge it",
                 buffer->name);
    REPORT(job, "{s:b, s:[]}", "cached", job->session.cached, "launches");
}

static const char *extent_text(const Job *job, const uint32_t *extent) {
    if (extent[1] == 1 && extent[2] == 1) return formatted(job->arena, "%" PRIu32, extent[0]);
    return formatted(job->arena, "dim3%s", triple_text(job, extent));
}

static void launch_current(void *context) {
    Job *job = context;
    size_t done = json_array_size(json_object_get(job->report, "launches"));
    session_launch(&job->session, &job->session.calls.items[done]);
}

// Returns whether blocks were left out.
static bool run_call(Job *job, const KernelCall *call, bool counting) {
    const LaunchLine *launch = call->launch;
    kf_status status = attempt(launch_current, job);
    if (status != KF_OK && status != KF_FAULT)
        fail(status, "%s: %s", job->options.kernel, failure_message());
    bool simulated = session_is_simulated(&job->session);
    uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    const SimCounters *counters = simulated ? sim_counters() : &(SimCounters){blocks, blocks};
    bool sampled = status == KF_OK && counters->blocks < counters->blocks_in_grid;
    say(job, "  %s<<<%s, %s", call->name, extent_text(job, launch->grid),
        extent_text(job, launch->block));
    if (launch->shared_bytes) say(job, ", %" PRIu32, launch->shared_bytes);
    say(job, ">>>");
    if (sampled)
        say(job, ", a sample of %" PRIu64 " of its %" PRIu64 " blocks", counters->blocks,
            counters->blocks_in_grid);
    const char *printed = simulated ? sim_printed() : "";
    say(job, "\n%s", printed);
    json_t *entry =
        json_pack("{s:o?, s:o, s:o, s:I, s:I, s:o?}", "kernel", json_string(call->name), "grid",
                  triple_json(launch->grid), "block", triple_json(launch->block), "shared_bytes",
                  (json_int_t)launch->shared_bytes, "blocks_run", (json_int_t)counters->blocks,
                  "printed", text_json(printed));
    json_array_append_new(json_object_get(job->report, "launches"), entry);
    if (status == KF_FAULT && !simulated)
        fail(KF_FAULT, "%s: %s: %s; --device sim will say where", job->options.kernel, call->name,
             failure_message());
    if (status == KF_FAULT && sim_fault()) fail_with_fault(job, call, sim_fault());
    propagate(status);
    if (counting) report_counters(job, counters, entry);
    return sampled;
}

bool run_own_kernel(Job *job, bool counting) {
    Session *session = &job->session;
    session_upload(session);
    bool sampled = false;
    EACH (call, session->calls) {
        // A later launch would read what the blocks that were left out should have written.
        bool whole = !counting && call < &session->calls.items[session->calls.count - 1];
        if (session_is_simulated(session))
            session_configure(session, (SimOptions){.unchecked = counting, .count = counting},
                              call->launch, whole ? 0 : job->options.sample, job->options.seed);
        sampled |= run_call(job, call, counting);
    }
    session_download(session);
    return sampled;
}

static void repeat_launches(void *job, int times) { session_repeat(&((Job *)job)->session, times); }

void bench_own_kernel(Job *job) {
    bool simulated = session_is_simulated(&job->session);
    run_own_kernel(job, simulated); // A simulator's time says nothing of a GPU's.
    if (simulated) return;
    double bytes = 0;
    EACH (buffer, job->session.buffers)
        if (buffer->tensor.data)
            bytes += (double)tensor_bytes(&buffer->tensor) * (buffer->role == KF_MUT ? 2 : 1);
    Device device = device_open(job->options.device, NULL);
    bench_on_gpu(job, &device, repeat_launches, bytes);
}

static const uint8_t *changed_elements(Arena *arena, const kf_tensor *before,
                                       const kf_tensor *after) {
    uint8_t *changed = NEW_ARRAY(arena, uint8_t, tensor_count(after));
    for (int64_t at = 0, count = tensor_count(after); at < count; at++)
        changed[at] = tensor_element(before, at) != tensor_element(after, at);
    return changed;
}

static const uint8_t *written_elements(const Job *job, int a) {
    const DeviceBuffer *buffer = job->session.buffers.items;
    while (buffer->name != job->graph->args.items[a].name) buffer++;
    return session_written(&job->session, buffer);
}

const uint8_t *const *sampled_elements(const Job *job, const kf_tensor *before) {
    const uint8_t **masks = NEW_ARRAY(job->arena, const uint8_t *, job->graph->args.count);
    for (int a = 0; a < job->graph->args.count; a++) {
        kf_role role = job->graph->args.items[a].role;
        if (role == KF_MUT) masks[a] = changed_elements(job->arena, &before[a], &job->args[a]);
        if (role == KF_OUTPUT) masks[a] = written_elements(job, a);
    }
    return masks;
}

void check_all_written(Job *job) {
    if (!session_is_simulated(&job->session)) return;
    for (int a = job->graph->param_count; a < job->graph->args.count; a++) {
        const char *name = job->graph->args.items[a].name;
        const uint8_t *written = written_elements(job, a);
        int64_t count = tensor_count(&job->args[a]), missed = 0, first = 0;
        for (int64_t at = 0; at < count; at++)
            if (!written[at] && !missed++) first = at;
        if (!missed) continue;
        REPORT(job, "{s:{s:s, s:s, s:I, s:I}}", "fault", "kind", "never-written", "buffer", name,
               "offset", (json_int_t)first * dtype_size(job->args[a].dtype), "elements",
               (json_int_t)missed);
        fail(KF_FAULT,
             "%" PRId64 " of the %" PRId64 " elements of '%s' were never written; the first is "
             "%s%s. If the kernel counts on zeros there, add --zero %s",
             missed, count, name, name, position_text(job->arena, &job->args[a], first), name);
    }
}
