"""Matrix products, convolutions and attention under torch.compile, against eager."""

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from support import assert_kernels, assert_same_run, check, compiled

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def normal(*shapes):
    return lambda: [torch.randn(shape) for shape in shapes]


def patterns(report):
    return [kernel["pattern"] for kernel in report.kernels]


def test_matrix_products(device):
    def f(x, w, c):
        small = x[0].to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn).t()
        return (
            x @ w.T,
            x @ w[0],
            torch.baddbmm(x[:, :, :1], x, x.mT, beta=0.5, alpha=2),
            torch.addmv(c, w, x[0, 0], beta=0),
            w[0].dot(w[1]),
            torch._int_mm(x[0].to(torch.int8), w.to(torch.int8).t()),
            torch._scaled_mm(*small, c[0], c[1], out_dtype=torch.float32),
        )

    check(f, normal((2, 5, 32), (16, 32), (16,)), device, **CLOSE)


def test_each_layer_is_one_kernel_with_its_epilogue(device):
    def f(x, gate, up, down, bias):
        return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down, bias)

    report = check(
        f, normal((2, 9, 33), (63, 33), (63, 33), (33, 63), (33,)), device, atol=1e-3, rtol=1e-4
    )
    assert_kernels(report, 2, device)
    assert device == "reference" or "silu" in report.kernels[0]["ops"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolutions(layout, device):
    def f(x, w, b, up):
        y = F.conv2d(x, w, b, stride=2, padding=1, groups=2).relu()
        return F.conv_transpose2d(y, up, stride=2, padding=1).sigmoid()

    ours = compiled(f, device, dynamic=None if layout == torch.channels_last else False)
    for size in (9, 12)[: 1 + (layout == torch.channels_last)]:
        args = normal((2, 4, size, 7), (6, 2, 3, 3), (6,), (6, 5, 3, 2))()
        args[0] = args[0].contiguous(memory_format=layout)
        report = assert_same_run(f, ours, args, [arg.clone() for arg in args], **CLOSE)
        assert_kernels(report, 3, device)  # The second has two classes of phases.


def by_hand(q, k, v):
    scores = q @ k.repeat_interleave(2, 1).mT / 4
    scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -torch.inf)
    weights = F.dropout(scores.softmax(-1), training=False)
    return (weights @ v.repeat_interleave(2, 1)).transpose(1, 2).flatten(2)


ATTENTION = {
    "flash": lambda q, k, v: F.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    ),
    "math": lambda q, k, v: F.scaled_dot_product_attention(
        q[0, :2], k[0], v[0], q[0, 0, :, :1] > 0
    ),
    "by hand": by_hand,
}


@pytest.mark.parametrize("f", ATTENTION.values(), ids=ATTENTION)
def test_attention_is_one_kernel(f, device):
    ours = compiled(f, device)
    for length in 7, 40:  # The second makes it dynamic.
        args = [torch.randn(2, length, heads, 16).transpose(1, 2) for heads in (4, 2, 2)]
        report = assert_same_run(f, ours, args, [arg.clone() for arg in args], **CLOSE)
        assert device == "reference" or patterns(report) == ["attention"]


@pytest.mark.parametrize(
    ("isa", "dtype", "ours"),
    [
        ("AVX2", torch.float32, True),
        ("AVX2", torch.float64, False),
        ("AVX2 Intel", torch.float32, False),
        ("SVE256", torch.float32, False),
    ],
)
def test_the_default_calls_the_library_unless_ours_is_faster(isa, dtype, ours, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: isa.split()[0])
    monkeypatch.setattr("kernfuse._torch.products._is_amd", lambda: "Intel" not in isa)
    report = kernfuse.explain(lambda x: (x @ x).relu(), torch.ones(4, 4, dtype=dtype))
    assert len(report.kernels) == 1
    assert [op for op, _ in report.fallbacks] == ["aten.mm.default"] * (not ours)
    assert ours or "strict uses ours" in str(report)


def test_the_default_leaves_our_slow_shapes_to_the_library(monkeypatch):
    def f(x, narrow, wide, q, short):
        def backward(t, causal):
            op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
            return op(t, t, t, t, t, t[..., 0], 0.0, causal)

        last = x.contiguous(memory_format=torch.channels_last)
        ours = F.conv2d(x, narrow, groups=4), F.conv2d(last, wide, groups=2)
        theirs = F.conv2d(last, narrow, groups=4), backward(q, False)
        return ours, theirs, backward(q, True), backward(short, False)

    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr("kernfuse._torch.products._is_amd", lambda: True)
    shapes = (1, 16, 5, 5), (16, 4, 3, 3), (16, 8, 3, 3), (1, 1, 64, 4), (1, 1, 63, 4)
    fallbacks = kernfuse.explain(f, *normal(*shapes)()).fallbacks
    assert sorted(op.split(".")[1] for op, _ in fallbacks) == [
        "_scaled_dot_product_flash_attention_for_cpu_backward",
        "convolution",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("mm(x[0], a)", "'input' must have 2 dimensions, not 3"),
        ("bmm(x[0], x[0, :1])", "cannot be multiplied"),
        ("addmm(a, a[:1], a)", "does not broadcast"),
        ("linear(a, a, f16(a[0]))", "the operands are f32 and f16"),
        ("_scaled_mm(a, a, a, a)", "'input' must be f8e4m3 or f8e5m2"),
        ("_scaled_mm(f8e5m2(a), f8e5m2(a), a[:2], a)", r"'scale_a' is \[2, 4\]"),
        ("conv2d(x, x[:, :2])", r"the input has 4 channels, where a weight \[2, 2, 4, 4\] needs 2"),
        ("conv2d(x, x, dilation=2)", "the kernel is larger than the padded input"),
        ("conv2d(x, x, stride=2, padding='same')", "needs a stride of 1"),
        ("conv2d(x, x, stride=[1, 1, 1])", "'stride' must be one integer or 2, not 3"),
        ("conv2d(x, x, padding=-1)", "'padding' must be at least 0"),
        ("conv2d(x, x, a[0])", "one element for each channel"),
        ("conv2d(x, x[:, :1], groups=4)", "'groups' must divide"),
        ("conv_transpose1d(a, x[0], stride=2, output_padding=2)", "must be less than the stride"),
        ("scaled_dot_product_attention(x, x, x, a, is_causal=true)", "cannot both be given"),
        ("scaled_dot_product_attention(x, x, x, dropout_p=0.1)", "'seed' is missing"),
        ("scaled_dot_product_attention(x, x, x, i32(a))", "'attn_mask' must be bool"),
        ("scaled_dot_product_attention(x, x[:, :3], x, enable_gqa=true)", "must divide"),
    ],
)
def test_refusals(call, message, tmp_path):
    path = tmp_path / "f.kf"
    path.write_text(f"fn f(x: f32[2, 4, 4, 4], a: f32[4, 4]) {{\ny = {call}\nreturn y\n}}")
    with pytest.raises(kernfuse.Error, match=message):
        kernfuse.load(path)


def test_scales_for_blocks(tmp_path, device):
    (tmp_path / "f.kf").write_text(
        "fn f(a: f8e4m3[5, 200], b: f8e5m2[200, 130], by_row: f32[5, 2], by_block: f32[2, 2]) {\n"
        "y = _scaled_mm(a, b, by_row, by_block, out_dtype=f32)\nreturn y\n}"
    )
    a, b, by_row, by_block = (
        torch.randint(-3, 4, shape).float() for shape in [(5, 200), (200, 130), (5, 2), (2, 2)]
    )
    f = kernfuse.load(tmp_path / "f.kf", device=device)
    got = f(a.to(torch.float8_e4m3fn), b.to(torch.float8_e5m2), by_row, by_block)
    block = torch.arange(200) // 128
    assert got.equal((a * by_row[:, block]) @ (b * by_block[block][:, block[:130]]))


def test_a_transposed_convolution_multiplies_no_zeros(tmp_path):
    (tmp_path / "f.kf").write_text(
        "fn f(x: f32[1, 16, 40, 40], w: f32[16, 8, 3, 3]) {\n"
        "y = conv_transpose2d(x, w, stride=2, padding=1, output_padding=1)\nreturn y\n}"
    )
    x, w = torch.ones(1, 16, 40, 40), torch.ones(16, 8, 3, 3)
    (program,) = kernfuse.explain(kernfuse.load(tmp_path / "f.kf"), x, w).programs
    assert sum(kernel["flops"] for kernel in program["kernels"]) == 2 * 40 * 40 * w.numel()
