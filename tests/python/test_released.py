"""What has been released keeps working: the public surface, and the files of each version.

After a deliberate addition, `python tests/python/test_released.py` adds it to surface.txt.
No line may leave that file or change.
"""

import inspect
import io
import json
import re
import subprocess
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import kernfuse
import numpy as np
import pytest
import torch
from command import COMMAND, ROOT, Command, commands, flags_of
from kernfuse._judge.verdict import VERDICTS
from kernfuse._problems.kernelbench import PRECISIONS
from kernfuse._solve.command import main as solve
from kernfuse._torch.settings import _MODES, Settings
from safetensors.numpy import load_file

RELEASED = ROOT / "tests/released"
SAMPLES = RELEASED / "0.1"
OWN_KERNEL = ["--fn=scaled", "--kernel", SAMPLES / "scaled.ptx"]
OWN_KERNEL += ["--launch", "scaled<<<1, dim3(rows * n, 1, 1), 0>>>(x, y, by)"]
PROBLEM = [SAMPLES / "sample.kf", "--fn=scaled", "--dim=rows=2", "--dim=n=4"]
CHOOSING = ["run --device", "check --suite", "check --rule", "emit --target", "export --target"]
CHOOSING += ["export --format", "export --arch"]
CHOOSING += [f"emit --target={target} --arch" for target in ("cuda", "hip", "metal", "opencl")]
KEYED_BY_DATA = {"sizes", "inputs", "picks", "widths", "bytes_by_width"}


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
    for name in commands():
        yield from (f"kernfuse {name} {flag}" for flag in flags_of(name))
    for path in [*ROOT.glob("src/*/*.c"), *ROOT.glob("python/kernfuse/**/*.py")]:
        yield from re.findall(r'"(KERNFUSE_(?!TEST_)[A-Z_]+)"', path.read_text())


def surface():
    parts = {"c": c_surface(), "python": python_surface(), "command": command_surface()}
    return {f"{kind}: {line}".strip() for kind, lines in parts.items() for line in lines}


def fields(value, path):
    if isinstance(value, list):
        return {f"json: {path}[]"}.union(*(fields(item, f"{path}[]") for item in value))
    if isinstance(value, dict) and path.rpartition(".")[2] not in KEYED_BY_DATA:
        return set().union(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    return {f"json: {path}"}


def functions():
    """A C test holds the page to the library's tables."""
    page = (ROOT / "docs/functions.md").read_text()
    for names, arguments in re.findall(r"^\| (`.*?`) \| `(.*?)`", page, re.MULTILINE):
        yield from (f"function: {name}({arguments})" for name in re.findall(r"\w+", names))
    table = (ROOT / "src/lang/kernel_builtin.c").read_text()
    yield from (f"function: {name} in a kernel" for name in re.findall(r'\{"(\w+)", ', table))


def choices(kf):
    """The values that a flag or a variable takes, as its refusal of another lists them."""
    for words in CHOOSING:
        name, *flags = words.split()
        output = ["-o", "out"] * (name == "export")
        listed = kf.error(name, *PROBLEM, *output, *flags, "?").split("choose from:")[1]
        yield from (f"choice: {words} {value}" for value in listed.split())
    for header, kind in [("sim/sim.h", "SIM_FAULT"), ("check/check.h", "FINDING")]:
        table = (ROOT / "src" / header).read_text().split(f"#define FOR_EACH_{kind}(")[1]
        names = re.findall(r'X\(\w+, "(.*?)"', table.split("\n\n")[0])
        yield from (f"choice: {kind.lower()} {name}" for name in names)
    yield from (f"choice: verdict {name}, status {status}" for name, status in VERDICTS.items())
    yield from (f"choice: precision {name}" for name in PRECISIONS)
    yield from (f"choice: mode {name}" for name in _MODES)


def reports(kf):
    wrong = [*PROBLEM, *OWN_KERNEL[:-1], "scaled<<<1, rows * n>>>(x, y, by + 1)"]
    astray = [*PROBLEM, *OWN_KERNEL[:-1], "scaled<<<1, 9>>>(x, y, by)"]
    for status, name, *words in [
        [0, "run", *PROBLEM, "--verify"],
        [1, "run", *wrong, "--verify"],
        [1, "run", *astray],
        [2, "run", "missing.kf"],
        [0, "explain", *PROBLEM],
        [0, "bench", *PROBLEM],
        [0, "bench", *PROBLEM, "--device=sim"],
        [0, "bench", *PROBLEM, *OWN_KERNEL],
        [0, "tune", *PROBLEM[:-1], "--dim=n=4000", "--budget=100"],
        [0, "emit", *PROBLEM, "--target=cuda"],
        [0, "emit", *PROBLEM, "--target=opencl"],
        [0, "emit", *PROBLEM, "--target=metal"],
        [0, "check", *PROBLEM, *OWN_KERNEL, "--suite=aligned", "--mutants"],
        [1, "check", *wrong, "--suite=aligned"],
        [0, "cache"],
    ]:
        yield from fields(kf.report(name, *words, status=status), name)
    everywhere = [one for one in kf.report("devices")["devices"] if one["name"] in ("cpu", "sim")]
    yield from fields(everywhere, "devices.devices")
    for target in ("c", "cuda"):
        report = kf.report("export", SAMPLES / "sample.kf", "--target", target, "-o", target)
        yield from fields(report, "export")
        yield from fields(json.loads((kf.folder / target / "launch.json").read_text()), "launch")


def python_reports(kf):
    with redirect_stdout(io.StringIO()) as text:
        solve([str(SAMPLES / "problem"), "-o", str(kf.folder / "solution.json"), "--json"])
    yield from fields(json.loads(text.getvalue()), "solve")
    kf.use_this_python()
    batch = ["--batch", SAMPLES / "candidates.jsonl", "-o", "verdicts.jsonl", "--device=sim"]
    counts = kf.report("check", *batch)
    assert counts["pass"] == 1
    yield from fields(counts, "batch")
    yield from fields(json.loads((kf.folder / "verdicts.jsonl").read_text()), "verdict")
    report = kernfuse.explain(lambda x: torch.poisson(x).exp(), torch.ones(3))
    with pytest.raises(AssertionError) as caught:
        kernfuse.check(torch.neg, lambda x: x * 2, torch.ones(3), pinned=True)
    yield from (f"attribute: explain().{name}" for name in dir(report) if name[0] != "_")
    yield from (f"attribute: explain().fallbacks[].{name}" for name in report.fallbacks[0]._fields)
    yield from (f"attribute: check's error.{name}" for name in vars(caught.value))
    yield from (f"attribute: kernfuse.{name}" for name in {"__version__"} & vars(kernfuse).keys())


def growing_surface(kf):
    """What may be added to with no more ado."""
    return {*functions(), *choices(kf), *reports(kf), *python_reports(kf)}


def with_fewer_arguments(line):
    """A function may gain arguments at its end, if they have defaults."""
    yield line
    while shorter := re.fullmatch(r"(function: .*), \w+=[^,]*\)", line):
        yield (line := f"{shorter[1]})")


def pinned():
    return set((RELEASED / "surface.txt").read_text().splitlines())


@pytest.fixture
def kf(tmp_path):
    return Command(tmp_path)


def test_nothing_public_has_gone_or_changed(kf):
    grown = {form for line in growing_surface(kf) for form in with_fewer_arguments(line)}
    gone = sorted(pinned() - surface() - grown)
    assert not gone, "\n".join(gone)


def test_nothing_has_become_public_by_accident():
    new = sorted(surface() - pinned())
    assert not new, "\n".join([*new, __doc__])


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
