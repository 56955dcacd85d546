// Instructions that the lanes of a warp run together. Each lane waits for the live lanes of its
// member mask, which may arrive at other instructions of the same form.
#include "sim/lanewise.h"

// ---- Gathering ----

Mask sim_members(const Warp *warp, const Inst *inst, unsigned lane) {
    if (inst->form.flags & ALIGNED) return ALL_LANES;
    return (Mask)lane_value(warp, inst->src[inst->src_count - 1], lane);
}

bool sim_gathered(Warp *warp, const Inst *inst) {
    Mask awaited = ALL_LANES;
    if (!(inst->form.flags & ALIGNED)) {
        Operand members = inst->src[inst->src_count - 1];
        if (warp->checked) sim_require_written(warp, inst, members, warp->mask, "a member mask");
        const uint32_t *masks = slot_of(warp, members)->lane;
        Mask own = 0;
        awaited = 0;
        EVERY_LANE (l) {
            awaited |= masks[l] & all_if(warp->mask & lane_bit[l]);
            own |= masks[l] & lane_bit[l];
        }
        if (warp->mask & ~own) {
            unsigned lane = first_lane(warp->mask & ~own);
            sim_raise(warp, inst, lane, SIM_FAULT_BARRIER,
                      "lane %u is not in its own member mask 0x%08x", lane, masks[lane]);
        }
    }
    return !(awaited & warp->live & ~warp->mask);
}

static bool can_meet(const Path *a, const Path *b) {
    if (b->state != PATH_GATHERING) return false;
    if (a->pc->form.flags & ALIGNED) return a->pc == b->pc && a->frame == b->frame;
    return a->pc->run == b->pc->run && a->pc->scalar == b->pc->scalar &&
           memcmp(&a->pc->form, &b->pc->form, sizeof(Form)) == 0;
}

// The lanes at instructions like this path's that wait for nobody outside their number.
static Mask complete_lanes(Warp *warp, const Path *like) {
    Mask lanes = 0, members[LANES];
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (!can_meet(like, path)) continue;
        select_path(warp, path);
        lanes |= path->mask;
        EACH_LANE (l, path->mask) members[l] = sim_members(warp, path->pc, l) & warp->live;
    }
    for (Mask before = 0; before != lanes;) {
        before = lanes;
        EACH_LANE (l, before)
            if (members[l] & ~lanes) lanes &= ~lane_bit[l];
    }
    return lanes;
}

// Runs lanes that are at several instructions, through copies of their operands.
static void run_apart(Warp *warp, const Inst *like, Mask lanes) {
    enum { SOURCES = 4, RESULTS = 2 };
    Operand operands[SOURCES + RESULTS];
    for (uint32_t i = 0; i < SOURCES + RESULTS; i++)
        operands[i] = (Operand){2 * i, BANK_SCRATCH, 4};
    for (int i = 0; i < like->src_count; i++)
        operands[i].size = like->src[i].size, operands[i].wide = like->src[i].wide;
    Slot *scratch = warp->banks[BANK_SCRATCH];
    Inst joint = *like;
    joint.src = operands;
    joint.dst = operands + SOURCES;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (!(path->mask & lanes)) continue;
        select_path(warp, path);
        joint.dst_count = MAX(joint.dst_count, path->pc->dst_count);
        for (int i = 0; i < like->src_count; i++) {
            Operand from = path->pc->src[i];
            Slot *to = &scratch[operands[i].slot];
            for (int half = 0; half <= from.wide; half++)
                copy_slot(to + half, slot_of(warp, from) + half, path->mask);
            if (from.negated)
                EACH_LANE (l, path->mask) to->lane[l] = ~to->lane[l];
        }
    }
    joint.run(warp, &joint);
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        select_path(warp, path);
        for (int i = 0; path->mask & lanes && i < path->pc->dst_count; i++)
            copy_slot(slot_of(warp, path->pc->dst[i]), &scratch[joint.dst[i].slot],
                      path->mask & lanes);
    }
}

bool sim_run_gathered(Warp *warp) {
    for (Path *like = warp->paths; like < warp->paths + warp->path_count; like++) {
        Mask lanes = like->state == PATH_GATHERING ? complete_lanes(warp, like) : 0;
        if (!(lanes & like->mask)) continue;
        warp->mask = lanes;
        select_path(warp, like);
        if (like->pc->form.flags & ALIGNED)
            like->pc->run(warp, like->pc);
        else
            run_apart(warp, like->pc, lanes);
        for (int i = warp->path_count; i-- > 0;) {
            if (!(warp->paths[i].mask & lanes)) continue;
            Path *done = sim_split(warp, &warp->paths[i], warp->paths[i].mask & lanes);
            done->state = PATH_READY;
            done->pc++;
        }
        return true;
    }
    return false;
}

// ---- Instructions ----

// Takes from `left` the lanes with the first one's member mask, and returns those of its members
// that are here.
static Mask next_group(Warp *warp, const Inst *inst, Mask *left, Mask *takers) {
    Operand operand = inst->src[inst->src_count - 1];
    Mask members = sim_members(warp, inst, first_lane(*left));
    *takers = *left & lanes_equal(warp, operand, members);
    *left &= ~*takers;
    return members & warp->mask;
}

// Only bar.warp.sync orders memory. But lanes that have met have all finished their earlier reads.
static void meet(Warp *warp, const Inst *inst, bool reads_only) {
    for (Mask left = warp->mask, takers; warp->checked && left;)
        sim_sync_lanes(warp, next_group(warp, inst, &left, &takers), reads_only);
}

static void run_warp_sync(Warp *warp, const Inst *inst) { meet(warp, inst, false); }

typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX } ShuffleMode;

static void shuffle_marks(Warp *warp, const Inst *inst, const uint32_t *sources, Mask absent,
                          Slot *result) {
    const Slot *value = slot_of(warp, inst->src[0]);
    for (int i = 1; i < 3; i++) absent |= unwritten_lanes(warp, inst->src[i]) & warp->mask;
    mark_slot(result, ALL_LANES, absent, inst->site);
    if (absent)
        warp->cluster->origins[inst->site] =
            (Origin){.thread = thread_of(warp, first_lane(absent)), .block = warp->block->ordinal};
    if (!(unwritten_in(value, 4) & warp->mask)) return;
    result->origin = value->origin;
    for (int byte = 0; byte < 4; byte++)
        EVERY_LANE (l) result->unwritten[byte] |= (value->unwritten[byte] >> sources[l] & 1) << l;
}

VECTORISED static void run_shuffle(Warp *warp, const Inst *inst) {
    const uint32_t *values = slot_of(warp, inst->src[0])->lane,
                   *b = slot_of(warp, inst->src[1])->lane;
    const uint32_t *c = slot_of(warp, inst->src[2])->lane,
                   *members = slot_of(warp, inst->src[3])->lane;
    uint32_t sources[LANES], in_range[LANES];
    Mask absent = 0, mask = warp->mask;
    uint32_t up = all_if(inst->form.op == SHUFFLE_UP), down = all_if(inst->form.op == SHUFFLE_DOWN);
    uint32_t butterfly = all_if(inst->form.op == SHUFFLE_BFLY);
    EVERY_LANE (l) {
        uint32_t lane = (uint32_t)l, step = b[l] & 31, segment = c[l] >> 8 & 31;
        int32_t bound = (int32_t)blend(segment, lane, c[l] & 31);
        int32_t from = (int32_t)blend(
            up, lane - step,
            blend(down, lane + step, blend(butterfly, lane ^ step, blend(segment, lane, step))));
        in_range[l] = blend(up, all_if(from >= bound), all_if(from <= bound));
        sources[l] = blend(in_range[l], (uint32_t)from, lane);
        absent |= all_if(!((members[l] & mask) >> sources[l] & 1)) & lane_bit[l];
    }
    Slot result = {0};
    EVERY_LANE (l) result.lane[l] = absent >> l & 1 ? 0 : values[sources[l]];
    if (warp->checked) shuffle_marks(warp, inst, sources, absent & mask, &result);
    meet(warp, inst, true);
    copy_slot(slot_of(warp, inst->dst[0]), &result, mask);
    if (inst->dst_count < 2) return;
    put_lanes(slot_of(warp, inst->dst[1]), in_range, mask);
    mark_operand(warp, inst->dst[1], mask, 0, 0);
}

typedef enum {
    VOTE_ALL,
    VOTE_ANY,
    VOTE_UNI,
    VOTE_BALLOT,
    MATCH_ANY,
    MATCH_ALL,
    REDUCE,
    ELECT
} GroupOp;

// The first result and, in the upper half, the second.
static uint64_t group_result(Warp *warp, const Inst *inst, Mask group, unsigned lane) {
    Operand value = inst->src[0];
    Mask votes = inst->form.op <= VOTE_BALLOT
                     ? group & true_lanes(warp, value)
                     : group & lanes_equal(warp, value, lane_value(warp, value, lane));
    switch ((GroupOp)inst->form.op) {
    case VOTE_ALL: return all_if(votes == group);
    case VOTE_ANY: return all_if(votes);
    case VOTE_UNI: return all_if(!votes || votes == group);
    case VOTE_BALLOT:
    case MATCH_ANY: return votes;
    case MATCH_ALL: return votes == group ? group | ~0ULL << 32 : 0;
    case ELECT: return first_lane(group) | (uint64_t)all_if(lane == first_lane(group)) << 32;
    case REDUCE: break;
    }
    uint64_t total = lane_value(warp, value, first_lane(group));
    EACH_LANE (l, group & (group - 1))
        total = (uint32_t)inst->scalar(inst->form, total, lane_value(warp, value, l), 0, 0);
    return total;
}

static void run_in_groups(Warp *warp, const Inst *inst) {
    Slot results[2] = {0};
    bool by_lane = inst->form.op == MATCH_ANY || inst->form.op == ELECT;
    for (Mask left = warp->mask, takers; left;) {
        Mask group = next_group(warp, inst, &left, &takers);
        uint64_t result = group_result(warp, inst, group, first_lane(takers));
        EACH_LANE (l, takers) {
            if (by_lane) result = group_result(warp, inst, group, l);
            results[0].lane[l] = (uint32_t)result;
            results[1].lane[l] = (uint32_t)(result >> 32);
        }
        Mask unwritten = warp->checked ? unwritten_lanes(warp, inst->src[0]) & group : 0;
        uint32_t origin = sim_origin_in(slot_of(warp, inst->src[0]), inst->src[0].size, unwritten);
        for (int i = 0; i < 2; i++) mark_slot(&results[i], takers, all_if(unwritten), origin);
    }
    meet(warp, inst, true);
    for (int i = 0; i < inst->dst_count; i++)
        copy_slot(slot_of(warp, inst->dst[i]), &results[i], warp->mask);
}

static void run_activemask(Warp *warp, const Inst *inst) {
    fill_lanes(slot_of(warp, inst->dst[0]), warp->mask, warp->mask);
    mark_operand(warp, inst->dst[0], warp->mask, 0, 0);
}

// ---- Decoding ----

static void finish(Decoder *decoder, Handler *run) {
    ptx_src(decoder, ptx_next(decoder), T_B32, false);
    decoder->inst->run = run;
    decoder->inst->step = STEP_COLLECTIVE;
}

static void decode_warp_sync(Decoder *decoder) { finish(decoder, run_warp_sync); }

static void decode_shuffle(Decoder *decoder) {
    decoder->inst->form.op = (uint8_t)ptx_require(decoder, "up down bfly idx");
    decoder->inst->site = 1;
    ptx_dst_pair(decoder, ptx_type(decoder, TYPE(B32)), T_PRED);
    for (int i = 0; i < 3; i++) ptx_src(decoder, ptx_next(decoder), T_B32, false);
    finish(decoder, run_shuffle);
}

static void decode_vote(Decoder *decoder) {
    int op = decoder->inst->form.op = (uint8_t)ptx_require(decoder, "all any uni ballot");
    ptx_dst(decoder, ptx_next(decoder),
            ptx_type(decoder, op == VOTE_BALLOT ? TYPE(B32) : TYPE(PRED)), false);
    ptx_src(decoder, ptx_next(decoder), T_PRED, false);
    finish(decoder, run_in_groups);
}

static void decode_match(Decoder *decoder) {
    Form *form = &decoder->inst->form;
    form->op = (uint8_t)(MATCH_ANY + ptx_require(decoder, "any all"));
    form->type = ptx_type(decoder, TYPE(B32) | TYPE(B64));
    ptx_dst_pair(decoder, T_B32, T_PRED);
    ptx_src(decoder, ptx_next(decoder), form->type, false);
    finish(decoder, run_in_groups);
}

static void decode_redux(Decoder *decoder) {
    Inst *inst = decoder->inst;
    Type type = ptx_type(decoder, TYPE(B32) | TYPE(U32) | TYPE(S32) | TYPE(F32));
    inst->form = (Form){type, .op = REDUCE};
    inst->scalar = ptx_combiner(decoder, type);
    if (!inst->scalar) ptx_require(decoder, "add min max and or xor");
    ptx_flags(decoder, type == T_F32 ? KEEP_NAN | ABSOLUTE : 0);
    ptx_dst(decoder, ptx_next(decoder), type, false);
    ptx_src(decoder, ptx_next(decoder), type, false);
    finish(decoder, run_in_groups);
}

static void decode_elect(Decoder *decoder) {
    decoder->inst->form.op = ELECT;
    ptx_dst_pair(decoder, T_B32, T_PRED);
    finish(decoder, run_in_groups);
}

static void decode_activemask(Decoder *decoder) {
    ptx_dst(decoder, ptx_next(decoder), ptx_type(decoder, TYPE(B32)), false);
    decoder->inst->run = run_activemask;
}

const Row ptx_collective_rows[] = {{"bar.warp.sync", 0, SIM_CLASS_BARRIER, decode_warp_sync},
                                   {"shfl.sync", 0, SIM_CLASS_WARP, decode_shuffle},
                                   {"vote.sync", 0, SIM_CLASS_WARP, decode_vote},
                                   {"match.sync", 0, SIM_CLASS_WARP, decode_match},
                                   {"redux.sync", 0, SIM_CLASS_WARP, decode_redux},
                                   {"elect.sync", 0, SIM_CLASS_WARP, decode_elect},
                                   {"activemask", 0, SIM_CLASS_WARP, decode_activemask},
                                   {0}};
