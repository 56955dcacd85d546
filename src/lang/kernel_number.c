// Arithmetic in kernels. The function library writes its formula for tensors of rank 0, and that
// is turned into instructions, so every operator means what it does in a `fn`.
#include "lang/kernel.h"

#include "base/spelling.h"

const char *type_string(Writer *w, Type type) {
    if (type.lanes == 1) return dtype_name(type.dtype);
    return formatted(w->arena, "%sx%d", dtype_name(type.dtype), type.lanes);
}

void check_at_run_time(Writer *w, Val fine, Fault kind) {
    if (k_is(fine, true)) return;
    Val fault = w->flow.fault, none = k_whole(fault, FAULT_NONE);
    Val code = k_whole(fault, fault_at(kind, w->source->at.line, w->source->at.column));
    if (fine->type.lanes > 1) fine = reduce_lanes(OP_AND, fine);
    w->flow.fault = k_select(fine, fault, fault == none ? code : k_greater(fault, code));
}

// ---- Nodes to instructions ----

typedef struct {
    Writer *w;
    const Val *operands; // what scalar nodes stand for; NULL in the launching graph
    Table done;
    int depth;
} Translation;

static Val translate(Translation *t, Tensor node);

static Val translate_op(Translation *t, Tensor node) {
    Val args[3] = {0};
    for (int i = 0; i < op_info[node->op].arity; i++) args[i] = translate(t, node->args[i]);
    ENSURE(args[0]);
    if (node->op == OP_CAST) return k_cast(args[0], node->dtype);
    if (node->op == OP_BITCAST) return k_bitcast(args[0], node->dtype);
    if (node->op == OP_FMA && !t->w->kernel->target->has_fma)
        return k_add(k_mul(args[0], args[1]), args[2]);
    return range_op(&t->w->ranges, node->op, args[0], args[1], args[2]);
}

static Val translate_kind(Translation *t, Tensor node) {
    Writer *w = t->w;
    switch (node->kind) {
    case NODE_CONST: return k_const(w->kernel, node->dtype, node->bits);
    case NODE_INDEX: return fed_size(w, node->index);
    case NODE_SCALAR:
        return t->operands ? t->operands[node->arg]
                           : fed_parameter(w, (Feed){FEED_SCALAR, node->arg}, node->dtype);
    case NODE_CHECK:
        check_at_run_time(w, translate(t, node->args[1]), FAULT_DIVISION);
        return translate(t, node->args[0]);
    default: ENSURE(node->kind == NODE_OP); return translate_op(t, node);
    }
}

static Val translate(Translation *t, Tensor node) {
    void **slot = table_slot(&t->done, t->w->arena, &node, sizeof(Tensor));
    if (*slot) return *slot;
    if (++t->depth > MAX_DEPTH)
        fail(KF_UNSUPPORTED, "a scalar may be computed by at most %d operations in a row",
             MAX_DEPTH);
    *slot = translate_kind(t, node);
    t->depth--;
    return *slot;
}

Val captured_value(Writer *w, Tensor node) {
    if (w->kernel->target->lacks_f64 && node->kind == NODE_OP)
        return fed_parameter(w, (Feed){FEED_NUMBER, .number = node}, node->dtype);
    return translate(&(Translation){w}, node);
}

// ---- Items as numbers ----

// Bool, integer or float.
static int kind_of(kf_dtype dtype) { return dtype == KF_BOOL ? 0 : is_float(dtype) ? 2 : 1; }

static bool fits(Tensor literal, kf_dtype dtype) {
    if (!is_integer(literal->dtype) || !is_integer(dtype)) return true;
    int64_t value = (int64_t)literal->bits;
    return bits_to_int(dtype, bits_from_int(dtype, value)) == value &&
           (value >= 0 || is_signed(dtype));
}

Val number_like(Writer *w, Item item, kf_dtype dtype) {
    if (item.val) return item.val;
    if (item.view) return load_view(w, item.view);
    if (!value_is_numeric(&item.literal))
        fail(KF_BAD_INPUT, "expected a number, not %s", value_kind_name(&item.literal));
    Tensor literal = value_node(w->library, &item.literal);
    if (kind_of(literal->dtype) > kind_of(dtype))
        dtype = is_float(literal->dtype) ? KF_F32 : KF_I64;
    if (!fits(literal, dtype))
        fail(KF_BAD_INPUT, "%lld does not fit in %s", (long long)literal->bits, dtype_name(dtype));
    return k_const(w->kernel, dtype, bits_cast(dtype, literal->dtype, literal->bits));
}

Val number_of(Writer *w, Item item) { return number_like(w, item, KF_BOOL); }

Val number_stored_as(Writer *w, Item item, kf_dtype dtype) {
    Val value = number_like(w, item, dtype);
    if (kind_of(value->type.dtype) > kind_of(dtype))
        fail(KF_BAD_INPUT, "%s cannot be stored as %s without a cast: write %s(...)",
             dtype_name(value->type.dtype), dtype_name(dtype), dtype_name(dtype));
    return k_cast(value, dtype);
}

// ---- Functions ----

// PyTorch has no common dtype for i64 and u16 or u32, but positions and sizes must mix with them.
// Nor may a comparison wrap its literal.
static void widen_integers(Writer *w, const char *name, int count, const Item *args,
                           Val *operands) {
    bool compares = word_among(name, "eq ne lt le gt ge");
    for (int i = 0; i < count; i++) {
        kf_dtype dtype = operands[i] ? operands[i]->type.dtype : KF_BOOL;
        for (int j = 0; j < count && is_integer(dtype) && dtype_size(dtype) < 8; j++) {
            bool wide = operands[j] ? operands[j]->type.dtype == KF_I64 && !is_signed(dtype)
                                    : compares && args[j].literal.integer &&
                                          !fits(value_node(w->library, &args[j].literal), dtype);
            if (wide) operands[i] = k_convert(operands[i], KF_I64);
        }
    }
}

Item apply_function(Writer *w, const char *name, int count, const Item *args,
                    const char *const *keywords) {
    Val *operands = NEW_ARRAY(w->arena, Val, count);
    Value *values = NEW_ARRAY(w->arena, Value, count);
    int lanes = 1;
    for (int i = 0; i < count; i++) {
        if (!args[i].val && !args[i].view) continue;
        int own = (operands[i] = number_of(w, args[i]))->type.lanes;
        if (own > 1 && lanes > 1 && own != lanes)
            fail(KF_BAD_INPUT, "a vector of %d lanes does not go with one of %d", lanes, own);
        lanes = MAX(lanes, own);
    }
    widen_integers(w, name, count, args, operands);
    for (int i = 0; i < count; i++) {
        values[i] = args[i].literal;
        if (operands[i])
            values[i] = value_tensor(
                node_add(w->library, (Node){NODE_SCALAR, operands[i]->type.dtype, .arg = i}));
        values[i].keyword = keywords ? keywords[i] : NULL;
    }
    Value result = graph_call(w->library, name, count, values);
    if (result.kind != VALUE_TENSOR && (!result.node || result.node->kind == NODE_CONST))
        return (Item){.literal = result};
    return item_of(k_splat(translate(&(Translation){w, operands}, result.node), lanes));
}
