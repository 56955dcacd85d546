// What our HTML pages share. They have no script, and nothing to fetch.
#pragma once

#include "data/fields.h"

// `title` is HTML.
Text page_start(Arena *arena, const char *title, const char *more_style);
const char *html_escaped(Arena *arena, const char *raw);
const char *html_field(const Text *page, const json_t *object, const char *key);
