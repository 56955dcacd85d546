// The part of PyTorch's headers that device code can use: element types, accessors, and dispatch
// over dtypes. The stand-ins for the rest, here and in the judge, begin with it.
#pragma once

#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cuda_runtime.h>
#include <limits>
#include <stdexcept>
#include <tuple>
#include <type_traits>
// These take longer to read than all the rest, so code that names no such type goes without.
#ifndef KF_WITHOUT_16_BITS
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)

namespace c10 {

// ---- 16-bit floats, which round after each operation ----

#define KF_NARROW(Name, Native, narrowed, widened)                                                 \
    struct alignas(2) Name {                                                                       \
        unsigned short x;                                                                          \
        Name() = default;                                                                          \
        C10_HOST_DEVICE Name(Native value) : x(static_cast<Native##_raw>(value).x) {}              \
        C10_HOST_DEVICE Name(float value) : Name(narrowed(value)) {}                               \
        template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>                     \
        C10_HOST_DEVICE Name(T value) : Name(float(value)) {}                                      \
        C10_HOST_DEVICE operator Native() const { return Native##_raw{x}; }                        \
        C10_HOST_DEVICE operator float() const { return widened(Native##_raw{x}); }                \
        C10_HOST_DEVICE Name operator-() const { return -float(*this); }                           \
    };
#ifdef KF_WITHOUT_16_BITS
struct Half;
struct BFloat16;
#else
KF_NARROW(Half, __half, __float2half, __half2float)
KF_NARROW(BFloat16, __nv_bfloat16, __float2bfloat16, __bfloat162float)
#endif

template <class T>
constexpr bool kf_narrow = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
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
    C10_HOST_DEVICE A &operator op##=(A & a, B b) {                                                \
        return a = A(a op A(b));                                                                   \
    }
#define KF_COMPARISON(op)                                                                          \
    template <class A, class B, class = KfCommon<A, B>>                                            \
    C10_HOST_DEVICE bool operator op(A a, B b) {                                                   \
        return kf_wide(a) op kf_wide(b);                                                           \
    }
KF_ARITHMETIC(+)
KF_ARITHMETIC(-)
KF_ARITHMETIC(*)
KF_ARITHMETIC(/)
KF_COMPARISON(<)
KF_COMPARISON(<=) KF_COMPARISON(>) KF_COMPARISON(>=) KF_COMPARISON(==) KF_COMPARISON(!=)

    // ---- Dtypes ----

    enum class ScalarType {
        Byte,
        Char,
        Short,
        Int,
        Long,
        Half,
        Float,
        Double,
        Bool,
        BFloat16,
        Float8_e5m2,
        Float8_e4m3fn,
        UInt16,
        UInt32,
        UInt64,
        Undefined
    };
#define KF_DTYPE(name, alias) constexpr auto k##name = ScalarType::name, alias = k##name;
KF_DTYPE(Byte, kUInt8)
KF_DTYPE(Char, kInt8)
KF_DTYPE(Short, kInt16)
KF_DTYPE(Int, kInt32)
KF_DTYPE(Long, kInt64)
KF_DTYPE(Half, kFloat16) KF_DTYPE(Float, kFloat32)
    KF_DTYPE(Double, kFloat64) constexpr auto kBool = ScalarType::Bool,
                                              kBFloat16 = ScalarType::BFloat16;
constexpr auto kFloat8_e5m2 = ScalarType::Float8_e5m2, kFloat8_e4m3fn = ScalarType::Float8_e4m3fn;
constexpr auto kUInt16 = ScalarType::UInt16, kUInt32 = ScalarType::UInt32;
constexpr auto kUInt64 = ScalarType::UInt64;
using Dtype = ScalarType;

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
#ifndef KF_WITHOUT_16_BITS
KF_LIMITS(Half, 65504.0f, 0x1p-14f, 0x1p-10f)
KF_LIMITS(BFloat16, 0x1.fep127f, 0x1p-126f, 0x1p-7f)
#endif
} // namespace std

// ---- Accessors ----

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

} // namespace at

// ---- Dispatch ----

template <c10::ScalarType TYPE>
using KfElement =
    std::tuple_element_t<int(TYPE), std::tuple<uint8_t, int8_t, int16_t, int32_t, int64_t,
                                               c10::Half, float, double, bool, c10::BFloat16>>;

[[noreturn]] inline void kf_lacks_dtype(const std::string &name) {
    throw std::runtime_error(name + " is not implemented for this dtype");
}

// A dispatch instantiates its body, and so its kernels, for each of its types.
#define AT_DISPATCH_CASE(type, ...)                                                                \
    case type: {                                                                                   \
        using scalar_t = KfElement<type>;                                                          \
        return __VA_ARGS__();                                                                      \
    }
#define AT_DISPATCH_SWITCH(type, name, ...)                                                        \
    [&] {                                                                                          \
        switch (c10::ScalarType(type)) { __VA_ARGS__ default : kf_lacks_dtype(name); }             \
    }()
#define AT_DISPATCH_CASE_FLOATING_TYPES(...)                                                       \
    AT_DISPATCH_CASE(c10::kFloat, __VA_ARGS__) AT_DISPATCH_CASE(c10::kDouble, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                                       \
    AT_DISPATCH_CASE(c10::kByte, __VA_ARGS__)                                                      \
    AT_DISPATCH_CASE(c10::kChar, __VA_ARGS__)                                                      \
    AT_DISPATCH_CASE(c10::kShort, __VA_ARGS__)                                                     \
    AT_DISPATCH_CASE(c10::kInt, __VA_ARGS__) AT_DISPATCH_CASE(c10::kLong, __VA_ARGS__)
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
