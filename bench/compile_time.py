"""Times compilation: kernfuse's own per kernel, and a first torch.compile call against Inductor's.

Example: python -m bench.compile_time --only softmax
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple

import kernfuse
import torch

from bench import machine
from bench.problems import selected

INPUT_BYTES = 4 << 20  # enough to be run in parallel, and little beside the time to compile


class Timing(NamedTuple):
    first_call_ms: float
    kernel_ms: float = 0
    cached: bool = False


def first_calls(backend: str, pattern: str) -> list[Timing]:
    if backend == "inductor":
        machine.inductor_isa()
    something_else = torch.compile(lambda x: (x.cos() + 1).sum(0), backend=backend)
    something_else(torch.randn(512, 512))
    timings = []
    for problem in selected(pattern):
        args = problem.inputs(problem.rows_for(INPUT_BYTES))
        torch.compiler.reset()
        start = time.perf_counter()
        compiled = torch.compile(problem.function, backend=backend, fullgraph=True, dynamic=False)
        compiled(*args)
        timing = Timing((time.perf_counter() - start) * 1e3)
        if backend == "kernfuse":
            (program,) = kernfuse.explain(compiled, *args).programs
            kernels = program["kernels"]
            cached = all(kernel["cached"] for kernel in kernels)
            timing = Timing(timing.first_call_ms, program["compile_ms"] / len(kernels), cached)
        timings.append(timing)
    return timings


def in_fresh_process(backend: str, pattern: str) -> list[Timing]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(first_calls, backend, pattern).result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compile_time", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression")
    parser.add_argument("--no-peers", action="store_true", help="leave out Inductor")
    options = parser.parse_args()
    names = [problem.name for problem in selected(options.only)]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNFUSE_CACHE_DIR"] = f"{folder}/kernfuse"
        # Inductor keeps its precompiled headers, which a user would have from any earlier graph.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
        os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = (
            "0"
        )
        backends = ["kernfuse", "kernfuse", "eager"] + ["inductor"] * (not options.no_peers)
        cold, warm, dynamo, *peers = (in_fresh_process(name, options.only) for name in backends)
    if any(timing.cached for timing in cold) or not all(timing.cached for timing in warm):
        raise SystemExit("the first process must find the cache empty, and the second full")

    columns = {
        "kernel, cold": [timing.kernel_ms for timing in cold],
        "kernel, cached": [timing.kernel_ms for timing in warm],
        "Dynamo alone": [timing.first_call_ms for timing in dynamo],
        "first call": [timing.first_call_ms for timing in cold],
    }
    targets = "at most 30 ms a kernel cold, and 2 ms cached"
    for peer in peers:
        columns["Inductor's"] = [timing.first_call_ms for timing in peer]
        columns["ratio"] = [
            a.first_call_ms / b.first_call_ms for a, b in zip(peer, cold, strict=True)
        ]
        targets += "; a ratio of at least 8"
    print(f"{machine.description()}\nTimes are in ms.\n")
    lines = [("problem", list(columns)), ("---", ["--:"] * len(columns))]
    lines += [(name, [f"{c[i]:.1f}" for c in columns.values()]) for i, name in enumerate(names)]
    lines.append(("median", [f"{median(column):.1f}" for column in columns.values()]))
    for name, cells in lines:
        print(f"| {name:<20} | {' | '.join(f'{cell:>14}' for cell in cells)} |")
    print(f"\nTargets, for the medians: {targets}.")


if __name__ == "__main__":
    main()
