#include "kernel/native.h"

#include "kernel/build.h"

Val k_native(Kernel *kernel, Native native, Val a, Val b, Val c, Val d) {
    Type type = {KF_U32, native.kind == NATIVE_FRAGMENTS ? 4 : 0};
    return k_inst(kernel, (Inst){I_NATIVE, .type = type, .args = {a, b, c, d},
                                 .native = arena_copy(kernel->arena, &native, sizeof native)});
}

void k_native_sums(Native native, const Array *sums, Val first, Val a, Val b) {
    k_native(first->kernel, native, a, b, NULL, first)->array = sums;
}

const Array *k_tensor_map(Kernel *kernel) {
    Array *map = (Array *)k_binding(kernel, KF_U8, false);
    map->is_map = true;
    return map;
}

static void find_group(Val inst, void *found) {
    *(bool *)found |= inst->native && inst->native->kind == NATIVE_GROUP_PRODUCT;
}

bool kernel_needs_own_chip(const Kernel *kernel) {
    bool found = false;
    kernel_walk(kernel->root, find_group, &found);
    return found;
}
