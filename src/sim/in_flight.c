// Keeps other instructions off the registers of a wgmma until it was waited for.
//
// Compilers copy registers freely, and count on ptxas to merge the copies. So a `mov` may read an
// accumulator in flight, even to split or join halves, and its result is then in flight too.
#include "sim/proxy.h"

enum { AS_INPUT, AS_ACCUMULATOR, AS_COPY };
enum { COPY_PASSES = 4 };

static bool is_copy(const Inst *inst) {
    return inst->tally == SIM_CLASS_MOVE && inst->flow == FLOW_BITS;
}

static bool in_flight(const Warp *warp, const Slot *slot) {
    return slot->claim.group > warp->matrix.ended;
}

static _Noreturn void fault_in_flight(Warp *warp, const Inst *inst, const Slot *slot,
                                      const char *verb) {
    unsigned lane = first_lane(warp->mask);
    warp->cluster->fault.other =
        place_in(warp, inst->function->module->sites.items[slot->claim.site], lane);
    sim_raise(warp, inst, lane, SIM_FAULT_ASYNC_MATRIX, "%s of %s before its wgmma was waited for",
              verb, slot->claim.role == AS_INPUT ? "a register of A" : "an accumulator");
}

void sim_watch_registers(Warp *warp, const Inst *inst) {
    Claim result = {.touched = true};
    for (int i = 0; i < inst->src_count; i++) {
        const Slot *slot = slot_of(warp, inst->src[i]);
        if (!in_flight(warp, slot) || slot->claim.role == AS_INPUT) continue;
        if (!is_copy(inst)) fault_in_flight(warp, inst, slot, "read");
        result = slot->claim;
        result.role = AS_COPY;
    }
    for (int i = 0; i < inst->dst_count; i++) {
        Slot *slot = slot_of(warp, inst->dst[i]);
        if (in_flight(warp, slot) && slot->claim.role != AS_COPY && !result.group)
            fault_in_flight(warp, inst, slot, "write");
        slot->claim = result;
    }
}

// Compilers may move a register's last write past the fence, so any fence in the group will do.
static void claim(Warp *warp, const Inst *inst, Operand operand, uint8_t role) {
    Slot *slot = slot_of(warp, operand);
    if (operand.bank != BANK_FRAME) return;
    if (role == AS_INPUT && in_flight(warp, slot) && slot->claim.role != AS_INPUT)
        fault_in_flight(warp, inst, slot, "read");
    if (!warp->matrix.fenced && (slot->claim.touched || !warp->matrix.committed))
        sim_raise(warp, inst, 0, SIM_FAULT_ASYNC_MATRIX,
                  "a wgmma takes registers that no wgmma.fence has made ready");
    slot->claim = (Claim){warp->matrix.committed + 1, inst->site, role};
}

void sim_claim_registers(Warp *warp, const Inst *inst, const Operand *inputs, int input_count) {
    for (int i = 0; i < input_count; i++) claim(warp, inst, inputs[i], AS_INPUT);
    for (int i = 0; i < inst->dst_count; i++) claim(warp, inst, inst->dst[i], AS_ACCUMULATOR);
}

static bool is_watched(const bool *watched, Operand operand) {
    return operand.bank == BANK_FRAME && watched[operand.slot];
}

bool *ptx_find_watched(Parser *parser) {
    Function *function = parser->function;
    bool *watched = NEW_ARRAY(&parser->scratch, bool, parser->registers);
    for (int pass = 0; function->uses_proxy && pass < COPY_PASSES; pass++) {
        EACH (inst, function->insts) {
            bool passes_on = inst->is_wgmma || (is_copy(inst) && is_watched(watched, inst->src[0]));
            for (int i = 0; passes_on && i < inst->dst_count; i++)
                watched[inst->dst[i].slot] = true;
            for (int i = 0; inst->is_wgmma && i < inst->src_count; i++)
                if (inst->src[i].bank == BANK_FRAME && !inst->src[i].wide)
                    watched[inst->src[i].slot] = true;
        }
    }
    EACH (inst, function->insts)
        for (int i = 0; !inst->is_wgmma && i < inst->dst_count + inst->src_count; i++)
            inst->is_watched |= is_watched(watched, inst->dst[i]); // The sources follow.
    return watched;
}
