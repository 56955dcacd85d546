// The core for sm_90: the copy engine fills the panels, and groups of four subgroups multiply
// straight from shared memory, 64 rows each. One thread of a further subgroup asks for the copies.
//
// A panel is a list of boxes with rows of 128 bytes. Along the depth that is one box; along the
// side there is one for each 64 positions.
#include "kernel/native.h"
#include "schedule/gpu_product.h"

enum { ROW = 64, ROW_BYTES = 128, STAGES = 4, STRIDE_GRAIN = 8 };

static const Expr *axis_extent(const Region *region, int axis) {
    return region->axes[axis].atom->a;
}

static bool is_shared(const Products *p, const Panel *panel) { return p->paired && panel->operand; }

// The part of a panel's side that this block copies.
static int own_rows(const Products *p, const Panel *panel) {
    return panel->sizes[SIDE] >> is_shared(p, panel);
}

bool map_of_panel(const Products *p, const Chooser *c, const Panel *panel, TensorMap *map,
                  int *axes) {
    const Region *region = c->region;
    const RValue *load = panel->value;
    ExprPool *pool = region->pool;
    if (load != panel->plain || load->mask || __builtin_popcount(panel->axes[SIDE]) != 1 ||
        __builtin_popcount(panel->axes[DEPTH]) != 1)
        return false;
    *map = (TensorMap){
        load->dtype, 2, {ROW, panel->along == DEPTH ? own_rows(p, panel) : ROW}, load->index};
    axes[0] = innermost(panel->axes[panel->along]);
    axes[1] = innermost(panel->axes[!panel->along]);
    for (int a = region->axis_count - 1; a >= 0; a--) {
        if (!((p->contraction.batch & load->axes) >> a & 1)) continue;
        if (map->rank == MAP_RANK) return false;
        map->box[map->rank] = 1;
        axes[map->rank++] = a;
    }
    for (int d = 0; d < map->rank; d++) {
        const Expr *stride = map->strides[d] = region_stride(region, load->index, axes[d]);
        map->sizes[d] = axis_extent(region, axes[d]);
        if (!stride || !at_least(c, stride, 1) || at_least(c, stride, 1L << 38) ||
            at_least(c, map->sizes[d], 1L << 30) ||
            !(d ? assume_multiple(c->context->assumptions, stride, STRIDE_GRAIN)
                : expr_is(stride, 1)))
            return false;
        map->first =
            expr_sub(pool, map->first, expr_mul(pool, stride, region->axes[axes[d]].atom->self));
    }
    return !map->first->varies &&
           assume_multiple(c->context->assumptions, map->first, STRIDE_GRAIN);
}

static void shape(Products *p) {
    p->grid[0] = p->tile[0] / 64;
    p->grid[1] = 1;
    p->threads = 128 * p->grid[0];
    p->stages = STAGES;
    p->step = ROW;
}

typedef struct {
    const Array *param;
    TensorMap map;
    int axes[MAP_RANK];
} Source;

// The stages take turns. A turn counts up to twice their number, which gives a signal's parity too.
typedef struct Ring {
    Source *sources; // by panel
    const Array *filled, *emptied;
} Ring;

static Val next_turn(const Products *p, Val turn) {
    Val next = k_offset(turn, 1);
    return k_select(k_eq(next, k_whole(next, 2L * p->stages)), k_whole(next, 0), next);
}

static Val is_second_round(const Products *p, Val turn) {
    return k_le(k_whole(turn, p->stages), turn);
}

static Val stage_of(const Products *p, Val turn) {
    return k_named(k_select(is_second_round(p, turn), k_offset(turn, -p->stages), turn), "stage");
}

static void start_source(Products *p, const Panel *panel, Source *source) {
    Body *body = &p->gpu->body;
    ENSURE(map_of_panel(p, &(Chooser){body->region, body->context}, panel, &source->map,
                        source->axes));
    const Array *buffer = body_buffer(body, panel->value->source);
    int slot = 0;
    while (body->kernel->params.items[slot].array != buffer) slot++;
    PUSH(body->kernel->arena, body->launch.slots,
         (Slot){SLOT_TENSOR_MAP, slot, .map = &source->map});
    source->param = k_named_array(k_tensor_map(body->kernel),
                                  formatted(body->kernel->arena, "%s_map", buffer->name));
}

// Of one thread: fills a stage with the step `next`.
static void fill(Products *p, Val stage, Val next) {
    Body *body = &p->gpu->body;
    Kernel *kernel = body->kernel;
    Val signal = k_address(p->ring->filled, stage);
    int bytes = 0;
    EACH (panel, p->panels) bytes += panel->sizes[SIDE] * ROW_BYTES;
    k_native(kernel, (Native){NATIVE_SIGNAL_EXPECT, bytes}, signal, NULL, NULL, NULL);
    for (int i = 0; i < p->panels.count; i++) {
        const Panel *panel = &p->panels.items[i];
        const Source *source = &p->ring->sources[i];
        int rank = source->map.rank;
        Val box = k_unrolled(kernel, panel->along == DEPTH ? 1 : own_rows(p, panel) / ROW);
        Val first = k_scale(box, ROW);
        if (is_shared(p, panel))
            first = k_add(first, k_scale(k_and(k_position(kernel, POSITION_BLOCK), k_whole(box, 1)),
                                         own_rows(p, panel)));
        Val at[2] = {k_add(k_convert(p->origins[panel->operand], KF_I32), first),
                     k_scale(k_convert(next, KF_I32), ROW)};
        Val coordinates = k_splat(k_whole(box, 0), rank > 4 ? 8 : rank > 2 ? 4 : 2);
        for (int d = 0; d < rank; d++)
            coordinates = k_insert(coordinates, k_int(kernel, d),
                                   d < 2 ? at[d ? !panel->along : panel->along]
                                         : k_convert(body->axes[source->axes[d]], KF_I32));
        Val offset = k_add(k_scale(stage, panel_elements(panel)), k_scale(first, ROW));
        k_native(kernel,
                 (Native){is_shared(p, panel) ? NATIVE_PAIR_COPY : NATIVE_TENSOR_COPY, rank},
                 k_address(panel->array, offset), k_address(source->param, k_whole(box, 0)),
                 coordinates, signal);
        k_end(box);
    }
}

// Of 16 in depth, from `first` on the side. All three lengths count 16 bytes: the address, the step
// from box to box, and that from eight rows to the next. The top bits say how rows are swizzled.
static Val descriptor(const Panel *panel, Val stage, Val first, Val part) {
    Val offset = k_add(k_scale(stage, panel_elements(panel)), k_scale(first, ROW));
    Val address = k_shr(k_address(panel->array, offset), 4);
    address = k_and(address, k_whole(address, (1 << 14) - 1));
    Val further = k_scale(k_bitcast(part, KF_U32), panel->along == DEPTH ? 2 : ROW_BYTES);
    Bits fixed =
        (Bits)1 << 62 | (Bits)(8 * ROW_BYTES / 16) << 32 | (Bits)(ROW * ROW_BYTES / 16) << 16;
    return k_or(k_convert(k_add(address, further), KF_U64), k_const(part->kernel, KF_U64, fixed));
}

static void on_all_sums(Products *p, NativeKind kind, int count) {
    Val zero = k_const(p->gpu->body.kernel, KF_I32, 0);
    k_native_sums((Native){kind, count, .sums = (int)p->sums->length}, p->sums, zero, NULL, NULL);
}

static void multiply(Products *p, Val stage) {
    Kernel *kernel = p->gpu->body.kernel;
    // The exchange shows the assembler that all of a subgroup agree.
    Val group = k_exchange(EXCHANGE_FROM, k_shr(p->gpu->thread, 7), k_whole(stage, 0));
    on_all_sums(p, NATIVE_GROUP_BEGIN, 0);
    Val part = k_named(k_unrolled(kernel, ROW / 16), "k");
    for (int i = 0; i < p->contraction.products.count; i++) {
        const Panel *a = &p->panels.items[p->operands[i][0]],
                    *b = &p->panels.items[p->operands[i][1]];
        k_native_sums((Native){NATIVE_GROUP_PRODUCT,
                               0,
                               p->dtype,
                               {a->along == SIDE, b->along == SIDE},
                               sums_each(p)},
                      p->sums, k_whole(part, (int64_t)i * sums_each(p)),
                      descriptor(a, stage, k_scale(group, 64), part),
                      descriptor(b, stage, k_whole(part, 0), part));
    }
    k_end(part);
    k_native(kernel, (Native){NATIVE_GROUP_COMMIT}, NULL, NULL, NULL, NULL);
}

// Rows are swizzled by their address, so the panels come first in dynamic shared memory, which is
// aligned for that.
static void open_ring(Products *p) {
    Kernel *kernel = p->gpu->body.kernel;
    Ring *ring = p->ring = NEW_ARRAY(kernel->arena, Ring, 1);
    ring->sources = NEW_ARRAY(kernel->arena, Source, p->panels.count);
    for (int i = 0; i < p->panels.count; i++) {
        panel_start(p->gpu, &p->panels.items[i], NULL);
        start_source(p, &p->panels.items[i], &ring->sources[i]);
    }
    ring->filled = k_named_array(k_array(kernel, SPACE_SHARED, KF_U64, p->stages, NULL), "filled");
    ring->emptied =
        k_named_array(k_array(kernel, SPACE_SHARED, KF_U64, p->stages, NULL), "emptied");
    ENSURE(kernel_dynamic_shared(kernel));
    p->turn = k_const(kernel, KF_I32, 0);
    Val branch = k_if(k_eq(p->gpu->thread, p->turn)), stage = k_unrolled(kernel, p->stages);
    k_native(kernel, (Native){NATIVE_SIGNAL_START, 1}, k_address(ring->filled, stage), NULL, NULL,
             NULL);
    k_native(kernel, (Native){NATIVE_SIGNAL_START, p->threads / 32 << p->paired},
             k_address(ring->emptied, stage), NULL, NULL, NULL);
    k_end(stage);
    k_end(branch);
    k_barrier(kernel, BARRIER_BLOCK);
    if (!p->paired) return;
    k_barrier(kernel, BARRIER_ARRIVE);
    k_barrier(kernel, BARRIER_ARRIVED);
}

// `late` is 1 to wait for the round before, which at first has ended by itself.
static void wait_for(const Products *p, const Array *signals, Val turn, int late) {
    k_native(turn->kernel, (Native){NATIVE_SIGNAL_WAIT}, k_address(signals, stage_of(p, turn)),
             k_select(is_second_round(p, turn), k_whole(turn, !late), k_whole(turn, late)), NULL,
             NULL);
}

static void feed(Products *p, Val begin, Val end) {
    Val step = k_named(k_loop(begin, end, 1), "step"), turn = k_carry(step, p->turn);
    wait_for(p, p->ring->emptied, turn, 1);
    fill(p, stage_of(p, turn), step);
    k_yield(turn, next_turn(p, turn));
    k_end(step);
    p->turn = k_result(turn);
}

// Each subgroup tells every block that copies into the stage before this turn's.
static void give_back(Products *p, Val turn, Val wanted) {
    Val lane = k_and(p->gpu->thread, k_whole(turn, 31)), stage = stage_of(p, turn);
    stage = k_offset(k_select(k_eq(stage, k_whole(turn, 0)), k_whole(turn, p->stages), stage), -1);
    Val branch = k_if(k_and(wanted, k_le(lane, k_whole(lane, p->paired))));
    k_native(turn->kernel, (Native){p->paired ? NATIVE_ARRIVE_AT : NATIVE_ARRIVE},
             k_address(p->ring->emptied, stage), p->paired ? lane : NULL, NULL, NULL);
    k_end(branch);
}

// A step's products run on while the last step's stage is given back.
static void run(Products *p, Val begin, Val end) {
    Val step = k_named(k_loop(begin, end, 1), "step"), turn = k_carry(step, p->turn);
    wait_for(p, p->ring->filled, turn, 0);
    multiply(p, stage_of(p, turn));
    on_all_sums(p, NATIVE_GROUP_WAIT, 1);
    give_back(p, turn, k_lt(begin, step));
    k_yield(turn, next_turn(p, turn));
    k_end(step);
    p->turn = k_result(turn);
    on_all_sums(p, NATIVE_GROUP_WAIT, 0);
    give_back(p, p->turn, k_lt(begin, end));
}

static void each_held(Products *p, VisitHeld visit, void *context) {
    Val top = k_scale(k_shr(p->gpu->thread, 5), 16);
    each_in_fragments(p->gpu, top, k_whole(top, 0), 16, p->tile[1], visit, context);
}

const Core group_core = {"wgmma", shape, run, NULL, each_held, THROUGH_STRIPS, open_ring, feed};
