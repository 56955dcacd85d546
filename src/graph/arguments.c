// Reads a call's arguments as the kinds that a function wants, and promotes their dtypes.
#include "graph/function.h"

#include <inttypes.h>
#include <string.h>

void bad_argument(const Call *call, int at, const char *wanted) {
    fail(KF_BAD_INPUT, "'%s' must be %s, not %s", call->names[at], wanted,
         value_kind_name(&call->args[at]));
}

Tensor tensor_arg(const Call *call, int at) {
    if (call->args[at].kind != VALUE_TENSOR) bad_argument(call, at, "a tensor");
    return call->args[at].node;
}

Tensor float_arg(const Call *call, int at) {
    Tensor x = tensor_arg(call, at);
    if (!is_float(x->dtype))
        fail(KF_BAD_INPUT, "'%s' must have a floating-point dtype, not %s", call->names[at],
             dtype_name(x->dtype));
    check_computable(x->dtype);
    return x;
}

const Expr *size_arg(const Call *call, int at) {
    if (call->args[at].kind != VALUE_INT) bad_argument(call, at, "an integer");
    return call->args[at].integer;
}

int64_t int_arg(const Call *call, int at) {
    int64_t value;
    if (!expr_is_const(size_arg(call, at), &value))
        fail(KF_UNSUPPORTED, "'%s' must be known at compile time", call->names[at]);
    return value;
}

bool literal_arg(const Call *call, int at, double *value) {
    const Value *arg = &call->args[at];
    if (arg->kind != VALUE_INT && arg->kind != VALUE_NUMBER) return false;
    Tensor node = value_node(call->graph, arg);
    *value = bits_to_double(node->dtype, node->bits);
    return node->kind == NODE_CONST;
}

bool flag_arg(const Call *call, int at) {
    double value;
    if (!literal_arg(call, at, &value)) bad_argument(call, at, "the literal true or false");
    return value != 0;
}

Tensor number_arg(const Call *call, int at, kf_dtype dtype) {
    const Value *arg = &call->args[at];
    if (!value_is_numeric(arg) || (arg->node && arg->node->shape.rank))
        bad_argument(call, at, "a number");
    return node_cast(value_node(call->graph, arg), dtype);
}

kf_dtype dtype_arg(const Call *call, int at, kf_dtype fallback) {
    if (!is_given(call, at)) return fallback;
    if (call->args[at].kind != VALUE_DTYPE) bad_argument(call, at, "a dtype");
    return call->args[at].dtype;
}

int resolve_dim(const Expr *dim, int rank) {
    int64_t value, limit = MAX(rank, 1);
    if (!expr_is_const(dim, &value))
        fail(KF_UNSUPPORTED, "a dimension's number must be known at compile time");
    if (value < -limit || value >= limit)
        fail(KF_BAD_INPUT,
             "dimension %" PRId64 " is out of range: it must lie in [%" PRId64 ", %" PRId64 "]",
             value, -limit, limit - 1);
    return (int)(value < 0 ? value + limit : value);
}

int dim_arg(const Call *call, int at, int rank) { return resolve_dim(size_arg(call, at), rank); }

uint32_t dims_arg(const Call *call, int at, int rank) {
    if (!is_given(call, at)) return 0;
    Dims dims = value_dims(&call->args[at], call->names[at]);
    uint32_t set = 0;
    for (int i = 0; i < dims.rank; i++) {
        int dim = resolve_dim(dims.at[i], rank);
        if (set >> dim & 1) fail(KF_BAD_INPUT, "dimension %d is listed twice", dim);
        set |= 1U << dim;
    }
    return set;
}

int argument_named(const Call *call, const char *name) {
    for (int at = 0; at < call->count; at++)
        if (!strcmp(call->names[at], name)) return at;
    return -1;
}

const Expr *setting_arg(const Call *call, const char *name, int dim, int rank, int least) {
    Graph *graph = call->graph;
    const char *quoted = formatted(&graph->arena, "'%s'", name);
    Dims given = value_dims(&call->args[argument_named(call, name)], quoted);
    if (given.rank != 1 && given.rank != rank)
        fail(KF_BAD_INPUT, "%s must be one integer or %d, not %d", quoted, rank, given.rank);
    const Expr *value = given.at[given.rank == 1 ? 0 : dim];
    graph_require(graph, expr_offset(&graph->pool, value, -least),
                  formatted(&graph->arena, "%s must be at least %d", quoted, least));
    return value;
}

void require_dims(Graph *graph, const char *what, const Dims *actual, const Dims *wanted) {
    if (dims_equal(actual, wanted)) return;
    Arena *arena = &graph->arena;
    const char *message = formatted(arena, "%s must be %s, not %s", what,
                                    dims_string(arena, wanted), dims_string(arena, actual));
    if (actual->rank != wanted->rank) fail(KF_BAD_INPUT, "%s", message);
    for (int d = 0; d < wanted->rank; d++)
        graph_require_equal(graph, actual->at[d], wanted->at[d], message);
}

void require_shape(const Call *call, int at, const Dims *wanted) {
    require_dims(call->graph, formatted(&call->graph->arena, "the shape of '%s'", call->names[at]),
                 &tensor_arg(call, at)->shape, wanted);
}

void check_computable(kf_dtype dtype) {
    if (is_float(dtype) && dtype_size(dtype) == 1)
        fail(KF_UNSUPPORTED, "%s is a storage type: cast it to f32, f16 or bf16 first",
             dtype_name(dtype));
}

static int category(kf_dtype dtype) { return is_float(dtype) ? 2 : dtype != KF_BOOL; }

kf_dtype promote_dtypes(kf_dtype a, kf_dtype b) {
    if (a == b) return a;
    check_computable(a);
    check_computable(b);
    if (category(a) != category(b)) return category(a) > category(b) ? a : b;
    kf_dtype wider = dtype_size(a) >= dtype_size(b) ? a : b;
    if (is_float(a)) return dtype_size(a) == dtype_size(b) ? KF_F32 : wider;
    kf_dtype no_sign = is_signed(a) ? b : a, other = is_signed(a) ? a : b;
    if (is_signed(no_sign)) return wider;
    if (no_sign != KF_U8 || !is_signed(other))
        fail(KF_BAD_INPUT, "%s and %s have no common dtype: cast one of them", dtype_name(a),
             dtype_name(b));
    return other == KF_I8 ? KF_I16 : other;
}

kf_dtype result_dtype(Graph *graph, int count, const Value *values) {
    // Tensors with dimensions decide; those of rank 0, then numbers, only raise the category.
    enum { WITH_DIMS, NO_DIMS, NUMBERS, TIERS };
    kf_dtype found[TIERS] = {KF_BOOL, KF_BOOL, KF_BOOL};
    bool any_tensor = false;
    for (int i = 0; i < count; i++) {
        if (values[i].kind == VALUE_NONE) continue;
        Tensor node = value_node(graph, &values[i]);
        int tier = values[i].kind != VALUE_TENSOR ? NUMBERS
                   : node->shape.rank             ? WITH_DIMS
                                                  : NO_DIMS;
        found[tier] =
            found[tier] == KF_BOOL ? node->dtype : promote_dtypes(found[tier], node->dtype);
        any_tensor |= tier != NUMBERS;
    }
    if (any_tensor && is_float(found[NUMBERS])) found[NUMBERS] = KF_F32;
    kf_dtype dtype = found[WITH_DIMS];
    for (int tier = NO_DIMS; tier < TIERS; tier++)
        if (category(found[tier]) > category(dtype)) dtype = found[tier];
    return dtype;
}
