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
import resource
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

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
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    words = ["nvcc", "-O3", f"-arch={arch}", "-c", "kernels.cu"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        return {"verdict": "error", "detail": done.stderr}
    return {
        "nvcc_seconds": round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, 1)
    }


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
            return {"verdict": "wrong", "detail": report["verification"]["explanation"]}
        text = path.read_text()
        if objections := _objections(text, is_model, options.checkout):
            return {"verdict": "wrong", "detail": "; ".join(objections)}
        outcome: sweep.Outcome = {"verdict": "pass"}
        if "verification" in report:
            outcome["detail"] = report["verification"]["explanation"]
        if "compile" in options.steps:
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
        f"{path.parent.name}/{path.stem}": partial(solve, path, options)
        for folder in options.problems
        for path in find_problems(folder)
    }
    counts: Counter[str] = Counter()
    for outcome in sweep.run(cases, {"steps": sorted(options.steps)}, options):
        counts[outcome["verdict"]] += 1
        seconds = f" (nvcc {outcome['nvcc_seconds']} s)" if "nvcc_seconds" in outcome else ""
        detail = outcome.get("detail", "")
        print(f"{outcome['verdict']:8}{outcome['case']}{seconds} {detail}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return any(verdict in sweep.FAILURES for verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
