// Random numbers. Element i, counted row-major, comes from output i of SplitMix64, started at the
// hash of a seed. That is plain arithmetic on positions, so it fuses as any other does.
#include "graph/reduction.h"

#include <math.h>

static Tensor word(Graph *graph, Bits bits) { return node_const(graph, KF_U64, bits); }

static Tensor mixed(Tensor z) {
    Graph *graph = z->graph;
    z = mul(op2(OP_XOR, z, op2(OP_SHR, z, word(graph, 30))), word(graph, 0xbf58476d1ce4e5b9));
    z = mul(op2(OP_XOR, z, op2(OP_SHR, z, word(graph, 27))), word(graph, 0x94d049bb133111eb));
    return op2(OP_XOR, z, op2(OP_SHR, z, word(graph, 31)));
}

// The seed is the last argument.
static Tensor random_words(const Call *call, const Dims *shape) {
    Graph *graph = call->graph;
    int at = call->count - 1;
    if (!is_given(call, at))
        fail(KF_BAD_INPUT, "'seed' is missing: pass an integer, and another for other numbers");
    if (!value_is_numeric(&call->args[at]) ||
        !is_integer(value_node(graph, &call->args[at])->dtype))
        bad_argument(call, at, "an integer");
    for (int d = 0; d < shape->rank; d++) graph_require(graph, shape->at[d], "a size is negative");
    Dims position = node_position(graph, shape);
    Tensor counter = node_index(graph, shape, shape_flatten(&graph->pool, shape, &position));
    Tensor step = word(graph, 0x9e3779b97f4a7c15);
    Tensor start = add(mixed(number_arg(call, at, KF_U64)), step);
    return mixed(add(mul(node_bitcast(counter, KF_U64), step), start));
}

// In [0, 1), from the top `bits` bits.
static Tensor unit(Tensor words, int bits, kf_dtype dtype) {
    Tensor top = op2(OP_SHR, words, word(words->graph, (Bits)(64 - bits)));
    Tensor x = node_cast(node_cast(top, bits < 32 ? KF_I32 : KF_I64), dtype);
    return mul(x, lit(x, ldexp(1, -bits)));
}

// With as many bits as `dtype` holds, so that it never rounds to 1.
static Tensor uniform(Tensor words, kf_dtype dtype) {
    return unit(words, dtype_info[dtype].mantissa + 1, compute_dtype(dtype));
}

// Of rate 1, and never 0.
static Tensor exponential(Tensor words, kf_dtype dtype) {
    kf_dtype wide = compute_dtype(dtype);
    int bits = wide == KF_F64 ? 52 : 31;
    Tensor u = unit(words, bits, wide);
    u = op2(OP_MIN, add(u, lit(u, ldexp(1, -bits - 1))),
            lit(u, 1 - ldexp(1, -dtype_info[wide].mantissa - 1)));
    return op1(OP_NEG, op1(OP_LOG, u));
}

// Box and Muller's method. An f32 needs only half of a word for each of its two parts.
static Tensor normal(Tensor words, kf_dtype dtype) {
    kf_dtype wide = compute_dtype(dtype);
    Tensor more = wide == KF_F64 ? mixed(words) : op2(OP_SHL, words, word(words->graph, 32));
    Tensor square = exponential(words, wide), turn = uniform(more, wide);
    return mul(op1(OP_SQRT, add(square, square)), op1(OP_COS, mul(turn, lit(turn, 2 * M_PI))));
}

// ---- Of a given shape, or of another tensor's ----

enum { LIKE = FN_FIRST_FREE };

typedef struct {
    Tensor words;
    kf_dtype dtype;
} Draw;

// The dtype, if the function takes one, comes before the seed.
static Draw draw(const Call *call, int at, kf_dtype fallback) {
    Tensor like = call->function->flags & LIKE ? tensor_arg(call, at) : NULL;
    Dims shape = like ? like->shape : value_dims(&call->args[at], "a shape");
    kf_dtype dtype = dtype_arg(call, call->count - 2, like ? like->dtype : fallback);
    check_computable(dtype);
    return (Draw){random_words(call, &shape), dtype};
}

static Value build_rand(Call *call) {
    Draw d = draw(call, 0, KF_F32);
    if (!is_float(d.dtype)) fail(KF_BAD_INPUT, "not defined for %s", dtype_name(d.dtype));
    return value_tensor(
        node_cast((call->function->variant ? normal : uniform)(d.words, d.dtype), d.dtype));
}

static Value build_randint(Call *call) {
    Graph *graph = call->graph;
    int at = call->function->flags & LIKE ? 1 : 0;
    Draw d = draw(call, at ? 0 : 2, KF_I64);
    const Value *low = &call->args[at], *high = low + 1;
    if (low->integer && high->integer && !(low->integer->hi < 0 && high->integer->lo >= 0))
        graph_require(
            graph,
            expr_offset(&graph->pool, expr_sub(&graph->pool, high->integer, low->integer), -1),
            "'low' must be less than 'high'");
    Tensor first = number_arg(call, at, KF_I64);
    Tensor span = node_bitcast(sub(number_arg(call, at + 1, KF_I64), first), KF_U64);
    Tensor offset = op2(OP_REM, d.words, op2(OP_MAX, span, word(graph, 1)));
    return value_tensor(node_cast(add(first, node_bitcast(offset, KF_I64)), d.dtype));
}

static Value build_randperm(Call *call) {
    Tensor words = random_words(call, &(Dims){1, {size_arg(call, 0)}});
    Tensor order =
        node_sort(OP_MIN, words, 0, expr_const(&call->graph->pool, 0), words->shape.at[0]);
    return value_tensor(node_cast(order, dtype_arg(call, 1, KF_I64)));
}

// ---- Distributions with parameters, in the shape and dtype of the input ----

enum { UNIFORM, NORMAL, LOG_NORMAL, CAUCHY, EXPONENTIAL, GEOMETRIC };

static Tensor parameter(const Call *call, int at, Tensor like, kf_dtype dtype) {
    if (!value_is_numeric(&call->args[at])) bad_argument(call, at, "a tensor or a number");
    return node_broadcast(node_cast(value_node(call->graph, &call->args[at]), dtype), &like->shape);
}

static void check_literal(const Call *call, int at, double least, double most) {
    double value;
    if (literal_arg(call, at, &value) && !(value >= least && value <= most))
        fail(KF_BAD_INPUT, "'%s' cannot be %g", call->names[at], value);
}

static Value build_distribution(Call *call) {
    int kind = call->function->variant;
    Tensor x = kind == GEOMETRIC ? tensor_arg(call, 0) : float_arg(call, 0);
    kf_dtype wide = x->dtype == KF_F64 ? KF_F64 : KF_F32;
    Tensor words = random_words(call, &x->shape), a = parameter(call, 1, x, wide), result;
    Tensor b = kind < EXPONENTIAL ? parameter(call, 2, x, wide) : NULL;
    if (kind == UNIFORM) { // What rounds up to the end becomes the start.
        result = widened(node_cast(add(mul(uniform(words, x->dtype), sub(b, a)), a), x->dtype));
        result = where(equal(result, widened(node_cast(b, x->dtype))), a, result);
    } else if (b) {
        check_literal(call, 2, 0, INFINITY);
        Tensor angle = mul(sub(uniform(words, wide), lit(a, 0.5)), lit(a, M_PI));
        result = add(mul(kind == CAUCHY ? op1(OP_TAN, angle) : normal(words, wide), b), a);
        if (kind == LOG_NORMAL) result = op1(OP_EXP, result);
    } else {
        check_literal(call, 1, 0, kind == GEOMETRIC ? 1 : INFINITY);
        Tensor rate = kind == GEOMETRIC ? op1(OP_NEG, op1(OP_LOG1P, op1(OP_NEG, a))) : a;
        result = divide(exponential(words, wide), rate);
        if (kind == GEOMETRIC) result = op2(OP_MAX, op1(OP_CEIL, result), lit(a, 1));
    }
    return value_tensor(node_cast(result, x->dtype));
}

static Tensor succeeds(const Call *call, Tensor chance) {
    return less(
        unit(random_words(call, &chance->shape), chance->dtype == KF_F64 ? 53 : 24, chance->dtype),
        chance);
}

static Value build_bernoulli(Call *call) {
    Tensor x = is_given(call, 1) ? tensor_arg(call, 0) : float_arg(call, 0);
    check_literal(call, 1, 0, 1);
    Tensor chance = parameter(call, is_given(call, 1), x, x->dtype == KF_F64 ? KF_F64 : KF_F32);
    return value_tensor(node_cast(succeeds(call, chance), x->dtype));
}

static Value masked(Graph *graph, Value x, Value mask, Value scale) {
    return CALL(graph, "mul", CALL(graph, "mul", x, mask), scale);
}

static Value build_dropout(Call *call) {
    Graph *graph = call->graph;
    Tensor x = float_arg(call, 0), kept = node_broadcast(node_const(graph, KF_BOOL, 1), &x->shape);
    Value result = call->args[0];
    check_literal(call, 1, 0, 1);
    if (!is_given(call, 2) || flag_arg(call, 2)) {
        Tensor p = number_arg(call, 1, KF_F64), chance = sub(lit(p, 1), p);
        Tensor scale = where(equal(chance, lit(p, 0)), chance, reciprocal(chance));
        kept = succeeds(call, node_broadcast(node_cast(chance, KF_F32), &x->shape));
        result = masked(graph, result, value_tensor(kept), (Value){VALUE_NUMBER, .node = scale});
    }
    result.storage = NULL;
    return call->function->variant ? value_list(graph, 2, (Value[]){result, value_tensor(kept)})
                                   : result;
}

static Value build_dropout_backward(Call *call) {
    return masked(call->graph, call->args[0], call->args[1], call->args[2]);
}

static Value build_multinomial(Call *call) {
    Graph *graph = call->graph;
    Tensor weights = widened(float_arg(call, 0));
    int last = weights->shape.rank - 1;
    if (last != 0 && last != 1) fail(KF_BAD_INPUT, "'input' must have one or two dimensions");
    const Expr *count = size_arg(call, 1);
    graph_require(graph, expr_offset(&graph->pool, count, -1), "'num_samples' must be positive");
    Value dim = value_int(graph, last), drawn;
    if (expr_is(count, 1) || !flag_arg(call, 2)) { // The winners of a race.
        Value speeds = value_tensor(
            divide(weights, exponential(random_words(call, &weights->shape), weights->dtype)));
        drawn = expr_is(count, 1) ? CALL(graph, "argmax", speeds, dim, value_bool(graph, true))
                                  : CALL(graph, "topk", speeds, call->args[1]).items[1];
    } else { // A share in (0, 1] of the whole never lands on a weight of 0.
        Dims shape = weights->shape;
        shape.at[last] = count;
        Tensor sums = node_scan(OP_ADD, weights, last);
        Tensor share = sub(lit(sums, 1), uniform(random_words(call, &shape), sums->dtype));
        Value whole = CALL(graph, "amax", value_tensor(sums), dim, value_bool(graph, true));
        drawn =
            CALL(graph, "searchsorted", value_tensor(sums), value_tensor(mul(share, whole.node)));
    }
    // Weights that are no distribution lead to a position that is out of range.
    Tensor zero = lit(weights, 0),
           usable = op2(OP_AND, op2(OP_LE, zero, weights), less(weights, lit(zero, INFINITY)));
    Tensor fine = op2(OP_AND, node_reduce(OP_AND, usable, 1U << last, NULL),
                      node_reduce(OP_OR, less(zero, weights), 1U << last, NULL));
    return value_tensor(
        gathered(coordinates(weights, last), last, where(fine, drawn.node, lit(drawn.node, -1))));
}

#define TYPED ", dtype=none, seed=none"

const Function random_functions[] = {
    {"rand", "*size" TYPED, build_rand},
    {"randn", "*size" TYPED, build_rand, 0, true},
    {"rand_like", "input" TYPED, build_rand, LIKE},
    {"randn_like", "input" TYPED, build_rand, LIKE, true},
    {"randint", "low, high, size" TYPED, build_randint},
    {"randint_like", "input, low, high" TYPED, build_randint, LIKE},
    {"randperm", "n" TYPED, build_randperm},
    {"uniform", "input, from=0, to=1, seed=none", build_distribution, 0, UNIFORM},
    {"normal", "input, mean=0, std=1, seed=none", build_distribution, 0, NORMAL},
    {"log_normal", "input, mean=1, std=2, seed=none", build_distribution, 0, LOG_NORMAL},
    {"cauchy", "input, median=0, sigma=1, seed=none", build_distribution, 0, CAUCHY},
    {"exponential", "input, lambd=1, seed=none", build_distribution, 0, EXPONENTIAL},
    {"geometric", "input, p, seed=none", build_distribution, 0, GEOMETRIC},
    {"bernoulli", "input, p=none, seed=none", build_bernoulli},
    {"dropout", "input, p=0.5, training=true, seed=none", build_dropout},
    {"native_dropout", "input, p, train=true, seed=none", build_dropout, 0, true},
    {"native_dropout_backward", "grad_output, mask, scale", build_dropout_backward},
    {"multinomial", "input, num_samples, replacement=false, seed=none", build_multinomial},
    {0},
};
