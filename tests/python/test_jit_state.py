"""kernfuse.jit and Python's state: what modules hold, and what a function assigns."""

import copy
import pickle

import kernfuse
import pytest
import torch
import torch.nn.functional as F
from kernfuse._report import recording
from torch import nn
from torch.testing import assert_close

strictly = kernfuse.jit(strict=True)


class Holder(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step, self.weight = step, nn.Parameter(torch.linspace(1, 2, 3))
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def test_changes_that_equality_would_miss():
    model = Holder(lambda m, x: x * m.k * m.more["scales"][0], k=1, more={"scales": [2]})
    ours, x = strictly(model), torch.arange(3)
    changes = [
        lambda: None,
        lambda: setattr(model, "k", 1.0),
        lambda: setattr(model, "k", torch.tensor(1.0)),
        lambda: model.k.add_(1),
        lambda: model.more["scales"].__setitem__(0, torch.ones(3)),
        lambda: model.more["scales"].__setitem__(0, torch.zeros(3)),
        lambda: model.more.update(scales=[7]),
    ]
    for change in changes:
        change()
        assert_close(ours(x), model(x))
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: -y):
        assert_close(ours(x), model(x))


def test_a_module_is_guarded_though_it_is_not_called():
    model = Holder(lambda m, x: x * m.weight * m.training)
    ours, x = strictly(lambda x: model.forward(x)), torch.ones(3)
    with torch.no_grad():
        for mode in True, False:
            model.train(mode)
            assert_close(ours(x), model(x))


def counting(m, x):
    m.calls += 1
    return x * m.weight * m.calls


def starting(m, x):
    if not m.calls:
        m.calls, m.kept = 1, x.mean()
    return (x - m.kept) * m.weight


def appending(m, x):
    m.history.append(x * m.weight)
    return sum(m.history)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("step", [counting, starting, appending])
def test_what_a_module_assigns_is_assigned_on_each_call(step, gradients):
    model, twin = (Holder(step, calls=0, kept=None, history=[]) for _ in range(2))
    ours = strictly(model)
    with torch.set_grad_enabled(gradients):
        for x in torch.randn(3, 3):
            assert_close(ours(x), twin(x))
            assert_close(*([m.calls, m.kept, m.history] for m in (model, twin)))


def test_a_side_result_keeps_its_gradient_and_needs_no_new_trace():
    traces = []

    def step(m, x):
        traces.append(None)
        m.eval()
        m.penalties = [(x * m.weight).square().sum()]
        y = nn.Softmax(0)(x + m.weight)
        m.train()
        return y

    model = Holder(step, penalties=[torch.zeros(())])
    ours, counts = strictly(model), set()
    for x in torch.randn(3, 3):
        got, wanted = (
            torch.autograd.grad(f(x)[0] + model.penalties[0], model.weight) for f in (ours, model)
        )
        assert_close(got, wanted)
        traces.pop()
        counts.add(len(traces))
    assert len(counts) == 1


def test_a_recurrent_state_is_never_dropped():
    def step(m, x):
        m.hidden = x * 2 if m.hidden is None else m.hidden + x
        return m.hidden

    ours = strictly(Holder(step, hidden=None))
    assert ours(torch.ones(3)).tolist() == ours.hidden.tolist() == [2, 2, 2]
    with pytest.raises(kernfuse.Error, match=r"assigns a new tensor to Holder\.hidden"):
        ours(torch.ones(3))
    assert ours.hidden.tolist() == [2, 2, 2]


class Cache:
    def __init__(self, *layers):
        self.layers, self.keys = list(layers), None


def test_a_tensor_stored_in_an_argument_is_refused():
    cache = Cache(Cache())
    with pytest.raises(kernfuse.Error, match=r"new tensor to Cache\.keys"):
        strictly(lambda x, cache: setattr(cache.layers[0], "keys", x + 1))(torch.ones(3), cache)
    assert cache.layers[0].keys is None
    with pytest.raises(kernfuse.Error, match=r"new tensor to list\[0\]"):
        strictly(lambda x, past: past.append(x + 1))(torch.ones(3), [])


def test_a_compiled_module_stands_in_for_its_module():
    inner = Holder(lambda m, x: F.dropout(x, 1.0, m.training) * m.weight * m.k, k=1)
    ours, x = strictly(inner).eval().double(), torch.ones(3).double()
    ours.k = 2
    outer = nn.Sequential(ours)
    assert list(outer.state_dict()) == ["0.weight"] and next(outer.parameters()) is inner.weight
    outer.load_state_dict({"0.weight": x * 3})
    with torch.no_grad():
        for f in outer, copy.deepcopy(outer), strictly(outer):
            with recording() as report:
                assert f(x).tolist() == [6, 6, 6]
            assert len(report.programs) == 1
        whole = torch.compile(outer, backend="kernfuse", fullgraph=True)
        assert whole(x).tolist() == [6, 6, 6]
        assert not outer.train()(x).any()
        assert pickle.loads(pickle.dumps(strictly(nn.ReLU())))(-x).tolist() == [0, 0, 0]


def test_the_default_device_is_guarded():
    ours = kernfuse.jit(lambda x: torch.ones(3))
    x = torch.ones(3)
    assert ours(x).is_cpu and ours(x).is_cpu
    with torch.device("meta"):
        assert ours(x).is_meta
