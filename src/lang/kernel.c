// A kernel's parameters and positions, and the checks on its whole body.
#include "lang/kernel.h"

#include <inttypes.h>
#include <string.h>

void take_steps(Writer *w, int steps) {
    w->steps += steps;
    if (w->steps > MAX_STEPS || w->kernel->value_count > MAX_STEPS)
        fail(KF_UNSUPPORTED, "a kernel may take at most %d steps, with its loops unrolled",
             MAX_STEPS);
}

// ---- Parameters ----

Val fed_parameter(Writer *w, Feed feed, kf_dtype dtype) {
    uintptr_t key[] = {feed.kind, (uintptr_t)feed.source, (uintptr_t)feed.size,
                       (uintptr_t)feed.number};
    void **slot = table_slot(&w->fed, w->arena, key, sizeof key);
    if (!*slot) {
        PUSH(w->arena, w->grid->feeds, feed);
        *slot = k_param(w->kernel, dtype == KF_BOOL ? KF_U8 : dtype);
    }
    return k_convert(*slot, dtype);
}

Val fed_size(Writer *w, const Expr *size) {
    int64_t number;
    if (expr_is_const(size, &number)) return k_int(w->kernel, number);
    Bounds bounds = {size->lo, size->hi, 63};
    for (int i = 0; i < size->count; i++)
        bounds.zeros = MIN(bounds.zeros, __builtin_ctzll((uint64_t)size->terms[i].coef));
    // The graph requires these of every run.
    EACH (shape, w->launch->shapes)
        for (int d = 0; d < shape->rank; d++)
            if (shape->at[d] == size)
                bounds = (Bounds){MAX(bounds.lo, 0), MIN(bounds.hi, MAX_EXTENT), bounds.zeros};
    Val value = fed_parameter(w, (Feed){FEED_SIZE, .size = size}, KF_I64);
    range_set(&w->ranges, value, bounds);
    return value;
}

static void declare_port(Writer *w, int index, const Location *location) {
    const Port *port = &w->launch->call.ports.items[index];
    const Dims *shape = &w->launch->shapes.items[index];
    PUSH(w->arena, w->grid->feeds, (Feed){FEED_PORT, index});
    const Array *array =
        k_named_array(k_binding(w->kernel, port->dtype, port->written), port->name);
    Val sizes[KF_MAX_RANK];
    for (int d = 0; d < shape->rank; d++) sizes[d] = fed_size(w, shape->at[d]);
    View *view = whole_view(w, array, port->dtype, shape->rank, sizes);
    if (location) {
        view->offset = fed_size(w, location->offset);
        view->misaligned = location->misaligned;
    }
    add_local(w, port->name, (Item){.view = view}, "a binding");
}

// ---- Positions ----

static Val position(Writer *w, Position which, int64_t count) {
    if (count == 1) return k_int(w->kernel, 0);
    Val value = k_position(w->kernel, which);
    range_set(&w->ranges, value, (Bounds){0, count - 1});
    return k_convert(value, KF_I64);
}

// A grid that runs has at least one block along each dimension, and no more than in all.
static Val extent(Writer *w, bool of_grid, int dim) {
    if (!of_grid) return k_int(w->kernel, w->launch->threads[dim]);
    Val count = k_greater(fed_size(w, w->launch->blocks[dim]), k_int(w->kernel, 1));
    return k_lesser(count, k_int(w->kernel, INT32_MAX));
}

static Val coordinate(Writer *w, bool of_grid, int dim) {
    Val rest = of_grid ? w->block : w->thread;
    for (int d = 0; d < dim; d++)
        rest = range_op(&w->ranges, OP_DIV, rest, extent(w, of_grid, d), NULL);
    bool outermost = true;
    for (int d = dim + 1; d < 3; d++) outermost &= k_is(extent(w, of_grid, d), 1);
    if (k_is(extent(w, of_grid, dim), 1)) return k_int(w->kernel, 0);
    return outermost ? rest : range_op(&w->ranges, OP_REM, rest, extent(w, of_grid, dim), NULL);
}

Val position_along(Writer *w, const char *name, int dim) {
    bool of_grid = *name == 'b';
    if (!strcmp(name, "thread") || !strcmp(name, "block")) return coordinate(w, of_grid, dim);
    if (!strcmp(name, "threads") || !strcmp(name, "blocks")) return extent(w, of_grid, dim);
    if (strcmp(name, "global") != 0) return NULL;
    return k_add(k_mul(coordinate(w, true, dim), extent(w, false, dim)), coordinate(w, false, dim));
}

Val subgroup_position(Writer *w, const char *name) {
    int width = w->kernel->target->subgroup;
    Val lanes = k_int(w->kernel, width);
    if (!strcmp(name, "lane")) return range_op(&w->ranges, OP_REM, w->thread, lanes, NULL);
    if (!strcmp(name, "subgroup")) return range_op(&w->ranges, OP_DIV, w->thread, lanes, NULL);
    if (!strcmp(name, "subgroups"))
        return k_int(w->kernel, (w->kernel->block_size[0] + width - 1) / width);
    return strcmp(name, "lanes") ? NULL : lanes;
}

// So that x[block.x] needs no check where the grid has a block for each element.
static void assume_within_grid(Writer *w) {
    for (int d = 0; d < 3; d++)
        range_assume(&w->ranges, k_lt(coordinate(w, true, d), fed_size(w, w->launch->blocks[d])),
                     true);
}

// ---- The whole ----

static void drop_unused_scalars(Writer *w) {
    Kernel *kernel = w->kernel;
    int kept = 0;
    for (int i = 0; i < kernel->params.count; i++) {
        if (kernel->params.items[i].scalar && !kernel->params.items[i].scalar->live) continue;
        w->grid->feeds.items[kept] = w->grid->feeds.items[i];
        kernel->params.items[kept++] = kernel->params.items[i];
    }
    kernel->params.count = w->grid->feeds.count = kept;
}

static void check_meetings(Writer *w) {
    Val divergent = kernel_find_divergence(w->kernel, &w->agreed);
    EACH (meeting, w->meetings) {
        if (meeting->inst != divergent) continue;
        FAIL_AT(w->source, meeting->place,
                "every thread of a %s must get here, but that depends on a condition, a loop or a "
                "jump that may differ between them",
                divergent->kind == I_BARRIER ? "block" : "subgroup");
    }
    ENSURE(!divergent);
}

// Of all threads' faults, the one that is earliest in the text is kept.
static void raise_fault(Writer *w) {
    Val fault = w->flow.fault;
    if (k_is(fault, FAULT_NONE)) return;
    PUSH(w->arena, w->grid->feeds, (Feed){FEED_FAULT});
    const Array *word = k_named_array(k_binding(w->kernel, KF_I32, true), "fault");
    Val branch = k_if(k_ne(fault, k_whole(fault, FAULT_NONE)));
    k_atomic(OP_MAX, word, k_int(w->kernel, 0), fault);
    k_end(branch);
}

static const char *describe(const Writer *w) {
    const KernelCall *launch = w->launch;
    Text text = {w->arena};
    for (int d = 0; d < launch->definition->blocks->parts.count; d++)
        text_printf(&text, "%s%s", d ? " x " : "", expr_string(w->arena, launch->blocks[d]));
    for (int d = 0; d < launch->definition->threads->parts.count; d++)
        text_printf(&text, "%s%d", d ? " x " : " blocks of ", launch->threads[d]);
    text_printf(&text, " threads, %" PRId64 " bytes shared", kernel_shared_offset(w->kernel, NULL));
    return text_string(&text);
}

typedef struct {
    Writer writer;
    const Location *locations;
} Writing;

static void write_kernel(void *context) {
    Writing *writing = context;
    Writer *w = &writing->writer;
    const KernelCall *launch = w->launch;
    const Definition *definition = launch->definition;
    Kernel *kernel = w->kernel;
    const Target *target = kernel->target;
    int threads = launch->threads[0] * launch->threads[1] * launch->threads[2];
    w->source->at = definition->threads->place;
    if (threads > target->max_threads)
        fail(KF_UNSUPPORTED, "a block of %d threads is too large for %s, which allows %d", threads,
             target->isa, target->max_threads);
    memcpy(kernel->block_size, (int[]){threads, 1, 1}, sizeof kernel->block_size);
    w->thread = position(w, POSITION_THREAD, threads);
    w->block = position(w, POSITION_BLOCK, MIN(MAX(launch->block_count->hi, 1), INT32_MAX));
    w->flow.jump = w->flow.fault = k_const(kernel, KF_I32, 0);

    w->source->at = definition->place;
    for (int i = 0; i < launch->call.ports.count; i++)
        declare_port(w, i, writing->locations ? &writing->locations[i] : NULL);
    EACH (captured, launch->captured) {
        Val value = k_cast(captured_value(w, captured->node), captured->dtype);
        add_local(w, captured->name, item_of(k_named(value, captured->name)),
                  "part of the signature");
    }
    assume_within_grid(w);
    run_statements(w, definition->body);
    raise_fault(w);
    check_meetings(w);
    w->source->at = definition->place;
    kernel_drop_dead(kernel);
    drop_unused_scalars(w);
    kernel_verify(kernel);
    w->grid->description = describe(w);
}

const Grid *lower_kernel(const KernelCall *launch, Source *source, Arena *arena,
                         const Target *target, const Location *locations) {
    Kernel *kernel = kernel_new(arena, target);
    Grid *grid = NEW(arena, Grid);
    *grid = (Grid){kernel, .blocks = launch->block_count};
    Writing writing = {{launch, source, arena, kernel, grid, graph_new("library")}, locations};
    if (!writing.writer.library) propagate(failure_status());
    kf_status status = attempt(write_kernel, &writing);
    graph_release(writing.writer.library);
    propagate(status);
    return grid;
}
