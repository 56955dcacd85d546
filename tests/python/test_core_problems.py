"""The core problems and their variations: one kernel each, with eager's results."""

import math
from dataclasses import replace

import pytest
import torch
from support import assert_kernels, assert_same_run, compiled

from bench.problems import CORE, variations


def tolerance(problem):
    """Sums are reordered, and a 16-bit result may then round to the next value."""
    if problem.dtype == torch.float32:
        return {"rtol": 1e-5, "atol": 2e-6}
    return {"rtol": 2 * torch.finfo(problem.dtype).eps, "atol": 1e-5}


def assert_one_kernel(problem, ours, args, device):
    report = assert_same_run(
        problem.function, ours, args, [a.clone() for a in args], **tolerance(problem)
    )
    assert_kernels(report, 1, device)


def with_special_values(args):
    x = args[0]
    specials = [math.nan, math.inf, -math.inf, 0.0, -0.0, torch.finfo(x.dtype).tiny / 8, 6e4, -6e4]
    for row, value in enumerate(specials):
        x[row, ..., -1 - row] = value
    x[-1], x[-2] = 0, -math.inf
    return args


def shrunk(problem):
    return replace(
        problem, row=(min(problem.row[0], 8191),) if len(problem.row) == 1 else (64, 255)
    )


@pytest.mark.parametrize("problem", CORE, ids=lambda problem: problem.name)
def test_core_problem(problem, device):
    problem = shrunk(problem)
    ours = compiled(problem.function, device)
    for args in (
        problem.inputs(64),
        problem.inputs(64, 100),
        with_special_values(problem.inputs(64)),
    ):
        assert_one_kernel(problem, ours, args, device)
    for rows, length in (3, 1001), (67, 7), (2, 70001):  # These share a program, of dynamic sizes.
        odd = replace(problem, row=(5,) * (len(problem.row) - 1) + (length,))
        assert_one_kernel(odd, ours, odd.inputs(rows), device)


VARIED = [
    variation
    for problem in CORE
    if problem.name
    in ("swish", "min", "l2norm", "add_rms_norm-bf16", "layer_norm-f32", "softmax-f16")
    for variation in variations(shrunk(problem))
]


@pytest.mark.parametrize("problem", VARIED, ids=lambda problem: problem.name)
def test_variation(problem, device):
    assert_one_kernel(problem, compiled(problem.function, device), problem.inputs(37), device)


@pytest.mark.huge
def test_l2norm_past_two_to_the_31_elements(device):
    (problem,) = (problem for problem in CORE if problem.name == "l2norm")
    rows = 32768 + 3
    x = torch.add(torch.randn(problem.row), torch.linspace(-2, 2, rows)[:, None])
    assert x.numel() > 2**31 + 2 * x.shape[1]
    y = compiled(problem.function, device)(x)
    sample = torch.cat([torch.arange(0, rows, 499), torch.arange(rows - 5, rows)])
    torch.testing.assert_close(y[sample], problem.function(x[sample]), rtol=1e-5, atol=1e-8)
