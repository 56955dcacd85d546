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


def plain(name: str, m: int, k: int, n: int, layouts: str = "nn", batch: int = 0) -> Product:
    """A `t` among the layouts says that the operand is stored transposed."""

    def inputs() -> list[Tensor]:
        pairs = zip(((m, k), (k, n)), layouts, strict=True)
        front = (batch,) * bool(batch)
        return [
            torch.randn(*front, *shape[::-1]).mT if layout == "t" else torch.randn(*front, *shape)
            for shape, layout in pairs
        ]

    shape = f"{f'{batch} of ' * bool(batch)}{m}x{k}x{n} {layouts}"
    return Product(name, shape, 2 * max(batch, 1) * m * k * n, torch.matmul, inputs)


def bare_problems() -> tuple[Product, ...]:
    """With no epilogue to gain by: what the default takes from the library must not be slower."""
    return (
        plain("vector_matrix", 1, 2048, 2048),
        plain("matrix_vector", 2048, 2048, 1),
        plain("gpt2_decode_qkv", 1, 768, 2304),
        plain("gpt2_decode_down", 1, 3072, 768),
        plain("two_rows", 2, 4096, 4096),
        plain("eight_rows", 8, 4096, 4096, "nt"),
        plain("many_vectors", 1, 128, 1024, batch=64),
        plain("many_small", 16, 16, 16, batch=4096),
        plain("narrow", 65536, 32, 32),
        plain("shallow", 1024, 16, 1024),
        plain("tall_few", 4, 400000, 16, "tn"),
        plain("tall", 64, 32768, 64, "tn"),
        plain("square", 512, 512, 512),
    )


def gradient(
    name: str, of: int, x: tuple[int, ...], w: tuple[int, ...], stride: int = 1
) -> Product:
    """Of a convolution's input, which is 0, or of its weight."""
    taps, groups = w[-1], x[1] // w[1]
    y = (x[0], w[0], *(size // stride for size in x[2:]))
    settings = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups

    def function(*tensors: Tensor) -> Tensor:
        wanted = [at == of for at in range(3)]
        result: Tensor = torch.ops.aten.convolution_backward(*tensors, None, *settings, wanted)[of]
        return result

    shape = f"{'x'.join(map(str, x))} to {w[0]}, k{taps} s{stride}"
    flops = 2 * math.prod(y) * math.prod(w[1:])
    return Product(
        f"{name}_{('input', 'weight')[of]}", shape, flops, function, partial(normal, y, x, w)
    )


def attention_gradient(name: str, shape: tuple[int, ...]) -> Product:
    aten = torch.ops.aten

    def function(*tensors: Tensor) -> Tensor:
        backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return torch.cat(backward(*tensors, 0.0, True), 1)

    def inputs() -> list[Tensor]:
        dy, *operands = (torch.randn(shape) for _ in range(4))
        results = aten._scaled_dot_product_flash_attention_for_cpu(*operands, 0.0, True)
        return [dy, *operands, *results]

    flops = 5 * math.prod(shape) * shape[-2]
    return Product(name, f"{'x'.join(map(str, shape))} causal", flops, function, inputs)


def gradient_problems() -> tuple[Product, ...]:
    layers = (
        ("resnet18_layer1", (8, 64, 56, 56), (64, 64, 3, 3), 1),
        ("resnet18_layer2_down", (8, 64, 56, 56), (128, 64, 3, 3), 2),
        ("resnet18_layer4", (8, 512, 7, 7), (512, 512, 3, 3), 1),
        ("depthwise", (8, 144, 56, 56), (144, 1, 3, 3), 1),
    )
    return (
        plain("gpt2_up_input", 512, 3072, 768, "nt"),
        plain("gpt2_up_weight", 768, 512, 3072, "tn"),
        plain("lora_weight", 16, 4096, 2048, "tn"),
        gradient("resnet18_stem", 1, (8, 3, 224, 224), (64, 3, 7, 7), 2),
        *(gradient(name, of, x, w, stride) for name, x, w, stride in layers for of in range(2)),
        attention_gradient("gpt2_attention_128", (4, 12, 128, 64)),
        attention_gradient("gpt2_attention_1024", (1, 12, 1024, 64)),
    )


GROUPS = [
    Group("core matmuls", 0.95, core_problems(), each=True),
    Group("transformer layers", 1.1, transformer_problems()),
    Group("convolutions", 1.1, convolution_problems()),
    Group("attention", 1.0, attention_problems()),
    Group("bare products", 0.95, bare_problems(), each=True),
    Group("gradients", 1.0, gradient_problems()),
]


def selected(group: Group, pattern: str) -> list[Product]:
    """Those whose own name or whose group's name matches."""
    return [p for p in group.problems if re.search(pattern, f"{p.name} {group.name}")]
