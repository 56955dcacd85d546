// A check's report as one HTML page.
#include "check/inquiry.h"

#include "data/page.h"

#include <string.h>

static const char style[] =
    "li b{display:inline-block;min-width:6.5em}figure{margin:0 0 1em}"
    "svg{width:100%;height:11em;background:var(--faint);fill:var(--bad)}"
    ".turned{writing-mode:vertical-rl;transform:rotate(180deg);text-align:left;border:0}";

// Runs of equal cells are one rectangle.
static void draw_map(Text *page, const json_t *map) {
    const json_t *cells = json_object_get(map, "cells");
    text_printf(page,
                "<svg role=img aria-label='where the errors lie' viewBox='0 0 %zu %zu' "
                "preserveAspectRatio=none shape-rendering=crispEdges>",
                json_string_length(json_array_get(cells, 0)), json_array_size(cells));
    for (size_t row = 0; row < json_array_size(cells); row++) {
        const char *line = json_string_value(json_array_get(cells, row));
        for (size_t at = 0, run; line[at]; at += run) {
            run = strspn(line + at, (char[]){line[at], 0});
            if (line[at] != '.')
                text_printf(page, "<rect x='%zu' y='%zu' width='%zu' height='1' opacity='0.%d'/>",
                            at, row, run, 43 + 7 * (line[at] - '1'));
        }
    }
    text_printf(page, "</svg><div class=note>rows by columns: %lld x %lld</div>",
                json_count(map, "rows"), json_count(map, "columns"));
}

static void show_failures(Text *page, const json_t *suites) {
    Arena *arena = page->arena;
    text_printf(page, "<h2>Error maps</h2><p class=note>The first failing case of each suite. The "
                      "stronger the red, the more elements there are wrong.</p>"
                      "<div class=grid style='--least:21em'>");
    size_t i;
    json_t *suite;
    json_array_foreach(suites, i, suite) {
        const json_t *failure = json_object_get(suite, "failure");
        if (!failure) continue;
        text_printf(page, "<figure><b>%s</b> %s", html_field(page, suite, "name"),
                    html_escaped(arena, sizes_in_words(arena, json_object_get(failure, "sizes"))));
        if (json_object_get(failure, "map")) draw_map(page, json_object_get(failure, "map"));
        text_printf(page, "<pre>%s</pre></figure>\n",
                    html_escaped(arena, finding_in_words(arena, failure)));
    }
    text_printf(page, "</div>\n");
}

static void show_suites(Text *page, const json_t *suites) {
    text_printf(page, "<h2>Suites</h2><ul class=grid style='--least:15em'>");
    size_t i;
    json_t *suite;
    json_array_foreach(suites, i, suite) text_printf(
        page, "<li><b>%s</b> <span class=%s>%s</span> <span class=note>%lld case%s</span>\n",
        html_field(page, suite, "name"), html_field(page, suite, "result"),
        html_field(page, suite, "result"), json_count(suite, "cases"),
        json_count(suite, "cases") == 1 ? "" : "s");
    text_printf(page, "</ul>\n");
}

// ---- Mutants ----

static void show_kills(Text *page, const json_t *kills, long long total) {
    long long count = json_integer_value(kills);
    text_printf(page,
                "<td style='background:color-mix(in srgb,var(--kill) %lld%%,transparent)'>%lld",
                total ? 60 * count / total : 0, count);
}

static void show_kill_matrix(Text *page, const json_t *mutants) {
    size_t i, j;
    json_t *item, *kills;
    text_printf(page,
                "<div class=wide><table><tr><td><th class=turned>mutants<th class=turned>all suites"
                "<th class=turned>plain, 1e-2<th class=turned>plain, 1e-4");
    json_array_foreach(json_object_get(mutants, "suites"), i, item) text_printf(
        page, "<th class=turned>%s", html_escaped(page->arena, json_string_value(item)));
    json_array_foreach(json_object_get(mutants, "families"), i, item) {
        long long total = json_count(item, "total");
        text_printf(page, "\n<tr><th scope=row>%s<td>%lld", html_field(page, item, "name"), total);
        show_kills(page, json_object_get(item, "killed"), total);
        json_array_foreach(json_object_get(item, "plain"), j, kills) show_kills(page, kills, total);
        json_array_foreach(json_object_get(item, "by_suite"), j, kills)
            show_kills(page, kills, total);
    }
    text_printf(page, "</table></div>\n");
}

static void show_mutants(Text *page, const json_t *mutants) {
    size_t i;
    json_t *item, *survivors = json_object_get(mutants, "survivors");
    text_printf(page, "<h2>Kill matrix</h2><p>The suites killed %lld of %lld mutants.</p>",
                json_count(mutants, "killed"), json_count(mutants, "total"));
    show_kill_matrix(page, mutants);
    text_printf(page, "<p>The smallest set of suites that kills as many:");
    json_array_foreach(json_object_get(mutants, "smallest_set"), i, item) text_printf(
        page, "%s <b>%s</b>", i ? "," : "", html_escaped(page->arena, json_string_value(item)));
    if (!json_array_size(survivors)) return;
    text_printf(
        page, "<h2>Survivors</h2><table class=left><tr><th>Family<th>Change<th>Place<th>PTX line");
    json_array_foreach(survivors, i, item) {
        text_printf(page, "\n<tr><td>%s<td><code>%s</code><td>%s", html_field(page, item, "family"),
                    html_field(page, item, "change"), html_field(page, item, "file"));
        if (json_count(item, "line")) text_printf(page, ":%lld", json_count(item, "line"));
        text_printf(page, "<td>%lld", json_count(item, "ptx_line"));
    }
    text_printf(page, "</table>\n");
}

const char *report_page(Arena *arena, const json_t *report) {
    const char *name = html_escaped(arena, json_text(report, "name"));
    const char *result = json_is_true(json_object_get(report, "passed")) ? "passed" : "failed";
    Text page = page_start(arena, formatted(arena, "%s %s", name, result), style);
    const char *kernel = html_field(&page, report, "kernel");
    text_printf(&page,
                "<h1>%s <span class=%s>%s</span></h1>"
                "<p class=note>%s on %s, judged by the rule '%s'</p>\n<pre>%s</pre>\n",
                name, result, result, *kernel ? kernel : "Generated kernels",
                html_field(&page, report, "device"),
                html_field(&page, json_object_get(report, "rule"), "name"),
                html_escaped(arena, verdict_in_words(arena, report)));
    show_suites(&page, json_object_get(report, "suites"));
    if (json_object_get(report, "smallest"))
        show_failures(&page, json_object_get(report, "suites"));
    if (json_object_get(report, "mutants")) show_mutants(&page, json_object_get(report, "mutants"));
    return page.chars;
}
