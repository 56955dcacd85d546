// The cores that fill their own panels: a register tile in each thread, and the matrix units that a
// subgroup drives.
#include "kernel/native.h"
#include "schedule/gpu_product.h"

static void run_pipeline(Products *p, Val begin, Val end) {
    EACH (panel, p->panels) panel_start(p->gpu, panel, p->origins[panel->operand]);
    panels_run(p->gpu, p->panels.items, p->panels.count, begin, end, p->core->multiply, p);
}

// A thread's or subgroup's place along a side of the block.
static Val place_in_grid(const Products *p, Val number, int side) {
    int shift = __builtin_ctz((unsigned)p->grid[1]);
    return side ? k_and(number, k_whole(number, p->grid[1] - 1)) : k_shr(number, shift);
}

// ---- Threads: each has up to two vectors of each side, half a tile apart ----

static void shape_threads(Products *p) {
    p->grid[0] = p->grid[1] = 16;
    p->threads = 256;
    p->stages = 2;
    p->step = dtype_size(p->dtype) == 8 || p->tile[0] + p->tile[1] > 192 ? 8 : 16;
}

static int share_of(const Products *p, int side) { return p->tile[side] / p->grid[side]; }
static int lanes_of(const Products *p, int side) { return MIN(share_of(p, side), 4); }

static Val first_of_thread(const Products *p, int side) {
    return k_scale(place_in_grid(p, p->gpu->thread, side), lanes_of(p, side));
}

static Val thread_operand(Products *p, const Panel *panel, Val stage, Val deep) {
    int side = panel->operand, lanes = lanes_of(p, side);
    Val zero = k_whole(deep, 0), at[2] = {first_of_thread(p, side), zero}, parts[2] = {0};
    for (int half = 0; half < share_of(p, side) / lanes; half++) {
        Val by[2] = {k_whole(deep, half * p->tile[side] / 2), deep};
        parts[half] = k_load(panel->array, panel_offset(panel, stage, at, by), lanes, NULL);
    }
    return k_named(parts[1] ? k_concat(parts[0], parts[1]) : parts[0], side ? "b" : "a");
}

static void multiply_threads(void *products, Val stage, Val number) {
    (void)number;
    Products *p = products;
    Kernel *kernel = p->gpu->body.kernel;
    int rows = share_of(p, 0), columns = share_of(p, 1);
    Val deep = k_named(k_unrolled(kernel, p->step), "k");
    Val *operands = NEW_ARRAY(kernel->arena, Val, p->panels.count);
    for (int i = 0; i < p->panels.count; i++)
        operands[i] = thread_operand(p, &p->panels.items[i], stage, deep);
    for (int i = 0; i < p->contraction.products.count; i++) {
        Val row = k_named(k_unrolled(kernel, rows), "r");
        Val at = k_offset(k_scale(row, columns), (int64_t)i * sums_each(p));
        Val a = k_extract(operands[p->operands[i][0]], row), b = operands[p->operands[i][1]];
        Val sums = k_load(p->sums, at, columns, NULL);
        k_store(p->sums, at, is_float(p->dtype) ? k_fma(a, b, sums) : k_add(k_mul(a, b), sums),
                NULL);
        k_end(row);
    }
    k_end(deep);
}

static void each_of_thread(Products *p, VisitHeld visit, void *context) {
    Kernel *kernel = p->gpu->body.kernel;
    int lanes = lanes_of(p, 1), together = lanes_of(p, 0);
    Val row = k_named(k_unrolled(kernel, share_of(p, 0)), "r");
    Val half = k_named(k_unrolled(kernel, share_of(p, 1) / lanes), "half");
    Val down = k_add(k_and(row, k_whole(row, together - 1)),
                     k_scale(k_shr(row, __builtin_ctz((unsigned)together)), p->tile[0] / 2));
    visit(context, (Held){k_add(first_of_thread(p, 0), down),
                          k_add(first_of_thread(p, 1), k_scale(half, p->tile[1] / 2)),
                          k_add(k_scale(row, share_of(p, 1)), k_scale(half, lanes)), lanes, row});
    k_end(half);
    k_end(row);
}

const Core thread_core = {"threads", shape_threads, run_pipeline, multiply_threads, each_of_thread};

// ---- Subgroups: each has a rectangle of fragments, as sums [16 rows][8 columns][4] ----

// Four subgroups of 64 x 64 load the fewest fragments, if their registers have room.
static void shape_subgroups(Products *p) {
    bool copies = true;
    EACH (panel, p->panels) copies &= panel->plain != NULL && panel->lanes > 2;
    int count = p->tile[0] * p->tile[1] * p->contraction.products.count > 64 * 64 &&
                        !(copies && p->contraction.products.count == 1)
                    ? 8
                    : 4;
    p->grid[0] = MIN(p->tile[0] / 16, p->tile[1] < 64 ? 4 : 2);
    p->grid[1] = MIN(p->tile[1] / 16, count / p->grid[0]);
    p->threads = 32 * p->grid[0] * p->grid[1];
    p->stages = copies ? 4 : 2;
    p->step = (copies && p->tile[0] * p->tile[1] <= 64 * 64 ? 128 : 64) / dtype_size(p->dtype);
}

static Val first_of_subgroup(const Products *p, int side) {
    return k_scale(place_in_grid(p, k_shr(p->gpu->thread, 5), side), share_of(p, side));
}

const Array *load_fragments(Gpu *gpu, const Panel *panel, Val stage, Val first, int positions,
                            Val deep) {
    Kernel *kernel = gpu->body.kernel;
    const Array *fragments = k_array(kernel, SPACE_LOCAL, KF_U32, positions / 4, NULL);
    Val each = k_unrolled(kernel, positions / 16);
    k_store(fragments, k_scale(each, 4),
            panel_fragments(gpu, panel, stage, first, k_scale(each, 16), deep), NULL);
    k_end(each);
    return k_named_array(fragments, "fragments");
}

void multiply_fragments(kf_dtype dtype, const Array *a, const Array *b, const Array *sums,
                        Val first) {
    int across = (int)b->length / 2;
    Val row = k_unrolled(first->kernel, (int)a->length / 4),
        column = k_unrolled(first->kernel, across);
    Val left = k_load(a, k_scale(row, 4), 4, NULL), right = k_load(b, k_scale(column, 2), 2, NULL);
    k_native_sums((Native){NATIVE_PRODUCT, .dtype = dtype, .sums = 4}, sums,
                  k_add(k_scale(k_add(k_scale(row, across), column), 4), first), left, right);
    k_end(column);
    k_end(row);
}

static void multiply_subgroups(void *products, Val stage, Val number) {
    (void)number;
    Products *p = products;
    Kernel *kernel = p->gpu->body.kernel;
    int depth = 32 / dtype_size(p->dtype);
    Val step = k_named(k_unrolled(kernel, p->step / depth), "k"), deep = k_scale(step, depth);
    const Array **fragments = NEW_ARRAY(kernel->arena, const Array *, p->panels.count);
    for (int i = 0; i < p->panels.count; i++) {
        int side = p->panels.items[i].operand;
        fragments[i] = load_fragments(p->gpu, &p->panels.items[i], stage,
                                      first_of_subgroup(p, side), share_of(p, side), deep);
    }
    for (int i = 0; i < p->contraction.products.count; i++)
        multiply_fragments(p->dtype, fragments[p->operands[i][0]], fragments[p->operands[i][1]],
                           p->sums, k_whole(step, (int64_t)i * sums_each(p)));
    k_end(step);
}

void each_in_fragments(Gpu *gpu, Val top, Val left, int rows, int columns, VisitHeld visit,
                       void *context) {
    Kernel *kernel = gpu->body.kernel;
    Val lane = k_and(gpu->thread, k_whole(top, 31));
    top = k_add(top, k_shr(lane, 2));
    left = k_add(left, k_scale(k_and(lane, k_whole(lane, 3)), 2));
    Val row = k_unrolled(kernel, rows / 16), column = k_unrolled(kernel, columns / 8),
        half = k_unrolled(kernel, 2);
    Val first = k_add(k_scale(k_add(k_scale(row, columns / 8), column), 4), k_scale(half, 2));
    visit(context, (Held){k_add(top, k_add(k_scale(row, 16), k_scale(half, 8))),
                          k_add(left, k_scale(column, 8)), first, 2, k_add(k_scale(row, 2), half)});
    k_end(half);
    k_end(column);
    k_end(row);
}

static void each_of_subgroup(Products *p, VisitHeld visit, void *context) {
    each_in_fragments(p->gpu, first_of_subgroup(p, 0), first_of_subgroup(p, 1), share_of(p, 0),
                      share_of(p, 1), visit, context);
}

const Core subgroup_core = {"mma.sync",         shape_subgroups,  run_pipeline,
                            multiply_subgroups, each_of_subgroup, THROUGH_PANELS};
