// Tokens to a syntax tree, by recursive descent. Operators bind as they do in Python.
#include "lang/parser.h"

#include "base/dtype.h"
#include "base/spelling.h"

#include <math.h>
#include <string.h>

enum { BINDS_COMPARISON = 1, BINDS_PREFIX = 8 };

typedef struct {
    const char *symbol, *function;
    int binds;
} Operator;

static const Operator operators[] = {
    {"<", "lt", 1},
    {"<=", "le", 1},
    {">", "gt", 1},
    {">=", "ge", 1},
    {"==", "eq", 1},
    {"!=", "ne", 1},
    {"|", "bitwise_or", 2},
    {"^", "bitwise_xor", 3},
    {"&", "bitwise_and", 4},
    {"<<", "bitwise_left_shift", 5},
    {">>", "bitwise_right_shift", 5},
    {"+", "add", 6},
    {"-", "sub", 6},
    {"*", "mul", 7},
    {"/", "div", 7},
    {"//", "floor_divide", 7},
    {"%", "remainder", 7},
    {"@", "matmul", 7},
    {"**", "pow", 9},
};

// Python's, which people will try, and which must stay free for the language to grow.
#define FOREIGN_WORDS "and or not if elif else for while in is def lambda import"
#define RESERVED_WORDS "fn mut return true True false False none None inf nan " FOREIGN_WORDS

static const char *advice_on(const Token *token, bool in_kernel) {
    if (is(token, "//") || (is(token, "/") && is(token + 1, "*"))) return ": comments start with #";
    if (is(token, "def")) return ": a function is written fn name(x: f32[n]) { ... }";
    if (token->kind != TOKEN_NAME) return "";
    if (in_kernel) return word_among(token->text, RESERVED_WORDS) ? ", a reserved word" : "";
    if (word_among(token->text, "and or not")) return ": use &, | and ~";
    if (word_among(token->text, "if elif else")) return ": choose with where(condition, a, b)";
    if (word_among(token->text, "for while")) return ": there are no loops outside a `kernel`";
    return word_among(token->text, RESERVED_WORDS) ? ", a reserved word" : "";
}

_Noreturn void expected(const Parser *parser, const char *what) {
    const Token *token = parser->next;
    if (token->kind == TOKEN_END || token->kind == TOKEN_NEWLINE)
        FAIL_AT(parser->source, token->place, "expected %s before the end of the %s", what,
                token->kind == TOKEN_END ? "file" : "line");
    FAIL_AT(parser->source, token->place, "expected %s, not '%s'%s", what, token->text,
            advice_on(token, parser->in_kernel));
}

void expect(Parser *parser, const char *text) {
    if (!accept(parser, text)) expected(parser, formatted(parser->source->arena, "'%s'", text));
}

const char *expect_name(Parser *parser, const char *what) {
    if (parser->next->kind != TOKEN_NAME || word_among(parser->next->text, RESERVED_WORDS))
        expected(parser, what);
    return parser->next++->text;
}

void end_item(Parser *parser, const char *closer) {
    if (!accept(parser, ",") && !is(parser->next, closer))
        expected(parser, formatted(parser->source->arena, "',' or '%s'", closer));
}

// ---- Expressions ----

Syntax *parse_expression(Parser *parser) {
    return parser->in_kernel ? parse_choice(parser) : parse_operators(parser, 0);
}

Syntax *new_syntax(const Parser *parser, SyntaxKind kind) {
    Syntax *syntax = NEW(parser->source->arena, Syntax);
    syntax->kind = kind;
    syntax->place = parser->next->place;
    return syntax;
}

Syntax *with_part(const Parser *parser, Syntax *whole, Syntax *part) {
    PUSH(parser->source->arena, whole->parts, part);
    return whole;
}

Syntax *parse_list(Parser *parser) {
    Syntax *list = new_syntax(parser, SYNTAX_LIST);
    expect(parser, "[");
    for (; !accept(parser, "]"); end_item(parser, "]"))
        with_part(parser, list, parse_expression(parser));
    return list;
}

// One expression, or several that commas make a list of.
Syntax *parse_expressions(Parser *parser) {
    Syntax *list = new_syntax(parser, SYNTAX_LIST), *first = parse_expression(parser);
    if (!is(parser->next, ",")) return first;
    with_part(parser, list, first);
    while (accept(parser, ",") && parser->next->kind != TOKEN_NEWLINE &&
           !word_among(parser->next->text, ") } ; ="))
        with_part(parser, list, parse_expression(parser));
    return list;
}

static void parse_arguments(Parser *parser, Syntax *call) {
    for (bool named = false; !accept(parser, ")"); end_item(parser, ")")) {
        const Token *first = parser->next;
        bool has_keyword = first->kind == TOKEN_NAME && is(first + 1, "=");
        if (named && !has_keyword)
            FAIL_AT(parser->source, first->place,
                    "a positional argument follows a keyword argument");
        named = has_keyword;
        parser->next += named ? 2 : 0;
        Syntax *argument = parse_expression(parser);
        argument->keyword = named ? first->text : NULL;
        with_part(parser, call, argument);
    }
}

static Syntax *parse_word(Parser *parser) {
    Syntax *syntax = new_syntax(parser, SYNTAX_NONE);
    const char *word = parser->next->text;
    if (word_among(word, "true True false False")) {
        syntax->kind = SYNTAX_BOOL;
        syntax->integer = word_among(word, "true True");
    } else if (word_among(word, "inf nan")) {
        syntax->kind = SYNTAX_FLOAT;
        syntax->real = *word == 'i' ? INFINITY : NAN;
    } else if (!word_among(word, "none None")) {
        syntax->text = expect_name(parser, "an expression");
        syntax->kind = accept(parser, "(") ? SYNTAX_CALL : SYNTAX_NAME;
        if (syntax->kind == SYNTAX_CALL) parse_arguments(parser, syntax);
        return syntax;
    }
    parser->next++;
    return syntax;
}

static Syntax *parse_atom(Parser *parser) {
    const Token *token = parser->next;
    if (token->kind == TOKEN_NAME) return parse_word(parser);
    if (is(token, "[")) return parse_list(parser);
    Syntax *syntax = new_syntax(parser, SYNTAX_LIST);
    if (accept(parser, "(")) {
        if (!is(parser->next, ")")) syntax = parse_expressions(parser);
        expect(parser, ")");
        return syntax;
    }
    switch (token->kind) {
    case TOKEN_INT: *syntax = (Syntax){SYNTAX_INT, token->place, .integer = token->integer}; break;
    case TOKEN_FLOAT: *syntax = (Syntax){SYNTAX_FLOAT, token->place, .real = token->real}; break;
    case TOKEN_STRING: *syntax = (Syntax){SYNTAX_STRING, token->place, token->text}; break;
    default: expected(parser, "an expression");
    }
    parser->next++;
    return syntax;
}

static Syntax *parse_bound(Parser *parser) {
    bool open = is(parser->next, ":") || is(parser->next, ",") || is(parser->next, "]");
    return open ? new_syntax(parser, SYNTAX_NONE) : parse_expression(parser);
}

static Syntax *parse_index(Parser *parser) {
    Syntax *index = new_syntax(parser, SYNTAX_ELLIPSIS);
    if (accept(parser, "...")) return index;
    Syntax *start = is(parser->next, ":") ? parse_bound(parser) : parse_expression(parser);
    if (!accept(parser, ":")) return start;
    index->kind = SYNTAX_SLICE;
    with_part(parser, index, start);
    with_part(parser, index, parse_bound(parser));
    return with_part(parser, index,
                     accept(parser, ":") ? parse_bound(parser) : new_syntax(parser, SYNTAX_NONE));
}

static Syntax *parse_postfix(Parser *parser) {
    Syntax *syntax = parse_atom(parser);
    for (;;) {
        if (accept(parser, ".")) {
            syntax = with_part(parser, new_syntax(parser, SYNTAX_ATTRIBUTE), syntax);
            syntax->text = expect_name(parser, "a name");
            if (!accept(parser, "(")) continue;
            syntax->kind = SYNTAX_METHOD;
            parse_arguments(parser, syntax);
        } else if (is(parser->next, "[")) {
            syntax = with_part(parser, new_syntax(parser, SYNTAX_SUBSCRIPT), syntax);
            parser->next++;
            do {
                with_part(parser, syntax, parse_index(parser));
                end_item(parser, "]");
            } while (!accept(parser, "]"));
        } else {
            return syntax;
        }
    }
}

static Syntax *parse_prefix(Parser *parser) {
    const Token *token = parser->next;
    if (!is(token, "-") && !is(token, "+") && !is(token, "~")) return parse_postfix(parser);
    Syntax *syntax = new_syntax(parser, SYNTAX_UNARY);
    syntax->text = is(token, "-") ? "neg" : is(token, "~") ? "bitwise_not" : NULL;
    parser->next++;
    return with_part(parser, syntax, parse_operators(parser, BINDS_PREFIX));
}

// The operator that `token` spells when followed by `suffix`, or NULL.
static const Operator *operator_of(const Token *token, const char *suffix) {
    for (int i = 0; token->kind == TOKEN_SYMBOL && i < COUNT_OF(operators); i++) {
        size_t length = strlen(operators[i].symbol);
        if (!strncmp(token->text, operators[i].symbol, length) &&
            !strcmp(token->text + length, suffix))
            return &operators[i];
    }
    return NULL;
}

void nest(Parser *parser, const char *what) {
    parser->source->at = parser->next->place;
    if (parser->depth++ > MAX_NESTING) // The outermost is nested in nothing.
        fail(KF_UNSUPPORTED, "%s may nest at most %d deep", what, MAX_NESTING);
}

Syntax *parse_operators(Parser *parser, int binds) {
    nest(parser, "an expression");
    Syntax *left = parse_prefix(parser);
    bool compared = false;
    for (const Operator *op; (op = operator_of(parser->next, "")) && op->binds > binds;) {
        if (compared)
            FAIL_AT(parser->source, parser->next->place,
                    "comparisons do not chain: write (a < b) & (b < c)");
        compared = op->binds == BINDS_COMPARISON;
        left = with_part(parser, new_syntax(parser, SYNTAX_BINARY), left);
        left->text = op->function;
        parser->next++;
        // A power groups from the right.
        with_part(parser, left, parse_operators(parser, MIN(op->binds, BINDS_PREFIX)));
    }
    parser->depth--;
    return left;
}

// ---- Statements and definitions ----

static void check_target(const Parser *parser, const Syntax *target, bool may_unpack) {
    if (target->kind == SYNTAX_LIST && may_unpack) {
        EACH (part, target->parts) check_target(parser, *part, true);
    } else if (target->kind != SYNTAX_NAME && target->kind != SYNTAX_SUBSCRIPT) {
        FAIL_AT(parser->source, target->place, "only a name or a subscript can be assigned to");
    }
}

Statement parse_statement(Parser *parser) {
    const Syntax *first = parse_expressions(parser);
    Statement statement = {parser->next->place, .value = first};
    const Operator *op = operator_of(parser->next, "=");
    if (!op && !is(parser->next, "=")) return statement;
    check_target(parser, first, !op);
    parser->next++;
    statement.target = first;
    statement.function = op ? op->function : NULL;
    statement.value = parse_expressions(parser);
    return statement;
}

bool at_statement_end(const Parser *parser) {
    return parser->next->kind == TOKEN_NEWLINE || is(parser->next, ";") || is(parser->next, "}");
}

void pass_separators(Parser *parser) {
    while (parser->next->kind == TOKEN_NEWLINE || is(parser->next, ";")) parser->next++;
}

static void parse_body(Parser *parser, Definition *definition) {
    pass_separators(parser);
    expect(parser, "{");
    bool returned = false;
    for (pass_separators(parser); !accept(parser, "}"); pass_separators(parser)) {
        if (returned) FAIL_AT(parser->source, parser->next->place, "nothing may follow 'return'");
        returned = accept(parser, "return");
        if (!returned) PUSH(parser->source->arena, definition->body, parse_statement(parser));
        if (returned && !at_statement_end(parser)) definition->result = parse_expressions(parser);
        if (!at_statement_end(parser)) expected(parser, "the end of the statement");
    }
}

kf_dtype parse_dtype(Parser *parser) {
    kf_dtype dtype;
    if (parser->next->kind == TOKEN_NAME && dtype_parse(parser->next->text, &dtype)) {
        parser->next++;
        return dtype;
    }
    Text names = {parser->source->arena};
    for (int i = 0; i < DTYPE_COUNT; i++) text_printf(&names, " %s", dtype_name((kf_dtype)i));
    expected(parser, formatted(names.arena, "a dtype (%s)", text_string(&names) + 1));
}

static Parameter parse_parameter(Parser *parser) {
    bool is_mut = accept(parser, "mut"), is_const = accept_prefix(parser, "const");
    Parameter parameter = {.place = parser->next->place, .is_const = is_const};
    parameter.name = expect_name(parser, "a parameter's name");
    if (!accept(parser, ":")) expected(parser, "':' and a type such as f32[n]");
    is_mut |= accept(parser, "mut");
    parameter.dtype = parse_dtype(parser);
    parameter.is_flat = parser->in_kernel && is(parser->next, "[") && is(parser->next + 1, "...");
    if (parameter.is_flat) {
        parameter.shape = new_syntax(parser, SYNTAX_LIST);
        parser->next += 2;
        expect(parser, "]");
    } else if (is(parser->next, "[")) {
        parameter.shape = parse_list(parser);
    }
    if (is_const && (parameter.shape || !parser->in_kernel))
        FAIL_AT(parser->source, parameter.place, "only a scalar of a kernel can be `const`");
    parameter.role = !parameter.shape ? KF_SCALAR : is_mut ? KF_MUT : KF_INPUT;
    if (is_mut && !parameter.shape)
        FAIL_AT(parser->source, parameter.place,
                "a scalar cannot be `mut`: write %s[] for a tensor of rank 0",
                dtype_name(parameter.dtype));
    if (parameter.shape && is(parser->next, "="))
        FAIL_AT(parser->source, parser->next->place, "only a scalar can have a default");
    if (accept(parser, "=")) parameter.fallback = parse_expression(parser);
    return parameter;
}

static const Definition *parse_definition(Parser *parser) {
    Arena *arena = parser->source->arena;
    Definition *definition = NEW(arena, Definition);
    parser->in_kernel = accept(parser, "kernel");
    if (!parser->in_kernel) expect(parser, "fn");
    definition->place = parser->next->place;
    definition->name = expect_name(parser, "the function's name");
    expect(parser, "(");
    for (Table seen = {0}; !accept(parser, ")"); end_item(parser, ")")) {
        Parameter parameter = parse_parameter(parser);
        void **slot = table_slot(&seen, arena, parameter.name, strlen(parameter.name));
        if (*slot)
            FAIL_AT(parser->source, parameter.place, "there are two parameters named '%s'",
                    parameter.name);
        *slot = definition;
        PUSH(arena, definition->parameters, parameter);
    }
    (parser->in_kernel ? parse_kernel : parse_body)(parser, definition);
    return definition;
}

const Definition *module_find(const Module *module, const char *name) {
    return table_find(&module->by_name, name, strlen(name));
}

Module parse_module(Source *source) {
    Parser parser = {source, tokenize(source)};
    Module module = {0};
    for (pass_separators(&parser); parser.next->kind != TOKEN_END; pass_separators(&parser)) {
        const Definition *definition = parse_definition(&parser);
        const char *name = definition->name;
        if (module_find(&module, name))
            FAIL_AT(source, definition->place, "there are two functions named '%s'", name);
        *table_slot(&module.by_name, source->arena, name, strlen(name)) = (void *)definition;
        PUSH(source->arena, module.definitions, definition);
    }
    return module;
}
