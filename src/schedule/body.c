#include "schedule/body.h"

#include "kernel/math.h"
#include "schedule/formula.h"

#include <math.h>

// Hardware gives a NaN the payload of an operand or none, so arithmetic on widened bf16 keeps the
// low half of a NaN clear. A NaN that was only moved may be a signalling one; that rounds rightly
// too.
static bool is_tame(const bool *tame, const RValue *value) {
    if (!is_float(value->dtype) || value->dtype == KF_BF16) return true;
    if (value->kind == R_SCALAR) return !is_narrow(value->dtype);
    if (value->kind == R_CONST) return !isnan(bits_to_double(value->dtype, value->bits));
    if (value->kind == R_LOAD || is_narrow(value->dtype)) return false;
    if (value->kind == R_OP) {
        switch (value->op) {
        case OP_ADD:
        case OP_SUB:
        case OP_MUL:
        case OP_DIV:
        case OP_FMA:
        case OP_NEG:
        case OP_ABS:
        case OP_MIN:
        case OP_MAX:
        case OP_SELECT:
        case OP_CAST:
        case OP_SQRT:
        case OP_EXP:
        case OP_SIGMOID_DIVISOR: break;
        default: return false;
        }
    }
    for (int i = 0; i < 3 && value->args[i]; i++)
        if (!tame[value->args[i]->id]) return false;
    return true;
}

static void count_use(RValue *operand, void *uses) { ((int *)uses)[operand->id]++; }

void body_start(Body *body, Region *region, const ScheduleContext *context, int lane_axis) {
    Arena *arena = region->pool->arena;
    *body = (Body){region,
                   context,
                   .kernel = kernel_new(arena, context->target),
                   .lane_axis = lane_axis,
                   .lanes = 1,
                   .index_dtype = KF_I64,
                   .lead = expr_const(region->pool, 0)};
    body->built = NEW_ARRAY(arena, Built, region->values.count);
    body->kept = NEW_ARRAY(arena, Kept, region->values.count);
    body->tame = NEW_ARRAY(arena, bool, region->values.count);
    EACH (value, region->values) body->tame[(*value)->id] = is_tame(body->tame, *value);
    if (context->target->lacks_f64) body->formulas = find_formulas(region);
    body->uses = NEW_ARRAY(arena, int, region->values.count);
    EACH (value, region->values) region_operands(region, *value, count_use, body->uses);
    EACH (store, region->stores) region_store_operands(region, store, count_use, body->uses);
}

// ---- Parameters ----

static void **param(Body *body, Slot wanted) {
    uint64_t key[] = {wanted.kind, (uint64_t)wanted.source, (uintptr_t)wanted.size};
    void **slot = table_slot(&body->params, body->kernel->arena, key, sizeof key);
    if (!*slot) PUSH(body->kernel->arena, body->launch.slots, wanted);
    return slot;
}

Val body_size(Body *body, SlotKind kind, const Expr *size) {
    Slot wanted = {kind, .size = size};
    kf_dtype dtype = kind == SLOT_SIZE ? body->index_dtype : KF_U32;
    if (expr_is_const(size, &(int64_t){0}))
        return k_const(body->kernel, dtype,
                       bits_from_int(dtype, (int64_t)slot_size_bits(&wanted, NULL)));
    void **slot = param(body, wanted);
    const char *name = kind == SLOT_SIZE ? "size" : kind == SLOT_SHIFT ? "shift" : "multiplier";
    if (!*slot) *slot = k_named(k_param(body->kernel, dtype), name);
    return *slot;
}

Val body_scalar(Body *body, SlotKind kind, int source, kf_dtype dtype) {
    void **slot = param(body, (Slot){kind, source});
    if (!*slot) *slot = k_param(body->kernel, dtype == KF_BOOL ? KF_U8 : dtype);
    return k_convert(*slot, dtype);
}

const Array *body_buffer(Body *body, int buffer) {
    void **slot = param(body, (Slot){SLOT_BUFFER, buffer});
    if (*slot) return *slot;
    bool written = false;
    EACH (store, body->region->stores) written |= store->buffer == buffer;
    const Buffer *facts = &body->context->buffers[buffer];
    return *slot = (void *)k_named_array(k_binding(body->kernel, facts->dtype, written),
                                         facts->name ? facts->name : "between");
}

const Array *body_workspace(Body *body, SlotKind kind, kf_dtype dtype, const Expr *count) {
    ExprPool *pool = body->region->pool;
    const Expr *bytes = expr_scale(pool, expr_offset(pool, count, MAX_LANES), dtype_size(dtype));
    PUSH(pool->arena, body->launch.slots, (Slot){kind, 0, bytes});
    return k_named_array(k_binding(body->kernel, dtype, true), "partials");
}

// ---- Positions ----

void body_bind(Body *body, int axis, Val position) {
    body->axes[axis] = position;
    EACH (value, body->region->values)
        if ((*value)->axes >> axis & 1) body->built[(*value)->id] = (Built){0};
}

void body_bind_lanes(Body *body, Val first, int lanes, Val live) {
    body_bind(body, body->lane_axis, first);
    body->lanes = lanes;
    body->live = live;
    body->in_range = false;
}

// ---- Values ----

static bool is_built(const Body *body, const RValue *value) {
    const Built *built = &body->built[value->id];
    return built->value && built->scope->open;
}

typedef struct {
    Body *body;
    VEC(RValue *) met; // once for each use
} Side;

// Takes a use away, and goes on through a value that has none left: only this side needs it.
static void claim(RValue *value, void *context) {
    Side *side = context;
    Body *body = side->body;
    if (is_built(body, value)) return;
    PUSH(body->kernel->arena, side->met, value);
    if (--body->uses[value->id] == 0 && !body->kept[value->id].array && value->kind != R_REDUCE)
        region_operands(body->region, value, claim, side);
}

// Builds what a side shares with anything else. Within the side's branch it would be built again
// for each user, which doubles the code at every step of a chain of choices.
static void build_shared(Body *body, RValue *root) {
    Side side = {body};
    VEC(RValue *) shared = {0};
    claim(root, &side);
    EACH (value, side.met)
        if (body->uses[(*value)->id]) PUSH(body->kernel->arena, shared, *value);
    EACH (value, side.met) body->uses[(*value)->id]++;
    EACH (value, shared) body_value(body, *value);
}

// A side that no lane takes is skipped.
static Val choose(Body *body, const RValue *value) {
    Val test = body_value(body, value->args[0]), sides[2];
    if (test->kind == I_CONST) return body_value(body, value->args[test->imm ? 1 : 2]);
    for (int side = 0; side < 2; side++) build_shared(body, value->args[1 + side]);
    if (test->type.lanes == 1) {
        Val branch = k_if(test);
        sides[0] = body_value(body, value->args[1]);
        k_else(branch);
        sides[1] = body_value(body, value->args[2]);
        k_end(branch);
        return k_merge(branch, sides[0], sides[1]);
    }
    for (int side = 0; side < 2; side++) {
        Val branch = k_if(k_any(side ? k_not(test) : test));
        Val taken = body_value(body, value->args[1 + side]);
        k_end(branch);
        sides[side] = k_merge(branch, taken, k_whole(taken, 0));
    }
    return k_select(test, sides[0], sides[1]);
}

static Val check(Body *body, const RValue *value) {
    Val wrong = k_not(body_value(body, value->args[1]));
    if (value->mask) wrong = k_and(wrong, body_value(body, value->mask));
    if (wrong->type.lanes > 1) wrong = k_both(wrong, body->live);
    void **fault = param(body, (Slot){SLOT_FAULT});
    if (!*fault) *fault = (void *)k_named_array(k_binding(body->kernel, KF_I32, true), "fault");
    Val code = k_const(body->kernel, KF_I32, (Bits)value->source);
    Val branch = k_if(k_both(k_any(wrong), value->axes ? body->guard : NULL));
    if (body->kernel->target->subgroup)
        k_atomic(OP_MAX, *fault, k_int(body->kernel, 0), code);
    else
        k_store(*fault, k_int(body->kernel, 0), code, NULL);
    k_end(branch);
    return body_value(body, value->args[0]);
}

// x - max(x)
static bool is_nonpositive(const RValue *value) {
    if (value->kind != R_OP || value->op != OP_SUB) return false;
    const RValue *largest = value->args[1];
    return largest->kind == R_REDUCE && largest->op == OP_MAX && !largest->args[1] &&
           largest->args[0] == value->args[0];
}

// A NaN loses its payload, which makes it tame.
static Val scalar(Body *body, const RValue *value) {
    Val given = k_named(body_scalar(body, SLOT_SCALAR, value->source, value->dtype),
                        body->context->buffers[value->source].name);
    return is_float(value->dtype) && !is_narrow(value->dtype) && !body->kernel->target->has_bf16
               ? k_select(k_ne(given, given), k_real(given, NAN), given)
               : given;
}

// The x of 1 + erf(x), or NULL.
static const RValue *under_one_plus_erf(const RValue *value) {
    for (int i = 0; i < 2 && value->op == OP_ADD && value->dtype == KF_F32; i++) {
        const RValue *erf = value->args[i], *one = value->args[!i];
        if (erf->kind == R_OP && erf->op == OP_ERF && one->kind == R_CONST &&
            bits_to_double(KF_F32, one->bits) == 1)
            return erf->args[0];
    }
    return NULL;
}

// The graph has made it safe, but perhaps in another kernel, and a masked load gives any value.
static Val safe_divisor(Val divisor) {
    Val unsafe = k_eq(divisor, k_whole(divisor, 0));
    if (is_signed(divisor->type.dtype)) unsafe = k_or(unsafe, k_eq(divisor, k_whole(divisor, -1)));
    return k_select(unsafe, k_whole(divisor, 1), divisor);
}

static Val apply(Body *body, const RValue *value) {
    const RValue *x = body->kernel->target->has_exp2 ? under_one_plus_erf(value) : NULL;
    if (x && !body->kept[value->args[0]->id].array && !body->kept[value->args[1]->id].array)
        return math_one_plus_erf(body_value(body, x));
    Val args[3] = {body_value(body, value->args[0])};
    for (int i = 1; i < 3 && value->args[i]; i++) args[i] = body_value(body, value->args[i]);
    if (value->op == OP_CAST && value->dtype == KF_BF16 && value->args[0]->dtype == KF_F32 &&
        body->tame[value->args[0]->id])
        return k_cast_tame(args[0]);
    if (value->op == OP_CAST) return k_cast(args[0], value->dtype);
    if (value->op == OP_EXP && is_nonpositive(value->args[0])) return math_exp_nonpositive(args[0]);
    if ((value->op == OP_DIV || value->op == OP_REM) && !is_float(value->dtype))
        args[1] = safe_divisor(args[1]);
    if (value->op == OP_BITCAST) return k_bitcast(args[0], value->dtype);
    if (value->op == OP_FMA && !body->kernel->target->has_fma)
        return k_add(k_mul(args[0], args[1]), args[2]);
    return k_op(value->op, args[0], args[1], args[2]);
}

static Val from_host(Body *body, const RValue *value) {
    void **slot = param(body, (Slot){SLOT_FORMULA, value->id, .formula = value});
    if (!*slot) *slot = k_param(body->kernel, value->dtype == KF_BOOL ? KF_U8 : value->dtype);
    return k_convert(*slot, value->dtype);
}

static Val build(Body *body, const RValue *value) {
    if (body->formulas && body->formulas[value->id]) return from_host(body, value);
    if (body->kept[value->id].array) return kept_load(body, body->kept[value->id], value->dtype);
    Val range = body->formulas ? range_in_pairs(body, value) : NULL;
    if (range) return range;
    switch (value->kind) {
    case R_CONST: return k_const(body->kernel, value->dtype, value->bits);
    case R_SCALAR: return scalar(body, value);
    case R_INDEX: return body_index_lanes(body, value->index, KF_I64);
    case R_TEST: return body_test(body, value->index);
    case R_LOAD: return body_load(body, value);
    case R_OP: return apply(body, value);
    case R_CHOOSE: return choose(body, value);
    case R_CHECK: return check(body, value);
    default: fail(KF_INTERNAL, "internal error: a reduction is used before its pass");
    }
}

void body_define(Body *body, const RValue *value, Val result) {
    body->built[value->id] = (Built){result, body->kernel->current};
}

Val body_value(Body *body, const RValue *value) {
    if (!is_built(body, value)) body_define(body, value, build(body, value));
    return body->built[value->id].value;
}

typedef struct {
    Body *body;
    AxisSet axes;
    bool *seen;
} Hoist;

static void hoist(RValue *value, void *context) {
    Hoist *h = context;
    if (h->seen[value->id]) return;
    h->seen[value->id] = true;
    if (!(value->axes & h->axes))
        body_value(h->body, value);
    else if (value->kind == R_CHOOSE) // Its sides are only built where they are taken.
        hoist(value->args[0], h);
    else if (!h->body->kept[value->id].array && value->kind != R_REDUCE)
        region_operands(h->body->region, value, hoist, h);
}

void body_hoist(Body *body, const RValue *value, AxisSet axes) {
    hoist((RValue *)value,
          &(Hoist){body, axes, NEW_ARRAY(body->kernel->arena, bool, body->region->values.count)});
}
