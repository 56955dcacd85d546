// Chooses a GPU schedule. All that affects the order of a sum is guarded, and never depends on an
// address.
#include "schedule/gpu.h"

enum {
    MAP_THREADS = 256,
    LEAST_THREADS = 128,
    MOST_THREADS = 512,   // so that two blocks, in different phases, share a multiprocessor
    USUAL_REGISTERS = 16, // that a thread fetches streamed loads into: 64 bytes in flight
    HELD_REGISTERS = 32,  // ... and at most, to hold a row
    MOST_PIECES = 8,
    LINE_BYTES = 128,
    BLOCKS_EACH = 4, // for each multiprocessor, to keep memory busy
    SHIFT_GRAIN = 8,
    SHIFT_UNITS = 64,
    COMBINING_BYTES = 24 << 10,
    LEAST_TILE = 16,
};

// ---- Sizes that follow from a schedule ----

AxisSet swept_axes(const Region *region) {
    return region->passes ? region_reduced(region) : ~(AxisSet)0;
}

static const Expr *parts_of(ExprPool *pool, const Expr *size, int64_t part) {
    return expr_ceil_div(pool, size, expr_const(pool, part));
}

const Expr *sweep_pieces(const Region *region, const GpuSchedule *s) {
    return parts_of(region->pool, region_extent(region, swept_axes(region)),
                    s->pattern == GPU_COLUMN ? 1 : s->lanes);
}

const Expr *sweep_trips(const Region *region, const GpuSchedule *s) {
    int64_t each = (int64_t)s->pieces * s->team * s->cluster;
    return parts_of(region->pool, region_extent(region, swept_axes(region)),
                    each * (s->pattern == GPU_COLUMN ? 1 : s->lanes));
}

int shifted_width(const GpuSchedule *s) { return s->threads / s->team * s->lanes - s->grain; }

const Expr *unit_blocks(const Region *region, const GpuSchedule *s) {
    ExprPool *pool = region->pool;
    AxisSet kept = ~swept_axes(region), lane = 1U << s->lane_axis;
    int64_t each = (int64_t)(s->threads / s->team) * (s->pattern == GPU_COLUMN ? s->lanes : 1);
    if (s->pattern != GPU_COLUMN || !s->grain)
        return parts_of(pool, region_extent(region, kept), each);
    return expr_mul(pool, region_extent(region, kept & ~lane),
                    parts_of(pool, region_extent(region, lane), shifted_width(s)));
}

int piece_registers(const GpuSchedule *s, const RValue *value) {
    return MAX((value->axes >> s->lane_axis & 1 ? s->lanes : 1) * dtype_size(value->dtype) / 4, 1);
}

bool is_streamed(const Region *region, AxisSet axes) {
    return __builtin_popcount(axes) == region->axis_count;
}

int team_in_subgroup(const GpuSchedule *s, const Target *target) {
    int apart = s->pattern == GPU_COLUMN ? s->threads / s->team : 1;
    return MIN(MAX(target->subgroup / apart, 1), s->team);
}

// ---- Indices ----

// A position may run past its extent by as much as a trip.
static kf_dtype index_dtype(const Chooser *c) {
    const Region *region = c->region;
    Assumptions *assumptions = c->context->assumptions;
    const int64_t most = INT32_MAX - (1 << 12), longest = INT32_MAX - (1 << 24);
    bool fits = !c->context->target->wide_indices &&
                !may_reach(c, region_extent(region, swept_axes(region)), longest) &&
                !may_reach(c, region_extent(region, ~swept_axes(region)), longest);
    EACH (value, region->values)
        fits = fits && (!(*value)->index || assume_within(assumptions, (*value)->index, most));
    EACH (store, region->stores) fits = fits && assume_within(assumptions, store->index, most);
    return fits ? KF_I32 : KF_I64;
}

// ---- Lanes ----

static double weight_of(const Chooser *c, const Traffic *t) {
    return is_streamed(c->region, t->axes) ? dtype_size(t->buffer->dtype) * (t->load ? 1 : 1.5)
                                           : 0.01;
}

// The narrowest stream moves a whole access at a time, unless the widest would then take over two.
static int widest_lanes(const Chooser *c, int axis) {
    int least = 16, most = 1;
    EACH (t, c->traffic) {
        if (!is_streamed(c->region, t->axes) || !is_dense(region_stride(c->region, t->index, axis)))
            continue;
        least = MIN(least, dtype_size(t->buffer->dtype));
        most = MAX(most, dtype_size(t->buffer->dtype));
    }
    int bytes = c->context->target->vector_bytes;
    return least == 16 ? bytes / 4 : MIN(bytes / least, 2 * bytes / most);
}

// Whether half the bytes or more would move in vectors.
static bool mostly_vectors(const Chooser *c, const GpuSchedule *s, const Expr *lead) {
    double balance = 0;
    EACH (t, c->traffic) {
        if (!(t->axes >> s->lane_axis & 1 && t->axes & swept_axes(c->region))) continue;
        int lanes = MIN(s->lanes, c->context->target->vector_bytes / dtype_size(t->buffer->dtype));
        bool vectors =
            (c->region->passes || !t->buffer->misaligned) &&
            fills_groups(c->region, c->context->assumptions, t->index, s->lane_axis, lead, lanes);
        balance += vectors ? weight_of(c, t) : -weight_of(c, t);
    }
    return balance >= 0;
}

// Where the heaviest stream starts along the lanes, or NULL if none steps by one.
static const Expr *find_lead(const Chooser *c, int axis) {
    const Region *region = c->region;
    const Traffic *best = NULL;
    EACH (t, c->traffic) {
        const Expr *stride = region_stride(region, t->index, axis);
        bool even = stride && expr_is(stride, 1);
        for (int a = 0; even && a < region->axis_count; a++)
            even = !(region->axes[a].reduced && !region_stride(region, t->index, a));
        if (even && (!best || weight_of(c, t) > weight_of(c, best))) best = t;
    }
    return best ? expr_sub(region->pool, best->index, region->axes[axis].atom->self) : NULL;
}

// Pieces start at multiples of the lanes if that serves, or else follow the lead if they `may`.
static void place_pieces(const Chooser *c, GpuSchedule *s, bool may) {
    Assumptions *assumptions = c->context->assumptions;
    if (assume_multiple(assumptions, extent(c, s->lane_axis), s->lanes) &&
        mostly_vectors(c, s, s->lead))
        return;
    const Expr *lead = may ? find_lead(c, s->lane_axis) : NULL;
    if (lead && mostly_vectors(c, s, lead)) {
        s->lead = lead;
        s->grain = s->lanes;
    } else {
        s->lanes = 1;
    }
}

// As many pieces as fit in `registers`, and as keep the code short. Narrow elements are widened, so
// they are never more than HELD_REGISTERS.
static int most_pieces(const Chooser *c, const GpuSchedule *s, int registers) {
    int streamed = 0, cost = 1, pieces = MOST_PIECES;
    EACH (t, c->traffic)
        if (t->load && is_streamed(c->region, t->axes)) streamed += piece_registers(s, t->load);
    EACH (value, c->region->values)
        if ((*value)->axes & swept_axes(c->region))
            cost += s->lanes * ((*value)->kind == R_OP ? op_info[(*value)->op].cost : 2);
    while (pieces > 1 &&
           (pieces * MAX(streamed, s->lanes * registers / HELD_REGISTERS) > registers ||
            pieces * cost > 100 * registers))
        pieces /= 2;
    return pieces;
}

static int64_t enough_blocks(const Chooser *c) {
    return TUNED(c, "blocks_each", BLOCKS_EACH, 2L * BLOCKS_EACH, BLOCKS_EACH / 2) *
           c->context->target->multiprocessors;
}

static int streamed_pieces(const Chooser *c, const GpuSchedule *s) {
    return most_pieces(
        c, s, (int)TUNED(c, "registers", USUAL_REGISTERS, HELD_REGISTERS, USUAL_REGISTERS / 2));
}

// ---- Maps ----

static bool choose_tiles(const Chooser *c, GpuSchedule *s) {
    const Region *region = c->region;
    for (int a = s->lane_axis - 1; a >= 0; a--) {
        int64_t bytes = 0;
        s->tile_axis = a;
        EACH (t, c->traffic)
            if (t->load && is_tiled(region, s, t->load))
                bytes += MAX(dtype_size(t->buffer->dtype), 4);
        if (!bytes || bytes > 24 || s->threads < MAP_THREADS ||
            !may_reach(c, extent(c, a), LEAST_TILE) ||
            !may_reach(c, extent(c, s->lane_axis), LEAST_TILE))
            continue;
        bool large = bytes <= 4 && may_reach(c, extent(c, a), 48) &&
                     may_reach(c, extent(c, s->lane_axis), 48);
        s->pattern = GPU_TILES;
        s->tile = large ? 64 : 32;
        s->threads = large ? MAP_THREADS : LEAST_THREADS;
        return true;
    }
    return false;
}

static void choose_map(Chooser *c, GpuSchedule *s) {
    Region *region = c->region;
    s->threads = s->team = MIN(MAP_THREADS, c->context->target->max_threads);
    s->lane_axis = region->axis_count - 1;
    if (choose_tiles(c, s)) return;
    s->threads = s->team = MIN((int)TUNED(c, "threads", MAP_THREADS, LEAST_THREADS, MOST_THREADS),
                               c->context->target->max_threads);
    s->lanes = widest_lanes(c, s->lane_axis);
    if (s->lane_axis &&
        !assume_multiple(c->context->assumptions, extent(c, s->lane_axis), s->lanes)) {
        region_flatten(region);
        list_traffic(c);
        s->lane_axis = 0;
    }
    // One variant serves every length, rather than one each for those with and without a tail.
    bool ragged = !s->lane_axis &&
                  !expr_quotient(region->pool, extent(c, 0), expr_const(region->pool, s->lanes));
    if (ragged && mostly_vectors(c, s, s->lead))
        s->grain = s->lanes;
    else
        place_pieces(c, s, !s->lane_axis);
    // A small map is spread thinly, to reach every multiprocessor.
    s->pieces = streamed_pieces(c, s);
    if (s->pieces > 1 && !may_reach(c, sweep_trips(region, s), enough_blocks(c) / 2)) s->pieces = 1;
}

// ---- Reductions ----

// Bytes of one lane of every state, at most.
static int64_t state_bytes(const Region *region) {
    int64_t bytes = 0;
    EACH (value, region->values)
        if ((*value)->kind == R_REDUCE)
            bytes += MAX(dtype_size((*value)->args[0]->dtype), 4) *
                         ((*value)->centre ? STATE_PARTS : 1) +
                     ((*value)->args[1] ? 8 : 0);
    return bytes;
}

static int64_t combining_bytes(const Chooser *c, const GpuSchedule *s) {
    int group = team_in_subgroup(s, c->context->target);
    if (group == s->team * s->cluster) return 0;
    return state_bytes(c->region) * (s->threads / group) * s->cluster *
           (s->pattern == GPU_COLUMN ? s->lanes : 1);
}

// `apart` threads side by side take different units.
static void set_team(const Chooser *c, GpuSchedule *s, int team, int apart) {
    for (;; team /= 2) {
        s->team = team;
        s->threads = MAX(team * apart, MIN(LEAST_THREADS, c->context->target->max_threads));
        if (team == 1 || combining_bytes(c, s) <= COMBINING_BYTES / 2) return;
    }
}

// A cluster has one row, and no further task after it.
static int largest_cluster(const Chooser *c, const GpuSchedule *s) {
    const Target *target = c->context->target;
    return s->pattern == GPU_ROW && s->team == s->threads &&
                   !may_reach(c, unit_blocks(c->region, s),
                              target->max_blocks / target->max_cluster + 1)
               ? target->max_cluster
               : 1;
}

// In a block's registers, then a cluster's, then in shared memory.
static bool choose_holding(const Chooser *c, GpuSchedule *s) {
    const Region *region = c->region;
    const Target *target = c->context->target;
    GpuSchedule held = *s;

    int pieces = most_pieces(c, s, HELD_REGISTERS);
    held.pieces = pieces;
    if (may_reach(c, sweep_trips(region, &held), 2))
        held.cluster = cover(c, sweep_trips(region, &held), largest_cluster(c, s));
    if (combining_bytes(c, &held) > COMBINING_BYTES) return false;
    if (!may_reach(c, sweep_trips(region, &held), 2)) {
        held.held = IN_REGISTERS;
        held.pieces = 1;
        held.pieces = count_up_to(c, sweep_trips(region, &held), pieces);
    } else {
        int64_t bytes = 0; // of one trip
        held.held = IN_SHARED;
        held.pieces = s->pieces;
        EACH (t, c->traffic)
            if (t->load && is_streamed(region, t->axes))
                bytes += (int64_t)dtype_size(t->buffer->dtype) * s->lanes * s->pieces * s->threads;
        // Two blocks should fit on a multiprocessor, where half of one is a fair amount.
        int64_t room = target->shared_bytes > 200 << 10 ? target->shared_bytes / 2 - 1024
                                                        : target->shared_bytes;
        int most = bytes ? (int)((room - combining_bytes(c, &held) - 4096) / bytes) : 0;
        if (most < 1 || may_reach(c, sweep_trips(region, &held), most + 1)) return false;
        held.trips = count_up_to(c, sweep_trips(region, &held), most);
    }
    *s = held;
    return true;
}

// Blocks share a long sweep when there are too few units to fill the chip.
static void choose_chunks(const Chooser *c, GpuSchedule *s) {
    const Expr *trips = sweep_trips(c->region, s), *blocks = unit_blocks(c->region, s);
    int most = s->pattern == GPU_ROW ? 1024 : 16 * s->team;
    while (s->chunks < most && may_reach(c, trips, MAX(4 * s->chunks, 8)) &&
           !may_reach(c, blocks, enough_blocks(c) / s->chunks))
        s->chunks *= 2;
    if (s->chunks == 1) return;
    // A cluster meets without a second launch.
    GpuSchedule clustered = *s;
    clustered.cluster = s->chunks;
    clustered.chunks = 1;
    if (s->chunks <= largest_cluster(c, s) && combining_bytes(c, &clustered) <= COMBINING_BYTES)
        *s = clustered;
}

static bool revisits(const Region *region) { return plan_passes(region, &(Pass){0}).count > 1; }

// Columns whose rows start anywhere. Rows a grain apart start alike, and have one member.
// Blocks overlap, so nothing that they read may be written.
static bool may_shift(const Chooser *c, const GpuSchedule *s) {
    const Region *region = c->region;
    bool stores = false;
    EACH (store, region->stores) {
        stores |= store->axes & region_reduced(region);
        EACH (t, c->traffic) stores |= t->load && t->load->source == store->buffer;
    }
    return !stores && region->passes == 1 && __builtin_popcount(region_reduced(region)) == 1 &&
           s->lanes <= SHIFT_GRAIN &&
           c->context->target->max_threads >= SHIFT_GRAIN * SHIFT_UNITS &&
           state_bytes(region) * s->lanes * SHIFT_GRAIN * SHIFT_UNITS <= COMBINING_BYTES &&
           must_reach(c, extent(c, s->lane_axis), 2L * SHIFT_UNITS * s->lanes) &&
           must_reach(c, region_extent(region, region_reduced(region)), 4L * SHIFT_GRAIN);
}

static void choose_lane_axis(const Chooser *c, GpuSchedule *s) {
    const Region *region = c->region;
    int reduced = __builtin_popcount(region_reduced(region)),
        kept = region->axis_count - reduced - 1;
    double near = kept < 0 ? 0 : remoteness(c, kept, 1.5);
    // Windows that overlap, or lie side by side, are near in both directions.
    bool columns = near > 0 && near < remoteness(c, region->axis_count - 1, 1.5) + 1;
    s->pattern = columns ? GPU_COLUMN : GPU_ROW;
    s->lane_axis = columns ? kept : region->axis_count - 1;
    s->lanes = widest_lanes(c, s->lane_axis);
    if (columns && state_bytes(region) * s->lanes > 4L * HELD_REGISTERS) s->lanes = 1;
    place_pieces(c, s,
                 columns ? may_shift(c, s)
                         : reduced == 1 && must_reach(c, extent(c, s->lane_axis), 64L * s->lanes));
}

// Where there are many short columns, as in a small window, a thread takes a whole one at once.
static bool takes_all(const Chooser *c, GpuSchedule *s) {
    GpuSchedule alone = *s;
    int most = (s->lanes == 1 ? 2 : 1) * most_pieces(c, s, HELD_REGISTERS);
    alone.threads = MIN(MAP_THREADS, c->context->target->max_threads);
    if (may_reach(c, sweep_pieces(c->region, s), most + 1) ||
        !may_reach(c, unit_blocks(c->region, &alone), c->context->target->multiprocessors / 8))
        return false;
    alone.pieces = count_up_to(c, sweep_pieces(c->region, s), most);
    alone.held = IN_REGISTERS;
    *s = alone;
    return true;
}

static void choose_reduction(Chooser *c, GpuSchedule *s) {
    Region *region = c->region;
    ExprPool *pool = region->pool;
    choose_lane_axis(c, s);
    s->pieces = streamed_pieces(c, s);
    if (s->pattern == GPU_COLUMN && s->grain) {
        s->team = s->grain = SHIFT_GRAIN;
        s->threads = SHIFT_GRAIN * SHIFT_UNITS;
        choose_chunks(c, s);
        return;
    }
    if (s->pattern == GPU_COLUMN && takes_all(c, s)) return;
    // A line's worth of threads lie side by side along the lanes, if the axis is that long.
    const Expr *pieces = sweep_pieces(region, s);
    int line = s->lanes > 1 ? LINE_BYTES / c->context->target->vector_bytes : LINE_BYTES / 4;
    int most = (int)TUNED(c, "threads", revisits(region) ? MOST_THREADS : MAP_THREADS, MAP_THREADS,
                          MOST_THREADS, LEAST_THREADS);
    most = MIN(most, c->context->target->max_threads);
    int apart = 1, team = 1;
    if (s->pattern == GPU_COLUMN)
        apart = cover(c, parts_of(pool, region_extent(region, ~swept_axes(region)), s->lanes),
                      MIN(line, most));
    else
        team = s->grain ? MIN(32, most) : cover(c, pieces, MIN(line, most));
    team = MAX(team, cover(c, parts_of(pool, pieces, s->pieces), most / apart));
    set_team(c, s, team, apart);
    if (s->grain && s->team < 2 * s->lanes) { // Too few for the edges.
        s->grain = 0;
        s->lanes = 1;
        s->lead = expr_const(pool, 0);
    }
    if (s->grain) s->grain = MAX(MIN(line * s->lanes, s->team / 2), s->lanes);
    if (revisits(region) && choose_holding(c, s)) return;
    GpuSchedule single = *s;
    single.pieces = 1;
    s->pieces = count_up_to(c, sweep_trips(region, &single), s->pieces);
    if (!may_reach(c, sweep_trips(region, s), 2) && !revisits(region)) {
        s->held = IN_REGISTERS;
        return;
    }
    if (state_bytes(region) * STATE_PARTS *
            (s->pattern == GPU_COLUMN ? s->lanes * s->threads : 1) <=
        (int64_t)COMBINING_BYTES * team_in_subgroup(s, c->context->target))
        make_sums_online(region);
    choose_chunks(c, s);
}

GpuSchedule begin_gpu_schedule(Chooser *c) {
    GpuSchedule s = {.lead = expr_const(c->region->pool, 0)};
    s.lanes = s.threads = s.team = s.cluster = s.chunks = s.pieces = s.trips = 1;
    // A map follows its stores, since a strided load costs less than a strided store.
    order_axes(c, c->region->passes ? 1.5 : 1000);
    s.index_dtype = index_dtype(c);
    return s;
}

void choose_sweeps(Chooser *c, GpuSchedule *s) {
    if (c->region->axis_count) (c->region->passes ? choose_reduction : choose_map)(c, s);
}
