// Fractional max pooling: the windows, which start where a random sample says, are gathered side
// by side and then pooled.
#include "graph/contraction.h"

enum { KERNEL_SIZE = 1, OUTPUT_SIZE, SAMPLES, RETURN_INDICES };

// The position along `dim` of each element of each window. Eager rounds every step to the dtype.
static Tensor window_places(Tensor sample, const Dims *shape, int dim, const Expr *size,
                            const Expr *taps, const Expr *results) {
    Graph *graph = sample->graph;
    ExprPool *pool = &graph->pool;
    const Expr *place = node_position(graph, shape).at[dim], *room = expr_sub(pool, size, taps);
    const Expr *last = expr_offset(pool, results, -1);
    Tensor window = node_index(graph, shape, expr_div(pool, place, taps));
    Value step = CALL(graph, "div", value_tensor(size_tensor(sample, room)),
                      value_tensor(size_tensor(sample, expr_max(pool, last, expr_const(pool, 1)))));
    Value moved = CALL(graph, "add", value_tensor(sample), value_tensor(window));
    Tensor start = sub(node_cast(CALL(graph, "mul", moved, step).node, KF_I64),
                       node_cast(CALL(graph, "mul", value_tensor(sample), step).node, KF_I64));
    start = where(equal(window, size_tensor(window, last)), size_tensor(window, room), start);
    return add(start, node_index(graph, shape, expr_mod(pool, place, taps)));
}

static Value build_fractional_pool(Call *call) {
    Graph *graph = call->graph;
    ExprPool *pool = &graph->pool;
    int rank = call->function->variant;
    bool lone = float_arg(call, 0)->shape.rank == rank + 1;
    Tensor x = lone ? unsqueezed(tensor_arg(call, 0), 0) : ranked_arg(call, 0, rank + 2);
    Tensor samples = node_cast(ranked_arg(call, SAMPLES, 3), x->dtype);
    require_shape(call, SAMPLES,
                  &(Dims){3, {samples->shape.at[0], x->shape.at[1], expr_const(pool, rank)}});
    graph_require(graph, expr_sub(pool, samples->shape.at[0], x->shape.at[0]),
                  "'_random_samples' must have a row for each item of the batch");
    Dims at = node_position(graph, &x->shape), plane = x->shape;
    for (int i = 0; i < 2; i++) {
        dims_remove(&at, 0);
        dims_remove(&plane, 0);
    }
    Tensor sources = node_index(graph, &x->shape, shape_flatten(pool, &plane, &at));
    for (int d = 0; d < rank; d++) {
        const Expr *taps = setting_arg(call, "kernel_size", d, rank, 1), *size = plane.at[d];
        const Expr *results = setting_arg(call, "output_size", d, rank, 1);
        graph_require(graph,
                      expr_offset(pool, expr_sub(pool, size, expr_add(pool, taps, results)), 1),
                      "the windows do not fit in the input");
        Dims shape = x->shape;
        shape.at[2 + d] = expr_mul(pool, results, taps);
        at = node_position(graph, &shape);
        // Eager takes two samples from last to first, and three in order.
        Dims own = {3, {at.at[0], at.at[1], expr_const(pool, rank == 2 ? 1 - d : d)}};
        Tensor places =
            window_places(node_view(samples, &shape, &own), &shape, 2 + d, size, taps, results);
        x = node_gather(x, places, 2 + d, &at);
        sources = node_gather(sources, places, 2 + d, &at);
    }
    Value none = {0}, zero = value_int(graph, 0), one = value_int(graph, 1);
    Value pooled = CALL(graph, rank == 2 ? "max_pool2d" : "max_pool3d", value_tensor(x),
                        call->args[KERNEL_SIZE], none, zero, one, zero, one);
    Value maxima = value_tensor(squeezed(pooled.items[0].node, lone));
    if (!flag_arg(call, RETURN_INDICES)) return maxima;
    Value two = value_int(graph, 2);
    Value flat = CALL(graph, "gather", CALL(graph, "flatten", value_tensor(sources), two), two,
                      CALL(graph, "flatten", pooled.items[1], two));
    return value_list(
        graph, 2, (Value[]){maxima, value_tensor(node_reshape(flat.node, &maxima.node->shape))});
}

#define FRACTIONAL "input, kernel_size, output_size, _random_samples, return_indices=false"

const Function fractional_functions[] = {
    {"fractional_max_pool2d", FRACTIONAL, build_fractional_pool, 0, 2},
    {"fractional_max_pool3d", FRACTIONAL, build_fractional_pool, 0, 3},
    {0},
};
