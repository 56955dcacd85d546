// Stands in for PyTorch's headers, which take nvcc minutes. Host code is only checked, never linked
// or run, so it needs declarations alone. What device code can use is defined.
#pragma once

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <iostream>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

struct cublasContext;

namespace c10 {

// ---- 16-bit floats, which round after each operation ----

#define KF_NARROW(Name, Native)                                                                    \
    struct alignas(2) Name {                                                                       \
        unsigned short x;                                                                          \
        Name() = default;                                                                          \
        C10_HOST_DEVICE Name(Native value) : x(static_cast<Native##_raw>(value).x) {}              \
        C10_HOST_DEVICE Name(float value) : Name(Native(value)) {}                                 \
        template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>                     \
        C10_HOST_DEVICE Name(T value) : Name(float(value)) {}                                      \
        C10_HOST_DEVICE operator Native() const { return Native##_raw{x}; }                        \
        C10_HOST_DEVICE operator float() const { return Native(Native##_raw{x}); }                 \
        C10_HOST_DEVICE Name operator-() const { return -float(*this); }                           \
    };
KF_NARROW(Half, __half)
KF_NARROW(BFloat16, __nv_bfloat16)

template <class T> constexpr bool kf_narrow = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
template <class A, class B>
constexpr bool kf_leads = kf_narrow<A> ? std::is_integral_v<B> || std::is_same_v<A, B>
                                       : std::is_floating_point_v<A> && kf_narrow<B>;
template <class A, class B>
using KfCommon =
    std::enable_if_t<kf_leads<A, B> || kf_leads<B, A>, std::conditional_t<kf_leads<A, B>, A, B>>;
template <class T> C10_HOST_DEVICE auto kf_wide(T value) {
    return std::conditional_t<std::is_same_v<T, double>, double, float>(value);
}

#define KF_ARITHMETIC(op)                                                                          \
    template <class A, class B, class R = KfCommon<A, B>>                                          \
    C10_HOST_DEVICE R operator op(A a, B b) {                                                      \
        return kf_wide(R(a)) op kf_wide(R(b));                                                     \
    }                                                                                              \
    template <class A, class B, class = KfCommon<A, B>>                                            \
    C10_HOST_DEVICE A &operator op##=(A &a, B b) {                                                 \
        return a = A(a op A(b));                                                                   \
    }
#define KF_COMPARISON(op)                                                                          \
    template <class A, class B, class = KfCommon<A, B>>                                            \
    C10_HOST_DEVICE bool operator op(A a, B b) {                                                   \
        return kf_wide(a) op kf_wide(b);                                                           \
    }
KF_ARITHMETIC(+) KF_ARITHMETIC(-) KF_ARITHMETIC(*) KF_ARITHMETIC(/)
KF_COMPARISON(<) KF_COMPARISON(<=) KF_COMPARISON(>) KF_COMPARISON(>=)
KF_COMPARISON(==) KF_COMPARISON(!=)

// ---- What describes a tensor ----

using std::nullopt;
using std::optional;

enum class ScalarType { Byte, Char, Short, Int, Long, Half, Float, Double, Bool, BFloat16 };
#define KF_DTYPE(name, alias) constexpr auto k##name = ScalarType::name, alias = k##name;
KF_DTYPE(Byte, kUInt8) KF_DTYPE(Char, kInt8) KF_DTYPE(Short, kInt16) KF_DTYPE(Int, kInt32)
KF_DTYPE(Long, kInt64) KF_DTYPE(Half, kFloat16) KF_DTYPE(Float, kFloat32) KF_DTYPE(Double, kFloat64)
constexpr auto kBool = ScalarType::Bool, kBFloat16 = ScalarType::BFloat16;
using Dtype = ScalarType;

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

namespace std {
#define KF_LIMITS(Name, largest, least, step)                                                      \
    template <> struct numeric_limits<c10::Name> {                                                 \
        static constexpr bool is_specialized = true, has_infinity = true, is_integer = false;      \
        static C10_HOST_DEVICE c10::Name max() { return largest; }                                 \
        static C10_HOST_DEVICE c10::Name lowest() { return -largest; }                             \
        static C10_HOST_DEVICE c10::Name min() { return least; }                                   \
        static C10_HOST_DEVICE c10::Name epsilon() { return step; }                                \
        static C10_HOST_DEVICE c10::Name infinity() { return INFINITY; }                           \
    };
KF_LIMITS(Half, 65504.0f, 0x1p-14f, 0x1p-10f)
KF_LIMITS(BFloat16, 0x1.fep127f, 0x1p-126f, 0x1p-7f)
} // namespace std

// ---- Tensors ----

namespace at {
using namespace c10;

template <class T> using opmath_type = std::conditional_t<kf_narrow<T>, float, T>;
template <class T, bool>
using acc_type = std::conditional_t<std::is_integral_v<T>, int64_t, opmath_type<T>>;

template <class T> struct DefaultPtrTraits;
template <class T> struct RestrictPtrTraits;

template <class T, size_t RANK, class Index> struct KfRows {
    T *start;
    const Index *steps, *extents;
    C10_HOST_DEVICE Index size(int d) const { return extents[d]; }
    C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
        if constexpr (RANK == 1)
            return start[i * *steps];
        else
            return KfRows<T, RANK - 1, Index>{start + i * *steps, steps + 1, extents + 1};
    }
};

template <class T, size_t RANK, class Index> struct KfAccessor {
    T *start;
    Index extents[RANK], steps[RANK];
    C10_HOST_DEVICE T *data() const { return start; }
    C10_HOST_DEVICE Index size(int d) const { return extents[d]; }
    C10_HOST_DEVICE Index stride(int d) const { return steps[d]; }
    C10_HOST_DEVICE decltype(auto) operator[](Index i) const {
        return KfRows<T, RANK, Index>{start, steps, extents}[i];
    }
};
template <class T, size_t RANK, template <class> class = DefaultPtrTraits>
using PackedTensorAccessor32 = KfAccessor<T, RANK, int32_t>;
template <class T, size_t RANK, template <class> class = DefaultPtrTraits>
using PackedTensorAccessor64 = KfAccessor<T, RANK, int64_t>;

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

template <c10::ScalarType TYPE>
using KfElement =
    std::tuple_element_t<int(TYPE), std::tuple<uint8_t, int8_t, int16_t, int32_t, int64_t, c10::Half,
                                               float, double, bool, c10::BFloat16>>;

// A dispatch instantiates its body, and so its kernels, for each of its types.
#define AT_DISPATCH_CASE(type, ...)                                                                \
    case type: {                                                                                   \
        using scalar_t = KfElement<type>;                                                          \
        return __VA_ARGS__();                                                                      \
    }
#define AT_DISPATCH_SWITCH(type, name, ...)                                                        \
    [&] {                                                                                          \
        switch (c10::ScalarType(type)) { __VA_ARGS__ default : throw std::runtime_error(name); }   \
    }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...)                                                       \
    AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__) AT_DISPATCH_CASE(c10::kDouble, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                                       \
    AT_DISPATCH_CASE(c10::kByte, __VA_ARGS__) AT_DISPATCH_CASE(c10::kChar, __VA_ARGS__)            \
    AT_DISPATCH_CASE(c10::kShort, __VA_ARGS__) AT_DISPATCH_CASE(c10::kInt, __VA_ARGS__)            \
    AT_DISPATCH_CASE(c10::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...)                                                            \
    AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__)

#define KF_AND0(cases, type, name, ...) AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__))
#define KF_AND1(cases, a, type, name, ...)                                                         \
    AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define KF_AND2(cases, a, b, type, name, ...)                                                      \
    AT_DISPATCH_SWITCH(type, name,                                                                 \
                       cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__)                         \
                           AT_DISPATCH_CASE(b, __VA_ARGS__))
#define KF_NO_CASES(...)
#define AT_DISPATCH_FLOATING_TYPES(...) KF_AND0(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) KF_AND1(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) KF_AND2(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...)                                                   \
    AT_DISPATCH_FLOATING_TYPES_AND(c10::kHalf, __VA_ARGS__)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(...)                                                    \
    KF_AND2(KF_NO_CASES, c10::kHalf, c10::kBFloat16, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) KF_AND0(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) KF_AND0(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) KF_AND1(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) KF_AND2(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)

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
