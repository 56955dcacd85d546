"""The CPU's patterns for contractions. Random programs in tests/c try many more layouts."""

import kernfuse
import pytest
import torch
from command import EXAMPLES, Command

from bench.quantised import BLOCK, BLOCK_BYTES, dequantised, random_blocks

LINEAR = "fn f(x: f32[m, k], w: f32[k, n], b: f32[n]) { return relu(x @ w + b) }"
DEPTHWISE = "conv2d(x, w, padding=1, groups=3)"
GRADIENT = "convolution_backward({}, w, 1, 1, 1, false, 0, size(w, 0))[1]"
PATTERNS = [
    ("tiled", "x: f32[50, 70], w: f32[70, 90]", "gelu(x @ w)"),
    ("tiled", "x: bf16[50, 70], w: bf16[90, 70], u: bf16[90, 70]", "silu(x @ w.T) * (x @ u.T)"),
    ("tiled", "x: f8e4m3[50, 70], w: f8e5m2[70, 90]", "f32(x) @ f32(w)"),
    ("tiled", "x: f32[2, 9, 4, 3], w: f32[32, 9, 3, 3]", "relu(conv2d(x, w, padding=1))"),
    ("direct", "x: f32[1, 3, 6, 66], w: f32[6, 3, 3, 3]", "relu(conv2d(x, w))"),
    (
        "direct",
        "x: f32[1, 5, 7, 64], w: f32[5, 12, 4, 4]",
        "conv_transpose2d(x, w, stride=2, padding=1)",
    ),
    ("dots", "x: f16[3, 70], w: f16[90, 70]", "x @ w.T + 1"),
    ("stencil", "x: f32[1, 3, 5, 21], w: f32[3, 1, 3, 3]", DEPTHWISE),
    ("tiled", "x: f32[2100, 9], w: f32[2100, 20]", "relu(x.T @ w)"),
    (
        "taps",
        "d: f32[2, 3, 5, 21], x: f32[2, 3, 5, 21], w: f32[3, 1, 3, 3]",
        GRADIENT.format("d, x"),
    ),
    (
        "taps",
        "d: f32[2, 5, 7, 19], x: f32[2, 5, 7, 19], w: f32[19, 1, 3, 3]",
        GRADIENT.format("d.permute(0, 3, 1, 2), x.permute(0, 3, 1, 2)"),
    ),
]


@pytest.fixture
def kf(tmp_path):
    kf = Command(tmp_path)
    kf.env["OMP_NUM_THREADS"] = "2"
    return kf


def loaded(folder, text):
    (folder / "f.kf").write_text(text)
    return kernfuse.load(folder / "f.kf")


@pytest.mark.parametrize(("pattern", "parameters", "result"), PATTERNS)
def test_each_pattern_is_one_kernel_and_passes_the_check(kf, pattern, parameters, result):
    source = kf.source(f"fn f({parameters}) {{ return {result} }}")
    assert [kernel["pattern"] for kernel in kf.report("explain", source)["kernels"]] == [pattern]
    kf("check", source)


@pytest.mark.parametrize("layouts", ["nn", "nt", "tn", "tt"])
def test_partial_tiles_at_every_depth(tmp_path, layouts):
    def whole_numbers(rows, columns, layout):
        x = torch.randint(-9, 10, (rows, columns)).float()
        return x.T.contiguous().T if layout == "t" else x

    f = loaded(tmp_path, LINEAR)
    for m, n in (67, 45), (5, 83):
        for k in 1, 30, 31, 33, 63:
            x, w = whole_numbers(m, k, layouts[0]), whole_numbers(k, n, layouts[1])
            b = torch.arange(float(n))
            assert torch.equal(f(x, w, b), torch.relu(x @ w + b)), (m, k, n)


@pytest.mark.parametrize("threads", [2, 3, 8])
@pytest.mark.parametrize("result", ["x.T @ w", "(x.T @ w).T"])
def test_threads_share_a_long_depth(kf, threads, result):
    kf.env["OMP_NUM_THREADS"] = str(threads)
    source = kf.source(f"fn f(x: f32[k, 37], w: f32[k, 50]) {{ return {result} * 2 }}")
    (kernel,) = kf.report("explain", source, "--dim=k=9001")["kernels"]
    assert f"split in {threads}" in kernel["schedule"]
    kf("check", source, "--dim=k=9001", "--suite=position")


def test_results_do_not_depend_on_the_first_call(tmp_path):
    calls = [
        (torch.randn(m, k), torch.randn(k, n), torch.randn(n))
        for m, k, n in [(16, 257, 250), (250, 1500, 17)]
    ]
    forwards, backwards = loaded(tmp_path, LINEAR), loaded(tmp_path, LINEAR)
    results = [forwards(*args) for args in calls]
    for args, result in zip(calls[::-1], results[::-1], strict=True):
        assert torch.equal(backwards(*args), result)


@pytest.mark.parametrize("rows", [2, 16])
def test_long_sums_are_blocked(tmp_path, rows):
    depth = 1 << 20
    f = loaded(tmp_path, f"fn f(x: f32[{rows}, {depth}], w: f32[16, {depth}]) {{ return x @ w.T }}")
    result = f(torch.full((1, depth), 0.1).expand(rows, -1), torch.ones(1, depth).expand(16, -1))
    # One plain sum in f32 would be 1% out.
    torch.testing.assert_close(result, torch.full((rows, 16), 0.1 * depth), rtol=2e-5, atol=0)


@pytest.mark.parametrize("layout", BLOCK_BYTES)
def test_quantised_examples(layout):
    blocks, x = random_blocks(layout, 37, 131), torch.randn(131 * BLOCK)
    wanted = (dequantised(layout, blocks).double() @ x.double()).float()
    result = kernfuse.load(EXAMPLES / f"matvec_{layout}.kf")(blocks, x)
    torch.testing.assert_close(result, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())
