"""The rules for results: a benchmark's own, and ours. docs/judge.md states both."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from kernfuse._problems.sol import Tolerance

# As a share of an element's magnitude plus its tensor's root mean square.
_SHARES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 1.6e-2}
_SHARE_IN_FP8 = 0.25
_HEADROOM = 16  # Results within this factor of their type's largest are huge.
AS_IF_UNWRITTEN = "all of those are 0, as if they were never written"


class Elements(NamedTuple):
    """Flat, and of one length."""

    got: torch.Tensor
    eager: torch.Tensor
    exact: torch.Tensor


class Mismatch(NamedTuple):
    reason: str
    wrong: int
    worst: int  # its place among the elements
    detail: str


def as_numbers(x: torch.Tensor) -> torch.Tensor:
    if x.dtype == torch.float4_e2m1fn_x2:
        x = x.view(torch.uint8)
    return x.double()


def benchmark_accepts(
    got: torch.Tensor, expected: torch.Tensor, rule: Tolerance, sol: bool
) -> bool:
    if not sol:
        return torch.allclose(expected, got, rule.max_rtol, rule.max_atol)
    if rule.allow_negative_inf:
        kept = ~(got.isneginf() & expected.isneginf())
        got, expected = got[kept], expected[kept]
    if not (got.isfinite().all() and expected.isfinite().all()) or (
        expected.any() and not got.any()
    ):
        return False
    error = (got - expected).abs()
    beyond = int((error > rule.max_atol + rule.max_rtol * expected.abs()).sum())
    capped = rule.max_error_cap is not None and bool((error > rule.max_error_cap).any())
    return not capped and 1 - beyond / max(error.numel(), 1) >= rule.required_matched_ratio


def _rms(x: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(x)) / math.sqrt(max(x.numel(), 1))


def count_compared(elements: Elements) -> int:
    """Where the reference is not finite any value is let through, and only the same one counts."""
    got, eager, exact = elements
    same = (got == eager) | (got.isnan() & eager.isnan())
    return int((same | (eager.isfinite() & exact.isfinite())).sum())


def mismatch(
    elements: Elements,
    dtype: torch.dtype,
    narrowest: torch.dtype,
    rule: Tolerance,
    nearby: Callable[[], list[torch.Tensor]],
) -> Mismatch | None:
    """`narrowest` is the least precise type that the reference itself rounds to."""
    got, eager, exact = elements
    facts, share = torch.finfo(narrowest), _SHARES.get(narrowest, _SHARE_IN_FP8)
    largest = torch.finfo(dtype).max if dtype.is_floating_point else math.inf
    huge = largest / _HEADROOM
    judged = usual = (exact.abs() < huge) & (eager.abs() < huge)
    is_usual = bool(usual.all())
    if not is_usual:  # An infinity that both agree on must be there, or nearly.
        infinite = exact.isinf() & (exact == eager) & ~(got * exact.sign() > huge)
        if rule.allow_negative_inf and (missing := infinite & (exact < 0)).any():
            return Mismatch("value", int(missing.sum()), int(missing.byte().argmax()), "")
        judged = exact.isfinite() & eager.isfinite()
        got, eager, exact = (x.where(judged, 0) for x in elements)
        # Rounding may overflow. So may a step on the way, in a type that has no wider one to use.
        overflowed = exact if largest > torch.finfo(torch.float16).max else exact.sign() * largest
        got = got.where(usual | (got != exact.sign() * math.inf), overflowed)

    def usual_rms(x: torch.Tensor) -> float:
        """Huge elements, as in a mask, must not loosen the bound of the others."""
        return _rms(x if is_usual else x.where(usual, 0))

    scale, noise = usual_rms(exact), usual_rms(eager - exact)
    error = (got - exact).abs_().nan_to_num_(math.inf, math.inf)
    allowed = (eager - exact).abs_()
    if dtype.is_floating_point:
        allowed.add_(exact.abs().add_(scale), alpha=share).add_(facts.tiny + 4 * noise)
        if not is_usual:
            allowed = allowed.where(usual, allowed + share * huge * _rms(exact / huge))
    if not (error > allowed).any():
        return None

    # Near a jump, or after cancellation, honest rounding moves a result much further.
    moves = [(near - eager).where(judged, 0).nan_to_num(0, 0, 0).abs() for near in nearby()]
    for move in moves:
        allowed += move
    if dtype.is_floating_point:
        noise = max([noise, *map(usual_rms, moves)])
        allowed += noise * (2 if facts.bits < 32 else 16)
        if noise >= scale * (0.5 if facts.bits < 32 else 0.01):  # The result is itself noise.
            allowed += rule.max_atol
    wrong = error > allowed
    if not wrong.any():
        return None
    worst = int((error / (allowed + facts.tiny)).where(wrong, 0).argmax())
    return _diagnosed(
        Elements(elements.got.where(judged, 0), eager, exact), wrong, worst, facts.eps
    )


def _diagnosed(elements: Elements, wrong: torch.Tensor, worst: int, eps: float) -> Mismatch:
    got, _, exact = elements
    count, relative = int(wrong.sum()), _rms(got - exact) / max(_rms(exact), 1e-300)
    if got.numel() > 1 and bool(got.min() == got.max()) and bool(exact.min() < exact.max()):
        size = f"the true ones are about {_rms(exact):.2g} in size"
        return Mismatch("constant", count, worst, f"all are {float(got[0]):.6g}, and {size}")
    if not got[wrong].any():
        return Mismatch("value", count, worst, AS_IF_UNWRITTEN)
    if not got[wrong].isfinite().any():
        return Mismatch("value", count, worst, "none of those is finite")
    for name, step in (("f16 or TF32", 2**-10), ("bf16", 2**-7), ("fp8", 2**-3)):
        if (
            4 * eps < step
            and step / 50 < relative < step
            and float((got != exact).double().mean()) > 0.2
        ):
            detail = f"errors are {relative:.1g} of the values, as from an approximation or {name}"
            return Mismatch("precision", count, worst, detail)
    return Mismatch("value", count, worst, "")
