"""Times bf16 matrix products and attention on a GPU in eager, Inductor and kernfuse.

Eager calls cuBLAS and its own fused attention. Example: python -m bench.gpu_products
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import kernfuse
import torch
import torch.nn.functional as F

from bench.gpu_speed import Gpu, Rehearsal, medians
from bench.speed import print_line

CALLS = 4
MOST_ERROR = 1e-2  # of the result's norm

# A name, the function in PyTorch and in `.kf`, the shapes of a, b and c, and the FLOPs.
Problem = tuple[str, Callable[..., torch.Tensor], str, list[list[int]], float]


def problems(n: int, heads: int) -> list[Problem]:
    square, head = [n, n], [1, heads, n, 128]
    attention = partial(F.scaled_dot_product_attention, is_causal=True)
    causal = "scaled_dot_product_attention(a, b, c, is_causal=true)"
    return [
        ("matmul", lambda a, b: a @ b, "a @ b", [square] * 2, 2 * n**3),
        (
            "linear, then gelu",
            lambda a, b, c: F.gelu(F.linear(a, b, c)),
            "gelu(linear(a, b, c))",
            [square, square, [n]],
            2 * n**3,
        ),
        ("causal attention", lambda *qkv: attention(*qkv), causal, [head] * 3, 256 * heads * n**2),
    ]


def measure(problem: Problem, place: Gpu | Rehearsal, device: str, path: Path) -> bool:
    """Prints the problem's line, and returns whether the result is right."""
    name, function, formula, shapes, flops = problem
    parameters = ", ".join(f"{'abc'[i]}: bf16{shape}" for i, shape in enumerate(shapes))
    path.write_text(f"fn f({parameters}) {{ return {formula} }}")
    ours = kernfuse.load(path, device=device)
    args = [torch.randn(shape, device=place.device).bfloat16() for shape in shapes]
    wanted = function(*args).float()
    error = float((ours(*args).float() - wanted).norm() / wanted.norm())
    peer = torch.compile(function, backend=place.peer, fullgraph=True, dynamic=False)
    contenders: dict[str, Callable[..., object]] = {
        "eager": function,
        "Inductor": peer,
        "kernfuse": ours,
    }
    seconds = medians({k: place.timer([partial(f, *args)] * CALLS) for k, f in contenders.items()})
    rates = (f"{flops / time / 1e12:.0f}" for time in seconds.values())
    print_line(name, "x".join(map(str, shapes[0][-3:])), *rates, f"{error:.1e}")
    return error <= MOST_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_products", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "sim"], default="cuda", help="sim rehearses")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    place, sizes = (Gpu(), (4096, 32)) if device == "cuda" else (Rehearsal(), (16, 1))
    torch.manual_seed(0)
    print(f"{place.description}. Rates are in TFLOP/s, from median times.\n")
    print_line("problem", "shape", "eager", "Inductor", "kernfuse", "error")
    print_line("---", *["--:"] * 5)
    with tempfile.TemporaryDirectory() as folder:
        right = [measure(p, place, device, Path(folder) / "f.kf") for p in problems(*sizes)]
    if not all(right):
        raise SystemExit(f"\nWRONG: an error is above {MOST_ERROR} of the result's norm")


if __name__ == "__main__":
    main()
