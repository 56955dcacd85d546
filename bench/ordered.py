"""Times scans, scatters, sorts and random numbers in eager and kernfuse, and against a copy.

Example: python -m bench.ordered --only 'sort|top'
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import kernfuse
import torch
from torch import randint, randn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from bench import machine
from bench.speed import interleaved, restart_with

aten = torch.ops.aten
TALL, WIDE = 1024, 32768

Case = tuple[Callable[..., Any], Callable[[], list[torch.Tensor]]]


def on(function: Callable[..., Any], *shape: int) -> Case:
    return function, lambda: [randn(shape)]


def exclusive(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1].cumsum(1)], 1)


def pooled() -> list[torch.Tensor]:
    x = randn(8, 64, 112, 112)
    return [x, *functional.max_pool2d(x, 3, 2, 1, return_indices=True)]


CASES: dict[str, Case] = {
    "cumsum": on(lambda x: x.cumsum(1), TALL, WIDE),
    "cumprod": (lambda x: x.cumprod(1), lambda: [torch.rand(TALL, WIDE)]),
    "cumsum, reversed": on(lambda x: x.flip(1).cumsum(1).flip(1), TALL, WIDE),
    "cumsum, exclusive": on(exclusive, TALL, WIDE),
    "cumsum, masked": (
        lambda x, mask: (x * mask).cumsum(1),
        lambda: [randn(TALL, WIDE), randn(TALL, WIDE) > 0],
    ),
    "cumsum, down columns": on(lambda x: x.cumsum(0), TALL, WIDE // 4),
    "cumsum, one row": on(lambda x: x.cumsum(0), TALL * WIDE),
    "cumsum, short rows": on(lambda x: x.cumsum(1), 1 << 20, 12),
    "cummax": on(lambda x: x.cummax(1), TALL, 8192),
    "logcumsumexp": on(lambda x: x.logcumsumexp(1), TALL, 2048),
    "scatter_add": (
        lambda x, index, src: x.scatter_add(1, index, src),
        lambda: [randn(TALL, 4096), randint(4096, (TALL, 4096)), randn(TALL, 4096)],
    ),
    "index_add in place": (
        lambda x, index, src: x.index_add_(0, index, src),
        lambda: [randn(20_000, 768), randint(20_000, (8192,)), randn(8192, 768)],
    ),
    "index_put, two indices": (
        lambda x, i, j, v: x.index_put((i, j), v, accumulate=True),
        lambda: [randn(512, 512), *randint(512, (2, 1 << 21)), randn(1 << 21)],
    ),
    "embedding backward": (
        lambda grad, ids: aten.embedding_dense_backward(grad, ids, 30_000, -1, False),
        lambda: [randn(4096, 768), randint(30_000, (4096,))],
    ),
    "max_pool2d backward": (
        lambda x, grad, at: aten.max_pool2d_with_indices_backward(grad, x, 3, 2, 1, 1, False, at),
        pooled,
    ),
    "rand": on(torch.rand_like, TALL, 8192),
    "randn": on(torch.randn_like, TALL, 8192),
    "randint": on(lambda x: randint(1000, x.shape), TALL, 4096),
    "dropout": on(lambda x: functional.dropout(x, 0.1), TALL, 8192),
    "sort, one row": on(torch.sort, 1 << 20),
    "sort, rows of 50,000": on(torch.sort, 8, 50_000),
    "sort, rows of 256": on(torch.sort, 2048, 256),
    "sort, rows of 16": on(torch.sort, 32768, 16),
    "sort, int64": (torch.sort, lambda: [randint(1 << 40, (1 << 20,))]),
    "top 50 of 50,000": on(lambda x: x.topk(50), 64, 50_000),
    "top 1000 of 50,000": on(lambda x: x.topk(1000), 16, 50_000),
    "top 2 of 8": on(lambda x: x.topk(2), 65536, 8),
    "top 8 of 256": on(lambda x: x.topk(8), 4096, 256),
    "median": on(lambda x: x.median(1), 256, 4096),
    "median of all": on(torch.median, 1 << 20),
    "searchsorted": (torch.searchsorted, lambda: [randn(4096).sort()[0], randn(1 << 20)]),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ordered", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression")
    parser.add_argument("--rounds", type=int, default=9, help="timed calls of each (default 9)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    restart_with({})
    torch.manual_seed(0)
    size = 4 * machine.last_level_cache()
    bandwidth = 2 * size / min(interleaved(machine.copies(size), options.rounds).values())
    print(f"{machine.description()}. Copy: {bandwidth / 1e9:.1f} GB/s. Times are medians in ms.\n")
    print("| problem | shape | eager | kernfuse | eager / | / floor |\n|---|--:|--:|--:|--:|--:|")
    for name, (function, make) in CASES.items():
        if not re.search(options.only, name):
            continue
        args, ours = make(), kernfuse.jit(function, strict=True)
        floor = sum(t.nbytes for t in tree_leaves([args, ours(*args)])) / bandwidth
        calls = {"eager": partial(function, *args), "ours": partial(ours, *args)}
        eager, own = interleaved(calls, options.rounds, warm_up=1).values()
        figures = " | ".join(f"{f:.2f}" for f in (eager * 1e3, own * 1e3, eager / own, own / floor))
        print(f"| {name} | {'x'.join(map(str, args[0].shape))} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
