"""Fake tensors to trace on, and the symbols of their sizes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv


class Space:
    def __init__(self) -> None:
        self.environment = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.environment, static_shapes=True)
        self.names: dict[Any, str] = {}  # of the symbols that have one
        self._by_value: dict[int, Any] = {}

    def _symbol(self, hint: int) -> Any:
        source = ConstantSource(f"size{len(self.environment.var_to_range)}")
        symbol = self.environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
        return self.environment.create_symintnode(symbol, hint=hint, source=source)

    def size(self, name: str, hint: int) -> Any:
        """A new symbol. As everywhere in PyTorch, a hint of 0 or 1 gives that number instead."""
        size = self._symbol(hint)
        if isinstance(size, torch.SymInt):
            self.names[size.node.expr] = name
        return size

    def number(self, hint: float) -> Any:
        """A new symbol for a number of any value: a SymFloat, or else a SymInt."""
        environment = self.environment
        source = ConstantSource(f"number{len(environment.var_to_range)}")
        is_real = isinstance(hint, float)
        hint = hint if is_real else int(hint)
        symbol = environment.create_unspecified_symbol(hint, source, DimDynamic.DYNAMIC)
        make: Any = environment.create_symfloatnode if is_real else environment.create_symintnode
        return make(symbol, hint=hint, source=source)

    def tensor(self, shape: Sequence[Any], dtype: torch.dtype, device: Any = "cpu") -> Any:
        with self.mode:
            return torch.empty(shape, dtype=dtype, device=device)

    def like(self, tensor: torch.Tensor, open: bool | Collection[int] = False) -> Any:
        """With memory of its own. If sizes are open it is row-major, and equal ones are one."""
        device = "cpu" if tensor.is_meta and open is not False else tensor.device
        if open is False:
            with self.mode:
                shape, strides = tensor.shape, tensor.stride()
                return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=device)
        sizes = list(tensor.shape)
        for dim in range(tensor.dim()) if open is True else open:
            if (size := tensor.shape[dim]) not in self._by_value:
                self._by_value[size] = self._symbol(size)
            sizes[dim] = self._by_value[size]
        return self.tensor(sizes, tensor.dtype, device)
