// Chooses the core, the tile and the split of a matrix product.
#include "schedule/gpu_product.h"

enum {
    LEAST_TILE = 16,
    MOST_PRODUCTS = 4,
    MOST_CHUNKS = 64,
    CHUNK_STEPS = 4,
    EPILOGUE_COST = 60,
    SIGNAL_BYTES = 128,
    RESERVED_BYTES = 1024, // of shared memory, that the driver takes for each further block
};

static const Expr *side_extent(const Products *p, const Chooser *c, int side) {
    return region_extent(c->region, p->contraction.sides[side]);
}

// The stores' lanes lie along the second side.
static void orient(Products *p, const Chooser *c) {
    double steps[2] = {0};
    EACH (t, c->traffic)
        for (int side = 0; side < 2 && !t->load; side++)
            steps[side] += step_of(c, t, innermost(p->contraction.sides[side]));
    if (steps[0] < steps[1]) swap_sides(&p->contraction);
}

// The dtype that the matrix units take all operands in, or else the sums' own.
static kf_dtype operand_dtype(const Products *p, const Target *target, bool *for_units) {
    kf_dtype own = p->contraction.products.items[0].sum->dtype;
    const RValue *operands[2 * MOST_PRODUCTS];
    int count = 0;
    bool tf32 = true;
    EACH (product, p->contraction.products) {
        tf32 &= product->sum->tf32;
        for (int side = 0; side < 2; side++)
            operands[count++] = before_widening(product->operands[side]);
    }
    kf_dtype dtype = dtype_for_units(operands, count);
    *for_units = target->has_products && own == KF_F32 && (dtype != own || tf32);
    return *for_units ? dtype : own;
}

static void list_panels(Products *p, const Chooser *c, bool for_units) {
    Arena *arena = c->region->pool->arena;
    const Contraction *found = &p->contraction;
    p->operands = arena_alloc(arena, (size_t)found->products.count, sizeof *p->operands);
    for (int i = 0; i < found->products.count; i++) {
        for (int side = 0; side < 2; side++) {
            const RValue *value = before_widening(found->products.items[i].operands[side]);
            int at = 0;
            while (at < p->panels.count &&
                   (p->panels.items[at].value != value || p->panels.items[at].operand != side))
                at++;
            p->operands[i][side] = at;
            if (at < p->panels.count) continue;
            PUSH(arena, p->panels,
                 (Panel){value,
                         {found->sides[side], found->depth},
                         .dtype = p->dtype,
                         .for_fragments = for_units,
                         .operand = side});
            panel_plan(&p->panels.items[at], c->region, c->context);
        }
    }
}

// Shapes the block for its tile, and returns the shared memory that it takes.
static int64_t shape_block(Products *p) {
    int64_t bytes = 0;
    p->core->shape(p);
    EACH (panel, p->panels) {
        panel->sizes[SIDE] = p->tile[panel->operand];
        panel->sizes[DEPTH] = p->step;
        panel->stages = p->stages;
        bytes += panel_elements(panel) * p->stages * dtype_size(p->dtype);
    }
    int64_t staged = staging_bytes(p);
    return (p->core->results == THROUGH_PANELS ? MAX(bytes, staged) : bytes + staged) +
           SIGNAL_BYTES;
}

static bool halve_tile(Products *p, int least) {
    int side = p->tile[1] >= p->tile[0];
    if (p->tile[side] <= least) return false;
    p->tile[side] /= 2;
    return true;
}

// As large as the registers allow, unless that leaves multiprocessors idle.
static bool choose_tile(Products *p, const Chooser *c) {
    const Target *target = c->context->target;
    bool groups = p->core == &group_core;
    int least = groups ? 64 : LEAST_TILE, cost = epilogue_cost(c->region);
    for (int side = 0; side < 2; side++) {
        p->tile[side] = least;
        while (p->tile[side] < (groups && side ? 256 : 128) &&
               may_reach(c, side_extent(p, c, side), p->tile[side] + 1))
            p->tile[side] *= 2;
    }
    int words = p->contraction.products.count * MAX(dtype_size(p->dtype) / 4, 1);
    // Where results do not pass through memory, the epilogue is unrolled.
    if (p->core->results == FROM_REGISTERS) words = MAX(words, MIN(cost / EPILOGUE_COST + 1, 16));
    while (p->tile[0] * p->tile[1] * words > (groups ? 256 : 128) * 128)
        if (!halve_tile(p, least)) return false;
    while (p->tile[0] * p->tile[1] > 64 * 64 &&
           !may_reach(c, product_tiles(p, c->region), target->multiprocessors * 3 / 4))
        halve_tile(p, least);
    for (int64_t left = TUNED(c, "halvings", 0, 1, 2); left; left--) halve_tile(p, least);
    while (shape_block(p) > target->shared_bytes)
        if (!halve_tile(p, least)) return false;
    p->blocks = target->multiprocessors
                << (2 * shape_block(p) + RESERVED_BYTES <= target->shared_bytes);
    return block_threads(p) <= target->max_threads;
}

static bool suits_groups(const Products *p, const Chooser *c) {
    const Target *target = c->context->target;
    bool suits = target->has_group_products && is_narrow(p->dtype) &&
                 may_reach(c, side_extent(p, c, 0), 64) && may_reach(c, side_extent(p, c, 1), 64) &&
                 may_reach(c, region_extent(c->region, p->contraction.depth), 64) &&
                 !may_reach(c, region_extent(c->region, ~p->contraction.depth), target->max_blocks);
    EACH (panel, p->panels)
        suits = suits && map_of_panel(p, c, panel, &(TensorMap){0}, (int[MAP_RANK]){0});
    return suits;
}

bool choose_products(Products *p, Chooser *c) {
    const Target *target = c->context->target;
    ExprPool *pool = c->region->pool;
    const Contraction *found = &p->contraction;
    if (!find_contraction(c->region, &p->contraction) || !found->sides[0] || !found->sides[1] ||
        found->products.count > MOST_PRODUCTS)
        return false;
    EACH (product, found->products)
        if (product->sum->dtype != found->products.items[0].sum->dtype) return false;
    if (!may_reach(c, side_extent(p, c, 0), 2) || !may_reach(c, side_extent(p, c, 1), 2) ||
        !may_reach(c, region_extent(c->region, found->sides[0] | found->sides[1]), 64))
        return false;
    orient(p, c);
    bool for_units;
    p->dtype = operand_dtype(p, target, &for_units);
    list_panels(p, c, for_units);
    p->core = !for_units ? &thread_core : suits_groups(p, c) ? &group_core : &subgroup_core;
    if (!choose_tile(p, c)) return false;
    const Expr *steps =
        expr_ceil_div(pool, region_extent(c->region, found->depth), expr_const(pool, p->step));
    int64_t filled = TUNED(c, "blocks", target->multiprocessors, 2L * target->multiprocessors, 1);
    for (p->chunks = 1;
         p->chunks < MOST_CHUNKS && may_reach(c, steps, 2L * CHUNK_STEPS * MAX(p->chunks, 2)) &&
         !may_reach(c, product_tiles(p, c->region),
                    filled / p->chunks / (p->tile[0] * p->tile[1] > 64 * 64 ? 2 : 1));)
        p->chunks *= 2;
    p->paired = p->core == &group_core && p->chunks == 1 && p->tile[1] >= 128 &&
                target->max_cluster > 1 && p->blocks % 2 == 0 &&
                assume_multiple(c->context->assumptions, product_tiles_along(p, c->region, 0), 2) &&
                TUNED(c, "pairs", 1, 0);
    return true;
}

const char *describe_products(const Products *p) {
    Text text = {p->gpu->body.kernel->arena};
    bool copies = true;
    EACH (panel, p->panels) copies &= panel->plain != NULL;
    text_printf(&text, "%d threads, tiles of %d x %d x %d in %s on %s, %d stages%s",
                block_threads(p), p->tile[0], p->tile[1], p->step,
                p->dtype == KF_F32 && p->core != &thread_core ? "TF32" : dtype_name(p->dtype),
                p->core->name, p->stages, copies ? " of asynchronous copies" : "");
    if (p->paired) text_printf(&text, ", in pairs");
    if (p->chunks > 1) text_printf(&text, ", split in %d", p->chunks);
    return text_string(&text);
}
