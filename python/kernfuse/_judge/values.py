"""Other values at the same shapes. Only the random draws change, so whatever a problem makes of
them, such as a symmetric matrix or probabilities, keeps its structure."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from kernfuse._judge import memory, work

aten = torch.ops.aten
_KEPT_ENDS = 64
_LEAST_TILED_WEIGHT = 1 << 24
_MAKERS = (aten.empty.memory_format, aten.rand.default, aten.randn.default)


class Variation(NamedTuple):
    name: str
    seed: int = 0  # 0 is the benchmark's own
    power: int | None = None  # draws are normal, times a dtype's factor to this power
    keeps_ends: bool = False  # of the benchmark's own draws
    moves_weights: bool = False  # those that start as a constant


OWN = Variation("the benchmark's own values")
REPEATED = Variation("the same values again")
# By how much they tell, since a costly problem gets only the first few.
FURTHER = (
    Variation("signed values", 1, power=0),
    Variation("large values", 2, power=1),
    Variation("new values, but for the first and last few", keeps_ends=True),
    Variation("small values", 3, power=-2),
)
WEIGHTS = Variation(
    "other values for the weights that start as a constant", 4, power=0, moves_weights=True
)


def moved(constant: torch.Tensor, seed: int) -> torch.Tensor:
    noise = torch.randn(constant.shape, generator=torch.Generator().manual_seed(seed))
    return (constant + noise.to(constant.device) / 4).to(constant.dtype)


class Drawing(work.Mode):
    """Varies `rand` and `randn`, and tiles the large ones."""

    def __init__(self, variation: Variation, in_f16: bool):
        super().__init__()
        self._variation = variation
        self._factor = 4.0 if in_f16 else 32.0  # Past 88, an exponential overflows f32.
        self._second = torch.Generator().manual_seed(1)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in (aten.rand.default, aten.randn.default, aten.randint.low, aten.randint.default):
            return self._drawn(op, args, kwargs)
        if (result := memory.on_tiles(op, args, kwargs)) is not None:
            return result
        for tensor in work.written_by(op, args, kwargs):
            memory.forget_tile(tensor)
        return op(*args, **kwargs)

    def _drawn(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        shape, power = args[-1], self._variation.power
        count = math.prod(shape)
        is_tiled = count > memory.LEAST_TILED and str(kwargs.get("device", "cpu")) == "cpu"
        sizes = [memory.TILE_ELEMENTS] if is_tiled else shape
        varies = count > 1 and op.overloadpacket is not aten.randint
        values: torch.Tensor
        if varies and power is not None:
            values = aten.randn.default(sizes, **kwargs) * self._factor**power
        else:
            values = op(*args[:-1], sizes, **kwargs)
        if varies and self._variation.keeps_ends:
            ends = min(_KEPT_ENDS, count // 4 + 1)
            again = op.overloadpacket.generator(sizes, generator=self._second, **kwargs).view(-1)
            last = (count - 1) % len(again) + 1
            for part in (slice(ends), slice(max(last - ends, 0), last)):
                again[part] = values.view(-1)[part]
            values = again.view(sizes)
        return memory.tiled(values, shape) if is_tiled else values


class Constructing(work.Mode):
    """While a model is built, its large random weights repeat a tile too."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in (aten.uniform_.default, aten.normal_.default):
            weight = args[0]
            if (
                weight.numel() > _LEAST_TILED_WEIGHT
                and not weight.is_meta
                and weight.is_contiguous()
            ):
                drawn = op(weight.new_empty(memory.TILE_ELEMENTS), *args[1:], **kwargs)
                memory.fill_with_tiles(weight, drawn)
                return weight
        is_plain = str(kwargs.get("device", "cpu")) == "cpu" and not kwargs.get("memory_format")
        if op in _MAKERS and is_plain and math.prod(args[0]) > _LEAST_TILED_WEIGHT:
            like = torch.empty(args[0], dtype=kwargs.get("dtype"), device="meta")
            weight = memory.untouched_like(like)
            if op is not aten.empty.memory_format:
                memory.fill_with_tiles(weight, op([memory.TILE_ELEMENTS], **kwargs))
            return weight
        return op(*args, **kwargs)
