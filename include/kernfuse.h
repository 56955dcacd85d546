// kernfuse: a tensor-kernel compiler. Build a graph or parse one, compile it, run it.
// docs/c-api.md is the guide; docs/functions.md lists what kf_call accepts.
#ifndef KERNFUSE_H
#define KERNFUSE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KF_API __attribute__((visibility("default")))
#define KF_MAX_RANK 16

// ---- Errors ----

typedef enum {
    KF_OK = 0,
    KF_FAULT = 1,        // a kernel met an index out of range or an integer division by zero
    KF_BAD_INPUT = 2,    // the caller's text, graph or arguments are wrong
    KF_UNSUPPORTED = 3,  // valid, but kernfuse cannot do it
    KF_NO_RESOURCES = 4, // out of memory, or the system refused
    KF_INTERNAL = 5,     // a bug in kernfuse
} kf_status;

// The message and the status of this thread's latest failure.
KF_API const char *kf_error(void);
KF_API kf_status kf_error_status(void);
KF_API const char *kf_version(void);

// ---- Tensors ----

typedef enum {
    KF_BOOL,
    KF_I8,
    KF_I16,
    KF_I32,
    KF_I64,
    KF_U8,
    KF_U16,
    KF_U32,
    KF_U64,
    KF_F8E4M3,
    KF_F8E5M2,
    KF_F16,
    KF_BF16,
    KF_F32,
    KF_F64,
} kf_dtype;

// The caller's memory; a GPU needs whole elements aligned. Strides count elements; NULL means
// row-major.
typedef struct {
    void *data;
    kf_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    const int64_t *strides;
} kf_tensor;

// ---- Graphs ----

// A graph is built by one thread at a time, and cannot change once it has been compiled.
typedef struct kf_graph kf_graph;

// A tensor, number or other argument within one graph. A call that fails returns KF_NO_VALUE, and
// a call that is given it fails in turn with the first message kept, so checking kf_output is
// enough. A failure leaves the graph usable.
typedef int32_t kf_value;
#define KF_NO_VALUE 0

// Returns NULL when out of memory.
KF_API kf_graph *kf_graph_new(const char *name);
// Parses `.kf` text. `path` only labels messages; `entry` is NULL for the last function.
KF_API kf_status kf_parse(const char *text, size_t length, const char *path, const char *entry,
                          kf_graph **graph);
// Programs compiled from the graph stay valid.
KF_API void kf_graph_free(kf_graph *graph);

KF_API kf_value kf_none(kf_graph *graph);
KF_API kf_value kf_bool(kf_graph *graph, int value);
KF_API kf_value kf_int(kf_graph *graph, int64_t value);
KF_API kf_value kf_float(kf_graph *graph, double value);
KF_API kf_value kf_string(kf_graph *graph, const char *value);
KF_API kf_value kf_type(kf_graph *graph, kf_dtype dtype);
KF_API kf_value kf_list(kf_graph *graph, size_t count, const kf_value *items);
// An integer that each run reads from its arguments' shapes, or from the scalar of that name.
KF_API kf_value kf_size(kf_graph *graph, const char *name);
// Makes `value` a keyword argument of kf_call.
KF_API kf_value kf_named(kf_graph *graph, const char *name, kf_value value);

typedef enum {
    KF_INPUT,  // a tensor that is only read
    KF_MUT,    // a tensor that is updated in place
    KF_SCALAR, // a number, passed to kf_run as a tensor of rank 0 in host memory
    KF_OUTPUT,
} kf_role;

// Adds a tensor parameter. `role` is KF_INPUT or KF_MUT, and `shape` a list of integers.
KF_API kf_value kf_input(kf_graph *graph, const char *name, kf_dtype dtype, kf_value shape,
                         kf_role role);
// Adds a number given at run time. `fallback` is its default, or kf_none.
KF_API kf_value kf_scalar(kf_graph *graph, const char *name, kf_dtype dtype, kf_value fallback);
// Applies a function, named and behaving as in PyTorch.
KF_API kf_value kf_call(kf_graph *graph, const char *function, size_t count, const kf_value *args);
// Launches a kernel of a `.kf` text, or calls a function of it, as a `fn` would. The other
// arguments are as for kf_parse. Several outputs come as a list.
KF_API kf_value kf_call_text(kf_graph *graph, const char *text, size_t length, const char *path,
                             const char *entry, size_t count, const kf_value *args);
KF_API kf_status kf_output(kf_graph *graph, const char *name, kf_value value);

#ifndef __cplusplus
#define KF_VALUES(...)                                                                             \
    sizeof((kf_value[]){__VA_ARGS__}) / sizeof(kf_value), (const kf_value[]) { __VA_ARGS__ }
#define KF_CALL(graph, function, ...) kf_call(graph, function, KF_VALUES(__VA_ARGS__))
#define KF_LIST(graph, ...) kf_list(graph, KF_VALUES(__VA_ARGS__))
#endif

// A graph's arguments are its parameters in order, then its outputs in order. `index` past the
// last gives a NULL name.
KF_API size_t kf_arg_count(const kf_graph *graph);
KF_API const char *kf_arg_name(const kf_graph *graph, size_t index);
KF_API kf_role kf_arg_role(const kf_graph *graph, size_t index);
KF_API kf_dtype kf_arg_dtype(const kf_graph *graph, size_t index);
KF_API int32_t kf_arg_rank(const kf_graph *graph, size_t index);
// The shape that argument `index` takes, given the `count` parameters in `inputs`.
KF_API kf_status kf_arg_shape(const kf_graph *graph, size_t index, const kf_tensor *inputs,
                              size_t count, int64_t *shape);

// ---- Programs ----

// A program accepts every size and layout that its graph allows, and may be run from several
// threads at once. A call that the code compiled so far does not fit compiles another variant.
typedef struct kf_program kf_program;

// `device` is "cpu", "cuda", "cuda:N", "sim", "opencl", or "reference" for the plain evaluator. The
// first variant is compiled for arguments `like` those given (only scalars' data is read), or for
// large row-major ones if NULL.
KF_API kf_status kf_compile(kf_graph *graph, const char *device, const kf_tensor *like,
                            size_t count, kf_program **program);
// A scalar whose data is NULL takes its default. On "cuda", tensors are in the GPU's memory and
// the work is only queued on `stream`, a CUstream. Other devices take host memory and no stream.
KF_API kf_status kf_run(kf_program *program, const kf_tensor *args, size_t count, void *stream);
// Waits for the work on `stream`, and reports a fault that a kernel on the program's device has
// met.
KF_API kf_status kf_synchronize(kf_program *program, void *stream);
KF_API void kf_program_free(kf_program *program);

// The newest variant as JSON: its kernels, why there are several, and the bytes they move.
KF_API kf_status kf_explain(kf_program *program, char **json);
// The newest variant's kernels as source. `target` is a language, such as "c" or "ptx", and may
// name a chip: "ptx:sm_90".
KF_API kf_status kf_emit(kf_program *program, const char *target, char **text);
// Frees the text that kf_explain or kf_emit returned.
KF_API void kf_free(char *text);

#ifdef __cplusplus
}
#endif
#endif
