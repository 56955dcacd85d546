"""Writes the benchmarks' records as one page of figures, each beside its target."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench import chart
from bench.speed import speedup
from bench.sweep import FAILURES, Outcome

Records = dict[str, list[Outcome]]
Suites = dict[str, list[Outcome]]

# The least geomean, share of wins and worst ratio.
TARGETS = {
    "Core, from memory": (1.35, 0, 0.95),
    "Core, in cache": (1.5, 0, 0),
    "KernelBench level 1": (1.3, 0.75, 0.7),
    "KernelBench level 2": (1.3, 0.85, 0.7),
    "Models, inference": (1.25, 0, 0.95),
    "Models, training": (1.05, 0, 0.95),
}
BEST_NAMED = 10
INTRODUCTION = """# Benchmarks

`python -m bench` writes this page. [performance.md](performance.md) has the method, and the causes
of the losses. The **peer** is the faster of eager and Inductor on each problem. Our kernels are
untuned, and run under `strict`. A figure in bold misses the target that follows it.
"""


def _suites(records: Records) -> Suites:
    def of(part: str, start: str = "", without: str = "?") -> list[Outcome]:
        named = (o for o in records[part] if o["case"].startswith(start))
        return [o for o in named if "seconds" in o and not o["case"].startswith(without)]

    found = [of("core"), of("cached"), of("kernelbench", "level1"), of("kernelbench", "level2")]
    found += [of("models", without="train"), of("models", "train")]
    return {name: outcomes for name, outcomes in zip(TARGETS, found, strict=True) if outcomes}


def _ratios(outcomes: list[Outcome]) -> dict[str, float]:
    return {o["case"].rpartition("/")[2]: speedup(o["seconds"]) for o in outcomes}


def _table(header: str, rows: Iterable[Iterable[Any]]) -> str:
    lines = [f"| {header} |", "|---|" + "--:|" * header.count("|")]
    return "\n".join([*lines, *(f"| {' | '.join(map(str, row))} |" for row in rows), ""])


def _against(figure: float, target: float, form: str = ".2f", at_most: bool = False) -> str:
    missed = "**" * (figure > target if at_most else figure < target)
    return f"{missed}{figure:{form}}{missed}" + (f" ({target:{form}})" if target else "")


def _summary(suites: Suites) -> Iterator[str]:
    def row(name: str) -> list[Any]:
        ratios, (mean, wins, worst) = list(_ratios(suites[name]).values()), TARGETS[name]
        won = _against(sum(ratio > 1 for ratio in ratios) / len(ratios), wins, ".0%")
        return [
            name,
            len(ratios),
            _against(geometric_mean(ratios), mean),
            won,
            _against(min(ratios), worst),
        ]

    yield _table("Speed over the peer | Problems | Geomean | Wins | Worst", map(row, suites))
    machines: dict[str, list[str]] = {}
    for name, outcomes in suites.items():
        for machine in sorted({o["settings"]["machine"] for o in outcomes}):
            machines.setdefault(machine, []).append(name)
    yield "".join(f"- {machine}: {'; '.join(names)}.\n" for machine, names in machines.items())


def _ms(outcome: Outcome, *names: str, digits: int = 0) -> list[str]:
    seconds = {name.lower(): time for name, time in outcome["seconds"].items()}
    return [f"{seconds[name] * 1e3:.{digits}f}" if name in seconds else "" for name in names]


def _core(large: list[Outcome], cached: list[Outcome]) -> Iterator[str]:
    def over_floor(o: Outcome) -> float:
        return float(o["seconds"]["kernfuse"] / o["floor"])

    small, target = _ratios(cached), 1.12 if large[0]["isa"] == "avx512" else 1.35
    mean = _against(geometric_mean(map(over_floor, large)), target, at_most=True)
    yield f"## Core problems\n\nFrom memory, the geomean of the time over the floor is {mean}.\n"
    rows = []
    for o in large:
        ratios = over_floor(o), speedup(o["seconds"]), small.get(o["case"], math.nan)
        times = _ms(o, "eager", "inductor", "kernfuse", digits=1)
        rows.append([o["case"], *times, *(f"{ratio:.2f}" for ratio in ratios)])
    yield _table(
        "Problem | Eager, ms | Inductor | Ours | Over the floor | Speed-up | In cache", rows
    )


def _kernelbench(name: str, outcomes: list[Outcome]) -> Iterator[str]:
    ranked = sorted(_ratios(outcomes).items(), key=lambda pair: pair[1])
    lists = {
        "Every loss": [pair for pair in ranked if pair[1] <= 1],
        "The largest wins": [pair for pair in ranked[::-1][:BEST_NAMED] if pair[1] > 1],
    }
    yield f"## {name}\n"
    for heading, pairs in lists.items():
        rows = ([f"`{problem[:60]}`", f"{ratio:.2f}"] for problem, ratio in pairs)
        yield _table(f"{heading} | Speed-up", rows) if pairs else ""


def _models(outcomes: list[Outcome]) -> Iterator[str]:
    yield "## Models\n"
    rows = (
        [
            o["case"],
            *_ms(o, "eager", "inductor", "onnx", "kernfuse"),
            f"{speedup(o['seconds']):.2f}",
        ]
        for o in outcomes
    )
    yield _table("Model | Eager, ms | Inductor | ONNX Runtime | Ours | Speed-up", rows)
    times = [o["seconds"] for o in outcomes if "onnx" in o["seconds"]]
    if ratios := [seconds["onnx"] / seconds["kernfuse"] for seconds in times]:
        mean = _against(geometric_mean(ratios), 1)
        yield f"Our speed over ONNX Runtime's: geomean {mean}, worst {min(ratios):.2f}.\n"
    costs = (
        [o["case"], o["bytes"]["eager"] >> 20]
        + [_against(o["bytes"]["kernfuse"] >> 20, o["bytes"]["eager"] >> 20, "d", True).split()[0]]
        + [f"{o[name]:.1f}" for name in ("dynamo", "inductor_compile", "compile")]
        + [_against(o["inductor_compile"] / o["compile"], 10, ".1f")]
        for o in outcomes
        if "inductor_compile" in o
    )
    header = "Model | Eager's memory, MiB | Ours | Dynamo, s | Inductor's compile | Ours | Ratio"
    yield _table(header, costs)


def _scaling(outcomes: list[Outcome]) -> Iterator[str]:
    yield "## Large graphs\n\nA first `jit` call, with an empty cache.\n"
    rows = (
        [o["case"], o["kernels"], f"{o['seconds']:.1f}", f"{o['in_c']:.1f}", o["bytes"] >> 20]
        for o in outcomes
    )
    yield _table("Graph and ops | Kernels | Seconds | Of those, in C | Memory, MiB", rows)


def write(path: Path, records: Records) -> None:
    suites, picture = _suites(records), path.with_suffix(".svg")
    picture.write_text(chart.svg({name: _ratios(outcomes) for name, outcomes in suites.items()}))
    parts = [
        INTRODUCTION,
        f"![Each problem's speed over the peer]({picture.name})\n",
        *_summary(suites),
    ]
    failures = [o for outcomes in records.values() for o in outcomes if o["verdict"] in FAILURES]
    if failures:
        parts.append(_table("Failed | Verdict", ([o["case"], o["verdict"]] for o in failures)))
    if models := [o for o in records["models"] if "seconds" in o]:
        parts += _models(models)
    if records["core"]:
        parts += _core(records["core"], records["cached"])
    for name in suites:
        parts += _kernelbench(name, suites[name]) if name.startswith("KernelBench") else ()
    if graphs := [o for o in records["scaling"] if "seconds" in o]:
        parts += _scaling(graphs)
    path.write_text("\n".join(filter(None, parts)))
