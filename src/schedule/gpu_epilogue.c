// How a product's sums get from a core's registers to the epilogue, and its stores.
#include "kernel/native.h"
#include "schedule/gpu_product.h"

enum {
    RESULT_LANES = 4,
    STAGING_PADDING = 8, // keeps four rows of pairs apart in the banks
    STRIP_ROWS = 8,      // what a subgroup passes through shared memory at a time, for each product
    STRIP_COLUMNS = 64,
    PADDED_COLUMNS = STRIP_COLUMNS + RESULT_LANES,
    LIGHT_COST = 24, // of an epilogue whose registers allow for twice the lanes
};

// Runs it for `lanes` columns of the tile, given each product's sums.
static void finish_lanes(Products *p, Val row, Val column, const Val *sums, int lanes) {
    Body *body = &p->gpu->body;
    ExprPool *pool = body->region->pool;
    Val inside = NULL;
    body->lane_axis = innermost(p->contraction.sides[1]);
    for (int side = 0; side < 2; side++) {
        Val flat = k_add(p->origins[side], k_convert(side ? column : row, body->index_dtype));
        bind_flat(body, p->contraction.sides[side], flat);
        const Expr *extent = region_extent(body->region, p->contraction.sides[side]);
        if (!expr_quotient(pool, extent, expr_const(pool, p->tile[side])))
            inside = k_both(inside, k_lt(flat, body_index(body, extent)));
    }
    body->lanes = lanes;
    Val branch = inside ? k_if(inside) : NULL;
    for (int i = 0; i < p->contraction.products.count; i++)
        body_define(body, p->contraction.products.items[i].sum, k_named(sums[i], "sum"));
    body_store(body, p->results.stores.count, p->results.stores.items, false);
    if (branch) k_end(branch);
    body->lanes = 1;
}

// `most` if that many lie side by side in the first store, or else 1.
static int result_lanes(const Products *p, int most) {
    const Body *body = &p->gpu->body;
    int axis = innermost(p->contraction.sides[1]);
    return is_dense(region_stride(body->region, p->results.stores.items[0]->index, axis)) &&
                   assume_multiple(body->context->assumptions, body->region->axes[axis].atom->a,
                                   most)
               ? most
               : 1;
}

static Val held_sums(const Products *p, int product, Val first, int lanes) {
    return k_load(p->sums, k_offset(first, (int64_t)product * sums_each(p)), lanes, NULL);
}

static void finish_held(void *products, Held held) {
    Products *p = products;
    Kernel *kernel = p->gpu->body.kernel;
    int lanes = result_lanes(p, held.lanes), count = p->contraction.products.count;
    Val loop = k_unrolled(kernel, held.lanes / lanes), *sums = NEW_ARRAY(kernel->arena, Val, count);
    for (int i = 0; i < count; i++) sums[i] = held_sums(p, i, k_add(held.first, loop), lanes);
    finish_lanes(p, held.row, k_add(held.column, loop), sums, lanes);
    k_end(loop);
}

// ---- Through memory, the whole tile at once ----

static Val staging_offset(const Products *p, Val first, int product, Val row, Val column) {
    Val within = k_add(k_scale(k_offset(row, (int64_t)product * p->tile[0]), p->pitch), column);
    return k_add(first, k_convert(within, first->type.dtype));
}

static void stage_held(void *products, Held held) {
    Products *p = products;
    for (int i = 0; i < p->contraction.products.count; i++)
        k_store(p->staging, staging_offset(p, p->staged_at, i, held.row, held.column),
                held_sums(p, i, held.first, held.lanes), NULL);
}

void leave_chunk(Products *p) { p->core->each_held(p, stage_held, p); }

// The chunks' blocks share the tile among them. Each adds up its part in the order of the chunks.
void finish_chunks(Products *p, Val chunk) {
    Body *body = &p->gpu->body;
    int lanes = result_lanes(p, RESULT_LANES), count = p->contraction.products.count;
    int64_t each = (int64_t)count * p->tile[0] * p->pitch;
    Val thread = p->gpu->thread, *sums = NEW_ARRAY(body->kernel->arena, Val, count);
    Val loop =
        k_loop(k_add(thread, k_scale(k_convert(chunk, KF_I32), p->threads)),
               k_whole(thread, p->tile[0] * p->tile[1] / lanes), (int64_t)p->chunks * p->threads);
    Val row = k_named(loop, "piece");
    Val column =
        k_scale(take_digit(body, &row, expr_const(body->region->pool, p->tile[1] / lanes)), lanes);
    Val first = k_sub(p->staged_at, k_scale(k_convert(chunk, p->staged_at->type.dtype), each));
    for (int i = 0; i < count; i++) {
        Val at = staging_offset(p, first, i, row, column);
        sums[i] = k_load(p->staging, at, lanes, NULL);
        if (p->chunks == 1) continue;
        Val other = k_loop(k_whole(at, 1), k_whole(at, p->chunks), 1),
            total = k_carry(other, sums[i]);
        other->imm = p->chunks <= 8;
        k_yield(total,
                k_add(total, k_load(p->staging, k_add(at, k_scale(other, each)), lanes, NULL)));
        k_end(other);
        sums[i] = k_result(total);
    }
    finish_lanes(p, row, column, sums, lanes);
    k_end(loop);
}

static void finish_through_panels(Products *p) {
    Kernel *kernel = p->gpu->body.kernel;
    Array *results = (Array *)k_array(kernel, SPACE_SHARED, KF_F32, staging_bytes(p) / 4, NULL);
    results->overlays = true;
    p->pitch = p->tile[1] + STAGING_PADDING;
    p->staging = k_named_array(results, "results");
    p->staged_at = k_const(kernel, KF_I32, 0);
    k_barrier(kernel, BARRIER_BLOCK);
    leave_chunk(p);
    k_barrier(kernel, BARRIER_BLOCK);
    finish_chunks(p, p->staged_at);
}

// ---- In strips, each subgroup by itself, from sums that are [8 columns][2 halves][2] ----

// Rows begin 8 or 24 banks apart, which suits pairs from four of them.
static int strip_pitch(const Products *p) {
    return (p->contraction.products.count * PADDED_COLUMNS + 7) / 16 * 16 + 8;
}

// A gap in the middle of a row suits threads that read every other vector. `by` is constant once
// loops are unrolled, and keeps `column` in its half.
static Val strip_offset(const Products *p, int product, Val row, Val column, Val by) {
    Val start = k_scale(k_add(k_scale(k_shr(p->gpu->thread, 5), STRIP_ROWS), row), strip_pitch(p));
    Val first = k_add(start, k_add(column, k_scale(k_shr(column, 5), RESULT_LANES)));
    return k_add(first, k_offset(k_add(by, k_scale(k_shr(by, 5), RESULT_LANES)),
                                 (int64_t)product * PADDED_COLUMNS));
}

static void stage_strip(Products *p, Val lane, Val number) {
    Val block = k_unrolled(lane->kernel, STRIP_COLUMNS / 8), one = k_whole(lane, 1);
    Val first = k_add(k_scale(k_add(k_scale(k_shr(number, 1), STRIP_COLUMNS / 8), block), 4),
                      k_scale(k_and(number, one), 2));
    Val column = k_scale(k_and(lane, k_whole(lane, 3)), 2);
    for (int i = 0; i < p->contraction.products.count; i++)
        k_store(p->staging, strip_offset(p, i, k_shr(lane, 2), column, k_scale(block, 8)),
                held_sums(p, i, first, 2), NULL);
    k_end(block);
}

static void finish_strip(Products *p, Val lane, Val number) {
    Kernel *kernel = lane->kernel;
    const Buffer *stored = &p->gpu->body.context->buffers[p->results.stores.items[0]->buffer];
    bool wide = dtype_size(stored->dtype) < 4 && epilogue_cost(p->gpu->body.region) <= LIGHT_COST;
    int lanes = result_lanes(p, wide ? 2 * RESULT_LANES : RESULT_LANES);
    int count = p->contraction.products.count, most = MIN(lanes, RESULT_LANES);
    Val *sums = NEW_ARRAY(kernel->arena, Val, count);
    Val pass = k_loop(k_whole(lane, 0), k_whole(lane, STRIP_ROWS * STRIP_COLUMNS / 32 / lanes), 1);
    pass->imm = lanes > RESULT_LANES;
    Val flat = k_scale(k_add(k_scale(pass, 32), lane), lanes);
    Val row = k_shr(flat, __builtin_ctz(STRIP_COLUMNS));
    Val column = k_and(flat, k_whole(flat, STRIP_COLUMNS - 1));
    for (int i = 0; i < count; i++) {
        for (int at = 0; at < lanes; at += most) {
            Val part = k_load(p->staging, strip_offset(p, i, row, column, k_whole(column, at)),
                              most, NULL);
            sums[i] = at ? k_concat(sums[i], part) : part;
        }
    }
    Val top = k_add(k_scale(k_shr(p->gpu->thread, 5), 2), k_and(number, k_whole(number, 1)));
    finish_lanes(p, k_add(k_scale(top, STRIP_ROWS), row),
                 k_add(k_scale(k_shr(number, 1), STRIP_COLUMNS), column), sums, lanes);
    k_end(pass);
}

// Only the choice of registers is unrolled, so the epilogue's code stands once.
static void finish_through_strips(Products *p) {
    Kernel *kernel = p->gpu->body.kernel;
    int strips = 2 * p->tile[1] / STRIP_COLUMNS;
    Val lane = k_and(p->gpu->thread, k_const(kernel, KF_I32, 31));
    p->staging =
        k_named_array(k_array(kernel, SPACE_SHARED, KF_F32, staging_bytes(p) / 4, NULL), "strips");
    Val strip = k_named(k_loop(k_whole(lane, 0), k_whole(lane, strips), 1), "strip");
    Val each = k_unrolled(kernel, strips), branch = k_if(k_eq(each, strip));
    stage_strip(p, lane, each);
    k_end(branch);
    k_end(each);
    k_native(kernel, (Native){NATIVE_MEET}, NULL, NULL, NULL, NULL);
    finish_strip(p, lane, strip);
    k_native(kernel, (Native){NATIVE_MEET}, NULL, NULL, NULL, NULL);
    k_end(strip);
}

int epilogue_cost(const Region *region) {
    int cost = 0;
    EACH (value, region->values)
        if ((*value)->kind == R_OP && (*value)->pass) cost += op_info[(*value)->op].cost;
    return cost;
}

int64_t staging_bytes(const Products *p) {
    switch (p->core->results) {
    case THROUGH_PANELS:
        return 4L * p->contraction.products.count * p->tile[0] * (p->tile[1] + STAGING_PADDING);
    case THROUGH_STRIPS: return 4L * (p->threads / 32) * STRIP_ROWS * strip_pitch(p);
    default: return 0;
    }
}

void finish_tile(Products *p) {
    switch (p->core->results) {
    case FROM_REGISTERS: p->core->each_held(p, finish_held, p); break;
    case THROUGH_PANELS: finish_through_panels(p); break;
    case THROUGH_STRIPS: finish_through_strips(p); break;
    }
}
