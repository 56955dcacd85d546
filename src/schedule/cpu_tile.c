// The register tile: at each step along the depth, a few scalars times a few vectors.
#include "schedule/cpu_tile.h"

#include <math.h>

// Two multiply-adds and two loads start in a cycle, and a sum waits four cycles for its last step.
// The columns come from further off than the rows, which makes a wide tile a little slower.
double tile_cycles(const Target *target, kf_dtype dtype, TileShape shape, int64_t rows,
                   int64_t columns) {
    int vectors = shape.lanes * dtype_size(dtype) / target->vector_bytes;
    double step = fmax(fmax(shape.rows * vectors, shape.rows + vectors) / 2, 4.25) + 0.1 * vectors;
    return step * (double)ceil_div(rows, shape.rows) * (double)ceil_div(columns, shape.lanes);
}

TileShape tile_shape(const Target *target, kf_dtype dtype, int64_t rows, int64_t columns) {
    int lanes = target->vector_bytes / dtype_size(dtype), spare = target->has_fma ? 1 : 2;
    TileShape best = {1, lanes};
    for (int vectors = 1; vectors <= 4; vectors *= 2) {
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

void multiply_tile(TileShape shape, const TileRows *rows, const TileColumns *columns, Val steps,
                   Val *sums) {
    Val step = k_loop(k_whole(steps, 0), steps, 1), carries[MOST_TILE_ROWS];
    for (int r = 0; r < shape.rows; r++) carries[r] = k_carry(step, sums[r]);
    Val vector = columns->make
                     ? columns->make(columns->context, step)
                     : k_load(columns->array, k_add(columns->start, k_mul(step, columns->pitch)),
                              shape.lanes, NULL);
    Val offset = rows->offsets ? k_load(rows->offsets, step, 1, NULL) : k_mul(step, rows->pitch);
    for (int r = 0; r < shape.rows; r++) {
        Val scalar = k_load(rows->array, k_add(rows->starts[r], offset), 1, NULL);
        k_yield(carries[r], multiply_add(scalar, vector, carries[r]));
    }
    k_end(step);
    for (int r = 0; r < shape.rows; r++) sums[r] = k_result(carries[r]);
}
