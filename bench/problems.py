"""The core problems, their variations, and inputs for them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

EPS = 1e-5


@dataclass(frozen=True)
class Problem:
    name: str
    function: Callable[..., Tensor]
    row: tuple[int, ...]  # the shape of an input without its first dimension
    dtype: torch.dtype = torch.float32
    matrices: int = 1  # inputs of the whole shape
    vectors: int = 0  # then those of the last dimension's length
    transposed: bool = False
    full_rows: int = 8192

    def rows_for(self, size: int) -> int:
        """The fewest rows, evenly shared among the threads, whose inputs exceed `size` bytes."""
        threads = max(torch.get_num_threads(), 2)
        step = threads * self.matrices * math.prod(self.row) * self.dtype.itemsize
        return (size // step + 1) * threads

    def within(self, size: int) -> Problem:
        """With rows short enough that two of them have at most `size` bytes."""
        first, *rest = self.row
        while first > 1 and 2 * first * math.prod(rest) * self.dtype.itemsize > size:
            first //= 2
        return replace(self, row=(first, *rest))

    def inputs(self, rows: int, scale: float = 1) -> list[Tensor]:
        shape = (rows, *self.row)
        stored = (*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape
        matrices = [torch.randn(stored).mul_(scale).to(self.dtype) for _ in range(self.matrices)]
        vectors = [torch.randn(shape[-1]).to(self.dtype) for _ in range(self.vectors)]
        return [matrix.mT if self.transposed else matrix for matrix in matrices] + vectors


def rms_norm(x: Tensor, weight: Tensor | None = None) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, EPS)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    h = x.float() + residual.float()
    scale = torch.rsqrt((h * h).mean(-1, keepdim=True) + EPS)
    return (h * scale * weight.float()).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, EPS)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": lambda x: torch.tanh(x),
    "swish": lambda x: x * torch.sigmoid(x),
    "selu": lambda x: F.selu(x),
    "hardsigmoid": lambda x: F.hardsigmoid(x),
    "softplus": lambda x: F.softplus(x),
    "softsign": lambda x: F.softsign(x),
    "elu": lambda x: F.elu(x),
    "hardtanh": lambda x: F.hardtanh(x),
}
_NORMS = [
    Problem("rms_norm", rms_norm, (4096,)),
    Problem("rms_norm_weight", rms_norm, (4096,), vectors=1),
    Problem("add_rms_norm", add_rms_norm, (4096,), matrices=2, vectors=1),
    Problem("layer_norm", layer_norm, (4096,), vectors=2),
    Problem("softmax", lambda x: torch.softmax(x, -1), (4096,)),
]
_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

CORE = [
    *(
        Problem(name, function, (393216,), full_rows=4096)
        for name, function in _ACTIVATIONS.items()
    ),
    Problem("min", lambda x: torch.min(x, dim=1)[0], (4096, 4095), full_rows=128),
    Problem("l1norm", lambda x: x / x.abs().mean(1, keepdim=True), (65535,), full_rows=32768),
    Problem(
        "l2norm", lambda x: x / torch.sqrt((x * x).sum(1, keepdim=True)), (65535,), full_rows=32768
    ),
    *(
        replace(norm, name=f"{norm.name}-{suffix}", dtype=dtype)
        for norm in _NORMS
        for suffix, dtype in _DTYPES.items()
    ),
]


def variations(problem: Problem) -> Iterator[Problem]:
    name, function, row = problem.name, problem.function, problem.row
    yield replace(problem, name=f"{name}/length", row=(*row[:-1], row[-1] * 3 // 8 + 5))
    yield replace(problem, name=f"{name}/silu", function=lambda *args: F.silu(function(*args)))
    yield replace(problem, name=f"{name}/transposed", transposed=True)


def selected(pattern: str, varied: bool = False) -> list[Problem]:
    problems = [variant for core in CORE for variant in variations(core)] if varied else CORE
    try:
        found = [problem for problem in problems if re.search(pattern, problem.name)]
    except re.error as error:
        raise SystemExit(f"'{pattern}' is not a regular expression: {error}") from None
    if not found:
        raise SystemExit(f"'{pattern}' matches none of {', '.join(p.name for p in problems)}")
    return found
