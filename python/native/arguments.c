#include "arguments.h"

#include <string.h>

static PyObject *make_error, *dtype_codes;
static PyObject *name_array, *name_data, *name_dtype, *name_shape, *name_stride;

static PyObject *imported(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

bool arguments_initialise(void) {
    return (make_error = imported("kernfuse._errors", "make_error")) &&
           (dtype_codes = imported("kernfuse._dtypes", "CODES")) &&
           (name_array = PyUnicode_InternFromString("__array_struct__")) &&
           (name_data = PyUnicode_InternFromString("data_ptr")) &&
           (name_dtype = PyUnicode_InternFromString("dtype")) &&
           (name_shape = PyUnicode_InternFromString("shape")) &&
           (name_stride = PyUnicode_InternFromString("stride"));
}

// ---- Errors ----

static PyObject *raise_error(kf_status status, PyObject *message) {
    PyObject *error = message ? PyObject_CallFunction(make_error, "iN", status, message) : NULL;
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *raise_failure(void) {
    return raise_error(kf_error_status(), PyUnicode_FromFormat("%s", kf_error()));
}

PyObject *raise_bad_input(const char *format, ...) {
    PyErr_Clear();
    va_list args;
    va_start(args, format);
    PyObject *message = PyUnicode_FromFormatV(format, args);
    va_end(args);
    return raise_error(KF_BAD_INPUT, message);
}

// ---- Scalars ----

// C has no 8-bit or 16-bit floats, so the library's own cast rounds to them.
static bool narrow_float(double value, kf_dtype dtype, uint64_t *bits) {
    kf_graph *graph = kf_graph_new("scalar");
    kf_program *program = NULL;
    kf_value wide = kf_scalar(graph, "value", KF_F64, kf_none(graph));
    kf_tensor args[] = {{&value, KF_F64}, {bits, dtype}};
    bool failed = kf_output(graph, "bits", KF_CALL(graph, "to", wide, kf_type(graph, dtype))) ||
                  kf_compile(graph, "reference", NULL, 0, &program) ||
                  kf_run(program, args, 2, NULL);
    if (failed) raise_failure();
    kf_program_free(program);
    kf_graph_free(graph);
    return !failed;
}

static bool read_integer(PyObject *object, kf_dtype dtype, uint64_t *bits) {
    bool has_sign = dtype >= KF_I8 && dtype <= KF_I64;
    int width = dtype == KF_BOOL ? 1 : 8 << (dtype - (has_sign ? KF_I8 : KF_U8));
    PyObject *integer = PyNumber_Index(object);
    if (!integer) return false;
    *bits = has_sign ? (uint64_t)PyLong_AsLongLong(integer) : PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    uint64_t from_lowest = *bits + ((uint64_t)has_sign << (width - 1));
    return !PyErr_Occurred() && (width == 64 || from_lowest >> width == 0);
}

static bool read_scalar(PyObject *object, const char *name, kf_tensor *tensor, Backing *backing) {
    if (object == Py_None) return true;
    tensor->data = &backing->scalar; // Hosts are little-endian, so narrower integers lie first.
    if (tensor->dtype < KF_F8E4M3)
        return read_integer(object, tensor->dtype, &backing->scalar) ||
               raise_bad_input("'%s' must be an integer that fits its type, not %R", name, object);
    double wide = PyFloat_AsDouble(object);
    float single = (float)wide;
    if (PyErr_Occurred()) return raise_bad_input("'%s' must be a number, not %R", name, object);
    if (tensor->dtype < KF_F32) return narrow_float(wide, tensor->dtype, &backing->scalar);
    if (tensor->dtype == KF_F32) memcpy(tensor->data, &single, sizeof single);
    if (tensor->dtype == KF_F64) memcpy(tensor->data, &wide, sizeof wide);
    return true;
}

// ---- Tensors ----

static bool set_rank(kf_tensor *tensor, Py_ssize_t rank, const char *name) {
    tensor->rank = (int32_t)rank;
    return rank <= KF_MAX_RANK ||
           raise_bad_input("'%s' has more than %d dimensions", name, KF_MAX_RANK);
}

static bool read_layout(PyObject *shape, PyObject *strides, const char *name, kf_tensor *tensor,
                        Backing *backing) {
    if (!set_rank(tensor, PyTuple_Size(shape), name)) return false;
    for (int d = 0; d < tensor->rank; d++) {
        PyObject *stride = PyTuple_GetItem(strides, d);
        if (!stride) return false;
        backing->shape[d] = PyLong_AsLongLong(PyTuple_GetItem(shape, d));
        backing->strides[d] = PyLong_AsLongLong(stride);
    }
    return !PyErr_Occurred();
}

bool read_address(PyObject *object, kf_tensor *tensor) {
    PyObject *data = PyObject_CallMethodObjArgs(object, name_data, NULL);
    if (!data) return false;
    tensor->data = PyLong_AsVoidPtr(data);
    Py_DECREF(data);
    return tensor->data || !PyErr_Occurred();
}

static bool read_torch(PyObject *object, const char *name, kf_tensor *tensor, Backing *backing) {
    PyObject *shape = read_address(object, tensor) ? PyObject_GetAttr(object, name_shape) : NULL;
    PyObject *strides = shape ? PyObject_CallMethodObjArgs(object, name_stride, NULL) : NULL;
    bool read = strides && read_layout(shape, strides, name, tensor, backing);
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    return read;
}

// NumPy's array interface. The buffer protocol is not in Python 3.10's stable ABI.
typedef struct {
    int version, rank;
    char kind;
    int element_size, flags;
    Py_intptr_t *shape, *strides;
    void *data;
} ArrayInterface;

static bool read_array(const ArrayInterface *array, const char *name, kf_tensor *tensor,
                       Backing *backing) {
    if (!array || !set_rank(tensor, array->rank, name)) return false;
    tensor->data = array->data;
    for (int d = 0; d < array->rank; d++) {
        if (array->shape[d] > 1 && array->strides[d] % array->element_size)
            return raise_bad_input("the strides of '%s' are not whole elements: copy it", name);
        backing->shape[d] = array->shape[d];
        backing->strides[d] = array->strides[d] / array->element_size;
    }
    return true;
}

static bool read_tensor(PyObject *object, const char *name, kf_tensor *tensor, Backing *backing) {
    PyObject *dtype = PyObject_GetAttr(object, name_dtype);
    PyObject *entry = dtype ? PyObject_GetItem(dtype_codes, dtype) : NULL;
    if (dtype && !entry) raise_bad_input("'%s' has dtype %S, which kernfuse lacks", name, dtype);
    Py_XDECREF(dtype);
    if (!entry) return false;
    tensor->dtype = (kf_dtype)PyLong_AsLong(PyTuple_GetItem(entry, 0));
    bool is_torch = PyTuple_GetItem(entry, 1) == Py_True;
    Py_DECREF(entry);
    if (is_torch) return read_torch(object, name, tensor, backing);
    PyObject *capsule = PyObject_GetAttr(object, name_array);
    bool read = capsule && read_array(PyCapsule_GetPointer(capsule, NULL), name, tensor, backing);
    Py_XDECREF(capsule);
    return read;
}

static bool read_argument(const kf_graph *graph, size_t index, PyObject *object, bool placeholders,
                          kf_tensor *tensor, Backing *backing) {
    const char *name = kf_arg_name(graph, index);
    if (!name) return raise_bad_input("there are only %zu arguments", index);
    *tensor = (kf_tensor){NULL, kf_arg_dtype(graph, index), 0, backing->shape, backing->strides};
    if (kf_arg_role(graph, index) == KF_SCALAR) return read_scalar(object, name, tensor, backing);
    if (!placeholders || !PyTuple_CheckExact(object))
        return read_tensor(object, name, tensor, backing);
    PyObject *shape, *strides;
    return PyArg_ParseTuple(object, "iOO", &tensor->dtype, &shape, &strides) &&
           read_layout(shape, strides, name, tensor, backing);
}

bool arguments_read(Arguments *arguments, const kf_graph *graph, PyObject *tuple,
                    bool placeholders) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0) return false;
    Backing *backing = arguments->usual_backing;
    arguments->count = (size_t)count;
    arguments->tensors = arguments->usual_tensors;
    if (count > USUAL_ARGUMENTS) {
        arguments->tensors = PyMem_Calloc((size_t)count, sizeof(kf_tensor) + sizeof(Backing));
        if (!arguments->tensors) return PyErr_NoMemory();
        backing = (Backing *)(arguments->tensors + count);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (read_argument(graph, (size_t)i, PyTuple_GetItem(tuple, i), placeholders,
                          &arguments->tensors[i], &backing[i]))
            continue;
        arguments_free(arguments);
        return false;
    }
    return true;
}

void arguments_free(Arguments *arguments) {
    if (arguments->tensors != arguments->usual_tensors) PyMem_Free(arguments->tensors);
}
