// kernfuse devices, and kernfuse cache
#include "cli/command.h"

#include "runtime/cache_upkeep.h"

#include <inttypes.h>

void command_devices(Job *job) {
    if (job->options.operand) fail(KF_BAD_INPUT, "unexpected '%s'", job->options.operand);
    json_t *devices = device_list(job->arena), *device;
    REPORT(job, "{s:o}", "devices", devices);
    size_t i;
    json_array_foreach(devices, i, device) {
        say(job, "%-10s %s\n", json_string_value(json_object_get(device, "name")),
            json_string_value(json_object_get(device, "summary")));
    }
}

void command_cache(Job *job) {
    const char *action = job->options.operand;
    if (action) {
        check_choice(job->arena, "action", action, "clear");
        cache_trim(job->arena, 0);
    }
    CacheUsage usage = cache_usage(job->arena);
    say(job, "folder   %s\nentries  %" PRId64 "\nsize     %s of at most %s\n", usage.folder,
        usage.entries, with_prefix(job, (double)usage.bytes, "B"),
        with_prefix(job, CACHE_LIMIT_BYTES, "B"));
    if (usage.problem) say(job, "Nothing is stored there: %s.\n", usage.problem);
    REPORT(job, "{s:o?, s:I, s:I, s:i, s:s?}", "folder", text_json(usage.folder), "entries",
           (json_int_t)usage.entries, "bytes", (json_int_t)usage.bytes, "limit_bytes",
           CACHE_LIMIT_BYTES, "problem", usage.problem);
    if (action && usage.problem)
        fail(KF_NO_RESOURCES, "cannot clear %s: %s", usage.folder, usage.problem);
}
