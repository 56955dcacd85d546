"""Random numbers: their distributions, their seeds, and their replay."""

import kernfuse
import pytest
import torch
from kernfuse._report import recording
from kernfuse._torch.schedule import Schedule
from kernfuse._torch.settings import checked
from ordered_expressions import RANDOM
from support import assert_kernels, compiled
from torch import distributions
from torch._prims.rng_prims import graphsafe_run_with_rng_state
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

COUNT = 20_000


def ours(f, device):
    return kernfuse.jit(f, strict=True, device=device)


def test_a_seed_gives_the_published_sequence(load):
    f = load("fn f(seed: i64) {\n y = rand(3, dtype=f64, seed=seed)\n return y\n}")
    words = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # SplitMix64 from 0
    assert f(0).tolist() == [(word >> 11) / 2**53 for word in words]
    assert not set(f(0).tolist()) & set(f(1).tolist())


def test_the_functions_of_a_file(load):
    f = load(f"fn f(x: f32[n], seed: i64) {{\nreturn {', '.join(RANDOM)}\n}}")
    drawn = f(torch.full([5000], 0.25), 7)
    for (text, (mean, variance)), x in zip(RANDOM.items(), drawn, strict=True):
        assert abs(x.float().mean() - mean) < 5 * (variance / len(x)) ** 0.5, text
        assert abs(x.float().var() / variance - 1) < 0.2, text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rand_like(x)", "'seed' is missing"),
        ("rand_like(x, seed=0.5)", "'seed' must be an integer"),
        ("dropout(x, 1.5, seed=1)", "'p' cannot be 1.5"),
        ("randint(3, 3, 2, seed=1)", "'low' must be less than 'high'"),
    ],
)
def test_refusals(text, message, load):
    with pytest.raises(ValueError, match=message):
        load(f"fn f(x: f32[4]) {{ return {text} }}")


def test_distributions(device):
    def f(x):
        return [
            torch.rand(COUNT),
            torch.randn_like(x),
            torch.randn(COUNT, dtype=torch.float64),
            torch.empty_like(x).uniform_(-2, 5),
            torch.normal(x + 3, 2),
            torch.empty_like(x).exponential_(4),
            torch.empty_like(x).log_normal_(0, 1),
            torch.empty_like(x).cauchy_(1, 2),
        ]

    laws = [
        distributions.Uniform(0, 1),
        distributions.Normal(0, 1),
        distributions.Normal(0, 1),
        distributions.Uniform(-2, 5),
        distributions.Normal(3, 2),
        distributions.Exponential(4),
        distributions.LogNormal(0, 1),
        distributions.Cauchy(1, 2),
    ]
    drawn = ours(f, device)(torch.zeros(COUNT))
    units = torch.stack([law.cdf(x).float() for law, x in zip(laws, drawn, strict=True)])
    gaps = units.sort()[0] - torch.linspace(0, 1, COUNT)
    assert gaps.abs().max() < 2.3 / COUNT**0.5  # Kolmogorov's bound, at one in 10,000
    related = torch.cat([units[:, 1:], units[:, :-1]]).corrcoef() - torch.eye(2 * len(laws))
    assert related.abs().max() < 5 / COUNT**0.5


def test_discrete_distributions(device):
    def f(weights):
        many = weights.expand(COUNT, 4)
        return [
            torch.multinomial(weights, COUNT, replacement=True),
            torch.multinomial(many, 1)[:, 0],
            torch.multinomial(many, 2)[:, 0],
            torch.randint(2, 5, (COUNT,)) - 2,
            torch.bernoulli(many[:, 0] / 10).long(),
            many[:, 0].clone().geometric_(0.5).clamp(max=4).long() - 1,
            torch.randperm(50),
        ]

    *drawn, order = ours(f, device)(torch.tensor([1.0, 0, 3, 6]))
    wanted = [[0.1, 0, 0.3, 0.6]] * 3 + [[1 / 3] * 3 + [0], [0.9, 0.1, 0, 0]]
    wanted = torch.tensor([*wanted, [0.5, 0.25, 0.125, 0.125]])
    shares = torch.stack([x.bincount(minlength=4) / COUNT for x in drawn])
    torch.testing.assert_close(shares, wanted, atol=0.015, rtol=0)
    assert torch.equal(shares == 0, wanted == 0)
    assert sorted(order.tolist()) == list(range(50)) != order.tolist()


def test_weights_that_are_no_distribution_are_refused(device):
    f = ours(lambda weights: torch.multinomial(weights, 1), device)
    for weights in [0.0, 0], [1.0, -1], [1, torch.nan]:
        with pytest.raises(IndexError):
            f(torch.tensor(weights))


def test_manual_seed_repeats_a_run_and_each_call_is_fresh(device):
    f = compiled(lambda x: x + torch.rand_like(x) - torch.rand_like(x), device, dynamic=True)
    runs = []
    for seed in 5, 5, 6:
        torch.manual_seed(seed)
        with recording() as report:
            first = f(torch.zeros(9, 11))
        runs.append(torch.stack([first, f(torch.zeros(9, 11))]))
    assert_kernels(report, 1, device)
    assert torch.equal(runs[0], runs[1])
    assert torch.cat(runs[1:]).unique().numel() > 390


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backward_sees_the_same_dropout(checkpointed, device):
    def block(x):
        return functional.dropout(x.exp(), 0.25).square()

    def f(x):
        return checkpoint(block, x, use_reentrant=False) if checkpointed else block(x)

    x, fast = torch.zeros(40, 50, requires_grad=True), compiled(f, device)
    first, second = fast(x), fast(x)
    assert not torch.equal(first, second)
    for y in first, second:
        torch.testing.assert_close(y.unique(), torch.tensor([0, 16 / 9]))
        assert abs((y == 0).float().mean() - 0.25) < 0.04
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_attention_drops_the_same_weights_in_both_passes(load):
    f = load(
        "fn f(q: f32[b, 24, 8], k: f32[b, 16, 8], v: f32[b, 16, 16], dy: f32[b, 24, 16],"
        " s: i64) {\n"
        "y = native_attention(q, k, v, none, 0.25, true, seed=s)\n"
        "d = native_attention_backward(dy, y[0], y[1], q, k, v, none, 0.25, true, seed=s)\n"
        "return y[0], d[0], d[1], d[2]\n}"
    )
    q, k, v, dy = (torch.randn(2, *shape) for shape in [(24, 8), (16, 8), (16, 16), (24, 16)])
    kept = f(q, k, torch.eye(16).repeat(2, 1, 1), dy, 3)[0] != 0
    causal = torch.ones(24, 16).tril().bool()
    assert abs(kept[:, causal].float().mean() - 0.75) < 0.06
    got, leaves = f(q, k, v, dy, 3), [x.requires_grad_() for x in (q, k, v)]
    y = (q @ k.mT / 8**0.5).masked_fill(~causal, -torch.inf).softmax(-1) * kept / 0.75 @ v
    torch.testing.assert_close(got, (y, *torch.autograd.grad(y, leaves, dy)))


def test_a_generator_that_replays_an_op_gives_its_seed(device):
    """This is how AOTAutograd writes a checkpointed op on CUDA tensors."""
    graph = torch.fx.Graph()
    x, state = graph.placeholder("x"), graph.placeholder("state")
    x.meta["val"] = FakeTensorMode().from_tensor(torch.zeros(50))
    state.meta["val"] = torch.Generator()
    args = torch.ops.aten.rand_like.default, x
    graph.output([graph.call_function(graphsafe_run_with_rng_state, args, {"rng_state": state})])
    f = Schedule(torch.nn.Module(), graph, checked({"strict": True, "device": device}), True)
    forward, backward = (torch.Generator().manual_seed(1) for _ in range(2))
    first, second, again = (f([torch.zeros(50), g])[0] for g in (forward, forward, backward))
    assert torch.equal(first, again) and not torch.equal(first, second)


def test_an_op_that_is_left_to_pytorch_follows_the_seed_too(device):
    f = compiled(lambda x: x + torch.randn(4, dtype=torch.complex64).real, device, strict=False)
    with recording() as report:
        torch.manual_seed(3)
        first, second = f(torch.zeros(4)), f(torch.zeros(4))
    torch.manual_seed(3)
    assert torch.equal(f(torch.zeros(4)), first) and not torch.equal(first, second)
    assert "aten.randn.default" in {op for op, _ in report.fallbacks}
