"""Tensors of gigabytes that cost only the pages that are touched: zeros, and repeated tiles."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

# A prime number of pages, so that an index that is off by a power of two finds another value.
TILE_ELEMENTS = 251 * 4096
LEAST_TILED = 1 << 22
_MAP_NORESERVE, _MAP_FIXED = 0x4000, 0x10
_COPIES = (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)


def tensors_in(*values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def is_elementwise(op: Any) -> bool:
    return torch.Tag.pointwise in op.tags or op in _COPIES


def _reserved(size: int) -> torch.Tensor:
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    memory = torch.frombuffer(pages, dtype=torch.uint8)
    vars(memory.untyped_storage())["kernfuse_reserved"] = True
    return memory


def _over(memory: torch.Tensor, dtype: torch.dtype, *layout: Sequence[int]) -> torch.Tensor:
    return torch.empty(0, dtype=dtype).set_(memory.untyped_storage(), 0, *layout)


def untouched_like(meta: torch.Tensor) -> torch.Tensor:
    """Zeros with the layout of a meta tensor."""
    size = meta.untyped_storage().nbytes()
    memory = _reserved(size) if size else torch.empty(0, dtype=torch.uint8)
    return _over(memory, meta.dtype, meta.shape, meta.stride())


class Tile:
    """A file in memory, which a tensor maps again and again."""

    def __init__(self, values: torch.Tensor):
        self.file = os.memfd_create("tile")
        weakref.finalize(self, os.close, self.file)
        self.store(values)

    def store(self, values: torch.Tensor) -> None:
        self.values = values
        os.pwrite(self.file, values.view(torch.uint8).numpy().data, 0)


def tiled(values: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A row-major tensor that repeats TILE_ELEMENTS values. A write changes only its own page."""
    tile, memory = Tile(values), _reserved(math.prod(shape) * values.itemsize)
    _map_over(memory, tile)
    tensor = _over(memory, values.dtype, shape)
    vars(tensor.untyped_storage())["kernfuse_tile"] = tile
    return tensor


def fill_with_tiles(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Of a row-major tensor."""
    storage = tensor.untyped_storage()
    if "kernfuse_reserved" in vars(storage) and tensor.nbytes == storage.nbytes():
        _map_over(tensor, Tile(values))
        return
    for part in tensor.view(-1).split(len(values)):
        part.copy_(values[: len(part)])


def _map_over(memory: torch.Tensor, tile: Tile) -> None:
    size, values = memory.nbytes, tile.values
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
    for start in range(0, size, values.nbytes):
        at = memory.untyped_storage().data_ptr() + start
        if _mmap(at, min(values.nbytes, size - start), access, flags, tile.file, 0) != at:
            raise MemoryError(os.strerror(ctypes.get_errno()))


def tile_of(tensor: torch.Tensor) -> Tile | None:
    """Its tile, if it is all of a tiled tensor's memory, in order."""
    storage = tensor.untyped_storage()
    tile: Tile | None = vars(storage).get("kernfuse_tile")
    whole = tensor.is_contiguous() and tensor.nbytes == storage.nbytes()
    return tile if tile and whole and tile.values.dtype == tensor.dtype else None


def forget_tile(tensor: torch.Tensor) -> None:
    vars(tensor.untyped_storage()).pop("kernfuse_tile", None)


def on_tiles(op: Any, args: Any, kwargs: Any) -> torch.Tensor | None:
    """The result of an elementwise op on tiled tensors and numbers, or None for any other."""
    operands = [x for x in tensors_in(args, kwargs) if x.dim()]
    if not operands or not is_elementwise(op) or op._schema.is_mutable:
        return None
    layout = kwargs.get("memory_format") or torch.preserve_format
    if layout not in (torch.preserve_format, torch.contiguous_format):
        return None
    if not all(tile_of(x) and x.shape == operands[0].shape for x in operands):
        return None
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: tile.values if (tile := tile_of(x)) else x, (args, kwargs)
    )
    result = op(*args, **kwargs)
    return tiled(result, operands[0].shape) if isinstance(result, torch.Tensor) else None


def copy_of(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    tile = tile_of(value)
    return tiled(tile.values, value.shape) if tile else value.clone()
