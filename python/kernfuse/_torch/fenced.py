"""Tensors between fences, for the checker: a candidate's inputs, and whatever it allocates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernfuse import _native
from kernfuse._dtypes import NAMES

aten = torch.ops.aten
_EMPTY = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_ZEROS = (aten.zeros, aten.zeros_like, aten.new_zeros)
_FENCE = 0x5A


def _on_host(data: bytearray) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)


def block(data: bytearray, device: Any, old: torch.Tensor | None) -> torch.Tensor:
    """The bytes on a device, in the memory of `old` if there is one."""
    return _on_host(data).to(device, copy=True) if old is None else old.copy_(_on_host(data))


def inside(whole: torch.Tensor, fence: int, dtype: str, *layout: Sequence[int]) -> torch.Tensor:
    """A tensor whose storage is what lies between the fences."""
    storage = whole.untyped_storage()[fence : whole.numel() - fence]
    return torch.empty(0, dtype=getattr(torch, dtype), device=whole.device).set_(
        storage, 0, *layout
    )


def to_bytes(tensor: torch.Tensor) -> bytearray:
    data = bytearray(tensor.numel() * tensor.itemsize)
    if data:
        _on_host(data).view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
    return data


class _Fencing(TorchDispatchMode):
    """Poisons new tensors, unless they are to be zeros, and puts them between fences."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.blocks: list[tuple[torch.Tensor, torch.Size]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise a compiled candidate would silently run in eager mode.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        new = func(*args, **(kwargs or {}))
        packet, fence = getattr(func, "overloadpacket", None), _native.fence_bytes
        if (
            packet not in _EMPTY + _ZEROS
            or "out" in (kwargs or {})
            or type(new) is not torch.Tensor
        ):
            return new
        dtype = str(new.dtype).removeprefix("torch.")
        if new.is_meta or new.layout != torch.strided or not new.numel() or dtype not in NAMES:
            return new
        size = new.untyped_storage().nbytes() + 2 * fence
        whole = torch.full((size,), _FENCE, dtype=torch.uint8, device=new.device)
        whole[fence:-fence] = 0 if packet in _ZEROS else _native.poison(NAMES.index(dtype))
        self.blocks.append((whole, new.shape))
        return inside(whole, fence, dtype, new.shape, new.stride())


def call(function: Callable[..., Any], args: Sequence[Any]) -> tuple[list[Any], str | None]:
    """The tensors that it returns, and what it did wrong if it wrote on a fence."""
    with torch.no_grad(), _Fencing() as mode:
        leaves = torch.utils._pytree.tree_leaves(function(*args))
    fence, fault = _native.fence_bytes, None
    for whole, shape in mode.blocks:
        if (whole[:fence] != _FENCE).any() or (whole[-fence:] != _FENCE).any():
            fault = f"memory was written just outside a new tensor of shape {list(shape)}"
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)], fault
