// What the Python package needs beyond kernfuse.h.
#pragma once

#include "kernfuse.h"

// As kf_run, for tensors in host memory on any device. It has finished when it returns.
kf_status run_from_host(kf_program *program, const kf_tensor *args, size_t count);
// As kf_synchronize of the default stream, for any program of that device.
kf_status synchronize_device(const char *name);
