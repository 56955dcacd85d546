"""Judges submissions to KernelBench and SOL-ExecBench. docs/judge.md describes it."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from kernfuse._errors import BadInputError, Error
from kernfuse._judge.verdict import Verdict

__all__ = ["Verdict", "verify"]
_VERIFY_SECONDS = 900


def verify(
    problem: str | os.PathLike[str],
    submission: str | os.PathLike[str],
    precision: str = "fp32",
    arch: str | None = None,
) -> Verdict:
    """For a solution that must be right at any shape, under the checker's suites too."""
    from kernfuse._judge.devices import cpp_extension
    from kernfuse._judge.isolate import Caps, freeze, judge
    from kernfuse._judge.judging import Job

    job = Job(
        str(problem), str(submission), None, precision, suites=True, any_shape=True, arch=arch
    )
    if Path("/dev/nvidiactl").exists():  # CUDA does not survive a fork, and may be in use here.
        words = [sys.executable, "-m", "kernfuse._judge.afresh", json.dumps(asdict(job))]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode:
            raise Error(f"the judge failed: {done.stderr}")
        verdict = Verdict(**json.loads(done.stdout))
    else:
        # The forks for a folder of problems then share these, and copy no page to collect garbage.
        importlib.import_module("kernfuse._judge.suites")
        cpp_extension()
        freeze()
        verdict = judge(job, Caps(_VERIFY_SECONDS))
    if verdict.reason == "bad-input":
        raise BadInputError(verdict.explanation)
    return verdict
