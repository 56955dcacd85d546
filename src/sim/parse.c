// The structure of a PTX module: directives, functions, blocks, labels and line information.
#include "sim/parser.h"

enum { MAX_BRACES = 64 };

static void open_scope(Parser *parser) {
    Scope *scope = NEW(&parser->scratch, Scope);
    scope->outer = parser->scope;
    scope->depth = parser->scope ? parser->scope->depth + 1 : 0;
    if (scope->depth > MAX_BRACES + 1) // The module and the parameters have scopes too.
        ptx_fail(KF_UNSUPPORTED, parser->lexer.token.line, "braces may nest at most %d deep",
                 MAX_BRACES);
    parser->scope = scope;
}

static void skip_statement(Lexer *lexer) {
    while (!ptx_accept(lexer, ";"))
        if (ptx_advance(lexer).kind == TOKEN_END) ptx_expected(lexer, "`;`");
}

// ---- Line information ----

typedef struct {
    Line at;
    int column;
} Position;

static Position read_position(Lexer *lexer) {
    Position position;
    position.at.file = (int)ptx_count(lexer, INT32_MAX, "a file's number");
    position.at.line = (int)ptx_count(lexer, INT32_MAX, "a line");
    position.column = (int)ptx_count(lexer, INT32_MAX, "a column");
    return position;
}

// A line in another file is reported as the line that it was inlined at or, failing that, as the
// latest line in the function's own file.
static void read_loc(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    Position here = read_position(lexer);
    Line caller = parser->source;
    int root = here.at.file;
    while (ptx_accept(lexer, ",")) {
        if (ptx_accept(lexer, "inlined_at")) {
            Position at = read_position(lexer);
            const Line *known = table_find(&parser->inlined, &at, sizeof at);
            caller = known ? *known : at.at;
            root = caller.file;
        } else {
            ptx_expect(lexer, "function_name");
            ptx_advance(lexer);
            if (ptx_accept(lexer, "+")) ptx_count(lexer, UINT64_MAX, "an offset");
        }
    }
    if (parser->function->file < 0) parser->function->file = root;
    parser->source = here.at.file == parser->function->file && here.at.line ? here.at : caller;
    if (here.at.line) parser->innermost = here.at;
    *table_slot(&parser->inlined, &parser->scratch, &here, sizeof here) =
        arena_copy(&parser->scratch, &parser->source, sizeof(Line));
}

static char *unescaped(Arena *arena, Token string) {
    char *text = arena_alloc(arena, (size_t)string.length + 1, 1), *end = text;
    for (const char *at = string.text; at < string.text + string.length;) {
        at += *at == '\\';
        bool octal = at > string.text && at[-1] == '\\' && strspn(at, "01234567") >= 3;
        *end++ = (char)(octal ? (at[0] & 3) << 6 | (at[1] & 7) << 3 | (at[2] & 7) : *at);
        at += octal ? 3 : 1;
    }
    return text;
}

static void read_file(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    Arena *arena = &parser->module->arena;
    int number = (int)ptx_count(lexer, INT32_MAX, "a file's number");
    if (lexer->token.kind != TOKEN_STRING) ptx_expected(lexer, "a file's name");
    char *name = unescaped(arena, ptx_advance(lexer));
    if (lexer->token.kind == TOKEN_STRING) { // The first was its folder.
        char *base = unescaped(arena, ptx_advance(lexer));
        name = *base == '/' ? base : (char *)formatted(arena, "%s/%s", name, base);
    }
    *table_slot(&parser->module->files, arena, &number, sizeof number) = name;
    while (ptx_accept(lexer, ",")) ptx_count(lexer, UINT64_MAX, "a time or a size");
}

// ---- Functions ----

static void read_label(Parser *parser, Token name) {
    Lexer *lexer = &parser->lexer;
    if (ptx_accept(lexer, ".callprototype") || ptx_accept(lexer, ".calltargets")) {
        ptx_define(parser, name, SYMBOL_PROTOTYPE);
        skip_statement(lexer);
    } else if (ptx_accept(lexer, ".branchtargets")) {
        Symbol *symbol = ptx_define(parser, name, SYMBOL_TARGETS);
        do PUSH(&parser->scratch, symbol->labels, ptx_word(lexer, "a label"));
        while (ptx_accept(lexer, ","));
        ptx_expect(lexer, ";");
    } else {
        ptx_define(parser, name, SYMBOL_LABEL)->value = (uint64_t)parser->function->insts.count;
    }
}

// Returns the line of the closing brace.
static int read_block(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    open_scope(parser);
    while (!ptx_is(lexer->token, "}")) {
        if (ptx_accept(lexer, "{")) {
            read_block(parser);
        } else if (ptx_accept(lexer, ".loc")) {
            read_loc(parser);
        } else if (ptx_accept(lexer, ".file")) {
            read_file(parser);
        } else if (ptx_accept(lexer, ".pragma")) {
            skip_statement(lexer);
        } else if (lexer->token.kind == TOKEN_WORD || ptx_is(lexer->token, "@")) {
            Token first = ptx_advance(lexer);
            if (first.kind == TOKEN_WORD && ptx_accept(lexer, ":"))
                read_label(parser, first);
            else
                ptx_instruction(parser, first);
        } else if (!ptx_accept(lexer, ";") &&
                   !ptx_variables(parser, ptx_accept(lexer, ".extern"))) {
            ptx_expected(lexer, "an instruction, a declaration or `}`");
        }
    }
    parser->scope = parser->scope->outer;
    return ptx_advance(lexer).line;
}

static void read_body(Parser *parser) {
    Module *module = parser->module;
    Function *function = parser->function;
    Inst *last = ptx_append(parser, read_block(parser));
    last->step = function->is_kernel ? STEP_EXIT : STEP_RETURN;
    last->tally = SIM_CLASS_CONTROL;
    EACH (jump, parser->jumps) {
        const Symbol *label = ptx_find(parser, jump->scope, jump->label);
        if (!label || label->kind != SYMBOL_LABEL)
            ptx_fail(KF_BAD_INPUT, jump->label.line, "there is no label `%.*s`",
                     SPELLED(jump->label));
        *jump->target = &function->insts.items[label->value];
    }
    EACH (inst, function->insts) {
        function->takes_turns |= inst->takes_turn;
        if (!inst->site) continue;
        inst->site = (uint32_t)module->sites.count;
        PUSH(&module->arena, module->sites, inst);
    }
    ptx_rank(parser);
    ptx_classify_reads(parser);
    ptx_bound_locals(parser);
    ptx_assign_slots(parser, ptx_find_watched(parser));
    function->defined = true;
}

static uint64_t read_sizes(Lexer *lexer, uint32_t sizes[3]) {
    sizes[0] = sizes[1] = sizes[2] = 1;
    int count = 0;
    do sizes[count++] = (uint32_t)ptx_count(lexer, 1 << 20, "a size");
    while (count < 3 && ptx_accept(lexer, ","));
    return (uint64_t)sizes[0] * sizes[1] * sizes[2];
}

static void read_tuning(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    Function *function = parser->function;
    for (uint32_t sizes[3];;) {
        Token word = lexer->token;
        if (word.kind == TOKEN_DIRECTIVE) ptx_check_target(parser, word);
        if (ptx_accept(lexer, ".maxntid")) {
            function->max_threads = read_sizes(lexer, sizes);
        } else if (ptx_accept(lexer, ".reqntid")) {
            read_sizes(lexer, function->required_block);
        } else if (ptx_accept(lexer, ".reqnctapercluster")) {
            if (!read_sizes(lexer, function->required_cluster))
                ptx_fail(KF_BAD_INPUT, word.line, "a cluster cannot be empty");
        } else if (ptx_accept(lexer, ".maxclusterrank")) {
            function->max_cluster = (uint32_t)ptx_count(lexer, INT32_MAX, "a count");
        } else if (ptx_accept(lexer, ".explicitcluster")) {
            function->needs_cluster = true;
        } else if (ptx_accept(lexer, ".pragma")) {
            skip_statement(lexer);
        } else if (ptx_among(word, ".minnctapersm .maxnctapersm .maxnreg .abi_preserve "
                                   ".abi_preserve_control") >= 0) {
            ptx_advance(lexer);
            ptx_count(lexer, INT32_MAX, "a count");
        } else if (ptx_accept(lexer, ".blocksareclusters")) {
            function->refusal =
                formatted(&parser->module->arena, "PTX line %d: the simulator lacks `%.*s`",
                          word.line, SPELLED(word));
        } else if (!ptx_accept(lexer, ".noreturn")) {
            return;
        }
    }
}

// The function of that name, which a prototype may have made already.
static Function *function_named(Parser *parser, Scope *outside, Token name) {
    Module *module = parser->module;
    Symbol *symbol = ptx_find(parser, outside, name);
    if (symbol && symbol->function) return symbol->function;
    Scope *inside = parser->scope;
    parser->scope = outside;
    symbol = ptx_define(parser, name, SYMBOL_FUNCTION);
    parser->scope = inside;
    Function *function = symbol->function = NEW(&module->arena, Function);
    function->name = arena_string(&module->arena, name.text, (size_t)name.length);
    function->index = module->functions.count;
    PUSH(&module->arena, module->functions, function);
    return function;
}

static void read_function(Parser *parser, bool is_kernel) {
    Lexer *lexer = &parser->lexer;
    Module *module = parser->module;
    Scope *outside = parser->scope;
    open_scope(parser);
    parser->registers = FRAME_REGISTERS;
    parser->carry = parser->registers++;
    parser->jumps.count = parser->locals.count = 0;
    parser->inlined = (Table){0};
    parser->source = parser->innermost = (Line){0};

    // The results come before the name, so the heading is read into a draft.
    Function *draft = parser->function = NEW(&parser->scratch, Function);
    *draft = (Function){module, .file = -1, .is_kernel = is_kernel, .max_threads = MAX_THREADS,
                        .max_dynamic_shared = -1};
    if (!is_kernel) ptx_parameters(parser, &draft->results);
    Token name = ptx_word(lexer, "a function's name");
    Function *function = function_named(parser, outside, name);
    ptx_parameters(parser, &draft->params);
    read_tuning(parser);
    bool has_body = ptx_accept(lexer, "{");
    if (!has_body && !ptx_accept(lexer, ";")) ptx_expected(lexer, "`{` or `;`");
    if (has_body && function->defined)
        ptx_fail(KF_BAD_INPUT, name.line, "`%s` is defined twice", function->name);
    if (!function->defined) {
        draft->name = function->name;
        draft->index = function->index;
        draft->address_taken = function->address_taken;
        draft->ptx_line = name.line;
        *function = *draft;
        function->builtin = has_body ? NULL : sim_builtin(function);
    }
    parser->function = function;
    if (has_body) read_body(parser);
    if (has_body && is_kernel) {
        SimKernel kernel = {function->name, function, function->described.count,
                            function->described.items};
        memcpy(kernel.required_block, function->required_block, sizeof kernel.required_block);
        memcpy(kernel.required_cluster, function->required_cluster, sizeof kernel.required_cluster);
        PUSH(&module->arena, module->kernels, kernel);
    }
    parser->function = NULL;
    parser->scope = outside;
}

// ---- The module ----

static void read_heading(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    ptx_expect(lexer, ".version");
    Token version = lexer->token;
    size_t major = strspn(version.text, "0123456789");
    if (version.kind != TOKEN_NUMBER || major < 1 || major > 2 || version.text[major] != '.' ||
        strspn(version.text + major + 1, "0123456789") != 1)
        ptx_expected(lexer, "a version such as 8.0");
    for (size_t i = 0; i < major + 2; i++)
        if (i != major) parser->version = 10 * parser->version + version.text[i] - '0';
    ptx_advance(lexer);
    ptx_expect(lexer, ".target");
    ptx_read_target(parser);
    int line = lexer->token.line;
    if (ptx_accept(lexer, ".address_size") && ptx_count(lexer, 64, "an address size") != 64)
        ptx_fail(KF_UNSUPPORTED, line, "the simulator has only 64-bit addresses");
}

static void read_module(void *context) {
    Parser *parser = context;
    Lexer *lexer = &parser->lexer;
    *lexer = ptx_lexer(lexer->next);
    PUSH(&parser->module->arena, parser->module->sites, NULL);
    ptx_constant(parser, 0, 8);
    open_scope(parser);
    read_heading(parser);
    while (lexer->token.kind != TOKEN_END) {
        int linkage = ptx_among(lexer->token, ".extern .visible .weak .common");
        if (linkage >= 0) ptx_advance(lexer);
        if (ptx_among(lexer->token, ".entry .func") >= 0) {
            read_function(parser, ptx_is(ptx_advance(lexer), ".entry"));
        } else if (ptx_accept(lexer, ".file")) {
            read_file(parser);
        } else if (ptx_accept(lexer, ".section")) {
            while (!ptx_accept(lexer, "}"))
                if (ptx_advance(lexer).kind == TOKEN_END) ptx_expected(lexer, "`}`");
        } else if (ptx_accept(lexer, ".pragma") || ptx_accept(lexer, ".alias")) {
            skip_statement(lexer); // An alias has a prototype, so a call to it is refused.
        } else if (!ptx_variables(parser, linkage == 0)) {
            ptx_expected(lexer, "a function or a variable");
        }
    }
}

void sim_parse(Module *module, const char *text) {
    Parser parser = {module, .lexer.next = text};
    kf_status status = attempt(read_module, &parser);
    arena_free(&parser.scratch);
    propagate(status);
}
