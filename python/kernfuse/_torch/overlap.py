"""Inputs that share memory, which tracing took to be apart."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

import torch

from kernfuse._errors import UnsupportedError


def _span(t: torch.Tensor) -> tuple[int, int]:
    """The address of its first byte, and of the one past its last."""
    last = sum((size - 1) * stride for size, stride in zip(t.shape, t.stride(), strict=True))
    return t.data_ptr(), t.data_ptr() + (last + 1) * t.itemsize


def _share(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether any byte belongs to both."""
    starts, ends = zip(_span(a), _span(b), strict=True)
    marks = torch.zeros(max(ends) - min(starts), dtype=torch.bool, device="cpu")

    def bytes_of(t: torch.Tensor) -> torch.Tensor:
        strides = [stride * t.itemsize for stride in t.stride()]
        return marks.as_strided([*t.shape, t.itemsize], [*strides, 1], t.data_ptr() - min(starts))

    bytes_of(a).fill_(True)
    return a.device == b.device and bool(bytes_of(b).any())


def check_apart(args: Sequence[object], updated: Collection[int]) -> None:
    """Refuses a call in which an argument at one of these places shares elements with another."""
    tensors = [
        (t.untyped_storage().data_ptr(), at, t)
        for at, t in enumerate(args)
        if isinstance(t, torch.Tensor) and t.layout is torch.strided
    ]
    if len({storage for storage, _, _ in tensors}) == len(tensors):
        return
    written = {storage for storage, at, _ in tensors if at in updated}
    spans = sorted((*_span(t), at, t) for s, at, t in tensors if s in written and t.numel())
    for rank, (_, end, at, tensor) in enumerate(spans):
        for start, _, other_at, other in islice(spans, rank + 1, None):
            if start >= end:
                break
            if (at in updated or other_at in updated) and _share(tensor, other):
                raise UnsupportedError(
                    "an updated input shares elements with another input, which tracing did not "
                    "see: pass a copy of one"
                )
