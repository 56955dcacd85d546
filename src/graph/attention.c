// Attention as a product, a softmax and a product. Fusion finds it again by that structure.
#include "graph/contraction.h"
#include "graph/reduction.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, DROPOUT, CAUSAL, SCALE, GROUPED };

static Tensor bare(Tensor node, kf_dtype *narrowest) {
    for (; node->kind == NODE_VIEW || node->op == OP_CAST; node = node->args[0])
        if (dtype_size(node->dtype) < dtype_size(*narrowest)) *narrowest = node->dtype;
    return node;
}

Tensor softmax_scores(Tensor node, kf_dtype *narrowest) {
    *narrowest = node->dtype;
    node = bare(node, narrowest);
    if (node->kind != NODE_OP || (node->op != OP_MUL && node->op != OP_DIV)) return NULL;
    for (int side = 0; side < 2; side++) {
        Tensor weight = node->args[side];
        if (weight->op == OP_EXP && weight->args[0]->op == OP_SUB) return weight->args[0]->args[0];
    }
    return NULL;
}

// Each head of x, repeated for the query's heads that share it.
static Tensor for_each_head(Tensor x, Tensor query) {
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    if (x->shape.rank < 3 || query->shape.rank < 3)
        fail(KF_BAD_INPUT, "'enable_gqa' needs a dimension of heads");
    const Expr *heads = from_end(query, 3), *own = from_end(x, 3);
    if (heads == own) return x;
    const Expr *sharers = expr_div(pool, heads, own);
    graph_require_equal(graph, expr_mul(pool, sharers, own), heads,
                        "the heads of the key and the value must divide those of the query");
    int dim = x->shape.rank - 3;
    Dims shape = x->shape;
    shape.at[dim] = heads;
    Dims coords = node_position(graph, &shape);
    coords.at[dim] = expr_div(pool, coords.at[dim], sharers);
    return node_view(x, &shape, &coords);
}

static Tensor scale_of(const Call *call, Tensor scores) {
    if (is_given(call, SCALE)) return number_arg(call, SCALE, scores->dtype);
    Tensor one = node_const(call->graph, KF_F64, bits_from_int(KF_F64, 1));
    Tensor depth = op2(OP_MAX, size_tensor(one, from_end(tensor_arg(call, QUERY), 1)), one);
    return node_cast(reciprocal(op1(OP_SQRT, depth)), scores->dtype);
}

static Tensor masked(const Call *call, Tensor scores) {
    Tensor never = node_broadcast(lit(scores, -INFINITY), &scores->shape);
    if (is_given(call, MASK)) {
        Tensor mask = tensor_arg(call, MASK);
        kf_dtype own = tensor_arg(call, QUERY)->dtype;
        if (mask->dtype != KF_BOOL && mask->dtype != KF_F32 && mask->dtype != own)
            fail(KF_BAD_INPUT, "'attn_mask' must be bool, f32 or %s as the query is, not %s",
                 dtype_name(own), dtype_name(mask->dtype));
        mask = node_broadcast(mask, &scores->shape);
        scores = add(scores, mask->dtype == KF_BOOL ? where(mask, lit(scores, 0), never)
                                                    : node_cast(mask, scores->dtype));
    }
    if (!flag_arg(call, CAUSAL)) return scores;
    Dims at = node_position(call->graph, &scores->shape);
    return node_choose(expr_sub(&call->graph->pool, at.at[at.rank - 2], at.at[at.rank - 1]), scores,
                       never);
}

static Value build_attention(Call *call) {
    Tensor query = float_arg(call, QUERY), key = float_arg(call, KEY),
           value = float_arg(call, VALUE);
    bool with_statistics = call->function->variant;
    product_dtype(query, key);
    kf_dtype dtype = product_dtype(query, value);
    if (MIN(query->shape.rank, MIN(key->shape.rank, value->shape.rank)) < 2)
        fail(KF_BAD_INPUT, "the query, the key and the value need at least two dimensions");
    double dropout;
    if (!literal_arg(call, DROPOUT, &dropout) || dropout != 0)
        fail(KF_UNSUPPORTED, "'dropout_p' must be 0: kernfuse draws no random numbers");
    if (!with_statistics && is_given(call, MASK) && flag_arg(call, CAUSAL))
        fail(KF_BAD_INPUT, "'attn_mask' and 'is_causal' cannot both be given");
    if (flag_arg(call, GROUPED)) {
        key = for_each_head(key, query);
        value = for_each_head(value, query);
    }

    Tensor scores = matrix_product(query, key, true, allows_tf32(call));
    scores = masked(call, scaled(scores, scale_of(call, scores)));
    uint32_t keys = 1U << (scores->shape.rank - 1);
    Softmax parts = softmax_over(scores, keys, true);
    Tensor mixed = matrix_product(node_cast(parts.result, dtype), value, false, allows_tf32(call));
    Value result = value_tensor(node_cast(mixed, dtype));
    if (!with_statistics) return result;
    Tensor zero = lit(scores, 0), logarithm = add(parts.peak, op1(OP_LOG, parts.total));
    logarithm = squeezed(where(equal(parts.total, zero), zero, logarithm), keys);
    return value_list(call->graph, 2, (Value[]){result, value_tensor(logarithm)});
}

#define ATTENTION                                                                                  \
    "query, key, value, attn_mask=none, dropout_p=0, is_causal=false, scale=none, "                \
    "enable_gqa=false, allow_tf32=false"

const Function attention_functions[] = {
    {"scaled_dot_product_attention", ATTENTION, build_attention},
    {"native_attention", ATTENTION, build_attention, 0, true},
    {0},
};
