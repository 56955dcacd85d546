"""Times products, convolutions and attention in eager, Inductor and kernfuse.

Example: python -m bench.products --only 'resnet|mobilenet' --no-inductor
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import kernfuse
import torch

from bench import machine
from bench.product_problems import GROUPS, Group, Product, selected
from bench.speed import ONLY_AVX2, WIDE_SCALE, interleaved, report_target, restart_with

LEAST_SPEEDUP = 0.75
MOST_COMPILE_MS = 150
FEWEST_ROUNDS, MOST_ROUNDS = 3, 50


@dataclass
class Row:
    problem: Product
    seconds: dict[str, float]
    compile_ms: float  # for each kernel
    kernels: int

    @property
    def speedup(self) -> float:
        peers = [self.seconds[name] for name in ("eager", "Inductor") if name in self.seconds]
        return min(peers) / self.seconds["kernfuse"]

    @property
    def wide(self) -> float:
        return self.seconds["wide"] / self.seconds["kernfuse"]


def check(result: torch.Tensor, wanted: torch.Tensor) -> None:
    tolerance = max(1e-4, 4 * torch.finfo(wanted.dtype).eps)
    scale = wanted.abs().max().item()
    torch.testing.assert_close(result, wanted, rtol=tolerance, atol=tolerance * scale)


def measure(problem: Product, options: argparse.Namespace) -> Row:
    args = problem.inputs()
    wide_args = [args[0] * WIDE_SCALE, *args[1:]]
    torch.compiler.reset()
    compile_with = partial(torch.compile, problem.function, fullgraph=True, dynamic=False)
    ours = compile_with(backend="kernfuse", options={"strict": True})
    (program,) = kernfuse.explain(ours, *args).programs
    start = time.perf_counter()
    wanted = problem.function(*args)
    eager_seconds = time.perf_counter() - start
    check(ours(*args), wanted)

    contenders = {
        "kernfuse": partial(ours, *args),
        "eager": partial(problem.function, *args),
        "wide": partial(ours, *wide_args),
    }
    if not options.no_inductor:
        contenders["Inductor"] = partial(compile_with(backend="inductor"), *args)
    rounds = min(max(int(options.seconds / eager_seconds), FEWEST_ROUNDS), MOST_ROUNDS)
    kernels = len(program["kernels"])
    seconds = interleaved(contenders, rounds, warm_up=1)
    return Row(problem, seconds, program["compile_ms"] / kernels, kernels)


def print_line(name: str, shape: str, *cells: str) -> None:
    print(f"| {name:<28} | {shape:<34} | {' | '.join(f'{c:>8}' for c in cells)} |", flush=True)


def print_row(row: Row) -> None:
    seconds = row.seconds
    times = [
        f"{seconds[name] * 1e3:.2f}" if name in seconds else "-"
        for name in ("eager", "Inductor", "kernfuse")
    ]
    rate = row.problem.flops / seconds["kernfuse"] / 1e9
    figures = f"{rate:.0f}", f"{row.speedup:.2f}", f"{row.wide:.2f}", f"{row.compile_ms:.0f}"
    print_line(row.problem.name, row.problem.shape, *times, *figures, str(row.kernels))


def print_summary(results: dict[Group, list[Row]]) -> None:
    print()
    for group, rows in results.items():
        speedups = [row.speedup for row in rows]
        kind, figure = ("worst", min) if group.each else ("geomean", geometric_mean)
        report_target(f"{group.name}: speed over the peer, {kind}", figure(speedups), group.target)
    rows = [row for group in results.values() for row in group]
    row = min(rows, key=lambda row: row.speedup)
    report_target(f"speed over the peer, worst ({row.problem.name})", row.speedup, LEAST_SPEEDUP)
    row = max(rows, key=lambda row: row.wide)
    report_target(f"wide-range inputs' time, worst ({row.problem.name})", row.wide, 2, True)
    row = max(rows, key=lambda row: row.compile_ms)
    what = f"ms to compile a kernel, worst ({row.problem.name})"
    report_target(what, row.compile_ms, MOST_COMPILE_MS, True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.products", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression")
    parser.add_argument("--no-inductor", action="store_true", help="let eager be the peer")
    parser.add_argument("--avx2", action="store_true", help="hold all three contenders to AVX2")
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="for each contender and problem (default 0.3)"
    )
    options = parser.parse_args()
    chosen = {group: found for group in GROUPS if (found := selected(group, options.only))}
    if not chosen:
        parser.error(f"no problem matches {options.only!r}")
    restart_with(ONLY_AVX2 | {"MKL_ENABLE_INSTRUCTIONS": "AVX2"} if options.avx2 else {})

    torch.manual_seed(0)
    print(machine.description())
    if not options.no_inductor:
        print(f"Inductor uses {machine.inductor_isa()}")
    print("Times are medians in ms. The peer is the faster of eager and Inductor.\n")
    columns = "eager", "Inductor", "kernfuse", "GFLOP/s", "peer /", "wide /", "compile", "kernels"
    print_line("problem", "shape", *columns)
    print_line("---", "---", *["--:"] * len(columns))
    results: dict[Group, list[Row]] = {group: [] for group in chosen}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["KERNFUSE_CACHE_DIR"] = folder  # so that every kernel is really compiled
        for group, problems in chosen.items():
            for problem in problems:
                results[group].append(measure(problem, options))
                print_row(results[group][-1])
    print_summary(results)


if __name__ == "__main__":
    main()
