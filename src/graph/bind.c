// Matches a call's arguments to the signature, and reads the symbols' values from them.
#include "graph/graph.h"

#include <inttypes.h>
#include <stdio.h>

static bool has_source(const Graph *graph, const Atom *symbol) {
    EACH (source, graph->size_sources)
        if (source->symbol == symbol) return true;
    EACH (arg, graph->args)
        if (arg->symbol == symbol) return true;
    return false;
}

typedef struct {
    const Graph *graph;
    const Atom *unknown;
} Search;

static bool is_second_unknown(const Atom *atom, void *context) {
    Search *search = context;
    if (atom->kind != ATOM_SYMBOL || atom == search->unknown || has_source(search->graph, atom))
        return false;
    bool second = search->unknown != NULL;
    search->unknown = atom;
    return second;
}

// A size gives away its one unknown symbol if it is linear in it, or that symbol over a number.
static bool add_source(Graph *graph, int arg, int dim) {
    ExprPool *pool = &graph->pool;
    const Expr *size = graph->args.items[arg].shape.at[dim];
    Search search = {graph};
    if (expr_visit(size, is_second_unknown, &search) || !search.unknown) return false;
    SizeSource source = {search.unknown, arg, dim, .times = 1};
    const Expr *part = search.unknown->self;
    source.over = expr_stride(pool, size, search.unknown);
    for (int i = 0; !source.over && i < size->count; i++) {
        const Product *product = size->terms[i].product;
        const Atom *atom = product->count ? product->atoms[0] : NULL;
        if (!atom || atom->kind != ATOM_DIV || atom->a != search.unknown->self) continue;
        if (expr_is_const(atom->b, &source.times)) source.over = expr_stride(pool, size, atom);
        part = atom->self;
    }
    if (!source.over) return false;
    source.rest = expr_sub(pool, size, expr_mul(pool, source.over, part));
    if (expr_uses(source.rest, search.unknown) || expr_uses(source.over, search.unknown))
        return false;
    PUSH(&graph->arena, graph->size_sources, source);
    return true;
}

void graph_find_size_sources(Graph *graph) {
    // A bare symbol is the surest source, so a new one replaces what was worked out before.
    graph->size_sources.count = 0;
    for (bool bare = true, found = true; found; bare = false) {
        found = bare;
        for (int a = 0; a < graph->param_count; a++) {
            const Dims *shape = &graph->args.items[a].shape;
            for (int d = 0; d < shape->rank; d++) {
                const Expr *size = shape->at[d];
                if (size->lo == size->hi) continue;
                if (!bare || size == size->terms[0].product->atoms[0]->self)
                    found |= !(bare && size->depth) && add_source(graph, a, d);
            }
        }
    }
}

void graph_check_sizes_known(const Graph *graph) {
    EACH (symbol, graph->symbols)
        if (!has_source(graph, *symbol))
            fail(KF_BAD_INPUT, "the size '%s' cannot be worked out from the parameters' shapes",
                 (*symbol)->name);
}

Bits scalar_bits(const Arg *arg, const kf_tensor *given) {
    if (given->data) return bits_load(arg->dtype, given->data);
    if (!arg->has_default) fail(KF_BAD_INPUT, "'%s' was not given and has no default", arg->name);
    return arg->fallback;
}

void tensor_strides(const kf_tensor *tensor, int64_t *strides) {
    int64_t dense = 1;
    for (int d = tensor->rank - 1; d >= 0; d--) {
        strides[d] = tensor->strides ? tensor->strides[d] : dense;
        dense *= MAX(tensor->shape[d], 1);
    }
}

bool tensor_is_row_major(const kf_tensor *tensor) {
    bool same = true;
    int64_t dense = 1;
    for (int d = tensor->rank - 1; d >= 0 && tensor->strides; d--) {
        same &= tensor->shape[d] == 1 || tensor->strides[d] == dense;
        dense *= tensor->shape[d];
    }
    return same || !dense;
}

// Adds the values of the first symbols to a complaint about sizes.
static _Noreturn void fail_with_sizes(const Graph *graph, const int64_t *sizes,
                                      const char *message) {
    char values[400] = "";
    size_t used = 0;
    EACH (symbol, graph->symbols) {
        if (used >= sizeof values) break;
        used += (size_t)snprintf(values + used, sizeof values - used, "%s%s = %" PRId64,
                                 used ? ", " : " (here ", (*symbol)->name, sizes[(*symbol)->slot]);
    }
    fail(KF_BAD_INPUT, "%s%s%s", message, values, used ? ")" : "");
}

static void check_type(const Arg *arg, const kf_tensor *given) {
    if (arg->role == KF_SCALAR && !given->data) return;
    if (given->dtype != arg->dtype)
        fail(KF_BAD_INPUT, "'%s' must be %s, not %s", arg->name, dtype_name(arg->dtype),
             (unsigned)given->dtype < DTYPE_COUNT ? dtype_name(given->dtype) : "an unknown dtype");
    if (given->rank != arg->shape.rank)
        fail(KF_BAD_INPUT, "'%s' must have %d dimensions, not %d", arg->name, arg->shape.rank,
             given->rank);
    if (given->rank && !given->shape) fail(KF_BAD_INPUT, "the shape of '%s' is NULL", arg->name);
    int64_t bytes = dtype_size(arg->dtype);
    for (int d = 0; d < given->rank; d++)
        if (given->shape[d] < 0 || __builtin_mul_overflow(bytes, MAX(given->shape[d], 1), &bytes))
            fail(KF_BAD_INPUT, "'%s' cannot have size %" PRId64 " in dimension %d", arg->name,
                 given->shape[d], d);
}

static void check_shape(const Graph *graph, const Arg *arg, const kf_tensor *given,
                        const int64_t *sizes) {
    for (int d = 0; d < arg->shape.rank; d++) {
        int64_t wanted = expr_evaluate(arg->shape.at[d], sizes);
        if (wanted == given->shape[d]) continue;
        char message[300];
        snprintf(message, sizeof message,
                 "'%.100s' must have size %" PRId64 " in dimension %d, not %" PRId64, arg->name,
                 wanted, d, given->shape[d]);
        fail_with_sizes(graph, sizes, message);
    }
}

static int64_t read_size(const SizeSource *source, const kf_tensor *args, const int64_t *sizes) {
    int64_t value = args[source->arg].shape[source->dim];
    if (!source->rest->count && source->times == 1 && source->over->lo == 1 &&
        source->over->hi == 1)
        return value;
    int64_t over = expr_evaluate(source->over, sizes);
    // A value that cannot be right is left for check_shape to report.
    if (!over || __builtin_sub_overflow(value, expr_evaluate(source->rest, sizes), &value) ||
        __builtin_mul_overflow(value / over, source->times, &value))
        return 0;
    return MAX(value, 0);
}

void graph_bind(const Graph *graph, const kf_tensor *args, size_t count, int64_t *sizes) {
    const Arg *declared = graph->args.items;
    for (size_t a = 0; a < count; a++) {
        check_type(&declared[a], &args[a]);
        const Atom *symbol = declared[a].symbol;
        if (!symbol) continue;
        int64_t value = bits_to_int(declared[a].dtype, scalar_bits(&declared[a], &args[a]));
        if (value < symbol->lo)
            fail(KF_BAD_INPUT, "'%s' must lie between 0 and 2^63 - 1", declared[a].name);
        sizes[symbol->slot] = value;
    }
    EACH (source, graph->size_sources) sizes[source->symbol->slot] = read_size(source, args, sizes);
    for (int a = 0; a < graph->param_count; a++) check_shape(graph, &declared[a], &args[a], sizes);
    EACH (requirement, graph->requirements)
        if (expr_evaluate(requirement->margin, sizes) < 0)
            fail_with_sizes(graph, sizes, requirement->message);
    for (size_t a = (size_t)graph->param_count; a < count; a++)
        check_shape(graph, &declared[a], &args[a], sizes);
}
