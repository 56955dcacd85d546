// The totals of a task's products: each part of the depth is summed in registers and then added to
// them, and the epilogue takes them as soon as the last part has been.
#include "schedule/cpu_product.h"

#include "schedule/cpu.h"

enum { MOST_NARROW_PARTS = 2048 }; // past that many parts, totals of f32 are kept in f64

Val open_depth(Products *p, int lanes, int64_t rows, int64_t columns) {
    Body *body = &p->body;
    const Expr *parts = part_count(body->region, p->cuts, p->depth);
    bool is_long = may_reach(&p->chooser, parts, MOST_NARROW_PARTS), split = p->chunks > 1;
    Panels totals = panels_for(lanes, rows);
    const Expr *size = expr_const(body->region->pool, ceil_div(columns, lanes) * totals.pitch);
    p->totals = NEW_ARRAY(body->kernel->arena, Panels, p->contraction.products.count);
    for (int i = 0; i < p->contraction.products.count; i++) {
        kf_dtype dtype = working_dtype(p->contraction.products.items[i].sum->dtype);
        totals.array = body_workspace(
            body, split ? SLOT_SHARED : SLOT_SCRATCH, dtype == KF_F32 && is_long ? KF_F64 : dtype,
            split ? expr_mul(body->region->pool, size, body->launch.tasks) : size);
        p->totals[i] = totals;
    }
    Val begin = k_int(body->kernel, 0), end = body_index(body, parts);
    p->size = body_index(body, size);
    p->origin = split ? k_mul(p->task[0], p->size) : begin;
    if (split) {
        p->phase = k_if(k_eq(body_scalar(body, SLOT_PHASE, 0, KF_I64), begin));
        begin = k_div(k_mul(end, p->chunk), k_whole(end, p->chunks));
        end = k_div(k_mul(end, k_offset(p->chunk, 1)), k_whole(end, p->chunks));
    }
    Val loop = k_loop(begin, end, 1), part = k_is(end, 1) ? begin : loop;
    take_part(body, p->cuts, p->depth, part, &p->box);
    p->first = k_eq(part, begin);
    p->last = split ? NULL : k_eq(part, k_offset(end, -1));
    return loop;
}

// Adds the totals of the next tasks to this one's, in their order.
static void join_chunks(const Products *p, Panels totals) {
    Val chunk = k_loop(k_whole(p->size, 1), k_whole(p->size, p->chunks), 1);
    Val at = k_loop(p->origin, k_add(p->origin, p->size), totals.lanes);
    Val other = k_load(totals.array, k_add(at, k_mul(chunk, p->size)), totals.lanes, NULL);
    k_store(totals.array, at, k_add(k_load(totals.array, at, totals.lanes, NULL), other), NULL);
    k_end(at);
    k_end(chunk);
}

void close_depth(Products *p, Val loop) {
    k_end(loop);
    if (p->chunks == 1) return;
    Val zero = k_whole(loop, 0);
    Span columns = p->box.along[p->column_axis];
    k_else(p->phase);
    p->last = k_eq(p->chunk, zero);
    Val leads = k_if(p->last);
    for (int i = 0; i < p->contraction.products.count; i++) join_chunks(p, p->totals[i]);
    k_end(leads);
    if (p->transposes)
        finish_transposed(p, p->origin, columns);
    else
        finish_rows(p, p->origin, zero, box_points(&p->body, &p->box, p->rows), columns);
    k_end(p->phase);
}

void add_to_totals(Products *p, int product, Val offset, int count, const Val *sums, int pitch) {
    const Array *array = p->totals[product].array;
    Val branch = k_is(p->first, 1) ? NULL : k_if(p->first);
    for (int adds = 0; adds <= (branch != NULL); adds++) {
        if (adds) k_else(branch);
        for (int i = 0; i < count; i++) {
            Val at = k_offset(offset, (int64_t)i * pitch), sum = k_convert(sums[i], array->dtype);
            k_store(array, at, adds ? k_add(k_load(array, at, sum->type.lanes, NULL), sum) : sum,
                    NULL);
        }
    }
    if (branch) k_end(branch);
}

typedef struct {
    Products *p;
    Val offset, row, count;
    Staged *strips; // by product, if transposed
} Finish;

static void finish_vector(const Walk *walk) {
    const Finish *f = walk->context;
    Products *p = f->p;
    Body *body = walk->body;
    Val *sums = NEW_ARRAY(body->kernel->arena, Val, p->contraction.products.count);
    Val column = k_sub(body->axes[p->column_axis], walk->box->along[p->column_axis].begin);
    Val offset = k_add(f->offset, column_offset(p->totals[0], column));
    Val row = k_loop(k_int(body->kernel, 0), f->count, 1);
    bind_point(body, walk->box, p->rows, k_add(f->row, row));
    offset = k_add(offset, k_scale(row, p->totals[0].lanes));
    for (int i = 0; i < p->contraction.products.count; i++)
        sums[i] = k_load(p->totals[i].array, offset, body->lanes, NULL);
    run_epilogue(p, sums);
    k_end(row);
}

void finish_rows(Products *p, Val offset, Val row, Val count, Span span) {
    if (!p->last) return;
    Box box = p->box;
    box.along[p->column_axis] = span;
    Val branch = k_if(p->last);
    walk_box(&(Walk){&p->body, &box, order_of(p->column_axis), finish_vector,
                     &(Finish){p, offset, row, count},
                     MIN(epilogue_lanes(p, 4), p->totals[0].lanes)});
    k_end(branch);
}

// ---- Where the results lie along the rows ----

// Copies `width` columns from `offset`, each into one run of a strip.
static Staged transposed_strip(Products *p, Panels totals, Val offset, Span columns, int width) {
    Body *body = &p->body;
    kf_dtype dtype = totals.array->dtype;
    int rows = staged_width(body->kernel->target, dtype), size = SECTION_BYTES / dtype_size(dtype);
    int64_t run = round_up(most_points(&p->box, p->rows), 32) + 16;
    Val zero = k_int(body->kernel, 0), pitch = k_whole(zero, 1), from[MAX_LANES];
    Staged strip = {
        body_workspace(body, SLOT_SCRATCH, dtype, expr_const(body->region->pool, run * width)),
        k_scale(columns.begin, -run)};
    strip.pitch[p->column_axis] = k_whole(zero, run);
    for (int i = p->rows.count - 1; i >= 0; i--) {
        Span span = p->box.along[p->rows.axes[i]];
        strip.pitch[p->rows.axes[i]] = pitch;
        strip.origin = k_sub(strip.origin, k_mul(span.begin, pitch));
        pitch = k_mul(pitch, span.length);
    }
    Val row = k_loop(zero, pitch, rows), column = k_loop(zero, k_whole(zero, width), size);
    for (int i = 0; i < rows; i++)
        from[i] = k_offset(k_add(k_add(offset, k_scale(row, totals.lanes)), column),
                           (int64_t)i * totals.lanes);
    transpose_piece(totals.array, from, rows, strip.array, k_add(row, k_scale(column, run)),
                    strip.pitch[p->column_axis]);
    k_end(column);
    k_end(row);
    return strip;
}

// These stores come in a burst, so nothing else would hide the wait for their lines.
static void prefetch_results(Body *body, int axis) {
    const Region *region = body->region;
    EACH (store, region->stores) {
        const Expr *step = region_stride(region, store->index, axis);
        if (!step || !region_stride(region, store->index, body->lane_axis)) continue;
        Val at = k_add(body_index(body, store->index), k_scale(body_index(body, step), 2));
        k_prefetch(body_buffer(body, store->buffer), at, PREFETCH_LEVEL);
    }
}

static void finish_run(const Walk *walk) {
    const Finish *f = walk->context;
    int count = f->p->contraction.products.count;
    Val *sums = NEW_ARRAY(walk->body->kernel->arena, Val, count);
    for (int i = 0; i < count; i++) sums[i] = staged_load(walk->body, &f->strips[i]);
    prefetch_results(walk->body, f->p->column_axis);
    run_epilogue(f->p, sums);
}

void finish_transposed(Products *p, Val offset, Span span) {
    if (!p->last) return;
    Body *body = &p->body;
    Box box = p->box;
    int count = p->contraction.products.count, width = p->totals[0].lanes;
    Finish f = {p, .strips = NEW_ARRAY(body->kernel->arena, Staged, count)};
    Val branch = k_if(p->last), column = open_pieces(span, width, &box.along[p->column_axis]);
    offset = k_add(offset, column_offset(p->totals[0], column));
    for (int i = 0; i < count; i++)
        f.strips[i] = transposed_strip(p, p->totals[i], offset, box.along[p->column_axis], width);
    walk_box(&(Walk){body, &box, order_joined(order_of(p->column_axis), p->rows), finish_run, &f,
                     epilogue_lanes(p, 2), stores_can_repeat(body)});
    k_end(column);
    k_end(branch);
}
