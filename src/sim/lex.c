#include "sim/lex.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 64, MAX_TOKEN = 1 << 20, MAX_NUMBER = 400 };

void ptx_fail(kf_status status, int line, const char *format, ...) {
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fail(status, "PTX line %d: %s", line, message);
}

void ptx_expected(const Lexer *lexer, const char *what) {
    Token token = lexer->token;
    if (token.kind == TOKEN_END)
        ptx_fail(KF_BAD_INPUT, token.line, "expected %s, but the text ends", what);
    ptx_fail(KF_BAD_INPUT, token.line, "expected %s, not `%.*s`", what, SPELLED(token));
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) {
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$';
}
static bool in_name(char c) { return is_letter(c) || is_digit(c); }

static const char *skip_blanks(Lexer *lexer) {
    for (const char *at = lexer->next;;) {
        if (*at && strchr(" \t\r\n\f\v", *at)) {
            lexer->line += *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            int opened = lexer->line;
            for (at += 2; at[0] != '*' || at[1] != '/'; at++) {
                if (!*at) ptx_fail(KF_BAD_INPUT, opened, "a comment is never closed");
                lexer->line += *at == '\n';
            }
            at += 2;
        } else {
            return at;
        }
    }
}

static const char *name_end(const char *at, bool with_dots) {
    for (;;) {
        if (in_name(*at) || (with_dots && *at == '.' && in_name(at[1])))
            at++;
        else if (at[0] == ':' && at[1] == ':')
            at += 2;
        else
            return at;
    }
}

static const char *number_end(const char *start) {
    bool decimal = start[0] != '0' || !start[1] || !strchr("xXfFdDbB", start[1]);
    const char *at = start + 1;
    while (in_name(*at) || *at == '.' ||
           (decimal && (*at == '+' || *at == '-') && (at[-1] | 32) == 'e'))
        at++;
    return at;
}

Token ptx_advance(Lexer *lexer) {
    const char *start = skip_blanks(lexer), *end = start + 1;
    TokenKind kind = TOKEN_MARK;
    if (!*start) {
        kind = TOKEN_END, end = start;
    } else if (is_letter(*start) || (*start == '%' && in_name(*end))) {
        kind = TOKEN_WORD, end = name_end(end, true);
    } else if (*start == '.' && is_letter(*end)) {
        kind = TOKEN_DIRECTIVE, end = name_end(end, false);
    } else if (is_digit(*start) || (*start == '.' && is_digit(*end))) {
        kind = TOKEN_NUMBER, end = number_end(start);
    } else if (*start == '"') {
        for (kind = TOKEN_STRING, start++; *end != '"'; end++) {
            end += *end == '\\';
            if (!*end || *end == '\n')
                ptx_fail(KF_BAD_INPUT, lexer->line, "a string is never closed");
        }
    } else if (!strchr("{}()[]<>,;:@!|&^~+-*/%=", *start)) {
        ptx_fail(KF_BAD_INPUT, lexer->line, "unexpected byte 0x%02x", (unsigned char)*start);
    } else if ((*start == '<' || *start == '>') && *end == *start) {
        end++;
    }
    if (end - start > MAX_TOKEN) ptx_fail(KF_BAD_INPUT, lexer->line, "a token is too long");
    Token previous = lexer->token;
    lexer->token = (Token){kind, start, (int)(end - start), lexer->line};
    lexer->next = end + (kind == TOKEN_STRING);
    return previous;
}

Lexer ptx_lexer(const char *text) {
    Lexer lexer = {strncmp(text, "\xef\xbb\xbf", 3) == 0 ? text + 3 : text, 1};
    ptx_advance(&lexer);
    return lexer;
}

bool ptx_is(Token token, const char *text) {
    return token.kind != TOKEN_STRING && (!token.length || *token.text == *text) &&
           strncmp(token.text, text, (size_t)token.length) == 0 && !text[token.length];
}

int ptx_among(Token token, const char *words) {
    for (int place = 0; *words; place++) {
        size_t length = strcspn(words, " ");
        if (token.kind != TOKEN_STRING && length == (size_t)token.length &&
            memcmp(words, token.text, length) == 0)
            return place;
        words += length + (words[length] == ' ');
    }
    return -1;
}

bool ptx_accept(Lexer *lexer, const char *text) {
    if (!ptx_is(lexer->token, text)) return false;
    ptx_advance(lexer);
    return true;
}

void ptx_expect(Lexer *lexer, const char *text) {
    if (ptx_accept(lexer, text)) return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "`%s`", text);
    ptx_expected(lexer, quoted);
}

Token ptx_word(Lexer *lexer, const char *what) {
    if (lexer->token.kind != TOKEN_WORD) ptx_expected(lexer, what);
    return ptx_advance(lexer);
}

// ---- Numbers ----

static _Noreturn void bad_number(Token token) {
    ptx_fail(KF_BAD_INPUT, token.line, "`%.*s` is not a valid number", SPELLED(token));
}

static uint64_t digits(Token token, int from, int to, unsigned base) {
    uint64_t value = 0;
    if (from >= to) bad_number(token);
    for (int i = from; i < to; i++) {
        char c = token.text[i];
        unsigned digit = is_digit(c) ? (unsigned)(c - '0') : (unsigned)((c | 32) - 'a' + 10);
        if (digit >= base || __builtin_mul_overflow(value, base, &value) ||
            __builtin_add_overflow(value, digit, &value))
            bad_number(token);
    }
    return value;
}

static Number decimal_fraction(Token token) {
    char text[MAX_NUMBER + 1] = "", *end;
    if (token.length > MAX_NUMBER) bad_number(token);
    memcpy(text, token.text, (size_t)token.length);
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); // The host's may have a decimal comma.
    if (!plain) fail(KF_NO_RESOURCES, "out of memory");
    double value = strtod_l(text, &end, plain);
    freelocale(plain);
    if (*end) bad_number(token);
    Number number = {NUMBER_F64};
    memcpy(&number.bits, &value, sizeof value);
    return number;
}

static Number literal(Token token) {
    int prefix = token.length > 1 && token.text[0] == '0' ? token.text[1] | 32 : 0;
    if (prefix == 'f' || prefix == 'd') {
        if (token.length != (prefix == 'f' ? 10 : 18)) bad_number(token);
        return (Number){prefix == 'f' ? NUMBER_F32 : NUMBER_F64,
                        digits(token, 2, token.length, 16)};
    }
    int end = token.length - (token.text[token.length - 1] == 'U');
    if (prefix == 'x' || prefix == 'b')
        return (Number){NUMBER_INTEGER, digits(token, 2, end, prefix == 'x' ? 16 : 2)};
    for (int i = 0; i < end; i++)
        if (!is_digit(token.text[i])) return decimal_fraction(token);
    return (Number){NUMBER_INTEGER, digits(token, 0, end, prefix ? 8 : 10)};
}

static uint64_t integer_of(const Lexer *lexer, Number number) {
    if (number.kind != NUMBER_INTEGER)
        ptx_fail(KF_UNSUPPORTED, lexer->token.line, "arithmetic on floating-point constants");
    return number.bits;
}

static Number unary(Lexer *lexer) {
    if (lexer->token.kind == TOKEN_NUMBER) return literal(ptx_advance(lexer));
    if (ptx_accept(lexer, "WARP_SZ")) return (Number){NUMBER_INTEGER, 32};
    if (ptx_among(lexer->token, "( - + ~ !") < 0) ptx_expected(lexer, "a number");
    Token mark = ptx_advance(lexer);
    if (++lexer->depth > MAX_NESTING)
        ptx_fail(KF_UNSUPPORTED, mark.line, "an expression may nest at most %d deep", MAX_NESTING);
    Number number = *mark.text == '(' ? ptx_expression(lexer) : unary(lexer);
    lexer->depth--;
    switch (*mark.text) {
    case '(': ptx_expect(lexer, ")"); break;
    case '~': number.bits = ~integer_of(lexer, number); break;
    case '!': number.bits = !integer_of(lexer, number); break;
    case '-':
        number.bits = number.kind == NUMBER_INTEGER
                          ? -number.bits
                          : number.bits ^ 1ULL << (number.kind == NUMBER_F32 ? 31 : 63);
        break;
    default: break;
    }
    return number;
}

static uint64_t apply(Token mark, uint64_t a, uint64_t b) {
    switch (*mark.text) {
    case '|': return a | b;
    case '^': return a ^ b;
    case '&': return a & b;
    case '<': return a << b % 64;
    case '>': return (uint64_t)((int64_t)a >> b % 64);
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    default: break;
    }
    if (!b) ptx_fail(KF_BAD_INPUT, mark.line, "a constant is divided by zero");
    if (*mark.text == '%') return a % b;
    return b == ~0ULL ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static Number binary(Lexer *lexer, size_t level) {
    static const char *const levels[] = {"|", "^", "&", "<< >>", "+ -", "* / %"};
    if (level == sizeof levels / sizeof *levels) return unary(lexer);
    Number left = binary(lexer, level + 1);
    while (ptx_among(lexer->token, levels[level]) >= 0) {
        Token mark = ptx_advance(lexer);
        uint64_t right = integer_of(lexer, binary(lexer, level + 1));
        left.bits = apply(mark, integer_of(lexer, left), right);
    }
    return left;
}

Number ptx_expression(Lexer *lexer) { return binary(lexer, 0); }

uint64_t ptx_count(Lexer *lexer, uint64_t limit, const char *what) {
    if (lexer->token.kind != TOKEN_NUMBER) ptx_expected(lexer, what);
    Number number = literal(lexer->token);
    if (number.kind != NUMBER_INTEGER) ptx_expected(lexer, what);
    if (number.bits > limit)
        ptx_fail(KF_BAD_INPUT, lexer->token.line, "%s may be at most %llu, not %llu", what,
                 (unsigned long long)limit, (unsigned long long)number.bits);
    ptx_advance(lexer);
    return number.bits;
}
