// The error function and its complement.
#include "kernel/math.h"
#include "kernel/math_fits.h"

// 1 - e^-w, where w = -log(erfc(|x|)) is smooth and needs less precision the larger it gets.
Val math_erf(Val x) {
    Val size = k_lesser(real_by_type(x, 4, 6), magnitude(x));
    Reduced reduced = reduce_by_ln2(mad(negated(size), fit_at(erf_fit, size), negated(size)), 0, 1);
    Val scaled = negated(k_mul(reduced.rest, reduced.power));
    Val result = mad(scaled, expm1_ratio(reduced.rest), subtracted_from(1, reduced.power));
    return flip_sign(result, sign_bit(x));
}

Val math_one_plus_erf(Val x) {
    if (!has_exp2(x)) return plus(k_op1(OP_ERF, x), 1);
    Polynomial exponent = erf_fit[0].above; // of 2, over |x|
    for (int i = 0; i < exponent.count; i++)
        exponent.coefficients[i] = -M_LOG2E * (exponent.coefficients[i] + !i);
    Val size = k_has_extremes(x) ? k_primitive(OP_MIN, KF_F32, magnitude(x), k_real(x, 4), NULL)
                                 : k_lesser(k_real(x, 4), magnitude(x));
    Val tail =
        k_primitive(OP_EXP2, KF_F32, k_mul(polynomial_at(&exponent, size), size), NULL, NULL);
    return plus(flip_sign(subtracted_from(1, tail), sign_bit(x)), 1);
}

// e^(-x^2) over a divisor that is nearly linear in |x|.
Val math_erfc(Val x) {
    Val size = magnitude(clamped(x, k_real(x, -6), real_by_type(x, 10.1, 27.3))),
        one = k_real(x, 1);
    Pair square = exact_product(size, size);
    Reduced reduced = reduce_to_floor(negated(square.high));
    Val rest = k_sub(reduced.rest, square.low);
    Val divisor = mad(plus(fit_at(erfc_fit, size), 1.75), size, one);
    Val tail = scale_to_floor(k_div(mad(expm1_ratio(rest), rest, one), divisor), reduced.power);
    return k_select(k_ne(x, x), x, k_select(is_below(x, 0), subtracted_from(2, tail), tail));
}
