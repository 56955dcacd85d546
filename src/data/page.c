#include "data/page.h"

#include <string.h>

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1d2330;--paper:#fff;--faint:#eef0f4;--dim:#667085;"
    "--good:#1a7f4b;--warn:#a15c00;--bad:#c62f2f;--kill:#2f6fc6}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e7ec;--paper:#14171c;--faint:#252a33;"
    "--dim:#98a2b3;--good:#5fd08f;--warn:#f0b254;--bad:#ff7b72;--kill:#3f7fd6}}"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:70em;margin:2em auto;padding:0 1em}h1{margin-bottom:0}h2{margin-top:1.6em}"
    "pre{background:var(--faint);padding:.7em;border-radius:6px;white-space:pre-wrap;"
    "overflow-wrap:anywhere;font-size:13px}.note,figcaption{color:var(--dim);font-size:13px}"
    ".passed{color:var(--good)}.warned{color:var(--warn)}.failed{color:var(--bad)}"
    ".skipped{color:var(--dim)}.grid{display:grid;gap:.5em 1.2em;padding:0;list-style:none;"
    "grid-template-columns:repeat(auto-fill,minmax(var(--least),1fr))}"
    ".wide{overflow-x:auto}table{border-collapse:collapse;font-size:13px}"
    "td,th{padding:.25em .45em;border:1px solid var(--faint);text-align:right}"
    ".left td,.left th,th[scope=row]{text-align:left}";

const char *html_escaped(Arena *arena, const char *raw) {
    Text text = {arena};
    for (; *raw; raw++) text_printf(&text, strchr("<>&\"'", *raw) ? "&#%d;" : "%c", *raw);
    return text_string(&text);
}

const char *html_field(const Text *page, const json_t *object, const char *key) {
    return html_escaped(page->arena, json_text(object, key));
}

Text page_start(Arena *arena, const char *title, const char *more_style) {
    Text page = {arena};
    text_printf(&page,
                "<!doctype html>\n<html lang=en><meta charset=utf-8>"
                "<meta name=viewport content='width=device-width,initial-scale=1'>"
                "<title>%s</title>\n<style>%s%s</style>\n",
                title, style, more_style);
    return page;
}
