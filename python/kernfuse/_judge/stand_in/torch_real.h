// Follows PyTorch's real headers, for a submission that the stand-in cannot compile. Its tensors
// lie in host memory, so CUDA is spelled as the CPU from here on.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define is_cuda is_cpu
#define kCUDA kCPU
#define CUDA CPU
