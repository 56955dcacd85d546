// Runs as much of a launch as an effort pays for, and keeps track of what that leaves unknown.
//
// A byte stays known only if it has the value that the whole launch would have given it. So a
// cluster is left out as soon as it reads an unknown byte, or uses the result of a global atomic
// or volatile read while others are left out. Afterwards every buffer that the kernel could write
// is unknown, except for the plain writes of clusters that ended: another's write there would race.
//
// If that leaves out every cluster, a few run blind: they take unknown bytes as unwritten ones,
// until a branch or an address depends on one. That gives no results, but it does show faults.
#include "sim/machine.h"

#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum {
    RUNS = 8,         // of neighbouring clusters, so that a later launch finds its inputs known
    LEAST_SAMPLE = 3, // the first, the last and a random one
    UNPROBED = 12,    // so few clusters are simply tried
    START_COST = 64,  // of a cluster, in warp instructions
    OVERRUN = 4,      // times the effort, after which nothing more starts
    PATIENCE = 64,    // clusters in a row that are left out, after which a run from the start ends
    POINTER_TABLE_BYTES = 4096,
};

void sim_give_up(Cluster *cluster) {
    cluster->gave_up = true;
    fail(KF_INTERNAL, "the block is left out");
}

static bool is_spent(const Launch *launch, uint64_t ordinal) {
    if (!launch->context->options.from_start) return launch->spent > OVERRUN * launch->effort;
    return launch->spent > launch->effort ||
           (ordinal >= PATIENCE && !memchr(launch->ended + ordinal + 1 - PATIENCE, true, PATIENCE));
}

void sim_account(Cluster *cluster) {
    Launch *launch = cluster->launch;
    sim_unlock(cluster);
    cluster->gave_up |= cluster->is_blind;
    launch->ended[cluster->ordinal] = !cluster->gave_up;
    launch->spent += cluster->steps + cluster->toil + START_COST;
    bool exhausted =
        is_spent(launch, cluster->ordinal) && cluster->ordinal + 1 < launch->cluster_count;
    if (exhausted) launch->stop_at = MIN(launch->stop_at, cluster->ordinal);
    if (launch->is_partial || !(cluster->gave_up || exhausted)) return;
    launch->is_partial = true;
    // What the others have learnt from atomics so far may not hold without this one.
    if (launch->takes_turns) launch->restart = true;
}

// Runs of a launch's clusters start at the same fractions of its grid as those of any other.
static void choose(Launch *launch, uint64_t count, uint64_t all) {
    uint64_t *sample = NEW_ARRAY(&launch->arena, uint64_t, count);
    uint64_t runs = MIN(RUNS, count), length = count / runs;
    Random random = {launch->context->options.seed};
    uint64_t kept = 0, next = 0;
    for (uint64_t run = 0; run < runs; run++) {
        double within = random_unit(&random);
        double fraction = run ? ((double)run - 1 + within) / (double)MAX(runs - 2, 1) : 0;
        uint64_t start = MIN((uint64_t)(fraction * (double)all), all - (runs - run) * length);
        for (next = MAX(next, start), start = kept; kept < start + length;) sample[kept++] = next++;
    }
    launch->sample = sample;
    launch->cluster_count = kept;
    launch->is_partial = true;
}

// ---- What a partial launch leaves known ----

static void expose(Context *context, const uint8_t *words, uint64_t size, uint64_t chosen) {
    for (uint64_t at = 0, word; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, words + at, sizeof word);
        Buffer *buffer = sim_buffer_near(context, word);
        if (!buffer || buffer->exposed || !(chosen & sim_parameter_bit(at))) continue;
        buffer->exposed = true;
        if (buffer->size <= POINTER_TABLE_BYTES && chosen == UINT64_MAX)
            expose(context, buffer->data, buffer->size, chosen);
    }
}

// The ordinal of the cluster whose write to the cell will stand, or -1.
static int64_t sure_writer(const Launch *launch, const Page *page, size_t cell) {
    int64_t writer = -1;
    for (int plane = 0; plane < PLANES && page->planes[plane]; plane++) {
        Stamp stamp = page->planes[plane][cell];
        if (!(stamp & STAMP_WRITE)) continue;
        writer = (int64_t)(stamp_block(launch, stamp) >> launch->rank_bits);
        if (stamp & STAMP_STRONG || !launch->ended[writer]) return -1;
    }
    return writer;
}

// The most bytes that the whole grid writes, if its clusters evidently write alike.
static double reach(const Launch *launch, const uint64_t *written, uint64_t all) {
    uint64_t most = 0, alike = 0;
    for (uint64_t i = 0; i < launch->cluster_count; i++) {
        if (!launch->ended[i]) return INFINITY;
        most = MAX(most, written[i]);
    }
    for (uint64_t i = 0; i < launch->cluster_count; i++) alike += written[i] == most;
    bool evident = most && alike >= RUNS - 1 && 4 * alike >= 3 * launch->cluster_count;
    return evident && !launch->takes_turns ? (double)most * (double)all : INFINITY;
}

// Whether the launch may write the part of a buffer that has this offset, and where that part ends.
static bool may_write_part(const Launch *launch, uint64_t written, const Buffer *buffer,
                           uint64_t offset, uint64_t *end) {
    bool may = written == UINT64_MAX;
    *end = buffer->size;
    for (uint64_t at = 0, start = 0, word; at + sizeof word <= launch->params.size;
         at += sizeof word) {
        memcpy(&word, launch->params.data + at, sizeof word);
        word -= buffer->base;
        if (word > offset) *end = MIN(*end, word);
        if (word > offset || word < start) continue;
        may = (may && word == start) || written & sim_parameter_bit(at);
        start = word;
    }
    return may;
}

typedef VEC(uint64_t) Places;

// What earlier partial launches left known stays so, in the parts that this one does not write.
static void keep_other_parts(Launch *launch, const Buffer *buffer, uint8_t *states,
                             Places *places) {
    if (buffer->all_defined || buffer->fill != BYTE_UNKNOWN) return;
    uint64_t written = sim_written_parameters(launch);
    for (uint64_t i = 0; i < buffer->place_count; i++) {
        uint64_t at = buffer->places[i], end;
        if (may_write_part(launch, written, buffer, at, &end)) continue;
        end = MIN(end, at + PAGE_BYTES - page_position(buffer, at) % PAGE_BYTES);
        memcpy(states + at, buffer->states + at, end - at);
        PUSH(&launch->arena, *places, at);
    }
}

static void settle(Launch *launch, Buffer *buffer, uint64_t all) {
    uint64_t *written = NEW_ARRAY(&launch->arena, uint64_t, launch->cluster_count);
    uint8_t *states = sim_allocate(buffer->size + 1, 1);
    Places places = {0};
    if (launch->context->options.disjoint) keep_other_parts(launch, buffer, states, &places);
    const Page *pages = buffer->pages;
    uint64_t skew = page_position(buffer, 0);
    for (uint64_t start = 0; pages && start < buffer->size + skew; start += PAGE_BYTES) {
        const Page *page = &pages[start / PAGE_BYTES];
        if (!page->written) continue;
        bool placed = false;
        uint64_t end = MIN(start + PAGE_BYTES, buffer->size + skew), step = 1ULL << page->cell_bits;
        for (uint64_t position = start; position < end; position += step) {
            int64_t writer = sure_writer(launch, page, (position - start) >> page->cell_bits);
            if (writer < 0) continue;
            written[writer] += step;
            for (uint64_t at = position - skew; at < position - skew + step; at++)
                states[at] =
                    BYTE_UNKNOWN ^ (buffer->all_defined ? 0 : buffer->states[at] ^ buffer->fill);
            if (!placed) PUSH(&launch->arena, places, position - skew);
            placed = true;
        }
    }
    free(buffer->states);
    buffer->states = states;
    buffer->fill = BYTE_UNKNOWN;
    buffer->all_defined = false;
    buffer->unreached -= (uint64_t)fmin(reach(launch, written, all), (double)buffer->unreached);
    size_t bytes = (size_t)places.count * sizeof *places.items;
    buffer->places = sim_enlarge(buffer->places, 0, bytes + 1);
    buffer->place_count = (uint64_t)places.count;
    if (bytes) memcpy(buffer->places, places.items, bytes);
}

static void settle_buffers(Launch *launch, uint64_t all) {
    Context *context = launch->context;
    if (launch->is_partial)
        expose(context, launch->params.data, launch->params.size, sim_written_parameters(launch));
    for (Buffer *buffer = context->oldest; buffer; buffer = buffer->newer) {
        bool written = buffer->watch == WATCH_STAMPED;
        bool exposed = (buffer->exposed || buffer->is_variable) &&
                       !(buffer->flags & (SIM_READ_ONLY | SIM_STEADY));
        buffer->exposed = false;
        if (launch->is_partial && (written || exposed))
            settle(launch, buffer, all);
        else if (written)
            buffer->unreached = 0;
    }
}

// ---- The launch ----

static bool failed(const Launch *launch) { return launch->result.status != KF_OK; }

// How many clusters the effort pays for, going by the latest run.
static uint64_t affordable(const Launch *launch) {
    uint64_t tried = MIN(launch->cluster_count - 1, launch->stop_at) + 1;
    return launch->effort / (launch->spent / tried + 1);
}

static void run_blind(Launch *launch, uint64_t all) {
    sim_end_run(launch->context, true);
    launch->may_go_blind = true;
    launch->budget = OVERRUN * launch->effort;
    choose(launch, MIN(LEAST_SAMPLE, all), all);
    sim_run_chosen(launch, 1);
}

void sim_run_with_effort(Launch *launch) {
    uint64_t all = launch->cluster_count, count = all;
    launch->effort = launch->context->options.effort;
    launch->budget = MAX(launch->context->options.step_budget, OVERRUN * launch->effort);
    bool done = false, from_start = launch->context->options.from_start;
    if (all > UNPROBED && !from_start) {
        choose(launch, LEAST_SAMPLE, all);
        sim_run_chosen(launch, 1);
        count = affordable(launch);
        done = failed(launch) || count <= LEAST_SAMPLE;
        if (!done) sim_end_run(launch->context, true);
    }
    if (!done && count >= all) {
        launch->sample = NULL;
        launch->cluster_count = all;
        launch->is_partial = false;
        sim_run_chosen(launch, 1);
        count = MIN(affordable(launch), all - 1);
        done =
            failed(launch) || from_start || launch->stop_at == UINT64_MAX || count < LEAST_SAMPLE;
        if (!done) sim_end_run(launch->context, true);
    }
    if (!done) {
        choose(launch, count, all);
        sim_run_chosen(launch, 1);
    }
    const SimCounters *counted = &launch->result.counters;
    if (!failed(launch) && !counted->blocks && !counted->blocks_too_long) run_blind(launch, all);
    settle_buffers(launch, all);
}
