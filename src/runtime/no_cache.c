// Every read misses, for a build with no cache on disk.
#include "runtime/cache.h"

#include <xxhash.h>

__attribute__((weak)) CacheKey cache_key(const char *text, size_t length) {
    XXH128_hash_t hash = XXH3_128bits(text, length);
    return (CacheKey){{hash.low64, hash.high64}};
}
__attribute__((weak)) Bytes cache_read(Arena *arena, CacheKey key) {
    return (void)arena, (void)key, (Bytes){0};
}
__attribute__((weak)) void cache_write(Arena *scratch, CacheKey key, Bytes code) {
    (void)scratch, (void)key, (void)code;
}
