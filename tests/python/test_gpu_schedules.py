"""Each GPU schedule, at a size that brings it out, against eager."""

import math

import kernfuse
import pytest
import torch
from cuda_tools import or_hardware
from torch.nn import functional

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
SOFTMAX = ("softmax(x, dim=-1)", lambda x: x.softmax(-1))
DOWN = ("softmax(x, dim=0)", lambda x: x.softmax(0))
NORM = ("layer_norm(x, [n])", lambda x: functional.layer_norm(x, x.shape[-1:]))
LEAST = ("amin(x, dim=0)", lambda x: x.amin(0))
SPREAD = ("var(x, dim=0)", lambda x: x.var(0))
LOGSUMEXP = ("logsumexp(x, dim=1)", lambda x: x.logsumexp(1))
TURNED = ("transpose(x, 0, 1) + 1", lambda x: x.T + 1)

CASES = [
    (SOFTMAX, 70, 3, "teams of 4, 3 passes, held in registers"),
    (SOFTMAX, 5, 1001, "held in registers, realigned"),
    (SOFTMAX, 2, 65535, "cluster of 4, 3 passes, held in registers, realigned"),
    (SOFTMAX, 1, 150000, "cluster of 8, 3 passes, held in shared memory"),
    (SOFTMAX, 1, 1000001, "online sums, realigned"),
    (NORM, 33, 64, "teams of 8"),
    (NORM, 1, 1000000, "online sums"),
    (DOWN, 64, 72, "held in registers"),
    (DOWN, 700, 33, "held in shared memory"),
    (DOWN, 9000, 32, "online sums"),
    (LEAST, 67, 1027, "teams of 8, realigned"),
    (LEAST, 300, 1030, "split in 4, realigned"),
    (LEAST, 30000, 3, "split in 16"),
    (SPREAD, 3000, 64, "split in 4, online sums"),
    (("argmax(x, dim=0)", lambda x: x.argmax(0)), 3000, 64, "split in 8"),
    (("argmax(x, dim=1)", lambda x: x.argmax(1)), 2, 100000, "cluster"),
    (("sum(abs(x))", lambda x: x.abs().sum()), 500, 1027, "split in"),
    (("x * x[0] + x[:, :1]", lambda x: x * x[0] + x[:, :1]), 11, 1027, "realigned"),
    (TURNED, 67, 131, "tiles of 64"),
    (TURNED, 128, 192, "tiles of 64"),
    (TURNED, 20, 40, "tiles of 32"),
]


def load(tmp_path, formula, dtype, device="sim"):
    path = tmp_path / "f.kf"
    path.write_text(f"fn f(x: {dtype}[r, n]) {{\n    y = {formula}\n    return y\n}}\n")
    return kernfuse.load(path, device=or_hardware(device))


def schedule(f, x):
    (kernel,) = kernfuse.explain(f, x).kernels
    return kernel["schedule"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("function", "rows", "length", "wanted"), CASES)
def test_schedule(tmp_path, function, rows, length, wanted, dtype):
    formula, eager = function
    f, x = load(tmp_path, formula, dtype), torch.randn(rows, length).to(DTYPES[dtype])
    exact = eager(x) if "+" in formula or "arg" in formula else eager(x.double()).to(x.dtype)
    tiny = 0 if "softmax" in formula else 1e-5
    torch.testing.assert_close(f(x), exact, rtol=1e-5 if dtype == "f32" else 2**-7, atol=tiny)
    assert wanted in schedule(f, x)


@pytest.mark.parametrize("op", ["argmax", "argmin"])
def test_the_first_of_equals_wins_where_it_lies_before_the_aligned_part(tmp_path, op):
    f, x = load(tmp_path, f"{op}(x, dim=1)", "f32"), torch.zeros(40, 1187)
    x[20:] = math.nan
    assert not f(x).any()
    assert "realigned" in schedule(f, x)


def test_a_chip_without_clusters_holds_a_long_row_in_shared_memory(tmp_path):
    f, x = load(tmp_path, SOFTMAX[0], "f32", "sim:sm_80"), torch.randn(2, 30001)
    torch.testing.assert_close(f(x), x.softmax(-1), rtol=1e-5, atol=0)
    assert "teams of 512, 3 passes, held in shared memory" in schedule(f, x)


@pytest.mark.parametrize("function", [SOFTMAX, LOGSUMEXP, NORM])
def test_online_sums_keep_infinities_nans_and_a_large_mean(tmp_path, function):
    formula, eager = function
    x = torch.randn(7, 40000)
    x[0, :30000] = -math.inf
    x[1] = -math.inf
    x[2, 77] = math.inf
    x[3, [5, 39999]] = math.inf
    x[4, 1234] = math.nan
    x[5] += 300
    x[6] = torch.linspace(-20, 20, 40000)
    f = load(tmp_path, formula, "f32", "sim:sm_89")
    tiny = 1e-4 if function is NORM else 0
    torch.testing.assert_close(
        f(x), eager(x.double()).float(), rtol=2e-5, atol=tiny, equal_nan=True
    )
    assert "online sums" in schedule(f, x)


@pytest.mark.parametrize("length", [1024, 1027])
def test_an_address_does_not_change_the_bits(tmp_path, length):
    f, x = load(tmp_path, NORM[0], "f32"), torch.randn(3, length)
    moved = torch.empty(x.numel() + 1)[1:].view(x.shape).copy_(x)
    assert torch.equal(f(x), f(moved))


def test_one_plus_erf_is_as_close_as_with_an_erf_of_4_ulp(tmp_path):
    (tmp_path / "f.kf").write_text("fn f(x: f32[n]) { return 1 + erf(x) }")
    f = kernfuse.load(tmp_path / "f.kf", device=or_hardware("sim"))
    x = torch.linspace(-6, 6, 200_001)
    errors = (f(x).double() - (1 + x.double().erf())).abs()
    assert (errors <= 4 * torch.where(x < 0, 2**-24, 2**-23)).all()
    ends = torch.tensor([-torch.inf, -4, 0, 4, torch.inf, torch.nan])
    torch.testing.assert_close(f(ends), 1 + ends.erf(), rtol=0, atol=0, equal_nan=True)
