// The syntax that only kernels have: outputs, a grid, declarations and control flow.
#include "lang/parser.h"

// ---- Expressions ----

static Syntax *parse_negation(Parser *parser) {
    if (!is(parser->next, "not")) return parse_operators(parser, 0);
    Syntax *negation = new_syntax(parser, SYNTAX_NOT);
    nest(parser, "an expression");
    parser->next++;
    with_part(parser, negation, parse_negation(parser));
    parser->depth--;
    return negation;
}

static Syntax *parse_logic(Parser *parser, SyntaxKind kind) {
    Syntax *left = NULL, *joined = NULL;
    for (;; parser->next++) {
        Syntax *operand =
            kind == SYNTAX_OR ? parse_logic(parser, SYNTAX_AND) : parse_negation(parser);
        left = joined ? with_part(parser, joined, operand) : operand;
        if (!is(parser->next, kind == SYNTAX_OR ? "or" : "and")) return left;
        joined = with_part(parser, new_syntax(parser, kind), left);
    }
}

Syntax *parse_choice(Parser *parser) {
    Syntax *first = parse_logic(parser, SYNTAX_OR);
    if (!is(parser->next, "if")) return first;
    Syntax *choice = with_part(parser, new_syntax(parser, SYNTAX_CHOICE), first);
    nest(parser, "an expression");
    parser->next++;
    with_part(parser, choice, parse_logic(parser, SYNTAX_OR));
    expect(parser, "else");
    with_part(parser, choice, parse_choice(parser));
    parser->depth--;
    return choice;
}

// ---- Statements ----

static Statements parse_block(Parser *parser);

static Syntax *parse_name(Parser *parser) {
    Syntax *name = new_syntax(parser, SYNTAX_NAME);
    name->text = expect_name(parser, "a name");
    return name;
}

static const Syntax *parse_shape(Parser *parser, kf_dtype *dtype) {
    if (!accept(parser, ":")) expected(parser, "':' and a type such as f32[16]");
    *dtype = parse_dtype(parser);
    return parse_list(parser);
}

static Statement parse_declaration(Parser *parser, StatementKind kind) {
    Statement statement = {parser->next->place, kind, parse_name(parser)};
    if (kind != STATEMENT_CONST || !is(parser->next, "="))
        statement.shape = parse_shape(parser, &statement.dtype);
    if (kind == STATEMENT_SHARED && is(parser->next, "="))
        FAIL_AT(parser->source, parser->next->place,
                "a shared array has no first value: let the threads fill it, then call barrier()");
    if (kind == STATEMENT_CONST || is(parser->next, "=")) {
        expect(parser, "=");
        statement.value = parse_expression(parser);
    }
    return statement;
}

// Passes `word`, even on a later line.
static bool accept_ahead(Parser *parser, const char *word) {
    const Token *token = parser->next;
    while (token->kind == TOKEN_NEWLINE) token++;
    if (is(token, word)) parser->next = token + 1;
    return is(token, word);
}

static Statement parse_branch(Parser *parser, Place place) {
    Statement statement = {place, STATEMENT_IF, .value = parse_expression(parser)};
    statement.body = parse_block(parser);
    bool otherwise = accept_ahead(parser, "else");
    if (otherwise ? accept(parser, "if") : accept_ahead(parser, "elif")) {
        nest(parser, "statements");
        PUSH(parser->source->arena, statement.orelse, parse_branch(parser, parser->next[-1].place));
        parser->depth--;
    } else if (otherwise) {
        statement.orelse = parse_block(parser);
    }
    return statement;
}

static Statement parse_loop(Parser *parser, Place place, StatementKind kind) {
    Statement statement = {place, kind};
    if (kind == STATEMENT_FOR) {
        statement.target = parse_name(parser);
        expect(parser, "in");
    }
    statement.value = parse_expression(parser);
    parser->loops++;
    statement.body = parse_block(parser);
    parser->loops--;
    return statement;
}

static Statement parse_kernel_statement(Parser *parser) {
    const Token *first = parser->next;
    Place place = first->place;
    if (accept_prefix(parser, "shared")) return parse_declaration(parser, STATEMENT_SHARED);
    if (accept_prefix(parser, "local")) return parse_declaration(parser, STATEMENT_LOCAL);
    if (accept_prefix(parser, "const")) return parse_declaration(parser, STATEMENT_CONST);
    if (accept(parser, "if")) return parse_branch(parser, place);
    if (accept(parser, "for")) return parse_loop(parser, place, STATEMENT_FOR);
    if (accept(parser, "while")) return parse_loop(parser, place, STATEMENT_WHILE);
    if (accept(parser, "return")) {
        if (!at_statement_end(parser))
            FAIL_AT(parser->source, parser->next->place,
                    "`return` takes no value in a kernel: outputs are declared after '->'");
        return (Statement){place, STATEMENT_RETURN};
    }
    if (!accept(parser, "break") && !accept(parser, "continue")) return parse_statement(parser);
    if (!parser->loops) FAIL_AT(parser->source, place, "`%s` is outside any loop", first->text);
    return (Statement){place, is(first, "break") ? STATEMENT_BREAK : STATEMENT_CONTINUE};
}

static Statements parse_block(Parser *parser) {
    Statements statements = {0};
    nest(parser, "statements");
    if (!accept_ahead(parser, "{")) expected(parser, "'{'");
    for (pass_separators(parser); !accept(parser, "}"); pass_separators(parser)) {
        if (statements.count && statements.items[statements.count - 1].kind >= STATEMENT_CONTINUE)
            FAIL_AT(parser->source, parser->next->place, "this statement is never reached");
        PUSH(parser->source->arena, statements, parse_kernel_statement(parser));
        if (!at_statement_end(parser)) expected(parser, "the end of the statement");
    }
    parser->depth--;
    return statements;
}

// ---- The heading ----

static void parse_outputs(Parser *parser, Definition *definition) {
    bool enclosed = accept(parser, "(");
    do {
        while (parser->next->kind == TOKEN_NEWLINE) parser->next++;
        if (enclosed && definition->outputs.count && is(parser->next, ")")) break;
        Parameter output = {.place = parser->next->place, .role = KF_OUTPUT};
        output.name = expect_name(parser, "an output's name");
        output.shape = parse_shape(parser, &output.dtype);
        if (accept(parser, "=")) output.fallback = parse_expression(parser);
        PUSH(parser->source->arena, definition->outputs, output);
    } while (accept(parser, ","));
    if (enclosed) expect(parser, ")");
}

static const Syntax *parse_extents(Parser *parser) {
    Syntax *extents = new_syntax(parser, SYNTAX_CALL);
    extents->place = parser->next[-1].place;
    extents->text = parser->next[-1].text;
    expect(parser, "(");
    for (; !accept(parser, ")"); end_item(parser, ")"))
        with_part(parser, extents, parse_expression(parser));
    if (extents->parts.count < 1 || extents->parts.count > 3)
        FAIL_AT(parser->source, extents->place, "'%s' takes one, two or three sizes",
                extents->text);
    return extents;
}

void parse_kernel(Parser *parser, Definition *definition) {
    parser->in_kernel = false; // The heading's expressions are a function's.
    if (accept_ahead(parser, "->")) parse_outputs(parser, definition);
    while (!definition->blocks || !definition->threads) {
        if (!definition->blocks && accept_ahead(parser, "blocks"))
            definition->blocks = parse_extents(parser);
        else if (!definition->threads && accept_ahead(parser, "threads"))
            definition->threads = parse_extents(parser);
        else
            expected(parser, definition->blocks ? "the size of a block, such as threads(256)"
                                                : "the size of the grid, such as blocks(n)");
    }
    parser->in_kernel = true;
    definition->body = parse_block(parser);
}
