"""The command `kernfuse solve`."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from kernfuse._errors import BadInputError, Error, UnsupportedError
from kernfuse._files import replace_file, write_failure
from kernfuse._problems import SolProblem, find_problems, read_problem
from kernfuse._problems.kernelbench import PRECISIONS
from kernfuse._problems.source import described, line_in
from kernfuse._solve import kernelbench, sol

_SUMMARY = """\
Write a solution to a SOL-ExecBench, FlashInfer Trace or KernelBench problem, or to each in a
folder. This runs the problem's Python, so solve only problems that you trust."""
_EXAMPLE = "Example: kernfuse solve problems/rms_norm -o solution.json --verify"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kernfuse solve", description=_SUMMARY, epilog=_EXAMPLE, allow_abbrev=False
    )
    add = parser.add_argument
    add("problem", type=Path, help="a problem's folder, .json or .py, or a folder of problems")
    add("-o", dest="path", type=Path, required=True, help="the file to write; for many, a folder")
    add("--arch", metavar="CHIP", help=f"default: {sol.ARCH}; for KernelBench {kernelbench.ARCH}")
    add("--author", metavar="NAME", default="kernfuse", help="of a solution.json")
    add("--precision", choices=PRECISIONS, help="what KernelBench casts to (default: fp32)")
    add("--verify", action="store_true", help="run what was written, on a GPU or else simulated")
    add("--json", action="store_true", help="print the report as JSON")
    return parser


def _check_destination(source: Path, path: Path) -> None:
    if path.exists() and not path.is_file():
        raise BadInputError(f"{path}: it is not a file")
    if not path.absolute().parent.is_dir():
        raise BadInputError(f"{path}: its folder does not exist")
    own = [source, source / "definition.json", source / "workload.jsonl"]
    if path.exists() and any(file.exists() and path.samefile(file) for file in own):
        raise BadInputError(f"{path} is the problem itself")


def _solve(source: Path, path: Path, options: argparse.Namespace) -> dict[str, Any]:
    _check_destination(source, path)
    problem = read_problem(source, options.precision or "fp32")
    try:
        if isinstance(problem, SolProblem):
            text, report = sol.solve(problem, options.arch, options.author)
        else:
            text, report = kernelbench.solve(problem, options.arch)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        # Where the problem's own Python has no line in it, the failure is not the problem's.
        kind = BadInputError if line_in(error, problem.source_name) else UnsupportedError
        raise kind(described(error, problem.source_name)) from error
    replace_file(path, text.encode())
    variants = [variant for function in report["functions"] for variant in function["variants"]]
    counts = sorted({variant["kernels"] for variant in variants if not variant["general"]})
    kernels = " to ".join(map(str, sorted({*counts[:1], *counts[-1:]})))
    words = f"wrote {path}: {len(variants)} variants for {report['arch']}"
    words += f", {kernels} kernel{'' if counts == [1] else 's'} a call" if counts else ""
    return {"problem": str(source), "file": str(path), **report, "status": 0, "words": words}


def _verify(source: Path, path: Path, options: argparse.Namespace, result: dict[str, Any]) -> None:
    from kernfuse._judge import verify

    verdict = verify(source, path, options.precision or "fp32", result["arch"])
    result |= {"verification": verdict.as_json(), "status": verdict.status}
    result["words"] += f"\n{verdict}"


def _solved(source: Path, path: Path, options: argparse.Namespace) -> dict[str, Any]:
    result = _solve(source, path, options)
    if options.verify:
        _verify(source, path, options, result)
    return result


def _solve_all(sources: list[Path], options: argparse.Namespace) -> dict[str, Any]:
    """A problem that fails does not stop the others. Solutions lie as their problems do."""
    if options.path.resolve().is_relative_to(options.problem.resolve()):
        raise BadInputError(f"{options.path} lies among the problems: choose another folder")
    results = []
    for number, source in enumerate(sources, 1):
        below = source.relative_to(options.problem)
        path = options.path / (below / "solution.json" if source.is_dir() else below)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise write_failure(error.filename, error) from None
        try:
            result = _solved(source, path, options)
        except Error as error:
            status = 2 if isinstance(error, BadInputError) else 3
            result = {"problem": str(source), "error": str(error), "status": status}
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
        words = result.pop("words", None) or result["error"]
        print(f"[{number}/{len(sources)}] {below}: {words}", file=sys.stderr, flush=True)
        results.append(result)
    counts = Counter(result["status"] for result in results)
    kinds = ["verified" if options.verify else "solved", "wrong", "unreadable", "refused"]
    words = ", ".join(f"{counts[at]} {kind}" for at, kind in enumerate(kinds) if counts[at])
    status = min(set(counts) - {0}, default=0)
    return {"problems": results, "status": status, "words": f"{len(sources)} problems: {words}"}


def main(words: list[str]) -> int:
    options = _parser().parse_args(words)
    try:
        sources = find_problems(options.problem)
        if options.precision and not any(source.suffix == ".py" for source in sources):
            raise BadInputError("--precision is for KernelBench; a definition gives its own dtypes")
        if sources == [options.problem]:
            result = _solved(options.problem, options.path, options)
        else:
            result = _solve_all(sources, options)
    except Error as error:
        if options.json:
            print(json.dumps({"error": str(error)}, indent=2))
        raise
    summary = result.pop("words")
    print(json.dumps(result, indent=2) if options.json else summary)
    return int(result["status"])
