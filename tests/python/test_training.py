"""Training through the backend: what is saved, checkpoints, autocast, optimisers and DDP."""

import copy
import multiprocessing
import os
from itertools import accumulate

import kernfuse
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from kernfuse._report import recording
from support import compiled
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm, self.last = nn.Linear(6, 16), nn.LayerNorm(16), nn.Linear(16, 3)

    def forward(self, x):
        return self.last(F.gelu(self.norm(self.first(x))))


def saved_by(f, *args):
    """The result, and the elements of all that it keeps for its backward pass."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = f(*args)
    return result, sum(x.numel() for x in saved)


def test_cheap_values_are_computed_again_in_one_backward_kernel(device):
    def f(x):
        return x.cos().sin().tanh() * x

    x = torch.randn(1000, requires_grad=True)
    y, saved = saved_by(compiled(f, device), x)
    assert saved == x.numel()
    with recording() as report:
        got = torch.autograd.grad(y, x, x)
    assert len(report.kernels) == 1
    assert_close(got, torch.autograd.grad(f(x), x, x))


def test_a_checkpoint_saves_only_its_inputs_and_replays_dropout(device):
    def block(x, w):
        return F.dropout(x @ w, 0.5).sin() @ w

    x, w = torch.randn(40, 8, requires_grad=True), torch.eye(8, requires_grad=True)
    ours = compiled(lambda x, w: checkpoint(block, x, w, use_reentrant=False), device)
    masks = []
    for _ in range(2):
        y, saved = saved_by(ours, x, w)
        assert saved < x.numel() + w.numel() + 16
        masks.append(y != 0)
        torch.rand(9)  # The generator moves on in between.
        wanted = torch.autograd.grad(((x @ w * masks[-1] * 2).sin() @ w).sum(), [x, w])
        assert_close(torch.autograd.grad(y.sum(), [x, w]), wanted)
    assert 0.3 < masks[0].float().mean() < 0.7 and not torch.equal(*masks)


def test_a_backward_pass_frees_saved_tensors_as_it_goes(device, monkeypatch):
    monkeypatch.setattr("kernfuse._torch.partition._WORTH_A_CUT", 1)
    model = nn.Sequential(*(m for _ in range(5) for m in (nn.Linear(64, 64), nn.Tanh())))
    x, peaks, gradients = torch.randn(64, 64), [], []
    for f in compiled(model, device), model:
        f(x).sum().backward()
        model.zero_grad()
        with torch.profiler.profile(profile_memory=True) as profile:
            f(x).sum().backward()
        events = sorted(profile.profiler.kineto_results.events(), key=lambda e: e.start_ns())
        peaks.append(max(accumulate(e.nbytes() for e in events if e.name() == "[memory]")))
        gradients.append([p.grad.clone() for p in model.parameters()])
    assert_close(*gradients)
    assert peaks[0] <= peaks[1] + x.nbytes


def test_autocast(device):
    model, x, labels = Network(), torch.randn(9, 6), torch.randint(3, [9])

    def loss(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = model(x)
            return F.cross_entropy(y, labels), y

    got, wanted = (
        (y, torch.autograd.grad(value, list(model.parameters())))
        for value, y in (compiled(loss, device)(x), loss(x))
    )
    assert got[0].dtype == torch.bfloat16
    assert_close(got, wanted, rtol=2e-2, atol=2e-3)


@pytest.mark.parametrize("front", [compiled, lambda f, device: kernfuse.jit(f, device=device)])
def test_a_region_without_autocast_keeps_its_precision_backwards(front, device):
    def f(x, y):
        with torch.autocast("cpu", enabled=False):
            return x @ y

    x, y = torch.randn(4, 4, requires_grad=True), torch.randn(4, 4)
    with torch.autocast("cpu"):
        results = front(f, device)(x, y), f(x, y)
    assert_close(*(torch.autograd.grad(result, x, y) for result in results))


def test_gradients_that_are_only_flagged_as_zero_or_negative(device):
    x = torch.zeros(3, requires_grad=True)
    y = compiled(lambda x: x.exp(), device)(x)
    assert torch.autograd.grad(y.sgn().sum(), x, retain_graph=True)[0].tolist() == [0] * 3
    assert torch.autograd.grad(y, x, torch.ones(3)._neg_view())[0].tolist() == [-1] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.AdamW(p, lr=0.01, foreach=True),
        lambda p: torch.optim.AdamW(p, lr=0.01, amsgrad=True, foreach=False),
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.1, foreach=True),
    ],
    ids=["adamw on lists", "amsgrad", "sgd on lists"],
)
def test_an_optimisers_step_is_one_pass_over_each_tensor(make, device):
    ours = [torch.randn(shape, requires_grad=True) for shape in ((40, 30), (700,))]
    eager = copy.deepcopy(ours)
    options = {"strict": True, "device": device}
    optimiser = make(ours)
    steps = torch.compile(optimiser.step, backend="kernfuse", options=options), make(eager).step
    for _ in range(3):
        for a, b in zip(ours, eager, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        with recording() as report:
            for step in steps:
                step()
        assert_close(ours, eager)
    (program,) = report.programs
    assert sum(kernel["bytes"] > 1000 for kernel in report.kernels) == len(ours), str(report)
    assert program["workspace_bytes"] < ours[1].nbytes


def test_clipping_gradients_works_on_lists(device):
    def f(gradients):
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        return torch._foreach_mul(gradients, (1 / norm).clamp(max=1)), norm

    gradients = [torch.randn(5, 4), torch.randn(7)]
    assert_close(compiled(f, device)(gradients), f(gradients))


@torch.library.custom_op("kernfuse_tests::cube", mutates_args=[])
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, grad: grad * 3 * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_a_custom_op_passes_through_and_is_counted(device):
    def f(x):
        return cube(x.sin()).exp().sum()

    x = torch.randn(9, requires_grad=True)
    with recording() as report:
        got = torch.autograd.grad(compiled(f, device, strict=False)(x), x)
    assert_close(got, torch.autograd.grad(f(x), x))
    assert [op for op, _ in report.fallbacks] == ["kernfuse_tests.cube.default"]
    with pytest.raises(RuntimeError, match=r"left to PyTorch: kernfuse_tests\.cube"):
        compiled(lambda x: f(x), device)(x)


# ---- Two processes ----


def train(model, rows):
    torch.manual_seed(1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        x, labels = torch.randn(8, 6), torch.randint(3, [8])
        F.cross_entropy(model(x[rows]), labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return [parameter.detach() for parameter in model.parameters()]


def rank(number, folder):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", KERNFUSE_CACHE_DIR=str(folder / "cache"))
    dist.init_process_group("gloo", f"file://{folder}/store", rank=number, world_size=2)
    # Small buckets make Dynamo cut the graph, so that reducing overlaps the backward pass.
    dist._DEFAULT_FIRST_BUCKET_BYTES = 100
    model = nn.parallel.DistributedDataParallel(Network(), bucket_cap_mb=1e-4)
    with recording() as report:
        ours = torch.compile(model, backend="kernfuse", options={"strict": True})
        learnt = train(ours, slice(4 * number, 4 * number + 4))
    assert len(report.programs) > 6 and not report.fallbacks, str(report)

    # What one rank has compiled, the other finds.
    for turn in range(2):
        if turn == number:
            with recording() as report:
                kernfuse.jit(torch.erfc)(torch.ones(77))
            (kernel,) = report.kernels
            assert kernel["cached"] == bool(number)
        dist.barrier()
    torch.save(learnt, folder / f"{number}.pt")
    dist.destroy_process_group()


def test_two_ddp_processes_on_loopback_match_one(tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["kernfuse._torch.jit", "torch._inductor.debug"])
    ranks = [context.Process(target=rank, args=(number, tmp_path)) for number in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(300)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]
    wanted = train(Network(), slice(None))
    for number in range(2):
        assert_close(torch.load(tmp_path / f"{number}.pt"), wanted)
