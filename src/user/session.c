#include "user/session.h"

#include "data/tensor.h"
#include "runtime/device.h"
#include "runtime/libcuda.h"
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

void session_choose(Session *session, const char *device) {
    Device opened = device_open(device, NULL);
    const char *which = strchr(device, ':');
    if (opened.kind != &sim_kind && opened.kind != &cuda_kind)
        fail(KF_BAD_INPUT, "--kernel needs the device 'sim' or 'cuda', not '%s'", device);
    session->driver = opened.kind == &sim_kind ? &sim_driver : libcuda();
    if (which && opened.kind == &sim_kind) session->chip = chip_named(which + 1);
    if (which && opened.kind == &cuda_kind) session->ordinal = (int)strtol(which + 1, NULL, 10);
}

// Returns the device's architecture: 89 for sm_89.
static int open_context(Session *session) {
    const Driver *driver = session->driver;
    CuDevice device;
    int major, minor;
    check(session, driver->init(0));
    check(session, driver->device_get(&device, session->ordinal));
    check(session, driver->context_create(&session->context, 0, device));
    const Target *chip = session->chip;
    if (chip)
        check(session, sim_present_as((SimChip){chip->generation, (int)chip->shared_bytes,
                                                chip->multiprocessors}));
    check(session, driver->device_attribute(&major, CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, device));
    check(session, driver->device_attribute(&minor, CU_DEVICE_COMPUTE_CAPABILITY_MINOR, device));
    return 10 * major + minor;
}

static const char *read_kernel_file(Session *session, const char *path) {
    static const char mark[] = "\xEF\xBB\xBF";
    char absolute[PATH_MAX];
    Bytes file = read_whole_file(session->arena, path, MAX_KERNEL_FILE_BYTES);
    if (!file.data && errno == EFBIG)
        fail(KF_UNSUPPORTED, "%s: a file may have at most %d bytes", path, MAX_KERNEL_FILE_BYTES);
    if (!file.data || !realpath(path, absolute))
        fail(KF_BAD_INPUT, "%s: %s", path, strerror(errno));
    session->source_path = arena_string(session->arena, absolute, strlen(absolute));
    char *text = (char *)file.data;
    if (is_utf16(text, file.size)) fail(KF_BAD_INPUT, "%s: " UTF16_COMPLAINT, path);
    if (strlen(text) != file.size)
        fail(KF_BAD_INPUT, "%s: it is not text: byte %zu is zero", path, strlen(text));
    // In PTX only a line feed ends a line.
    for (char *at = text; (at = strchr(at, '\r')); at++)
        if (at[1] != '\n') *at = '\n';
    return strncmp(text, mark, strlen(mark)) == 0 ? text + strlen(mark) : text;
}

static void load_on_gpu(Session *session, const char *path, const char *ptx) {
    if (sim_driver.context_create(&session->reader, 0, 0) ||
        sim_driver.module_load(&session->signatures, empty_entries(session->arena, ptx)))
        fail(failure_status(), "%s: in the kernels' signatures: %s", path, failure_message());
    CuResult result = session->driver->module_load(&session->module, ptx);
    const char *meaning = NULL;
    session->driver->error_string(result, &meaning);
    if (result != CU_SUCCESS)
        fail(result == CU_ERROR_INVALID_PTX ? KF_BAD_INPUT : KF_UNSUPPORTED,
             "%s: the driver refuses it: %s", path, meaning ? meaning : "unknown error");
}

// A new context, and with it new buffers.
static void start_again(void *context) {
    Session *session = context;
    session->driver->context_destroy(session->context);
    session->context = NULL;
    EACH (buffer, session->buffers) buffer->pointer = 0;
    open_context(session);
    check(session, session->driver->module_load(&session->module, session->ptx));
    session->faulted = false;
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

    if (!session_is_simulated(session)) {
        load_on_gpu(session, path, ptx.text);
    } else if (session->driver->module_load(&session->module, ptx.text) != CU_SUCCESS) {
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
    const SimKernel *kernels =
        sim_kernels(session->signatures ? session->signatures : session->module, &count);
    const char **instance = session->instances;
    EACH (launch, *launches)
        PUSH(&session->bound, session->calls,
             resolve_launch(&session->bound, kernels, count, launch,
                            instance && *launch->templates ? *instance++ : NULL));
}

static void queue_call(Session *session, const KernelCall *call) {
    const Driver *driver = session->driver;
    const LaunchLine *launch = call->launch;
    void *params[launch->arguments.count + 1];
    for (int i = 0; i < launch->arguments.count; i++) {
        const Operand *given = &launch->arguments.items[i];
        params[i] = given->kind == OPERAND_BUFFER
                        ? (void *)&session->buffers.items[given->integer].pointer
                        : &call->bits[i];
    }
    // Host code would have asked for this much. If it is too much, the launch says so.
    CuFunction function = call->kernel->function;
    if (!session_is_simulated(session))
        check(session, driver->module_function(&function, session->module, call->kernel->name));
    driver->function_set_attribute(function, CU_FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   (int)launch->shared_bytes);
    const uint32_t *grid = launch->grid, *block = launch->block;
    check(session, driver->launch(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                  launch->shared_bytes, NULL, params, NULL));
}

void session_launch(Session *session, const KernelCall *call) {
    queue_call(session, call);
    CuResult result = session->driver->synchronize();
    session->faulted = result != CU_SUCCESS;
    check(session, result);
}

void session_repeat(Session *session, int times) {
    for (int i = 0; i < times; i++)
        EACH (call, session->calls) queue_call(session, call);
    check(session, session->driver->synchronize());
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
    if (session->reader) sim_driver.context_destroy(session->reader);
    session->context = session->reader = NULL;
}

// ---- Buffers. An empty one is a null pointer, as in PyTorch. ----

void session_upload(Session *session) {
    if (session->faulted && attempt(start_again, session) != KF_OK)
        fail(
            KF_UNSUPPORTED,
            "the GPU is unusable after the kernel's fault (%s): --device sim will locate the fault",
            failure_message());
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

void session_configure(Session *session, SimOptions options, const LaunchLine *launch,
                       uint64_t sample, uint64_t seed) {
    uint64_t total = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    sample_blocks(&session->bound, &options, total, sample, seed);
    check(session, sim_configure(&options));
}
