// kernfuse._native: the public C API, call for call. Graphs and programs are capsules, values are
// integers. _native.pyi has the signatures.
#include "arguments.h"

#include "api/host.h"
#include "check/check.h"
#include "graph/value.h"
#include "runtime/cache.h"

#define METHOD(name) static PyObject *name(PyObject *self __attribute__((unused)), PyObject *args)

static const char GRAPH[] = "kernfuse graph", PROGRAM[] = "kernfuse program";

static void free_graph(PyObject *capsule) { kf_graph_free(PyCapsule_GetPointer(capsule, GRAPH)); }

static void free_program(PyObject *capsule) {
    kf_program_free(PyCapsule_GetPointer(capsule, PROGRAM));
}

// Converters for PyArg_ParseTuple.
static int as_graph(PyObject *capsule, kf_graph **graph) {
    return (*graph = PyCapsule_GetPointer(capsule, GRAPH)) != NULL;
}

static int as_program(PyObject *capsule, kf_program **program) {
    return (*program = PyCapsule_GetPointer(capsule, PROGRAM)) != NULL;
}

static PyObject *graph_result(kf_graph *graph) {
    PyObject *capsule = graph ? PyCapsule_New(graph, GRAPH, free_graph) : raise_failure();
    if (!capsule) kf_graph_free(graph);
    return capsule;
}

static PyObject *value_result(kf_value value) {
    return value == KF_NO_VALUE ? raise_failure() : PyLong_FromLong(value);
}

// ---- Graphs ----

METHOD(new_graph) {
    const char *name;
    return PyArg_ParseTuple(args, "s", &name) ? graph_result(kf_graph_new(name)) : NULL;
}

METHOD(parse) {
    const char *text, *path, *entry;
    Py_ssize_t length;
    kf_graph *graph;
    if (!PyArg_ParseTuple(args, "y#yz", &text, &length, &path, &entry)) return NULL;
    return graph_result(kf_parse(text, (size_t)length, path, entry, &graph) ? NULL : graph);
}

METHOD(literal) {
    kf_graph *graph;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "O&O", as_graph, &graph, &value)) return NULL;
    if (value == Py_None) return value_result(kf_none(graph));
    if (PyBool_Check(value)) return value_result(kf_bool(graph, value == Py_True));
    if (PyFloat_Check(value)) return value_result(kf_float(graph, PyFloat_AsDouble(value)));
    if (PyUnicode_Check(value)) {
        const char *text = PyUnicode_AsUTF8AndSize(value, NULL);
        return text ? value_result(kf_string(graph, text)) : NULL;
    }
    int64_t integer = PyLong_AsLongLong(value);
    if (PyErr_Occurred()) return raise_bad_input("%R cannot be an argument", value);
    return value_result(kf_int(graph, integer));
}

METHOD(dtype) {
    kf_graph *graph;
    int code;
    if (!PyArg_ParseTuple(args, "O&i", as_graph, &graph, &code)) return NULL;
    return value_result(kf_type(graph, (kf_dtype)code));
}

METHOD(named) {
    kf_graph *graph;
    const char *name;
    kf_value value;
    if (!PyArg_ParseTuple(args, "O&si", as_graph, &graph, &name, &value)) return NULL;
    return value_result(kf_named(graph, name, value));
}

// With a text and its path, the function is of that. With neither, makes a list of the values.
METHOD(call) {
    kf_graph *graph;
    const char *function, *text = NULL, *path = NULL;
    Py_ssize_t length = 0;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O&zO!|y#y", as_graph, &graph, &function, &PyList_Type, &list,
                          &text, &length, &path))
        return NULL;
    size_t count = (size_t)PyList_Size(list);
    kf_value *values = PyMem_Calloc(count, sizeof *values);
    if (!values) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++)
        values[i] = (kf_value)PyLong_AsLong(PyList_GetItem(list, (Py_ssize_t)i));
    kf_value result = text
                          ? kf_call_text(graph, text, (size_t)length, path, function, count, values)
                      : function ? kf_call(graph, function, count, values)
                                 : kf_list(graph, count, values);
    PyMem_Free(values);
    return PyErr_Occurred() ? NULL : value_result(result);
}

// `detail` is a tensor's shape, or a scalar's default.
METHOD(parameter) {
    kf_graph *graph;
    const char *name;
    int role, code;
    kf_value detail;
    if (!PyArg_ParseTuple(args, "O&siii", as_graph, &graph, &name, &role, &code, &detail))
        return NULL;
    return value_result(role == KF_SCALAR
                            ? kf_scalar(graph, name, (kf_dtype)code, detail)
                            : kf_input(graph, name, (kf_dtype)code, detail, (kf_role)role));
}

METHOD(output) {
    kf_graph *graph;
    const char *name;
    kf_value value;
    if (!PyArg_ParseTuple(args, "O&si", as_graph, &graph, &name, &value)) return NULL;
    return kf_output(graph, name, value) ? raise_failure() : Py_NewRef(Py_None);
}

typedef struct {
    kf_graph *graph;
    kf_value margin;
    const char *message;
} Demand;

static void add_requirement(void *context) {
    const Demand *demand = context;
    Graph *graph = demand->graph;
    ENSURE(!graph->frozen && demand->margin >= 1 && demand->margin <= graph->handles.count);
    const Value *margin = graph->handles.items[demand->margin - 1];
    ENSURE(margin->kind == VALUE_INT);
    graph_require(graph, margin->integer, formatted(&graph->arena, "%s", demand->message));
}

METHOD(require) {
    Demand demand;
    if (!PyArg_ParseTuple(args, "O&is", as_graph, &demand.graph, &demand.margin, &demand.message))
        return NULL;
    return attempt(add_requirement, &demand) ? raise_failure() : Py_NewRef(Py_None);
}

void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item)) Py_CLEAR(*list);
    Py_XDECREF(item);
}

METHOD(signature) {
    kf_graph *graph;
    if (!PyArg_ParseTuple(args, "O&", as_graph, &graph)) return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < kf_arg_count(graph); i++)
        append(&list, Py_BuildValue("sii", kf_arg_name(graph, i), kf_arg_role(graph, i),
                                    kf_arg_dtype(graph, i)));
    return list;
}

static PyObject *output_shape(const kf_graph *graph, size_t index, const int64_t *sizes) {
    PyObject *shape = PyList_New(0);
    for (int d = 0; shape && d < kf_arg_rank(graph, index); d++)
        append(&shape, PyLong_FromLongLong(sizes[d]));
    return shape;
}

METHOD(output_shapes) {
    kf_graph *graph;
    PyObject *tuple;
    Arguments given;
    if (!PyArg_ParseTuple(args, "O&O", as_graph, &graph, &tuple) ||
        !arguments_read(&given, graph, tuple, true))
        return NULL;
    size_t count = kf_arg_count(graph) - given.count;
    int64_t(*sizes)[KF_MAX_RANK] = PyMem_Calloc(count, sizeof *sizes);
    PyObject *shapes = !sizes ? PyErr_NoMemory()
                       : find_output_shapes(graph, given.tensors, given.count, sizes)
                           ? raise_failure()
                           : PyList_New(0);
    for (size_t i = 0; shapes && i < count; i++)
        append(&shapes, output_shape(graph, given.count + i, sizes[i]));
    PyMem_Free(sizes);
    arguments_free(&given);
    return shapes;
}

METHOD(sizes) {
    kf_graph *graph;
    return PyArg_ParseTuple(args, "O&", as_graph, &graph) ? graph_sizes(graph) : NULL;
}

// ---- Programs ----

METHOD(compile) {
    kf_graph *graph;
    const char *device;
    PyObject *tuple;
    Arguments like;
    if (!PyArg_ParseTuple(args, "O&sO", as_graph, &graph, &device, &tuple) ||
        !arguments_read(&like, graph, tuple, true))
        return NULL;
    kf_program *program;
    PyThreadState *thread = PyEval_SaveThread();
    kf_status status = kf_compile(graph, device, like.tensors, like.count, &program);
    PyEval_RestoreThread(thread);
    arguments_free(&like);
    if (status) return raise_failure();
    PyObject *capsule = PyCapsule_New(program, PROGRAM, free_program);
    if (!capsule) kf_program_free(program);
    return capsule;
}

// With a stream, the tensors are in the device's memory; without, in the host's.
METHOD(run) {
    kf_graph *graph;
    kf_program *program;
    PyObject *tuple, *stream = NULL;
    Arguments given;
    if (!PyArg_ParseTuple(args, "O&O&O|O!", as_graph, &graph, as_program, &program, &tuple,
                          &PyLong_Type, &stream))
        return NULL;
    void *queue = stream ? PyLong_AsVoidPtr(stream) : NULL;
    if ((stream && PyErr_Occurred()) || !arguments_read(&given, graph, tuple, false)) return NULL;
    kf_status status =
        run_watched(program, given.tensors, given.count, stream ? &queue : NULL, NULL);
    arguments_free(&given);
    return status ? raise_failure() : Py_NewRef(Py_None);
}

METHOD(fixed) {
    kf_graph *graph;
    kf_program *program;
    PyObject *like, *sources, *empty, *layouts;
    if (!PyArg_ParseTuple(args, "O&O&OO!OO!", as_graph, &graph, as_program, &program, &like,
                          &PyTuple_Type, &sources, &empty, &PyTuple_Type, &layouts))
        return NULL;
    return fixed_call(args, graph, program, like, sources, empty, layouts);
}

METHOD(use_graphs) {
    kf_program *program;
    if (!PyArg_ParseTuple(args, "O&", as_program, &program)) return NULL;
    use_cuda_graphs(program);
    return Py_NewRef(Py_None);
}

METHOD(autotune) {
    kf_program *program;
    if (!PyArg_ParseTuple(args, "O&", as_program, &program)) return NULL;
    use_tuning(program);
    return Py_NewRef(Py_None);
}

METHOD(timing) {
    int begins;
    if (!PyArg_ParseTuple(args, "p", &begins)) return NULL;
    time_calls(begins);
    return Py_NewRef(Py_None);
}

METHOD(synchronize) {
    const char *device;
    if (!PyArg_ParseTuple(args, "s", &device)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    kf_status status = synchronize_device(device);
    PyEval_RestoreThread(thread);
    return status ? raise_failure() : Py_NewRef(Py_None);
}

METHOD(explain) {
    kf_program *program;
    char *json;
    if (!PyArg_ParseTuple(args, "O&", as_program, &program)) return NULL;
    if (kf_explain(program, &json)) return raise_failure();
    PyObject *text = PyUnicode_FromString(json);
    kf_free(json);
    return text;
}

// ---- The checker ----

METHOD(check) {
    kf_graph *graph;
    PyObject *examples, *function;
    const char *settings;
    if (!PyArg_ParseTuple(args, "O&OsO", as_graph, &graph, &examples, &settings, &function))
        return NULL;
    return check_function(graph, examples, settings, function);
}

METHOD(size_names) {
    kf_graph *graph;
    if (!PyArg_ParseTuple(args, "O&", as_graph, &graph)) return NULL;
    PyObject *list = PyList_New(0);
    for (int slot = 0; list && slot < graph->symbols.count; slot++)
        append(&list, PyUnicode_FromString(graph->symbols.items[slot]->name));
    return list;
}

METHOD(poison) {
    unsigned char code;
    return PyArg_ParseTuple(args, "b", &code) ? PyLong_FromLong(poison_byte(code % DTYPE_COUNT))
                                              : NULL;
}

// ---- Export ----

METHOD(export) {
    enum { MOST = 4096 };
    PyObject *list, *examples;
    const char *settings;
    kf_graph *graphs[MOST];
    if (!PyArg_ParseTuple(args, "O!O!s", &PyList_Type, &list, &PyList_Type, &examples, &settings))
        return NULL;
    Py_ssize_t count = PyList_Size(list);
    if (count > MOST || count != PyList_Size(examples))
        return raise_bad_input("an export has at most %d functions, each with examples", MOST);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!as_graph(PyList_GetItem(list, i), &graphs[i])) return NULL;
    return export_graphs((int)count, graphs, examples, settings);
}

// ---- The cache ----

typedef struct {
    Arena arena;
    CacheKey key;
    Bytes content;
} Entry;

static void exchange(void *context) {
    Entry *entry = context;
    if (entry->content.data)
        cache_write(&entry->arena, entry->key, entry->content);
    else
        entry->content = cache_read(&entry->arena, entry->key);
}

METHOD(cached) {
    const char *key, *content;
    Py_ssize_t key_size, size;
    if (!PyArg_ParseTuple(args, "y#z#", &key, &key_size, &content, &size)) return NULL;
    Entry entry = {.key = cache_key(key, (size_t)key_size), {content, (size_t)size}};
    attempt(exchange, &entry); // The cache only ever saves time.
    PyObject *found = Py_BuildValue("y#", entry.content.data, (Py_ssize_t)entry.content.size);
    arena_free(&entry.arena);
    return found;
}

#define ROW(name) {#name, name, METH_VARARGS}

static PyMethodDef methods[] = {
    ROW(new_graph),   ROW(parse),
    ROW(literal),     ROW(dtype),
    ROW(named),       ROW(call),
    ROW(parameter),   ROW(output),
    ROW(signature),   ROW(output_shapes),
    ROW(compile),     ROW(run),
    ROW(fixed),       ROW(use_graphs),
    ROW(explain),     ROW(check),
    ROW(size_names),  ROW(poison),
    ROW(synchronize), ROW(sizes),
    ROW(cached),      ROW(export),
    ROW(require),     ROW(autotune),
    ROW(timing),      {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernfuse._native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void); // NOLINT(bugprone-reserved-identifier): Python's rule

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = arguments_initialise() ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddStringConstant(module, "version", kf_version())) Py_CLEAR(module);
    if (module && PyModule_AddIntConstant(module, "fence_bytes", FENCE_BYTES)) Py_CLEAR(module);
    return module;
}
