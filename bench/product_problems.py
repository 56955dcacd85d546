"""Matrix products, convolutions and attention at the sizes of real models, and their targets."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Product:
    name: str
    shape: str
    flops: float
    function: Callable[..., Tensor]
    inputs: Callable[[], list[Tensor]]


@dataclass(frozen=True)
class Group:
    name: str
    target: float  # speed over the peer
    problems: tuple[Product, ...]
    each: bool = False  # whether the target is for every problem, or else for their geomean


def normal(*shapes: tuple[int, ...], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """Tensors after the first are scaled as weights are, so that results stay near 1."""
    scales = [1, *(math.prod(shape[1:]) ** -0.5 for shape in shapes[1:])]
    return [torch.randn(s).mul_(scale).to(dtype) for s, scale in zip(shapes, scales, strict=True)]


def core_problems() -> tuple[Product, ...]:
    m, k, n, side = 2048, 8192, 4096, 4096
    product = partial(Product, shape=f"{m}x{k}x{n}", flops=2 * m * k * n)
    return (
        product("matmul_tb", function=lambda a, b: a @ b.T, inputs=lambda: normal((m, k), (n, k))),
        product(
            "matmul_tab", function=lambda a, b: a.T @ b.T, inputs=lambda: normal((k, m), (n, k))
        ),
        Product(
            "matmul_sym",
            f"{side}x{side}x{side}",
            2 * side**3,
            lambda a, b: a @ b,
            lambda: [(x + x.T) / 2 for x in normal((side, side), (side, side))],
        ),
    )


def layer(name: str, kind: str, m: int, k: int, n: int, dtype: torch.dtype) -> Product:
    weight, bias, residual = (n, k), (n,), (m, n)
    kinds: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
        "plain": (lambda x, w: F.linear(x, w), [weight]),
        "bias": (lambda x, w, b: F.linear(x, w, b), [weight, bias]),
        "gelu": (lambda x, w, b: F.gelu(F.linear(x, w, b)), [weight, bias]),
        "residual": (lambda x, w, r: F.linear(x, w) + r, [weight, residual]),
        "bias, residual": (lambda x, w, b, r: F.linear(x, w, b) + r, [weight, bias, residual]),
        "swiglu": (lambda x, g, u: F.silu(F.linear(x, g)) * F.linear(x, u), [weight, weight]),
        "[k, n], gelu": (
            lambda x, w, b: F.gelu(torch.addmm(b, x, w), approximate="tanh"),
            [(k, n), bias],
        ),
    }
    function, shapes = kinds[kind]
    shape = f"{m}x{k}x{n} {str(dtype).removeprefix('torch.')} {kind}"
    flops = 2 * m * k * n * (2 if kind == "swiglu" else 1)
    return Product(name, shape, flops, function, partial(normal, (m, k), *shapes, dtype=dtype))


def transformer_problems() -> tuple[Product, ...]:
    f32, bf16 = torch.float32, torch.bfloat16
    return (
        layer("llama2_7b_gate_up_decode", "swiglu", 1, 4096, 11008, bf16),
        layer("llama2_7b_down_decode", "residual", 1, 11008, 4096, f32),
        layer("gpt2_head", "plain", 4, 768, 50257, f32),
        layer("qwen2_7b_qkv", "bias", 8, 3584, 4608, bf16),
        layer("llama3_8b_out", "residual", 16, 4096, 4096, f32),
        layer("gpt2_xl_up", "[k, n], gelu", 64, 1600, 6400, f32),
        layer("bert_base_qkv", "bias", 128, 768, 2304, f32),
        layer("vit_base_up", "gelu", 197, 768, 3072, f32),
        layer("tinyllama_gate_up", "swiglu", 512, 2048, 5632, f32),
        layer("bert_large_down", "bias, residual", 1024, 4096, 1024, f32),
        layer("whisper_small_up", "gelu", 1500, 768, 3072, f32),
        layer("bert_base_out", "bias, residual", 4096, 768, 768, f32),
    )


def convolution(
    name: str,
    image: tuple[int, ...],
    outputs: int,
    taps: int,
    activation: Activation,
    *,
    stride: int = 1,
    groups: int = 1,
    channels_last: bool = False,
    transposed: bool = False,
) -> Product:
    batch, channels, *sizes = image
    rank = len(sizes)
    convolve = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    padding = (taps - stride) // 2 if transposed else taps // 2
    first = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    weight = (*first, *[taps] * rank)

    def function(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return activation(convolve(x, w, b, stride=stride, padding=padding, groups=groups))

    def inputs() -> list[Tensor]:
        x, w, b = normal(image, weight, (outputs,))
        layout = torch.channels_last if channels_last else torch.contiguous_format
        return [x.contiguous(memory_format=layout), w.contiguous(memory_format=layout), b]

    positions = math.prod(sizes) / (1 if transposed else stride**rank)
    shape = f"{'x'.join(map(str, image))} to {outputs}, k{taps} s{stride}{' last' * channels_last}"
    return Product(name, shape, 2 * batch * positions * math.prod(weight), function, inputs)


def convolution_problems() -> tuple[Product, ...]:
    last = partial(convolution, channels_last=True)
    return (
        convolution("resnet_stem", (8, 3, 224, 224), 64, 7, F.relu, stride=2),
        convolution("resnet_layer1", (8, 64, 56, 56), 64, 3, F.relu),
        last("resnet_layer2_down", (8, 128, 56, 56), 128, 3, F.relu, stride=2),
        last("resnet_layer3", (8, 256, 14, 14), 256, 3, F.relu),
        convolution("resnet_layer3_reduce", (8, 1024, 14, 14), 256, 1, F.relu),
        convolution("resnet_layer4", (8, 512, 7, 7), 512, 3, F.relu),
        last("mobilenet_expand", (8, 24, 56, 56), 144, 1, F.relu6),
        convolution("mobilenet_depthwise", (8, 144, 56, 56), 144, 3, F.relu6, groups=144),
        last("mobilenet_depthwise_down", (8, 192, 28, 28), 192, 3, F.relu6, stride=2, groups=192),
        convolution("unet_3d", (1, 32, 32, 32, 32), 64, 3, F.leaky_relu),
        convolution(
            "dcgan_transposed", (16, 256, 16, 16), 128, 4, F.relu, stride=2, transposed=True
        ),
        convolution("whisper_1d", (1, 384, 3000), 384, 3, F.gelu, stride=2),
    )


def attention(
    name: str,
    heads: tuple[int, int, int],  # the batch, the query's heads, and the key's
    queries: int,
    keys: int,
    depth: int,
    kind: str = "plain",
    dtype: torch.dtype = torch.float32,
) -> Product:
    batch, own, shared = heads
    attend = partial(F.scaled_dot_product_attention, enable_gqa=own != shared)
    kinds: dict[str, Callable[..., Tensor]] = {
        "plain": lambda q, k, v: attend(q, k, v),
        "causal": lambda q, k, v: attend(q, k, v, is_causal=True),
        "masked": lambda q, k, v, mask: attend(q, k, v, mask),
        "by hand": lambda q, k, v: (q @ k.mT * depth**-0.5).softmax(-1) @ v,
    }

    def inputs() -> list[Tensor]:
        sizes = (queries, own), (keys, shared), (keys, shared)
        operands = [torch.randn(batch, *size, depth).to(dtype).transpose(1, 2) for size in sizes]
        lengths = torch.linspace(keys, keys // 2, batch)[:, None, None, None]
        return operands + [torch.arange(keys) < lengths] * (kind == "masked")

    shape = f"{batch}x{own}/{shared}x{queries}x{keys}x{depth} {str(dtype).removeprefix('torch.')}"
    flops = (2 if kind == "causal" else 4) * batch * own * queries * keys * depth
    return Product(name, f"{shape} {kind}", flops, kinds[kind], inputs)


def attention_problems() -> tuple[Product, ...]:
    bf16 = torch.bfloat16
    return (
        attention("bert_base_128", (8, 12, 12), 128, 128, 64, "masked"),
        attention("vit_base_197", (4, 12, 12), 197, 197, 64, "by hand"),
        attention("bert_large_512", (2, 16, 16), 512, 512, 64, "masked"),
        attention("qwen2_7b_512", (1, 28, 4), 512, 512, 128, "causal", bf16),
        attention("gpt2_1024", (1, 12, 12), 1024, 1024, 64, "causal"),
        attention("whisper_small_1500", (1, 12, 12), 1500, 1500, 64),
        attention("llama3_8b_2048", (1, 32, 8), 2048, 2048, 128, "causal"),
        attention("diffusion_4096", (1, 8, 8), 4096, 4096, 40),
        attention("gpt2_decode_128", (8, 12, 12), 1, 128, 64),
        attention("gemma_2b_decode_4096", (1, 8, 1), 1, 4096, 256),
        attention("llama2_7b_decode_4096", (1, 32, 32), 1, 4096, 128),
        attention("llama3_8b_decode_4096", (1, 32, 8), 1, 4096, 128, dtype=bf16),
    )


GROUPS = [
    Group("core matmuls", 0.95, core_problems(), each=True),
    Group("transformer layers", 1.1, transformer_problems()),
    Group("convolutions", 1.1, convolution_problems()),
    Group("attention", 1.0, attention_problems()),
]


def selected(group: Group, pattern: str) -> list[Product]:
    """Those whose own name or whose group's name matches."""
    return [p for p in group.problems if re.search(pattern, f"{p.name} {group.name}")]
