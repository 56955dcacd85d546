// What the Python package needs beyond kernfuse.h.
#pragma once

#include "kernfuse.h"

// As kf_run, for tensors in host memory on any device. It has finished when it returns. `repeat`
// may be NULL; see runtime/program.h.
struct Repeat;
kf_status run_from_host(kf_program *program, const kf_tensor *args, size_t count,
                        struct Repeat *repeat);
// As kf_arg_shape, for all outputs at once.
kf_status find_output_shapes(const kf_graph *graph, const kf_tensor *inputs, size_t count,
                             int64_t (*shapes)[KF_MAX_RANK]);
// On a GPU, later calls that repeat replay a CUDA graph. No call may be under way.
void use_cuda_graphs(kf_program *program);
// Later calls are tuned first, where the device has real times. No call may be under way.
void use_tuning(kf_program *program);
// Times the kernels of such a call, if the device has real times, and changes no argument. The next
// kf_explain gives that profile. Without a `stream`, the tensors are in host memory.
kf_status profile_next(kf_program *program, const kf_tensor *args, size_t count,
                       void *const *stream);
// As kf_synchronize of the default stream, for any program of that device.
kf_status synchronize_device(const char *name);
