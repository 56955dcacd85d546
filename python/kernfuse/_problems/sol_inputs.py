"""What SOL-ExecBench means by a random input, which depends on the input's name and description.

The facts are those of its `core/bench/io.py` at commit 8d2237d.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from kernfuse._problems.sol import Spec

_WIDE_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_FLAGS_SAY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_DECAYS = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}
_FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def convention(name: str, spec: Spec, shape: tuple[int, ...]) -> str:
    """Normal, weights, or a key of `_MAKERS`."""
    if spec.dtype not in _WIDE_FLOATS or spec.shape is None:
        return "normal"
    said = spec.description.lower()
    square = len(shape) > 1 and shape[-1] == shape[-2]
    causal = name in ("attention_mask", "causal_mask") or (
        "attention mask" in said and "causal" in said
    )
    flags = name.endswith("_mask") and any(words in said for words in _FLAGS_SAY)
    rules = {
        "ones": re.fullmatch(r".*norm\d*_weight", name),
        "zeros": re.fullmatch(r".*norm\d*_bias", name),
        "causal": square and causal,
        "flags": flags or re.fullmatch(r"(x|text|aspect_ratio|drop|attention)_mask", name),
        "cos": name in ("cos", "cos_cached", "rope_cos"),
        "sin": name in ("sin", "sin_cached", "rope_sin"),
        "positive": re.fullmatch(r"((.*_)?(r?std|var)|variance)\d*|.*_variance", name),
        "decay": name in _DECAYS,
        "probabilities": re.fullmatch(r"(attn|attention|routing)_weights", name)
        or ("softmax" in said and "output" in said),
        "weights": len(shape) > 1
        and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name),
    }
    return next((rule for rule, applies in rules.items() if applies), "normal")


def random_input(name: str, spec: Spec, shape: tuple[int, ...], device: str) -> torch.Tensor:
    dtype, rule = spec.dtype, convention(name, spec, shape)
    if dtype in _WIDE_FLOATS and rule in ("normal", "weights"):
        normal = torch.randn(shape, dtype=dtype, device=device)
        return normal if rule == "normal" else normal / math.sqrt(shape[-1])
    if dtype in _WIDE_FLOATS:
        return _MAKERS[rule](torch.empty(shape, dtype=dtype, device=device), name)
    if dtype == torch.float4_e2m1fn_x2:
        return _packed_fp4(torch.randn(shape, device=device))
    if dtype.is_floating_point:
        return torch.randn(shape, device=device).clamp(-2, 2).to(dtype)
    ends = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}
    low, high = ends.get(dtype, (-1024, 1024))
    return torch.randint(low, high, shape, dtype=dtype, device=device)


def _packed_fp4(x: torch.Tensor) -> torch.Tensor:
    nearest = (x.abs().unsqueeze(-1) - x.new_tensor(_FP4_VALUES)).abs().argmin(-1)
    codes = (nearest + 8 * (x < 0)).to(torch.uint8)
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.float4_e2m1fn_x2)


def _normal_f32(like: torch.Tensor) -> torch.Tensor:
    return torch.randn_like(like, dtype=torch.float32)


def _decay(x: torch.Tensor, name: str) -> torch.Tensor:
    x.uniform_(*_DECAYS[name])
    return x.cumsum(-1) if name == "A_cumsum" else x


_MAKERS: dict[str, Callable[[torch.Tensor, str], torch.Tensor]] = {
    "ones": lambda x, _: x.fill_(1),
    "zeros": lambda x, _: x.zero_(),
    "causal": lambda x, _: x.fill_(torch.finfo(x.dtype).min).triu_(1),
    "flags": lambda x, _: x.copy_(torch.randint(0, 2, x.shape, device=x.device)),
    "cos": lambda x, _: x.copy_(_normal_f32(x).clamp_(-math.pi, math.pi).cos()),
    "sin": lambda x, _: x.copy_(_normal_f32(x).clamp_(-math.pi, math.pi).sin()),
    "positive": lambda x, _: x.normal_().abs_().add_(0.1),
    "decay": _decay,
    "probabilities": lambda x, _: x.copy_(_normal_f32(x).softmax(-1)),
}
