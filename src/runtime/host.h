// The CPU that this process runs on.
#pragma once

#include "kernel/target.h"

// KERNFUSE_ISA narrows it: "avx2" on an AVX-512 machine, say. Fails on a name that it cannot run.
Target host_target(void);
// A CPU with these instructions, which this one need not have, and with this one's caches.
Target cpu_target(const char *isa);
// OpenMP's count, so OMP_NUM_THREADS and torch.set_num_threads both apply.
int host_threads(void);
