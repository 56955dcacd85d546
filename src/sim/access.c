// Moves bytes and their states between lanes and memory.
#include "sim/machine.h"

INLINE void add_offset(Request *request, const Slot *low, const Slot *high, uint64_t offset,
                       bool wide) {
    uint32_t lows[LANES], highs[LANES];
    EVERY_LANE (l) {
        lows[l] = low->lane[l] + (uint32_t)offset;
        if (wide)
            highs[l] = high->lane[l] + (uint32_t)(offset >> 32) + (lows[l] < (uint32_t)offset);
    }
    EVERY_LANE (l) request->low[l] = lows[l];
    if (wide)
        EVERY_LANE (l) request->high[l] = highs[l];
}

VECTORISED void sim_request(Warp *warp, Request *request, Operand address, int64_t offset) {
    if (warp->checked && unwritten_lanes(warp, address) & request->mask)
        sim_require_written(warp, request->inst, address, request->mask, "an address");
    const Slot *base = slot_of(warp, address);
    if (request->space == SPACE_SHARED || request->space == SPACE_LOCAL) {
        int window = request->space == SPACE_SHARED ? WINDOW_SHARED : WINDOW_LOCAL;
        add_offset(request, base, warp->banks[BANK_CONSTANT], (uint32_t)offset, false);
        EVERY_LANE (l) request->high[l] = (uint32_t)(WINDOW(window) >> 32);
    } else {
        add_offset(request, base, address.wide ? base + 1 : warp->banks[BANK_CONSTANT],
                   (uint64_t)offset, true);
    }
}

// ---- Finding the buffer ----

// The shared variable that holds the address, or else the nearest.
static Buffer *shared_near(const Block *block, uint64_t address) {
    int count = block->warps->launch->shared.count, i = 0;
    while (i + 1 < count && block->shared[i + 1].base <= address) i++;
    if (!count) return NULL;
    Buffer *buffer = &block->shared[i];
    uint64_t end = buffer->base + buffer->size;
    return i + 1 < count && address >= end && buffer[1].base - address < address - end ? buffer + 1
                                                                                       : buffer;
}

// Returns the buffer that an address in another block's shared memory is in or near.
static Buffer *remote_near(Warp *warp, const Request *request, unsigned lane, uint64_t address) {
    uint32_t rank = ((uint32_t)address >> RANK_SHIFT) - 1;
    if (request->space == SPACE_SHARED && !request->inst->may_be_remote) return NULL;
    if (rank >= (uint32_t)warp->launch->cluster_size)
        sim_raise(warp, request->inst, lane, SIM_FAULT_OUT_OF_BOUNDS,
                  "access to the shared memory of rank %u in a cluster of %d", rank,
                  warp->launch->cluster_size);
    return shared_near(&warp->cluster->blocks[rank], address & ~(uint64_t)RANK_BITS);
}

static Buffer *buffer_near(Warp *warp, Space space, uint64_t address) {
    uint64_t window = address >> WINDOW_BITS;
    if (window == WINDOW_PARAMS) return &warp->launch->params;
    if (space == SPACE_GLOBAL || window > WINDOW_LOCAL)
        return sim_buffer_near(warp->launch->context, address);
    if (window == WINDOW_SHARED) return shared_near(warp->block, address);
    if (window != WINDOW_LOCAL) return NULL;
    warp->local.size = warp->path->stack + warp->path->pc->function->frame_bytes;
    return &warp->local;
}

static _Noreturn void stray(Warp *warp, const Request *request, unsigned lane, const Buffer *buffer,
                            uint64_t address, const char *verb) {
    if (!buffer)
        sim_raise(warp, request->inst, lane, SIM_FAULT_OUT_OF_BOUNDS,
                  "%u-byte %s at address 0x%llx, which is in no buffer", request->size, verb,
                  (unsigned long long)address);
    int64_t offset = (int64_t)(address - buffer->base);
    sim_blame(warp->cluster, buffer, offset);
    sim_raise(warp, request->inst, lane, SIM_FAULT_OUT_OF_BOUNDS,
              "%u-byte %s %s of %s (%llu bytes)", request->size, verb,
              offset < 0 ? "before the start" : "past the end", warp->cluster->fault.buffer,
              (unsigned long long)buffer->size);
}

static _Noreturn void refuse_access(Warp *warp, const Request *request, const Span *span,
                                    Mask lanes, SimFaultKind kind, const char *verb) {
    unsigned lane = first_lane(lanes);
    sim_blame(warp->cluster, span->buffer, (int64_t)(span->start + span->offset[lane]));
    sim_raise(warp, request->inst, lane, kind, "%u-byte %s in %s%s", request->size, verb,
              warp->cluster->fault.buffer,
              kind == SIM_FAULT_READ_ONLY ? ", which is read-only" : " is misaligned");
}

static void hold_to_array(Warp *warp, const Request *request, const Span *span, const char *verb) {
    Extent array = request->inst->array;
    uint64_t start = (uint64_t)warp->path->stack + array.offset;
    EACH_LANE (l, span->mask)
        if (span->offset[l] < start || span->offset[l] + request->size > start + array.size)
            stray(warp, request, l, &(Buffer){"a local array", start, array.size}, span->offset[l],
                  verb);
}

VECTORISED void sim_next_span(Warp *warp, const Request *restrict request, Mask *left, bool writes,
                              Span *restrict span) {
    const char *verb = writes ? "write" : "read";
    unsigned first = first_lane(*left);
    uint32_t high = request->high[first], size = request->size;
    uint64_t floor = (uint64_t)high << 32, address = floor | request->low[first];
    // An address just below zero has run off the block's own memory, and names no rank.
    bool is_remote = floor == WINDOW(WINDOW_SHARED) &&
                     (int32_t)request->low[first] >> RANK_SHIFT > 0 &&
                     request->space != SPACE_GLOBAL;
    uint32_t alias = is_remote ? request->low[first] & RANK_BITS : 0;
    Buffer *buffer = is_remote ? remote_near(warp, request, first, address)
                               : buffer_near(warp, request->space, address);
    if (buffer) address -= alias;
    if (!buffer || buffer->size < size || address - buffer->base > buffer->size - size)
        stray(warp, request, first, buffer, address, verb);

    // The part of the buffer whose addresses have the first lane's upper half.
    uint64_t start = MAX(buffer->base, floor);
    uint32_t range =
        (uint32_t)(MIN(buffer->base + buffer->size - size, floor | UINT32_MAX) - start);
    Mask inside = 0, askew = 0;
    uint32_t not_same = 0, not_words = 0, lead = request->low[0];
    EVERY_LANE (l) {
        uint32_t offset = request->low[l] - ((uint32_t)start + alias);
        uint32_t fits = all_if(offset <= range) & all_if(request->high[l] == high);
        span->offset[l] = offset & fits;
        inside |= fits & lane_bit[l];
        askew |= all_if(request->low[l] & (size - 1)) & lane_bit[l];
        not_same |= request->low[l] ^ lead;
        not_words |= (request->low[l] - 4 * (uint32_t)l) ^ lead;
    }
    span->buffer = buffer;
    span->start = start - buffer->base;
    span->mask = inside & *left;
    bool regular = span->mask == ALL_LANES && buffer->space != SPACE_LOCAL;
    span->stride = regular && !not_same ? 0 : regular && !not_words ? 4 : -1;
    *left &= ~inside;
    if (askew & span->mask)
        refuse_access(warp, request, span, askew & span->mask, SIM_FAULT_MISALIGNED, verb);
    if (writes && buffer->flags & SIM_READ_ONLY)
        refuse_access(warp, request, span, span->mask, SIM_FAULT_READ_ONLY, verb);
    if (is_remote && buffer->owner != warp->block)
        sim_visit(warp, request->inst, first, buffer, span->offset[first], verb);
    if (buffer->space == SPACE_LOCAL && request->inst->array.size && warp->checked)
        hold_to_array(warp, request, span, verb);
    if (buffer->space == SPACE_LOCAL)
        EVERY_LANE (l) span->offset[l] = local_offset(span->offset[l], (unsigned)l);
}

// ---- Bytes ----

INLINE void gather_as(const uint8_t *from, const Span *span, uint32_t size, Slot *word) {
    if (span->mask == ALL_LANES && span->stride == 0) {
        uint32_t value = 0;
        memcpy(&value, from + span->offset[0], size);
        EVERY_LANE (l) word->lane[l] = value;
        return;
    }
    if (span->mask == ALL_LANES && span->stride == 4 && size == 4) {
        const uint8_t *restrict first = from + span->offset[0];
        uint32_t values[LANES];
        EVERY_LANE (l) memcpy(&values[l], first + (size_t)4 * l, 4);
        put_lanes(word, values, ALL_LANES);
        return;
    }
    if (span->mask == ALL_LANES) {
#pragma GCC unroll 8
        EVERY_LANE (l) {
            uint32_t value = 0;
            memcpy(&value, from + span->offset[l], size);
            word->lane[l] = value;
        }
        return;
    }
    EACH_LANE (l, span->mask) {
        uint32_t value = 0;
        memcpy(&value, from + span->offset[l], size);
        word->lane[l] = value;
    }
}

INLINE void gather(const uint8_t *memory, const Span *span, uint32_t size, Slot *words) {
    memory += span->start;
    if (size == 1) gather_as(memory, span, 1, words);
    if (size == 2) gather_as(memory, span, 2, words);
    for (size_t i = 0; i < size / 4; i++) gather_as(memory + 4 * i, span, 4, &words[i]);
}

static void scatter(uint8_t *memory, const Span *span, uint32_t size, const Slot *words) {
    memory += span->start;
    EACH_LANE (l, span->mask) put_bytes(memory + span->offset[l], words, l, size);
}

// ---- States ----

static _Noreturn void fault_pending(Warp *warp, const Request *request, const Span *span,
                                    unsigned lane, int byte, const char *verb) {
    Cluster *cluster = warp->cluster;
    uint64_t offset = span->start + span->offset[lane] + (unsigned)byte;
    sim_blame(cluster, span->buffer, (int64_t)offset);
    cluster->fault.other = sim_last_writer(cluster, span->buffer, offset);
    sim_raise(warp, request->inst, lane, SIM_FAULT_ASYNC_COPY,
              "%s of %s before the asynchronous copy into it was waited for", verb,
              cluster->fault.buffer);
}

INLINE uint8_t state_at(const Span *span, unsigned lane, int byte) {
    return span->buffer->states[span->start + span->offset[lane] + byte] ^ span->buffer->fill;
}

// The lanes with a byte that is not plainly defined.
INLINE Mask doubtful_lanes(const Span *span, uint32_t size) {
    const Buffer *buffer = span->buffer;
    if (atomic_load_explicit(&buffer->all_defined, memory_order_relaxed)) return 0;
    Slot states[MAX_ACCESS / 4];
    gather(buffer->states, span, size, states);
    uint32_t defined = buffer->fill * 0x01010101U & (uint32_t)low_bits(8 * (int)size);
    Mask doubtful = 0;
    for (uint32_t i = 0; 4 * i < size; i++)
        EVERY_LANE (l) doubtful |= all_if(states[i].lane[l] != defined) & lane_bit[l];
    return doubtful & span->mask;
}

static void load_states(Warp *warp, const Request *request, const Span *span, Mask lanes,
                        Slot *words) {
    Cluster *cluster = warp->cluster;
    uint32_t site = request->inst->site;
    bool noted = false;
    EACH_LANE (l, lanes) {
        for (int byte = 0; byte < (int)request->size; byte++) {
            uint8_t state = state_at(span, l, byte);
            if (state & BYTE_PENDING) fault_pending(warp, request, span, l, byte, "read");
            if (state == BYTE_DEFINED) continue;
            if (state == BYTE_UNKNOWN && !warp->launch->may_go_blind) sim_give_up(cluster);
            cluster->is_blind |= state == BYTE_UNKNOWN;
            bool inherited = state == BYTE_SPOILED && cluster->latest_spoiled;
            words[byte / 4].unwritten[byte % 4] |= lane_bit[l];
            words[byte / 4].origin = inherited ? cluster->latest_spoiled : site;
            if (noted) continue;
            noted = true;
            uint64_t address = (uint64_t)request->high[l] << 32 | request->low[l];
            uint64_t offset = span->buffer->owner ? span->offset[l] : address - span->buffer->base;
            cluster->origins[site] = (Origin){span->buffer, (int64_t)offset + byte,
                                              thread_of(warp, l), warp->block->ordinal};
        }
    }
}

static void store_states(Warp *warp, const Request *request, const Span *span, const Slot *words,
                         uint8_t extra) {
    Buffer *buffer = span->buffer;
    int size = (int)request->size;
    Mask spoiled = warp->checked ? unwritten_in(words, size) & span->mask : 0;
    if (spoiled) {
        uint32_t origin = sim_origin_in(words, size, lane_bit[first_lane(spoiled)]);
        warp->cluster->latest_spoiled = origin;
        buffer->all_defined = false;
        if (buffer->flags & SIM_OUTPUT) {
            sim_blame(warp->cluster, buffer,
                      (int64_t)(span->start + span->offset[first_lane(spoiled)]));
            sim_fault_unwritten(
                warp, request->inst, first_lane(spoiled), origin,
                formatted(&warp->cluster->arena, "the output %s", warp->cluster->fault.buffer));
        }
    }
    if (atomic_load_explicit(&buffer->all_defined, memory_order_relaxed)) return;
    uint8_t *states = buffer->states + span->start, plain = extra ^ buffer->fill;
    EACH_LANE (l, span->mask) {
        if (size == 4)
            memset(states + span->offset[l], plain, 4);
        else
            memset(states + span->offset[l], plain, (size_t)size);
    }
    EACH_LANE (l, spoiled)
        for (int byte = 0; byte < size; byte++)
            if (words[byte / 4].unwritten[byte % 4] & lane_bit[l])
                states[span->offset[l] + byte] = (BYTE_SPOILED | extra) ^ buffer->fill;
}

// ---- Accesses ----

static int strength(const Request *request) {
    return request->inst->form.flags & STRONG ? STAMP_STRONG : 0;
}

INLINE bool is_tracked(const Warp *warp, const Span *span) {
    return warp->launch->uses_proxy && span->buffer->owner;
}

VECTORISED void sim_load_span(Warp *warp, const Request *request, const Span *span, Slot *words,
                              bool stamps) {
    if (warp->checked) {
        for (uint32_t i = 0; 4 * i < request->size; i++) mark_slot(&words[i], span->mask, 0, 0);
        Mask doubtful = doubtful_lanes(span, request->size);
        if (doubtful) load_states(warp, request, span, doubtful, words);
        if (stamps && is_tracked(warp, span)) sim_track(warp, request, span, false);
        if (stamps && span->buffer->space != SPACE_LOCAL && !request->use)
            sim_stamp(warp, request, span, strength(request), NULL);
    }
    gather(span->buffer->data, span, request->size, words);
}

void sim_store_span(Warp *warp, const Request *request, const Span *span, const Slot *words,
                    uint8_t extra_state) {
    if (warp->checked && span->buffer->space == SPACE_SHARED && warp->cluster->has_copied &&
        !extra_state)
        EACH_LANE (l, doubtful_lanes(span, request->size))
            for (int byte = 0; byte < (int)request->size; byte++)
                if (state_at(span, l, byte) & BYTE_PENDING)
                    fault_pending(warp, request, span, l, byte, "write");
    if (warp->checked && is_tracked(warp, span)) sim_track(warp, request, span, true);
    if (warp->checked && span->buffer->space != SPACE_LOCAL && !request->use)
        sim_stamp(warp, request, span, STAMP_WRITE | strength(request), words);
    else
        scatter(span->buffer->data, span, request->size, words);
    if (warp->checked || span->buffer->space == SPACE_GLOBAL)
        store_states(warp, request, span, words, extra_state);
}

// Reading one address again and again is what a wait on another block looks like.
void sim_polled(Warp *warp, const Span *span) {
    Cluster *cluster = warp->cluster;
    warp->polled = true;
    if (span->buffer->space != SPACE_GLOBAL) return;
    cluster->cycle.polls_others = true;
    uint64_t address = span->buffer->base + span->start + span->offset[first_lane(span->mask)];
    uint64_t *last = &cluster->polls[(address / 4 + address / 256) % POLLS_REMEMBERED];
    cluster->impatience += *last == address ? POLLS_REMEMBERED : 1;
    *last = address;
}

void sim_load_uncounted(Warp *warp, const Request *request, Slot *words) {
    for (Mask left = request->mask; left;) {
        Span span;
        sim_next_span(warp, request, &left, false, &span);
        sim_load_span(warp, request, &span, words, true);
        if (!(request->inst->form.flags & ACQUIRE) || span.buffer->space == SPACE_LOCAL) continue;
        sim_polled(warp, &span);
        sim_acquire(warp, span.buffer->space == SPACE_GLOBAL);
    }
}

void sim_load(Warp *warp, const Request *request, Slot *words) {
    sim_load_uncounted(warp, request, words);
    if (warp->launch->counting) sim_count_request(warp, request, false);
}

VECTORISED bool sim_load_regular(Warp *warp, const Inst *inst) {
    if (warp->checked || warp->launch->counting || warp->mask != ALL_LANES) return false;
    const uint32_t *lanes = slot_of(warp, inst->src[0])->lane;
    uint32_t lead = lanes[0], stride = lanes[1] - lead, irregular = stride & ~4U;
    EVERY_LANE (l) irregular |= (lanes[l] - (4 * (uint32_t)l & all_if(stride))) ^ lead;
    uint64_t address = WINDOW(WINDOW_SHARED) + (uint32_t)(lead + (uint32_t)inst->offset);
    const Buffer *buffer = shared_near(warp->block, address);
    if (irregular || address % 4 || !buffer || address < buffer->base ||
        address - buffer->base + (uint64_t)stride * (LANES - 1) + 4 > buffer->size)
        return false;
    Span span;
    span.mask = ALL_LANES;
    span.stride = stride ? 4 : 0;
    span.offset[0] = 0;
    gather_as(buffer->data + (address - buffer->base), &span, 4, slot_of(warp, inst->dst[0]));
    return true;
}

void sim_store(Warp *warp, const Request *request, const Slot *words, uint8_t extra_state) {
    warp->cluster->changes++;
    for (Mask left = request->mask; left;) {
        Span span;
        sim_next_span(warp, request, &left, true, &span);
        sim_store_span(warp, request, &span, words, extra_state);
    }
    if (warp->launch->counting) sim_count_request(warp, request, true);
}
