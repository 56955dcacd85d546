#include "mutate/listing.h"

#include "sim/lex.h"

#include <stdlib.h>
#include <string.h>

#define TYPES "pred b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64 f16x2 bf16x2 tf32"

static bool is_among(const char *text, size_t length, const char *words) {
    return ptx_among((Token){TOKEN_WORD, text, (int)length}, words) >= 0;
}

bool statement_is(const Statement *statement, const char *names) {
    return is_among(statement->name, strlen(statement->name), names);
}

bool has_modifier(const Statement *statement, const char *modifiers) {
    for (const char *at = statement->opcode; (at = strchr(at, '.'));) {
        at++;
        if (is_among(at, strcspn(at, ".:"), modifiers)) return true;
    }
    return false;
}

bool type_is_float(const char *type) { return strchr(type, 'f') != NULL; }

int type_bits(const char *type) {
    int bits = (int)strtol(type + strcspn(type, "123468"), NULL, 10);
    return strstr(type, "x2") ? 2 * bits : bits;
}

const Parameter *parameter_loaded(const Routine *routine, const Statement *statement) {
    if (!statement_is(statement, "ld") || !has_modifier(statement, "param")) return NULL;
    const char *name = statement->operands.items[1] + 1;
    EACH (parameter, routine->parameters)
        if (is_among(name, strlen(name) - 1, parameter->name)) return parameter;
    return NULL;
}

static const Statement *writer_of(const Routine *routine, const char *operand) {
    return table_find(&routine->writers, operand, strlen(operand));
}

const Parameter *parameter_held(const Routine *routine, const char *operand) {
    const Statement *writer = writer_of(routine, operand);
    return writer ? parameter_loaded(routine, writer) : NULL;
}

// ---- What results are for ----

static bool has_result(const Statement *statement) {
    return statement->operands.count > 1 && *statement->operands.items[0] != '[' &&
           !statement_is(statement, "bar barrier call");
}

// Raises the use of every register in `operand`. Returns whether any rose.
static bool mark_use(Arena *arena, Table *uses, const char *operand, Use use) {
    bool rose = false;
    for (Lexer lexer = ptx_lexer(operand); lexer.token.kind != TOKEN_END; ptx_advance(&lexer)) {
        if (lexer.token.kind != TOKEN_WORD) continue;
        Use **known = (Use **)table_slot(uses, arena, lexer.token.text, (size_t)lexer.token.length);
        if (!*known) *known = NEW(arena, Use);
        rose |= use > **known;
        **known = MAX(**known, use);
    }
    return rose;
}

static bool pass_use_back(Arena *arena, Table *uses, Statement *statement) {
    const char **operands = statement->operands.items;
    if (has_result(statement)) {
        const Use *known = table_find(uses, operands[0], strlen(operands[0]));
        statement->use = known ? *known : strpbrk(operands[0], "{|") ? USE_DATA : USE_NONE;
    }
    bool rose = false, is_integer = !type_is_float(statement->type) && type_bits(statement->type);
    for (int i = has_result(statement); i < statement->operands.count; i++) {
        Use use = *operands[i] == '['               ? USE_ADDRESS
                  : !is_integer                     ? USE_DATA
                  : statement_is(statement, "setp") ? USE_BOUND
                                                    : MAX(statement->use, USE_DATA);
        rose |= mark_use(arena, uses, operands[i], use);
    }
    return rose;
}

static void trace_results(Arena *arena, Routine *routine) {
    EACH (statement, routine->statements) {
        if (!has_result(statement)) continue;
        const char *result = statement->operands.items[0];
        *table_slot(&routine->writers, arena, result, strlen(result)) = statement;
    }
    EACH (statement, routine->statements) {
        const Parameter *held = statement_is(statement, "cvta")
                                    ? parameter_held(routine, statement->operands.items[1])
                                    : NULL;
        if (held) routine->parameters.items[held - routine->parameters.items].is_pointer = true;
    }
    Table uses = {0};
    for (bool rose = true; rose;) {
        rose = false;
        for (int i = routine->statements.count; i-- > 0;)
            rose |= pass_use_back(arena, &uses, &routine->statements.items[i]);
    }
}

// ---- Reading. The simulator has accepted the text, so it is well formed. ----

typedef struct {
    Arena *arena;
    const char *ptx;
    Names kernels;
    CuContext context;
    SimPlace *lines;
    int line_count;
    Lexer lexer;
    Routines routines;
} Reader;

static const char *spelling(const Reader *reader, Token token) {
    return arena_string(reader->arena, token.text, (size_t)token.length);
}

static bool at_end(const Lexer *lexer, const char *marks) {
    return lexer->token.kind == TOKEN_END || ptx_among(lexer->token, marks) >= 0;
}

static const char *read_operand(Reader *reader) {
    Lexer *lexer = &reader->lexer;
    Text text = {reader->arena};
    for (int depth = 0; !at_end(lexer, depth ? ";" : ", ;");) {
        Token token = ptx_advance(lexer);
        depth += (ptx_among(token, "{ [ (") >= 0) - (ptx_among(token, "} ] )") >= 0);
        text_printf(&text, "%.*s", token.length, token.text);
    }
    return text_string(&text);
}

static Statement read_statement(Reader *reader, Token first) {
    Lexer *lexer = &reader->lexer;
    Statement statement = {(size_t)(first.text - reader->ptx), .guard = "", .type = "",
                           .place = reader->lines[first.line]};
    if (ptx_is(first, "@")) {
        const char *negation = ptx_accept(lexer, "!") ? "!" : "";
        statement.guard =
            formatted(reader->arena, "@%s%s ", negation, spelling(reader, ptx_advance(lexer)));
        first = ptx_advance(lexer);
    }
    statement.opcode = spelling(reader, first);
    statement.name = arena_string(reader->arena, first.text, strcspn(statement.opcode, "."));
    for (const char *at = statement.opcode; (at = strchr(at, '.'));) {
        size_t length = strcspn(++at, ".");
        if (is_among(at, length, TYPES)) statement.type = arena_string(reader->arena, at, length);
    }
    while (!at_end(lexer, ";")) {
        PUSH(reader->arena, statement.operands, read_operand(reader));
        ptx_accept(lexer, ",");
    }
    statement.end = (size_t)(ptx_advance(lexer).text + 1 - reader->ptx);
    return statement;
}

static void read_parameter(Reader *reader, Routine *routine) {
    Lexer *lexer = &reader->lexer;
    Parameter parameter = {0};
    for (; lexer->token.kind != TOKEN_WORD && !at_end(lexer, ")"); ptx_advance(lexer)) {
        const char *word = spelling(reader, lexer->token) + 1;
        parameter.is_pointer |= !strcmp(word, "ptr");
        if (!is_among(word, strlen(word), TYPES)) continue;
        parameter.bits = type_bits(word);
        parameter.is_float = type_is_float(word);
    }
    parameter.name = spelling(reader, lexer->token);
    PUSH(reader->arena, routine->parameters, parameter);
}

static void read_body(Reader *reader, Routine *routine) {
    Lexer *lexer = &reader->lexer;
    for (int depth = 1; depth && lexer->token.kind != TOKEN_END;) {
        Token token = ptx_advance(lexer);
        if (ptx_among(token, "{ } ;") >= 0) {
            depth += ptx_is(token, "{") - ptx_is(token, "}");
        } else if (ptx_among(token, ".loc .file") >= 0) {
            while (!at_end(lexer, "") && lexer->token.line == token.line) ptx_advance(lexer);
        } else if (token.kind == TOKEN_DIRECTIVE) {
            while (!at_end(lexer, ";")) ptx_advance(lexer);
        } else if (ptx_accept(lexer, ":")) {
            *table_slot(&routine->labels, reader->arena, token.text, (size_t)token.length) =
                arena_copy(reader->arena, &routine->statements.count, sizeof(int));
        } else {
            Statement statement = read_statement(reader, token);
            if (statement.place.ptx_line) PUSH(reader->arena, routine->statements, statement);
        }
    }
}

static void read_routine(Reader *reader, bool is_kernel) {
    Lexer *lexer = &reader->lexer;
    Routine routine = {0};
    while (!at_end(lexer, "{ ;"))
        if (ptx_is(ptx_advance(lexer), ".param") && is_kernel) read_parameter(reader, &routine);
    if (ptx_accept(lexer, "{")) read_body(reader, &routine);
    if (!routine.statements.count) return;
    trace_results(reader->arena, &routine);
    PUSH(reader->arena, reader->routines, routine);
}

static void require(CuResult result) {
    if (result != CU_SUCCESS) propagate(failure_status());
}

static void find_lines(Reader *reader) {
    reader->line_count = 2;
    for (const char *at = reader->ptx; *at; at++) reader->line_count += *at == '\n';
    reader->lines = NEW_ARRAY(reader->arena, SimPlace, reader->line_count);
    CuModule module;
    require(sim_driver.context_create(&reader->context, 0, 0));
    require(sim_driver.module_load(&module, reader->ptx));
    int count;
    const SimKernel *kernels = sim_kernels(module, &count);
    for (int i = 0; i < count; i++) {
        bool wanted = !reader->kernels.count;
        EACH (name, reader->kernels) wanted |= !strcmp(*name, kernels[i].name);
        if (wanted) require(sim_lines(kernels[i].function, reader->lines, reader->line_count));
    }
    for (SimPlace *line = reader->lines; line < reader->lines + reader->line_count; line++) {
        const char *file = line->source.file;
        if (file) line->source.file = arena_string(reader->arena, file, strlen(file));
        line->inner = (SimSource){0};
    }
}

static void read_module(void *context) {
    Reader *reader = context;
    find_lines(reader);
    reader->lexer = ptx_lexer(reader->ptx);
    while (reader->lexer.token.kind != TOKEN_END) {
        int kind = ptx_among(ptx_advance(&reader->lexer), ".entry .func");
        if (kind >= 0) read_routine(reader, kind == 0);
    }
}

Routines read_routines(Arena *arena, const char *ptx, Names kernels) {
    Reader reader = {arena, ptx, kernels};
    CuContext callers = NULL;
    sim_driver.context_get(&callers);
    kf_status status = attempt(read_module, &reader);
    if (reader.context) sim_driver.context_destroy(reader.context);
    sim_driver.context_set(callers);
    propagate(status);
    return reader.routines;
}
