// What the commands' reports have in common.
#include "cli/command.h"

#include <inttypes.h>
#include <stdarg.h>

void say(const Job *job, const char *format, ...) {
    if (job->options.json) return;
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
}

const char *sizes_text(const Job *job) {
    Text text = {job->arena};
    EACH (symbol, job->graph->symbols) {
        int slot = (*symbol)->slot;
        text_printf(&text, "%s%s = %" PRId64 "%s", text.length ? ", " : "", (*symbol)->name,
                    job->sizes.values[slot], job->sizes.known[slot] ? "" : " (chosen)");
    }
    return text_string(&text);
}

void report_heading(const Job *job) {
    json_t *sizes = json_object();
    EACH (symbol, job->graph->symbols)
        json_object_set_new(sizes, (*symbol)->name,
                            json_integer(job->sizes.values[(*symbol)->slot]));
    REPORT(job, "{s:s, s:s, s:o}", "name", job->graph->name, "device", job->options.device, "sizes",
           sizes);
    say(job, "%s on %s%s%s\n", job->graph->name, job->options.device,
        job->graph->symbols.count ? ", " : "", sizes_text(job));
}

const char *with_prefix(const Job *job, double amount, const char *unit) {
    static const char *const prefixes[] = {"n", "u", "m", "", "k", "M", "G", "T", "P"};
    int at = 3;
    for (; amount >= 999.5 && at < COUNT_OF(prefixes) - 1; at++) amount /= 1000;
    for (; amount > 0 && amount < 0.9995 && at > 0; at--) amount *= 1000;
    return formatted(job->arena, "%.3g %s%s", amount, prefixes[at], unit);
}
