#include "lang/lexer.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Source *source;
    Place next;
    VEC(Token) tokens;
    VEC(Token) open; // brackets
} Lexer;

// The byte `ahead` of the next one, or -1 past the end.
static int peek(const Lexer *lexer, int ahead) {
    int at = lexer->next.offset + ahead;
    return at < lexer->source->length ? (unsigned char)lexer->source->text[at] : -1;
}

static bool looking_at(const Lexer *lexer, const char *text) {
    for (int i = 0; text[i]; i++)
        if (peek(lexer, i) != (unsigned char)text[i]) return false;
    return true;
}

static bool is_one_of(int c, const char *set) { return c > 0 && strchr(set, c); }
static bool is_digit(int c) { return c >= '0' && c <= '9'; }
static bool is_word(int c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}

static void advance(Lexer *lexer, int bytes) {
    for (; bytes > 0; bytes--, lexer->next.offset++)
        lexer->next.column += (peek(lexer, 0) & 0xc0) != 0x80;
}

static void pass_line_end(Lexer *lexer) {
    int length = looking_at(lexer, "\r\n") ? 2 : 1;
    lexer->next = (Place){lexer->next.line + 1, 1, lexer->next.offset + length};
}

static const char *take(Lexer *lexer, int length) {
    if (length > MAX_NAME_BYTES)
        fail(KF_UNSUPPORTED, "a name, number or string may have at most %d bytes", MAX_NAME_BYTES);
    const char *start = lexer->source->text + lexer->next.offset;
    advance(lexer, length);
    return arena_string(lexer->source->arena, start, (size_t)length);
}

bool read_real(const char *text, double *value) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) fail(KF_NO_RESOURCES, "out of memory");
    char *end;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && !*end;
}

static Token number(Lexer *lexer) {
    int prefix = peek(lexer, 0) == '0' ? peek(lexer, 1) | ('a' - 'A') : 0, length = 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    while (is_word(peek(lexer, length)) || peek(lexer, length) == '.' ||
           (base == 10 && is_one_of(peek(lexer, length), "+-") &&
            is_one_of(peek(lexer, length - 1), "eE")))
        length++;
    Token token = {TOKEN_INT, .text = take(lexer, length)};
    char digits[MAX_NAME_BYTES + 1] = "", *end = digits;
    for (const char *c = token.text + (base == 10 ? 0 : 2); *c; c++)
        if (*c != '_') *end++ = *c;

    bool whole = *digits && !strpbrk(digits, "xX");
    if (base == 10 && strpbrk(digits, ".eE")) {
        token.kind = TOKEN_FLOAT;
        whole &= read_real(digits, &token.real);
        if (whole && isinf(token.real)) fail(KF_BAD_INPUT, "%s does not fit in f64", token.text);
    } else {
        errno = 0;
        token.integer = strtoll(digits, &end, base);
        whole &= !*end;
        if (whole && errno) fail(KF_BAD_INPUT, "%s does not fit in i64", token.text);
    }
    if (!whole) fail(KF_BAD_INPUT, "'%s' is not a number", token.text);
    return token;
}

static Token string(Lexer *lexer) {
    int quote = peek(lexer, 0), length = 0;
    advance(lexer, 1);
    for (int c; (c = peek(lexer, length)) != quote; length++) {
        if (c < 0 || is_one_of(c, "\r\n")) fail(KF_BAD_INPUT, "this string is never closed");
        if (c < ' ' || c > '~' || c == '\\')
            fail(KF_BAD_INPUT, "a string holds only printable ASCII, with no escapes");
    }
    Token token = {TOKEN_STRING, .text = take(lexer, length)};
    advance(lexer, 1);
    return token;
}

static _Noreturn void unclosed(const Lexer *lexer) {
    const Token *opener = &lexer->open.items[lexer->open.count - 1];
    FAIL_AT(lexer->source, opener->place, "this '%s' is never closed", opener->text);
}

static int innermost_bracket(const Lexer *lexer) {
    return lexer->open.count ? *lexer->open.items[lexer->open.count - 1].text : 0;
}

static void match_bracket(Lexer *lexer, Token token) {
    int c = (unsigned char)*token.text;
    if (is_one_of(c, "([{")) PUSH(lexer->source->arena, lexer->open, token);
    if (!is_one_of(c, ")]}")) return;
    int inner = innermost_bracket(lexer), wanted = c == ')' ? '(' : c == ']' ? '[' : '{';
    if (inner != wanted && is_one_of(inner, "([")) unclosed(lexer);
    if (inner != wanted) fail(KF_BAD_INPUT, "this '%c' closes nothing", c);
    lexer->open.count--;
}

static Token symbol(Lexer *lexer) {
    static const char *const symbols[] = {
        "...", "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "->", "<=", ">=",
        "==",  "!=",  "+=",  "-=",  "*=",  "/=", "%=", "@=", "&=", "|=", "^=", "+",
        "-",   "*",   "/",   "%",   "@",   "&",  "|",  "^",  "~",  "<",  ">",  "=",
        "(",   ")",   "[",   "]",   "{",   "}",  ",",  ":",  ";",  "."};
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        if (!looking_at(lexer, symbols[i])) continue;
        Token token = {TOKEN_SYMBOL, lexer->next, symbols[i]};
        match_bracket(lexer, token);
        advance(lexer, (int)strlen(symbols[i]));
        return token;
    }
    int c = peek(lexer, 0);
    if (c > 0x7f) fail(KF_BAD_INPUT, "characters outside ASCII may appear only in comments");
    if (c < ' ' || c == 0x7f) fail(KF_BAD_INPUT, "unexpected control character 0x%02x", c);
    fail(KF_BAD_INPUT, "unexpected character '%c'", c);
}

// Passes spaces, comments, and line ends that do not end a statement.
static void pass_blanks(Lexer *lexer) {
    for (;;) {
        int c = peek(lexer, 0);
        if (is_one_of(c, " \t\f")) {
            advance(lexer, 1);
        } else if (looking_at(lexer, "\xc2\xa0")) { // A no-break space, as pasted from a web page.
            advance(lexer, 2);
        } else if (c == '#') {
            while (peek(lexer, 0) >= 0 && !is_one_of(peek(lexer, 0), "\r\n")) advance(lexer, 1);
        } else if (c == '\\' && is_one_of(peek(lexer, 1), "\r\n")) {
            advance(lexer, 1);
            pass_line_end(lexer);
        } else if (is_one_of(c, "\r\n") && is_one_of(innermost_bracket(lexer), "([")) {
            pass_line_end(lexer);
        } else {
            return;
        }
    }
}

static Token next_token(Lexer *lexer) {
    int c = peek(lexer, 0), length = 0;
    if (c < 0) return (Token){TOKEN_END, .text = ""};
    if (is_one_of(c, "\r\n")) {
        pass_line_end(lexer);
        return (Token){TOKEN_NEWLINE, .text = ""};
    }
    if (is_digit(c) || (c == '.' && is_digit(peek(lexer, 1)))) return number(lexer);
    if (is_one_of(c, "'\"")) return string(lexer);
    while (is_word(peek(lexer, length))) length++;
    return length ? (Token){TOKEN_NAME, .text = take(lexer, length)} : symbol(lexer);
}

const Token *tokenize(Source *source) {
    Lexer lexer = {source, {1, 1, 0}};
    if (is_utf16(source->text, (size_t)source->length)) fail(KF_BAD_INPUT, UTF16_COMPLAINT);
    if (looking_at(&lexer, "\xef\xbb\xbf")) {
        source->text += 3;
        source->length -= 3;
    }
    Token token;
    do {
        pass_blanks(&lexer);
        source->at = lexer.next;
        token = next_token(&lexer);
        token.place = source->at;
        PUSH(source->arena, lexer.tokens, token);
    } while (token.kind != TOKEN_END);
    if (lexer.open.count) unclosed(&lexer);
    return lexer.tokens.items;
}
