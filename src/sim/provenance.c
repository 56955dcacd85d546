// Which of a kernel's parameters it may write through, whatever its blocks and values.
#include "sim/machine.h"

#define ANY_PARAMETER UINT64_MAX

static uint64_t origins_of(const uint64_t *origins, Operand operand) {
    return operand.bank == BANK_FRAME ? origins[operand.slot] : 0;
}

// A pointer that comes out of memory could be any.
static uint64_t origins_of_result(const uint64_t *origins, const Inst *inst, int which) {
    uint64_t at = (uint64_t)inst->offset - WINDOW_MIDDLE(WINDOW_PARAMS), all = 0;
    if (at < inst->function->param_bytes && inst->src[0].bank == BANK_CONSTANT)
        return sim_parameter_bit(at + (uint64_t)which * inst->dst[which].size);
    if (inst->tally == SIM_CLASS_MEMORY || inst->tally == SIM_CLASS_ATOMIC)
        return inst->dst[which].wide ? ANY_PARAMETER : 0;
    for (int i = 0; i < inst->src_count; i++) all |= origins_of(origins, inst->src[i]);
    return all;
}

uint64_t sim_written_parameters(Launch *launch) {
    if (launch->uses_proxy) return ANY_PARAMETER;
    uint64_t *origins = NEW_ARRAY(&launch->arena, uint64_t, launch->kernel->slots), written = 0;
    for (bool grew = true; grew;) {
        grew = false;
        EACH (inst, launch->kernel->insts) {
            if (inst->call && !(inst->call->callee && inst->call->callee->builtin))
                return ANY_PARAMETER;
            bool stores = inst->tally == SIM_CLASS_ATOMIC ||
                          (inst->tally == SIM_CLASS_MEMORY && !inst->dst_count);
            if (stores && inst->src_count && inst->space <= SPACE_GLOBAL)
                written |= origins_of(origins, inst->src[0]);
            for (int i = 0; i < inst->dst_count; i++) {
                if (inst->dst[i].bank != BANK_FRAME) continue;
                uint64_t *own = &origins[inst->dst[i].slot];
                uint64_t found = origins_of_result(origins, inst, i);
                // The other slots serve one register after another, each within a basic block.
                bool lasts = inst->dst[i].slot < launch->kernel->lasting_slots;
                grew |= lasts && found & ~*own;
                *own = lasts || inst->guarded ? *own | found : found;
            }
        }
    }
    return written;
}
