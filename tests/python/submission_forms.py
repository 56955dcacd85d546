"""The forms that the tests' submissions take. Those that share C++ also share its build."""

import json
import textwrap


def model(forward, before="", init="pass", arguments="x"):
    return f"""import torch
import torch.nn as nn
{before}

class ModelNew(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
{textwrap.indent(init, " " * 8)}

    def forward(self, {arguments}):
{textwrap.indent(forward, " " * 8)}
"""


def inline(cuda, declaration="torch::Tensor run(torch::Tensor x);", more="functions=['run']"):
    return f'''from torch.utils.cpp_extension import load_inline

extension = load_inline("candidate", r"""{declaration}""", r"""{cuda}""", {more})
'''


def solution(files, language, entry, **spec):
    sources = [{"path": path, "content": content} for path, content in files.items()]
    spec = {"languages": [language], "target_hardware": ["LOCAL"], "entry_point": entry, **spec}
    return json.dumps(
        {"name": "s", "definition": "d", "author": "tests", "spec": spec, "sources": sources}
    )


TRITON = "import torch\nimport triton\nimport triton.language as tl\n"


def triton_map(value, mask="at < n", decorator="", block=", BLOCK=1024"):
    """Defines `mapped`, which stores `value` of `v`."""
    return f"""{TRITON}
{decorator}
@triton.jit
def map_kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=at < n)
    tl.store(y + at, {value}, mask={mask})


def mapped(x, y=None):
    assert x.is_cuda and x.device.type == "cuda"
    y = torch.empty_like(x) if y is None else y
    map_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel(){block})
    return y
"""


def triton_rows(body, other="0.0", shape="x.shape", dtype="x.dtype"):
    """Defines `by_rows`. `body` has a row in `v`, and the further tensors `w` and `b`."""
    return f"""{TRITON}

@triton.jit
def row_kernel(x, w, b, y, n, eps, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    inside = at < n
    v = tl.load(x + row * n + at, mask=inside, other={other}).to(tl.float32)
{textwrap.indent(body, "    ")}


def by_rows(x, w=None, b=None, eps=1e-5, y=None):
    y = torch.empty({shape}, dtype={dtype}, device="cuda") if y is None else y
    row_kernel[(len(x),)](x, w, b, y, x.shape[1], eps, triton.next_power_of_2(x.shape[1]))
    return y
"""


def triton_product(operands="a, b, input_precision='ieee'", depth="k"):
    return f"""{TRITON}

@triton.jit
def product_kernel(x, y, z, n, k):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    columns = tl.program_id(1) * 16 + tl.arange(0, 16)
    total = tl.zeros((16, 16), tl.float32)
    for start in range(0, {depth}, 16):
        inner = start + tl.arange(0, 16)
        a = tl.load(x + rows[:, None] * k + inner[None, :])
        b = tl.load(y + inner[:, None] * n + columns[None, :])
        total += tl.dot({operands})
    tl.store(z + rows[:, None] * n + columns[None, :], total)


def product(x, y):
    z = x.new_empty(len(x), y.shape[1])
    product_kernel[len(x) // 16, y.shape[1] // 16](x, y, z, y.shape[1], len(y))
    return z
"""


def stored(value):
    return f"tl.store(y + row * n + at, {value}, mask=inside)"


def layer_norm(result, eps="eps"):
    centred = "c = tl.where(inside, v - tl.sum(v) / n, 0.0)"
    normal = f"h = c * tl.rsqrt(tl.sum(c * c) / n + {eps})"
    return triton_rows(f"{centred}\n{normal}\n{stored(result)}")


def rms_norm(result="h * tl.load(w + at)", eps="eps", after=""):
    kernel = triton_rows(f"h = v * tl.rsqrt(tl.sum(v * v) / n + {eps})\n{stored(result)}")
    run = f"\n\ndef run(x, w, eps, y):\n    by_rows(x, w, None, eps, y)\n    {after}\n"
    return solution({"kernel.py": kernel + run}, "triton", "kernel.py::run")


def swiglu(value="g * tl.sigmoid(g) * u"):
    kernel = triton_rows(f"g, u = v, tl.load(w + row * n + at)\n{stored(value)}")
    run = "\n\ndef run(gate, up, y):\n    by_rows(gate, up, y=y)\n"
    return solution({"kernel.py": kernel + run}, "triton", "kernel.py::run")


# Building blocks that a submission's Python puts together, rightly or not.
PARTS = inline(
    """
__global__ void clamp(const float *x, float *y, long n, float low, float high) {
    long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (i < n) y[i] = fminf(fmaxf(x[i], low), high);
}

__device__ float block_sum(float v) {
    __shared__ float parts[32];
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = v;
    __syncthreads();
    v = 0;
    for (int i = 0; i < blockDim.x / 32; i++) v += parts[i];
    return v;
}

__global__ void row_totals(const float *x, const float *peaks, float *totals, int n) {
    const float *row = x + blockIdx.x * (long)n;
    float total = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) total += expf(row[i] - peaks[blockIdx.x]);
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

__global__ void row_peaks(const float *x, float *peaks, int n, float peak) {
    for (int i = threadIdx.x; i < n; i += 32) peak = fmaxf(peak, x[blockIdx.x * (long)n + i]);
    for (int d = 16; d; d /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, d));
    peaks[blockIdx.x] = peak;
}

__global__ void divide(const float *x, const float *peaks, const float *totals, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (i < n) y[row * (long)n + i] = expf(x[row * (long)n + i] - peaks[row]) / totals[row];
}

__global__ void accumulate(const float *x, float *sums, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float part = block_sum(i < n ? x[blockIdx.y * (long)n + i] : 0);
    if (threadIdx.x == 0) atomicAdd(sums + blockIdx.y, part);
}

#define AT(t) t.data_ptr<float>()
void clamped(torch::Tensor x, torch::Tensor y, double low, double high, int64_t blocks) {
    clamp<<<blocks ? blocks : (x.numel() + 255) / 256, 256>>>(AT(x), AT(y), x.numel(), low, high);
}

torch::Tensor peaks(torch::Tensor x, double start) {
    auto y = torch::empty({x.size(0)}, x.options());
    row_peaks<<<x.size(0), 32>>>(AT(x), AT(y), x.size(1), start);
    return y;
}

torch::Tensor softmax_by(torch::Tensor x, torch::Tensor peaks) {
    int rows = x.size(0), n = x.size(1);
    auto totals = torch::empty_like(peaks), y = torch::empty_like(x);
    row_totals<<<rows, 256>>>(AT(x), AT(peaks), AT(totals), n);
    divide<<<dim3((n + 255) / 256, rows), 256>>>(AT(x), AT(peaks), AT(totals), AT(y), n);
    return y;
}

void add_rows(torch::Tensor x, torch::Tensor sums) {
    accumulate<<<dim3((x.size(1) + 255) / 256, x.size(0)), 256>>>(AT(x), AT(sums), x.size(1));
}
""",
    """
void clamped(torch::Tensor x, torch::Tensor y, double low, double high, int64_t blocks);
torch::Tensor peaks(torch::Tensor x, double start);
torch::Tensor softmax_by(torch::Tensor x, torch::Tensor peaks);
void add_rows(torch::Tensor x, torch::Tensor sums);
""",
    "functions=['clamped', 'peaks', 'softmax_by', 'add_rows']",
) + (
    """INF = float("inf")


def clamp(x, low=0.0, high=INF, y=None, blocks=0):
    y = torch.empty_like(x) if y is None else y
    extension.clamped(x, y, low, high, blocks)
    return y


def row_sums(x, start=torch.zeros):
    sums = start(len(x), device=x.device)
    extension.add_rows(x, sums)
    return sums
"""
)


def of_parts(forward, **more):
    return model(forward, PARTS, **more)
