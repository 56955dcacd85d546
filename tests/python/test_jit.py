"""kernfuse.jit: what it traces, what it guards, and what it refuses."""

import copy
import gc
import math
import pickle
import weakref
from collections import namedtuple

import kernfuse
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from command import EXAMPLES
from kernfuse._report import recording
from support import assert_same_run
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

Pair = namedtuple("Pair", "a b")
strictly = kernfuse.jit(strict=True)


def counted(f):
    """The function under jit, and a list that grows with each trace."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return f(*args, **kwargs)

    return strictly(traced), traces


def test_keywords_and_nested_containers(device):
    def f(x, parts, *, scale=2.0, names=()):
        y = x * scale + parts["pair"].a - parts["rest"][1]
        return {"y": y, "both": Pair(y.sum(), [x.t(), None, 3]), "count": len(names)}

    ours = kernfuse.jit(f, strict=True, device=device)
    for scale in 0.5, 0.5, 3:
        x, parts = torch.randn(4, 3), {"pair": Pair(torch.randn(3), 0), "rest": [1, torch.ones(1)]}
        got = ours(x, names=("a",), parts=parts, scale=scale)
        assert_close(got, f(x, parts, scale=scale, names=("a",)))
        assert type(got["both"]) is Pair and got["both"].b[0].data_ptr() == x.data_ptr()


def test_one_trace_for_each_signature():
    def f(x, k=1):
        return (x * k + torch.ones(1)) @ x.t()

    ours, traces = counted(f)
    x = torch.randn(4, 4)
    calls = [[x], [x.t()], [x[:3]], [x.double()], [x, 2], [x, 2.0], [x, math.nan], [x, -0.0]]
    for args in (call for call in calls * 2 for _ in range(2)):
        assert_close(ours(*args), f(*args), equal_nan=True)
    assert len(traces) == len(calls)
    for context in torch.autocast("cpu"), torch.inference_mode():
        ours(x)
        with context:
            assert_close(ours(x), f(x))
    ours(x)
    assert ours(x.requires_grad_()).requires_grad
    with torch.no_grad():
        assert not ours(x).requires_grad


def test_a_function_traced_too_often_warns(monkeypatch):
    monkeypatch.setattr("kernfuse._torch.jit._MANY_TRACES", 3)
    ours = kernfuse.jit(lambda x, k: x * k)
    with pytest.warns(UserWarning, match="pass numbers that change as tensors"):
        for k in range(3):
            ours(torch.ones(2), k)


def test_the_quick_call_reads_each_new_tensor_and_reports_faults():
    ours, traces = counted(lambda unused, i, x: (x[i] + 1, x.sum()))
    for repeated in True, False, False, True:
        x, i = torch.randn(5), torch.randint(5, [3])
        assert_close(ours(x if repeated else -x, i, x), (x[i] + 1, x.sum()))
    with pytest.raises(IndexError):
        ours(-x, i + 5, x)
    assert len(kernfuse.explain(ours, -x, i, x).programs) == len(traces) == 1


def test_updates_of_arguments():
    def f(x, y):
        x[1:] += y[:-1]
        y.t().mul_(2)
        return x, x * y

    def with_a_view(x, y):
        return x.add_(y)[0]

    for function in f, with_a_view:
        ours, args = strictly(function), [torch.randn(4, 3), torch.randn(4, 3)]
        for _ in range(2):
            version = args[0]._version
            assert_same_run(function, ours, args, copy.deepcopy(args))
            assert args[0]._version > version
        with pytest.raises(kernfuse.Error, match="shares elements"):
            ours(args[0], args[0])


def test_a_module_is_followed_as_it_changes():
    model = nn.Sequential(nn.Linear(3, 4), nn.LeakyReLU(0.1), nn.BatchNorm1d(4)).eval()
    ours, x = strictly(model), torch.randn(5, 3)
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[0].weight, "data", torch.randn(4, 3)),
        lambda: setattr(model[0], "bias", nn.Parameter(torch.randn(4))),
        lambda: setattr(model[1], "negative_slope", 0.5),
        lambda: model.__setitem__(1, nn.Tanh()),
        lambda: model[1].register_forward_hook(lambda module, args, y: y * 2),
        ours.train,
    ]
    with torch.no_grad():
        for change in changes:
            change()
            twin = copy.deepcopy(model)
            assert_close(ours(x), twin(x))
            assert_close(model.state_dict(), twin.state_dict())


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.gain = nn.Linear(3, 3), nn.Parameter(torch.randn(3) * 9)

    def forward(self, x):
        return checkpoint(self.linear, x, use_reentrant=False).tanh() * Doubled.apply(self.gain)


def test_gradients_reach_arguments_modules_and_closures():
    model, shift = Block(), torch.randn(3, requires_grad=True)

    def loss(x):
        return (model(x.mul_(2)) + shift).square().mean()

    ours = strictly(loss)
    for _ in range(2):
        x = torch.randn(4, 3, requires_grad=True)
        leaves = [x, shift, *model.parameters()]
        with recording() as report:
            got = torch.autograd.grad(ours(x + 1), leaves)
        assert_close(got, torch.autograd.grad(loss(x + 1), leaves))
        assert len(report.programs) == 2


def test_a_checkpoint_keeps_its_dropout():
    x = torch.ones(99, requires_grad=True)
    y = kernfuse.jit(lambda x: checkpoint(F.dropout, x, use_reentrant=False))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y) and 0 < y.count_nonzero() < 99


@strictly
class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale))

    def forward(self, x):
        self.scale += 1
        return x * self.scale


def test_a_decorated_class_is_still_a_module():
    a, b, x = Scaled(1.0), Scaled(5.0), torch.ones(2)
    assert [m(x)[0] for m in (a, b, a)] == [2, 6, 3]
    copies = copy.deepcopy(a), pickle.loads(pickle.dumps(a))
    assert [m(x)[0] for m in (*copies, a)] == [4, 4, 4]
    gone = weakref.ref(b)
    del b
    gc.collect()
    assert gone() is None


def test_inside_other_traces_it_is_the_plain_function():
    inner, x = strictly(lambda x: x.sin()), torch.randn(3, 4096)
    softmax = kernfuse.load(EXAMPLES / "softmax.kf")

    def f(x):
        return softmax(inner(x))

    for ours in strictly(f), torch.compile(f, backend="kernfuse", fullgraph=True):
        assert len(assert_same_run(lambda x: x.sin().softmax(-1), ours, [x], [x]).programs) == 1


def test_numbers_and_sizes_that_are_data():
    def f(x):
        return x[x > 0].exp() * x.max().item(), (x > 0).sum().item()

    ours = kernfuse.jit(f)
    for _ in range(2):
        x = torch.randn(9)
        assert_close(ours(x), f(x))


def test_gradients_are_on_where_eager_has_them():
    x = torch.ones(3, requires_grad=True)
    assert not strictly(lambda x: x.data)(x).requires_grad
    with torch.no_grad():
        y = strictly(torch.enable_grad()(lambda x: x * x))(x)
    assert torch.autograd.grad(y, x, x)[0].tolist() == [2, 2, 2]


def test_an_lstm_trains():
    model, x = nn.LSTM(3, 3), torch.randn(2, 1, 3)
    weights = list(model.parameters())
    assert_close(*(torch.autograd.grad(f(x)[0].sum(), weights) for f in (strictly(model), model)))


def test_a_generator_of_its_own_and_an_assertion_are_kept():
    def f(x):
        torch._assert_async((x > 0).all())
        return x + torch.rand(3, generator=generator)

    generator, runs = torch.Generator(), []
    for function in f, (ours := kernfuse.jit(f)):
        generator.manual_seed(1)
        runs.append([function(torch.ones(3)) for _ in range(2)])
    assert_close(*runs)
    with pytest.raises(RuntimeError, match="nonzero"):
        ours(torch.zeros(3))


@torch.library.custom_op("kernfuse_tests::add_into", mutates_args=["x"])
def add_into(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.add_(y).sum()


add_into.register_fake(lambda x, y: x.new_empty([]))


def test_a_custom_op_updates_its_arguments():
    def f(x, y):
        before = x * 2
        total = add_into(x[1:], y[1:])
        return torch.ops.kernfuse_tests.add_into(before, x) + total, before

    args = [torch.randn(4), torch.randn(4)]
    assert_same_run(f, kernfuse.jit(f), args, copy.deepcopy(args))


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(3)

    def forward(self, x):
        self.total = self.total + x
        return self.total


WEIGHT = torch.ones(3, requires_grad=True)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"test_jit.py:\d+: the function branches on the val"),
        (lambda x: x[: int(x[0])] if x[0].item() > 1 else x, "branches on the values"),
        (lambda x: torch.from_numpy(np.asarray(x) * 2), "hands a tensor to NumPy"),
        (lambda x: (x * WEIGHT).sum().backward(), r"calls backward\(\)"),
        (lambda x: x - WEIGHT.grad, "reads a tensor's `grad`"),
        (lambda x: Doubled.apply(WEIGHT) + x, "pass it as an argument"),
        (lambda x: {x}, "returns a set"),
        (lambda x: setattr(WEIGHT, "data", x * 2), "assigns to a tensor's `data`"),
        (lambda x: x.as_strided([1], [1], x.storage_offset()), "lies in its storage"),
        (Forgetful(), "assigns a new tensor to Forgetful.total"),
    ],
)
def test_what_cannot_be_traced_is_refused(f, message):
    with pytest.raises(kernfuse.Error, match=message):
        kernfuse.jit(f)(torch.ones(3))
    assert type(torch.ones(1) + getattr(f, "total", 0)) is torch.Tensor
    assert not torch._is_functional_tensor(getattr(f, "total", WEIGHT))


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, f, *args, **kwargs):
        result = super().__torch_function__(f, *args, **kwargs)
        return result * 2 if f is torch.sin else result


def test_bad_arguments():
    with pytest.raises(ValueError, match="no tensor, container or constant"):
        kernfuse.jit(lambda x: x)(np.ones(3))
    with pytest.raises(kernfuse.Error, match="plain dense"):
        kernfuse.jit(lambda x: x)(torch.ones(3).to_sparse())
    with pytest.raises(kernfuse.Error, match="plain dense"):
        kernfuse.jit(lambda x: x)(torch.ones(3).as_subclass(Doubling))
    with pytest.raises(kernfuse.Error, match="unknown device"):
        kernfuse.jit(device="abacus")
