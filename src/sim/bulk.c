// cp.async.bulk, its reductions and its groups, and st.async and red.async.
#include "sim/lanewise.h"
#include "sim/proxy.h"
#include "sim/real.h"

// ---- Addresses ----

uint64_t sim_address_in(Warp *warp, const Inst *inst, int source, unsigned lane) {
    return lane_value(warp, inst->src[source], lane) +
           lane_value(warp, inst->src[source + 1], lane);
}

void ptx_address_source(Decoder *decoder, const Arg *arg) {
    ptx_add_src(decoder, ptx_constant(decoder->parser, (uint64_t)ptx_address_of(decoder, arg), 8));
}

static void set_address(Request *request, unsigned lane, uint64_t address) {
    request->mask |= lane_bit[lane];
    request->low[lane] = (uint32_t)address;
    request->high[lane] = (uint32_t)(address >> 32);
}

Request sim_lone_request(const Inst *inst, unsigned lane, uint64_t address, uint32_t size) {
    Request request = {inst, 0, size, inst->space};
    set_address(&request, lane, address);
    return request;
}

static uint64_t in_shared(uint64_t address) { return WINDOW(WINDOW_SHARED) + (uint32_t)address; }

static void require_sources(Warp *warp, const Inst *inst, int first, int end) {
    for (int i = first; warp->checked && i < end; i++)
        sim_require_written(warp, inst, inst->src[i], warp->mask, "an asynchronous copy");
}

// ---- Moving pieces ----

// `op` is the place of add, min or max in this list, for elements that turn out to be floats.
static Scalar *combiner_for(const Inst *inst, Type type) {
    Scalar *const on_floats[] = {sim_float_add, sim_float_min, sim_float_max};
    return is_real(type) && inst->form.op < COUNT_OF(on_floats) ? on_floats[inst->form.op]
                                                                : inst->scalar;
}

// Makes `words` the result of combining them with what the span holds.
static void combine(Warp *warp, const Request *request, const Span *span, Type type, Slot *words) {
    Slot old[PIECE_WORDS] = {0};
    sim_load_span(warp, request, span, old, false);
    Scalar *scalar = combiner_for(request->inst, type);
    uint32_t size = (uint32_t)type_size(type), count = (request->size + 3) / 4;
    EACH_LANE (l, span->mask) {
        uint8_t ours[PIECE] = {0}, theirs[PIECE] = {0};
        put_bytes(ours, words, l, request->size);
        put_bytes(theirs, old, l, request->size);
        for (uint32_t at = 0; at < request->size; at += size) {
            uint64_t a = 0, b = 0;
            memcpy(&a, theirs + at, size);
            memcpy(&b, ours + at, size);
            a = scalar((Form){type}, a, b, 0, 0);
            memcpy(ours + at, &a, size);
        }
        for (size_t i = 0; i < count; i++) memcpy(&words[i].lane[l], ours + 4 * i, 4);
    }
    for (uint32_t i = 0; i < count; i++) {
        Mask unwritten = unwritten_in(&old[i], 4) & span->mask;
        mark_slot(&words[i], unwritten, unwritten, old[i].origin);
    }
}

// A store that may be a reduction. Lanes have different addresses.
static void put(Warp *warp, const Request *request, Type type, const Slot *words) {
    Slot results[PIECE_WORDS];
    if (request->inst->scalar)
        words = memcpy(results, words, (request->size + 3) / 4 * sizeof *words);
    for (Mask left = request->mask; left;) {
        Span span;
        sim_next_span(warp, request, &left, true, &span);
        if (request->inst->scalar) combine(warp, request, &span, type, results);
        sim_store_span(warp, request, &span, words, 0);
    }
}

// The first `length` bytes of a lane's piece, element by element.
static void put_part(const Transfer *t, const Request *whole, unsigned lane, const Slot *words) {
    uint32_t size = (uint32_t)type_size(t->type);
    for (uint32_t at = 0; at < t->length[lane]; at += size) {
        Request request = *whole;
        request.mask = 0;
        request.size = size;
        set_address(&request, lane, t->far[lane] + at);
        Slot element[2] = {words[at / 4], words[MIN(at / 4 + 1, PIECE_WORDS - 1)]};
        element->lane[lane] >>= 8 * (at % 4);
        for (uint32_t i = 0; i + at % 4 < 4; i++)
            element->unwritten[i] = element->unwritten[i + at % 4];
        put(t->warp, &request, t->type, element);
    }
}

// Leaves out of the request the pieces that are not whole, and returns them.
static Mask far_request(const Transfer *t, Request *request) {
    bool is_shared = t->inst->form.mode == BULK_ACROSS;
    Mask partial = 0;
    *request = (Request){t->inst, 0, PIECE, is_shared ? SPACE_SHARED : SPACE_GLOBAL};
    if (is_shared) request->use = &t->targets[0].use;
    for (unsigned l = 0; l < (unsigned)t->count; l++) {
        if (t->length[l]) set_address(request, l, t->far[l]);
        if (t->length[l] % PIECE) partial |= lane_bit[l];
    }
    if (t->warp->launch->counting)
        sim_count_request(t->warp, request, t->inst->form.mode == BULK_STORE);
    request->mask &= ~partial;
    return partial;
}

static void near_request(const Transfer *t, int target, Request *request) {
    *request = (Request){t->inst, 0, PIECE, SPACE_SHARED, .use = &t->targets[target].use};
    for (unsigned l = 0; l < (unsigned)t->count; l++)
        set_address(request, l, in_shared(t->near[l] ^ t->targets[target].rank_bits));
}

static void load_pieces(const Transfer *t, Slot *words) {
    Request request;
    Mask partial = far_request(t, &request);
    for (int i = 0; i < PIECE_WORDS; i++) fill_lanes(&words[i], t->fill, ALL_LANES);
    sim_load_uncounted(t->warp, &request, words);
    EACH_LANE (l, partial) sim_load_part(t->warp, &request, l, t->length[l], words);
    for (int i = 0; t->type == T_TF32 && i < PIECE_WORDS; i++)
        EVERY_LANE (l)
            words[i].lane[l] =
                (uint32_t)sim_narrow(T_TF32, as_f32(words[i].lane[l]), ROUND_NEAREST, false);
}

static void move_pieces(Transfer *t) {
    Slot words[PIECE_WORDS] = {0};
    Request request;
    if (t->inst->form.mode == BULK_STORE) {
        near_request(t, 0, &request);
        sim_load_uncounted(t->warp, &request, words);
        Mask partial = far_request(t, &request);
        put(t->warp, &request, t->type, words);
        EACH_LANE (l, partial) put_part(t, &request, l, words);
    } else {
        load_pieces(t, words);
        for (int i = 0; i < t->target_count; i++) {
            near_request(t, i, &request);
            put(t->warp, &request, t->type, words);
        }
    }
    t->warp->cluster->toil += LANES;
    t->warp->cluster->changes++;
    t->count = 0;
}

void sim_transfer(Transfer *transfer, uint32_t near, uint64_t far, uint32_t length) {
    transfer->near[transfer->count] = near;
    transfer->far[transfer->count] = far;
    transfer->length[transfer->count] = length;
    if (++transfer->count == LANES) move_pieces(transfer);
}

// ---- Bulk copies ----

static uint32_t rank_bits(const Warp *warp, uint32_t rank) {
    return rank == (uint32_t)warp->block->rank ? 0 : (rank + 1) << RANK_SHIFT;
}

static uint64_t mbarrier_of(const Transfer *t, int target) {
    return in_shared(sim_address_in(t->warp, t->inst, BULK_MBARRIER, t->lane) ^
                     t->targets[target].rank_bits);
}

static void require_same_block(Warp *warp, const Inst *inst, unsigned lane, uint64_t target,
                               uint64_t mbarrier) {
    if ((target ^ mbarrier) & RANK_BITS)
        sim_raise(warp, inst, lane, SIM_FAULT_ASYNC_COPY,
                  "a copy's mbarrier is not in the block that it writes to");
}

// A multicast writes at one offset in each block of its mask. Each target's `rank_bits` turn the
// instruction's addresses into that block's.
void sim_begin_transfer(Transfer *t, uint32_t bytes) {
    Warp *warp = t->warp;
    const Inst *inst = t->inst;
    if (inst->form.mode == BULK_STORE) {
        int at = known_at(warp->block, KNOWN_BULK, warp->index);
        t->targets[0].use = use_by(warp, inst, t->lane, at, warp->bulk.committed);
        warp->bulk = (BulkGroups){warp->bulk.committed, warp->bulk.committed, t->lane, inst};
        return;
    }
    uint32_t near = (uint32_t)sim_address_in(warp, inst, BULK_NEAR, t->lane);
    require_same_block(warp, inst, t->lane, near, mbarrier_of(t, 0));
    bool multicasts = inst->src[BULK_BLOCKS].size;
    EACH_LANE (rank, multicasts ? (uint16_t)lane_value(warp, inst->src[BULK_BLOCKS], t->lane) : 1) {
        if (multicasts)
            t->targets[t->target_count].rank_bits = rank_bits(warp, rank) ^ (near & RANK_BITS);
        t->targets[t->target_count].use =
            sim_begin_copy(warp, inst, t->lane, mbarrier_of(t, t->target_count), bytes);
        t->target_count++;
    }
}

static void transfer_range(Transfer *t, uint32_t near, uint64_t far) {
    uint32_t size = (uint32_t)lane_value(t->warp, t->inst->src[BULK_SIZE], t->lane);
    if (size % PIECE)
        sim_raise(t->warp, t->inst, t->lane, SIM_FAULT_MISALIGNED,
                  "a bulk copy moves %u bytes, which is no multiple of 16", size);
    if (t->inst->form.mode == BULK_ACROSS) far = in_shared(far);
    sim_begin_transfer(t, size);
    for (uint32_t at = 0; at < size; at += PIECE) sim_transfer(t, near + at, far + at, PIECE);
}

// `mode` is the direction, and `from` the number of a tensor's dimensions.
static void run_bulk(Warp *warp, const Inst *inst) {
    require_sources(warp, inst, 0, inst->src_count);
    EACH_LANE (l, warp->mask) {
        Transfer t = {warp, inst, l, inst->form.type};
        uint32_t near = (uint32_t)sim_address_in(warp, inst, BULK_NEAR, l);
        warp->issuer = lane_bit[l];
        (inst->form.from ? sim_transfer_box
                         : transfer_range)(&t, near, sim_address_in(warp, inst, BULK_FAR, l));
        if (t.count) move_pieces(&t);
        for (int i = 0; i < t.target_count; i++) sim_end_copy(warp, inst, l, mbarrier_of(&t, i));
    }
    warp->issuer = 0;
}

// Groups are counted for the warp, which asks no more of a thread than its own groups would.
static void run_commit(Warp *warp, const Inst *inst) {
    (void)inst;
    warp->bulk.committed++;
    tick(warp->cluster);
}

static void run_wait(Warp *warp, const Inst *inst) {
    uint32_t *ended = &warp->knows->times[known_at(warp->block, KNOWN_BULK, warp->index)];
    if (warp->bulk.committed - *ended > (uint64_t)inst->offset)
        *ended = warp->bulk.committed - (uint32_t)inst->offset;
}

static void decode_reduction(Decoder *decoder, Type type) {
    Inst *inst = decoder->inst;
    inst->form.op = UINT8_MAX;
    for (int i = 0; i < decoder->modifier_count; i++)
        if (ptx_among(decoder->modifiers[i], "add min max") >= 0)
            inst->form.op = (uint8_t)ptx_among(decoder->modifiers[i], "add min max");
    inst->scalar = ptx_combiner(decoder, type);
    if (!inst->scalar) ptx_require(decoder, "add min max and or xor");
    inst->form.flags |= STRONG;
    inst->tally = SIM_CLASS_ATOMIC;
    ptx_take(decoder, "noftz");
}

static void decode_bulk_operands(Decoder *decoder, bool multicasts) {
    Form *form = &decoder->inst->form;
    const Arg *to = ptx_next(decoder), *from = ptx_next(decoder);
    Arg far = *(form->mode == BULK_STORE ? to : from);
    const Arg *box = far.items.items, *size = form->from ? NULL : ptx_next(decoder);
    if (far.kind == ARG_ADDRESS && far.items.count != form->from)
        ptx_malformed(decoder, "needs %d coordinates", form->from);
    far.items.count = 0;
    ptx_address_source(decoder, form->mode == BULK_STORE ? from : to);
    ptx_address_source(decoder, &far);
    if (form->mode != BULK_STORE) ptx_address_source(decoder, ptx_next(decoder));
    if (multicasts) ptx_src(decoder, ptx_next(decoder), T_B16, false);
    while (decoder->inst->src_count < BULK_SIZE) ptx_add_src(decoder, (Operand){0});
    if (size) ptx_src(decoder, size, T_U32, false);
    for (int i = 0; i < form->from; i++) ptx_src(decoder, &box[i], T_S32, false);
}

static void decode_bulk(Decoder *decoder) {
    static const char spaces[] = "global shared::cluster shared::cta shared";
    Inst *inst = decoder->inst;
    Form *form = &inst->form;
    int to = ptx_require(decoder, spaces), from = ptx_require(decoder, spaces);
    if (!to && !from) ptx_malformed(decoder, "needs shared memory on one side");
    form->mode = !to ? BULK_STORE : from ? BULK_ACROSS : BULK_LOAD;
    inst->space = SPACE_SHARED;
    inst->may_be_remote = to == 1;
    ptx_require(decoder, to ? "mbarrier::complete_tx::bytes" : "bulk_group");
    if (ptx_take(decoder, "tensor")) {
        form->from = (uint8_t)(1 + ptx_require(decoder, "1d 2d 3d 4d 5d"));
        ptx_take(decoder, "tile");
        if (form->mode == BULK_ACROSS) ptx_malformed(decoder, "needs global memory on one side");
    }
    if (ptx_take(decoder, "reduce")) {
        form->type = form->from ? T_U32 : ptx_type(decoder, WORD_TYPES | TYPE(F16) | TYPE(BF16));
        decode_reduction(decoder, form->type);
        inst->takes_turn = !to;
    }
    if (ptx_take(decoder, "L2::cache_hint") && decoder->args.count) decoder->args.count--;
    decode_bulk_operands(decoder,
                         form->mode == BULK_LOAD && ptx_take(decoder, "multicast::cluster"));
    ptx_use_proxy(decoder);
    inst->run = run_bulk;
}

static void decode_commit(Decoder *decoder) { decoder->inst->run = run_commit; }

static void decode_wait(Decoder *decoder) {
    ptx_use_proxy(decoder);
    ptx_take(decoder, "read");
    decoder->inst->offset = (int64_t)ptx_immediate(decoder);
    decoder->inst->run = run_wait;
}

// ---- st.async and red.async ----

// The sources are the target and the mbarrier, each with its offset, and the values.
enum { SMALL_MBARRIER = 2, SMALL_VALUES = 4 };

static void run_small_copy(Warp *warp, const Inst *inst) {
    Slot words[PIECE_WORDS];
    int count = inst->src_count - SMALL_VALUES;
    uint32_t size = (uint32_t)(count * type_size(inst->form.type));
    require_sources(warp, inst, 0, SMALL_VALUES);
    sim_pack(warp, words, inst->src + SMALL_VALUES, count, inst->form.type);
    Request all = {inst, 0, size};
    EACH_LANE (l, warp->mask) {
        uint64_t target = sim_address_in(warp, inst, 0, l),
                 mbarrier = sim_address_in(warp, inst, SMALL_MBARRIER, l);
        if (inst->space == SPACE_SHARED) target = in_shared(target), mbarrier = in_shared(mbarrier);
        require_same_block(warp, inst, l, target, mbarrier);
        Use use = sim_begin_copy(warp, inst, l, mbarrier, size);
        Request request = sim_lone_request(inst, l, target, size);
        request.use = &use;
        put(warp, &request, inst->form.type, words);
        sim_end_copy(warp, inst, l, mbarrier);
        set_address(&all, l, target);
    }
    if (warp->launch->counting) sim_count_request(warp, &all, true);
}

static void decode_small_copy(Decoder *decoder) {
    Inst *inst = decoder->inst;
    inst->space = ptx_space(decoder);
    ptx_ignore(decoder, "weak relaxed cluster");
    if (!ptx_take(decoder, "mbarrier::complete_tx::bytes")) ptx_lacking(decoder, NULL);
    int count = ptx_elements(decoder, WORD_TYPES & ~(TYPE(B16) | TYPE(U16) | TYPE(S16)));
    if (count * type_size(inst->form.type) > PIECE)
        ptx_malformed(decoder, "moves more than 16 bytes");
    if (*decoder->row->name == 'r') decode_reduction(decoder, inst->form.type);
    if (decoder->args.count != 3) ptx_malformed(decoder, "needs 3 operands");
    ptx_address_source(decoder, ptx_next(decoder));
    ptx_address_source(decoder, &decoder->args.items[2]);
    ptx_vector(decoder, count, inst->form.type, false, false);
    decoder->args_taken++;
    ptx_use_proxy(decoder);
    decoder->parser->function->has_small_copies = true;
    inst->run = run_small_copy;
}

const Row ptx_bulk_rows[] = {{"cp.async.bulk.commit_group", 0, SIM_CLASS_BARRIER, decode_commit},
                             {"cp.async.bulk.wait_group", 0, SIM_CLASS_BARRIER, decode_wait},
                             {"cp.async.bulk.prefetch", 0, SIM_CLASS_MEMORY, ptx_hint},
                             {"cp.async.bulk", 0, SIM_CLASS_MEMORY, decode_bulk},
                             {"st.async", 0, SIM_CLASS_MEMORY, decode_small_copy},
                             {"red.async", 0, SIM_CLASS_ATOMIC, decode_small_copy},
                             {0}};
