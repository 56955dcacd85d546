// Comparisons and selections.
#include "sim/lanewise.h"
#include "sim/real.h"

// A comparison is the set of outcomes for which it holds.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { COMBINE_NONE, COMBINE_AND, COMBINE_OR, COMBINE_XOR };

#define HOLDS(op, x, y)                                                                            \
    ((all_if((op) & LESS) & all_if((x) < (y))) | (all_if((op) & EQUAL) & all_if((x) == (y))) |     \
     (all_if((op) & GREATER) & all_if((x) > (y))))

// All ones or all zeros. `from` is the operands' type.
INLINE uint32_t holds(Form f, uint64_t a, uint64_t b) {
    Type type = type_info[f.from].element;
    if (is_real(type)) {
        a = real_input(f, type, a), b = real_input(f, type, b);
        int op = f.op & UNORDERED ? ~f.op : f.op; // The opposite one is false for NaN.
        uint32_t result = type == T_F64 ? HOLDS(op, as_f64(a), as_f64(b))
                                        : HOLDS(op, to_single(type, a), to_single(type, b));
        return f.op & UNORDERED ? ~result : result;
    }
    a = extend(type, a), b = extend(type, b);
    if (type_size(type) == 8)
        return has_sign(type) ? HOLDS(f.op, (int64_t)a, (int64_t)b) : HOLDS(f.op, a, b);
    return has_sign(type) ? HOLDS(f.op, (int32_t)a, (int32_t)b)
                          : HOLDS(f.op, (uint32_t)a, (uint32_t)b);
}

INLINE uint32_t combined(Form f, uint32_t result, uint64_t c) {
    uint32_t other = f.flags & NEGATE_C ? ~(uint32_t)c : (uint32_t)c;
    switch (f.mode) {
    case COMBINE_AND: return result & other;
    case COMBINE_OR: return result | other;
    case COMBINE_XOR: return result ^ other;
    default: return result;
    }
}

SCALAR(setp) {
    uint32_t first = holds(f, a, b),
             second = is_packed(f.from) ? holds(f, a >> 16, b >> 16) : ~first;
    return combined(f, first, c) | (uint64_t)combined(f, second, c) << 32;
}

SCALAR(set) {
    Type element = type_info[f.type].element;
    uint64_t truth = is_real(element) ? from_real(element, 1, ROUND_NEAREST, false) : ~0U;
    uint64_t both = setp(f, a, b, c, 0);
    if (!is_packed(f.from)) return both & truth;
    return (both & truth & 0xffff) | (both >> 32 & truth) << 16;
}

static void decode_comparison(Decoder *decoder) {
    static const uint8_t outcomes[] = {2, 5, 1, 3, 4, 6, 1, 3, 4, 6, 10, 13, 9, 11, 12, 14, 7, 8};
    Form *form = &decoder->inst->form;
    bool is_set = decoder->row->scalar == set;
    form->op = outcomes[ptx_require(
        decoder, "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan")];
    form->mode = (uint16_t)(1 + ptx_choose(decoder, "and or xor"));
    ptx_flags(decoder, FTZ);
    form->type = is_set ? ptx_type(decoder, 0) : T_PRED;
    form->from = ptx_type(decoder, WORD_TYPES | HALF_TYPES);
    if (is_set)
        ptx_dst(decoder, ptx_next(decoder), form->type, false);
    else
        ptx_dst_pair(decoder, T_PRED, T_PRED);
    for (int i = 0; i < 2; i++) ptx_src(decoder, ptx_next(decoder), form->from, false);
    if (form->mode) ptx_src(decoder, ptx_next(decoder), T_PRED, false);
    if (form->mode && decoder->src[2].negated) form->flags |= NEGATE_C;
    if (is_real(form->from))
        decoder->inst->tally = form->from == T_F32   ? SIM_CLASS_F32
                               : form->from == T_F64 ? SIM_CLASS_F64
                                                     : SIM_CLASS_F16;
    ptx_use_scalar(decoder, decoder->row->scalar, is_packed(form->from) ? FLOW_HALVES : FLOW_ALL);
}

SCALAR(selp) {
    return blend((uint32_t)c, (uint32_t)a, (uint32_t)b) |
           (uint64_t)blend((uint32_t)c, (uint32_t)(a >> 32), (uint32_t)(b >> 32)) << 32;
}

SCALAR(slct) {
    f.op = GREATER | EQUAL;
    return holds(f, c, 0) ? a : b;
}

static void decode_slct(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    ptx_lanewise(decoder);
    form->from = ptx_type(decoder, TYPE(S32) | TYPE(F32));
    ptx_src(decoder, ptx_next(decoder), form->from, false);
}

const Row ptx_compare_rows[] = {
    {"setp", 0, SIM_CLASS_INTEGER, decode_comparison, setp},
    {"set", WORD_TYPES | HALF_TYPES, SIM_CLASS_INTEGER, decode_comparison, set},
    {"selp", WORD_TYPES, SIM_CLASS_MOVE, ptx_lanewise, selp, "tttp", 0, FLOW_BITS},
    {"slct", WORD_TYPES, SIM_CLASS_MOVE, decode_slct, slct, "ttt", FTZ, FLOW_BITS},
    {0}};

#define FAST_SETP(X, type, wide, outcomes)                                                         \
    X(setp_##type##_##outcomes, setp, wide, T_PRED, T_##type, .op = (outcomes))
#define FAST_EQUALITY(X, type, wide) FAST_SETP(X, type, wide, 2) FAST_SETP(X, type, wide, 5)
#define FAST_ORDER(X, type, wide)                                                                  \
    FAST_SETP(X, type, wide, 1)                                                                    \
    FAST_SETP(X, type, wide, 3) FAST_SETP(X, type, wide, 4) FAST_SETP(X, type, wide, 6)
#define FAST_FORMS(X)                                                                              \
    FAST_EQUALITY(X, B32, 0)                                                                       \
    FAST_EQUALITY(X, S32, 0)                                                                       \
    FAST_EQUALITY(X, U32, 0)                                                                       \
    FAST_EQUALITY(X, F32, 0)                                                                       \
    FAST_EQUALITY(X, S64, WA | WB)                                                                 \
    FAST_ORDER(X, S32, 0)                                                                          \
    FAST_ORDER(X, U32, 0)                                                                          \
    FAST_ORDER(X, F32, 0)                                                                          \
    FAST_ORDER(X, S64, WA | WB)                                                                    \
    FAST_ORDER(X, U64, WA | WB)                                                                    \
    FAST_SETP(X, F32, 0, 9)                                                                        \
    FAST_SETP(X, F32, 0, 11)                                                                       \
    FAST_SETP(X, F32, 0, 12)                                                                       \
    FAST_SETP(X, F32, 0, 13)                                                                       \
    FAST_SETP(X, F32, 0, 14)                                                                       \
    X(selp_b32, selp, 0, T_B32)                                                                    \
    X(selp_u32, selp, 0, T_U32)                                                                    \
    X(selp_f32, selp, 0, T_F32)                                                                    \
    X(selp_b64, selp, WIDE, T_B64)

DEFINE_FAST(sim_compare_fast, FAST_FORMS);
