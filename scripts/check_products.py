#!/usr/bin/env python3
"""Runs `kernfuse check` on every kind of product, convolution and attention, on every target.

Each kind is checked twice over: with sizes given at run time, through all suites, and with sizes
written in that leave partial tiles, at depths of 1, 30, 31, 33 and 63.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DEPTHS = 1, 30, 31, 33, 63
OTHER_TARGETS = "opencl", "fibers:gfx942", "fibers:apple7"
FEW_SUITES = "signed", "spikes", "position", "nonfinite"


class Kind(NamedTuple):
    """Capital letters are sizes, K being the depth. `T` is the dtype."""

    name: str
    parameters: str
    body: str
    dtypes: str = "f32"
    sizes: str = "B=2 M=67 N=131"  # where they are written in
    flags: str = ""


def product(name: str, a: str, b: str, body: str, dtypes: str = "f32", **more: str) -> Kind:
    return Kind(name, f"a: T[{a}], b: T[{b}]", body, dtypes, **more)


def convolution(name: str, x: str, w: str, body: str, dtypes: str = "f32") -> Kind:
    ranges = {"B": 3, "H": 19, "W": 35, "K": 65, "N": 70}
    flags = [f"--range {s}=1..{most}" for s, most in ranges.items() if s in x + w]
    sizes = "B=2 H=9 W=13 N=19"
    return Kind(name, f"x: T[{x}], w: T[{w}]", body, dtypes, sizes, " ".join(flags))


def attention(name: str, body: str, dtypes: str = "f32", more: str = "", q: str = "2, M") -> Kind:
    parameters = f"q: T[{q}, K], k: T[2, N, K], v: T[2, N, 24]{more}"
    flags = "--range K=1..129 --range N=1..1025" + " --range M=1..257" * ("M" in q)
    return Kind(name, parameters, body, dtypes, "M=37 N=71", flags)


def quantised(name: str) -> Kind:
    text = (ROOT / "examples" / f"matvec_{name}.kf").read_text()
    found = re.search(r"fn \w+\((.*)\) \{\n(.*)\n    return y\n\}", text, re.DOTALL)
    assert found
    parameters, body = (p.replace("rows", "N").replace("blocks", "K") for p in found.groups())
    return Kind(name, parameters, f"{body}\nreturn y", flags="--range K=1..129")


SDPA = "return scaled_dot_product_attention(q, k, v"
LAST = "x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)"
GRADIENTS = "dx, dw, db = convolution_backward"
KINDS = [
    product("mm", "M, K", "K, N", "return a @ b", "f32 f64 f16 bf16"),
    product("mm-tb", "M, K", "N, K", "return a @ b.T", "f32 bf16"),
    product("mm-ta", "K, M", "K, N", "return a.T @ b", "f32 f16"),
    product("mm-tab", "K, M", "N, K", "return (a.T @ b.T).T"),
    product("mm-strided", "M, 2 * K", "K + 1, N + 3", "return a[:, ::2] @ b[1:, 3:]"),
    product("mm-tf32", "M, K", "K, N", "return matmul(a, b, allow_tf32=true)"),
    product("bmm", "B, M, K", "B, K, N", "return a @ b", flags="--range B=1..5"),
    product("broadcast", "2, 1, M, K", "3, N, K", "return a @ b.mT", "bf16"),
    product("matvec", "N, K", "K", "return a @ b", "f32 bf16"),
    product("vecmat", "K", "K, N", "return a @ b", "f32 f16"),
    product("batched-matvec", "3, N, K", "3, K, 1", "return a @ b"),
    product("skinny", "3, K", "K, N", "return a @ b"),
    product("skinny-tb", "7, K", "N, K", "return a @ b.T"),
    product("few-results", "K, 9", "K, 20", "return a.T @ b"),
    Kind(
        "linear",
        "x: T[M, K], w: T[N, K], c: T[N], r: T[M, N]",
        "return f16(gelu(linear(x, w, c)) * 0.5 + r)",
        "f32 bf16",
    ),
    Kind("swiglu", "x: T[M, K], g: T[N, K], u: T[N, K]", "return silu(x @ g.T) * (x @ u.T)"),
    Kind("prologue", "x: T[M, K], s: T[K], w: T[K, N]", "return relu(x * s) @ abs(w)"),
    Kind(
        "fp8",
        "a: f8e4m3[M, K], b: f8e5m2[N, K], s: f32[M, 1], t: f32[1, N]",
        "return _scaled_mm(a, b.T, s, t, out_dtype=f32)",
    ),
    quantised("q4_0"),
    quantised("q8_0"),
    convolution("conv1d", "B, K, W", "N, K, 3", "return conv1d(x, w, stride=2, padding=2)"),
    convolution(
        "conv2d", "B, K, H, W", "N, K, 3, 3", "return relu(conv2d(x, w, padding=1))", "f32 bf16"
    ),
    convolution("conv3d", "1, K, 3, H, W", "N, K, 2, 1, 3", "return conv3d(x, w, padding=1)"),
    convolution("pointwise", "B, K, H, W", "N, K, 1, 1", "return conv2d(x, w)", "f64"),
    convolution(
        "channels-last",
        "B, H, W, K",
        "N, 3, 2, K",
        f"return conv2d({LAST}, stride=2, padding=1).permute(0, 2, 3, 1)",
        "f32 f16",
    ),
    convolution(
        "groups", "1, 2 * K, H, W", "18, K, 2, 2", "return conv2d(x, w, none, 1, 2, 3, groups=2)"
    ),
    convolution(
        "depthwise", "B, K, H, W", "K, 1, 3, 3", "return conv2d(x, w, padding=1, groups=K)"
    ),
    convolution(
        "depthwise-last",
        "B, H, W, K",
        "K, 3, 3, 1",
        f"return conv2d({LAST}, stride=2, padding=1, groups=K).permute(0, 2, 3, 1)",
    ),
    convolution("transposed1d", "B, K, W", "K, N, 4", "return conv_transpose1d(x, w, dilation=2)"),
    convolution(
        "transposed2d", "1, K, H, W", "K, N, 3, 3", "return conv_transpose2d(x, w, none, 2, 1, 1)"
    ),
    convolution(
        "transposed3d", "1, K, 2, 3, W", "K, N, 2, 2, 2", "return conv_transpose3d(x, w, stride=2)"
    ),
    Kind(
        "conv-backward",
        "dy: T[2, N, 5, W], x: T[2, K, 5, W], w: T[N, K, 3, 3]",
        f"{GRADIENTS}(dy, x, w, 1, 1, 1, false, 0, 1)\nreturn dx, dw, db",
        sizes="W=13 N=19",
        flags="--range W=1..35 --range K=1..65 --range N=1..70",
    ),
    Kind(
        "depthwise-backward",
        "dy: T[2, K, 7, W], x: T[2, K, 7, W], w: T[K, 1, 3, 3]",
        f"{GRADIENTS}(dy, x, w, 1, 1, 1, false, 0, K)\nreturn dx, dw, db",
        sizes="W=13",
        flags="--range W=1..35 --range K=1..65",
    ),
    attention("attention", f"{SDPA})", "f32 f64 f16"),
    attention("causal", f"{SDPA}, is_causal=true)", "f32 bf16"),
    attention("masked", f"{SDPA}, mask)", more=", mask: bool[M, N]"),
    attention("biased", f"{SDPA}, bias)", "bf16", ", bias: T[M, N]"),
    attention("grouped", f"{SDPA}, is_causal=true, enable_gqa=true)", q="4, M"),
    attention("decode", f"{SDPA}, enable_gqa=true)", "f32 bf16", q="8, 1"),
    attention("by-hand", "return softmax(q @ k.mT * 0.125, -1) @ v"),
    Kind(
        "attention-backward",  # Long ones keep no scores on the CPU.
        "q: T[2, M, 4], k: T[2, K + 8, 4], v: T[2, K + 8, 4], dy: T[2, M, 4]",
        "y, total = native_attention(q, k, v, is_causal=true)\n"
        "dq, dk, dv, dm = native_attention_backward(dy, y, total, q, k, v, is_causal=true)\n"
        "return dq, dk, dv",
        flags="--range K=1..257 --range M=1..129",
    ),
]


class Run(NamedTuple):
    name: str
    text: str
    flags: list[str]
    threads: int = 1


def source(kind: Kind, dtype: str, depth: int | None = None) -> str:
    values = {"T": dtype}
    if depth:
        values.update(re.findall(r"(\w)=(\d+)", f"{kind.sizes} K={depth}"))
    text = f"fn f({kind.parameters}) {{\n{kind.body}\n}}\n"
    return re.sub(r"(?<![.\w])[A-Z]\b", lambda size: values.get(size[0], size[0]), text)


def runs(everything: bool) -> Iterator[Run]:
    """Compilers for the other targets are slow, so most kinds take the depths there in turn.

    OpenCL's is the slowest, and sees one dtype of each kind.
    """
    few = [word for suite in FEW_SUITES for word in ("--suite", suite)]
    cases = [(kind, dtype) for kind in KINDS for dtype in kind.dtypes.split()]
    for number, (kind, dtype) in enumerate(cases):
        name = f"{kind.name}/{dtype}"
        # An sm_90 has matrix instructions for 16-bit floats that an sm_80 has not.
        chips = ["sim", *["sim:sm_80"] * (name in ("mm/f16", "mm-tb/bf16"))]
        for device in "cpu", *chips:
            flags = ["--device", device, *kind.flags.split()]
            yield Run(f"{name}/{device}", source(kind, dtype), flags, 1 + number % 3)
        for at, device in enumerate(["cpu", *chips, *OTHER_TARGETS]):
            if dtype == "f64" and device.endswith("apple7"):  # Metal has none.
                continue
            in_turn = device in OTHER_TARGETS and not everything
            if in_turn and device == "opencl" and not kind.dtypes.startswith(dtype):
                continue
            in_turn &= name not in ("mm/f32", "conv2d/f32", "causal/f32")
            for depth in [DEPTHS[(number + at) % len(DEPTHS)]] if in_turn else DEPTHS:
                flags = ["--device", device, *few]
                yield Run(f"{name}/{device}/K={depth}", source(kind, dtype, depth), flags)


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def passes(run: Run, command: Path, folder: Path) -> bool:
    stem = re.sub(r"\W", "_", run.name)
    (folder / f"{stem}.kf").write_text(run.text)
    words = [str(command), "check", f"{stem}.kf", "--save", f"{stem}.safetensors", *run.flags]
    environment = {
        "KERNFUSE_CACHE_DIR": str(folder / "cache"),
        "KERNFUSE_TEST_FIBERS": str(ROOT / "tests/fibers/compile"),
        "OMP_WAIT_POLICY": "passive",
        **os.environ,
        "OMP_NUM_THREADS": str(run.threads),
    }
    start = cpu_seconds()
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    said = (result.stdout + result.stderr).splitlines()
    if result.returncode:
        print(f"{run.name}: FAILED with status {result.returncode}: {' '.join(words[1:])}")
        print("\n".join(f"    {line}" for line in said if not line.endswith("passed")), flush=True)
    else:
        print(f"{run.name}: {said[-1]}, {cpu_seconds() - start:.1f} s", flush=True)
    return not result.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="", help="of a run's name")
    parser.add_argument("--everything", action="store_true", help="on the other targets too")
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="and skip what passed there")
    options = parser.parse_args()
    command = Path(os.environ.get("KERNFUSE_COMMAND", ROOT / "build" / "kernfuse")).resolve()
    chosen = [run for run in runs(options.everything) if re.search(options.only, run.name)]
    if not chosen:
        parser.error(f"no run matches {options.only!r}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        record = folder / "passed.json"
        passed = set(json.loads(record.read_text()) if record.exists() else [])
        for run in chosen:
            if run.name not in passed and passes(run, command, folder):
                passed.add(run.name)
                record.write_text(json.dumps(sorted(passed)))
    failed = [run.name for run in chosen if run.name not in passed]
    print(
        f"{len(chosen) - len(failed)} of {len(chosen)} passed, in {cpu_seconds():.0f} CPU seconds"
    )
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
