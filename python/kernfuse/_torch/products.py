"""Matrix products, convolutions and attention: their rows of the table, and who should run them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from kernfuse._errors import UnsupportedError
from kernfuse._torch.builder import CPU, Builder, Value, device_of, fake

Row = Callable[..., Any]

_WHOLE_OR_BY_ROW = (0, 1)  # the recipes of _scaled_mm_v2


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


def _cpu_attention(
    b: Builder,
    out: Any,
    q: Node,
    k: Node,
    v: Node,
    *args: Any,
    attn_mask: Any = None,
    **kwargs: Any,
) -> Value:
    return b("native_attention", q, k, v, attn_mask, *args, **kwargs, enable_gqa=True)


def _cuda_attention(b: Builder, out: Any, *args: Any, **kwargs: Any) -> list[Value]:
    """For inference: the other results are only for the backward op, and differ by library."""
    q, k, v, bias, _wants_logsumexp, *rest = args
    results = b("native_attention", q, k, v, bias, *rest[:2], **kwargs, enable_gqa=True)
    return [b("getitem", results, 0)]


def _flash_attention(
    b: Builder, out: Any, q: Node, k: Node, v: Node, *rest: Any, **kwargs: Any
) -> list[Value]:
    """Here a causal mask ends at the last key, rather than starting at the first."""
    dropout, causal, *_ = *rest, 0, 0
    queries, keys = fake(q).shape[-2], fake(k).shape[-2]
    mask = None
    if causal:
        mask = b("tril", b("ones", [queries, keys], dtype=torch.bool), b("sub", keys, queries))
    return _cuda_attention(b, out, q, k, v, mask, False, dropout, **kwargs)


_MATRIX: dict[str, Row] = {
    **{name: _product(name) for name in ("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv")},
    "_int_mm": lambda b, out, x, y: b("mm", b("to", x, out.dtype), b("to", y, out.dtype)),
    "_scaled_mm": lambda b, out, *args, **kwargs: b("_scaled_mm", *args, **kwargs),
    "_scaled_mm_v2": _scaled_mm_v2,
}
_CUDA_ATTENTION: dict[str, Row] = {
    "_scaled_dot_product_flash_attention": _flash_attention,
    "_scaled_dot_product_efficient_attention": _cuda_attention,
    "_scaled_dot_product_cudnn_attention": _cuda_attention,
}
TABLE: dict[str, Row] = {
    **_MATRIX,
    **_CUDA_ATTENTION,
    "convolution": _product("convolution"),
    "_scaled_dot_product_flash_attention_for_cpu": _cpu_attention,
}


def refuse_training(name: str, node: Node) -> None:
    """Raises if the node is a GPU's attention, and more than its first result is used."""
    others = (user for user in node.users if user.target is operator.getitem and user.args[1])
    if name in _CUDA_ATTENTION and any(user.users for user in others):
        raise UnsupportedError("its backward op needs results that only PyTorch makes")


def _ours_is_faster(dtype: torch.dtype) -> bool:
    """By `python -m bench.products`. See docs/performance.md."""
    measured = (torch.float32, torch.bfloat16)
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and dtype in measured


def library_reason(name: str, node: Node, device_for_cpu: str) -> str | None:
    """Why the vendor's library should run the node unless `strict` is set, or None."""
    if name not in TABLE:
        return None
    if device_of(node) != CPU or device_for_cpu != "cpu":
        return "ours is not yet measured against the library on this device; strict uses ours"
    if not _ours_is_faster(fake(node.all_input_nodes[0]).dtype):
        return "ours is not known to beat the library for this dtype and CPU; strict uses ours"
    return None
