// The functions that the driver provides: what printf and assert call.
#include "sim/parser.h"
#include "sim/real.h"

#include <stdlib.h>

enum { MAX_STRING = 4096, MAX_PRINTED = 1 << 20, MAX_WIDTH = 512 };

typedef struct {
    Warp *warp;
    const Inst *inst;
    unsigned lane;
    uint64_t next_value; // the address of printf's next argument
    int values;
} Reader;

static uint64_t read_at(const Reader *reader, uint64_t address, uint32_t size) {
    Request request = {reader->inst, lane_bit[reader->lane], size, SPACE_GENERIC};
    request.low[reader->lane] = (uint32_t)address;
    request.high[reader->lane] = (uint32_t)(address >> 32);
    Span span;
    sim_next_span(reader->warp, &request, &request.mask, false, &span);
    uint64_t value = 0;
    memcpy(&value, span.buffer->data + span.start + span.offset[reader->lane], size);
    return value;
}

static uint64_t argument(const Reader *reader, int index, uint32_t size) {
    const Extents *arguments = &reader->inst->call->arguments;
    if (index >= arguments->count) return 0;
    return read_at(
        reader, WINDOW(WINDOW_LOCAL) + reader->warp->path->stack + arguments->items[index].offset,
        size);
}

static void read_string(const Reader *reader, uint64_t address, char *string) {
    int length = 0;
    while (address && length < MAX_STRING - 1 &&
           (string[length] = (char)read_at(reader, address + length, 1)))
        length++;
    string[length] = 0;
}

static uint64_t next_value(Reader *reader, uint32_t size) {
    uint64_t address = (reader->next_value + size - 1) / size * size;
    reader->next_value = address + size;
    reader->values++;
    return read_at(reader, address, size);
}

static int read_width(Reader *reader, const char **format) {
    if (**format == '*') {
        ++*format;
        int width = (int)next_value(reader, 4);
        return MAX(MIN(width, MAX_WIDTH), -MAX_WIDTH);
    }
    int width = 0;
    for (; **format >= '0' && **format <= '9'; ++*format)
        width = MIN(10 * width + **format - '0', MAX_WIDTH);
    return width;
}

// Prints one conversion, through a format that is rebuilt from its checked parts.
static const char *print_value(Reader *reader, Text *text, const char *format) {
    char spec[32] = "%", string[MAX_STRING];
    size_t flags = strspn(format, "-+ #0");
    char *end = (char *)memcpy(spec + 1, format, MIN(flags, 5)) + MIN(flags, 5);
    format += flags;
    int width = read_width(reader, &format), precision = -1;
    if (*format == '.') format++, precision = read_width(reader, &format);
    uint32_t size = *format && strchr("lzjt", *format) ? 8 : 4;
    Type type = size == 8 ? T_U64 : *format != 'h' ? T_U32 : format[1] == 'h' ? T_U8 : T_U16;
    format += strspn(format, "hlzjtL");
    char letter = *format;
    if (!letter) return format;
    end = stpcpy(end, strchr("diouxX", letter) ? "*.*ll" : "*.*");
    *end = letter;
    if (strchr("diouxX", letter)) {
        if (letter == 'd' || letter == 'i') type += T_S8 - T_U8;
        text_printf(text, spec, width, precision,
                    (long long)extend(type, next_value(reader, size)));
    } else if (strchr("fFeEgGaA", letter)) {
        text_printf(text, spec, width, precision, as_f64(next_value(reader, 8)));
    } else if (letter == 's') {
        read_string(reader, next_value(reader, 8), string);
        text_printf(text, spec, width, precision, string);
    } else if (letter == 'p') {
        text_printf(text, "0x%llx", (unsigned long long)next_value(reader, 8));
    } else {
        text_printf(text, "%*c", width, letter == 'c' ? (char)next_value(reader, 4) : letter);
    }
    return format + 1;
}

static void run_vprintf(Warp *warp, const Inst *inst) {
    Text *text = &warp->cluster->printed;
    EACH_LANE (l, warp->mask) {
        Reader reader = {warp, inst, l};
        char format[MAX_STRING] = "";
        if (text->length < MAX_PRINTED) read_string(&reader, argument(&reader, 0, 8), format);
        reader.next_value = argument(&reader, 1, 8);
        for (const char *at = format; *at;) {
            size_t plain = strcspn(at, "%");
            text_printf(text, "%.*s", (int)plain, at);
            at = at[plain] ? print_value(&reader, text, at + plain + 1) : at + plain;
        }
        EACH (result, inst->call->results) {
            for (uint32_t i = 0; i < MIN(result->size, 4); i++) {
                uint32_t at = local_offset(warp->path->stack + result->offset + i, l);
                warp->local.data[at] = (uint8_t)(reader.values >> 8 * i);
                warp->local.states[at] = BYTE_DEFINED;
            }
        }
    }
}

static void run_assertfail(Warp *warp, const Inst *inst) {
    Reader reader = {warp, inst, first_lane(warp->mask)};
    char condition[MAX_STRING];
    read_string(&reader, argument(&reader, 0, 8), condition);
    sim_raise(warp, inst, reader.lane, SIM_FAULT_ASSERT, "the assertion `%.800s` failed",
              condition);
}

Handler *sim_builtin(const Function *function) {
    if (strcmp(function->name, "vprintf") == 0) return run_vprintf;
    return strcmp(function->name, "__assertfail") == 0 ? run_assertfail : NULL;
}
