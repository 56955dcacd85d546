// The cache as a whole: what it holds, and keeping it small.
#pragma once

#include "runtime/cache.h"

enum { CACHE_LIMIT_BYTES = 256 << 20 };

typedef struct {
    const char *folder;  // "" if the environment names none
    const char *problem; // why nothing can be stored there, or NULL
    int64_t entries, bytes;
} CacheUsage;

CacheUsage cache_usage(Arena *arena);
// Its path, or NULL if it is absent or must not be used.
const char *cache_folder(Arena *arena, bool create);
// Removes abandoned temporaries, then the entries used longest ago until the rest fit in `limit`.
// Files that the cache did not make are left alone. Writes call this from time to time.
void cache_trim(Arena *scratch, int64_t limit);
