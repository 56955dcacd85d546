"""Expressions that read the same in Python and in a `.kf` file, and inputs for them."""

import math

import layer_expressions
import torch
import torch.nn.functional as F


def lines(text):
    return [part.strip() for line in text.splitlines() for part in line.split(";") if part.strip()]


def applied(names, arguments):
    return [f"{name}({arguments})" for name in names.split()]


# ---- Elementwise: `a` is a column and `b` a row, so every pair of values meets. ----

# Eager's result is defined to the bit.
EXACT = [
    *applied("neg negative abs absolute sign sgn square reciprocal floor ceil trunc round", "b"),
    *applied("isnan isinf isposinf isneginf isfinite signbit logical_not bitwise_not", "b"),
    *applied("nan_to_num softsign hardshrink", "b"),
    *applied("add sub subtract rsub mul multiply div divide true_divide copysign", "a, b"),
    *applied("eq ne lt le gt ge logical_and logical_or logical_xor", "a, b"),
    *applied("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", "a, b"),
    *lines("""
        b + 3; b - 0.1; 0.1 - b; b * 0.1; 0.1 * b; b / 0.1; b * -7; b / 3; b + true; b > 0.1; b == 1
        b ** 2; b ** 0; b ** 1; b ** -1; b >= 1000; b != -1; b < 256
        where(a < b, a, b); where(a > b, 1.5, b); where(a > b, 1, 2.5); masked_fill(b, b > 1, 3)
        threshold(b, 1, 7); threshold(b, 0.1, 0.3); hardshrink(b, 0.1); leaky_relu(b)
        leaky_relu(b, 0.3); nan_to_num(b, 1, 2, -3)
    """),
]
# The same but for the sign of a zero, on which eager's vector and scalar loops disagree.
EXACT_BUT_FOR_ZERO = [
    *applied("minimum maximum min max fmin fmax clamp_min clamp_max", "a, b"),
    *applied("relu relu6 hardtanh frac softshrink hardsigmoid hardswish", "b"),
    *lines("""
        clamp(b, -1, 2); clip(b, min=0.1); clamp(b, max=3); clamp(b, 2, 1); clamp(b, a, a + a)
        hardtanh(b, -2, 3); hardtanh(b, -0.1, 0.3); softshrink(b, 0.1); clamp_min(b, -300)
        clamp_max(b, 300)
    """),
]
# `b` holds no integer zero in these.
DIVISIONS = lines("""
    floor_divide(a, b); remainder(a, b); fmod(a, b); trunc_divide(a, b); a // 3; a % -3; a % 0.3
    div(a, b, rounding_mode='floor'); div(a, b, rounding_mode='trunc'); fmod(a, 7); a // 0.3
""")
# Within a few units in the last place.
CLOSE = [
    *applied("sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan", "b"),
    *applied("sinh cosh tanh asinh acosh atanh erfc", "b"),
    *applied("sigmoid silu logsigmoid mish elu celu selu softplus", "b"),
    *applied("atan2 hypot xlogy", "a, b"),
    *lines("""
        b ** 3; b ** 0.5; b ** -0.5; b ** -2; b ** 1.7; b ** 5; 2 ** b; 0.3 ** b; 3 / b; pow(a, b)
        elu(b, 0.3); celu(b, 0.3); softplus(b, 3, 5); round(b, decimals=1); round(b, decimals=-2)
    """),
]
# These subtract nearly equal numbers, so their error is relative to the operands.
CANCELLING = lines("""
    gelu(b); gelu(b, approximate='tanh'); tanhshrink(b); logaddexp(a, b); logit(b); logit(b, 0.01)
    add(a, b, alpha=3); sub(a, b, alpha=0.3); rsub(a, b, alpha=2); lerp(a, b, 0.3); lerp(a, b, 0.8)
    logit(b, 0.6); erf(b); lerp(a, b, b); addcmul(a, b, b, value=2); addcdiv(a, a, b, value=0.3)
""")

# ---- `x` has three dimensions, the middle one of size 6. ----

REDUCTIONS = [
    *applied("sum nansum prod mean any all amin amax argmin argmax min max count_nonzero", "x"),
    *applied("sum nansum prod mean any all amin amax argmin argmax min max", "x, 1"),
    *applied("sum mean amax argmin max any logsumexp aminmax", "x, dim=-1, keepdim=true"),
    *applied("sum mean amin all var std logsumexp count_nonzero", "x, dim=[0, 2]"),
    *applied("var std var_mean std_mean", "x, dim=0, correction=0"),
    *lines("""
        var(x); var(x, 1, unbiased=false); std(x, 2, keepdim=true); var(x, 1, correction=2.5)
        sum(x, 1, dtype=f64); sum(x, 0, dtype=i32); mean(x, 2, dtype=f32); aminmax(x); norm(x)
        norm(x, 1, 1); vector_norm(x, inf, 2); vector_norm(x, -inf, 0); vector_norm(x, 0, [0, 1])
        vector_norm(x, 3, 1, true); vector_norm(x, dim=2, dtype=f64)
    """),
]
# `w` and `v` have the last size of x, and `c` its middle one.
NORMS = [
    *(f"{name}(x, {dim})" for name in ("softmax", "log_softmax") for dim in (0, 1, -1)),
    *lines("""
        softmax(x, 2, dtype=f32); layer_norm(x, size(w)); layer_norm(x, size(w), w, v, 0.01)
        layer_norm(x, [6, size(x, 2)]); native_layer_norm(x, size(w), w, v, 1e-5)
        rms_norm(x, size(w)); rms_norm(x, size(w), w, 0.01); group_norm(x, 3)
        group_norm(x, 2, c, c * c); native_group_norm(x, 3, c, c); normalize(x); glu(x, 1)
        normalize(x, 1, -1)
    """),
]
# `i` holds four positions from 0 to 5.
PRODUCTS = ["matmul(x, y)", "matmul(x[0], y[0, 0])", "matmul(x, w)", "matmul(w, y)", "w @ w"]
LAYERS = lines("""
    mm(a, b); mm(t(b), t(a)); bmm(x, transpose(x, 1, 2)); mv(a, w); dot(w, w); outer(w, c)
    addmm(c, a, b); addmm(a[:, :1], a, b, beta=2, alpha=-3); addmm(c / 0, a / 1, b / 1, beta=0)
    baddbmm(a[:, 0], x, transpose(x, 1, 2), alpha=2); addmv(c, t(b), w, beta=-1)
    linear(x, t(b)); linear(x, t(b), c); linear(w, t(b), c); linear(x, w); mm(a[:, :1], b[:1])
    addmm(c, a[:, :0], b[:0]); mm(a, b)[:, 2]
""")
SCALED = lines("""
    _scaled_mm(a, t(b), s, s, out_dtype=f32); _scaled_mm(a, t(b), s, s)
    _scaled_mm(a, t(b), rows, columns, bias=c, out_dtype=bf16)
""")
# x is [2, 4, 5, 6, 7], and k is [4, 4, 3, 2, 4].
CONVOLUTIONS = lines("""
    conv1d(x[:, :, 0, 0], k[:, :, 0, 0], c, 2, 3); conv1d(x[0, :, 0, 0], k[:, :1, 0, 0], groups=4)
    conv2d(x[:, :, 0], k[:, :, 0], padding='same', dilation=[3, 1])
    conv2d(x[:, :, 0], k[:, :, 0, :1, :1], c, 2, 'valid')
    conv2d(x[:, :1, 0], k[:, :1, 0, :1, :1], padding=1)
    relu(conv3d(x, k[:, :2], c, [1, 2, 3], [1, 0, 2], [2, 1, 1], 2))
    conv_transpose1d(x[:, :, 0, 0], k[:, :, 0, 0], c, 3, 2, 1)
    conv_transpose1d(x[0, :, 0, 0], k[:, :, 0, 0], stride=6, dilation=4, output_padding=5)
    conv_transpose1d(x[:, :, 0, 0], k[:, :, 0, 0], stride=5, dilation=2, padding=4)
    conv_transpose2d(x[:, :, 0], k[:, :, 0], stride=2)
    conv_transpose2d(x[:, :, 0], k[:, :1, :, 0, :3], c, 2, 1, [1, 0], 4)
    conv_transpose2d(x[:, :, 0], k[:, :, 0], c, dilation=2, output_padding=1)
    relu(conv_transpose3d(x, k[:, :2], c, [2, 1, 3], [1, 0, 2], groups=2))
    convolution(x[:, :, 0], k[:, :, 0], none, [2], [1], [1], true, [1], 1)
""")
# q is [2, 4, 5, 8], k is [2, 2, 7, 8] and v is [2, 2, 7, 3]. Masks are [5, 7].
ATTENTION = lines("""
    scaled_dot_product_attention(q[:, :2], k, v); scaled_dot_product_attention(q[0, 0], k, v, bias)
    scaled_dot_product_attention(q, k, v, is_causal=true, scale=0.3, enable_gqa=true)
    scaled_dot_product_attention(q, k[:, :1], v[:, :1], mask); _safe_softmax(bias, 1)
    scaled_dot_product_attention(q[:, :2], k[:, :, :0], v[:, :, :0])
    scaled_dot_product_attention(q[:, :2, :, :0], k[:, :, :, :0], v)
    scaled_dot_product_attention(q[:, :2, :, :1], k[:, :, :, :1], v[:, :, :, :1])
    native_attention(q[:, :2], k, k, bias)
""")
REARRANGEMENTS = lines("""
    reshape(x, [-1]); reshape(x, [size(x, 0), 2, 3, size(x, 2)]); view(contiguous(x), [numel(x)])
    flatten(x, 1); flatten(x, 0, 1); unflatten(x, 1, [3, -1]); squeeze(unsqueeze(x, 1), 1)
    expand(x[:, :1], [2, -1, 5, -1]); broadcast_to(i, [3, 4]); permute(x, [2, 0, 1])
    transpose(x, 0, -1); swapaxes(x, 1, 2); t(sum(x > 0, 1)); flip(x, [0, 2]); clone(x)
    x[:, 1:5:2]; x[:, -4:]; x[:, 4:2]; x[1:100, :-1]; slice(x, 2, 1, none, 3); narrow(x, 1, -3, 2)
    x[:, 2:9223372036854775807]; x[:, 9223372036854775807:]; x[:, -9223372036854775807:3]
    select(x, 1, -2); index(x, 1, i - 3); index_select(x, 1, i)
    embedding(i, flatten(transpose(x, 0, 1), 1))
    gather(x, 1, expand(unsqueeze(i, 1), [size(x, 0), 4, size(x, 2)]))
    cat([x, flip(x, [1]), x[:, :1]], 1); concat([x, x]); concatenate([x, x > 0], -1)
    stack([x, x], 2)
    pad(x, [1, 2]); pad(x, [0, 0, -1, 3], value=1); pad(transpose(x, 1, 2), [2, 3], 'reflect')
    pad(transpose(x, 1, 2), [2, 3], 'replicate'); pad(transpose(x, 1, 2), [2, 3], 'circular')
    roll(x, 5); roll(x, [-1, 8], [2, 1]); repeat(x, [2, 1, 2, 3]); tril(x); triu(x, 1); tril(x, -2)
    split(x, 4, 1); split(x, [1, 0, 5], 1); chunk(x, 4, 1); unbind(x, 1)
    getitem(split(x, 2, 1), -1)
    slice_scatter(x, x[:, :2], 1, 1, 5, 3); slice_scatter(x, x[:, :3], 1, -3)
    select_scatter(x, x[:, 0], 1, -2)
    zeros([2, 3]); ones([size(x, 2)], dtype=i8); full([3], 2.5); full([2], 7); zeros_like(x)
    ones_like(x, dtype=bool); full_like(x, 3); arange(size(x, 2)); arange(9, -4, -3, dtype=f32)
    eye(3); eye(size(x, 2), 4, dtype=i32); one_hot(i, 7); linspace(-2, 3, 11); linspace(1, 5, 1)
    unfold(x, 1, 3, 2); as_strided(contiguous(x), [2, 3], [1, 2], 1); diagonal(x, -1, 2, 1)
    diagonal(x, 9); diag_embed(x, 1, 2, 0); diagonal_scatter(x, flip(diagonal(x, 2), [1]), 2)
    advanced_index(x, [none, i - 6]); advanced_index(x, [i[:, None] % 1, i])
    advanced_index(x, [i % 1 - 1, none, i[:2, None] % 1])
    to(x, f64); type_as(i, x); view(contiguous(x), u8)
""")

FLOATS = {"f16": torch.half, "bf16": torch.bfloat16, "f32": torch.float, "f64": torch.double}
INTEGERS = {"u8": torch.uint8, **{f"i{n}": getattr(torch, f"int{n}") for n in (8, 16, 32, 64)}}
COMPUTED = {**FLOATS, **INTEGERS, "bool": torch.bool}
DTYPES = {
    **COMPUTED,
    **{f"u{n}": getattr(torch, f"uint{n}") for n in (16, 32, 64)},
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
}


def _method(name):
    return lambda x, *args: getattr(x, name)(*args)


def _native_group_norm(x, groups, weight, bias):
    batch, channels, length = x.shape
    return torch.native_group_norm(
        x.contiguous(), weight, bias, batch, channels, length, groups, 1e-5
    )


_FLASH = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_FROM_FUNCTIONAL = """relu6 hardtanh threshold leaky_relu silu logsigmoid mish hardsigmoid hardswish
    elu softshrink softplus gelu softsign tanhshrink glu pad embedding normalize softmax
    log_softmax linear one_hot scaled_dot_product_attention"""
NAMESPACE = {
    **{name: value for name, value in vars(torch).items() if not name.startswith("_")},
    **{name: getattr(F, name) for name in _FROM_FUNCTIONAL.split()},
    **layer_expressions.NAMESPACE,
    **{
        name: _method(name)
        for name in ("view", "expand", "size", "repeat", "unfold", "contiguous", "to", "type_as")
    },
    **DTYPES,
    "vector_norm": torch.linalg.vector_norm,
    "trunc_divide": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "slice": torch.ops.aten.slice,
    "index": lambda x, dim, positions: x[(slice(None),) * dim + (positions,)],
    "advanced_index": torch.ops.aten.index,
    "getitem": lambda items, at: items[at],
    "native_group_norm": _native_group_norm,
    "native_attention": lambda q, k, v, mask: _FLASH(q, k, v, attn_mask=mask),
    "_safe_softmax": torch._safe_softmax,
    "_scaled_mm": torch._scaled_mm,
    "true": True,
    "false": False,
    "none": None,
}


def as_function(expression, names):
    return eval(f"lambda {', '.join(names)}: {expression}", NAMESPACE)


def special_values(dtype):
    """64 values: the ends of the type, and others at which functions change their ways."""
    if dtype == torch.bool:
        return torch.arange(64) % 3 == 0
    if not dtype.is_floating_point:
        ends = torch.iinfo(dtype)
        chosen = torch.tensor([ends.min, ends.min + 1, ends.max, ends.max - 1], dtype=dtype)
        small = torch.tensor([0, 1, -1, 2, -2, 3, -3, 7, 8, 15, 16, 31, 32, 63, 64, 100])
        return torch.cat([chosen, small.to(dtype), torch.randint(-1000, 1000, (44,)).to(dtype)])
    ends = torch.finfo(dtype)
    chosen = [
        0,
        math.inf,
        ends.max,
        ends.tiny,
        ends.tiny / 4,
        0.1,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        20.5,
        90,
    ]
    chosen = torch.tensor([*chosen, 1000], dtype=torch.double)
    ordinary = torch.randn(33, dtype=torch.double) * 3
    return torch.cat([chosen, -chosen, torch.tensor([math.nan]), ordinary]).to(dtype)


def ordinary_values(shape, dtype):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.double).to(dtype)
    return torch.randint(-3, 4, shape).to(dtype)


def shaped_inputs(shape, dtype):
    sizes = {"x": shape, "w": shape[2:], "v": shape[2:], "c": shape[1:2]}
    inputs = {name: ordinary_values(size, dtype) for name, size in sizes.items()}
    return {**inputs, "i": torch.tensor([5, 0, 2, 2])}
