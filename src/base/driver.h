// The part of CUDA's driver API that kernfuse calls, as a table. Signatures, constants and result
// codes are the driver's own, so either libcuda or the simulator can fill it.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int CuDevice;
typedef unsigned long long CuPointer;
typedef struct CuContext *CuContext;
typedef struct CuModule *CuModule;
typedef struct CuFunction *CuFunction;
typedef struct CuStream *CuStream; // NULL is the default stream

typedef struct CuPool *CuPool;
typedef struct CuGraph *CuGraph;
typedef struct CuReplay *CuReplay; // a graph that can be launched

#define FOR_EACH_CU_ERROR(X) /* name, code, meaning */                                             \
    X(INVALID_VALUE, 1, "invalid argument")                                                        \
    X(OUT_OF_MEMORY, 2, "out of memory")                                                           \
    X(NO_DEVICE, 100, "there is no GPU")                                                           \
    X(INVALID_DEVICE, 101, "no such device")                                                       \
    X(INVALID_CONTEXT, 201, "no valid context is current")                                         \
    X(INVALID_PTX, 218, "malformed PTX")                                                           \
    X(UNSUPPORTED_PTX_VERSION, 222, "the PTX is too new")                                          \
    X(INVALID_HANDLE, 400, "invalid handle")                                                       \
    X(NOT_FOUND, 500, "no such symbol")                                                            \
    X(ILLEGAL_ADDRESS, 700, "illegal memory access")                                               \
    X(LAUNCH_OUT_OF_RESOURCES, 701, "the launch asks for too many resources")                      \
    X(LAUNCH_TIMEOUT, 702, "the kernel did not end")                                               \
    X(ASSERT, 710, "an assertion failed on the device")                                            \
    X(MISALIGNED_ADDRESS, 716, "misaligned address")                                               \
    X(LAUNCH_FAILED, 719, "the kernel faulted")                                                    \
    X(NOT_SUPPORTED, 801, "not supported")                                                         \
    X(UNKNOWN, 999, "unknown error")

#define AS_CU_ERROR(name, code, meaning) CU_ERROR_##name = (code),
typedef enum { CU_SUCCESS = 0, FOR_EACH_CU_ERROR(AS_CU_ERROR) } CuResult;

typedef enum {
    CU_DEVICE_MAX_THREADS_PER_BLOCK = 1,
    CU_DEVICE_MAX_BLOCK_DIM_X = 2, // Y and Z follow
    CU_DEVICE_MAX_GRID_DIM_X = 5,  // Y and Z follow
    CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    CU_DEVICE_WARP_SIZE = 10,
    CU_DEVICE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_L2_CACHE_SIZE = 38,
    CU_DEVICE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    CU_DEVICE_CLUSTER_LAUNCH = 120,
} CuDeviceAttribute;

typedef enum {
    CU_FUNC_MAX_THREADS_PER_BLOCK = 0,
    CU_FUNC_SHARED_SIZE_BYTES = 1,
    CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_FUNC_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
} CuFunctionAttribute;

typedef struct {
    _Alignas(64) uint64_t opaque[16];
} CuTensorMap;

typedef enum {
    CU_TENSOR_U8,
    CU_TENSOR_U16,
    CU_TENSOR_U32,
    CU_TENSOR_S32,
    CU_TENSOR_U64,
    CU_TENSOR_S64,
    CU_TENSOR_F16,
    CU_TENSOR_F32,
    CU_TENSOR_F64,
    CU_TENSOR_BF16,
    CU_TENSOR_F32_FTZ,
    CU_TENSOR_TF32,
} CuTensorType;

typedef enum { CU_SWIZZLE_NONE, CU_SWIZZLE_32, CU_SWIZZLE_64, CU_SWIZZLE_128 } CuSwizzle;

#define FOR_EACH_DRIVER_CALL(X) /* field, libcuda's symbol, parameters */                          \
    X(init, cuInit, (unsigned flags))                                                              \
    X(device_count, cuDeviceGetCount, (int *count))                                                \
    X(device_get, cuDeviceGet, (CuDevice * device, int ordinal))                                   \
    X(device_name, cuDeviceGetName, (char *name, int size, CuDevice device))                       \
    X(device_attribute, cuDeviceGetAttribute, (int *value, CuDeviceAttribute which, CuDevice))     \
    X(primary_retain, cuDevicePrimaryCtxRetain, (CuContext * context, CuDevice device))            \
    X(primary_release, cuDevicePrimaryCtxRelease_v2, (CuDevice device))                            \
    X(context_create, cuCtxCreate_v2, (CuContext * context, unsigned flags, CuDevice device))      \
    X(context_destroy, cuCtxDestroy_v2, (CuContext context))                                       \
    X(context_set, cuCtxSetCurrent, (CuContext context))                                           \
    X(context_get, cuCtxGetCurrent, (CuContext * context))                                         \
    X(synchronize, cuCtxSynchronize, (void))                                                       \
    X(module_load, cuModuleLoadData, (CuModule * module, const void *image))                       \
    X(module_unload, cuModuleUnload, (CuModule module))                                            \
    X(module_function, cuModuleGetFunction, (CuFunction * function, CuModule, const char *name))   \
    X(module_global, cuModuleGetGlobal_v2, (CuPointer *, size_t *, CuModule, const char *name))    \
    X(function_attribute, cuFuncGetAttribute, (int *value, CuFunctionAttribute, CuFunction))       \
    X(function_set_attribute, cuFuncSetAttribute, (CuFunction, CuFunctionAttribute, int value))    \
    X(mem_alloc, cuMemAlloc_v2, (CuPointer * pointer, size_t size))                                \
    X(mem_free, cuMemFree_v2, (CuPointer pointer))                                                 \
    X(copy_to_device, cuMemcpyHtoD_v2, (CuPointer to, const void *from, size_t size))              \
    X(copy_to_host, cuMemcpyDtoH_v2, (void *to, CuPointer from, size_t size))                      \
    X(copy_on_device, cuMemcpyDtoDAsync_v2, (CuPointer to, CuPointer from, size_t, CuStream))      \
    X(mem_set, cuMemsetD8Async, (CuPointer to, unsigned char value, size_t size, CuStream))        \
    X(stream_create, cuStreamCreate, (CuStream * stream, unsigned flags))                          \
    X(stream_destroy, cuStreamDestroy_v2, (CuStream stream))                                       \
    X(stream_synchronize, cuStreamSynchronize, (CuStream stream))                                  \
    X(launch, cuLaunchKernel,                                                                      \
      (CuFunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,   \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, CuStream stream, void **params,  \
       void **extra))                                                                              \
    X(tensor_map_encode, cuTensorMapEncodeTiled, /* the first axis is innermost, with no stride */ \
      (CuTensorMap *, CuTensorType, uint32_t rank, CuPointer, const uint64_t *sizes,               \
       const uint64_t *byte_strides, const uint32_t *box, const uint32_t *steps, int interleave,   \
       CuSwizzle, int l2_promotion, int fills_with_nan))                                           \
    X(error_name, cuGetErrorName, (CuResult result, const char **name))                            \
    X(error_string, cuGetErrorString, (CuResult result, const char **meaning))

// ---- What only libcuda has. The simulator leaves these calls NULL. ----

typedef enum { CU_CAPTURE_GLOBAL = 0, CU_CAPTURE_RELAXED = 2 } CuCaptureMode;
typedef enum { CU_JIT_ERROR_LOG_BUFFER = 5, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6 } CuJitOption;

typedef enum {
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2, // 0 for memory that the driver does not know
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
} CuPointerAttribute;

enum {
    CU_STREAM_NON_BLOCKING = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEMHOSTALLOC_DEVICEMAP = 2,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
};

typedef struct {
    int allocation_type, handle_types, location_type, location;
    uint64_t zeros[9];
} CuPoolFacts;

#define FOR_EACH_HARDWARE_CALL(X)                                                                  \
    X(version, cuDriverGetVersion, (int *version))                                                 \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (CuCaptureMode * mode))            \
    X(module_compile, cuModuleLoadDataEx,                                                          \
      (CuModule *, const void *ptx, unsigned count, CuJitOption *, void **values))                 \
    X(host_alloc, cuMemHostAlloc, (void **host, size_t size, unsigned flags))                      \
    X(host_address, cuMemHostGetDevicePointer_v2, (CuPointer *, void *host, unsigned flags))       \
    X(pointer_attributes, cuPointerGetAttributes,                                                  \
      (unsigned count, CuPointerAttribute *, void **values, CuPointer))                            \
    X(pool_create, cuMemPoolCreate, (CuPool *, const CuPoolFacts *))                               \
    X(pool_set_attribute, cuMemPoolSetAttribute, (CuPool, int which, void *value))                 \
    X(pool_alloc, cuMemAllocFromPoolAsync, (CuPointer *, size_t size, CuPool, CuStream))           \
    X(is_capturing, cuStreamIsCapturing, (CuStream, int *status))                                  \
    X(begin_capture, cuStreamBeginCapture_v2, (CuStream, CuCaptureMode))                           \
    X(end_capture, cuStreamEndCapture, (CuStream, CuGraph *))                                      \
    X(graph_instantiate, cuGraphInstantiateWithFlags, (CuReplay *, CuGraph, unsigned long long))   \
    X(graph_destroy, cuGraphDestroy, (CuGraph))                                                    \
    X(replay, cuGraphLaunch, (CuReplay, CuStream))                                                 \
    X(replay_destroy, cuGraphExecDestroy, (CuReplay))                                              \
    X(pool_free, cuMemFreeAsync, (CuPointer, CuStream))

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AS_DRIVER_FIELD(field, symbol, parameters) CuResult(*field) parameters;
typedef struct {
    FOR_EACH_DRIVER_CALL(AS_DRIVER_FIELD)
    FOR_EACH_HARDWARE_CALL(AS_DRIVER_FIELD)
} Driver;

// ---- NVRTC. Its calls return 0 for success. ----

typedef struct NvrtcProgram *NvrtcProgram;

#define FOR_EACH_NVRTC_CALL(X)                                                                     \
    X(version, nvrtcVersion, (int *major, int *minor))                                             \
    X(create, nvrtcCreateProgram,                                                                  \
      (NvrtcProgram *, const char *source, const char *name, int count,                            \
       const char *const *headers, const char *const *names))                                      \
    X(destroy, nvrtcDestroyProgram, (NvrtcProgram *))                                              \
    X(compile, nvrtcCompileProgram, (NvrtcProgram, int count, const char *const *flags))           \
    X(log_size, nvrtcGetProgramLogSize, (NvrtcProgram, size_t *))                                  \
    X(log, nvrtcGetProgramLog, (NvrtcProgram, char *))                                             \
    X(ptx_size, nvrtcGetPTXSize, (NvrtcProgram, size_t *))                                         \
    X(ptx, nvrtcGetPTX, (NvrtcProgram, char *))

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AS_NVRTC_FIELD(field, symbol, parameters) int(*field) parameters;
typedef struct {
    FOR_EACH_NVRTC_CALL(AS_NVRTC_FIELD)
} Nvrtc;
