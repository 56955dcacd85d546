"""Compiles Triton kernels for sm_90a, which needs no GPU: triton_hopper.py FOLDER

Writes NAME.ptx for each, and prints as JSON how to run it against hopper.kf.
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton_kernels import matmul


@triton.jit
def product(a, b, c, m, k, n, TILE: tl.constexpr, LAYOUT: tl.constexpr, WAY: tl.constexpr):
    M: tl.constexpr = TILE[0]
    N: tl.constexpr = TILE[1]
    K: tl.constexpr = TILE[2]
    if LAYOUT[0]:
        lefts = tl.make_tensor_descriptor(a, [k, m], [m, 1], [K, M])
    else:
        lefts = tl.make_tensor_descriptor(a, [m, k], [k, 1], [M, K])
    if LAYOUT[1]:
        rights = tl.make_tensor_descriptor(b, [n, k], [k, 1], [N, K])
    else:
        rights = tl.make_tensor_descriptor(b, [k, n], [n, 1], [K, N])
    results = tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, N])
    row, column = tl.program_id(1) * M, tl.program_id(0) * N
    total = tl.zeros(
        (M, N), tl.int32 if WAY == "i32" else tl.float16 if WAY == "f16" else tl.float32
    )
    for at in tl.range(0, k, K, warp_specialize=WAY == "specialised"):
        left = lefts.load([at, row]).T if LAYOUT[0] else lefts.load([row, at])
        right = rights.load([column, at]).T if LAYOUT[1] else rights.load([at, column])
        if WAY == "relu":
            left = tl.maximum(left, 0).to(left.dtype)
        if WAY == "tf32":
            left, right = left.to(tl.float32), right.to(tl.float32)
        if WAY == "f16":
            left, right = (left > 0).to(tl.float16), (right > 0).to(tl.float16)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    results.store([row, column], total.to(tl.float32))


@triton.jit
def twice(x, y, p, q, r, s, n, BOX: tl.constexpr):
    big, small = r * s * n, s * n
    sources = tl.make_tensor_descriptor(x, [p, q, r, s, n], [q * big, big, small, n, 1], BOX)
    targets = tl.make_tensor_descriptor(y, [p, q, r, s, n], [q * big, big, small, n, 1], BOX)
    corner = [2 * tl.program_id(0), 2 * tl.program_id(1), 0, 2 * tl.program_id(2), 0]
    box = sources.load(corner)
    targets.store(corner, box)
    targets.atomic_add(corner, box)


# The function of hopper.kf, the types of A and B, the tile, which are transposed, the way, options.
PRODUCTS = {
    "plain": ("f16_nn", "fp16 fp16", (64, 64, 64), (0, 0), "", {}),
    "wide": ("f16_nn", "fp16 fp16", (128, 256, 32), (0, 0), "", {"num_warps": 8}),
    "transposed": ("f16_tt", "fp16 fp16", (64, 32, 16), (1, 1), "", {}),
    "narrow": ("bf16_tn", "bf16 bf16", (64, 16, 32), (1, 0), "", {}),
    "registers": ("bf16_relu", "bf16 bf16", (64, 32, 32), (0, 1), "relu", {}),
    "tf32": ("f16_nn", "fp16 fp16", (64, 32, 16), (0, 0), "tf32", {}),
    "f16_sums": ("f16_signs", "fp16 fp16", (64, 32, 32), (0, 1), "f16", {}),
    "fp8": ("fp8_nt", "fp8e4nv fp8e5", (64, 32, 64), (0, 1), "", {}),
    "i8": ("i8_nt", "i8 i8", (64, 32, 128), (0, 1), "i32", {}),
    "cluster": ("f16_nn", "fp16 fp16", (128, 64, 32), (0, 0), "", {"num_ctas": 2}),
    "specialised": ("f16_nn", "fp16 fp16", (128, 128, 64), (0, 0), "specialised", {}),
}


def build(path, kernel, types, constants, grid, options=None, aligned=True):
    """Returns the launch's text, with `maps` as the scratch memory for tensor maps."""
    types = types.split()
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = {(at,): [["tt.divisibility", 16]] for at in range(len(types) if aligned else 0)}
    source = ASTSource(kernel, signature, constants, hints)
    compiled = triton.compile(
        source, GPUTarget("cuda", 90, 32), {"num_warps": 4, **(options or {})}
    )
    path.write_text(compiled.asm["ptx"])
    facts = compiled.metadata
    arguments = ", ".join(kernel.arg_names[: len(types)])
    blocks = ", ".join([f"{facts.num_ctas} * ({grid[0]})", *grid[1:]])
    sizes = f"dim3({blocks}), {32 * facts.num_warps}, {facts.shared}"
    return f"{compiled.name}<<<{sizes}>>>({arguments}, maps, null)"


def tiles(m, n):
    return [f"(n + {n - 1}) / {n}", f"(m + {m - 1}) / {m}"]


def main(folder):
    runs = {}
    for name, (function, types, tile, layout, way, options) in PRODUCTS.items():
        types = "*{} *{} *fp32 i32 i32 i32".format(*types.split())
        constants = {"TILE": tile, "LAYOUT": layout, "WAY": way}
        launch = build(folder / f"{name}.ptx", product, types, constants, tiles(*tile[:2]), options)
        runs[name] = function, "m=144 k=400 n=80", launch
    for name, sizes in [("staged", "m=80 k=176 n=80"), ("odd", "m=515 k=1027 n=259")]:
        types, path = "*fp16 *fp16 *fp32 i32 i32 i32", folder / f"{name}.ptx"
        launch = build(path, matmul, types, {"BLOCK": 64}, tiles(64, 64), aligned=name != "odd")
        runs[name] = "f16_nn", sizes, launch
    types = "*i32 *i32 i32 i32 i32 i32 i32"
    launch = build(
        folder / "boxes.ptx",
        twice,
        types,
        {"BOX": (2, 2, 4, 2, 16)},
        ["2", "2", "3"],
        aligned=False,
    )
    runs["boxes"] = "twice", "p=3 q=4 r=3 s=5 n=12", launch
    print(json.dumps(runs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
