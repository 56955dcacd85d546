#include "schedule/contraction.h"

static void swap_operands(SumOfProducts *product) {
    const RValue *first = product->operands[0];
    product->operands[0] = product->operands[1];
    product->operands[1] = first;
}

bool find_contraction(const Region *region, Contraction *found) {
    *found = (Contraction){.depth = region_reduced(region)};
    if (region->passes != 1) return false;
    EACH (store, region->stores)
        if (store->axes & found->depth) return false;
    AxisSet used[2] = {0};
    EACH (next, region->values) {
        const RValue *sum = *next, *term = sum->args[0];
        if (sum->kind != R_REDUCE) continue;
        if (sum->op != OP_ADD || term->kind != R_OP || term->op != OP_MUL) return false;
        SumOfProducts product = {sum, {term->args[0], term->args[1]}};
        if (product.operands[0]->axes & used[1] & ~used[0] ||
            product.operands[1]->axes & used[0] & ~used[1])
            swap_operands(&product);
        for (int side = 0; side < 2; side++) used[side] |= product.operands[side]->axes;
        PUSH(region->pool->arena, found->products, product);
    }
    for (int a = 0; a < region->axis_count; a++) {
        if (region->axes[a].reduced) continue;
        bool first = used[0] >> a & 1, second = used[1] >> a & 1;
        *(first && second ? &found->batch : &found->sides[second]) |= 1U << a;
    }
    return true;
}

void swap_sides(Contraction *contraction) {
    AxisSet first = contraction->sides[0];
    contraction->sides[0] = contraction->sides[1];
    contraction->sides[1] = first;
    EACH (product, contraction->products) swap_operands(product);
}

const RValue *before_widening(const RValue *operand) {
    bool widens = operand->kind == R_OP && operand->op == OP_CAST && operand->dtype == KF_F32 &&
                  is_narrow(operand->args[0]->dtype);
    return widens ? operand->args[0] : operand;
}
