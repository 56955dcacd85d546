#include "graph/elementwise.h"

#include <math.h>

static int operand_count(const Call *call) {
    return (call->function->flags & EW_OPERANDS) / FN_FIRST_FREE;
}

static bool has_exact_scale(const Call *call) {
    if (!(call->function->flags & EW_EXACT_SCALE)) return false;
    Tensor scale = value_node(call->graph, &call->args[1]);
    return expr_is(shape_count(&call->graph->pool, &scale->shape), 1);
}

Tensor rounded_step(const Call *call, Tensor x) {
    kf_dtype dtype = result_dtype(call->graph, operand_count(call), call->args);
    return is_narrow(dtype) && !has_exact_scale(call) ? widened(node_cast(x, dtype)) : x;
}

static Value saturated(Graph *graph, const Expr *bound, kf_dtype dtype) {
    ExprPool *pool = &graph->pool;
    if (dtype != KF_I64)
        bound = expr_max(pool, bound, expr_const(pool, bits_to_int(dtype, bits_lowest(dtype))));
    if (dtype_size(dtype) < 8)
        bound = expr_min(pool, bound, expr_const(pool, bits_to_int(dtype, bits_highest(dtype))));
    return value_size(bound);
}

static kf_dtype common_dtype(const Call *call, int operands, bool any_tensor) {
    int flags = call->function->flags;
    kf_dtype dtype = result_dtype(call->graph, operands, call->args);
    if (!any_tensor && dtype == KF_BOOL && !(flags & EW_KEEP_BOOL)) dtype = KF_I64;
    if (!is_float(dtype) && flags & EW_TO_FLOAT) dtype = any_tensor ? KF_F32 : KF_F64;
    if ((!is_float(dtype) && flags & EW_FLOAT_ONLY) || (dtype == KF_BOOL && flags & EW_NO_BOOL))
        fail(KF_BAD_INPUT, "not defined for %s", dtype_name(dtype));
    check_computable(dtype);
    return dtype;
}

Value build_elementwise(Call *call) {
    Graph *graph = call->graph;
    int flags = call->function->flags, operands = operand_count(call);
    bool any_tensor = false;
    for (int i = 0; i < operands; i++) {
        if (!value_is_numeric(&call->args[i]) && !(call->optional[i] && !is_given(call, i)))
            bad_argument(call, i, "a tensor or a number");
        any_tensor |= call->args[i].kind == VALUE_TENSOR;
    }
    kf_dtype dtype = common_dtype(call, operands, any_tensor);
    kf_dtype compute = dtype == KF_BOOL && !(flags & EW_KEEP_BOOL) ? KF_U8 : compute_dtype(dtype);

    Tensor x[MAX_PARAMS] = {0};
    for (int i = 0; i < call->count; i++) {
        if (call->optional[i] && !value_is_numeric(&call->args[i])) continue;
        if (flags & EW_BOUNDS && is_integer(dtype) && call->args[i].integer)
            call->args[i] = saturated(graph, call->args[i].integer, dtype);
        if (i >= operands) {
            x[i] = number_arg(call, i, compute);
            continue;
        }
        bool exact = i == 1 && is_narrow(dtype) && has_exact_scale(call);
        x[i] = value_node(graph, &call->args[i]);
        x[i] = node_cast(exact ? x[i] : node_cast(x[i], dtype), compute);
    }
    Tensor result = call->function->formula(call, x);
    // A formula may ignore an operand, and still has its shape.
    Dims shape = result->shape;
    for (int i = 0; i < operands; i++)
        if (x[i]) shape = broadcast_shapes(graph, &shape, &x[i]->shape);
    result = node_broadcast(flags & EW_PREDICATE ? result : node_cast(result, dtype), &shape);
    if (any_tensor) return value_tensor(result);
    if (result->kind == NODE_CONST && result->dtype == KF_I64)
        return value_int(graph, (int64_t)result->bits);
    return (Value){VALUE_NUMBER, .node = result};
}

Tensor clamped(Tensor x, Tensor lo, Tensor hi) {
    if (lo) x = op2(OP_MAX, x, lo);
    return hi ? op2(OP_MIN, x, hi) : x;
}

Tensor power_of_literal(Tensor x, double exponent, kf_dtype dtype) {
    if (exponent == 0) return node_broadcast(lit(x, 1), &x->shape);
    if (exponent == 1) return x;
    if (exponent == 2) return mul(x, x);
    if (exponent == -1) return reciprocal(x);
    if (exponent == 3 || exponent == -2) {
        // Eager squares a bf16 in bf16, and every other dtype in the dtype it computes in.
        Tensor square = dtype == KF_BF16 ? widened(node_cast(mul(x, x), dtype)) : mul(x, x);
        return exponent == 3 ? mul(square, x) : reciprocal(square);
    }
    if (exponent == 0.5 && dtype != KF_F16) return op1(OP_SQRT, x);
    if (exponent == -0.5 && dtype != KF_F16) return reciprocal(op1(OP_SQRT, x));
    Tensor power = op2(OP_POW, x, widened(node_cast(lit(x, exponent), dtype)));
    double lost = exponent - (float)exponent;
    if (dtype != KF_F32 || !(lost != 0 && fabs(lost) < 1e-3)) return power;
    // Eager keeps the exponent in f64. x^lost is 1 + lost * ln|x|, where a rough logarithm will do.
    Tensor bits = node_bitcast(op1(OP_ABS, x), KF_I32);
    Tensor above_one = node_cast(sub(bits, node_bitcast(lit(x, 1), KF_I32)), KF_F32);
    return mul(power, add(lit(x, 1), mul(above_one, lit(x, lost * M_LN2 * 0x1p-23))));
}

static Tensor op_formula(const Call *call, const Tensor *x) {
    return node_op((Op)call->function->variant, x[0], x[1], NULL);
}

Function math_function(Op op) {
    int arity = op_info[op].arity;
    return (Function){op_info[op].name,  arity == 1 ? "input" : "input, other",
                      build_elementwise, OPERANDS(arity) | EW_TO_FLOAT,
                      (int)op,           op_formula};
}

static Value build_cast(Call *call) {
    Tensor x = value_node(call->graph, &call->args[0]);
    return value_tensor(node_cast(x, (kf_dtype)call->function->variant));
}

Function cast_function(kf_dtype dtype) {
    return (Function){dtype_name(dtype), "input", build_cast, FN_SAME, (int)dtype};
}
