// Seeded random numbers (SplitMix64), the same on every machine.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random) {
    uint64_t z = random->state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

// From `lo` to `hi`, both included.
static inline int64_t random_between(Random *random, int64_t lo, int64_t hi) {
    return lo + (int64_t)(random_bits(random) % (uint64_t)(hi - lo + 1));
}

// In [0, 1).
static inline double random_unit(Random *random) {
    return (double)(random_bits(random) >> 11) * 0x1p-53;
}
