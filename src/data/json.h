// Adding to JSON, where jansson's own calls would drop a part in silence if memory ran out. Each
// takes over `item`, and fails if it is NULL. Attach a container before filling it, so that a
// failure meanwhile leaks nothing.
#pragma once

#include "base/fail.h"

#include <jansson.h>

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
