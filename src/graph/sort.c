// Sorting, the statistics that come from an order, and searching in what is sorted.
#include "graph/reduction.h"

#include <string.h>

// A tensor of at least one dimension, and its first elements in order along one of them.
typedef struct {
    Tensor x, order;
    int dim;
    bool lone; // the input has no dimensions
} Sorted;

// `count` elements from rank `first`, or all if those are NULL.
static Sorted sorted(Tensor input, int dim, bool descending, const Expr *first, const Expr *count) {
    Tensor x = at_least_1d(input);
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    if (!first) first = expr_const(pool, 0);
    if (!count) count = x->shape.at[dim];
    const Expr *margins[] = {first, count,
                             expr_sub(pool, x->shape.at[dim], expr_add(pool, first, count))};
    for (int i = 0; i < COUNT_OF(margins); i++)
        graph_require(graph, margins[i], "'k' is out of range");
    Tensor order = node_sort(descending ? OP_MAX : OP_MIN, comparable(x), dim, first, count);
    return (Sorted){x, order, dim, !input->shape.rank};
}

static Sorted at_rank(Tensor x, int dim, const Expr *rank) {
    return sorted(x, dim, false, rank, expr_const(&x->graph->pool, 1));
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
    Sorted s = sorted(x, dim_arg(call, 1, x->shape.rank), flag_arg(call, 2), NULL, NULL);
    Value both = values_and_positions(s, s.order, true);
    return call->function->variant ? both.items[1] : both;
}

static Value build_topk(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Sorted s =
        sorted(x, dim_arg(call, 2, x->shape.rank), flag_arg(call, 3), NULL, size_arg(call, 1));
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
    Sorted s = at_rank(x, dim_arg(call, 2, x->shape.rank),
                       expr_offset(&call->graph->pool, size_arg(call, 1), -1));
    return values_and_positions(s, s.order, flag_arg(call, 3));
}

static Tensor middle_number(Sorted all) {
    Tensor x = comparable(all.x), numbers = sum_over(node_cast(equal(x, x), KF_I64), 1U << all.dim);
    Tensor one = lit(numbers, 1);
    return gathered(all.order, all.dim, op2(OP_SHR, sub(op2(OP_MAX, numbers, one), one), one));
}

static Tensor unless_nan(Sorted middle) {
    Tensor x = comparable(middle.x), own = coordinates(x, middle.dim);
    if (!is_float(x->dtype)) return middle.order;
    Tensor none = size_tensor(own, x->shape.at[middle.dim]);
    Tensor first = node_reduce(OP_MIN, where(equal(x, x), none, own), 1U << middle.dim, NULL);
    return where(less(first, none), first, middle.order);
}

// The lower of the middle two. Unless NaN is passed over, the first NaN is the median.
static Value build_median(Call *call) {
    Graph *graph = call->graph;
    Tensor x = tensor_arg(call, 0);
    bool whole = !is_given(call, 1), passes_over = call->function->variant && is_float(x->dtype);
    if (whole) x = flattened(x);
    if (whole && expr_is(x->shape.at[0], 0))
        return value_tensor(
            node_const(graph, x->dtype, bits_from_double(x->dtype, __builtin_nan(""))));
    int dim = whole ? 0 : dim_arg(call, 1, x->shape.rank);
    require_elements(x, dim);
    const Expr *last = expr_offset(&graph->pool, at_least_1d(x)->shape.at[dim], -1);
    Sorted s = passes_over
                   ? sorted(x, dim, false, NULL, NULL)
                   : at_rank(x, dim, expr_div(&graph->pool, last, expr_const(&graph->pool, 2)));
    Value both = values_and_positions(s, (passes_over ? middle_number : unless_nan)(s),
                                      !whole && flag_arg(call, 2));
    return whole ? both.items[0] : both;
}

// The least of the most frequent values, at its last position.
static Value build_mode(Call *call) {
    Tensor x = tensor_arg(call, 0);
    int dim = dim_arg(call, 1, x->shape.rank);
    require_elements(x, dim);
    Sorted s = sorted(x, dim, false, NULL, NULL);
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
