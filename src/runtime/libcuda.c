#include "runtime/libcuda.h"

#include "base/arena.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static Driver driver;
static int gpu_count;
static char obstacle[600];

static void *look_up(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    if (!function)
        snprintf(obstacle, sizeof obstacle,
                 "NVIDIA's driver is too old (libcuda.so.1 has no %s): update it", symbol);
    return function;
}

static void open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        snprintf(obstacle, sizeof obstacle, "NVIDIA's driver is not installed (%s)", dlerror());
        return;
    }
#define AS_LOOKUP(field, symbol, parameters) *(void **)&driver.field = look_up(library, #symbol);
    FOR_EACH_DRIVER_CALL(AS_LOOKUP)
    FOR_EACH_HARDWARE_CALL(AS_LOOKUP)
    if (*obstacle) return;
    CuResult result = driver.init(0);
    if (result == CU_SUCCESS) result = driver.device_count(&gpu_count);
    const char *meaning = NULL;
    driver.error_string(result, &meaning);
    if (result == CU_ERROR_NO_DEVICE || (result == CU_SUCCESS && !gpu_count))
        snprintf(obstacle, sizeof obstacle,
                 "NVIDIA's driver finds no GPU (is it hidden by CUDA_VISIBLE_DEVICES?)");
    else if (result != CU_SUCCESS)
        snprintf(obstacle, sizeof obstacle, "NVIDIA's driver does not start (error %d: %s)",
                 (int)result, meaning ? meaning : "unknown");
}

int libcuda_gpu_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return *obstacle ? 0 : gpu_count;
}

const Driver *libcuda(void) {
    if (!libcuda_gpu_count())
        fail(KF_UNSUPPORTED,
             "there is no device 'cuda': %s. The device 'sim' runs the same kernels without a GPU",
             obstacle);
    return &driver;
}

static int attribute(CuDevice device, CuDeviceAttribute which, int otherwise) {
    int value;
    return driver.device_attribute(&value, which, device) == CU_SUCCESS ? value : otherwise;
}

int libcuda_generation(CuDevice device) {
    return 10 * attribute(device, CU_DEVICE_COMPUTE_CAPABILITY_MAJOR, 0) +
           attribute(device, CU_DEVICE_COMPUTE_CAPABILITY_MINOR, 0);
}

bool libcuda_target(CuDevice device, Target *target) {
    int generation = libcuda_generation(device);
    *target = (Target){0};
    for (const Target *chip = gpu_chips; chip->isa; chip++)
        if (chip->generation > target->generation && chip->generation <= generation)
            *target = *chip;
    target->multiprocessors =
        attribute(device, CU_DEVICE_MULTIPROCESSOR_COUNT, target->multiprocessors);
    target->shared_bytes =
        attribute(device, CU_DEVICE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, (int)target->shared_bytes);
    target->shared_cache = attribute(device, CU_DEVICE_L2_CACHE_SIZE, (int)target->shared_cache);
    if (!attribute(device, CU_DEVICE_CLUSTER_LAUNCH, 0)) target->max_cluster = 1;
    return target->isa;
}
