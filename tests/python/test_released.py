"""What has been released keeps working: the public surface, and the files of each version.

After a deliberate addition, `python tests/python/test_released.py` adds it to surface.txt.
No line may leave that file or change.
"""

import inspect
import json
import re
import subprocess
import tempfile
from pathlib import Path

import kernfuse
import numpy as np
import pytest
from command import COMMAND, IN_PYTHON, ROOT, Command, flags_of, help_of
from kernfuse._torch.settings import Settings
from safetensors.numpy import load_file

RELEASED = ROOT / "tests/released"
SAMPLES = RELEASED / "0.1"
OWN_KERNEL = ["--fn=scaled", "--kernel", SAMPLES / "scaled.ptx"]
OWN_KERNEL += ["--launch", "scaled<<<1, dim3(rows * n, 1, 1), 0>>>(x, y, by)"]


def c_surface():
    header = re.sub(r"//.*|\\\n", "", (ROOT / "include/kernfuse.h").read_text())
    for name, value in re.findall(r"#define (KF_\w+(?:\(.*?\))?) +(.*)", header):
        yield f"#define {name} {value if value.isdigit() else ''}"
    code = " ".join(re.sub(r"^#.*", "", header, flags=re.MULTILINE).split())
    for body, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", code):
        value = -1
        for item, given in re.findall(r"(\w+)(?: = (\d+))?,", body):
            value = int(given) if given else value + 1
            yield f"{name} {item} = {value}"
    yield from re.findall(r"typedef (?:struct \{.*?\}|[\w ]+) \w+;", code)
    yield from re.findall(r"KF_API (.*?;)", code)
    words = ["nm", "-D", "--defined-only", "--format=just-symbols", "libkernfuse.so.0"]
    symbols = subprocess.check_output(words, cwd=COMMAND.parent, text=True).split()
    yield from (f"symbol {name}" for name in symbols)


def python_surface():
    for name in [name for name in dir(kernfuse) if not name.startswith("_")]:
        yield f"kernfuse.{name}"
        if inspect.isfunction(function := getattr(kernfuse, name)):
            for at, p in enumerate(inspect.signature(function).parameters.values()):
                place = f" at {at}" if p.kind < p.VAR_POSITIONAL else ""
                default = "" if p.default is p.empty else f" = {p.default!r}"
                yield f"kernfuse.{name}: {p.name}{default}, {p.kind.description}{place}"
    yield from (f"option {name} = {value!r}" for name, value in Settings()._asdict().items())


def command_surface():
    for name in {*re.findall(r"^  (\w+) ", help_of(""), re.MULTILINE), *IN_PYTHON}:
        yield from (f"kernfuse {name} {flag}" for flag in flags_of(name))
    for path in [*ROOT.glob("src/*/*.c"), *ROOT.glob("python/kernfuse/**/*.py")]:
        yield from re.findall(r'"(KERNFUSE_(?!TEST_)[A-Z_]+)"', path.read_text())


def surface():
    parts = {"c": c_surface(), "python": python_surface(), "command": command_surface()}
    return {f"{kind}: {line}".strip() for kind, lines in parts.items() for line in lines}


def fields(value, path):
    if isinstance(value, list):
        return set().union(*(fields(item, f"{path}[]") for item in value))
    if isinstance(value, dict) and not path.endswith(".sizes"):
        return set().union(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    return {f"json: {path}"}


def growing_surface(kf):
    """Functions and the fields of reports, which may be added with no more ado."""
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/functions.md").read_text(), re.MULTILINE)
    lines = {f"function: {name}" for row in rows for name in re.findall(r"`(\w+)`", row)}
    problem = [SAMPLES / "sample.kf", "--fn=scaled", "--dim=rows=2", "--dim=n=4"]
    for name, *words in [
        ["run", *problem, "--verify"],
        ["explain", *problem],
        ["emit", *problem, "--target=cuda"],
        ["check", *problem, "--suite=aligned"],
        ["export", *problem, "--target=cuda", "-o", "out"],
        ["cache"],
    ]:
        lines |= fields(kf.report(name, *words), name)
    return lines | fields(json.loads((kf.folder / "out/launch.json").read_text()), "launch")


def pinned():
    return set((RELEASED / "surface.txt").read_text().splitlines())


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def test_nothing_public_has_gone_or_changed(kf):
    assert sorted(pinned() - surface() - growing_surface(kf)) == []


def test_nothing_has_become_public_by_accident():
    assert sorted(surface() - pinned()) == [], __doc__


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_sample_files(kf, device):
    inputs = ["--in", f"x={SAMPLES / 'x.npy'}", "--in", SAMPLES / "weights.safetensors"]
    kf("run", SAMPLES / "sample.kf", *inputs, "--device", device, "--out", "out.safetensors")
    got = {k: v.tolist() for k, v in load_file(kf.folder / "out.safetensors").items()}
    assert got == {"y": [[21, 15], [-11, 19]], "top": [False, True], "count": [5, 8, 7]}


def test_the_sample_launch(kf):
    kf("run", SAMPLES / "sample.kf", "--in", f"x={SAMPLES / 'x.npy'}", *OWN_KERNEL, "--out=y.npy")
    assert np.load(kf.folder / "y.npy").tolist() == [[0, 2, 4, 6], [8, 10, 12, 14]]


def test_the_sample_tuning_records(kf):
    words = ["emit", kf.source("fn f(x: f32[n]) { y = exp(x); return y }"), "--dim=n=100000"]
    words += ["--target=cuda", "--arch=sm_90"]
    assert "bounds__(512" not in kf(*words).stdout
    kf.env["KERNFUSE_TUNING"] = str(SAMPLES / "tuning.json")
    assert "bounds__(512" in kf(*words).stdout


def test_launch_data_has_its_version(kf):
    kf("export", SAMPLES / "sample.kf", "--fn=scaled", "-o", "out")
    assert json.loads((kf.folder / "out/launch.json").read_text())["format_version"] == 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lines = pinned() | surface() | growing_surface(Command(Path(folder)))
    (RELEASED / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
