// What the simulator's driver calls share.
#pragma once

#include "sim/machine.h"

// The arguments of a call, for its body. Each uses the few that it needs.
typedef struct {
    Context *context;
    CuResult result; // to return in place of the one that goes with a failure's status
    void *out, *handle;
    const void *in;
    CuPointer pointer, source;
    size_t size;
    unsigned number;
} DriverCall;

// Runs `body` with the current context locked, and turns its failure into a result.
CuResult sim_in_context(void (*body)(DriverCall *call), DriverCall call);
Context *sim_current_context(void);
_Noreturn void sim_refuse_call(DriverCall *call, CuResult result, const char *message);
void sim_check_stream(DriverCall *call, CuStream stream);
// Fails with "invalid argument" if the pointer is NULL.
void *sim_given(const void *pointer) __attribute__((returns_nonnull));

// driver_memory.c
CuResult sim_mem_alloc(CuPointer *pointer, size_t size);
CuResult sim_mem_free(CuPointer pointer);
CuResult sim_copy_to_device(CuPointer to, const void *from, size_t size);
CuResult sim_copy_to_host(void *to, CuPointer from, size_t size);
CuResult sim_copy_on_device(CuPointer to, CuPointer from, size_t size, CuStream stream);
CuResult sim_mem_set(CuPointer to, unsigned char value, size_t size, CuStream stream);

// tensor_map.c
CuResult sim_tensor_map_encode(CuTensorMap *out, CuTensorType type, uint32_t rank,
                               CuPointer address, const uint64_t *sizes, const uint64_t *strides,
                               const uint32_t *box, const uint32_t *steps, int interleave,
                               CuSwizzle swizzle, int promotion, int fills_with_nan);

// driver_module.c
void sim_module_free(Module *module);
CuResult sim_module_load(CuModule *module, const void *image);
CuResult sim_module_unload(CuModule module);
CuResult sim_module_function(CuFunction *function, CuModule module, const char *name);
CuResult sim_module_global(CuPointer *pointer, size_t *size, CuModule module, const char *name);
CuResult sim_function_attribute(int *value, CuFunctionAttribute which, CuFunction function);
CuResult sim_function_set_attribute(CuFunction function, CuFunctionAttribute which, int value);
CuResult sim_launch_kernel(CuFunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, CuStream stream, void **params, void **extra);
