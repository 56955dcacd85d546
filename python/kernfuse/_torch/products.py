"""Matrix products, convolutions and attention: their rows of the table, and who should run them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from kernfuse._errors import UnsupportedError
from kernfuse._torch.builder import CPU, Builder, Value, device_of, fake

Row = Callable[..., Any]

_WHOLE_OR_BY_ROW = (0, 1)  # the recipes of _scaled_mm_v2

_FLASH = "_scaled_dot_product_flash_attention"
_EFFICIENT = "_scaled_dot_product_efficient_attention"
ATTENTION = (_FLASH, f"{_FLASH}_for_cpu", _EFFICIENT, "_scaled_dot_product_cudnn_attention")
_ATTENTION_ARGUMENTS = (
    "grad_output output logsumexp query key value attn_mask dropout_p is_causal scale seed"
)
_ATTENTION_NAMES = {
    "grad_out": "grad_output",
    "grad_out_": "grad_output",
    "out": "output",
    "attn_bias": "attn_mask",
    "philox_seed": "seed",
}


def _allows_tf32(b: Builder, function: str) -> bool:
    backends: Any = torch.backends
    by_cudnn = function == "convolution" and backends.cudnn.enabled
    switches = backends.cudnn.conv if by_cudnn else backends.cuda.matmul
    return b.device.type == "cuda" and switches.fp32_precision == "tf32"


def _product(function: str) -> Row:
    def row(b: Builder, out: Any, *args: Any, **kwargs: Any) -> Value:
        if any(isinstance(arg, torch.dtype) for arg in args):
            raise UnsupportedError("it has a dtype of its own")
        return b(function, *args, **kwargs, allow_tf32=_allows_tf32(b, function))

    return row


def _scaled_mm_v2(b: Builder, out: Any, x: Node, y: Node, *rest: Any, **_: Any) -> Value:
    scale_x, recipe_x, _swizzle_x, scale_y, recipe_y, _swizzle_y, bias, *_more = rest
    if len(scale_x + scale_y) != 2 or not set(recipe_x + recipe_y) <= set(_WHOLE_OR_BY_ROW):
        raise UnsupportedError("its scales are neither for whole tensors nor for rows")
    return b("_scaled_mm", x, y, *scale_x, *scale_y, bias, out_dtype=out.dtype)


def _convolution_backward(b: Builder, out: Any, gradient: Node, *args: Any) -> Value:
    x, weight, _bias_sizes, *settings, _wanted = args
    tf32 = _allows_tf32(b, "convolution")
    return b("convolution_backward", gradient, x, weight, *settings, tf32)


def _by_name(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    given = {**dict(zip((a.name for a in op._schema.arguments), args, strict=False)), **kwargs}
    return {_ATTENTION_NAMES.get(name, name): value for name, value in given.items()}


def drops_weights(name: str, node: Node) -> bool:
    """Whether it is attention with dropout, or the gradient of that."""
    attends = name.removesuffix("_backward") in ATTENTION
    return attends and bool(_by_name(node.target, node.args, node.kwargs).get("dropout_p"))


def _attention_arguments(b: Builder, op: str, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of any of PyTorch's attention ops, under the names that our functions have."""
    given = _by_name(getattr(torch.ops.aten, op).default, args, kwargs)
    if (seed := given.pop("seed", None)) is not None and given.get("dropout_p"):
        given["seed"] = b("select", b("flatten", seed), 0, 0)
    if op.removesuffix("_backward") == _FLASH and given.pop("is_causal", False):
        # Its causal mask ends at the last key, rather than starting at the first.
        queries, keys = (fake(given[name]).shape[-2] for name in ("query", "key"))
        everywhere = b("ones", [queries, keys], dtype=torch.bool)
        given["attn_mask"] = b("tril", everywhere, b("sub", keys, queries))
    return {name: given[name] for name in _ATTENTION_ARGUMENTS.split() if name in given}


def _attention(op: str) -> Row:
    def row(b: Builder, out: Any, *args: Any, **kwargs: Any) -> list[Value | None]:
        both = b("native_attention", **_attention_arguments(b, op, args, kwargs), enable_gqa=True)
        result, logsumexp = (b("getitem", both, at) for at in range(2))
        queries = out[0].shape[-2]
        if out[1].dim() == out[0].dim():
            logsumexp = b("unsqueeze", logsumexp, -1)
        elif op == _EFFICIENT:  # It rounds the number of queries up, or keeps none.
            logsumexp = b("pad", logsumexp, [0, b("sub", out[1].shape[-1], queries)])
        # The rest is the state of dropout, in which the seed reaches the backward pass.
        state = kwargs.get("seed", 0)
        rest = (
            b("expand", b("to", state, t.dtype), t.shape) if isinstance(t, torch.Tensor) else t
            for t in out[2:]
        )
        return [result, logsumexp, *rest]

    return row


def _attention_backward(op: str) -> Row:
    def row(b: Builder, out: Any, *args: Any, **kwargs: Any) -> Value:
        given = _attention_arguments(b, op, args, kwargs)
        query, logsumexp = fake(given["query"]), given["logsumexp"]
        if fake(logsumexp).dim() == query.dim():
            logsumexp = b("select", logsumexp, -1, 0)
        given["logsumexp"] = b("narrow", logsumexp, -1, 0, query.shape[-2])
        return b("native_attention_backward", **given, enable_gqa=True)

    return row


_MATRIX: dict[str, Row] = {
    **{name: _product(name) for name in ("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv")},
    "_int_mm": lambda b, out, x, y: b("mm", b("to", x, out.dtype), b("to", y, out.dtype)),
    "_scaled_mm": lambda b, out, *args, **kwargs: b("_scaled_mm", *args, **kwargs),
    "_scaled_mm_v2": _scaled_mm_v2,
}
TABLE: dict[str, Row] = {
    **_MATRIX,
    **{op: _attention(op) for op in ATTENTION},
    **{f"{op}_backward": _attention_backward(f"{op}_backward") for op in ATTENTION},
    "convolution": _product("convolution"),
    "convolution_backward": _convolution_backward,
}


def _typical(size: int | torch.SymInt) -> int:
    """With no guard, since only speed depends on it."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def _is_slow_shape(name: str, node: Node) -> bool:
    args: Any = torch.fx.node.map_arg(node.args, fake)
    if name in ("convolution", "convolution_backward"):
        x, weight = args[name != "convolution" :][:2]
        groups = _typical(args[8 + (name != "convolution")])
        lie_last = any(_typical(t.stride(1)) == 1 < _typical(t.stride(-1)) for t in (x, weight))
        widest = max(_typical(weight.shape[0]) // max(groups, 1), _typical(weight.shape[1]))
        return lie_last and groups > 1 and 1 < widest < 8
    if name == f"{_FLASH}_for_cpu_backward":  # Ours then makes the scores twice.
        query, key, is_causal = args[1], args[2], args[7]
        length = min(_typical(query.shape[-2]), _typical(key.shape[-2]))
        return not is_causal and length >= 16 * _typical(query.shape[-1])
    return False


@cache
def _is_amd() -> bool:
    """MKL has other kernels for Intel's CPUs, and ours have not been timed against those."""
    return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _ours_is_faster(name: str, node: Node) -> bool:
    """By `python -m bench.products`. See docs/performance.md."""
    dtype = fake(node.all_input_nodes[0]).dtype
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and (
        dtype == torch.bfloat16
        or (dtype == torch.float32 and _is_amd() and not _is_slow_shape(name, node))
    )


def library_reason(name: str, node: Node, device_for_cpu: str) -> str | None:
    """Why the vendor's library should run the node unless `strict` is set, or None."""
    if name not in TABLE:
        return None
    if device_of(node) != CPU or device_for_cpu != "cpu":
        return "ours is not yet measured against the library on this device; strict uses ours"
    if not _ours_is_faster(name, node):
        return "ours is not known to beat the library here; strict uses ours"
    return None
