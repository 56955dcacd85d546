// Running sums, products and extremes.
#include "graph/reduction.h"

static Tensor scanned(const Call *call, Op op, Tensor x) {
    int dim = dim_arg(call, 1, x->shape.rank);
    if (x->dtype == KF_BOOL) op = op == OP_ADD || op == OP_MAX ? OP_MAX : OP_MIN;
    return node_cast(node_scan(op, comparable(x), dim), x->dtype);
}

static Value build_total(Call *call) {
    Tensor x = tensor_arg(call, 0);
    kf_dtype dtype = dtype_arg(call, 2, is_float(x->dtype) ? x->dtype : KF_I64);
    return value_tensor(scanned(call, (Op)call->function->variant, node_cast(x, dtype)));
}

static Value build_log_sum(Call *call) {
    return value_tensor(scanned(call, OP_LOG_SUM, float_arg(call, 0)));
}

// The position is that of the latest element that equalled the extreme, or was NaN.
static Value build_extreme(Call *call) {
    Tensor x = tensor_arg(call, 0), values = scanned(call, (Op)call->function->variant, x);
    Tensor wide = widened(x), positions = node_const(call->graph, KF_I64, 0);
    if (x->shape.rank) {
        Tensor leads = op2(OP_OR, equal(wide, widened(values)), op2(OP_NE, wide, wide));
        int dim = dim_arg(call, 1, x->shape.rank);
        Tensor own =
            node_cast(coordinates(x, dim), x->shape.at[dim]->hi <= INT32_MAX ? KF_I32 : KF_I64);
        positions = node_cast(scanned(call, OP_MAX, where(leads, own, lit(own, 0))), KF_I64);
    }
    return value_list(call->graph, 2, (Value[]){value_tensor(values), value_tensor(positions)});
}

// Whether the view takes the first positions along `dim`, and all of the others.
static bool is_prefix(Tensor view, int dim) {
    Dims position = node_own_position(view), shape = view->shape;
    if (view->kind != NODE_VIEW || view->args[1] || !dims_equal(&view->coords, &position))
        return false;
    shape.at[dim] = view->args[0]->shape.at[dim];
    return dims_equal(&shape, &view->args[0]->shape);
}

Tensor scan_after(Tensor head, Tensor rest, int dim) {
    Tensor scan = is_prefix(rest, dim) ? rest->args[0] : rest;
    if (scan->kind == NODE_OP && scan->op == OP_CAST) scan = scan->args[0];
    if (scan->kind != NODE_SCAN || scan->gathered != dim || head->kind != NODE_CONST ||
        head->bits !=
            bits_cast(head->dtype, scan->dtype, reduction_identity(scan->op, scan->dtype)))
        return NULL;
    Graph *graph = head->graph;
    Tensor start = node_const(graph, scan->dtype, reduction_identity(scan->op, scan->dtype));
    Tensor parts[] = {
        node_broadcast(start, &head->shape),
        narrowed(scan->args[0], dim, expr_const(&graph->pool, 0), rest->shape.at[dim])};
    return node_cast(node_scan(scan->op, joined(2, parts, dim), dim), rest->dtype);
}

const Function scan_functions[] = {
    {"cumsum", "input, dim, dtype=none", build_total, 0, OP_ADD},
    {"cumprod", "input, dim, dtype=none", build_total, 0, OP_MUL},
    {"cummax", "input, dim", build_extreme, 0, OP_MAX},
    {"cummin", "input, dim", build_extreme, 0, OP_MIN},
    {"logcumsumexp", "input, dim", build_log_sum},
    {0},
};
