// atom, red and fences. Only the block whose turn it is runs those that other blocks can see, so
// the host needs no atomics for them.
#include "sim/lanewise.h"
#include "sim/proxy.h"

SCALAR(exchange) { return b; }
SCALAR(compare_and_swap) { return a == b ? c : a; }
SCALAR(increment) { return a >= b ? 0 : a + 1; }
SCALAR(decrement) { return a == 0 || a > b ? b : a - 1; }

bool sim_is_compare_and_swap(const Inst *inst) { return inst->scalar == compare_and_swap; }

// Updates one lane's memory, leaving what was there in `old`. Returns whether it changed.
static bool update(Warp *warp, const Request *request, const Span *one, Slot *old, Slot *fresh) {
    const Inst *inst = request->inst;
    unsigned lane = first_lane(one->mask);
    Form form = inst->form;
    bool swaps = sim_is_compare_and_swap(inst);
    size_t size = (size_t)type_size(form.type);
    if (form.type == T_F32 && one->buffer->space == SPACE_GLOBAL) form.flags |= FTZ;
    sim_load_span(warp, request, one, old, false);

    uint8_t before[MAX_ACCESS], after[MAX_ACCESS] = {0};
    put_bytes(before, old, lane, request->size);
    Mask unwritten =
        warp->checked && inst->scalar != exchange ? unwritten_in(old, (int)request->size) : 0;
    uint32_t origin = sim_origin_in(old, (int)request->size, unwritten & one->mask);
    for (size_t i = 0; i < request->size / size; i++) {
        Operand operand = inst->src[1 + i];
        uint64_t a = 0, b = lane_value(warp, operand, lane) & low_bits(8 * (int)size);
        memcpy(&a, before + i * size, size);
        uint64_t result =
            sim_apply(inst->scalar, form, a, b, swaps ? lane_value(warp, inst->src[2], lane) : 0);
        memcpy(after + i * size, &result, size);
    }
    for (int i = 1; warp->checked && i < inst->src_count; i++) {
        if (!(unwritten_lanes(warp, inst->src[i]) & one->mask)) continue;
        unwritten = ALL_LANES;
        origin = slot_of(warp, inst->src[i])->origin;
    }
    for (size_t i = 0; 4 * i < request->size; i++) {
        memcpy(&fresh[i].lane[lane], after + 4 * i, 4);
        mark_slot(&fresh[i], ALL_LANES, unwritten & one->mask, origin);
    }
    sim_store_span(warp, request, one, fresh, 0);
    bool changed = memcmp(before, after, request->size) != 0;
    warp->cluster->changes += changed;
    return changed;
}

static void run_atomic(Warp *warp, const Inst *inst) {
    Request request;
    Slot old[MAX_ACCESS / 4] = {0}, fresh[MAX_ACCESS / 4];
    begin_request(warp, &request, inst, inst->form.op * type_size(inst->form.type));
    for (Mask left = request.mask; left;) {
        Span span;
        sim_next_span(warp, &request, &left, true, &span);
        if (inst->form.flags & ACQUIRE) sim_acquire(warp, span.buffer->space == SPACE_GLOBAL);
        bool idle = false;
        EACH_LANE (l, span.mask) {
            span.mask = lane_bit[l];
            idle |= !update(warp, &request, &span, old, fresh);
        }
        if (idle && inst->form.flags & ACQUIRE) sim_polled(warp, &span);
    }
    sim_unpack(warp, old, inst->dst, inst->dst_count, inst->form.type);
    if (inst->form.flags & RELEASE) sim_publish(warp, inst->reach);
    if (warp->launch->counting) sim_count_request(warp, &request, true);
}

static void decode_atomic(Decoder *decoder) {
    Inst *inst = decoder->inst;
    inst->space = ptx_space(decoder);
    inst->form.flags = STRONG;
    ptx_ordering(decoder);
    ptx_take(decoder, "noftz");
    int count = ptx_elements(decoder, WORD_TYPES | HALF_TYPES);
    Type type = inst->form.type;
    Scalar *const others[] = {exchange, compare_and_swap, increment, decrement};
    inst->scalar = ptx_combiner(decoder, type);
    if (!inst->scalar) inst->scalar = others[ptx_require(decoder, "exch cas inc dec")];
    inst->form.op = (uint8_t)count;
    if (*decoder->row->name == 'a') ptx_vector(decoder, count, type, true, false);
    inst->offset = ptx_address(decoder);
    ptx_vector(decoder, count, type, false, false);
    if (sim_is_compare_and_swap(inst)) ptx_src(decoder, ptx_next(decoder), type, false);
    inst->run = run_atomic;
}

static void run_fence(Warp *warp, const Inst *inst) { sim_publish(warp, inst->reach); }

// A strong read counts as an acquire by itself. Only the proxy of shared memory is told apart.
static void decode_fence(Decoder *decoder) {
    if (ptx_take(decoder, "proxy")) {
        if (ptx_take(decoder, "async async::generic") && !ptx_take(decoder, "global"))
            decoder->inst->run = sim_proxy_fence;
        ptx_hint(decoder);
        return;
    }
    ptx_ignore(decoder, "mbarrier_init sync_restrict::shared::cta sync_restrict::shared::cluster");
    if (!ptx_take(decoder, "acquire")) {
        decoder->inst->form.flags = RELEASE;
        decoder->inst->run = run_fence;
    }
    ptx_ordering(decoder);
}

const Row ptx_atomic_rows[] = {{"atom", 0, SIM_CLASS_ATOMIC, decode_atomic},
                               {"red", 0, SIM_CLASS_ATOMIC, decode_atomic},
                               {"membar", 0, SIM_CLASS_BARRIER, decode_fence},
                               {"fence", 0, SIM_CLASS_BARRIER, decode_fence},
                               {0}};
