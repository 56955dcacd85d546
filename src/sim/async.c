// cp.async. The bytes move at once, but count as pending until their thread waits for them.
#include "sim/proxy.h"

#include <stdlib.h>

enum { COPY_WORDS = 4, MAX_COPIES = 1 << 12 };

// The copy's write happens, for all that other threads can rely on, at the wait.
static void complete(Warp *warp, AsyncCopy *copy, Mask lanes) {
    Request request = {copy->inst, lanes, copy->inst->form.op, SPACE_SHARED};
    memcpy(request.low, copy->address, sizeof request.low);
    EVERY_LANE (l) request.high[l] = (uint32_t)(WINDOW(WINDOW_SHARED) >> 32);
    copy->mask &= ~lanes;
    while (lanes) {
        Span span;
        sim_next_span(warp, &request, &lanes, true, &span);
        Buffer *buffer = span.buffer;
        EACH_LANE (l, span.mask)
            for (uint32_t i = 0; i < request.size; i++)
                buffer->states[span.offset[l] + i] &= ~BYTE_PENDING;
        sim_stamp(warp, &request, &span, STAMP_WRITE, NULL);
    }
}

static void drop_completed(Warp *warp) {
    int kept = 0;
    for (int i = 0; i < warp->copy_count; i++)
        if (warp->copies[i].mask) warp->copies[kept++] = warp->copies[i];
    warp->copy_count = kept;
}

static void remember(Warp *warp, const Request *request) {
    if (warp->copy_count == MAX_COPIES) { // No hardware keeps so many in flight.
        for (int i = 0; i < MAX_COPIES / 2; i++)
            complete(warp, &warp->copies[i], warp->copies[i].mask);
        drop_completed(warp);
    }
    if (warp->copy_count == warp->copy_capacity) {
        int capacity = MAX(16, 2 * warp->copy_capacity);
        warp->copies = sim_enlarge(warp->copies, warp->copy_count * sizeof(AsyncCopy),
                                   capacity * sizeof(AsyncCopy));
        warp->copy_capacity = capacity;
    }
    AsyncCopy *copy = &warp->copies[warp->copy_count++];
    copy->inst = request->inst;
    copy->mask = request->mask;
    memcpy(copy->address, request->low, sizeof copy->address);
    memcpy(copy->group, warp->groups, sizeof copy->group);
}

void sim_load_part(Warp *warp, const Request *whole, unsigned lane, uint32_t length, Slot *words) {
    Request request = *whole;
    request.size = 1;
    for (uint32_t i = 0; i < length; i++, request.low[lane]++) {
        Mask left = lane_bit[lane];
        Span span;
        Slot byte = {0};
        sim_next_span(warp, &request, &left, false, &span);
        sim_load_span(warp, &request, &span, &byte, true);
        uint32_t *word = &words[i / 4].lane[lane];
        *word = blend(0xffU << 8 * (i % 4), byte.lane[lane] << 8 * (i % 4), *word);
        words[i / 4].unwritten[i % 4] |= byte.unwritten[0];
        if (byte.unwritten[0]) words[i / 4].origin = byte.origin;
    }
}

// The third source is the bytes to read or, with `mode`, a predicate that says to read none.
static void run_copy(Warp *warp, const Inst *inst) {
    uint32_t size = inst->form.op;
    Request from = {inst, 0, size, SPACE_GLOBAL}, to;
    if (warp->checked)
        sim_require_written(warp, inst, inst->src[2], warp->mask, "the size of a copy");
    const uint32_t *lengths = slot_of(warp, inst->src[2])->lane;
    Mask partial = 0;
    if (inst->form.mode) {
        from.mask = warp->mask & ~true_lanes(warp, inst->src[2]);
    } else {
        EACH_LANE (l, warp->mask) {
            if (lengths[l]) from.mask |= lane_bit[l];
            if (lengths[l] && lengths[l] < size) partial |= lane_bit[l];
        }
    }
    sim_request(warp, &from, inst->src[1], (int64_t)lane_value(warp, inst->src[3], 0));
    Slot words[COPY_WORDS] = {0};
    EACH_LANE (l, partial) {
        if (from.low[l] % size)
            sim_raise(warp, inst, l, SIM_FAULT_MISALIGNED,
                      "the source of a %u-byte copy is misaligned", size);
        sim_load_part(warp, &from, l, lengths[l], words);
    }
    if (warp->launch->counting) sim_count_request(warp, &from, false);
    from.mask &= ~partial;
    for (Mask left = from.mask; left;) {
        Span span;
        sim_next_span(warp, &from, &left, false, &span);
        sim_load_span(warp, &from, &span, words, true);
    }
    begin_request(warp, &to, inst, (int)size);
    sim_store(warp, &to, words, BYTE_PENDING);
    warp->cluster->has_copied = true;
    if (warp->checked) remember(warp, &to);
}

static void run_commit(Warp *warp, const Inst *inst) {
    (void)inst;
    EACH_LANE (l, warp->mask) warp->groups[l]++;
}

// `offset` is how many of the latest groups may stay pending.
static void run_wait(Warp *warp, const Inst *inst) {
    for (int i = 0; i < warp->copy_count; i++) {
        AsyncCopy *copy = &warp->copies[i];
        Mask due = 0;
        EVERY_LANE (l)
            due |= warp->groups[l] - copy->group[l] > (uint64_t)inst->offset ? lane_bit[l] : 0;
        if (due & copy->mask & warp->mask) complete(warp, copy, due & copy->mask & warp->mask);
    }
    drop_completed(warp);
}

void sim_complete_copies(Warp *warp, Mask lanes) {
    for (AsyncCopy *copy = warp->copies; copy && copy < warp->copies + warp->copy_count; copy++)
        if (copy->mask & lanes) complete(warp, copy, copy->mask & lanes);
    drop_completed(warp);
}

static void run_wait_all(Warp *warp, const Inst *inst) {
    run_commit(warp, inst);
    sim_complete_copies(warp, warp->mask);
}

static void decode_copy(Decoder *decoder) {
    Inst *inst = decoder->inst;
    inst->space = SPACE_SHARED;
    ptx_require(decoder, "shared shared::cta");
    ptx_ordering(decoder);
    inst->offset = ptx_address(decoder);
    int64_t source_offset = ptx_address(decoder);
    uint64_t size = ptx_immediate(decoder);
    if (size != 4 && size != 8 && size != 16) ptx_malformed(decoder, "copies 4, 8 or 16 bytes");
    inst->form.op = (uint8_t)size;
    if (ptx_peek(decoder)) {
        const Symbol *symbol = ptx_symbol(decoder, ptx_peek(decoder));
        inst->form.mode = symbol && symbol->type == T_PRED;
        ptx_src(decoder, ptx_next(decoder), inst->form.mode ? T_PRED : T_U32, false);
    } else {
        ptx_add_src(decoder, ptx_constant(decoder->parser, size, 4));
    }
    ptx_add_src(decoder, ptx_constant(decoder->parser, (uint64_t)source_offset, 8));
    inst->run = run_copy;
}

static void decode_commit(Decoder *decoder) { decoder->inst->run = run_commit; }
static void decode_wait_all(Decoder *decoder) { decoder->inst->run = run_wait_all; }

static void decode_wait(Decoder *decoder) {
    decoder->inst->offset = (int64_t)ptx_immediate(decoder);
    decoder->inst->run = run_wait;
}

const Row ptx_async_rows[] = {{"cp.async.global", 0, SIM_CLASS_MEMORY, decode_copy},
                              {"cp.async.commit_group", 0, SIM_CLASS_BARRIER, decode_commit},
                              {"cp.async.wait_group", 0, SIM_CLASS_BARRIER, decode_wait},
                              {"cp.async.wait_all", 0, SIM_CLASS_BARRIER, decode_wait_all},
                              {0}};
