// Instructions in which each lane's result depends on its own operands alone.
//
// Each is written once, as a Scalar. A general handler calls that for every active lane. For the
// common forms a family also lists fast handlers: the same Scalar, inlined with a constant Form
// into a loop that the compiler vectorises.
#pragma once

#include "sim/parser.h"

#define UNUSED __attribute__((unused))
#define SCALAR(name)                                                                               \
    INLINE uint64_t name(UNUSED Form f, UNUSED uint64_t a, UNUSED uint64_t b, UNUSED uint64_t c,   \
                         UNUSED uint64_t d)

// Which operands are 64-bit registers.
enum { WD = 1, WA = 2, WB = 4, WC = 8, WIDE = WD | WA | WB };

typedef struct {
    Scalar *scalar;
    int wide;
    Form form;
    Handler *run;
} Fast;

// Each ends with an empty row.
extern const Fast sim_integer_fast[], sim_float_fast[], sim_compare_fast[], sim_convert_fast[],
    sim_move_fast[];

INLINE uint64_t lane_of(const Slot *slot, bool wide, int lane) {
    return slot->lane[lane] | (wide ? (uint64_t)slot[1].lane[lane] << 32 : 0);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define AS_FAST_HANDLER(id, scalar, wide, ...)                                                     \
    VECTORISED static void fast_##id(Warp *warp, const Inst *inst) {                               \
        const Slot *a = slot_of(warp, inst->src[0]), *b = slot_of(warp, inst->src[1]);             \
        const Slot *c = slot_of(warp, inst->src[2]);                                               \
        uint32_t low[LANES], high[LANES];                                                          \
        EVERY_LANE (l) {                                                                           \
            uint64_t result = scalar((Form){__VA_ARGS__}, lane_of(a, (wide) & WA, l),              \
                                     lane_of(b, (wide) & WB, l), lane_of(c, (wide) & WC, l), 0);   \
            low[l] = (uint32_t)result;                                                             \
            if ((wide) & WD) high[l] = (uint32_t)(result >> 32);                                   \
        }                                                                                          \
        Slot *to = slot_of(warp, inst->dst[0]);                                                    \
        put_lanes(to, low, warp->mask);                                                            \
        if ((wide) & WD) put_lanes(to + 1, high, warp->mask);                                      \
    }
#define AS_FAST_ROW(id, scalar, wide, ...) {scalar, wide, {__VA_ARGS__}, fast_##id},
#define DEFINE_FAST(table, LIST) LIST(AS_FAST_HANDLER) const Fast table[] = {LIST(AS_FAST_ROW){0}}
// NOLINTEND(bugprone-macro-parentheses)

// Applies a Scalar to each half of a packed type, or once to any other.
uint64_t sim_apply(Scalar *scalar, Form form, uint64_t a, uint64_t b, uint64_t c);
// Makes an instruction whose handler is chosen run with the host's rounding set.
void ptx_round_on_host(Decoder *decoder, Rounding round);
