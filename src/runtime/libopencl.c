#include "runtime/libopencl.h"

#include <dlfcn.h>
#include <pthread.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

OpenCl cl;

static ClChoice choices[MOST_DEVICES];
static int choice_count;
static const char *absence = "no OpenCL driver with a device is installed (PoCL runs on any CPU; "
                             "on Debian or Ubuntu: sudo apt-get install pocl-opencl-icd)";

static void find_devices(void) {
    // Tools such as Oclgrind stand in for the loader by being preloaded.
    void *library =
        dlopen(dlsym(RTLD_DEFAULT, "clGetPlatformIDs") ? NULL : "libOpenCL.so.1", RTLD_NOW);
#define AS_LOOKUP(result, field, symbol, parameters)                                               \
    &&(*(void **)&cl.field = dlsym(library, #symbol))
    bool complete = library FOR_EACH_CL_CALL(AS_LOOKUP);
    if (!complete) {
        absence = "OpenCL's loader, libOpenCL.so.1, is not installed (on Debian or Ubuntu: sudo "
                  "apt-get install ocl-icd-libopencl1)";
        return;
    }
    ClPlatform platforms[MOST_PLATFORMS];
    uint32_t count = 0;
    if (cl.platforms(MOST_PLATFORMS, platforms, &count)) return;
    for (uint32_t p = 0; p < MIN(count, MOST_PLATFORMS); p++) {
        ClDevice devices[MOST_DEVICES];
        uint32_t found = 0;
        if (cl.devices(platforms[p], CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &found)) continue;
        for (uint32_t d = 0; d < found && choice_count < MOST_DEVICES; d++)
            choices[choice_count++] = (ClChoice){platforms[p], devices[d]};
    }
}

int opencl_devices(const ClChoice **devices, const char **reason) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    *devices = choices;
    *reason = absence;
    return choice_count;
}

void opencl_check(const char *device, int result, const char *doing) {
    static const struct {
        int code;
        kf_status status;
        const char *meaning;
    } errors[] = {
        {-2, KF_NO_RESOURCES, "the device is not available"},
        {-3, KF_UNSUPPORTED, "the driver has no compiler"},
        {-4, KF_NO_RESOURCES, "out of device memory"},
        {-5, KF_NO_RESOURCES, "the device is out of resources"},
        {-6, KF_NO_RESOURCES, "out of host memory"},
        {-54, KF_UNSUPPORTED, "the device cannot run a block of this size"},
        {-61, KF_NO_RESOURCES, "it is larger than the device's largest buffer"},
    };
    if (!result) return;
    for (int i = 0; i < COUNT_OF(errors); i++)
        if (errors[i].code == result)
            fail(errors[i].status, "%s: cannot %s: %s (OpenCL error %d)", device, doing,
                 errors[i].meaning, result);
    fail(KF_UNSUPPORTED, "%s: cannot %s: OpenCL error %d", device, doing, result);
}

void *opencl_fact(Arena *arena, ClDevice device, uint32_t which, size_t *size) {
    if (cl.device_info(device, which, 0, NULL, size)) *size = 0;
    void *answer = arena_alloc(arena, *size + sizeof(uint64_t), 1);
    if (*size) cl.device_info(device, which, *size, answer, NULL);
    return answer;
}
