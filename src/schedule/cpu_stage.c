// Where layouts disagree: a task's block of rows is transposed into scratch, square by square in
// registers, and the rest of the kernel reads it from there along the lanes.
#include "schedule/cpu.h"

#include <stdlib.h>

enum { LINE_BYTES = 64 };

// Swaps the off-diagonal quarters of ever larger squares.
static void transpose(Val *rows, int size) {
    for (int half = 1; half < size; half *= 2) {
        uint8_t low[MAX_LANES], high[MAX_LANES];
        for (int lane = 0; lane < size; lane++) {
            low[lane] = (uint8_t)(lane & half ? size + lane - half : lane);
            high[lane] = (uint8_t)(lane & half ? size + lane : lane + half);
        }
        for (int i = 0; i < size; i++) {
            if (i & half) continue;
            Val a = rows[i], b = rows[i + half];
            rows[i] = k_shuffle(a, b, size, low);
            rows[i + half] = k_shuffle(a, b, size, high);
        }
    }
}

// A last square that would stick out moves back, into a margin before the scratch.
static Val open_squares(Cpu *cpu, int axis, int size) {
    Range range = cpu->ranges[axis];
    Val loop = k_loop(range.begin, range.end, size);
    body_bind(&cpu->body, axis, k_lesser(loop, k_offset(range.end, -size)));
    return loop;
}

static Kept stage_load(Cpu *cpu, const RValue *load) {
    Body *body = &cpu->body;
    const CpuSchedule *s = &cpu->schedule;
    const Region *region = body->region;
    ExprPool *pool = region->pool;
    const Atom *across = region->axes[s->lane_axis].atom, *along = region->axes[s->block_axis].atom;
    int size = MIN(s->lanes, 8), line = LINE_BYTES / dtype_size(load->dtype);
    // The extra line keeps the rows out of each other's cache sets.
    const Expr *pitch =
        expr_offset(pool, s->tile ? expr_const(pool, s->tile) : across->a, MAX(line, size));
    const Expr *count = expr_mul(pool, expr_offset(pool, s->block, size + 1), pitch);
    Kept place = {body_workspace(body, SLOT_SCRATCH, load->dtype, count),
                  expr_add(pool, expr_mul(pool, along->self, pitch), across->self)};
    Val row_step = body_index(body, pitch),
        step = body_index(body, region_stride(region, load->index, s->lane_axis));
    place.origin = k_add(k_mul(k_offset(cpu->ranges[s->block_axis].begin, -size), row_step),
                         k_offset(cpu->ranges[s->lane_axis].begin, -MAX(line, size)));

    const Array *source = body_buffer(body, load->source);
    Val outer = open_squares(cpu, s->lane_axis, size),
        inner = open_squares(cpu, s->block_axis, size), rows[MAX_LANES];
    Val from = body_index(body, load->index),
        to = k_sub(body_index(body, place.index), place.origin);
    int ahead = getenv("KF_SA") ? atoi(getenv("KF_SA")) : 2;
    for (int i = 0; i < size; i++) {
        Val at = k_add(from, k_scale(step, i));
        if (s->large && ahead)
            k_prefetch(source, k_add(at, k_scale(step, (int64_t)ahead * size)), 2);
        rows[i] = k_load(source, at, size, NULL);
    }
    transpose(rows, size);
    for (int i = 0; i < size; i++)
        k_store(place.array, k_add(to, k_scale(row_step, i)), rows[i], NULL);
    k_end(inner);
    k_end(outer);
    return place;
}

void stage_block(Cpu *cpu) {
    const Region *region = cpu->body.region;
    EACH (value, region->values)
        if (wants_staging(region, *value, cpu->schedule.block_axis, cpu->schedule.lane_axis))
            cpu->body.kept[(*value)->id] = stage_load(cpu, *value);
}
