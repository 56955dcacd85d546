// The fields of a report. One that is missing reads as "" or 0.
#pragma once

#include "base/text.h"

#include <jansson.h>

static inline const char *json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline long long json_count(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static inline double json_amount(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

// A list of strings, with commas between them.
static inline const char *json_words(Arena *arena, const json_t *object, const char *key) {
    const json_t *words = json_object_get(object, key);
    Text text = {arena};
    for (size_t i = 0; i < json_array_size(words); i++)
        text_printf(&text, "%s%s", i ? ", " : "", json_string_value(json_array_get(words, i)));
    return text_string(&text);
}
