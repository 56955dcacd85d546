// Finds an instruction's row, and sees that its decoder accounts for every modifier and operand.
#include "sim/parser.h"

#include <stdarg.h>
#include <stdio.h>

static const Row *const families[] = {
    ptx_move_rows,    ptx_bulk_rows,       ptx_mbarrier_rows, ptx_tensor_map_rows, ptx_wgmma_rows,
    ptx_memory_rows,  ptx_integer_rows,    ptx_float_rows,    ptx_compare_rows,    ptx_convert_rows,
    ptx_control_rows, ptx_collective_rows, ptx_remote_rows,   ptx_barrier_rows,    ptx_atomic_rows,
    ptx_async_rows,   ptx_matrix_rows};

// The opcodes of PTX 9.0 that have no row. Any other word is a mistake, unless the text is newer.
enum { KNOWN_VERSION = 90 };
static const char lacking_opcodes[] =
    "alloca applypriority brkpt clusterlaunchcontrol discard istypep "
    "multimem pmevent stackrestore stacksave suld suq sured sust tcgen05 tex "
    "tld4 txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 "
    "vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4";

void ptx_malformed(const Decoder *decoder, const char *format, ...) {
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    ptx_fail(KF_BAD_INPUT, decoder->mnemonic.line, "`%.*s` %s", SPELLED(decoder->mnemonic),
             message);
}

void ptx_lacking(const Decoder *decoder, const char *what) {
    ptx_fail(KF_UNSUPPORTED, decoder->mnemonic.line, "the simulator lacks %s%s`%.*s`",
             what ? what : "", what ? " in " : "", SPELLED(decoder->mnemonic));
}

// ---- Modifiers ----

Type ptx_type_named(Token name) {
    for (int type = 1; type < TYPE_COUNT; type++)
        if (ptx_is(name, type_info[type].name)) return (Type)type;
    return T_NONE;
}

int ptx_choose(Decoder *decoder, const char *words) {
    for (int i = 0; i < decoder->modifier_count; i++) {
        int place = ptx_among(decoder->modifiers[i], words);
        if (place < 0) continue;
        decoder->modifiers[i].length = 0;
        return place;
    }
    return -1;
}

bool ptx_take(Decoder *decoder, const char *modifier) { return ptx_choose(decoder, modifier) >= 0; }

void ptx_ignore(Decoder *decoder, const char *words) {
    while (ptx_take(decoder, words)) continue;
}

static void refuse_leftovers(const Decoder *decoder) {
    for (int i = 0; i < decoder->modifier_count; i++)
        if (decoder->modifiers[i].length)
            ptx_lacking(decoder, formatted(&decoder->parser->scratch, "`.%.*s`",
                                           SPELLED(decoder->modifiers[i])));
}

int ptx_require(Decoder *decoder, const char *words) {
    int place = ptx_choose(decoder, words);
    if (place >= 0) return place;
    refuse_leftovers(decoder);
    ptx_malformed(decoder, "needs one of these modifiers: %s", words);
}

Type ptx_type(Decoder *decoder, uint32_t allowed) {
    if (decoder->types_taken == decoder->type_count) {
        refuse_leftovers(decoder);
        ptx_malformed(decoder, "needs a type");
    }
    Type type = decoder->types[decoder->types_taken++];
    if (allowed && !(allowed >> type & 1)) ptx_lacking(decoder, NULL);
    return type;
}

void ptx_flags(Decoder *decoder, uint32_t allowed) {
    static const char *const by_bit[] = {"ftz",     "sat", "relu",      "NaN",
                                         "xorsign", "abs", "satfinite", "clamp"};
    Form *form = &decoder->inst->form;
    for (int bit = 0; bit < COUNT_OF(by_bit); bit++)
        if (allowed >> bit & 1 && ptx_take(decoder, by_bit[bit])) form->flags |= 1 << bit;
    int round = allowed & ROUNDS ? ptx_choose(decoder, "rn rz rm rp") : -1;
    if (round >= 0) form->round = (uint8_t)round;
}

Space ptx_space(Decoder *decoder) {
    if (ptx_take(decoder, "global const")) return SPACE_GLOBAL;
    int shared = ptx_choose(decoder, "shared::cluster shared shared::cta");
    decoder->inst->may_be_remote = shared == 0;
    if (shared >= 0) return SPACE_SHARED;
    return ptx_take(decoder, "local") ? SPACE_LOCAL : SPACE_GENERIC;
}

void ptx_ordering(Decoder *decoder) {
    Inst *inst = decoder->inst;
    if (ptx_take(decoder, "volatile relaxed acquire")) inst->form.flags |= STRONG;
    if (ptx_take(decoder, "release acq_rel sc")) inst->form.flags |= STRONG | RELEASE;
    int reach = ptx_choose(decoder, "cta cluster gpu sys gl");
    inst->reach = (uint8_t)(reach < 0 ? REACH_DEVICE : MIN(reach, REACH_DEVICE));
    ptx_ignore(decoder, "weak mmio nc ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged "
                        "L1::evict_first L1::evict_last L1::no_allocate L2::evict_normal "
                        "L2::evict_first L2::evict_last L2::64B L2::128B L2::256B");
    if (ptx_take(decoder, "L2::cache_hint") && decoder->args.count) decoder->args.count--;
    bool publishes = inst->form.flags & RELEASE && inst->reach == REACH_DEVICE;
    inst->takes_turn = publishes || (inst->form.flags & STRONG && inst->space <= SPACE_GLOBAL);
}

// ---- Rows ----

static Token split_mnemonic(Decoder *decoder) {
    Token rest = decoder->mnemonic, opcode = {0};
    for (int count = 0; rest.length > 0; count++) {
        const char *dot = memchr(rest.text, '.', (size_t)rest.length);
        Token part = {TOKEN_WORD, rest.text, dot ? (int)(dot - rest.text) : rest.length};
        rest.text += part.length + (dot != NULL);
        rest.length -= part.length + 1;
        Type type = ptx_type_named(part);
        if (count > MAX_MODIFIERS) ptx_malformed(decoder, "has too many modifiers");
        if (count == 0)
            opcode = part;
        else if (type)
            decoder->types[decoder->type_count++] = type;
        else
            decoder->modifiers[decoder->modifier_count++] = part;
    }
    return opcode;
}

// Takes the modifiers in `required` (".lo.cc") if all are there.
static bool take_required(Decoder *decoder, const char *required) {
    Token before[MAX_MODIFIERS];
    memcpy(before, decoder->modifiers, sizeof before);
    while (*required++) {
        char word[32] = "";
        size_t length = strcspn(required, ".");
        required += length;
        if (ptx_take(decoder, memcpy(word, required - length, length))) continue;
        memcpy(decoder->modifiers, before, sizeof before);
        return false;
    }
    return true;
}

static const Row *find_row(Decoder *decoder) {
    Token opcode = split_mnemonic(decoder);
    bool known = decoder->parser->version > KNOWN_VERSION;
    for (int i = 0; i < COUNT_OF(families); i++) {
        for (const Row *row = families[i]; row->name; row++) {
            if (*row->name != *opcode.text ||
                strncmp(row->name, opcode.text, (size_t)opcode.length) != 0)
                continue;
            const char *required = row->name + opcode.length;
            if (*required && *required != '.') continue;
            known = true;
            if (row->types && decoder->type_count && !(row->types >> decoder->types[0] & 1))
                continue;
            if (take_required(decoder, required)) return row;
        }
    }
    if (known || ptx_among(opcode, lacking_opcodes) >= 0) ptx_lacking(decoder, NULL);
    ptx_malformed(decoder, "is not a PTX instruction");
}

void sim_do_nothing(Warp *warp, const Inst *inst) { (void)warp, (void)inst; }

Inst *ptx_append(Parser *parser, int line) {
    Function *function = parser->function;
    PUSH(&parser->module->arena, function->insts,
         (Inst){sim_do_nothing, .function = function, .ptx_line = line, .source = parser->source,
                .innermost = parser->innermost});
    return &function->insts.items[function->insts.count - 1];
}

static void decode(void *context) {
    Decoder *decoder = context;
    Inst *inst = decoder->inst;
    decoder->row = find_row(decoder);
    if (ptx_take(decoder, "sp")) ptx_lacking(decoder, NULL); // Its operands look otherwise.
    inst->tally = decoder->row->tally;
    ptx_arguments(decoder);
    decoder->has_args = true;
    decoder->row->decode(decoder);
    refuse_leftovers(decoder);
    if (decoder->types_taken < decoder->type_count) ptx_lacking(decoder, NULL);
    if (ptx_peek(decoder)) ptx_malformed(decoder, "has too many operands");
    inst->dst = NEW_ARRAY(&decoder->parser->module->arena, Operand,
                          inst->dst_count + MAX(inst->src_count, 4));
    inst->src = inst->dst + inst->dst_count;
    memcpy(inst->dst, decoder->dst, inst->dst_count * sizeof(Operand));
    memcpy(inst->src, decoder->src, inst->src_count * sizeof(Operand));
}

// A modifier that nothing took may be why the operands seemed wrong.
static void blame_modifier(void *context) {
    const Decoder *decoder = context;
    if (decoder->has_args) refuse_leftovers(decoder);
}

void ptx_instruction(Parser *parser, Token first) {
    Lexer *lexer = &parser->lexer;
    Decoder decoder = {parser, .inst = ptx_append(parser, first.line), .mnemonic = first};
    Inst *inst = decoder.inst;
    if (first.kind != TOKEN_WORD) {
        Arg guard = {ARG_NAME, .negated = ptx_accept(lexer, "!")};
        guard.name = ptx_word(lexer, "a predicate");
        decoder.mnemonic = ptx_word(lexer, "an instruction");
        inst->guard = ptx_register(&decoder, &guard, T_PRED, false);
        inst->guarded = true;
    }
    ptx_check_target(parser, decoder.mnemonic);
    kf_status status = attempt(decode, &decoder);
    if (status == KF_BAD_INPUT && attempt(blame_modifier, &decoder) != KF_OK)
        status = KF_UNSUPPORTED;
    if (status == KF_UNSUPPORTED) {
        Function *function = parser->function;
        if (!function->refusal)
            function->refusal = formatted(&parser->module->arena, "%s", failure_message());
        function->insts.count--;
        while (lexer->token.kind != TOKEN_END && !ptx_is(lexer->token, ";")) ptx_advance(lexer);
        lexer->depth = 0;
    } else {
        propagate(status);
    }
    ptx_expect(lexer, ";");
}
