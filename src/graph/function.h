// The function library: PyTorch's functions, built from primitive nodes. All front ends call it.
#pragma once

#include "graph/value.h"

enum { MAX_PARAMS = 13 };

typedef struct Function Function;

typedef struct {
    Graph *graph;
    const Function *function;
    Value args[MAX_PARAMS]; // in the order of the signature, with defaults filled in
    const char *names[MAX_PARAMS];
    bool optional[MAX_PARAMS]; // the default is none or a string
    int count;
} Call;

enum {
    FN_VIEW = 1,    // the result shares storage with the first argument
    FN_RESHAPE = 2, // ... if strides can describe it
    FN_SAME = 4,    // ... if it is that argument unchanged
    FN_FIRST_FREE = 8,
};

struct Function {
    const char *names; // separated by spaces
    // Such as "x, dim=-1, keepdim=false". `*dims` takes a list, or all remaining arguments.
    const char *signature;
    Value (*build)(Call *call);
    int flags;
    int variant;                                          // for `build` to tell its rows apart
    Tensor (*formula)(const Call *call, const Tensor *x); // elementwise functions
};

// Each table ends with a zeroed row.
extern const Function arithmetic_functions[], activation_functions[], view_functions[],
    joining_functions[], reduction_functions[], norm_functions[], creation_functions[],
    contraction_functions[], convolution_functions[], attention_functions[];
extern const Function selection_functions[], pooling_functions[], resample_functions[],
    loss_functions[], fractional_functions[];
extern const Function scatter_functions[], scan_functions[], sort_functions[], random_functions[];

// Keyword arguments are those with `keyword` set. A dtype's name casts to that dtype.
Value graph_call(Graph *graph, const char *name, int count, const Value *args);
bool function_exists(const char *name);
// Whether each element of the result follows from the same element of the arguments.
bool function_is_elementwise(const char *name);
// Visits the rows of all tables.
void for_each_function(void (*visit)(const Function *function, void *context), void *context);

#define CALL(graph, name, ...)                                                                     \
    graph_call(graph, name, COUNT_OF(((Value[]){__VA_ARGS__})), (Value[]){__VA_ARGS__})

// ---- For `build` functions: the argument at `at`, or a failure that names it ----

_Noreturn void bad_argument(const Call *call, int at, const char *wanted);
static inline bool is_given(const Call *call, int at) { return call->args[at].kind != VALUE_NONE; }
Tensor tensor_arg(const Call *call, int at);
// A tensor that arithmetic is defined on, of a floating-point dtype.
Tensor float_arg(const Call *call, int at);
const Expr *size_arg(const Call *call, int at);
int64_t int_arg(const Call *call, int at);
bool flag_arg(const Call *call, int at);
// Whether the argument is a literal number, and which.
bool literal_arg(const Call *call, int at, double *value);
Tensor number_arg(const Call *call, int at, kf_dtype dtype);
kf_dtype dtype_arg(const Call *call, int at, kf_dtype fallback);
// Negative dimensions count from the end. Rank 0 accepts 0 and -1.
int dim_arg(const Call *call, int at, int rank);
int resolve_dim(const Expr *dim, int rank);
// One or several dimensions as a bit set; 0 for none.
uint32_t dims_arg(const Call *call, int at, int rank);
// The place of the argument of this name, or -1.
int argument_named(const Call *call, const char *name);
// For dimension `dim` of `rank`, from an argument that is one integer or one for each.
const Expr *setting_arg(const Call *call, const char *name, int dim, int rank, int least);
// Of a tensor argument.
void require_shape(const Call *call, int at, const Dims *wanted);
void require_dims(Graph *graph, const char *what, const Dims *actual, const Dims *wanted);

// ---- Type promotion ----

kf_dtype promote_dtypes(kf_dtype a, kf_dtype b);
// As torch.result_type. Values that are none are passed over.
kf_dtype result_dtype(Graph *graph, int count, const Value *values);
// Refuses the dtypes that are only for storage.
void check_computable(kf_dtype dtype);
