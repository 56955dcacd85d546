"""Problems of SOL-ExecBench, FlashInfer Trace and KernelBench. Reading one runs its Python."""

from __future__ import annotations

import os
import re
from pathlib import Path

from kernfuse._errors import BadInputError, Error
from kernfuse._problems.kernelbench import BenchProblem
from kernfuse._problems.sol import SolProblem
from kernfuse._problems.source import read_json, read_text

__all__ = ["BenchProblem", "SolProblem", "find_problems", "read_problem"]


def read_problem(
    path: str | os.PathLike[str], precision: str = "fp32"
) -> SolProblem | BenchProblem:
    """`precision` is what KernelBench casts inputs and weights to."""
    path = Path(path)
    if path.suffix == ".py" and not path.is_dir():
        return BenchProblem(path, precision)
    return SolProblem(path / "definition.json" if path.is_dir() else path)


def find_problems(path: str | os.PathLike[str]) -> list[Path]:
    """The problem at `path`, or all that lie below it, in the order of their numbers."""
    path = Path(path)
    if not path.is_dir() or (path / "definition.json").exists():
        return [path]
    found = [
        file.parent if file.name == "definition.json" else file
        for file in path.rglob("*")
        if file.is_file() and _is_problem(file)
    ]
    if not found:
        raise BadInputError(f"{path}: there is no definition and no KernelBench problem in it")
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p)))


def _is_problem(file: Path) -> bool:
    try:
        if file.suffix == ".py":
            return all(
                re.search(pattern, read_text(file), re.MULTILINE)
                for pattern in (r"^class Model\b", r"^def get_inputs\b")
            )
        if file.suffix == ".json" and file.name != "definition.json":
            content = read_json(file)
            return isinstance(content, dict) and {"axes", "reference"} <= content.keys()
    except Error:
        return False
    return file.name == "definition.json"
