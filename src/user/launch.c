// Expressions are evaluated as they are read, by C's rules, in 64-bit integers and doubles.
#include "user/launch.h"

#include "base/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define SPACE " \t\r\n"

typedef struct {
    Arena *arena;
    const Scope *scope;
    const char *text, *at; // `at` is where a failure points
    int depth;
    Launches *launches;
    int64_t amount;
} Reader;

static bool comes(Reader *r, const char *mark) {
    r->at += strspn(r->at, SPACE);
    return !strncmp(r->at, mark, strlen(mark));
}

static bool take(Reader *r, const char *mark) {
    if (!comes(r, mark)) return false;
    r->at += strlen(mark);
    return true;
}

static void expect(Reader *r, const char *mark) {
    if (!take(r, mark)) fail(KF_BAD_INPUT, "expected '%s'", mark);
}

// What has been read since `start`, without the space around it.
static const char *since(const Reader *r, const char *start) {
    const char *end = r->at;
    while (start < end && isspace((unsigned char)*start)) start++;
    while (start < end && isspace((unsigned char)end[-1])) end--;
    return arena_string(r->arena, start, (size_t)(end - start));
}

static const char *take_all(Reader *r, const char *characters) {
    const char *start = r->at += strspn(r->at, SPACE);
    r->at += strspn(r->at, characters);
    return since(r, start);
}

// ---- Expressions ----

static Operand integer(int64_t value) {
    return (Operand){OPERAND_INTEGER, "", KF_I64, value, (double)value};
}

static Operand real(double value) { return (Operand){OPERAND_REAL, "", KF_F64, 0, value}; }

static Operand number(Operand operand) {
    if (operand.kind > OPERAND_REAL) fail(KF_BAD_INPUT, "'%s' is not a number", operand.text);
    return operand;
}

static Operand literal(Reader *r) {
    char *end, *real_end;
    errno = 0;
    int64_t whole = strtoll(r->at, &end, 0);
    bool too_large = errno != 0;
    double value = strtod(r->at, &real_end);
    bool is_real = real_end > end;
    if (is_real ? isinf(value) : too_large) fail(KF_BAD_INPUT, "the number is too large");
    r->at = is_real ? real_end : end;
    if (!is_real) r->at += strspn(r->at, "uUlL");
    if (is_real && (*r->at == 'f' || *r->at == 'F')) {
        value = (float)value;
        r->at++;
    }
    return is_real ? real(value) : integer(whole);
}

static Operand combine(char op, Operand a, Operand b) {
    if (number(a).kind + number(b).kind != OPERAND_INTEGER) {
        switch (op) {
        case '+': return real(a.real + b.real);
        case '-': return real(a.real - b.real);
        case '*': return real(a.real * b.real);
        case '/': return real(a.real / b.real);
        case 'm': return real(fmin(a.real, b.real));
        case 'M': return real(fmax(a.real, b.real));
        default: fail(KF_BAD_INPUT, "this operator takes integers");
        }
    }
    int64_t x = a.integer, y = b.integer, result = 0;
    bool overflow = false;
    if ((op == '/' || op == '%') && !y) fail(KF_BAD_INPUT, "division by zero");
    if ((op == '<' || op == '>') && (y < 0 || y > 62))
        fail(KF_BAD_INPUT, "cannot shift by %" PRId64, y);
    switch (op) {
    case '+': overflow = __builtin_add_overflow(x, y, &result); break;
    case '-': overflow = __builtin_sub_overflow(x, y, &result); break;
    case '*': overflow = __builtin_mul_overflow(x, y, &result); break;
    case '<': overflow = __builtin_mul_overflow(x, (int64_t)1 << y, &result); break;
    case '/': return y == -1 ? combine('*', a, b) : integer(x / y);
    case '%': return integer(y == -1 ? 0 : x % y);
    case '>': return integer(x >> y);
    case 'm': return integer(MIN(x, y));
    default: return integer(MAX(x, y));
    }
    if (overflow) fail(KF_BAD_INPUT, "the result does not fit in 64 bits");
    return integer(result);
}

static Operand expression(Reader *r);

static Operand call(Reader *r, const char *name) {
    Operand result;
    if (!strcmp(name, "sizeof")) {
        const char *type_name = take_all(r, WORD ": ");
        const CudaType *type = cuda_type(type_name);
        if (!type) fail(KF_BAD_INPUT, "the size of '%s' is not known here", type_name);
        result = integer((int64_t)type->lanes * dtype_size(type->dtype));
    } else {
        result = expression(r);
        expect(r, ",");
        result = combine(strcmp(name, "min") == 0 ? 'm' : 'M', result, expression(r));
    }
    expect(r, ")");
    return result;
}

static Operand named(Reader *r) {
    const char *start = r->at, *name = take_all(r, WORD);
    if (!*name) fail(KF_BAD_INPUT, "expected a name or a number");
    if (word_among(name, "min max sizeof") && take(r, "(")) return call(r, name);
    Spelling spelling = {r->arena, name};
    Text names = {r->arena};
    EACH (known, *r->scope) {
        if (!strcmp(known->text, name)) return *known;
        spelling_consider(&spelling, known->text);
        text_printf(&names, " %s", known->text);
    }
    if (word_among(name, "null nullptr NULL")) return (Operand){OPERAND_NULL, name};
    if (word_among(name, "true false")) return integer(*name == 't');
    r->at = start;
    fail(KF_BAD_INPUT, "there is no '%s'%s", name,
         spelling.best ? spelling_hint(&spelling)
                       : formatted(r->arena, "; the function has:%s", text_string(&names)));
}

static Operand primary(Reader *r) {
    if (r->depth++ > MAX_LAUNCH_NESTING)
        fail(KF_UNSUPPORTED, "an expression may nest at most %d deep", MAX_LAUNCH_NESTING);
    Operand result;
    if (take(r, "-")) {
        result = combine('*', integer(-1), primary(r));
    } else if (take(r, "(")) {
        result = expression(r);
        expect(r, ")");
    } else {
        bool digits = isdigit((unsigned char)r->at[*r->at == '.']);
        result = digits ? literal(r) : named(r);
    }
    r->depth--;
    return result;
}

static Operand binary(Reader *r, int level) {
    static const char *const levels[][4] = {{"<<", ">>"}, {"+", "-"}, {"*", "/", "%"}};
    if (level == COUNT_OF(levels)) return primary(r);
    Operand left = binary(r, level + 1);
    while (!comes(r, ">>>")) {
        const char *const *op = levels[level];
        while (*op && !take(r, *op)) op++;
        if (!*op) break;
        left = combine(**op, left, binary(r, level + 1));
    }
    return left;
}

static Operand expression(Reader *r) {
    const char *start = r->at;
    Operand result = binary(r, 0);
    result.text = since(r, start);
    return result;
}

static int64_t amount(Reader *r, int64_t most) {
    Operand value = expression(r);
    if (value.kind != OPERAND_INTEGER) fail(KF_BAD_INPUT, "'%s' is not an integer", value.text);
    if (value.integer < 0 || value.integer > most)
        fail(KF_BAD_INPUT, "'%s' is %" PRId64 ", and must be from 0 to %" PRId64, value.text,
             value.integer, most);
    return value.integer;
}

// ---- Launches ----

static void read_extent(Reader *r, uint32_t *extent) {
    const char *start = r->at;
    bool several = !strcmp(take_all(r, WORD), "dim3") && take(r, "(");
    if (!several) r->at = start;
    for (int d = 0; d < 3; d++)
        extent[d] = !d || (several && take(r, ",")) ? (uint32_t)amount(r, UINT32_MAX) : 1;
    if (several) expect(r, ")");
}

// Template arguments go into C++ text, so they may hold nothing that could end an expression.
static const char *read_templates(Reader *r) {
    if (comes(r, "<<<") || !comes(r, "<")) return "";
    const char *start = r->at;
    while (strncmp(r->at, "<<<", 3) != 0 && *r->at && strchr(WORD "<>:, \t()+-*/%.", *r->at))
        r->at++;
    const char *templates = since(r, start);
    if (templates[strlen(templates) - 1] != '>') fail(KF_BAD_INPUT, "expected '>' and then '<<<'");
    return templates;
}

static LaunchLine read_launch(Reader *r) {
    LaunchLine launch = {take_all(r, WORD ":$")};
    if (!*launch.name)
        fail(KF_BAD_INPUT, "expected a launch, such as name<<<blocks, threads>>>(x, y, n)");
    launch.templates = read_templates(r);
    expect(r, "<<<");
    read_extent(r, launch.grid);
    expect(r, ",");
    read_extent(r, launch.block);
    if (take(r, ",")) launch.shared_bytes = (uint32_t)amount(r, INT32_MAX);
    if (take(r, ",")) {
        Operand stream = expression(r);
        if (stream.kind != OPERAND_NULL && (stream.kind != OPERAND_INTEGER || stream.integer))
            fail(KF_BAD_INPUT, "the stream must be 0");
    }
    expect(r, ">>>");
    expect(r, "(");
    while (!take(r, ")")) {
        if (launch.arguments.count && !take(r, ",")) fail(KF_BAD_INPUT, "expected ',' or ')'");
        PUSH(r->arena, launch.arguments, expression(r));
    }
    return launch;
}

static void all_launches(void *context) {
    Reader *r = context;
    do {
        PUSH(r->arena, *r->launches, read_launch(r));
        take_all(r, ";" SPACE);
    } while (*r->at);
}

static void one_amount(void *context) {
    Reader *r = context;
    r->amount = amount(r, INT64_MAX);
    if (*r->at) fail(KF_BAD_INPUT, "expected an operator");
}

// A failure shows the text around its place, with a caret.
static void read_text(Reader *r, void (*body)(void *)) {
    enum { AROUND = 100 };
    kf_status status = attempt(body, r);
    if (status == KF_OK) return;
    const char *line = r->at;
    while (line > r->text && line[-1] != '\n' && r->at - line < AROUND) line--;
    int before = (int)(r->at - line), after = (int)MIN(strcspn(r->at, "\r\n"), AROUND);
    fail(status, "%s\n    %.*s\n    %*s^", failure_message(), before + after, line, before, "");
}

void read_launches(Arena *arena, const Scope *scope, const char *text, Launches *launches) {
    read_text(&(Reader){arena, scope, text, text, .launches = launches}, all_launches);
}

int64_t read_amount(Arena *arena, const Scope *scope, const char *text) {
    Reader reader = {arena, scope, text, text};
    read_text(&reader, one_amount);
    return reader.amount;
}
