"""The torch.compile backend: its table, its options, and how it shares a graph with PyTorch."""

import re
import subprocess
import sys

import expressions as ex
import kernfuse
import pytest
import torch
import torch.nn.functional as F
from kernfuse._report import recording
from kernfuse._torch import ops
from support import assert_kernels, assert_same_run, check, compiled
from without_f64 import runnable


def all_of(forms, inputs):
    """One function that returns every expression that eager accepts."""
    accepted = []
    for text in forms:
        try:
            ex.as_function(text, inputs)(**inputs)
            accepted.append(text)
        except RuntimeError:
            pass
    assert len(accepted) > len(forms) / 2
    return ex.as_function(f"[{', '.join(accepted)}]", inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_every_elementwise_function_is_in_the_table(dtype, device):
    def inputs():
        return (torch.rand(3, 1) * 9).to(dtype), (torch.rand(5) * 9 + 1).to(dtype)

    forms = ex.EXACT + ex.EXACT_BUT_FOR_ZERO + ex.DIVISIONS + ex.CLOSE + ex.CANCELLING
    check(all_of(forms, dict(zip("ab", inputs(), strict=True))), inputs, device)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("group", ["REDUCTIONS", "NORMS", "REARRANGEMENTS"])
def test_every_other_function_is_in_the_table(group, dynamic, device):
    def inputs():
        return ex.shaped_inputs((3, 6, 11), torch.float32)

    f = all_of(runnable(getattr(ex, group), device), inputs())
    assert len(check(f, lambda: [*inputs().values()], device, dynamic=dynamic).programs) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_programs_read_through_views(dynamic, device):
    def f(x):
        y = (x + 1).transpose(0, 1)[1:, :, -4::2].unsqueeze(0).squeeze(0).detach()
        y = y.permute(2, 0, 1).reshape(2, -1).expand(3, -1, -1)[1].t().split([1, 1], 1)[1]
        return y.unbind(1)[0].narrow(0, 1, 4).chunk(2)[1].view(torch.int32) + 1

    assert len(check(f, lambda: [torch.randn(3, 6, 7)], device, dynamic=dynamic).programs) == 1


def test_ops_that_only_pytorch_has_names_for(device):
    def f(x, n):
        filled = x.new_zeros(2), x.new_ones(2), x.new_full((2,), 3), torch.empty_like(x).fill_(2)
        viewed = x.detach().diagonal() * 2, x.unfold(1, 2, 2) + 1, x.view(torch.int32) + 1
        filled += torch.arange(3.5), torch.arange(-1, 2.0), torch.arange(1, 0, -0.3)
        safe = torch.ops.aten._safe_softmax(x.index_select(0, n[4:7]) - 1 / n[4:7, None], 1)
        return (
            filled,
            viewed,
            safe,
            F.prelu(x, x[0]),
            n << 2,
            n >> 1,
            n & 5,
            x + torch.tensor([1.0, 2, 3, 4]),
        )

    check(f, lambda: (torch.randn(3, 4), torch.arange(-4, 5)), device)


def test_the_table_names_real_ops():
    assert {name for name in ops.TABLE if not hasattr(torch.ops.aten, name)} == ops._PRIMS


# ---- Sharing a graph with PyTorch ----


def test_a_fallback_does_not_split_independent_work(device):
    def f(x, y):
        a = x.exp()
        b = torch.special.airy_ai(y)
        return a * b + y.sin()

    report = check(f, lambda: (torch.randn(9, 5), torch.randn(9, 5)), device, strict=False)
    assert_kernels(report, 1, device)
    assert report.fallbacks == [("aten.special_airy_ai.default", "kernfuse has no such op")]


@pytest.mark.usefixtures("library")
def test_parallel_branches_share_their_programs(device):
    def f(x, w):
        return (x.sin() @ w).relu() + (x.cos() @ w).tanh()

    report = check(f, lambda: (torch.randn(9, 5), torch.randn(5, 5)), device, strict=False)
    assert (len(report.programs), len(report.fallbacks)) == (2, 2)


def test_views_at_the_edge_stay_views(device):
    def f(x):
        y = x.t() + 1
        return y, y[1:, ::2], y.t().unsqueeze(0).expand(2, -1, -1), *y.split(2), x[2], x.t()

    assert_kernels(check(f, lambda: [torch.randn(7, 5)], device), 1, device)


def test_outputs_have_eagers_strides(device):
    def inputs():
        return torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.randn(3, 1, 1)

    check(lambda x, b: (x + b, x.contiguous(), x.half(), x.sum(0), x.softmax(1)), inputs, device)


def test_pytorchs_random_numbers_come_in_eagers_order(device):
    def f(x):
        return torch.poisson(torch.special.airy_ai(x + 1) * 900) + 1, torch.poisson(x) * 2

    results = []
    for function in f, compiled(f, device, strict=False):
        torch.manual_seed(3)
        results.append(function(torch.ones(5)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (torch.ones(3, device="meta"), "device 'meta'"),
        (torch.ones(3, dtype=torch.cfloat), "complex"),
    ],
)
def test_other_tensors_fall_back(x, reason, device):
    report = check(lambda x: x * 2 + 1, lambda: [x.clone()], device, strict=False)
    assert not report.programs
    assert [reason in fallback.reason for fallback in report.fallbacks] == [True, True]


def test_a_wrong_dtype_or_shape_is_never_silent(monkeypatch, device):
    monkeypatch.setitem(ops.TABLE, "sin", lambda b, out, x: b("f64", x))
    monkeypatch.setitem(ops.TABLE, "cos", lambda b, out, x: b("t", x))
    report = check(lambda x: x.sin() + x.cos(), lambda: [torch.randn(2, 3)], device, strict=False)
    assert [fallback.reason for fallback in report.fallbacks] == [
        "kernfuse would give float64[2, 3] where PyTorch gives float32[2, 3]",
        "kernfuse would give float32[3, 2] where PyTorch gives float32[2, 3]",
    ]


def test_a_program_that_the_compiler_refuses_is_left_to_pytorch(monkeypatch, device):
    def refuse(*args):
        raise kernfuse._errors.UnsupportedError("too large")

    def f(x):
        x[0] = x.amax(0)
        return x.t().exp().sum(1)

    monkeypatch.setattr("kernfuse._torch.segment.Segment.__init__", refuse)
    report = check(f, lambda: [torch.randn(2, 3)], device, strict=False)
    assert {fallback.reason for fallback in report.fallbacks} == {"too large"}


def test_gradients(device):
    model = torch.nn.Sequential(
        torch.nn.Linear(6, 8), torch.nn.LayerNorm(8), torch.nn.GELU(), torch.nn.Linear(8, 4)
    )

    def loss(x):
        y = model(x)
        return y.relu().log_softmax(-1)[:, 1:].mean() + F.logsigmoid(y[0]).sum() + y.amax(1).sum()

    ours = compiled(loss, device, strict=False)
    for rows in 5, 9:
        x = torch.randn(rows, 6, requires_grad=True)
        leaves, result = [x, *model.parameters()], ours(x)
        with recording() as backward:
            got = torch.autograd.grad(result, leaves)
        torch.testing.assert_close(got, torch.autograd.grad(loss(x), leaves))
        assert backward.programs


@torch.library.custom_op("kernfuse_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


def with_custom_op(x):
    y = x * 2
    before = y + x
    bump(y)
    bump(x)
    return before, y * x


def with_branches(x):
    return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), [x + 1]) * 2


def with_an_assertion(x):
    torch._assert_async((x * x).sum() >= 0, "a square is negative")
    return x * (x > 0).sum().item()


@pytest.mark.parametrize("f", [with_custom_op, with_branches, with_an_assertion])
def test_ops_with_effects_or_graphs_of_their_own(f, device):
    report = check(f, lambda: [torch.randn(5)], device, strict=False)
    assert report.programs and bool(report.fallbacks) == (f is not with_an_assertion)


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_modes_of_torch(context, device):
    def f(x):
        return x.add_(1), (x @ x).softmax(0)

    with context():
        assert check(f, lambda: [torch.randn(5, 5)], device, strict=False).programs


def test_a_fused_call_allocates_only_its_outputs(device):
    ours, x = compiled(lambda x: (x.t() * 2).softmax(0).half(), device), torch.randn(32, 64)
    ours(x)
    with torch.profiler.profile(profile_memory=True) as profile:
        y = ours(x)
    events = profile.profiler.kineto_results.events()
    assert [e.nbytes() for e in events if e.name() == "[memory]"] == [y.nbytes]


# ---- Numbers that change between calls ----


def test_one_program_serves_all_sizes(device):
    def f(x, k):
        half = x.shape[1] // 2
        joined = torch.cat([x[:, half:], x[:, :half] * k], 1)
        return joined.flatten()[::3] / x.shape[0] ** 0.5, x.mean(0) + torch.arange(x.shape[1])

    ours = compiled(f, device, dynamic=True)
    ours(torch.randn(5, 14), 3)
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape, k in ((6, 9), 4), ((33, 100), -2), ((7, 8), 10**10):
            x = torch.randn(shape)
            assert len(assert_same_run(f, ours, (x, k), (x, k)).programs) == 1


def test_python_floats_become_inputs(device):
    def f(x, scale):
        return x * scale + scale / 3

    ours, x = compiled(f, device), torch.randn(40).bfloat16()
    for step in range(12):  # more than Dynamo would recompile for
        args = x, 0.1 * step + 0.3
        assert assert_same_run(f, ours, args, args, rtol=0, atol=0).programs


def test_sizes_that_depend_on_data(device):
    def f(x):
        kept = x[x > 0]
        return (kept * 2).exp(), kept.sum() + kept.shape[0]

    ours = compiled(f, device, strict=False)
    for x in torch.randn(30), -torch.ones(30), torch.arange(30.0) - 28:
        report = assert_same_run(f, ours, [x], [x])
        assert [op for op, _ in report.fallbacks] == ["aten.index.Tensor"]


# ---- Errors and options ----


@pytest.mark.parametrize("position", [5, -6, 2**40])
@pytest.mark.parametrize("f", [lambda x, i: x[i], lambda x, i: F.embedding(i, x)])
def test_an_index_out_of_range_is_an_index_error(f, position, device):
    with pytest.raises(IndexError):
        compiled(f, device)(torch.randn(5, 3), torch.tensor([1, position]))


def test_integer_division_by_zero_is_an_error(device):
    with pytest.raises(RuntimeError, match="division by zero"):
        compiled(lambda a: 7 // a, device)(torch.arange(3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"strict": True}}, "left to PyTorch: aten.poisson"),
        ({"options": {"strct": True}}, "no option 'strct'"),
        ({"options": {"strict": "no"}}, "'strict' must be a bool"),
        ({"options": {"device": "abacus"}}, "unknown device 'abacus'"),
        ({"options": {"mode": "fastest"}}, "no mode 'fastest'"),
        ({"mode": "lite"}, "no mode 'lite'"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: torch.poisson(x), backend="kernfuse", **arguments)(torch.ones(3))


@pytest.mark.usefixtures("library")
def test_explain():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()).requires_grad_(False)
    for rows in range(1, 11):  # more than Dynamo would recompile for
        report = kernfuse.explain(model, torch.ones(rows, 4))
        assert re.sub(r" +[\d.]+ ms, +\d+%", " TIME", str(report)).splitlines() == [
            "programs: 1, kernels: 1, ops left to PyTorch: 1",
            " TIME of its limit  map kernel: tanh",
            "  PyTorch: 1 x aten.addmm.default: ours is not known to beat the library here; "
            "strict uses ours",
        ]


def test_the_backend_needs_no_import():
    script = (
        "import torch; f = torch.compile(lambda x: x + 1, backend='kernfuse');"
        "print(f(torch.ones(1)).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.0\n"


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_integers_become_floats_of_the_default_dtype(dtype, device, request):
    def f(i):
        return i / 3, i.sqrt(), i * 0.1, i / (i + 1), i > 16777216.5, i == 257.0, i + 1

    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(dtype)
    check(f, lambda: [torch.tensor([16777217, 16777216, 256, 7])], device)


def test_logspace_in_16_bits_rounds_its_exponents():
    def f(x):
        return x + torch.logspace(4.3, 4, 2, 5.0, dtype=torch.bfloat16)

    x = torch.zeros(2, dtype=torch.bfloat16)
    assert torch.compile(f, backend="kernfuse")(x).equal(f(x))
