"""Inputs that the compiled function changes."""

import kernfuse
import pytest
import torch
from support import assert_kernels, assert_same_run, check, compiled


def whole(x, y, i):
    return x.mul_(2).add_(y)


def old_and_new(x, y, i):
    before = x.sum(1)
    x.sub_(x.amax(1, keepdim=True))
    return before, x.exp(), x[1:]


def swap(x, y, i):
    kept = x.clone()
    x.copy_(y)
    y.copy_(kept)


def shifted(x, y, i):
    x[:, 1:] = x[:, :-1] * 2


def transposed(x, y, i):
    x.t()[3] = y[:, 0]
    x[:5, :5] = x[:5, :5].t() + 1


def parts(x, y, i):
    x[1] = y[0]
    x[2:6:2, 3] += x[1, :2]
    x[:, -2:].zero_()
    return x * y


def positions(x, y, i):
    x[:, i] = y[:, :3]
    y.index_copy_(0, i, x[:3] + 1)
    x.index_fill_(0, i, 7)


def masked(x, y, i):
    x[y > 0] = 3
    y.masked_fill_(x < 0, -1).clamp_(max=0.5)


def temporary(x, y, i):
    z = x * 2
    z[1:3] = y[4:6]
    z[:, 0] -= 1
    return z


def arguments():
    return torch.randn(6, 19), torch.randn(19, 6).t(), torch.tensor([4, 0, 2])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "f", [whole, old_and_new, swap, shifted, transposed, parts, positions, masked, temporary]
)
def test_updates_run_in_our_kernels(f, dynamic, device):
    check(f, arguments, device, dynamic=dynamic)


@pytest.mark.usefixtures("library")
def test_pytorch_ops_see_the_right_version(device):
    def f(x, y, i):
        before = x @ y.t()
        x[0] = 1
        between = x @ y.t()
        x[:, 1] = between[0]
        y.add_(1)
        return before, between, x @ y.t()

    report = check(f, arguments, device, strict=False)
    assert {op for op, _ in report.fallbacks} == {"aten.mm.default"}


def test_a_cache_is_updated_in_place_at_any_position(device):
    def append(cache, new, position):
        cache[:, position] = new * 2

    ours = compiled(append, device, dynamic=True)
    cache, eager_cache, new = torch.zeros(4, 1000, 8), torch.zeros(4, 1000, 8), torch.randn(4, 8)
    for position in 5, 999, 17:
        report = assert_same_run(append, ours, (cache, new, position), (eager_cache, new, position))
        assert_kernels(report, 1, device)
        assert all(kernel["bytes"] <= 2 * new.nbytes for kernel in report.kernels)


def test_running_statistics_change_between_forward_and_backward(device):
    x, results = torch.randn(8, 3), []
    for wrap in lambda model: model, lambda model: compiled(model, device, strict=False):
        model = torch.nn.BatchNorm1d(3)
        f = wrap(model)
        (f(x).sin() + f(x * 2).cos()).sum().backward()
        results.append([model.weight.grad, *model.buffers()])
    torch.testing.assert_close(*results)


def test_an_in_place_result_is_written_once(device):
    report = check(whole, arguments, device)
    assert all(kernel["bytes"] == 3 * arguments()[0].nbytes for kernel in report.kernels)


def test_the_version_counter_moves(device):
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    compiled(lambda x: x.add_(1), device)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_interleaved_inputs_are_updated_through_a_counted_copy(device):
    def f(a, b):
        a.add_(b)

    ours = compiled(f, device, strict=False)
    pool, wanted = torch.randn(20), torch.randn(20)
    assert not kernfuse.explain(ours, pool[:10:2], wanted[1::4]).fallbacks
    wanted.copy_(pool)
    f(wanted[:10:2], wanted[1::4])
    report = kernfuse.explain(ours, pool[:10:2], pool[1::4])
    assert torch.equal(pool, wanted)
    assert [op for op, _ in report.fallbacks] == ["aten.copy_.default"]


def test_overlapping_inputs_see_each_others_updates(device):
    def f(a, b):
        a.mul_(2)
        return b + 1

    def overlapping():
        pool = torch.randn(30)
        return pool[:20], pool[10:]

    check(f, overlapping, device, strict=False)


def test_inputs_that_first_overlap_on_a_later_call_are_refused(device):
    def f(a, b):
        a += 1
        return b * 2

    fast, pool = compiled(f, device, strict=False), torch.zeros(9)
    fast(torch.zeros(6), torch.zeros(6))
    with pytest.raises(kernfuse.Error, match="shares elements"):
        fast(pool[:6], pool[3:])
    assert not pool.any()


def test_an_overlap_is_refused_beside_pytorchs_ops_too(device):
    fast, pool = compiled(lambda a, b: (a.add_(1), b.lgamma()), device, False), torch.ones(9)
    fast(torch.ones(4), torch.ones(4))
    assert fast(pool[:4], pool[4:8])[1].tolist() == [0] * 4
    with pytest.raises(kernfuse.Error, match="shares elements"):
        fast(pool[:4], pool[3:7])


def read_before(state, weight, x):
    y = state.clone().t() * weight
    state[:1] = x
    return y


def read_after(state, weight, x):
    state[:1] = x
    return state * 2 * weight


@pytest.mark.parametrize("f", [read_before, read_after])
def test_gradients_see_a_state_as_it_was_when_read(f, device):
    weight, rows, results = torch.randn(3, 3, requires_grad=True), torch.randn(2, 3), []
    for function in f, compiled(f, device):
        state = torch.arange(9.0).view(3, 3)
        loss = sum(function(state, weight, x) for x in rows).sum()
        results.append([state, torch.autograd.grad(loss, weight)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("position", [6, -7])
def test_a_position_out_of_range_writes_nothing_outside(position, device):
    def f(x, i):
        x[i] = 1.0

    pool = torch.zeros(20, 3)
    with pytest.raises(IndexError):
        compiled(f, device)(pool[7:13], torch.tensor([0, position]))
    assert not pool[:7].any() and not pool[13:].any()


@pytest.mark.parametrize("call", ["cummax(x, 1)", "max(x, 1, keepdim=true)"])
def test_one_of_several_results_is_no_alias_of_its_operand(call, device, tmp_path):
    (tmp_path / "f.kf").write_text(
        f"fn f(x: mut f32[3, 1]) {{\n both = {call}\n x[1] = 9\n return both[0] + x\n}}"
    )
    y = kernfuse.load(tmp_path / "f.kf", device=device)(torch.tensor([[1.0], [2], [4]]))
    assert y.flatten().tolist() == [2, 11, 8]
