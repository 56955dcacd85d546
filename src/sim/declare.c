// Declarations of registers, variables and parameters, and the scopes that hold their names.
#include "sim/parser.h"
#include "sim/real.h"

enum { MAX_ALIGNMENT = 1 << 16, MAX_FRAME_BYTES = 512 << 10, MAX_PARAM_BYTES = 32764 };

#define DEPOT "__local_depot"

typedef enum { IN_REG, IN_PARAM, IN_LOCAL, IN_SHARED, IN_GLOBAL, IN_CONST } Storage;
static const char storages[] = ".reg .param .local .shared .global .const";

typedef struct {
    Storage storage;
    Type type;
    uint32_t alignment, vector;
    bool is_pointer, lacking;
    // For each name.
    Token name;
    bool is_array, unsized;
    uint64_t size;
} Declaration;

static Symbol *define_in(Parser *parser, Table *table, Token name, SymbolKind kind) {
    void **slot = table_slot(table, &parser->scratch, name.text, (size_t)name.length);
    if (*slot) ptx_fail(KF_BAD_INPUT, name.line, "`%.*s` is declared twice", SPELLED(name));
    Symbol *symbol = *slot = NEW(&parser->scratch, Symbol);
    symbol->kind = kind;
    return symbol;
}

Symbol *ptx_define(Parser *parser, Token name, SymbolKind kind) {
    return define_in(parser, &parser->scope->names, name, kind);
}

// A register of a range gets its symbol when it is first named.
static Symbol *find_in_range(Parser *parser, Scope *scope, Token name) {
    uint64_t number = 0, scale = 1;
    for (int at = name.length - 1; at > 0 && scale < 1ULL << 32; at--, scale *= 10) {
        if (name.text[at] < '0' || name.text[at] > '9') break;
        number += (uint64_t)(name.text[at] - '0') * scale;
        const Symbol *range = table_find(&scope->ranges, name.text, (size_t)at);
        if (!range || number >= range->value || (name.text[at] == '0' && scale > 1)) continue;
        SymbolKind kind = range->kind == SYMBOL_REGISTERS ? SYMBOL_REGISTER : SYMBOL_LACKING;
        Symbol *symbol = define_in(parser, &scope->names, name, kind);
        symbol->type = range->type;
        symbol->value = parser->registers++;
        return symbol;
    }
    return NULL;
}

Symbol *ptx_find(Parser *parser, Scope *scope, Token name) {
    for (; scope; scope = scope->outer) {
        Symbol *symbol = table_find(&scope->names, name.text, (size_t)name.length);
        if (!symbol) symbol = find_in_range(parser, scope, name);
        if (symbol) return symbol;
    }
    return NULL;
}

uint64_t ptx_function_address(Function *function) {
    function->address_taken = true;
    return WINDOW(WINDOW_FUNCTIONS) + (uint64_t)function->index;
}

uint64_t ptx_number_as(Type type, Number number, int line) {
    if (type == T_PRED) return all_if(number.bits);
    bool real = is_real(type) && !is_packed(type);
    if (number.kind == NUMBER_INTEGER)
        return type == T_F32 || type == T_F64
                   ? from_real(type, (double)(int64_t)number.bits, ROUND_NEAREST, false)
                   : number.bits;
    if (!real && type != T_B32 && type != T_B64)
        ptx_fail(KF_BAD_INPUT, line, "a floating-point number cannot be a .%s",
                 type_info[type].name);
    Type from = number.kind == NUMBER_F32 ? T_F32 : T_F64;
    if (type_size(from) == type_size(type)) return number.bits;
    if (!real) type = type == T_B32 ? T_F32 : T_F64;
    return from_real(type, to_real(from, number.bits), ROUND_NEAREST, false);
}

// ---- Syntax ----

static Declaration read_qualifiers(Lexer *lexer) {
    Declaration d = {(Storage)ptx_among(ptx_advance(lexer), storages), .vector = 1};
    while (lexer->token.kind == TOKEN_DIRECTIVE) {
        Token word = ptx_advance(lexer);
        Type type = ptx_type_named((Token){word.kind, word.text + 1, word.length - 1});
        int vector = ptx_among(word, ".v2 .v4 .v8");
        if (type && !d.type) {
            d.type = type;
        } else if (vector >= 0) {
            d.vector = 2U << vector;
        } else if (ptx_is(word, ".align")) {
            uint32_t alignment = (uint32_t)ptx_count(lexer, MAX_ALIGNMENT, "an alignment");
            if (!alignment || alignment & (alignment - 1))
                ptx_fail(KF_BAD_INPUT, word.line, "an alignment must be a power of two");
            if (!d.is_pointer) d.alignment = alignment; // Otherwise it is the target's.
        } else if (ptx_is(word, ".ptr")) {
            d.is_pointer = true;
        } else if (ptx_is(word, ".attribute")) {
            while (lexer->token.kind != TOKEN_END && !ptx_is(ptx_advance(lexer), ")")) continue;
        } else if (ptx_among(word, ".b128 .texref .samplerref .surfref") >= 0) {
            d.type = T_B64, d.lacking = true;
        } else if (!d.is_pointer || ptx_among(word, storages) < 0) {
            ptx_fail(KF_BAD_INPUT, word.line, "`%.*s` has no place in a declaration",
                     SPELLED(word));
        }
    }
    if (!d.type) ptx_expected(lexer, "a type");
    d.alignment = MAX(d.alignment, type_size(d.type) * d.vector);
    return d;
}

static void read_name(Lexer *lexer, Declaration *d) {
    d->name = ptx_word(lexer, "a name");
    d->size = (uint64_t)type_size(d->type) * d->vector;
    d->is_array = d->unsized = false;
    for (; ptx_accept(lexer, "["); d->is_array = true) {
        if (!d->is_array && ptx_accept(lexer, "]")) {
            d->unsized = true;
            continue;
        }
        Number length = ptx_expression(lexer);
        if (length.kind != NUMBER_INTEGER ||
            __builtin_mul_overflow(d->size, length.bits, &d->size) || d->size > MAX_BUFFER_BYTES)
            ptx_fail(KF_BAD_INPUT, d->name.line, "`%.*s` has an impossible size", SPELLED(d->name));
        ptx_expect(lexer, "]");
    }
}

// An address, with an offset and perhaps inside generic(...), or a number.
static uint64_t initial_value(Parser *parser, Type type) {
    Lexer *lexer = &parser->lexer;
    int line = lexer->token.line;
    if (lexer->token.kind != TOKEN_WORD) return ptx_number_as(type, ptx_expression(lexer), line);
    bool generic = ptx_accept(lexer, "generic");
    if (generic) ptx_expect(lexer, "(");
    Token name = ptx_word(lexer, "a name");
    if (generic) ptx_expect(lexer, ")");
    Symbol *symbol = ptx_find(parser, parser->scope, name);
    if (!symbol || (symbol->kind != SYMBOL_MEMORY && symbol->kind != SYMBOL_FUNCTION))
        ptx_fail(KF_BAD_INPUT, line, "`%.*s` is no global variable or function", SPELLED(name));
    uint64_t value = symbol->function ? ptx_function_address(symbol->function) : symbol->value;
    return value + (ptx_is(lexer->token, "+") ? ptx_expression(lexer).bits : 0);
}

// One byte of an address is written as a mask around it: 0xFF00(name).
static uint64_t initial_element(Parser *parser, Type type) {
    uint64_t value = initial_value(parser, type);
    if (!value || !ptx_accept(&parser->lexer, "(")) return value;
    uint64_t masked = (initial_value(parser, T_U64) & value) >> __builtin_ctzll(value);
    ptx_expect(&parser->lexer, ")");
    return masked;
}

typedef VEC(uint64_t) Values;

static Values read_initialiser(Parser *parser, const Declaration *d) {
    Lexer *lexer = &parser->lexer;
    Values values = {0};
    int open = 0;
    bool nested = false;
    do {
        for (; ptx_accept(lexer, "{"); open++) nested |= open > 0;
        PUSH(&parser->scratch, values, initial_element(parser, d->type));
        while (open && ptx_accept(lexer, "}")) open--;
    } while (open && ptx_accept(lexer, ","));
    if (open) ptx_expected(lexer, "`}`");
    uint64_t size = (uint64_t)values.count * type_size(d->type);
    if (!d->unsized && size > d->size)
        ptx_fail(KF_BAD_INPUT, d->name.line, "`%.*s` has too many values", SPELLED(d->name));
    if (!d->unsized && nested && size < d->size)
        ptx_fail(KF_UNSUPPORTED, d->name.line, "the simulator lacks partly filled nested arrays");
    return values;
}

// ---- Storage ----

static const char *name_of(Parser *parser, const Declaration *d) {
    return arena_string(&parser->module->arena, d->name.text, (size_t)d->name.length);
}

static Extent reserve(const Declaration *d, uint32_t *used, uint32_t limit) {
    uint32_t offset = (*used + d->alignment - 1) / d->alignment * d->alignment;
    if (offset + d->size > limit)
        ptx_fail(KF_BAD_INPUT, d->name.line, "`%.*s` does not fit in the %u bytes allowed",
                 SPELLED(d->name), limit);
    *used = offset + (uint32_t)d->size;
    return (Extent){offset, (uint32_t)d->size};
}

static Extent declare_on_stack(Parser *parser, const Declaration *d) {
    Extent extent = reserve(d, &parser->function->frame_bytes, MAX_FRAME_BYTES);
    Symbol *symbol = ptx_define(parser, d->name, SYMBOL_STACK);
    symbol->value = extent.offset;
    symbol->size = extent.size;
    if (d->storage == IN_LOCAL)
        PUSH(&parser->scratch, parser->locals,
             (Local){extent, !strncmp(d->name.text, DEPOT, strlen(DEPOT))});
    return extent;
}

static void declare_register(Parser *parser, const Declaration *d) {
    bool lacking = d->lacking || d->vector > 1 || d->is_array || !parser->function;
    if (lacking && parser->function && !parser->function->refusal)
        parser->function->refusal = formatted(
            &parser->module->arena, "PTX line %d: the simulator lacks registers such as `%.*s`",
            d->name.line, SPELLED(d->name));
    Symbol *symbol;
    if (ptx_accept(&parser->lexer, "<")) {
        symbol = define_in(parser, &parser->scope->ranges, d->name, SYMBOL_REGISTERS);
        symbol->value = ptx_count(&parser->lexer, INT32_MAX, "a count of registers");
        ptx_expect(&parser->lexer, ">");
    } else {
        symbol = ptx_define(parser, d->name, SYMBOL_REGISTER);
        symbol->value = parser->registers++;
    }
    symbol->type = d->type;
    if (lacking) symbol->kind = SYMBOL_LACKING;
}

static void declare_shared(Parser *parser, const Declaration *d, bool external) {
    SharedVariable *variable = NEW(&parser->module->arena, SharedVariable);
    *variable = (SharedVariable){name_of(parser, d), d->size, external || d->unsized,
                                 .constant = ptx_new_constant(parser->module, 0)};
    ptx_define(parser, d->name, SYMBOL_SHARED)->shared = variable;
}

static void declare_global(Parser *parser, const Declaration *d) {
    Module *module = parser->module;
    Values values = ptx_accept(&parser->lexer, "=") ? read_initialiser(parser, d) : (Values){0};
    size_t element = (size_t)type_size(d->type);
    Symbol *symbol = ptx_define(parser, d->name, SYMBOL_MEMORY);
    PUSH(&module->arena, module->variables, NULL); // So that no failure can lose the buffer.
    Buffer *buffer = module->variables.items[module->variables.count - 1] =
        sim_buffer_new(module->context, d->unsized ? values.count * element : d->size, NULL, 0);
    buffer->is_variable = true;
    buffer->flags = d->storage == IN_CONST ? SIM_READ_ONLY : 0;
    sim_buffer_name(buffer, name_of(parser, d));
    for (int i = 0; i < values.count; i++)
        memcpy(buffer->data + i * element, &values.items[i], element);
    symbol->value = buffer->base;
}

bool ptx_variables(Parser *parser, bool external) {
    Lexer *lexer = &parser->lexer;
    if (ptx_among(lexer->token, storages) < 0) return false;
    Declaration d = read_qualifiers(lexer);
    do {
        read_name(lexer, &d);
        if (d.storage == IN_REG)
            declare_register(parser, &d);
        else if (d.lacking || (d.storage <= IN_LOCAL && !parser->function))
            ptx_define(parser, d.name, SYMBOL_LACKING);
        else if (d.storage <= IN_LOCAL)
            declare_on_stack(parser, &d);
        else if (d.storage == IN_SHARED)
            declare_shared(parser, &d, external);
        else
            declare_global(parser, &d);
    } while (ptx_accept(lexer, ","));
    ptx_expect(lexer, ";");
    return true;
}

static Extent declare_kernel_parameter(Parser *parser, const Declaration *d) {
    Function *kernel = parser->function;
    Extent extent = reserve(d, &kernel->param_bytes, MAX_PARAM_BYTES);
    ptx_define(parser, d->name, SYMBOL_MEMORY)->value =
        WINDOW_MIDDLE(WINDOW_PARAMS) + extent.offset;
    PUSH(&parser->module->arena, kernel->described,
         (SimParam){name_of(parser, d), type_info[d->type].name, extent.size, d->alignment,
                    d->is_array, d->is_pointer});
    return extent;
}

void ptx_parameters(Parser *parser, Extents *extents) {
    Lexer *lexer = &parser->lexer;
    if (!ptx_accept(lexer, "(") || ptx_accept(lexer, ")")) return;
    do {
        bool is_kernel = parser->function->is_kernel;
        if (ptx_among(lexer->token, is_kernel ? ".param" : ".param .reg") < 0)
            ptx_expected(lexer, "`.param`");
        Declaration d = read_qualifiers(lexer);
        read_name(lexer, &d);
        Extent extent = {0};
        d.lacking |= d.storage == IN_REG;
        if (d.lacking)
            declare_register(parser, &d);
        else
            extent =
                is_kernel ? declare_kernel_parameter(parser, &d) : declare_on_stack(parser, &d);
        PUSH(&parser->module->arena, *extents, extent);
    } while (ptx_accept(lexer, ","));
    ptx_expect(lexer, ")");
}
