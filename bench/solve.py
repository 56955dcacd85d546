"""Solves a folder of problems, and holds each solution to its benchmark's own checks.

python -m bench.solve KernelBench/KernelBench/level1 --checkout KernelBench --record level1.jsonl
python -m bench.solve PROBLEMS --checkout SOL-ExecBench
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import importlib
import io
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from kernfuse import _command
from kernfuse._problems import find_problems

from bench import sweep

STEPS = ("export", "compile", "verify")


def _objections(text: str, is_model: bool, checkout: Path) -> list[str]:
    """Those of KernelBench's static checker, or of SOL-ExecBench's model of a solution."""
    if is_model:
        checker = runpy.run_path(str(checkout / "src/kernelbench/kernel_static_checker.py"))
        return list(checker["validate_kernel_static"](text, "cuda", "fp32")[1])
    sys.path.append(str(checkout / "src"))
    try:
        importlib.import_module("sol_execbench.core.data.solution").Solution(**json.loads(text))
    except ValueError as error:
        return [str(error)]
    return []


def _sources(text: str, is_model: bool) -> dict[str, str]:
    if not is_model:
        return {source["path"]: source["content"] for source in json.loads(text)["sources"]}
    assigned = (node for node in ast.parse(text).body if isinstance(node, ast.Assign))
    source = next(node.value for node in assigned if ast.unparse(node.targets[0]) == "CUDA_SOURCE")
    return {"kernels.cu": ast.literal_eval(source)}


def _compile(folder: Path, sources: dict[str, str], arch: str) -> sweep.Outcome:
    for name, text in sources.items():
        (folder / name).write_text(text)
    before = _cpu_seconds()
    words = ["nvcc", "-O3", f"-arch={arch}", "-c", "kernels.cu"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        return {"verdict": "error", "detail": done.stderr}
    return {"nvcc_seconds": round(_cpu_seconds() - before, 1)}


def _reach(judged: dict[str, Any]) -> str:
    """Of the kernels that the declared shapes launch, how many had results compared."""
    if not judged["unchecked"]:
        return "every kernel"
    return "some kernels" if judged["reason"] != "smaller" else "smaller shapes"


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def timed(problem: Path, options: argparse.Namespace) -> sweep.Outcome:
    before = _cpu_seconds()
    return solve(problem, options) | {"cpu_seconds": round(_cpu_seconds() - before, 1)}


def solve(problem: Path, options: argparse.Namespace) -> sweep.Outcome:
    is_model = problem.suffix == ".py"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model_new.py" if is_model else "solution.json")
        words = ["solve", str(problem), "-o", str(path), "--json"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = _command.main(words + ["--verify"] * ("verify" in options.steps))
        report = json.loads(printed.getvalue())
        if "error" in report:
            return {"verdict": "refused" if status == 3 else "error", "detail": report["error"]}
        if status:
            verdict = "error" if status == 3 else "wrong"
            return {"verdict": verdict, "detail": report["verification"]["explanation"]}
        text = path.read_text()
        if objections := _objections(text, is_model, options.checkout):
            return {"verdict": "wrong", "detail": "; ".join(objections)}
        outcome: sweep.Outcome = {"verdict": "pass"}
        if judged := report.get("verification"):
            outcome |= {"detail": judged["explanation"], "reach": _reach(judged)}
            outcome["other_shapes"] = judged["other_shapes"]
        # Verifying has run nvcc and ptxas. Only SOL-ExecBench has a limit on their time.
        if "compile" in options.steps and not (judged and is_model):
            outcome |= _compile(Path(folder), _sources(text, is_model), report["arch"])
        return outcome


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("problems", type=Path, nargs="+")
    parser.add_argument("--checkout", type=Path, required=True, help="of the problems' benchmark")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    sweep.add_arguments(parser, timeout=1000)
    options = parser.parse_args()
    cases: dict[str, sweep.Case] = {
        f"{path.parent.name}/{path.stem}": partial(timed, path, options)
        for folder in options.problems
        for path in find_problems(folder)
    }
    counts, reaches = Counter[str](), Counter[str]()
    in_suites, spent = 0, 0.0
    for outcome in sweep.run(cases, {"steps": sorted(options.steps)}, options):
        counts[outcome["verdict"]] += 1
        reaches.update([outcome["reach"]] if "reach" in outcome else [])
        others = outcome.get("other_shapes", ())
        in_suites += any(x["verdict"] == "pass" and x.get("suites") for x in others)
        spent += outcome.get("cpu_seconds", 0)
        seconds = f" (nvcc {outcome['nvcc_seconds']} s)" if "nvcc_seconds" in outcome else ""
        detail = outcome.get("detail", "")
        print(f"{outcome['verdict']:8}{outcome['case']}{seconds} {detail}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    for reach, count in reaches.most_common():
        print(f"{count} compared in {reach}")
    print(f"{in_suites} ran suites of the checker's; {spent:.0f} s of CPU time")
    return any(verdict in sweep.FAILURES for verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
