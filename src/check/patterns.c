// The values of the suites. Each function gives one element, and knows nothing of any problem.
#include "check/recipe.h"

#include <math.h>

static double unit(Spot *spot) { return random_unit(&spot->random); }
static double sign(Spot *spot) { return random_bits(&spot->random) & 1 ? -1 : 1; }
static double normal(Spot *spot) { return roughly_normal(random_bits(&spot->random)); }
static int64_t below(Spot *spot, int64_t count) {
    return random_between(&spot->random, 0, count - 1);
}

// The same for a whole line.
static double line_unit(const Spot *spot) {
    return random_unit(&(Random){spot->seed + (uint64_t)spot->line * 4096 + (uint64_t)spot->arg});
}

double pattern_uniform(Spot *spot) { return spot->amount * unit(spot); }
double pattern_normal(Spot *spot) { return spot->amount * normal(spot); }
double pattern_shifted(Spot *spot) { return spot->amount * (1 + unit(spot)); }
double pattern_offset(Spot *spot) { return spot->amount + normal(spot); }
double pattern_spread(Spot *spot) { return spot->amount * (2 * unit(spot) - 1); }

// The places that loops get wrong: the ends, and both sides of the first and last tiles' edges.
static int64_t edge_place(const Spot *spot, int64_t turn) {
    int64_t last = spot->length - 1, tile = last / 32 * 32, block = last / 256 * 256;
    const int64_t places[] = {last, 0,   last - 1, 1,   tile, tile - 1, block,    block - 1,
                              31,   32,  255,      256, 127,  128,      last / 2, last / 4 * 4,
                              1023, 1024};
    int64_t round = turn % (2L * COUNT_OF(places));
    int64_t place = round < COUNT_OF(places) ? places[round] : -1;
    return place >= 0 && place <= last ? place : (int64_t)(line_unit(spot) * (double)spot->length);
}

// One element of each line stands out.
double pattern_spiked(Spot *spot) {
    double value = normal(spot);
    return spot->place == edge_place(spot, spot->line) ? spot->amount * (1 + unit(spot)) : value;
}

// The same at every place in turn, so that each thread of a block gets to hold it.
double pattern_diagonal(Spot *spot) {
    double value = normal(spot);
    return spot->place == spot->line % spot->length ? spot->amount * (1 + unit(spot)) : value;
}

// Spikes and dips in turn, small enough to hide nothing else. Each input has a height of its own,
// or they would cancel in a difference.
double pattern_probing(Spot *spot) {
    double value = normal(spot),
           height = (spot->line % 2 ? -spot->amount : spot->amount) / (1 + spot->arg % 3);
    return spot->place == edge_place(spot, spot->line / 2) ? height + value / 4 : value;
}

// The first and last lines, and the first and last tiles of the others, stand out.
double pattern_rimmed(Spot *spot) {
    bool rim = spot->line == 0 || spot->line == spot->lines - 1 ||
               spot->place / 32 == (spot->line % 2 ? 0 : (spot->length - 1) / 32);
    return rim ? spot->amount * (1 + unit(spot)) : normal(spot);
}

double pattern_ramp(Spot *spot) {
    return spot->amount * (2 * ((double)spot->at + 0.5) / (double)spot->count - 1) +
           0.125 * spot->arg;
}

// The whole part is the place, and the fraction the line. Both wrap at a prime.
double pattern_numbered(Spot *spot) {
    return spot->amount *
           ((double)((spot->place + spot->arg) % 251) + (double)(spot->line % 61) / 64);
}

// A landmark itself, its next few neighbours, and what lies at every distance up to its own size.
double pattern_thresholds(Spot *spot) {
    int count = spot->landmarks->count;
    if (!count) return normal(spot);
    int64_t turn = spot->amount > 0 ? spot->at : spot->line;
    double landmark = spot->landmarks->items[turn % count];
    int mantissa = is_float(spot->dtype) ? dtype_info[spot->dtype].mantissa : 0;
    int64_t kind = spot->amount > 0 && turn < count ? 0 : below(spot, 8);
    if (kind == 0) return landmark;
    if (!mantissa) return landmark + (double)below(spot, 5) - 2;
    int exponent = landmark != 0 ? ilogb(landmark) : 0;
    if (kind == 1)
        return landmark + sign(spot) * ldexp((double)below(spot, 3) + 1, exponent - mantissa);
    return landmark + sign(spot) * exp2(exponent - unit(spot) * (kind < 5 ? 4 : mantissa));
}

// Every binade from 2^-amount to 2^amount.
double pattern_magnitudes(Spot *spot) { return sign(spot) * exp2(pattern_spread(spot)); }

double pattern_scaled_lines(Spot *spot) {
    return normal(spot) * exp2(spot->amount * (2 * line_unit(spot) - 1));
}

// Parameter number |amount| - 1 is much larger than the others, or smaller.
double pattern_one_scaled(Spot *spot) {
    return normal(spot) * (spot->arg + 1 == fabs(spot->amount) ? spot->amount > 0 ? 300 : 1e-3 : 1);
}

// Just short of halfway between two numbers with `amount` fraction bits, so that every rounding
// errs the same way. Every fourth line is exactly halfway.
double pattern_off_grid(Spot *spot) {
    double steps = exp2(spot->amount), half = spot->line % 4 == 3 ? 0.5 : 0.5 - 0x1p-8;
    double value = (steps + floor(unit(spot) * steps) + half) / steps;
    return ldexp(spot->line % 3 == 2 ? -value : value, (int)below(spot, 4) - 2);
}

double pattern_tied(Spot *spot) {
    return sign(spot) * (double)below(spot, (int64_t)spot->amount + 1);
}

// Zeros of both signs are each line's extremes, and a few lines have nothing else.
double pattern_zeros(Spot *spot) {
    double side = (double)(spot->line % 3) - 1;
    return below(spot, 2) || side == 0 ? sign(spot) * 0.0 : side * (0.25 + unit(spot));
}

double pattern_level_lines(Spot *spot) { return spot->amount * (2 * line_unit(spot) - 1); }

// All lines of all inputs have their few numbers in the same places, so that these meet in a
// product. Sums are then short, whatever the sizes.
double pattern_sparse(Spot *spot) {
    double chance = random_unit(&(Random){spot->seed + (uint64_t)spot->place});
    bool kept = spot->place == spot->length - 1 || chance * (double)spot->length < spot->amount;
    return kept || (spot->lines == 1 && spot->arg) ? normal(spot) : 0;
}

// Whole numbers up to `amount`, whose sums are exact in f32 and in nothing narrower.
double pattern_whole(Spot *spot) { return (double)below(spot, (int64_t)spot->amount + 1); }

double pattern_nonfinite(Spot *spot) {
    double value = normal(spot);
    bool special =
        spot->line % 2 == spot->arg % 2 && spot->place == edge_place(spot, spot->line / 2);
    return special ? spot->amount : value;
}

// In turn, lines are subnormal in f32, a mixture, ordinary, or such that their squares are
// subnormal.
double pattern_subnormal(Spot *spot) {
    int64_t kind = (spot->line + 2L * spot->arg + (int64_t)spot->amount) % 4;
    if (kind == 2 || (kind == 1 && below(spot, 2))) return normal(spot);
    return sign(spot) * exp2(kind == 3 ? -63 - unit(spot) : -126 - 3 * unit(spot));
}

// Their reciprocals are subnormal in f32, and they can still be doubled.
double pattern_topmost(Spot *spot) {
    return spot->arg ? normal(spot) : sign(spot) * 0x1p126 * (1.05 + unit(spot) / 2);
}

// A little of everything, for the few elements that a vector loop leaves to other code.
double pattern_assorted(Spot *spot) {
    Spot other = *spot;
    other.random.state = random_bits(&spot->random);
    other.line = below(spot, INT32_MAX);
    int64_t kind = below(spot, 6);
    other.amount = kind < 3 ? 0 : kind == 3 ? 60 : 8;
    return (kind < 3 ? pattern_thresholds : kind < 5 ? pattern_magnitudes : pattern_spread)(&other);
}
