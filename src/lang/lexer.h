// Cuts a text into tokens.
#pragma once

#include "lang/source.h"

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE, // never inside ( ) or [ ]
    TOKEN_NAME,
    TOKEN_INT,
    TOKEN_FLOAT,
    TOKEN_STRING,
    TOKEN_SYMBOL,
} TokenKind;

typedef struct {
    TokenKind kind;
    Place place;
    const char *text; // as written; a string's is without its quotes
    union {
        int64_t integer;
        double real;
    };
} Token;

// The last token is TOKEN_END, and brackets are balanced. Drops a byte order mark from `source`.
const Token *tokenize(Source *source);
// Reads all of `text` as a real number, whatever the host's locale is.
bool read_real(const char *text, double *value);
