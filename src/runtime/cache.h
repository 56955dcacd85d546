// Compiled code on disk, in KERNFUSE_CACHE_DIR or under XDG's cache folder.
//
// The cache only ever saves time: an entry that is missing, damaged or unreadable is a miss, and
// one that cannot be written is dropped. Any number of processes may share it, and may be killed
// at any moment.
#pragma once

#include "base/arena.h"

typedef struct {
    const void *data;
    size_t size;
} Bytes;

// A hash of everything that affects the code.
typedef struct {
    uint64_t words[2];
} CacheKey;

CacheKey cache_key(const char *text, size_t length);
// `data` is NULL on a miss.
Bytes cache_read(Arena *arena, CacheKey key);
void cache_write(Arena *scratch, CacheKey key, Bytes code);
