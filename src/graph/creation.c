// Functions that make a tensor from nothing, copy one, or change its dtype.
#include "graph/formula.h"
#include "graph/view.h"

enum { FILL_ZERO, FILL_ONE, FILL_GIVEN };

static Value filled(const Call *call, const Dims *shape, kf_dtype fallback) {
    int fill = call->function->variant;
    kf_dtype dtype = dtype_arg(call, call->count - 1, fallback);
    for (int d = 0; d < shape->rank; d++)
        graph_require(call->graph, shape->at[d], "a size is negative");
    Tensor value = fill == FILL_GIVEN ? number_arg(call, 1, dtype)
                                      : node_const(call->graph, dtype, bits_from_int(dtype, fill));
    return value_tensor(node_broadcast(value, shape));
}

static Value build_full(Call *call) {
    Dims shape = value_dims(&call->args[0], "a shape");
    bool given = call->function->variant == FILL_GIVEN;
    kf_dtype dtype = given ? value_node(call->graph, &call->args[1])->dtype : KF_F32;
    return filled(call, &shape, is_float(dtype) ? KF_F32 : dtype);
}

static Value build_full_like(Call *call) {
    Tensor like = tensor_arg(call, 0);
    return filled(call, &like->shape, like->dtype);
}

static Value build_arange(Call *call) {
    ExprPool *pool = &call->graph->pool;
    for (int at = 0; at < 3; at++)
        if (call->args[at].kind == VALUE_NUMBER)
            fail(KF_UNSUPPORTED, "'%s' must be an integer: scale the result instead",
                 call->names[at]);
    const Expr *zero = expr_const(pool, 0), *start = is_given(call, 1) ? size_arg(call, 0) : zero;
    const Expr *span = expr_sub(pool, size_arg(call, is_given(call, 1)), start),
               *step = size_arg(call, 2);
    int direction = step->hi < 0 ? -1 : 1;
    const Expr *stride = expr_scale(pool, step, direction);
    span = expr_scale(pool, span, direction);
    graph_require(call->graph, expr_offset(pool, stride, -1), "the step must not be 0");
    graph_require(call->graph, span, "the step leads away from the end");
    Dims shape = {1, {expr_ceil_div(pool, span, stride)}};
    const Expr *value =
        expr_add(pool, start, expr_mul(pool, node_position(call->graph, &shape).at[0], step));
    return value_tensor(
        node_cast(node_index(call->graph, &shape, value), dtype_arg(call, 3, KF_I64)));
}

static Tensor counting(Graph *graph, const Expr *count) {
    graph_require(graph, count, "a size is negative");
    Dims shape = {1, {count}};
    return node_index(graph, &shape, node_position(graph, &shape).at[0]);
}

static Value build_eye(Call *call) {
    Tensor rows = unsqueezed(counting(call->graph, size_arg(call, 0)), 1);
    Tensor columns = counting(call->graph, size_arg(call, is_given(call, 1)));
    return value_tensor(node_cast(equal(rows, columns), dtype_arg(call, 2, KF_F32)));
}

// Each half is measured from its own end, so that both ends are exact.
static Value build_linspace(Call *call) {
    kf_dtype dtype = dtype_arg(call, 3, KF_F32),
             wide = is_float(dtype) ? compute_dtype(dtype) : KF_F64;
    Tensor start = node_cast(number_arg(call, 0, dtype), wide);
    Tensor end = node_cast(number_arg(call, 1, dtype), wide);
    Tensor place = counting(call->graph, size_arg(call, 2)), one = lit(place, 1);
    Tensor steps = size_tensor(place, size_arg(call, 2)), last = sub(steps, one);
    Tensor step = divide(sub(end, start), node_cast(op2(OP_MAX, last, one), wide));
    Tensor rising = add(start, mul(step, node_cast(place, wide)));
    Tensor falling = sub(end, mul(step, node_cast(sub(last, place), wide)));
    Tensor half = op2(OP_MAX, op2(OP_SHR, steps, one), one);
    return value_tensor(node_cast(where(less(place, half), rising, falling), dtype));
}

// Rows of the identity, so that a class out of range is reported.
static Value build_one_hot(Call *call) {
    Graph *graph = call->graph;
    Value identity = CALL(graph, "eye", call->args[1], call->args[1], value_dtype(KF_I64));
    return CALL(graph, "embedding", call->args[0], identity);
}

static Value build_copy(Call *call) { return value_tensor(tensor_arg(call, 0)); }

static Value build_to(Call *call) {
    Tensor x = value_node(call->graph, &call->args[0]);
    kf_dtype dtype = call->args[1].kind == VALUE_TENSOR ? call->args[1].node->dtype
                                                        : dtype_arg(call, 1, x->dtype);
    return value_tensor(node_cast(x, dtype));
}

const Function creation_functions[] = {
    {"zeros", "*size, dtype=none", build_full, 0, FILL_ZERO},
    {"ones", "*size, dtype=none", build_full, 0, FILL_ONE},
    {"full", "size, fill_value, dtype=none", build_full, 0, FILL_GIVEN},
    {"zeros_like", "input, dtype=none", build_full_like, 0, FILL_ZERO},
    {"ones_like", "input, dtype=none", build_full_like, 0, FILL_ONE},
    {"full_like", "input, fill_value, dtype=none", build_full_like, 0, FILL_GIVEN},
    {"arange", "start, end=none, step=1, dtype=none", build_arange},
    {"linspace", "start, end, steps, dtype=none", build_linspace},
    {"eye", "n, m=none, dtype=none", build_eye},
    {"one_hot", "input, num_classes", build_one_hot},
    {"clone contiguous", "input", build_copy},
    {"to type_as", "input, dtype", build_to, FN_SAME},
    {0},
};
