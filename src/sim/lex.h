// PTX text as tokens, and the constant expressions made of them.
#pragma once

#include "base/fail.h"

typedef enum {
    TOKEN_END,
    TOKEN_WORD,      // a name, or an instruction with its modifiers
    TOKEN_DIRECTIVE, // ".reg", with the dot
    TOKEN_NUMBER,
    TOKEN_STRING, // without the quotes
    TOKEN_MARK,
} TokenKind;

typedef struct {
    TokenKind kind;
    const char *text;
    int length, line;
} Token;

// For "%.*s". A long token is cut short.
#define SPELLED(token) ((token).length < 200 ? (token).length : 200), (token).text

typedef struct {
    const char *next;
    int line, depth;
    Token token; // the one in hand
} Lexer;

typedef struct {
    enum { NUMBER_INTEGER, NUMBER_F32, NUMBER_F64 } kind;
    uint64_t bits;
} Number;

_Noreturn void ptx_fail(kf_status status, int line, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void ptx_expected(const Lexer *lexer, const char *what);

Lexer ptx_lexer(const char *text);
// Returns the token in hand, and moves on.
Token ptx_advance(Lexer *lexer);
bool ptx_is(Token token, const char *text);
// The token's place among words that are separated by spaces, or -1.
int ptx_among(Token token, const char *words);
bool ptx_accept(Lexer *lexer, const char *text);
void ptx_expect(Lexer *lexer, const char *text);
Token ptx_word(Lexer *lexer, const char *what);
Number ptx_expression(Lexer *lexer);
// A literal integer of at most `limit`.
uint64_t ptx_count(Lexer *lexer, uint64_t limit, const char *what);
