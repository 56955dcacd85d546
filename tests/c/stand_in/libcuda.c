// The driver's calls. Each is named as its field of Driver, and exported under libcuda's symbol.
#include "work.h"

#include "base/table.h"
#include "base/text.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CARDS = 8,
    CAPTURE_UNSUPPORTED = 900,
};

struct CuStream {
    Card *card;
    Recording queue, *capture;
};

struct CuFunction {
    Card *card;
    const SimKernel *kernel;
};

typedef struct {
    int calls;
    CuResult refusal;
} Tally;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Card cards[MAX_CARDS];
static struct CuStream default_streams[MAX_CARDS];
static VEC(CuStream) streams;
static int card_count;
static bool idle;
static Table tallies;
static _Thread_local Card *current;
static _Thread_local CuCaptureMode capture_mode;

static Tally *tally_of(const char *call) {
    void **slot = table_slot(&tallies, &forever, call, strlen(call));
    return *slot = *slot ? *slot : NEW(&forever, Tally);
}

// What a call needs. A capture forbids an unsafe one unless the thread has relaxed its rules.
enum { ANYWHERE = 0, IN_CONTEXT = 1, UNSAFE = 2, WAITS = 4 };

static void finish(CuStream stream) {
    perform(&stream->queue, false);
    stream->queue.steps.count = 0;
}

static CuResult enter(const char *call, int needs) {
    pthread_mutex_lock(&lock);
    Tally *tally = tally_of(call);
    CuResult result = tally->refusal;
    *tally = (Tally){tally->calls + 1};
    if (needs && !current) return CU_ERROR_INVALID_CONTEXT;
    if (needs & IN_CONTEXT) sim_driver.context_set(current->simulated);
    EACH (stream, streams) {
        if ((*stream)->capture &&
            (needs & WAITS || (needs & UNSAFE && capture_mode != CU_CAPTURE_RELAXED))) {
            (*stream)->capture->spoilt = true;
            result = (CuResult)CAPTURE_UNSUPPORTED;
        }
        if (needs & WAITS && (*stream)->card == current) finish(*stream);
    }
    return result || !needs ? result : current->fault;
}

static void leave(const CuResult *result) {
    (void)result;
    pthread_mutex_unlock(&lock);
}

#define ENTER(needs)                                                                               \
    CuResult entered __attribute__((cleanup(leave))) = enter(__func__, needs);                     \
    if (entered) return entered
#define DONE(...) ((void)(__VA_ARGS__), CU_SUCCESS)

// ---- GPUs and contexts ----

static CuResult init(unsigned flags) {
    ENTER(ANYWHERE);
    char *result = getenv("STAND_IN_INIT"), *chips = getenv("STAND_IN_GPUS");
    if (result) return (CuResult)strtol(result, NULL, 10);
    if (card_count) return CU_SUCCESS;
    idle = getenv("STAND_IN_IDLE");
    if (!chips) chips = "90 86 121 75";
    for (; *chips && card_count < MAX_CARDS; card_count++) {
        Card *card = &cards[card_count];
        *card = (Card){card_count, (int)strtol(chips, &chips, 10)};
        int kib = card->generation == 90 || card->generation == 100 ? 227 : 99;
        sim_driver.context_create(&card->simulated, flags, 0);
        sim_present_as((SimChip){card->generation, kib << 10, card->generation / 2});
        default_streams[card_count].card = card;
        PUSH(&forever, streams, &default_streams[card_count]);
    }
    return CU_SUCCESS;
}

static CuResult version(int *number) { return DONE(*number = 13000); }
static CuResult device_count(int *count) { return DONE(*count = card_count); }

static CuResult device_get(CuDevice *device, int ordinal) {
    return ordinal < card_count ? DONE(*device = ordinal) : CU_ERROR_INVALID_DEVICE;
}

static CuResult device_name(char *name, int size, CuDevice device) {
    return DONE(snprintf(name, (size_t)size, "Stand-in %d", device));
}

static CuResult device_attribute(int *value, CuDeviceAttribute which, CuDevice device) {
    if (which == CU_DEVICE_L2_CACHE_SIZE) return DONE(*value = 1 << 20);
    if (which == CU_DEVICE_CLUSTER_LAUNCH) return DONE(*value = cards[device].generation >= 90);
    sim_driver.context_set(cards[device].simulated);
    return sim_driver.device_attribute(value, which, 0);
}

static CuResult primary_retain(CuContext *context, CuDevice device) {
    ENTER(ANYWHERE);
    return DONE(*context = (CuContext)&cards[device]);
}

static CuResult primary_release(CuDevice device) { return DONE(device); }
static CuResult context_set(CuContext context) { return DONE(current = (Card *)context); }
static CuResult context_get(CuContext *context) { return DONE(*context = (CuContext)current); }

static CuResult context_create(CuContext *context, unsigned flags, CuDevice device) {
    (void)flags;
    return context_set(*context = (CuContext)&cards[device]);
}

static CuResult context_destroy(CuContext context) {
    ((Card *)context)->fault = CU_SUCCESS;
    return DONE(current = NULL);
}

static CuResult tensor_map_encode(CuTensorMap *out, CuTensorType type, uint32_t rank,
                                  CuPointer address, const uint64_t *sizes, const uint64_t *strides,
                                  const uint32_t *box, const uint32_t *steps, int interleave,
                                  CuSwizzle swizzle, int promotion, int fill) {
    ENTER(IN_CONTEXT);
    if (!rank || rank > MAX_RANK || (uintptr_t)out % 64) return CU_ERROR_INVALID_VALUE;
    MapOrder *order = NEW(&forever, MapOrder);
    *order = (MapOrder){type, swizzle, rank, address, interleave, promotion, fill};
    memcpy(order->sizes, sizes, rank * sizeof *sizes);
    memcpy(order->strides, strides, (rank - 1) * sizeof *strides);
    memcpy(order->box, box, rank * sizeof *box);
    memcpy(order->steps, steps, rank * sizeof *steps);
    return DONE(out->opaque[0] = (uintptr_t)order);
}

static CuResult error_name(CuResult result, const char **name) {
    return sim_driver.error_name(result, name);
}

static CuResult error_string(CuResult result, const char **meaning) {
    return sim_driver.error_string(result, meaning);
}

// ---- Modules ----

static CuResult module_load(CuModule *module, const void *image) {
    ENTER(IN_CONTEXT | UNSAFE);
    return sim_driver.module_load(module, image);
}

static CuResult module_compile(CuModule *module, const void *ptx, unsigned count,
                               CuJitOption *options, void **values) {
    for (unsigned i = 0; i < count; i++)
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) memcpy(values[i], "the log", sizeof "the log");
    return module_load(module, ptx);
}

static CuResult module_unload(CuModule module) {
    ENTER(IN_CONTEXT | WAITS);
    return sim_driver.module_unload(module);
}

static CuResult module_function(CuFunction *function, CuModule module, const char *name) {
    ENTER(IN_CONTEXT);
    int count;
    const SimKernel *kernels = sim_kernels(module, &count);
    for (int i = 0; i < count; i++)
        if (!strcmp(kernels[i].name, name))
            return DONE(*function = arena_copy(&forever, &(struct CuFunction){current, &kernels[i]},
                                               sizeof **function));
    return CU_ERROR_NOT_FOUND;
}

static CuResult module_global(CuPointer *pointer, size_t *size, CuModule module, const char *name) {
    (void)pointer, (void)size, (void)module, (void)name;
    return CU_ERROR_NOT_SUPPORTED;
}

static CuResult function_attribute(int *value, CuFunctionAttribute which, CuFunction function) {
    ENTER(IN_CONTEXT);
    return sim_driver.function_attribute(value, which, function->kernel->function);
}

static CuResult function_set_attribute(CuFunction function, CuFunctionAttribute which, int value) {
    ENTER(IN_CONTEXT);
    return sim_driver.function_set_attribute(function->kernel->function, which, value);
}

// ---- Streams ----

static CuStream resolved(CuStream stream) {
    return stream ? stream : &default_streams[current->number];
}

static CuResult enqueue(CuStream given, Step step) {
    CuStream stream = resolved(given);
    if (stream->card != current) return CU_ERROR_INVALID_HANDLE;
    Recording *work = stream->capture ? stream->capture : &stream->queue;
    PUSH(&forever, work->steps, step);
    return CU_SUCCESS;
}

static CuResult stream_create(CuStream *stream, unsigned flags) {
    (void)flags;
    ENTER(IN_CONTEXT);
    *stream = arena_copy(&forever, &(struct CuStream){current}, sizeof **stream);
    PUSH(&forever, streams, *stream);
    return CU_SUCCESS;
}

static CuResult stream_synchronize(CuStream given) {
    ENTER(IN_CONTEXT | UNSAFE);
    CuStream stream = resolved(given);
    if (stream->capture) return stream->capture->spoilt = true, (CuResult)CAPTURE_UNSUPPORTED;
    finish(stream);
    return stream->card->fault;
}

static CuResult stream_destroy(CuStream stream) { return stream_synchronize(stream); }

static CuResult synchronize(void) {
    ENTER(IN_CONTEXT | WAITS);
    return CU_SUCCESS;
}

static CuResult exchange_capture_mode(CuCaptureMode *mode) {
    CuCaptureMode before = capture_mode;
    return DONE(capture_mode = *mode, *mode = before);
}

static CuResult launch(CuFunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                       CuStream stream, void **params, void **extra) {
    if (idle) return CU_SUCCESS;
    ENTER(IN_CONTEXT);
    const SimKernel *kernel = function->kernel;
    if (function->card != current) return CU_ERROR_INVALID_HANDLE;
    if (extra || !grid_x || kernel->param_count > MAX_PARAMS) return CU_ERROR_INVALID_VALUE;
    Call *call = arena_alloc(&forever, 1, sizeof *call + 8 * (size_t)kernel->param_count);
    *call =
        (Call){current, kernel, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes}};
    for (int i = 0; i < kernel->param_count; i++)
        memcpy(&call->params[i], params[i], MIN(kernel->params[i].size, 8));
    return enqueue(stream, (Step){LAUNCH, call});
}

// ---- Graphs. Both kinds are a Recording. ----

static CuResult is_capturing(CuStream stream, int *status) {
    ENTER(IN_CONTEXT);
    return DONE(*status = resolved(stream)->capture != NULL);
}

static CuResult begin_capture(CuStream stream, CuCaptureMode mode) {
    (void)mode;
    ENTER(IN_CONTEXT);
    if (!stream || stream->capture) return (CuResult)CAPTURE_UNSUPPORTED;
    return DONE(stand_in_begin_capture(stream));
}

static CuResult end_capture(CuStream stream, CuGraph *graph) {
    ENTER(IN_CONTEXT);
    *graph = (CuGraph)stand_in_end_capture(stream);
    return *graph ? CU_SUCCESS : (CuResult)CAPTURE_UNSUPPORTED;
}

static CuResult graph_instantiate(CuReplay *made, CuGraph graph, unsigned long long flags) {
    ENTER(IN_CONTEXT | UNSAFE);
    if (flags) return CU_ERROR_INVALID_VALUE;
    return DONE(*made = arena_copy(&forever, graph, sizeof(Recording)));
}

static CuResult graph_destroy(CuGraph graph) { return DONE(*(Recording *)graph = (Recording){0}); }

static CuResult replay(CuReplay graph, CuStream stream) {
    ENTER(IN_CONTEXT);
    CuResult result = CU_SUCCESS;
    EACH (step, ((Recording *)graph)->steps) result = enqueue(stream, *step);
    return result;
}

static CuResult replay_destroy(CuReplay graph) {
    ENTER(IN_CONTEXT);
    return graph_destroy((CuGraph)graph);
}

// ---- Memory ----

static CuResult allocate(CuPointer *pointer, size_t size, int gpu) {
    const Allocation *made = allocation_new(NULL, size, gpu);
    return made ? DONE(*pointer = (uintptr_t)made->start) : CU_ERROR_OUT_OF_MEMORY;
}

static CuResult mem_alloc(CuPointer *pointer, size_t size) {
    ENTER(IN_CONTEXT | UNSAFE);
    return allocate(pointer, size, current->number);
}

static CuResult mem_free(CuPointer pointer) {
    ENTER(IN_CONTEXT | WAITS);
    return allocation_at(pointer) ? DONE(allocation_free(allocation_at(pointer)))
                                  : CU_ERROR_INVALID_VALUE;
}

static CuResult host_alloc(void **host, size_t size, unsigned flags) {
    ENTER(IN_CONTEXT | UNSAFE);
    if (!(flags & CU_MEMHOSTALLOC_DEVICEMAP)) return CU_ERROR_INVALID_VALUE;
    return DONE(*host = allocation_new(NULL, size, PINNED)->start);
}

static CuResult host_address(CuPointer *pointer, void *host, unsigned flags) {
    return flags ? CU_ERROR_INVALID_VALUE : DONE(*pointer = (uintptr_t)host);
}

static CuResult pointer_attributes(unsigned count, CuPointerAttribute *which, void **values,
                                   CuPointer pointer) {
    ENTER(ANYWHERE);
    const Allocation *memory = allocation_at(pointer);
    for (unsigned i = 0; i < count; i++)
        *(int *)values[i] = !memory || which[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED ? 0
                            : which[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? MAX(memory->gpu, 0)
                            : memory->gpu == PINNED                           ? 1
                                                    : CU_MEMORYTYPE_DEVICE;
    return CU_SUCCESS;
}

// NULL unless all of the bytes are in one allocation.
static char *bytes_at(CuPointer pointer, size_t size) {
    const Allocation *memory = allocation_at(pointer);
    size_t offset = memory ? pointer - (uintptr_t)memory->start : 0;
    return memory && offset + size <= memory->bytes ? memory->start + offset : NULL;
}

static CuResult copy(void *to, const void *from, size_t size) {
    ENTER(IN_CONTEXT | WAITS);
    return to && from ? DONE(memmove(to, from, size)) : CU_ERROR_INVALID_VALUE;
}

static CuResult copy_to_device(CuPointer to, const void *from, size_t size) {
    return copy(bytes_at(to, size), from, size);
}

static CuResult copy_to_host(void *to, CuPointer from, size_t size) {
    return copy(to, bytes_at(from, size), size);
}

static CuResult copy_on_device(CuPointer to, CuPointer from, size_t size, CuStream stream) {
    (void)stream;
    return copy(bytes_at(to, size), bytes_at(from, size), size);
}

static CuResult mem_set(CuPointer to, unsigned char value, size_t size, CuStream stream) {
    (void)stream;
    ENTER(IN_CONTEXT | WAITS);
    char *bytes = bytes_at(to, size);
    return bytes ? DONE(memset(bytes, value, size)) : CU_ERROR_INVALID_VALUE;
}

static CuResult pool_create(CuPool *pool, const CuPoolFacts *facts) {
    ENTER(IN_CONTEXT | UNSAFE);
    return DONE(*pool = (CuPool)&cards[facts->location]);
}

static CuResult pool_set_attribute(CuPool pool, int which, void *value) {
    return pool && which && value ? CU_SUCCESS : CU_ERROR_INVALID_VALUE;
}

static CuResult pool_alloc(CuPointer *pointer, size_t size, CuPool pool, CuStream stream) {
    ENTER(IN_CONTEXT | (resolved(stream)->capture ? 0 : UNSAFE));
    CuResult result = allocate(pointer, size, ((Card *)pool)->number);
    if (result) return result;
    allocations->live = false;
    allocations->is_workspace = !resolved(stream)->capture;
    return enqueue(stream, (Step){TAKE, .workspace = allocations});
}

static CuResult pool_free(CuPointer pointer, CuStream stream) {
    ENTER(IN_CONTEXT);
    return enqueue(stream, (Step){GIVE_BACK, .workspace = allocation_at(pointer)});
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AS_EXPORT(field, symbol, parameters)                                                       \
    STAND_IN_API CuResult symbol parameters __attribute__((alias(#field)));
FOR_EACH_DRIVER_CALL(AS_EXPORT)
FOR_EACH_HARDWARE_CALL(AS_EXPORT)

// NVRTC asks any driver that it finds for this, to use the driver's cache.
STAND_IN_API CuResult cuGetExportTable(const void **table, const void *id);
CuResult cuGetExportTable(const void **table, const void *id) {
    (void)id;
    *table = NULL;
    return CU_ERROR_NOT_SUPPORTED;
}

// ---- For tests, which call these from one thread ----

void stand_in_refuse(const char *call, CuResult result) { tally_of(call)->refusal = result; }
int stand_in_calls(const char *call) { return tally_of(call)->calls; }
void stand_in_begin_capture(CuStream stream) { stream->capture = NEW(&forever, Recording); }

void stand_in_adopt(void *memory, size_t bytes, int gpu) {
    Allocation *before = allocation_at((uintptr_t)memory);
    if (before) allocation_free(before);
    if (bytes) allocation_new(memory, bytes, gpu);
}

int stand_in_workspaces(void) {
    int count = 0;
    for (const Allocation *memory = allocations; memory; memory = memory->next)
        count += memory->is_workspace;
    return count;
}

Recording *stand_in_end_capture(CuStream stream) {
    Recording *recording = stream->capture;
    stream->capture = NULL;
    return recording->spoilt ? NULL : recording;
}

CuResult stand_in_replay(const Recording *recording) {
    perform(recording, true);
    CuResult fault = CU_SUCCESS;
    EACH (step, recording->steps)
        if (step->call && step->call->card->fault) fault = step->call->card->fault;
    return fault;
}
