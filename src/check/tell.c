// A check's report in words, for the command, the page and Python alike.
#include "check/inquiry.h"

#include <string.h>

const char *sizes_in_words(Arena *arena, const json_t *sizes) {
    Text text = {arena};
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)sizes, name, value)
        text_printf(&text, "%s%s = %lld", text.length ? ", " : "", name, json_integer_value(value));
    return text_string(&text);
}

// "[1, 2]", of integers or strings.
static const char *listed(Arena *arena, const json_t *array) {
    Text text = {arena};
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        text_printf(&text, "%s%s", i ? ", " : "",
                    json_is_string(item) ? json_string_value(item)
                                         : formatted(arena, "%lld", json_integer_value(item)));
    }
    return formatted(arena, "[%s]", text_string(&text));
}

static void tell_mismatch(Text *text, const json_t *finding) {
    Arena *arena = text->arena;
    const json_t *worst = json_object_get(finding, "worst"),
                 *shape = json_object_get(finding, "shape");
    const char *name = json_text(finding, "tensor"), *kind = json_text(finding, "kind");
    long long wrong = json_count(finding, "wrong"), count = 1;
    for (size_t d = 0; d < json_array_size(shape); d++)
        count *= json_integer_value(json_array_get(shape, d));
    const char *what = !strcmp(kind, "zero-sign")                  ? "with the other sign of zero"
                       : json_count(finding, "unwritten") == wrong ? "apparently never written"
                       : !strcmp(kind, "special") ? "wrong where NaN or infinity is involved"
                       : json_count(finding, "nan") == wrong ? "wrongly NaN"
                                                             : "wrong";
    text_printf(text, "%lld of %lld elements of %s%s %s", wrong, count, name, listed(arena, shape),
                what);
    if (count > 1) text_printf(text, ": %s", json_text(finding, "where"));
    text_printf(text, "\n%s%s: expected %s, got %s", name,
                listed(arena, json_object_get(worst, "at")), json_text(worst, "expected"),
                json_text(worst, "got"));
    const char *lo, *hi;
    if (!json_unpack((json_t *)worst, "{s:[ss]}", "allowed", &lo, &hi) && strcmp(lo, hi) != 0)
        text_printf(text, "; rounding allows %s to %s", lo, hi);
}

const char *finding_in_words(Arena *arena, const json_t *finding) {
    Text text = {arena};
    const char *kind = json_text(finding, "kind"), *name = json_text(finding, "tensor");
    if (!strcmp(kind, "fault"))
        text_printf(&text, "%s", json_text(finding, "message"));
    else if (!strcmp(kind, "fence"))
        text_printf(&text, "memory just outside %s was written", name);
    else if (!strcmp(kind, "changed-input"))
        text_printf(&text, "the input %s was changed", name);
    else
        tell_mismatch(&text, finding);
    json_t *values;
    json_object_foreach(json_object_get(finding, "inputs"), name, values)
        text_printf(&text, "\nwith %s = %s", name, listed(arena, values));
    return text.chars;
}

const char *suite_in_words(Arena *arena, const json_t *suite) {
    const json_t *failure = json_object_get(suite, "failure");
    long long cases = json_count(suite, "cases");
    const char *sizes = sizes_in_words(arena, json_object_get(failure, "sizes"));
    return formatted(arena, "%-12s %3lld %-6s %s", json_text(suite, "name"), cases,
                     cases == 1 ? "case" : "cases",
                     failure ? formatted(arena, "FAILED (%s)%s%s", json_text(failure, "kind"),
                                         *sizes ? " at " : "", sizes)
                             : json_text(suite, "result"));
}

static void tell_finding(Text *text, const char *title, const json_t *finding) {
    const char *sizes = sizes_in_words(text->arena, json_object_get(finding, "sizes"));
    text_printf(text, "%s%s%s:\n", title, *sizes ? " at " : "", sizes);
    for (const char *line = finding_in_words(text->arena, finding); *line;) {
        int length = (int)strcspn(line, "\n");
        text_printf(text, "  %.*s\n", length, line);
        line += length + (line[length] != 0);
    }
}

const char *verdict_in_words(Arena *arena, const json_t *report) {
    Text text = {arena};
    size_t i, suites = 0;
    json_t *item, *failure = NULL, *smallest = json_object_get(report, "smallest");
    json_array_foreach(json_object_get(report, "warnings"), i, item)
        tell_finding(&text, formatted(arena, "warning from '%s'", json_text(item, "suite")), item);
    json_array_foreach(json_object_get(report, "suites"), i, item) {
        if (!failure) failure = json_object_get(item, "failure");
        suites += json_count(item, "cases") > 0;
    }
    if (!failure) {
        text_printf(&text, "passed %lld cases in %zu suites\n", json_count(report, "cases"),
                    suites);
        return text.chars;
    }
    tell_finding(&text, formatted(arena, "FAILED '%s'", json_text(failure, "suite")), failure);
    if (!json_equal(json_object_get(smallest, "sizes"), json_object_get(failure, "sizes")))
        tell_finding(&text, "shrunk, it fails", smallest);
    if (*json_text(report, "replay"))
        text_printf(&text, "replay it with:\n  %s\n", json_text(report, "replay"));
    return text.chars;
}
