"""Times the core problems on a GPU in eager, Inductor and kernfuse, beside a copy in its memory.

Each contender is replayed as a CUDA graph, so no host's time counts. It fails on a missed target.
Example: python -m bench.gpu_speed --only 'softmax|norm'
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import kernfuse
import torch

from bench.problems import Problem, selected
from bench.speed import WARM_UP_ROUNDS, checked_result, print_line

LEAST_SHARE = 0.92
NOISE = 0.01  # A tie with Inductor counts as no slower.
ROUNDS = 9
CACHES_PER_ROUND = 8
COPY_BYTES = 1 << 30
# An input is at most this part of the GPU's memory, since each contender keeps its own results.
MEMORY_PARTS = 9

Timer = Callable[[], float]


class Gpu:
    device, peer, copy_bytes = "cuda", "inductor", COPY_BYTES

    def __init__(self) -> None:
        facts = torch.cuda.get_device_properties(0)
        self.description = f"{facts.name}, torch {torch.__version__}"
        self.cache, self.memory = facts.L2_cache_size, facts.total_memory
        self.options: dict[str, Any] = {"strict": True}

    def timer(self, calls: Sequence[Callable[[], object]]) -> Timer:
        """The time of one of `calls`. Results are kept, so that each is written to new memory."""
        calls[0]()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            kept = [call() for call in calls]

        def replay() -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # The GPU is then busy while the timed one is queued.
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3 / len(kept)

        return replay


class Rehearsal:
    """The same steps on the simulator, with small tensors. Its times mean nothing."""

    device, peer, copy_bytes = "cpu", "aot_eager", 1 << 16
    description, cache, memory = "A rehearsal on the simulator", 1 << 12, 1 << 20

    def __init__(self) -> None:
        self.options: dict[str, Any] = {"strict": True, "device": "sim"}

    def timer(self, calls: Sequence[Callable[[], object]]) -> Timer:
        def replay() -> float:
            start = time.perf_counter()
            kept = [call() for call in calls]
            return (time.perf_counter() - start) / len(kept)

        return replay


def medians(timers: dict[str, Timer]) -> dict[str, float]:
    """The contenders take turns."""
    rounds = [{name: run() for name, run in timers.items()} for _ in range(WARM_UP_ROUNDS + ROUNDS)]
    return {name: median(times[name] for times in rounds[WARM_UP_ROUNDS:]) for name in timers}


def measure(problem: Problem, place: Gpu | Rehearsal, copy: Timer) -> list[str]:
    """Prints the problem's line, and returns the targets that it misses."""
    row_bytes = math.prod(problem.row) * problem.dtype.itemsize
    rows = max(min(problem.full_rows, place.memory // MEMORY_PARTS // row_bytes), 1)
    with torch.device(place.device):
        count = math.ceil(CACHES_PER_ROUND * place.cache / (rows * row_bytes))
        inputs = [problem.inputs(rows) for _ in range(count)]
    torch.compiler.reset()
    compile_with = partial(torch.compile, problem.function, fullgraph=True, dynamic=False)
    ours = compile_with(backend="kernfuse", options=place.options)
    assert kernfuse.explain(ours, *inputs[0]).programs
    moved = checked_result(ours, problem, inputs[0]).nbytes + sum(arg.nbytes for arg in inputs[0])

    peers = {"eager": problem.function, "Inductor": compile_with(backend=place.peer)}
    timers = {
        name: place.timer([partial(f, *args) for args in inputs])
        for name, f in {**peers, "kernfuse": ours}.items()
    } | {"copy": copy}
    seconds = medians(timers)
    rate, limit = moved / seconds["kernfuse"], 2 * place.copy_bytes / seconds.pop("copy")
    speedup = seconds["Inductor"] / seconds["kernfuse"]
    cells = [f"{1e6 * value:.1f}" for value in seconds.values()]
    cells += f"{rate / 1e9:.0f}", f"{limit / 1e9:.0f}", f"{rate / limit:.1%}", f"{speedup:.2f}"
    print_line(problem.name, "x".join(map(str, inputs[0][0].shape)), *cells)
    misses = {"share of a copy": rate / limit < LEAST_SHARE, "Inductor": speedup < 1 - NOISE}
    return [f"{problem.name} ({what})" for what, missed in misses.items() if missed]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_speed", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression")
    parser.add_argument("--device", choices=["cuda", "sim"], default="cuda", help="sim rehearses")
    options = parser.parse_args()
    problems, real = selected(options.only), options.device == "cuda"
    if real and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    if not real:
        problems = [replace(p, row=tuple(min(n, 127) for n in p.row)) for p in problems]
    place = Gpu() if real else Rehearsal()
    torch.manual_seed(0)
    source, target = (torch.randn(place.copy_bytes // 4, device=place.device) for _ in range(2))
    # An elementwise kernel, or the driver's copy: whichever is faster is the limit.
    ways = partial(target.copy_, source), partial(torch.neg, source, out=target)
    copies = [place.timer([way]) for way in ways]
    print(f"{place.description}. Times are medians in us.\n")
    columns = "eager", "Inductor", "kernfuse", "GB/s", "copy", "/ copy", "Ind. /"
    print_line("problem", "shape", *columns)
    print_line("---", "--:", *["--:"] * len(columns))
    misses = []
    for problem in problems:
        try:
            misses += measure(problem, place, lambda: min(copy() for copy in copies))
        except (AssertionError, RuntimeError) as error:
            if not real:
                raise
            misses.append(f"{problem.name} (failed: {str(error)[:500]})")
            print_line(problem.name, "failed")
    if misses and real:
        raise SystemExit(f"\nMISSED: {', '.join(misses)}")


if __name__ == "__main__":
    main()
