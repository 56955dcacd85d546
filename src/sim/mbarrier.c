// mbarrier. Its state is kept beside shared memory, which holds only a mark.
//
// Copies end as late as they can: in order, when all arrivals are in and a thread asks. So a phase
// that expects too few bytes ends with a copy still under way.
#include "sim/proxy.h"

enum { MAX_COUNT = (1 << 20) - 1 };
#define MARK 0x7262616dU

typedef struct {
    Use use;
    uint32_t bytes, phase;
} Delivery;

struct MBarrier {
    const Buffer *buffer;
    uint32_t offset;
    int at; // in a Knowledge
    bool valid;
    uint32_t phase;
    int64_t count, pending;    // arrivals: for each phase, and still to come in this one
    int64_t expected, brought; // bytes, in this phase
    VEC(Delivery) copies;
    int delivered;
    Knowledge *gathered, *released;
};

// ---- The object ----

static _Noreturn void misuse(Warp *warp, const Inst *inst, unsigned lane, const MBarrier *barrier,
                             const char *what) {
    sim_blame(warp->cluster, barrier->buffer, barrier->offset);
    sim_raise(warp, inst, lane, SIM_FAULT_BARRIER, "%s", what);
}

// To the race check, making one is a write, and every other use a volatile read.
static MBarrier *reach(Warp *warp, const Inst *inst, unsigned lane, uint64_t address, bool makes) {
    Request request = sim_lone_request(inst, lane, address, 8);
    Mask left = request.mask;
    Span span;
    sim_next_span(warp, &request, &left, makes, &span);
    Block *owner = span.buffer->owner;
    if (!owner)
        sim_raise(warp, inst, lane, SIM_FAULT_BARRIER, "an mbarrier must be in shared memory");
    Cluster *cluster = warp->cluster;
    MBarrier wanted = {span.buffer, span.offset[lane]};
    MBarrier **slot =
        (MBarrier **)table_slot(&owner->mbarriers_by_address, &cluster->arena,
                                &(uint64_t){wanted.buffer->base + wanted.offset}, sizeof(uint64_t));
    if (makes) {
        Slot words[2] = {0};
        words[0].lane[lane] = MARK;
        sim_store_span(warp, &request, &span, words, 0);
    }
    if (makes && !*slot) {
        wanted.at = known_at(owner, KNOWN_COPIES, owner->mbarriers.count);
        wanted.gathered = sim_new_knowledge(warp->launch, &cluster->arena);
        wanted.released = sim_new_knowledge(warp->launch, &cluster->arena);
        *slot = arena_copy(&cluster->arena, &wanted, sizeof wanted);
        PUSH(&cluster->arena, owner->mbarriers, *slot);
    }
    if (makes) return *slot;
    if (!*slot || !(*slot)->valid)
        misuse(warp, inst, lane, &wanted, "use of an mbarrier that is not initialised");
    if (memcmp(span.buffer->data + wanted.offset, &(uint64_t){MARK}, 8) != 0)
        misuse(warp, inst, lane, &wanted, "use of an mbarrier that was overwritten");
    if (warp->checked) sim_stamp(warp, &request, &span, STAMP_STRONG, NULL);
    return *slot;
}

static void settle(Warp *warp, MBarrier *barrier) {
    warp->cluster->stalls = 0;
    warp->cluster->changes++;
    if (barrier->pending || barrier->expected != barrier->brought) return;
    barrier->phase++;
    barrier->pending = barrier->count;
    barrier->expected = barrier->brought = 0;
    if (warp->checked) sim_join(warp->launch, barrier->released, barrier->gathered);
}

static void deliver(Warp *warp, MBarrier *barrier) {
    while (!barrier->pending && barrier->delivered < barrier->copies.count) {
        const Delivery *copy = &barrier->copies.items[barrier->delivered++];
        barrier->brought += copy->bytes;
        if (warp->checked) barrier->gathered->times[barrier->at] = copy->use.time + 1;
        settle(warp, barrier);
    }
    if (barrier->delivered == barrier->copies.count) barrier->delivered = barrier->copies.count = 0;
}

// ---- Copies ----

Use sim_begin_copy(Warp *warp, const Inst *inst, unsigned lane, uint64_t mbarrier, uint32_t bytes) {
    MBarrier *barrier = reach(warp, inst, lane, mbarrier, false);
    Use use = use_by(warp, inst, lane, barrier->at, tick(warp->cluster));
    PUSH(&warp->cluster->arena, barrier->copies, (Delivery){use, bytes, barrier->phase});
    warp->cluster->stalls = 0;
    warp->cluster->changes++;
    return use;
}

void sim_end_copy(Warp *warp, const Inst *inst, unsigned lane, uint64_t mbarrier) {
    if (warp->checked) sim_release(warp, reach(warp, inst, lane, mbarrier, false)->gathered);
}

bool sim_is_late(const Block *block, Use copy) {
    EACH (each, block->mbarriers) {
        const MBarrier *barrier = *each;
        for (int i = barrier->delivered; i < barrier->copies.count; i++)
            if (barrier->copies.items[i].use.time == copy.time)
                return barrier->copies.items[i].phase != barrier->phase;
    }
    return false;
}

static _Noreturn void fault_left(Cluster *cluster, Use use, const char *what) {
    Block *block = &cluster->blocks[use.thread / MAX_THREADS];
    sim_raise(&block->warps[use.thread % MAX_THREADS / LANES],
              cluster->launch->kernel->module->sites.items[use.site], use.thread % LANES,
              SIM_FAULT_ASYNC_COPY, "%s", what);
}

void sim_check_copies(Block *block) {
    Cluster *cluster = block->warps->cluster;
    EACH (each, block->mbarriers)
        if ((*each)->delivered < (*each)->copies.count)
            fault_left(cluster, (*each)->copies.items[(*each)->delivered].use,
                       "a block exits without waiting for this copy into its shared memory");
    EACH_WARP (warp, block) {
        int at = known_at(block, KNOWN_BULK, warp->index);
        if (warp->bulk.latest && warp->knows->times[at] <= warp->bulk.latest_group)
            fault_left(cluster, use_by(warp, warp->bulk.latest, warp->bulk.lane, at, 0),
                       "a block exits without waiting for this copy to read its shared memory");
    }
}

// Every thread that can run keeps asking about a phase that nothing will end. A wrong count of
// bytes is the likelier cause than a missing arrival, which may follow from it.
void sim_fault_stalled(Cluster *cluster) {
    Warp *culprit = NULL;
    EACH_WARP (warp, cluster)
        if (warp->live && warp->stall.inst &&
            (!culprit || (culprit->stall.on->pending && !warp->stall.on->pending)))
            culprit = warp;
    ENSURE(culprit);
    const MBarrier *barrier = culprit->stall.on;
    misuse(
        culprit, culprit->stall.inst, culprit->stall.lane, barrier,
        barrier->pending
            ? formatted(&cluster->arena,
                        "this wait never ends: the mbarrier lacks %lld of its %lld arrivals",
                        (long long)barrier->pending, (long long)barrier->count)
            : formatted(
                  &cluster->arena,
                  "this wait never ends: the mbarrier expects %lld bytes, but copies brought %lld",
                  (long long)barrier->expected, (long long)barrier->brought));
}

// ---- Instructions ----

// Their sources are the address with its offset, and a number.
enum { NUMBER = 2 };
enum { EXPECTS = 1, DROPS = 2, MUST_NOT_END = 4, AFTER_COPIES = 8, COUNTS_NOTHING = 16 };

// Takes from `left` the lanes that name the first one's mbarrier. The last of them stands for all
// in the race check, since the first is likely to have made it.
static MBarrier *next_barrier(Warp *warp, const Inst *inst, Mask *left, Mask *lanes, bool makes) {
    if (warp->checked) sim_require_written(warp, inst, inst->src[0], *left, "an address");
    if (warp->checked) sim_require_written(warp, inst, inst->src[NUMBER], *left, "an mbarrier");
    *lanes =
        *left & lanes_equal(warp, inst->src[0], lane_value(warp, inst->src[0], first_lane(*left)));
    *left &= ~*lanes;
    unsigned lane = LANES - 1 - (unsigned)__builtin_clz(*lanes);
    uint64_t address = sim_address_in(warp, inst, 0, lane);
    if (inst->space == SPACE_SHARED) address = WINDOW(WINDOW_SHARED) + (uint32_t)address;
    MBarrier *barrier = reach(warp, inst, lane, address, makes);
    if (barrier->buffer->owner != warp->block && (inst->dst_count || makes))
        misuse(warp, inst, lane, barrier,
               "another block's mbarrier can only be signalled, with no result");
    return barrier;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `lanes` is declared
#define EACH_MBARRIER(barrier, lanes, makes)                                                       \
    for (Mask left_ = warp->mask, lanes;                                                           \
         left_ && ((barrier) = next_barrier(warp, inst, &left_, &(lanes), makes));)
// NOLINTEND(bugprone-macro-parentheses)

static uint32_t count_of(Warp *warp, const Inst *inst, unsigned lane, const MBarrier *barrier,
                         uint32_t least) {
    uint32_t count = (uint32_t)lane_value(warp, inst->src[NUMBER], lane);
    if (count < least || count > MAX_COUNT)
        misuse(warp, inst, lane, barrier,
               formatted(&warp->cluster->arena,
                         "an mbarrier's count is %u, but must be from %u to %d", count, least,
                         MAX_COUNT));
    return count;
}

static void run_init(Warp *warp, const Inst *inst) {
    MBarrier *barrier;
    EACH_MBARRIER (barrier, lanes, true) {
        if (barrier->delivered < barrier->copies.count)
            misuse(warp, inst, first_lane(lanes), barrier,
                   "an mbarrier is made anew while a copy is due at it");
        barrier->count = barrier->pending = count_of(warp, inst, first_lane(lanes), barrier, 1);
        barrier->expected = barrier->brought = barrier->phase = 0;
        barrier->valid = true;
        sim_forget(warp->launch, barrier->gathered);
        sim_forget(warp->launch, barrier->released);
    }
}

static void run_inval(Warp *warp, const Inst *inst) {
    MBarrier *barrier;
    EACH_MBARRIER (barrier, lanes, false) barrier->valid = false;
}

// `op` is set for complete_tx.
static void run_count_bytes(Warp *warp, const Inst *inst) {
    MBarrier *barrier;
    EACH_MBARRIER (barrier, lanes, false) {
        EACH_LANE (l, lanes) {
            *(inst->form.op ? &barrier->brought : &barrier->expected) +=
                count_of(warp, inst, l, barrier, 0);
            settle(warp, barrier);
        }
    }
}

// The result holds the phase, and above it the arrivals that were missing.
static void arrive(Warp *warp, const Inst *inst, unsigned lane, MBarrier *barrier) {
    int mode = inst->form.mode;
    deliver(warp, barrier);
    uint32_t number = count_of(warp, inst, lane, barrier, !(mode & EXPECTS)),
             count = mode & EXPECTS ? 1 : number;
    if (count > barrier->pending)
        misuse(warp, inst, lane, barrier,
               "an mbarrier gets more arrivals than its phase has room for");
    if (inst->dst_count)
        set_lane(warp, inst->dst[0], lane, barrier->phase | (uint64_t)barrier->pending << 32);
    if (mode & EXPECTS) barrier->expected += number;
    if (mode & DROPS) barrier->count -= count;
    barrier->pending -= count;
    if (mode & MUST_NOT_END && !barrier->pending)
        misuse(warp, inst, lane, barrier, "an arrival with .noComplete ends the phase");
    settle(warp, barrier);
}

static void run_arrive(Warp *warp, const Inst *inst) {
    MBarrier *barrier;
    if (inst->form.mode & AFTER_COPIES) sim_complete_copies(warp, warp->mask);
    EACH_MBARRIER (barrier, lanes, false) {
        Block *owner = barrier->buffer->owner;
        if (warp->checked && inst->form.flags & RELEASE) {
            sim_release(warp, barrier->gathered);
        } else if (warp->checked) {
            sim_release_fenced(warp, barrier->gathered,
                               owner == warp->block ? REACH_BLOCK : REACH_CLUSTER);
            if (owner != warp->block)
                owner->visits[warp->agent].inst = NULL; // No time would show its end.
        }
        EACH_LANE (l, inst->form.mode & COUNTS_NOTHING ? 0 : lanes) arrive(warp, inst, l, barrier);
    }
    if (inst->dst_count) mark_operand(warp, inst->dst[0], warp->mask, 0, 0);
}

// With `mode`, only the phase's parity is compared.
static void run_test(Warp *warp, const Inst *inst) {
    MBarrier *barrier;
    uint32_t bits = inst->form.mode ? 1 : UINT32_MAX;
    EACH_MBARRIER (barrier, lanes, false) {
        bool ended = false;
        EACH_LANE (l, lanes) {
            uint32_t phase = (uint32_t)lane_value(warp, inst->src[NUMBER], l);
            if (!((phase ^ barrier->phase) & bits)) deliver(warp, barrier);
            bool has_ended = (phase ^ barrier->phase) & bits;
            set_lane(warp, inst->dst[0], l, all_if(has_ended));
            ended |= has_ended;
            if (!has_ended) warp->stall = (Stall){inst, barrier, l}, warp->polled = true;
        }
        if (ended && warp->checked) sim_join(warp->launch, warp->knows, barrier->released);
    }
    mark_operand(warp, inst->dst[0], warp->mask, 0, 0);
}

static uint64_t pending_count(Form form, uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    (void)form, (void)b, (void)c, (void)d;
    return a >> 32;
}

// ---- Decoding ----

// An mbarrier orders for the whole cluster, whatever its scope, and every wait acquires.
static void decode_common(Decoder *decoder, Handler *run) {
    ptx_use_proxy(decoder);
    decoder->inst->space = ptx_space(decoder);
    if (!ptx_take(decoder, "relaxed")) decoder->inst->form.flags = RELEASE;
    ptx_ignore(decoder, "release acquire cta cluster");
    ptx_type(decoder, TYPE(B64));
    ptx_address_source(decoder, ptx_next(decoder));
    decoder->inst->run = run;
}

static void decode_init(Decoder *decoder) {
    decode_common(decoder, run_init);
    ptx_src(decoder, ptx_next(decoder), T_U32, false);
}

static void decode_inval(Decoder *decoder) { decode_common(decoder, run_inval); }

static void decode_count_bytes(Decoder *decoder) {
    decoder->inst->form.op = strstr(decoder->row->name, "complete") != NULL;
    decode_common(decoder, run_count_bytes);
    ptx_src(decoder, ptx_next(decoder), T_U32, false);
}

static void decode_arrive(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    if (strstr(decoder->row->name, "drop")) form->mode |= DROPS;
    if (ptx_take(decoder, "expect_tx")) form->mode |= EXPECTS;
    if (ptx_take(decoder, "noComplete")) form->mode |= MUST_NOT_END;
    const Arg *result = ptx_peek(decoder);
    if (result && result->kind == ARG_NAME && !ptx_is(ptx_next(decoder)->name, "_"))
        ptx_dst(decoder, result, T_B64, false);
    decode_common(decoder, run_arrive);
    if (ptx_peek(decoder) && !(form->mode & MUST_NOT_END) && decoder->parser->generation < 90)
        ptx_malformed(decoder, "needs sm_90 or later for a count");
    if (ptx_peek(decoder) || form->mode & (EXPECTS | MUST_NOT_END))
        ptx_src(decoder, ptx_next(decoder), T_U32, false);
    else
        ptx_add_src(decoder, ptx_constant(decoder->parser, 1, 4));
}

// The thread's copies end at once, so without .noinc the count goes up and down again.
static void decode_after_copies(Decoder *decoder) {
    decoder->inst->form.mode = AFTER_COPIES | (ptx_take(decoder, "noinc") ? 0 : COUNTS_NOTHING);
    decode_common(decoder, run_arrive);
    ptx_add_src(decoder, ptx_constant(decoder->parser, 1, 4));
}

static void decode_test(Decoder *decoder) {
    bool by_parity = ptx_take(decoder, "parity");
    decoder->inst->form.mode = by_parity;
    ptx_dst(decoder, ptx_next(decoder), T_PRED, false);
    decode_common(decoder, run_test);
    ptx_src(decoder, ptx_next(decoder), by_parity ? T_U32 : T_B64, false);
    if (strstr(decoder->row->name, "try") && ptx_peek(decoder))
        ptx_src(decoder, ptx_next(decoder), T_U32, false);
}

static void decode_pending_count(Decoder *decoder) {
    ptx_dst(decoder, ptx_next(decoder), T_U32, false);
    ptx_src(decoder, ptx_next(decoder), ptx_type(decoder, TYPE(B64)), false);
    ptx_use_scalar(decoder, pending_count, FLOW_ALL);
}

const Row ptx_mbarrier_rows[] = {
    {"mbarrier.init", 0, SIM_CLASS_BARRIER, decode_init},
    {"mbarrier.inval", 0, SIM_CLASS_BARRIER, decode_inval},
    {"mbarrier.arrive", 0, SIM_CLASS_BARRIER, decode_arrive},
    {"mbarrier.arrive_drop", 0, SIM_CLASS_BARRIER, decode_arrive},
    {"mbarrier.expect_tx", 0, SIM_CLASS_BARRIER, decode_count_bytes},
    {"mbarrier.complete_tx", 0, SIM_CLASS_BARRIER, decode_count_bytes},
    {"mbarrier.test_wait", 0, SIM_CLASS_BARRIER, decode_test},
    {"mbarrier.try_wait", 0, SIM_CLASS_BARRIER, decode_test},
    {"mbarrier.pending_count", 0, SIM_CLASS_INTEGER, decode_pending_count},
    {"cp.async.mbarrier.arrive", 0, SIM_CLASS_BARRIER, decode_after_copies},
    {0}};
