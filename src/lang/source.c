#include "lang/source.h"

const char *place_string(const Source *source, Place place) {
    if (!place.line) return source->path;
    return formatted(source->arena, "%s:%d:%d", source->path, place.line, place.column);
}

static bool ends_line(char c) { return c == '\n' || c == '\r'; }
static bool continues_character(char c) { return (c & 0xc0) == 0x80; }

// The length of the UTF-8 character at `at`, or 0 if it is malformed or a control character.
static int printable_length(const Source *source, int at) {
    const unsigned char *bytes = (const unsigned char *)source->text + at;
    if (*bytes < 0x80) return (*bytes >= ' ' && *bytes != 0x7f) || *bytes == '\t';
    int length = *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : 2;
    if (*bytes < 0xc2 || *bytes > 0xf4 || length > source->length - at) return 0;
    unsigned code = *bytes & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if (!continues_character((char)bytes[i])) return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    static const unsigned least[] = {0, 0, 0xa0, 0x800, 0x10000};
    return code >= least[length] && code <= 0x10ffff && code >> 11 != 0x1b ? length : 0;
}

const char *source_complaint(const Source *source, const char *message) {
    enum { SHOWN_BYTES = 100 }; // on each side of the caret
    Text text = {source->arena}, indent = {source->arena};
    text_printf(&text, "%s: %s", place_string(source, source->at), message);
    if (!source->at.line) return text_string(&text);

    int caret = source->at.offset, start = caret;
    while (start && caret - start < SHOWN_BYTES && !ends_line(source->text[start - 1])) start--;
    while (start < caret && continues_character(source->text[start])) start++;
    text_printf(&text, "\n");
    for (int at = start; at < MIN(source->length, caret + SHOWN_BYTES);) {
        if (ends_line(source->text[at])) break;
        int length = printable_length(source, at);
        text_printf(&text, "%.*s", MAX(length, 1), length ? source->text + at : "?");
        if (at < caret) text_printf(&indent, "%c", source->text[at] == '\t' ? '\t' : ' ');
        at += MAX(length, 1);
    }
    text_printf(&text, "\n%s^", text_string(&indent));
    return text_string(&text);
}
