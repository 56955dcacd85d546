// The core problems as a first course in CUDA writes them. Each "problem" comment names a function
// of core.kf, then flags for `kernfuse check`, then the launch.
#include <math.h>

// ---- A thread for each element ----

// problem tanh_of: tanh_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void tanh_kernel(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = tanhf(x[i]);
}

// problem swish: swish_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void swish_kernel(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float v = x[i];
        float sigmoid = 1.0f / (1.0f + expf(-v));
        y[i] = v * sigmoid;
    }
}

// problem selu_of: selu_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void selu_kernel(const float *x, float *y, int count) {
    const float alpha = 1.6732632423543772f, scale = 1.0507009873554805f;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float v = x[i];
        y[i] = scale * (v > 0.0f ? v : alpha * (expf(v) - 1.0f));
    }
}

// problem hardsigmoid_of: hardsigmoid_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void hardsigmoid_kernel(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float v = x[i];
        if (v <= -3.0f)
            y[i] = 0.0f;
        else if (v >= 3.0f)
            y[i] = 1.0f;
        else
            y[i] = v / 6.0f + 0.5f;
    }
}

// problem softplus_of: softplus_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void softplus_kernel(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float v = x[i];
        y[i] = v > 20.0f ? v : log1pf(expf(v));
    }
}

// problem softsign: softsign_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void softsign_kernel(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float v = x[i];
        y[i] = v / (1.0f + fabsf(v));
    }
}

// problem elu_of: elu_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, 1.0f, rows * n)
__global__ void elu_kernel(const float *x, float *y, float alpha, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float v = x[i];
        y[i] = v > 0.0f ? v : alpha * (expf(v) - 1.0f);
    }
}

// problem hardtanh_of: hardtanh_kernel<<<(rows * n + 255) / 256, 256>>>(x, y, rows * n)
__global__ void hardtanh_kernel(const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = fminf(fmaxf(x[i], -1.0f), 1.0f);
}

// ---- A thread for each column ----

// problem min_of: min_kernel<<<dim3((n + 255) / 256, batch), 256>>>(x, y, rows, n)
__global__ void min_kernel(const float *x, float *y, int rows, int n) {
    int batch = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= n) return;
    float least = INFINITY;
    for (int row = 0; row < rows; row++) {
        float v = x[(batch * rows + row) * n + column];
        least = fminf(least, v);
    }
    y[batch * n + column] = least;
}

// ---- A block for each row ----

// problem l1norm: l1norm_kernel<<<rows, 256>>>(x, y, n)
__global__ void l1norm_kernel(const float *x, float *y, int n) {
    __shared__ float partial[256];
    int row = blockIdx.x, t = threadIdx.x;
    float sum = 0.0f;
    for (int i = t; i < n; i += blockDim.x) sum += fabsf(x[row * n + i]);
    partial[t] = sum;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    float mean = partial[0] / n;
    for (int i = t; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] / mean;
}

// problem l2norm: l2norm_kernel<<<rows, 256>>>(x, y, n)
__global__ void l2norm_kernel(const float *x, float *y, int n) {
    __shared__ float partial[256];
    int row = blockIdx.x, t = threadIdx.x;
    float sum = 0.0f;
    for (int i = t; i < n; i += blockDim.x) {
        float v = x[row * n + i];
        sum += v * v;
    }
    partial[t] = sum;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    float norm = sqrtf(partial[0]);
    for (int i = t; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] / norm;
}

// ---- Tiles of 32 x 32 ----

#define TILE 32

// problem matmul_tb: matmul_tb_kernel<<<dim3((n + 31) / 32, (m + 31) / 32), dim3(32, 32)>>>(a, b, c, m, k, n)
__global__ void matmul_tb_kernel(const float *a, const float *b, float *c, int m, int k, int n) {
    __shared__ float as[TILE][TILE], bs[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int t = 0; t < (k + TILE - 1) / TILE; t++) {
        as[ty][tx] = row < m && t * TILE + tx < k ? a[row * k + t * TILE + tx] : 0.0f;
        bs[ty][tx] = column < n && t * TILE + ty < k ? b[column * k + t * TILE + ty] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; i++) sum += as[ty][i] * bs[i][tx];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

// problem matmul_tab: matmul_tab_kernel<<<dim3((n + 31) / 32, (m + 31) / 32), dim3(32, 32)>>>(a, b, c, m, k, n)
__global__ void matmul_tab_kernel(const float *a, const float *b, float *c, int m, int k, int n) {
    __shared__ float as[TILE][TILE], bs[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int t = 0; t < (k + TILE - 1) / TILE; t++) {
        as[ty][tx] = row < m && t * TILE + tx < k ? a[(t * TILE + tx) * m + row] : 0.0f;
        bs[ty][tx] = column < n && t * TILE + ty < k ? b[column * k + t * TILE + ty] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; i++) sum += as[ty][i] * bs[i][tx];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

// problem matmul_sym --symmetric=a --symmetric=b: matmul_sym_kernel<<<dim3((n + 31) / 32, (n + 31) / 32), dim3(32, 32)>>>(a, b, c, n)
__global__ void matmul_sym_kernel(const float *a, const float *b, float *c, int n) {
    __shared__ float as[TILE][TILE], bs[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int t = 0; t < (n + TILE - 1) / TILE; t++) {
        as[ty][tx] = row < n && t * TILE + tx < n ? a[row * n + t * TILE + tx] : 0.0f;
        bs[ty][tx] = t * TILE + ty < n && column < n ? b[(t * TILE + ty) * n + column] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; i++) sum += as[ty][i] * bs[i][tx];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}
