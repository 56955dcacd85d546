"""Kernels compiled by nvcc and Triton: right ones pass, and planted faults are found."""

import json
import re
import subprocess
import sys

import pytest
from command import Command
from cuda_tools import CUDA, require


def cases(path):
    """The flags of each "// test" comment, and the fault that is planted before the next."""
    text = path.read_text()
    for match in re.finditer(r"^// test (\w+) (.*?): (.*)", text, re.MULTILINE):
        function, words, launch = match.groups()
        flags = [word if word.startswith("--") else f"--dim={word}" for word in words.split()]
        flags += [path.with_suffix(".kf"), "--fn", function, "--kernel", path, "--launch", launch]
        end = (text + "// test ").index("// test ", match.end())
        mark = re.compile(r"// fault: (.*)").search(text, match.end(), end)
        planted = mark and (text.count("\n", 0, mark.start()) + 1, *mark[1].split())
        yield pytest.param(flags, planted, id=f"{path.stem}-{launch.split('<')[0]}-{function}")


CASES = [case for path in sorted(CUDA.glob("*.cu")) for case in cases(path)]


@pytest.fixture(scope="module")
def kf(tmp_path_factory, pytestconfig):
    """One cache for all, so that each file is compiled once. `--device cuda` asks the hardware."""
    return Command(
        tmp_path_factory.mktemp("corpus"), with_gpus=pytestconfig.getoption("--device") == ["cuda"]
    )


@pytest.mark.parametrize(("flags", "planted"), [case for case in CASES if not case.values[1]])
def test_right_kernel(kf, flags, planted):
    require("nvcc")
    assert kf.report("run", *flags, "--verify")["verified"]


@pytest.mark.parametrize(("flags", "planted"), [case for case in CASES if case.values[1]])
def test_planted_fault(kf, flags, planted):
    require("nvcc")
    line, kind, *buffer = planted
    report = kf.report("run", *flags, "--device=sim", status=1)
    fault = report["fault"]
    assert (fault["kind"], fault["kernel"]) == (kind, flags[-1].split("<")[0])
    assert report["error"].startswith(f"{flags[-3]}:{line}: {kind} in {fault['kernel']}")
    assert fault["place"]["line"] == line
    assert "_Z" not in fault["what"]
    if buffer:
        assert [fault["buffer"]] == buffer


def compile_triton(kf):
    """Leaves each kernel's PTX in the folder, and returns its bytes of shared memory."""
    env = {**kf.env, "TRITON_CACHE_DIR": str(kf.folder / "triton")}
    script = [sys.executable, "-W", "ignore", CUDA / "triton_kernels.py", kf.folder]
    return json.loads(subprocess.check_output(script, env=env))


@pytest.fixture(scope="module")
def triton_shared_bytes(kf):
    require("triton")
    return compile_triton(kf)


TRITON = [
    ("softmax", "reductions.kf softmax_rows", "rows=5 n=781", "rows", "x, y, n"),
    ("layer_norm", "reductions.kf normalize", "rows=5 n=784", "rows", "x, w, b, y, n, eps"),
    ("matmul", "matmul.kf of_halves", "m=70 k=176 n=80", "dim3(2, 2)", "a, b, c, m, k, n"),
]


def triton_flags(shared_bytes, name, reference, sizes, grid, arguments):
    file, function = reference.split()
    launch = f"{name}<<<{grid}, 128, {shared_bytes[name]}>>>({arguments}, null, null)"
    flags = [CUDA / file, "--fn", function, "--kernel", f"{name}.ptx", "--launch", launch]
    return flags + [f"--dim={size}" for size in sizes.split()]


@pytest.mark.parametrize("row", TRITON, ids=lambda row: row[0])
def test_triton(kf, triton_shared_bytes, row):
    assert kf.report("run", *triton_flags(triton_shared_bytes, *row), "--verify")["verified"]
    if row[0] == "matmul":
        ptx = (kf.folder / "matmul.ptx").read_text()
        assert all(opcode in ptx for opcode in ("cp.async", "ldmatrix", "mma.sync"))
