"""What keeping packed weights would gain: ours, which packs in every call, beside MKL and oneDNN
with weights that were packed before. Weights come from memory, as they do in a model.

Example: python -m bench.packing
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import kernfuse
import torch

from bench import machine
from bench.speed import interleaved, restart_with

DEPTH, WIDTH = 768, 3072  # GPT-2's widest layer
ROWS = 1, 8, 32, 128, 512
LAYOUTS = {"[n, k]": (f"{WIDTH}, {DEPTH}", "w.T"), "[k, n]": (f"{DEPTH}, {WIDTH}", "w")}


def layers(step: Callable[[torch.Tensor], object], weights: list[torch.Tensor]) -> None:
    for weight in weights:
        step(weight)


def measure(rows: int, weights: list[torch.Tensor], rounds: int, path: Path) -> dict[str, float]:
    x, mkl, onednn = torch.randn(rows, DEPTH), torch.ops.mkl, torch.ops.mkldnn
    contenders = {}
    for layout, (shape, operand) in LAYOUTS.items():
        path.write_text(
            f"fn f(x: f32[{rows}, {DEPTH}], w: f32[{shape}]) {{ return x @ {operand} }}"
        )
        own = weights if operand == "w.T" else [w.view(DEPTH, WIDTH) for w in weights]
        contenders[f"ours {layout}"] = partial(layers, partial(kernfuse.load(path), x), own)
    contenders["MKL packed"] = partial(
        layers,
        lambda w: mkl._mkl_linear(x, w, weights[0], None, rows),
        [mkl._mkl_reorder_linear_weight(w, rows) for w in weights],
    )
    contenders["oneDNN packed"] = partial(
        layers,
        lambda w: onednn._linear_pointwise(x, w, None, "none", [], ""),
        [onednn._reorder_linear_weight(w, rows) for w in weights],
    )
    return interleaved(contenders, rounds, warm_up=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.packing", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    restart_with({})
    count = 2 * machine.last_level_cache() // (4 * DEPTH * WIDTH) + 1
    weights = [torch.randn(WIDTH, DEPTH) for _ in range(count)]
    print(f"{machine.description()}\nMedians in ms for one product of rows x {DEPTH} x {WIDTH}.\n")
    with tempfile.TemporaryDirectory() as folder:
        for rows in ROWS:
            seconds = measure(rows, weights, options.rounds, Path(folder) / "f.kf")
            cells = (f"{name} {time / count * 1e3:6.2f}" for name, time in seconds.items())
            print(f"{rows:4} rows:  {',  '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
