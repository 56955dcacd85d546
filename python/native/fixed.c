// A call whose sizes and strides are known, and checked by the caller: only addresses are read.
#include "arguments.h"

#include "runtime/program.h"

static const char FIXED[] = "kernfuse fixed call";

typedef struct {
    PyObject *owner; // of the program, the sources, `empty` and the layouts
    kf_program *program;
    PyObject *sources, *empty, *layouts;
    Arguments like;
    Repeat repeat;
} Fixed;

static void free_fixed(PyObject *capsule) {
    Fixed *fixed = PyCapsule_GetPointer(capsule, FIXED);
    arguments_free(&fixed->like);
    Py_DECREF(fixed->owner);
    PyMem_Free(fixed);
}

static bool find_addresses(const Fixed *fixed, PyObject *inputs, PyObject *outputs,
                           kf_tensor *tensors) {
    Py_ssize_t parameters = PyTuple_Size(fixed->sources);
    for (Py_ssize_t i = 0; i < (Py_ssize_t)fixed->like.count; i++) {
        PyObject *tensor;
        if (i < parameters) {
            tensor = PyTuple_GetItem(inputs, PyLong_AsSsize_t(PyTuple_GetItem(fixed->sources, i)));
        } else {
            tensor =
                PyObject_CallObject(fixed->empty, PyTuple_GetItem(fixed->layouts, i - parameters));
            if (tensor) PyTuple_SetItem(outputs, i - parameters, tensor);
        }
        tensors[i] = fixed->like.tensors[i];
        if (!tensor || !read_address(tensor, &tensors[i])) return false;
    }
    return true;
}

static PyObject *call_fixed(PyObject *capsule, PyObject *inputs) {
    Fixed *fixed = PyCapsule_GetPointer(capsule, FIXED);
    kf_tensor tensors[fixed->like.count + 1];
    PyObject *outputs = PyTuple_New(PyTuple_Size(fixed->layouts));
    if (!outputs || !find_addresses(fixed, inputs, outputs, tensors)) {
        Py_XDECREF(outputs);
        return NULL;
    }
    if (run_watched(fixed->program, tensors, fixed->like.count, NULL, &fixed->repeat) == KF_OK)
        return outputs;
    Py_DECREF(outputs);
    return raise_failure();
}

PyObject *fixed_call(PyObject *owner, const kf_graph *graph, kf_program *program, PyObject *like,
                     PyObject *sources, PyObject *empty, PyObject *layouts) {
    static PyMethodDef method = {"kernfuse_program", call_fixed, METH_O};
    Fixed *fixed = PyMem_Malloc(sizeof *fixed);
    if (!fixed) return PyErr_NoMemory();
    *fixed = (Fixed){owner, program, sources, empty, layouts};
    if (!arguments_read(&fixed->like, graph, like, true)) {
        PyMem_Free(fixed);
        return NULL;
    }
    PyObject *capsule = PyCapsule_New(fixed, FIXED, free_fixed);
    if (!capsule) {
        arguments_free(&fixed->like);
        PyMem_Free(fixed);
        return NULL;
    }
    Py_INCREF(owner);
    PyObject *function = PyCFunction_New(&method, capsule);
    Py_DECREF(capsule);
    return function;
}
