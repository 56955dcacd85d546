// The `dots` pattern: a few rows, staged once, meet a large operand that is read once, where it
// lies, along the depth. Its prologue runs in registers.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

enum { DEPTH = 4096, COLUMNS = 512, MOST_SUMS = 32 };

typedef struct {
    Products *p;
    TileShape shape; // its lanes count columns
    const RValue *value;
    const Staged *staged;
    Val rows[MOST_TILE_ROWS], columns[MOST_SUMS];
} Dots;

static void add_products(const Walk *walk) {
    const Dots *d = walk->context;
    Body *body = walk->body;
    int row_axis = innermost(d->p->rows), rows = d->shape.rows;
    Val vectors[MOST_SUMS], at = body->axes[body->lane_axis];
    // Once for an unrolled block. A loop that does little but read is better left to the hardware.
    bool fetches = (rows > 1 || d->value->kind != R_LOAD) && (at->kind != I_CONST || at->imm == 0);
    for (int column = 0; column < d->shape.lanes; column++) {
        body_bind(body, d->p->column_axis, d->columns[column]);
        if (fetches)
            prefetch_under(body, d->value, d->p->column_axis, d->shape.lanes, PREFETCH_LEVEL);
        vectors[column] = k_convert(body_value(body, d->value), d->staged->array->dtype);
    }
    for (int r = 0; r < rows; r++) {
        if (row_axis != NO_AXIS) body_bind(body, row_axis, d->rows[r]);
        Val own = staged_load(body, d->staged);
        for (int column = 0; column < d->shape.lanes; column++) {
            Val *sum = &walk->values[r * d->shape.lanes + column];
            Val next = multiply_add(own, vectors[column], *sum);
            *sum = body->live ? k_select(body->live, next, *sum) : next;
        }
    }
}

Val summed_across(Val *vectors, int count) {
    for (int lanes = vectors[0]->type.lanes; lanes > count; lanes /= 2)
        for (int i = 0; i < count; i++)
            vectors[i] =
                k_add(k_slice(vectors[i], 0, lanes / 2), k_slice(vectors[i], lanes / 2, lanes / 2));
    uint8_t picks[2][MAX_LANES];
    for (int i = 0; i < 2 * count; i++) picks[i % 2][i / 2] = (uint8_t)i;
    for (int left = count; left > 1; left /= 2)
        for (int i = 0; i < left; i += 2)
            vectors[i / 2] = k_add(k_shuffle(vectors[i], vectors[i + 1], count, picks[0]),
                                   k_shuffle(vectors[i], vectors[i + 1], count, picks[1]));
    return vectors[0];
}

Val open_group(Span span, int count, Val *positions) {
    Val first = k_loop(k_whole(span.begin, 0), span.length, count);
    for (int i = 0; i < count; i++) {
        Val at = k_offset(first, i);
        if (i && !span_is_multiple(span, count)) at = k_lesser(at, k_offset(span.length, -1));
        positions[i] = k_add(span.begin, at);
    }
    return first;
}

static void multiply(Dots *d, int product, int lanes, Val total) {
    Products *p = d->p;
    int count = d->shape.rows * d->shape.lanes;
    Val sums[MOST_SUMS], results[MOST_TILE_ROWS];
    for (int i = 0; i < count; i++)
        sums[i] = k_splat(k_const(p->body.kernel, d->staged->array->dtype, 0), lanes);
    k_make_room(p->body.kernel);
    walk_box(&(Walk){&p->body, &p->box, p->depth, add_products, d, lanes, .unroll = 4,
                     .carried = count, sums});
    for (int r = 0; r < d->shape.rows; r++)
        results[r] = summed_across(&sums[(ptrdiff_t)r * d->shape.lanes], d->shape.lanes);
    add_to_totals(p, product, total, d->shape.rows, results, p->totals[product].lanes);
}

// The longest axis of a side, or NO_AXIS.
static int longest(const Chooser *c, AxisSet axes) {
    int best = NO_AXIS;
    for (int a = 0; a < c->region->axis_count; a++)
        if (axes >> a & 1 && (best == NO_AXIS || points(c, 1U << a) > points(c, 1U << best)))
            best = a;
    return best;
}

// Returns the lanes, or 0 if the pattern does not suit.
static int choose(Dots *d) {
    Products *p = d->p;
    const Chooser *c = &p->chooser;
    const Target *target = c->context->target;
    const RValue *large = operand(p, 0, 1);
    int lanes = target->vector_bytes / dtype_size(widest_dtype(p));
    p->rows = order_of(longest(c, p->contraction.sides[0]));
    p->column_axis = longest(c, p->contraction.sides[1]);
    p->depth = reading_order(c, large, p->contraction.depth);
    int64_t rows = (int64_t)points(c, p->contraction.sides[0]);
    double run = points(c, 1U << innermost(p->depth)), depth = points(c, p->contraction.depth);
    // A few long sums are better shared among threads by the `row` pattern.
    double sums = points(c, ~p->contraction.depth & ~p->contraction.sides[0]);
    if (p->column_axis == NO_AXIS || rows > register_lanes(target) * 3 / 4 + (lanes < 8) * 3 ||
        !runs_along(c, large, innermost(p->depth)) || run < lanes || depth < 4.0 * lanes ||
        points(c, 1U << p->column_axis) < 4 || sums < 4.0 * c->context->threads)
        return 0;
    rows = MIN((int64_t)points(c, order_set(p->rows)), 6);
    int64_t live = rows + 1 + 2L * (prologue_cost(c->region, large) > 16); // for each column
    int columns = 4 * live < target->registers || (rows == 3 && live == 4) ? 4 : 2;
    d->shape = (TileShape){(int)rows, MIN((int)TUNED(c, "columns", columns, 2, 4), lanes)};
    cut_depth(p, TUNED(c, "depth", DEPTH, DEPTH / 4), lanes);
    cut_to_fit(p, p->rows, 3 * rows, (int)rows);
    cut_to_fit(p, order_of(p->column_axis), COLUMNS, d->shape.lanes);
    return lanes;
}

bool build_dots(Products *p) {
    Dots d = {p};
    int lanes = choose(&d), count = p->contraction.products.count;
    if (!lanes) return false;
    open_task(p);
    Body *body = &p->body;
    Span columns = p->box.along[p->column_axis];
    Val zero = k_int(body->kernel, 0);
    Span rows =
        p->rows.count ? p->box.along[innermost(p->rows)] : (Span){zero, k_whole(zero, 1), 1};
    Val part =
        open_depth(p, register_lanes(body->kernel->target), rows.most + d.shape.rows, columns.most);
    Staged *staged = NEW_ARRAY(body->kernel->arena, Staged, count);
    for (int i = 0; i < count; i++)
        staged[i] = first_sharing(p, i, 0) < i
                        ? staged[first_sharing(p, i, 0)]
                        : stage_value(body, operand(p, i, 0), &p->box,
                                      order_joined(p->rows, p->depth), false);
    Val column = open_group(columns, d.shape.lanes, d.columns);
    Val row = open_group(rows, d.shape.rows, d.rows);
    for (int i = 0; i < count; i++) {
        d.value = operand(p, i, 1);
        d.staged = &staged[i];
        multiply(&d, i, lanes,
                 k_add(column_offset(p->totals[i], column), k_scale(row, p->totals[i].lanes)));
    }
    k_end(row);
    k_end(column);
    finish_rows(p, zero, zero, rows.length, columns);
    close_depth(p, part);
    body->launch.pattern = "dots";
    body->launch.description = formatted(
        body->kernel->arena, "%d x %d sums, %d lanes along %s", d.shape.rows, d.shape.lanes, lanes,
        expr_string(body->kernel->arena, extent(&p->chooser, innermost(p->depth))));
    return true;
}
