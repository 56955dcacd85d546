"""Times the examples' matrix-vector products on ggml's block layouts, against floor and eager f32.

Example: python -m bench.quantised --rounds 5
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import kernfuse
import torch
from torch import Tensor

from bench import machine
from bench.speed import interleaved, report_target, restart_with

EXAMPLES = Path(__file__).parents[1] / "examples"
BLOCK, DEPTH, MATMUL_SIDE = 32, 4096, 1024
BLOCK_BYTES = {"q4_0": 18, "q8_0": 34}


def random_blocks(layout: str, rows: int, blocks: int) -> Tensor:
    scales = torch.randn(rows, blocks, 1).half().view(torch.uint8)
    values = torch.randint(256, (rows, blocks, BLOCK_BYTES[layout] - 2), dtype=torch.uint8)
    return torch.cat([scales, values], -1)


def dequantised(layout: str, blocks: Tensor) -> Tensor:
    scales, values = blocks[..., :2].contiguous().view(torch.float16), blocks[..., 2:]
    if layout == "q4_0":
        values = torch.cat([values & 0xF, values >> 4], -1) - 8
    return (values.view(torch.int8) * scales.float()).flatten(1)


def measure(layout: str, rounds: int) -> None:
    size = 4 * machine.last_level_cache()
    rows = size // (DEPTH // BLOCK * BLOCK_BYTES[layout]) + 1
    blocks, x = random_blocks(layout, rows, DEPTH // BLOCK), torch.randn(DEPTH)
    weights, square = dequantised(layout, blocks), torch.randn(MATMUL_SIDE, MATMUL_SIDE)
    ours = partial(kernfuse.load(EXAMPLES / f"matvec_{layout}.kf"), blocks, x)
    wanted = weights @ x
    torch.testing.assert_close(ours(), wanted, rtol=1e-4, atol=1e-5 * wanted.abs().max().item())

    copies = machine.copies(size)
    contenders = copies.copy()
    contenders.update(ours=ours, eager=lambda: weights @ x, matmul=lambda: square @ square)
    seconds = interleaved(contenders, rounds)
    moving = blocks.nbytes / (2 * size) * min(seconds[name] for name in copies)
    floor = max(moving, weights.numel() / MATMUL_SIDE**3 * seconds["matmul"])
    print(
        f"\n{layout}, {rows}x{DEPTH}: kernfuse {seconds['ours'] * 1e3:.2f} ms, "
        f"floor {floor * 1e3:.2f} ms, eager in f32 {seconds['eager'] * 1e3:.2f} ms"
    )
    report_target("time over the floor", seconds["ours"] / floor, 1.5, at_most=True)
    report_target("speed over eager in f32", seconds["eager"] / seconds["ours"], 2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantised", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="timed calls of each (default 15)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    restart_with({})
    torch.manual_seed(0)
    print(machine.description())
    for layout in BLOCK_BYTES:
        measure(layout, options.rounds)


if __name__ == "__main__":
    main()
