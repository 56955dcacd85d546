// Finds a function, and matches a call's arguments to its signature.
#include "graph/function.h"

#include "graph/elementwise.h"

#include <stdlib.h>
#include <string.h>

void for_each_function(void (*visit)(const Function *function, void *context), void *context) {
    static const Function *const tables[] = {
        arithmetic_functions,  activation_functions, view_functions,       joining_functions,
        reduction_functions,   norm_functions,       creation_functions,   contraction_functions,
        convolution_functions, attention_functions,  selection_functions,  pooling_functions,
        resample_functions,    loss_functions,       fractional_functions, scatter_functions,
        scan_functions,        sort_functions,       random_functions};
    for (int t = 0; t < COUNT_OF(tables); t++)
        for (const Function *row = tables[t]; row->names; row++) visit(row, context);
    for (int op = 0; op < OP_COUNT; op++) {
        if (!(op_info[op].flags & OPF_PUBLIC)) continue;
        Function row = math_function((Op)op);
        visit(&row, context);
    }
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        Function row = cast_function((kf_dtype)dtype);
        visit(&row, context);
    }
}

typedef struct {
    const char *name;
    Function found;
} Lookup;

static void match_name(const Function *function, void *context) {
    Lookup *lookup = context;
    size_t length = strlen(lookup->name);
    for (const char *word = function->names; *word; word += *word == ' ') {
        size_t size = strcspn(word, " ");
        if (size == length && !memcmp(word, lookup->name, size)) lookup->found = *function;
        word += size;
    }
}

static Function find_function(const char *name) {
    Lookup lookup = {name};
    for_each_function(match_name, &lookup);
    return lookup.found;
}

bool function_exists(const char *name) { return find_function(name).names != NULL; }

bool function_is_elementwise(const char *name) {
    static const char *const composed[] = {"square", "where", "softsign", "tanhshrink", "to"};
    for (int i = 0; i < COUNT_OF(composed); i++)
        if (!strcmp(name, composed[i])) return true;
    return find_function(name).formula || dtype_parse(name, &(kf_dtype){0});
}

// Signatures write numbers as digits with at most a point or a power of ten, read here without
// strtod, which follows the host's locale.
static Value default_value(Graph *graph, const char *text) {
    if (!strcmp(text, "none")) return (Value){0};
    if (!strcmp(text, "true") || !strcmp(text, "false")) return value_bool(graph, *text == 't');
    if (*text == '\'')
        return value_string(graph, arena_string(&graph->arena, text + 1, strlen(text) - 2));
    char *end;
    long whole = strtol(text, &end, 10);
    if (!*end) return value_int(graph, whole);
    long digits = strtol(end + 1, NULL, 10);
    double scale = 1;
    for (long i = *end == 'e' ? -digits : (long)strlen(end + 1); i > 0; i--) scale *= 10;
    return value_float(graph, *end == 'e' ? (double)whole / scale
                                          : (double)whole + (double)digits / scale);
}

typedef struct {
    Call call;
    int count;
    const Value *given;
    Value result;
} Application;

// Splits the signature into call->names and `defaults`, and returns which one is starred, or -1.
static int read_signature(Call *call, const char **defaults) {
    const char *signature = call->function->signature;
    char *rest = NULL, *copy = arena_string(&call->graph->arena, signature, strlen(signature));
    int starred = -1;
    for (char *word = strtok_r(copy, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        char *equals = strchr(word, '=');
        if (equals) *equals = 0;
        if (*word == '*') starred = call->count;
        ENSURE(call->count < MAX_PARAMS);
        defaults[call->count] = equals ? equals + 1 : NULL;
        call->optional[call->count] = equals && strchr("n'", equals[1]);
        call->names[call->count++] = word + (*word == '*');
    }
    return starred;
}

static int keyword_position(const Call *call, const char *keyword) {
    for (int at = 0; at < call->count; at++)
        if (!strcmp(call->names[at], keyword)) return at;
    fail(KF_BAD_INPUT, "no argument is named '%s'; it takes (%s)", keyword,
         call->function->signature);
}

static void match_arguments(Call *call, int count, const Value *given) {
    const char *defaults[MAX_PARAMS] = {0};
    int starred = read_signature(call, defaults), positional = 0;
    bool filled[MAX_PARAMS] = {0};
    while (positional < count && !given[positional].keyword) positional++;
    for (int i = 0; i < count; i++) {
        Value value = given[i];
        if (i > positional && !value.keyword)
            fail(KF_BAD_INPUT, "a positional argument follows a keyword argument");
        int at = value.keyword ? keyword_position(call, value.keyword) : i;
        if (at >= call->count)
            fail(KF_BAD_INPUT, "too many arguments; it takes (%s)", call->function->signature);
        if (filled[at]) fail(KF_BAD_INPUT, "'%s' is given twice", call->names[at]);
        if (at == starred && i < positional && value.kind == VALUE_INT) {
            value = value_list(call->graph, positional - i, &given[i]);
            i = positional - 1;
        }
        value.keyword = NULL;
        call->args[at] = value_refreshed(call->graph, value);
        filled[at] = true;
    }
    for (int at = 0; at < call->count; at++) {
        if (filled[at]) continue;
        if (!defaults[at])
            fail(KF_BAD_INPUT, "'%s' is missing; it takes (%s)", call->names[at],
                 call->function->signature);
        call->args[at] = default_value(call->graph, defaults[at]);
    }
}

// Whether a view of row-major `storage` steps evenly along each of its dimensions.
static bool has_strides(Tensor view, Tensor storage) {
    ExprPool *pool = &view->graph->pool;
    Dims coords = node_position(view->graph, &view->shape);
    Tensor node = view;
    for (; node != storage && node->kind == NODE_VIEW; node = node->args[0])
        coords = view_source(pool, node, &coords);
    const Expr *offset = shape_flatten(pool, &node->shape, &coords);
    for (int d = 0; d < view->shape.rank; d++)
        if (!expr_stride(pool, offset, view->axes[d])) return false;
    return true;
}

static Value with_storage(const Call *call, Value result) {
    const Value *source = &call->args[0];
    int flags = call->function->flags;
    if (!source->storage || !flags || result.storage) return result;
    if (result.kind == VALUE_LIST) {
        Value *items = NEW_ARRAY(&call->graph->arena, Value, result.count);
        for (int i = 0; i < result.count; i++) items[i] = with_storage(call, result.items[i]);
        result.items = items;
    } else if (result.kind == VALUE_TENSOR) {
        bool shares = flags & FN_VIEW || (flags & FN_SAME && result.node == source->node) ||
                      (flags & FN_RESHAPE && has_strides(result.node, source->storage));
        if (shares) result.storage = source->storage;
    }
    return result;
}

static void apply(void *context) {
    Application *application = context;
    Call *call = &application->call;
    match_arguments(call, application->count, application->given);
    application->result =
        value_detached(call->graph, with_storage(call, call->function->build(call)));
}

Value graph_call(Graph *graph, const char *name, int count, const Value *args) {
    Function function = find_function(name);
    if (!function.names) fail(KF_UNSUPPORTED, "there is no function named '%s'", name);
    Application application = {{graph, &function}, count, args};
    if (graph->label) { // One function built from another keeps the name that the user wrote.
        apply(&application);
        return application.result;
    }
    int requirements = graph->requirements.count;
    graph->label = arena_string(&graph->arena, name, strlen(name));
    kf_status status = attempt(apply, &application);
    graph->label = NULL;
    if (status == KF_OK) return application.result;
    graph->requirements.count = requirements;
    fail(status, "%s: %s", name, failure_message());
}
