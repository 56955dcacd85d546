// Calls in kernels: the functions that only kernels have, and the way to all others.
#include "lang/kernel.h"

#include "base/spelling.h"

#include <string.h>

typedef struct {
    Writer *w;
    int variant, count;
    const Item *args;
    const View **view; // for a result that is one
} Use;

#define BUILTIN(name) static Val name(Use use)

static Val argument(Use use, int at) { return number_of(use.w, use.args[at]); }

// ---- Threads that work together ----

static Val met(Writer *w, Val inst) {
    PUSH(w->arena, w->meetings, (Meeting){inst, w->source->at});
    return inst;
}

BUILTIN(barrier) {
    met(use.w, k_inst(use.w->kernel, (Inst){I_BARRIER, .imm = BARRIER_BLOCK}));
    return NULL;
}

void require_whole_subgroups(const Writer *w) {
    const Kernel *kernel = w->kernel;
    int width = kernel->target->subgroup;
    if (kernel->block_size[0] % width)
        fail(KF_UNSUPPORTED,
             "a block of %d threads is not made of whole subgroups, which have %d threads on %s",
             kernel->block_size[0], width, kernel->target->isa);
}

// Every target moves 32 bits at a time.
static Val exchange(Writer *w, Exchange how, Val value, Val lane) {
    Kernel *kernel = w->kernel;
    kf_dtype dtype = value->type.dtype;
    int width = kernel->target->subgroup;
    require_whole_subgroups(w);
    if (width == 1) return value;
    if (value->type.lanes > 1) {
        Val result = value;
        for (int i = 0; i < value->type.lanes; i++) {
            Val at = k_int(kernel, i);
            result = k_insert(result, at, exchange(w, how, k_extract(value, at), lane));
        }
        return result;
    }
    if (dtype_size(dtype) == 4) return met(w, k_exchange(how, value, lane));
    kf_dtype word = integer_dtype(dtype_size(dtype), false);
    Val bits = dtype == KF_BOOL ? k_convert(value, word) : k_bitcast(value, word);
    Val moved = k_convert(exchange(w, how, k_convert(bits, KF_U32), lane), word);
    if (word == KF_U64)
        moved = k_or(
            moved,
            k_shl(k_convert(exchange(w, how, k_convert(k_shr(bits, 32), KF_U32), lane), word), 32));
    return dtype == KF_BOOL ? k_convert(moved, dtype) : k_bitcast(moved, dtype);
}

// An exchange says so, and its result goes unused.
void require_whole_subgroup_here(Writer *w) {
    Val zero = k_const(w->kernel, KF_I32, 0);
    exchange(w, EXCHANGE_FROM, zero, zero);
}

enum { SHUFFLE_FROM, SHUFFLE_XOR, SHUFFLE_UP, SHUFFLE_DOWN };

BUILTIN(shuffle) {
    Writer *w = use.w;
    Val value = argument(use, 0), lane = integer_of(w, use.args[1], "a lane");
    Val last = k_whole(lane, w->kernel->target->subgroup - 1);
    if (use.variant >= SHUFFLE_UP) {
        Val own = subgroup_position(w, "lane"),
            from = k_op2(use.variant == SHUFFLE_UP ? OP_SUB : OP_ADD, own, lane);
        lane = k_select(k_eq(k_and(from, last), from), from, own);
    }
    return exchange(w, use.variant == SHUFFLE_XOR ? EXCHANGE_XOR : EXCHANGE_FROM, value,
                    k_convert(k_and(lane, last), KF_I32));
}

BUILTIN(across_subgroup) {
    Writer *w = use.w;
    Op op = (Op)use.variant;
    Val value = argument(use, 0), total = k_cast(value, reduction_dtype(op, value->type.dtype));
    for (int apart = w->kernel->target->subgroup / 2; apart; apart /= 2)
        total = k_op2(op, total,
                      exchange(w, EXCHANGE_XOR, total, k_const(w->kernel, KF_I32, (Bits)apart)));
    *table_slot(&w->agreed, w->arena, &total, sizeof(Val)) = total;
    return reduction_result(op, total, value->type.dtype);
}

BUILTIN(atomic) {
    const View *view = use.args[0].view;
    if (!view || view->rank)
        fail(KF_BAD_INPUT, "an atomic takes one element of an array, such as counts[i]");
    return atomic_view(use.w, view, (Op)use.variant, use.args[1]);
}

// ---- Tiles ----

BUILTIN(tile) {
    Val rows = integer_of(use.w, use.args[0], "a tile's rows");
    *use.view = make_tile(use.w, rows, integer_of(use.w, use.args[1], "a tile's columns"));
    return NULL;
}

BUILTIN(transpose) {
    *use.view = transposed_view(use.w, use.args[0]);
    return NULL;
}

enum { TILE_LOAD, TILE_STORE, TILE_MMA };

BUILTIN(on_tile) {
    if (use.variant == TILE_MMA)
        multiply_into_tile(use.w, use.args);
    else
        move_tile(use.w, use.args[0], use.args[1], use.variant == TILE_STORE);
    return NULL;
}

// ---- Vectors ----

// The dtype is the one that arithmetic would give.
BUILTIN(vector) {
    Writer *w = use.w;
    Item *parts = NEW_ARRAY(w->arena, Item, use.count);
    Value *kinds = NEW_ARRAY(w->arena, Value, use.count);
    bool typed = false;
    for (int i = 0; i < use.count; i++) {
        parts[i] = value_is_numeric(&use.args[i].literal) ? use.args[i] : item_of(argument(use, i));
        kinds[i] = parts[i].val ? value_tensor(node_const(w->library, parts[i].val->type.dtype, 0))
                                : parts[i].literal;
        typed |= parts[i].val != NULL;
    }
    kf_dtype dtype = result_dtype(w->library, use.count, kinds);
    return make_vector(w, dtype == KF_F64 && !typed ? KF_F32 : dtype, 0, use.count, parts);
}

BUILTIN(broadcast) {
    Val value = argument(use, 0), lanes = integer_of(use.w, use.args[1], "the number of lanes");
    if (lanes->kind != I_CONST || !is_vector_width((int64_t)lanes->imm))
        fail(KF_BAD_INPUT, "the number of lanes must be 2, 4, 8 or 16, and known at compile time");
    return make_vector(use.w, value->type.dtype, (int)lanes->imm, 1, &(Item){value});
}

BUILTIN(across_lanes) { return reduce_lanes((Op)use.variant, argument(use, 0)); }
BUILTIN(magnitude) { return vector_magnitude(argument(use, 0)); }
BUILTIN(normalize) { return vector_normalize(argument(use, 0)); }

BUILTIN(dot) {
    Val first = argument(use, 0);
    return vector_dot(first, argument(use, 1));
}

// ---- Numbers ----

BUILTIN(length) {
    const View *view = use.args[0].view;
    if (view && view->rank) return view->sizes[0];
    int lanes = argument(use, 0)->type.lanes;
    if (lanes == 1) fail(KF_BAD_INPUT, "a scalar has no length");
    return k_int(use.w->kernel, lanes);
}

BUILTIN(extreme) {
    if (use.count == 1) return across_lanes(use);
    Item best = use.args[0];
    for (int i = 1; i < use.count; i++)
        best = APPLY(use.w, use.variant == OP_MIN ? "minimum" : "maximum", best, use.args[i]);
    return number_of(use.w, best);
}

BUILTIN(ceil_div) {
    Writer *w = use.w;
    Item rest = APPLY(w, "sub", use.args[1], (Item){.literal = value_int(w->library, 1)});
    return number_of(w, APPLY(w, "floor_divide", APPLY(w, "add", use.args[0], rest), use.args[1]));
}

BUILTIN(fused) {
    Writer *w = use.w;
    Item items[3];
    for (int i = 0; i < 3; i++)
        items[i] = use.args[i].view ? item_of(argument(use, i)) : use.args[i];
    Val plain = number_of(w, APPLY(w, "add", APPLY(w, "mul", items[0], items[1]), items[2])), x[3];
    kf_dtype dtype = plain->type.dtype;
    if (!is_float(dtype)) return plain;
    for (int i = 0; i < 3; i++)
        x[i] = k_cast(number_like(w, items[i], dtype), compute_dtype(dtype));
    return k_cast(k_fma(x[0], x[1], x[2]), dtype);
}

BUILTIN(reinterpret) {
    Val value = argument(use, 0);
    kf_dtype dtype = use.args[1].literal.dtype;
    if (use.args[1].literal.kind != VALUE_DTYPE ||
        !op_accepts(OP_BITCAST, dtype, &value->type.dtype))
        fail(KF_BAD_INPUT, "view takes a numeric dtype of the same size as %s",
             dtype_name(value->type.dtype));
    return k_bitcast(value, dtype);
}

enum { SOME = -1 };

static const struct {
    const char *name;
    int arity;
    Val (*build)(Use use);
    int variant;
} builtins[] = {
    {"barrier", 0, barrier},
    {"shuffle", 2, shuffle, SHUFFLE_FROM},
    {"shuffle_xor", 2, shuffle, SHUFFLE_XOR},
    {"shuffle_up", 2, shuffle, SHUFFLE_UP},
    {"shuffle_down", 2, shuffle, SHUFFLE_DOWN},
    {"subgroup_sum", 1, across_subgroup, OP_ADD},
    {"subgroup_min", 1, across_subgroup, OP_MIN},
    {"subgroup_max", 1, across_subgroup, OP_MAX},
    {"subgroup_any", 1, across_subgroup, OP_OR},
    {"subgroup_all", 1, across_subgroup, OP_AND},
    {"atomic_add", 2, atomic, OP_ADD},
    {"atomic_min", 2, atomic, OP_MIN},
    {"atomic_max", 2, atomic, OP_MAX},
    {"atomic_and", 2, atomic, OP_AND},
    {"atomic_or", 2, atomic, OP_OR},
    {"atomic_xor", 2, atomic, OP_XOR},
    {"tile", 2, tile},
    {"tile_load", 2, on_tile, TILE_LOAD},
    {"tile_store", 2, on_tile, TILE_STORE},
    {"tile_mma", 3, on_tile, TILE_MMA},
    {"transpose", 1, transpose},
    {"vector", SOME, vector},
    {"broadcast", 2, broadcast},
    {"sum", 1, across_lanes, OP_ADD},
    {"any", 1, across_lanes, OP_OR},
    {"all", 1, across_lanes, OP_AND},
    {"min", SOME, extreme, OP_MIN},
    {"max", SOME, extreme, OP_MAX},
    {"dot", 2, dot},
    {"magnitude", 1, magnitude},
    {"normalize", 1, normalize},
    {"len", 1, length},
    {"ceil_div", 2, ceil_div},
    {"fma", 3, fused},
    {"view", 2, reinterpret},
};

static int find_builtin(const char *name) {
    for (int i = 0; i < COUNT_OF(builtins); i++)
        if (!strcmp(builtins[i].name, name)) return i;
    return -1;
}

bool is_command(const Syntax *syntax) {
    int row = syntax->kind == SYNTAX_CALL || syntax->kind == SYNTAX_METHOD
                  ? find_builtin(syntax->text)
                  : -1;
    return row >= 0 && (builtins[row].build == barrier || builtins[row].build == atomic ||
                        builtins[row].build == on_tile);
}

static void consider_function(const Function *function, void *spelling) {
    if (function->formula) spelling_consider(spelling, function->names);
}

static _Noreturn void no_such_function(Writer *w, const char *name) {
    if (function_exists(name))
        fail(KF_BAD_INPUT, "'%s' works on whole tensors, so only a `fn` can call it", name);
    if (word_among(name, "range unroll")) fail(KF_BAD_INPUT, "'%s' is only for `for` loops", name);
    Spelling spelling = {w->arena, name};
    for (int i = 0; i < COUNT_OF(builtins); i++) spelling_consider(&spelling, builtins[i].name);
    for_each_function(consider_function, &spelling);
    fail(KF_BAD_INPUT, "kernels have no function named '%s'%s", name, spelling_hint(&spelling));
}

Item evaluate_kernel_call(Writer *w, const Syntax *call) {
    const char *name = call->text;
    int count = call->parts.count, row = find_builtin(name);
    Type type = {0};
    bool constructs = parse_vector_type(name, &type), is_own = constructs || row >= 0;
    if (!is_own && !function_is_elementwise(name)) no_such_function(w, name);
    Item *args = NEW_ARRAY(w->arena, Item, count);
    const char **keywords = NEW_ARRAY(w->arena, const char *, count);
    for (int i = 0; i < count; i++) {
        const Syntax *part = call->parts.items[i];
        args[i] = (!i && is_command(call) ? evaluate_place : evaluate_item)(w, part);
        keywords[i] = part->keyword;
        if (is_own && part->keyword) fail(KF_BAD_INPUT, "'%s' takes no keyword arguments", name);
    }
    w->source->at = call->place;
    if (call->kind == SYNTAX_METHOD && !strcmp(name, "where"))
        fail(KF_BAD_INPUT, "in a kernel, write where(condition, a, b)");
    if (!is_own) return apply_function(w, name, count, args, keywords);
    if (constructs) return item_of(make_vector(w, type.dtype, type.lanes, count, args));
    int arity = builtins[row].arity;
    if (arity == SOME && !count) fail(KF_BAD_INPUT, "'%s' takes at least one argument", name);
    if (arity != SOME && count != arity)
        fail(KF_BAD_INPUT, "'%s' takes %d argument%s, not %d", name, arity, arity == 1 ? "" : "s",
             count);
    Item result = {0};
    result.val = builtins[row].build((Use){w, builtins[row].variant, count, args, &result.view});
    return result;
}
