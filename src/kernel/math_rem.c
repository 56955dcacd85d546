// The exact remainder of C's fmod, by long division with digits nearly as wide as the mantissa.
#include "kernel/math_parts.h"

static int digit_bits(Val x) { return mantissa_bits(x) - 2; }

// Takes off a multiple of divisor 2^k, for the least k >= 0 that keeps the quotient to a digit.
// Rounding can make that quotient one too large, but the difference is exact even then.
static Val divide_once(Val rest, Val divisor) {
    Val subnormal = is_below(divisor, ldexp(1, 1 - exponent_bias(rest)));
    Val normal = k_select(subnormal, times(divisor, ldexp(1, mantissa_bits(rest))), divisor);
    Val mask = fraction_mask(rest), larger = word_of(k_greater(rest, divisor));
    Val aligned = real_of(k_or(k_and(word_of(normal), mask), k_and(larger, k_not(mask))));
    Val step = k_greater(times(aligned, ldexp(1, -digit_bits(rest))), divisor);
    Val next = k_fma(negated(k_op1(OP_TRUNC, k_div(rest, step))), step, rest);
    return k_select(is_below(next, 0), k_add(next, step), next);
}

Val math_rem(Val x, Val y) {
    Kernel *kernel = x->kernel;
    Val size = magnitude(x), divisor = k_select(is_exactly(y, 0), k_real(y, NAN), magnitude(y));
    Val first = divide_once(size, divisor), branch = k_if(k_any(k_le(divisor, first)));
    int digits = (2 * exponent_bias(x) + mantissa_bits(x)) / (digit_bits(x) - 1) + 1;
    Val loop = k_loop(k_int(kernel, 0), k_int(kernel, digits), 1), rest = k_carry(loop, first);
    k_yield(rest, divide_once(rest, divisor));
    k_end(loop);
    Val last = k_result(rest);
    k_end(branch);
    return k_select(k_lt(size, divisor), x, flip_sign(k_merge(branch, last, first), sign_bit(x)));
}
