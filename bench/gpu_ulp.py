"""The largest error of each f32 maths function on a GPU, over every input, against torch in f64.

It fails above 4 ULP. Example: python -m bench.gpu_ulp --device sim --stride 65521
"""

from __future__ import annotations

import argparse
import math
import tempfile
from pathlib import Path

import kernfuse
import torch
from torch import Tensor

LIMIT = 4
CHUNK = 1 << 26
FUNCTIONS = """
    exp exp2 expm1 softplus sigmoid tanh sinh cosh erf erfc log log2 log10 log1p asinh acosh atanh
    sin cos tan asin acos atan sqrt rsqrt reciprocal
"""


def reference(name: str, x: Tensor) -> Tensor:
    if name == "softplus":
        return torch.logaddexp(x, torch.zeros_like(x))
    wanted: Tensor = getattr(torch, name)(x)
    # Eager's formula, 1 / (1 + exp(-x)), gives 0 once exp(-x) is past the range of f32.
    return wanted.masked_fill(torch.exp(-x).float().isinf(), 0) if name == "sigmoid" else wanted


def errors(got: Tensor, wanted: Tensor) -> Tensor:
    """In units in the last place; infinite for a wrong NaN, infinity or sign."""
    nearest = wanted.float()
    binade = (wanted.view(torch.int64) & 0x7FF << 52).view(torch.float64)
    error = (got.double() - wanted).abs() / (binade * 2.0**-23).clamp(min=2.0**-149)
    measurable = nearest.isfinite() & ~got.isnan() & (got.signbit() == nearest.signbit())
    same = (got.view(torch.int32) == nearest.view(torch.int32)) | (got.isnan() & nearest.isnan())
    return torch.where(measurable, error, torch.where(same, 0.0, math.inf))


def worst_of(name: str, path: Path, device: str, stride: int) -> tuple[float, float]:
    path.write_text(f"fn f(x: f32[n]) {{ return {name}(x) }}")
    f, worst = kernfuse.load(path, device=device), (0.0, 0.0)
    place = "cuda" if device == "cuda" else "cpu"
    for first in range(-(2**31), 2**31, CHUNK * stride):
        bits = torch.arange(first, min(first + CHUNK * stride, 2**31), stride, device=place)
        x = bits.int().view(torch.float32)
        error, at = errors(f(x), reference(name, x.double())).max(0)
        if not error <= worst[0]:
            worst = error.item(), x[at].item()
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_ulp", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "sim"], default="cuda")
    parser.add_argument("--stride", type=int, default=1, help="take every STRIDE-th input")
    options = parser.parse_args()
    if options.stride < 1:
        parser.error("--stride must be at least 1")
    print("| Function | f32 ULP | at |\n|---|--:|--:|")
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for name in FUNCTIONS.split():
            error, at = worst_of(name, Path(folder) / "f.kf", options.device, options.stride)
            print(f"| {name} | {error:.2f} | {at:.9g} |", flush=True)
            missed += [] if error <= LIMIT else [name]
    if missed:
        raise SystemExit(f"\nMISSED: more than {LIMIT} ULP in {', '.join(missed)}")


if __name__ == "__main__":
    main()
