// Runs a program, and shows its kernels to whoever watches: torch.profiler, or `kernfuse.explain`.
#include "arguments.h"

#include "api/host.h"
#include "runtime/observer.h"
#include "runtime/variant.h"

#include <stdio.h>

// Under the GIL.
static int timing_count;

void time_calls(bool begins) { timing_count += begins ? 1 : -1; }

// The module is looked for on each call until the host has imported it.
static PyObject *active_profiler(void) {
    static PyObject *module_name, *flag_name, *module;
    if (!module_name) module_name = PyUnicode_InternFromString("torch.autograd.profiler");
    if (!flag_name) flag_name = PyUnicode_InternFromString("_is_profiler_enabled");
    if (!module && module_name)
        module = Py_XNewRef(PyDict_GetItem(PyImport_GetModuleDict(), module_name));
    bool active =
        module && flag_name && PyDict_GetItem(PyModule_GetDict(module), flag_name) == Py_True;
    return active ? module : NULL;
}

static PyObject *begin_range(const Stage *stage) {
    char name[256];
    size_t length = (size_t)snprintf(name, sizeof name, "kernfuse %s:", stage->launch.pattern);
    EACH (label, stage->region->labels)
        if (length < sizeof name)
            length += (size_t)snprintf(name + length, sizeof name - length, " %s", *label);
    PyObject *module = PyImport_ImportModule("torch._C._profiler");
    PyObject *range = module ? PyObject_CallMethod(module, "_RecordFunctionFast", "s", name) : NULL;
    if (range) Py_XDECREF(PyObject_CallMethod(range, "__enter__", NULL));
    Py_XDECREF(module);
    return range;
}

static void end_range(PyObject **range) {
    if (*range)
        Py_XDECREF(PyObject_CallMethod(*range, "__exit__", "OOO", Py_None, Py_None, Py_None));
    Py_CLEAR(*range);
}

// The call goes on if the profiler fails.
static void mark_kernel(void *context, const Variant *variant, int stage, bool ended) {
    PyObject **range = context;
    PyGILState_STATE state = PyGILState_Ensure();
    end_range(range);
    if (!ended && !PyErr_Occurred()) *range = begin_range(&variant->plan->stages.items[stage]);
    if (PyErr_Occurred()) PyErr_WriteUnraisable(NULL);
    PyGILState_Release(state);
}

kf_status run_watched(kf_program *program, const kf_tensor *args, size_t count, void *const *stream,
                      struct Repeat *repeat) {
    PyObject *range = NULL;
    Observer marker = {mark_kernel, &range};
    bool timing = timing_count > 0, marking = active_profiler() != NULL;
    PyThreadState *thread = PyEval_SaveThread();
    kf_status status = timing ? profile_next(program, args, count, stream) : KF_OK;
    if (marking) observer = &marker;
    if (status == KF_OK)
        status = stream ? kf_run(program, args, count, *stream)
                        : run_from_host(program, args, count, repeat);
    if (marking) observer = NULL;
    PyEval_RestoreThread(thread);
    end_range(&range); // after a fault
    return status;
}
