// The driver's table, and its calls on the device, contexts and streams. All work is done before
// its call returns, so streams have nothing to wait for.
#include "sim/driver.h"

#include <stdio.h>
#include <stdlib.h>

struct CuStream {
    CuStream next;
    bool live;
};

static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;
static Context *contexts, *primary;
static int primary_users;
static _Thread_local Context *current;

static CuResult invalid(const char *what) {
    refuse(KF_BAD_INPUT, "%s", what);
    return CU_ERROR_INVALID_VALUE;
}

static CuResult check_device(CuDevice device, const void *out) {
    if (!out) return invalid("an argument is NULL");
    if (device == 0) return CU_SUCCESS;
    refuse(KF_BAD_INPUT, "the simulator has no device %d", device);
    return CU_ERROR_INVALID_DEVICE;
}

static CuResult no_context(void) {
    refuse(KF_BAD_INPUT, "no valid context is current");
    return CU_ERROR_INVALID_CONTEXT;
}

// With the registry locked.
static Context **link_to(const Context *context) {
    Context **link = &contexts;
    while (*link && *link != context) link = &(*link)->next;
    return link;
}

static Context *if_alive(const Context *context) {
    pthread_mutex_lock(&registry);
    Context *found = *link_to(context);
    pthread_mutex_unlock(&registry);
    return found;
}

Context *sim_current_context(void) { return if_alive(current); }

typedef struct {
    void (*body)(DriverCall *call);
    DriverCall call;
} Job;

static void run_job(void *context) {
    Job *job = context;
    job->body(&job->call);
}

CuResult sim_in_context(void (*body)(DriverCall *call), DriverCall call) {
    Context *context = call.context = sim_current_context();
    if (!context) return no_context();
    Job job = {body, call};
    pthread_mutex_lock(&context->lock);
    kf_status status = attempt(run_job, &job);
    CuResult result = job.call.result;
    if (status == KF_FAULT) result = sim_fault_result(context->fault->kind);
    pthread_mutex_unlock(&context->lock);
    switch (status) {
    case KF_OK: return CU_SUCCESS;
    case KF_FAULT: return result;
    case KF_BAD_INPUT: return result ? result : CU_ERROR_INVALID_VALUE;
    case KF_UNSUPPORTED: return CU_ERROR_NOT_SUPPORTED;
    case KF_NO_RESOURCES: return CU_ERROR_OUT_OF_MEMORY;
    default: return CU_ERROR_UNKNOWN;
    }
}

void sim_refuse_call(DriverCall *call, CuResult result, const char *message) {
    call->result = result;
    fail(KF_BAD_INPUT, "%s", message);
}

void *sim_given(const void *pointer) {
    if (!pointer) fail(KF_BAD_INPUT, "an argument is NULL");
    return (void *)pointer;
}

// ---- The device ----

static CuResult init(unsigned flags) { return flags ? invalid("the flags must be 0") : CU_SUCCESS; }

static CuResult device_count(int *count) {
    CuResult result = check_device(0, count);
    if (!result) *count = 1;
    return result;
}

static CuResult device_get(CuDevice *device, int ordinal) {
    CuResult result = check_device(ordinal, device);
    if (!result) *device = ordinal;
    return result;
}

static CuResult device_name(char *name, int size, CuDevice device) {
    CuResult result = check_device(device, size > 0 ? name : NULL);
    if (!result) snprintf(name, (size_t)size, "kernfuse PTX simulator");
    return result;
}

static CuResult device_attribute(int *value, CuDeviceAttribute which, CuDevice device) {
    CuResult result = check_device(device, value);
    if (result) return result;
    const Context *context = sim_current_context();
    SimChip chip = context ? context->chip : default_chip;
    unsigned block_axis = which - CU_DEVICE_MAX_BLOCK_DIM_X,
             grid_axis = which - CU_DEVICE_MAX_GRID_DIM_X;
    switch (which) {
    case CU_DEVICE_MAX_THREADS_PER_BLOCK: *value = MAX_THREADS; break;
    case CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK: *value = DEFAULT_SHARED_BYTES; break;
    case CU_DEVICE_WARP_SIZE: *value = LANES; break;
    case CU_DEVICE_MULTIPROCESSOR_COUNT: *value = chip.multiprocessors; break;
    case CU_DEVICE_COMPUTE_CAPABILITY_MAJOR: *value = chip.generation / 10; break;
    case CU_DEVICE_COMPUTE_CAPABILITY_MINOR: *value = chip.generation % 10; break;
    case CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = chip.shared_bytes; break;
    default:
        if (block_axis >= 3 && grid_axis >= 3) return invalid("the simulator lacks that attribute");
        *value = (int)(block_axis < 3 ? max_block[block_axis] : max_grid[grid_axis]);
    }
    return CU_SUCCESS;
}

// ---- Contexts ----

// These two need the registry locked.
static CuResult new_context(Context **made) {
    Context *context = *made = calloc(1, sizeof *context);
    if (!context) return refuse(KF_NO_RESOURCES, "out of memory"), CU_ERROR_OUT_OF_MEMORY;
    pthread_mutex_init(&context->lock, NULL);
    context->chip = default_chip;
    context->next = contexts;
    contexts = context;
    return CU_SUCCESS;
}

static void free_context(Context *context) {
    *link_to(context) = context->next;
    if (current == context) current = NULL;
    while (context->modules) sim_module_free(context->modules);
    while (context->oldest) sim_buffer_free(context, context->oldest);
    free((void *)context->options.blocks);
    arena_free(&context->results);
    arena_free(&context->arena);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

static CuResult primary_retain(CuContext *context, CuDevice device) {
    CuResult result = check_device(device, context);
    if (result) return result;
    pthread_mutex_lock(&registry);
    if (!primary_users) result = new_context(&primary);
    if (!result) primary_users++, *context = primary;
    pthread_mutex_unlock(&registry);
    return result;
}

static CuResult primary_release(CuDevice device) {
    CuResult result = check_device(device, &primary);
    if (result) return result;
    pthread_mutex_lock(&registry);
    if (!primary_users)
        result = no_context();
    else if (!--primary_users)
        free_context(primary), primary = NULL;
    pthread_mutex_unlock(&registry);
    return result;
}

static CuResult context_create(CuContext *context, unsigned flags, CuDevice device) {
    (void)flags;
    CuResult result = check_device(device, context);
    if (result) return result;
    pthread_mutex_lock(&registry);
    result = new_context(context);
    pthread_mutex_unlock(&registry);
    if (!result) current = *context;
    return result;
}

static CuResult context_destroy(CuContext context) {
    pthread_mutex_lock(&registry);
    bool own = *link_to(context) && context != primary;
    if (own) free_context(context);
    pthread_mutex_unlock(&registry);
    return own ? CU_SUCCESS : no_context();
}

static CuResult context_set(CuContext context) {
    if (context && !if_alive(context)) return no_context();
    current = context;
    return CU_SUCCESS;
}

static CuResult context_get(CuContext *context) {
    CuResult result = check_device(0, context);
    if (!result) *context = sim_current_context();
    return result;
}

// ---- Streams ----

// Besides NULL, the driver has two small numbers for its default streams.
static bool is_default(CuStream stream) { return (uintptr_t)stream <= 2; }

void sim_check_stream(DriverCall *call, CuStream stream) {
    CuStream known = call->context->streams;
    while (known && known != stream) known = known->next;
    if (!is_default(stream) && (!known || !known->live))
        sim_refuse_call(call, CU_ERROR_INVALID_HANDLE, "the stream is not one of this context's");
}

static void create_stream(DriverCall *call) {
    CuStream *link = &call->context->streams, *out = sim_given(call->out);
    while (*link && (*link)->live) link = &(*link)->next;
    if (!*link) *link = NEW(&call->context->arena, struct CuStream);
    (*link)->live = true;
    *out = *link;
}

static void wait_for_stream(DriverCall *call) { sim_check_stream(call, call->handle); }

static void destroy_stream(DriverCall *call) {
    CuStream stream = call->handle;
    sim_check_stream(call, stream);
    if (is_default(stream))
        sim_refuse_call(call, CU_ERROR_INVALID_HANDLE, "a default stream stays");
    stream->live = false;
}

static CuResult stream_create(CuStream *stream, unsigned flags) {
    return sim_in_context(create_stream, (DriverCall){.out = stream, .number = flags});
}

static CuResult stream_destroy(CuStream stream) {
    return sim_in_context(destroy_stream, (DriverCall){.handle = stream});
}

static CuResult stream_synchronize(CuStream stream) {
    return sim_in_context(wait_for_stream, (DriverCall){.handle = stream});
}

static CuResult synchronize(void) { return stream_synchronize(NULL); }

// ---- Errors ----

#define AS_ERROR_ROW(name, code, meaning) {code, {"CUDA_ERROR_" #name, meaning}},

static CuResult error_text(CuResult result, int column, const char **text) {
    static const struct {
        int code;
        const char *texts[2];
    } rows[] = {{0, {"CUDA_SUCCESS", "no error"}}, FOR_EACH_CU_ERROR(AS_ERROR_ROW)};
    if (!text) return invalid("an argument is NULL");
    *text = NULL;
    for (int i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].code == (int)result) *text = rows[i].texts[column];
    return *text ? CU_SUCCESS : invalid("there is no such error");
}

static CuResult error_name(CuResult result, const char **name) {
    return error_text(result, 0, name);
}
static CuResult error_string(CuResult result, const char **text) {
    return error_text(result, 1, text);
}

const Driver sim_driver = {
    .init = init,
    .device_count = device_count,
    .device_get = device_get,
    .device_name = device_name,
    .device_attribute = device_attribute,
    .primary_retain = primary_retain,
    .primary_release = primary_release,
    .context_create = context_create,
    .context_destroy = context_destroy,
    .context_set = context_set,
    .context_get = context_get,
    .synchronize = synchronize,
    .module_load = sim_module_load,
    .module_unload = sim_module_unload,
    .module_function = sim_module_function,
    .module_global = sim_module_global,
    .function_attribute = sim_function_attribute,
    .function_set_attribute = sim_function_set_attribute,
    .mem_alloc = sim_mem_alloc,
    .mem_free = sim_mem_free,
    .copy_to_device = sim_copy_to_device,
    .copy_to_host = sim_copy_to_host,
    .copy_on_device = sim_copy_on_device,
    .mem_set = sim_mem_set,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .launch = sim_launch_kernel,
    .tensor_map_encode = sim_tensor_map_encode,
    .error_name = error_name,
    .error_string = error_string,
};
