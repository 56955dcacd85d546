"""Batches of submissions, through the command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import COMMAND, Command
from kernfuse._judge.command import main
from submission_problems import write_problem
from test_judge import SWIGLU, python

KINDS = {
    "pass": SWIGLU,
    "wrong": "y.copy_(gate * up)",
    "compile_error": "(",
    "unsupported": "import tilelang",
}
UNRULY = [
    ("fault", "os.kill(os.getpid(), 11)"),
    ("timeout", "time.sleep(999)"),
    ("fault", "kept = [b'1' * 2**24 for _ in range(2**9)]; time.sleep(999)"),
]
CAPS = ("--device", "sim", "--memory", "1.5", "--timeout", "20")


def write_batch(folder, count, unruly):
    """Returns the verdict that each id deserves."""
    write_problem(folder, "swiglu")
    cases = [list(KINDS.items())[i % len(KINDS)] for i in range(count)]
    for i, case in enumerate(unruly):
        cases[(2 * i + 1) * count // (2 * len(unruly))] = case
    lines = [
        json.dumps({"id": f"c{i}", "problem": "swiglu", "source": json.loads(python(body))})
        for i, (_, body) in enumerate(cases)
    ]
    (folder / "in.jsonl").write_text("\n".join(lines))
    return sorted((f"c{i}", verdict) for i, (verdict, _) in enumerate(cases))


def verdicts(path):
    return sorted((x["id"], x["verdict"]) for x in map(json.loads, path.read_text().splitlines()))


@pytest.fixture
def kernfuse(tmp_path):
    command = Command(tmp_path)
    command.use_this_python()
    return command


@pytest.mark.parametrize(
    ("count", "unruly"), [(12, UNRULY[:1]), pytest.param(200, UNRULY * 2, marks=pytest.mark.judge)]
)
def test_a_batch_that_is_killed_goes_on_where_it_was(kernfuse, tmp_path, count, unruly):
    expected, out = write_batch(tmp_path, count, unruly), tmp_path / "out.jsonl"
    words = ["--batch", str(tmp_path / "in.jsonl"), "-o", str(out), "--jobs", "2", *CAPS]
    with subprocess.Popen([COMMAND, "check", *words], env=kernfuse.env) as first:
        while first.poll() is None and not (
            out.exists() and out.read_text().count("\n") >= count // 4
        ):
            time.sleep(0.01)
        first.kill()
    before = out.read_text().rpartition("\n")[0]
    assert 0 < before.count("\n") < count - 1
    out.write_text(f'{before}\n{{"id": "c')
    assert main(words) == 0
    assert out.read_text().startswith(before)
    assert verdicts(out) == expected
    assert not (tmp_path / "out.jsonl.kernfuse").exists()


@pytest.mark.parametrize(
    ("lines", "old", "message"),
    [
        ('{"problem": "p"}', "", "in.jsonl:1: it needs either"),
        ('{"id": 2, "problem": "p", "kernel": "k"}\n' * 2, "", "in.jsonl:2: an earlier line"),
        ('{"problem": "p", "kernel": "k"}', "notes", "out.jsonl:1: this is not a verdict"),
        ("", '{"id": 5, "verdict": "pass"}\n', "for no candidate"),
    ],
)
def test_a_bad_batch_is_refused_with_nothing_lost(tmp_path, lines, old, message):
    (tmp_path / "in.jsonl").write_text(lines)
    (tmp_path / "out.jsonl").write_text(old)
    with pytest.raises(ValueError, match=message):
        main(["--batch", str(tmp_path / "in.jsonl"), "-o", str(tmp_path / "out.jsonl")])
    assert (tmp_path / "out.jsonl").read_text() == old


@pytest.mark.judge
def test_a_batch_ends_with_no_report_of_leaks(kernfuse, tmp_path):
    write_batch(tmp_path, 1, [])
    words = [COMMAND, "check", "--batch", "in.jsonl", "-o", "out.jsonl", *CAPS]
    done = subprocess.run(words, cwd=tmp_path, env=kernfuse.env, capture_output=True, check=True)
    assert b"nanobind" not in done.stderr


def test_the_command_says_when_it_has_no_python(kernfuse):
    kernfuse.env["KERNFUSE_PYTHON"] = "/nowhere"
    assert "needs Python" in kernfuse.error("check", "p.py", "--kernel", "k.py", status=3)


@pytest.mark.judge
def test_ray_gives_the_same_verdicts(kernfuse, tmp_path):
    expected = write_batch(tmp_path, 200, UNRULY * 2)
    script = [sys.executable, Path(__file__).with_name("ray_on_loopback.py")]
    script += [COMMAND, "check", "--batch", "in.jsonl", "-o", "out.jsonl", *CAPS, "--ray"]
    subprocess.run(script, cwd=tmp_path, env=kernfuse.env, check=True)
    assert verdicts(tmp_path / "out.jsonl") == expected
