#include "schedule/order.h"

const char *order_name(Ordering order) {
    return order == ORDER_SCAN ? "scan" : order == ORDER_SORT ? "sort" : "scatter";
}

OrderedValues ordered_values(const Region *region) {
    OrderedValues values = {0};
    EACH (value, region->values)
        if ((*value)->kind == R_SCAN || (*value)->kind == R_SORT)
            PUSH(region->pool->arena, values, *value);
    return values;
}

typedef struct {
    bool *follows; // by value id: it is a scan, or needs one
    bool found;
} Chain;

static void inherit(RValue *operand, void *context) {
    Chain *chain = context;
    chain->found |= chain->follows[operand->id];
}

bool scans_are_chained(const Region *region, OrderedValues scans) {
    Chain chain = {NEW_ARRAY(region->pool->arena, bool, region->values.count)};
    EACH (value, region->values) {
        chain.found = (*value)->kind == R_SCAN;
        region_operands(region, *value, inherit, &chain);
        chain.follows[(*value)->id] = chain.found;
    }
    EACH (scan, scans)
        if (chain.follows[(*scan)->args[0]->id]) return true;
    return false;
}

AxisSet kept_axes(const Region *region) {
    AxisSet all = (AxisSet)(((uint64_t)1 << region->axis_count) - 1);
    return all & ~region_ordered(region) & ~region_inner(region);
}

int across_axis(const Chooser *c) {
    const Region *region = c->region;
    int last = __builtin_popcount(kept_axes(region)) - 1;
    if (last < 0 || region->order == ORDER_SORT) return NO_AXIS;
    if (region->order == ORDER_SCATTER)
        return is_dense(region_stride(region, region->stores.items->index, last)) ? last : NO_AXIS;
    return remoteness(c, last, 1.5) < remoteness(c, last + 1, 1.5) ? last : NO_AXIS;
}

Val scan_identity(Kernel *kernel, const RValue *scan, kf_dtype dtype) {
    return k_const(kernel, dtype, reduction_identity(scan->op, dtype));
}

Val scan_join(const RValue *scan, Val earlier, Val later) {
    if (scan->op != OP_LOG_SUM) return k_op2(scan->op, earlier, later);
    // Equal infinities have no difference.
    Val gap =
        k_select(k_eq(earlier, later), k_real(later, 0), k_op1(OP_ABS, k_sub(earlier, later)));
    return k_add(k_greater(earlier, later), k_op1(OP_SOFTPLUS, k_op1(OP_NEG, gap)));
}

kf_dtype sort_key_dtype(const RValue *sort) {
    return integer_dtype(dtype_size(sort->args[0]->dtype), true);
}

Val sort_key(Body *body, const RValue *sort) {
    Val x = k_splat(body_value(body, sort->args[0]), body->lanes);
    kf_dtype dtype = sort_key_dtype(sort);
    Val key = k_bitcast(x, dtype), top = k_const(body->kernel, dtype, bits_highest(dtype));
    if (is_float(x->type.dtype)) {
        Val size = k_and(key, top);
        key = k_select(k_ne(x, x), top,
                       k_select(k_lt(key, k_whole(key, 0)), k_op1(OP_NEG, size), size));
    } else if (!is_signed(x->type.dtype)) {
        key = k_xor(key, k_not(top));
    }
    return sort->op == OP_MIN ? key : k_not(key);
}

kf_dtype place_dtype(const Chooser *c, const Expr *size) {
    return may_reach(c, size, 1 << 30) ? KF_I64 : KF_I32;
}

void store_all(Body *body, bool streaming) {
    const Region *region = body->region;
    const Store **stores = NEW_ARRAY(body->kernel->arena, const Store *, region->stores.count);
    for (int i = 0; i < region->stores.count; i++) stores[i] = &region->stores.items[i];
    body_store(body, region->stores.count, stores, streaming);
}
