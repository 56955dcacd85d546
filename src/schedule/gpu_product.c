// Around a core: which tile a block has, the split of the depth, and the epilogue.
#include "schedule/gpu_product.h"

enum {
    NEIGHBOURS = 8, // rows of tiles that go along together, so that they share operands in cache
    RESULT_LANES = 4,
    STAGING_PADDING = 8, // keeps four rows of pairs apart in the banks
};

static const Expr *side_extent(const Products *p, int side) {
    return region_extent(p->gpu->body.region, p->contraction.sides[side]);
}

// ---- The epilogue ----

// Runs it for `lanes` columns of the tile, given each product's sums.
static void finish_lanes(Products *p, Val row, Val column, const Val *sums, int lanes) {
    Body *body = &p->gpu->body;
    ExprPool *pool = body->region->pool;
    Val inside = NULL;
    body->lane_axis = innermost(p->contraction.sides[1]);
    for (int side = 0; side < 2; side++) {
        Val flat = k_add(p->origins[side], k_convert(side ? column : row, body->index_dtype));
        bind_flat(body, p->contraction.sides[side], flat);
        if (!expr_quotient(pool, side_extent(p, side), expr_const(pool, p->tile[side])))
            inside = k_both(inside, k_lt(flat, body_index(body, side_extent(p, side))));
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

// The chunks' blocks share the tile among them. Each adds up its part in the order of the chunks.
static void finish_staged(Products *p, Val chunk) {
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

// ---- One block's tile ----

const Array *zeroed_sums(Kernel *kernel, kf_dtype dtype, int count) {
    const Array *sums = k_array(kernel, SPACE_LOCAL, dtype, count, NULL);
    Val loop = k_unrolled(kernel, count);
    k_store(sums, loop, k_const(kernel, dtype, 0), NULL);
    k_end(loop);
    return k_named_array(sums, "sums");
}

static void accumulate(Products *p, Val chunk) {
    Body *body = &p->gpu->body;
    ExprPool *pool = body->region->pool;
    kf_dtype dtype = p->contraction.products.items[0].sum->dtype;
    p->sums = zeroed_sums(body->kernel, dtype, p->contraction.products.count * sums_each(p));
    const Expr *steps = expr_ceil_div(pool, region_extent(body->region, p->contraction.depth),
                                      expr_const(pool, p->step));
    Val share = body_size(body, SLOT_SIZE, expr_ceil_div(pool, steps, expr_const(pool, p->chunks)));
    Val begin = k_mul(chunk, share), end = body_size(body, SLOT_SIZE, steps);
    p->core->run(p, begin, p->chunks > 1 ? k_lesser(k_add(begin, share), end) : end);
}

static void build_tile(Products *p, Val chunk) {
    Body *body = &p->gpu->body;
    Kernel *kernel = body->kernel;
    kf_dtype dtype = p->contraction.products.items[0].sum->dtype;
    int64_t rows = (int64_t)p->contraction.products.count * p->tile[0];
    if (p->chunks > 1) {
        p->pitch = p->tile[1];
        p->staging =
            body_workspace(body, SLOT_SHARED, dtype,
                           expr_scale(body->region->pool, body->launch.tasks, rows * p->pitch));
        p->staged_at = k_scale(p->gpu->task, rows * p->pitch);
        Val phase = k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase");
        Val branch = k_if(k_eq(phase, k_whole(phase, 0)));
        accumulate(p, chunk);
        p->core->each_held(p, stage_held, p);
        k_else(branch);
        finish_staged(p, chunk);
        k_end(branch);
        body->launch.phases = 2;
        return;
    }
    accumulate(p, chunk);
    if (!p->core->scatters) {
        p->core->each_held(p, finish_held, p);
        return;
    }
    p->pitch = p->tile[1] + STAGING_PADDING;
    Array *results = (Array *)k_array(kernel, SPACE_SHARED, dtype, rows * p->pitch, NULL);
    results->overlays = true;
    p->staging = k_named_array(results, "results");
    p->staged_at = k_const(kernel, KF_I32, 0);
    k_barrier(kernel, BARRIER_BLOCK);
    p->core->each_held(p, stage_held, p);
    k_barrier(kernel, BARRIER_BLOCK);
    finish_staged(p, chunk);
}

const char *build_products(Products *p, Gpu *gpu) {
    Body *body = &gpu->body;
    ExprPool *pool = body->region->pool;
    Assumptions *assumptions = body->context->assumptions;
    p->gpu = gpu;
    plan_passes(body->region, &p->results);
    int together = assume_may_reach(assumptions, side_extent(p, 0), 2L * NEIGHBOURS * p->tile[0])
                       ? NEIGHBOURS
                       : 1;
    const Expr *counts[2],
        *tasks = expr_scale(pool, region_extent(body->region, p->contraction.batch),
                            (int64_t)together * p->chunks);
    for (int side = 0; side < 2; side++) {
        const Expr *each = expr_const(pool, (int64_t)p->tile[side] * (side ? 1 : together));
        counts[side] = expr_sealed(pool, expr_ceil_div(pool, side_extent(p, side), each));
        tasks = expr_mul(pool, tasks, counts[side]);
    }
    Val rest = begin_tasks(gpu, tasks);
    Val chunk = k_named(take_digit(body, &rest, expr_const(pool, p->chunks)), "chunk");
    Val near = take_digit(body, &rest, expr_const(pool, together));
    p->origins[1] = k_named(k_scale(take_digit(body, &rest, counts[1]), p->tile[1]), "left");
    Val row = k_add(k_scale(take_digit(body, &rest, counts[0]), together), near);
    p->origins[0] = k_named(k_scale(row, p->tile[0]), "top");
    bind_flat(body, p->contraction.batch, rest);
    // The last rows of tiles may be too few to go along together.
    Val branch =
        together > 1 ? k_if(k_lt(p->origins[0], body_index(body, side_extent(p, 0)))) : NULL;
    build_tile(p, chunk);
    if (branch) k_end(branch);
    end_tasks(gpu);
    return describe_products(p);
}
