// Follows unwritten bytes through registers, and reports them where they do harm.
#include "sim/machine.h"

enum { MAX_SOURCES = 4 };

uint32_t sim_origin_in(const Slot *slots, int size, Mask lanes) {
    for (int i = 0; i < size; i++)
        if (slots[i / 4].unwritten[i % 4] & lanes) return slots[i / 4].origin;
    return 0;
}

void sim_fault_unwritten(Warp *warp, const Inst *inst, unsigned lane, uint32_t origin,
                         const char *use) {
    Cluster *cluster = warp->cluster;
    if (cluster->is_blind) sim_give_up(cluster);
    const char *cause = "a register that was never written";
    if (origin) {
        const Origin *from = &cluster->origins[origin];
        SimFault blamed = cluster->fault;
        cause = "a lane that took no part in a shuffle";
        if (from->buffer) {
            sim_blame(cluster, from->buffer, from->offset);
            cause = formatted(&cluster->arena, "byte %lld of %s, which was never written",
                              (long long)from->offset, cluster->fault.buffer);
        }
        if (blamed.buffer) cluster->fault = blamed;
        const Inst *site = inst->function->module->sites.items[origin];
        cluster->fault.other = sim_place(cluster->launch, site, from->block, from->thread);
    }
    sim_raise(warp, inst, lane, SIM_FAULT_UNWRITTEN,
              "an unwritten value reaches %s; it comes from %s", use, cause);
}

void sim_require_written(Warp *warp, const Inst *inst, Operand operand, Mask lanes,
                         const char *use) {
    lanes &= unwritten_lanes(warp, operand);
    if (!lanes) return;
    unsigned lane = first_lane(lanes);
    sim_fault_unwritten(warp, inst, lane,
                        sim_origin_in(slot_of(warp, operand), operand.size, lane_bit[lane]), use);
}

// By destination and byte.
typedef Mask Marks[MAX_SOURCES][8];

static void flow_by_halves(Warp *warp, const Inst *inst, Marks marks) {
    Mask halves[2] = {0};
    bool from_singles = inst->form.from == T_F32;
    for (int i = 0; i < inst->src_count; i++) {
        const Slot *slot = slot_of(warp, inst->src[i]);
        for (int byte = 0; byte < inst->src[i].size; byte++)
            halves[from_singles ? 1 - i : 2 * byte / inst->src[i].size] |=
                slot[byte / 4].unwritten[byte % 4];
    }
    bool whole = inst->form.type == T_PRED;
    for (int i = 0; i < inst->dst_count; i++)
        for (int byte = 0; byte < inst->dst[i].size; byte++)
            marks[i][byte] = halves[whole ? i : 2 * byte / inst->dst[i].size];
}

// Runs the instruction with the unwritten bytes of each source as zeros and as ones, in every
// combination. The bytes of the result that vary are unwritten.
static void flow_by_trial(Warp *warp, const Inst *inst, Mask lanes, Marks marks) {
    EACH_LANE (l, lanes) {
        uint64_t known[MAX_SOURCES] = {0}, unknown[MAX_SOURCES] = {0}, first = 0, varies = 0;
        unsigned doubtful = 0;
        for (int i = 0; i < inst->src_count; i++) {
            const Slot *slot = slot_of(warp, inst->src[i]);
            for (int byte = 0; byte < inst->src[i].size; byte++)
                if (slot[byte / 4].unwritten[byte % 4] >> l & 1) unknown[i] |= 0xffULL << 8 * byte;
            known[i] = lane_value(warp, inst->src[i], l) & ~unknown[i];
            doubtful |= (unsigned)(unknown[i] != 0) << i;
        }
        unsigned ones = 0;
        do {
            uint64_t v[MAX_SOURCES];
            for (int i = 0; i < MAX_SOURCES; i++)
                v[i] = known[i] | (ones >> i & 1 ? unknown[i] : 0);
            uint64_t result = inst->scalar(inst->form, v[0], v[1], v[2], v[3]);
            if (!ones) first = result;
            varies |= result ^ first;
        } while ((ones = (ones - doubtful) & doubtful));
        for (int i = 0; i < inst->dst_count; i++)
            for (int byte = 0; byte < 8; byte++)
                if (varies >> 8 * i * inst->dst[i].size >> 8 * byte & 0xff)
                    marks[i][byte] |= lane_bit[l];
    }
}

void sim_flow(Warp *warp, const Inst *inst) {
    Mask lanes = 0;
    uint32_t origin = 0;
    for (int i = 0; i < inst->src_count; i++) {
        Mask own = unwritten_lanes(warp, inst->src[i]) & warp->mask;
        if (own && !origin)
            origin = sim_origin_in(slot_of(warp, inst->src[i]), inst->src[i].size, own);
        lanes |= own;
    }
    Marks marks = {{0}};
    if (inst->flow == FLOW_HALVES) flow_by_halves(warp, inst, marks);
    if (inst->flow == FLOW_BITS) flow_by_trial(warp, inst, lanes, marks);
    for (int i = 0; i < inst->dst_count; i++) {
        for (int byte = 0; byte < (inst->dst[i].wide ? 8 : 4); byte++) {
            Slot *slot = slot_of(warp, inst->dst[i]) + byte / 4;
            Mask unwritten = (inst->flow == FLOW_ALL ? lanes : marks[i][byte]) & warp->mask;
            slot->unwritten[byte % 4] = blend(warp->mask, unwritten, slot->unwritten[byte % 4]);
            if (unwritten) slot->origin = origin;
        }
    }
}
