"""A loaded function inside torch.compile."""

import kernfuse
import pytest
import torch
from support import assert_same_run, compiled
from torch._dynamo.testing import CompileCounterWithBackend

TEXT = """
    kernel pair_sums(x: f32[rows, 2 * k], scale: f32 = 1, extra: i64 = 0) -> (
        sums: f32[rows, k + extra] = 0, largest: i32[] = 0
    ) blocks(rows) threads(32) {
        for j in range(thread.x, k, 32) {
            sums[block.x, j] = sum(x[block.x, 2 * j:2 * j + 2]) * scale
        }
        atomic_max(largest, k)
    }
    kernel append(mut cache: f32[capacity, n], row: f32[n], at: i64) blocks(1) threads(32) {
        for j in range(thread.x, n, 32) { cache[at, j] = row[j] }
    }
"""


@pytest.fixture
def model(load):
    pair_sums, append = load(TEXT, "pair_sums"), load(TEXT, "append")

    def f(x, cache, at):
        sums, largest = pair_sums(x.tanh(), extra=1)
        append(cache, sums[0] * 2, at)
        append(cache, pair_sums(x, 0.5, 1)[0][1], at=0)
        return sums + largest, cache.sum(0)

    return f


def arguments(rows, k, at):
    torch.manual_seed(rows)
    return torch.randn(rows, 2 * k), torch.zeros(7, k + 1), at


@pytest.mark.parametrize(
    "backend", ["aot_eager", "kernfuse", pytest.param("inductor", marks=pytest.mark.sweep)]
)
def test_one_graph_serves_every_size(model, backend):
    counter = CompileCounterWithBackend(backend)
    ours = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for sizes in [(3, 5, 2), (4, 40, 3)]:
        assert_same_run(model, ours, arguments(*sizes), arguments(*sizes))
    assert counter.frame_count == 1
    x, cache, _ = arguments(3, 5, 2)
    ours(x, cache, 2)
    torch.testing.assert_close(cache[0, :5], x[1].view(5, 2).sum(1) / 2)


def test_strict_updates_in_place(model, device):
    ours, args = compiled(model, device), arguments(3, 5, 2)
    report = assert_same_run(model, ours, args, arguments(3, 5, 2))
    assert not report.fallbacks
    by_hand = [kernel["ops"] for kernel in report.kernels if kernel["pattern"] == "hand-written"]
    assert sorted(by_hand) == [["append"]] * 2 + [["pair_sums"]] * 2 or device == "reference"
    with torch.profiler.profile() as profile:
        ours(*args)
    assert not {"aten::clone", "aten::copy_"} & {event.name for event in profile.events()}


def test_an_earlier_value_is_kept(load, device):
    append = load(TEXT, "append")

    def f(cache, row):
        before = cache * 1
        append(cache, row, 1)
        return before, cache + 1

    def make():
        return torch.arange(12.0).view(3, 4), torch.ones(4)

    assert_same_run(f, compiled(f, device), make(), make())


def test_a_gradient_is_refused(load):
    pair_sums = load(TEXT, "pair_sums")
    ours = torch.compile(lambda x: pair_sums(x)[0], backend="aot_eager")
    with pytest.raises(kernfuse.Error, match="requires a gradient"):
        ours(torch.ones(2, 2, requires_grad=True))
