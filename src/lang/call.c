// Calls, methods and attributes.
#include "lang/lower.h"

#include "base/spelling.h"

#include <string.h>

// PyTorch has these, so asking for one that the library lacks is no mistake in the text.
#define PYTORCH_FUNCTIONS "einsum nonzero masked_select unique bincount repeat_interleave"

static const struct {
    const char *method;
    kf_dtype dtype;
} cast_methods[] = {{"double", KF_F64}, {"float", KF_F32}, {"half", KF_F16},  {"bfloat16", KF_BF16},
                    {"long", KF_I64},   {"int", KF_I32},   {"short", KF_I16}, {"byte", KF_U8}};

// A function sees only those before it, so one may wrap the library function of its own name.
static const Definition *earlier_definition(const Lowering *lowering, const Syntax *call) {
    if (call->kind != SYNTAX_CALL) return NULL;
    const Definition *found = module_find(&lowering->module, call->text);
    return found && found->place.offset < lowering->scope->definition->place.offset ? found : NULL;
}

static bool is_in_place(const char *name) { return name[strlen(name) - 1] == '_'; }

bool has_effect(const Lowering *lowering, const Syntax *syntax) {
    if (syntax->kind != SYNTAX_CALL && syntax->kind != SYNTAX_METHOD) return false;
    const Definition *definition = earlier_definition(lowering, syntax);
    if (!definition) return is_in_place(syntax->text);
    EACH (parameter, definition->parameters)
        if (parameter->role == KF_MUT) return true;
    return !definition->result && !definition->outputs.count;
}

Value updated_in_place(Graph *graph, Value target, Value result) {
    Tensor old = target.node, node = value_node(graph, &result);
    if ((is_float(node->dtype) && !is_float(old->dtype)) ||
        (node->dtype != KF_BOOL && old->dtype == KF_BOOL))
        fail(KF_BAD_INPUT, "the result is %s, which cannot be stored in %s",
             dtype_name(node->dtype), dtype_name(old->dtype));
    result = value_tensor(node_broadcast(node_cast(node, old->dtype), &old->shape));
    return target.storage ? CALL(graph, "copy_", target, result) : result;
}

static void consider_function(const Function *function, void *spelling) {
    spelling_consider(spelling, function->names);
}

static _Noreturn void no_such_function(const Lowering *lowering, const Syntax *call) {
    const char *name = call->text;
    if (module_find(&lowering->module, name))
        fail(KF_BAD_INPUT,
             call->kind == SYNTAX_METHOD ? "'%s' is a function of this file, not a method"
                                         : "'%s' can be called only by functions that follow it",
             name);
    if (word_among(name, PYTORCH_FUNCTIONS))
        fail(KF_UNSUPPORTED, "kernfuse does not have PyTorch's '%s'", name);
    Spelling spelling = {lowering->source->arena, name};
    EACH (definition, lowering->module.definitions)
        if (*definition != lowering->scope->definition)
            spelling_consider(&spelling, (*definition)->name);
    for_each_function(consider_function, &spelling);
    fail(KF_BAD_INPUT, "there is no function named '%s'%s", name, spelling_hint(&spelling));
}

// What Python and the tensor class offer beside the library's functions.
static Value call_builtin(const Lowering *lowering, const Syntax *call, const Value *args) {
    Graph *graph = lowering->graph;
    const char *name = call->text;
    int count = call->parts.count;
    if (!count || args[0].keyword) no_such_function(lowering, call);
    if (count == 1 && !strcmp(name, "len"))
        return args[0].kind == VALUE_LIST ? value_int(graph, args[0].count)
                                          : CALL(graph, "size", args[0], value_int(graph, 0));
    if (count == 2 && !strcmp(name, "ceil_div"))
        return CALL(graph, "floor_divide",
                    CALL(graph, "add", args[0], CALL(graph, "sub", args[1], value_int(graph, 1))),
                    args[1]);
    if (count == 1 && call->kind == SYNTAX_METHOD) {
        if (!strcmp(name, "dim")) return value_int(graph, CALL(graph, "size", args[0]).count);
        for (int i = 0; i < COUNT_OF(cast_methods); i++)
            if (!strcmp(name, cast_methods[i].method))
                return CALL(graph, dtype_name(cast_methods[i].dtype), args[0]);
    }
    const char *plain = arena_string(lowering->source->arena, name, strlen(name) - 1);
    if (!is_in_place(name) || !function_exists(plain)) no_such_function(lowering, call);
    if (!args[0].storage)
        fail(KF_BAD_INPUT, "'%s' works only on a `mut` parameter or a view of one: use '%s'", name,
             plain);
    Value result = graph_call(graph, plain, count, args);
    if (result.storage && result.node != value_refreshed(graph, args[0]).node)
        fail(KF_UNSUPPORTED, "a tensor's layout cannot change in place: use '%s'", plain);
    return updated_in_place(graph, args[0], result);
}

Value evaluate_call(Lowering *lowering, const Syntax *call) {
    Arena *arena = lowering->source->arena;
    int count = call->parts.count;
    Value *args = NEW_ARRAY(arena, Value, count);
    for (int i = 0; i < count; i++) {
        args[i] = evaluate(lowering, call->parts.items[i]);
        args[i].keyword = call->parts.items[i]->keyword;
    }
    move_to(lowering, call->place);
    const Definition *definition = earlier_definition(lowering, call);
    if (definition) return lower_inlined(lowering, definition, count, args);
    if (!function_exists(call->text)) return call_builtin(lowering, call, args);
    if (call->kind == SYNTAX_METHOD && !strcmp(call->text, "where") && count > 1 &&
        !args[1].keyword) { // x.where(condition, y) is where(condition, x, y).
        Value self = args[0];
        args[0] = args[1];
        args[1] = self;
    }
    Value result = graph_call(lowering->graph, call->text, count, args);
    if (result.kind == VALUE_LIST &&
        word_among(call->text, "min max sort topk kthvalue median nanmedian mode cummax cummin"))
        *table_slot(&lowering->extremes, arena, &result.items, sizeof(Value *)) = lowering;
    return result;
}

static Value reversed_dimensions(Graph *graph, Value x) {
    int rank = x.node->shape.rank;
    Dims order = {0};
    for (int d = rank - 1; d >= 0; d--) dims_append(&order, expr_const(&graph->pool, d));
    return CALL(graph, "permute", x, value_shape(graph, &order));
}

Value evaluate_attribute(Lowering *lowering, const Syntax *attribute) {
    Graph *graph = lowering->graph;
    const char *name = attribute->text;
    Value x = evaluate(lowering, attribute->parts.items[0]);
    move_to(lowering, attribute->place);
    Spelling spelling = {lowering->source->arena, name};
    if (x.kind == VALUE_LIST && table_find(&lowering->extremes, &x.items, sizeof(Value *))) {
        if (word_among(name, "values indices")) return x.items[*name == 'i'];
        spelling_consider(&spelling, "values indices");
    } else if (x.kind == VALUE_TENSOR) {
        if (!strcmp(name, "shape")) return value_shape(graph, &x.node->shape);
        if (!strcmp(name, "dtype")) return value_dtype(x.node->dtype);
        if (!strcmp(name, "ndim")) return value_int(graph, x.node->shape.rank);
        if (!strcmp(name, "T")) return reversed_dimensions(graph, x);
        if (!strcmp(name, "mT"))
            return CALL(graph, "transpose", x, value_int(graph, -2), value_int(graph, -1));
        if (function_exists(name)) fail(KF_BAD_INPUT, "'%s' is a method: write .%s()", name, name);
        spelling_consider(&spelling, "shape dtype ndim T mT");
    }
    fail(KF_BAD_INPUT, "%s has no attribute '%s'%s", value_kind_name(&x), name,
         spelling_hint(&spelling));
}
