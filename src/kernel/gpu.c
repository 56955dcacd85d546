// Builds the instructions that need a grid of threads, and lays out shared memory.
#include "kernel/build.h"

Val k_position(Kernel *kernel, Position which) {
    return k_inst(kernel, (Inst){I_POSITION, .type = {KF_I32, 1}, .imm = which});
}

void k_barrier(Kernel *kernel, Barrier which) { k_inst(kernel, (Inst){I_BARRIER, .imm = which}); }

Val k_exchange(Exchange how, Val value, Val lane) {
    return k_inst(value->kernel,
                  (Inst){I_EXCHANGE, .type = value->type, .args = {value, lane}, .imm = how});
}

Val k_atomic(Op op, const Array *array, Val offset, Val value) {
    return k_inst(value->kernel,
                  (Inst){I_ATOMIC, op, value->type, {offset, NULL, value}, .array = array});
}

int64_t kernel_shared_offset(const Kernel *kernel, const Array *array) {
    int64_t offset = 0, overlaid = 0;
    if (array && array->overlays) return 0;
    EACH (next, kernel->arrays) {
        if (*next == array) return offset;
        if ((*next)->space != SPACE_SHARED) continue;
        int64_t bytes = ((*next)->length * dtype_size((*next)->dtype) + 15) / 16 * 16;
        if ((*next)->overlays)
            overlaid = MAX(overlaid, bytes);
        else
            offset += bytes;
    }
    return MAX(offset, overlaid);
}

int64_t kernel_dynamic_shared(const Kernel *kernel) {
    int64_t total = kernel_shared_offset(kernel, NULL);
    EACH (array, kernel->arrays)
        if ((*array)->overlays) return total;
    return total > 48 << 10 ? total : 0;
}
