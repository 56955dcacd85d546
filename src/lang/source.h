// A `.kf` text, and places in it for messages.
#pragma once

#include "base/text.h"

enum {
    MAX_SOURCE_BYTES = 1 << 20,
    MAX_NAME_BYTES = 255, // names, numbers and strings
    MAX_NESTING = 100,    // brackets and prefix operators
};

// Lines and columns count from 1, and columns count characters. Line 0 is the file as a whole.
typedef struct {
    int line, column, offset;
} Place;

// Every stage keeps `at` on what it is working on, so that any failure can be given its place.
typedef struct {
    Arena *arena;
    const char *path, *text;
    int length;
    Place at;
} Source;

#define FAIL_AT(source, place, ...) ((source)->at = (place), fail(KF_BAD_INPUT, __VA_ARGS__))

// "file:line:col"
const char *place_string(const Source *source, Place place);
// `message` at source->at, followed by that line and a caret.
const char *source_complaint(const Source *source, const char *message);
