// Where layouts disagree: a task's block of rows is transposed into scratch, square by square in
// registers, and the rest of the kernel reads it from there along the lanes.
#include "schedule/cpu.h"

#include <string.h>

enum { ROWS_AHEAD = 8 };

// Transposes, in each 16-byte section of `size` vectors, the square that they make there. Every
// step interleaves within sections, which all vector units do in one instruction.
static void transpose_sections(Val *rows, int size) {
    int lanes = rows[0]->type.lanes;
    for (int run = 1; run < size; run *= 2) {
        uint8_t picks[2][MAX_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            int within = lane % size, source = within / run % 2;
            picks[0][lane] =
                (uint8_t)(source * lanes + lane - within + within / (2 * run) * run + within % run);
            picks[1][lane] = (uint8_t)(picks[0][lane] + size / 2);
        }
        Val before[MAX_LANES];
        memcpy(before, rows, (size_t)size * sizeof(Val));
        for (int i = 0; i < size; i++) {
            int low = i / (2 * run) * 2 * run + i % (2 * run) / 2;
            rows[i] = k_shuffle(before[low], before[low + run], lanes, picks[i % 2]);
        }
    }
}

void transpose_piece(const Array *source, const Val *from, int width, const Array *target, Val to,
                     Val pitch) {
    int size = SECTION_BYTES / dtype_size(source->dtype);
    Val vectors[MAX_LANES] = {0};
    for (int i = 0; i < width; i++) {
        Val section = k_load(source, from[i], size, NULL);
        vectors[i % size] = i < size ? section : k_concat(vectors[i % size], section);
    }
    transpose_sections(vectors, size);
    for (int i = 0; i < size; i++) k_store(target, k_add(to, k_scale(pitch, i)), vectors[i], NULL);
}

// A last step that would stick out moves back, so the arrays here have a margin before them.
static Val open_steps(Range range, int step, Val *position) {
    Val loop = k_loop(range.begin, range.end, step);
    *position = k_lesser(loop, k_offset(range.end, -step));
    return loop;
}

int staged_width(const Target *target, kf_dtype dtype) {
    return MIN(target->vector_bytes, 2 * SECTION_BYTES) / dtype_size(dtype);
}

// Copies the block's part of `width` source rows, from `first`, into `strip`. Rows that are a power
// of two apart share a cache set, so each is read in one go rather than a square at a time.
static void copy_strip(Cpu *cpu, const RValue *load, Val first, int width, Kept strip) {
    Body *body = &cpu->body;
    const CpuSchedule *s = &cpu->schedule;
    const Array *source = body_buffer(body, load->source);
    Val row = k_loop(first, k_offset(first, width), 1), position;
    body_bind(body, s->lane_axis, row);
    Val loop = open_steps(cpu->ranges[s->block_axis], width, &position);
    body_bind(body, s->block_axis, position);
    Val at = body_index(body, load->index),
        step = body_index(body, region_stride(body->region, load->index, s->lane_axis));

    if (s->large) k_prefetch(source, k_add(at, k_scale(step, ROWS_AHEAD)), PREFETCH_LEVEL);
    k_store(strip.array, k_sub(body_index(body, strip.index), strip.origin),
            k_load(source, at, width, NULL), NULL);
    k_end(loop);
    k_end(row);
}

static Kept stage_load(Cpu *cpu, const RValue *load) {
    Body *body = &cpu->body;
    const CpuSchedule *s = &cpu->schedule;
    ExprPool *pool = body->region->pool;
    const Atom *across = body->region->axes[s->lane_axis].atom,
               *along = body->region->axes[s->block_axis].atom;
    int size = SECTION_BYTES / dtype_size(load->dtype), line = LINE_BYTES / dtype_size(load->dtype);
    int width = staged_width(body->kernel->target, load->dtype);
    Range rows = cpu->ranges[s->block_axis], columns = cpu->ranges[s->lane_axis];
    // The extra line keeps the rows out of each other's cache sets.
    const Expr *pitch = expr_offset(pool, s->tile ? expr_const(pool, s->tile) : across->a, line);
    Val row_step = body_index(body, pitch), first, position, sections[MAX_LANES] = {0};
    Kept place = {
        body_workspace(body, SLOT_SCRATCH, load->dtype,
                       expr_mul(pool, expr_offset(pool, s->block, size + 1), pitch)),
        expr_add(pool, expr_mul(pool, along->self, pitch), across->self),
        k_add(k_mul(k_offset(rows.begin, -size), row_step), k_offset(columns.begin, -line))};

    body->kernel->whole = true;
    Val strips = open_steps(columns, width, &first);
    int64_t strip_pitch = s->block->lo + line;
    Kept strip = {
        body_workspace(body, SLOT_SCRATCH, load->dtype, expr_const(pool, strip_pitch * width)),
        expr_add(pool, expr_scale(pool, across->self, strip_pitch), along->self),
        k_add(k_scale(first, strip_pitch), k_offset(rows.begin, -line))};
    copy_strip(cpu, load, first, width, strip);
    Val squares = open_steps(rows, size, &position);
    body_bind(body, s->lane_axis, first);
    body_bind(body, s->block_axis, position);
    Val from = k_sub(body_index(body, strip.index), strip.origin),
        to = k_sub(body_index(body, place.index), place.origin);
    for (int i = 0; i < width; i++) sections[i] = k_offset(from, i * strip_pitch);
    transpose_piece(strip.array, sections, width, place.array, to, row_step);
    k_end(squares);
    k_end(strips);
    body->kernel->whole = false;
    return place;
}

void stage_block(Cpu *cpu) {
    const Region *region = cpu->body.region;
    EACH (value, region->values)
        if (wants_staging(region, *value, cpu->schedule.block_axis, cpu->schedule.lane_axis) &&
            staged_width(cpu->body.kernel->target, (*value)->dtype) <= cpu->schedule.staged)
            cpu->body.kept[(*value)->id] = stage_load(cpu, *value);
}
