// Matrix products. Each accumulates in f32 or wider, and rounds once, after its bias.
#include "graph/contraction.h"

// x in the dimensions of `all`. Those in which it has size 1 stay so: a contraction stretches them.
static Tensor aligned(Tensor x, const Dims *all) {
    Dims shape = *all;
    for (int back = 1; back <= shape.rank; back++)
        if (back > x->shape.rank || (back > 1 && expr_is(from_end(x, back), 1)))
            shape.at[shape.rank - back] = expr_const(&x->graph->pool, 1);
    return node_broadcast(x, &shape);
}

Tensor node_contract(Tensor a, Tensor b, bool tf32) {
    tf32 &= a->dtype == KF_F32;
    a = widened(a);
    b = widened(b);
    ENSURE(a->dtype == b->dtype && op_accepts(OP_MUL, a->dtype, (kf_dtype[]){a->dtype, a->dtype}));
    Graph *graph = a->graph;
    Dims shape = broadcast_shapes(graph, &a->shape, &b->shape);
    int last = shape.rank - 1;
    if (expr_is(shape.at[last], 1)) return node_reduce(OP_ADD, mul(a, b), 0, NULL);
    Node node = {NODE_CONTRACT,         a->dtype,     OP_ADD,
                 .reduced = 1U << last, .tf32 = tf32, .shape = shape};
    node.args[0] = aligned(a, &shape);
    node.args[1] = aligned(b, &shape);
    node.shape.at[last] = expr_const(&graph->pool, 1);
    return node_add(graph, node);
}

kf_dtype product_dtype(Tensor a, Tensor b) {
    if (a->dtype != b->dtype)
        fail(KF_BAD_INPUT, "the operands are %s and %s: cast one to the other's dtype",
             dtype_name(a->dtype), dtype_name(b->dtype));
    check_computable(a->dtype);
    if (a->dtype == KF_BOOL) fail(KF_BAD_INPUT, "not defined for bool");
    return a->dtype;
}

Tensor ranked_arg(const Call *call, int at, int rank) {
    Tensor x = tensor_arg(call, at);
    if (x->shape.rank != rank)
        fail(KF_BAD_INPUT, "'%s' must have %d dimension%s, not %d", call->names[at], rank,
             rank == 1 ? "" : "s", x->shape.rank);
    return x;
}

static void require_match(Tensor a, const Expr *own, Tensor b, const Expr *other) {
    Arena *arena = &a->graph->arena;
    graph_require_equal(a->graph, own, other,
                        formatted(arena, "shapes %s and %s cannot be multiplied",
                                  dims_string(arena, &a->shape), dims_string(arena, &b->shape)));
}

Tensor matrix_product(Tensor a, Tensor b, bool by_rows, bool tf32) {
    Graph *graph = a->graph;
    if (!a->shape.rank || !b->shape.rank)
        fail(KF_BAD_INPUT, "each operand needs at least one dimension");
    bool has_rows = a->shape.rank > 1, has_columns = b->shape.rank > 1;
    require_match(a, from_end(a, 1), b, from_end(b, 1 + (has_columns && !by_rows)));
    if (has_columns && !by_rows)
        b = CALL(graph, "transpose", value_tensor(b), value_int(graph, -1), value_int(graph, -2))
                .node;
    if (has_rows && has_columns) { // [..., m, 1, k] meets [..., 1, n, k].
        a = unsqueezed(a, a->shape.rank - 1);
        b = unsqueezed(b, b->shape.rank - 2);
    }
    Tensor product = node_contract(a, b, tf32);
    return squeezed(product, 1U << (product->shape.rank - 1));
}

// The variant of a function whose operands have fixed ranks.
#define RANKS(first, second) ((first) * 4 + (second))

// Of the arguments `at` and the next.
static Tensor product_of_args(const Call *call, int at) {
    int ranks = call->function->variant;
    Tensor a = ranks ? ranked_arg(call, at, ranks / 4) : tensor_arg(call, at);
    Tensor b = ranks ? ranked_arg(call, at + 1, ranks % 4) : tensor_arg(call, at + 1);
    product_dtype(a, b);
    if (ranks == RANKS(3, 3)) require_match(a, a->shape.at[0], b, b->shape.at[0]);
    return matrix_product(a, b, false, allows_tf32(call));
}

static Value build_matmul(Call *call) {
    return value_tensor(node_cast(product_of_args(call, 0), tensor_arg(call, 0)->dtype));
}

static Value build_outer(Call *call) {
    Tensor column = unsqueezed(ranked_arg(call, 0, 1), 1);
    return CALL(call->graph, "mul", value_tensor(column), value_tensor(ranked_arg(call, 1, 1)));
}

static Value build_addmm(Call *call) {
    Tensor input = tensor_arg(call, 0), product = product_of_args(call, 1);
    kf_dtype dtype = product_dtype(input, tensor_arg(call, 1));
    input = node_broadcast(widened(input), &product->shape);
    Tensor beta = number_arg(call, 3, product->dtype);
    Tensor result = scaled(product, number_arg(call, 4, product->dtype));
    // Where beta is 0 the input is not read, so its NaNs do not spread.
    result = where(equal(beta, lit(beta, 0)), result, add(result, scaled(input, beta)));
    return value_tensor(node_cast(result, dtype));
}

static Value build_linear(Call *call) {
    Tensor input = tensor_arg(call, 0), weight = tensor_arg(call, 1);
    kf_dtype dtype = product_dtype(input, weight);
    if (weight->shape.rank != 1) ranked_arg(call, 1, 2);
    Tensor result = matrix_product(input, weight, true, allows_tf32(call));
    if (is_given(call, 2)) {
        product_dtype(input, tensor_arg(call, 2));
        result = add(result, node_broadcast(widened(tensor_arg(call, 2)), &result->shape));
    }
    return value_tensor(node_cast(result, dtype));
}

// ---- 8-bit floats with scales ----

static Tensor eight_bit_arg(const Call *call, int at) {
    Tensor x = ranked_arg(call, at, 2);
    if (!is_float(x->dtype) || dtype_size(x->dtype) != 1)
        fail(KF_BAD_INPUT, "'%s' must be f8e4m3 or f8e5m2, not %s", call->names[at],
             dtype_name(x->dtype));
    return x;
}

// Scales operand `side` itself where its scale varies with the depth, and returns NULL. Any other
// scale is returned, for the product.
static Tensor apply_scale(const Call *call, int side, Tensor *operand) {
    enum { BLOCK = 128 };
    Graph *graph = call->graph;
    ExprPool *pool = &graph->pool;
    Tensor scale = tensor_arg(call, 2 + side), x = *operand;
    if (scale->dtype != KF_F32)
        fail(KF_BAD_INPUT, "'%s' must be f32, not %s", call->names[2 + side],
             dtype_name(scale->dtype));
    if (expr_is(shape_count(pool, &scale->shape), 1)) return node_reshape(scale, &(Dims){0});
    ranked_arg(call, 2 + side, 2);
    const char *message =
        formatted(&graph->arena,
                  "'%s' is %s: it must have one scale for all of %s, or in each dimension one "
                  "for each element or for every %d",
                  call->names[2 + side], dims_string(&graph->arena, &scale->shape),
                  dims_string(&graph->arena, &x->shape), BLOCK);
    bool whole_depth = expr_is(scale->shape.at[!side], 1);
    Dims shape = x->shape;
    if (whole_depth) shape.at[!side] = scale->shape.at[!side];
    Dims coords = node_position(graph, &shape);
    for (int d = 0; d < 2; d++) {
        const Expr *block = expr_const(pool, BLOCK), *count = scale->shape.at[d];
        if (count == shape.at[d]) continue;
        graph_require_equal(graph, count, expr_ceil_div(pool, shape.at[d], block), message);
        coords.at[d] = expr_div(pool, coords.at[d], block);
    }
    scale = node_view(scale, &shape, &coords);
    if (!whole_depth) *operand = mul(widened(x), scale);
    return whole_depth ? scale : NULL;
}

static Value build_scaled_mm(Call *call) {
    Tensor operands[] = {eight_bit_arg(call, 0), eight_bit_arg(call, 1)}, scales[2];
    kf_dtype dtype = dtype_arg(call, 6, operands[0]->dtype);
    if (!is_float(dtype)) fail(KF_BAD_INPUT, "'out_dtype' must be a floating-point dtype");
    if (is_given(call, 5))
        fail(KF_UNSUPPORTED, "PyTorch's devices disagree on 'scale_result': scale the result");
    for (int side = 0; side < 2; side++) scales[side] = apply_scale(call, side, &operands[side]);
    Tensor result = matrix_product(operands[0], operands[1], false, false);
    for (int side = 0; side < 2; side++)
        if (scales[side]) result = mul(result, scales[side]);
    if (is_given(call, 4))
        result = add(result, node_broadcast(node_cast(float_arg(call, 4), KF_F32), &result->shape));
    return value_tensor(node_cast(result, dtype));
}

#define TF32 ", allow_tf32=false"
#define SUMMED ", beta=1, alpha=1" TF32

const Function contraction_functions[] = {
    {"matmul", "input, other" TF32, build_matmul},
    {"mm", "input, mat2" TF32, build_matmul, 0, RANKS(2, 2)},
    {"bmm", "input, mat2" TF32, build_matmul, 0, RANKS(3, 3)},
    {"mv", "input, vec" TF32, build_matmul, 0, RANKS(2, 1)},
    {"dot", "input, tensor" TF32, build_matmul, 0, RANKS(1, 1)},
    {"outer", "input, vec2", build_outer},
    {"addmm", "input, mat1, mat2" SUMMED, build_addmm, 0, RANKS(2, 2)},
    {"baddbmm", "input, batch1, batch2" SUMMED, build_addmm, 0, RANKS(3, 3)},
    {"addmv", "input, mat, vec" SUMMED, build_addmm, 0, RANKS(2, 1)},
    {"linear", "input, weight, bias=none" TF32, build_linear},
    {"_scaled_mm",
     "input, mat2, scale_a, scale_b, bias=none, scale_result=none, out_dtype=none, "
     "use_fast_accum=false",
     build_scaled_mm},
    {0},
};
