"""Attention on the simulator, against its definition in f64."""

import math

import kernfuse
import pytest
import torch
from cuda_tools import or_hardware
from torch.nn import functional

CORES = [("f32", torch.float32, "threads"), ("bf16", torch.bfloat16, "mma.sync")]
# Queries, keys, depth and width; then heads, and how many of them share their keys.
SHAPES = [
    (70, 150, 40, 24, 2, 1),
    (130, 130, 64, 64, 4, 2),
    (33, 65, 128, 128, 1, 1),
    (1, 700, 128, 128, 4, 4),
    (5, 9, 3, 5, 1, 1),
    (17, 40, 200, 300, 1, 1),
]


def attend(tmp_path, name, arguments, q, k, v, **more):
    path = tmp_path / "f.kf"
    path.write_text(
        f"fn f(q: {name}[h, m, d], k: {name}[{k.shape[0]}, n, d], v: {name}[{k.shape[0]}, n, w]"
        f"{', mask: bool[m, n]' * len(more)}) {{\n"
        f"    y = scaled_dot_product_attention(q, k, v, {arguments}enable_gqa=true)\n"
        "    return y\n}\n".replace("[h,", f"[{q.shape[0]},")
    )
    f = kernfuse.load(path, device=or_hardware("sim"))
    (kernel,) = kernfuse.explain(f, q, k, v, **more).kernels
    return f(q, k, v, **more), kernel["schedule"]


def assert_attends(got, q, k, v, **options):
    """A weight and the result may each be rounded once."""
    wanted, size = (
        functional.scaled_dot_product_attention(
            q.double(), k.double(), values.double(), enable_gqa=True, **options
        )
        for values in (v, v.abs())
    )
    unit = 2**-7 if got.dtype == torch.bfloat16 else 2**-19
    assert ((got - wanted).abs() <= unit * size).all()


def operands(shape, dtype):
    queries, keys, depth, width, heads, group = shape
    sizes = (heads, queries, depth), (heads // group, keys, depth), (heads // group, keys, width)
    return [torch.randn(size).to(dtype) for size in sizes]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("name", "dtype", "core"), CORES)
def test_attention(tmp_path, name, dtype, core, shape, causal):
    q, k, v = operands(shape, dtype)
    y, schedule = attend(tmp_path, name, "is_causal=true, " * causal, q, k, v)
    assert_attends(y, q, k, v, is_causal=causal)
    assert core in schedule
    assert ("skipping" in schedule) == causal
    assert ("split" in schedule) == (shape[1] > 500)


@pytest.mark.parametrize("keys", [150, 700])
@pytest.mark.parametrize(("name", "dtype", "core"), CORES)
def test_masks_that_hide_whole_tiles_and_whole_rows(tmp_path, name, dtype, core, keys):
    q, k, v = operands((20, keys, 16, 16, 1, 1), dtype)
    mask = torch.rand(20, keys) < 0.5
    mask[3] = False
    mask[4, :128] = False
    mask[5, 1:] = False
    y, _ = attend(tmp_path, name, "mask, ", q, k, v, mask=mask)
    assert_attends(y, q, k, v, attn_mask=mask)
    q[0, 6, 0] = math.nan
    y, _ = attend(tmp_path, name, "mask, ", q, k, v, mask=mask)
    assert y.isnan().all(-1)[0].nonzero().tolist() == [[6]]
