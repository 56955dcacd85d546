#include "schedule/gpu_panel.h"

#include "kernel/native.h"

enum { CHUNK_BYTES = 16, LINE_CHUNKS = 8, PADDING = 4 };

// ---- Planning ----

typedef struct {
    const Region *region;
    AxisSet axes;
    bool *seen;
    VEC(const RValue *) loads;
} Loads;

static void find_loads(RValue *value, void *context) {
    Loads *l = context;
    if (!value || l->seen[value->id] || !(value->axes & l->axes)) return;
    l->seen[value->id] = true;
    region_operands(l->region, value, find_loads, l);
    if (value->kind == R_LOAD) PUSH(l->region->pool->arena, l->loads, value);
}

static Loads loads_of(const Panel *panel, const Region *region) {
    Loads l = {region, panel->axes[SIDE] | panel->axes[DEPTH],
               NEW_ARRAY(region->pool->arena, bool, region->values.count)};
    find_loads((RValue *)panel->value, &l);
    return l;
}

static bool is_zero(const RValue *value) { return value->kind == R_CONST && !value->bits; }

// A load, perhaps padded with zeros. Its mask then says where it is chosen.
static const RValue *plain_load(const RValue *value) {
    if (value->kind == R_CHOOSE && (is_zero(value->args[1]) || is_zero(value->args[2])))
        return plain_load(value->args[is_zero(value->args[1]) ? 2 : 1]);
    return value->kind == R_LOAD ? value : NULL;
}

// Whether a mask is the same for all lanes of a vector.
static bool is_even(const Region *region, Assumptions *assumptions, const RValue *mask, int axis,
                    int lanes) {
    if (!mask || !(mask->axes >> axis & 1)) return true;
    if (mask->kind == R_TEST)
        return fills_groups(region, assumptions, mask->index, axis, expr_const(region->pool, 0),
                            lanes);
    return mask->kind == R_OP && is_even(region, assumptions, mask->args[0], axis, lanes) &&
           is_even(region, assumptions, mask->args[1], axis, lanes);
}

// How far apart a load's neighbours are in a direction: 0 if they touch, 1 if some do, else 2.
static int distance(const Region *region, const RValue *load, AxisSet axes) {
    if (!axes || !(load->axes >> innermost(axes) & 1)) return 2;
    const Expr *stride = region_stride(region, load->index, innermost(axes));
    return !stride                               ? 1
           : stride->lo >= -1 && stride->hi <= 1 ? 0
                                                 : 2 - (stride->hi <= 4 && stride->lo > 0);
}

void panel_plan(Panel *panel, const Region *region, const ScheduleContext *context) {
    Loads l = loads_of(panel, region);
    Assumptions *assumptions = context->assumptions;
    const RValue *main = NULL;
    EACH (load, l.loads)
        if (!main || __builtin_popcount((*load)->axes) > __builtin_popcount(main->axes))
            main = *load;
    panel->along = DEPTH;
    panel->lanes = 1;
    panel->plain = NULL;
    if (!main) return;
    int axis = innermost(panel->axes[DEPTH]);
    int near = distance(region, main, panel->axes[DEPTH]),
        across = distance(region, main, panel->axes[SIDE]);
    // A window's depth touches too, but only for a few elements.
    if (across < near || (across <= 1 && __builtin_popcount(panel->axes[DEPTH]) > 1 &&
                          !assume_may_reach(assumptions, region->axes[axis].atom->a, 8)))
        panel->along = SIDE;
    axis = innermost(panel->axes[panel->along]);
    if (axis == NO_AXIS) return;
    int size = dtype_size(panel->dtype);
    int lanes = panel->for_fragments ? CHUNK_BYTES / size : MIN(CHUNK_BYTES / size, 4);
    const Expr *zero = expr_const(region->pool, 0);
    bool aligned = !context->buffers[main->source].misaligned;
    if (!region_stride(region, main->index, axis)) { // packed elements, which share their loads
        while (!assume_multiple(assumptions, region->axes[axis].atom->a, lanes)) lanes /= 2;
        panel->lanes = lanes;
        return;
    }
    while (lanes > 1 &&
           !(aligned && assume_multiple(assumptions, region->axes[axis].atom->a, lanes) &&
             fills_groups(region, assumptions, main->index, axis, zero, lanes) &&
             is_even(region, assumptions, main->mask, axis, lanes)))
        lanes /= 2;
    panel->lanes = lanes;
    const Expr *stride = region_stride(region, main->index, axis);
    if (context->target->has_products && plain_load(panel->value) == main &&
        main->dtype == panel->dtype && lanes * size >= 4 && (lanes == 1 || expr_is(stride, 1)) &&
        (panel->for_fragments || panel->along == SIDE))
        panel->plain = main;
}

kf_dtype dtype_for_units(const RValue *const *operands, int count) {
    bool half = true, brain = true;
    for (int i = 0; i < count; i++) {
        half &= is_narrow(operands[i]->dtype) && operands[i]->dtype != KF_BF16;
        brain &= is_narrow(operands[i]->dtype) && operands[i]->dtype != KF_F16;
    }
    return half ? KF_F16 : brain ? KF_BF16 : KF_F32;
}

// ---- Layout ----

static int minor_of(const Panel *panel) { return panel->for_fragments ? panel->along : SIDE; }

static int pitch_of(const Panel *panel) {
    return panel->sizes[minor_of(panel)] + (panel->for_fragments ? 0 : PADDING);
}

int64_t panel_elements(const Panel *panel) {
    return (int64_t)pitch_of(panel) * panel->sizes[!minor_of(panel)];
}

// Fragments of 32 bits cannot be transposed as they are loaded, so each thread loads its own.
static bool loads_words(const Panel *panel) {
    return dtype_size(panel->dtype) == 4 && panel->along == SIDE;
}

// Eight rows put the same chunk in different banks. Where each thread loads a word, four rows put
// pairs of chunks apart.
static Val swizzled(const Panel *panel, Val row, Val column) {
    int chunk = CHUNK_BYTES / dtype_size(panel->dtype), chunks = pitch_of(panel) / chunk;
    int step = loads_words(panel) ? 2 : 1, kinds = MIN(chunks, LINE_CHUNKS) / step;
    Val kind = k_shr(row, __builtin_ctz((unsigned)MAX(LINE_CHUNKS / chunks, 1)));
    return k_xor(column, k_scale(k_and(kind, k_whole(row, kinds - 1)), (int64_t)chunk * step));
}

static Val row_offset(const Panel *panel, Val row) {
    if (panel->dealt)
        row = k_add(
            k_scale(k_and(row, k_whole(row, panel->dealt - 1)), panel->sizes[DEPTH] / panel->dealt),
            k_shr(row, __builtin_ctz((unsigned)panel->dealt)));
    return k_scale(row, pitch_of(panel));
}

Val panel_offset(const Panel *panel, Val stage, const Val at[2], const Val by[2]) {
    int minor = minor_of(panel);
    Val own = at[minor], rest = by[minor];
    if (panel->for_fragments) { // Swizzling is linear in the bits.
        Val moved = swizzled(panel, by[!minor], rest);
        Val line = k_whole(own, LINE_CHUNKS * CHUNK_BYTES / dtype_size(panel->dtype) - 1);
        own = k_xor(swizzled(panel, at[!minor], own), k_and(moved, line));
        rest = k_and(moved, k_not(line));
    }
    own = k_add(k_add(row_offset(panel, at[!minor]), own), k_scale(stage, panel_elements(panel)));
    return k_add(own, k_add(row_offset(panel, by[!minor]), rest));
}

// ---- Filling ----

static int vectors_of(const Panel *panel) {
    return panel->sizes[SIDE] * panel->sizes[DEPTH] / panel->lanes;
}

static int pieces_of(const Gpu *gpu, const Panel *panel) {
    return MAX(vectors_of(panel) / gpu->schedule.threads, 1);
}

void panel_start(Gpu *gpu, Panel *panel, Val origin) {
    Kernel *kernel = gpu->body.kernel;
    panel->origin = origin;
    panel->array = k_named_array(
        k_array(kernel, SPACE_SHARED, panel->dtype, panel_elements(panel) * panel->stages, NULL),
        "panel");
    Loads l = loads_of(panel, gpu->body.region);
    int axis = innermost(panel->axes[panel->along]), registers = 0;
    for (int i = 0; i < l.loads.count && !panel->plain; i++) {
        const RValue *load = l.loads.items[i];
        int lanes = panel->lanes > 1 && load->axes >> axis & 1 ? panel->lanes : 1;
        int count = lanes * pieces_of(gpu, panel);
        registers += count;
        if (registers > FETCH_REGISTERS / 2) break;
        const Array *array = k_array(kernel, SPACE_LOCAL, load->dtype, count, NULL);
        PUSH(kernel->arena, panel->fetches,
             (Keep){load, {k_named_array(array, "fetched"), .lanes = lanes}});
    }
}

// Where the vector of this number lies. If its lanes go to different rows, neighbouring threads
// span only as much depth as the padding keeps apart in the banks.
static void place_vector(const Panel *panel, Val number, Val at[2]) {
    int along = panel->along, lanes = panel->lanes, others = panel->sizes[!along];
    int span = along == minor_of(panel) ? panel->sizes[along] : 32 / PADDING;
    Val rest = k_shr(number, __builtin_ctz((unsigned)(span / lanes)));
    at[!along] = k_and(rest, k_whole(rest, others - 1));
    at[along] = k_scale(k_and(number, k_whole(number, span / lanes - 1)), lanes);
    if (span < panel->sizes[along])
        at[along] = k_add(at[along], k_scale(k_shr(rest, __builtin_ctz((unsigned)others)), span));
}

typedef struct {
    Val loop, offset;
    Val busy; // whether this thread has a vector, or NULL if all have
} Piece;

// Opens the loop over this thread's vectors, and binds the axes and the guard.
static Piece each_piece(Gpu *gpu, const Panel *panel, PanelFill fill) {
    Body *body = &gpu->body;
    ExprPool *pool = body->region->pool;
    Piece piece = {k_named(k_unrolled(body->kernel, pieces_of(gpu, panel)), "piece")};
    Val at[2], by[2], inside = fill.wanted;
    place_vector(panel, gpu->thread, at);
    place_vector(panel, k_scale(piece.loop, gpu->schedule.threads), by);
    if (vectors_of(panel) < gpu->schedule.threads)
        piece.busy = k_lt(gpu->thread, k_whole(gpu->thread, vectors_of(panel)));
    body->lane_axis = MAX(innermost(panel->axes[panel->along]), 0);
    for (int d = 0; d < 2; d++) {
        const Expr *extent = region_extent(body->region, panel->axes[d]);
        bool moves = d == (panel->moves_along_side ? SIDE : DEPTH);
        Val origin = moves ? k_scale(fill.step, panel->sizes[d]) : panel->origin;
        Val flat = k_add(k_add(origin, k_convert(at[d], body->index_dtype)),
                         k_convert(by[d], body->index_dtype));
        bind_flat(body, panel->axes[d], flat);
        if (!expr_quotient(pool, extent, expr_const(pool, panel->sizes[d])))
            inside = k_both(inside, k_lt(flat, body_index(body, extent)));
    }
    body->lanes = panel->lanes;
    body->piece = piece.loop;
    body->guard = k_both(inside, piece.busy);
    piece.offset = panel_offset(panel, fill.stage, at, by);
    return piece;
}

static void end_piece(Gpu *gpu, Piece piece) {
    k_end(piece.loop);
    gpu->body.guard = NULL;
    gpu->body.lanes = 1;
}

// What is not read needs no address, but is given a harmless one.
static void copy_piece(Gpu *gpu, const Panel *panel, Piece piece) {
    Body *body = &gpu->body;
    const RValue *load = panel->plain;
    body->lanes = 1;
    Val reads = k_both(body->guard, load->mask ? body_value(body, load->mask) : NULL);
    Val offset = body_index(body, load->index);
    Val bytes = k_whole(gpu->thread, (int64_t)panel->lanes * dtype_size(panel->dtype));
    Native copy = {NATIVE_COPY, (int)bytes->imm};
    if (reads) {
        offset = k_select(reads, offset, k_whole(offset, 0));
        bytes = k_select(reads, bytes, k_whole(bytes, 0));
    }
    Val branch = piece.busy ? k_if(piece.busy) : NULL;
    k_native(body->kernel, copy, k_address(panel->array, piece.offset),
             k_address(body_buffer(body, load->source), offset), bytes, NULL);
    if (branch) k_end(branch);
}

void panel_begin(Gpu *gpu, const Panel *panel, PanelFill fill) {
    Piece piece = each_piece(gpu, panel, fill);
    if (panel->plain) copy_piece(gpu, panel, piece);
    EACH (fetch, panel->fetches)
        kept_store(&gpu->body, fetch->place, body_value(&gpu->body, fetch->value));
    end_piece(gpu, piece);
}

void panel_finish(Gpu *gpu, const Panel *panel, PanelFill fill) {
    Body *body = &gpu->body;
    if (panel->plain) return;
    Piece piece = each_piece(gpu, panel, fill);
    EACH (fetch, panel->fetches) body->kept[fetch->value->id] = fetch->place;
    Val value = body_value(body, panel->value), offset = piece.offset;
    EACH (fetch, panel->fetches) body->kept[fetch->value->id] = (Kept){0};
    value = k_splat(k_cast(value, panel->dtype), panel->lanes);
    if (body->guard && (panel->value->kind != R_LOAD ||
                        !panel->value->axes)) // A load that is masked gives zeros itself.
        value = k_select(body->guard, value, k_const(body->kernel, panel->dtype, 0));
    if (panel->along != minor_of(panel))
        offset =
            k_add(offset, k_scale(k_lanes(body->kernel, KF_I32, panel->lanes), pitch_of(panel)));
    k_store(panel->array, offset, value, piece.busy);
    end_piece(gpu, piece);
}

// On each step a block waits for one stage, begins to fill the one that it used last, and uses the
// first. The first few steps only fill.
void panels_run(Gpu *gpu, const Panel *panels, int count, Val begin, Val end, UsePanels use,
                void *context) {
    Kernel *kernel = gpu->body.kernel;
    int stages = panels->stages;
    bool copies = false;
    for (int i = 0; i < count; i++) copies |= panels[i].plain != NULL;
    Val next = k_named(k_loop(begin, k_offset(end, stages - 1), 1), "next");
    Val stage = k_named(k_carry(next, k_const(kernel, KF_I32, 0)), "stage");
    Val after = k_offset(stage, 1), step = k_offset(next, 1 - stages);
    after = k_select(k_eq(after, k_whole(stage, stages)), k_whole(stage, 0), after);
    if (copies) k_native(kernel, (Native){NATIVE_WAIT, stages - 2}, NULL, NULL, NULL, NULL);
    k_barrier(kernel, BARRIER_BLOCK);
    PanelFill fill = {next, stage, k_lt(next, end)};
    for (int i = 0; i < count; i++) panel_begin(gpu, &panels[i], fill);
    if (copies) k_native(kernel, (Native){NATIVE_COMMIT}, NULL, NULL, NULL, NULL);
    Val branch = k_if(k_le(begin, step));
    use(context, after, step);
    k_end(branch);
    for (int i = 0; i < count; i++) panel_finish(gpu, &panels[i], fill);
    k_yield(stage, after);
    k_end(next);
    if (copies) k_native(kernel, (Native){NATIVE_WAIT}, NULL, NULL, NULL, NULL);
}

// ---- Fragments ----

// The matrix units drop the low 13 bits, so half of their weight is added first.
static Val rounded_to_tf32(Val words) {
    Val reals = k_bitcast(words, KF_F32);
    return k_select(k_ne(reals, reals), k_whole(words, INT32_MAX), k_offset(words, 1 << 12));
}

// A fragment is four tiles of 8 positions and 16 bytes. A first operand's go along its side first.
Val panel_fragments(Gpu *gpu, const Panel *panel, Val stage, Val first, Val by, Val deep) {
    Kernel *kernel = gpu->body.kernel;
    int chunk = CHUNK_BYTES / dtype_size(panel->dtype), operand = panel->operand;
    Val lane = k_and(gpu->thread, k_whole(first, 31)), words;
    if (loads_words(panel)) {
        Val at[2] = {k_add(first, k_shr(lane, 2)), k_and(lane, k_whole(lane, 3))};
        words = k_splat(k_const(kernel, KF_U32, 0), 4);
        for (int tile = 0; tile < 4; tile++) {
            Val moved[2] = {k_offset(by, 8L * (tile >> operand & 1)),
                            k_offset(deep, (int64_t)chunk * (tile >> !operand & 1))};
            Val word = k_load(panel->array, panel_offset(panel, stage, at, moved), 1, NULL);
            words = k_insert(words, k_int(kernel, tile), k_bitcast(word, KF_U32));
        }
    } else {
        Val one = k_whole(lane, 1);
        Val at[2] = {k_add(first, k_scale(k_and(k_shr(lane, 3 + operand), one), 8)),
                     k_scale(k_and(k_shr(lane, 3 + !operand), one), chunk)};
        at[!panel->along] = k_add(at[!panel->along], k_and(lane, k_whole(lane, 7)));
        Val address = k_address(panel->array, panel_offset(panel, stage, at, (Val[]){by, deep}));
        words = k_native(kernel, (Native){NATIVE_FRAGMENTS, .transposed = {panel->along == SIDE}},
                         address, NULL, NULL, NULL);
    }
    return k_named(panel->dtype == KF_F32 ? rounded_to_tf32(words) : words, operand ? "b" : "a");
}
