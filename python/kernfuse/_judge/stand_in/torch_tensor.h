// Stands in for at::Tensor, which takes nvcc minutes. A tensor here is a Python object, and all
// that is done to it is a call to a method of `Host` in extension.py. The operators that a
// submission names are declared for it from their schemas, in operators.h.
#pragma once

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "torch_values.h"

#include "operators.h"

namespace at {
struct Tensor;
}

namespace kf {
using namespace c10;

inline PyObject *host;

// Python's exception stays set meanwhile.
struct Raised : Error {
    Raised() : Error("a call to PyTorch failed") {}
};

class Object {
  public:
    PyObject *object = nullptr;
    Object() = default;
    explicit Object(PyObject *owned) : object(owned ? owned : throw Raised()) {}
    Object(const Object &other) : object(other.object) { Py_IncRef(object); }
    ~Object() { Py_DecRef(object); }
    Object &operator=(Object other) { return std::swap(object, other.object), *this; }
    PyObject *share() const { return Py_IncRef(borrow()), borrow(); }
    PyObject *borrow() const { return object ? object : Py_None; }
    bool is_none() const { return borrow() == Py_None; }
    Object operator[](size_t i) const { return Object(PySequence_GetItem(borrow(), i)); }
    template <class T> T cast() const;
};

template <class T, template <class...> class Kind> constexpr bool is_a = false;
template <template <class...> class Kind, class... A> constexpr bool is_a<Kind<A...>, Kind> = true;

template <class T> Object to_python(const T &value);

template <class... A> Object tuple(const A &...values) {
    Object all(PyTuple_New(sizeof...(values)));
    Py_ssize_t i = 0;
    (PyTuple_SetItem(all.object, i++, to_python(values).share()), ...);
    return all;
}

template <class... A> Object call(const char *method, const A &...values) {
    Object function(PyObject_GetAttrString(host, method));
    return Object(PyObject_CallObject(function.object, tuple(values...).object));
}

template <class T> Object to_python(const T &value) {
    if constexpr (std::is_same_v<T, Object>) {
        return value;
    } else if constexpr (std::is_same_v<T, at::Tensor>) {
        return value.self;
    } else if constexpr (std::is_same_v<T, std::nullopt_t>) {
        return {};
    } else if constexpr (std::is_same_v<T, bool>) {
        return Object(PyBool_FromLong(value));
    } else if constexpr (std::is_integral_v<T>) {
        return Object(PyLong_FromLongLong(value));
    } else if constexpr (std::is_floating_point_v<T>) {
        return Object(PyFloat_FromDouble(value));
    } else if constexpr (std::is_convertible_v<T, string_view>) {
        return Object(
            PyUnicode_FromStringAndSize(string_view(value).data(), string_view(value).size()));
    } else if constexpr (std::is_same_v<T, Scalar>) {
        return value.whole ? to_python(*value.whole) : to_python(value.real);
    } else if constexpr (std::is_same_v<T, ScalarType>) {
        return call("named", toString(value));
    } else if constexpr (std::is_same_v<T, MemoryFormat>) {
        const char *names[] = {"contiguous_format", "preserve_format", "channels_last",
                               "channels_last_3d"};
        return call("named", names[int(value)]);
    } else if constexpr (std::is_same_v<T, TensorOptions>) {
        return call("options", value.type, value.place, value.format);
    } else if constexpr (std::is_same_v<T, Device>) {
        return call("device", value.str());
    } else if constexpr (is_a<T, optional> || is_a<T, OptionalArrayRef>) {
        return value ? to_python(*value) : Object();
    } else if constexpr (is_a<T, std::tuple>) {
        return std::apply([](const auto &...parts) { return tuple(parts...); }, value);
    } else if constexpr (is_a<T, std::pair>) {
        return tuple(value.first, value.second);
    } else {
        Object all(PyList_New(0));
        for (const auto &item : value) PyList_Append(all.object, to_python(item).borrow());
        return all;
    }
}

template <class T, size_t... I> T tuple_from(const Object &value, std::index_sequence<I...>) {
    return T{value[I].template cast<std::tuple_element_t<I, T>>()...};
}

template <class T> T checked(T value) { return PyErr_Occurred() ? throw Raised() : value; }

template <class T> T Object::cast() const {
    if constexpr (std::is_void_v<T>) {
        return;
    } else if constexpr (std::is_same_v<T, Object>) {
        return *this;
    } else if constexpr (std::is_same_v<T, at::Tensor>) {
        return T(*this);
    } else if constexpr (std::is_same_v<T, bool>) {
        return checked(PyObject_IsTrue(borrow()));
    } else if constexpr (std::is_integral_v<T>) {
        long long whole = checked(PyLong_AsLongLong(borrow()));
        return T(whole) == whole ? T(whole)
                                 : throw Error(str(whole, " does not fit its parameter"));
    } else if constexpr (std::is_floating_point_v<T>) {
        return T(checked(PyFloat_AsDouble(borrow())));
    } else if constexpr (std::is_same_v<T, std::string>) {
        return checked(PyUnicode_AsUTF8AndSize(borrow(), nullptr));
    } else if constexpr (std::is_same_v<T, Scalar>) {
        return PyLong_Check(borrow()) ? Scalar(cast<int64_t>()) : Scalar(cast<double>());
    } else if constexpr (std::is_same_v<T, ScalarType>) {
        std::string name = call("dtype_name", *this).template cast<std::string>();
        int i = 0;
        while (i < int(ScalarType::Undefined) && name != kf_dtype_names[i]) i++;
        return ScalarType(i);
    } else if constexpr (is_a<T, optional>) {
        return is_none() ? T() : T(cast<typename T::value_type>());
    } else if constexpr (is_a<T, std::vector>) {
        T all;
        for (Py_ssize_t i = 0, count = checked(PySequence_Size(borrow())); i < count; i++)
            all.push_back((*this)[i].template cast<typename T::value_type>());
        return all;
    } else {
        return tuple_from<T>(*this, std::make_index_sequence<std::tuple_size_v<T>>());
    }
}
} // namespace kf

namespace at {
using namespace c10;
using TensorList = ArrayRef<Tensor>;

struct Tensor {
    kf::Object self;
    Tensor() = default;
    explicit Tensor(kf::Object object) : self(object) {}

    // Python's attribute of that name, or what its method returns.
    template <class T, class... A> T ask(const char *name, const A &...values) const {
        return kf::call("ask", self, name, values...).template cast<T>();
    }
    // The numbers live as long as the tensor.
    IntArrayRef listed(const char *name) const {
        auto numbers = kf::call("listed", self, name).cast<int64_t>();
        return IntArrayRef(reinterpret_cast<const int64_t *>(numbers), dim());
    }

    bool defined() const { return !self.is_none(); }
    int64_t numel() const { return defined() ? ask<int64_t>("numel") : 0; }
    int64_t dim() const { return ask<int64_t>("dim"); }
    int64_t ndimension() const { return dim(); }
    int64_t element_size() const { return ask<int64_t>("element_size"); }
    size_t itemsize() const { return element_size(); }
    size_t nbytes() const { return numel() * element_size(); }
    int64_t size(int64_t d) const { return ask<int64_t>("size", d); }
    int64_t stride(int64_t d) const { return ask<int64_t>("stride", d); }
    int64_t storage_offset() const { return ask<int64_t>("storage_offset"); }
    IntArrayRef sizes() const { return listed("size"); }
    IntArrayRef strides() const { return listed("stride"); }
    bool is_cuda() const { return defined() && ask<bool>("is_cuda"); }
    bool is_cpu() const { return !is_cuda(); }
    bool is_floating_point() const { return ask<bool>("is_floating_point"); }
    bool requires_grad() const { return ask<bool>("requires_grad"); }
    bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
        return kf::call("is_contiguous", self, format).cast<bool>();
    }
    ScalarType scalar_type() const { return ask<ScalarType>("dtype"); }
    TypeMeta dtype() const { return {scalar_type()}; }
    TypeMeta type() const { return {scalar_type(), is_cuda()}; }
    Device device() const { return is_cuda() ? kCUDA : kCPU; }
    DeviceIndex get_device() const { return device().index(); }
    Layout layout() const { return kStrided; }
    TensorOptions options() const { return TensorOptions(scalar_type()).device(device()); }

    void *data_ptr() const { return reinterpret_cast<void *>(ask<int64_t>("data_ptr")); }
    void *mutable_data_ptr() const { return data_ptr(); }
    const void *const_data_ptr() const { return data_ptr(); }
    template <class T> T *data_ptr() const {
        TORCH_CHECK(scalar_type() == kf_dtype_of<T>(), "expected scalar type ", kf_dtype_of<T>(),
                    " but found ", scalar_type());
        return static_cast<T *>(data_ptr());
    }
    template <class T> T *mutable_data_ptr() const { return data_ptr<T>(); }
    template <class T> const T *const_data_ptr() const { return data_ptr<T>(); }
    template <class T> T *data() const { return data_ptr<T>(); }
    Scalar item() const { return ask<Scalar>("item"); }
    template <class T> T item() const { return item().to<T>(); }

    template <class T, size_t RANK, class Index> KfAccessor<T, RANK, Index> accessed() const {
        TORCH_CHECK(dim() == RANK, "an accessor of rank ", RANK, " for a tensor of rank ", dim());
        TORCH_CHECK(numel() <= std::numeric_limits<Index>::max(), "too large for 32-bit indices");
        KfAccessor<T, RANK, Index> made{data_ptr<T>()};
        for (size_t d = 0; d < RANK; d++) made.extents[d] = size(d), made.steps[d] = stride(d);
        return made;
    }
    template <class T, size_t RANK> auto accessor() const { return accessed<T, RANK, int64_t>(); }
    template <class T, size_t RANK, template <class> class = DefaultPtrTraits>
    auto packed_accessor32() const {
        return accessed<T, RANK, int32_t>();
    }
    template <class T, size_t RANK, template <class> class = DefaultPtrTraits>
    auto packed_accessor64() const {
        return accessed<T, RANK, int64_t>();
    }

    Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
        return kf::call("contiguous", self, format).cast<Tensor>();
    }
    Tensor to(TensorOptions options, bool = false, bool copy = false) const {
        return kf::call("to", self, options, copy).cast<Tensor>();
    }
    Tensor to(Device at, ScalarType type) const { return to(TensorOptions(type).device(at)); }
    Tensor to(const Tensor &other) const { return to(other.options()); }
    Tensor toType(ScalarType type) const { return to(type); }
    Tensor cuda() const { return to(kCUDA); }
    Tensor cpu() const { return to(kCPU); }
    Tensor operator[](int64_t i) const { return ask<Tensor>("select", 0, i); }
    Tensor operator-() const { return ask<Tensor>("neg"); }

    // Assigning to a temporary, such as a row, copies into it.
    Tensor(const Tensor &) = default;
    Tensor &operator=(const Tensor &) & = default;
    Tensor operator=(const Tensor &other) && { return ask<Tensor>("copy_", other); }
    Tensor operator=(const Scalar &value) && { return ask<Tensor>("fill_", value); }

    KF_METHODS
};

KF_FUNCTIONS

template <class T> Tensor tensor(ArrayRef<T> numbers, TensorOptions options) {
    return kf::call("tensor", numbers, options).template cast<Tensor>();
}
template <class T> Tensor tensor(const std::vector<T> &numbers, TensorOptions options = {}) {
    return tensor(ArrayRef<T>(numbers), options);
}
template <class T> Tensor tensor(std::initializer_list<T> numbers, TensorOptions options = {}) {
    return tensor(ArrayRef<T>(numbers), options);
}
inline Tensor tensor(const Scalar &number, TensorOptions options = {}) {
    return kf::call("tensor", number, options).cast<Tensor>();
}

#define KF_OPERATOR(op, name, reversed)                                                            \
    inline Tensor operator op(const Tensor &a, const Tensor &b) { return a.ask<Tensor>(name, b); } \
    inline Tensor operator op(const Tensor &a, const Scalar &b) { return a.ask<Tensor>(name, b); } \
    inline Tensor operator op(const Scalar &a, const Tensor &b) {                                  \
        return b.ask<Tensor>(reversed, a);                                                         \
    }
#define KF_UPDATE(op, name)                                                                        \
    KF_OPERATOR(op, name, "__r" name "__")                                                         \
    inline Tensor operator op##=(const Tensor &a, const Tensor &b) {                               \
        return a.ask<Tensor>(name "_", b);                                                         \
    }                                                                                              \
    inline Tensor operator op##=(const Tensor &a, const Scalar &b) {                               \
        return a.ask<Tensor>(name "_", b);                                                         \
    }
KF_UPDATE(+, "add")
KF_UPDATE(-, "sub")
KF_UPDATE(*, "mul")
KF_UPDATE(/, "div")
KF_OPERATOR(<, "lt", "gt")
KF_OPERATOR(>, "gt", "lt")
KF_OPERATOR(<=, "le", "ge")
KF_OPERATOR(>=, "ge", "le")
KF_OPERATOR(==, "eq", "eq")
KF_OPERATOR(!=, "ne", "ne")

inline optional<Device> device_of(const Tensor &tensor) { return tensor.device(); }

// The judge computes no gradients, and has one device.
struct NoGradGuard {};
struct DeviceGuard {
    template <class... A> explicit DeviceGuard(const A &...) {}
    template <class T> void set_device(const T &) {}
    template <class T> void set_index(const T &) {}
};
using OptionalDeviceGuard = DeviceGuard;
} // namespace at

namespace torch {
using namespace at;
namespace cuda {
inline bool is_available() { return true; }
inline void synchronize(int = -1) {}
} // namespace cuda
} // namespace torch

#include "torch_bind.h"
