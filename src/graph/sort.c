// Sorting, the statistics that come from an order, and searching in what is sorted.
#include "graph/reduction.h"

#include <string.h>

// A tensor of at least one dimension, and its first elements in order along one of them.
typedef struct {
    Tensor x, order;
    int dim;
    bool lone; // the input has no dimensions
} Sorted;

// In a dtype that can be compared.
static Tensor comparable(Tensor x) {
    check_computable(x->dtype);
    return dtype_size(x->dtype) < 4 && !is_float(x->dtype) ? node_cast(x, KF_I32) : widened(x);
}

// `count` is NULL for all.
static Sorted sorted(Tensor input, int dim, bool descending, const Expr *count) {
    Tensor x = at_least_1d(input);
    Graph *graph = x->graph;
    const Expr *size = x->shape.at[dim];
    if (count) {
        graph_require(graph, count, "'k' is out of range");
        graph_require(graph, expr_sub(&graph->pool, size, count), "'k' is out of range");
    }
    Tensor order =
        node_sort(descending ? OP_MAX : OP_MIN, comparable(x), dim, count ? count : size);
    return (Sorted){x, order, dim, !input->shape.rank};
}

static Value values_and_positions(Sorted s, Tensor positions, bool keeps_dim) {
    Tensor both[] = {gathered(s.x, s.dim, positions), positions};
    Value items[2];
    for (int i = 0; i < 2; i++)
        items[i] = value_tensor(keeps_dim && !s.lone ? both[i] : squeezed(both[i], 1U << s.dim));
    return value_list(s.x->graph, 2, items);
}

static Value build_sort(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Sorted s = sorted(x, dim_arg(call, 1, x->shape.rank), flag_arg(call, 2), NULL);
    Value both = values_and_positions(s, s.order, true);
    return call->function->variant ? both.items[1] : both;
}

static Value build_topk(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Sorted s = sorted(x, dim_arg(call, 2, x->shape.rank), flag_arg(call, 3), size_arg(call, 1));
    if (s.lone) s.order = unsqueezed(node_const(call->graph, KF_I64, 0), 0);
    return values_and_positions(s, s.order, true);
}

static void require_elements(Tensor x, int dim) {
    Graph *graph = x->graph;
    if (x->shape.rank)
        graph_require(graph, expr_offset(&graph->pool, x->shape.at[dim], -1),
                      "the dimension must not be empty");
}

static Value build_kthvalue(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    const Expr *k = size_arg(call, 1), *last = expr_offset(pool, k, -1);
    graph_require(call->graph, last, "'k' is out of range");
    Sorted s = sorted(x, dim_arg(call, 2, x->shape.rank), false, k);
    return values_and_positions(s, narrowed(s.order, s.dim, last, expr_const(pool, 1)),
                                flag_arg(call, 3));
}

// The lower of the middle two. Unless NaN is passed over, the first NaN is the median.
static Value build_median(Call *call) {
    Graph *graph = call->graph;
    Tensor x = tensor_arg(call, 0);
    bool whole = !is_given(call, 1), passes_over = call->function->variant;
    if (whole) x = flattened(x);
    if (whole && expr_is(x->shape.at[0], 0))
        return value_tensor(
            node_const(graph, x->dtype, bits_from_double(x->dtype, __builtin_nan(""))));
    int dim = whole ? 0 : dim_arg(call, 1, x->shape.rank);
    require_elements(x, dim);
    Sorted s = sorted(x, dim, false, NULL);
    Tensor wide = comparable(s.x),
           numbers = sum_over(node_cast(equal(wide, wide), KF_I64), 1U << dim);
    Tensor one = lit(numbers, 1), rank = op2(OP_SHR, sub(op2(OP_MAX, numbers, one), one), one);
    if (!passes_over)
        rank = where(less(numbers, size_tensor(one, s.x->shape.at[dim])), numbers, rank);
    Value both = values_and_positions(s, gathered(s.order, dim, rank), !whole && flag_arg(call, 2));
    return whole ? both.items[0] : both;
}

// The least of the most frequent values, at its last position.
static Value build_mode(Call *call) {
    Tensor x = tensor_arg(call, 0);
    int dim = dim_arg(call, 1, x->shape.rank);
    require_elements(x, dim);
    Sorted s = sorted(x, dim, false, NULL);
    Tensor values = comparable(gathered(s.x, dim, s.order)), own = coordinates(values, dim);
    Tensor zero = lit(own, 0),
           before = gathered(values, dim, op2(OP_MAX, sub(own, lit(own, 1)), zero));
    Tensor start = node_scan(OP_MAX, where(equal(values, before), zero, own), dim);
    Tensor end = expr_is(s.x->shape.at[dim], 1)
                     ? node_broadcast(zero, &own->shape)
                     : node_reduce(OP_MAX, sub(own, start), 1U << dim, own);
    return values_and_positions(s, gathered(s.order, dim, end), flag_arg(call, 2));
}

// ---- Searching ----

// Bisects as eager does, so that the two agree on rows with NaN too.
static Tensor searched(Tensor rows, Tensor x, bool right) {
    enum { MOST_STEPS = 32 };
    Graph *graph = x->graph;
    int last = rows->shape.rank - 1;
    const Expr *size = rows->shape.at[last];
    Tensor low = node_broadcast(node_const(graph, KF_I64, 0), &x->shape), one = lit(low, 1);
    Tensor high = size_tensor(low, size), final = sub(high, one);
    if (size->hi < 1) return low;
    int steps = MIN(64 - __builtin_clzll((uint64_t)size->hi), MOST_STEPS);
    graph_require(graph, expr_sub(&graph->pool, expr_const(&graph->pool, UINT32_MAX), size),
                  "at most 2^32 - 1 elements can be searched");
    for (int step = 0; step < steps; step++) {
        Tensor middle = op2(OP_SHR, add(low, high), one), safe = op2(OP_MIN, middle, final);
        Tensor there = last ? gathered(rows, last, safe) : looked_up(rows, 0, safe);
        Tensor stays = op2(OP_OR, right ? less(x, there) : op2(OP_LE, x, there), equal(low, high));
        high = where(stays, middle, high);
        low = where(stays, low, add(middle, one));
    }
    return low;
}

static Value build_search(Call *call) {
    Graph *graph = call->graph;
    bool buckets = call->function->variant, right = flag_arg(call, 3);
    Tensor rows = tensor_arg(call, buckets), x = value_node(graph, &call->args[!buckets]);
    int last = rows->shape.rank - 1;
    if (last < 0 || (last && (buckets || x->shape.rank != rows->shape.rank)))
        fail(KF_BAD_INPUT, "'%s' must have one dimension%s", call->names[buckets],
             buckets ? "" : ", or as many as 'input'");
    for (int d = 0; d < last; d++)
        graph_require_equal(graph, rows->shape.at[d], x->shape.at[d],
                            "the two tensors may differ only in their last dimension");
    if (!buckets && is_given(call, 4)) {
        const char *side = call->args[4].string;
        if (!side || (strcmp(side, "right") != 0 && (right || strcmp(side, "left") != 0)))
            fail(KF_BAD_INPUT, "'side' must be 'left' or 'right', and agree with 'right'");
        right = *side == 'r';
    }
    if (!buckets && is_given(call, 5)) rows = gathered(rows, last, positions_arg(call, 5));
    kf_dtype dtype = result_dtype(graph, 2, call->args);
    Tensor found =
        searched(comparable(node_cast(rows, dtype)), comparable(node_cast(x, dtype)), right);
    return value_tensor(node_cast(found, flag_arg(call, 2) ? KF_I32 : KF_I64));
}

#define SORT "input, dim=-1, descending=false, stable=true"

const Function sort_functions[] = {
    {"sort", SORT, build_sort},
    {"argsort", SORT, build_sort, 0, true},
    {"topk", "input, k, dim=-1, largest=true, sorted=true", build_topk},
    {"kthvalue", "input, k, dim=-1, keepdim=false", build_kthvalue},
    {"median", "input, dim=none, keepdim=false", build_median},
    {"nanmedian", "input, dim=none, keepdim=false", build_median, 0, true},
    {"mode", "input, dim=-1, keepdim=false", build_mode},
    {"searchsorted", "sorted_sequence, input, out_int32=false, right=false, side=none, sorter=none",
     build_search},
    {"bucketize", "input, boundaries, out_int32=false, right=false", build_search, 0, true},
    {0},
};
