// Sine, cosine, tangent and their inverses.
#include "kernel/math_fits.h"

// x = n pi / 2 + rest. `turns` is n + rounder(), of which only the last two bits count.
typedef struct {
    Val rest, turns;
} Angle;

enum { DIGIT_BITS = 24, F32_DIGITS = 8, DIGIT_SCALE = 200 };

// The digits of 2 / pi in their places, times 2^DIGIT_SCALE so that none underflows.
static const Array *digit_table(Kernel *kernel, int count) {
    Bits digits[COUNT_OF(two_over_pi)];
    for (int i = 0; i < count; i++)
        digits[i] =
            bits_from_double(KF_F64, ldexp(two_over_pi[i], DIGIT_SCALE - DIGIT_BITS * (i + 1)));
    return k_array(kernel, SPACE_CONSTANT, KF_F64, count, digits);
}

// Sums x times each digit of 2 / pi, modulo 4, in f64. An f64 goes in as two halves, so that every
// product is exact, and needs a second word for the sum. Whole turns leave the sum at once, so it
// is small wherever the result is.
static Angle reduce_huge(Val x) {
    Kernel *kernel = x->kernel;
    int count = is_f64(x) ? COUNT_OF(two_over_pi) : F32_DIGITS;
    Val wide = times(k_convert(x, KF_F64), ldexp(1, -DIGIT_SCALE));
    Val top = real_of(k_and(word_of(wide), k_whole(word_of(wide), -(1 << 27))));
    Val halves[] = {is_f64(x) ? top : wide, k_sub(wide, top)};
    Val zero = k_splat(k_real(wide, 0), x->type.lanes);

    Val loop = k_loop(k_int(kernel, 0), k_int(kernel, count), 1);
    Val high = k_carry(loop, zero), low = k_carry(loop, zero), turns = k_carry(loop, zero);
    Val digit = k_load(digit_table(kernel, count), loop, 1, NULL), next_turns = turns;
    Pair sum = {high, low};
    for (int i = 0; i <= is_f64(x); i++) {
        Val product = k_mul(halves[i], digit);
        Val term = mad(k_op1(OP_ROUND, times(product, 0.25)), k_real(wide, -4), product);
        Pair added = exact_sum(sum.high, term);
        Val whole = k_op1(OP_ROUND, added.high), rest = k_sub(added.high, whole);
        sum = is_f64(x) ? exact_sum(rest, k_add(sum.low, added.low)) : (Pair){rest, low};
        next_turns = k_add(next_turns, whole);
    }
    k_yield(high, sum.high);
    k_yield(low, sum.low);
    k_yield(turns, next_turns);
    k_end(loop);

    Val rest = times(k_result(high), M_PI_2);
    if (is_f64(x)) rest = mad(k_result(high), k_real(x, M_PI_2), times(k_result(low), M_PI_2));
    return (Angle){k_convert(rest, x->type.dtype),
                   plus(k_convert(k_result(turns), x->type.dtype), rounder(x))};
}

// 64 bits of 2 / pi, of which the first has the place 2^(7 - at).
static Val digits_from(Val at) {
    uint64_t words[4] = {0};
    for (int bit = 8; bit < 256; bit++)
        words[bit / 64] |= (uint64_t)(two_over_pi[(bit - 8) / DIGIT_BITS] >>
                                          (DIGIT_BITS - 1 - (bit - 8) % DIGIT_BITS) &
                                      1)
                           << (63 - bit % 64);
    Val pair[2], shift = k_and(at, k_whole(at, 63));
    for (int i = 0; i < 2; i++) {
        pair[i] = k_const(at->kernel, KF_U64, words[i + 2]);
        for (int word = 1; word >= 0; word--)
            pair[i] = k_select(k_lt(at, k_whole(at, 64L * (word + 1))),
                               k_const(at->kernel, KF_U64, words[i + word]), pair[i]);
    }
    return k_or(k_op2(OP_SHL, pair[0], shift),
                k_op2(OP_SHR, k_shr(pair[1], 1), k_xor(shift, k_whole(at, 63))));
}

// The same for an f32 with no f64: its 24 bits times those 96 of 2 / pi that matter modulo 4 give
// the quarter turns in units of 2^-62.
static Angle reduce_huge_in_integers(Val x) {
    Val word = k_convert(word_of(magnitude(x)), KF_U64), at = k_offset(k_shr(word, 23), -144);
    Val whole = k_or(k_and(word, k_whole(word, 0x7fffff)), k_whole(word, 0x800000));
    Val turns = k_add(k_mul(whole, digits_from(at)),
                      k_shr(k_mul(whole, k_shr(digits_from(k_offset(at, 64)), 32)), 32));
    turns = k_select(is_below(x, 0), negated(turns), turns);
    Val n = k_shr(k_offset(turns, 1LL << 61), 62);
    Val fraction = k_bitcast(k_sub(turns, k_shl(n, 62)), KF_I64);
    Val high = k_convert(fraction, KF_F32);
    Val low = k_convert(k_sub(fraction, k_convert(high, KF_I64)), KF_F32);
    Val unit = k_real(x, M_PI_2 * 0x1p-62);
    Val small = mad(low, unit, times(high, (M_PI_2 - (float)M_PI_2) * 0x1p-62));
    return (Angle){k_add(mad(high, unit, small), k_sub(x, x)), // An infinity gives NaN.
                   plus(k_convert(k_convert(n, KF_I32), KF_F32), rounder(x))};
}

static Angle reduce(Val x) {
    Val turns = mad(x, k_real(x, M_2_PI), k_real(x, rounder(x)));
    Val n = plus(turns, -rounder(x)), rest = x;
    for (int i = 0; i < 3; i++) rest = k_fma(n, k_real(x, -half_pi_pieces[is_f64(x)][i]), rest);

    Val huge = k_lt(real_by_type(x, 0x1p17, 0x1p40), magnitude(x)), branch = k_if(k_any(huge));
    Angle far = lacks_f64(x) ? reduce_huge_in_integers(x) : reduce_huge(x);
    far = (Angle){k_select(huge, far.rest, rest), k_select(huge, far.turns, turns)};
    k_end(branch);
    return (Angle){k_merge(branch, far.rest, rest), k_merge(branch, far.turns, turns)};
}

static Val has_sign_bit(Val word) {
    Val whole = k_bitcast(word, integer_dtype(dtype_size(word->type.dtype), true));
    return k_lt(whole, k_whole(whole, 0));
}

static Val bit_on_top(Val word, int bit) {
    return k_shl(word, dtype_bits(word->type.dtype) - 1 - bit);
}

// sin(x + quarters pi / 2)
static Val shifted_sin(Val x, int quarters) {
    Angle angle = reduce(x);
    Val z = series_square(angle.rest), one = k_real(x, 1);
    Val sine = k_mul(angle.rest, mad(fit_at(sin_fit, z), z, one));
    Val cosine = mad(fit_at(cos_fit, z), z, one), turns = k_offset(word_of(angle.turns), quarters);
    return flip_sign(k_select(has_sign_bit(bit_on_top(turns, 0)), cosine, sine),
                     sign_bit(real_of(bit_on_top(turns, 1))));
}

Val math_sin(Val x) { return shifted_sin(x, 0); }
Val math_cos(Val x) { return shifted_sin(x, 1); }

Val math_tan(Val x) {
    Angle angle = reduce(x);
    Val t = odd_series(tan_fit, angle.rest, series_square(angle.rest));
    return k_select(has_sign_bit(bit_on_top(word_of(angle.turns), 0)), k_div(k_real(x, -1), t), t);
}

// asin |x| up to a half, and beyond that acos(|x|) / 2 by the half-angle formula.
static Val folded_asin(Val size, Val small) {
    Val z = k_select(small, series_square(size), mad(size, k_real(size, -0.5), k_real(size, 0.5)));
    return odd_series(asin_fit, k_select(small, size, k_op1(OP_SQRT, z)), z);
}

Val math_asin(Val x) {
    Val size = magnitude(x), small = is_below(size, 0.5), angle = folded_asin(size, small);
    Val large = mad(angle, k_real(x, -2), k_real(x, M_PI_2));
    return flip_sign(k_select(small, angle, large), sign_bit(x));
}

Val math_acos(Val x) {
    Val size = magnitude(x), small = is_below(size, 0.5);
    Val angle = flip_sign(folded_asin(size, small), sign_bit(x));
    Val large = mad(angle, k_real(x, 2), k_select(is_below(x, 0), k_real(x, M_PI), k_real(x, 0)));
    return k_select(small, subtracted_from(M_PI_2, angle), large);
}

// atan(ratio) for a ratio up to 1, or where it is `steep`, atan(1 / ratio).
static Val folded_atan(Val ratio, Val steep) {
    Val angle = odd_series(atan_fit, ratio, series_square(ratio));
    return k_select(steep, subtracted_from(M_PI_2, angle), angle);
}

Val math_atan(Val x) {
    Val size = magnitude(x), steep = is_above(size, 1);
    Val ratio = k_select(steep, k_div(k_real(x, 1), size), size);
    return flip_sign(folded_atan(ratio, steep), sign_bit(x));
}

Val math_atan2(Val y, Val x) {
    Val rise = magnitude(y), run = magnitude(x), steep = k_lt(run, rise);
    Val ratio = k_div(k_select(steep, run, rise), k_select(steep, rise, run));
    Val of_equals = k_select(is_exactly(y, 0), k_real(x, 0), k_real(x, 1)); // also of infinities
    Val angle = folded_atan(k_select(k_eq(rise, run), of_equals, ratio), steep);
    angle = k_select(has_sign_bit(word_of(x)), subtracted_from(M_PI, angle), angle);
    return flip_sign(angle, sign_bit(y));
}
