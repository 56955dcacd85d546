// What the two halves of the parser share.
#pragma once

#include "lang/lexer.h"
#include "lang/syntax.h"

#include <string.h>

typedef struct {
    Source *source;
    const Token *next;
    int depth;
    bool in_kernel;
    int loops; // around the next statement
} Parser;

static inline bool is(const Token *token, const char *text) {
    return (token->kind == TOKEN_SYMBOL || token->kind == TOKEN_NAME) && !strcmp(token->text, text);
}

static inline bool accept(Parser *parser, const char *text) {
    bool found = is(parser->next, text);
    parser->next += found;
    return found;
}

// A word that is a keyword only before a name, and so is not reserved.
static inline bool accept_prefix(Parser *parser, const char *text) {
    return is(parser->next, text) && parser->next[1].kind == TOKEN_NAME && accept(parser, text);
}

// ---- parser.c ----

_Noreturn void expected(const Parser *parser, const char *what);
void expect(Parser *parser, const char *text);
const char *expect_name(Parser *parser, const char *what);
// Passes the comma after an item, which the last one may do without.
void end_item(Parser *parser, const char *closer);
bool at_statement_end(const Parser *parser);
void pass_separators(Parser *parser);
// Adds one to the depth, which the caller takes off again.
void nest(Parser *parser, const char *what);
// A node at the next token.
Syntax *new_syntax(const Parser *parser, SyntaxKind kind);
Syntax *with_part(const Parser *parser, Syntax *whole, Syntax *part);

// An expression whose operators all bind tighter than `binds`.
Syntax *parse_operators(Parser *parser, int binds);
Syntax *parse_expression(Parser *parser);
Syntax *parse_expressions(Parser *parser);
Syntax *parse_list(Parser *parser);
kf_dtype parse_dtype(Parser *parser);
Statement parse_statement(Parser *parser);

// ---- parser_kernel.c ----

// An expression with `if`, `or`, `and` and `not`.
Syntax *parse_choice(Parser *parser);
// All that follows a kernel's parameters.
void parse_kernel(Parser *parser, Definition *definition);
