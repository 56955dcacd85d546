// The small types of PyTorch's C++ API, for the stand-in whose host code runs.
#pragma once

#include "torch_elements.cuh"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace c10 {
using std::nullopt;
using std::optional;
using string_view = std::string_view;
using DeviceIndex = int8_t;

struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// As Python spells them, in the order of ScalarType.
constexpr const char *kf_dtype_names[] = {
    "uint8", "int8",     "int16",       "int32",         "int64",  "float16", "float32", "float64",
    "bool",  "bfloat16", "float8_e5m2", "float8_e4m3fn", "uint16", "uint32",  "uint64",  "another"};
inline const char *toString(ScalarType type) { return kf_dtype_names[int(type)]; }
inline size_t elementSize(ScalarType type) { return "1124824812112480"[int(type)] - '0'; }
inline bool isFloatingType(ScalarType type) { return strstr(toString(type), "float"); }

template <class T, int I = 0> constexpr ScalarType kf_dtype_of() {
    if constexpr (I > int(ScalarType::BFloat16)) {
        static_assert(std::is_unsigned_v<T>, "at::Tensor has no such element");
        return sizeof(T) == 2 ? kUInt16 : sizeof(T) == 4 ? kUInt32 : kUInt64;
    } else if constexpr (std::is_same_v<std::remove_cv_t<T>, KfElement<ScalarType(I)>>) {
        return ScalarType(I);
    } else {
        return kf_dtype_of<T, I + 1>();
    }
}
template <class T> struct CppTypeToScalarType {
    static constexpr ScalarType value = kf_dtype_of<T>();
};

enum class DeviceType { CPU, CUDA };
constexpr auto kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
enum class Layout { Strided };
constexpr auto kStrided = Layout::Strided;

struct Device {
    DeviceType kind;
    Device(DeviceType type, int = -1) : kind(type) {}
    Device(const std::string &name) : kind(name == "cpu" ? kCPU : kCUDA) {}
    DeviceType type() const { return kind; }
    DeviceIndex index() const { return is_cuda() ? 0 : -1; }
    bool is_cuda() const { return kind == kCUDA; }
    bool is_cpu() const { return kind == kCPU; }
    std::string str() const { return is_cuda() ? "cuda:0" : "cpu"; }
    bool operator==(const Device &other) const { return kind == other.kind; }
    bool operator!=(const Device &other) const { return kind != other.kind; }
};

// It also stands for what the deprecated `type()` returns.
struct TypeMeta {
    ScalarType type;
    bool on_cuda = true;
    operator ScalarType() const { return type; }
    ScalarType scalarType() const { return type; }
    ScalarType toScalarType() const { return type; }
    size_t itemsize() const { return elementSize(type); }
    const char *name() const { return toString(type); }
    bool is_cuda() const { return on_cuda; }
};

struct TensorOptions {
    optional<ScalarType> type;
    optional<Device> place;
    optional<MemoryFormat> format;
    TensorOptions() = default;
    TensorOptions(ScalarType given) : type(given) {}
    TensorOptions(TypeMeta given) : type(given.type) {}
    TensorOptions(Device given) : place(given) {}
    TensorOptions(DeviceType given) : place(given) {}
    template <class T, class F> TensorOptions with(F TensorOptions::*field, T value) const {
        TensorOptions changed = *this;
        changed.*field = value;
        return changed;
    }
    TensorOptions dtype(ScalarType given) const { return with(&TensorOptions::type, given); }
    template <class T> TensorOptions dtype() const { return dtype(kf_dtype_of<T>()); }
    TensorOptions device(Device given) const { return with(&TensorOptions::place, given); }
    TensorOptions device(DeviceType given, int) const { return device(given); }
    TensorOptions memory_format(MemoryFormat to) const { return with(&TensorOptions::format, to); }
    TensorOptions requires_grad(bool) const { return *this; }
    TensorOptions pinned_memory(bool) const { return *this; }
    TensorOptions layout(Layout) const { return *this; }
    TypeMeta dtype() const { return {type.value_or(kFloat)}; }
    Device device() const { return place.value_or(kCPU); }
};
inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions device(Device place) { return place; }

template <class T> struct ArrayRef {
    using value_type = T;
    const T *start = nullptr;
    size_t count = 0;
    ArrayRef() = default;
    ArrayRef(const T &one) : start(&one), count(1) {}
    ArrayRef(const T *first, size_t size) : start(first), count(size) {}
    ArrayRef(const T *first, const T *end) : start(first), count(end - first) {}
    ArrayRef(const std::initializer_list<T> &all) : start(all.begin()), count(all.size()) {}
    ArrayRef(const std::vector<T> &all) : start(all.data()), count(all.size()) {}
    template <size_t N> ArrayRef(const std::array<T, N> &all) : start(all.data()), count(N) {}
    template <size_t N> ArrayRef(const T (&all)[N]) : start(all), count(N) {}
    const T &operator[](size_t i) const { return start[i]; }
    const T &at(size_t i) const { return i < count ? start[i] : throw Error("invalid index"); }
    const T &front() const { return at(0); }
    const T &back() const { return at(count - 1); }
    const T *begin() const { return start; }
    const T *end() const { return start + count; }
    const T *data() const { return start; }
    size_t size() const { return count; }
    bool empty() const { return !count; }
    ArrayRef slice(size_t from, size_t size) const { return ArrayRef(start + from, size); }
    ArrayRef slice(size_t from) const { return slice(from, count - from); }
    std::vector<T> vec() const { return {begin(), end()}; }
    bool equals(ArrayRef other) const {
        return std::equal(begin(), end(), other.begin(), other.end());
    }
    friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
    friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }
};
using IntArrayRef = ArrayRef<int64_t>;

// Unlike optional<ArrayRef>, it takes a number or a braced list.
template <class T> struct OptionalArrayRef : optional<ArrayRef<T>> {
    using Base = optional<ArrayRef<T>>;
    OptionalArrayRef(std::nullopt_t = nullopt) {}
    OptionalArrayRef(const T &one) : Base(ArrayRef<T>(one)) {}
    OptionalArrayRef(const std::initializer_list<T> &all) : Base(ArrayRef<T>(all)) {}
    OptionalArrayRef(const std::vector<T> &all) : Base(ArrayRef<T>(all)) {}
    OptionalArrayRef(ArrayRef<T> all) : Base(all) {}
};
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;

struct Scalar {
    double real = 0;
    optional<int64_t> whole;
    template <class T, std::enable_if_t<std::is_arithmetic_v<T> || kf_narrow<T>, int> = 0>
    Scalar(T value) : real(kf_narrow<T> ? double(float(value)) : double(value)) {
        if constexpr (std::is_integral_v<T>) whole = value;
    }
    template <class T> T to() const { return whole ? T(*whole) : T(real); }
    float toFloat() const { return to<float>(); }
    double toDouble() const { return real; }
    int toInt() const { return to<int>(); }
    int64_t toLong() const { return to<int64_t>(); }
    bool toBool() const { return real != 0; }
};

inline std::ostream &operator<<(std::ostream &to, ScalarType type) { return to << toString(type); }
inline std::ostream &operator<<(std::ostream &to, const Device &at) { return to << at.str(); }
inline std::ostream &operator<<(std::ostream &to, IntArrayRef sizes) {
    to << '[';
    for (size_t i = 0; i < sizes.size(); i++) to << (i ? ", " : "") << sizes[i];
    return to << ']';
}

template <class... A> std::string str(const A &...parts) {
    std::ostringstream text;
    ((void)(text << parts), ...);
    return text.str();
}

template <class... A> [[noreturn]] void kf_fail(const char *condition, const A &...parts) {
    throw Error(sizeof...(parts) ? str(parts...) : str("expected ", condition));
}
} // namespace c10

#define TORCH_CHECK(condition, ...)                                                                \
    if (!(condition)) {                                                                            \
        c10::kf_fail(#condition, ##__VA_ARGS__);                                                   \
    }
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b))
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR(...) c10::kf_fail("", __VA_ARGS__)
#define TORCH_WARN(...) (void)c10::str(__VA_ARGS__)
#define TORCH_WARN_ONCE TORCH_WARN
