"""Everything in examples/, and the language manual's code, runs and is right."""

import os
import re
import subprocess

import numpy as np
import pytest
from command import COMMAND, EXAMPLES, ROOT, Command

FUNCTIONS = [
    (path.name, name)
    for path in sorted(EXAMPLES.glob("*.kf"))
    for name in re.findall(r"^(?:fn|kernel) (\w+)", path.read_text(), re.MULTILINE)
]
SMALL = {
    "kv_append.kf": ["capacity=9", "n=3", "pos=4"],
    "decode_step": ["capacity=9", "pos=4"],
    "embedding.kf": ["n=5", "vocabulary=11", "context=8"],
    "rope.kf": ["tokens=3"],
    "dequantize.kf": ["rows=3", "k=96"],
    "matvec_q4_0.kf": ["rows=21", "blocks=5"],
    "matvec_q8_0.kf": ["rows=21", "blocks=5"],
    "min.kf": ["rows=1"],
    "tiled_matmul.kf": ["k=40", "n=19", "rows=21"],
    "histogram.kf": [],
}


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


@pytest.mark.parametrize(("file", "name"), FUNCTIONS)
def test_example(kf, file, name):
    sizes = [f"--dim={size}" for size in SMALL.get(file, SMALL.get(name, ["rows=3"]))]
    assert kf.report("run", EXAMPLES / file, "--fn", name, "--verify", *sizes)["verified"]
    if file not in ("decode_step.kf", "kv_append.kf", "rope.kf", "tiled_matmul.kf", "histogram.kf"):
        assert len(kf.report("explain", EXAMPLES / file, "--fn", name)["kernels"]) == 1


@pytest.mark.parametrize("page", ["language.md", "kernels.md"])
def test_the_language_manual(kf, page):
    blocks = re.findall(r"```kf\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        assert kf.report("run", kf.source(block), "--verify")["verified"]


def output_of_c(kf, source):
    library = COMMAND.parent
    build = [os.environ.get("CC", "cc"), "-std=c11", "-Wall", "-Wextra", "-Werror", source]
    build += [f"-I{ROOT / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-lkernfuse"]
    subprocess.run([*build, "-o", kf.folder / "program"], check=True)
    return subprocess.check_output([kf.folder / "program"], env=kf.env, text=True)


def test_the_c_example(kf):
    h = np.array([[2, 2, 2, 2], [0, 0, 3, 4]])
    wanted = h / np.sqrt((h * h).mean(1, keepdims=True)) * [1, 2, 3, 4]
    lines = output_of_c(kf, EXAMPLES / "add_rms_norm.c").splitlines()
    np.testing.assert_allclose(np.loadtxt(lines), wanted, atol=1e-3)


def test_the_c_manual(kf):
    block = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "c-api.md").read_text(), re.DOTALL)[0]
    (kf.folder / "manual.c").write_text(block)
    assert output_of_c(kf, kf.folder / "manual.c") == "1 3 5\n"
