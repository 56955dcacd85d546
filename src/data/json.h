// Adding to JSON, where jansson's own calls would drop a part in silence if memory ran out. Each
// takes over `item`, and fails if it is NULL. Attach a container before filling it, so that a
// failure meanwhile leaks nothing.
#pragma once

#include "base/fail.h"

#include <jansson.h>
#include <stdlib.h>

static inline json_t *json_added(int refused, json_t *item) {
    if (refused) fail(KF_NO_RESOURCES, "out of memory");
    return item;
}

static inline json_t *json_append(json_t *list, json_t *item) {
    return json_added(json_array_append_new(list, item), item);
}

static inline json_t *json_put(json_t *object, const char *key, json_t *item) {
    return json_added(json_object_set_new(object, key, item), item);
}

static inline void json_merge(json_t *object, json_t *item) {
    json_added(json_object_update_new(object, item), NULL);
}

// The whole text, for the caller to free, or NULL if memory runs out. json_dumps would go on past a
// key that it has no memory for.
static inline char *json_printed(const json_t *json, size_t flags) {
    size_t length = json_dumpb(json, NULL, 0, flags);
    char *text = length ? calloc(length + 1, 1) : NULL;
    if (text && json_dumpb(json, text, length, flags) == length) return text;
    free(text);
    return NULL;
}
