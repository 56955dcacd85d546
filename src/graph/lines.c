// The reference evaluator's scans and sorts, which go along one line of a tensor at a time.
#include "graph/numbers.h"

#include <math.h>
#include <stdlib.h>

static Bits get(const Array *array, int64_t at) {
    return bits_load(array->dtype, array->data + at * array->size);
}

Line array_line(const Array *array, int dim, int64_t number) {
    Line line = {.step = 1, array->shape[dim]};
    for (int d = dim + 1; d < array->rank; d++) line.step *= array->shape[d];
    line.first = number / line.step * line.step * line.length + number % line.step;
    return line;
}

Bits join_bits(Op op, kf_dtype dtype, Bits a, Bits b) {
    if (op == OP_LOG_SUM) {
        double x = bits_to_double(dtype, a), y = bits_to_double(dtype, b);
        return bits_from_double(dtype, fmax(x, y) + log1p(exp(x == y ? 0 : -fabs(x - y))));
    }
    kf_dtype wide = compute_dtype(dtype);
    Bits operands[] = {bits_cast(wide, dtype, a), bits_cast(wide, dtype, b)};
    return bits_cast(dtype, wide, op_evaluate(op, wide, wide, operands));
}

typedef struct {
    const Array *source;
    Line line;
    int direction;
} Sorting;

static int compare(const void *left, const void *right, void *context) {
    const Sorting *s = context;
    kf_dtype dtype = s->source->dtype;
    int64_t i = *(const int64_t *)left, j = *(const int64_t *)right;
    Bits a = get(s->source, s->line.first + i * s->line.step),
         b = get(s->source, s->line.first + j * s->line.step);
    int sign = (int)op_evaluate(OP_LT, KF_BOOL, dtype, (Bits[]){b, a}) -
               (int)op_evaluate(OP_LT, KF_BOOL, dtype, (Bits[]){a, b}) +
               !!isnan(bits_to_double(dtype, a)) - !!isnan(bits_to_double(dtype, b));
    return sign ? sign * s->direction : (i > j) - (i < j);
}

void array_sort_line(const Array *source, Line line, Op op, int64_t *order) {
    for (int64_t i = 0; i < line.length; i++) order[i] = i;
    qsort_r(order, (size_t)line.length, sizeof *order, compare,
            &(Sorting){source, line, op == OP_MIN ? 1 : -1});
}

static void scan_line(Op op, const Array *source, const Array *result, Line line) {
    kf_dtype dtype = source->dtype, wide = is_float(dtype) ? KF_F64 : dtype;
    Bits total = reduction_identity(op, wide);
    for (int64_t i = 0, at = line.first; i < line.length; i++, at += line.step) {
        total = join_bits(op, wide, total, bits_cast(wide, dtype, get(source, at)));
        bits_store(dtype, result->data + at * result->size, bits_cast(dtype, wide, total));
    }
}

void evaluate_lines(Tensor node, const Array *source, const Array *result, const int64_t *sizes) {
    int dim = node->gathered;
    if (!result->count) return;
    int64_t first = node->index ? expr_evaluate(node->index, sizes) : 0;
    Arena arena = {0};
    int64_t *order =
        node->kind == NODE_SORT ? NEW_ARRAY(&arena, int64_t, source->shape[dim]) : NULL;
    for (int64_t number = 0; number < result->count / result->shape[dim]; number++) {
        Line line = array_line(result, dim, number);
        if (!order) {
            scan_line(node->op, source, result, line);
            continue;
        }
        array_sort_line(source, array_line(source, dim, number), node->op, order);
        for (int64_t i = 0; i < line.length; i++)
            ((int64_t *)result->data)[line.first + i * line.step] = order[first + i];
    }
    arena_free(&arena);
}
