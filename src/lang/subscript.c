// Subscripts of tensors and lists.
#include "lang/lower.h"

#include "graph/spot.h"

typedef struct {
    Value start, end, step;
} Bounds;

static Bounds evaluate_slice(Lowering *lowering, const Syntax *syntax) {
    Value bounds[3];
    for (int i = 0; i < 3; i++) {
        const Syntax *part = syntax->parts.items[i];
        bounds[i] = evaluate(lowering, part);
        if (bounds[i].kind != VALUE_NONE && bounds[i].kind != VALUE_INT)
            FAIL_AT(lowering->source, part->place, "a slice takes integers, not %s",
                    value_kind_name(&bounds[i]));
    }
    if (bounds[2].kind == VALUE_NONE) bounds[2] = value_int(lowering->graph, 1);
    return (Bounds){bounds[0], bounds[1], bounds[2]};
}

// ---- Lists ----

static int64_t known(const Value *bound) {
    int64_t value;
    if (!expr_is_const(bound->integer, &value))
        fail(KF_UNSUPPORTED, "a slice of a list must be known at compile time");
    return value;
}

// Python's rule. Going backwards, the place before the first item is -1.
static int64_t list_bound(const Value *bound, int count, bool backwards, bool is_end) {
    int64_t least = -(int64_t)backwards, most = count + least;
    if (bound->kind == VALUE_NONE) return is_end == backwards ? least : most;
    int64_t at = known(bound);
    return at < 0 ? MAX(at + count, least) : MIN(at, most);
}

static Value subscript_list(Lowering *lowering, const Syntax *subscript, Value list) {
    const Syntax *index = subscript->parts.items[1];
    if (subscript->parts.count > 2) fail(KF_BAD_INPUT, "a list takes one index");
    if (index->kind != SYNTAX_SLICE) {
        Value at = evaluate(lowering, index);
        move_to(lowering, index->place);
        return CALL(lowering->graph, "getitem", list, at);
    }
    Bounds slice = evaluate_slice(lowering, index);
    move_to(lowering, index->place);
    int64_t step = known(&slice.step);
    if (!step) fail(KF_BAD_INPUT, "the step must not be 0");
    step = MIN(step, INT32_MAX);
    int64_t end = list_bound(&slice.end, list.count, step < 0, true);
    Value *items = NEW_ARRAY(lowering->source->arena, Value, list.count);
    int count = 0;
    for (int64_t at = list_bound(&slice.start, list.count, step < 0, false);
         step < 0 ? at > end : at < end; at += step)
        items[count++] = list.items[at];
    return (Value){VALUE_LIST, .items = items, .count = count};
}

// ---- Tensors ----

typedef struct {
    const Syntax *syntax;
    Bounds slice;
    Value value;
} Index;

// Returns how many dimensions are left for an ellipsis.
static int evaluate_indices(Lowering *lowering, const Syntax *subscript, int rank, Index *indices) {
    int left = rank;
    bool elided = false;
    for (int i = 1; i < subscript->parts.count; i++) {
        const Syntax *syntax = subscript->parts.items[i];
        Index *index = &indices[i - 1];
        index->syntax = syntax;
        if (syntax->kind == SYNTAX_ELLIPSIS) {
            if (elided) FAIL_AT(lowering->source, syntax->place, "a subscript has only one '...'");
            elided = true;
        } else if (syntax->kind == SYNTAX_SLICE) {
            index->slice = evaluate_slice(lowering, syntax);
            left--;
        } else {
            index->value = evaluate(lowering, syntax);
            left -= index->value.kind != VALUE_NONE;
        }
        if (left < 0)
            FAIL_AT(lowering->source, syntax->place,
                    "too many indices for a tensor of %d dimensions", rank);
    }
    return left;
}

static Value positions_of(Value index) {
    if (index.kind == VALUE_TENSOR) return index;
    if (index.kind == VALUE_NUMBER && index.node->dtype == KF_I64) return value_tensor(index.node);
    if (index.kind == VALUE_LIST)
        fail(KF_UNSUPPORTED, "a list cannot be an index: use a tensor, or stack the parts");
    fail(KF_BAD_INPUT, "an index must be an integer, a slice or a tensor, not %s",
         value_kind_name(&index));
}

// As in PyTorch, tensors of positions are applied last, to what the other indices leave.
static Value subscript_tensor(Lowering *lowering, const Syntax *subscript, Value x,
                              bool is_target) {
    Graph *graph = lowering->graph;
    int count = subscript->parts.count - 1, dim = 0, listed = 0, tensors = 0;
    Value lookups[KF_MAX_RANK] = {0};
    Index *indices = NEW_ARRAY(lowering->source->arena, Index, count);
    const Index *lookup = NULL;
    int elided = evaluate_indices(lowering, subscript, x.node->shape.rank, indices);
    for (const Index *index = indices; index < indices + count; index++) {
        move_to(lowering, index->syntax->place);
        const Bounds *slice = &index->slice;
        if (index->syntax->kind == SYNTAX_ELLIPSIS) {
            dim += elided;
        } else if (index->syntax->kind == SYNTAX_SLICE) {
            x = CALL(graph, "slice", x, value_int(graph, dim++), slice->start, slice->end,
                     slice->step);
        } else if (index->value.kind == VALUE_NONE) {
            x = CALL(graph, "unsqueeze", x, value_int(graph, dim++));
        } else if (index->value.kind == VALUE_INT) {
            x = CALL(graph, "select", x, value_int(graph, dim), index->value);
        } else if (!positions_of(index->value).node->shape.rank) {
            x = CALL(graph, "index", x, value_int(graph, dim), positions_of(index->value));
        } else {
            lookup = index;
            lookups[dim++] = index->value;
            listed = dim;
            tensors++;
        }
    }
    if (!lookup) return x;
    move_to(lowering, lookup->syntax->place);
    if (tensors == 1)
        return CALL(graph, is_target ? "index_target" : "index", x, value_int(graph, listed - 1),
                    lookup->value);
    Value list = value_list(graph, listed, lookups);
    if (!is_target) return CALL(graph, "advanced_index", x, list);
    x = value_refreshed(graph, x);
    x.node = located(x.node, listed_spot(x.node, &list));
    return x;
}

Value evaluate_subscript(Lowering *lowering, const Syntax *subscript, bool is_target) {
    Value x = evaluate(lowering, subscript->parts.items[0]);
    move_to(lowering, subscript->place);
    if (x.kind == VALUE_TENSOR) return subscript_tensor(lowering, subscript, x, is_target);
    if (x.kind != VALUE_LIST) fail(KF_BAD_INPUT, "%s cannot be indexed", value_kind_name(&x));
    if (is_target) fail(KF_BAD_INPUT, "a list's items cannot be assigned to");
    return subscript_list(lowering, subscript, x);
}
