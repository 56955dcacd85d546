#include "base/text.h"

#include <stdio.h>
#include <string.h>

static void reserve(Text *text, size_t extra) {
    if (text->length + extra < text->capacity) return;
    size_t capacity = 2 * (text->length + extra) + 1;
    char *chars = arena_alloc(text->arena, capacity, 1);
    if (text->chars) memcpy(chars, text->chars, text->length);
    text->chars = chars;
    text->capacity = capacity;
}

void text_append(Text *text, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    reserve(text, 15);
    size_t room = text->capacity - text->length;
    size_t length = (size_t)vsnprintf(text->chars + text->length, room, format, args);
    if (length >= room) {
        reserve(text, length);
        vsnprintf(text->chars + text->length, length + 1, format, again);
    }
    va_end(again);
    text->length += length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    text_append(text, format, args);
    va_end(args);
}

const char *text_string(const Text *text) { return text->chars ? text->chars : ""; }

const char *formatted(Arena *arena, const char *format, ...) {
    Text text = {arena};
    va_list args;
    va_start(args, format);
    text_append(&text, format, args);
    va_end(args);
    return text.chars;
}

bool is_utf16(const char *bytes, size_t length) {
    if (length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)))
        return true;
    return length >= 4 && !bytes[0] != !bytes[1] && !bytes[0] == !bytes[2] &&
           !bytes[1] == !bytes[3];
}
