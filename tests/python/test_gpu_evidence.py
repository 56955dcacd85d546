"""The commands that give evidence about GPU kernels work, and can fail."""

import argparse
import runpy
import sys

import pytest
import torch
from command import ROOT
from cuda_tools import require

from bench import gpu_evidence, gpu_products, gpu_speed, gpu_ulp


def run(module, monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["bench", *words])
    module.main()


def test_core_problems_meet_their_targets(monkeypatch, capsys):
    require("nvcc")
    chosen = "softplus,min,l2norm,residual_weighted_bf16,layer_norm_f16,softmax_f32"
    run(gpu_evidence, monkeypatch, "--untimed", "--only", chosen)
    assert capsys.readouterr().out.count("%") == 6
    monkeypatch.setattr(gpu_evidence, "MOST_TRAFFIC", 0.9)
    with pytest.raises(SystemExit, match=r"hardtanh \(traffic\)"):
        run(gpu_evidence, monkeypatch, "--untimed", "--only=hardtanh")


def test_maths_functions_on_the_simulator(monkeypatch, capsys):
    run(gpu_ulp, monkeypatch, "--device=sim", "--stride=262139")
    assert "| tanh |" in capsys.readouterr().out
    got = torch.tensor([1 + 2.0**-21, 0.0, 1.0, torch.inf])
    wanted = torch.tensor([1, -0.0, torch.nan, 1e39], dtype=torch.float64)
    assert gpu_ulp.errors(got, wanted).tolist() == [4, torch.inf, torch.inf, 0]


def test_the_benchmark_rehearses(monkeypatch, capsys):
    run(gpu_speed, monkeypatch, "--device=sim", "--only=add_rms_norm-bf16")
    assert "x127 |" in capsys.readouterr().out
    run(gpu_products, monkeypatch, "--device=sim")
    assert "causal attention" in capsys.readouterr().out


def test_a_failing_step_of_gpu_check_loses_no_other(tmp_path):
    script = runpy.run_path(ROOT / "scripts" / "gpu-check")
    step, out = script["Step"], tmp_path / "results.md"
    steps = [
        step("Wrong", [["false"], ["echo", "what follows it"]]),
        step("Missing", [[tmp_path / "no such tool"]]),
        step("Endless", [["sleep", 600]], share=0.001),
        step("Right", [["true"]]),
    ]
    check = script["Check"](steps, argparse.Namespace(seconds=300, device="sim", out=out), "")
    assert out.read_text().count("not run") == 4
    for each in steps:
        check.run(each)
    assert [each.result for each in steps] == ["FAILED", "FAILED", "OUT OF TIME", "passed"]
    assert "\nwhat follows it\n" in out.read_text()
