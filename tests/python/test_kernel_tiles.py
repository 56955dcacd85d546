"""Matrix tiles in hand-written kernels. Small whole numbers make every order of the sums exact."""

import kernfuse
import pytest
import torch

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
LINEAR = """
kernel linear(x: {0}[m, k], w: {0}[48, k], start: f32[m, 48]) -> y: {0}[m, 48]
    blocks(1) threads(64)
{{
    for top in range(32 * subgroup, m, 32 * subgroups) {{
        sums = tile(32, 48)
        tile_load(sums, start[top:top + 32])
        for i in range(0, k, 32) {{
            tile_mma(sums, x[top:top + 32, i:i + 32], transpose(w[:, i:i + 32]))
        }}
        for i in range(len(sums)) {{
            sums[i] = relu(sums[i])
        }}
        tile_store(sums, y[top:top + 32])
    }}
}}

fn f(x: {0}[m, k], w: {0}[48, k], start: f32[m, 48]) {{
    y = linear(x, w, start)
    return y
}}
"""


def load(tmp_path, text, device):
    (tmp_path / "f.kf").write_text(text)
    return kernfuse.load(tmp_path / "f.kf", device=device)


@pytest.mark.parametrize(
    "dtype", ["f16", pytest.param("bf16", marks=pytest.mark.everywhere), "f32"]
)
def test_a_linear_layer(tmp_path, dtype, device):
    f = load(tmp_path, LINEAR.format(dtype), device)
    x, w, start = (torch.randint(-3, 4, shape).float() for shape in [(96, 64), (48, 64), (96, 48)])
    wanted = (x @ w.T + start).relu().to(DTYPES[dtype])
    x, w = x.to(wanted.dtype), w.to(wanted.dtype)
    assert torch.equal(f(x, w, start), wanted)
    with pytest.raises(IndexError):
        f(x[:40], w, start[:40])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tile(32, 48)", "tile(32, 40)", "6:16: a tile's columns must be a multiple of 16"),
        ("tile(32, 48)", "tile(128, 48)", "at most 4096 elements"),
        ("transpose(w[:, i:i + 32])", "w[:, i:i + 32]", "this part of 'w' must have 32 rows"),
        (
            "x[top:top + 32, i:",
            "start[top:top + 32, i:",
            "both be f16, bf16 or f32, not f32 and f16",
        ),
        ("tile_store(sums, y[", "tile_store(sums, x[", "this part of 'x' must have 48 columns"),
        ("tile_store(sums, y[", "tile_store(sums, start[", "'start' is only read"),
        ("tile_store(sums,", "tile_store(sums[0:2],", r"expected what tile\(rows, columns\) made"),
        ("range(0, k, 32)", "range(lane, k, 32)", "every thread of a subgroup must get here"),
    ],
)
def test_misuse_is_named(tmp_path, old, new, message):
    args = torch.ones(32, 32).half(), torch.ones(48, 32).half(), torch.ones(32, 48)
    with pytest.raises(kernfuse.Error, match=message):
        load(tmp_path, LINEAR.format("f16").replace(old, new), "cpu")(*args)
