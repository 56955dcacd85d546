"""Compiles three Triton kernels for sm_80, which needs no GPU: triton_kernels.py FOLDER

Writes NAME.ptx for each, and prints the bytes of shared memory that each needs, as JSON.
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, mask=columns < n, other=-float("inf"))
    top = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, top / tl.sum(top, axis=0), mask=columns < n)


@triton.jit
def layer_norm(x, w, b, y, n, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < n
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, axis=0) / n, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, axis=0) / n + eps)
    weight, bias = tl.load(w + columns, mask=inside), tl.load(b + columns, mask=inside)
    tl.store(y + at, centred * scale * weight + bias, mask=inside)


@triton.jit
def matmul(a, b, c, m, k, n, BLOCK: tl.constexpr):
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


# The kernel, its parameters' types, BLOCK, and the parameters that are multiples of 16.
KERNELS = [
    (softmax, "*fp32 *fp32 i32", 1024, []),
    (layer_norm, "*fp16 *fp16 *fp16 *fp16 i32 fp32", 1024, range(5)),
    (matmul, "*fp16 *fp16 *fp32 i32 i32 i32", 64, [0, 1, 2, 4, 5]),
]


def main(folder):
    shared = {}
    for kernel, types, block, multiples in KERNELS:
        signature = dict(zip(kernel.arg_names, [*types.split(), "constexpr"], strict=True))
        hints = {(at,): [["tt.divisibility", 16]] for at in multiples}
        source = ASTSource(kernel, signature, {"BLOCK": block}, hints)
        compiled = triton.compile(source, GPUTarget("cuda", 80, 32), {"num_warps": 4})
        (folder / f"{compiled.name}.ptx").write_text(compiled.asm["ptx"])
        shared[compiled.name] = compiled.metadata.shared
    print(json.dumps(shared))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
