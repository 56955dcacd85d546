// Pooling of all kinds. A result folds the inputs under its window, and an input's gradient folds
// the results whose windows cover it, so that neither scatters.
#include "graph/contraction.h"

// A fold of at most MOST_UNROLLED terms is plain arithmetic, which fuses with whatever follows.
enum { MOST_DIMS = 3, MOST_UNROLLED = 16 };

// A row's variant is its number of dimensions, plus these.
enum { RANK = 3, ADAPTIVE = 4, AVERAGE = 8 };

typedef struct {
    const Expr *size, *result, *taps, *dilation, *padding;
    const Expr *stride; // NULL if windows are spread evenly, and differ in length
} Span;

typedef struct {
    Graph *graph;
    ExprPool *pool;
    Tensor input;
    int rank, first; // of the pooled dimensions
    Span spans[MOST_DIMS];
    bool overhangs;      // the last window may reach past the padding
    bool counts_padding; // in an average's divisor
    Tensor operand;      // what the terms of a fold read
    Tensor beside;       // and what they compare with: the maxima, or their places
} Pooling;

// One term of a fold, or all of them along further dimensions. It counts where no margin is
// negative.
typedef struct {
    Dims shape, own, coords; // `own` is the position in the fold's result
    const Expr *margins[3 * MOST_DIMS];
    int margin_count;
} Tap;

static const Expr *window_start(const Pooling *p, const Span *span, const Expr *result) {
    if (!span->stride)
        return expr_div(p->pool, expr_mul(p->pool, result, span->size), span->result);
    return expr_sub(p->pool, expr_mul(p->pool, result, span->stride), span->padding);
}

static const Expr *reach(const Pooling *p, const Span *span) {
    return expr_mul(p->pool, span->dilation, expr_offset(p->pool, span->taps, -1));
}

static const Expr *window_last(const Pooling *p, const Span *span, const Expr *result) {
    if (span->stride) return expr_add(p->pool, window_start(p, span, result), reach(p, span));
    const Expr *end = expr_mul(p->pool, expr_offset(p->pool, result, 1), span->size);
    return expr_div(p->pool, expr_offset(p->pool, end, -1), span->result);
}

static void keep_ordered(const Pooling *p, Tap *tap, const Expr *low, const Expr *high) {
    const Expr *margin = expr_sub(p->pool, high, low);
    if (!expr_nonnegative(p->pool, margin)) tap->margins[tap->margin_count++] = margin;
}

// The input that is the `step`th in a result's window.
static void reach_input(const Pooling *p, Tap *tap, int d, const Expr *step) {
    ExprPool *pool = p->pool;
    const Span *span = &p->spans[d];
    const Expr *result = tap->own.at[p->first + d];
    const Expr *input = tap->coords.at[p->first + d] =
        expr_add(pool, window_start(p, span, result), expr_mul(pool, step, span->dilation));
    bool padded = !expr_is(span->padding, 0);
    if (!span->stride) keep_ordered(p, tap, input, window_last(p, span, result));
    if (padded) keep_ordered(p, tap, expr_const(pool, 0), input);
    if (padded || p->overhangs) keep_ordered(p, tap, input, expr_offset(pool, span->size, -1));
}

// The result that is `step` before the last whose window starts at or before an input.
static void reach_result(const Pooling *p, Tap *tap, int d, const Expr *step) {
    ExprPool *pool = p->pool;
    const Span *span = &p->spans[d];
    const Expr *input = tap->own.at[p->first + d];
    const Expr *end = expr_mul(pool, expr_offset(pool, input, 1), span->result);
    const Expr *last = span->stride
                           ? expr_div(pool, expr_add(pool, input, span->padding), span->stride)
                           : expr_div(pool, expr_offset(pool, end, -1), span->size);
    const Expr *result = tap->coords.at[p->first + d] = expr_sub(pool, last, step);
    keep_ordered(p, tap, expr_const(pool, 0), result);
    keep_ordered(p, tap, result, expr_offset(pool, span->result, -1));
    keep_ordered(p, tap, input, window_last(p, span, result));
}

// Where `few` windows are spread over `many` places, the most places that one can touch.
static const Expr *spread_count(ExprPool *pool, const Expr *many, const Expr *few) {
    return expr_ceil_div(pool, expr_offset(pool, expr_add(pool, many, few), -1), few);
}

static Dims result_shape(const Pooling *p) {
    Dims shape = p->input->shape;
    for (int d = 0; d < p->rank; d++) shape.at[p->first + d] = p->spans[d].result;
    return shape;
}

// In the pooled dimensions alone, as PyTorch's indices are.
static const Expr *flat_place(const Pooling *p, const Dims *coords) {
    Dims sizes = {0}, place = {0};
    for (int d = 0; d < p->rank; d++) {
        dims_append(&sizes, p->spans[d].size);
        dims_append(&place, coords->at[p->first + d]);
    }
    return shape_flatten(p->pool, &sizes, &place);
}

// What `op` leaves unchanged, where the tap does not count.
static Tensor masked(const Tap *tap, Op op, Tensor term) {
    Tensor nothing = node_const(term->graph, term->dtype, reduction_identity(op, term->dtype));
    for (int m = 0; m < tap->margin_count; m++)
        term = node_choose(tap->margins[m], term, node_broadcast(nothing, &tap->shape));
    return term;
}

typedef Tensor Summand(const Pooling *p, const Tap *tap);

static Tensor fold(const Pooling *p, Op op, Summand *summand, bool backward) {
    ExprPool *pool = p->pool;
    Dims shape = backward ? p->input->shape : result_shape(p), steps = {0};
    for (const Span *span = p->spans; span < p->spans + p->rank; span++)
        dims_append(&steps, !backward ? span->taps
                            : span->stride
                                ? expr_offset(pool, expr_div(pool, reach(p, span), span->stride), 1)
                                : spread_count(pool, span->result, span->size));
    int64_t count;
    bool unrolled =
        expr_is_const(shape_count(pool, &steps), &count) && count > 0 && count <= MOST_UNROLLED;
    Tensor total = NULL;
    for (int i = 0; i < (unrolled ? count : 1); i++) {
        Tap tap = {shape};
        for (int d = 0; d < p->rank && !unrolled; d++) dims_append(&tap.shape, steps.at[d]);
        Dims at = node_position(p->graph, &tap.shape);
        Dims fixed = shape_unflatten(pool, &steps, expr_const(pool, i));
        tap.own = at;
        tap.own.rank = shape.rank;
        tap.coords = tap.own;
        for (int d = 0; d < p->rank; d++)
            (backward ? reach_result : reach_input)(p, &tap, d,
                                                    unrolled ? fixed.at[d] : at.at[shape.rank + d]);
        Tensor term = summand(p, &tap);
        total = total ? op2(op, total, term) : term;
    }
    ENSURE(total);
    uint32_t dims = ((1U << p->rank) - 1) << shape.rank;
    return unrolled ? total : squeezed(node_reduce(op, total, dims, NULL), dims);
}

static Tensor element(const Pooling *p, const Tap *tap) {
    return node_view(p->operand, &tap->shape, &tap->coords);
}

static Tensor addend(const Pooling *p, const Tap *tap) {
    return masked(tap, OP_ADD, element(p, tap));
}
static Tensor contender(const Pooling *p, const Tap *tap) {
    return masked(tap, OP_MAX, element(p, tap));
}

static const Expr *window_place(const Pooling *p, Dims at) {
    for (int d = 0; d < p->rank; d++)
        at.at[p->first + d] = window_start(p, &p->spans[d], at.at[p->first + d]);
    return flat_place(p, &at);
}

// In 32 bits where they are enough, even for a window that is mostly padding.
static Tensor place_tensor(const Pooling *p, const Tap *tap, const Expr *place) {
    int64_t plane = 1;
    for (int d = 0; d < p->rank; d++)
        if (__builtin_mul_overflow(
                plane, expr_add(p->pool, p->spans[d].size, p->spans[d].padding)->hi, &plane))
            plane = INT64_MAX;
    return node_cast(node_index(p->graph, &tap->shape, place), plane < INT32_MAX ? KF_I32 : KF_I64);
}

// The least of these is the place of the first maximum, or the complement of that of the last NaN.
// It counts from the window's start, which makes it a constant in an unrolled fold.
static Tensor ranked_place(const Pooling *p, const Tap *tap) {
    // Unrolled, it shares the maximum's terms. A reduction that did might put them all in memory.
    bool unrolled = tap->shape.rank == tap->own.rank;
    Tensor x = unrolled ? contender(p, tap) : element(p, tap);
    Tensor place = place_tensor(
        p, tap, expr_sub(p->pool, flat_place(p, &tap->coords), window_place(p, tap->own)));
    Tensor never = node_const(p->graph, place->dtype, bits_highest(place->dtype));
    Tensor key = where(equal(x, node_view(p->beside, &tap->shape, &tap->own)),
                       masked(tap, OP_MIN, place), never);
    key = where(equal(x, x), key, sub(lit(place, -1), place));
    return unrolled ? key : masked(tap, OP_MIN, key);
}

static Tensor gradient_if_chosen(const Pooling *p, const Tap *tap) {
    Tensor own = place_tensor(p, tap, flat_place(p, &tap->own)), gradient = element(p, tap);
    Tensor chosen = node_cast(node_view(p->beside, &tap->shape, &tap->coords), own->dtype);
    return masked(tap, OP_ADD, where(equal(chosen, own), gradient, lit(gradient, 0)));
}

// ---- Arguments ----

static void read_window(const Call *call, Pooling *p, int d) {
    ExprPool *pool = p->pool;
    Span *span = &p->spans[d];
    const Value *stride = &call->args[argument_named(call, "stride")];
    bool has_stride = stride->kind == VALUE_LIST ? stride->count : stride->kind != VALUE_NONE;
    span->taps = setting_arg(call, "kernel_size", d, p->rank, 1);
    span->stride = has_stride ? setting_arg(call, "stride", d, p->rank, 1) : span->taps;
    span->padding = setting_arg(call, "padding", d, p->rank, 0);
    if (argument_named(call, "dilation") >= 0)
        span->dilation = setting_arg(call, "dilation", d, p->rank, 1);
    const Expr *both = expr_scale(pool, span->padding, 2);
    graph_require(p->graph, expr_sub(pool, expr_offset(pool, reach(p, span), 1), both),
                  "'padding' must be at most half of the window");
    const Expr *last = expr_offset(pool, span->size, -1);
    const Expr *room = expr_sub(pool, expr_add(pool, last, both), reach(p, span));
    if (p->overhangs) // But no window starts in the padding at the end.
        room = expr_min(pool, expr_add(pool, room, expr_offset(pool, span->stride, -1)),
                        expr_add(pool, last, span->padding));
    graph_require(p->graph, room, "the window is larger than the padded input");
    span->result = expr_div(pool, expr_add(pool, room, span->stride), span->stride);
}

static void spread_windows(Pooling *p, Span *span, const Expr *result) {
    span->result = result;
    span->stride = expr_is(result, 0) ? NULL : expr_quotient(p->pool, span->size, result);
    span->taps = span->stride         ? span->stride
                 : expr_is(result, 0) ? span->size
                                      : spread_count(p->pool, span->size, result);
}

// With `gradient`, the input is the second argument, and adaptive windows go by that one's shape.
static Pooling read_pooling(const Call *call, Tensor gradient) {
    int variant = call->function->variant;
    Pooling p = {call->graph, &call->graph->pool, tensor_arg(call, gradient != NULL),
                 variant & RANK};
    int rank = p.input->shape.rank;
    check_computable(p.input->dtype);
    if (p.input->dtype == KF_BOOL) fail(KF_BAD_INPUT, "not defined for bool");
    p.first = rank - p.rank;
    if (p.first != 1 && p.first != 2)
        fail(KF_BAD_INPUT, "the input must have %d or %d dimensions, not %d", p.rank + 1,
             p.rank + 2, rank);
    if (gradient) ranked_arg(call, 0, rank);
    p.overhangs = !(variant & ADAPTIVE) && flag_arg(call, argument_named(call, "ceil_mode"));
    int counts_padding = argument_named(call, "count_include_pad");
    p.counts_padding = counts_padding >= 0 && flag_arg(call, counts_padding);
    for (int d = 0; d < p.rank; d++) {
        Span *span = &p.spans[d];
        *span = (Span){p.input->shape.at[p.first + d], .dilation = expr_const(p.pool, 1),
                       .padding = expr_const(p.pool, 0)};
        graph_require(p.graph, expr_offset(p.pool, span->size, -1), "a pooled dimension is empty");
        if (!(variant & ADAPTIVE)) {
            read_window(call, &p, d);
        } else {
            spread_windows(&p, span,
                           gradient ? gradient->shape.at[p.first + d]
                                    : setting_arg(call, "output_size", d, p.rank, 0));
        }
    }
    return p;
}

// ---- The functions ----

// `x` has the result's shape.
static Tensor over_window_size(const Call *call, const Pooling *p, Tensor x) {
    ExprPool *pool = p->pool;
    Dims at = node_position(p->graph, &x->shape);
    const Expr *count = expr_const(pool, 1);
    for (int d = 0; d < p->rank; d++) {
        const Span *span = &p->spans[d];
        const Expr *start = window_start(p, span, at.at[p->first + d]);
        const Expr *last = window_last(p, span, at.at[p->first + d]);
        const Expr *border = p->counts_padding ? span->padding : expr_const(pool, 0);
        if (border != span->padding) start = expr_max(pool, start, border);
        if (border != span->padding || p->overhangs)
            last = expr_min(pool, last, expr_offset(pool, expr_add(pool, span->size, border), -1));
        count = expr_mul(pool, count, expr_offset(pool, expr_sub(pool, last, start), 1));
    }
    int given = argument_named(call, "divisor_override");
    if (given >= 0 && is_given(call, given)) {
        if (!int_arg(call, given)) fail(KF_BAD_INPUT, "'divisor_override' must not be 0");
        count = size_arg(call, given);
    }
    Value divisor = value_tensor(node_cast(node_index(p->graph, &x->shape, count), x->dtype));
    return CALL(p->graph, is_float(x->dtype) ? "div" : "trunc_divide", value_tensor(x), divisor)
        .node;
}

static Value build_pool(Call *call) {
    Pooling p = read_pooling(call, NULL);
    kf_dtype dtype = p.input->dtype;
    p.operand = widened(p.input);
    if (call->function->variant & AVERAGE) {
        if (!is_float(dtype)) p.operand = node_cast(p.operand, KF_I64);
        Tensor sums = fold(&p, OP_ADD, addend, false);
        return value_tensor(node_cast(over_window_size(call, &p, sums), dtype));
    }
    p.beside = fold(&p, OP_MAX, contender, false);
    Value maxima = value_tensor(node_cast(p.beside, dtype));
    if (!flag_arg(call, call->count - 1)) return maxima;
    Tensor key = fold(&p, OP_MIN, ranked_place, false);
    Tensor places = node_cast(op2(OP_MAX, key, sub(lit(key, -1), key)), KF_I64);
    places =
        add(places, node_index(p.graph, &key->shape, window_place(&p, node_own_position(key))));
    return value_list(p.graph, 2, (Value[]){maxima, value_tensor(places)});
}

static Tensor shaped_as_result(const Call *call, const Pooling *p, int at) {
    Dims shape = result_shape(p);
    require_shape(call, at, &shape);
    return node_broadcast(tensor_arg(call, at), &shape);
}

static Value build_backward(Call *call) {
    Pooling p = read_pooling(call, float_arg(call, 0));
    p.operand = widened(shaped_as_result(call, &p, 0));
    bool averages = call->function->variant & AVERAGE;
    if (averages) {
        p.operand = over_window_size(call, &p, p.operand);
    } else {
        p.beside = shaped_as_result(call, &p, call->count - 1);
    }
    Tensor sums = fold(&p, OP_ADD, averages ? addend : gradient_if_chosen, true);
    return value_tensor(node_cast(sums, tensor_arg(call, 0)->dtype));
}

#define MAXIMUM "input, kernel_size, stride=none, padding=0, dilation=1, ceil_mode=false"
#define MEAN                                                                                       \
    "input, kernel_size, stride=none, padding=0, ceil_mode=false, count_include_pad=true, "        \
    "divisor_override=none"
#define INDICES ", return_indices=false"
#define EACH_RANK(before, after, signature, build, variant)                                        \
    {before "1d" after, signature, build, 0, (variant) | 1},                                       \
        {before "2d" after, signature, build, 0, (variant) | 2},                                   \
        {before "3d" after, signature, build, 0, (variant) | 3}

const Function pooling_functions[] = {
    EACH_RANK("max_pool", "", MAXIMUM INDICES, build_pool, 0),
    EACH_RANK("avg_pool", "", MEAN, build_pool, AVERAGE),
    EACH_RANK("adaptive_max_pool", "", "input, output_size" INDICES, build_pool, ADAPTIVE),
    EACH_RANK("adaptive_avg_pool", "", "input, output_size", build_pool, ADAPTIVE | AVERAGE),
    EACH_RANK("max_pool", "_backward",
              "grad_output, input, kernel_size, stride, padding, dilation, ceil_mode, indices",
              build_backward, 0),
    EACH_RANK("avg_pool", "_backward", "grad_output, " MEAN, build_backward, AVERAGE),
    EACH_RANK("adaptive_max_pool", "_backward", "grad_output, input, indices", build_backward,
              ADAPTIVE),
    EACH_RANK("adaptive_avg_pool", "_backward", "grad_output, input", build_backward,
              ADAPTIVE | AVERAGE),
    {0},
};
