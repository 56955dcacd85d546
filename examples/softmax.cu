// A softmax with a block for each row, to check against softmax.kf without a GPU:
//
//   kernfuse run softmax.kf --fn softmax_f32 --dim rows=8 --verify \
//       --kernel softmax.cu --launch 'softmax<<<rows, 256>>>(x, y, 4096)'
//
// Take out the __syncthreads() and run it again.
#include <cmath>

template <typename Combine> __device__ float block_reduce(float value, Combine combine) {
    __shared__ float parts[32];
    for (int step = 16; step; step /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[0];
    for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, parts[warp]);
    return value;
}

__global__ void softmax(const float *x, float *y, int n) {
    x += (size_t)blockIdx.x * n;
    y += (size_t)blockIdx.x * n;
    float top = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
    top = block_reduce(top, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += expf(x[i] - top);
    sum = block_reduce(sum, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = expf(x[i] - top) / sum;
}
