// Stands in for ROCm's header and for Clang's AMD builtins, on fibers. `compile` includes it first.
#pragma once

#include "../fibers.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

#define AXIS(name, d)                                                                              \
    static unsigned __builtin_amdgcn_workitem_id_##name() { return fibers::current->position[d]; } \
    static unsigned __builtin_amdgcn_workgroup_id_##name() { return fibers::block[d]; }            \
    static unsigned __builtin_amdgcn_grid_size_##name() {                                          \
        return fibers::slots->grid[d] * fibers::slots->block[d];                                   \
    }
AXIS(x, 0)
AXIS(y, 1)
AXIS(z, 2)

// The bits of a mask that belong to lanes below this one: of lanes 0 to 31, and of 32 to 63.
static unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned base) {
    return base + __builtin_popcount(mask & ((1ul << fibers::lane()) - 1));
}
static unsigned __builtin_amdgcn_mbcnt_hi(unsigned mask, unsigned base) {
    return base + __builtin_popcount(mask & ((1ul << fibers::lane()) - 1) >> 32);
}

static int __builtin_amdgcn_ds_bpermute(unsigned address, int value) {
    return fibers::exchange(value, address / 4);
}
static void __builtin_amdgcn_s_barrier() { fibers::barrier(); }
static void __builtin_amdgcn_fence(int order, const char *scope) {}

// Matrix products, with the layouts of AMD's instruction set manuals. A lane has one column of the
// sums. A wave of 64 deals the depth and the rows four at a time; in one of 32 each lane has the
// whole depth, and every second row.
static float widened(_Float16 x) { return x; }
static float widened(short x) { return __builtin_bit_cast(float, (unsigned)x << 16); }

template <typename Operand, typename Sums> static Sums product(Operand a, Operand b, Sums sums) {
    const unsigned each = sizeof(Operand) / 2, count = sizeof(Sums) / 4, lane = fibers::lane();
    for (unsigned k = 0; k < 16; k++) {
        float right = fibers::exchange(widened(b[k % each]), k / each * 16 + lane % 16);
        for (unsigned i = 0; i < count; i++) {
            unsigned row = count == 4 ? lane / 16 * 4 + i : 2 * i + lane / 16;
            sums[i] += fibers::exchange(widened(a[k % each]), k / each * 16 + row) * right;
        }
    }
    return sums;
}
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sums, ...) product(a, b, sums)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, sums, ...) product(a, b, sums)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 product
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 product

#define __HIP_MEMORY_SCOPE_AGENT 4
#define AS_ATOMIC(name, joined)                                                                    \
    template <typename T> static T hip_atomic_##name(T *at, T value) {                             \
        return fibers::update(at, [=](T old) { return joined; });                                  \
    }
FOR_EACH_ATOMIC(AS_ATOMIC)
#define __hip_atomic_fetch_add(at, value, ...) hip_atomic_add(at, value)
#define __hip_atomic_fetch_min(at, value, ...) hip_atomic_min(at, value)
#define __hip_atomic_fetch_max(at, value, ...) hip_atomic_max(at, value)
#define __hip_atomic_fetch_and(at, value, ...) hip_atomic_and(at, value)
#define __hip_atomic_fetch_or(at, value, ...) hip_atomic_or(at, value)
#define __hip_atomic_fetch_xor(at, value, ...) hip_atomic_xor(at, value)
#define __hip_atomic_compare_exchange_strong(at, expected, value, ...)                             \
    fibers::swap_if(at, expected, value)

namespace fibers {

template <typename T> static T argument(int index) {
    T value;
    __builtin_memcpy(&value, &slots->arguments[index], sizeof value);
    return value;
}

template <typename T, T... indices> struct Indices {
    template <typename... Types> static void call(void (*kernel)(Types...)) {
        kernel(argument<Types>(indices)...);
    }
};

template <typename... Types> static void call(void (*kernel)(Types...)) {
    __make_integer_seq<Indices, int, sizeof...(Types)>::call(kernel);
}

} // namespace fibers

#define FIBERS_CALL(kernel) fibers::call(kernel)
