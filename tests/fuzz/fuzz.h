// What the libFuzzer targets share. `run` builds them.
#pragma once

#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Any refusal is fine, but not one that blames kernfuse.
static inline bool accepted(kf_status status) {
    if (status != KF_INTERNAL) return status == KF_OK;
    fprintf(stderr, "%s\n", failure_message());
    abort();
}

typedef struct {
    Arena arena;
    const char *bytes;
    size_t size;
    FILE *file; // of the same bytes
} Input;

static inline int try_reader(void (*reader)(void *input), const uint8_t *data, size_t size) {
    if (!size) return 0;
    Input input = {{0}, (const char *)data, size, fmemopen((void *)data, size, "rb")};
    accepted(attempt(reader, &input));
    fclose(input.file);
    arena_free(&input.arena);
    return 0;
}
