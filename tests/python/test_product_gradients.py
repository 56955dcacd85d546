"""The backward ops of convolutions and attention, against eager."""

import math
import os
import random

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from kernfuse._report import recording
from support import compiled, significant_strides

# More of them: KERNFUSE_TEST_GRADIENTS=1000 pytest tests/python/test_product_gradients.py
SEEDS = range(int(os.environ.get("KERNFUSE_TEST_GRADIENTS", "12")))

pytestmark = pytest.mark.parametrize("device", ["cpu", "sim"])


def loaded(tmp_path, device, tensors, body, results):
    names = {torch.float: "f32", torch.bfloat16: "bf16", torch.bool: "bool"}
    signature = ", ".join(f"{n}: {names[t.dtype]}{list(t.shape)}" for n, t in tensors.items())
    (tmp_path / "f.kf").write_text(f"fn f({signature}) {{\n{body}\nreturn {results}\n}}")
    return kernfuse.load(tmp_path / "f.kf", device=device)


def whole_numbers(rng, shape):
    """Sums of their products are exact. Channels may lie last."""
    x = torch.randint(-3, 4, shape).float()
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.4 else x


@pytest.mark.parametrize("seed", SEEDS)
def test_random_convolutions(seed, device, tmp_path):
    rng = random.Random(seed)
    rank, transposed, groups = (
        rng.choice([1, 2, 2, 3]),
        rng.random() < 0.4,
        rng.choice([1, 1, 2, 9]),
    )

    def each(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    taps, stride, dilation, padding = each(1, 2, 3), each(1, 1, 2, 3), each(1, 1, 2), each(0, 1)
    extra = [rng.randrange(max(pair)) * transposed for pair in zip(stride, dilation, strict=True)]
    inputs, outputs = (rng.choice([1, 3, 17][: 3 - (groups > 2)]) for _ in range(2))
    sizes = each(*[(31, 70), (5, 9, 18), (5, 6)][rank - 1])
    x = whole_numbers(rng, [rng.choice([1, 3]), groups * inputs, *sizes])
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    w = whole_numbers(rng, channels + taps)
    settings = stride, padding, dilation, transposed, extra, groups
    dy = whole_numbers(rng, torch.convolution(x, w, None, *settings).shape)
    wide = (t.double().contiguous() for t in (dy, x, w))
    wanted = torch.ops.aten.convolution_backward(*wide, [dy.shape[1]], *settings, [True] * 3)

    call = f"dx, dw, db = convolution_backward(dy, x, w, {str(settings)[1:-1].lower()})"
    got = loaded(tmp_path, device, {"dy": dy, "x": x, "w": w}, call, "dx, dw, db")(dy, x, w)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_dtype=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_attention(seed, device, tmp_path):
    rng = random.Random(seed)
    dtype = rng.choice([torch.float, torch.float, torch.bfloat16])
    batch, heads, group = rng.choice([1, 2]), rng.choice([1, 2]), rng.choice([1, 1, 3])
    lengths = [1, 7, 33, 70, *[300, 450] * (device == "cpu")]
    m, n, d, w = *rng.choices(lengths, k=2), rng.choice([8, 31, 64]), rng.choice([5, 16, 64])
    if seed % 2:  # So long that the CPU keeps no scores.
        m, n = rng.choices([161, 200, 450] if device == "cpu" else [70], k=2)
        d = w = rng.choice([2, 8, 10])
    shapes = [(m, heads * group, d), (n, heads, d), (n, heads, w), (m, heads * group, w)]
    q, k, v, dy = (torch.randn(batch, *shape).to(dtype).transpose(1, 2) for shape in shapes)
    causal, bias, keep = False, torch.randn(m, n).to(dtype), torch.rand(batch, 1, m, n) < 0.6
    keep[:, :, m // 2] = False
    mask = rng.choice([{}, {}, {"mask": bias}, {"mask": keep}])
    causal = not mask and rng.random() < 0.7
    learnt = [q, k, v, *[bias] * (mask.get("mask") is bias and rng.random() < 0.5)]

    leaves = [t.double().requires_grad_() for t in learnt]
    wide = [t if t is keep else t.double() for t in mask.values()]
    y = F.scaled_dot_product_attention(*[*leaves, *wide][:4], is_causal=causal, enable_gqa=True)
    wanted = torch.autograd.grad(y, leaves, dy.double())

    rest = f"q, k, v, {'mask, ' * len(mask)}is_causal={str(causal).lower()}, enable_gqa=true"
    body = f"y, total = native_attention({rest})\n"
    body += f"dq, dk, dv, dm = native_attention_backward(dy, y, total, {rest})"
    tensors = {"dy": dy, "q": q, "k": k, "v": v, **mask}
    results = ", ".join(["dq", "dk", "dv", "dm"][: len(learnt)])
    f = loaded(tmp_path, device, tensors, body, results)
    got = f(*tensors.values())
    if seed % 2 and device == "cpu" and len(learnt) == 3:
        kernels = [k for k in kernfuse.explain(f, *tensors.values()).kernels if k["flops"] > m * n]
        assert [kernel["pattern"] for kernel in kernels] == ["attention"] * 3
        assert all(("skipped" in kernel["schedule"]) == causal for kernel in kernels)
    for ours, right in zip(got, wanted, strict=True):
        step = 1e-5 if dtype == torch.float else 2**-6
        reach = max(right.abs().max().item(), (m * group) ** 0.5)
        torch.testing.assert_close(ours.double(), right, rtol=step, atol=step * reach)


def test_a_size_may_be_rounded_up(device):
    """As that of the logsumexp is, in the efficient attention of CUDA."""

    def f(x):
        return F.pad(x, [0, math.ceil(len(x) / 32) * 32 + 1 - len(x)]) + 1

    ours = compiled(f, device, dynamic=True)
    for x in torch.randn(5), torch.randn(64), torch.randn(65):
        assert ours(x).equal(f(x))


def test_training_under_strict(device):
    def f(x, w, b, up):
        y = F.conv_transpose2d(F.conv2d(x, w, b, stride=2, padding=1, groups=2), up, stride=2)
        mask = x[0, 0, : y.shape[2], :1] > -1
        return F.scaled_dot_product_attention(y, y[:, :2], y[:, 2:], mask, enable_gqa=True)

    ours = compiled(f, device)
    for batch, size in (2, 8), (3, 12):  # The second makes them dynamic.
        shapes = (batch, 4, size, 7), (6, 2, 3, 3), (6,), (6, 4, 2, 2)
        args = [torch.randn(shape).div(3).requires_grad_() for shape in shapes]
        wanted = f(*args)
        dy = torch.randn_like(wanted)
        with recording() as report:
            got = torch.autograd.grad(ours(*args), args, dy)
        wanted = torch.autograd.grad(wanted, args, dy)
        assert len(report.programs) == 2
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
        assert list(map(significant_strides, got)) == list(map(significant_strides, wanted))
