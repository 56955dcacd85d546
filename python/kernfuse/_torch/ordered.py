"""Rows for scatters, scans and sorts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernfuse._torch.builder import Builder, Value, fake

# Each has a form that works in place, whose name ends in an underscore.
SCATTERS = {
    **{name: name for name in ("scatter", "scatter_add", "scatter_reduce", "put")},
    **{name: name for name in ("index_add", "index_copy", "index_fill", "index_reduce")},
    **dict.fromkeys(["index_put", "_unsafe_index_put"], "index_put"),
}

_SAME = """
    masked_scatter take embedding_dense_backward cumsum cumprod cummax cummin logcumsumexp
    sort topk kthvalue median nanmedian mode searchsorted bucketize
"""


def _calling(function: str) -> Callable[..., Value]:
    return lambda b, out, *args, **kwargs: b(function, *args, **kwargs)


def _masked_scatter_backward(b: Builder, out: Any, grad: Node, mask: Node, sizes: Any) -> Value:
    """What the mask leaves out goes to a spare element."""
    chosen = b("flatten", b("expand", mask, fake(grad).shape))
    count = b("numel", b("zeros", out.shape))
    places = b("where", chosen, b("sub", b("cumsum", chosen, 0), 1), count)
    packed = b("put", b("zeros", b("add", count, 1), dtype=out.dtype), places, grad)
    return b("view", b("narrow", packed, 0, 0, count), out.shape)


def _repeat_interleave(b: Builder, out: Any, repeats: Node, *, output_size: Any = None) -> Value:
    ends = b("cumsum", b("flatten", repeats), 0)
    return b("searchsorted", ends, b("arange", out.shape[0]), out.dtype == torch.int32, True)


TABLE: dict[str, Callable[..., Any]] = {
    **{name: _calling(name) for name in _SAME.split()},
    **{name: _calling(function) for name, function in SCATTERS.items()},
    "_index_put_impl": lambda b, out, *args: b("index_put", *args[:4]),
    "max_unpool2d": _calling("max_unpool"),
    "max_unpool3d": lambda b, out, *args: b("max_unpool", *args[:3]),
    "masked_scatter_backward": _masked_scatter_backward,
    "repeat_interleave": _repeat_interleave,
}
