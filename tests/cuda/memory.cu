// State spaces, stacks, calls and asynchronous copies.
#include <cuda_pipeline.h>

// test transposed h=45 w=70: transpose<<<dim3(3, 2), dim3(32, 8)>>>(x, y, h, w)
extern "C" __global__ void transpose(const float *x, float *y, int h, int w) {
    __shared__ float tile[32][33];
    int top = blockIdx.y * 32, left = blockIdx.x * 32, t = threadIdx.x;
    for (int j = threadIdx.y; j < 32; j += 8)
        if (top + j < h && left + t < w) tile[j][t] = x[(top + j) * w + left + t];
    __syncthreads();
    for (int j = threadIdx.y; j < 32; j += 8)
        if (left + j < w && top + t < h) y[(left + j) * h + top + t] = tile[t][j];
}

__constant__ float taps[3] = {0.25f, 0.5f, -0.125f};

// test stencil n=300: stencil<<<(n + 61) / 64, 64, (64 + 2) * 4>>>(x, y, n)
__global__ void stencil(const float *x, float *y, int n) {
    extern __shared__ float window[];
    int start = blockIdx.x * blockDim.x;
    for (int j = threadIdx.x; j < blockDim.x + 2 && start + j < n; j += blockDim.x)
        window[j] = x[start + j];
    __syncthreads();
    if (start + threadIdx.x >= n - 2) return;
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < 3; k++) sum += taps[k] * window[threadIdx.x + k];
    y[start + threadIdx.x] = sum;
}

__device__ __noinline__ void insertion_sort(float *values, int count) {
    for (int i = 1; i < count; i++) {
        float v = values[i];
        int j = i;
        for (; j > 0 && values[j - 1] > v; j--) values[j] = values[j - 1];
        values[j] = v;
    }
}

// test median9 rows=70: median9<<<2, 64>>>(x, y, rows)
__global__ void median9(const float *x, float *y, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float values[9];
    for (int i = 0; i < 9; i++) values[i] = x[row * 9 + i];
    insertion_sort(values, 9);
    y[row] = values[4];
}

struct Range {
    float least, most;
};

__device__ __noinline__ Range range_of(const float *values, int count) {
    if (count == 1) return {*values, *values};
    Range a = range_of(values, count / 2), b = range_of(values + count / 2, count - count / 2);
    return {fminf(a.least, b.least), fmaxf(a.most, b.most)};
}

// test spread rows=32: recursive_spread<<<1, rows>>>(x, y)
__global__ void recursive_spread(const float *x, float *y) {
    __shared__ float copy[32][7];
    const float *row = x + threadIdx.x * 7;
    for (int i = 0; i < 7; i++) copy[threadIdx.x][i] = row[i];
    Range range = range_of(threadIdx.x % 2 ? row : copy[threadIdx.x], 7); // a generic address
    y[threadIdx.x] = range.most - range.least;
}

__device__ const int squares[4] = {0, 1, 4, 9};

// test cases n=200: cases<<<2, 128>>>(x, y, n)
__global__ void cases(const int *x, int *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int v = x[i];
    switch (v & 7) {
    case 0: v = squares[v >> 3 & 3]; break;
    case 1: v *= v; break;
    case 2: v = -v; break;
    case 3: v += i; break;
    case 4: v ^= 85; break;
    default:
        while (v > 10) v -= 10;
    }
    y[i] = v;
}

// test reversed n=1024: async_reverse<<<n / 256, 64>>>(x, y, n)
__global__ void async_reverse(const float *x, float *y, int n) {
    __shared__ __align__(16) float tile[256];
    int start = blockIdx.x * 256;
    __pipeline_memcpy_async(&tile[4 * threadIdx.x], &x[start + 4 * threadIdx.x], 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    for (int j = threadIdx.x; j < 256; j += 64) y[n - 256 - start + j] = tile[255 - j];
}

// test column_sum rows=9 n=50: pipelined_sum<<<1, 64>>>(x, y, rows, n)
__global__ void pipelined_sum(const float *x, float *y, int rows, int n) {
    __shared__ float stages[2][64];
    int t = threadIdx.x;
    float sum = 0;
    for (int row = 0; row <= rows; row++) {
        unsigned to = __cvta_generic_to_shared(&stages[row % 2][t]);
        int bytes = row < rows && t < n ? 4 : 0; // What is not read is filled with zeros.
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;\n"
                     "cp.async.commit_group;\n"
                     "cp.async.wait_group 1;" ::"r"(to),
                     "l"(x + row * n + t), "r"(bytes)
                     : "memory");
        if (row) sum += stages[(row - 1) % 2][t];
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (t < n) y[t] = sum;
}
