"""What a chip or its assembler demands of a kernel, and running it on the simulator cannot show."""

import subprocess

import pytest
from command import Command
from cuda_tools import require


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def assemble(kf, source, chip):
    """Returns the PTX, and what ptxas says of it."""
    require("ptxas")
    ptx = kf("emit", kf.source(source), "--target=ptx", f"--arch={chip}").stdout
    (kf.folder / "f.ptx").write_text(ptx)
    words = ["ptxas", "-v", f"-arch={chip}", "f.ptx"]
    done = subprocess.run(words, cwd=kf.folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return ptx, done.stderr


def adding(count):
    """A sum of so many tensors, in groups that keep each expression short."""
    names = [f"x{i}" for i in range(count)]
    signature = ", ".join(f"{name}: i32[1]" for name in names)
    groups = "".join(f"y = y + ({' + '.join(names[i : i + 64])})\n" for i in range(0, count, 64))
    return f"fn f({signature}) {{\ny = 0\n{groups}return y\n}}"


@pytest.mark.parametrize(("dtype", "function"), [("bf16", "sum"), ("f32", "argmax")])
def test_split_columns_of_odd_width_fit_in_32_kib(kf, dtype, function):
    source = kf.source(f"fn f(x: {dtype}[2100, 1025]) {{ return {function}(x, 0) }}")
    (kernel,) = kf.report("emit", source, "--target=metal")["entries"][0]["kernels"]
    assert "split in 32, realigned" in kernel["schedule"]
    assert kernel["shared_bytes"] <= 32 << 10


def test_more_than_4_kib_of_parameters(kf):
    assert ".version 7.0" in assemble(kf, adding(2), "sm_80")[0]
    assert ".version 8.1" in assemble(kf, adding(560), "sm_80")[0]


def test_a_block_acquires_what_the_rest_of_its_cluster_sent(kf):
    ptx, _ = assemble(kf, "fn f(x: f32[2, 65536]) { return amax(x, 1) }", "sm_90")
    assert ptx.count("try_wait.parity.acquire.cluster") == ptx.count("try_wait") > 0
