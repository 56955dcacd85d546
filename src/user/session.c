#include "user/session.h"

#include "data/tensor.h"
#include "runtime/process.h"
#include "runtime/watch.h"
#include "user/nvcc.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void check(const Session *session, CuResult result) {
    if (result == CU_SUCCESS) return;
    if (session_is_simulated(session)) propagate(failure_status());
    const char *meaning = "unknown error";
    session->driver->error_string(result, &meaning);
    fail(result == CU_ERROR_OUT_OF_MEMORY ? KF_NO_RESOURCES : KF_FAULT, "%s", meaning);
}

// ---- Kernels ----

// Returns the device's architecture: 89 for sm_89.
static int open_context(Session *session) {
    const Driver *driver = session->driver;
    CuDevice device;
    int major, minor;
    check(session, driver->init(0));
    check(session, driver->device_get(&device, 0));
    check(session, driver->context_create(&session->context, 0, device));
    check(session, driver->device_attribute(&major, CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, device));
    check(session, driver->device_attribute(&minor, CU_DEVICE_COMPUTE_CAPABILITY_MINOR, device));
    return 10 * major + minor;
}

static const char *read_kernel_file(Session *session, const char *path) {
    static const char mark[] = "\xEF\xBB\xBF";
    char absolute[PATH_MAX];
    Bytes file = read_whole_file(session->arena, path, MAX_KERNEL_FILE_BYTES);
    if (!file.data || !realpath(path, absolute))
        fail(KF_BAD_INPUT, "%s: %s", path, strerror(errno));
    session->source_path = arena_string(session->arena, absolute, strlen(absolute));
    const char *text = file.data;
    if (strlen(text) != file.size) fail(KF_BAD_INPUT, "%s: it is not UTF-8 text", path);
    return strncmp(text, mark, strlen(mark)) == 0 ? text + strlen(mark) : text;
}

void session_load(Session *session, const char *path, const Launches *launches) {
    Arena *arena = session->arena;
    const char *extension = strrchr(path, '.');
    bool is_cuda = extension && (!strcasecmp(extension, ".cu") || !strcasecmp(extension, ".cuh"));
    if (!is_cuda && (!extension || strcasecmp(extension, ".ptx") != 0))
        fail(KF_BAD_INPUT, "%s: a kernel must be a .cu or a .ptx file", path);
    Ptx ptx = {read_kernel_file(session, path)};
    CudaSource source = {session->source_path, path, open_context(session)};
    EACH (launch, *launches)
        if (*launch->templates)
            PUSH(arena, source.instances,
                 formatted(arena, "%s%s", launch->name, launch->templates));
    if (is_cuda) ptx = compile_cuda(arena, &source);
    session->cached = ptx.cached;

    if (session->driver->module_load(&session->module, ptx.text) != CU_SUCCESS) {
        // What nvcc wrote is no mistake of the user's.
        bool ours = is_cuda && failure_status() == KF_BAD_INPUT;
        fail(ours ? KF_UNSUPPORTED : failure_status(), "%s: %s", path, failure_message());
    }
    session->ptx = ptx.text;
    session->instances = ptx.instances;
}

void session_replace_ptx(Session *session, const char *ptx) {
    CuModule module;
    check(session, session->driver->module_load(&module, ptx));
    session_unbind(session);
    session->driver->module_unload(session->module);
    session->module = module;
    session->ptx = ptx;
}

void session_resolve(Session *session, const Launches *launches) {
    int count;
    const SimKernel *kernels = sim_kernels(session->module, &count);
    const char **instance = session->instances;
    EACH (launch, *launches)
        PUSH(&session->bound, session->calls,
             resolve_launch(&session->bound, kernels, count, launch,
                            instance && *launch->templates ? *instance++ : NULL));
}

void session_launch(Session *session, const KernelCall *call) {
    const Driver *driver = session->driver;
    const Launch *launch = call->launch;
    void **params = NEW_ARRAY(&session->bound, void *, launch->arguments.count);
    for (int i = 0; i < launch->arguments.count; i++) {
        const Operand *given = &launch->arguments.items[i];
        params[i] = given->kind == OPERAND_BUFFER
                        ? (void *)&session->buffers.items[given->integer].pointer
                        : &call->bits[i];
    }
    // Host code would have asked for this much. If it is too much, the launch says so.
    CuFunction function = call->kernel->function;
    driver->function_set_attribute(function, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   (int)launch->shared_bytes);
    const uint32_t *grid = launch->grid, *block = launch->block;
    check(session, driver->launch(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                  launch->shared_bytes, NULL, params, NULL));
    check(session, driver->synchronize());
}

void session_unbind(Session *session) {
    EACH (buffer, session->buffers)
        if (buffer->pointer) session->driver->mem_free(buffer->pointer - buffer->fence);
    session->buffers = (__typeof__(session->buffers)){0};
    session->calls = (__typeof__(session->calls)){0};
    arena_free(&session->bound);
}

void session_close(Session *session) {
    session_unbind(session);
    if (session->context) session->driver->context_destroy(session->context);
    session->context = NULL;
}

// ---- Buffers. An empty one is a null pointer, as in PyTorch. ----

void session_upload(Session *session) {
    const Driver *driver = session->driver;
    EACH (buffer, session->buffers) {
        size_t size = tensor_bytes(&buffer->tensor), fence = buffer->fence;
        const char *data = buffer->tensor.data;
        if (!size) continue;
        if (!buffer->pointer) {
            check(session, driver->mem_alloc(&buffer->pointer, size + 2 * fence));
            buffer->pointer += fence;
        }
        unsigned flags = buffer->role == KF_INPUT ? SIM_READ_ONLY : data ? SIM_OUTPUT : 0;
        if (buffer->role != KF_OUTPUT || buffer->poisoned)
            check(session,
                  driver->copy_to_device(buffer->pointer - fence, data - fence, size + 2 * fence));
        if (buffer->zeroed)
            check(session, driver->mem_set(buffer->pointer, 0, size, NULL));
        else if (buffer->role == KF_OUTPUT)
            flags |= SIM_UNWRITTEN;
        if (session_is_simulated(session))
            check(session, sim_describe(buffer->pointer - fence, buffer->name, fence ? 0 : flags));
    }
}

void session_download(const Session *session) {
    EACH (buffer, session->buffers) {
        size_t fence = buffer->fence;
        char *data = buffer->tensor.data;
        if ((buffer->role != KF_INPUT || fence) && data && buffer->pointer)
            check(session,
                  session->driver->copy_to_host(data - fence, buffer->pointer - fence,
                                                tensor_bytes(&buffer->tensor) + 2 * fence));
    }
}

// ---- The simulator ----

uint8_t *session_written(const Session *session, const DeviceBuffer *buffer) {
    size_t bytes = tensor_bytes(&buffer->tensor), size = (size_t)dtype_size(buffer->tensor.dtype);
    uint8_t *written = arena_alloc(session->arena, bytes, 1);
    if (bytes) check(session, sim_written(buffer->pointer, bytes, written));
    for (size_t at = 0; at < bytes / size; at++)
        written[at] = !memchr(written + at * size, 0, size);
    return written;
}

void session_configure(Session *session, SimOptions options, const Launch *launch, uint64_t sample,
                       uint64_t seed) {
    uint64_t total = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    sample_blocks(&session->bound, &options, total, sample, seed);
    check(session, sim_configure(&options));
}
