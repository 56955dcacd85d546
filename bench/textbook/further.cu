// Kernels for further.kf, with comments as in core.cu.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

__device__ float warp_sum(float v) {
    for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffff, v, offset);
    return v;
}

__device__ float warp_max(float v) {
    for (int offset = 16; offset > 0; offset /= 2)
        v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, offset));
    return v;
}

// problem softmax_of: softmax_kernel<<<rows, 128>>>(x, y, n)
__global__ void softmax_kernel(const float *x, float *y, int n) {
    __shared__ float partial[4];
    int t = threadIdx.x, lane = t % 32, warp = t / 32;
    x += blockIdx.x * n, y += blockIdx.x * n;
    float most = -INFINITY, sum = 0.0f;
#pragma unroll 1
    for (int i = t; i < n; i += 128) most = fmaxf(most, x[i]);
    most = warp_max(most);
    if (lane == 0) partial[warp] = most;
    __syncthreads();
    most = fmaxf(fmaxf(partial[0], partial[1]), fmaxf(partial[2], partial[3]));
    __syncthreads();
#pragma unroll 1
    for (int i = t; i < n; i += 128) sum += __expf(x[i] - most);
    sum = warp_sum(sum);
    if (lane == 0) partial[warp] = sum;
    __syncthreads();
    sum = partial[0] + partial[1] + partial[2] + partial[3];
#pragma unroll 1
    for (int i = t; i < n; i += 128) y[i] = __expf(x[i] - most) / sum;
}

// problem layer_norm_of: layer_norm_kernel<<<(rows + 3) / 4, dim3(32, 4)>>>(x, w, b, y, rows, n)
__global__ void layer_norm_kernel(const float *x, const float *w, const float *b, float *y,
                                  int rows, int n) {
    int row = blockIdx.x * blockDim.y + threadIdx.y, lane = threadIdx.x;
    if (row >= rows) return;
    float sum = 0.0f, squares = 0.0f;
    for (int i = lane; i < n; i += blockDim.x) sum += x[row * n + i];
    float mean = warp_sum(sum) / n;
    for (int i = lane; i < n; i += blockDim.x) {
        float d = x[row * n + i] - mean;
        squares += d * d;
    }
    float scale = rsqrtf(warp_sum(squares) / n + 1e-5f);
    for (int i = lane; i < n; i += blockDim.x)
        y[row * n + i] = (x[row * n + i] - mean) * scale * w[i] + b[i];
}

// problem rms_norm_bf16: rms_norm_kernel<<<rows, 128>>>(x, w, y, n)
__global__ void rms_norm_kernel(const __nv_bfloat16 *x, const __nv_bfloat16 *w, __nv_bfloat16 *y,
                                int n) {
    __shared__ float partial[32], scale;
    int row = blockIdx.x, t = threadIdx.x;
    float squares = 0.0f;
    for (int i = t; i < n; i += blockDim.x) {
        float v = __bfloat162float(x[row * n + i]);
        squares += v * v;
    }
    squares = warp_sum(squares);
    if (t % 32 == 0) partial[t / 32] = squares;
    __syncthreads();
    if (t < 32) {
        squares = warp_sum(t < blockDim.x / 32 ? partial[t] : 0.0f);
        if (t == 0) scale = rsqrtf(squares / n + 1e-6f);
    }
    __syncthreads();
    for (int i = t; i < n; i += blockDim.x)
        y[row * n + i] =
            __float2bfloat16(__bfloat162float(x[row * n + i]) * scale * __bfloat162float(w[i]));
}

// problem huber_loss --zero=y: huber_kernel<<<min((n + 255) / 256, 8), 256>>>(a, b, y, n)
__global__ void huber_kernel(const float *a, const float *b, float *y, int n) {
    float sum = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float d = fabsf(a[i] - b[i]);
        sum += d < 1.0f ? 0.5f * d * d : d - 0.5f;
    }
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
    if (threadIdx.x % 32 == 0) atomicAdd(y, sum / n);
}

// problem embed: embed_kernel<<<(length * n + 255) / 256, 256>>>(tokens, table, positions, y, length, n)
__global__ void embed_kernel(const long long *tokens, const float *table, const float *positions,
                             float *y, int length, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= length * n) return;
    int place = i / n, column = i % n;
    y[i] = table[tokens[place] * n + column] * 8.0f + positions[i];
}

__device__ float gelu(float v) {
    return 0.5f * v * (1.0f + tanhf(0.7978845608f * (v + 0.044715f * v * v * v)));
}

// problem gelu_tanh: gelu_kernel<<<(n + 511) / 512, 256>>>(x, y, n)
__global__ void gelu_kernel(const float *x, float *y, int n) {
    int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i + 1 < n) {
        float2 v = *(const float2 *)(x + i);
        *(float2 *)(y + i) = make_float2(gelu(v.x), gelu(v.y));
    } else if (i < n) {
        y[i] = gelu(x[i]);
    }
}

// problem transposed_f16: transpose_kernel<<<dim3((n + 31) / 32, (rows + 31) / 32), dim3(32, 8)>>>(x, y, rows, n)
__global__ void transpose_kernel(const __half *x, float *y, int rows, int n) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, first_row = blockIdx.y * 32, first_column = blockIdx.x * 32;
    for (int ty = threadIdx.y; ty < 32; ty += blockDim.y)
        if (first_row + ty < rows && first_column + tx < n)
            tile[ty][tx] = __half2float(x[(first_row + ty) * n + first_column + tx]);
    __syncthreads();
    for (int ty = threadIdx.y; ty < 32; ty += blockDim.y)
        if (first_column + ty < n && first_row + tx < rows)
            y[(first_column + ty) * rows + first_row + tx] = tile[tx][ty] * 0.125f;
}

// problem filter3: filter_kernel<<<dim3((n + 127) / 128, rows), 128>>>(x, w, y, n)
__global__ void filter_kernel(const float *x, const float *w, float *y, int n) {
    __shared__ float window[130];
    int t = threadIdx.x, i = blockIdx.x * 128 + t;
    const float *line = x + blockIdx.y * n;
    window[t + 1] = i < n ? line[i] : 0.0f;
    if (t == 0) window[0] = i > 0 ? line[i - 1] : 0.0f;
    if (t == 127) window[129] = i + 1 < n ? line[i + 1] : 0.0f;
    __syncthreads();
    if (i < n) y[blockIdx.y * n + i] = w[0] * window[t] + w[1] * window[t + 1] + w[2] * window[t + 2];
}
