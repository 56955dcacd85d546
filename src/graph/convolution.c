// A convolution is a contraction of two views: the input's windows, and the weights.
// Its shape is [batch, groups, channels of a group, positions..., depth].
#include "graph/contraction.h"
#include "graph/reduction.h"

#include <string.h>

enum { MOST_DIMS = 3, FIRST_POSITION = 3 };

typedef struct {
    const Expr *size, *taps, *stride, *dilation, *padding, *result;
} Span;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    Tensor input, weight; // the input always has a batch
    int rank;
    Span spans[MOST_DIMS];
    const Expr *groups, *inputs, *outputs; // the last two are channels of one group
    bool transposed, tf32;
} Convolution;

static Span read_span(const Call *call, const Convolution *c, int dim) {
    ExprPool *pool = c->pool;
    Span span = {c->input->shape.at[2 + dim], c->weight->shape.at[2 + dim],
                 setting_arg(call, "stride", dim, c->rank, 1),
                 setting_arg(call, "dilation", dim, c->rank, 1)};
    graph_require(c->graph, expr_offset(pool, span.taps, -1), "the kernel is empty");
    const Expr *reach = expr_mul(pool, span.dilation, expr_offset(pool, span.taps, -1));
    const char *mode = call->args[argument_named(call, "padding")].string;
    if (mode && argument_named(call, "output_padding") < 0) {
        bool same = !strcmp(mode, "same");
        if (!same && strcmp(mode, "valid") != 0)
            fail(KF_BAD_INPUT, "'padding' must be integers, 'same' or 'valid'");
        span.padding = same ? expr_div(pool, reach, expr_const(pool, 2)) : expr_const(pool, 0);
        if (same) {
            graph_require_equal(c->graph, span.stride, expr_const(pool, 1),
                                "padding 'same' needs a stride of 1");
            span.result = span.size;
            return span;
        }
    } else {
        span.padding = setting_arg(call, "padding", dim, c->rank, 0);
    }
    const Expr *growth = expr_sub(pool, expr_scale(pool, span.padding, 2), reach);
    const Expr *last = expr_offset(pool, span.size, -1);
    if (c->transposed) {
        const Expr *extra = setting_arg(call, "output_padding", dim, c->rank, 0);
        const Expr *limit = expr_offset(pool, expr_max(pool, span.stride, span.dilation), -1);
        graph_require(c->graph, expr_sub(pool, limit, extra),
                      "'output_padding' must be less than the stride or the dilation");
        last = expr_add(pool, expr_sub(pool, expr_mul(pool, last, span.stride), growth), extra);
        graph_require(c->graph, last, "the padding leaves no output");
        span.result = expr_offset(pool, last, 1);
        return span;
    }
    last = expr_add(pool, last, growth);
    graph_require(c->graph, last, "the kernel is larger than the padded input");
    span.result = expr_div(pool, expr_add(pool, last, span.stride), span.stride);
    return span;
}

// A view in the making, which is zero wherever a margin is negative.
typedef struct {
    Dims shape, at, depth; // `depth` is the last of `at`, taken apart
    Dims coords;
    const Expr *margins[4 * MOST_DIMS];
    int margin_count;
} Window;

static Window window_over(const Convolution *c, const Dims *shape, const Dims *depth) {
    Window window = {*shape};
    dims_append(&window.shape, shape_count(c->pool, depth));
    window.at = node_position(c->graph, &window.shape);
    window.depth = shape_unflatten(c->pool, depth, window.at.at[shape->rank]);
    return window;
}

static void zero_below(const Convolution *c, Window *window, const Expr *margin) {
    if (!expr_nonnegative(c->pool, margin)) window->margins[window->margin_count++] = margin;
}

static void zero_from(const Convolution *c, Window *window, const Expr *coord, const Expr *size) {
    zero_below(c, window, expr_offset(c->pool, expr_sub(c->pool, size, coord), -1));
}

static Tensor window_of(const Window *window, Tensor x) {
    Tensor view = node_view(x, &window->shape, &window->coords);
    Tensor zeros = node_broadcast(lit(x, 0), &window->shape);
    for (int i = 0; i < window->margin_count; i++)
        view = node_choose(window->margins[i], view, zeros);
    return view;
}

static const Expr *channel(const Convolution *c, const Window *window, const Expr *count,
                           const Expr *within) {
    return expr_add(c->pool, expr_mul(c->pool, window->at.at[1], count), within);
}

// Along one dimension, the input lies at `coord`. It may be before the start, or past the end.
static void read_input_at(const Convolution *c, Window *x, const Span *span, const Expr *coord,
                          bool may_precede, bool may_follow) {
    dims_append(&x->coords, coord);
    if (may_precede) zero_below(c, x, coord);
    if (may_follow) zero_from(c, x, coord, span->size);
}

// Along one dimension, the input lies under this tap of the window at this position.
static void slide(const Convolution *c, Window *x, const Span *span, const Expr *position,
                  const Expr *tap) {
    ExprPool *pool = c->pool;
    const Expr *start = expr_sub(pool, expr_mul(pool, position, span->stride), span->padding);
    const Expr *reach = expr_mul(pool, expr_offset(pool, span->taps, -1), span->dilation);
    const Expr *last = expr_mul(pool, expr_offset(pool, span->result, -1), span->stride);
    const Expr *end = expr_sub(pool, expr_add(pool, last, reach), span->padding);
    bool padded = !expr_is(span->padding, 0);
    bool may_follow =
        (padded || span->result == span->size) && expr_sub(pool, span->size, end)->lo < 1;
    read_input_at(c, x, span, expr_add(pool, start, expr_mul(pool, tap, span->dilation)), padded,
                  may_follow);
}

static Dims leading(const Convolution *c, bool batch, bool channels) {
    const Expr *one = expr_const(c->pool, 1);
    return (Dims){3, {batch ? c->input->shape.at[0] : one, c->groups, channels ? c->outputs : one}};
}

static Tensor convolved(const Convolution *c) {
    ExprPool *pool = c->pool;
    Dims depth = {1, {c->inputs}}, shapes[] = {leading(c, true, false), leading(c, false, true)};
    for (const Span *span = c->spans; span < c->spans + c->rank; span++) {
        dims_append(&depth, span->taps);
        dims_append(&shapes[0], span->result);
        dims_append(&shapes[1], expr_const(pool, 1));
    }
    Window x = window_over(c, &shapes[0], &depth), w = window_over(c, &shapes[1], &depth);
    x.coords = (Dims){2, {x.at.at[0], channel(c, &x, c->inputs, x.depth.at[0])}};
    w.coords = w.depth;
    dims_insert(&w.coords, 0, channel(c, &w, c->outputs, w.at.at[2]));
    for (int d = 0; d < c->rank; d++)
        slide(c, &x, &c->spans[d], x.at.at[FIRST_POSITION + d], x.depth.at[1 + d]);
    return node_contract(window_of(&x, c->input), window_of(&w, c->weight), c->tf32);
}

// ---- Transposed ----

// Input i and tap k meet at output i * stride + k * dilation - padding. So an output's phase, its
// remainder by the stride, decides which taps reach it: every `period`th, from some first one.
typedef struct {
    int64_t stride, dilation, common, period;
    int64_t inverse; // of dilation / common, modulo the period
} Phases;

static Phases phases_of(const Span *span) {
    enum { LARGEST = 1 << 16 };
    Phases p = {0};
    if (!expr_is_const(span->stride, &p.stride) || !expr_is_const(span->dilation, &p.dilation) ||
        MAX(p.stride, p.dilation) > LARGEST)
        fail(KF_UNSUPPORTED,
             "the stride and the dilation must be known at compile time, and at most %d", LARGEST);
    for (p.common = p.stride; p.stride % p.common || p.dilation % p.common;) p.common--;
    p.period = p.stride / p.common;
    while ((p.dilation / p.common * p.inverse - 1) % p.period) p.inverse++;
    return p;
}

// The tap for a window's phase and depth in dimension `d`. Both operands are zero where there is
// none, so that an infinity in either does not meet the other's zero.
static const Expr *tap_in(const Convolution *c, Window *window, int d, const Expr **shift) {
    ExprPool *pool = c->pool;
    const Span *span = &c->spans[d];
    Phases p = phases_of(span);
    const Expr *phase =
        p.stride > 1 ? window->at.at[FIRST_POSITION + 2 * d + 1] : expr_const(pool, 0);
    const Expr *common = expr_const(pool, p.common), *period = expr_const(pool, p.period);
    phase = expr_add(pool, phase, span->padding);
    const Expr *first =
        expr_mod(pool, expr_scale(pool, expr_div(pool, phase, common), p.inverse), period);
    const Expr *tap = expr_add(pool, first, expr_mul(pool, window->depth.at[1 + d], period));
    if (p.common > 1) zero_below(c, window, expr_scale(pool, expr_mod(pool, phase, common), -1));
    if (!expr_quotient(pool, span->taps, period)) zero_from(c, window, tap, span->taps);
    *shift =
        expr_div(pool, expr_sub(pool, phase, expr_mul(pool, tap, span->dilation)), span->stride);
    return tap;
}

// Each position of the contraction is two dimensions, a step and a phase. The result is a view
// that joins them, and leaves out the phases past the end.
static Tensor convolved_transposed(const Convolution *c) {
    ExprPool *pool = c->pool;
    const Expr *one = expr_const(pool, 1), *shift;
    Dims depth = {1, {c->inputs}}, shapes[] = {leading(c, true, false), leading(c, false, true)};
    Dims joined = leading(c, true, true);
    for (const Span *span = c->spans; span < c->spans + c->rank; span++) {
        dims_append(&depth,
                    expr_ceil_div(pool, span->taps, expr_const(pool, phases_of(span).period)));
        dims_append(&shapes[0], expr_ceil_div(pool, span->result, span->stride));
        dims_append(&shapes[1], one);
        for (int side = 0; side < 2; side++) dims_append(&shapes[side], span->stride);
        dims_append(&joined, span->result);
    }
    Window x = window_over(c, &shapes[0], &depth), w = window_over(c, &shapes[1], &depth);
    x.coords = (Dims){2, {x.at.at[0], channel(c, &x, c->inputs, x.depth.at[0])}};
    w.coords = (Dims){2, {channel(c, &w, c->inputs, w.depth.at[0]), w.at.at[2]}};
    Dims at = node_position(c->graph, &joined), coords = {3, {at.at[0], at.at[1], at.at[2]}};
    for (int d = 0; d < c->rank; d++) {
        const Span *span = &c->spans[d];
        dims_append(&w.coords, tap_in(c, &w, d, &shift));
        tap_in(c, &x, d, &shift);
        read_input_at(c, &x, span, expr_add(pool, x.at.at[FIRST_POSITION + 2 * d], shift), true,
                      true);
        dims_append(&coords, expr_div(pool, at.at[FIRST_POSITION + d], span->stride));
        dims_append(&coords, expr_mod(pool, at.at[FIRST_POSITION + d], span->stride));
    }
    dims_append(&coords, expr_const(pool, 0));
    Tensor sums = node_contract(window_of(&x, c->input), window_of(&w, c->weight), c->tf32);
    return node_view(sums, &joined, &coords);
}

// ---- The functions ----

static void read_channels(const Call *call, Convolution *c) {
    Arena *arena = &c->graph->arena;
    c->groups = setting_arg(call, "groups", 0, 1, 1);
    const Expr *all = c->weight->shape.at[0], *share = expr_div(c->pool, all, c->groups);
    graph_require_equal(c->graph, expr_mul(c->pool, share, c->groups), all,
                        "'groups' must divide the first size of the weight");
    c->inputs = c->transposed ? share : c->weight->shape.at[1];
    c->outputs = c->transposed ? c->weight->shape.at[1] : share;
    const Expr *wanted = expr_mul(c->pool, c->inputs, c->groups), *have = c->input->shape.at[1];
    graph_require_equal(c->graph, have, wanted,
                        formatted(arena, "the input has %s channels, where a weight %s needs %s",
                                  expr_string(arena, have), dims_string(arena, &c->weight->shape),
                                  expr_string(arena, wanted)));
}

static Tensor with_bias(const Call *call, const Convolution *c, Tensor result) {
    if (!is_given(call, 2)) return result;
    Tensor bias = ranked_arg(call, 2, 1);
    product_dtype(c->input, bias);
    graph_require_equal(c->graph, bias->shape.at[0], result->shape.at[1],
                        "'bias' must have one element for each channel of the result");
    Dims at = node_position(c->graph, &result->shape);
    return add(result, node_view(widened(bias), &result->shape, &(Dims){1, {at.at[1]}}));
}

// The operands are the arguments `at` and the next. The variant is the number of dimensions,
// negative if transposed, or 0 if arguments tell.
static Convolution read_convolution(const Call *call, int at) {
    int variant = call->function->variant;
    Convolution c = {call->graph, &call->graph->pool, tensor_arg(call, at),
                     tensor_arg(call, at + 1)};
    c.transposed = variant ? variant < 0 : flag_arg(call, argument_named(call, "transposed"));
    product_dtype(c.input, c.weight);
    c.tf32 = allows_tf32(call);
    c.rank = variant ? MAX(variant, -variant) : c.weight->shape.rank - 2;
    if (c.rank < 1 || c.rank > MOST_DIMS)
        fail(KF_BAD_INPUT, "'weight' must have 3, 4 or 5 dimensions, not %d", c.rank + 2);
    ranked_arg(call, at + 1, c.rank + 2);
    bool lone = variant && c.input->shape.rank == c.rank + 1;
    c.input = lone ? unsqueezed(c.input, 0) : ranked_arg(call, at, c.rank + 2);
    read_channels(call, &c);
    for (int d = 0; d < c.rank; d++) c.spans[d] = read_span(call, &c, d);
    return c;
}

static Dims result_shape(const Convolution *c) {
    Dims shape = {2, {c->input->shape.at[0], expr_mul(c->pool, c->groups, c->outputs)}};
    for (int d = 0; d < c->rank; d++) dims_append(&shape, c->spans[d].result);
    return shape;
}

// In the dtype that it accumulates in.
static Tensor result_of(const Convolution *c) {
    Dims shape = result_shape(c);
    return node_reshape(c->transposed ? convolved_transposed(c) : convolved(c), &shape);
}

static Value build_convolution(Call *call) {
    Convolution c = read_convolution(call, 0);
    Tensor result = node_cast(with_bias(call, &c, result_of(&c)), c.input->dtype);
    return value_tensor(c.input == tensor_arg(call, 0) ? result : squeezed(result, 1));
}

// ---- Gradients ----

// The one with the same weights that leads from `result` back to the shape of the input.
static Convolution reversed(const Convolution *c, Tensor result) {
    Convolution back = *c;
    back.input = result;
    back.transposed = !c->transposed;
    back.inputs = c->outputs;
    back.outputs = c->inputs;
    for (int d = 0; d < c->rank; d++) {
        back.spans[d].size = c->spans[d].result;
        back.spans[d].result = c->spans[d].size;
    }
    return back;
}

// Of a convolution that is not transposed. Positions and taps exchange their parts, so the shape is
// [groups, outputs, inputs, taps..., depth], and the depth is the batch and the positions.
static Tensor weight_gradient(const Convolution *c, Tensor gradient) {
    ExprPool *pool = c->pool;
    const Expr *one = expr_const(pool, 1);
    Dims depth = {1, {c->input->shape.at[0]}};
    Dims shapes[] = {{3, {c->groups, c->outputs, one}}, {3, {c->groups, one, c->inputs}}};
    for (const Span *span = c->spans; span < c->spans + c->rank; span++) {
        dims_append(&depth, span->result);
        dims_append(&shapes[0], one);
        dims_append(&shapes[1], span->taps);
    }
    Window y = window_over(c, &shapes[0], &depth), x = window_over(c, &shapes[1], &depth);
    y.coords = y.depth;
    dims_insert(&y.coords, 1, expr_add(pool, expr_mul(pool, y.at.at[0], c->outputs), y.at.at[1]));
    x.coords = (Dims){
        2, {x.depth.at[0], expr_add(pool, expr_mul(pool, x.at.at[0], c->inputs), x.at.at[2])}};
    for (int d = 0; d < c->rank; d++)
        slide(c, &x, &c->spans[d], x.depth.at[1 + d], x.at.at[FIRST_POSITION + d]);
    Tensor sums = node_contract(window_of(&y, gradient), window_of(&x, c->input), c->tf32);
    return node_reshape(sums, &c->weight->shape);
}

static Value build_convolution_backward(Call *call) {
    Convolution c = read_convolution(call, 1);
    Tensor gradient = ranked_arg(call, 0, c.rank + 2);
    kf_dtype dtype = product_dtype(gradient, c.input);
    Dims shape = result_shape(&c);
    const char *message = formatted(&c.graph->arena, "'grad_output' is %s, and the result %s",
                                    dims_string(&c.graph->arena, &gradient->shape),
                                    dims_string(&c.graph->arena, &shape));
    for (int d = 0; d < shape.rank; d++)
        graph_require_equal(c.graph, gradient->shape.at[d], shape.at[d], message);
    Convolution back = reversed(&c, gradient);
    uint32_t others = ((1U << shape.rank) - 1) & ~2U;
    Tensor results[] = {
        result_of(&back),
        c.transposed ? weight_gradient(&back, c.input) : weight_gradient(&c, gradient),
        squeezed(sum_over(widened(gradient), others), others),
    };
    Value values[COUNT_OF(results)];
    for (int i = 0; i < COUNT_OF(results); i++)
        values[i] = value_tensor(node_cast(results[i], dtype));
    return value_list(c.graph, COUNT_OF(values), values);
}

#define FORWARD                                                                                    \
    "input, weight, bias=none, stride=1, padding=0, dilation=1, groups=1, allow_tf32=false"
#define TRANSPOSED                                                                                 \
    "input, weight, bias=none, stride=1, padding=0, output_padding=0, groups=1, dilation=1, "      \
    "allow_tf32=false"

const Function convolution_functions[] = {
    {"conv1d", FORWARD, build_convolution, 0, 1},
    {"conv2d", FORWARD, build_convolution, 0, 2},
    {"conv3d", FORWARD, build_convolution, 0, 3},
    {"conv_transpose1d", TRANSPOSED, build_convolution, 0, -1},
    {"conv_transpose2d", TRANSPOSED, build_convolution, 0, -2},
    {"conv_transpose3d", TRANSPOSED, build_convolution, 0, -3},
    {"convolution",
     "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups, "
     "allow_tf32=false",
     build_convolution},
    {"convolution_backward",
     "grad_output, input, weight, stride, padding, dilation, transposed, output_padding, groups, "
     "allow_tf32=false",
     build_convolution_backward},
    {0},
};
