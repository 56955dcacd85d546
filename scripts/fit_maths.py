"""Derives the coefficients of the maths functions, and writes src/kernel/math_fits.h.

Run it from the repository's root. It needs mpmath and clang-format-19.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

mp.prec = 256
Real = Any
Series = tuple[list[Real], list[Real], Real]  # numerator, denominator, weighted error
PRECISIONS = (24, 53)
ROUNDS = 24


@dataclass
class Fit:
    """P(x) / Q(x) near `target`, with the least greatest error times `weight`."""

    name: str
    meaning: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # turns the error into a relative one of the final result
    low: float
    high: float | tuple[float, float]  # for f32 and for f64
    degrees: tuple[tuple[int, int], tuple[int, int]]  # of P and Q, for f32 and for f64
    stored: int = 0  # the precision of both series, if it is not each one's own


def rounded(value: Real, bits: int, mode: str = "n") -> Real:
    return mp.mpf(value, prec=bits, rounding=mode)


def solve(fit: Fit, column: int) -> Series:
    """Least squares on P - target * Q, reweighted towards equal ripple (Lawson's iteration)."""
    top, bottom = fit.degrees[column]
    high = fit.high[column] if isinstance(fit.high, tuple) else fit.high
    count = 8 * (top + bottom + 2)
    nodes = [mp.sin(mp.pi * (i + 0.5) / (2 * count)) ** 2 for i in range(count)]
    xs = [fit.low + (high - fit.low) * node for node in nodes]
    ys, weights = [fit.target(x) for x in xs], [fit.weight(x) for x in xs]
    columns = [[x**k for x in xs] for k in range(top + 1)]
    columns += [[-y * x**k for x, y in zip(xs, ys, strict=True)] for k in range(bottom)]
    rest = [y * x**bottom for x, y in zip(xs, ys, strict=True)]  # Q's leading coefficient is 1
    shares, qs = [mp.one] * count, [mp.one] * count
    fixed: list[Real] = []
    # After the first rounds, each rounds one more coefficient and lets the others make up for it.
    for step in range(ROUNDS + len(columns)):
        free = columns[len(fixed) :]
        scales = [s * (w / q) ** 2 for s, w, q in zip(shares, weights, qs, strict=True)]
        rows = [[s * v for s, v in zip(scales, c, strict=True)] for c in free]
        normal = mp.matrix([[mp.fdot(row, c) for c in free] for row in rows])
        found = fixed + list(mp.lu_solve(normal, [mp.fdot(row, rest) for row in rows]))
        if step >= ROUNDS:
            value = found[len(fixed)] = rounded(found[len(fixed)], fit.stored or PRECISIONS[column])
            rest = [r - value * v for r, v in zip(rest, free[0], strict=True)]
            fixed.append(value)
        p, q = found[: top + 1], [*found[top + 1 :], mp.one]
        qs = [mp.polyval(q[::-1], x) for x in xs]
        errors = [
            abs((mp.polyval(p[::-1], xs[i]) / qs[i] - ys[i]) * weights[i]) for i in range(count)
        ]
        worst = max(errors)
        if step > 2:
            shares = [s * (e / worst + 0.01) for s, e in zip(shares, errors, strict=True)]
    return p, q if bottom else [], worst


def odd(name: str, f: Callable[[Real], Real], high: float, *degrees: Any) -> Fit:
    """f(x) = x + x z R(z), where z = x^2."""

    def ratio(z: Real) -> Real:
        return f(mp.sqrt(z)) / mp.sqrt(z)

    meaning = f"({f.__name__}(x) / x - 1) / z, where z = x^2"
    return Fit(
        name, meaning, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, high**2, *degrees
    )


def inverse_erfcx(x: Real) -> Real:
    return mp.exp(-x * x) / mp.erfc(x)


HALF_LN2 = 0.3467  # with room for a quotient that was rounded the other way
QUARTER_PI = 0.794
LOG_RATIO = 0.1716  # (sqrt(2) - 1) / (sqrt(2) + 1)

# fmt: off
FITS = [
    Fit("exp", "(e^x - 1) / x", lambda x: mp.expm1(x) / x, lambda x: x / mp.exp(x),
        -HALF_LN2, HALF_LN2, ((4, 0), (10, 0))),
    Fit("exp2", "(2^x - 1) / x", lambda x: (2**x - 1) / x, lambda x: x / 2**x,
        -0.5, 0.5, ((4, 0), (10, 0))),
    Fit("expm1", "(e^x - 1 - x) / x^2", lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x * x / mp.expm1(x), -HALF_LN2, HALF_LN2, ((4, 0), (10, 0))),
    odd("tanh", mp.tanh, HALF_LN2 / 2, ((1, 0), (5, 0))),
    odd("sinh", mp.sinh, 1, ((2, 0), (6, 0))),
    Fit("softplus", "(log(1 + x) / x - 1) / x", lambda x: (mp.log1p(x) / x - 1) / x,
        lambda x: x * x / mp.log1p(x), 0, 1, ((2, 2), (6, 6))),
    Fit("log", "2 (atanh(x) / x - 1) / z, where z = x^2",
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z / 2,
        0, LOG_RATIO**2, ((2, 0), (6, 0))),
    Fit("pow_log", "(atanh(x) / x - 1 - z / 3) / z^2, where z = x^2; both in f64",
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2, lambda z: z * z,
        0, LOG_RATIO**2, ((2, 0), (6, 0)), 53),
    odd("sin", mp.sin, QUARTER_PI, ((2, 0), (5, 0))),
    Fit("cos", "(cos(x) - 1) / z, where z = x^2", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)), 0, QUARTER_PI**2, ((2, 0), (6, 0))),
    odd("tan", mp.tan, QUARTER_PI, ((1, 1), (3, 3))),
    odd("asin", mp.asin, 0.5, ((4, 0), (11, 0))),
    odd("atan", mp.atan, 1, ((2, 3), (6, 6))),
    Fit("erf", "-log(erfc(x)) / x - 1", lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x), 0, (4, 6), ((7, 0), (8, 7))),
    Fit("erfc", "(e^(-x^2) / erfc(x) - 1) / x - 7 / 4", lambda x: (inverse_erfcx(x) - 1) / x - 1.75,
        lambda x: x / inverse_erfcx(x), 0, (10.1, 27.3), ((4, 4), (10, 10))),
]
# fmt: on


def listed(values: list[Real]) -> str:
    parts = [float(value).hex().split("p") for value in values]
    return "{" + ", ".join(f"{digits.rstrip('0').rstrip('.')}p{e}" for digits, e in parts) + "}"


def pieces(value: Real, widths: list[int]) -> list[Real]:
    """Positive numbers of so many bits each, whose sum is near `value`."""
    found: list[Real] = []
    for width in widths:
        found.append(rounded(value - mp.fsum(found), width, "d"))
    return found


def main() -> None:
    lines = [
        "// Written by scripts/fit_maths.py. Each pair is for f32 and for f64.",
        '#pragma once\n\n#include "kernel/math_parts.h"',
    ]
    for fit in FITS:
        both = [solve(fit, column) for column in range(2)]
        errors = " and ".join(mp.nstr(error, 2) for _, _, error in both)
        print(fit.name, errors)
        lines += [f"\n// {fit.meaning}. Errors: {errors}."]
        lines += [f"static const Fit {fit.name}_fit[2] = {{"]
        for p, q, _ in both:
            lines += [
                f"{{{{{len(p)}, {listed(p)}}}" + (f", {{{len(q)}, {listed(q)}}}}}," if q else "},")
            ]
        lines += ["};"]
    lines += ["\n// Sums of positive pieces. The first of ln 2 times any exponent is exact."]
    for name, value, widths in [
        ("ln2", mp.ln2, [[15, 24], [41, 53]]),
        ("half_pi", mp.pi / 2, [[24] * 3, [53] * 3]),
    ]:
        rows = ", ".join(listed(pieces(value, row)) for row in widths)
        lines += [f"static const double {name}_pieces[2][{len(widths[0])}] = {{{rows}}};"]
    with mp.workprec(1300):
        digits = [int(mp.ldexp(2 / mp.pi, 24 * i)) % 2**24 for i in range(1, 50)]
    lines += ["\n// 2 / pi in base 2^24."]
    lines += [f"static const int two_over_pi[] = {{{', '.join(f'{d:#08x}' for d in digits)}}};"]
    path = Path("src/kernel/math_fits.h")
    path.write_text("\n".join(lines) + "\n")
    subprocess.run(["clang-format-19", "-i", path], check=True)


if __name__ == "__main__":
    main()
