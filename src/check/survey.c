// What the suites need to know of a graph. Operands precede their users, so one backward sweep
// carries each fact to the inputs.
#include "check/recipe.h"

#include <math.h>

enum { MOST_LANDMARKS = 64 };

// Where a function's usual implementations change formula, saturate, overflow or leave its domain.
// Each counts with both signs.
static const double regimes[OP_COUNT][6] = {
    [OP_EXP] = {11.09, 16.64, 87.34, 88.72, 103.97},
    [OP_EXP2] = {16, 24, 126, 128, 150},
    [OP_EXPM1] = {0.41, 11.09, 16.64, 87.34, 88.72},
    [OP_SIGMOID_DIVISOR] = {11.09, 16.64, 87.34, 88.72, 103.97},
    [OP_SOFTPLUS] = {11.09, 16.64, 20, 87.34, 88.72},
    [OP_TANH] = {0.55, 0.6, 5.55, 9.01, 44.36, 88.72},
    [OP_SINH] = {1, 88.72, 89.42},
    [OP_COSH] = {1, 88.72, 89.42},
    [OP_ERF] = {1, 3.92},
    [OP_ERFC] = {1, 3.92, 9.19, 10.05},
    [OP_LOG] = {M_SQRT1_2, 1, M_SQRT2},
    [OP_LOG2] = {M_SQRT1_2, 1, M_SQRT2},
    [OP_LOG10] = {M_SQRT1_2, 1, M_SQRT2},
    [OP_LOG1P] = {0x1p-24, 0.5, 1},
    [OP_POW] = {1, 2},
    [OP_SIN] = {M_PI_4, M_PI_2, M_PI, 2 * M_PI, 105615},
    [OP_COS] = {M_PI_4, M_PI_2, M_PI, 2 * M_PI, 105615},
    [OP_TAN] = {M_PI_4, M_PI_2, M_PI, 105615},
    [OP_ASIN] = {0.5, 1},
    [OP_ACOS] = {0.5, 1},
    [OP_ATAN] = {1},
    [OP_ACOSH] = {1},
    [OP_ATANH] = {0.5, 1},
    [OP_FLOOR] = {1, 2, 0x1p23},
    [OP_CEIL] = {1, 2, 0x1p23},
    [OP_TRUNC] = {1, 2, 0x1p23},
    [OP_ROUND] = {0.5, 1.5, 2.5, 0x1p23},
};

typedef struct {
    Arena *arena;
    Survey *survey;
    InputFacts *facts; // by node id
    bool *used;
} Sweep;

static void mark(Sweep *sweep, Tensor node, double value) {
    Landmarks *landmarks = &sweep->facts[node->id].landmarks;
    if (!isfinite(value) || landmarks->count == MOST_LANDMARKS) return;
    EACH (known, *landmarks)
        if (*known == value) return;
    PUSH(sweep->arena, *landmarks, value);
}

// A literal, or a scalar's default, through views and casts. NaN for anything else.
static double constant_of(Tensor node) {
    while (node->kind == NODE_VIEW || (node->kind == NODE_OP && node->op == OP_CAST))
        node = node->args[0];
    if (node->kind == NODE_CONST) return bits_to_double(node->dtype, node->bits);
    const Arg *arg = node->kind == NODE_SCALAR ? &node->graph->args.items[node->arg] : NULL;
    return arg && arg->has_default ? bits_to_double(arg->dtype, arg->fallback) : NAN;
}

// The values of operand `i` at which `node` is `y`, where the other operand is `other`.
static void mark_inverse(Sweep *sweep, Tensor node, int i, double other, double y) {
    Tensor x = node->args[i];
    bool square = node->op == OP_MUL && node->args[0] == node->args[1];
    double value = y;
    switch (node->op) {
    case OP_ADD: value = isnan(other) ? y : y - other; break;
    case OP_SUB: value = isnan(other) ? y : i ? other - y : y + other; break;
    case OP_MUL: value = square ? sqrt(y) : isnan(other) ? y : y / other; break;
    case OP_DIV: value = isnan(other) ? y : i ? other / y : y * other; break;
    case OP_NEG: value = -y; break;
    case OP_SQRT: value = y * y; break;
    case OP_EXP: value = log(y); break;
    case OP_EXP2: value = log2(y); break;
    case OP_EXPM1: value = log1p(y); break;
    case OP_LOG: value = exp(y); break;
    case OP_LOG1P: value = expm1(y); break;
    case OP_TANH: value = atanh(y); break;
    case OP_SIGMOID_DIVISOR: value = -log(y - 1); break;
    case OP_SOFTPLUS: value = y > 0 ? y + log(-expm1(-y)) : NAN; break;
    default: break;
    }
    mark(sweep, x, value);
    if (square || node->op == OP_ABS) mark(sweep, x, -value);
}

static void mark_operand(Sweep *sweep, Tensor node, int i) {
    Tensor x = node->args[i];
    Op op = node->op;
    double other = op_info[op].arity == 2 ? constant_of(node->args[!i]) : NAN;
    bool compares = op_info[op].flags & OPF_COMPARES;
    if (compares || op == OP_MIN || op == OP_MAX || op == OP_REM) mark(sweep, x, other);
    if (op == OP_CAST && is_float(x->dtype) && dtype_size(node->dtype) < 4 &&
        node->dtype != KF_BF16) {
        Bits top = bits_highest(node->dtype) -
                   (is_float(node->dtype) && !dtype_info[node->dtype].finite_only);
        mark(sweep, x, bits_to_double(node->dtype, top));
        mark(sweep, x, -bits_to_double(node->dtype, top));
    }
    for (int r = 0; r < COUNT_OF(regimes[op]) && regimes[op][r] != 0; r++) {
        mark(sweep, x, regimes[op][r]);
        mark(sweep, x, -regimes[op][r]);
    }
    if (op != OP_ADD && op != OP_SUB && op != OP_MUL && op != OP_CAST) mark(sweep, x, 0);
    if (compares) return;
    Landmarks after = sweep->facts[node->id].landmarks;
    EACH (y, after) mark_inverse(sweep, node, i, other, *y);
}

static uint32_t along_source(Tensor view, uint32_t along) {
    uint32_t found = 0;
    for (int s = 0; s < view->coords.rank; s++)
        for (int d = 0; d < view->shape.rank; d++)
            if (along >> d & 1 && expr_uses(view->coords.at[s], view->axes[d])) found |= 1U << s;
    return found;
}

// The dimensions along which the node's elements meet.
static uint32_t combined_dims(Tensor node) {
    return node->kind == NODE_SCAN || node->kind == NODE_SORT ? 1U << node->gathered
                                                              : node->reduced;
}

static void note_reduction(Survey *survey, Tensor node) {
    survey->reduces = true;
    survey->contracts |= node->kind == NODE_CONTRACT;
    const Dims *shape = &node->args[0]->shape;
    for (int d = 0; d < shape->rank; d++)
        EACH (symbol, node->graph->symbols)
            if (combined_dims(node) >> d & 1 && expr_uses(shape->at[d], *symbol))
                survey->reduced[(*symbol)->slot] = true;
}

static void pass_back(Sweep *sweep, Tensor node) {
    InputFacts facts = sweep->facts[node->id];
    if (combined_dims(node)) note_reduction(sweep->survey, node);
    for (int i = 0; i < COUNT_OF(node->args) && node->args[i]; i++) {
        Tensor x = node->args[i];
        sweep->used[x->id] = true;
        uint32_t along = combined_dims(node)             ? combined_dims(node)
                         : node->kind == NODE_VIEW && !i ? along_source(node, facts.along)
                                                         : facts.along;
        if (along && x->kind != NODE_CONST) sweep->facts[x->id].along = along;
        if (node->kind == NODE_OP && x->kind != NODE_CONST && x->dtype != KF_BOOL)
            mark_operand(sweep, node, i);
        else if (x->dtype == node->dtype && x->kind != NODE_CONST)
            EACH (y, facts.landmarks) mark(sweep, x, *y);
    }
}

const Survey *survey_graph(Arena *arena, const Graph *graph) {
    Survey *survey = NEW(arena, Survey);
    survey->inputs = NEW_ARRAY(arena, InputFacts, graph->param_count);
    survey->reduced = NEW_ARRAY(arena, bool, graph->symbols.count);
    Sweep sweep = {arena, survey, NEW_ARRAY(arena, InputFacts, graph->nodes.count),
                   NEW_ARRAY(arena, bool, graph->nodes.count)};
    EACH (arg, graph->args)
        if (is_result(arg)) sweep.used[arg->node->id] = true;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        Tensor node = graph->nodes.items[id];
        if (sweep.used[id]) pass_back(&sweep, node);
        if (node->kind != NODE_INPUT) continue;
        mark(&sweep, node, 0);
        InputFacts *facts = &survey->inputs[node->arg];
        *facts = sweep.facts[id];
        facts->along &= (1U << node->shape.rank) - 1;
        if (!facts->along) facts->along = (1U << node->shape.rank) >> 1;
    }
    return survey;
}
