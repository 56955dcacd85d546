"""How the time and memory of a first `jit` call grow from a graph of 1,000 ops to one of 10,000.

Example: python -m bench.scaling --only layers
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import kernfuse
import torch
from torch import Tensor

from bench import machine, sweep

SIZES = 1000, 10_000


def chain(ops: int, x: Tensor, w: Tensor) -> Any:
    """Elementwise ops on one tensor. Constants differ, so no kernel is like another."""
    for at in range(ops // 4):
        x = torch.tanh(x * (1 + at / ops) + w) - 0.1
    return x


def layers(ops: int, x: Tensor, w: Tensor) -> Any:
    """Products, norms and softmaxes along a residual stream."""
    for at in range(ops // 8):
        h = torch.nn.functional.layer_norm(x, x.shape[-1:])
        x = x + ((h @ w).softmax(-1) @ w.T).relu() * (1 + at / ops)
    return x


def branches(ops: int, x: Tensor, w: Tensor) -> Any:
    """Many results of the same inputs."""
    return [(x * (1 + at / ops) + w).abs().sum(at % 2) for at in range(ops // 4)]


def measure(graph: Callable[..., Any], ops: int) -> sweep.Outcome:
    x, w = torch.randn(2, 64, 64)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KERNFUSE_CACHE_DIR"] = cache
        kernfuse.jit(lambda x, w: (x @ w).cos().sum(0))(x, w)  # pays for imports
        compiled = kernfuse.jit(lambda x, w: graph(ops, x, w), strict=True)
        began = time.perf_counter()
        grown = machine.resident_growth(partial(compiled, x, w))
        seconds = time.perf_counter() - began
        (program,) = kernfuse.explain(compiled, x, w).programs
    figures = {"seconds": seconds, "in_c": program["compile_ms"] / 1e3, "bytes": grown}
    return {"verdict": "ran", "kernels": len(program["kernels"]), **figures}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    sweep.add_arguments(parser, timeout=600)
    options = parser.parse_args()
    print(f"{machine.description()}\n\n| graph | kernels | first call, s | in C, s | MiB |")
    print("|---|--:|--:|--:|--:|", flush=True)
    failed = False
    for graph in chain, layers, branches:
        for ops in SIZES:  # Each has a new process.
            case = {f"{graph.__name__}-{ops}": partial(measure, graph, ops)}
            for o in sweep.run(case, {"machine": machine.description()}, options):
                failed |= o["verdict"] != "ran"
                cells = o.get("detail") or (
                    f"{o['kernels']} | {o['seconds']:.2f} | {o['in_c']:.2f} | {o['bytes'] >> 20}"
                )
                print(f"| {o['case']} | {cells} |", flush=True)
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
