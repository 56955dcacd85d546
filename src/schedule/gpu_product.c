// Around a core: which tiles a block has, and the split of the depth.
#include "schedule/gpu_product.h"

#include "kernel/native.h"

// Rows of tiles that go along together, so that they share operands in cache.
enum { NEIGHBOURS = 8 };

const Array *zeroed_sums(Kernel *kernel, kf_dtype dtype, int count) {
    const Array *sums = k_array(kernel, SPACE_LOCAL, dtype, count, NULL);
    Val loop = k_unrolled(kernel, count);
    k_store(sums, loop, k_const(kernel, dtype, 0), NULL);
    k_end(loop);
    return k_named_array(sums, "sums");
}

// ---- Tiles ----

const Expr *product_tiles_along(const Products *p, const Region *region, int side) {
    ExprPool *pool = region->pool;
    return expr_sealed(pool, expr_ceil_div(pool, region_extent(region, p->contraction.sides[side]),
                                           expr_const(pool, p->tile[side])));
}

const Expr *product_tiles(const Products *p, const Region *region) {
    return expr_mul(region->pool, region_extent(region, p->contraction.batch),
                    expr_mul(region->pool, product_tiles_along(p, region, 0),
                             product_tiles_along(p, region, 1)));
}

// Tiles are numbered down a band of rows, and then across it. The last band has the rows left over.
static void bind_tile(Products *p, Val number) {
    Body *body = &p->gpu->body;
    ExprPool *pool = body->region->pool;
    const Expr *rows = product_tiles_along(p, body->region, 0),
               *columns = product_tiles_along(p, body->region, 1);
    const Expr *band = expr_const(pool, NEIGHBOURS), *left_over = expr_mod(pool, rows, band);
    Val within = number;
    if (p->contraction.batch) within = take_digit(body, &number, expr_mul(pool, rows, columns));
    bind_flat(body, p->contraction.batch, number);
    Val in_band = take_digit(body, &within, expr_mul(pool, band, columns));
    Val top = k_mul(within, body_index(body, band)), column = in_band,
        row = take_digit(body, &column, band);
    if (!expr_is(left_over, 0)) {
        Val last = k_lt(body_index(body, rows), k_add(top, body_index(body, band)));
        Val last_row = take_digit(body, &in_band, expr_max(pool, left_over, expr_const(pool, 1)));
        row = k_select(last, last_row, row);
        column = k_select(last, in_band, column);
    }
    p->origins[0] = k_named(k_scale(k_add(top, row), p->tile[0]), "top");
    p->origins[1] = k_named(k_scale(column, p->tile[1]), "left");
}

static const Expr *step_count(const Products *p) {
    const Region *region = p->gpu->body.region;
    return expr_ceil_div(region->pool, region_extent(region, p->contraction.depth),
                         expr_const(region->pool, p->step));
}

static void accumulate(Products *p, Val begin, Val end) {
    p->sums = zeroed_sums(p->gpu->body.kernel, p->contraction.products.items[0].sum->dtype,
                          p->contraction.products.count * sums_each(p));
    p->core->run(p, begin, end);
}

// The exchange shows the assembler that all of a subgroup agree.
static Val if_multiplier(const Products *p) {
    Val thread = p->gpu->thread, first = k_exchange(EXCHANGE_FROM, thread, k_whole(thread, 0));
    return k_if(k_lt(first, k_whole(thread, p->threads)));
}

static Val if_feeder(const Products *p) {
    return k_if(k_eq(p->gpu->thread, k_whole(p->gpu->thread, p->threads)));
}

// ---- A block for each chunk of a tile's depth ----

static void build_chunks(Products *p, const Expr *tiles) {
    Body *body = &p->gpu->body;
    ExprPool *pool = body->region->pool;
    Val number = begin_tasks(p->gpu, expr_scale(pool, tiles, p->chunks));
    Val chunk = k_named(take_digit(body, &number, expr_const(pool, p->chunks)), "chunk");
    bind_tile(p, number);
    int64_t each = (int64_t)p->contraction.products.count * p->tile[0] * p->tile[1];
    p->pitch = p->tile[1];
    p->staging = body_workspace(body, SLOT_SHARED, p->contraction.products.items[0].sum->dtype,
                                expr_scale(pool, body->launch.tasks, each));
    p->staged_at = k_scale(p->gpu->task, each);
    Val share =
        body_size(body, SLOT_SIZE, expr_ceil_div(pool, step_count(p), expr_const(pool, p->chunks)));
    Val begin = k_mul(chunk, share);
    Val end = k_lesser(k_add(begin, share), body_size(body, SLOT_SIZE, step_count(p)));
    Val phase = k_named(body_scalar(body, SLOT_PHASE, 0, KF_I32), "phase");
    Val first = k_eq(phase, k_whole(phase, 0)), role = NULL;
    if (p->core->feed) {
        p->core->open(p);
        Val branch = k_if(first), feeder = if_feeder(p), start = p->turn;
        p->core->feed(p, begin, end);
        k_end(feeder);
        k_end(branch);
        p->turn = start;
        role = if_multiplier(p);
    }
    Val branch = k_if(first);
    accumulate(p, begin, end);
    leave_chunk(p);
    k_else(branch);
    finish_chunks(p, chunk);
    k_end(branch);
    if (role) k_end(role);
    body->launch.phases = 2;
}

// ---- Whole tiles ----

static void build_tile(Products *p, Val begin, Val end) {
    accumulate(p, begin, end);
    finish_tile(p);
}

static void each_tile(Products *p, const Expr *tiles, void (*work)(Products *, Val, Val)) {
    Val end = body_size(&p->gpu->body, SLOT_SIZE, step_count(p)), start = p->turn;
    Val tile = grid_loop(p->gpu, tiles), turn = p->turn = k_carry(tile, start);
    bind_tile(p, tile);
    work(p, k_whole(end, 0), end);
    k_yield(turn, p->turn);
    k_end(tile);
    p->turn = start;
}

static void build_staying(Products *p, const Expr *tiles) {
    Body *body = &p->gpu->body;
    ExprPool *pool = body->region->pool;
    p->core->open(p);
    Val role = if_multiplier(p);
    each_tile(p, tiles, build_tile);
    k_else(role);
    Val feeder = if_feeder(p);
    each_tile(p, tiles, p->core->feed);
    k_end(feeder);
    k_end(role);
    if (p->paired) { // Each block's signals must last until the other has done with them.
        k_native(body->kernel, (Native){NATIVE_MEET}, NULL, NULL, NULL, NULL);
        k_barrier(body->kernel, BARRIER_CLUSTER);
    }
    body->launch.tiles = tiles;
    body->launch.tasks = expr_min(pool, tiles, expr_const(pool, p->blocks));
}

const char *build_products(Products *p, Gpu *gpu) {
    const Region *region = gpu->body.region;
    p->gpu = gpu;
    plan_passes(region, &p->results);
    const Expr *tiles = product_tiles(p, region);
    if (p->chunks > 1) {
        build_chunks(p, tiles);
    } else if (p->core->feed) {
        build_staying(p, tiles);
    } else {
        bind_tile(p, begin_tasks(gpu, tiles));
        Val end = body_size(&gpu->body, SLOT_SIZE, step_count(p));
        build_tile(p, k_whole(end, 0), end);
    }
    end_tasks(gpu);
    return describe_products(p);
}
