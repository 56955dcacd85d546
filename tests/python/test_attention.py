"""Attention is found by its structure, and its one kernel agrees with the reference evaluator."""

import math
import os
import random

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from command import EXAMPLES
from expressions import FLOATS

# More of them: KERNFUSE_TEST_ATTENTION=1000 pytest tests/python/test_attention.py
SEEDS = range(int(os.environ.get("KERNFUSE_TEST_ATTENTION", "24")))

TOLERANCES = {torch.double: 1e-14, torch.float: 2e-5, torch.half: 2**-8, torch.bfloat16: 2**-5}

# What is done to the scores `s`, and whether that lets keys be skipped. i and j are positions.
SCORES = [
    ("s", False),
    ("tanh(s / 3) * 3", False),
    ("s + bias", False),
    ("s - {dtype}(abs(i - j) * 0.25)", False),
    ("masked_fill(s, mask, -inf)", False),
    ("masked_fill(s, j > i, -inf)", True),
    ("masked_fill(s, tril(ones(rows, columns), columns - rows) == 0, -inf)", True),
    ("s + triu(full([rows, columns], -inf, {dtype}), 1)", True),
    ("where((j <= i + 3) & (i - j < 40), s + bias, -inf)", True),
    ("masked_fill(s, j >= lengths[:, None, None, None], -inf)", True),
    ("masked_fill(s, (j < ends[:, None]) | mask, -inf)", True),
]


def laid_out(rng, shape, dtype):
    order = rng.choice([[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]])
    return torch.randn([shape[d] for d in order]).to(dtype).permute(order)


def random_case(rng):
    name = rng.choice(["f32", "f32", "f32", "f64", "bf16", "f16"])
    heads, group = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 7])
    sizes = {
        "b": rng.choice([1, 1, 2]),
        "m": rng.choice([1, 1, 2, 5, 13, 70, 450 // heads // group]),
        "n": rng.choice([2, 7, 33, 63, 150, 600]),
        "d": rng.choice([2, 30, 31, 33, 64]),
        "w": rng.choice([1, 5, 16, 40, 70]),
    }
    b, m, n, d, w = sizes.values()
    dtype = FLOATS[name]
    inputs = {
        "q": laid_out(rng, (b, heads * group, m, d), dtype),
        "k": laid_out(rng, (b, heads, n, d), dtype),
        "v": laid_out(rng, (b, heads, n, w), dtype),
        "bias": torch.randn(m, n).to(dtype),
        "mask": torch.rand(b, 1, m, n) < 0.3,
        "lengths": torch.randint(-1, n + 2, (b,)),
        "ends": torch.randint(n, (m,)),
    }
    score, skips = rng.choice(SCORES)
    softmax = rng.choice(
        ["softmax(s, -1)", f"{name}(_safe_softmax(s, -1, f32))"][: 1 + (name != "f64")]
    )
    query, key = rng.choice(["q", "(q * 0.5)"]), rng.choice(["keys", "abs(keys)"])
    text = f"""
        fn f(q: {name}[$b, {heads * group}, $m, $d], k: {name}[$b, {heads}, $n, $d],
             v: {name}[$b, {heads}, $n, $w], bias: {name}[$m, $n], mask: bool[$b, 1, $m, $n],
             lengths: i64[$b], ends: i64[$m]) {{
            rows, columns = size(bias)
            i = arange(rows)[:, None]
            j = arange(columns)
            keys = flatten(expand(k[:, :, None], -1, -1, {group}, -1, -1), 1, 2)
            values = flatten(expand(v[:, :, None], -1, -1, {group}, -1, -1), 1, 2)
            s = {query} @ transpose({key}, 2, 3) * 0.25
            s = {score.format(dtype=name)}
            y = {softmax} @ {rng.choice(["values", "(values + 1)"])}
            y = {rng.choice(["y", "flatten(transpose(y, 1, 2), 2)", "y * 2 + q[:, :, :, 0, None]"])}
            return y
        }}"""
    for symbol, size in sizes.items():
        text = text.replace(f"${symbol}", symbol if size > 1 and rng.random() < 0.3 else str(size))
    return text, inputs, skips and m > 2


@pytest.fixture
def run(tmp_path, device):
    def both(text, *args, **inputs):
        """Compares with the reference, and returns the kernels."""
        (tmp_path / "f.kf").write_text(text)
        ours, reference = (
            kernfuse.load(tmp_path / "f.kf", device=d) for d in (device, "reference")
        )
        got, wanted = ours(*args, **inputs), reference(*args, **inputs)
        step = TOLERANCES[[*args, *inputs.values()][0].dtype]
        torch.testing.assert_close(got, wanted, rtol=step, atol=step, equal_nan=True)
        if device == "reference":
            pytest.skip("the reference has no kernels")
        return kernfuse.explain(ours, *args, **inputs).kernels

    return both


@pytest.mark.parametrize("seed", SEEDS)
def test_random_attention(run, seed):
    rng = random.Random(seed)
    text, inputs, skips = random_case(rng)
    threads = torch.get_num_threads()
    torch.set_num_threads(rng.choice([1, 2, 3]))
    try:
        (kernel,) = run(text, **inputs)
    finally:
        torch.set_num_threads(threads)
    assert kernel["pattern"] == "attention"
    assert "skip" in kernel["schedule"] or not skips


def program(body):
    signature = "q: f32[2, 20, 16], k: f32[2, 20, 16], v: f32[2, 20, 16]"
    return f"fn f({signature}) {{\ns = q @ transpose(k, 1, 2)\n{body.replace('; ', chr(10))}\n}}"


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        ("y = transpose(v, 1, 2) @ softmax(s, 1); return y", True),
        ("e = exp(s - amax(s, 2, true)); y = e / sum(e, 2, true) @ v; return y", True),
        ("y = softmax(s, 2)[:, 3:5] @ v; return y", True),
        ("y = softmax(s + q @ v[0, 0, :, None], 2) @ v; return y", True),
        ("y = layer_norm(softmax(s, 2) @ v, [16]); return y", True),
        ("y, total = native_attention(q, k, v, is_causal=true); return y, total", True),
        ("y = softmax(s, 2) @ v; return y, s", False),
        ("p = softmax(s, 2); y = p @ v; z = p @ k; return y, z", False),
        ("top = amax(s, 2); y = softmax(s, 2) @ v; return y, top", False),
        ("p = softmax(s, 2); y = p @ p; return y", False),
        ("y = softmax(s, 1) @ v; return y", False),
        ("y = softmax(s, 0) @ v; return y", False),
        ("y = softmax(s + transpose(s, 1, 2), 2) @ v; return y", False),
        ("y = softmax(pad(s[:, :, 2:], [0, 2]), 2) @ v; return y", False),
        ("y = softmax(s, 2)[:, :, 1:] @ v[:, 1:]; return y", False),
    ],
)
def test_what_counts_as_attention(run, body, fused):
    kernels = run(program(body), *torch.randn(3, 2, 20, 16) / 2)
    assert any(kernel["pattern"] == "attention" for kernel in kernels) == fused


@pytest.mark.parametrize(
    ("body", "chains"),
    [
        ("y = sigmoid(s) @ v; return y", 1),
        ("y = relu(masked_fill(s, triu(ones(70, 70), 1) > 0, -inf)) @ v * 2 + q; return y", 1),
        ("y = tanh(s + s.mT) @ v; return y", 1),
        ("p = tanh(s); y = p @ v + (p * p) @ k + p @ q; return y", 2),
        ("p = tanh(s * (v @ v.mT)); y = p @ v + p.mT @ k; return y", 2),
        ("y = tanh(s * (v @ v.mT) * (k @ k.mT)) @ v; return y", 1),
        ("p = tanh(s); y = p @ v + (p @ k)[:, :1]; return y", 1),
        ("p = tanh(s); y = p @ v + sum(p, 2, true); return y", 0),
        ("p = tanh(s); y = p @ v; return y, p", 0),
        ("p = tanh(s); y = p @ p; return y", 0),
        ("y = tanh(s)[:, :20] @ v; return y", 0),
    ],
)
def test_what_counts_as_a_chain(run, body, chains, device):
    text = program(body).replace("20, 16", "70, 4")
    kernels = run(text, *torch.randn(3, 2, 70, 4) / 2)
    assert sum("no softmax" in kernel["schedule"] for kernel in kernels) == chains * (
        device == "cpu"
    )


def test_an_update_between_the_products_keeps_them_apart(tmp_path, device):
    text = program("k[:] = 0; y = softmax(s, 2) @ v; return y").replace("k: ", "mut k: ")
    (tmp_path / "f.kf").write_text(text)
    q, k, v = torch.randn(3, 2, 20, 16)
    wanted = F.scaled_dot_product_attention(q, k, v, scale=1)
    got = kernfuse.load(tmp_path / "f.kf", device=device)(q, k, v)
    torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-5)


def test_the_decode_step_reads_only_what_has_been_written(device):
    def rotated(x, pos):
        angle = 10000 ** (torch.arange(64) / -64) * pos
        a, b = x.float().chunk(2, -1)
        cos, sin = angle.cos(), angle.sin()
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).bfloat16()

    step = kernfuse.load(EXAMPLES / "decode_step.kf", device=device)
    keys, values = torch.randn(2, 8, 300, 128).bfloat16()
    keys[:, 270:] = math.nan if device == "cpu" else 100
    values[:, 270:] = keys[:, 270:]
    for pos in 270, 271:
        q, k, v = (torch.randn(heads, 128).bfloat16() for heads in (32, 8, 8))
        got = step(q, k, v, keys, values, pos)
        torch.testing.assert_close(keys[:, pos], rotated(k, pos), rtol=0.01, atol=1e-3)
        assert values[:, pos].equal(v)
        seen = (cache[:, : pos + 1] for cache in (keys, values))
        wanted = F.scaled_dot_product_attention(rotated(q, pos)[:, None], *seen, enable_gqa=True)
        torch.testing.assert_close(got, wanted[:, 0], rtol=0.01, atol=0.005)
