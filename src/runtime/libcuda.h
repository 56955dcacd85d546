// NVIDIA's driver, opened at run time.
#pragma once

#include "base/driver.h"
#include "kernel/target.h"

// Initialised, and with at least one GPU. Fails with KF_UNSUPPORTED and the reason otherwise.
const Driver *libcuda(void);
// 0 where libcuda() would fail.
int libcuda_gpu_count(void);
// The compute capability times ten, or 0 if the driver does not say.
int libcuda_generation(CuDevice device);
// The table's newest chip that the GPU is no older than, with the facts that the driver reports.
// Returns false if it is older than all.
bool libcuda_target(CuDevice device, Target *target);
