"""kernfuse.load, on NumPy arrays and torch tensors."""

import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kernfuse
import numpy as np
import pytest
import torch

from bench.problems import add_rms_norm

EXAMPLES = Path(__file__).parents[2] / "examples"
AFFINE = "fn f(x: f32[n, m], scale: f32 = 2, shift: i8 = 1) {\n y = x * scale + shift\n return y\n}"
UPDATE = "fn f(mut x: f32[n], i: i64[k], v: f32[k]) {\n x[i] = v\n}"


@pytest.fixture
def load(tmp_path, device):
    def from_text(text, **options):
        (tmp_path / "a file.kf").write_text(text)
        return kernfuse.load(tmp_path / "a file.kf", device=device, **options)

    return from_text


def test_the_main_example(device):
    f = kernfuse.load(EXAMPLES / "add_rms_norm.kf", device=device)
    for rows in 5, 1, 0:
        x, res, w = (torch.randn(s).bfloat16() for s in [(rows, 4096), (rows, 4096), (4096,)])
        torch.testing.assert_close(f(x, res, w), add_rms_norm(x, res, w))
    assert len(kernfuse.explain(f, x, w=w, res=res).programs) == 1


def test_keywords_and_defaults(load):
    f, x = load(AFFINE), np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(f(x), x * 2 + 1, strict=True)
    np.testing.assert_array_equal(f(x, 0.5, -128), x * 0.5 - 128)
    np.testing.assert_array_equal(f(shift=np.int64(7), x=x), x * 2 + 7)


def test_any_strides_and_alignment(load, device):
    f, x = load(AFFINE), np.arange(600, dtype=np.float32).reshape(20, 30)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for view in x.T, x[::-1, ::-2], x[3:4, 5:], np.broadcast_to(x[0], (4, 30)), x[:0]:
        np.testing.assert_array_equal(f(view), view * 2 + 1)
    if device.startswith(("sim", "cuda", "fibers", "opencl")):
        with pytest.raises(ValueError, match="a multiple of 4 bytes"):
            f(misaligned)
    else:
        np.testing.assert_array_equal(f(misaligned), x * 2 + 1)


def test_several_outputs_and_the_choice_of_function(load):
    text = "fn g(x: i32[n]) {\n a = sum(x)\n b = x > 1\n return a, b\n}\n" + AFFINE
    total, large = load(text, fn="g")(np.arange(4, dtype=np.int32))
    assert (total.dtype, total.shape, total.item()) == (np.int64, (), 6)
    assert large.tolist() == [False, False, True, True]


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.half), ("bf16", torch.bfloat16)])
def test_narrow_scalars_are_rounded(load, name, dtype):
    f = load(f"fn f(x: f32[n], s: {name}) {{\n y = x * s\n return y\n}}")
    assert f(torch.ones(1), 0.1).item() == torch.tensor(0.1).to(dtype).item()


def test_updates_reach_the_callers_memory(load):
    f, i, v = load(UPDATE), np.array([0, -1]), np.array([5, 6], np.float32)
    array, tensor = np.zeros(6, np.float32), torch.zeros(6)
    assert f(array[::2], i, v) is None
    f(tensor[::2], i, v)
    assert array.tolist() == tensor.tolist() == [5, 0, 0, 0, 6, 0]
    assert tensor._version == 1


def test_index_copy_takes_no_negative_position(load):
    f = load("fn f(mut x: f32[n], i: i64[1]) {\n y = index_copy_(x, 0, i, ones(1))\n return y\n}")
    assert f(torch.zeros(2), torch.tensor([1])).tolist() == [0, 1]
    with pytest.raises(IndexError):
        f(torch.zeros(2), torch.tensor([-1]))


def test_a_read_only_array_is_not_updated(load):
    x = np.zeros(3, np.float32)
    x.flags.writeable = False
    with pytest.raises(ValueError, match=r"'x' .* read-only"):
        load(UPDATE)(x, np.array([0]), np.ones(1, np.float32))
    assert not x.any()


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((), {}, TypeError, "'x' is missing"),
        (([[1.0]],), {}, TypeError, "not list"),
        ((X, 1, 1, 1), {}, TypeError, "too many"),
        ((X,), {"x": X}, TypeError, "given twice"),
        ((X,), {"bias": 1}, TypeError, "named 'bias'"),
        ((X.astype(np.float64),), {}, ValueError, "must be f32, not f64"),
        ((X.astype(">f4"),), {}, ValueError, "dtype >f4"),
        ((X.astype(complex),), {}, ValueError, "dtype complex128"),
        ((X[0],), {}, ValueError, "2 dimensions"),
        ((X.reshape([1] * 20 + [6]),), {}, ValueError, "more than 16 dimensions"),
        ((np.zeros((2, 3), "f4,u1")["f0"],), {}, ValueError, "not whole elements"),
        ((np.ma.masked_equal(X, 1),), {}, TypeError, "mask"),
        ((X, "two"), {}, ValueError, "'scale' must be a number"),
        ((X, 1, 128), {}, ValueError, "'shift' must be an integer"),
        ((X, 1, 1.5), {}, ValueError, "'shift' must be an integer"),
        ((torch.ones(2, 3, device="meta"),), {}, kernfuse.Error, "on the CPU"),
        ((torch.ones(2, 3).to_sparse(),), {}, kernfuse.Error, "dense"),
        ((torch.ones(2, 3, requires_grad=True),), {}, kernfuse.Error, "gradient"),
    ],
)
def test_bad_arguments(load, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        load(AFFINE)(*args, **kwargs)


def test_bad_text_is_reported_with_its_place(load):
    with pytest.raises(kernfuse.Error, match=r"a file\.kf:2:6: .*nonesuch"):
        load("fn f(x: f32[n]) {\n y = nonesuch(x)\n return y\n}")


def test_calls_from_several_threads(load):
    f = load(AFFINE)
    arrays = [np.full((n, 50), n, np.float32).T[:: 1 + n % 2] for n in range(1, 65)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(arrays, pool.map(f, arrays), strict=True):
            np.testing.assert_array_equal(y, x * 2 + 1)


def test_torch_is_not_imported(tmp_path):
    (tmp_path / "f.kf").write_text(AFFINE)
    script = (
        "import sys, numpy, kernfuse; y = kernfuse.load('f.kf')(numpy.ones((1, 1), 'f4'));"
        "print(y.item(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed == "3.0 False\n"


def test_the_command_is_installed():
    command = Path(sysconfig.get_path("scripts")) / "kernfuse"
    assert "cpu" in subprocess.check_output([command, "devices"], text=True)
