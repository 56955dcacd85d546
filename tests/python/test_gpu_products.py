"""Matrix products on the simulator. Small whole numbers make every order of the sums exact."""

import importlib.util
import re
import subprocess
from pathlib import Path

import kernfuse
import pytest
import torch
from command import Command
from cuda_tools import or_hardware, require
from torch.nn import functional

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
CORES = [("f32", "sim", "threads"), ("bf16", "sim:sm_80", "mma.sync"), ("f16", "sim", "wgmma")]
LAYOUTS = [(False, False), (False, True), (True, False), (True, True)]


def whole(dtype, *shape, turned=False):
    x = torch.randint(-3, 4, shape).to(DTYPES[dtype])
    return x.mT.contiguous().mT if turned else x


def load(tmp_path, signature, formula, device):
    path = tmp_path / "f.kf"
    path.write_text(f"fn f({signature}) {{\n    y = {formula}\n    return y\n}}\n")
    return kernfuse.load(path, device=or_hardware(device))


def run(f, *args):
    (kernel,) = kernfuse.explain(f, *args).kernels
    return f(*args), kernel["schedule"]


def exact(a, b):
    return (a.double() @ b.double()).to(a.dtype)


@pytest.mark.parametrize("turned", LAYOUTS)
@pytest.mark.parametrize(("dtype", "device", "core"), CORES)
def test_each_core_takes_each_layout(tmp_path, dtype, device, core, turned):
    f = load(tmp_path, f"a: {dtype}[2, m, k], b: {dtype}[k, n]", "a @ b", device)
    a, b = whole(dtype, 2, 72, 328, turned=turned[0]), whole(dtype, 328, 80, turned=turned[1])
    y, schedule = run(f, a, b)
    assert torch.equal(y, exact(a, b))
    assert (core if not turned[0] or core != "wgmma" else "mma.sync") in schedule


@pytest.mark.parametrize("turned", LAYOUTS)
@pytest.mark.parametrize(("dtype", "device", "core"), CORES)
def test_the_largest_tiles_have_no_bank_conflict(tmp_path, dtype, device, core, turned):
    a, b = "a" + ".T" * turned[0], "b" + ".T" * turned[1]
    shapes = ["256, 4096" if turned[0] else "4096, 256", "4096, 256" if turned[1] else "256, 4096"]
    kernfuse_command = Command(tmp_path)
    source = kernfuse_command.source(
        f"fn f(a: {dtype}[{shapes[0]}], b: {dtype}[{shapes[1]}]) {{\n"
        f"    y = {a} @ {b}\n    return y\n}}\n"
    )
    text = kernfuse_command("bench", source, "--device", device, "--sample", 2).stdout
    assert re.search(rf"tiles of 128 x (128|256) x \d+ in {dtype} on {core}", text)
    assert " 0 bank conflicts" in text


@pytest.mark.parametrize(("dtype", "device", "core"), CORES)
def test_large_tiles_with_ragged_edges(tmp_path, dtype, device, core):
    f = load(tmp_path, f"a: {dtype}[b, m, k], c: {dtype}[b, k, n]", "a @ c", device)
    depth, columns = (9, 120) if dtype == "f32" else (72, 136 if core == "wgmma" else 120)
    a, b = whole(dtype, 130, 120, depth), whole(dtype, 130, depth, columns)
    y, schedule = run(f, a, b)
    assert torch.equal(y, exact(a, b))
    assert re.search(rf"tiles of 128 x (128|256) .* on {core}", schedule)


@pytest.mark.parametrize(("rows", "turned", "dtype"), [(1272, False, "bf16"), (1400, True, "f32")])
def test_blocks_stay_for_several_tiles(tmp_path, rows, turned, dtype):
    """There are more tiles than blocks, a short last band, and steps that end within a round."""
    signature = f"a: bf16[m, k], b: bf16[k, n], c: {dtype}[m, n]"
    f = load(tmp_path, signature, "a @ b + c", "sim")
    a, b = whole("bf16", rows, 136), whole("bf16", 136, 3592, turned=turned)
    c = whole(dtype, rows, 3592)
    y, schedule = run(f, a, b, c)
    assert torch.equal(y, exact(a, b) + c)
    assert "128 x 256 x 64 in bf16 on wgmma" in schedule
    assert ("in pairs" in schedule) == (rows == 1272)


def test_two_products_and_an_odd_width_pass_through_strips(tmp_path):
    signature = "a: f16[m, k], b: f16[n, k], c: f16[n, k]"
    f = load(tmp_path, signature, "relu(linear(a, b)) - linear(a, c)", "sim")
    a, b, c = whole("f16", 1536, 72), whole("f16", 1501, 72), whole("f16", 1501, 72)
    y, schedule = run(f, a, b, c)
    assert torch.equal(y, exact(a, b.T).relu() - exact(a, c.T))
    assert "in pairs" in schedule


@pytest.mark.parametrize(("dtype", "device", "core"), CORES)
def test_a_split_pair_with_its_epilogue(tmp_path, dtype, device, core):
    signature = f"a: {dtype}[m, k], b: {dtype}[k, n], c: {dtype}[k, n], d: {dtype}[n]"
    f = load(tmp_path, signature, "relu(a @ b + d) - a @ c", device)
    a, b, c, d = (whole(dtype, *s) for s in [(70, 1096), (1096, 64), (1096, 64), (64,)])
    y, schedule = run(f, a, b, c, d)
    assert torch.equal(y, (exact(a, b) + d).relu() - exact(a, c))
    assert core in schedule
    assert "split in" in schedule


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_prologue_is_not_applied_past_the_depth(tmp_path, dtype):
    f = load(tmp_path, f"a: {dtype}[m, k], b: i8[k, n]", f"(a + 1) @ (2 - {dtype}(b))", "sim")
    for depth in (1, 30, 31, 33, 63):
        a, b = whole(dtype, 67, depth), whole(dtype, depth, 35)
        assert torch.equal(f(a, b.to(torch.int8)), exact(a + 1, 2 - b))


def test_channels_last_windows_are_copied_asynchronously(tmp_path):
    signature = "x: bf16[2, 16, 9, 12], w: bf16[24, 16, 3, 3]"
    f = load(tmp_path, signature, "conv2d(x, w, padding=1).permute(0, 2, 3, 1)", "sim")
    x, w = whole("bf16", 2, 16, 9, 12), whole("bf16", 24, 16, 3, 3)
    y, schedule = run(f, *(t.to(memory_format=torch.channels_last) for t in (x, w)))
    wanted = functional.conv2d(x.double(), w.double(), padding=1).permute(0, 2, 3, 1)
    assert torch.equal(y, wanted.bfloat16())
    assert "asynchronous copies" in schedule


@pytest.mark.parametrize("turned", LAYOUTS)
def test_tf32_rounds_its_operands_to_nearest(tmp_path, turned):
    f = load(tmp_path, "a: f32[m, k], b: f32[k, n]", "matmul(a, b, allow_tf32=true)", "sim")
    a, b = whole("f32", 72, 40, turned=turned[0]), whole("f32", 40, 36, turned=turned[1])
    noisy = a * (1 - 2**-13)
    noisy.view(torch.int32)[5, 7] = 0x7FFFFFFF
    a[5, 7] = torch.nan
    y, schedule = run(f, noisy, b)
    torch.testing.assert_close(y, exact(a, b), rtol=0, atol=0, equal_nan=True)
    assert "TF32" in schedule


@pytest.mark.parametrize(
    ("chip", "instruction", "formula"),
    [
        ("sm_80", "HMMA", "gelu(linear(x, w, b))"),
        ("sm_90", "HGMMA", "gelu(linear(x, w, b))"),
        ("sm_90", "HGMMA", "silu(linear(x, w, b)) * linear(x, v)"),
    ],
)
@pytest.mark.parametrize("target", ["ptx", "cuda"])
def test_the_matrix_units_are_used_without_a_spill(tmp_path, target, chip, instruction, formula):
    require("nvcc")
    require("triton")
    kernfuse_command = Command(tmp_path)
    source = kernfuse_command.source(
        "fn f(x: bf16[4096, 4096], w: bf16[4096, 4096], v: bf16[4096, 4096], b: bf16[4096]) {\n"
        f"    y = {formula}\n    return y\n}}\n"
    )
    text = kernfuse_command("emit", source, "--target", target, "--arch", chip).stdout
    path, binary = tmp_path / ("k.ptx" if target == "ptx" else "k.cu"), tmp_path / "k.cubin"
    path.write_text(text)
    arch = chip + "a" * (instruction == "HGMMA")
    tool = ["ptxas", "-v", "-e"] if target == "ptx" else ["nvcc", "-cubin", "-Xptxas=-v", "-e"]
    words = [*tool, "kf_f_0", f"-arch={arch}", path, "-o", binary]
    log = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "0 bytes stack frame, 0 bytes spill stores" in log
    assert "serialized" not in log
    triton = Path(importlib.util.find_spec("triton").origin).parent
    words = [triton / "backends/nvidia/bin/nvdisasm", binary]
    assert instruction in subprocess.run(words, capture_output=True, text=True, check=True).stdout
