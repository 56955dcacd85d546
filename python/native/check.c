// _native.check: the checker, with a Python function as its candidate.
#include "arguments.h"

#include "check/inquiry.h"
#include "data/formats.h"
#include "data/json.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Arena arena;
    const Graph *graph;
    const kf_tensor *examples;
    json_t *settings; // as _check.py writes them
    PyObject *function, *result;
    Inquiry inquiry;
    char *saved; // a safetensors file
    size_t saved_bytes;
    FILE *saving;
} Check;

static PyObject *shape_list(const kf_tensor *tensor) {
    PyObject *shape = PyList_New(tensor->rank);
    for (int d = 0; shape && d < tensor->rank; d++)
        PyList_SetItem(shape, d, PyLong_FromLongLong(tensor->shape[d]));
    return shape;
}

// For each tensor: a copy of its bytes, with `fence` more on either side, and its shape.
static PyObject *described(const kf_tensor *tensors, int count, size_t fence) {
    PyObject *list = PyList_New(count);
    for (int a = 0; list && a < count; a++) {
        PyObject *bytes = PyByteArray_FromStringAndSize(
            (char *)tensors[a].data - fence, (Py_ssize_t)(tensor_bytes(&tensors[a]) + 2 * fence));
        PyList_SetItem(list, a, Py_BuildValue("NN", bytes, shape_list(&tensors[a])));
    }
    if (PyErr_Occurred()) Py_CLEAR(list);
    return list;
}

// The function changes the copies, and returns None or what went wrong.
static void call_function(void *context, const CandidateCall *call) {
    Check *check = context;
    int count = check->graph->args.count;
    PyObject *list = PyErr_Occurred() ? NULL : described(call->args, count, FENCE_BYTES);
    PyObject *answer =
        list ? PyObject_CallFunction(check->function, "Oi", list, call->again) : NULL;
    for (int a = 0; answer && a < count; a++)
        memcpy((char *)call->args[a].data - FENCE_BYTES,
               PyByteArray_AsString(PyTuple_GetItem(PyList_GetItem(list, a), 0)),
               tensor_bytes(&call->args[a]) + 2L * FENCE_BYTES);
    const char *fault = answer && answer != Py_None ? PyUnicode_AsUTF8AndSize(answer, NULL) : NULL;
    kf_status status = PyErr_Occurred() ? refuse(KF_INTERNAL, "interrupted")
                       : fault          ? refuse(KF_FAULT, "%s", fault)
                                        : KF_OK;
    Py_XDECREF(answer);
    Py_XDECREF(list);
    propagate(status);
}

static double number_or(const json_t *number, double otherwise) {
    return json_is_number(number) ? json_number_value(number) : otherwise;
}

// With `whole`, the examples are its only case.
static Problem *stated_problem(Check *check, bool whole) {
    Arena *arena = &check->arena;
    const Graph *graph = check->graph;
    Problem *problem = problem_new(arena, graph);
    problem->seed = (uint64_t)json_count(check->settings, "seed");
    graph_bind(graph, check->examples, (size_t)graph->param_count, problem->fixed.values);
    kf_tensor *pinned = NEW_ARRAY(arena, kf_tensor, graph->param_count);
    for (int a = 0; a < graph->param_count; a++) {
        const Arg *arg = &graph->args.items[a];
        bool kept = whole || json_object_get(json_object_get(check->settings, "pinned"), arg->name);
        if (arg->symbol) problem->fixed.known[arg->symbol->slot] = kept;
        if (kept) problem->inputs[a].pinned = pinned[a] = check->examples[a];
    }
    EACH (symbol, graph->symbols)
        problem->fixed.known[(*symbol)->slot] |=
            whole || json_object_get(json_object_get(check->settings, "fixed"), (*symbol)->name);
    sizes_infer(graph, pinned, &problem->fixed);
    if (whole) return problem;
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(check->settings, "ranges"), name, value)
        problem_state_range(arena, problem, name, number_or(json_array_get(value, 0), -INFINITY),
                            number_or(json_array_get(value, 1), INFINITY));
    json_object_foreach(json_object_get(check->settings, "multiples"), name, value)
        problem_state_multiple(arena, problem, name, json_integer_value(value));
    json_object_foreach(json_object_get(check->settings, "symmetric"), name, value)
        problem_state_symmetry(arena, problem, name);
    return problem;
}

static Words listed(Check *check, const char *key) {
    size_t i;
    json_t *name;
    Words words = {0};
    json_array_foreach(json_object_get(check->settings, key), i, name)
        PUSH(&check->arena, words, json_string_value(name));
    return words;
}

// The examples come first, if the oracle can afford them.
static Cases chosen_cases(Check *check) {
    Arena *arena = &check->arena;
    Cases cases = derive_cases(arena, stated_problem(check, false)), all = {0};
    if (json_is_true(json_object_get(check->settings, "given")) &&
        strcmp(cases.items->suite, "given") != 0)
        PUSH(arena, all, derive_cases(arena, stated_problem(check, true)).items[0]);
    EACH (test, cases) PUSH(arena, all, *test);
    return cases_of_suites(arena, all, listed(check, "suites"), listed(check, "skip"));
}

static void run_check(void *context) {
    Check *check = context;
    Arena *arena = &check->arena;
    const json_t *settings = check->settings;
    Inquiry *inquiry = &check->inquiry;
    inquiry->rule =
        stated_rule(arena, check->graph, json_string_value(json_object_get(settings, "rule")),
                    number_or(json_object_get(settings, "atol"), NAN),
                    number_or(json_object_get(settings, "rtol"), NAN));
    inquiry->rule.strict = json_is_true(json_object_get(settings, "strict"));
    inquiry->cases = chosen_cases(check);
    inquiry->candidate = (Candidate){call_function, check};
    inquiry->report = json_object_get(settings, "report");
    inquiry_run(inquiry);
    if (PyErr_Occurred()) return;
    int count = 0;
    if (inquiry->failed) {
        const NamedTensor *tensors = trial_tensors(&inquiry->smallest, &count);
        check->saving = open_memstream(&check->saved, &check->saved_bytes);
        if (check->saving) safetensors_write(arena, check->saving, tensors, count);
        if (!check->saving || fflush(check->saving)) fail(KF_NO_RESOURCES, "out of memory");
    }
    const char *words = verdict_in_words(arena, inquiry->report),
               *page = report_page(arena, inquiry->report);
    char *json = json_printed(inquiry->report, 0);
    if (!json) fail(KF_NO_RESOURCES, "out of memory");
    check->result = Py_BuildValue(
        "sssy#N", json, words, page, check->saved ? check->saved : "",
        (Py_ssize_t)check->saved_bytes,
        described(inquiry->smallest.test.args, count ? check->graph->param_count : 0, 0));
    free(json);
}

PyObject *check_function(const kf_graph *graph, PyObject *examples, const char *settings,
                         PyObject *function) {
    Arguments given;
    if (!arguments_read(&given, graph, examples, true)) return NULL;
    Check check = {.graph = graph, given.tensors, json_loads(settings, 0, NULL), function};
    kf_status status = check.settings
                           ? attempt(run_check, &check)
                           : refuse(KF_BAD_INPUT, "a setting is NaN, too large, or not text");
    if (status != KF_OK && !PyErr_Occurred()) raise_failure();
    if (check.saving) fclose(check.saving);
    free(check.saved);
    inquiry_free(&check.inquiry);
    json_decref(check.settings);
    arena_free(&check.arena);
    arguments_free(&given);
    return check.result;
}
