// mov, and the instructions on addresses.
#include "sim/lanewise.h"

SCALAR(move) { return a; }

// `op` is the bits of each part.
SCALAR(join) {
    uint64_t mask = low_bits(f.op), pair = (a & mask) | (b & mask) << f.op;
    return f.op == 32 ? pair : pair | ((c & mask) | (d & mask) << f.op) << 2 * f.op;
}

// The clock counts the cluster's instructions, so that a wait on it ends.
static void run_clock(Warp *warp, const Inst *inst) {
    for (int half = 0; half < 2; half++)
        fill_lanes(&warp->specials[SPECIAL_CLOCK + half],
                   (uint32_t)(warp->cluster->steps >> 32 * half), ALL_LANES);
    warp->cluster->changes++;
    inst->inner(warp, inst);
}

static Type bits_type(int size) { return (Type)(T_B8 + __builtin_ctz((unsigned)size)); }

// Makes the instruction add `more` to the address that `arg` holds or names.
static void add_to_address(Decoder *decoder, const Arg *arg, Type type, uint64_t more) {
    if (arg->kind != ARG_NAME && arg->kind != ARG_NUMBER)
        ptx_malformed(decoder, "needs an address");
    more += (uint64_t)ptx_base(decoder, arg);
    decoder->src[0].size = (uint8_t)MIN(decoder->src[0].size, type_size(type));
    ptx_add_src(decoder, ptx_constant(decoder->parser, more, type_size(type)));
    decoder->inst->form.type = type_size(type) == 8 ? T_U64 : T_U32;
    ptx_use_scalar(decoder, sim_integer_add, FLOW_ALL);
}

VECTORISED static void run_halves(Warp *warp, const Inst *inst) {
    const Slot *whole = slot_of(warp, inst->src[0]);
    uint32_t low[LANES], high[LANES];
    EVERY_LANE (l) low[l] = whole->lane[l], high[l] = whole->lane[l] >> 16;
    put_lanes(slot_of(warp, inst->dst[0]), low, warp->mask);
    put_lanes(slot_of(warp, inst->dst[1]), high, warp->mask);
}

// A register from its two or four parts, or the parts from it.
static void decode_parts(Decoder *decoder, Type type, int count, bool splits) {
    if ((count != 2 && count != 4) || count > type_size(type))
        ptx_malformed(decoder, "cannot have %d parts", count);
    Type part = bits_type(type_size(type) / count);
    ptx_vector(decoder, splits ? count : 1, splits ? part : type, true, false);
    ptx_vector(decoder, splits ? 1 : count, splits ? type : part, false, false);
    if (!splits) decoder->inst->form.op = (uint8_t)type_bits(part);
    ptx_use_scalar(decoder, splits ? move : join, FLOW_BITS);
    if (splits && part == T_B16 && count == 2) decoder->inst->run = run_halves;
}

static void decode_mov(Decoder *decoder) {
    Inst *inst = decoder->inst;
    Type type = ptx_type(decoder, 0);
    for (int i = 0; i < MIN(decoder->args.count, 2); i++) {
        const Arg *arg = &decoder->args.items[i];
        if (arg->kind != ARG_VECTOR || arg->items.count == 1) continue;
        decode_parts(decoder, type, arg->items.count, i == 0);
        return;
    }
    ptx_dst(decoder, ptx_next(decoder), type, false);
    const Arg *arg = ptx_next(decoder);
    const Symbol *symbol = ptx_symbol(decoder, arg);
    if (symbol && symbol->kind != SYMBOL_REGISTER) {
        add_to_address(decoder, arg, type, 0);
        return;
    }
    ptx_src(decoder, arg, type, false);
    if (decoder->src[0].negated) ptx_lacking(decoder, "`!`");
    ptx_use_scalar(decoder, move, FLOW_BITS);
    if (decoder->src[0].bank != BANK_SPECIAL || decoder->src[0].slot < SPECIAL_CLOCK) return;
    inst->inner = inst->run;
    inst->run = run_clock;
}

// Global, constant and parameter addresses are generic as they are.
static uint64_t window_of(Decoder *decoder) {
    if (ptx_take(decoder, "param param::entry")) return 0;
    Space space = ptx_space(decoder);
    if (space == SPACE_GENERIC) ptx_require(decoder, "global shared local const param");
    return space == SPACE_SHARED  ? WINDOW(WINDOW_SHARED)
           : space == SPACE_LOCAL ? WINDOW(WINDOW_LOCAL)
                                  : 0;
}

static void decode_cvta(Decoder *decoder) {
    bool from_generic = ptx_take(decoder, "to");
    uint64_t window = window_of(decoder);
    Type type = ptx_type(decoder, TYPE(U64));
    ptx_dst(decoder, ptx_next(decoder), type, false);
    add_to_address(decoder, ptx_next(decoder), type, from_generic ? -window : window);
}

// `op` is set where only the block's own shared memory counts.
SCALAR(is_in_window) {
    if (f.op && a & RANK_BITS) return 0;
    return all_if(b ? a >> WINDOW_BITS == b >> WINDOW_BITS : a >= WINDOW(WINDOW_PARAMS));
}

static void decode_isspacep(Decoder *decoder) {
    if (ptx_take(decoder, "const param")) ptx_lacking(decoder, NULL);
    uint64_t window = window_of(decoder);
    decoder->inst->form.op = window == WINDOW(WINDOW_SHARED) && !decoder->inst->may_be_remote;
    ptx_dst(decoder, ptx_next(decoder), T_PRED, false);
    ptx_src(decoder, ptx_next(decoder), T_U64, false);
    ptx_add_src(decoder, ptx_constant(decoder->parser, window, 8));
    ptx_use_scalar(decoder, is_in_window, FLOW_ALL);
}

// Cache hints change no result.
void ptx_hint(Decoder *decoder) {
    decoder->modifier_count = decoder->type_count = 0;
    decoder->args_taken = decoder->args.count;
}

static void decode_policy(Decoder *decoder) {
    ptx_dst(decoder, ptx_next(decoder), T_B64, false);
    ptx_add_src(decoder, ptx_constant(decoder->parser, 0, 8));
    ptx_use_scalar(decoder, move, FLOW_ALL);
    ptx_hint(decoder);
}

const Row ptx_move_rows[] = {{"mov", 0, SIM_CLASS_MOVE, decode_mov},
                             {"cvta", 0, SIM_CLASS_MOVE, decode_cvta},
                             {"isspacep", 0, SIM_CLASS_INTEGER, decode_isspacep},
                             {"createpolicy", 0, SIM_CLASS_MOVE, decode_policy},
                             {"prefetch", 0, SIM_CLASS_MEMORY, ptx_hint},
                             {"prefetchu", 0, SIM_CLASS_MEMORY, ptx_hint},
                             {0}};

#define FAST_FORMS(X)                                                                              \
    X(move_32, move, 0, T_NONE)                                                                    \
    X(move_64, move, WD | WA, T_NONE)                                                              \
    X(join_16, join, 0, .op = 16)                                                                  \
    X(join_32, join, WD, .op = 32)

DEFINE_FAST(sim_move_fast, FAST_FORMS);
