"""Times the core problems in eager, Inductor and kernfuse, against the time to move their bytes.

Example: python -m bench.speed --only 'softmax|norm' --no-peers
"""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import kernfuse
import torch

from bench import machine, sweep
from bench.problems import Problem, selected

WARM_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "100000000000",
    # Or the scraps beside an aligned block stay apart from it, and it is too small to use again.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
ONLY_AVX2 = {"KERNFUSE_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
WARM_UP_ROUNDS = 2
WIDE_SCALE = 100
REPEATS = 10


def speedup(seconds: Mapping[str, float]) -> float:
    """Over the peer: the faster of eager and Inductor."""
    peers = [time for name, time in seconds.items() if name.lower() in ("eager", "inductor")]
    return min(peers, default=math.nan) / seconds["kernfuse"]


@dataclass
class Row:
    name: str
    shape: str
    isa: str
    seconds: dict[str, float]
    bandwidth: float
    floor: float

    @property
    def over_floor(self) -> float:
        return self.seconds["kernfuse"] / self.floor

    @property
    def speedup(self) -> float:
        return speedup(self.seconds)

    @property
    def wide(self) -> float:
        return self.seconds["wide"] / self.seconds["kernfuse"]


def restart_with(variables: dict[str, str]) -> None:
    """Sets these and a warm allocator, which are read when a process starts."""
    wanted = WARM_ALLOCATOR | variables
    if not wanted.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | wanted)


def interleaved(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    warm_up: int = WARM_UP_ROUNDS,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each contender's median time. The order turns round, so that none always follows another."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(warm_up + rounds):
        for name in reversed(list(contenders)) if turn % 2 else contenders:
            start = clock()
            contenders[name]()
            times[name].append(clock() - start)
    return {name: median(samples[warm_up:]) for name, samples in times.items()}


def repeat(call: Callable[[], object]) -> None:
    for _ in range(REPEATS):
        call()


def checked_result(
    compiled: Callable[..., torch.Tensor], problem: Problem, args: list[torch.Tensor]
) -> torch.Tensor:
    result, wanted = compiled(*args), problem.function(*args)
    tolerance = max(1e-4, 4 * torch.finfo(problem.dtype).eps)
    for row in 0, len(wanted) // 2, -1:
        torch.testing.assert_close(result[row], wanted[row], rtol=tolerance, atol=tolerance)
    return result


def measure(
    problem: Problem,
    size: int,
    copies: dict[str, Callable[[], object]],
    options: argparse.Namespace,
) -> Row:
    if options.cached:
        problem = problem.within(size)
    rows = problem.rows_for(size)
    args, wide_args = problem.inputs(rows), problem.inputs(rows, WIDE_SCALE)
    torch.compiler.reset()
    compile_with = partial(torch.compile, problem.function, fullgraph=True, dynamic=False)
    ours = compile_with(backend="kernfuse", options={"strict": True})
    (program,) = kernfuse.explain(ours, *args).programs
    moved = checked_result(ours, problem, args).nbytes + sum(arg.nbytes for arg in args)

    contenders = copies.copy()
    contenders.update(kernfuse=partial(ours, *args), wide=partial(ours, *wide_args))
    if not options.no_peers:
        contenders["eager"] = partial(problem.function, *args)
        contenders["Inductor"] = partial(compile_with(backend="inductor"), *args)
    if options.cached:  # Only the first of these calls finds another contender's data there.
        contenders = {name: partial(repeat, call) for name, call in contenders.items()}
    seconds = interleaved(contenders, options.rounds)
    if options.cached:
        seconds = {name: spent / REPEATS for name, spent in seconds.items()}
    bandwidth = 2 * size / min(seconds[name] for name in copies)
    shape = "x".join(map(str, args[0].shape))
    return Row(problem.name, shape, program["isa"], seconds, bandwidth, moved / bandwidth)


def print_line(name: str, shape: str, *cells: str) -> None:
    print(f"| {name:<31} | {shape:>12} | {' | '.join(f'{c:>8}' for c in cells)} |", flush=True)


def print_row(row: Row) -> None:
    times = [row.seconds.get(name, math.nan) for name in ("eager", "Inductor", "kernfuse")]
    figures = [t * 1e3 for t in (*times, row.floor)] + [row.over_floor, row.speedup, row.wide]
    print_line(row.name, row.shape, *("-" if math.isnan(f) else f"{f:.2f}" for f in figures))


def report_target(what: str, figure: float, target: float, at_most: bool = False) -> None:
    met = figure <= target if at_most else figure >= target
    bound = "at most" if at_most else "at least"
    print(f"{what}: {figure:.2f} (target: {bound} {target}; {'met' if met else 'MISSED'})")


def print_summary(rows: list[Row], with_peers: bool) -> None:
    typical, worst = (1.12, 1.6) if rows[0].isa == "avx512" else (1.35, 2.5)
    bandwidth = median(row.bandwidth for row in rows) / 1e9
    print(f"\nkernfuse used {rows[0].isa}. Copy: {bandwidth:.1f} GB/s, read plus written.")
    slowest = max(rows, key=lambda row: row.over_floor)
    report_target(
        "time over the floor, geomean", geometric_mean(r.over_floor for r in rows), typical, True
    )
    report_target(f"time over the floor, worst ({slowest.name})", slowest.over_floor, worst, True)
    if with_peers:
        closest = min(rows, key=lambda row: row.speedup)
        report_target("speed over the peer, geomean", geometric_mean(r.speedup for r in rows), 1.35)
        report_target(f"speed over the peer, worst ({closest.name})", closest.speedup, 0.95)
    widest = max(rows, key=lambda row: row.wide)
    report_target(f"wide-range inputs' time, worst ({widest.name})", widest.wide, 2, True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression")
    parser.add_argument("--variations", action="store_true", help="time three variations of each")
    parser.add_argument("--cached", action="store_true", help="at sizes that fit in the cache")
    parser.add_argument("--record", type=Path, metavar="FILE", help="append the figures here")
    parser.add_argument("--no-peers", action="store_true", help="leave out eager and Inductor")
    parser.add_argument("--avx2", action="store_true", help="hold all three contenders to AVX2")
    parser.add_argument("--rounds", type=int, default=15, help="timed calls of each (default 15)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    problems = selected(options.only, options.variations)
    restart_with(ONLY_AVX2 if options.avx2 else {})

    torch.manual_seed(0)
    print(machine.description())
    if not options.no_peers:
        eager, inductor = torch.backends.cpu.get_cpu_capability().lower(), machine.inductor_isa()
        print(f"eager uses {eager}, Inductor {inductor}")
        if options.avx2 and {eager, inductor} != {"avx2"}:
            raise SystemExit("the peers could not be held to AVX2")
    print("Times are medians in ms. The peer is the faster of eager and Inductor.\n")
    columns = "eager", "Inductor", "kernfuse", "floor", "/ floor", "peer /", "wide /"
    print_line("problem", "shape", *columns)
    print_line("---", "--:", *["--:"] * len(columns))
    size = machine.last_level_cache() // 16 if options.cached else 4 * machine.last_level_cache()
    copies, rows = machine.copies(size), []
    for problem in problems:
        rows.append(measure(problem, size, copies, options))
        print_row(rows[-1])
        if options.record:
            settings = {"machine": machine.description()}
            outcome = {"case": problem.name, "verdict": "strict", "settings": settings}
            sweep.append_record(options.record, outcome | asdict(rows[-1]))
    if not options.cached:
        print_summary(rows, not options.no_peers)
    elif not options.no_peers:
        report_target(
            "\nspeed over the peer, geomean", geometric_mean(r.speedup for r in rows), 1.5
        )


if __name__ == "__main__":
    main()
