// Text built up in an arena.
#pragma once

#include "base/arena.h"

#include <stdarg.h>

// Start with `Text text = {arena}`.
typedef struct {
    Arena *arena;
    char *chars;
    size_t length, capacity;
} Text;

void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_append(Text *text, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));
const char *text_string(const Text *text);
const char *formatted(Arena *arena, const char *format, ...) PRINTF_LIKE(2);

// By its byte order mark, or else by starting with two characters of ASCII.
bool is_utf16(const char *bytes, size_t length);
#define UTF16_COMPLAINT "the text is UTF-16: save it as UTF-8"
