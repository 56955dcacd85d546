"""What the judge says of a submission."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

# With the command's exit status.
VERDICTS = {"pass": 0, "wrong": 1, "fault": 1, "compile_error": 1, "timeout": 1, "unsupported": 3}
_MOST_CHARACTERS = 2000


class Finding(RuntimeError):
    """Ends the judging of one shape. `reason` is a word for programs to tell findings apart by."""

    def __init__(self, verdict: str, reason: str, explanation: str):
        super().__init__(verdict, reason, explanation)
        self.verdict, self.reason, self.explanation = verdict, reason, explanation

    def __str__(self) -> str:
        return self.explanation


class LeftOutError(RuntimeError):
    """Host code asked for a value that the sampled blocks did not give."""


@dataclass
class Verdict:
    verdict: str
    reason: str
    explanation: str
    device: str = "sim"
    benchmark: str | None = None  # its own rule's "pass" or "fail", if that is known
    shapes: list[dict[str, Any]] = field(default_factory=list)  # the coverage of each
    other_shapes: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0
    unchecked: list[str] = field(default_factory=list)  # kernels with no result that was compared

    def __post_init__(self) -> None:
        self.explanation = self.explanation[:_MOST_CHARACTERS]

    @property
    def status(self) -> int:
        return VERDICTS[self.verdict]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [f"{self.verdict} on {self.device}: {self.explanation}"]
        lines.append(f"the benchmark's own rule: {self.benchmark or 'not known'}")
        lines += [f"  {_covered(shape)}" for shape in self.shapes]
        if self.unchecked:
            lines.append(f"no result was compared of: {', '.join(self.unchecked)}")
        if self.other_shapes:
            lines.append("at other shapes:")
        for shape in self.other_shapes:
            failure = f": {shape['explanation']}" if shape["verdict"] != "pass" else ""
            lines.append(f"  {_covered(shape)}; {shape['verdict']}{failure}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])


def _covered(shape: dict[str, Any]) -> str:
    parts = [f"{shape['cases']} case{'s' * (shape['cases'] != 1)}"]
    if shape.get("blocks"):
        parts.append(f"{shape['blocks_run']:,} of {shape['blocks']:,} blocks")
    if shape.get("elements"):
        parts.append(f"{shape['elements_compared']:,} of {shape['elements']:,} elements")
    if "microseconds" in shape:
        parts.append(f"{shape['microseconds']:.1f} us, {shape['share_of_limit']:.0%} of the limit")
    return f"{shape['shape']}: {', '.join(parts)}"
