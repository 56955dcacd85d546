"""PyTorch's ops on the CPU: what they cost, and what they write.

Costs are rough nanoseconds that go by shapes alone, so that verdicts do not depend on the machine.
"""

from __future__ import annotations

import math
import re
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kernfuse._judge.memory import tensors_in

aten = torch.ops.aten
_PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.mv: 0, aten.addmm: 1, aten.baddbmm: 1}  # left operand
_NARROW = (torch.float16, torch.bfloat16)
_PRODUCTS_PER_NANOSECOND = 20
_NANOSECONDS_PER_TAP = 3  # of a pooling's window


class Mode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import Dynamo, which takes seconds.


def written_by(op: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    given = {**dict(zip((a.name for a in op._schema.arguments), args, strict=False)), **kwargs}
    writes = (a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)
    return tensors_in([given.get(name) for name in writes])


def reads_no_data(op: Any) -> bool:
    return op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default


def products(op: Any, args: Any, result: Any) -> int:
    packet = op.overloadpacket
    if packet in _PRODUCTS:
        return int(result.numel() * args[_PRODUCTS[packet]].shape[-1])
    if packet is aten.convolution:
        return int((args[0] if args[6] else result).numel() * args[1].shape[1:].numel())
    if "scaled_dot_product" in packet.__name__:
        return int(2 * args[0].numel() * args[1].shape[-2])
    return 0


def cost(op: Any, args: Any, kwargs: Any, result: Any) -> int:
    moved = sum(x.numel() for x in tensors_in(args, kwargs, result))
    if re.match(r"(max|avg)_pool[23]d(_with_indices)?$", name := op.overloadpacket.__name__):
        window = math.prod(args[1]) if len(args[1]) > 1 else args[1][0] ** int(name[8])
        moved += _NANOSECONDS_PER_TAP * window * tensors_in(result)[0].numel()
    return moved + products(op, args, result) // _PRODUCTS_PER_NANOSECOND


def as_meta(values: Any) -> Any:
    def meta(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    return tree_map_only(torch.Tensor, meta, values)


def is_product(op: Any) -> bool:
    return op.overloadpacket in _PRODUCTS or op.overloadpacket is aten.convolution


def perform(op: Any, args: Any, kwargs: Any) -> Any:
    """A product of 16-bit floats sums in f32, as on a GPU. On many CPUs that is also far faster."""
    first = args[0] if is_product(op) and not op._schema.is_mutable else None
    if first is None or first.dtype not in _NARROW or first.device.type != "cpu":
        return op(*args, **kwargs)
    if any(x.dtype != first.dtype for x in tensors_in(args)) or op._overloadname != "default":
        return op(*args, **kwargs)
    return op(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs).to(first.dtype)


class Meter(Mode):
    """Runs a reference, and learns about it."""

    def __init__(self) -> None:
        super().__init__()
        self.cost = self.products = self.largest = 0
        self.floats: set[torch.dtype] = set()  # that it rounds to
        self.written: list[torch.Tensor] = []
        self.is_random = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = perform(op, args, kwargs or {})
        if not reads_no_data(op):
            made = tensors_in(result)
            self.cost += cost(op, args, kwargs, result)
            self.products += products(op, args, result)
            self.largest = max([self.largest, *(x.numel() for x in made)])
            self.floats |= {x.dtype for x in made if x.is_floating_point()}
            self.written += written_by(op, args, kwargs or {})
            seeded = torch.Tag.nondeterministic_seeded in op.tags
            self.is_random |= seeded and not any(k in op.__name__ for k in ("attention", "rnn"))
        return result
