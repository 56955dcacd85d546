"""Matrix products, convolutions and attention under torch.compile, against eager."""

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from kernfuse._torch import products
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


def test_the_backward_op_gets_our_logsumexp(device, monkeypatch):
    monkeypatch.setattr(products, "library_reason", lambda *_: None)
    args = [torch.randn(2, 3, 9, 8, requires_grad=True) for _ in range(3)]
    mask = torch.rand(9, 9) < 0.5
    mask[2] = False

    def loss(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask).sin().sum()

    ours = compiled(loss, device, strict=False)
    assert not kernfuse.explain(ours, *args).fallbacks
    got, wanted = (torch.autograd.grad(f(*args), args) for f in (ours, loss))
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize(
    ("isa", "dtype", "ours"),
    [
        ("AVX2", torch.float32, True),
        ("AVX2", torch.float64, False),
        ("SVE256", torch.float32, False),
    ],
)
def test_the_default_calls_the_library_unless_ours_is_faster(isa, dtype, ours, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: isa)
    report = kernfuse.explain(lambda x: (x @ x).relu(), torch.ones(4, 4, dtype=dtype))
    assert len(report.kernels) == 1
    assert [op for op, _ in report.fallbacks] == ["aten.mm.default"] * (not ours)
    assert ours or "strict uses ours" in str(report)
