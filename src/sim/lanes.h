// Reading and writing a warp's registers, lane by lane.
#pragma once

#include "sim/state.h"

static const Mask lane_bit[LANES] = {
    1U << 0,  1U << 1,  1U << 2,  1U << 3,  1U << 4,  1U << 5,  1U << 6,  1U << 7,
    1U << 8,  1U << 9,  1U << 10, 1U << 11, 1U << 12, 1U << 13, 1U << 14, 1U << 15,
    1U << 16, 1U << 17, 1U << 18, 1U << 19, 1U << 20, 1U << 21, 1U << 22, 1U << 23,
    1U << 24, 1U << 25, 1U << 26, 1U << 27, 1U << 28, 1U << 29, 1U << 30, 1U << 31};

INLINE Mask first_lane(Mask mask) { return (Mask)__builtin_ctz(mask); }
INLINE uint32_t all_if(bool condition) { return -(uint32_t)condition; }
INLINE uint32_t blend(uint32_t choice, uint32_t yes, uint32_t no) {
    return (yes & choice) | (no & ~choice);
}

INLINE Slot *slot_of(const Warp *warp, Operand operand) {
    return warp->banks[operand.bank] + operand.slot;
}

INLINE uint32_t thread_of(const Warp *warp, unsigned lane) { return warp->index * LANES + lane; }

INLINE uint64_t lane_value(const Warp *warp, Operand operand, unsigned lane) {
    const Slot *slot = slot_of(warp, operand);
    return slot->lane[lane] | (operand.wide ? (uint64_t)slot[1].lane[lane] << 32 : 0);
}

INLINE void set_lane(Warp *warp, Operand operand, unsigned lane, uint64_t value) {
    Slot *slot = slot_of(warp, operand);
    slot->lane[lane] = (uint32_t)value;
    if (operand.wide) slot[1].lane[lane] = (uint32_t)(value >> 32);
}

INLINE void put_lanes(Slot *restrict slot, const uint32_t *restrict values, Mask mask) {
    if (mask == ALL_LANES)
        EVERY_LANE (l) slot->lane[l] = values[l];
    else
        EVERY_LANE (l) slot->lane[l] = blend(all_if(mask & lane_bit[l]), values[l], slot->lane[l]);
}

INLINE void fill_lanes(Slot *slot, uint32_t value, Mask mask) {
    EVERY_LANE (l) slot->lane[l] = blend(all_if(mask & lane_bit[l]), value, slot->lane[l]);
}

// The lanes where a predicate holds.
INLINE Mask true_lanes(const Warp *warp, Operand predicate) {
    const Slot *slot = slot_of(warp, predicate);
    Mask mask = 0;
    EVERY_LANE (l) mask |= slot->lane[l] & lane_bit[l];
    return predicate.negated ? ~mask : mask;
}

INLINE Mask lanes_equal(const Warp *warp, Operand operand, uint64_t value) {
    Mask mask = 0;
    const Slot *slot = slot_of(warp, operand);
    EVERY_LANE (l) mask |= all_if(slot->lane[l] == (uint32_t)value) & lane_bit[l];
    if (operand.wide)
        EVERY_LANE (l) mask &= ~(all_if(slot[1].lane[l] != value >> 32) & lane_bit[l]);
    return mask;
}

// Writes out a lane's bytes, which lie in consecutive slots.
INLINE void put_bytes(uint8_t *to, const Slot *words, unsigned lane, uint32_t size) {
    if (size == 1) *to = (uint8_t)words->lane[lane];
    if (size == 2) memcpy(to, &words->lane[lane], 2);
    for (size_t i = 0; i < size / 4; i++) memcpy(to + 4 * i, &words[i].lane[lane], 4);
}

// The lanes where any of the first `size` bytes from `slots` on is unwritten.
INLINE Mask unwritten_in(const Slot *slots, int size) {
    Mask mask = 0;
    for (int i = 0; i < size; i++) mask |= slots[i / 4].unwritten[i % 4];
    return mask;
}

INLINE Mask unwritten_lanes(const Warp *warp, Operand operand) {
    return unwritten_in(slot_of(warp, operand), operand.size);
}

// Among `mask`, makes the lanes `unwritten` so and the others not.
INLINE void mark_slot(Slot *slot, Mask mask, Mask unwritten, uint32_t origin) {
    for (int i = 0; i < 4; i++) slot->unwritten[i] = blend(mask, unwritten, slot->unwritten[i]);
    if (unwritten & mask) slot->origin = origin;
}

INLINE void mark_operand(Warp *warp, Operand operand, Mask mask, Mask unwritten, uint32_t origin) {
    mark_slot(slot_of(warp, operand), mask, unwritten, origin);
    if (operand.wide) mark_slot(slot_of(warp, operand) + 1, mask, unwritten, origin);
}

INLINE void copy_slot(Slot *restrict to, const Slot *restrict from, Mask mask) {
    put_lanes(to, from->lane, mask);
    for (int i = 0; i < 4; i++)
        to->unwritten[i] = blend(mask, from->unwritten[i], to->unwritten[i]);
    if (unwritten_in(from, 4) & mask) to->origin = from->origin;
}
