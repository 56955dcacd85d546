// The part of OpenCL's API that kernfuse calls, from an ICD loader that is opened at run time.
// Signatures, constants and result codes are OpenCL's own.
#pragma once

#include "base/arena.h"

typedef struct ClPlatform *ClPlatform;
typedef struct ClDevice *ClDevice;
typedef struct ClContext *ClContext;
typedef struct ClQueue *ClQueue;
typedef struct ClProgram *ClProgram;
typedef struct ClKernel *ClKernel;
typedef struct ClBuffer *ClBuffer;

enum {
    CL_PLATFORM_NAME = 0x0902,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
    CL_DEVICE_GLOBAL_MEM_CACHE_SIZE = 0x101E,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_VERSION = 0x102F,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_DEVICE_SUB_GROUP_SIZES_INTEL = 0x4108,
};

enum {
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_FP_DENORM = 1 << 0,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_MEM_READ_ONLY = 1 << 2,
};

#define CL_DEVICE_TYPE_ALL 0xffffffffu
#define CL_ANSWER size_t room, void *answer, size_t *size
#define CL_EVENTS uint32_t wait_count, const void *wait_for, void *event

#define FOR_EACH_CL_CALL(X) /* result, field, symbol, parameters */                                \
    X(int, platforms, clGetPlatformIDs, (uint32_t room, ClPlatform *, uint32_t *count))            \
    X(int, platform_info, clGetPlatformInfo, (ClPlatform, uint32_t which, CL_ANSWER))              \
    X(int, devices, clGetDeviceIDs,                                                                \
      (ClPlatform, uint64_t type, uint32_t room, ClDevice *, uint32_t *count))                     \
    X(int, device_info, clGetDeviceInfo, (ClDevice, uint32_t which, CL_ANSWER))                    \
    X(ClContext, context, clCreateContext,                                                         \
      (const intptr_t *properties, uint32_t count, const ClDevice *, void *notify, void *data,     \
       int *result))                                                                               \
    X(ClQueue, queue, clCreateCommandQueue,                                                        \
      (ClContext, ClDevice, uint64_t properties, int *result))                                     \
    X(ClProgram, from_source, clCreateProgramWithSource,                                           \
      (ClContext, uint32_t count, const char **texts, const size_t *lengths, int *result))         \
    X(ClProgram, from_binary, clCreateProgramWithBinary,                                           \
      (ClContext, uint32_t count, const ClDevice *, const size_t *sizes, const void **binaries,    \
       int *results, int *result))                                                                 \
    X(int, build, clBuildProgram,                                                                  \
      (ClProgram, uint32_t count, const ClDevice *, const char *options, void *notify,             \
       void *data))                                                                                \
    X(int, build_info, clGetProgramBuildInfo, (ClProgram, ClDevice, uint32_t which, CL_ANSWER))    \
    X(int, program_info, clGetProgramInfo, (ClProgram, uint32_t which, CL_ANSWER))                 \
    X(int, release_program, clReleaseProgram, (ClProgram))                                         \
    X(ClKernel, kernel, clCreateKernel, (ClProgram, const char *name, int *result))                \
    X(int, set_argument, clSetKernelArg, (ClKernel, uint32_t index, size_t size, const void *))    \
    X(int, release_kernel, clReleaseKernel, (ClKernel))                                            \
    X(ClBuffer, buffer, clCreateBuffer,                                                            \
      (ClContext, uint64_t flags, size_t size, void *host, int *result))                           \
    X(int, release_buffer, clReleaseMemObject, (ClBuffer))                                         \
    X(int, write, clEnqueueWriteBuffer,                                                            \
      (ClQueue, ClBuffer, uint32_t blocks, size_t offset, size_t size, const void *, CL_EVENTS))   \
    X(int, read, clEnqueueReadBuffer,                                                              \
      (ClQueue, ClBuffer, uint32_t blocks, size_t offset, size_t size, void *, CL_EVENTS))         \
    X(int, launch, clEnqueueNDRangeKernel,                                                         \
      (ClQueue, ClKernel, uint32_t rank, const size_t *origin, const size_t *threads,              \
       const size_t *block, CL_EVENTS))                                                            \
    X(int, finish, clFinish, (ClQueue))

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AS_CL_FIELD(result, field, symbol, parameters) result(*field) parameters;
typedef struct {
    FOR_EACH_CL_CALL(AS_CL_FIELD)
} OpenCl;

// Filled in by the first call of opencl_devices.
extern OpenCl cl;

typedef struct {
    ClPlatform platform;
    ClDevice device;
} ClChoice;

// The devices of all platforms, in the loader's order. With none, `reason` says why.
int opencl_devices(const ClChoice **devices, const char **reason);
// Fails unless `result` is 0. `doing` goes on from "cannot".
void opencl_check(const char *device, int result, const char *doing);
// Zeros where the device has no answer. Text ends with a zero.
void *opencl_fact(Arena *arena, ClDevice device, uint32_t which, size_t *size);
