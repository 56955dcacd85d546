// The start of a random program that is a matrix product or a convolution, or a gradient of one,
// with its neighbours.
#include "random_program.h"

enum { MOST_POINTS = 150000, OPERAND_BOUND = 2 * INPUT_BOUND };

typedef struct {
    RandomProgram *program;
    Graph *graph;
    kf_dtype dtype;
    int64_t room; // points left
} Maker;

static int64_t pick(Maker *m, int64_t count) {
    return random_between(&m->program->random, 0, MAX(count, 1) - 1);
}
#define ONE_OF(m, type, ...) ((type[]){__VA_ARGS__})[pick(m, COUNT_OF(((type[]){__VA_ARGS__})))]

static Value number(Maker *m, int64_t value) { return value_int(m->graph, value); }
static const Expr *fixed(Maker *m, int64_t size) { return expr_const(&m->graph->pool, size); }

// At most `wanted`, and perhaps a symbol.
static const Expr *size_of(Maker *m, int64_t wanted) {
    int64_t size = MAX(MIN(wanted, m->room), 1);
    int slot = m->graph->symbols.count;
    m->room /= size;
    if (slot == RANDOM_SYMBOLS || pick(m, 4)) return fixed(m, size);
    m->program->sizes[slot] = size;
    return graph_size(m->graph, (const char *[]){"n", "m", "k"}[slot]);
}

static Value input(Maker *m, Dims shape, kf_role role) {
    Graph *g = m->graph;
    return graph_input(g, formatted(&g->arena, "x%d", g->args.count), m->dtype, &shape, role);
}

// Half are stored transposed, and some have a prologue.
static Value operand(Maker *m, Dims shape) {
    Graph *g = m->graph;
    int far = (int)pick(m, shape.rank), near = pick(m, 2) ? far : shape.rank - 1;
    const Expr *moved = shape.at[far];
    shape.at[far] = shape.at[near];
    shape.at[near] = moved;
    Value x = CALL(g, "transpose", input(m, shape, KF_INPUT), number(m, far), number(m, near));
    switch (pick(m, 10)) {
    case 0: return CALL(g, "relu", x);
    case 1: return CALL(g, "sub", x, CALL(g, "flip", x, number(m, pick(m, shape.rank))));
    case 2: return CALL(g, "roll", x, number(m, 3), number(m, pick(m, shape.rank)));
    default: return x;
    }
}

static int64_t any_side(Maker *m) {
    return pick(m, 2) ? ONE_OF(m, int, 1, 1, 2, 3, 4, 5, 6, 7, 8, 16, 24, 64, 600)
                      : 1 + pick(m, 70);
}

static Value matrix_product(Maker *m) {
    Graph *g = m->graph;
    const Expr *depth = size_of(m, ONE_OF(m, int, 1, 2, 9, 30, 31, 33, 63, 64, 300, 530, 9000));
    const Expr *sides[] = {size_of(m, any_side(m)), size_of(m, any_side(m))};
    int first = (int)pick(m, 2);
    Dims shapes[] = {{2, {sides[first], depth}}, {2, {depth, sides[!first]}}};
    for (int batches = (int)pick(m, 3); batches > 0; batches--) {
        const Expr *batch = size_of(m, 2 + pick(m, 4));
        for (int side = 0, lone = (int)pick(m, 3); side < 2; side++)
            dims_insert(&shapes[side], 0, side == lone ? fixed(m, 1) : batch);
    }
    Value a = operand(m, shapes[0]), b = operand(m, shapes[1]), product = CALL(g, "matmul", a, b);
    if (pick(m, 4)) return product;
    Value other = CALL(g, "matmul", pick(m, 3) ? a : operand(m, shapes[0]), operand(m, shapes[1]));
    return CALL(g, "maximum", product, other);
}

static Value convolution(Maker *m) {
    Graph *g = m->graph;
    int rank = ONE_OF(m, int, 1, 2, 2, 2, 3);
    ENSURE(rank >= 1 && rank <= 3);
    bool transposed = !pick(m, 4), depthwise = !pick(m, 4);
    int64_t groups = depthwise ? 2 + pick(m, 40) : ONE_OF(m, int, 1, 1, 1, 2, 3);
    int64_t inputs = depthwise ? 1 : ONE_OF(m, int, 1, 3, 8, 17, 40),
            outputs = depthwise ? ONE_OF(m, int, 1, 1, 2) : ONE_OF(m, int, 2, 7, 8, 16, 21);
    Dims x = {2, {NULL, fixed(m, groups * inputs)}},
         w = {2,
              {fixed(m, groups * (transposed ? inputs : outputs)),
               fixed(m, transposed ? outputs : inputs)}};
    Value settings[4][3]; // stride, padding, dilation and output padding
    int64_t least[3];
    m->room /= groups * inputs * outputs;
    for (int d = 0; d < rank; d++) {
        int64_t taps = ONE_OF(m, int, 1, 2, 3, 3, 3, rank < 3 ? 5 : 1),
                stride = ONE_OF(m, int, 1, 1, 2, 2, 3), dilation = ONE_OF(m, int, 1, 1, 1, 2),
                padding = pick(m, taps / 2 + 1);
        int64_t chosen[] = {stride, padding, dilation, transposed ? pick(m, stride) : 0};
        for (int i = 0; i < 4; i++) settings[i][d] = number(m, chosen[i]);
        dims_append(&w, fixed(m, taps));
        least[d] = transposed ? 1 + 2 * padding : (taps - 1) * dilation + 1 - 2 * padding;
        m->room = m->room / taps * (transposed ? 1 : stride);
    }
    for (int d = rank - 1; d >= 0; d--) {
        m->room = MAX(m->room, least[d] + 1);
        dims_insert(&x, 2, size_of(m, least[d] + pick(m, d == rank - 1 ? 70 / rank : 9)));
    }
    x.at[0] = size_of(m, 1 + pick(m, 3));
    Value image = operand(m, x);
    if (!pick(m, 3)) { // channels last
        const Expr *channels = x.at[1];
        x.at[1] = x.at[rank + 1];
        x.at[rank + 1] = channels;
        image = CALL(g, "transpose", input(m, x, KF_INPUT), number(m, 1), number(m, -1));
    }
    Value weight = operand(m, w),
          bias = input(m, (Dims){1, {fixed(m, groups * outputs)}}, KF_INPUT);
    Value result =
        CALL(g, "convolution", image, weight, bias, value_list(g, rank, settings[0]),
             value_list(g, rank, settings[1]), value_list(g, rank, settings[2]),
             value_bool(g, transposed), value_list(g, rank, settings[3]), number(m, groups));
    if (!pick(m, 3))
        result = CALL(g, "convolution_backward", operand(m, result.node->shape), image, weight,
                      value_list(g, rank, settings[0]), value_list(g, rank, settings[1]),
                      value_list(g, rank, settings[2]), value_bool(g, transposed),
                      value_list(g, rank, settings[3]), number(m, groups))
                     .items[pick(m, 4) > 0];
    return pick(m, 2) ? result : CALL(g, "transpose", result, number(m, 1), number(m, -1));
}

void add_random_product(RandomProgram *program) {
    Graph *g = program->graph;
    Maker m = {program, g, .room = MOST_POINTS};
    m.dtype = pick(&m, 2) ? KF_F32
                          : ONE_OF(&m, kf_dtype, KF_BF16, KF_BF16, KF_F16, KF_F64, KF_F64, KF_I8,
                                   KF_I32, KF_I64);
    Value product = pick(&m, 5) < 2 ? convolution(&m) : matrix_product(&m);
    if (!pick(&m, 5)) { // An update in place must happen just once for each element.
        Value target = input(&m, product.node->shape, KF_MUT);
        product = CALL(g, "clone", CALL(g, "copy_", target, CALL(g, "add", target, product)));
    }
    double bound = (double)OPERAND_BOUND * OPERAND_BOUND * MOST_POINTS;
    PUSH(&g->arena, program->values, (Tracked){product, bound});
}
