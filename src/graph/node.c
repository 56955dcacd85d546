// The primitive nodes and their shape rules.
#include "graph/graph.h"

#include <string.h>

static const Atom *const *axes_of(Graph *graph, const Dims *shape) {
    void **slot =
        table_slot(&graph->axes, &graph->arena, shape->at, (size_t)shape->rank * sizeof(Expr *));
    if (*slot) return *slot;
    const Atom **axes = NEW_ARRAY(&graph->arena, const Atom *, shape->rank);
    for (int d = 0; d < shape->rank; d++)
        axes[d] = expr_axis(&graph->pool, expr_sealed(&graph->pool, shape->at[d]), MAX_SYMBOLS + d);
    return *slot = axes;
}

Dims node_position(Graph *graph, const Dims *shape) {
    const Atom *const *axes = axes_of(graph, shape);
    Dims position = {shape->rank};
    for (int d = 0; d < shape->rank; d++) position.at[d] = axes[d]->self;
    return position;
}

Dims node_own_position(Tensor node) {
    Dims position = {node->shape.rank};
    for (int d = 0; d < position.rank; d++) position.at[d] = node->axes[d]->self;
    return position;
}

const Expr *node_at(ExprPool *pool, Tensor node, const Expr *expr, const Dims *coords) {
    return expr_substitute(pool, expr, node->shape.rank, node->axes, coords->at);
}

Dims view_source(ExprPool *pool, Tensor view, const Dims *coords) {
    Dims source = view->coords;
    for (int d = 0; d < source.rank; d++) source.at[d] = node_at(pool, view, source.at[d], coords);
    return source;
}

Tensor node_add(Graph *graph, Node fields) {
    fields.axes = axes_of(graph, &fields.shape);
    uint64_t key[12 + KF_MAX_RANK] = {
        fields.kind,
        fields.dtype,
        fields.op | (uint64_t)fields.join << 32,
        (uint64_t)fields.arg,
        (uint64_t)fields.gathered | (uint64_t)fields.port << 32,
        (uint64_t)fields.reduced << 2 | fields.nan_optional << 1 | fields.tf32,
        fields.bits,
        fields.call ? (uintptr_t)fields.call : (uintptr_t)fields.index,
        (uintptr_t)fields.axes};
    size_t length = 9;
    for (int i = 0; i < 3; i++) key[length++] = (uintptr_t)fields.args[i];
    for (int d = 0; d < fields.coords.rank; d++) key[length++] = (uintptr_t)fields.coords.at[d];
    void **slot = table_slot(&graph->interned, &graph->arena, key, length * sizeof key[0]);
    if (*slot) return *slot;
    if (graph->nodes.count == MAX_NODES)
        fail(KF_UNSUPPORTED, "a graph may have at most %d nodes", MAX_NODES);
    shape_count(&graph->pool, &fields.shape); // Refuses a count that overflows.
    fields.graph = graph;
    fields.label = graph->label;
    fields.id = graph->nodes.count;
    Node *node = arena_copy(&graph->arena, &fields, sizeof fields);
    PUSH(&graph->arena, graph->nodes, node);
    return *slot = node;
}

static Tensor filled(Graph *graph, kf_dtype dtype, Bits bits, const Dims *shape) {
    return node_add(graph, (Node){NODE_CONST, dtype, .bits = bits, .shape = *shape});
}

Tensor node_const(Graph *graph, kf_dtype dtype, Bits bits) {
    return filled(graph, dtype, bits, &(Dims){0});
}

Tensor node_index(Graph *graph, const Dims *shape, const Expr *index) {
    int64_t value;
    if (expr_is_const(index, &value)) return filled(graph, KF_I64, (Bits)value, shape);
    return node_add(graph, (Node){NODE_INDEX, KF_I64, .index = index, .shape = *shape});
}

static Tensor apply(Op op, kf_dtype dtype, Tensor a, Tensor b, Tensor c) {
    Graph *graph = a->graph;
    Node node = {NODE_OP, dtype, op, .args = {a, b, c}, .shape = a->shape};
    int arity = op_info[op].arity;
    kf_dtype dtypes[3] = {0};
    Bits bits[3] = {0};
    bool constant = true;
    for (int i = 0; i < arity; i++) {
        ENSURE(node.args[i]);
        node.shape = broadcast_shapes(graph, &node.shape, &node.args[i]->shape);
        dtypes[i] = node.args[i]->dtype;
        bits[i] = node.args[i]->bits;
        constant &= node.args[i]->kind == NODE_CONST;
    }
    if (!op_accepts(op, dtype, dtypes))
        fail(KF_BAD_INPUT, "not defined for %s", dtype_name(dtypes[arity - 1]));
    if (constant)
        return filled(graph, dtype, op_evaluate(op, dtype, dtypes[arity - 1], bits), &node.shape);
    if (op == OP_SELECT && a->kind == NODE_CONST)
        return node_broadcast(a->bits ? b : c, &node.shape);
    for (int i = 0; i < arity; i++) node.args[i] = node_broadcast(node.args[i], &node.shape);
    return node_add(graph, node);
}

Tensor node_op(Op op, Tensor a, Tensor b, Tensor c) {
    return apply(op, op_result(op, (b ? b : a)->dtype), a, b, c);
}

Tensor node_cast(Tensor x, kf_dtype dtype) {
    return x->dtype == dtype ? x : apply(OP_CAST, dtype, x, NULL, NULL);
}

Tensor node_bitcast(Tensor x, kf_dtype dtype) {
    return x->dtype == dtype ? x : apply(OP_BITCAST, dtype, x, NULL, NULL);
}

Tensor node_view(Tensor x, const Dims *shape, const Dims *coords) {
    if (x->kind == NODE_CONST) return filled(x->graph, x->dtype, x->bits, shape);
    Dims position = node_position(x->graph, shape);
    if (dims_equal(shape, &x->shape) && dims_equal(coords, &position)) return x;
    return node_add(x->graph,
                    (Node){NODE_VIEW, x->dtype, .args = {x}, .shape = *shape, .coords = *coords});
}

Tensor node_gather(Tensor x, Tensor positions, int dim, const Dims *coords) {
    Graph *graph = x->graph;
    ExprPool *pool = &graph->pool;
    const Expr *count = shape_count(pool, &positions->shape), *one = expr_const(pool, 1);
    if (x->shape.at[dim]->lo < 1)
        graph_require(graph, expr_sub(pool, x->shape.at[dim], expr_min(pool, count, one)),
                      "cannot index a dimension of size 0");
    Node node = {NODE_VIEW, x->dtype, .gathered = dim, .args = {x, node_detached(positions)}};
    node.shape = positions->shape;
    node.coords = *coords;
    node.coords.at[dim] = expr_const(pool, 0);
    return node_add(graph, node);
}

Tensor node_choose(const Expr *index, Tensor a, Tensor b) {
    ENSURE(a->dtype == b->dtype && dims_equal(&a->shape, &b->shape));
    return node_add(
        a->graph, (Node){NODE_CHOOSE, a->dtype, .args = {a, b}, .index = index, .shape = a->shape});
}

Tensor node_check(Tensor x, Tensor fine) {
    if (fine->kind == NODE_CONST && fine->bits) return x;
    fine = node_broadcast(fine, &x->shape);
    return node_add(x->graph, (Node){NODE_CHECK, x->dtype, .args = {x, fine}, .shape = x->shape});
}

static Tensor reduction(Op op, Tensor x, uint32_t dims, Tensor positions, bool nan_optional) {
    Node node = {NODE_REDUCE, positions ? KF_I64 : x->dtype, op, .nan_optional = nan_optional,
                 .args = {x, positions}};
    ENSURE(op_accepts(op, x->dtype, (kf_dtype[]){x->dtype, x->dtype}));
    node.shape = x->shape;
    for (int d = 0; d < x->shape.rank; d++) {
        if (!(dims >> d & 1) || expr_is(x->shape.at[d], 1)) continue;
        node.reduced |= 1U << d;
        node.shape.at[d] = expr_const(&x->graph->pool, 1);
    }
    if (node.reduced) return node_add(x->graph, node);
    // A sum starts from +0, so even that of one element is never -0.
    if (op == OP_ADD && is_float(x->dtype))
        return node_op(op, x, node_const(x->graph, x->dtype, 0), NULL);
    return positions ? positions : x;
}

Tensor node_reduce(Op op, Tensor x, uint32_t dims, Tensor positions) {
    return reduction(op, x, dims, positions, false);
}

Tensor node_loose_max(Tensor x, uint32_t dims) { return reduction(OP_MAX, x, dims, NULL, true); }

Tensor node_copy(Tensor x) {
    return node_add(x->graph, (Node){NODE_OP, x->dtype, OP_CAST, .args = {x}, .shape = x->shape});
}

Tensor node_scatter(Tensor base, Tensor target, Tensor values, Join join, Op op) {
    ENSURE(values->dtype == base->dtype && dims_equal(&values->shape, &target->shape));
    return node_add(base->graph,
                    (Node){NODE_SCATTER, base->dtype, op, .join = join,
                           .args = {base, node_detached(values), target}, .shape = base->shape});
}

Tensor node_scan(Op op, Tensor x, int dim) {
    if (!x->shape.rank || expr_is(x->shape.at[dim], 1))
        return reduction(op == OP_LOG_SUM ? OP_MAX : op, x, 0, NULL, false);
    return node_add(
        x->graph, (Node){NODE_SCAN, x->dtype, op, .gathered = dim, .args = {x}, .shape = x->shape});
}

Tensor node_sort(Op op, Tensor x, int dim, const Expr *first, const Expr *count) {
    Node node = {NODE_SORT,   KF_I64,           op, .gathered = dim, .index = first,
                 .args = {x}, .shape = x->shape};
    node.shape.at[dim] = count;
    if (x->shape.at[dim]->hi <= 1) return filled(x->graph, KF_I64, 0, &node.shape);
    return node_add(x->graph, node);
}

Bits reduction_identity(Op op, kf_dtype dtype) {
    if (op == OP_MIN) return bits_highest(dtype);
    if (op == OP_MAX || op == OP_LOG_SUM) return bits_lowest(dtype);
    return bits_from_int(dtype, op == OP_MUL || op == OP_AND);
}

// Whether a size is 1, or the lesser of 1 and another size, as that of x[:1] is.
static bool stretches(Graph *graph, const Expr *size) {
    for (int i = 0; i < size->count; i++) {
        const Product *product = size->terms[i].product;
        if (size->terms[i].coef != -1 || product->count != 1 || product->atoms[0]->kind != ATOM_POS)
            continue;
        const Atom *excess = product->atoms[0];
        if (expr_sub(&graph->pool, expr_add(&graph->pool, size, excess->self), excess->a) ==
            expr_const(&graph->pool, 1))
            return true;
    }
    return expr_is(size, 1);
}

// Other sizes that are not known to agree must agree at run time.
static void require_same(Graph *graph, const Expr *left, const Expr *right, const Dims *a,
                         const Dims *b) {
    if (left == right) return;
    Arena *arena = &graph->arena;
    graph_require_equal(graph, left, right,
                        formatted(arena, "shape %s does not broadcast with %s",
                                  dims_string(arena, a), dims_string(arena, b)));
}

Dims broadcast_shapes(Graph *graph, const Dims *a, const Dims *b) {
    Dims shape = a->rank >= b->rank ? *a : *b;
    for (int back = 1; back <= MIN(a->rank, b->rank); back++) {
        const Expr *left = a->at[a->rank - back], *right = b->at[b->rank - back];
        bool left_gives = stretches(graph, left), right_gives = stretches(graph, right);
        if (!left_gives && !right_gives) require_same(graph, left, right, a, b);
        bool simpler = right->lo == right->hi || right->depth < left->depth;
        shape.at[shape.rank - back] =
            expr_is(left, 1) || (!right_gives && (left_gives || simpler)) ? right : left;
    }
    return shape;
}

Tensor node_broadcast(Tensor x, const Dims *shape) {
    if (dims_equal(&x->shape, shape)) return x;
    Graph *graph = x->graph;
    int added = shape->rank - x->shape.rank;
    if (added < 0)
        fail(KF_BAD_INPUT, "shape %s does not broadcast to %s",
             dims_string(&graph->arena, &x->shape), dims_string(&graph->arena, shape));
    Dims position = node_position(graph, shape), coords = {x->shape.rank};
    for (int d = 0; d < coords.rank; d++) {
        const Expr *size = x->shape.at[d], *wanted = shape->at[d + added];
        bool stretched = expr_is(size, 1) || (size != wanted && stretches(graph, size));
        if (stretched && !expr_is(size, 1)) // It is empty only where the result is.
            graph_require(graph,
                          expr_sub(&graph->pool, expr_mul(&graph->pool, size, wanted), wanted),
                          "an empty slice does not broadcast");
        if (!stretched) require_same(graph, size, wanted, &x->shape, shape);
        coords.at[d] = stretched ? expr_const(&graph->pool, 0) : position.at[d + added];
    }
    return node_view(x, shape, &coords);
}

Tensor node_reshape(Tensor x, const Dims *shape) {
    if (dims_equal(&x->shape, shape)) return x;
    ExprPool *pool = &x->graph->pool;
    Dims position = node_position(x->graph, shape), coords = {x->shape.rank};
    // Runs of dimensions with equal counts map on their own, which keeps the coordinates simple.
    for (int from = 0, to = 0; from < x->shape.rank;) {
        Dims source = {0}, target = {0}, part = {0};
        dims_append(&source, x->shape.at[from++]);
        while (shape_count(pool, &source) != shape_count(pool, &target)) {
            const Expr *have = shape_extent(pool, &source), *taken = shape_extent(pool, &target);
            bool grow_source =
                from < x->shape.rank && (to == shape->rank || !expr_quotient(pool, have, taken));
            if (grow_source) {
                dims_append(&source, x->shape.at[from++]);
            } else if (to < shape->rank) {
                if (!expr_is(shape->at[to], 1)) {
                    dims_append(&target, shape->at[to]);
                    dims_append(&part, position.at[to]);
                }
                to++;
            } else {
                break;
            }
        }
        Dims found = shape_unflatten(pool, &source, shape_flatten(pool, &target, &part));
        memcpy(&coords.at[from - source.rank], found.at, (size_t)found.rank * sizeof(Expr *));
    }
    return node_view(x, shape, &coords);
}
