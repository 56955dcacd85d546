// A PyTorch extension, as KernelBench's solutions are written.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime.h>
#include <torch/extension.h>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda() && x.is_contiguous(), #x " must be dense, on a GPU")

// test gate_f32 n=300: gate_kernel<<<2, 256>>>(x, y, out, n)
// test gate_f64 n=300: gate_kernel<<<2, 256>>>(x, y, out, n)
// test gate_f16 n=300: gate_kernel<<<2, 256>>>(x, y, out, n)
// test gate_bf16 n=300: gate_kernel<<<2, 256>>>(x, y, out, n)
template <typename scalar_t>
__global__ void gate_kernel(const scalar_t *__restrict__ x, const scalar_t *__restrict__ y,
                            scalar_t *__restrict__ out, int64_t n) {
    const int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    scalar_t v = x[i] / 3;
    v += y[i];
    out[i] = x[i] > 0 ? v : static_cast<scalar_t>(-y[i] * 0.5f);
}

// test row_max rows=5 n=40: row_max_kernel<<<1, rows>>>(x, y, n, 0.5)
template <typename scalar_t>
__global__ void row_max_kernel(const scalar_t *x, scalar_t *y, int n, scalar_t shift) {
    at::acc_type<scalar_t, true> top = std::numeric_limits<scalar_t>::lowest();
    for (int i = 0; i < n; i++) top = max(top, x[threadIdx.x * n + i]);
    y[threadIdx.x] = std::exp(top - shift);
}

template <typename scalar_t>
__global__ void fill_kernel(torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x) {
    if (threadIdx.x < x.size(1)) x[blockIdx.x][threadIdx.x] = 1;
}

torch::Tensor gate(torch::Tensor x, const c10::optional<at::Tensor> &other) {
    CHECK_INPUT(x);
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    auto y = other.has_value() ? other.value().contiguous() : torch::ones_like(x);
    TORCH_CHECK(x.sizes() == y.sizes(), "shapes differ: ", x.sizes(), " and ", y.sizes());
    TORCH_CHECK(x.dtype() == y.dtype() && x.scalar_type() != at::ScalarType::Int);
    TORCH_CHECK(x.device().is_cuda() && y.device().type() == torch::kCUDA && y.type().is_cuda());
    auto out = torch::empty(x.sizes(), x.options());
    const int threads = 256, blocks = (x.numel() + threads - 1) / threads;
    cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::ScalarType::BFloat16, x.scalar_type(), "gate", [&] {
        gate_kernel<scalar_t><<<blocks, threads, 0, stream>>>(
            x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), x.numel());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

std::vector<torch::Tensor> row_max(torch::Tensor x, double shift) {
    auto shape = x.sizes().vec();
    int n = x.size(-1), rows = x.numel() / n;
    shape.pop_back();
    x = x.to(torch::kCUDA).view({-1, n});
    auto y = torch::zeros(shape, torch::TensorOptions().dtype(x.dtype()).device(x.device()));
    auto ones = torch::empty({x.size(0), n}, torch::dtype(torch::kFloat32).device(torch::kCUDA));
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.type(), "row_max", ([&] {
        row_max_kernel<scalar_t><<<1, rows>>>(x.data<scalar_t>(), y.data<scalar_t>(), n, shift);
    }));
    fill_kernel<float><<<rows, n>>>(ones.packed_accessor32<float, 2, torch::RestrictPtrTraits>());
    if (y.sum().item<float>() < 0) AT_ERROR("negative: ", y.dim());
    return {y.reshape({rows, 1}) * 2 + ones, torch::matmul(x, x.t())};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.doc() = "Two operations";
    m.def("gate", &gate, "A gate", py::arg("x"), py::arg("other") = py::none());
    m.def("row_max", &row_max);
}
