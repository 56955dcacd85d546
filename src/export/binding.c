// The PyTorch side of an extension: it checks tensors, reads the sizes from them, and calls the
// launcher on the current stream.
#include "export/library.h"

#include <inttypes.h>
#include <string.h>

static const char *const torch_types[DTYPE_COUNT] = {
    [KF_BOOL] = "Bool",         [KF_I8] = "Char",
    [KF_I16] = "Short",         [KF_I32] = "Int",
    [KF_I64] = "Long",          [KF_U8] = "Byte",
    [KF_U16] = "UInt16",        [KF_U32] = "UInt32",
    [KF_U64] = "UInt64",        [KF_F16] = "Half",
    [KF_BF16] = "BFloat16",     [KF_F32] = "Float",
    [KF_F64] = "Double",        [KF_F8E4M3] = "Float8_e4m3fn",
    [KF_F8E5M2] = "Float8_e5m2"};

typedef struct {
    Text *text;
    Arena *arena;
    const Library *library;
    const Binding *binding;
    const Routine *f;
    const char **names; // of the binding's arguments, in C++
} Binder;

// NULL if `run` has no such argument.
static const char *variable_of(const Binder *b, int a) {
    const Arg *arg = &b->f->graph->args.items[a];
    Origin origin = origin_of(b->f, a);
    if (origin == FROM_SHAPES || origin == FROM_DEFAULT) return NULL;
    if (arg->role == KF_OUTPUT && b->binding->allocates) return NULL;
    for (int i = 0; i < b->binding->args.count; i++)
        if (!strcmp(b->binding->args.items[i].name, arg->name)) return b->names[i];
    fail(KF_INTERNAL, "internal error: the binding has no argument '%s'", arg->name);
}

static void print_refusal(const Binder *b, const char *flaw, const char *message) {
    text_printf(b->text, "    if (%s)\n        return %s;\n", flaw, c_string(b->arena, message));
}

static const char *demand(const Binder *b, const Arg *arg) {
    return formatted(b->arena, "'%s' must be %s", arg->name, type_in_words(b->arena, arg));
}

static void print_types(const Binder *b) {
    for (int a = 0; a < b->f->graph->args.count; a++) {
        const Arg *arg = &b->f->graph->args.items[a];
        const char *name = variable_of(b, a), *field = b->f->fields[a];
        if (!name) continue;
        if (arg->role != KF_SCALAR) {
            const Dims *shape = &arg->shape;
            bool folds =
                !b->binding->allocates && shape->rank && shape->at[0]->lo < shape->at[0]->hi;
            const char *flaw =
                formatted(b->arena, "%s.scalar_type() != at::k%s", name, torch_types[arg->dtype]);
            if (!folds) flaw = formatted(b->arena, "%s || %s.dim() != %d", flaw, name, shape->rank);
            print_refusal(b, flaw, demand(b, arg));
        } else if (is_narrow(arg->dtype)) {
            fail(KF_UNSUPPORTED, "'%s' is a scalar of %s, which Python cannot pass: make it f32",
                 arg->name, dtype_name(arg->dtype));
        } else {
            text_printf(b->text, "    a->%s = (%s)%s;\n", field, c_type(arg->dtype), name);
            if (is_integer(arg->dtype) && dtype_size(arg->dtype) < 8)
                print_refusal(b, formatted(b->arena, "a->%s != %s", field, name), demand(b, arg));
        }
        if (origin_of(b->f, a) != FROM_EXAMPLE) continue;
        Bits only = tensor_element(&b->f->given->examples[a], 0);
        print_refusal(
            b, formatted(b->arena, "a->%s != %s", field, c_literal(b->arena, arg->dtype, only)),
            formatted(b->arena, "no kernel was exported for this value of '%s'", arg->name));
    }
}

// As graph_bind reads them, but also where the graph takes a size as a scalar.
static void print_sizes(const Binder *b) {
    Graph *graph = arena_copy(b->arena, b->f->graph, sizeof(Graph));
    graph->arena = (Arena){0};
    graph->pool = expr_pool(b->arena, &b->f->graph->pool);
    graph->args.items =
        arena_copy(b->arena, graph->args.items, (size_t)graph->args.count * sizeof(Arg));
    for (int a = 0; a < graph->param_count; a++)
        if (origin_of(b->f, a) == FROM_SHAPES) graph->args.items[a].symbol = NULL;
    graph->size_sources.capacity = graph->symbols.count + 1; // So it never grows.
    graph->size_sources.items = NEW_ARRAY(b->arena, SizeSource, graph->size_sources.capacity);
    graph_find_size_sources(graph);
    graph_check_sizes_known(graph);
    EACH (source, graph->size_sources) {
        const char *value = formatted(b->arena, "size(%s, %d, %d)", variable_of(b, source->arg),
                                      graph->args.items[source->arg].shape.rank, source->dim);
        if (source->rest->count || !expr_is(source->over, 1) || source->times != 1)
            value = formatted(b->arena, "solve(%s, %s, %s, %" PRId64 ")", value,
                              c_size(b->arena, b->f, source->rest),
                              c_size(b->arena, b->f, source->over), source->times);
        text_printf(b->text, "    a->%s = %s;\n", b->f->size_fields[source->symbol->slot], value);
    }
}

static const char *shape_list(const Binder *b, const Arg *arg) {
    Text list = {b->arena};
    for (int d = 0; d < arg->shape.rank; d++)
        text_printf(&list, "%s%s", d ? ", " : "", c_size(b->arena, b->f, arg->shape.at[d]));
    return formatted(b->arena, "{%s}", text_string(&list));
}

// Those that `run` is given, or else those that it makes.
static void print_tensors(const Binder *b, bool given) {
    for (int a = 0; a < b->f->graph->args.count; a++) {
        const Arg *arg = &b->f->graph->args.items[a];
        const char *name = variable_of(b, a), *pointer;
        if (arg->role == KF_SCALAR || given != (name != NULL)) continue;
        if (given) {
            print_refusal(b, formatted(b->arena, "!has_shape(%s, %s)", name, shape_list(b, arg)),
                          demand(b, arg));
            pointer = formatted(b->arena, "call.%s(%s, %s)", is_result(arg) ? "written" : "read",
                                name, c_string(b->arena, arg->name));
        } else {
            pointer = formatted(b->arena, "call.output(%s, at::k%s)", shape_list(b, arg),
                                torch_types[arg->dtype]);
        }
        text_printf(b->text, "    a->%s = %s%s;\n", b->f->fields[a], field_cast(b->library, arg),
                    pointer);
    }
}

// `tensor` is the type of the tensors; NULL gives the names alone.
static const char *argument_list(const Binder *b, const char *tensor) {
    Text list = {b->arena};
    for (int i = 0; i < b->binding->args.count; i++) {
        BoundArg arg = b->binding->args.items[i];
        const char *type = arg.is_tensor          ? tensor
                           : is_float(arg.dtype)  ? "double "
                           : arg.dtype == KF_BOOL ? "bool "
                                                  : "int64_t ";
        text_printf(&list, "%s%s%s",
                    !i       ? ""
                    : tensor ? ",\n    "
                             : ", ",
                    tensor ? type : "", b->names[i]);
    }
    return text_string(&list);
}

static void print_form(const Binder *b) {
    const char *name = b->f->name;
    text_printf(b->text, "\nconst char *call_%s(\n    Call &call,\n    %s) {\n", name,
                argument_list(b, "const at::Tensor &"));
    text_printf(b->text, "    %s_args args = %s_defaults(), *a = &args;\n", name, name);
    print_types(b);
    print_sizes(b);
    print_tensors(b, true);
    text_printf(b->text, "    if (const char *refusal = %s_check(a)) return refusal;\n", name);
    print_tensors(b, false);
    print_section(b->text, b->library, "binding call", name);
}

const char *binding_text(const Library *library, const Binding *binding) {
    Arena *arena = library->arena;
    Text text = {arena};
    Binder b = {&text,   arena, library,
                binding, NULL,  NEW_ARRAY(arena, const char *, binding->args.count + 1)};
    const char *first = NULL;
    for (int i = 0; i < binding->args.count; i++) {
        b.names[i] =
            formatted(arena, "arg%d_%s", i, c_identifier(arena, binding->args.items[i].name));
        if (!first && binding->args.items[i].is_tensor) first = b.names[i];
    }
    if (!first) fail(KF_UNSUPPORTED, "with no tensor among its arguments, `run` has no device");
    print_section(&text, library, "binding", library->stem);
    print_section(&text, library, "arithmetic", NULL);
    print_section(&text, library, "binding support", NULL);
    EACH (f, library->functions) {
        b.f = f;
        print_form(&b);
    }
    text_printf(&text, "\n} // namespace\n\n%s run(\n    %s) {\n    const char *refusal;\n",
                binding->allocates ? "std::vector<at::Tensor>" : "void",
                argument_list(&b, "at::Tensor "));
    EACH (f, library->functions)
        text_printf(&text,
                    "    {\n        Call call(%s);\n        refusal = call_%s(call, %s);\n"
                    "        if (!refusal) return%s;\n    }\n",
                    first, f->name, argument_list(&b, NULL),
                    binding->allocates ? " call.outputs" : "");
    print_section(&text, library, "binding end", NULL);
    return text.chars;
}
