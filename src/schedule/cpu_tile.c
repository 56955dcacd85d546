// The register tile: at each step along the depth, a few scalars times a few vectors.
#include "schedule/cpu_tile.h"

#include <math.h>

enum { LEAST_LANES = SECTION_BYTES / 4 }; // or a panel of f32 could not be transposed

// Two multiply-adds and two loads start in a cycle, and a sum waits four cycles for its last step.
// The columns come from further off than the rows, which makes a wide tile a little slower.
double tile_cycles(const Target *target, kf_dtype dtype, TileShape shape, int64_t rows,
                   int64_t columns) {
    int vectors = shape.lanes * dtype_size(dtype) / target->vector_bytes;
    double step =
        fmax(fmax(shape.rows * vectors, shape.rows + vectors) / 2, 4.25) + 0.1 * vectors + 0.5;
    return step * (double)ceil_div(rows, shape.rows) * (double)ceil_div(columns, shape.lanes);
}

TileShape tile_shape(const Target *target, kf_dtype dtype, int64_t rows, int64_t columns) {
    int lanes = target->vector_bytes / dtype_size(dtype), spare = target->has_fma ? 1 : 2;
    TileShape best = {1, MAX(lanes, LEAST_LANES)};
    for (int vectors = best.lanes / lanes; vectors <= 4; vectors *= 2) {
        int most = MIN((target->registers - spare) / vectors - 1, MOST_TILE_ROWS);
        for (TileShape shape = {1, vectors * lanes}; shape.rows <= most; shape.rows++)
            if (tile_cycles(target, dtype, shape, rows, columns) <
                tile_cycles(target, dtype, best, rows, columns))
                best = shape;
    }
    return best;
}

Val multiply_add(Val a, Val b, Val c) {
    return is_float(c->type.dtype) && c->kernel->target->has_fma ? k_fma(a, b, c)
                                                                 : k_add(k_mul(a, b), c);
}

// At step first + more. The constant is added last, so that it becomes part of an address.
static Val columns_at(TileShape shape, const TileColumns *columns, Val first, int more) {
    if (columns->make) return columns->make(columns->context, k_offset(first, more));
    Val at = k_add(columns->start, k_mul(first, columns->pitch));
    return k_load(columns->array, k_add(at, k_scale(columns->pitch, more)), shape.lanes, NULL);
}

static void multiply_step(TileShape shape, const TileRows *rows, const TileColumns *columns,
                          Val first, int more, Val *sums) {
    Val vector = columns_at(shape, columns, first, more);
    for (int r = 0; r < shape.rows; r++) {
        Val at =
            k_add(k_add(rows->starts[r], k_mul(first, rows->pitch)), k_scale(rows->pitch, more));
        sums[r] = multiply_add(k_load(rows->array, at, 1, NULL), vector, sums[r]);
    }
    k_keep_order(first->kernel); // or LLVM loads the columns of several steps at once
}

static void multiply_steps(TileShape shape, const TileRows *rows, const TileColumns *columns,
                           Val begin, Val end, Val *sums) {
    int unroll = MAX(shape.unroll, 1);
    Val step = k_loop(begin, end, unroll), carries[MOST_TILE_ROWS];
    step->entered = shape.unroll && !shape.ragged;
    for (int r = 0; r < shape.rows; r++) sums[r] = carries[r] = k_carry(step, sums[r]);
    for (int i = 0; i < unroll; i++) multiply_step(shape, rows, columns, step, i, sums);
    for (int r = 0; r < shape.rows; r++) k_yield(carries[r], sums[r]);
    k_end(step);
    for (int r = 0; r < shape.rows; r++) sums[r] = k_result(carries[r]);
}

void multiply_tile(TileShape shape, const TileRows *rows, const TileColumns *columns, Val steps,
                   Val *sums) {
    Val zero = k_whole(steps, 0);
    if (steps->kind == I_CONST && steps->imm <= MOST_UNROLLED_STEPS && !columns->make) {
        for (int i = 0; i < (int)steps->imm; i++)
            multiply_step(shape, rows, columns, zero, i, sums);
        return;
    }
    Val whole = shape.ragged ? k_and(steps, k_whole(steps, -shape.unroll)) : steps;
    multiply_steps(shape, rows, columns, zero, whole, sums);
    shape.unroll = 1;
    if (shape.ragged) multiply_steps(shape, rows, columns, whole, steps, sums);
}
