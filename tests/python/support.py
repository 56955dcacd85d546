"""Runs a function in eager and through the backend, and compares all that a caller can see."""

from itertools import combinations

import torch
from kernfuse._report import recording
from torch.utils._pytree import tree_leaves


def compiled(f, device, strict=True, dynamic=None, **options):
    options |= {"strict": strict, "device": device}
    return torch.compile(f, backend="kernfuse", fullgraph=True, dynamic=dynamic, options=options)


def tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def sharing(values):
    """The pairs of tensors that have one storage."""
    stored = [(i, t.untyped_storage().data_ptr()) for i, t in enumerate(values) if t.numel()]
    return [(i, j) for (i, a), (j, b) in combinations(stored, 2) if a == b]


def significant_strides(tensor):
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel()]


def assert_same_run(f, ours, args, eager_args, **tolerance):
    """`args` and `eager_args` are equal but apart. Returns the report of what ran."""
    with recording() as report:
        got = ours(*args)
    wanted = f(*eager_args)
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerance)
    got, wanted = tensors([got, args]), tensors([wanted, eager_args])
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerance)
    assert list(map(significant_strides, got)) == list(map(significant_strides, wanted))
    assert sharing(got) == sharing(wanted)
    return report


def check(f, make_args, device, strict=True, dynamic=None, **tolerance):
    """Compiles `f`, and calls it once on what `make_args` returns."""
    torch.manual_seed(1)
    args = make_args()
    torch.manual_seed(1)
    ours = compiled(f, device, strict, dynamic)
    report = assert_same_run(f, ours, args, make_args(), **tolerance)
    assert report.programs or not strict
    return report


def assert_kernels(report, count, device):
    assert len(report.programs) == 1
    assert len(report.kernels) == (0 if device == "reference" else count), str(report)
