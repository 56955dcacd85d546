// Builds loads and stores, lane by lane where the target has no instruction for them.
#include "kernel/build.h"

static bool has_masks(const Array *array, const Kernel *kernel) {
    int least = kernel->target->least_masked_size;
    return least && dtype_size(array->dtype) >= least;
}

// `pinned` keeps a load within the branch that makes it safe.
static Val plain_load(const Array *array, Val offset, int lanes, Val mask, bool pinned) {
    return k_inst(offset->kernel, (Inst){I_LOAD, .type = {array->dtype, lanes},
                                         .args = {offset, mask}, .imm = pinned, .array = array});
}

static void plain_store(InstKind kind, const Array *array, Val offset, Val value, Val mask) {
    k_inst(offset->kernel, (Inst){kind, .args = {offset, mask, value}, .array = array});
}

// The offset of one lane. Sums are taken apart, so that even steps never go through a vector.
static Val lane_offset(Val offsets, Val lane) {
    if (offsets->kind == I_OP && (offsets->op == OP_ADD || offsets->op == OP_MUL)) {
        Val a = offsets->args[0], b = offsets->args[1];
        bool simple = a->kind == I_SPLAT || b->kind == I_SPLAT || b->kind == I_CONST;
        if (simple) return k_op2(offsets->op, lane_offset(a, lane), lane_offset(b, lane));
    }
    return offsets->kind == I_LANES ? k_convert(lane, offsets->type.dtype)
                                    : k_extract(offsets, lane);
}

static Val all_lanes(Val mask) { return k_not(k_any(k_not(mask))); }

static Val consecutive(Val offset, int lanes) {
    return offset->type.lanes > 1
               ? offset
               : k_add(offset, k_lanes(offset->kernel, offset->type.dtype, lanes));
}

// Under a mask, through a small array: a loop is far less code than a test for each lane.
static Val load_some(const Array *array, Val offset, int lanes, Val mask) {
    Kernel *kernel = offset->kernel;
    const Array *found = k_array(kernel, SPACE_LOCAL, array->dtype, lanes, NULL);
    Val zero = k_int(kernel, 0), flags = k_convert(mask, KF_I32),
        offsets = consecutive(offset, lanes);
    Val lane = k_loop(zero, k_int(kernel, lanes), 1);
    Val at = k_select(k_convert(k_extract(flags, lane), KF_BOOL), lane_offset(offsets, lane), zero);
    plain_store(I_STORE, found, lane, plain_load(array, at, 1, NULL, false), NULL);
    k_end(lane);
    return plain_load(found, zero, lanes, NULL, false);
}

static Val load_each(const Array *array, Val offsets, bool pinned) {
    Kernel *kernel = offsets->kernel;
    Val result = k_splat(k_const(kernel, array->dtype, 0), offsets->type.lanes);
    for (int i = 0; i < offsets->type.lanes; i++) {
        Val lane = k_int(kernel, i);
        result =
            k_insert(result, lane, plain_load(array, lane_offset(offsets, lane), 1, NULL, pinned));
    }
    return result;
}

static Val load_all(const Array *array, Val offset, int lanes, bool pinned) {
    return offset->type.lanes > 1 ? load_each(array, offset, pinned)
                                  : plain_load(array, offset, lanes, NULL, pinned);
}

// ---- On a GPU each access has one predicate, and no load leaves the branch that it is in ----

static Val lane_mask(Val mask, Val lane) {
    mask = mask ? k_extract(mask, lane) : NULL;
    return mask && k_is(mask, 1) ? NULL : mask;
}

static bool is_one_access(Val offset, Val mask) {
    return offset->type.lanes == 1 &&
           (!mask || mask->type.lanes == 1 || mask->kind == I_SPLAT || mask->kind == I_CONST);
}

// With no branch, and into different registers, so that neither kind of load waits for the other.
static Val gpu_load(const Array *array, Val offset, int lanes, Val mask) {
    Kernel *kernel = offset->kernel;
    if (is_one_access(offset, mask))
        return plain_load(array, offset, lanes, lane_mask(mask, k_int(kernel, 0)), true);
    Val all = offset->type.lanes == 1 ? all_lanes(mask) : NULL;
    Val whole = all ? plain_load(array, offset, lanes, all, true) : NULL;
    Val each = k_splat(k_const(kernel, array->dtype, 0), lanes);
    if (all) mask = k_and(mask, k_not(all));
    for (int i = 0; i < lanes; i++) {
        Val lane = k_int(kernel, i), at = lane_offset(consecutive(offset, lanes), lane);
        each = k_insert(each, lane, plain_load(array, at, 1, lane_mask(mask, lane), true));
    }
    return all ? k_select(all, whole, each) : each;
}

static void gpu_store(const Array *array, Val offset, Val value, Val mask) {
    Kernel *kernel = offset->kernel;
    int lanes = value->type.lanes;
    if (is_one_access(offset, mask)) {
        plain_store(I_STORE, array, offset, value, lane_mask(mask, k_int(kernel, 0)));
        return;
    }
    Val branch = offset->type.lanes == 1 ? k_if(all_lanes(mask)) : NULL;
    if (branch) plain_store(I_STORE, array, offset, value, NULL);
    if (branch) k_else(branch);
    for (int i = 0; i < lanes; i++) {
        Val lane = k_int(kernel, i), at = lane_offset(consecutive(offset, lanes), lane);
        plain_store(I_STORE, array, at, k_extract(value, lane), lane_mask(mask, lane));
    }
    if (branch) k_end(branch);
}

// ---- Any target ----

Val k_load(const Array *array, Val offset, int lanes, Val mask) {
    if (offset->kernel->target->subgroup) return gpu_load(array, offset, lanes, mask);
    if (!mask || k_is(mask, 1)) return load_all(array, offset, lanes, false);
    if (lanes == 1)
        return load_all(array, k_select(k_any(mask), offset, k_whole(offset, 0)), 1, false);
    mask = k_splat(mask, lanes);
    if (offset->type.lanes == 1 && has_masks(array, offset->kernel))
        return plain_load(array, offset, lanes, mask, false);
    Val branch = k_if(all_lanes(mask)), whole = load_all(array, offset, lanes, true);
    k_else(branch);
    Val part = load_some(array, offset, lanes, mask);
    k_end(branch);
    return k_merge(branch, whole, part);
}

static void store_each(const Array *array, Val offsets, Val value, Val mask) {
    Kernel *kernel = offsets->kernel;
    if (!mask && value->type.lanes <= 16) {
        for (int i = 0; i < value->type.lanes; i++)
            k_store(array, lane_offset(offsets, k_int(kernel, i)),
                    k_extract(value, k_int(kernel, i)), NULL);
        return;
    }
    Val flags = mask ? k_convert(mask, KF_I32) : NULL;
    Val lane = k_loop(k_int(kernel, 0), k_int(kernel, value->type.lanes), 1);
    k_store(array, lane_offset(offsets, lane), k_extract(value, lane),
            flags ? k_convert(k_extract(flags, lane), KF_BOOL) : NULL);
    k_end(lane);
}

void k_store(const Array *array, Val offset, Val value, Val mask) {
    value = k_splat(value, MAX(value->type.lanes, offset->type.lanes));
    if (mask && k_is(mask, 1)) mask = NULL;
    if (offset->kernel->target->subgroup) {
        gpu_store(array, offset, value, mask);
    } else if (offset->type.lanes > 1) {
        store_each(array, offset, value, mask);
    } else if (!mask || (mask->type.lanes > 1 && has_masks(array, offset->kernel))) {
        plain_store(I_STORE, array, offset, value, mask);
    } else {
        Val branch = k_if(all_lanes(mask));
        plain_store(I_STORE, array, offset, value, NULL);
        k_else(branch);
        if (mask->type.lanes > 1)
            store_each(array, consecutive(offset, value->type.lanes), value, mask);
        k_end(branch);
    }
}

Val k_address(const Array *array, Val offset) {
    Type type = {array->space == SPACE_SHARED ? KF_U32 : KF_I64, 1};
    return k_inst(offset->kernel,
                  (Inst){I_ADDRESS, .type = type, .args = {offset}, .array = array});
}

void k_stream(const Array *array, Val offset, Val value) {
    int bytes =
        MIN(value->type.lanes * dtype_size(array->dtype), offset->kernel->target->vector_bytes);
    Val branch =
        k_if(k_eq(k_and(k_address(array, offset), k_whole(offset, bytes - 1)), k_whole(offset, 0)));
    plain_store(I_STREAM, array, offset, value, NULL);
    k_else(branch);
    plain_store(I_STORE, array, offset, value, NULL);
    k_end(branch);
}

void k_fence(Kernel *kernel) { k_inst(kernel, (Inst){I_FENCE}); }

void k_keep_order(Kernel *kernel) { k_inst(kernel, (Inst){I_HINT}); }
void k_make_room(Kernel *kernel) { k_inst(kernel, (Inst){I_HINT, .imm = true}); }

void k_prefetch(const Array *array, Val offset, int cache_level) {
    k_inst(offset->kernel,
           (Inst){I_PREFETCH, .args = {offset}, .imm = (Bits)cache_level, .array = array});
}
