// The simulator's faults and counters, for people and as JSON.
#include "cli/command.h"

#include <inttypes.h>
#include <string.h>

const char *triple_text(const Job *job, const uint32_t *xyz) {
    return formatted(job->arena, "(%" PRIu32 ", %" PRIu32 ", %" PRIu32 ")", xyz[0], xyz[1], xyz[2]);
}

json_t *triple_json(const uint32_t *xyz) {
    return json_pack("[I, I, I]", (json_int_t)xyz[0], (json_int_t)xyz[1], (json_int_t)xyz[2]);
}

// ---- Faults ----

// The kernel's own file goes by the name that the user gave it.
static const char *shown_file(const Job *job, const char *file) {
    return !file || !strcmp(file, job->session.source_path) ? job->options.kernel : file;
}

static int shown_line(const SimPlace *place) {
    return place->source.file ? place->source.line : place->ptx_line;
}

static const char *line_text(const Job *job, const SimPlace *place) {
    const char *file = shown_file(job, place->source.file);
    return shown_line(place) ? formatted(job->arena, "%s:%d", file, shown_line(place)) : file;
}

static const char *thread_text(const Job *job, const SimPlace *place) {
    return formatted(job->arena, "block %s, thread %s, PTX line %d", triple_text(job, place->block),
                     triple_text(job, place->thread), place->ptx_line);
}

static json_t *place_json(const Job *job, const SimPlace *place) {
    if (!place->ptx_line) return NULL;
    return json_pack("{s:o?, s:i, s:i, s:o, s:o}", "file",
                     text_json(shown_file(job, place->source.file)), "line", shown_line(place),
                     "ptx_line", place->ptx_line, "block", triple_json(place->block), "thread",
                     triple_json(place->thread));
}

static const char *other_party(SimFaultKind kind) {
    switch (kind) {
    case SIM_FAULT_UNWRITTEN: return "the value was read at";
    case SIM_FAULT_BARRIER: return "a thread that is missing is at";
    case SIM_FAULT_ASYNC_COPY: return "the copy began at";
    case SIM_FAULT_ASYNC_MATRIX: return "the wgmma is at";
    case SIM_FAULT_PROXY_FENCE: return "the write is at";
    default: return "the other access is at";
    }
}

// Spells each mangled variable in a message as the source does.
static const char *with_plain_names(const Job *job, const char *message) {
    Text text = {job->arena};
    while (*message) {
        int length = (int)strcspn(message, " ,;'"), gap = (int)strspn(message + length, " ,;'");
        const char *word = formatted(job->arena, "%.*s", length, message);
        text_printf(&text, "%s%.*s", variable_name(job->arena, word), gap, message + length);
        message += length + gap;
    }
    return text_string(&text);
}

void fail_with_fault(Job *job, const KernelCall *call, const SimFault *fault) {
    const SimPlace *place = &fault->place, *other = &fault->other;
    const char *kind = sim_fault_name(fault->kind), *what = with_plain_names(job, fault->what);
    const char *buffer = fault->buffer ? variable_name(job->arena, fault->buffer) : NULL;
    REPORT(job, "{s:{s:s, s:o?, s:o?, s:o?, s:o?, s:o?, s:o?}}", "fault", "kind", kind, "kernel",
           json_string(call->name), "what", text_json(what), "buffer", json_string(buffer),
           "offset", fault->buffer ? json_integer(fault->offset) : NULL, "place",
           place_json(job, place), "other", place_json(job, other));
    Text text = {job->arena};
    text_printf(&text, "%s: %s in %s: %s", line_text(job, place), kind, call->name, what);
    if (place->ptx_line) text_printf(&text, "\n    %s", thread_text(job, place));
    if (fault->buffer)
        text_printf(&text, "\n    buffer '%s', at byte %" PRId64, buffer, fault->offset);
    if (place->inner.file && place->inner.line != place->source.line)
        text_printf(&text, "\n    inlined from %s:%d", shown_file(job, place->inner.file),
                    place->inner.line);
    if (other->ptx_line)
        text_printf(&text, "\n    %s %s, %s", other_party(fault->kind), line_text(job, other),
                    thread_text(job, other));
    fail(KF_FAULT, "%s", text.chars);
}

// ---- Counters ----

static json_t *report_traffic(const Job *job, const char *title, const SimTraffic *traffic) {
    json_t *widths = json_object(), *bytes = json_object();
    uint64_t moved = traffic->sectors * SIM_SECTOR_BYTES;
    say(job, "    %-15s%" PRIu64 " requests", title, traffic->requests);
    if (moved)
        say(job, " move %s in sectors and need %s (%.0f%%)", with_prefix(job, (double)moved, "B"),
            with_prefix(job, (double)traffic->bytes, "B"),
            100 * (double)traffic->bytes / (double)moved);
    for (int w = 0; w < SIM_WIDTHS; w++) {
        if (!traffic->widths[w]) continue;
        say(job, "%s %" PRIu64 " of %d B", json_object_size(widths) ? "," : "; per thread,",
            traffic->widths[w], 1 << w);
        json_object_set_new(widths, formatted(job->arena, "%d", 1 << w),
                            json_integer((json_int_t)traffic->widths[w]));
        json_object_set_new(bytes, formatted(job->arena, "%d", 1 << w),
                            json_integer((json_int_t)traffic->bytes_by_width[w]));
    }
    say(job, "\n");
    return json_pack("{s:I, s:I, s:I, s:o, s:o}", "requests", (json_int_t)traffic->requests,
                     "bytes_moved", (json_int_t)moved, "bytes_needed", (json_int_t)traffic->bytes,
                     "widths", widths, "bytes_by_width", bytes);
}

static json_t *report_buffers(const Job *job) {
    json_t *buffers = json_array();
    int count;
    const SimBufferTraffic *traffic = sim_buffer_traffic(&count);
    for (int i = 0; i < count; i++) {
        const char *name = traffic[i].name ? variable_name(job->arena, traffic[i].name) : "?";
        json_t *entry = json_pack("{s:o?}", "name", json_string(name));
        if (traffic[i].loads.requests)
            json_object_set_new(
                entry, "loads",
                report_traffic(job, formatted(job->arena, "  from %s ", name), &traffic[i].loads));
        if (traffic[i].stores.requests)
            json_object_set_new(
                entry, "stores",
                report_traffic(job, formatted(job->arena, "  to %s ", name), &traffic[i].stores));
        json_array_append_new(buffers, entry);
    }
    return buffers;
}

void report_counters(const Job *job, const SimCounters *counters, json_t *launch) {
    json_object_set_new(launch, "global_loads",
                        report_traffic(job, "global loads", &counters->global_loads));
    json_object_set_new(launch, "global_stores",
                        report_traffic(job, "global stores", &counters->global_stores));
    json_object_set_new(launch, "buffers", report_buffers(job));
    say(job, "    shared memory  %" PRIu64 " requests, %" PRIu64 " bank conflicts\n",
        counters->shared_requests, counters->bank_conflicts);
    say(job, "    instructions   %" PRIu64 " by warps, %" PRIu64 " by threads\n",
        counters->warp_instructions, counters->thread_instructions);
    json_t *classes = json_object();
    for (int c = 0; c < SIM_CLASS_COUNT; c++) {
        const char *name = sim_class_name((SimClass)c);
        json_object_set_new(classes, name, json_integer((json_int_t)counters->by_class[c]));
        if (counters->by_class[c])
            say(job, "      %-13s%" PRIu64 "\n", name, counters->by_class[c]);
    }
    json_object_update_new(
        launch, json_pack("{s:I, s:I, s:I, s:I, s:o}", "shared_requests",
                          (json_int_t)counters->shared_requests, "bank_conflicts",
                          (json_int_t)counters->bank_conflicts, "warp_instructions",
                          (json_int_t)counters->warp_instructions, "thread_instructions",
                          (json_int_t)counters->thread_instructions, "by_class", classes));
}
