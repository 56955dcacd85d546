// Finds conflicts over shared memory between threads and the work that goes on beside them.
#include "sim/proxy.h"

static const Inst *inst_of(const Warp *warp, Use use) {
    return warp->launch->kernel->module->sites.items[use.site];
}

static SimPlace place_of(const Warp *warp, Use use) {
    const Block *block = &warp->cluster->blocks[use.thread / MAX_THREADS];
    return sim_place(warp->launch, inst_of(warp, use), block->ordinal, use.thread % MAX_THREADS);
}

INLINE bool is_under_way(const Warp *warp, const Buffer *buffer, Use use) {
    return use.site && !has_heard(warp, use.at, buffer->owner == warp->block, use.time);
}

typedef struct {
    Warp *warp;
    const Request *request;
    Buffer *buffer;
    unsigned lane;
    bool writes;
} Access;

static _Noreturn void fault_under_way(const Access *access, Use use, bool wrote, uint32_t offset) {
    Warp *warp = access->warp;
    bool is_matrix = inst_of(warp, use)->tally == SIM_CLASS_MATRIX;
    const char *reason =
        is_matrix ? "while a wgmma may still read it"
        : !wrote  ? "while an asynchronous copy may still read it"
        : sim_is_late(access->buffer->owner, use)
            ? "before the asynchronous copy into it has ended: its mbarrier expected too few bytes"
            : "before the asynchronous copy into it was waited for";
    sim_blame(warp->cluster, access->buffer, offset);
    warp->cluster->fault.other = place_of(warp, use);
    sim_raise(warp, access->request->inst, access->lane,
              is_matrix ? SIM_FAULT_ASYNC_MATRIX : SIM_FAULT_ASYNC_COPY, "%s of %s %s",
              access->writes ? "write" : "read", warp->cluster->fault.buffer, reason);
}

// Work on one clock ends in order, so the latest read stands for the earlier ones.
static void add_reader(Tracked *chunk, Use use) {
    Use *read = chunk->reads;
    while (read < chunk->reads + CHUNK_READERS - 1 && read->site && read->at != use.at) read++;
    if (read->at != use.at || read->time <= use.time) *read = use;
}

static void visit_chunk(const Access *access, Tracked *chunk, uint32_t offset, uint32_t size) {
    Warp *warp = access->warp;
    const Request *request = access->request;
    if (is_under_way(warp, access->buffer, chunk->write) &&
        !(request->use && request->inst->scalar && inst_of(warp, chunk->write)->scalar))
        fault_under_way(access, chunk->write, true, offset);
    for (int i = 0; access->writes && i < CHUNK_READERS; i++)
        if (is_under_way(warp, access->buffer, chunk->reads[i]))
            fault_under_way(access, chunk->reads[i], false, offset);
    if (!request->use) {
        *(access->writes ? &chunk->unwritten : &chunk->unread) = false;
        return;
    }
    if (!chunk->unwritten || (access->writes && !chunk->unread))
        sim_check_stamps(warp, request, access->buffer, offset, size, access->lane, access->writes);
    if (access->writes)
        *chunk = (Tracked){*request->use, .unread = true, .unwritten = true};
    else
        add_reader(chunk, *request->use);
}

void sim_track(Warp *warp, const Request *request, const Span *span, bool writes) {
    Access access = {warp, request, span->buffer, .writes = writes};
    Page *pages = sim_pages(span->buffer);
    uint32_t size = warp->launch->has_small_copies ? 4 : PIECE;
    EACH_LANE (l, span->mask) {
        uint32_t offset = span->offset[l];
        Page *page = &pages[offset / PAGE_BYTES];
        if (!page->tracked && !request->use) continue;
        if (!page->tracked) {
            page->tracked = sim_allocate(PAGE_BYTES / size, sizeof(Tracked));
            page->tracked_bytes = PAGE_BYTES / size * (uint32_t)sizeof(Tracked);
        }
        access.lane = l;
        Tracked *chunk = &page->tracked[offset % PAGE_BYTES >> __builtin_ctz(size)];
        for (uint32_t at = 0; at < request->size; at += size)
            visit_chunk(&access, chunk++, offset + at, size);
    }
}

void sim_proxy_fence(Warp *warp, const Inst *inst) {
    (void)inst;
    const Launch *launch = warp->launch;
    if (!warp->checked || !launch->uses_proxy) return;
    Knowledge *all = warp->cluster->spare;
    sim_forget(launch, all);
    sim_release(warp, all);
    uint32_t *proxied = warp->knows->times + (size_t)KNOWN_PROXIED * launch->agents;
    for (int i = 0; i < launch->agents; i++) proxied[i] = MAX(proxied[i], all->times[i]);
}

void ptx_use_proxy(Decoder *decoder) {
    decoder->parser->function->uses_proxy = true;
    decoder->inst->site = 1;
}
