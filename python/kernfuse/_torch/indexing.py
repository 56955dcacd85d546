"""Rows that pick elements out: indexing by tensors, and views given by strides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kernfuse._errors import UnsupportedError
from kernfuse._torch.builder import Builder, Value, fake


def _index(b: Builder, out: Any, x: Node, indices: list[Node | None]) -> Value:
    if any(index is not None and fake(index).dtype == torch.uint8 for index in indices):
        raise UnsupportedError("a uint8 index is a mask")
    return b("advanced_index", x, indices)


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions of a tensor without gaps or repeats, slowest first."""
    left = [d for d in range(tensor.dim()) if not statically_known_true(tensor.shape[d] == 1)]
    order, step = [d for d in range(tensor.dim()) if d not in left], 1
    while left:
        dim = next((d for d in left if statically_known_true(tensor.stride(d) == step)), None)
        if dim is None:
            raise UnsupportedError("a tensor has gaps or repeats in memory")
        left.remove(dim)
        order.insert(0, dim)
        step *= tensor.shape[dim]
    return order


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether as_strided can find nothing in its storage but its own elements."""
    size = tensor.untyped_storage().nbytes()
    return statically_known_true(size == tensor.numel() * tensor.element_size())


def _as_strided(b: Builder, out: Any, x: Node, size: Any, stride: Any, offset: Any = None) -> Value:
    if offset is not None:  # Dynamo does not guard where an input begins.
        raise UnsupportedError("it depends on where its input lies in its storage")
    laid = b("permute", x, _memory_order(fake(x)))
    return b("as_strided", laid, size, stride)


def _empty_strided(b: Builder, out: Any, *_: Any, **__: Any) -> Value:
    if not statically_known_true(out.numel() == 0):
        _memory_order(out)
    return b("zeros", out.shape, dtype=out.dtype)


def _broadcast_in_dim(b: Builder, out: Any, x: Node, shape: Any, dims: list[int]) -> Value:
    sizes = dict(zip(dims, fake(x).shape, strict=True))
    return b("expand", b("view", x, [sizes.get(d, 1) for d in range(out.dim())]), out.shape)


TABLE: dict[str, Callable[..., Any]] = {
    "index": _index,
    "_unsafe_index": _index,
    "as_strided": _as_strided,
    "empty_strided": _empty_strided,
    "new_empty_strided": _empty_strided,
    "broadcast_in_dim": _broadcast_in_dim,
}
