// Stands in for PyTorch's headers, which take nvcc minutes. Host code is only checked, never linked
// or run, so it needs declarations alone.
#pragma once

#include "torch_elements.cuh"

#include <algorithm>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

struct cublasContext;

namespace c10 {

// ---- What describes a tensor ----

using std::nullopt;
using std::optional;

enum class DeviceType { CPU, CUDA };
constexpr auto kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

struct Device {
    Device(DeviceType, int = -1);
    Device(const char *);
    DeviceType type() const;
    int index() const;
    bool is_cuda() const, is_cpu() const;
    bool operator==(Device) const, operator!=(Device) const;
};

struct TypeMeta {
    operator ScalarType() const;
    ScalarType scalarType() const, toScalarType() const;
    size_t itemsize() const;
    bool is_cuda() const;
};

struct TensorOptions {
    template <class... A> TensorOptions(A...);
    template <class... A> TensorOptions dtype(A...) const;
    template <class... A> TensorOptions device(A...) const;
    TensorOptions requires_grad(bool) const, memory_format(MemoryFormat) const;
};
template <class... A> TensorOptions dtype(A...);
template <class... A> TensorOptions device(A...);

template <class T> struct ArrayRef {
    ArrayRef();
    ArrayRef(const T &);
    ArrayRef(std::initializer_list<T>);
    ArrayRef(const std::vector<T> &);
    ArrayRef(const T *, size_t);
    const T &operator[](size_t) const, &front() const, &back() const;
    const T *begin() const, *end() const, *data() const;
    size_t size() const;
    bool empty() const, equals(ArrayRef) const;
    ArrayRef slice(size_t, size_t = 0) const;
    std::vector<T> vec() const;
    bool operator==(ArrayRef) const, operator!=(ArrayRef) const;
};
using IntArrayRef = ArrayRef<int64_t>;

struct Scalar {
    Scalar(double);
    template <class T> T to() const;
    float toFloat() const;
    double toDouble() const;
    int toInt() const;
    int64_t toLong() const;
};

std::ostream &operator<<(std::ostream &, IntArrayRef), &operator<<(std::ostream &, ScalarType);
template <class... A> void kf_ignore(const A &...);

namespace cuda {
struct CUDAStream {
    operator cudaStream_t() const;
    cudaStream_t stream() const;
    void synchronize() const;
};
struct CUDAGuard {
    template <class... A> CUDAGuard(A...);
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;
CUDAStream getCurrentCUDAStream(int = -1), getDefaultCUDAStream(int = -1);
cudaDeviceProp *getCurrentDeviceProperties();
::cublasContext *getCurrentCUDABlasHandle();
int current_device();
bool is_available();
void synchronize(int = -1);
} // namespace cuda
} // namespace c10

// ---- Tensors ----

namespace at {
using namespace c10;

struct KfAny {
    KfAny();
    KfAny(std::initializer_list<int64_t>);
    template <class T> KfAny(const T &) {}
};
#define KF_ANY KfAny = {}, KfAny = {}, KfAny = {}, KfAny = {}

// Each is a method and a function, and takes anything.
#define KF_OPERATIONS(X)                                                                           \
    X(abs) X(add) X(add_) X(addmm) X(amax) X(amin) X(argmax) X(argmin) X(bmm) X(clamp) X(clone)    \
    X(contiguous) X(copy_) X(cpu) X(cumsum) X(detach) X(div) X(div_) X(exp) X(expand) X(expand_as) \
    X(fill_) X(flatten) X(flip) X(gelu) X(index_select) X(log) X(matmul) X(mean) X(mm) X(mul)      \
    X(mul_) X(narrow) X(new_empty) X(new_full) X(new_zeros) X(norm) X(permute) X(pow) X(relu)      \
    X(repeat) X(reshape) X(reshape_as) X(resize_) X(rsqrt) X(select) X(sigmoid) X(slice)           \
    X(softmax) X(sqrt) X(squeeze) X(sub) X(sum) X(t) X(tanh) X(to) X(toType) X(transpose)          \
    X(tril) X(triu) X(type_as) X(unsqueeze) X(view) X(view_as) X(zero_)

struct Tensor {
    int64_t numel() const, dim() const, ndimension() const, element_size() const, nbytes() const;
    int64_t size(int64_t) const, stride(int64_t) const, get_device() const, storage_offset() const;
    IntArrayRef sizes() const, strides() const;
    bool defined() const, is_cuda() const, is_cpu() const, is_floating_point() const;
    bool is_contiguous(MemoryFormat = MemoryFormat::Contiguous) const, requires_grad() const;
    bool is_same_size(const Tensor &) const;
    ScalarType scalar_type() const;
    TypeMeta dtype() const, type() const;
    Device device() const;
    TensorOptions options() const;
    template <class T = void> T *data_ptr() const;
    template <class T = void> T *mutable_data_ptr() const;
    template <class T = void> const T *const_data_ptr() const;
    template <class T> T *data() const;
    template <class T = Scalar> T item() const;
    template <class T, size_t RANK, template <class> class = DefaultPtrTraits>
    KfAccessor<T, RANK, int32_t> packed_accessor32() const;
    template <class T, size_t RANK, template <class> class = DefaultPtrTraits>
    KfAccessor<T, RANK, int64_t> packed_accessor64() const;
    Tensor operator[](int64_t) const, operator-() const, cuda() const, min() const, max() const;
    std::tuple<Tensor, Tensor> min(int64_t, bool = false) const, max(int64_t, bool = false) const;
#define KF_METHOD(name) Tensor name(KF_ANY) const;
    KF_OPERATIONS(KF_METHOD)
};

#define KF_FUNCTION(name) Tensor name(const Tensor &, KF_ANY, KF_ANY);
KF_OPERATIONS(KF_FUNCTION)
KF_FUNCTION(empty_like) KF_FUNCTION(zeros_like) KF_FUNCTION(ones_like) KF_FUNCTION(full_like)
KF_FUNCTION(linear) KF_FUNCTION(layer_norm) KF_FUNCTION(group_norm) KF_FUNCTION(batch_norm)
KF_FUNCTION(conv1d) KF_FUNCTION(conv2d) KF_FUNCTION(conv3d) KF_FUNCTION(conv_transpose1d)
KF_FUNCTION(conv_transpose2d) KF_FUNCTION(conv_transpose3d) KF_FUNCTION(max_pool2d)
KF_FUNCTION(max_pool3d) KF_FUNCTION(avg_pool2d) KF_FUNCTION(avg_pool3d)
Tensor min(const Tensor &), max(const Tensor &), tensor(KF_ANY), from_blob(KF_ANY);
std::tuple<Tensor, Tensor> min(const Tensor &, int64_t, bool = false),
    max(const Tensor &, int64_t, bool = false);

#define KF_FACTORY(name) template <class... A> Tensor name(IntArrayRef, const A &...);
KF_FACTORY(empty) KF_FACTORY(zeros) KF_FACTORY(ones) KF_FACTORY(full) KF_FACTORY(rand)
KF_FACTORY(randn) KF_FACTORY(arange)
Tensor cat(ArrayRef<Tensor>, int64_t = 0), stack(ArrayRef<Tensor>, int64_t = 0);
optional<Device> device_of(const Tensor &);

#define KF_OPERATOR(op)                                                                            \
    Tensor operator op(const Tensor &, const Tensor &), operator op(const Tensor &, double),       \
    operator op(double, const Tensor &), operator op##=(const Tensor &, const Tensor &),           \
    operator op##=(const Tensor &, double);
KF_OPERATOR(+) KF_OPERATOR(-) KF_OPERATOR(*) KF_OPERATOR(/)

struct NoGradGuard {};
using DeviceGuard = cuda::CUDAGuard;
using OptionalDeviceGuard = cuda::CUDAGuard;
} // namespace at

namespace torch {
using namespace at;
}

// ---- Checks, dispatch and bindings ----

#define TORCH_CHECK(condition, ...) ((condition) ? (void)0 : c10::kf_ignore(__VA_ARGS__))
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define TORCH_WARN c10::kf_ignore
#define AT_ERROR c10::kf_ignore
#define AT_CUDA_CHECK c10::kf_ignore
#define C10_CUDA_CHECK c10::kf_ignore
#define C10_CUDA_KERNEL_LAUNCH_CHECK c10::kf_ignore

namespace pybind11 {
struct arg {
    arg(const char *);
    template <class T> arg operator=(const T &);
};
struct object {
    bool is_none() const;
    template <class T> T cast() const;
};
object none();
struct module_ {
    template <class... A> module_ &def(const A &...) { return *this; }
    template <class... A> module_ &impl(const A &...) { return *this; }
    arg doc();
};
using module = module_;
} // namespace pybind11
namespace py = pybind11;

#define PYBIND11_MODULE(name, m) void kf_bind(pybind11::module_ &m)
#define TORCH_LIBRARY(name, m) void kf_declare_##name(pybind11::module_ &m)
#define TORCH_LIBRARY_IMPL(name, key, m) void kf_implement_##name##_##key(pybind11::module_ &m)
#define TORCH_FN(function) function
