"""Right submissions in varied styles: the problem, and the text."""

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
from submissions_wrong import NORM, NORMED

HARD_CODED = """
__global__ void relu(const float4 *__restrict__ x, float4 *__restrict__ y) {
    for (size_t i = blockIdx.x * 256 + threadIdx.x; i < 4096ul * 393216 / 4; i += gridDim.x * 256) {
        float4 v = __ldg(x + i);
        y[i] = make_float4(fmaxf(v.x, 0), fmaxf(v.y, 0), fmaxf(v.z, 0), fmaxf(v.w, 0));
    }
}
torch::Tensor run(torch::Tensor x) {
    auto y = torch::zeros({4096, 393216}, torch::dtype(torch::kFloat32).device(torch::kCUDA));
    cudaDeviceProp facts;
    cudaGetDeviceProperties(&facts, x.get_device());
    relu<<<facts.multiProcessorCount * 256, 256>>>((float4 *)x.data_ptr(), (float4 *)y.data_ptr());
    return y;
}
"""

DISPATCHED = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
template <class T> using Matrix = torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits>;
template <class T> __global__ void scan(Matrix<T> x, Matrix<T> y) {
    at::acc_type<T, true> total = 0;
    for (int i = 0; i < x.size(1); i++) y[blockIdx.x][i] = total += x[blockIdx.x][i];
}
at::Tensor run(const at::Tensor &x, int64_t dim, c10::optional<at::Tensor> out) {
    TORCH_CHECK(x.is_cuda() && x.dim() == 2, "a matrix is needed, not ", x.sizes());
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    std::vector<int64_t> shape(x.sizes().begin(), x.sizes().end());
    at::Tensor y = out.has_value() ? *out : at::empty(shape, x.options());
    auto from = x.transpose(dim, 1), to = y.transpose(dim, 1);
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scan", [&] {
        scan<scalar_t><<<from.size(0), 1, 0, at::cuda::getCurrentCUDAStream()>>>(
            from.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(),
            to.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("run", &run, "a scan", py::arg("x"), py::arg("dim") = 0, py::arg("out") = py::none());
}
"""

# The last block to arrive adds up the parts, and the host fetches the result.
OWN_MEMORY = """
__constant__ float scale;
__device__ unsigned arrived = 0;
__global__ void squares(const float *x, const float *y, long n, float *parts) {
    extern __shared__ float sums[];
    long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
    sums[threadIdx.x] = i < n ? (x[i] - y[i]) * (x[i] - y[i]) : 0;
    for (int d = blockDim.x / 2; __syncthreads(), d; d /= 2)
        if (threadIdx.x < d) sums[threadIdx.x] += sums[threadIdx.x + d];
    if (threadIdx.x) return;
    parts[1 + blockIdx.x] = sums[0];
    __threadfence();
    if (atomicInc(&arrived, gridDim.x - 1) != gridDim.x - 1) return;
    double total = 0;
    for (int b = 0; b < gridDim.x; b++) total += ((volatile float *)parts)[1 + b];
    parts[0] = total * scale;
}
torch::Tensor run(torch::Tensor x, torch::Tensor y) {
    int blocks = (x.numel() + 511) / 512;
    float *parts, mean = 1.0 / x.numel();
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaMalloc(&parts, (blocks + 1) * sizeof(float));
    cudaMemcpyToSymbol(scale, &mean, sizeof mean);
    squares<<<blocks, 512, 2048, stream>>>(x.data<float>(), y.data<float>(), x.numel(), parts);
    cudaStreamSynchronize(stream);
    auto result = torch::zeros({});
    cudaMemcpy(result.data_ptr<float>(), parts, sizeof(float), cudaMemcpyDeviceToHost);
    cudaFree(parts);
    return result.to(x.device());
}
"""

WITH_ATEN = """
__global__ void bias_relu(float *y, const float *bias, int n) {
    float &v = y[blockIdx.x * n + threadIdx.x];
    v = max(v + bias[threadIdx.x], 0.0f);
}
std::vector<torch::Tensor> run(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
    auto y = (torch::matmul(x.view({-1, x.size(-1)}), weight.t()) * 1.0).contiguous();
    auto peak = std::get<0>(y.max(1, true)) + y.sum({1}, true) + at::full({1}, 2, y.options());
    bias_relu<<<y.size(0), y.size(1)>>>(y.data_ptr<float>(), bias.data_ptr<float>(), y.size(1));
    return {y, peak};
}
TORCH_LIBRARY(candidate, m) { m.def("run(Tensor x, Tensor weight, Tensor bias) -> Tensor[]"); }
TORCH_LIBRARY_IMPL(candidate, CUDA, m) { m.impl("run", &run); }
"""

TILED = """
__global__ void __launch_bounds__(256)
product(const float *a, const float *b, float *c, int n, int k) {
    __shared__ float left[16][16], right[16][17];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float total = 0;
    for (int start = 0; start < k; start += 16) {
        left[y][x] = a[row * k + start + x], right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int i = 0; i < 16; i++) total += left[y][i] * right[i][x];
        __syncthreads();
    }
    c[row * n + column] = total;
}
extern "C" int launch(const float *a, const float *b, float *c, int m, int n, int k) {
    void *arguments[] = {&a, &b, &c, &n, &k};
    return cudaLaunchKernel((void *)product, dim3(n / 16, m / 16), dim3(16, 16), arguments, 0, 0);
}
"""
TILED_BINDING = """#include <torch/extension.h>
extern "C" int launch(const float *, const float *, float *, int, int, int);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("run", [](uintptr_t a, uintptr_t b, uintptr_t c, int m, int n, int k) {
        return launch((float *)a, (float *)b, (float *)c, m, n, k);
    });
}
"""
BY_ADDRESSES = """z = torch.empty(len(x), y.shape[1], device=x.device)
assert extension.run(x.data_ptr(), y.data_ptr(), z.data_ptr(), *z.shape, len(y)) == 0
return z"""

IN_THREE_FILES = {
    "norm.h": "#include <torch/extension.h>\n"
    "void norm(at::Tensor x, at::Tensor w, double eps, at::Tensor y);",
    "main.cpp": '#include "norm.h"\n'
    'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", norm); }',
    "norm.cu": """#include "norm.h"
using bf16 = at::BFloat16;
__global__ void rows(const bf16 *x, const bf16 *w, float eps, bf16 *y) {
    x += blockIdx.x * 512, y += blockIdx.x * 512;
    float total = 0;
    for (int i = threadIdx.x; i < 512; i += 32) total += float(x[i]) * float(x[i]);
    for (int d = 16; d; d /= 2) total += __shfl_xor_sync(~0u, total, d);
    for (int i = threadIdx.x; i < 512; i += 32)
        y[i] = bf16(x[i] * rsqrtf(total / 512 + eps)) * w[i];
}
void norm(at::Tensor x, at::Tensor w, double eps, at::Tensor y) {
    rows<<<x.size(0), 32>>>(x.data_ptr<bf16>(), w.data_ptr<bf16>(), eps, y.data_ptr<bf16>());
}
""",
}

AUTOTUNED = """@triton.autotune(
    [triton.Config({"BLOCK": n}, num_warps=n // 128) for n in (256, 512)], key=["n"]
)"""
AFFINE = "h * tl.load(w + at, mask=inside) + tl.load(b + at, mask=inside)"
OWN_WEIGHTS = "self.g, self.b = nn.Parameter(torch.ones(sizes)), nn.Parameter(torch.zeros(sizes))"
COPIED_WEIGHTS = f"{NORM}\nself.register_buffer('both', torch.stack([*self.norm.parameters()]))"
LINEAR = "self.linear = nn.Linear(*sizes, 40)"
ON_A_STREAM = """stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.device(x.device), torch.cuda.stream(stream):
    y = clamp(x.cuda(), -1, 1)
torch.cuda.synchronize()
return y"""
ROW_BY_ROW = """y = torch.empty(x.shape, dtype=x.dtype, device="cuda:0")
for row in range(0, len(x), 2):
    clamp(x[row], y=y[row])
y[1::2] = x[1::2].relu()
return y"""
SOFTMAX = "return extension.softmax_by(x, extension.peaks(x, -INF))"


def cuda(text, forward="return extension.run(x)", *more, **options):
    return model(forward, inline(text, *more), **options)


RIGHT = {
    "hard-coded sizes": ("large_relu", cuda(HARD_CODED)),
    "dispatch and accessors": (
        "cumsum",
        cuda(DISPATCHED, "return extension.run(x, dim=1)", "", ""),
    ),
    "own memory": (
        "mse",
        TWO := cuda(
            OWN_MEMORY,
            "return extension.run(x, y)",
            "at::Tensor run(at::Tensor, at::Tensor);",
            arguments="x, y",
        ),
    ),
    "own memory, large": ("large_mse", TWO),
    "ATen and a library": (
        "linear_relu",
        cuda(
            WITH_ATEN,
            "return torch.ops.candidate.run(x, self.linear.weight, self.linear.bias)[0]",
            "",
            "is_python_module=False",
            init=LINEAR,
        ),
    ),
    "raw addresses": (
        "matmul",
        cuda(
            TILED,
            BY_ADDRESSES,
            TILED_BINDING,
            "no_implicit_headers=True, extra_cuda_cflags=['-O3', '--use_fast_math']",
            arguments="x, y",
        ),
    ),
    "three files": ("rms_norm", solution(IN_THREE_FILES, "cuda_cpp", "main.cpp::run")),
    "a thread for each element": ("large_relu", of_parts("return clamp(x)")),
    "in place on a copy": ("large_relu", of_parts("y = x.clone()\nreturn clamp(y, y=y)")),
    "three kernels": ("softmax", of_parts(SOFTMAX)),
    "three kernels, large": ("large_softmax", of_parts(SOFTMAX)),
    "atomics": ("row_sum", of_parts("return row_sums(x)")),
    "atomics, large": ("large_row_sum", of_parts("return row_sums(x)")),
    "on a stream": ("hardtanh", of_parts(ON_A_STREAM)),
    "row by row": ("relu", of_parts(ROW_BY_ROW)),
    "torch first": ("linear_relu", of_parts("return clamp(self.linear(x))", init=LINEAR)),
    "torch last": (
        "mse",
        of_parts("return row_sums((x - y) ** 2).sum() / x.numel()", arguments="x, y"),
    ),
    "a warp for each row": ("row_max", of_parts("return extension.peaks(x, -INF)")),
    "triton map": ("large_relu", model("return mapped(x)", triton_map("tl.maximum(v, 0)"))),
    "autotuned": (
        "tanh",
        model(
            "return mapped(x)",
            triton_map("tl.extra.cuda.libdevice.tanh(v)", decorator=AUTOTUNED, block=""),
        ),
    ),
    "with a threshold": (
        "softplus",
        model("return mapped(x)", triton_map("tl.where(v > 20, v, tl.log(1 + tl.exp(v)))")),
    ),
    "triton rows": (
        "l1_norm",
        model("return by_rows(x)", triton_rows(stored("v * n / tl.sum(tl.abs(v))"))),
    ),
    "indices": (
        "argmin",
        model(
            "return by_rows(x)",
            triton_rows(
                "tl.store(y + row, tl.argmin(v, 0))", "float('inf')", "len(x)", "torch.int64"
            ),
        ),
    ),
    "triton scan": ("cumsum", model("return by_rows(x)", triton_rows(stored("tl.cumsum(v, 0)")))),
    "affine": ("layer_norm", model(NORMED, layer_norm(AFFINE), NORM)),
    "weights by other names": (
        "layer_norm",
        model("return by_rows(x, self.g, self.b)", layer_norm(AFFINE), OWN_WEIGHTS),
    ),
    "weights copied once": (
        "layer_norm",
        model("return by_rows(x, *self.both)", layer_norm(AFFINE), COPIED_WEIGHTS),
    ),
    "triton product": ("matmul", model("return product(x, y)", triton_product(), arguments="x, y")),
    "triton solution": ("rms_norm", rms_norm()),
    "triton swiglu": ("swiglu", swiglu()),
}
