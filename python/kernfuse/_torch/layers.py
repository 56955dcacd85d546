"""Rows for pooling, batch norm, losses and resizing, forward and backward."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kernfuse._errors import UnsupportedError
from kernfuse._torch import resizing
from kernfuse._torch.builder import Builder, Value, calling, fake

Row = Callable[..., Any]

_REDUCTIONS = ("none", "mean", "sum")
_MEAN = _REDUCTIONS.index("mean")


def _fractional_backward(b: Builder, out: Any, grad: Node, x: Node, *rest: Any) -> Value:
    kernel, _, places = rest
    return b("max_unpool", grad, places, out.shape[-len(kernel) :], True)


def _replication_backward(b: Builder, out: Any, grad: Node, x: Node, pad: list[Any]) -> Value:
    wide = torch.promote_types(out.dtype, torch.float32)
    sums, shape = b("to", grad, wide), list(fake(grad).shape)
    for dim, before in zip(range(-1, -4, -1), pad[::2], strict=False):
        sources = b("clamp", b("sub", b("arange", shape[dim]), before), 0, out.shape[dim] - 1)
        shape[dim] = out.shape[dim]
        sums = b("index_add", b("zeros", shape, dtype=wide), dim, sources, sums)
    return b("to", sums, out.dtype)


def _max_pool_backward(rank: int, b: Builder, out: Any, grad: Node, *args: Any) -> Value:
    """Where windows overlap along a CPU's vectors, scattering costs less than gathering."""
    window, step = (x if isinstance(x, int) else x[-1] for x in (args[1], args[2] or args[1]))
    overlaps = isinstance(window, int) and isinstance(step, int) and window > step
    if overlaps and b.device.type == "cpu" and statically_known_true(out.stride(-1) == 1):
        return b("max_unpool", grad, args[-1], out.shape[-rank:], True)
    return b(f"max_pool{rank}d_backward", grad, *args)


def _pooling(rank: int) -> dict[str, Row]:
    most, mean = f"max_pool{rank}d", f"avg_pool{rank}d"
    return {
        f"{most}_with_indices": calling(most, return_indices=True),
        f"{most}_with_indices_backward": functools.partial(_max_pool_backward, rank),
        f"adaptive_{most}": calling(f"adaptive_{most}", return_indices=True),
        f"fractional_{most}": calling(f"fractional_{most}", return_indices=True),
        f"fractional_{most}_backward": _fractional_backward,
        f"_adaptive_{mean}": calling(f"adaptive_{mean}"),
        f"_adaptive_{mean}_backward": calling(f"adaptive_{mean}_backward"),
        **{name: calling(name) for name in (mean, f"{mean}_backward", f"adaptive_{most}_backward")},
    }


def _batch_norm(b: Builder, out: Any, x: Node, weight: Any, bias: Any, *rest: Any) -> list[Value]:
    """`out` is the result and the statistics, then maybe a library's scratch, and the updates."""
    mean, variance = rest[:2] if len(rest) > 3 else (None, None)
    parts = b("native_batch_norm", x, mean, variance, weight, bias, *rest[-3:])
    places = [0, 1, 2, *[None] * (len(out) % 2 == 0), 3, 4]
    return [
        b("zeros", like.shape, dtype=like.dtype)
        if at is None or (at and like.numel() == 0)
        else b("to", b("getitem", parts, at), like.dtype)
        for at, like in zip(places, out, strict=False)
    ]


def _batch_norm_alone(b: Builder, out: Any, *args: Any) -> list[Value]:
    if len(args) == 8 and args[5] and args[3] is not None:
        raise UnsupportedError("it updates its running statistics in place")
    return _batch_norm(b, out, *args)


def _batch_norm_when(training: bool) -> Row:
    return lambda b, out, *args: _batch_norm(b, out, *args[:5], training, *args[5:])


def _loss(function: str, place: int) -> Row:
    """ATen's reduction is a number, and is argument `place`."""

    def row(b: Builder, out: Any, *args: Any) -> Value:
        mode = [_REDUCTIONS[at] for at in args[place : place + 1]]
        return b("to", b(function, *args[:place], *mode, *args[place + 1 :]), out.dtype)

    return row


def _loss_of_logits(
    b: Builder, out: Any, x: Node, y: Node, weight: Any = None, pos: Any = None, mode: int = _MEAN
) -> Value:
    loss = b("binary_cross_entropy_with_logits", x, y, weight, _REDUCTIONS[mode], pos)
    return b("to", loss, out.dtype)


def _nll(b: Builder, out: Any, x: Node, y: Node, weight: Any, mode: int, ignored: Any) -> Value:
    return b("nll_loss_forward", x, y, weight, ignored, _REDUCTIONS[mode])


def _nll_backward(b: Builder, out: Any, grad: Any, x: Node, target: Node, *rest: Any) -> Value:
    """A comparison with each class, which fuses into the softmax's backward pass."""
    weight, mode, ignored, total = rest
    dim = int(out.dim() > 1)
    along = [-1] + [1] * (out.dim() - dim - 1)
    apart = [*out.shape[:dim], 1, *out.shape[dim + 1 :]]
    if mode == _MEAN:
        grad = b("div", grad, total)
    elif _REDUCTIONS[mode] == "none":
        grad = b("view", grad, apart)
    if weight is not None:
        grad = b("mul", grad, b("view", weight, along))
    label = b("view", b("to", target, torch.int64), apart)
    classes = b("view", b("arange", out.shape[dim]), along)
    chosen = b("logical_and", b("eq", label, classes), b("ne", label, ignored))
    return b("expand", b("where", chosen, b("neg", grad), 0), out.shape)


def _resizing(mode: str, antialias: bool = False) -> Row:
    def row(b: Builder, out: Any, x: Node, size: Any, *rest: Any) -> Value:
        aligned, *scales = (None, *rest) if mode.startswith("nearest") else rest
        if scales and isinstance(scales[0], (list, tuple)):
            scales = list(scales[0])
        scales += [None] * (fake(x).dim() - 2 - len(scales))
        factors = [scale or None for scale in scales]
        return b("interpolate", x, out.shape[2:], factors, mode, aligned, antialias)

    return row


def _smoothing_backward(mode: str) -> Row:
    """Resizing the identity gives each dimension's matrix of weights."""

    def row(
        b: Builder, out: Any, grad: Node, _: Any, __: Any, aligned: bool, *scales: Any
    ) -> Value:
        wide = torch.promote_types(out.dtype, torch.float32)
        sums = b("to", grad, wide)
        for dim, scale in reversed(list(zip((2, 3), (*scales, None, None), strict=False))):
            size, result = out.shape[dim], fake(grad).shape[dim]
            identity = b("view", b("eye", size, dtype=wide), [1, 1, size, size])
            weights = b("interpolate", identity, [result, size], [scale, None], mode, aligned, True)
            sums = b("transpose", b("matmul", sums, weights), 2, 3)
        return b("to", sums, out.dtype)

    return row


TABLE: dict[str, Row] = {
    **_pooling(2),
    **_pooling(3),
    "native_batch_norm": _batch_norm_alone,
    "_native_batch_norm_legit": _batch_norm_alone,
    "_native_batch_norm_legit_functional": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm_when(training=False),
    "_batch_norm_no_update": _batch_norm_when(training=False),
    "_batch_norm_with_update_functional": _batch_norm_when(training=True),
    **{f"{name}_loss": _loss(f"{name}_loss", 2) for name in ("mse", "smooth_l1", "huber")},
    "soft_margin_loss": _loss("soft_margin_loss", 2),
    "binary_cross_entropy": _loss("binary_cross_entropy", 3),
    "binary_cross_entropy_with_logits": _loss_of_logits,
    **dict.fromkeys(["nll_loss_forward", "nll_loss2d_forward"], _nll),
    **dict.fromkeys(["nll_loss_backward", "nll_loss2d_backward"], _nll_backward),
    **{name: _resizing(mode) for name, mode in resizing.MODES.items()},
    "_upsample_bilinear2d_aa": _resizing("bilinear", antialias=True),
    "_upsample_bicubic2d_aa": _resizing("bicubic", antialias=True),
    "_upsample_bilinear2d_aa_backward": _smoothing_backward("bilinear"),
    "_upsample_bicubic2d_aa_backward": _smoothing_backward("bicubic"),
    **{f"replication_pad{rank}d_backward": _replication_backward for rank in (1, 2, 3)},
    **dict.fromkeys(
        ["hardshrink_backward", "softshrink_backward"],
        lambda b, out, grad, x, limit: b("where", b("le", b("abs", x), limit), 0, grad),
    ),
}
