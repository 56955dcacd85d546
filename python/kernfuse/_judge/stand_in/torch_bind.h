// Stands in for as much of pybind11 and TORCH_LIBRARY as it takes to offer plain functions.
#pragma once

namespace kf {
// What holds an argument while the function runs.
template <class T> struct Held {
    using Type = T;
};
template <class T> struct Held<ArrayRef<T>> {
    using Type = std::vector<T>;
};

template <class T> T argument(const Object &value) {
    if constexpr (std::is_same_v<T, at::Tensor>) call("require_tensor", value);
    return value.cast<T>();
}

template <class F, class R, class... A> struct Bound {
    F function;

    template <size_t... I> Object apply(const Object &given, std::index_sequence<I...>) {
        std::tuple<typename Held<std::decay_t<A>>::Type...> held{
            argument<typename Held<std::decay_t<A>>::Type>(given[I])...};
        if constexpr (std::is_void_v<R>)
            return function(std::get<I>(held)...), Object();
        else
            return to_python(function(std::get<I>(held)...));
    }

    static PyObject *enter(PyObject *capsule, PyObject *given) {
        try {
            Py_IncRef(given);
            auto *self = static_cast<Bound *>(PyCapsule_GetPointer(capsule, nullptr));
            return self->apply(Object(given), std::index_sequence_for<A...>()).share();
        } catch (const std::exception &error) {
            if (!PyErr_Occurred()) PyErr_SetString(PyExc_RuntimeError, error.what());
        } catch (...) {
            PyErr_SetString(PyExc_RuntimeError, "an unknown exception");
        }
        return nullptr;
    }

    // The function, and its number of parameters.
    static Object made(F function) {
        static PyMethodDef method = {"function", enter, METH_VARARGS};
        Object capsule(PyCapsule_New(new Bound{function}, nullptr, nullptr));
        return tuple(Object(PyCFunction_NewEx(&method, capsule.object, nullptr)), sizeof...(A));
    }
};

template <class R, class... A> Object bound(R (*function)(A...)) {
    return Bound<R (*)(A...), R, A...>::made(function);
}
template <class F, class R, class... A> Object bound(F lambda, R (F::*)(A...) const) {
    return Bound<F, R, A...>::made(lambda);
}
template <class F> Object bound(F lambda) { return bound(lambda, &F::operator()); }

struct Argument {
    const char *name;
    std::vector<Object> fallback;
    explicit Argument(const char *given) : name(given) {}
    template <class T> Argument operator=(const T &value) {
        return fallback.push_back(to_python(value)), *this;
    }
};

struct Module {
    const char *space = ""; // of torch.ops, for a library
    std::string text;
    std::string &doc() { return text; }
    Module &def(const char *) { return *this; }

    template <class F, class... E> Module &def(const char *name, F function, const E &...extras) {
        std::vector<Object> named;
        auto keep = [&](const auto &extra) {
            if constexpr (std::is_same_v<decltype(extra), const Argument &>)
                named.push_back(tuple(extra.name, extra.fallback));
        };
        (keep(extras), ...);
        call("define", space, name, bound(function), named);
        return *this;
    }
    template <class F> Module &impl(const char *name, F function) { return def(name, function); }
    template <class F> Module &impl(const char *name, DeviceType type, F function) {
        return type == kCUDA ? def(name, function) : *this;
    }
};

struct Definer {
    void (*define)(Module &);
    const char *space;
    const Definer *next;
    static inline const Definer *first;
    Definer(void (*given)(Module &), const char *name, const char *key = "")
        : define(given), space(name), next(first) {
        if (strcmp(key, "CPU") && strcmp(key, "Meta")) first = this;
    }
};

extern "C" __attribute__((used, visibility("default"))) inline void kf_define_all(PyObject *given) {
    host = given;
    try {
        for (const Definer *definer = Definer::first; definer; definer = definer->next) {
            Module module{definer->space};
            definer->define(module);
        }
    } catch (const std::exception &error) {
        if (!PyErr_Occurred()) PyErr_SetString(PyExc_ImportError, error.what());
    }
}
} // namespace kf

namespace pybind11 {
using arg = kf::Argument;
using object = kf::Object;
using module_ = kf::Module;
using module = kf::Module;
inline object none() { return {}; }
// The lock stays held, since tensors here are Python's.
struct gil_scoped_release {};
template <class...> struct call_guard {};
} // namespace pybind11
namespace py = pybind11;

#define KF_DEFINER(name, m, ...)                                                                   \
    static void kf_define_##name(kf::Module &);                                                    \
    static const kf::Definer kf_definer_##name(kf_define_##name, __VA_ARGS__);                     \
    static void kf_define_##name(kf::Module &m)
// headers.py makes the second the first, after a header that leads to pybind11.
#define KF_MODULE(name, m, ...) KF_DEFINER(module, m, "")
#define PYBIND11_MODULE(name, m, ...)                                                              \
    static_assert(false, "'PYBIND11_MODULE' was not declared");                                    \
    KF_MODULE(name, m)
#define KF_TEXT(name) #name
#define TORCH_LIBRARY(name, m) KF_DEFINER(library_##name, m, KF_TEXT(name))
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(name, key, m) KF_DEFINER(name##_##key, m, KF_TEXT(name), #key)
#define TORCH_FN(function) function
