// Memory that is freed all at once, and growable arrays inside it.
#pragma once

#include "base/fail.h"

// A zeroed Arena is empty and ready.
typedef struct {
    struct Chunk *chunks;
    char *next;
    size_t left, reserved;
} Arena;

// Zeroed and aligned to 16 bytes. Never NULL: exhaustion is a failure.
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *bytes, size_t size);
char *arena_string(Arena *arena, const char *text, size_t length);
void arena_free(Arena *arena);
void *arena_grow(Arena *arena, const void *items, int *capacity, size_t size);

#define NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_alloc(arena, (size_t)(count), sizeof(type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

// The item is evaluated first, so computing it may itself push to `vec`.
#define PUSH(arena, vec, ...)                                                                      \
    do {                                                                                           \
        __typeof__(*(vec).items) pushed_ = (__VA_ARGS__);                                          \
        if ((vec).count == (vec).capacity)                                                         \
            (vec).items = arena_grow(arena, (vec).items, &(vec).capacity, sizeof pushed_);         \
        (vec).items[(vec).count++] = pushed_;                                                      \
    } while (0)

// `item` points at each element in turn. The loop must not push to `vec`.
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared
#define EACH(item, vec)                                                                            \
    for (__typeof__(*(vec).items) *item = (vec).items; item && item < (vec).items + (vec).count;   \
         item++)
// NOLINTEND(bugprone-macro-parentheses)
