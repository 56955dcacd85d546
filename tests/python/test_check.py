"""`kernfuse.check` on Python callables."""

import ctypes

import false_alarms
import kernfuse
import numpy
import pytest
import torch
import torch.nn.functional as F
from command import ROOT

QUICK = {"skip": ["aspect", "edges", "long-sums", "large-shape"]}


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        kernfuse.check(*args, **options)
    return caught.value


def softmax(x):
    return x.softmax(-1)


def test_a_right_candidate_sees_many_shapes_and_passes():
    shapes = set()

    def candidate(x):
        shapes.add(tuple(x.shape))
        weights = (x - x.amax(-1, keepdim=True)).exp() if x.numel() else x
        return weights / weights.sum(-1, keepdim=True)

    report = kernfuse.check(candidate, softmax, torch.randn(4, 6))
    assert report["passed"]
    assert report["suites"][0]["name"] == "given"
    assert {(4, 6), (1, 1), (127, 4097)} <= shapes


def test_a_failure_has_its_smallest_inputs_and_files(tmp_path):
    def candidate(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    files = {"save": tmp_path / "case.safetensors", "html": tmp_path / "page.html"}
    error = failure(candidate, softmax, torch.rand(4, 6), suites="large", **files)
    assert "x.shape[0] = 1, x.shape[1] = 1" in str(error)
    assert candidate(*error.inputs).isnan().all()
    assert b"expected.out0" in files["save"].read_bytes()
    assert "<svg" in files["html"].read_text()
    assert failure(candidate, softmax, *error.inputs, pinned=True).report["cases"] == 2
    assert kernfuse.check(candidate, softmax, torch.rand(4, 6), ranges={"x": (-9, 9)}, **QUICK)


def test_a_modules_weights_stay_and_fix_their_sizes():
    model = torch.nn.Sequential(torch.nn.LayerNorm(24), torch.nn.Linear(24, 8), torch.nn.GELU())
    shapes = set()

    def candidate(x):
        shapes.add(tuple(x.shape))
        return model(x)

    kernfuse.check(candidate, model, torch.randn(5, 24), suites=["signed", "size-1"])
    assert len(shapes) > 1
    assert {n for _, n in shapes} == {24}
    failure(lambda x: model(x) - model[1].bias, model, torch.randn(5, 24), suites="signed")


def test_sizes_keep_to_what_tracing_assumed_and_the_user_states():
    def reference(x, y, scale):
        return (x.view(x.shape[0], -1, 4).sum(2) if x.shape[0] > 2 else x) * scale, y.T + y

    def candidate(x, y, scale):
        assert x.shape[0] > 2
        assert x.shape[1] % 8 == 0
        assert y.shape == (7, 7)
        return reference(x, y, scale)[0], y + y

    stated = {"multiples": {"x.shape[1]": 8}, "fixed": ["y.shape[1]"], "symmetric": "y"}
    args = torch.randn(3, 16), torch.ones(7, 7), 0.5
    assert kernfuse.check(candidate, reference, *args, **stated, **QUICK)["cases"] > 40


def test_updates_in_place():
    def reference(x, y):
        y[:, 1:] += x[:, 1:]

    args = torch.randn(3, 5), torch.randn(3, 5)
    kernfuse.check(reference, reference, *args, suites="signed")
    assert "of y[" in str(failure(lambda x, y: None, reference, *args, suites="signed"))
    error = failure(lambda x: x.mul_(2), lambda x: x * 2, args[0], suites="signed")
    assert "the input x was changed" in str(error)


def forgets_a_column(x):
    y = torch.empty_like(x)
    y[:, 1:] = -x[:, 1:]
    return y


def writes_past_the_end(x):
    y = torch.empty_like(x).copy_(-x)
    ctypes.memset(y.data_ptr() + y.nbytes, 0, 1)
    return y


def remembers(x, results={}):  # noqa: B006
    return results.setdefault((x.data_ptr(), x.shape), -x)


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (forgets_a_column, "never written: the first column"),
        (writes_past_the_end, "just outside a new tensor"),
        (remembers, "FAILED 'second-call'"),
        (lambda x: -x.double(), "is float64[67, 131], and must be float32[67, 131]"),
        (lambda x: -x.T, "is float32[131, 67]"),
        (lambda x: (-x, x), "it returned 2 tensors"),
        (lambda x: -x.view(-1, 4), "RuntimeError: shape"),
    ],
)
def test_what_else_can_go_wrong(candidate, words):
    assert words in str(failure(candidate, lambda x: -x, torch.randn(3, 4), suites="second-call"))


def test_an_interrupt_ends_the_check():
    def candidate(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kernfuse.check(candidate, softmax, torch.randn(3, 4))


def test_warnings_rules_and_refusals():
    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="NaN or infinity"):
        kernfuse.check(lambda x: torch.where(x > 0, x, 0), F.relu, x, suites="nonfinite")
    failure(lambda x: torch.where(x > 0, x, 0), F.relu, x, suites="nonfinite", strict=True)
    assert kernfuse.check(lambda x: F.gelu(x, approximate="tanh"), F.gelu, x, rule="sol", **QUICK)
    with pytest.raises(NotImplementedError, match=r"test_check\.py:\d+: aten\._?linalg_"):
        kernfuse.check(torch.inverse, torch.inverse, torch.eye(3))
    with pytest.raises(ValueError, match=r"choose from: x\.shape\[0\] x\.shape\[1\]"):
        kernfuse.check(softmax, softmax, x, fixed=["rows"])


def test_a_compiled_candidate_runs_compiled(device):
    options = {"strict": True, "device": device}
    ours = torch.compile(softmax, backend="kernfuse", fullgraph=True, options=options)
    report = kernfuse._report.recording()
    with report as ran:
        cases = kernfuse.check(ours, softmax, torch.randn(4, 6), fixed=True, **QUICK)["cases"]
    assert len(ran.programs) > cases > 40


def test_a_loaded_reference_and_numpy_arrays():
    reference = kernfuse.load(ROOT / "bench" / "textbook" / "core.kf", fn="l2norm")
    x = numpy.ones((2, 3), numpy.float32)

    def candidate(x, eps=0.0):
        with numpy.errstate(all="ignore"):
            return x / numpy.sqrt((x * x).sum(1, keepdims=True) + eps)

    assert kernfuse.check(candidate, reference, x, **QUICK)
    error = failure(lambda x: candidate(x, 1e-12), reference, x, suites="small")
    assert isinstance(error.inputs[0], numpy.ndarray)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        *((text, "f32") for text in ("gelu(b)", "var(x)", "matmul(x, y)", "a // 0.3")),
        *((text, "bf16") for text in ("xlogy(a, b)", "softmax(x, 0)", "prod(x, 1)")),
        ("[softmax(x, -1), log_softmax(x, -1)]", "f16"),
        ("fmod(a, b)", "bf16"),
        ("index(x, 1, i - 3)", "i32"),
    ],
)
def test_eager_raises_no_alarm(text, dtype, tmp_path):
    """A few of those that `false_alarms.py` sweeps."""
    assert false_alarms.alarm([text], dtype, "traced", tmp_path) is None


def test_a_random_reference_is_refused():
    with pytest.raises(kernfuse.Error, match=r"test_check.py:\d+: .* its numbers are random"):
        kernfuse.check(torch.sin, lambda x: x + torch.rand_like(x), torch.ones(3))
