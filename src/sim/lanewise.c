#include "sim/lanewise.h"

#include <fenv.h>

static const Fast *const fast_tables[] = {sim_move_fast, sim_integer_fast, sim_float_fast,
                                          sim_compare_fast, sim_convert_fast};

uint64_t sim_apply(Scalar *scalar, Form form, uint64_t a, uint64_t b, uint64_t c) {
    if (!is_packed(form.type)) return scalar(form, a, b, c, 0);
    form.type = (uint8_t)type_info[form.type].element;
    int bits = type_bits(form.type);
    uint64_t mask = low_bits(bits);
    return (scalar(form, a & mask, b & mask, c & mask, 0) & mask) |
           scalar(form, a >> bits, b >> bits, c >> bits, 0) << bits;
}

static void run_scalar(Warp *warp, const Inst *inst) {
    const Operand *src = inst->src;
    bool by_halves = inst->flow == FLOW_HALVES && !inst->form.from;
    EACH_LANE (l, warp->mask) {
        uint64_t a = lane_value(warp, src[0], l), b = lane_value(warp, src[1], l);
        uint64_t c = lane_value(warp, src[2], l);
        uint64_t result = by_halves
                              ? sim_apply(inst->scalar, inst->form, a, b, c)
                              : inst->scalar(inst->form, a, b, c, lane_value(warp, src[3], l));
        for (int i = 0; i < inst->dst_count; i++)
            set_lane(warp, inst->dst[i], l, result >> 8 * i * inst->dst[i].size);
    }
}

static Handler *fast_handler(const Decoder *decoder) {
    const Inst *inst = decoder->inst;
    if (inst->dst_count != 1 || inst->src_count > 3) return NULL;
    int wide = decoder->dst[0].wide;
    for (int i = 0; i < inst->src_count; i++) wide |= (decoder->src[i].size == 8) << (i + 1);
    for (int i = 0; i < COUNT_OF(fast_tables); i++)
        for (const Fast *fast = fast_tables[i]; fast->scalar; fast++)
            if (fast->scalar == inst->scalar && fast->wide == wide &&
                memcmp(&fast->form, &inst->form, sizeof(Form)) == 0)
                return fast->run;
    return NULL;
}

void ptx_use_scalar(Decoder *decoder, Scalar *scalar, Flow flow) {
    Inst *inst = decoder->inst;
    inst->scalar = scalar;
    inst->flow = flow;
    Handler *fast = fast_handler(decoder);
    inst->run = fast ? fast : run_scalar;
}

static void run_rounded(Warp *warp, const Inst *inst) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(modes[inst->host_rounding]);
    inst->inner(warp, inst);
    fesetround(FE_TONEAREST);
}

void ptx_round_on_host(Decoder *decoder, Rounding round) {
    Inst *inst = decoder->inst;
    if (round == ROUND_NEAREST) return;
    inst->host_rounding = (uint8_t)round;
    inst->inner = inst->run;
    inst->run = run_rounded;
}

static Type operand_type(char letter, Type type) {
    switch (letter) {
    case 'w': return (Type)(type + 1);
    case 'u': return T_U32;
    case 'p': return T_PRED;
    default: return type;
    }
}

void ptx_lanewise(Decoder *decoder) {
    const Row *row = decoder->row;
    Inst *inst = decoder->inst;
    Type type = ptx_type(decoder, row->types), element = type_info[type].element;
    inst->form.type = (uint8_t)type;
    ptx_flags(decoder, row->allowed);
    Rounding round = inst->form.round;
    inst->form.round = ROUND_NEAREST;
    if (round != ROUND_NEAREST && element != T_F32 && element != T_F64) ptx_lacking(decoder, NULL);
    if (inst->tally == SIM_CLASS_F32 && element != T_F32)
        inst->tally = element == T_F64 ? SIM_CLASS_F64 : SIM_CLASS_F16;
    ptx_dst(decoder, ptx_next(decoder), operand_type(row->operands[0], type), false);
    for (const char *letter = row->operands + 1; *letter; letter++) {
        ptx_src(decoder, ptx_next(decoder), operand_type(*letter, type), false);
        if (decoder->src[inst->src_count - 1].negated) ptx_lacking(decoder, "`!`");
    }
    ptx_use_scalar(decoder, row->scalar,
                   is_packed(type) ? FLOW_HALVES
                   : row->flow     ? row->flow
                                   : FLOW_ALL);
    ptx_round_on_host(decoder, round);
}
