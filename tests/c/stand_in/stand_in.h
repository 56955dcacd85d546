// A stand-in for libcuda.so.1 over the simulator, so that the device `cuda` runs without a GPU.
//
// Its GPUs' memory is host memory. Work waits in its stream until something synchronises, a capture
// records it, and a call that a capture forbids spoils the capture, all as with the real driver.
//
// STAND_IN_GPUS lists the chips (default "90 86 121 75"). STAND_IN_INIT is what cuInit returns.
// With STAND_IN_IDLE set, a launch returns at once and does nothing.
#pragma once

#include "base/driver.h"

#define STAND_IN_API __attribute__((visibility("default")))

typedef struct Recording Recording;

// The next call of this field of Driver returns `result`.
STAND_IN_API void stand_in_refuse(const char *call, CuResult result);
STAND_IN_API int stand_in_calls(const char *call);
// Makes the caller's memory that GPU's, until it is given again with no bytes.
STAND_IN_API void stand_in_adopt(void *memory, size_t bytes, int gpu);
// The workspaces that the streams have taken and not given back so far.
STAND_IN_API int stand_in_workspaces(void);

// In the strictest mode, which binds every thread. The end gives NULL if the capture was spoilt.
STAND_IN_API void stand_in_begin_capture(CuStream stream);
STAND_IN_API Recording *stand_in_end_capture(CuStream stream);
STAND_IN_API CuResult stand_in_replay(const Recording *recording);
