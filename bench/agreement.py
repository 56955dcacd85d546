"""Whether a result is eager's, as far as rounding lets that be said."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

# Beside the tolerance, our distance from an f64 run may be this many times eager's own.
SLACK = 2
PIECE = 1 << 18  # elements that are compared at once


def in_f64(values: Any) -> Any:
    def widened(x: torch.Tensor) -> torch.Tensor:
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    return tree_map_only(torch.Tensor, widened, values)


def pieces(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Work on these needs no large temporaries."""
    return x.reshape(-1).split(PIECE)  # type: ignore[no-any-return]


def _clearly_close(x: torch.Tensor, y: torch.Tensor, rtol: float, atol: float) -> bool:
    if x.numel() < PIECE or (x.dtype, x.shape, x.device) != (y.dtype, y.shape, y.device):
        return False
    pairs = zip(pieces(x), pieces(y), strict=True)
    return all(torch.allclose(a, b, rtol, atol, equal_nan=True) for a, b in pairs)


def _no_further_than_eager(got: Any, wanted: Any, exact: Any, **tolerance: float) -> bool:
    if not isinstance(exact, torch.Tensor) or not exact.is_floating_point():
        return False
    if got.shape != exact.shape or (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return False
    own = (wanted.double() - exact).abs().nan_to_num(0, 0, 0).max()
    tolerance["atol"] += SLACK * own.item()
    as_eager = (got == wanted) | (got.isnan() & wanted.isnan())
    return bool((torch.isclose(got.double(), exact, **tolerance, equal_nan=True) | as_eager).all())


def difference(got: Any, wanted: Any, exact: Callable[[], Any], **tolerance: float) -> str | None:
    """None if they agree, by `rtol` and `atol` or else by torch.testing's for the dtype.

    `exact` gives the result in f64, and is called only where that fails.
    """
    ours, eagers = tree_leaves(got), tree_leaves(wanted)
    if len(ours) != len(eagers):
        return f"{len(ours)} results, not {len(eagers)}"
    references: list[Any] | None = None
    for at, (x, y) in enumerate(zip(ours, eagers, strict=True)):
        if not isinstance(x, torch.Tensor) or not isinstance(y, torch.Tensor):
            if type(x) is type(y) and (x == y or (x != x and y != y)):
                continue
            return f"result {at} is {x!r}, not {y!r}"
        rtol, atol = torch.testing._comparison.default_tolerances(y)
        rtol, atol = tolerance.get("rtol", rtol), tolerance.get("atol", atol)
        if not (y.is_floating_point() or y.is_complex()):
            rtol = atol = 0
        if _clearly_close(x, y, rtol, atol):
            continue
        try:
            torch.testing.assert_close(x, y, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as error:
            try:
                references = tree_leaves(exact()) if references is None else references
                if _no_further_than_eager(x, y, references[at], rtol=rtol, atol=atol):
                    continue
            except (RuntimeError, IndexError):  # Eager has no such run in f64.
                pass
            return f"result {at}: {' '.join(str(error).split())}"
    return None
