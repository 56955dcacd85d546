// Matrix products.
#include "graph/formula.h"
#include "graph/view.h"

static const Expr *from_end(Tensor x, int back) { return x->shape.at[x->shape.rank - back]; }

// x in the dimensions of `all`. Those in which it has size 1 stay so: a contraction stretches them.
static Tensor aligned(Tensor x, const Dims *all) {
    Dims shape = *all;
    for (int back = 1; back <= shape.rank; back++)
        if (back > x->shape.rank || (back > 1 && expr_is(from_end(x, back), 1)))
            shape.at[shape.rank - back] = expr_const(&x->graph->pool, 1);
    return node_broadcast(x, &shape);
}

Tensor node_contract(Tensor a, Tensor b) {
    ENSURE(a->dtype == b->dtype && op_accepts(OP_MUL, a->dtype, (kf_dtype[]){a->dtype, a->dtype}));
    Graph *graph = a->graph;
    Dims shape = broadcast_shapes(graph, &a->shape, &b->shape);
    int last = shape.rank - 1;
    if (expr_is(shape.at[last], 1)) return mul(a, b);
    Node node = {NODE_CONTRACT, a->dtype, OP_ADD, .reduced = 1U << last, .shape = shape};
    node.args[0] = aligned(a, &shape);
    node.args[1] = aligned(b, &shape);
    node.shape.at[last] = expr_const(&graph->pool, 1);
    return node_add(graph, node);
}

static Value build_matmul(Call *call) {
    Graph *graph = call->graph;
    Tensor a = tensor_arg(call, 0), b = tensor_arg(call, 1);
    kf_dtype dtype = a->dtype;
    if (dtype != b->dtype)
        fail(KF_BAD_INPUT, "the operands are %s and %s: cast one to the other's dtype",
             dtype_name(dtype), dtype_name(b->dtype));
    check_computable(dtype);
    if (dtype == KF_BOOL) fail(KF_BAD_INPUT, "not defined for bool");
    if (!a->shape.rank || !b->shape.rank)
        fail(KF_BAD_INPUT, "each operand needs at least one dimension");
    bool has_rows = a->shape.rank > 1, has_columns = b->shape.rank > 1;
    graph_require_equal(graph, from_end(a, 1), from_end(b, 1 + has_columns),
                        formatted(&graph->arena, "shapes %s and %s cannot be multiplied",
                                  dims_string(&graph->arena, &a->shape),
                                  dims_string(&graph->arena, &b->shape)));
    if (has_columns)
        b = CALL(graph, "transpose", value_tensor(b), value_int(graph, -1), value_int(graph, -2))
                .node;
    a = widened(a);
    b = widened(b);
    if (has_rows && has_columns) { // [..., m, 1, k] meets [..., 1, n, k].
        a = unsqueezed(a, a->shape.rank - 1);
        b = unsqueezed(b, b->shape.rank - 2);
    }
    Tensor product = node_cast(node_contract(a, b), dtype);
    return value_tensor(squeezed(product, 1U << (product->shape.rank - 1)));
}

const Function contraction_functions[] = {{"matmul", "input, other", build_matmul}, {0}};
