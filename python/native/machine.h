// One simulated GPU for a whole process, as a submission under judgement sees it. The stand-in CUDA
// runtime is built on these calls, and Python reaches them through ctypes.
//
// Results are the driver's, which the runtime shares. Wherever a device address is taken, one in
// mapped host memory does too.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

// Forgets the launches and troubles so far. Each launch gets `effort` warp instructions, or `block`
// if one block needs them, and less once they have had `total` together. The rest is as in
// SimOptions.
void kf_machine_begin(uint64_t effort, uint64_t block, uint64_t total, uint64_t seed,
                      bool from_start, bool disjoint);
// As JSON, valid until the next call: `launches`, and `troubles` with a `kind` and a `message`.
// NULL if memory runs out.
const char *kf_machine_report(void);
// The result of the fault that ended all work, or 0.
int kf_machine_fault(void);
int kf_machine_lacks(const char *what);

// With `host` NULL the memory is the device's own, and unwritten.
int kf_machine_allocate(uint64_t *address, void *host, size_t size);
int kf_machine_free(uint64_t address, uint64_t host);
// As sim_describe and sim_known.
int kf_machine_describe(uint64_t address, const char *name, unsigned flags);
int kf_machine_known(uint64_t address, void *known);
int kf_machine_copy(uint64_t to, uint64_t from, size_t size);
int kf_machine_fill(uint64_t to, int value, size_t size);

int kf_machine_load(void **module, const char *ptx);
int kf_machine_kernel(void **kernel, void *module, const char *name);
int kf_machine_variable(uint64_t *address, size_t *size, void *module, const char *name);
// `kernel` is NULL for one of the device's.
int kf_machine_attribute(int *value, int which, void *kernel);
int kf_machine_set_attribute(void *kernel, int which, int value);
// The driver's cuTensorMapEncodeTiled.
int kf_machine_tensor_map(void *map, int type, uint32_t rank, uint64_t address,
                          const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                          const uint32_t *steps, int interleave, int swizzle, int promotion,
                          int fill);
// `sizes` are the grid's three and the block's three.
int kf_machine_launch(void *kernel, const unsigned sizes[6], unsigned shared_bytes, void **params);

#pragma GCC visibility pop
