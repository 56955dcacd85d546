#include "base/arena.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, SMALLEST_CHUNK = 8 << 10, LARGEST_CHUNK = 1 << 20 };

struct Chunk {
    struct Chunk *older;
    _Alignas(ALIGNMENT) char bytes[];
};

static char *add_chunk(Arena *arena, size_t size) {
    struct Chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk) fail(KF_NO_RESOURCES, "out of memory: cannot allocate %zu bytes", size);
    chunk->older = arena->chunks;
    arena->chunks = chunk;
    arena->reserved += size;
    return chunk->bytes;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        fail(KF_NO_RESOURCES, "out of memory: cannot allocate %zu x %zu bytes", count, size);
    bytes = (MAX(bytes, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
#ifdef __SANITIZE_ADDRESS__
    return add_chunk(arena, bytes); // A block each, so that overruns are seen.
#endif
    if (bytes > arena->left) {
        size_t chunk = MIN(MAX(arena->reserved, SMALLEST_CHUNK), LARGEST_CHUNK);
        if (bytes > chunk / 2) return add_chunk(arena, bytes);
        arena->next = add_chunk(arena, chunk);
        arena->left = chunk;
    }
    char *block = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return block;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size) {
    void *copy = arena_alloc(arena, size, 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

char *arena_string(Arena *arena, const char *text, size_t length) {
    return memcpy(arena_alloc(arena, length + 1, 1), text, length);
}

void *arena_grow(Arena *arena, const void *items, int *capacity, size_t size) {
    if (*capacity > INT_MAX / 2) fail(KF_NO_RESOURCES, "out of memory: a list is too long");
    int larger = MAX(4, *capacity * 2);
    void *moved = arena_alloc(arena, (size_t)larger, size);
    if (items) memcpy(moved, items, (size_t)*capacity * size);
    *capacity = larger;
    return moved;
}

void arena_free(Arena *arena) {
    for (struct Chunk *chunk = arena->chunks, *older; chunk; chunk = older) {
        older = chunk->older;
        free(chunk);
    }
    *arena = (Arena){0};
}
