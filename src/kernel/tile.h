// How a subgroup holds the matrices of one matrix instruction, for kernels that are written by
// hand.
#pragma once

#include "kernel/kernel.h"

// Each bit of a thread's lane, and of an element's number within the thread, moves by so many rows
// and columns.
typedef struct {
    int rows, columns, elements;
    int by_lane[6][2], by_element[8][2];
} Fragment;

typedef struct {
    Fragment a, b, sums; // a target with no instruction has only the last
    bool takes_f32;      // and only that; otherwise f16 and bf16
} TileLayout;

TileLayout tile_layout(const Target *target);
// The row (0) or the column (1), as an i64.
Val fragment_position(const Fragment *fragment, Val lane, Val element, int dim);
// Lanes of 16 bits, two to a u32.
Val k_packed_pairs(Val halves);
// a * b + sums, of vectors that are laid out so.
Val k_tile_product(Val a, Val b, Val sums);
