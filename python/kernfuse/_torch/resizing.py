"""Keeps `interpolate` whole while a function is recorded.

PyTorch's Python dispatcher would take it apart into gathers over all dimensions at once, which
compile and run several times slower than the library's function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
}
_KEYS = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd


def _by_size(op: Any) -> Callable[..., Any]:
    """The overload that takes a size or factors. ATen's own fails on symbolic sizes."""

    def call(x: torch.Tensor, size: Any, *rest: Any) -> Any:
        *aligned, factors = rest
        size = upsample_compute_output_size(x.shape, size, factors)
        return op(x, size, *aligned, *(factors or ()))

    return call


def _install(kernels: dict[Any, dict[Any, Any]]) -> None:
    for op, table in kernels.items():
        op.py_kernels = table
        op._dispatch_cache.clear()


@contextmanager
def kept_whole() -> Iterator[None]:
    ours: dict[Any, dict[Any, Any]] = {}
    for packet in (getattr(torch.ops.aten, name) for name in MODES):
        plain = packet.default
        ours[plain] = {key: kernel for key, kernel in plain.py_kernels.items() if key not in _KEYS}
        ours[packet.vec] = packet.vec.py_kernels | dict.fromkeys(_KEYS, _by_size(plain))
    usual = {op: op.py_kernels for op in ours}
    _install(ours)
    try:
        yield
    finally:
        _install(usual)
