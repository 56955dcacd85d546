"""The ops whose CUDA kernels round otherwise than the CPU's, or that only CUDA tensors bring.

The function library rounds as the CPU does, so these rows spell the other way out in its terms.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernfuse._torch.builder import Builder, Value, fake


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _on_host(operand: Any) -> bool:
    value = fake(operand) if isinstance(operand, Node) else operand
    return not isinstance(value, torch.Tensor) or value.device.type == "cpu"


def _operand(b: Builder, out: Any, operand: Any) -> Value:
    """A scalar from the host keeps its precision. A tensor, however small, is rounded first."""
    if not _on_host(operand):
        operand = b("to", operand, out.dtype)
    return b("to", operand, _wide(out.dtype))


def _arithmetic(function: str) -> Callable[..., Any]:
    def row(b: Builder, out: Any, x: Any, y: Any, *args: Any, **kwargs: Any) -> Value:
        if not out.dtype.is_floating_point:
            return b(function, x, y, *args, **kwargs)
        exact = b(function, _operand(b, out, x), _operand(b, out, y), *args, **kwargs)
        return b("to", exact, out.dtype)

    return row


def _divide(b: Builder, out: Any, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    """Eager multiplies by the reciprocal of a scalar from the host."""
    if not out.dtype.is_floating_point or (rounding_mode == "floor" and _on_host(y)):
        return b("div", x, y, rounding_mode)
    if not _on_host(y):
        x, y = (b("expand", b("to", operand, out.dtype), out.shape) for operand in (x, y))
        return b("div", x, y, rounding_mode)
    wide = _wide(out.dtype)
    inverse = b("reciprocal", b("to", y, wide if rounding_mode else torch.float64))
    quotient = b("mul", _operand(b, out, x), b("to", inverse, wide))
    return b("to", b("trunc", quotient) if rounding_mode else quotient, out.dtype)


def _power(b: Builder, out: Any, x: Any, exponent: Any) -> Value:
    """Eager treats these exponents alike in every dtype, and first rounds any other."""
    if not out.dtype.is_floating_point or not isinstance(exponent, (int, float)):
        return b("pow", x, exponent)
    base = b("to", x, out.dtype)
    if exponent in (0.5, -0.5):
        return b("sqrt" if exponent > 0 else "rsqrt", base)
    if exponent in (3, -2):
        square = b("mul", base, base)
        return b("mul", square, base) if exponent > 0 else b("reciprocal", square)
    if out.dtype == torch.float32 and exponent not in (0, 1, 2, -1):
        return b("pow", base, b("to", exponent, out.dtype))
    return b("pow", base, exponent)


def _layer_norm(b: Builder, out: Any, x: Node, shape: Any, *rest: Any) -> list[Value]:
    """The statistics stay in f32."""
    *affine, eps = rest
    wide = [None if t is None else b("to", t, out[1].dtype) for t in (x, *affine)]
    parts = b("native_layer_norm", wide[0], shape, *wide[1:], eps)
    return [b("to", b("getitem", parts, i), part.dtype) for i, part in enumerate(out)]


def _rms_norm(
    b: Builder, out: Any, x: Node, shape: Any, weight: Any = None, eps: Any = None
) -> list[Value]:
    wide = b("to", x, out[1].dtype)
    eps = torch.finfo(out[1].dtype).eps if eps is None else eps
    mean = b("mean", b("mul", wide, wide), list(range(-len(shape), 0)), True)
    scale = b("rsqrt", b("add", mean, eps))
    y = b("mul", wide, scale)
    y = y if weight is None else b("mul", y, b("to", weight, out[1].dtype))
    return [b("to", y, out[0].dtype), scale]


TABLE: dict[str, Callable[..., Any]] = {
    **{name: _arithmetic(name) for name in ("add", "sub", "rsub", "mul")},
    "div": _divide,
    "true_divide": _divide,
    "floor_divide": lambda b, out, x, y: _divide(b, out, x, y, "floor"),
    "pow": _power,
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "log_sigmoid_forward": lambda b, out, x: [
        b("logsigmoid", x),
        b("zeros", out[1].shape, dtype=out[1].dtype),
    ],
}
