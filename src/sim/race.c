// Finds races by what orders two accesses, not by the order that they happened to run in.
//
// Each cell of memory keeps up to three stamps of accesses that no later one has covered. From its
// low bits up, a stamp holds its kind, thread, rank, cluster, site and time; the last four share
// their bits as the launch needs. A clock that outgrows its bits makes accesses seem ordered.
#include "sim/machine.h"

#include <sched.h>

enum { THREAD_SHIFT = 2, WARP_SHIFT = 7, KIND_MASK = 3 };
enum { LEAST_TIME_BITS = 4 };

static int bits_for(uint64_t count) { return count > 1 ? 64 - __builtin_clzll(count - 1) : 0; }

void sim_plan_stamps(Launch *launch) {
    launch->site_shift = BLOCK_SHIFT + launch->rank_bits + bits_for(launch->cluster_count);
    launch->time_shift =
        launch->site_shift + bits_for((uint64_t)launch->kernel->module->sites.count);
    if (launch->time_shift > 64 - LEAST_TIME_BITS)
        fail(KF_UNSUPPORTED, "%llu blocks are too many to check; run a sample of them",
             (unsigned long long)launch->cluster_count * (unsigned)launch->cluster_size);
}

INLINE uint32_t stamp_thread(Stamp stamp) { return (stamp >> THREAD_SHIFT) % MAX_THREADS; }

static const Inst *stamp_inst(const Launch *launch, Stamp stamp) {
    uint64_t site = (stamp & low_bits(launch->time_shift)) >> launch->site_shift;
    return launch->kernel->module->sites.items[site];
}

static SimPlace place_of(const Launch *launch, Stamp stamp) {
    return sim_place(launch, stamp_inst(launch, stamp), stamp_block(launch, stamp),
                     stamp_thread(stamp));
}

SimPlace sim_last_writer(const Cluster *cluster, Buffer *buffer, uint64_t offset) {
    uint64_t position = page_position(buffer, offset);
    const Page *page = &sim_pages(buffer)[position / PAGE_BYTES];
    Stamp latest = 0;
    for (int plane = 0; plane < PLANES && page->planes[plane]; plane++) {
        Stamp stamp = page->planes[plane][position % PAGE_BYTES >> page->cell_bits];
        if (stamp & STAMP_WRITE) latest = MAX(latest, stamp);
    }
    return latest ? place_of(cluster->launch, latest) : (SimPlace){0};
}

// ---- One cell ----

typedef struct {
    Warp *warp;
    const Request *request;
    Buffer *buffer;
    Stamp who;    // the bits of thread and block
    Stamp alive;  // lesser stamps came before the latest barrier, and matter to nobody
    Stamp recent; // lesser ones came before the latest barrier of the block
    int time_shift, cluster_shift;
} Visitor;

// 0 for one thread, then one warp, one block, one cluster, and two clusters.
INLINE int distance(const Visitor *v, Stamp a, Stamp b) {
    Stamp apart = (a ^ b) & v->who;
    return (apart != 0) + (apart >> WARP_SHIFT != 0) + (apart >> BLOCK_SHIFT != 0) +
           (apart >> v->cluster_shift != 0);
}

// A thread that has acquired may reset a flag or a counter in global memory with a plain write.
INLINE bool resets_flag(Stamp old, Stamp now) {
    return old & STAMP_STRONG && (now & KIND_MASK) == STAMP_WRITE;
}

INLINE int stamp_agent(const Visitor *v, Stamp stamp) {
    return (int)((stamp & low_bits(v->cluster_shift)) >> WARP_SHIFT);
}

static bool follows_other_cluster(const Visitor *v, Stamp old, Stamp now) {
    const Launch *launch = v->warp->launch;
    if (resets_flag(old, now)) return true;
    uint64_t ordinal = stamp_block(launch, old) >> launch->rank_bits;
    const Knowledge *published = table_find(&launch->published, &ordinal, sizeof ordinal);
    return published && old >> v->time_shift < published->times[stamp_agent(v, old)];
}

INLINE bool lanes_follow(const LaneOrder *order, unsigned lane, unsigned other, uint64_t time) {
    return time < order->all || (order->has_pairs && time < order->pairs[lane][other]);
}

INLINE bool follows(const Visitor *v, Stamp old, Stamp now) {
    const Warp *warp = v->warp;
    int apart = distance(v, old, now);
    if (apart == 0) return true;
    if (apart == 4) return warp->knows->acquired_globally && follows_other_cluster(v, old, now);
    uint64_t time = old >> v->time_shift;
    unsigned other = stamp_thread(old), lane = stamp_thread(now) % LANES;
    if (apart < 3 && old < v->recent) return true;
    if (has_heard(warp, stamp_agent(v, old), apart < 3, time)) return true;
    if (v->buffer->space != SPACE_SHARED && time <= warp->knows->acquired && resets_flag(old, now))
        return true;
    if (apart == 1 && v->request->inst->in_lockstep && stamp_inst(warp->launch, old)->in_lockstep)
        return true;
    return apart == 1 &&
           (lanes_follow(&warp->synced, lane, other % LANES, time) ||
            (!(old & STAMP_WRITE) && lanes_follow(&warp->met, lane, other % LANES, time)));
}

static _Noreturn void fault_race(const Visitor *v, Stamp old, Stamp now, uint64_t offset) {
    static const char *const kinds[] = {"read", "write", "volatile read",
                                        "atomic or volatile write"};
    Cluster *cluster = v->warp->cluster;
    bool differs =
        (old & KIND_MASK) == STAMP_WRITE && (now & KIND_MASK) == STAMP_WRITE && !v->request->use;
    sim_blame(cluster, v->buffer, (int64_t)offset);
    cluster->fault.other = place_of(cluster->launch, old);
    sim_raise(v->warp, v->request->inst, stamp_thread(now) % LANES,
              v->buffer->space == SPACE_SHARED ? SIM_FAULT_SHARED_RACE : SIM_FAULT_GLOBAL_RACE,
              "%s of %s races with another thread's %s%s", kinds[now & KIND_MASK],
              cluster->fault.buffer, kinds[old & KIND_MASK],
              differs ? " of a different value" : "");
}

// Whether whatever would race with an access of the old kind would race with the new one.
INLINE bool covers(Stamp now, Stamp old) {
    return !(old & ~now & STAMP_WRITE) && !(now & ~old & STAMP_STRONG);
}

// Of several accesses of one kind, the two furthest apart are kept: a later access that follows
// both most likely follows all.
INLINE int keep(const Visitor *v, Stamp *kept, int count, Stamp now) {
    int alike[PLANES], alike_count = 0;
    for (int i = 0; i < count; i++) {
        if (!(kept[i] & now & STAMP_WRITE) && covers(kept[i], now) &&
            distance(v, kept[i], now) == 0 && kept[i] >> v->time_shift == now >> v->time_shift)
            return count;
        if (!((kept[i] ^ now) & KIND_MASK)) alike[alike_count++] = i;
    }
    if (alike_count < 2) {
        count += count < PLANES;
        kept[count - 1] = now;
    } else if (distance(v, kept[alike[0]], now) > distance(v, kept[alike[0]], kept[alike[1]])) {
        kept[alike[1]] = now;
    }
    return count;
}

// Two plain writes of the same value do not race. `bytes` is NULL for a write that changes none.
INLINE void visit(const Visitor *v, Page *page, size_t cell, Stamp now, uint64_t offset,
                  const uint8_t *bytes) {
    Stamp kept[PLANES];
    int count = 0, planes = 0;
    for (; planes < PLANES && page->planes[planes]; planes++) {
        Stamp old = page->planes[planes][cell];
        if (!old) break;
        if (old < v->alive) continue;
        if (follows(v, old, now)) {
            if (covers(now, old)) continue;
        } else if ((old | now) & STAMP_WRITE && !(old & now & STAMP_STRONG)) {
            bool both_plain_writes =
                (old & KIND_MASK) == STAMP_WRITE && (now & KIND_MASK) == STAMP_WRITE;
            if (!both_plain_writes ||
                (bytes && memcmp(bytes, v->buffer->data + offset, 1U << page->cell_bits) != 0))
                fault_race(v, old, now, offset);
        }
        kept[count++] = old;
    }
    count = keep(v, kept, count, now);
    if (!page->planes[count - 1]) sim_add_plane(v->buffer, page, count - 1);
    for (int i = 0; i < MAX(count, planes) && page->planes[i]; i++)
        page->planes[i][cell] = i < count ? kept[i] : 0;
}

// ---- A span ----

void sim_unlock(Cluster *cluster) {
    if (cluster->held) atomic_store_explicit(&cluster->held->locked, false, memory_order_release);
    cluster->held = NULL;
}

static void open_page(Cluster *cluster, Buffer *buffer, Page *page, int size_bits, bool writes) {
    if (buffer->space == SPACE_GLOBAL) {
        sim_unlock(cluster);
        while (atomic_exchange_explicit(&page->locked, true, memory_order_acquire)) sched_yield();
        cluster->held = page;
        if (writes && !page->written) sim_save_page(buffer, page);
    }
    if (!page->planes[0]) {
        page->cell_bits = (uint8_t)size_bits;
        sim_add_plane(buffer, page, 0);
    }
    if (size_bits < page->cell_bits) sim_split_cells(buffer, page, size_bits);
}

static bool needs_stamps(Cluster *cluster, Buffer *buffer, bool writes) {
    if (buffer->space == SPACE_SHARED) return true;
    if (buffer->flags & SIM_READ_ONLY) return false;
    int watch = buffer->watch, wanted = writes ? WATCH_STAMPED : WATCH_ONLY_READ;
    if (watch == WATCH_UNTOUCHED && atomic_compare_exchange_strong(&buffer->watch, &watch, wanted))
        watch = wanted;
    if (watch == WATCH_STAMPED || !writes) return watch == WATCH_STAMPED;
    buffer->needs_stamps = cluster->launch->restart = true;
    fail(KF_INTERNAL, "the launch starts again");
}

// Whether two warps have read the cell since the barrier, and nothing else is on record. Most
// reads of shared memory end here.
INLINE uint32_t much_read(const Visitor *v, Stamp a, Stamp b, Stamp c) {
    return (a >= v->recent) & (b >= v->recent) & (((a | b) & KIND_MASK) == 0) &
           (((a ^ b) & v->who) >> WARP_SHIFT != 0) & (c == 0);
}

INLINE bool is_much_read(const Visitor *v, const Page *page, size_t cell) {
    return page->planes[1] && much_read(v, page->planes[0][cell], page->planes[1][cell],
                                        page->planes[2] ? page->planes[2][cell] : 0);
}

// The lanes of a plain read of shared memory that may have something to find or to leave.
INLINE Mask lanes_to_visit(const Visitor *v, const Page *pages, const Span *span) {
    static const Stamp none[LANES];
    if (span->mask != ALL_LANES) return span->mask;
    if (span->stride == 0 && !v->warp->synced.has_pairs) return lane_bit[0] | lane_bit[1];
    const Page *page = &pages[span->offset[0] / PAGE_BYTES];
    size_t first = span->offset[0] % PAGE_BYTES / 4;
    if (span->stride != 4 || !page->planes[1] || page->cell_bits != 2 ||
        first + LANES > PAGE_BYTES / 4)
        return ALL_LANES;
    const Stamp *a = page->planes[0] + first, *b = page->planes[1] + first;
    const Stamp *c = page->planes[2] ? page->planes[2] + first : none;
    uint32_t all = 1;
    EVERY_LANE (l) all &= much_read(v, a[l], b[l], c[l]);
    return all ? 0 : ALL_LANES;
}

INLINE Stamp time_bits(const Launch *launch, uint32_t time) {
    return MIN(time, low_bits(64 - launch->time_shift)) << launch->time_shift;
}

// For the warp's first lane.
INLINE Stamp stamp_now(const Warp *warp, const Inst *inst, int kind) {
    return time_bits(warp->launch, warp->cluster->clock) |
           (Stamp)inst->site << warp->launch->site_shift | warp->block->ordinal << BLOCK_SHIFT |
           (Stamp)warp->index << WARP_SHIFT | (Stamp)kind;
}

// A block's barrier ends the matter, unless other blocks or a proxy can reach its memory.
INLINE Visitor visitor_for(Warp *warp, const Request *request, Buffer *buffer) {
    const Launch *launch = warp->launch;
    Stamp recent = time_bits(launch, warp->block->barrier_time);
    bool is_private = buffer->owner && launch->cluster_size == 1 && !launch->uses_proxy;
    return (Visitor){warp,
                     request,
                     buffer,
                     low_bits(launch->site_shift) & ~(Stamp)KIND_MASK,
                     is_private ? recent : 0,
                     recent,
                     launch->time_shift,
                     BLOCK_SHIFT + launch->rank_bits};
}

static _Noreturn void fault_unfenced(const Visitor *v, Stamp old, Stamp now, uint64_t offset) {
    Cluster *cluster = v->warp->cluster;
    sim_blame(cluster, v->buffer, (int64_t)offset);
    cluster->fault.other = place_of(cluster->launch, old);
    sim_raise(v->warp, v->request->inst, stamp_thread(now) % LANES, SIM_FAULT_PROXY_FENCE,
              "asynchronous %s of %s follows a thread's write with no fence.proxy.async between",
              now & STAMP_WRITE ? "write" : "read", cluster->fault.buffer);
}

// st.async, unlike bulk copies and wgmma, goes the way of a thread's own accesses.
void sim_check_stamps(Warp *warp, const Request *request, Buffer *buffer, uint32_t offset,
                      uint32_t size, unsigned lane, bool writes) {
    const Visitor v = visitor_for(warp, request, buffer);
    const Page *page = &sim_pages(buffer)[offset / PAGE_BYTES];
    if (warp->issuer) lane = first_lane(warp->issuer);
    Stamp now = stamp_now(warp, request->inst, writes ? STAMP_WRITE : 0) | lane << THREAD_SHIFT;
    bool needs_fence = warp->issuer || request->inst->is_wgmma;
    for (int plane = 0; plane < PLANES && page->planes[plane]; plane++) {
        for (uint32_t at = offset; at < offset + size; at += 1U << page->cell_bits) {
            Stamp old = page->planes[plane][at % PAGE_BYTES >> page->cell_bits];
            if (!old || !((old | now) & STAMP_WRITE)) continue;
            if (!follows(&v, old, now)) fault_race(&v, old, now, at);
            int proxied = KNOWN_PROXIED * warp->launch->agents + stamp_agent(&v, old);
            if (needs_fence && old & STAMP_WRITE &&
                !has_heard(warp, proxied, distance(&v, old, now) < 3, old >> v.time_shift))
                fault_unfenced(&v, old, now, at);
        }
    }
}

VECTORISED void sim_stamp(Warp *warp, const Request *request, const Span *span, int kind,
                          const Slot *words) {
    Cluster *cluster = warp->cluster;
    Buffer *buffer = span->buffer;
    if (!needs_stamps(cluster, buffer, kind & STAMP_WRITE)) return;
    bool is_own = buffer->owner == warp->block;
    const Visitor v = visitor_for(warp, request, buffer);
    Stamp first = stamp_now(warp, request->inst, kind);
    Page *pages = sim_pages(buffer);
    uint64_t open = UINT64_MAX;
    uint32_t size = request->size;
    uint64_t previous = UINT64_MAX;
    int repeats = 0;
    EACH_LANE (l, is_own && !kind ? lanes_to_visit(&v, pages, span) : span->mask) {
        uint64_t offset = span->start + span->offset[l], position = page_position(buffer, offset);
        repeats = offset == previous ? repeats + 1 : 0;
        previous = offset;
        if (repeats > 1 && !(kind & STAMP_WRITE) && !warp->synced.has_pairs) continue;
        Page *page = &pages[position / PAGE_BYTES];
        if (position / PAGE_BYTES != open)
            open_page(cluster, buffer, page, __builtin_ctz(size), kind & STAMP_WRITE);
        open = position / PAGE_BYTES;
        unsigned lane = warp->issuer ? first_lane(warp->issuer) : l;
        uint8_t bytes[MAX_ACCESS];
        if (words) put_bytes(bytes, words, l, size);
        size_t cell = position % PAGE_BYTES >> page->cell_bits;
        for (uint32_t at = 0; at < size; at += 1U << page->cell_bits, cell++)
            if (!is_own || kind || !is_much_read(&v, page, cell))
                visit(&v, page, cell, first | lane << THREAD_SHIFT, offset + at,
                      words ? bytes + at : NULL);
        if (words) put_bytes(buffer->data + offset, words, l, size);
    }
    sim_unlock(cluster);
}
