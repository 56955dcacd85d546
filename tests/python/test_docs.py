"""The manual's examples run. Its `.kf` and C ones are in test_command_examples.py."""

import json
import re
import shlex
import shutil
import subprocess
from typing import NamedTuple

import kernfuse
import pytest
import torch
from command import COMMAND, EXAMPLES, IN_PYTHON, ROOT, Command, commands, flags_of, help_of
from cuda_tools import require

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# These take from several seconds to minutes each, so only `pytest -m sweep` runs them.
SLOW = re.compile(r"kernfuse (bench|tune|solve) |--mutants|kernfuse check \S+ --device sim")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def lines_of(block):
    lines = block.replace("\\\n", " ").replace("build/kernfuse", "kernfuse").splitlines()
    return [(line, shlex.split(line, comments=True)) for line in lines]


def shell_examples():
    """Each use of the command whose files are in the repository, and the folder to use."""
    for page in PAGES:
        for block in blocks(page, "sh"):
            folder = "."
            for line, words in lines_of(block):
                if words[0] == "cd" and len(words) == 2:
                    folder = words[1]
                if words[0] != "kernfuse" or "--device cuda" in line:
                    continue
                if len(words) == 2 or (ROOT / folder / words[2]).exists():
                    marks = [pytest.mark.sweep] if SLOW.search(line) else []
                    yield pytest.param(folder, line, marks=marks, id=" ".join(words[1:6]))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "bench/textbook"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(checkout, folder, script):
    kf = Command(checkout)
    kf.use_this_python()
    env = kf.env
    env["PATH"] = f"{COMMAND.parent}:{env['PATH']}"
    words = ["sh", "-ec", script]
    result = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("folder", "line"), list(shell_examples()))
def test_a_command_runs(checkout, folder, line):
    if "--kernel" in line or "solve" in line:
        require("nvcc")
    shell(checkout, folder, line)


def example_of(name):
    return help_of(name).split("Example: ")[1].splitlines()[0]


def help_examples():
    for name in ["", *commands()]:
        slow = name in ("bench", "tune", *IN_PYTHON)
        yield pytest.param(name, marks=[pytest.mark.sweep] * slow, id=name or "kernfuse")


@pytest.mark.parametrize("name", list(help_examples()))
def test_the_example_of_help_runs(checkout, name):
    if name in ("check", *IN_PYTHON):
        require("nvcc")
    if name == "check --batch":  # It judges the solution that this one writes.
        shell(checkout, "examples", example_of("solve").removesuffix("--verify"))
    shell(checkout, "examples", example_of(name))


def test_every_command_shown_has_its_flags():
    """Even one that names a file of the reader's own, or needs a GPU."""
    shown = [line for page in PAGES for block in blocks(page, "sh") for line, _ in lines_of(block)]
    shown += map(example_of, commands())
    for line in filter(lambda line: line.startswith("kernfuse "), shown):
        name = line.split()[1]
        known = flags_of(name) | (flags_of("check --batch") if name == "check" else set())
        assert set(re.findall(r"[ \[](--?[a-z]+)", line.split("#")[0])) <= known, line


def test_the_export_builds_and_takes_the_call_shown(checkout):
    page = ROOT / "docs/export.md"
    shell(checkout, ".", blocks(page, "sh")[0])
    (checkout / "norm/call.c").write_text(f"""#include "add_rms_norm.h"
        static uint16_t x[512 * 4096], res[512 * 4096], w[4096], y[512 * 4096];
        static _Alignas(128) char workspace[1 << 20];
        int main(void) {{ {blocks(page, "c")[0]} return error || bytes > sizeof workspace; }}""")
    shell(checkout, "norm", "cc call.c add_rms_norm.c -lm -o call && ./call")


class Tiny(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return Result(y.square().mean()) if self.training else y


class Result(NamedTuple):
    loss: torch.Tensor


def names_taken_for_granted():
    model, x = Tiny(4, 2), torch.randn(3, 4)
    names = {"torch": torch, "kernfuse": kernfuse, "model": model, "x": x, "batch": {"x": x}}
    names |= {"prefill": torch.exp, "decode": torch.neg, "ids": x, "token": x[0]}
    return names | {"optimiser": torch.optim.SGD(model.parameters())}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_runs_and_prints_what_it_says(checkout, capsys, page):
    code = "".join(blocks(page, "python"))
    exec(code, {"__name__": "__main__"} | ({} if "import " in code else names_taken_for_granted()))
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)


def test_the_tuning_records_are_read(tmp_path):
    kf = Command(tmp_path)
    (tmp_path / "records.json").write_text(blocks(ROOT / "docs/tuning.md", "json")[0])
    kf.env["KERNFUSE_TUNING"] = "records.json"
    assert json.loads(kf("explain", EXAMPLES / "softmax.kf", "--json").stdout)["kernels"]


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
