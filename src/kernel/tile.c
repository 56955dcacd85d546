#include "kernel/tile.h"

#include "kernel/build.h"
#include "kernel/native.h"

#define DOWN(rows) {rows, 0}
#define ACROSS(columns) {0, columns}
#define FOUR(way) way(1), way(2), way(4), way(8)
// Metal does not promise this, but all of Apple's chips have it, and Apple's own MLX counts on it.
#define EIGHT_BY_EIGHT                                                                             \
    {                                                                                              \
        8, 8, 2, {ACROSS(2), DOWN(1), DOWN(2), ACROSS(4), DOWN(4)}, { ACROSS(1) }                  \
    }

static const TileLayout layouts[] = {
    [TILES_MMA] =
        {{16,
          16,
          8,
          {ACROSS(2), ACROSS(4), DOWN(1), DOWN(2), DOWN(4)},
          {ACROSS(1), DOWN(8), ACROSS(8)}},
         {16, 8, 4, {DOWN(2), DOWN(4), ACROSS(1), ACROSS(2), ACROSS(4)}, {DOWN(1), DOWN(8)}},
         {16, 8, 4, {ACROSS(2), ACROSS(4), DOWN(1), DOWN(2), DOWN(4)}, {ACROSS(1), DOWN(8)}}},
    [TILES_MFMA] = {{16, 16, 4, {FOUR(DOWN), ACROSS(4), ACROSS(8)}, {ACROSS(1), ACROSS(2)}},
                    {16, 16, 4, {FOUR(ACROSS), DOWN(4), DOWN(8)}, {DOWN(1), DOWN(2)}},
                    {16, 16, 4, {FOUR(ACROSS), DOWN(4), DOWN(8)}, {DOWN(1), DOWN(2)}}},
    // Both halves of the wave hold the same operands.
    [TILES_WMMA] = {{16, 16, 16, {FOUR(DOWN)}, {FOUR(ACROSS)}},
                    {16, 16, 16, {FOUR(ACROSS)}, {FOUR(DOWN)}},
                    {16, 16, 8, {FOUR(ACROSS), DOWN(1)}, {DOWN(2), DOWN(4), DOWN(8)}}},
    [TILES_SIMDGROUP] = {EIGHT_BY_EIGHT, EIGHT_BY_EIGHT, EIGHT_BY_EIGHT, true},
};

// With no instruction, the elements are dealt to the lanes row by row.
TileLayout tile_layout(const Target *target) {
    if (target->tiles) return layouts[target->tiles];
    int lane_bits = __builtin_ctz((unsigned)target->subgroup);
    Fragment sums = {16, 16, 256 / target->subgroup};
    for (int bit = 0; bit < 8; bit++)
        (bit < lane_bits ? sums.by_lane[bit] : sums.by_element[bit - lane_bits])[bit < 4] =
            1 << bit % 4;
    return (TileLayout){.sums = sums};
}

// Bits that lie side by side in both move together.
static Val moved_bits(const int (*steps)[2], int count, Val number, int dim) {
    Val sum = k_whole(number, 0);
    for (int bit = 0, run; bit < count; bit += run) {
        int step = steps[bit][dim];
        for (run = 1; step && bit + run < count && steps[bit + run][dim] == step << run;) run++;
        sum = k_add(sum, k_scale(k_and(k_shr(number, bit), k_whole(number, (1 << run) - 1)), step));
    }
    return sum;
}

Val fragment_position(const Fragment *fragment, Val lane, Val element, int dim) {
    return k_add(moved_bits(fragment->by_lane, COUNT_OF(fragment->by_lane), lane, dim),
                 moved_bits(fragment->by_element, COUNT_OF(fragment->by_element), element, dim));
}

Val k_packed_pairs(Val halves) {
    Kernel *kernel = halves->kernel;
    Val wide = k_convert(k_bitcast(halves, KF_U16), KF_U32);
    Val words = k_splat(k_const(kernel, KF_U32, 0), halves->type.lanes / 2);
    for (int lane = 0; lane < halves->type.lanes; lane += 2)
        words = k_insert(words, k_int(kernel, lane / 2),
                         k_or(k_slice(wide, lane, 1), k_shl(k_slice(wide, lane + 1, 1), 16)));
    return words;
}

Val k_tile_product(Val a, Val b, Val sums) {
    Kernel *kernel = a->kernel;
    if (kernel->target->tiles != TILES_MMA)
        return k_inst(kernel, (Inst){I_TILE_PRODUCT, .type = sums->type, .args = {a, b, sums}});
    const Array *held = k_named_array(k_array(kernel, SPACE_LOCAL, KF_F32, 4, NULL), "product");
    Val zero = k_int(kernel, 0), left = k_packed_pairs(a), right = k_packed_pairs(b);
    k_store(held, zero, sums, NULL);
    k_native_sums((Native){NATIVE_PRODUCT, .dtype = a->type.dtype, .sums = 4}, held, zero, left,
                  right);
    return k_load(held, zero, 4, NULL);
}
