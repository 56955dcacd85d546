// Functions that put tensors together or take them apart.
#include "graph/view.h"

#include <string.h>

enum { MAX_PIECES = 4096 };

typedef struct {
    Tensor tensor;     // a view with the whole's shape, in range only within this piece
    const Expr *start; // along the joined dimension
} Piece;

// A balanced tree, so that a position is found in a logarithmic number of tests.
static Tensor choose_among(const Piece *pieces, int count, const Expr *position) {
    if (count == 1) return pieces[0].tensor;
    ExprPool *pool = &pieces[0].tensor->graph->pool;
    int half = count / 2;
    Tensor before = choose_among(pieces, half, position);
    Tensor after = choose_among(pieces + half, count - half, position);
    return node_choose(expr_sub(pool, position, pieces[half].start), after, before);
}

Tensor joined(int count, const Tensor *parts, int dim) {
    Graph *graph = parts[0]->graph;
    ExprPool *pool = &graph->pool;
    bool pair = count == 2 || (count == 3 && expr_is(parts[2]->shape.at[dim], 0));
    Tensor scan = pair ? scan_after(parts[0], parts[1], dim) : NULL;
    if (scan) return scan;
    Piece *pieces = NEW_ARRAY(&graph->arena, Piece, count);
    Dims shape = parts[0]->shape;
    shape.at[dim] = expr_const(pool, 0);
    for (int i = 0; i < count; i++) {
        pieces[i].start = shape.at[dim];
        shape.at[dim] = expr_add(pool, shape.at[dim], parts[i]->shape.at[dim]);
    }
    Dims position = node_position(graph, &shape);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (expr_is(parts[i]->shape.at[dim], 0) && (kept || i < count - 1)) continue;
        Dims coords = position;
        coords.at[dim] = expr_sub(pool, position.at[dim], pieces[i].start);
        pieces[kept++] = (Piece){node_view(parts[i], &shape, &coords), pieces[i].start};
    }
    return choose_among(pieces, kept, position.at[dim]);
}

static void check_joinable(Tensor first, Tensor part, int dim) {
    Arena *arena = &first->graph->arena;
    const char *message =
        formatted(arena, "shapes %s and %s do not join", dims_string(arena, &first->shape),
                  dims_string(arena, &part->shape));
    if (part->shape.rank != first->shape.rank) fail(KF_BAD_INPUT, "%s", message);
    for (int d = 0; d < first->shape.rank; d++)
        if (d != dim)
            graph_require_equal(first->graph, first->shape.at[d], part->shape.at[d], message);
}

static Value build_cat(Call *call) {
    const Value *list = &call->args[0];
    bool stack = call->function->variant;
    if (list->kind != VALUE_LIST || !list->count) bad_argument(call, 0, "a list of tensors");
    if (list->count > MAX_PIECES)
        fail(KF_UNSUPPORTED, "at most %d tensors can be joined", MAX_PIECES);
    Tensor *parts = NEW_ARRAY(&call->graph->arena, Tensor, list->count);
    kf_dtype dtype = KF_BOOL;
    int count = 0;
    for (int i = 0; i < list->count; i++) {
        if (list->items[i].kind != VALUE_TENSOR)
            fail(KF_BAD_INPUT, "item %d is %s, not a tensor", i, value_kind_name(&list->items[i]));
        Tensor part = list->items[i].node;
        dtype = i ? promote_dtypes(dtype, part->dtype) : part->dtype;
        // PyTorch lets a tensor of shape [0] join anything.
        bool placeholder = !stack && part->shape.rank == 1 && expr_is(part->shape.at[0], 0);
        if (!placeholder || (!count && i == list->count - 1)) parts[count++] = part;
    }
    int dim = stack ? dim_arg(call, 1, parts[0]->shape.rank + 1) : existing_dim(call, 1, parts[0]);
    for (int i = 1; i < count; i++) check_joinable(parts[0], parts[i], stack ? -1 : dim);
    for (int i = 0; i < count; i++)
        parts[i] = node_cast(stack ? unsqueezed(parts[i], dim) : parts[i], dtype);
    return value_tensor(joined(count, parts, dim));
}

// A copy of x with `part` in place of `slice`.
static Value with_part(Tensor x, Slice slice, Tensor part) {
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    check_joinable(narrowed(x, slice.dim, slice.start, slice.length), part, -1);
    if (expr_is(slice.length, 0)) return value_tensor(x);
    Dims coords = node_position(graph, &x->shape);
    const Expr *offset = expr_sub(pool, coords.at[slice.dim], slice.start);
    const Expr *own = coords.at[slice.dim] = expr_div(pool, offset, slice.step);
    Tensor result = node_view(node_cast(part, x->dtype), &x->shape, &coords);
    const Expr *margins[] = {expr_sub(pool, expr_mul(pool, own, slice.step), offset), offset,
                             expr_offset(pool, expr_sub(pool, slice.length, own), -1)};
    for (int i = 0; i < COUNT_OF(margins); i++)
        if (margins[i]->lo < 0) result = node_choose(margins[i], result, x);
    return value_tensor(result);
}

static Value build_slice_scatter(Call *call) {
    Tensor x = tensor_arg(call, 0);
    return with_part(x, slice_args(call, 2, x), tensor_arg(call, 1));
}

static Value build_select_scatter(Call *call) {
    Tensor x = tensor_arg(call, 0), part = tensor_arg(call, 1);
    int dim = existing_dim(call, 2, x);
    if (part->shape.rank != x->shape.rank - 1)
        fail(KF_BAD_INPUT, "'src' must have one dimension less than the input");
    const Expr *one = expr_const(&call->graph->pool, 1);
    Slice slice = {dim, checked_start(x, dim, size_arg(call, 3), one), one, one};
    return with_part(x, slice, unsqueezed(part, dim));
}

static Value build_triangle(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    int rank = x->shape.rank;
    if (rank < 2) fail(KF_BAD_INPUT, "the input must have at least two dimensions");
    Dims position = node_position(call->graph, &x->shape);
    const Expr *diagonal = expr_add(pool, position.at[rank - 2], size_arg(call, 1));
    const Expr *above = expr_sub(pool, position.at[rank - 1], diagonal);
    Tensor zeros = node_broadcast(node_const(call->graph, x->dtype, 0), &x->shape);
    return value_tensor(node_choose(expr_scale(pool, above, call->function->variant), x, zeros));
}

// The `amount` positions that go before (or after) x along `dim`.
static Tensor border(const Call *call, Tensor x, int dim, const Expr *amount, bool after) {
    Graph *graph = call->graph;
    ExprPool *pool = &graph->pool;
    const char *mode = call->args[2].string;
    const Expr *size = x->shape.at[dim], *zero = expr_const(pool, 0),
               *room = expr_sub(pool, size, amount);
    if (!mode) bad_argument(call, 2, "a string");
    if (!strcmp(mode, "constant")) {
        Dims shape = x->shape;
        shape.at[dim] = amount;
        return node_broadcast(is_given(call, 3) ? number_arg(call, 3, x->dtype)
                                                : node_const(graph, x->dtype, 0),
                              &shape);
    }
    if (amount == zero) return narrowed(x, dim, zero, zero);
    if (!strcmp(mode, "replicate")) {
        graph_require(graph, expr_offset(pool, size, -1),
                      "an empty dimension has no edge to repeat");
        return strided(x, dim, after ? expr_offset(pool, size, -1) : zero, amount, zero);
    }
    if (!strcmp(mode, "reflect")) {
        graph_require(graph, expr_offset(pool, room, -1), "the padding must be less than the size");
        return strided(x, dim, after ? expr_offset(pool, size, -2) : amount, amount,
                       expr_const(pool, -1));
    }
    if (strcmp(mode, "circular") != 0)
        fail(KF_BAD_INPUT, "'mode' must be 'constant', 'reflect', 'replicate' or 'circular'");
    graph_require(graph, room, "the padding must be at most the size");
    return narrowed(x, dim, after ? zero : room, amount);
}

static Value build_pad(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    const Expr *zero = expr_const(pool, 0);
    Dims pad = value_dims(&call->args[1], "'pad'");
    if (pad.rank % 2 || pad.rank > 2 * x->shape.rank)
        fail(KF_BAD_INPUT, "'pad' takes two numbers for each of at most %d dimensions",
             x->shape.rank);
    for (int i = 0; i < pad.rank; i += 2) {
        int dim = x->shape.rank - 1 - i / 2;
        const Expr *before = expr_max(pool, pad.at[i], zero),
                   *after = expr_max(pool, pad.at[i + 1], zero);
        const Expr *length =
            expr_add(pool, x->shape.at[dim], expr_add(pool, pad.at[i], pad.at[i + 1]));
        graph_require(call->graph, length, "the padding removes more than there is");
        Tensor parts[] = {border(call, x, dim, before, false), x,
                          border(call, x, dim, after, true)};
        x = narrowed(joined(3, parts, dim), dim, expr_sub(pool, before, pad.at[i]), length);
    }
    return value_tensor(x);
}

static Tensor rolled(Tensor x, int dim, const Expr *shift) {
    ExprPool *pool = &x->graph->pool;
    const Expr *size = x->shape.at[dim];
    shift = expr_mod(pool, shift, expr_max(pool, size, expr_const(pool, 1)));
    const Expr *rest = expr_sub(pool, size, shift);
    Tensor parts[] = {narrowed(x, dim, rest, shift), narrowed(x, dim, expr_const(pool, 0), rest)};
    return joined(2, parts, dim);
}

static Value build_roll(Call *call) {
    Tensor x = tensor_arg(call, 0);
    Dims shifts = value_dims(&call->args[1], "'shifts'");
    Dims dims = is_given(call, 2) ? value_dims(&call->args[2], "'dims'") : (Dims){0};
    if (shifts.rank != MAX(dims.rank, 1) || (dims.rank && !x->shape.rank))
        fail(KF_BAD_INPUT, "'shifts' and 'dims' must list one shift for each dimension");
    if (!dims.rank) {
        Tensor flat = flattened(x);
        return value_tensor(node_reshape(rolled(flat, 0, shifts.at[0]), &x->shape));
    }
    for (int i = 0; i < dims.rank; i++)
        x = rolled(x, resolve_dim(dims.at[i], x->shape.rank), shifts.at[i]);
    return value_tensor(x);
}

static Value build_repeat(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    Dims shape = value_dims(&call->args[1], "'repeats'");
    if (shape.rank < x->shape.rank) fail(KF_BAD_INPUT, "'repeats' must list every dimension");
    while (x->shape.rank < shape.rank) x = unsqueezed(x, 0);
    for (int d = 0; d < shape.rank; d++) {
        graph_require(call->graph, shape.at[d], "a count of repeats is negative");
        shape.at[d] = expr_mul(pool, shape.at[d], x->shape.at[d]);
    }
    Dims coords = node_position(call->graph, &shape);
    for (int d = 0; d < shape.rank; d++)
        coords.at[d] = expr_mod(pool, coords.at[d], expr_sealed(pool, x->shape.at[d]));
    return value_tensor(node_view(x, &shape, &coords));
}

// Consecutive pieces of the lengths in `list`; or `count` of length `each`, the last taking the
// rest.
static Value pieces_of(const Call *call, int dim, const Value *list, const Expr *each,
                       int64_t count) {
    Graph *graph = call->graph;
    ExprPool *pool = &graph->pool;
    Tensor x = tensor_arg(call, 0);
    if (count > MAX_PIECES) fail(KF_UNSUPPORTED, "at most %d pieces can be made", MAX_PIECES);
    Value *pieces = NEW_ARRAY(&graph->arena, Value, count);
    const Expr *start = expr_const(pool, 0), *size = x->shape.at[dim];
    for (int i = 0; i < count; i++) {
        const Expr *length = list            ? list->items[i].integer
                             : i < count - 1 ? each
                                             : expr_sub(pool, size, start);
        if (!length) fail(KF_BAD_INPUT, "the pieces' lengths must be integers");
        graph_require(graph, length, "a piece has a negative length");
        pieces[i] = value_tensor(narrowed(x, dim, start, length));
        start = expr_add(pool, start, length);
    }
    graph_require_equal(graph, start, size, "the pieces' lengths must add up to the size");
    return (Value){VALUE_LIST, .items = pieces, .count = (int)count};
}

static int64_t known_count(const Expr *count) {
    int64_t value;
    if (!expr_is_const(count, &value))
        fail(KF_UNSUPPORTED, "the number of pieces must be known at compile time");
    return value;
}

static Value build_split(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    int dim = existing_dim(call, 2, x);
    if (call->args[1].kind == VALUE_LIST)
        return pieces_of(call, dim, &call->args[1], NULL, call->args[1].count);
    const Expr *each = size_arg(call, 1);
    if (!expr_is(x->shape.at[dim], 0))
        graph_require(call->graph, expr_offset(pool, each, -1),
                      "a piece's length must be positive");
    int64_t count = known_count(expr_ceil_div(pool, x->shape.at[dim], each));
    return pieces_of(call, dim, NULL, each, MAX(count, 1));
}

static Value build_chunk(Call *call) {
    Tensor x = tensor_arg(call, 0);
    ExprPool *pool = &call->graph->pool;
    int dim = existing_dim(call, 2, x);
    int64_t count = int_arg(call, 1), fixed;
    if (count < 1) fail(KF_BAD_INPUT, "'chunks' must be positive");
    const Expr *size = x->shape.at[dim], *each = expr_ceil_div(pool, size, size_arg(call, 1));
    if (expr_is_const(size, &fixed) && fixed) count = known_count(expr_ceil_div(pool, size, each));
    // PyTorch would return fewer pieces where the last came out empty.
    const Expr *last = expr_sub(pool, size, expr_scale(pool, each, count - 1));
    graph_require(call->graph, expr_sub(pool, last, expr_min(pool, size, expr_const(pool, 1))),
                  "the size does not give that many chunks");
    return pieces_of(call, dim, NULL, each, count);
}

static Value build_unbind(Call *call) {
    Tensor x = tensor_arg(call, 0);
    int dim = existing_dim(call, 1, x);
    Value list = pieces_of(call, dim, NULL, expr_const(&call->graph->pool, 1),
                           known_count(x->shape.at[dim]));
    Value *items = (Value *)list.items;
    for (int i = 0; i < list.count; i++) items[i].node = squeezed(items[i].node, 1U << dim);
    return list;
}

static Value build_getitem(Call *call) {
    const Value *list = &call->args[0];
    if (list->kind != VALUE_LIST) bad_argument(call, 0, "a list");
    int64_t at = int_arg(call, 1);
    if (at < -list->count || at >= list->count)
        fail(KF_BAD_INPUT, "the list has %d items, and none at %lld", list->count, (long long)at);
    return list->items[at < 0 ? at + list->count : at];
}

const Function joining_functions[] = {
    {"cat concat concatenate", "tensors, dim=0", build_cat},
    {"stack", "tensors, dim=0", build_cat, 0, true},
    {"slice_scatter", "input, src, dim=0, start=none, end=none, step=1", build_slice_scatter},
    {"select_scatter", "input, src, dim, index", build_select_scatter},
    {"triu", "input, diagonal=0", build_triangle, 0, 1},
    {"tril", "input, diagonal=0", build_triangle, 0, -1},
    {"pad", "input, pad, mode='constant', value=none", build_pad},
    {"roll", "input, shifts, dims=none", build_roll},
    {"repeat", "input, *repeats", build_repeat},
    {"split", "input, split_size_or_sections, dim=0", build_split, FN_VIEW},
    {"chunk", "input, chunks, dim=0", build_chunk, FN_VIEW},
    {"unbind", "input, dim=0", build_unbind, FN_VIEW},
    {"getitem", "list, index", build_getitem},
    {0},
};
