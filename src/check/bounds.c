// Interval arithmetic, written as more nodes, so that the reference evaluator computes it.
//
// The intervals are only a few ULP wide, so an operation's extremes are taken to lie at its
// operands' ends or at the reference's own value. That needs no rule per operation, and follows a
// cancellation, a comparison or a rounding to bf16 that could go either way.
#include "check/bounds.h"

#include "graph/formula.h"

#include <math.h>

enum { ARITHMETIC_ULPS = 2, FUNCTION_ULPS = 6, SUM_ULPS = 8 };

// Both ends are the node itself where its value is exact.
typedef struct {
    Tensor end[2];
} Interval;

static Tensor comparable(Tensor x) {
    return node_cast(x, x->dtype == KF_BOOL ? KF_U8 : compute_dtype(x->dtype));
}

// A `value` that is NaN changes nothing.
static void include(Interval *interval, Tensor value) {
    for (int side = 0; side < 2; side++) {
        Tensor end = interval->end[side];
        if (end == value) continue;
        Tensor a = comparable(value), b = comparable(end);
        interval->end[side] = where(side ? less(b, a) : less(a, b), value, end);
    }
}

static Tensor ulps(Tensor like, int count) {
    return lit(like, ldexp(count, -dtype_info[like->dtype].mantissa));
}

static Interval widened_by(Interval interval, Tensor low_slack, Tensor high_slack) {
    Interval wider = interval;
    wider.end[0] = sub(interval.end[0], low_slack);
    wider.end[1] = add(interval.end[1], high_slack);
    for (int side = 0; side < 2; side++) // An infinity less its own slack is NaN.
        wider.end[side] =
            where(equal(wider.end[side], wider.end[side]), wider.end[side], interval.end[side]);
    return wider;
}

static Interval widened_relatively(Interval interval, Tensor share) {
    return widened_by(interval, mul(op1(OP_ABS, interval.end[0]), share),
                      mul(op1(OP_ABS, interval.end[1]), share));
}

static int own_ulps(Tensor node) {
    if (!is_float(node->dtype)) return 0;
    switch (node->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_SQRT:
    case OP_FMA: return ARITHMETIC_ULPS;
    default: return op_info[node->op].flags & OPF_APPROXIMATE ? FUNCTION_ULPS : 0;
    }
}

static Interval bound_op(Tensor node, const Interval *known) {
    Interval interval = {{node, node}};
    int arity = op_info[node->op].arity;
    VEC(Tensor) seen = {0};
    for (int corner = 0; corner < 1 << arity; corner++) {
        Node copy = *node;
        for (int i = 0; i < arity; i++)
            copy.args[i] = known[node->args[i]->id].end[corner >> i & 1];
        Tensor value = node_add(node->graph, copy);
        bool fresh = true;
        EACH (other, seen) fresh &= *other != value;
        if (fresh) include(&interval, value);
        PUSH(&node->graph->arena, seen, value);
    }
    int slack = own_ulps(node);
    return slack ? widened_relatively(interval, ulps(node, slack)) : interval;
}

// The first and the last place that could hold the extreme.
static Interval bound_position(Tensor node, Interval x) {
    if (x.end[0] == x.end[1]) return (Interval){{node, node}};
    bool is_max = node->op == OP_MAX;
    Tensor surely = node_reduce(node->op, x.end[!is_max], node->reduced, NULL);
    Tensor could = is_max ? op2(OP_LE, surely, x.end[1]) : op2(OP_LE, x.end[0], surely);
    Tensor places = where(could, node->args[1], node);
    return (Interval){{node_reduce(OP_MIN, places, node->reduced, NULL),
                       node_reduce(OP_MAX, places, node->reduced, NULL)}};
}

static Interval bound_reduction(Tensor node, const Interval *known) {
    Tensor x = node->args[0];
    Interval operand = known[x->id], interval = {{node, node}};
    if (node->args[1]) return bound_position(node, operand);
    if (node->op == OP_MUL && is_float(x->dtype)) { // A product is extreme where magnitudes are.
        Tensor negative = less(x, lit(x, 0));
        operand = widened_relatively(operand, ulps(x, 1));
        operand = (Interval){{where(negative, operand.end[1], operand.end[0]),
                              where(negative, operand.end[0], operand.end[1])}};
    }
    for (int side = 0; side < 2; side++)
        include(&interval, node_reduce(node->op, operand.end[side], node->reduced, NULL));
    if (node->op != OP_ADD || !is_float(x->dtype)) return interval;
    Tensor slack = node_reduce(OP_ADD, mul(op1(OP_ABS, x), ulps(x, SUM_ULPS)), node->reduced, NULL);
    return widened_by(interval, slack, slack);
}

static Tensor radius(Tensor x, Interval interval) {
    return op2(OP_MAX, sub(x, interval.end[0]), sub(interval.end[1], x));
}

// With a within r and b within s, a product moves by at most |a| s + r (|b| + s).
static Interval bound_contraction(Tensor node, const Interval *known) {
    Tensor a = node->args[0], b = node->args[1];
    Interval left = known[a->id], right = known[b->id], interval = {{node, node}};
    Tensor r = radius(a, left), s = radius(b, right), size = op1(OP_ABS, b);
    Tensor rounding = is_float(b->dtype) ? mul(size, ulps(b, SUM_ULPS)) : lit(b, 0);
    Tensor slack = node_contract(op1(OP_ABS, a), add(s, rounding));
    if (left.end[0] != left.end[1]) slack = add(slack, node_contract(r, add(size, s)));
    return widened_by(interval, slack, slack);
}

// Views, choices and updates move both ends as they move the value.
static Interval bound_movement(Tensor node, const Interval *known) {
    Interval interval;
    int moved = node->kind == NODE_VIEW || node->kind == NODE_CHECK ? 1 : 3;
    for (int side = 0; side < 2; side++) {
        Node copy = *node;
        for (int i = 0; i < moved && node->args[i]; i++)
            copy.args[i] = known[node->args[i]->id].end[side];
        interval.end[side] = node_add(node->graph, copy);
    }
    return interval;
}

void graph_add_bounds(Graph *graph) {
    int nodes = graph->nodes.count, args = graph->args.count;
    Interval *known = NEW_ARRAY(&graph->arena, Interval, nodes);
    for (int id = 0; id < nodes; id++) {
        Tensor node = graph->nodes.items[id];
        known[id] = node->kind == NODE_OP         ? bound_op(node, known)
                    : node->kind == NODE_CONTRACT ? bound_contraction(node, known)
                    : node->kind == NODE_REDUCE   ? bound_reduction(node, known)
                                                  : bound_movement(node, known);
    }
    for (int a = 0; a < args; a++) {
        for (int side = 0; side < 2 && is_result(&graph->args.items[a]); side++) {
            Tensor end = known[graph->args.items[a].node->id].end[side];
            const char *name = formatted(&graph->arena, "bound %d of %d", side, a);
            graph_add_arg(graph, name, KF_OUTPUT, end->dtype, &end->shape)->node = end;
        }
    }
}
