"""What ran: our programs with their kernels, and the ops that were left to PyTorch."""

from __future__ import annotations

import json
import types
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernfuse import _native
from kernfuse._errors import UnsupportedError


class Fallback(NamedTuple):
    op: str
    reason: str


@dataclass
class Report:
    """Each list has one entry for every time that something ran."""

    programs: list[dict[str, Any]] = field(default_factory=list)  # as `kernfuse explain --json`
    fallbacks: list[Fallback] = field(default_factory=list)

    @property
    def kernels(self) -> list[dict[str, Any]]:
        return [kernel for program in self.programs for kernel in program["kernels"]]

    def __str__(self) -> str:
        lines = [
            f"programs: {len(self.programs)}, kernels: {len(self.kernels)}, "
            f"ops left to PyTorch: {len(self.fallbacks)}"
        ]
        for kernel in self.kernels:
            apart = f" (apart: {kernel['reason']})" if kernel["reason"] else ""
            time = ""
            if "run_ms" in kernel:
                time = f"{kernel['run_ms']:8.3f} ms, {kernel['share']:4.0%} of its limit  "
            lines.append(f"  {time}{kernel['pattern']} kernel: {', '.join(kernel['ops'])}{apart}")
        for (op, reason), count in Counter(self.fallbacks).items():
            lines.append(f"  PyTorch: {count} x {op}: {reason}")
        return "\n".join(lines)


recordings: list[Report] = []


@contextmanager
def recording(timed: bool = False) -> Iterator[Report]:
    """Gathers what runs meanwhile, on any thread. To be timed, a program runs several times."""
    report = Report()
    recordings.append(report)
    if timed:
        _native.timing(True)
    try:
        yield report
    finally:
        if timed:
            _native.timing(False)
        recordings[:] = [other for other in recordings if other is not report]


def _described(program: _native.Program) -> Any:
    try:
        return json.loads(_native.explain(program))
    except UnsupportedError:
        return {"device": "reference", "kernels": []}


def record(programs: Sequence[_native.Program], fallbacks: Sequence[Fallback]) -> None:
    for report in recordings:
        report.programs += map(_described, programs)
        report.fallbacks += fallbacks


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `f` once and reports what ran, and how fast. A plain function is compiled for it."""
    from kernfuse._load import Function

    is_jitted = hasattr(f, "_kernfuse_jit")
    if not (isinstance(f, Function) or is_jitted or hasattr(f, "_torchdynamo_orig_callable")):
        f = _compiled(f)
    with recording(timed=True) as report:
        f(*args, **kwargs)
    return report


def _compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    def explained(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    if isinstance(f, torch._dynamo.OptimizedModule):
        return f
    # Dynamo allows each code object a few compilations. A copy spends none of those of `f`.
    fresh = types.FunctionType(
        explained.__code__.replace(), globals(), closure=explained.__closure__
    )
    return torch.compile(fresh, backend="kernfuse", dynamic=False)
