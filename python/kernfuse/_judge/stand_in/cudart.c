// Stands in for CUDA's runtime. It is compiled on the user's machine, since the layouts and symbol
// names are those of the toolkit there. All work is done before its call returns, so streams and
// events have nothing to wait for. A submission that needs any other call is `unsupported`.
#include "machine.h"

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What an H100 has, and the simulator has no use for.
enum { THREADS_PER_PROCESSOR = 2048, BLOCKS_PER_PROCESSOR = 32, REGISTERS = 65536 };
enum { SHARED_PER_PROCESSOR = 228 << 10, L2_BYTES = 50 << 20, CONSTANT_BYTES = 64 << 10 };
#define MEMORY_BYTES ((size_t)80 << 30)

static _Thread_local cudaError_t latest;

static cudaError_t kept(int result) {
    if (result) latest = (cudaError_t)result;
    return (cudaError_t)result;
}

static cudaError_t waited(void) { return kept(kf_machine_fault()); }

cudaError_t cudaPeekAtLastError(void) { return waited(), latest; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = cudaPeekAtLastError();
    latest = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) { return error ? "the call failed" : "no error"; }
const char *cudaGetErrorName(cudaError_t error) { return error ? "cudaError" : "cudaSuccess"; }

// ---- What nvcc's generated code calls ----

typedef struct {
    const char *ptx;
    void *module;
} Binary;

typedef struct Symbol {
    struct Symbol *next;
    const void *host;
    const char *name;
    Binary *binary;
} Symbol;

typedef struct {
    dim3 grid, block;
    size_t shared;
} Configuration;

static Symbol *symbols;
static _Thread_local Configuration pending[16];
static _Thread_local unsigned pending_count;

// The fat binary is not compressed, and holds one text.
void **__cudaRegisterFatBinary(void *wrapper) {
    const uint64_t *header = ((const uint64_t **)wrapper)[1];
    const char *text = memmem(header, 16 + header[1], ".version ", strlen(".version "));
    Binary *binary = calloc(1, sizeof *binary);
    binary->ptx = text ? strndup(text, (size_t)((char *)header + 16 + header[1] - text)) : "";
    return (void **)binary;
}

void __cudaRegisterFatBinaryEnd(void **binary) {}
void __cudaUnregisterFatBinary(void **binary) {}
char __cudaInitModule(void **binary) { return 1; }

void __cudaRegisterFunction(void **binary, const char *host, char *unused, const char *name, ...) {
    Symbol *symbol = malloc(sizeof *symbol);
    *symbol = (Symbol){symbols, host, name, (Binary *)binary};
    symbols = symbol;
}

void __cudaRegisterVar(void **binary, char *host, char *unused, const char *name, ...) {
    __cudaRegisterFunction(binary, host, unused, name);
}

static int find(const Symbol **found, const void *host) {
    const Symbol *symbol = symbols;
    while (symbol && symbol->host != host) symbol = symbol->next;
    if (!(*found = symbol)) return cudaErrorInvalidSymbol;
    Binary *binary = symbol->binary;
    return binary->module ? 0 : kf_machine_load(&binary->module, binary->ptx);
}

static int find_kernel(void **kernel, const void *host) {
    const Symbol *symbol;
    int error = find(&symbol, host);
    return error ? error : kf_machine_kernel(kernel, symbol->binary->module, symbol->name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pending[pending_count++ % 16] = (Configuration){grid, block, shared};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    Configuration top = pending[--pending_count % 16];
    *grid = top.grid, *block = top.block, *shared = top.shared, *stream = NULL;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *host, dim3 grid, dim3 block, void **params, size_t shared,
                             cudaStream_t stream) {
    void *kernel;
    int error = find_kernel(&kernel, host);
    unsigned sizes[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z};
    unsigned bytes = shared > INT32_MAX ? INT32_MAX : (unsigned)shared;
    return kept(error ? error : kf_machine_launch(kernel, sizes, bytes, params));
}

cudaError_t __cudaGetKernel(const void **kernel, const void *host) { return *kernel = host, 0; }

cudaError_t __cudaLaunchKernel(const void *host, dim3 grid, dim3 block, void **params,
                               size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(host, grid, block, params, shared, stream);
}

// ---- Kernels ----

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launch, const void *host, void **params) {
    for (unsigned i = 0; i < launch->numAttrs; i++) {
        const cudaLaunchAttribute *given = &launch->attrs[i];
        const cudaLaunchAttributeValue *value = &given->val;
        if (given->id == cudaLaunchAttributeClusterDimension &&
            value->clusterDim.x * value->clusterDim.y * value->clusterDim.z > 1)
            return kept(kf_machine_lacks("cluster sizes that are given at launch"));
        if (given->id == cudaLaunchAttributeCooperative && value->cooperative)
            return kept(kf_machine_lacks("cooperative launches"));
    }
    return cudaLaunchKernel(host, launch->gridDim, launch->blockDim, params,
                            launch->dynamicSmemBytes, launch->stream);
}

cudaError_t cudaFuncSetAttribute(const void *host, enum cudaFuncAttribute which, int value) {
    void *kernel;
    int error = find_kernel(&kernel, host);
    bool matters = which == cudaFuncAttributeMaxDynamicSharedMemorySize ||
                   which == cudaFuncAttributeNonPortableClusterSizeAllowed;
    return kept(error || !matters ? error : kf_machine_set_attribute(kernel, which, value));
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *facts, const void *host) {
    enum { THREADS = 0, SHARED = 1 }; // The driver's numbers.
    void *kernel;
    int error = find_kernel(&kernel, host), shared;
    if (error) return kept(error);
    *facts = (struct cudaFuncAttributes){.numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
    kf_machine_attribute(&facts->maxThreadsPerBlock, THREADS, kernel);
    kf_machine_attribute(&shared, SHARED, kernel);
    kf_machine_attribute(&facts->maxDynamicSharedSizeBytes,
                         cudaFuncAttributeMaxDynamicSharedMemorySize, kernel);
    facts->sharedSizeBytes = (size_t)shared;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *host,
                                                                   int threads, size_t dynamic,
                                                                   unsigned flags) {
    struct cudaFuncAttributes facts;
    cudaError_t error = threads > 0 ? cudaFuncGetAttributes(&facts, host) : cudaErrorInvalidValue;
    if (error) return kept(error);
    int by_memory = (int)(SHARED_PER_PROCESSOR / (facts.sharedSizeBytes + dynamic + 1024));
    *blocks = THREADS_PER_PROCESSOR / threads;
    if (*blocks > BLOCKS_PER_PROCESSOR) *blocks = BLOCKS_PER_PROCESSOR;
    if (*blocks > by_memory) *blocks = by_memory;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *host,
                                                          int threads, size_t dynamic) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, host, threads, dynamic,
                                                                  0);
}

// ---- The device ----

cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return kept(device ? cudaErrorInvalidDevice : 0); }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return cudaDriverGetVersion(version); }
cudaError_t cudaMemGetInfo(size_t *left, size_t *all) { return *left = *all = MEMORY_BYTES, 0; }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device) {
    static const int known[][2] = {
        {cudaDevAttrMaxThreadsPerMultiProcessor, THREADS_PER_PROCESSOR},
        {cudaDevAttrMaxBlocksPerMultiprocessor, BLOCKS_PER_PROCESSOR},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, SHARED_PER_PROCESSOR},
        {cudaDevAttrMaxRegistersPerBlock, REGISTERS},
        {cudaDevAttrMaxRegistersPerMultiprocessor, REGISTERS},
        {cudaDevAttrL2CacheSize, L2_BYTES},
        {cudaDevAttrTotalConstantMemory, CONSTANT_BYTES},
        {cudaDevAttrReservedSharedMemoryPerBlock, 1024},
        {cudaDevAttrCooperativeLaunch, 0},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i][0] == (int)which) return *value = known[i][1], cudaSuccess;
    if (!kf_machine_attribute(value, which, NULL)) return cudaSuccess;
    char what[64];
    snprintf(what, sizeof what, "the device's attribute %d", which);
    return kept(kf_machine_lacks(what));
}

static int attribute(int which) {
    int value = 0;
    cudaDeviceGetAttribute(&value, (enum cudaDeviceAttr)which, 0);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *facts, int device) {
    *facts = (struct cudaDeviceProp){
        .name = "kernfuse PTX simulator",
        .totalGlobalMem = MEMORY_BYTES,
        .totalConstMem = CONSTANT_BYTES,
        .sharedMemPerBlock = (size_t)attribute(cudaDevAttrMaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = (size_t)attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = SHARED_PER_PROCESSOR,
        .regsPerBlock = REGISTERS,
        .regsPerMultiprocessor = REGISTERS,
        .warpSize = attribute(cudaDevAttrWarpSize),
        .maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = THREADS_PER_PROCESSOR,
        .maxBlocksPerMultiProcessor = BLOCKS_PER_PROCESSOR,
        .multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount),
        .major = attribute(cudaDevAttrComputeCapabilityMajor),
        .minor = attribute(cudaDevAttrComputeCapabilityMinor),
        .l2CacheSize = L2_BYTES,
        .unifiedAddressing = 1,
    };
    for (int axis = 0; axis < 3; axis++) {
        facts->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
        facts->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
    }
    return cudaSuccess;
}

// ---- The driver, of which there is one call ----

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, uint64_t address,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill) {
    return kf_machine_tensor_map(map, type, rank, address, sizes, strides, box, steps, interleave,
                                 swizzle, promotion, fill);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **found, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    if (strcmp(name, "cuTensorMapEncodeTiled") != 0) return kept(kf_machine_lacks(name));
    if (result) *result = cudaDriverEntryPointSuccess;
    return *found = cuTensorMapEncodeTiled, cudaSuccess;
}

// ---- Memory ----

#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

cudaError_t cudaMalloc(void **memory, size_t size) {
    *memory = NULL;
    return kept(size ? kf_machine_allocate((uint64_t *)memory, NULL, size) : 0);
}

cudaError_t cudaMallocHost(void **memory, size_t size) {
    uint64_t address;
    if (!(*memory = calloc(size + 1, 1))) return kept(cudaErrorMemoryAllocation);
    return kept(kf_machine_allocate(&address, *memory, size + 1));
}

cudaError_t cudaMallocAsync(void **memory, size_t size, cudaStream_t stream) {
    return cudaMalloc(memory, size);
}
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags) {
    return cudaMallocHost(memory, size);
}
cudaError_t cudaFree(void *memory) {
    return kept(kf_machine_free(ADDRESS(memory), ADDRESS(memory)));
}
cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) { return cudaFree(memory); }

cudaError_t cudaFreeHost(void *memory) {
    cudaError_t error = cudaFree(memory);
    if (!error) free(memory);
    return error;
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    return kept(kf_machine_fill(ADDRESS(to), value, size));
}
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return cudaMemset(to, value, size);
}
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    return kept(kf_machine_copy(ADDRESS(to), ADDRESS(from), size));
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaGetSymbolAddress(void **address, const void *host) {
    const Symbol *symbol;
    size_t size;
    int error = find(&symbol, host);
    if (error) return kept(error);
    return kept(
        kf_machine_variable((uint64_t *)address, &size, symbol->binary->module, symbol->name));
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *from, size_t size, size_t offset,
                               enum cudaMemcpyKind kind) {
    void *to;
    cudaError_t error = cudaGetSymbolAddress(&to, symbol);
    return error ? error : cudaMemcpy((char *)to + offset, from, size, kind);
}

cudaError_t cudaMemcpyFromSymbol(void *to, const void *symbol, size_t size, size_t offset,
                                 enum cudaMemcpyKind kind) {
    void *from;
    cudaError_t error = cudaGetSymbolAddress(&from, symbol);
    return error ? error : cudaMemcpy(to, (char *)from + offset, size, kind);
}

cudaError_t cudaMemcpyToSymbolAsync(const void *symbol, const void *from, size_t size,
                                    size_t offset, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpyToSymbol(symbol, from, size, offset, kind);
}
cudaError_t cudaMemcpyFromSymbolAsync(void *to, const void *symbol, size_t size, size_t offset,
                                      enum cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpyFromSymbol(to, symbol, size, offset, kind);
}

// ---- Calls that change nothing here ----

#define IDLE(name, ...)                                                                            \
    cudaError_t name(__VA_ARGS__) { return waited(); }
#define MAKER(name, Handle, ...)                                                                   \
    cudaError_t name(Handle *made, ##__VA_ARGS__) { return *made = (Handle)malloc(1), cudaSuccess; }

IDLE(cudaDeviceSynchronize, void)
IDLE(cudaDeviceSetCacheConfig, enum cudaFuncCache wish)
IDLE(cudaDeviceSetLimit, enum cudaLimit which, size_t limit)
IDLE(cudaFuncSetCacheConfig, const void *host, enum cudaFuncCache wish)
IDLE(cudaStreamSynchronize, cudaStream_t stream)
IDLE(cudaStreamQuery, cudaStream_t stream)
IDLE(cudaStreamDestroy, cudaStream_t stream)
IDLE(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags)
IDLE(cudaStreamSetAttribute, cudaStream_t stream, cudaStreamAttrID which,
     const cudaStreamAttrValue *value)
IDLE(cudaEventRecord, cudaEvent_t event, cudaStream_t stream)
IDLE(cudaEventSynchronize, cudaEvent_t event)
IDLE(cudaEventQuery, cudaEvent_t event)
IDLE(cudaEventDestroy, cudaEvent_t event)
MAKER(cudaStreamCreate, cudaStream_t)
MAKER(cudaStreamCreateWithFlags, cudaStream_t, unsigned flags)
MAKER(cudaStreamCreateWithPriority, cudaStream_t, unsigned flags, int priority)
MAKER(cudaEventCreate, cudaEvent_t)
MAKER(cudaEventCreateWithFlags, cudaEvent_t, unsigned flags)

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return *milliseconds = 1, cudaSuccess;
}
