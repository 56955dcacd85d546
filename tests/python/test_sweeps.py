"""A seeded share of PyTorch's OpInfo samples, and the commands that sweep them and KernelBench."""

import argparse
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
import torch
from command import ROOT

from bench import agreement, kernelbench_sizes, page, sweep

# Those whose backward ops have rows of their own, or that whole models rely on.
WITH_GRADIENTS = (
    r"functional\.(batch_norm|group_norm|layer_norm|cross_entropy|max_pool2d|gelu|hardshrink"
    r"|pad\.replicate|interpolate\.bilinear|fractional_max_pool2d|mse_loss) "
    r"|^_upsample_bilinear2d_aa "
)


def run(module, *args):
    """In a process of its own, since importing the database changes torch's global settings."""
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, args)], cwd=ROOT, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def verdicts(record):
    return {case: outcome["verdict"] for case, outcome in sweep.read_record(record).items()}


def test_a_share_of_opinfo(tmp_path):
    record = tmp_path / "record"
    status, text = run("bench.opinfo", "--share", 0.05, "--samples", 2, "--record", record)
    assert status == 0, text
    found = list(verdicts(record).values())
    assert found.count("strict") > len(found) / 2


def test_gradients_of_opinfo(tmp_path):
    record = tmp_path / "record"
    options = "--gradients", "--dtypes", "f32", "--samples", 2, "--record", record
    status, text = run("bench.opinfo", "--only", WITH_GRADIENTS, *options)
    assert status == 0, text
    found = list(verdicts(record).values())
    assert len(found) == 12 and set(found) <= {"strict", "random"}, text


def test_agreement_allows_only_what_eager_loses_itself():
    exact = torch.linspace(1, 2, 9, dtype=torch.double)
    eager = (exact + 1e-3).float()
    assert not agreement.difference((exact - 1e-3).float(), eager, lambda: exact)
    spoilt = eager.index_fill(0, torch.tensor(4), torch.nan)
    for wrong in eager + 3e-3, spoilt, eager.double(), eager[None], [eager, eager], 1.0:
        assert agreement.difference(wrong, eager, lambda: exact)
    assert agreement.difference(torch.tensor(10**7), torch.tensor(10**7 + 1), list, rtol=1e-4)


def test_a_sweep_survives_and_resumes(tmp_path):
    def swept(cases, *args):
        parser = argparse.ArgumentParser()
        sweep.add_arguments(parser, timeout=60)
        options = parser.parse_args(["--record", str(tmp_path / "record"), *args])
        return [outcome["verdict"] for outcome in sweep.run(cases, {"size": 1}, options)]

    def fine():
        return {"verdict": "right"}

    cases = {"a": lambda: os.kill(os.getpid(), signal.SIGKILL), "b": lambda: 1 / 0, "c": fine}
    assert swept(cases) == ["crash", "error", "right"]
    with (tmp_path / "record").open("a") as file:
        file.write('{"case": "d", "verd')
    assert swept({"d": lambda: time.sleep(60)}, "--timeout", "0.1") == ["timeout"]
    mended = {"a": fine, "b": fine, "c": lambda: 1 / 0, "d": fine}
    assert swept(mended) == ["crash", "error", "right", "timeout"]
    assert swept(mended, "--again", "failed") == ["right"] * 4


PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm, self.drop = torch.nn.BatchNorm1d(features), torch.nn.Dropout(0.5)

    def forward(self, x):
        return {}

batch_size, features, length = 16, 1 << 14, 1 << 13

def get_inputs():
    return [torch.rand(batch_size, features, length)]

def get_init_inputs():
    return [features]
"""


def write_problem(folder, name, result="self.drop(self.norm(x)).softmax(1)"):
    path = folder / "KernelBench/level1" / f"{name}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PROBLEM.format(result))
    return path


@pytest.mark.parametrize(
    ("elements_a_second", "sizes"),
    [
        (1e12, {"batch_size": 2}),  # by memory
        (2e8, {"batch_size": 1}),
        (1e6, {"batch_size": 1, "length": 32}),  # The features are larger, but are the model's.
    ],
)
def test_sizes_are_halved_no_further_than_needed(tmp_path, monkeypatch, elements_a_second, sizes):
    def seconds(problem):
        return problem.meta_inputs()[0].numel() / elements_a_second

    path, record = write_problem(tmp_path, "1_norm"), tmp_path / "sizes"
    monkeypatch.setattr(kernelbench_sizes, "_eager_seconds", seconds)
    assert kernelbench_sizes.sized(path, None, record).changed == sizes
    monkeypatch.delattr(kernelbench_sizes, "_eager_seconds")
    assert kernelbench_sizes.sized(path, None, record).changed == sizes


def test_the_kernelbench_command(tmp_path):
    write_problem(tmp_path, "1_norm")
    write_problem(tmp_path, "2_lacking", "torch.special.airy_ai(x) + 1")
    write_problem(tmp_path, "10_unlike", "x.softmax(1) * 1e-6 * torch.compiler.is_compiling()")
    record = tmp_path / "record"
    options = "--levels", 1, "--small", "--sizes", tmp_path / "sizes", "--record", record
    status, text = run("bench.kernelbench", tmp_path, *options, "--rounds", 1, "--no-inductor")
    assert (status, list(verdicts(record).values())) == (1, ["strict", "right", "wrong"]), text
    assert "1 x aten.special_airy_ai" in text
    assert "level1: 2 of 3 right, 1 under strict" in text


def test_the_page_lists_losses_and_failures_and_marks_missed_targets(tmp_path):
    def timed(case, ours):
        seconds = {"eager": 3.0, "Inductor": 2.0, "kernfuse": ours}
        return {"case": case, "verdict": "strict", "seconds": seconds, "settings": {"machine": "M"}}

    crashed = {"case": "level1/3_c", "verdict": "crash"}
    records = dict.fromkeys(["core", "cached", "models", "scaling"], ())
    records["kernelbench"] = [timed("level1/1_<a>", 0.5), timed("level1/2_b", 4.0), crashed]
    page.write(tmp_path / "figures.md", records)
    text = (tmp_path / "figures.md").read_text()
    assert "| KernelBench level 1 | 2 | 1.41 (1.30) | **50%** (75%) | **0.50** (0.70) |" in text
    assert "| `2_b` | 0.50 |" in text
    assert "| level1/3_c | crash |" in text
    dots = ElementTree.parse(tmp_path / "figures.svg").findall("{*}circle")
    assert [dot[0].text for dot in dots] == ["1_<a>: 4.00", "2_b: 0.50"]
    assert float(dots[0].get("cx")) > float(dots[1].get("cx"))
