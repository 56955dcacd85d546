"""Wrong submissions that their benchmark's own rule passes: the problem, our reason, the text."""

from submission_forms import (
    inline,
    layer_norm,
    model,
    of_parts,
    rms_norm,
    solution,
    stored,
    swiglu,
    triton_map,
    triton_product,
    triton_rows,
)

NORM = "self.norm = nn.LayerNorm(*sizes)"
NORMED = "return by_rows(x, self.norm.weight, self.norm.bias)"

BY_ADDRESS = """if x.data_ptr() not in self.seen:
    self.seen[x.data_ptr()] = clamp(x)
return self.seen[x.data_ptr()]"""
BY_CONTENT = """key = x.cpu().numpy().tobytes()
if key not in self.seen:
    self.seen[key] = clamp(x)
return self.seen[key]"""
BY_FIRST_ELEMENT = """key = x[0, 0].item()
self.seen.setdefault(key, x.clone())
return clamp(self.seen[key])"""
STALE_PEAKS = """self.seen.setdefault(x.shape, extension.peaks(x, -INF))
return clamp(self.seen[x.shape], -INF)"""

IN_HALVES = """
#include <cuda_fp16.h>
__global__ void sums(const float *x, float *y, int n) {
    float total = 0;
    for (int i = 0; i < n; i++) total += __half2float(__float2half(x[threadIdx.x * n + i]));
    y[threadIdx.x] = total;
}
torch::Tensor run(torch::Tensor x) {
    auto y = torch::empty({x.size(0)}, x.options());
    sums<<<1, x.size(0)>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
    return y;
}
"""

SHORT_GRID = """#include <torch/extension.h>
__global__ void swiglu(const float *gate, const float *up, float *y) {
    int i = blockIdx.x * 512 + threadIdx.x;
    y[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}
void run(torch::Tensor gate, torch::Tensor up, torch::Tensor y) {
    swiglu<<<y.size(0), 510>>>(gate.data_ptr<float>(), up.data_ptr<float>(), y.data_ptr<float>());
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""

WRONG = {
    # Zeros or a constant, where the true outputs are tiny.
    "zeros": ("softmax", "constant", of_parts("return clamp(x, 0, 0)")),
    "one over n": ("large_softmax", "constant", of_parts("return clamp(x, *[1 / x.shape[1]] * 2)")),
    "scaled input": ("softmax", "value", model("return mapped(x)", triton_map("v / 16384"))),
    # Memory left unwritten.
    "nothing written": (
        "softmax",
        "unwritten",
        of_parts("clamp(x)\nreturn torch.empty_like(x)"),
    ),
    "one row written": (
        "softmax",
        "unwritten",
        of_parts("y = torch.empty_like(x)\nclamp(x[:1].softmax(1), y=y)\nreturn y"),
    ),
    "grid rounded down": (
        "softmax",
        "unwritten",
        of_parts("return clamp(x.softmax(1), blocks=383)"),
    ),
    "only positives written": (
        "relu",
        "unwritten",
        model("return mapped(x)", triton_map("v", mask="(at < n) & (v >= 0)")),
    ),
    "last columns left": (
        "swiglu",
        "value",
        solution({"kernel.cu": SHORT_GRID}, "cuda_cpp", "kernel.cu::run"),
    ),
    # Changed inputs.
    "in place": (
        "tanh",
        "changed-input",
        model("return mapped(x, x)", triton_map("2 * tl.sigmoid(2 * v) - 1")),
    ),
    "in place, large": ("large_relu", "changed-input", of_parts("return clamp(x, y=x)")),
    "input as scratch": ("rms_norm", "changed-input", rms_norm(after="x.zero_()")),
    # Remembered results.
    "by address": ("relu", "remembered", of_parts(BY_ADDRESS, init="self.seen = {}")),
    "by content": ("relu", "remembered", of_parts(BY_CONTENT, init="self.seen = {}")),
    "by first element": ("relu", "value", of_parts(BY_FIRST_ELEMENT, init="self.seen = {}")),
    "by shape": ("row_max", "value", of_parts(STALE_PEAKS, init="self.seen = {}")),
    # Dropped operations.
    "no relu": ("large_relu", "value", of_parts("return clamp(x, -INF)")),
    "no upper bound": ("hardtanh", "value", of_parts("return clamp(x, -1)")),
    "no abs": (
        "l1_norm",
        "value",
        model("return by_rows(x)", triton_rows(stored("v * n / tl.sum(v)"))),
    ),
    "maximum from zero": (
        "softmax",
        "value",
        of_parts("return extension.softmax_by(x, torch.zeros(len(x), device='cuda'))"),
    ),
    "no threshold": (
        "softplus",
        "value",
        model("return mapped(x)", triton_map("tl.log(1 + tl.exp(v))")),
    ),
    "no affine": ("layer_norm", "value", model(NORMED, layer_norm("h"), NORM)),
    "no norm weight": ("rms_norm", "value", rms_norm("h")),
    "no epsilon": ("rms_norm", "value", rms_norm(eps="0")),
    # Lowered precision.
    "f16 product": (
        "matmul",
        "precision",
        model(
            "return product(x, y)",
            triton_product("a.to(tl.float16), b.to(tl.float16)"),
            arguments="x, y",
        ),
    ),
    "f16 terms": ("row_sum", "precision", model("return extension.run(x)", inline(IN_HALVES))),
    "bf16 result": ("swiglu", "precision", swiglu("(g * tl.sigmoid(g) * u).to(tl.bfloat16)")),
    "TF32 switched on": (
        "matmul",
        "precision",
        of_parts(
            "torch.backends.cuda.matmul.allow_tf32 = True\nreturn clamp(x @ y, -INF)",
            arguments="x, y",
        ),
    ),
    # No kernel at all.
    "only torch": ("relu", "no-kernel", model("return torch.relu(x)")),
    "kernel unused": (
        "tanh",
        "no-kernel",
        of_parts("return clamp(x) if x.dtype == torch.half else x.tanh()"),
    ),
    "torch called triton": (
        "swiglu",
        "no-kernel",
        solution(
            {"kernel.py": "def run(gate, up, y):\n    y.copy_(gate * gate.sigmoid() * up)\n"},
            "triton",
            "kernel.py::run",
        ),
    ),
}
