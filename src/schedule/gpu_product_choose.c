// Chooses the core, the tile and the split of a matrix product.
#include "schedule/gpu_product.h"

enum { LEAST_TILE = 16, MOST_PRODUCTS = 4, MOST_CHUNKS = 64, CHUNK_STEPS = 4, EPILOGUE_COST = 60 };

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

static const Expr *tile_count(const Products *p, const Chooser *c) {
    ExprPool *pool = c->region->pool;
    const Expr *count = region_extent(c->region, p->contraction.batch);
    for (int side = 0; side < 2; side++)
        count =
            expr_mul(pool, count,
                     expr_ceil_div(pool, side_extent(p, c, side), expr_const(pool, p->tile[side])));
    return count;
}

static bool fits(Products *p, const Chooser *c) {
    int64_t bytes = 0;
    p->core->shape(p);
    EACH (panel, p->panels) {
        panel->sizes[SIDE] = p->tile[panel->operand];
        panel->sizes[DEPTH] = p->step;
        panel->stages = p->stages;
        bytes += panel_elements(panel) * p->stages * dtype_size(p->dtype);
    }
    int64_t results = (int64_t)p->contraction.products.count * p->tile[0] * (p->tile[1] + 8) * 4;
    if (p->core->scatters) bytes = MAX(bytes, results);
    return bytes + 1024 <= c->context->target->shared_bytes;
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
    int least = groups ? 64 : LEAST_TILE, cost = 0;
    for (int side = 0; side < 2; side++) {
        p->tile[side] = least;
        while (p->tile[side] < (groups && side ? 256 : 128) &&
               may_reach(c, side_extent(p, c, side), p->tile[side] + 1))
            p->tile[side] *= 2;
    }
    EACH (value, c->region->values)
        if ((*value)->kind == R_OP && (*value)->pass) cost += op_info[(*value)->op].cost;
    int words = p->contraction.products.count * MAX(dtype_size(p->dtype) / 4, 1);
    // Where results do not pass through memory, the epilogue is unrolled.
    if (!p->core->scatters) words = MAX(words, MIN(cost / EPILOGUE_COST + 1, 16));
    while (p->tile[0] * p->tile[1] * words > (groups ? 256 : 128) * 128)
        if (!halve_tile(p, least)) return false;
    while (p->tile[0] * p->tile[1] > 64 * 64 &&
           !may_reach(c, tile_count(p, c), target->multiprocessors * 3 / 4))
        halve_tile(p, least);
    for (int64_t left = TUNED(c, "halvings", 0, 1, 2); left; left--) halve_tile(p, least);
    while (!fits(p, c))
        if (!halve_tile(p, least)) return false;
    return p->threads <= target->max_threads;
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
         !may_reach(c, tile_count(p, c),
                    filled / p->chunks / (p->tile[0] * p->tile[1] > 64 * 64 ? 2 : 1));)
        p->chunks *= 2;
    return true;
}

const char *describe_products(const Products *p) {
    Text text = {p->gpu->body.kernel->arena};
    bool copies = true;
    EACH (panel, p->panels) copies &= panel->plain != NULL;
    text_printf(&text, "%d threads, tiles of %d x %d x %d in %s on %s, %d stages%s", p->threads,
                p->tile[0], p->tile[1], p->step,
                p->dtype == KF_F32 && p->core->scatters ? "TF32" : dtype_name(p->dtype),
                p->core->name, p->stages, copies ? " of asynchronous copies" : "");
    if (p->chunks > 1) text_printf(&text, ", split in %d", p->chunks);
    return text_string(&text);
}
