// Integer arithmetic, logic and bit fields.
#include "sim/lanewise.h"

#include <stdlib.h>

typedef __int128 Huge;

INLINE Huge exactly(Type type, uint64_t bits) {
    return has_sign(type) ? (Huge)(int64_t)extend(type, bits) : (Huge)extend(type, bits);
}

INLINE bool is_less(Type type, uint64_t a, uint64_t b) {
    if (type_size(type) == 4)
        return has_sign(type) ? (int32_t)a < (int32_t)b : (uint32_t)a < (uint32_t)b;
    return exactly(type, a) < exactly(type, b);
}

INLINE uint64_t saturated(int64_t value) { return (uint64_t)MAX(MIN(value, INT32_MAX), INT32_MIN); }
INLINE uint64_t rectified(Form f, uint64_t a) {
    return f.flags & RELU && is_less(f.type, a, 0) ? 0 : a;
}

// ---- Arithmetic ----

SCALAR(add) { return f.flags & SAT ? saturated((int64_t)(int32_t)a + (int32_t)b) : a + b; }
SCALAR(sub) { return f.flags & SAT ? saturated((int64_t)(int32_t)a - (int32_t)b) : a - b; }
SCALAR(mad_lo) { return a * b + c; }
SCALAR(mad_wide) { return extend(f.type, a) * extend(f.type, b) + c; }

SCALAR(mad_hi) {
    uint64_t high =
        type_size(f.type) < 8
            ? mad_wide(f, a, b, 0, 0) >> type_bits(f.type)
            : (uint64_t)((unsigned __int128)exactly(f.type, a) * exactly(f.type, b) >> 64);
    return add(f, high, c, 0, 0);
}

INLINE uint64_t product_24(Form f, uint64_t a, uint64_t b) {
    if (!has_sign(f.type)) return (a & 0xffffff) * (b & 0xffffff);
    return (uint64_t)(((int64_t)(a << 40) >> 40) * ((int64_t)(b << 40) >> 40));
}

SCALAR(mad24_lo) { return product_24(f, a, b) + c; }
SCALAR(mad24_hi) { return add(f, product_24(f, a, b) >> 16, c, 0, 0); }

// PTX leaves the result of a division by zero to the machine.
SCALAR(divide) {
    a = extend(f.type, a), b = extend(f.type, b);
    if (!b) return ~0ULL;
    if (!has_sign(f.type)) return a / b;
    return b == ~0ULL ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

SCALAR(remainder_of) { return extend(f.type, b) ? a - divide(f, a, b, 0, 0) * b : ~0ULL; }
SCALAR(negate) { return -a; }
SCALAR(absolute) { return is_less(f.type, a, 0) ? -a : a; }
SCALAR(minimum) { return rectified(f, is_less(f.type, a, b) ? a : b); }
SCALAR(maximum) { return rectified(f, is_less(f.type, a, b) ? b : a); }
SCALAR(sad) { return c + (is_less(f.type, a, b) ? b - a : a - b); }

// `op` counts the products, and `mode` is the first byte of b.
SCALAR(dot) {
    Type of_a = (Type)((has_sign(f.type) ? T_S8 : T_U8) + (f.op == 2));
    Type of_b = has_sign(f.from) ? T_S8 : T_U8;
    for (int i = 0; i < f.op; i++)
        c += extend(of_a, a >> i * type_bits(of_a)) * extend(of_b, b >> 8 * (i + f.mode));
    return c;
}

static void decode_dot(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    form->op = decoder->row->name[2] == '4' ? 4 : 2;
    if (form->op == 2) form->mode = (uint16_t)(2 * ptx_require(decoder, "lo hi"));
    ptx_lanewise(decoder);
    form->from = (uint8_t)ptx_type(decoder, decoder->row->types);
}

// ---- Carries ----

typedef enum { CARRY_ADD, CARRY_SUB, CARRY_MAD_LO, CARRY_MAD_HI } CarryOp;

// The flag is a hidden register: the last source, and with .cc the second destination.
// Subtraction adds the complement, so it sets the flag when it does not borrow. PTX does not say
// so, but nvcc's 128-bit division reads the flag of a subc with addc.
static void run_with_carry(Warp *warp, const Inst *inst) {
    Form f = inst->form;
    uint64_t mask = low_bits(type_bits(f.type));
    EACH_LANE (l, warp->mask) {
        uint64_t a = lane_value(warp, inst->src[0], l), b = lane_value(warp, inst->src[1], l);
        if (f.op >= CARRY_MAD_LO) {
            a = f.op == CARRY_MAD_LO ? a * b : mad_hi(f, a, b, 0, 0);
            b = lane_value(warp, inst->src[2], l);
        }
        uint64_t carry = lane_value(warp, inst->src[inst->src_count - 1], l) & 1;
        Huge total = (Huge)(a & mask) + ((f.op == CARRY_SUB ? ~b : b) & mask) + carry;
        set_lane(warp, inst->dst[0], l, (uint64_t)total);
        if (inst->dst_count > 1) set_lane(warp, inst->dst[1], l, total > mask);
    }
}

static void decode_carry(Decoder *decoder) {
    Inst *inst = decoder->inst;
    const char *name = decoder->row->name;
    bool carries_in = name[3] == 'c', carries_out = !carries_in || ptx_take(decoder, "cc");
    inst->form.op = *name == 'a'   ? CARRY_ADD
                    : *name == 's' ? CARRY_SUB
                                   : CARRY_MAD_LO + ptx_require(decoder, "lo hi");
    ptx_lanewise(decoder);
    Operand carry = {decoder->parser->carry, BANK_FRAME, 4};
    ptx_add_src(decoder, carries_in ? carry : ptx_constant(decoder->parser, *name == 's', 4));
    if (carries_out) ptx_add_dst(decoder, carry);
    inst->run = run_with_carry;
}

// ---- Bits ----

SCALAR(and) { return a & b; }
SCALAR(or) { return a | b; }
SCALAR(xor) { return a ^ b; }
SCALAR(invert) { return ~a; }
SCALAR(cnot) { return !extend(f.type, a); }

SCALAR(lop3) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (d >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

SCALAR(shl) {
    if (type_size(f.type) == 8) return (uint32_t)b < 64 ? a << (b & 63) : 0;
    return (uint32_t)a << ((uint32_t)b & 31) & all_if((uint32_t)b < 32);
}

SCALAR(shr) {
    uint32_t count = (uint32_t)b;
    a = extend(f.type, a);
    if (type_size(f.type) == 8)
        return has_sign(f.type) ? (uint64_t)((int64_t)a >> MIN(count, 63))
               : count < 64     ? a >> count
                                : 0;
    if (has_sign(f.type)) return (uint32_t)((int32_t)a >> MIN(count, 31));
    return (uint32_t)a >> (count & 31) & all_if(count < 32);
}

INLINE int bounded(Form f, uint64_t count) {
    return (int)(f.flags & CLAMP ? MIN((uint32_t)count, 32) : count & 31);
}

SCALAR(shf_left) { return (b << 32 | a) << bounded(f, c) >> 32; }
SCALAR(shf_right) { return (b << 32 | a) >> bounded(f, c); }
SCALAR(bmsk) { return low_bits(bounded(f, b)) << bounded(f, a); }

// The low `length` bits, widened as the type is.
INLINE uint64_t field(Type type, uint64_t bits, int length) {
    if (!length) return 0;
    return has_sign(type) && bits >> (length - 1) & 1 ? bits | ~low_bits(length)
                                                      : bits & low_bits(length);
}

SCALAR(szext) { return field(f.type, a, bounded(f, b)); }

SCALAR(bfe) {
    Form wide = {has_sign(f.type) ? T_S64 : T_U64};
    return field(f.type, shr(wide, extend(f.type, a), b & 0xff, 0, 0), (int)MIN(c & 0xff, 64));
}

SCALAR(bfi) {
    if ((c & 0xff) >= 64) return b;
    uint64_t mask = low_bits((int)(d & 0xff)) << (c & 0xff);
    return (a << (c & 0xff) & mask) | (b & ~mask);
}

SCALAR(popc) { return (uint64_t)__builtin_popcountll(a); }
SCALAR(clz) { return (uint64_t)(type_bits(f.type) - (a ? 64 - __builtin_clzll(a) : 0)); }

SCALAR(bfind) {
    a = extend(f.type, is_less(f.type, a, 0) ? ~a : a);
    return a ? (uint64_t)(63 - __builtin_clzll(a)) : ~0ULL;
}

SCALAR(bfind_shift) {
    uint64_t place = bfind(f, a, 0, 0, 0);
    return place == ~0ULL ? place : type_bits(f.type) - 1 - place;
}

SCALAR(brev) {
    uint64_t result = 0;
    for (int i = 0; i < type_bits(f.type); i++) result = result << 1 | (a >> i & 1);
    return result;
}

SCALAR(fns) {
    int64_t left = llabs((int32_t)c), step = (int32_t)c < 0 ? -1 : 1;
    if (!left) return b < 32 && a >> b & 1 ? b : ~0ULL;
    for (int64_t at = (int64_t)b; at >= 0 && at < 32; at += step)
        if (a >> at & 1 && !--left) return (uint64_t)at;
    return ~0ULL;
}

SCALAR(prmt) {
    static const uint16_t selectors[][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    if (f.mode) c = selectors[f.mode - 1][c & 3];
    uint32_t result = 0;
    for (int i = 0; i < 4; i++, c >>= 4) {
        uint32_t byte = (uint8_t)((b << 32 | a) >> 8 * (c & 7));
        result |= (c & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static void decode_prmt(Decoder *decoder) {
    decoder->inst->form.mode = (uint16_t)(1 + ptx_choose(decoder, "f4e b4e rc8 ecl ecr rc16"));
    ptx_lanewise(decoder);
}

static void decode_bounded(Decoder *decoder) {
    if (ptx_require(decoder, "wrap clamp")) decoder->inst->form.flags |= CLAMP;
    ptx_lanewise(decoder);
}

Scalar *const sim_integer_add = add, *const sim_wide_multiply_add = mad_wide;

Scalar *ptx_combiner(Decoder *decoder, Type type) {
    Scalar *const integer[] = {NULL, add, minimum, maximum, and, or, xor};
    Scalar *const real[] = {NULL, sim_float_add, sim_float_min, sim_float_max};
    return is_real(type) ? real[1 + ptx_choose(decoder, "add min max")]
                         : integer[1 + ptx_choose(decoder, "add min max and or xor")];
}

#define PAIRS (TYPE(U16X2) | TYPE(S16X2))
#define ONLY_32 (TYPE(U32) | TYPE(S32))
#define FROM_32 (ONLY_32 | TYPE(U64) | TYPE(S64))
#define UP_TO_32 (ONLY_32 | TYPE(U16) | TYPE(S16))
#define BITS_FROM_32 (TYPE(B32) | TYPE(B64))
#define LOGIC (BIT_TYPES | TYPE(PRED))
#define PLAIN SIM_CLASS_INTEGER, ptx_lanewise

const Row ptx_integer_rows[] = {
    {"add.cc", FROM_32, SIM_CLASS_INTEGER, decode_carry, add, "ttt"},
    {"addc", FROM_32, SIM_CLASS_INTEGER, decode_carry, add, "ttt"},
    {"sub.cc", FROM_32, SIM_CLASS_INTEGER, decode_carry, sub, "ttt"},
    {"subc", FROM_32, SIM_CLASS_INTEGER, decode_carry, sub, "ttt"},
    {"mad.cc", FROM_32, SIM_CLASS_INTEGER, decode_carry, mad_lo, "tttt"},
    {"madc", FROM_32, SIM_CLASS_INTEGER, decode_carry, mad_lo, "tttt"},
    {"add", TYPE(S32), PLAIN, add, "ttt", SAT},
    {"add", INTEGER_TYPES | PAIRS, PLAIN, add, "ttt"},
    {"sub", TYPE(S32), PLAIN, sub, "ttt", SAT},
    {"sub", INTEGER_TYPES, PLAIN, sub, "ttt"},
    {"mul.lo", INTEGER_TYPES, PLAIN, mad_lo, "ttt"},
    {"mul.hi", INTEGER_TYPES, PLAIN, mad_hi, "ttt"},
    {"mul.wide", UP_TO_32, PLAIN, mad_wide, "wtt"},
    {"mad.lo", INTEGER_TYPES, PLAIN, mad_lo, "tttt"},
    {"mad.hi", TYPE(S32), PLAIN, mad_hi, "tttt", SAT},
    {"mad.hi", INTEGER_TYPES, PLAIN, mad_hi, "tttt"},
    {"mad.wide", UP_TO_32, PLAIN, mad_wide, "wttw"},
    {"mul24.lo", ONLY_32, PLAIN, mad24_lo, "ttt"},
    {"mul24.hi", ONLY_32, PLAIN, mad24_hi, "ttt"},
    {"mad24.lo", ONLY_32, PLAIN, mad24_lo, "tttt"},
    {"mad24.hi", ONLY_32, PLAIN, mad24_hi, "tttt", SAT},
    {"div", INTEGER_TYPES, PLAIN, divide, "ttt"},
    {"rem", INTEGER_TYPES, PLAIN, remainder_of, "ttt"},
    {"neg", SIGNED_TYPES, PLAIN, negate, "tt"},
    {"abs", SIGNED_TYPES, PLAIN, absolute, "tt"},
    {"min", INTEGER_TYPES | PAIRS, PLAIN, minimum, "ttt", RELU},
    {"max", INTEGER_TYPES | PAIRS, PLAIN, maximum, "ttt", RELU},
    {"sad", INTEGER_TYPES, PLAIN, sad, "tttt"},
    {"dp4a", ONLY_32, SIM_CLASS_INTEGER, decode_dot, dot, "tttt"},
    {"dp2a", ONLY_32, SIM_CLASS_INTEGER, decode_dot, dot, "tttt"},
    {"and", LOGIC, PLAIN, and, "ttt", 0, FLOW_BITS},
    {"or", LOGIC, PLAIN, or, "ttt", 0, FLOW_BITS},
    {"xor", LOGIC, PLAIN, xor, "ttt", 0, FLOW_BITS},
    {"not", LOGIC, PLAIN, invert, "tt", 0, FLOW_BITS},
    {"cnot", BIT_TYPES, PLAIN, cnot, "tt"},
    {"lop3", TYPE(B32), PLAIN, lop3, "ttttu", 0, FLOW_BITS},
    {"shl", BIT_TYPES, PLAIN, shl, "ttu", 0, FLOW_BITS},
    {"shr", BIT_TYPES | INTEGER_TYPES, PLAIN, shr, "ttu", 0, FLOW_BITS},
    {"shf.l", TYPE(B32), SIM_CLASS_INTEGER, decode_bounded, shf_left, "tttu", 0, FLOW_BITS},
    {"shf.r", TYPE(B32), SIM_CLASS_INTEGER, decode_bounded, shf_right, "tttu", 0, FLOW_BITS},
    {"bmsk", TYPE(B32), SIM_CLASS_INTEGER, decode_bounded, bmsk, "ttt"},
    {"szext", ONLY_32, SIM_CLASS_INTEGER, decode_bounded, szext, "ttu", 0, FLOW_BITS},
    {"bfe", FROM_32, PLAIN, bfe, "ttuu", 0, FLOW_BITS},
    {"bfi", BITS_FROM_32, PLAIN, bfi, "tttuu", 0, FLOW_BITS},
    {"prmt", TYPE(B32), SIM_CLASS_INTEGER, decode_prmt, prmt, "tttt", 0, FLOW_BITS},
    {"popc", BITS_FROM_32, PLAIN, popc, "ut"},
    {"clz", BITS_FROM_32, PLAIN, clz, "ut"},
    {"bfind.shiftamt", FROM_32, PLAIN, bfind_shift, "ut"},
    {"bfind", FROM_32, PLAIN, bfind, "ut"},
    {"brev", BITS_FROM_32, PLAIN, brev, "tt", 0, FLOW_BITS},
    {"fns", TYPE(B32), PLAIN, fns, "tttt"},
    {0}};

#define FAST_LOGIC(X, op)                                                                          \
    X(op##_pred, op, 0, T_PRED)                                                                    \
    X(op##_b16, op, 0, T_B16) X(op##_b32, op, 0, T_B32) X(op##_b64, op, WIDE, T_B64)
#define FAST_32(X, op, wide) X(op##_s32, op, wide, T_S32) X(op##_u32, op, wide, T_U32)
#define FAST_FORMS(X)                                                                              \
    FAST_32(X, add, 0)                                                                             \
    X(add_s64, add, WIDE, T_S64)                                                                   \
    X(add_u64, add, WIDE, T_U64)                                                                   \
    X(sub_s32, sub, 0, T_S32)                                                                      \
    X(sub_s64, sub, WIDE, T_S64)                                                                   \
    FAST_32(X, mad_lo, 0)                                                                          \
    X(mul_s64, mad_lo, WIDE, T_S64)                                                                \
    X(mad_s64, mad_lo, WIDE | WC, T_S64)                                                           \
    FAST_32(X, mad_hi, 0)                                                                          \
    FAST_32(X, mad_wide, WD)                                                                       \
    X(mad_wide_add_s32, mad_wide, WD | WC, T_S32)                                                  \
    X(mad_wide_add_u32, mad_wide, WD | WC, T_U32)                                                  \
    FAST_32(X, divide, 0)                                                                          \
    FAST_32(X, remainder_of, 0)                                                                    \
    FAST_32(X, minimum, 0)                                                                         \
    FAST_32(X, maximum, 0)                                                                         \
    X(neg_s32, negate, 0, T_S32)                                                                   \
    FAST_LOGIC(X, and)                                                                             \
    FAST_LOGIC(X, or)                                                                              \
    FAST_LOGIC(X, xor)                                                                             \
    X(not_pred, invert, 0, T_PRED)                                                                 \
    X(not_b32, invert, 0, T_B32)                                                                   \
    X(shl_b32, shl, 0, T_B32)                                                                      \
    X(shl_b64, shl, WD | WA, T_B64)                                                                \
    FAST_32(X, shr, 0)                                                                             \
    X(shr_s64, shr, WD | WA, T_S64)                                                                \
    X(shr_u64, shr, WD | WA, T_U64)                                                                \
    FAST_32(X, bfe, 0)                                                                             \
    X(prmt_b32, prmt, 0, T_B32)

DEFINE_FAST(sim_integer_fast, FAST_FORMS);
