"""Tensor files, with NumPy and the safetensors package as witnesses."""

import json
import random
import resource
import struct

import numpy as np
import pytest
import safetensors
from command import Command
from safetensors.numpy import load_file, save_file

NUMPY = {"bool": "?"} | {
    f"{kind}{8 * size}": f"{kind}{size}"
    for kind, sizes in [("i", [1, 2, 4, 8]), ("u", [1, 2, 4, 8]), ("f", [2, 4, 8])]
    for size in sizes
}
COPY = "fn f(x: f32[a, b]) { y = x; return y }"


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def sample(code, shape=(2, 3, 4)):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) * 37 % 101).astype(code)


def packed(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("endian", "<>")
def test_npy(kf, version, order, endian):
    words = []
    for name, code in NUMPY.items():
        with open(kf.folder / f"in {name}.npy", "wb") as file:
            array = np.asarray(sample(endian + code), order=order)
            np.lib.format.write_array(file, array, version=(version, 0))
        words += ["--in", f"x{name}=in {name}.npy", "--out", f"x{name}={name}.npy"]
    parameters = ", ".join(f"mut x{name}: {name}[a, b, c]" for name in NUMPY)
    kf("run", kf.source(f"fn f({parameters}) {{}}"), *words)
    for name, code in NUMPY.items():
        np.testing.assert_array_equal(np.load(kf.folder / f"{name}.npy"), sample(code), strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3)])
def test_npy_of_odd_shapes(kf, shape):
    np.save(kf.folder / "x.npy", sample("f4", shape))
    path = kf.source(f"fn f(x: f32{list(shape)}) {{ return x + 1 }}")
    kf("run", path, "--in", "x=x.npy", "--out", "y.npy")
    np.testing.assert_array_equal(np.load(kf.folder / "y.npy"), sample("f4", shape) + 1)
    assert np.load(kf.folder / "y.npy").shape == shape


def test_npy_of_raw_bf16(kf):
    np.save(kf.folder / "x.npy", np.array([0x3F80, 0xC020], "u2").view("V2"))
    kf("run", kf.source("fn f(x: bf16[n]) { return f32(x) }"), "--in", "x=x.npy", "--out", "y.npy")
    assert np.load(kf.folder / "y.npy").tolist() == [1, -2.5]


def test_safetensors(kf):
    tensors = {f"x{name}": sample(code, (3,)) for name, code in NUMPY.items()}
    extra = {'un"used': sample("f4"), "step": np.array(2)}
    save_file(tensors | extra, kf.folder / "in.safetensors", metadata={"note": "é"})
    parameters = ", ".join(f"mut x{name}: {name}[n]" for name in NUMPY)
    path = kf.source(f"fn f({parameters}, step: i32) {{ y = xi8 + step; xf32 *= 2; return y }}")
    kf("run", path, "--in", "in.safetensors", "--out", "out.safetensors", "--verify")
    wanted = tensors | {"y": tensors["xi8"] + 2, "xf32": tensors["xf32"] * 2}
    got = load_file(kf.folder / "out.safetensors")
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        np.testing.assert_array_equal(got[name], tensor, strict=True)


@pytest.mark.parametrize(
    ("dtype", "stored", "one", "two"),
    [
        ("bf16", "BF16", b"\x80\x3f", b"\x00\x40"),
        ("f8e4m3", "F8_E4M3", b"\x38", b"\x40"),
        ("f8e5m2", "F8_E5M2", b"\x3c", b"\x40"),
    ],
)
def test_safetensors_of_floats_that_numpy_lacks(kf, dtype, stored, one, two):
    entry = {"dtype": stored, "shape": [1], "data_offsets": [0, len(one)]}
    unused = {"dtype": "C64", "shape": [0], "data_offsets": [0, 0]}
    (kf.folder / "x.safetensors").write_bytes(packed({"x": entry, "z": unused}, one))
    path = kf.source(f"fn f(x: {dtype}[1]) {{ return {dtype}(f32(x) + 1) }}")
    kf("run", path, "--in", "x.safetensors", "--out", "y.safetensors")
    ((name, got),) = safetensors.deserialize((kf.folder / "y.safetensors").read_bytes())
    assert (name, got["dtype"], bytes(got["data"])) == ("out", stored, two)


def entry(**changes):
    fields = {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}
    return packed({"x": fields | changes}, bytes(8))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cut short"),
        (b"version https://git-lfs", "not a safetensors file"),
        (struct.pack("<Q", 2) + b"{]", "malformed"),
        (packed({"other": {}}), "no tensor named 'x'"),
        (entry()[:-1], "cut short"),
        (entry(shape=[2, 2]), "do not span"),
        (entry(shape=[2**40, 2**40]), "cannot have size"),
        (entry(shape=[2**20, 2**20], data_offsets=[0, 2**42]), "cut short"),
        (entry(data_offsets=[-8, 0]), "do not span"),
        (entry(dtype="I32"), "'x' is i32[1, 2], but must be f32[a, b]"),
    ],
)
def test_bad_safetensors(kf, content, message):
    (kf.folder / "x.safetensors").write_bytes(content)
    error = kf.error("run", kf.source(COPY), "--in", "x.safetensors")
    assert "x.safetensors: " in error and message in error


@pytest.mark.parametrize(
    ("array", "status", "message"),
    [
        (sample("f8", (1, 2)), 2, "'x' is f64[1, 2], but must be f32[a, b]"),
        (sample("c8", (1, 2)), 3, "'<c8'"),
        (np.array([None]), 3, "'|O'"),
        (np.zeros(2, "i4, f4"), 3, "records"),
    ],
)
def test_npy_of_another_type(kf, array, status, message):
    np.save(kf.folder / "x.npy", array)
    assert message in kf.error("run", kf.source(COPY), "--in", "x=x.npy", status=status)


def test_npy_cut_anywhere_is_refused(kf):
    np.save(kf.folder / "x.npy", sample("f4", (2, 3)))
    whole = (kf.folder / "x.npy").read_bytes()
    for length in [0, 9, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 10)]:
        (kf.folder / "x.npy").write_bytes(whole[:length])
        assert "cut short" in kf.error("run", kf.source(COPY), "--in", "x=x.npy")


def test_a_failed_write_keeps_the_old_file(kf):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (kf.folder / "y.npy").write_text("old")
    words = ["run", kf.source(COPY), "--device", "reference", "--out", "y.npy"]
    assert "y.npy: File too large" in kf(*words, status=3, preexec_fn=limit_file_size).stderr
    assert (kf.folder / "y.npy").read_text() == "old"
    assert sorted(path.name for path in kf.folder.iterdir()) == ["f.kf", "y.npy"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "--save", "x.safetensors"], "it is an input"),
        (["check", "--html", "./x.safetensors"], "it is an input"),
        (["bench", "--html", "x.safetensors"], "it is an input"),
        (["check", "--save", "y.safetensors", "--html", "y.safetensors"], "both go there"),
    ],
)
def test_a_report_replaces_no_input(kf, words, message):
    (kf.folder / "x.safetensors").write_bytes(entry())
    assert message in kf.error(*words, kf.source(COPY), "--in", "x.safetensors")
    assert (kf.folder / "x.safetensors").read_bytes() == entry()


def test_a_link_to_a_new_file_stays_a_link(kf):
    (kf.folder / "links").mkdir()
    (kf.folder / "links/y.npy").symlink_to("../new.npy")
    kf("run", kf.source(COPY), "--dim=a=1", "--dim=b=2", "--out", "links/y.npy")
    assert (kf.folder / "links/y.npy").is_symlink()
    assert np.load(kf.folder / "new.npy").shape == (1, 2)


def test_a_file_named_like_a_setting(kf):
    (kf.folder / "epoch=3.safetensors").write_bytes(entry())
    run = ["run", kf.source(COPY), "--in"]
    assert "write ./epoch=3.safetensors" in kf.error(*run, "epoch=3.safetensors")
    assert kf.report(*run, "./epoch=3.safetensors")["sizes"] == {"a": 1, "b": 2}
