// An instruction's arguments: their syntax, and the registers and constants that they stand for.
#include "sim/parser.h"

// ---- Syntax ----

static bool is_name(Token token) { return token.kind == TOKEN_WORD && !ptx_is(token, "WARP_SZ"); }

static Arg read_simple(Lexer *lexer) {
    Arg arg = {ARG_NAME, .negated = ptx_accept(lexer, "!")};
    if (is_name(lexer->token)) {
        arg.name = ptx_advance(lexer);
        if (ptx_among(lexer->token, "+ -") >= 0) arg.number = ptx_expression(lexer);
        if (ptx_accept(lexer, "["))
            ptx_fail(KF_UNSUPPORTED, arg.name.line, "the simulator lacks indexing, as of `%.*s`",
                     SPELLED(arg.name));
        return arg;
    }
    if (lexer->token.kind != TOKEN_NUMBER && ptx_among(lexer->token, "( - + ~ WARP_SZ") < 0)
        ptx_expected(lexer, "an operand");
    Number number = ptx_expression(lexer);
    if (arg.negated) number.bits = !number.bits;
    return (Arg){ARG_NUMBER, .number = number};
}

static Arg read_argument(Decoder *decoder) {
    Lexer *lexer = &decoder->parser->lexer;
    Arena *scratch = &decoder->parser->scratch;
    if (ptx_accept(lexer, "[")) {
        Arg arg = read_simple(lexer);
        arg.kind = ARG_ADDRESS;
        if (ptx_accept(lexer, ",")) {
            ptx_expect(lexer, "{");
            do PUSH(scratch, arg.items, read_simple(lexer));
            while (ptx_accept(lexer, ","));
            ptx_expect(lexer, "}");
        }
        ptx_expect(lexer, "]");
        return arg;
    }
    bool is_list = strcmp(decoder->row->name, "call") == 0 && ptx_accept(lexer, "(");
    if (is_list || ptx_accept(lexer, "{")) {
        Arg arg = {is_list ? ARG_LIST : ARG_VECTOR};
        if (is_list && ptx_accept(lexer, ")")) return arg;
        do PUSH(scratch, arg.items, read_simple(lexer));
        while (ptx_accept(lexer, ","));
        ptx_expect(lexer, is_list ? ")" : "}");
        return arg;
    }
    Arg first = read_simple(lexer), pair = {ARG_PAIR};
    if (!ptx_accept(lexer, "|")) return first;
    PUSH(scratch, pair.items, first);
    PUSH(scratch, pair.items, read_simple(lexer));
    return pair;
}

void ptx_arguments(Decoder *decoder) {
    Lexer *lexer = &decoder->parser->lexer;
    if (ptx_is(lexer->token, ";")) return;
    do PUSH(&decoder->parser->scratch, decoder->args, read_argument(decoder));
    while (ptx_accept(lexer, ","));
    if (!ptx_is(lexer->token, ";")) ptx_expected(lexer, "`,` or `;`");
}

const Arg *ptx_peek(const Decoder *decoder) {
    return decoder->args_taken < decoder->args.count ? &decoder->args.items[decoder->args_taken]
                                                     : NULL;
}

const Arg *ptx_next(Decoder *decoder) {
    if (!ptx_peek(decoder)) ptx_malformed(decoder, "has too few operands");
    return &decoder->args.items[decoder->args_taken++];
}

// ---- Meaning ----

uint32_t ptx_new_constant(Module *module, uint64_t bits) {
    for (int half = 0; half < 2; half++) {
        Slot slot = {0};
        EVERY_LANE (l) slot.lane[l] = (uint32_t)(bits >> 32 * half);
        PUSH(&module->arena, module->constants, slot);
    }
    return (uint32_t)module->constants.count - 2;
}

Operand ptx_constant(Parser *parser, uint64_t bits, int size) {
    bits &= low_bits(8 * size);
    void **known = table_slot(&parser->constants, &parser->scratch, &bits, sizeof bits);
    if (!*known) {
        uint32_t slot = ptx_new_constant(parser->module, bits);
        *known = arena_copy(&parser->scratch, &slot, sizeof slot);
    }
    return (Operand){*(uint32_t *)*known, BANK_CONSTANT, (uint8_t)size, size == 8};
}

// Cooperative groups keep the state of tiles larger than a warp here.
static Operand reserved_shared(Parser *parser, int size) {
    enum { BYTES = 288 };
    Module *module = parser->module;
    if (!parser->reserved) {
        parser->reserved = NEW(&module->arena, SharedVariable);
        *parser->reserved = (SharedVariable){"reserved shared memory", BYTES, .reserved = true,
                                             .constant = ptx_new_constant(module, 0)};
    }
    PUSH(&module->arena, parser->function->shared, parser->reserved);
    return (Operand){parser->reserved->constant, BANK_CONSTANT, (uint8_t)size, size == 8};
}

static bool special_register(Decoder *decoder, Token name, int size, Operand *operand) {
    static const char by_slot[] =
        "%tid.x %tid.y %tid.z %ntid.x %ntid.y %ntid.z %ctaid.x %ctaid.y %ctaid.z %nctaid.x "
        "%nctaid.y %nctaid.z %clusterid.x %clusterid.y %clusterid.z %nclusterid.x %nclusterid.y "
        "%nclusterid.z %cluster_ctaid.x %cluster_ctaid.y %cluster_ctaid.z %cluster_nctaid.x "
        "%cluster_nctaid.y %cluster_nctaid.z %cluster_ctarank %cluster_nctarank "
        "%is_explicit_cluster "
        "%lanemask_eq %lanemask_le %lanemask_lt %lanemask_ge %lanemask_gt "
        "%laneid %warpid %dynamic_smem_size %clock %clock_hi";
    static const char *const lacking[] = {
        "%cluster",       "%ncluster",     "%envreg",        "%pm",         "%smid",      "%nsmid",
        "%gridid",        "%nwarpid",      "%reserved_smem", "%total_smem", "%aggr_smem", "%tid",
        "%current_graph", "%globaltimer_", "%ctaid"};
    if (ptx_is(name, "%reserved_smem_offset_1")) {
        *operand = reserved_shared(decoder->parser, size);
        return true;
    }
    int slot = ptx_among(name, by_slot);
    bool wide = ptx_among(name, "%clock64 %globaltimer") >= 0;
    if (wide) slot = SPECIAL_CLOCK;
    for (int i = 0; slot < 0 && i < COUNT_OF(lacking); i++)
        if (strncmp(name.text, lacking[i], strlen(lacking[i])) == 0)
            ptx_fail(KF_UNSUPPORTED, name.line, "the simulator lacks `%.*s`", SPELLED(name));
    if (slot < 0) return false;
    ptx_check_target(decoder->parser, name);
    if (size == 8 && !wide)
        ptx_malformed(decoder, "needs 64 bits, which `%.*s` lacks", SPELLED(name));
    *operand = (Operand){(uint32_t)slot, BANK_SPECIAL, (uint8_t)size, size == 8};
    return true;
}

const Symbol *ptx_symbol(Decoder *decoder, const Arg *arg) {
    if (!arg->name.length) return NULL;
    Token name = arg->name;
    const char *dot = memchr(name.text, '.', (size_t)name.length);
    if (dot) name.length = (int)(dot - name.text); // An element of a vector register.
    const Symbol *symbol = ptx_find(decoder->parser, decoder->parser->scope, name);
    if (symbol && symbol->kind == SYMBOL_LACKING)
        ptx_fail(KF_UNSUPPORTED, name.line, "the simulator lacks variables such as `%.*s`",
                 SPELLED(name));
    return dot ? NULL : symbol;
}

static const Symbol *declared(Decoder *decoder, const Arg *arg) {
    const Symbol *symbol = ptx_symbol(decoder, arg);
    if (!symbol)
        ptx_fail(KF_BAD_INPUT, arg->name.line, "`%.*s` is not declared", SPELLED(arg->name));
    return symbol;
}

Operand ptx_register(Decoder *decoder, const Arg *arg, Type type, bool loose) {
    if (arg->kind != ARG_NAME || arg->number.bits) ptx_malformed(decoder, "needs a register");
    const Symbol *symbol = declared(decoder, arg);
    if (symbol->kind != SYMBOL_REGISTER)
        ptx_malformed(decoder, "needs a register, which `%.*s` is not", SPELLED(arg->name));
    int has = type_size(symbol->type), needs = type_size(type);
    if ((symbol->type == T_PRED) != (type == T_PRED) || has < needs || (has > needs && !loose) ||
        (arg->negated && type != T_PRED))
        ptx_malformed(decoder, "needs a .%s, but `%.*s` is a .%s", type_info[type].name,
                      SPELLED(arg->name), type_info[symbol->type].name);
    return (Operand){(uint32_t)symbol->value, BANK_FRAME, (uint8_t)needs, has == 8, arg->negated};
}

void ptx_add_src(Decoder *decoder, Operand operand) {
    if (decoder->inst->src_count == MAX_OPERANDS) ptx_malformed(decoder, "has too many operands");
    decoder->src[decoder->inst->src_count++] = operand;
}

void ptx_add_dst(Decoder *decoder, Operand operand) {
    if (decoder->inst->dst_count == MAX_OPERANDS) ptx_malformed(decoder, "has too many operands");
    decoder->dst[decoder->inst->dst_count++] = operand;
}

static bool is_sink(const Arg *arg) { return arg->kind == ARG_NAME && ptx_is(arg->name, "_"); }

static Operand fresh_register(Decoder *decoder, Type type) {
    int size = type_size(type);
    return (Operand){decoder->parser->registers++, BANK_FRAME, (uint8_t)size, size == 8};
}

void ptx_dst(Decoder *decoder, const Arg *arg, Type type, bool loose) {
    if (arg->kind == ARG_VECTOR && arg->items.count == 1) arg = arg->items.items;
    if (arg->negated) ptx_malformed(decoder, "cannot negate its result");
    ptx_add_dst(decoder, is_sink(arg) ? fresh_register(decoder, type)
                                      : ptx_register(decoder, arg, type, loose));
}

void ptx_src(Decoder *decoder, const Arg *arg, Type type, bool loose) {
    if (arg->kind == ARG_VECTOR && arg->items.count == 1) arg = arg->items.items;
    Operand operand;
    if (arg->kind == ARG_NUMBER) {
        uint64_t bits = ptx_number_as(type, arg->number, decoder->mnemonic.line);
        operand = ptx_constant(decoder->parser, bits, type_size(type));
    } else if (arg->kind != ARG_NAME || ptx_symbol(decoder, arg) ||
               !special_register(decoder, arg->name, type_size(type), &operand)) {
        operand = ptx_register(decoder, arg, type, loose);
    }
    ptx_add_src(decoder, operand);
}

void ptx_vector(Decoder *decoder, int count, Type type, bool is_dst, bool loose) {
    const Arg *arg = ptx_next(decoder);
    bool braced = arg->kind == ARG_VECTOR;
    if (!braced) ptx_symbol(decoder, arg); // Refuses a vector register.
    if (count != (braced ? arg->items.count : 1))
        ptx_malformed(decoder, "needs %d values as operand %d", count, decoder->args_taken);
    for (int i = 0; i < count; i++)
        (is_dst ? ptx_dst : ptx_src)(decoder, braced ? &arg->items.items[i] : arg, type, loose);
}

void ptx_dst_pair(Decoder *decoder, Type first, Type second) {
    const Arg *arg = ptx_next(decoder);
    ptx_dst(decoder, arg->kind == ARG_PAIR ? &arg->items.items[0] : arg, first, false);
    if (arg->kind == ARG_PAIR) ptx_dst(decoder, &arg->items.items[1], second, false);
}

int64_t ptx_base(Decoder *decoder, const Arg *arg) {
    Parser *parser = decoder->parser;
    Function *function = parser->function;
    if (arg->number.kind != NUMBER_INTEGER || arg->negated)
        ptx_malformed(decoder, "has an address that is not an integer");
    Operand base = ptx_constant(parser, 0, 8);
    uint64_t offset = arg->number.bits;
    const Symbol *symbol = arg->name.length ? declared(decoder, arg) : NULL;
    if (!symbol) {
    } else if (symbol->kind == SYMBOL_REGISTER) {
        Type type = type_size(symbol->type) == 8 ? T_U64 : T_U32;
        base = ptx_register(decoder, &(Arg){ARG_NAME, arg->name}, type, false);
    } else if (symbol->kind == SYMBOL_MEMORY) {
        offset += symbol->value;
    } else if (symbol->kind == SYMBOL_STACK) {
        base = (Operand){FRAME_STACK, BANK_FRAME, 8, true};
        offset += symbol->value;
    } else if (symbol->kind == SYMBOL_SHARED) {
        base.slot = symbol->shared->constant;
        PUSH(&parser->module->arena, function->shared, symbol->shared);
    } else if (symbol->kind == SYMBOL_FUNCTION) {
        offset += ptx_function_address(symbol->function);
    } else {
        ptx_malformed(decoder, "needs an address, which `%.*s` lacks", SPELLED(arg->name));
    }
    ptx_add_src(decoder, base);
    return (int64_t)offset;
}

int64_t ptx_address(Decoder *decoder) { return ptx_address_of(decoder, ptx_next(decoder)); }

int64_t ptx_address_of(Decoder *decoder, const Arg *arg) {
    if (arg->kind != ARG_ADDRESS || arg->items.count)
        ptx_malformed(decoder, "needs an address in brackets");
    uint64_t offset = (uint64_t)ptx_base(decoder, arg);
    const Symbol *symbol = ptx_symbol(decoder, arg);
    if (symbol && decoder->inst->space == SPACE_GENERIC) {
        if (symbol->kind == SYMBOL_SHARED) offset += WINDOW(WINDOW_SHARED);
        if (symbol->kind == SYMBOL_STACK) offset += WINDOW(WINDOW_LOCAL);
    }
    decoder->inst->site = 1;
    return (int64_t)offset;
}

uint64_t ptx_immediate(Decoder *decoder) {
    const Arg *arg = ptx_next(decoder);
    if (arg->kind != ARG_NUMBER || arg->number.kind != NUMBER_INTEGER)
        ptx_malformed(decoder, "needs a constant integer as operand %d", decoder->args_taken);
    return arg->number.bits;
}
