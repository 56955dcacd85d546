"""Rows for scatters, scans and sorts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernfuse._errors import UnsupportedError
from kernfuse._torch.builder import Builder, Value, calling, fake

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


def scatter(b: Builder, out: Any, function: str, x: Any, *args: Any, **kwargs: Any) -> Value:
    name, settings = function.rstrip("_"), (*args, *kwargs.values())
    sums = name.endswith("_add") or (name == "put" and True in settings)
    sums |= any(setting in ("add", "sum", "mean") for setting in settings if type(setting) is str)
    atomic = sums and b.device.type == "cuda" and out.dtype in (torch.float32, torch.float64)
    if atomic and torch.are_deterministic_algorithms_enabled():
        raise UnsupportedError(
            "it may add in any order, and deterministic algorithms are asked for"
        )
    return b(function, x, *args, **kwargs)


def _scattering(function: str) -> Callable[..., Value]:
    return lambda b, out, *args, **kwargs: scatter(b, out, function, *args, **kwargs)


def _masked_scatter_backward(b: Builder, out: Any, grad: Node, mask: Node, sizes: Any) -> Value:
    """What the mask leaves out goes to a spare element."""
    chosen = b("flatten", b("expand", mask, fake(grad).shape))
    count = b("numel", b("zeros", out.shape))
    places = b("where", chosen, b("sub", b("cumsum", chosen, 0), 1), count)
    packed = b("put", b("zeros", b("add", count, 1), dtype=out.dtype), places, grad)
    return b("view", b("narrow", packed, 0, 0, count), out.shape)


def _repeat_interleave(b: Builder, out: Any, repeats: Node, *, output_size: Any = None) -> Value:
    if output_size is None:
        raise UnsupportedError("its size depends on data: pass output_size")
    ends = b("cumsum", b("flatten", repeats), 0)
    return b("searchsorted", ends, b("arange", output_size), out.dtype == torch.int32, True)


TABLE: dict[str, Callable[..., Any]] = {
    **{name: calling(name) for name in _SAME.split()},
    **{name: _scattering(function) for name, function in SCATTERS.items()},
    "_index_put_impl": lambda b, out, *args: b("index_put", *args[:4]),
    "max_unpool2d": calling("max_unpool"),
    "max_unpool3d": lambda b, out, *args: b("max_unpool", *args[:3]),
    "masked_scatter_backward": _masked_scatter_backward,
    "repeat_interleave": _repeat_interleave,
}
