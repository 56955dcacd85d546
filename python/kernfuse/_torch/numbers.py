"""What a traced function computes outside its tensors, as part of its graph: arithmetic on symbolic
numbers, and small constant tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import sympy
import torch

from kernfuse._errors import UnsupportedError
from kernfuse._torch.builder import Builder, Value

MOST_CONSTANTS = 512

# By the name of sympy's class, or of PyTorch's.
_FUNCTIONS = {
    **{"Add": "add", "Mul": "mul", "Max": "maximum", "Min": "minimum", "Abs": "abs"},
    **{"FloatTrueDiv": "div", "IntTrueDiv": "div", "FloatPow": "pow", "Pow": "pow"},
    **{f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "exp", "log", "log2", "sin", "cos")},
}


def real_number(b: Builder, number: Any, read: Callable[[sympy.Symbol], Any]) -> Any:
    """`read` gives the node of a symbol that is no integer."""
    kind = type(number).__name__
    if number.is_number:
        return float(number)
    if kind == "ToFloat":
        return b("mul", b._size(number.args[0]), 1.0)
    if number.is_integer:
        return b("mul", b._size(number), 1.0)
    if number.is_Symbol:
        return read(number)
    if kind not in _FUNCTIONS:
        raise UnsupportedError(f"kernfuse cannot compute the number {number}")
    operands = [real_number(b, operand, read) for operand in number.args]
    if len(operands) == 1:
        return b(_FUNCTIONS[kind], *operands)
    return functools.reduce(functools.partial(b, _FUNCTIONS[kind]), operands)


def constant(b: Builder, tensor: torch.Tensor) -> Value:
    values, shape = tensor.flatten().tolist(), list(tensor.shape)
    if len(set(map(repr, values))) <= 1:
        return b("full", shape, values[0] if values else 0, dtype=tensor.dtype)
    if len(values) > MOST_CONSTANTS:
        raise UnsupportedError(
            f"the function uses a constant tensor of shape {shape}, and kernels hold at most "
            f"{MOST_CONSTANTS} elements of one: make it an input"
        )
    position = b("arange", len(values))

    def between(first: int, end: int) -> Value:
        middle = (first + end) // 2
        if middle == first:
            return b("full", [], values[first], dtype=tensor.dtype)
        return b("where", b("lt", position, middle), between(first, middle), between(middle, end))

    return b("reshape", between(0, len(values)), shape)
