// Attention as a product, a softmax and a product. Fusion finds it again by that structure.
#include "graph/contraction.h"
#include "graph/reduction.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, DROPOUT, CAUSAL, SCALE, GROUPED, SEED };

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

// The factor that dropout gives each weight. The gradients draw the same from the same seed.
static Tensor dropout_factors(const Call *call, Tensor scores) {
    Graph *graph = call->graph;
    Tensor one = lit(scores, 1);
    double chance;
    if (literal_arg(call, DROPOUT, &chance) && chance == 0) return one;
    return CALL(graph, "dropout", value_tensor(node_broadcast(one, &scores->shape)),
                call->args[DROPOUT], value_bool(graph, true), call->args[SEED])
        .node;
}

typedef struct {
    Tensor query, key, value; // with as many heads each
    Tensor scale, scores, kept;
} Attention;

// The gradients make the scores `again`, with the operands the other way round. So they share no
// node with a result in the same graph, which would force the scores into memory.
static Attention read_attention(const Call *call, bool again) {
    Attention a = {float_arg(call, QUERY), float_arg(call, KEY), float_arg(call, VALUE)};
    product_dtype(a.query, a.key);
    product_dtype(a.query, a.value);
    if (MIN(a.query->shape.rank, MIN(a.key->shape.rank, a.value->shape.rank)) < 2)
        fail(KF_BAD_INPUT, "the query, the key and the value need at least two dimensions");
    if (!call->function->variant && is_given(call, MASK) && flag_arg(call, CAUSAL))
        fail(KF_BAD_INPUT, "'attn_mask' and 'is_causal' cannot both be given");
    if (flag_arg(call, GROUPED)) {
        a.key = for_each_head(a.key, a.query);
        a.value = for_each_head(a.value, a.query);
    }
    Tensor product = matrix_product(a.query, a.key, true, allows_tf32(call));
    if (again) {
        Tensor sums =
            node_contract(unsqueezed(a.key, a.key->shape.rank - 2),
                          unsqueezed(a.query, a.query->shape.rank - 1), allows_tf32(call));
        product = squeezed(sums, 1U << product->shape.rank);
    }
    a.scale = scale_of(call, product);
    a.scores = masked(call, scaled(product, a.scale));
    a.kept = dropout_factors(call, a.scores);
    return a;
}

// The variant says whether it gives its statistics.
static Value build_attention(Call *call) {
    Attention a = read_attention(call, false);
    Tensor scores = a.scores;
    kf_dtype dtype = a.query->dtype;
    uint32_t keys = 1U << (scores->shape.rank - 1);
    Softmax parts = softmax_over(scores, keys, true);
    Tensor weights = node_cast(scaled(parts.result, a.kept), dtype);
    Tensor mixed = matrix_product(weights, a.value, false, allows_tf32(call));
    Value result = value_tensor(node_cast(mixed, dtype));
    if (!call->function->variant) return result;
    Tensor zero = lit(scores, 0), logarithm = add(parts.peak, op1(OP_LOG, parts.total));
    logarithm = squeezed(where(equal(parts.total, zero), zero, logarithm), keys);
    return value_list(call->graph, 2, (Value[]){result, value_tensor(logarithm)});
}

// ---- Gradients ----

// The gradient of `like`, from that of what it was broadcast to.
static Tensor summed_to(Tensor gradient, Tensor like) {
    int rank = gradient->shape.rank;
    uint32_t dims = 0;
    for (int back = 1; back <= rank; back++)
        if ((back > like->shape.rank || expr_is(from_end(like, back), 1)) &&
            !expr_is(from_end(gradient, back), 1))
            dims |= 1U << (rank - back);
    if (dims) gradient = sum_over(gradient, dims);
    return node_cast(node_reshape(gradient, &like->shape), like->dtype);
}

// The gradient of the key or the value, which is argument `at`, from by_score.mT @ by_query.
static Tensor over_queries(const Call *call, int at, Tensor by_score, Tensor by_query,
                           Tensor scale) {
    Graph *graph = call->graph;
    Value turned = CALL(graph, "transpose", value_tensor(by_score), value_int(graph, -1),
                        value_int(graph, -2));
    Tensor like = tensor_arg(call, at);
    Tensor sums = scaled(matrix_product(turned.node, by_query, false, allows_tf32(call)), scale);
    if (flag_arg(call, GROUPED) && from_end(like, 3) != from_end(sums, 3)) {
        Dims shape = sums->shape;
        int dim = shape.rank - 3;
        shape.at[dim] = expr_div(&graph->pool, shape.at[dim], from_end(like, 3));
        dims_insert(&shape, dim, from_end(like, 3));
        sums = squeezed(sum_over(node_reshape(sums, &shape), 2U << dim), 2U << dim);
    }
    return summed_to(sums, like);
}

static Value build_attention_backward(Call *call) {
    enum { GRADIENT, OUTPUT, LOGARITHM, OWN_ARGS };
    Call forward = *call;
    forward.count -= OWN_ARGS;
    for (int at = 0; at < forward.count; at++) {
        forward.args[at] = call->args[OWN_ARGS + at];
        forward.names[at] = call->names[OWN_ARGS + at];
    }
    Attention a = read_attention(&forward, true);
    Tensor gradient = float_arg(call, GRADIENT), output = float_arg(call, OUTPUT);
    product_dtype(gradient, output);
    kf_dtype dtype = product_dtype(gradient, a.query);
    bool tf32 = allows_tf32(call);
    Dims rows = a.scores->shape;
    rows.rank--;
    Tensor logarithm =
        node_broadcast(node_cast(float_arg(call, LOGARITHM), a.scores->dtype), &rows);
    // Libraries differ in what they keep for a query whose keys are all masked.
    logarithm = where(equal(logarithm, lit(logarithm, -INFINITY)), lit(logarithm, 0), logarithm);
    Tensor weights = op1(OP_EXP, sub(a.scores, unsqueezed(logarithm, rows.rank)));
    Tensor agreement = mul(widened(gradient), widened(output));
    agreement = sum_over(agreement, 1U << (agreement->shape.rank - 1));
    Tensor by_weight = scaled(matrix_product(gradient, a.value, true, tf32), a.kept);
    Tensor by_score = mul(weights, sub(by_weight, agreement));
    Tensor rounded = node_cast(by_score, dtype);
    Tensor by_query = scaled(matrix_product(rounded, a.key, false, tf32), a.scale);
    Value values[MASK + 1] = {value_tensor(summed_to(by_query, a.query))};
    values[KEY] = value_tensor(over_queries(&forward, KEY, rounded, a.query, a.scale));
    values[VALUE] = value_tensor(over_queries(
        &forward, VALUE, node_cast(scaled(weights, a.kept), dtype), gradient, lit(a.scale, 1)));
    if (is_given(&forward, MASK) && is_float(tensor_arg(&forward, MASK)->dtype))
        values[MASK] = value_tensor(summed_to(by_score, tensor_arg(&forward, MASK)));
    return value_list(call->graph, COUNT_OF(values), values);
}

#define ATTENTION                                                                                  \
    "query, key, value, attn_mask=none, dropout_p=0, is_causal=false, scale=none, "                \
    "enable_gqa=false, seed=none, allow_tf32=false"

const Function attention_functions[] = {
    {"scaled_dot_product_attention", ATTENTION, build_attention},
    {"native_attention", ATTENTION, build_attention, 0, true},
    {"native_attention_backward", "grad_output, output, logsumexp, " ATTENTION,
     build_attention_backward, 0, true},
    {0},
};
