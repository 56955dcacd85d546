"""The table from ATen ops to the function library.

A row takes the builder, the fake result and the op's arguments. The library refuses the overloads
and arguments that it lacks, and such a node is left to PyTorch with that reason.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernfuse._errors import UnsupportedError
from kernfuse._torch import cuda_ops, decompose, indexing, layers, ordered, products
from kernfuse._torch.builder import Builder, Value, calling, fake

Row = Callable[..., Any]

# Ops whose arguments are those of the library's function of the same name.
_SAME = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min copysign
    cos cosh div eq erf erfc exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge gt hypot isinf
    isnan isneginf isposinf le lerp log log10 log1p log2 logaddexp logical_and logical_not
    logical_or logical_xor logit lt masked_fill maximum minimum mul nan_to_num ne neg pow reciprocal
    remainder round rsqrt rsub sgn sign signbit sin sinh sqrt sub tan tanh trunc where xlogy

    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu mish relu sigmoid silu
    softplus softshrink threshold _safe_softmax native_dropout_backward

    all amax amin aminmax any argmax argmin count_nonzero logsumexp max mean min nansum
    native_layer_norm norm prod std std_mean sum var var_mean

    cat flip index_select permute repeat roll select select_scatter slice slice_scatter split stack
    t transpose tril triu unbind unsqueeze diag_embed diagonal diagonal_scatter unfold
"""

_RENAMED = {
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "linalg_vector_norm": "vector_norm",
    "split_with_sizes": "split",
    "true_divide": "div",
    "unsafe_split": "split",
}

_PRIMS = {"broadcast_in_dim", "convert_element_type", "fma", "iota"}

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}

# These share storage with their input, though their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split"}


def _filled(value: int) -> Row:
    return lambda b, out, *_, **__: b("full", out.shape, value, out.dtype)


def _full(b: Builder, out: Any, _: Any, value: Any, **__: Any) -> Value:
    return b("full", out.shape, value, out.dtype)


def _converted(b: Builder, out: Any, x: Any, *_: Any, **__: Any) -> Value:
    return b("to", x, out.dtype)


def _reshaped(b: Builder, out: Any, x: Node, *args: Any) -> Value:
    return b("view", x, out.shape if out.dtype == fake(x).dtype else out.dtype)


def _arange(b: Builder, out: Any, *bounds: Any, **_: Any) -> Value:
    if not out.dtype.is_floating_point or not any(isinstance(bound, float) for bound in bounds):
        return b("arange", *bounds, dtype=out.dtype)
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    steps = b("arange", out.shape[0], dtype=torch.float64)
    return b("to", b("add", b("mul", steps, step), start), out.dtype)


def _padded(mode: str) -> Row:
    return lambda b, out, x, pad, value=None: b("pad", x, pad, mode, value)


def _softmax(function: str) -> Row:
    return lambda b, out, x, dim, half_to_float: b(function, x, dim, out.dtype)


def _group_norm(b: Builder, out: Any, x: Node, weight: Any, bias: Any, *rest: Any) -> Value:
    *_, groups, eps = rest
    return b("native_group_norm", x, groups, weight, bias, eps)


TABLE: dict[str, Row] = {
    **products.TABLE,
    **layers.TABLE,
    **indexing.TABLE,
    **ordered.TABLE,
    **{name: calling(name) for name in _SAME.split()},
    **{name: calling(function) for name, function in _RENAMED.items()},
    **dict.fromkeys(["view", "_unsafe_view", "_reshape_alias", "squeeze"], _reshaped),
    **dict.fromkeys(["alias", "clone", "detach", "lift_fresh_copy"], _converted),
    **dict.fromkeys(["_to_copy", "convert_element_type", "scalar_tensor"], _converted),
    **dict.fromkeys(["empty", "empty_like", "new_empty"], _filled(0)),
    **dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], _filled(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _filled(1)),
    **dict.fromkeys(["fill", "full", "full_like"], _full),
    **{f"reflection_pad{rank}d": _padded("reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": _padded("replicate") for rank in (1, 2, 3)},
    "constant_pad_nd": _padded("constant"),
    "new_full": lambda b, out, x, size, value, **_: _full(b, out, size, value),
    "arange": _arange,
    "fma": lambda b, out, x, y, z: b("addcmul", z, x, y),
    "copy": lambda b, out, x, source, *_: b("expand", b("to", source, out.dtype), out.shape),
    "expand": lambda b, out, x, size, **_: b("expand", x, out.shape),
    "embedding": lambda b, out, weight, indices, *_: b("embedding", indices, weight),
    "gather": lambda b, out, x, dim, index, **_: b("gather", x, dim, index),
    "eye": lambda b, out, *_, **__: b("eye", *out.shape, out.dtype),
    "linspace": lambda b, out, *args, **_: b("linspace", *args, out.dtype),
    "iota": lambda b, out, length, *, start, step, **_: b(
        "to", b("add", b("mul", b("arange", length), step), start), out.dtype
    ),
    "_softmax": _softmax("softmax"),
    "_log_softmax": _softmax("log_softmax"),
    "_prelu_kernel": lambda b, out, x, w: b("where", b("gt", x, 0), x, b("mul", x, w)),
    "log_sigmoid_forward": lambda b, out, x: [b("logsigmoid", x), b("exp", b("neg", b("abs", x)))],
    "native_group_norm": _group_norm,
    "slice_backward": lambda b, out, grad, size, *where: b(
        "slice_scatter", b("zeros", out.shape, dtype=out.dtype), grad, *where
    ),
    "select_backward": lambda b, out, grad, size, *where: b(
        "select_scatter", b("zeros", out.shape, dtype=out.dtype), grad, *where
    ),
    "threshold_backward": lambda b, out, grad, x, limit: b("where", b("le", x, limit), 0, grad),
}


def op_name(node: Node) -> str | None:
    """The name of the node's ATen op, without its overload."""
    target = node.target
    if isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims"):
        name: str = target.overloadpacket.__name__
        return name if target.namespace == "aten" or name in _PRIMS else None
    return None


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or op_name(node) in _UNDECLARED_VIEWS


def _promoted(b: Builder, node: Node) -> Any:
    """The arguments. Integers become floats of the default dtype, where the library's is f32."""
    out, dtype = fake(node), torch.get_default_dtype()
    if dtype == torch.float32 or torch.Tag.pointwise not in getattr(node.target, "tags", ()):
        return node.args
    values = [fake(arg) if isinstance(arg, Node) else arg for arg in node.args]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    compares = op_name(node) in _COMPARISONS and isinstance(values[1], (float, torch.SymFloat))
    is_real = compares or getattr(out, "dtype", None) == dtype
    if not is_real or any(tensor.is_floating_point() for tensor in tensors):
        return node.args
    pairs = zip(node.args, values, strict=True)
    return [b("to", arg, dtype) if isinstance(x, torch.Tensor) else arg for arg, x in pairs]


def lower(b: Builder, node: Node) -> Any:
    if node.target is operator.getitem:
        return b("getitem", *node.args)
    name = op_name(node) or ""
    row = cuda_ops.TABLE.get(name) if b.device.type == "cuda" else None
    row = row or TABLE.get(name) or getattr(node.target, "lower", None)
    if row is None and name in decompose.OPS:
        return decompose.lower(b, node, lower)
    if row is None:
        raise UnsupportedError("kernfuse has no such op")
    return row(b, fake(node), *_promoted(b, node), **node.kwargs)


def probe(b: Builder, node: Node) -> None:
    """Lowers the node alone. Raises Error unless every part that is used agrees with PyTorch."""
    value, out = lower(b, node), fake(node)
    if isinstance(out, torch.Tensor):
        b.finish([value], [out])
    else:
        used = [user for user in node.users if user.target is operator.getitem]
        b.finish([b("getitem", value, user.args[1]) for user in used], list(map(fake, used)))
